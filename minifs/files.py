"""File plumbing that every part shares: messages that name a file, writes that are whole, locks and progress."""

import errno
import hashlib
import io
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from tqdm import tqdm

from minifs import UserError

LOCK, PARTIAL, DRAFT = ".lock", ".partial-", "minifs-draft"
WINDOWS = os.name == "nt"


class BadFile(UserError):
    """One input is unreadable or shows no face. Work on a folder names it and goes on."""


def user_path(path: str | Path) -> Path:
    """A path as the user typed it, in which ~ is their home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111, since pathlib raises on a file called ~draft.jpg


def check_input(path: str | Path) -> Path:
    """The path, if it leads to a readable file with something in it."""
    path = user_path(path)
    try:
        if not path.is_file():
            raise BadFile(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
        with path.open("rb") as file:
            if not file.read(1):
                raise BadFile(f"{path} is empty.")
    except OSError as error:
        raise BadFile(f"Cannot read {path}: {error.strerror}.") from error
    return path


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def naming(path: Path, verb: str) -> Iterator[Path]:
    """Turn the system's refusal to read or write into one message that names the file."""
    try:
        yield path
    except OSError as error:
        reason = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror or error
        raise UserError(f"Cannot {verb} {path}: {reason}.") from error


def patiently(path: Path, write: Callable[[Path], Any]) -> Any:
    """Call `write(path)`. Windows refuses while another program holds the file, so there it tries for a minute."""
    for tries in range(240 if WINDOWS else 0):
        with suppress(PermissionError):
            return write(path)
        if tries == 8:
            say(f"Waiting to write {path}. If another program has it open, close it there.")
        time.sleep(0.25)
    return write(path)


@contextmanager
def scratch_folder(parent: Path, private: bool = False) -> Iterator[Path]:
    """A hidden folder that lasts for the block. On Windows, what is moved out of a private one stays private."""
    scratch = parent / f"{PARTIAL}{secrets.token_hex(4)}"
    scratch.mkdir(0o777 if WINDOWS and not private else 0o700)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def whole(path: str | Path, folder: bool = False, private: bool = False) -> Iterator[Path]:
    """Give a hidden draft to write to, and move it to `path` only if the block ends well.

    With `folder`, the draft is an empty folder. If `path` exists, the draft's files replace their namesakes
    there, and nothing else is touched. A replaced file keeps its permissions.
    """
    path = user_path(path)
    with naming(path, "write"):
        if path.exists() and not (path.is_dir() if folder else path.is_file()):
            raise UserError(f"The output {path} exists, and is not a {'folder' if folder else 'file'}.")
        final = path.resolve()
        with (
            scratch_folder(nearest_folder(final), private) as scratch,
            FileLock(Path(scratch, LOCK)),  # held for as long as the draft is in use, so that `sweep` spares it
        ):
            draft = Path(scratch, DRAFT, "folder" if folder else path.name)
            (draft if folder else draft.parent).mkdir(parents=True)
            try:
                yield draft
            except UserError as error:
                error.args = (str(error).replace(str(draft), str(path)),)  # the draft's name means nothing
                raise
            moves = {draft: final}
            if final.is_dir():
                moves = {new: final / new.relative_to(draft) for new in draft.rglob("*") if new.is_file()}
            for place in moves.values():
                if nearest_folder(place) == place:
                    raise UserError(f"The output {place} exists, and is not a file.")
            for new, place in moves.items():
                place.parent.mkdir(parents=True, exist_ok=True)
                with suppress(OSError):  # there is no such file yet, or the disk has no permissions
                    shutil.copymode(place, new)
                patiently(place, new.replace)


def nearest_folder(path: Path) -> Path:
    """The closest folder that exists. A draft there is on the output's disk, so one rename moves it."""
    nearest = path if path.is_dir() else next(parent for parent in path.parents if parent.exists())
    if not nearest.is_dir():
        raise UserError(f"Cannot write {path}: {nearest} is not a folder.")
    return nearest


def write_file(path: Path, content: bytes) -> None:
    """Replace a file whole, or not at all, even if the power fails."""
    with whole(path) as draft, draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def sweep(folder: Path, holding: str = DRAFT) -> None:
    """Remove the drafts that killed jobs left in a folder."""
    for draft in list(folder.glob(f"{PARTIAL}*/{holding}")):
        with suppress(OSError):  # it is in use, or it is another user's
            with FileLock(draft.parent / LOCK, timeout=0):
                shutil.rmtree(draft)
            shutil.rmtree(draft.parent)


def is_vacant(folder: Path, *allowed: str) -> bool:
    """Whether a folder is missing, or holds only clutter and what an interrupted start leaves."""
    names = {path.name for path in folder.glob("*")} - {LOCK, ".DS_Store", *allowed}
    return not folder.is_file() and all(name.startswith(PARTIAL) for name in names)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep a second job out of the folder. The system frees the lock if this process is killed."""
    lock = FileLock(folder / LOCK)
    with naming(folder, "write"):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another training is writing to {folder}. Stop it, or use a new folder.") from None
    try:
        sweep(folder)
        yield
    finally:
        lock.release()


class NotebookBar(tqdm):
    """A line of text that is redrawn in place. tqdm's own widget leaves an error in a notebook that is reopened."""

    line: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        from IPython.display import display

        show = self.line.update if self.line else partial(display, display_id=True)
        text = {"text/plain": str(self) if msg is None else msg}
        self.line = show(text, raw=True, metadata={"progress": True}) or self.line


def progress_bar(items: Iterable[Any] | None, count: int, what: str | Path, show: bool = True, **options: Any) -> Any:
    """A bar on standard error, once work on more than one item has taken a second. `options` are tqdm's."""
    options = {"leave": False, "delay": 1, "mininterval": 0.5} | options
    in_notebook = type(sys.stderr).__module__ == "ipykernel.iostream"
    bar = partial(NotebookBar, file=io.StringIO(), ncols=100, ascii=False) if in_notebook else tqdm
    return bar(items, Path(what).name, count, disable=not show or count < 2, **options)


def say(message: object) -> None:
    """Tell the user something on standard error, without breaking a progress bar."""
    tqdm.write(str(message), sys.stderr)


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
    say(f"Skipped: {reason}")
