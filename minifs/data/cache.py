"""The cache of face sets that can be made again. Those of real footage are private, and `forget` removes them."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from minifs.files import digest, naming, sweep, user_path
from minifs.media.files import list_media


def cache_folder() -> Path:
    """$MINIFS_CACHE, or ~/.cache/minifs. Drafts that killed jobs left there are swept, and footage is kept private."""
    folder = user_path(os.environ.get("MINIFS_CACHE") or "~/.cache/minifs")
    sweep(folder, "set")  # as minifs 0.2 named its drafts, which hold faces too
    sweep(folder)
    for faces in folder.glob("footage-*"):
        with suppress(OSError):  # it is another user's, or the disk is read-only
            faces.chmod(0o700)
    return folder


def forget(path: str | Path) -> list[Path]:
    """Remove each cached set with faces from this file, or from any file in this folder. Returns their folders.

    Footage is known by its content, wherever it has moved, and by where it was, so it may have been deleted.
    """
    path, removed = user_path(path).resolve(), []
    files = list_media(path, required=False) if os.path.isdir(path) or os.path.isfile(path) else []
    digests = {digest(file) for file in files if os.access(file, os.R_OK)}
    for folder in sorted(cache_folder().glob("footage-*")):
        with naming(folder, "remove"):
            try:
                sources = json.loads((folder / "faceset.json").read_bytes())["info"]["sources"]
                held = any(sha in digests or Path(place).is_relative_to(path) for place, sha in sources.items())
            except (FileNotFoundError, ValueError, KeyError):
                held = True  # it is damaged, or minifs 0.2 made it: it could be anyone's, and will not be read again
            if held:
                shutil.rmtree(folder)
                removed.append(folder)
    return removed
