"""Check minifs on a CUDA card, then time it there: `make gpu-check`. It exits with 1 if any check fails.

The eager step and its graph must agree with the CPU's, fp16 must lose no step, a run must resume, and each shipped
swapper must draw what it draws on the CPU. Every preset then takes steps, and no eager step may wait for the device.
"""

import argparse
import gc
import json
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from pipeline import talking_1080p
from plain import plain
from steps import trainer
from timing import Row, median_ms, row

from minifs import devices
from minifs.evaluation import Trial, unseen_pairs
from minifs.experts import Experts
from minifs.faces.track import tracks_of, with_faces
from minifs.methods import amazingft, ghost, liae, load_swapper
from minifs.runs import commit
from minifs.swap import swap_frames
from minifs.training import Trainer, fit

METHODS = {"LIAE": liae, "GHOST": ghost, "AmazingFT": amazingft}
TWO_STAGES = {"LIAE": {}, "GHOST": {"second_stage": 4}, "AmazingFT": {"scales": 2, "growth_steps": 4}}
TARGETS = {"laptop": 5, "gpu": 3, "paper": 2}
STEPS = 8


def expect(holds: bool, measured: str) -> str:
    if not holds:
        raise AssertionError(measured)
    return measured


def laptop(method: str, **changes: Any) -> Trainer:
    return trainer(METHODS[method].PRESETS["laptop"], init="", **{"graph": True} | TWO_STAGES[method] | changes)


def weights(made: Trainer) -> torch.Tensor:
    return torch.cat([weight.detach().flatten().cpu() for weight in made.recipe.network.parameters()])


def agreement(method: str) -> str:
    """Through two stages in fp32. A GPU adds gradients in no fixed order, so two runs there never agree exactly."""
    losses, moves = {}, {}
    for name, changes in {"cpu": {"device": "cpu"}, "eager": {"graph": False}, "graph": {}}.items():
        made = laptop(method, precision="fp32", **changes)
        before = weights(made)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            losses[name] = torch.tensor([made.step(step)["loss"] for step in range(STEPS)])
        moves[name] = weights(made) - before
    expect(bool(made.replay and made.replay.graph), "no graph was captured")
    errors = [float((losses[name] / losses["cpu"] - 1).abs().max()) for name in ("eager", "graph")]
    cosines = [float(torch.cosine_similarity(moves[name], moves["cpu"], dim=0)) for name in ("eager", "graph")]
    text = (
        "Against the CPU's, losses differ by {:.3%} (eager) and {:.3%} (graph); updates have cosines {:.4f} and {:.4f}."
    )
    return expect(max(errors) < 0.01 and min(cosines) > 0.95, text.format(*errors, *cosines))


def half_precision(method: str) -> str:
    """As on a T4."""
    with mock.patch.object(devices, "fast_dtype", lambda device: torch.float16):
        made = laptop(method)
    for step in range(STEPS):
        made.launch(step)
    state = made.scaler.state_dict()
    kept = state["_growth_tracker"]
    return expect(kept == STEPS, f"{kept} of {STEPS} steps in a row were kept, at a loss scale of {state['scale']:g}.")


def resuming(method: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        whole = fit(laptop(method, steps=30).recipe, Path(folder, "whole")).log()
        for steps in (13, 30):
            resumed = fit(laptop(method, steps=steps).recipe, Path(folder, "resumed")).log()
    error = (resumed["loss"] / whole["loss"] - 1).abs().mean()
    return expect(len(resumed) == 30 and error < 0.03, f"Its losses differ from an unbroken run's by {error:.2%}.")


def swapping(model: str) -> str:
    pictures = []
    for device in ("cpu", "cuda"):
        with mock.patch.dict(os.environ, MINIFS_DEVICE=device):
            trial = Trial.of([(6, 36)] if model == "liae" else unseen_pairs(4), size=128)
            pictures.append(trial.swap(load_swapper(model, restorer="restorer" if model == "ghost" else None)))
            trial.measure({device: pictures[-1]})
    error = 255 * float((pictures[0] - pictures[1]).abs().mean())
    return expect(error < 1, f"Its pictures differ from the CPU's by {error:.2f} grey levels.")


def step_row(method: str, preset: str) -> Row:
    """Plain has Adam, and reads its losses at every step. The others are the preset as it is, at its last stage."""
    settings = METHODS[method].PRESETS[preset]
    numbers = count(settings.steps)

    def steps(made: Trainer, waits: bool = False) -> None:
        for _ in range(5):
            (made.step if waits else made.launch)(next(numbers))
        made.read()

    torch.cuda.reset_peak_memory_stats()
    steps(graph := trainer(settings, graph=True))
    megabytes = torch.cuda.max_memory_reserved() // 10**6
    steps(eager := trainer(settings, graph=False))
    torch.cuda.set_sync_debug_mode("error")
    try:
        eager.launch(next(numbers))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    untuned = plain()(trainer)(settings, optimiser="adam", graph=False)
    calls = {"plain": plain()(partial(steps, untuned, True)), "eager": partial(steps, eager)}
    ms = {name: round(five / 5, 1) for name, five in median_ms(3, **calls, graph=partial(steps, graph)).items()}
    details = {"ms": ms, "megabytes": megabytes, "minutes": round(ms["graph"] * settings.steps / 60_000, 1)}
    return row(f"{method} step on a GPU, {preset}", ms["plain"] / ms["graph"], TARGETS[preset], **details)


def video_row() -> Row:
    """Finding, tracking, swapping and pasting one face. Decoding and encoding are the CPU's, and are left out."""
    frames, experts, swapper = list(talking_1080p(4)), Experts(), load_swapper("ghost")
    code, tracks = swapper.encode(Trial.of(unseen_pairs(1), size=swapper.size).portraits), tracks_of(frames, experts)
    ms = median_ms(
        2,
        track=lambda: tracks_of(frames, experts),
        swap=lambda: sum(1 for _ in swap_frames(swapper, with_faces(frames, tracks), [code], experts)),
    )
    return row("1080p on a GPU, to 120 frames a second", 1000 * len(frames) / sum(ms.values()) / 120, 1, ms=ms)


def work() -> Iterator[tuple[str, Callable[[], Any]]]:
    for method in METHODS:
        for check in (agreement, half_precision, resuming):
            yield f"Check {method}, {check.__name__.replace('_', ' ')}", partial(check, method)
        yield f"Check {method}, swapping", partial(swapping, method.lower())
    yield from ((f"Time {name}, {preset}", partial(step_row, name, preset)) for preset in TARGETS for name in METHODS)
    yield "Time 1080p", video_row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the parts whose names hold this text")
    parser.add_argument("--out", type=Path, help="write the report there too, as JSON")
    options, began = parser.parse_args(), time.monotonic()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device on this machine")
    machine = {"hardware": devices.hardware(torch.device("cuda")), "torch": torch.__version__, "commit": commit()}
    results, failed = {}, []
    for name, call in ((name, call) for name, call in work() if options.only.lower() in name.lower()):
        try:
            results[name] = call()
            print(f"{name}: {results[name]}", flush=True)
        except Exception:
            failed.append(name)
            print(f"{name}: FAILED\n{traceback.format_exc(-6)}", flush=True)
        gc.collect()
        torch.cuda.empty_cache()
    report = machine | {"seconds": round(time.monotonic() - began), "failed": failed}
    print(report)
    if options.out:
        options.out.write_text(json.dumps(report | {"results": results}, indent=1) + "\n")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
