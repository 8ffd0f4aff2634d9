"""What a command may write: never one of its inputs, and without `overwrite` only over what minifs itself wrote.

A swap says in its metadata that minifs made it. A table or an unmarked picture cannot, so a folder that holds such
files also gets a hidden manifest of their hashes. A file that the user has since edited no longer matches it.
"""

import itertools
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from minifs import UserError
from minifs.files import BadFile, digest, naming, nearest_folder, sweep, user_path, whole
from minifs.media.images import WRITABLE_IMAGES
from minifs.media.marks import made_by_minifs
from minifs.media.video import CONTAINERS, is_video

MANIFEST = ".minifs.json"


@contextmanager
def output_file(path: str | Path, inputs: Iterable[str | Path] = (), overwrite: bool = False) -> Iterator[Path]:
    """A draft of a command's one output, which takes the place of `path` if the block ends well."""
    path, inputs = user_path(path), list(inputs)
    with naming(path, "write"):
        check_output(path, inputs, overwrite)
        sweep(nearest_folder(path.resolve()))
    with whole(path) as draft:
        yield draft
        check_output(path, inputs, overwrite)  # a file may have appeared there meanwhile


@contextmanager
def output_folder(
    path: str | Path,
    inputs: Iterable[str | Path] = (),
    overwrite: bool = False,
    names: Iterable[str | Path] = (),
    supersede: bool = False,
) -> Iterator[Path]:
    """An empty draft folder, whose files move into `path` if the block ends well.

    `names` are the files that the command may write, so that a clash is refused before the work. Those that it
    then does not write are out of date, and are removed if minifs wrote them. With `supersede`, the same goes for
    everything else that an earlier run of the same command wrote there, which is known by its first name.
    """
    path, inputs, names = user_path(path), list(inputs), [Path(name).as_posix() for name in names]
    with naming(path, "write"):
        check_output(path, inputs, overwrite=True)
        manifest = _read_manifest(path)
        hashes = {name: entry["sha256"] for name, entry in manifest.items()}
        for name in names:
            check_output(path / name, inputs, overwrite, hashes.get(name))
        for folder in {nearest_folder(path.resolve()), nearest_folder(path.resolve().parent)}:
            sweep(folder)
    with whole(path, folder=True) as draft:
        yield draft
        written = {file.relative_to(draft).as_posix(): file for file in draft.rglob("*") if file.is_file()}
        for name in written:
            check_output(path / name, inputs, overwrite, hashes.get(name))
        group = names[0] if supersede else ""
        earlier = {*names, *(name for name, entry in manifest.items() if group and entry["group"] == group)}
        stale = [name for name in earlier - set(written) if _is_ours(path / name, hashes.get(name))]
        unmarked = {name: file for name, file in written.items() if supersede or not made_by_minifs(file)}
        entries = {name: entry for name, entry in manifest.items() if name not in earlier}
        entries |= {name: {"sha256": digest(file), "group": group} for name, file in unmarked.items()}
        if entries != manifest:
            (draft / MANIFEST).write_text(json.dumps(entries, indent=1), encoding="utf-8")
    with naming(path, "write"):
        for file in (path / name for name in stale):
            file.unlink()
            if file.parent != path and not any(file.parent.iterdir()):
                file.parent.rmdir()


def check_output(path: Path, inputs: Iterable[str | Path], overwrite: bool = False, known: str | None = None) -> None:
    """Refuse an output that is an input under any name, a file in an input folder, or someone else's file."""
    if not os.path.exists(path):  # noqa: PTH110, since pathlib raises on an impossible name
        return
    for given in map(user_path, inputs):
        inside = path.is_file() and given.resolve() in path.resolve().parents
        if inside or (given.exists() and path.samefile(given)):
            raise UserError(f"The output {path} would overwrite the input {given}. Choose another name.")
    if path.is_file() and not overwrite and not _is_ours(path, known):
        why = "it is not as minifs wrote it" if path.stat().st_mode & stat.S_IWUSR else "it is write-protected"
        raise UserError(f"{path} already exists, and {why}. Choose another name, or add --overwrite to replace it.")


def _is_ours(path: Path, known: str | None) -> bool:
    writable = path.is_file() and path.stat().st_mode & stat.S_IWUSR
    return bool(writable) and (made_by_minifs(path) or (known is not None and known == digest(path)))


def _read_manifest(folder: Path) -> dict[str, dict[str, str]]:
    """Each listed file's hash and group. A damaged manifest vouches for nothing, and none for what is outside."""
    try:
        listed = json.loads((folder / MANIFEST).read_bytes()).items()
        inside = ((name, entry) for name, entry in listed if folder.resolve() in (folder / name).resolve().parents)
        return {name: {key: str(entry[key]) for key in ("sha256", "group")} for name, entry in inside}
    except (OSError, ValueError, AttributeError, KeyError, TypeError):
        return {}


def output_names(folder: Path, files: list[Path]) -> dict[Path, Path]:
    """Each file keeps its name, unless its format cannot be marked. a.heic is a.png, or else a.heic.png."""
    names = {file: file.relative_to(folder) for file in files}
    taken = {str(name).casefold() for name in names.values()}  # some disks do not tell a.png from A.PNG
    for file, name in names.items():
        if name.suffix.lower() not in WRITABLE_IMAGES | set(CONTAINERS):
            suffix = ".png"
            with suppress(BadFile):  # it is named when its turn comes
                suffix = ".mp4" if is_video(file) else suffix
            numbered = (f"{name}.{n}{suffix}" for n in itertools.count(2))
            choices = itertools.chain([str(name.with_suffix(suffix)), f"{name}{suffix}"], numbered)
            names[file] = Path(next(choice for choice in choices if choice.casefold() not in taken))
            taken.add(str(names[file]).casefold())
    return names
