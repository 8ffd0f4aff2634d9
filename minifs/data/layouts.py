"""How each data set lays out its files: which they are, whom each shows, and which split that person is in.

The sets are read from the user's own folder. Nothing here downloads one.
"""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from minifs import UserError
from minifs.files import check_input, say
from minifs.media.files import list_media

SPLITS = ("train", "val", "test")
Lister = Callable[[Path], list[Path]]  # gives a folder's pictures and videos, as `list_media` does
CELEBA_LISTS = "Fetch it from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html, and put it there."
FF_LISTS = (
    "It is not part of the download. Copy splits/ and conversion_dict.json there from "
    "https://github.com/ondyari/FaceForensics/tree/master/dataset."
)


class Item(NamedTuple):
    file: Path
    person: str
    split: str = ""  # the set's own, if it has one


def split_of(person: str) -> str:
    """A tenth of all names go to each of val and test. More people never move one who is already there."""
    return {0: "val", 1: "test"}.get(hashlib.sha256(person.encode(errors="replace")).digest()[0] % 10, "train")


def search(root: Path, *patterns: str) -> Path | None:
    """The first match in the folder, or in one or two below it, as archives unpack."""
    matches = (sorted(root.glob("*/" * depth + pattern)) for pattern in patterns for depth in range(3))
    return next((found[0] for found in matches if found), None)


def find(root: Path, *patterns: str, advice: str = "Give the folder that the data set was unpacked into.") -> Path:
    if found := search(root, *patterns):
        return found
    raise UserError(f"{root} has no {patterns[0]}. {advice}")


def entries(path: Path, pattern: str) -> list[Any]:
    """Each match of the pattern in one of a set's lists. Whatever parts or quotes its fields is passed over."""
    return re.findall(pattern, check_input(path).read_text(encoding="utf-8", errors="replace"), re.IGNORECASE)


def own_split(splits: dict[str, str], name: str, lists: str | Path) -> str:
    """A set's own split is never guessed: that could put its test people into training."""
    if name not in splits:
        raise UserError(f"{lists} gives no split for {name}. Is it cut short, or not the data set's own, in UTF-8?")
    return splits[name]


def folder(root: Path, media: Lister = list_media) -> list[Item]:
    """Each subfolder is one person, and so is each file that lies outside them."""
    return [Item(file, file.relative_to(root).parts[0]) for file in media(root)]


def london(root: Path, media: Lister = list_media) -> list[Item]:
    """A folder for each view, with `<person>_<view>.jpg`; or a folder for each person."""
    names = {file: file.name[:3] if file.name[:3].isdecimal() else file.parent.name for file in media(root)}
    return [
        Item(file, name, "test" if int(name) % 4 == 3 else "train") for file, name in names.items() if name.isdecimal()
    ]


def celeba_items(root: Path, numbers: dict[Path, str]) -> list[Item]:
    """Files, by the numbers of their pictures in CelebA. One that has no person is skipped later, and named."""
    lists = find(root, "list_eval_partition.txt", "list_eval_partition.csv", advice=CELEBA_LISTS)
    splits = {number: SPLITS[int(part)] for number, part in entries(lists, r"(\d+)\.(?:jpg|png)[^\w\r\n]+([012])\b")}
    if identities := search(root, "identity_CelebA.txt", "identity_CelebA.csv"):
        people = dict(entries(identities, r"(\d+)\.(?:jpg|png)[^\w\r\n]+(\d+)"))
    else:  # as on Kaggle. The set's own split still keeps people apart
        say(f"{root} has no identity_CelebA.txt, so each picture counts as a different person.")
        people = {number: number for number in numbers.values() if number.isdecimal()}
    return [
        Item(file, people[number], own_split(splits, number, lists)) if number in people else Item(file, "")
        for file, number in numbers.items()
    ]


def celeba(root: Path, media: Lister = list_media) -> list[Item]:
    return celeba_items(root, {file: file.stem for file in media(find(root, "img_align_celeba"))})


def celeba_hq(root: Path, media: Lister = list_media) -> list[Item]:
    """CelebAMask-HQ's release. Its mapping has the columns idx, orig_idx and orig_file."""
    numbers = dict(entries(find(root, "CelebA-HQ-to-CelebA-mapping.txt"), r"(\d+)\W+\d+\W+(\d+)\.jpg"))
    return celeba_items(root, {file: numbers.get(file.stem, "") for file in media(find(root, "CelebA-HQ-img"))})


def vggface2(root: Path, media: Lister = list_media) -> list[Item]:
    """`train/n000002/0001_01.jpg`. A tenth of those people become val. Some mirrors call its test folder `val`."""

    def split(person: Path) -> str:
        if re.fullmatch(r"(.*[\W_])?(test|val|valid|validation)", person.parent.name.lower()):
            return "test"
        return "val" if split_of(person.name) == "val" else "train"

    return [
        Item(file, file.parent.name, split(file.parent)) for file in media(root) if file.parent.name[1:].isdecimal()
    ]


def ffhq(root: Path, media: Lister = list_media) -> list[Item]:
    """Every picture counts as a person. The first 60,000 are for training, and the last 10,000 for validation."""
    files = media(find(root, "images1024x1024"))
    numbers = (re.search(r"\d{5,}", file.stem) for file in files)
    return [
        Item(file, number[0], "train" if int(number[0]) < 60_000 else "val") if number else Item(file, "")
        for file, number in zip(files, numbers, strict=True)
    ]


def videos(root: Path, part: str, media: Lister = list_media) -> list[Path]:
    """The videos of one part of FaceForensics++, at the usual compression if it is there. Never its masks."""
    base = find(root, part)
    for level in ("c23", "raw", "c40"):
        if (base / level / "videos").is_dir():
            return media(base / level / "videos")
    raise UserError(f"{base} has no c23/videos, raw/videos or c40/videos.")


def youtube_ids(root: Path) -> dict[str, str]:
    """The YouTube video that each clip of FaceForensics++ was cut from. Clips of one video count as one person."""
    if path := search(root, "conversion_dict.json"):
        return dict(entries(path, r'"(\d{3})"\s*:\s*"([\w-]+)'))
    say(f"{root} has no conversion_dict.json, so each clip counts as a different person. {FF_LISTS}")
    return {}


def faceforensics(root: Path, media: Lister = list_media) -> list[Item]:
    """The YouTube originals, split as its `splits/*.json` lists of pairs say."""
    files = videos(root, "original_sequences/youtube", media)
    lists = {split: find(root, f"splits/{split}.json", f"{split}.json", advice=FF_LISTS) for split in SPLITS}
    splits = {name: split for split, path in lists.items() for name in entries(path, r"\b\d{3}\b")}
    people, where = youtube_ids(root), f"splits/*.json in {root}"
    return [Item(file, people.get(file.stem, file.stem), own_split(splits, file.stem, where)) for file in files]


def dfd(root: Path, media: Lister = list_media) -> list[Item]:
    """The actors' originals, `<actor>__<scene>.mp4`. Its fakes show two actors at once, so they are left out."""
    return [Item(file, file.stem.partition("__")[0]) for file in videos(root, "original_sequences/actors", media)]


LAYOUTS: dict[str, Callable[..., list[Item]]] = {
    layout.__name__.replace("_", "-"): layout
    for layout in (folder, london, celeba, celeba_hq, vggface2, ffhq, faceforensics, dfd)
}
