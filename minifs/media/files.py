"""Which files are pictures and videos."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from minifs import UserError
from minifs.files import check_input, say_skipped, user_path

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff"}
IMAGE_SUFFIXES |= {".heic", ".heif", ".hif", ".bmp", ".gif"}
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv"}
VIDEO_SUFFIXES |= {".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".mxf"}
CLUTTER = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")  # how such names start
SWAPS = ".minifs-swaps"  # marks a folder of swaps that lies inside the folder of their originals


def list_media(
    path: str | Path, passed_over: Callable[[object], None] = say_skipped, required: bool = True
) -> list[Path]:
    """The pictures and videos in a folder and its subfolders, with 2 before 10. A file lists itself.

    `passed_over` is told of each subfolder that is not read.
    """
    path = user_path(path)
    if not os.path.isdir(path):
        return [check_input(path)]
    found = []
    for folder, subfolders, names in os.walk(path, onerror=passed_over):
        subfolders[:] = [name for name in subfolders if not name.startswith(CLUTTER)]
        for link in filter(os.path.islink, (Path(folder, name) for name in subfolders)):
            passed_over(f"{link} is a link to a folder, which is not followed.")
        for name in [name for name in subfolders if os.path.isfile(Path(folder, name, SWAPS))]:
            passed_over(f"{Path(folder, name)} holds swaps that minifs made of this folder.")
            subfolders.remove(name)
        found += [Path(folder, name) for name in names if not name.startswith(CLUTTER)]
    found = [file for file in found if file.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES]
    if required and not found:
        raise UserError(f"{path} holds no pictures or videos.")
    return sorted(sorted(found), key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file.as_posix()))
