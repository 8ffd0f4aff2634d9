"""Which files are media, and outputs that appear only when they are whole."""

import errno
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from minifs import UserError

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff"}
IMAGE_SUFFIXES |= {".heic", ".heif", ".hif", ".bmp", ".gif"}
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv"}
VIDEO_SUFFIXES |= {".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".mxf"}
CLUTTER = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")  # how such names start
WRITE_ERRORS = {errno.EACCES, errno.EPERM, errno.EROFS, errno.EFBIG, errno.ENAMETOOLONG}


class BadFile(UserError):
    """One input is unreadable or shows no face. Work on a folder names it and goes on."""


@contextmanager
def skipping(skipped: list[str]) -> Iterator[None]:
    """If the block meets a bad file, say so on standard error, add the message to `skipped`, and go on."""
    try:
        yield
    except BadFile as error:
        skip(skipped, error)


def skip(skipped: list[str], reason: object) -> None:
    skipped.append(str(reason))
    say_skipped(reason)


def say_skipped(reason: object) -> None:
    tqdm.write(f"Skipped: {reason}", sys.stderr)


def check_input(path: str | Path) -> Path:
    """The path, if it leads to a readable file with something in it."""
    path = Path(path)
    try:
        if not path.is_file():
            raise BadFile(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
        with path.open("rb") as file:
            if not file.read(1):
                raise BadFile(f"{path} is empty.")
    except OSError as error:
        raise BadFile(f"Cannot read {path}: {error.strerror}.") from error
    return path


def list_media(path: str | Path, passed_over: Callable[[object], None] = say_skipped) -> list[Path]:
    """The pictures and videos in a folder and its subfolders, with 2 before 10. A file lists itself.

    `passed_over` is told of each subfolder that is not read.
    """
    path = Path(path)
    if not os.path.isdir(path):
        return [check_input(path)]
    found = []
    for folder, subfolders, names in os.walk(path, onerror=passed_over):
        subfolders[:] = [name for name in subfolders if not name.startswith(CLUTTER)]
        for link in filter(os.path.islink, (Path(folder, name) for name in subfolders)):
            passed_over(f"{link} is a link to a folder, which is not followed.")
        found += [Path(folder, name) for name in names if not name.startswith(CLUTTER)]
    found = [file for file in found if file.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES]
    if not found:
        raise UserError(f"{path} holds no pictures or videos.")
    return sorted(sorted(found), key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file.as_posix()))


def check_output(path: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse an output that is an input under any name, or a file that is already in an input folder."""
    if not path.exists():
        return
    for given in map(Path, inputs):
        inside = path.is_file() and given.resolve() in path.resolve().parents
        if inside or (given.exists() and path.samefile(given)):
            raise UserError(f"The output {path} would overwrite the input {given}. Choose another name.")


@contextmanager
def writing(path: str | Path) -> Iterator[None]:
    """Turn a full disk, or a place that cannot be written, into a message."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise UserError(f"Cannot write {path}: the disk is full.") from error
        if error.errno in WRITE_ERRORS:
            raise UserError(f"Cannot write {path}: {os.strerror(error.errno)}.") from error
        raise


@contextmanager
def whole_output(path: str | Path, inputs: Iterable[str | Path] = (), folder: bool = False) -> Iterator[Path]:
    """Give a hidden draft to write to, and move it to `path` only if the block ends well.

    With `folder`, the draft is an empty folder. If `path` exists, the draft's files replace their
    namesakes there, and nothing else is touched.
    """
    path, inputs = Path(path), list(inputs)
    with writing(path):
        check_output(path, inputs)
        if path.exists() and not (path.is_dir() if folder else path.is_file()):
            raise UserError(f"The output {path} exists, and is not a {'folder' if folder else 'file'}.")
        final = path.resolve()
        with tempfile.TemporaryDirectory(dir=_nearest_folder(final), prefix=".partial-") as scratch:
            draft = Path(scratch, "folder" if folder else path.name)
            if folder:
                draft.mkdir()
            try:
                yield draft
            except UserError as error:
                error.args = (str(error).replace(str(draft), str(path)),)  # the draft's name means nothing
                raise
            moves = {draft: final}
            if final.is_dir():
                moves = {new: final / new.relative_to(draft) for new in draft.rglob("*") if new.is_file()}
                for place in moves.values():
                    check_output(place, inputs)
                    if _nearest_folder(place) == place:
                        raise UserError(f"The output {place} exists, and is not a file.")
            for new, place in moves.items():
                place.parent.mkdir(parents=True, exist_ok=True)
                new.replace(place)


def _nearest_folder(path: Path) -> Path:
    """The closest folder that exists. A draft there is on the output's disk, so one rename moves it."""
    nearest = path if path.is_dir() else next(parent for parent in path.parents if parent.exists())
    if not nearest.is_dir():
        raise UserError(f"Cannot write {path}: {nearest} is not a folder.")
    return nearest
