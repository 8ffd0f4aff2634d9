"""What users stored with a release must still open and resume, and the same settings must give the same losses.

Commit 8e9e51a wrote everything in `data/released`, in fp32 on a CPU.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from minifs.data.avatars import RENDERER_VERSION, avatar_set
from minifs.data.faceset import FaceSet
from minifs.data.footage import fingerprint
from minifs.experts import Experts
from minifs.forensics import network
from minifs.methods import amazingft, experts, ghost, liae, load_swapper, restorer
from minifs.runs import Run
from minifs.studies import gaze, read_results, runner

RELEASED = Path(__file__).parent / "data" / "released"
LOSSES = json.loads((RELEASED / "losses.json").read_text())
TRAIN = {"liae": liae.train, "ghost": ghost.train, "amazingft": amazingft.train, "restorer": restorer.train}
# The changelog's settings for the presets that have changed since
RETUNED = {
    "ghost": {"blocks": 2, "rate": 2e-3, "final_rate": 0.05, "pose_hint": False, "warp": 0.05, "hue": 0, "same": 0.7}
    | {"identity": 15, "late_identity": 20},
    "amazingft": {"pose_hint": False, "warp": 0.06, "identity": 0.3},
}


def test_the_fingerprints_in_stored_runs_and_studies_still_match():
    assert RENDERER_VERSION == "41a99af572f975e6"
    assert Experts().fingerprint == "a3b68325d27fdc3d"


def test_the_renderer_still_draws_the_pictures_of_its_version():
    """If this fails, runs on avatars would resume on other pictures. The slack is for other processors' rounding."""
    stored, fresh = FaceSet(RELEASED / "faceset"), avatar_set([3, 100_001, 200_002, 17], 1, 48)
    assert fresh.info == stored.info and fresh.arrays.keys() == stored.arrays.keys()
    for name, array in stored.arrays.items():
        if name in ("images", "truth.parts"):
            assert (fresh.arrays[name] != array).mean() < 0.005, name
        else:
            np.testing.assert_allclose(fresh.arrays[name], array, atol=1e-3, err_msg=name)
    assert stored.faces(torch.arange(4), 32).images.shape == (4, 3, 32, 32)


@pytest.mark.parametrize("case", LOSSES)
def test_the_small_presets_give_the_released_losses(case, tmp_path):
    method, preset, *_ = case.split()
    options = {"preset": preset, "steps": 3, "precision": "fp32", "device": "cpu"}
    options |= RETUNED.get(method, {}) | ({"critic": 16} if case.startswith("ghost laptop") else {})
    options |= LOSSES[case]["changes"]
    run = experts.train("gaze", tmp_path, **options) if method == "expert" else TRAIN[method](tmp_path, **options)
    log = run.log().drop(columns=["step", "seconds"]).to_dict("list")
    assert log.keys() == LOSSES[case]["log"].keys()
    for name, wanted in LOSSES[case]["log"].items():
        assert log[name][0] == pytest.approx(wanted[0], rel=1e-3, abs=1e-5), name
        assert log[name] == pytest.approx(wanted, rel=0.02, abs=1e-3), name  # each update magnifies rounding


@pytest.mark.parametrize("method", TRAIN)
def test_a_released_run_swaps_and_resumes_with_its_own_settings(method, tmp_path):
    folder = shutil.copytree(RELEASED / method, tmp_path / method)
    swapper = load_swapper("ghost", restorer=folder) if method == "restorer" else load_swapper(folder)
    faces = FaceSet(RELEASED / "faceset").faces(torch.arange(2), swapper.size)
    assert swapper(faces, swapper.encode(faces if swapper.one_shot else None))[0].isfinite().all()
    run = TRAIN[method](folder, steps=4)
    assert run.settings.items() >= (Run(RELEASED / method).settings | {"steps": 4}).items()
    wanted = json.loads((RELEASED / "resumed.json").read_text())[method]
    assert list(run.log()["loss"]) == pytest.approx(wanted, rel=0.005)


@pytest.mark.parametrize("method", RETUNED)
def test_a_released_run_resumes_under_the_name_of_its_retuned_preset(method, tmp_path):
    assert TRAIN[method](shutil.copytree(RELEASED / method, tmp_path / method), preset="smoke", steps=3).step == 3


def test_a_released_detector_scores_and_resumes(tmp_path):
    folder = shutil.copytree(RELEASED / "detector", tmp_path / "run")
    assert network.ImageScorer(folder)(torch.rand(2, 3, 128, 128)).isfinite().all()
    # Its examples are known by their exact bytes, and are too large to store. So it is told that these are they.
    examples = network.avatar_examples(4, Experts())
    header = Run(folder).header | {"inputs": {"examples": fingerprint(examples)}}
    (folder / "settings.json").write_text(json.dumps(header))
    assert network.train(folder, examples, steps=4).log()["step"].tolist() == [1, 2, 3, 4]


def test_a_released_study_keeps_its_cells(tmp_path):
    folder, study = shutil.copytree(RELEASED / "study", tmp_path / "study"), gaze.study("smoke", {})
    kept = set(study.plan(study.cells)) & set(json.loads((folder / "study.json").read_text())["cells"])
    assert len(kept) == 4 + 4 * 9 + 4  # the first seed's pretrainings, its four pairs, and its variants
    table = runner.run(study, folder, conditions=["no swap"], pairs=["20>26"], workers=1)
    assert len(table) > 10 and table.equals(read_results(RELEASED / "study" / "results.csv"))
