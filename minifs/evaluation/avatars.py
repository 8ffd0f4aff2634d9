"""Score a swapper on a fixed list of unseen avatars, where the right answer can be rendered."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from minifs import UserError, metrics
from minifs.avatars import Scene, random_scene, render, true_swap
from minifs.data.avatars import TEST_PEOPLE
from minifs.evaluation import measure
from minifs.evaluation.measure import CONSTANT_GAZE, CONTROLS, NO_SWAP, SWAP, TRUE_SWAP, Seen, TrueSwap
from minifs.experts import Experts
from minifs.files import progress_bar
from minifs.geometry import FACE_PARTS, Faces, angle_between
from minifs.swap import Swapper, swap_layers

# Results are comparable only within one version. Any change to the pairs or their scenes raises it.
PAIRS_VERSION = 1
SEED = 1000  # of the test scenes; training draws from seed 0

Pair = tuple[int, int]  # source, target


def unseen_pairs(count: int = 100) -> list[Pair]:
    """The fixed list. No shipped network has seen any of these people."""
    return [(TEST_PEOPLE[1000 + 2 * i], TEST_PEOPLE[1001 + 2 * i]) for i in range(count)]


def source_scene(person: int) -> Scene:
    """The one picture of a source: nearly frontal, at rest, and looking at the camera."""
    scene = random_scene(person, 0, SEED, turn=0.3)
    return Scene(person, head_deg=scene.head_deg, place=scene.place)


def target_scene(person: int, number: int) -> Scene:
    """Any pose, light and expression, but no blink: a shut eye has no gaze to keep."""
    scene = random_scene(person, number + 1, SEED)
    return replace(scene, actions={**scene.actions, "eyeBlink": 0})


class Trial:
    """Targets with their true swaps, rendered and judged once, for any number of swappers."""

    def __init__(
        self, sources: Sequence[int], scenes: Sequence[Scene], size: int = 64, experts: Experts | None = None
    ) -> None:
        """Swap `sources[i]` into `scenes[i]`."""
        self.sources, self.scenes, self.size, self.experts = list(sources), scenes, size, experts or Experts()
        self.swaps = [true_swap(scene, source) for source, scene in zip(sources, scenes, strict=True)]
        self.pairs = [f"{source}>{scene.person}" for source, scene in zip(sources, scenes, strict=True)]
        self.target, self.truth = render(scenes, size)
        ideal, ideal_truth = render(self.swaps, size)
        visible = torch.isin(self.truth.parts, FACE_PARTS) & torch.isin(ideal_truth.parts, FACE_PARTS)
        self.ideal = TrueSwap.blend(ideal, self.target, visible[:, None].float())
        self.true_swap, self.masks = self.ideal.images, self.ideal.masks

    @classmethod
    def of(cls, pairs: Sequence[Pair], each: int = 1, size: int = 64, experts: Experts | None = None) -> "Trial":
        """`each` unseen pictures for each (source, target) pair."""
        scenes = [target_scene(target, number) for _, target in pairs for number in range(each)]
        return cls([source for source, _ in pairs for _ in range(each)], scenes, size, experts)

    @cached_property
    def portraits(self) -> Faces:
        """The one picture of each source, in the order in which they first appear."""
        return render([source_scene(source) for source in dict.fromkeys(self.sources)], self.size)[0]

    def swap(self, swapper: Swapper, **blending: bool) -> Tensor:
        """The swapper's finished swaps (N, 3, S, S). One that takes a source picture gets each pair's.

        A swapper of another size works on crops of its own size, and its faces are then resized, as in a file.
        """
        crops = self if swapper.size == self.size else Trial(self.sources, self.scenes, swapper.size, self.experts)
        images = self.target.images.clone()
        for n, source in enumerate(dict.fromkeys(self.sources)):
            with torch.no_grad():
                code = swapper.encode(crops.portraits[[n]] if swapper.one_shot else None)
            for index in (torch.tensor(self.sources) == source).nonzero()[:, 0].split(32):
                layers = torch.cat(swap_layers(swapper, crops.target[index], code, self.experts, **blending), 1)
                if crops is not self:
                    layers = F.interpolate(layers, self.size, mode="bicubic", antialias=True).clamp(0, 1)
                images[index] = images[index].lerp(layers[:, :3], layers[:, 3:])
        return images

    def controls(self) -> dict[str, Tensor]:
        """The target as it is; the true swap with its eyes fixed in the head; and the true swap."""
        staring = render([replace(scene, gaze_deg=scene.head_deg[:2]) for scene in self.swaps], self.size)[0]
        still = TrueSwap.blend(staring, self.target, self.masks).images
        return {NO_SWAP: self.target.images, CONSTANT_GAZE: still, TRUE_SWAP: self.true_swap}

    @cached_property
    def _references(self) -> tuple[Seen, Seen, Tensor, Tensor]:
        """The targets and the sources as judged, and a gallery of at least 100 people with each source's place."""
        targets = self.target.person.tolist()
        people = list(dict.fromkeys(self.sources + targets))
        people += [person for person, _ in unseen_pairs() if person not in people][: max(100 - len(people), 0)]
        photos = render([source_scene(person) for person in people], self.size)[0].images
        right = torch.tensor([people.index(source) for source in self.sources])
        seen = Seen.by(self.experts, self.target.images), Seen.by(self.experts, photos[right])
        return *seen, self.experts.identity_judge(photos), right

    def measure(self, conditions: Mapping[str, Tensor]) -> pd.DataFrame:
        """A row for each face of each condition's pictures, with a column for each metric."""
        (target, source, gallery, right), truth, tables = self._references, self.truth, []
        for condition, images in conditions.items():
            swap = Seen.by(self.experts, images)
            columns = measure.compare_readings(swap, target, source) | self.ideal.compare(images)
            columns |= {
                "gaze_error_truth_deg": angle_between(swap.gaze_deg, truth.gaze_deg),
                "eye_in_head_error_deg": metrics.eye_in_head_error(
                    swap.gaze_deg, swap.head_deg, truth.gaze_deg, truth.head_deg
                ),
                "identity_retrieval": metrics.identity_retrieval(swap.identity, gallery, right),
            }
            tables.append(measure.as_table(columns, condition=condition, pair=self.pairs))
        return pd.concat(tables, ignore_index=True)

    def distances(self, conditions: Mapping[str, Tensor]) -> pd.DataFrame:
        """FID and KID between each condition's pictures and those of the condition "no swap"."""
        features = {name: self.experts.distribution_features(images) for name, images in conditions.items()}
        return measure.distribution_rows(features, self.experts)


