import errno
import itertools
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import toys
from toys import GAN, Supervised, same

from minifs import UserError, runs
from minifs.checkpoints import settings_for
from minifs.runs import Run
from minifs.settings import Settings, change
from minifs.training import fit
from minifs.viz.live import draw


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_run_holds_no_expert_and_logs_every_step(tmp_path):
    recipe = Supervised()
    run = fit(recipe, tmp_path / "é 脸")
    assert set(contents(run.folder)) - {".lock"} == {
        "settings.json",
        "weights.safetensors",
        "state-6.safetensors",
        "log.csv",
    }
    assert same(run.weights(), recipe.network.state_dict())
    assert not [name for name in run.state()[0] if "expert" in name]
    assert recipe.expert[1].num_batches_tracked == 0
    log = run.log()
    assert list(log.step) == [1, 2, 3, 4, 5, 6]
    assert list(log.loss) == list(log.mse) and (log.worst > 0).all()


def test_a_finished_run_is_left_alone_and_other_settings_are_refused(tmp_path):
    fit(Supervised(), tmp_path)
    before = contents(tmp_path)
    assert fit(Supervised(), tmp_path).step == 6
    other_data = Supervised()
    other_data.inputs["photos"] = "abc"
    for recipe, message in [
        (Supervised(rate=0.5), "rate was 0.01 and is now 0.5"),
        (Supervised(steps=3), "already had 6"),
        (other_data, "the photos changed"),
        (GAN(), "a run of toy"),
    ]:
        with pytest.raises(UserError, match=message):
            fit(recipe, tmp_path)
    assert contents(tmp_path) == before


def test_a_resumed_run_takes_what_is_not_named_from_its_folder(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Later(Settings):
        harmless: int = 3
        improved: bool = True
        FORMERLY = {"improved": False}

    fit(Supervised(steps=2, seed=5), tmp_path)
    improved = change(Later(**vars(toys.SETTINGS)), rate=0.5)
    presets = {"laptop": improved, "gpu": Later(batch=64, rate=0.1, decay_steps=99)}
    kept = Later(**vars(Supervised(steps=2, seed=5).settings), improved=False)
    for preset in None, "laptop":
        assert settings_for(tmp_path, "toy", presets, preset, {"seed": None}) == kept
    assert settings_for(tmp_path, "toy", presets, None, {"steps": "9"}) == change(kept, steps=9)
    assert settings_for(tmp_path / "new", "toy", presets, None, {}) == improved
    assert "improved" not in kept.stored() and Later.restore(kept.stored()) == kept
    for preset, changes, message in [("gpu", {}, "laptop and not gpu"), (None, {"improved": True}, "was False")]:
        with pytest.raises(UserError, match=message):
            settings_for(tmp_path, "toy", presets, preset, changes)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    fit(Supervised(steps=1), "~/first")
    fit(Supervised(steps=1, init="~/first"), "~/second").export("copy", "", "~/shipped")
    assert Run("~/shipped/copy").step == 1
    assert {path.name for path in tmp_path.iterdir()} == {"first", "second", "shipped"}


def test_other_peoples_files_are_never_touched(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "thesis.txt", tmp_path / "thesis.txt" / "run"):
        with pytest.raises(UserError, match=tmp_path.name):
            fit(Supervised(), out)
    assert contents(tmp_path) == {"thesis.txt": b"mine"}


def test_an_early_mistake_leaves_no_folder(tmp_path):
    other = fit(Supervised(), tmp_path / "other")
    wider = Supervised(init=other.folder)
    wider.network[4] = torch.nn.Conv2d(8, 2, 5)
    for recipe, message in [(Supervised(init="nowhere"), "nowhere"), (wider, "another size")]:
        with pytest.raises(UserError, match=message):
            fit(recipe, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_two_trainings_cannot_share_a_folder(tmp_path):
    with pytest.raises(UserError, match="Another training is writing"):
        fit(Supervised(), tmp_path, lambda progress: fit(Supervised(), tmp_path))


def test_a_full_disk_at_any_write_costs_only_that_save(tmp_path, monkeypatch):
    unbroken = fit(Supervised(steps=2), tmp_path / "unbroken")
    for failing in range(11):  # the settings, the empty log, and three files for each of three saves
        calls = itertools.count()

        def fsync(descriptor, calls=calls, failing=failing):
            if next(calls) == failing:
                os.ftruncate(descriptor, max(os.fstat(descriptor).st_size - 3, 0))
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        out = tmp_path / str(failing)
        with monkeypatch.context() as patch, pytest.raises(UserError, match="Cannot write .*the disk is full"):
            patch.setattr(os, "fsync", fsync)
            fit(Supervised(steps=2, save_seconds=0), out)
        run = fit(Supervised(steps=2), out)
        assert same(run.weights(), unbroken.weights())
        assert list(run.log().loss) == list(unbroken.log().loss)


@pytest.mark.parametrize("name", ["settings.json", "weights.safetensors", "state-3.safetensors", "log.csv"])
@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(path.read_bytes()[:-20]), Path.unlink])
def test_a_damaged_file_is_named(tmp_path, name, damage):
    fit(Supervised(steps=3), tmp_path)
    damage(tmp_path / name)
    with pytest.raises(UserError, match=name):
        fit(Supervised(), tmp_path)


