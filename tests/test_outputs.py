"""Nothing of the user's is replaced, and nothing private is left behind."""

import json
import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from commands import answer, contents, refusal
from PIL import Image
from toy_scenes import scene, toy_experts

from minifs import UserError, cli
from minifs.data.cache import cache_folder, forget
from minifs.data.footage import footage_set
from minifs.files import DRAFT, sweep, whole
from minifs.media.images import XMP, write_image
from minifs.media.marks import is_marked
from minifs.media.outputs import MANIFEST, output_folder
from minifs.media.video import write_video
from minifs.swap import NoSwap, swap_file


@pytest.fixture
def experts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for home in "HOME", "USERPROFILE":
        monkeypatch.setenv(home, str(tmp_path))
    monkeypatch.setenv("MINIFS_CACHE", "~/cache")
    for name, x in ("album/a.png", 60), ("other/a.png", 90):
        write_image(name, scene(ann=(x, 60)), synthetic=False)
    for name in "a.mp4", "b.mp4":
        write_video(name, [scene(ann=(60, 60))] * (2 + (name == "b.mp4")), synthetic=False)
    return toy_experts(monkeypatch)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize(("target", "out"), [("a.mp4", "b.mp4"), ("album/a.png", "other/a.png"), ("album", "other")])
def test_a_swap_replaces_only_a_swap_unless_told_to(tmp_path, experts, target, out):
    before = contents(tmp_path)
    with pytest.raises(UserError, match="already exists.*--overwrite"):
        swap_file(target, NoSwap(), out, experts=experts)
    assert contents(tmp_path) == before and not experts.calls  # refused before any work
    swap_file(target, NoSwap(), out, experts=experts, overwrite=True)
    swap_file(f"~/{target}", NoSwap(), f"~/{out}", experts=experts)
    assert set(contents(tmp_path)) == set(before) and is_marked("other/a.png" if out == "other" else out)


def test_another_program_s_synthetic_picture_and_a_protected_swap_are_not_replaced(experts):
    Image.fromarray(scene()).save("theirs.jpg", xmp=XMP.replace(b"compositeWithTrained", b"trained"))
    write_image("kept.jpg", scene())
    Path("kept.jpg").chmod(0o400)
    for name, why in ("theirs.jpg", "not as minifs wrote it"), ("kept.jpg", "write-protected"):
        with pytest.raises(UserError, match=why):
            swap_file("album/a.png", NoSwap(), name, experts=experts)
    swap_file("album/a.png", NoSwap(), "kept.jpg", experts=experts, overwrite=True)
    assert is_marked("theirs.jpg") and mode("kept.jpg") == 0o400


def test_swaps_inside_their_folder_are_not_swapped_again_and_a_skipped_file_s_swap_goes(experts):
    write_image("album/b.png", scene(ann=(70, 60)), synthetic=False)
    assert [swap_file("album", NoSwap(), out, experts=experts).files for out in ("album/s", "album/s", "t")] == [2] * 3
    write_image("album/b.png", scene(), synthetic=False)
    swap_file("album", NoSwap(), "t", experts=experts)
    assert [file.name for file in Path("t").iterdir()] == ["a.png"]


@pytest.mark.parametrize(
    ("line", "table"), [("avatars --people 1 --each 1 --size 16", "labels.csv"), ("pairs --count 1", "pairs.csv")]
)
def test_a_table_is_replaced_only_as_minifs_left_it(tmp_path, line, table):
    for _ in range(2):
        answer(f"{line} --out {tmp_path}")
    (tmp_path / table).write_text(edited := (tmp_path / table).read_text() + "my note\n")
    assert "--overwrite" in refusal(f"{line} --out {tmp_path}") and (tmp_path / table).read_text() == edited
    answer(f"{line} --out {tmp_path} --overwrite")
    assert "my note" not in (tmp_path / table).read_text()


def test_fewer_avatars_leave_none_without_a_label_and_keep_the_user_s_files(tmp_path):
    answer(f"avatars --people 2 --each 2 --size 16 --out {tmp_path}")
    (tmp_path / "0" / "notes.txt").write_text("mine")
    answer(f"avatars --people 1 --each 1 --size 16 --out {tmp_path}")
    assert list(pd.read_csv(tmp_path / "labels.csv")["file"]) == ["0/0.png"]
    assert {path.name for path in tmp_path.rglob("*")} == {"0", "0.png", "notes.txt", "labels.csv", MANIFEST}


