"""Windows' rules, imitated: a held file cannot be changed, and a moved file keeps its first folder's rights."""

import os
import stat
from collections import Counter
from pathlib import Path

import pytest
from toys import Supervised

from minifs import UserError, files
from minifs.training import fit


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    monkeypatch.setattr(files, "WINDOWS", True)
    monkeypatch.setattr(files.time, "sleep", lambda seconds: None)


def hold(monkeypatch, name, place, times):
    """Make a function refuse each file that exists, the first few times. `place` is the argument that names it."""
    module, _, function = name.partition(".")
    real, refused = getattr(__import__(module), function), Counter()

    def held(*args, **kwargs):
        if Path(args[place]).suffix in (".csv", ".safetensors") and Path(args[place]).exists():
            refused[args[place]] += 1
            if refused[args[place]] <= times:
                raise PermissionError(13, "Permission denied")
        return real(*args, **kwargs)

    monkeypatch.setattr(name, held)
    return refused


def test_a_training_outlasts_a_program_that_holds_its_files(monkeypatch, tmp_path, capsys):
    fit(Supervised(steps=2), tmp_path)
    held = [hold(monkeypatch, *call, 20) for call in (("os.replace", 1), ("builtins.open", 0), ("os.unlink", 0))]
    run = fit(Supervised(steps=4), tmp_path)
    monkeypatch.undo()
    assert all(held) and run.log()["step"].tolist() == [1, 2, 3, 4] and "close it" in capsys.readouterr().err


def test_a_file_that_is_never_let_go_is_named_and_kept(monkeypatch, tmp_path):
    files.write_file(tmp_path / "a.csv", b"old")
    hold(monkeypatch, "os.replace", 1, 1000)
    with pytest.raises(UserError, match=r"Cannot write .*a\.csv"):
        files.write_file(tmp_path / "a.csv", b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(os.name == "nt", reason="it reads the mode bits that Windows turns into rights")
@pytest.mark.parametrize("private", [False, True])
def test_only_a_private_output_is_drafted_in_a_private_folder(tmp_path, private):
    (tmp_path / "usual").mkdir()
    with files.whole(tmp_path / "out", folder=True, private=private) as draft:
        mode = stat.S_IMODE(draft.parents[1].stat().st_mode)
    assert mode == (0o700 if private else stat.S_IMODE((tmp_path / "usual").stat().st_mode))