def score(
    swapper: Swapper | Mapping[str, Swapper],
    pairs: Sequence[Pair] | None = None,
    each: int = 1,
    experts: Experts | None = None,
) -> pd.DataFrame:
    """Every metric with its 95% interval, for the swapper and the three controls, as `summarise` gives them.

    Several swappers, by name, are scored on the same pictures at the largest of their sizes. The condition
    "b minus a" then has the paired differences between each later one and the first.
    A swapper that has learnt one pair is scored with `pairs=[(source, target)]` and many pictures `each`.
    """
    swappers = swapper if isinstance(swapper, Mapping) else {SWAP: swapper}
    if not swappers or set(swappers) & set(CONTROLS):
        raise UserError(f"Give at least one swapper, and name none after a control ({', '.join(CONTROLS)}).")
    trial = Trial.of(pairs or unseen_pairs(), each, max(one.size for one in swappers.values()), experts)
    conditions = {}
    for name, one in progress_bar(swappers.items(), len(swappers), "swappers"):
        try:
            conditions[name] = trial.swap(one)
        except UserError as error:
            raise UserError(f"Cannot score {name!r}. {error}") from error
    conditions |= trial.controls()
    faces, (first, *others) = trial.measure(conditions), swappers
    tables = [measure.summarise(faces), trial.distances(conditions)]
    tables += [measure.difference(faces, name, first) for name in others]
    return pd.concat(tables, ignore_index=True).assign(pairs_version=PAIRS_VERSION)
