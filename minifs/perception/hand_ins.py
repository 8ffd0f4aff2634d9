"""Find the answers among the files that a class hands in, whatever they are named, and name every other file."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from minifs import UserError
from minifs.files import naming, skip
from minifs.media.files import CLUTTER
from minifs.perception.design import MOST_BYTES, MOST_VIEWERS, read_small

File = tuple[str, int, Callable[[], bytes]]  # its name, its size, and how to read it
ANSWERS = re.compile(rb'\W*\{.*"viewer"', re.DOTALL)  # a JSON object with this key


def hand_ins(path: Path, skipped: list[str]) -> Iterator[tuple[str, bytes]]:
    """The name and content of each .json file, and of any other that holds answers. The rest go to `skipped`."""
    total = 0
    for count, (name, size, read) in enumerate(_unzipped(_walk(path, skipped)), 1):
        with naming(Path(name), "read"):
            data = read() if size <= MOST_BYTES else b""
        if wanted := name.lower().endswith(".json") or ANSWERS.match(data.replace(b"\0", b"")):  # UTF-16 too
            total += size
        if count > MOST_VIEWERS or total > MOST_BYTES:
            raise UserError(f"{path} is over the limit for a survey: {MOST_VIEWERS:,} files, {MOST_BYTES // 10**6} MB.")
        if wanted:
            yield name, data
        else:
            skip(skipped, f"{name} is not a file of answers. Ask its viewer for the one that the page saved.")


def _walk(path: Path, skipped: list[str]) -> Iterator[File]:
    if not os.path.isdir(path):
        yield str(path), len(data := read_small(path)), lambda: data
        return
    for folder, subfolders, names in os.walk(path, onerror=partial(skip, skipped)):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(CLUTTER))
        links = [name for name in subfolders if Path(folder, name).is_symlink()]
        for file in (Path(folder, name) for name in sorted(names + links) if not name.startswith(CLUTTER)):
            if file.is_file():
                yield str(file), file.stat().st_size, file.read_bytes
            else:
                skip(skipped, f"{file} is a link or a device, which is not followed.")


def _unzipped(files: Iterator[File], depth: int = 2) -> Iterator[File]:
    """The same files, with each zip replaced by its members. A course site's download is a zip of the class's zips."""
    for name, size, read in files:
        if not (depth and name.lower().endswith(".zip")):
            yield name, size, read
            continue
        if size > MOST_BYTES:
            raise UserError(f"{name} is over the limit of {MOST_BYTES // 10**6} MB for a survey. Unzip it.")
        with naming(Path(name), "read"):
            archive = _from_zip(name, zipfile.ZipFile, io.BytesIO(read()))
        members = [
            (f"{name}/{member.filename}", member.file_size, partial(_from_zip, name, archive.read, member))
            for member in archive.infolist()
            if not member.is_dir() and not any(part.startswith(CLUTTER) for part in PurePath(member.filename).parts)
        ]
        yield from _unzipped(iter(members), depth - 1) if members else [(name, size, read)]


def _from_zip(name: str, action: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return action(argument)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"{name} is damaged, or has a password. Unzip it, or ask its viewer for it again.") from error