def test_a_manifest_cannot_remove_a_file_outside_its_folder(tmp_path):
    with output_folder(tmp_path / "out", names=["a"], supersede=True) as draft:
        (draft / "a").write_text("same")
    (tmp_path / "mine").write_text("same")
    entry = json.loads((tmp_path / "out" / MANIFEST).read_bytes())["a"]
    (tmp_path / "out" / MANIFEST).write_text(json.dumps({"../mine": entry}))
    with output_folder(tmp_path / "out", overwrite=True, names=["a"], supersede=True) as draft:
        (draft / "a").write_text("new")
    assert (tmp_path / "mine").exists()


def test_only_abandoned_drafts_are_swept(experts):
    for name in f".partial-1/{DRAFT}", ".partial-2/set", ".partial-mine/notes":
        Path("cache", name).mkdir(parents=True)
    with whole("cache/new") as draft:
        draft.write_text("live")
        sweep(cache_folder())
    assert {path.name for path in Path("cache").iterdir()} == {"new", ".partial-mine"}


@pytest.mark.skipif(os.name != "posix", reason="needs SIGHUP")
def test_a_closed_terminal_leaves_no_draft(tmp_path):
    line = [sys.executable, "-m", "minifs", "avatars", "--each", "10000", "--size", "16", "--out", tmp_path / "out"]
    with subprocess.Popen(line, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)) as job:
        # Drafts come and go, and `os.walk`, unlike `rglob`, passes over a folder that has gone.
        while job.poll() is None and not any("0.png" in names for _, _, names in os.walk(tmp_path)):
            time.sleep(0.1)
        job.send_signal(signal.SIGHUP)
    assert job.returncode == 129 and not list(tmp_path.iterdir())


def test_cached_footage_is_private(experts):
    (old := Path("cache/footage-old")).mkdir(0o755, parents=True)
    folder = footage_set("~/a.mp4", 32, experts).folder
    assert folder.parent == Path("cache").absolute() and mode(folder) == mode(old) == 0o700
    assert {mode(file) for file in folder.iterdir()} == {0o600}


@pytest.mark.parametrize("fate", ["kept", "moved", "deleted"])
def test_forgetting_footage_removes_every_set_of_it_and_no_other(experts, fate):
    mine = {footage_set(path, size, experts).folder for path, size in [("album", 32), ("album/a.png", 48)]}
    other = footage_set("other", 32, experts).folder
    (old := other.with_name("footage-old")).mkdir()  # as 0.2 wrote it
    (old / "faceset.json").write_text(json.dumps({"info": {"files": {"a.png": 1}}}))
    path = Path("album/a.png") if fate == "kept" else Path("album/a.png").rename("a.png")
    assert set(forget("album/a.png" if fate == "deleted" else path)) == mine | {old}
    assert list(other.parent.iterdir()) == [other] and answer("forget other") == {"removed": [str(other)]}


def test_footage_that_moved_and_was_used_again_is_forgotten_by_its_new_place(experts):
    folder = footage_set("album", 32, experts).folder
    assert footage_set(Path("album").rename("moved"), 32, experts).folder == folder
    Path("moved/a.png").unlink()
    assert forget("moved") == [folder]


@pytest.mark.parametrize("name", ["images.bin", "landmarks.bin"])
def test_a_zero_filled_cache_is_named(experts, name):
    file = footage_set("a.mp4", 32, experts).folder / name
    file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(UserError, match=f"{file.parent.name}.*damaged.*Delete it"):
        footage_set("a.mp4", 32, experts)


def test_a_cache_that_cannot_be_written_is_named(experts, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("minifs.files.scratch_folder", refuse)
    assert "cache" in refusal("train liae --preset smoke --out run")


@pytest.mark.parametrize("allocate", ["bytearray(1 << 50)", "__import__('torch').empty(1 << 50)"])
def test_too_little_memory_is_one_message(monkeypatch, allocate):
    monkeypatch.setattr(cli, "app", lambda: eval(allocate))
    assert "not enough memory" in refusal("faces a.png")
