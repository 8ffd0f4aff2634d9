"""Made-up viewers, to try the analysis and to plan a study. They look at nothing: you choose what they say."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from minifs.perception.answers import Answers, Rating
from minifs.perception.design import ADJECTIVES, ATTRIBUTES, OPINIONS, STUDIES, Codebook
from minifs.settings import check_name


class Effect(NamedTuple):
    """What viewers tend to say in one condition."""

    judged_fake: float = 0.5  # a chance
    eyes: float = 0.5  # a chance
    uncanniness: float = 4.0  # before rounding to the scale, and likewise:
    opinion: float = 3.0


def simulate(
    book: Codebook, effects: Mapping[str, Effect], viewers: int = 30, seed: int = 0, habit: float = 0.3
) -> list[Answers]:
    """Answers that are marked as simulated. `habit` is the share of each hidden variance that is the viewer's own."""
    for stimulus in book.stimuli.values():
        check_name("effect for the condition", stimulus.condition, effects)
    rng, groups, answers = np.random.default_rng(seed), book.groups(), []
    for seat in range(viewers):
        own, ratings = rng.normal(size=4), {}
        for name in groups[seat % len(groups)]:
            effect = effects[book.stimuli[name].condition]
            doubt, eyes, unease, liking = habit**0.5 * own + (1 - habit) ** 0.5 * rng.normal(size=4)
            lean = doubt + ndtri(effect.judged_fake)
            parts = [part for part in ATTRIBUTES if part not in ("eyes", "none") and rng.random() < 0.25]
            if eyes < ndtri(effect.eyes):
                parts.append("eyes")
            said: dict[str, Any] = {"fake": round(50 + 50 * np.tanh(lean))}
            said["attributes"] = parts or ["none"]
            families = (ADJECTIVES, effect.uncanniness + unease, 7), (OPINIONS, effect.opinion + liking / 2, 5)
            for scales, centre, top in families:
                points = rng.normal(centre, 0.7, 5).clip(1, top).round().astype(int).tolist()
                said |= dict(zip(scales, points, strict=True))
            ratings[name] = Rating(**{question: said[question] for question in STUDIES[book.study]})
        who: dict[str, Any] = {"survey": book.survey, "viewer": rng.bytes(8).hex(), "group": seat % len(groups)}
        answers.append(Answers(**who, finished=True, simulated=True, ratings=ratings))
    return answers
