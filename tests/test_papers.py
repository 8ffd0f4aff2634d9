"""Each paper's sum of losses against values worked by hand, and our recipes against the papers'."""

import math
from dataclasses import asdict, replace
from types import SimpleNamespace

import pytest
import torch
from toys import same

from minifs import geometry
from minifs.data.avatars import TRAIN_PEOPLE, avatar_set
from minifs.experts import Experts
from minifs.methods import amazingft, ghost, liae
from minifs.papers.amazingft import AmazingFTPaper, AmazingFTPaperSettings
from minifs.papers.ghost import GHOSTPaper, GHOSTPaperSettings
from minifs.papers.liae import CONDITIONS, LIAEPaper, LIAEPaperSettings
from minifs.training import Trainer

SMALL = {"size": 32, "batch": 2, "device": "cpu", "precision": "fp32"}
LIAE = LIAEPaperSettings(latent=8, code=4, encoder=2, decoder=2, mask=1, **SMALL)
GHOST = GHOSTPaperSettings(width=2, widest=8, critic=2, second_stage=1, **SMALL)
AMAZINGFT = AmazingFTPaperSettings(grid=8, tokens=8, width=2, critic=2, growth_steps=1, **SMALL)
HALF = (torch.arange(32) < 16).float().expand(2, 1, 32, 32)
ONE_PERSON = torch.tensor([True, False])


@pytest.fixture(scope="module")
def faces():
    return avatar_set(TRAIN_PEOPLE[:4], 3, 32)


def grey(level, side=32):
    return torch.full((2, 3, side, side), level)


def with_stand_ins(recipe, **parts):
    for name, part in parts.items():
        delattr(recipe, name)
        setattr(recipe, name, part)
    return recipe


def values(losses):
    return pytest.approx({name: value.item() for name, value in losses.items()}, rel=2e-3)


def test_the_gaze_papers_sum_by_hand(faces):
    recipe = with_stand_ins(
        LIAEPaper(replace(LIAE, condition="em-gaze"), faces, faces, Experts()),
        network=lambda sources, targets: (grey(0.25), HALF, None),
        experts=SimpleNamespace(gaze=lambda images: torch.tensor([[0.0, 2], [6, 0]])),  # θ is 2° and 6°
    )
    whole = torch.ones_like(HALF)
    batch = {"images": grey(0.5), "inputs": grey(0.0), "face": whole, "scored": whole, "eyes": whole}
    dssim = (1 - 0.2501 / 0.3126) / 2  # of flat pictures: (2·0.5·0.25 + c₁) / (0.5² + 0.25² + c₁)
    assert values(recipe.losses(batch | {"eyes_mouth": HALF, "gaze": torch.zeros(2, 2)}, "network")) == {
        "reconstruction": 10 * dssim + 10 * 0.25**2 + 10 * 0.5,
        "eyes_mouth": 300 * 0.25 / 2,
        "gaze": 4 * (3 * dssim + 30 * 0.25**2),
        "gaze_error_deg": 4,
    }


def test_ghosts_sum_by_hand(faces):
    """The sources are 0.5 all over, the targets 0.25, and the swaps 0.75."""
    recipe = with_stand_ins(
        GHOSTPaper(GHOST, faces, Experts()),
        network=SimpleNamespace(attributes=lambda x: [x, 2 * x], generator=lambda z_att, z_id: grey(0.75)),
        critics={"face": lambda x: [x, -2 * x, 4 * x]},
        experts=SimpleNamespace(
            identity=lambda x: torch.stack([x[:, 0, 0, 0], torch.ones(2)], 1),
            landmarks=lambda x: (None, 0.8 * x[:, :1].expand(-1, 70, -1, -1)),
        ),
    )
    recipe.crops = lambda level: SimpleNamespace(images=grey(level))
    batch = recipe.prepare({"source": 0.5, "target": 0.25, "same": ONE_PERSON})
    one_less_cosine = 1 - (0.75 * 0.5 + 1) / (1.25 * 1.25**0.5)
    first_stage = {
        "adversarial": 1 * (0.25 + 2.5 + 0),
        "attribute": 10 * (0.5**2 + 1**2) / 2,
        "reconstruction": 10 * (1**2 / 2) * 0.5 / 0.2,  # in [-1, 1]. Half the pairs count, where a fifth are expected
        "identity": 15 * one_less_cosine,
    }
    assert values(recipe.losses(batch, "network")) == first_stage
    assert values(recipe.losses(batch, "critics")) == {"discriminator": ((0.5 + 2 + 0) + (1.75 + 0 + 4)) / 2}
    recipe.step = GHOST.second_stage
    second_stage = {"identity": 70 * one_less_cosine, "eyes": 1200 * 2 * 1**2}  # two pupils, a whole peak apart
    assert values(recipe.losses(batch, "network")) == first_stage | second_stage


