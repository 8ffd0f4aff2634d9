"""How each data set lays out its files: which they are, whom each shows, and which split that person is in.

The sets are read from the user's own folder. Nothing here downloads one.
"""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from minifs import UserError
from minifs.files import check_input
from minifs.media.files import list_media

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


def entries(root: Path, name: str, pattern: str) -> list[Any]:
    """Each match of the pattern in one of a set's lists. Whatever parts or quotes its fields is passed over."""
    text = check_input(find(root, name)).read_text(encoding="utf-8", errors="replace")
    return re.findall(pattern, text, re.IGNORECASE)


def own_split(splits: dict[str, str], name: str, lists: str) -> str:
    """A set's own split is never guessed: that could put its test people into training."""
    if name not in splits:
        raise UserError(f"{lists} gives no split for {name}. Is it cut short, or not the data set's own, in UTF-8?")
    return splits[name]


def folder(root: Path) -> list[Item]:
    """Each subfolder is one person, and so is each file that lies outside them."""
    return [Item(file, file.relative_to(root).parts[0]) for file in list_media(root)]


def london(root: Path) -> list[Item]:
    """A folder for each view, with `<person>_<view>.jpg`; or a folder for each person."""
    names = {file: file.name[:3] if file.name[:3].isdecimal() else file.parent.name for file in list_media(root)}
    return [
        Item(file, name, "test" if int(name) % 4 == 3 else "train") for file, name in names.items() if name.isdecimal()
    ]


def celeba_items(root: Path, numbers: dict[Path, str]) -> list[Item]:
    """Files, by the numbers of their pictures in CelebA. One that has no person is skipped later, and named."""
    people = dict(entries(root, "identity_CelebA.txt", r"(\d+)\.(?:jpg|png)[^\w\r\n]+(\d+)"))
    parts = entries(root, "list_eval_partition.txt", r"(\d+)\.(?:jpg|png)[^\w\r\n]+([012])\b")
    splits, lists = {number: SPLITS[int(part)] for number, part in parts}, f"list_eval_partition.txt in {root}"
    return [
        Item(file, people[number], own_split(splits, number, lists)) if number in people else Item(file, "")
        for file, number in numbers.items()
    ]


def celeba(root: Path) -> list[Item]:
    return celeba_items(root, {file: file.stem for file in list_media(find(root, "img_align_celeba"))})


def celeba_hq(root: Path) -> list[Item]:
    """Its mapping has the columns idx, orig_idx and orig_file."""
    numbers = dict(entries(root, "CelebA-HQ-to-CelebA-mapping.txt", r"(\d+)\W+\d+\W+(\d+)\.jpg"))
    return celeba_items(root, {file: numbers.get(file.stem, "") for file in list_media(find(root, "CelebA-HQ-img"))})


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
    splits = {name: split for split in SPLITS for name in entries(root, f"splits/{split}.json", r"\b\d{3}\b")}
    files = videos(root, "original_sequences/youtube")
    return [Item(file, file.stem, own_split(splits, file.stem, f"splits/*.json in {root}")) for file in files]


def dfd(root: Path) -> list[Item]:
    """The actors' originals, `<actor>__<scene>.mp4`. Its fakes show two actors at once, so they are left out."""
    return [Item(file, file.stem.partition("__")[0]) for file in videos(root, "original_sequences/actors")]


LAYOUTS: dict[str, Callable[[Path], list[Item]]] = {
    layout.__name__.replace("_", "-"): layout
    for layout in (folder, london, celeba, celeba_hq, vggface2, ffhq, faceforensics, dfd)
}
