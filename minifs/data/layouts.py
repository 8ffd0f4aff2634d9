"""How each data set lays out its files: which they are, whom each shows, and which split that person is in.

The sets are read from the user's own folder. Nothing here downloads one.
"""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from minifs import UserError
from minifs.media.files import list_media
from minifs.runs import naming

SPLITS = ("train", "val", "test")


class Item(NamedTuple):
    file: Path
    person: str
    split: str = ""  # the set's own, if it has one


def split_of(person: str) -> str:
    """A tenth of all names go to each of val and test. More people never move one who is already there."""
    return {0: "val", 1: "test"}.get(hashlib.sha256(person.encode(errors="replace")).digest()[0] % 10, "train")


def find(root: Path, pattern: str) -> Path:
    """The first match in the folder, or in one or two below it, as archives unpack."""
    for depth in range(3):
        if found := sorted(root.glob("*/" * depth + pattern)):
            return found[0]
    raise UserError(f"{root} has no {pattern}. Give the folder that the data set was unpacked into.")


def table(root: Path, name: str, key: int = 0, value: int = 1) -> dict[str, str]:
    """Two columns of a text file whose fields are parted by spaces."""
    with naming(find(root, name), "read") as path:
        rows = [line.split() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    return {row[key]: row[value] for row in rows if len(row) > max(key, value)}


def folder(root: Path) -> list[Item]:
    """Each subfolder is one person, and so is each file that lies outside them."""
    return [Item(file, file.relative_to(root).parts[0]) for file in list_media(root)]


def london(root: Path) -> list[Item]:
    """A folder for each view, with `<person>_<view>.jpg`; or a folder for each person."""
    names = {file: file.name[:3] if file.name[:3].isdecimal() else file.parent.name for file in list_media(root)}
    return [
        Item(file, name, "test" if int(name) % 4 == 3 else "train") for file, name in names.items() if name.isdecimal()
    ]


def celeba_people(root: Path) -> dict[str, tuple[str, str]]:
    people, parts = table(root, "identity_CelebA.txt"), table(root, "list_eval_partition.txt")
    splits = dict(zip("012", SPLITS, strict=True))
    return {Path(name).stem: (person, splits.get(parts.get(name, ""), "")) for name, person in people.items()}


def celeba(root: Path) -> list[Item]:
    people = celeba_people(root)
    return [Item(file, *people.get(file.stem, ("", ""))) for file in list_media(find(root, "img_align_celeba"))]


def celeba_hq(root: Path) -> list[Item]:
    people, originals = celeba_people(root), table(root, "CelebA-HQ-to-CelebA-mapping.txt", 0, 2)
    files = list_media(find(root, "CelebA-HQ-img"))
    return [Item(file, *people.get(Path(originals.get(file.stem, "")).stem, ("", ""))) for file in files]


def vggface2(root: Path) -> list[Item]:
    """`train/n000002/0001_01.jpg`. Its `test` people stay apart, and a tenth of the others become val."""
    files = [file for file in list_media(root) if file.parent.name[1:].isdecimal()]
    usual = {"val": "val", "test": "train", "train": "train"}
    splits = ("test" if file.parent.parent.name == "test" else usual[split_of(file.parent.name)] for file in files)
    return [Item(file, file.parent.name, split) for file, split in zip(files, splits, strict=True)]


def ffhq(root: Path) -> list[Item]:
    """Its subfolders are not people: every picture counts as one."""
    return [Item(file, file.stem) for file in list_media(find(root, "images1024x1024"))]


def videos(root: Path, part: str) -> list[Path]:
    """The videos of one part of FaceForensics++, at the usual compression if it is there. Never its masks."""
    base = find(root, part)
    for level in ("c23", "raw", "c40"):
        if (base / level / "videos").is_dir():
            return list_media(base / level / "videos")
    raise UserError(f"{base} has no c23/videos, raw/videos or c40/videos.")


def faceforensics(root: Path) -> list[Item]:
    """The YouTube originals, split as its `splits/*.json` lists of pairs say."""
    splits: dict[str, str] = {}
    for split in SPLITS:
        with naming(find(root, f"splits/{split}.json"), "read") as path:
            splits |= {name: split for pair in json.loads(path.read_bytes()) for name in pair}
    return [Item(file, file.stem, splits.get(file.stem, "")) for file in videos(root, "original_sequences/youtube")]


def dfd(root: Path) -> list[Item]:
    """The actors' originals, `<actor>__<scene>.mp4`. Its fakes show two actors at once, so they are left out."""
    return [Item(file, file.stem.partition("__")[0]) for file in videos(root, "original_sequences/actors")]


LAYOUTS: dict[str, Callable[[Path], list[Item]]] = {
    layout.__name__.replace("_", "-"): layout
    for layout in (folder, london, celeba, celeba_hq, vggface2, ffhq, faceforensics, dfd)
}