def test_one_flipped_bit_is_noticed(tmp_path):
    run = fit(Supervised(), tmp_path)
    data = bytearray((tmp_path / "weights.safetensors").read_bytes())
    data[-5] ^= 1
    (tmp_path / "weights.safetensors").write_bytes(data)
    with pytest.raises(UserError, match="weights.safetensors is damaged"):
        run.weights()


def test_a_newer_format_is_refused(tmp_path):
    run = fit(Supervised(), tmp_path)
    (tmp_path / "settings.json").write_text(json.dumps(run.header | {"format": 99}))
    with pytest.raises(UserError, match="newer minifs"):
        Run.open(tmp_path)


def test_exported_weights_open_by_name_and_start_other_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "ASSETS", tmp_path / "assets")
    run = fit(Supervised(), tmp_path / "run")
    run.export("toy", "python toys.py", tmp_path / "assets")
    shipped = Run.open("toy")
    assert set(contents(shipped.folder)) == {"settings.json", "weights.safetensors"}
    assert torch.equal(shipped.weights()["0.weight"], run.weights()["0.weight"].half())
    assert shipped.provenance.keys() >= {"command", "steps", "training_seconds", "commit", "hardware"}
    tuned = fit(Supervised(init="toy", rate=1e-9), tmp_path / "tuned")
    assert torch.allclose(tuned.weights()["0.weight"], run.weights()["0.weight"], atol=1e-3)
    with pytest.raises(UserError, match="no training state"):
        fit(Supervised(), shipped.folder)
    with pytest.raises(UserError, match=r"shipped weights \(toy\)"):
        Run.open("tyo")


def test_a_run_reads_whole_while_it_trains(tmp_path):
    """Each save replaces the weights and deletes the last state, at any moment of a read."""
    out, steps = tmp_path / "live", set()
    command = [sys.executable, toys.__file__, "supervised", str(out), "steps=10000000", "save_seconds=0"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not ((out / "settings.json").exists() and Run(out).step):
                time.sleep(0.01)
            while process.poll() is None and len(steps) < 60:
                assert all(Run(out).weights() for _ in range(10))
                copy = Run(out).export("copy", "", into=tmp_path)
                steps.add(copy.step)
        finally:
            process.kill()
    assert len(steps) == 60
    unbroken = fit(Supervised(steps=copy.step), tmp_path / "unbroken").export("unbroken-copy", "", into=tmp_path)
    assert same(copy.weights(), unbroken.weights())
    assert copy.provenance["steps"] == copy.step


def test_a_loss_that_joins_or_leaves_keeps_the_logs_columns_apart(tmp_path):
    class Wider(Supervised):
        def losses(self, batch, optimiser):
            late = {"late, and quoted": torch.tensor(7.0)} if self.step in (3, 5) else {}
            return late | super().losses(batch, optimiser)

    before = fit(Supervised(steps=2), tmp_path / "run").log()
    log, unbroken = fit(Wider(), tmp_path / "run").log(), fit(Supervised(), tmp_path / "unbroken").log()
    assert log[before.columns][:2].equals(before)
    assert log[["step", "loss", "mse", "worst"]].equals(unbroken[["step", "loss", "mse", "worst"]])
    assert list(log["late, and quoted"].fillna(0)) == [0, 0, 0, 7, 0, 7]
    assert draw(log.to_dict("records")).startswith(b"\xff\xd8")