def test_amazingfts_sum_by_hand(faces):
    """The targets are 0.25 all over, and the swaps 0.5 at one scale and 0.75 at the last. The face is the left half."""

    def network(*_):
        return [grey(0.5, 16), grey(0.75)], None

    network.transformation = SimpleNamespace(describe=lambda inner, *_: inner)
    recipe = with_stand_ins(
        AmazingFTPaper(AMAZINGFT, faces, Experts()),
        network=network,
        critics=[lambda x: 0 * x, lambda x: (4 * x).log()],  # D is 1/2; and 3/4 for a swap, or 1/2 for a target
        experts=SimpleNamespace(features=lambda x: [x, x[..., :1, :2], x[..., :2, :2]]),
    )
    batch = {"target": SimpleNamespace(images=grey(0.25)), "same": ONE_PERSON, "hole": HALF, "background": None}
    batch |= {"inputs": torch.zeros(4, 12, 32, 32), "source_inner": torch.rand(2, 3, 32, 32)}
    assert values(recipe.losses(batch, "network")) == {
        "l1": 1.2 * (0.5 + 0.25) / 2,
        "adversarial": 0.2 * -(math.log(1 / 2) + math.log(3 / 4)) / 2,
        "perceptual": 0.02 * (3 * 0.5 + 0) / 2,
        "contextual": 0.01 * (math.log(2) + math.log(4)),  # a flat face has CX = 1 / positions
    }
    real, fake = -math.log(1 / 2), -(math.log(1 / 2) + math.log(1 / 4)) / 2
    assert values(recipe.losses(batch, "critics")) == {"discriminator": (real + fake) / 2}


@pytest.mark.parametrize(
    ("module", "ours", "paper", "settings"),
    [
        *((liae, liae.LIAERecipe, LIAEPaper, replace(LIAE, condition=name)) for name in CONDITIONS),
        (liae, liae.LIAERecipe, LIAEPaper, replace(LIAE, pretrain=True)),
        (ghost, ghost.GHOSTRecipe, GHOSTPaper, GHOST),
        (amazingft, amazingft.AmazingFTRecipe, AmazingFTPaper, AMAZINGFT),
    ],
)
def test_at_the_paper_preset_our_recipe_is_exactly_the_papers(faces, module, ours, paper, settings):
    preset, published = module.PRESETS["paper"], asdict(type(settings)())
    assert {name for name, _ in published.items() - asdict(preset).items()} <= {"people", "each", "save_seconds"}
    data = [faces] * (2 if module is liae else 1)
    a = Trainer(ours(replace(preset, **asdict(settings)), *data, Experts()))
    b = Trainer(paper(settings, *data, Experts()))
    for step in range(2):  # ours logs a zero for the eye losses before they count
        assert {"eyes": 0} | a.step(step) == {"eyes": 0} | b.step(step)
    assert same(a.recipe.state_dict(), b.recipe.state_dict())


def test_deepfacelab_mirrors_only_the_target_and_has_tight_eye_masks(faces):
    torch.manual_seed(0)
    recipe = LIAEPaper(replace(LIAE, batch=1000), faces, faces, Experts())
    mirrored = recipe.batch(0)["jitter"][..., :2].det() < 0
    assert mirrored.float().mean(0).tolist() == [0, pytest.approx(0.4, abs=0.05)]
    landmarks = faces.faces(torch.arange(12), 128).landmarks
    area = geometry.eye_mask(landmarks, 128, LIAE.eye_margin).mean()
    assert area == pytest.approx(0.0205, rel=0.15)  # DeepFaceLab's own mask covers this share of such crops
