"""The command line: parse, call, print. Each command imports what it needs, so that --help is quick."""

import json
import os
import re
import signal
import sys
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from minifs import UserError

if TYPE_CHECKING:
    from minifs.experts import Experts

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _use_device(name: str | None) -> str | None:
    """Through the environment, one choice reaches every network, in a study's workers too."""
    if name:
        os.environ["MINIFS_DEVICE"] = name
    return name


Device = Annotated[str | None, Option(callback=_use_device, help="auto, cpu, cuda or mps. Default: $MINIFS_DEVICE.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Folder = Annotated[Path, Option(help="The folder to write to.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that minifs did not write.")]
Preset = Annotated[str, Option(help="smoke, laptop, gpu or paper.")]
Changes = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.")]
Kind = Annotated[str, Option("--experts", help="builtin or insightface.")]
Root = Annotated[Path | None, Option("--experts-root", help="A folder that holds insightface's models/.")]
Pack = Annotated[str, Option("--experts-pack", help="The insightface pack.")]
L2CS = Annotated[Path | None, Option("--l2cs", help="An L2CS-Net checkpoint, to be the gaze teacher.")]
Vgg = Annotated[str | None, Option("--vgg", help="A VGG-19 file, or 'download', to be the perceptual network.")]


@app.callback()
def minifs() -> None:
    """Face swapping, gaze and deepfake detection, for teaching. Swap only people who have agreed to it."""


def _experts(name: str, root: Path | None, pack: str, vgg: str | None = None, **others: Any) -> "Experts":
    from minifs.experts import Experts

    return Experts(name, root, pack, vgg=vgg == "download" or vgg, **others)


def _print(result: Any, text: str, as_json: bool) -> None:
    print(json.dumps(result, allow_nan=False) if as_json else text)


@app.command()
def demo(
    out: Folder = Path("out/demo"), overwrite: Overwrite = False, device: Device = None, as_json: Json = False
) -> None:
    """Swap the shipped pair of avatars, and score it against the truth."""
    from minifs.demo import demo

    means = demo(out, overwrite=overwrite)
    lines = [f"{name:>14}: {scores['gaze_error_truth_deg']:5.2f}°" for name, scores in means.items()]
    _print(means, "\n".join(["Gaze error against the truth", *lines, f"Figures and scores are in {out}."]), as_json)


@app.command()
def avatars(
    out: Folder,
    people: int = 4,
    each: Annotated[int, Option(help="Pictures of each person.")] = 8,
    size: Annotated[int, Option(help="Pixels a side.")] = 256,
    seed: int = 0,
    video: Annotated[float | None, Option(metavar="SECONDS", help="Write talking clips instead.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Render people who do not exist, with their true gaze."""
    from minifs.data.export import write_avatars

    labels = write_avatars(out, people, each, size, seed, video, overwrite)
    _print({"labels": str(labels)}, f"Wrote {labels} and the files that it lists.", as_json)


@app.command()
def pairs(
    out: Folder,
    count: Annotated[int, Option(min=1, max=4500)] = 100,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write the fixed test pairs, for another tool to swap and `evaluate --pairs` to score."""
    from minifs.evaluation import write_test_pairs

    table = write_test_pairs(out, count, overwrite=overwrite)
    _print(
        {"pairs": str(table)}, f"Wrote {table}. Put each swap in {out / 'swapped'}, under its original's name.", as_json
    )


@app.command()
def faces(
    file: Path,
    device: Device = None,
    as_json: Json = False,
    kind: Kind = "builtin",
    root: Root = None,
    pack: Pack = "buffalo_l",
) -> None:
    """List the faces in a picture or a video, with their gaze."""
    from minifs.faces.track import list_faces

    rows = list_faces(file, _experts(kind, root, pack))
    line = "frame {frame}, track {track}: box {box}, gaze pitch {gaze_pitch_deg}°, yaw {gaze_yaw_deg}°"
    _print(rows, "\n".join(line.format(**row) for row in rows), as_json)


@app.command()
def train(
    method: Annotated[str, Argument(help="liae, ghost, amazingft or restorer.")],
    out: Annotated[Path, Option(help="The run folder. The same command again resumes it.")],
    source: Annotated[Path | None, Option(help="For liae: footage of the person whose face is given.")] = None,
    target: Annotated[Path | None, Option(help="For liae: footage of the person who receives it.")] = None,
    data: Annotated[Path | None, Option(help="For the others: a face set, or a folder for each person.")] = None,
    person: Annotated[list[Path] | None, Option(help="A picture of whom to learn from. Twice: source, target.")] = None,
    track: Annotated[list[str] | None, Option(metavar="N[,N]", help="The same, by the numbers of `faces`.")] = None,
    preset: Annotated[str | None, Option(help="smoke, laptop, gpu or paper. A new run's default is laptop.")] = None,
    steps: int | None = None,
    seed: int | None = None,
    changes: Changes = None,
    device: Device = None,
    as_json: Json = False,
    kind: Kind = "builtin",
    root: Root = None,
    pack: Pack = "buffalo_l",
    l2cs: L2CS = None,
    vgg: Vgg = None,
) -> None:
    """Train a swapper, or the restorer. Without footage, it learns from avatars."""
    from minifs.settings import assignments, check_name, choose, parse

    check_name("method", method, ["liae", "ghost", "amazingft", "restorer"])
    not_for_it = [data] if method == "liae" else [source, target]
    if any(not_for_it):
        raise UserError("liae learns one pair from --source and --target. The other methods take --data.")
    module = import_module(f"minifs.methods.{method}")
    settings: dict[str, Any] = assignments(changes or [])
    settings |= {name: value for name, value in {"steps": steps, "seed": seed}.items() if value is not None}
    _use_device(device or settings.get("device"))
    choose(module.PRESETS, preset or "laptop", **settings)  # so that --set can name nothing but a setting
    footage, experts = (source, target) if method == "liae" else (data,), _experts(kind, root, pack, l2cs=l2cs, vgg=vgg)
    tracks = [[parse("--track", number, int) for number in text.split(",")] for text in track or []]
    run = module.train(out, *footage, preset, experts=experts, person=person, track=tracks, **settings)
    if os.environ.get("RANK", "0") == "0":  # of several processes, one answers
        _print({"run": str(run.folder), "steps": run.step}, f"{run.folder} has had {run.step} steps.", as_json)


@app.command()
def forget(
    path: Annotated[Path, Argument(help="A picture, a video or a folder that was trained on. It may be deleted.")],
    as_json: Json = False,
) -> None:
    """Remove all the faces that the cache holds of some footage."""
    from minifs.data.cache import forget

    removed = [str(folder) for folder in forget(path)]
    lines = [f"Removed {folder}." for folder in removed] or [f"The cache holds nothing of {path}."]
    _print(
        {"removed": removed}, "\n".join([*lines, "Runs and swaps hold a likeness too: delete them yourself."]), as_json
    )


@app.command()
def swap(
    target: Annotated[Path, Argument(help="A picture, a video or a folder of them.")],
    model: Annotated[str, Option(help="A run folder; ghost, amazingft, liae or warp; or your module:name.")],
    out: Annotated[Path, Option(help="The file to write, or the folder if TARGET is one.")],
    source: Annotated[list[Path] | None, Option(help="A picture of the source: one, or one for each face.")] = None,
    person: Annotated[list[Path] | None, Option(help="A picture of someone in TARGET who is to be swapped.")] = None,
    restorer: Annotated[str | None, Option(help="Sharpen with a run folder, or shipped weights: restorer.")] = None,
    track: Annotated[list[int] | None, Option(help="A face to swap, as `faces` numbers it.")] = None,
    source_track: Annotated[list[int] | None, Option(help="Which face of each --source to use.")] = None,
    label: Annotated[bool, Option(help="Draw the visible caption. The metadata is always marked.")] = True,
    overwrite: Overwrite = False,
    device: Device = None,
    as_json: Json = False,
    kind: Kind = "builtin",
    root: Root = None,
    pack: Pack = "buffalo_l",
    l2cs: L2CS = None,
    vgg: Vgg = None,
) -> None:
    """Swap a face in a picture, a video or a folder."""
    from minifs.methods import load_swapper
    from minifs.swap import swap_file

    experts = _experts(kind, root, pack, vgg, l2cs=l2cs)
    swapper = load_swapper(model, experts, restorer)
    report = swap_file(
        target,
        swapper,
        out,
        source=source,
        label=label,
        experts=experts,
        tracks=track or [],
        person=person,
        source_tracks=source_track or [],
        overwrite=overwrite,
    )
    _print(asdict(report), str(report), as_json)


@app.command()
def evaluate(
    original: Annotated[Path | None, Argument()] = None,
    swapped: Annotated[Path | None, Argument()] = None,
    source: Annotated[Path | None, Option(help="A picture of the source: adds identity scores.")] = None,
    out: Annotated[Path | None, Option(help="A folder for figures, tables and a gaze overlay.")] = None,
    pairs: Annotated[Path | None, Option(help="A CSV of files: original, swapped, source, true_swap.")] = None,
    model: Annotated[list[str] | None, Option(help="Score a swapper on the test avatars. Repeat to compare.")] = None,
    count: Annotated[int, Option(min=2, max=1000, help="With --model: how many pictures.")] = 100,
    pair: Annotated[str | None, Option(help="With --model: one pair of avatars, such as '6>36'.")] = None,
    inception: Annotated[bool, Option(help="With --pairs or --model: FID and KID by Inception v3.")] = False,
    overwrite: Overwrite = False,
    device: Device = None,
    as_json: Json = False,
    kind: Kind = "builtin",
    root: Root = None,
    pack: Pack = "buffalo_l",
    l2cs: L2CS = None,
) -> None:
    """Score a swap against its original, a list of swaps, or swappers on the test avatars."""
    if sum(map(bool, (original or source, pairs, model))) != 1 or not (swapped or pairs or model):
        raise UserError("Give ORIGINAL and SWAPPED, or --pairs with a table that names the files, or --model.")
    if inception and original:
        raise UserError("--inception is for FID and KID, which compare sets. Use it with --pairs or --model.")
    if pair and not (model and re.fullmatch(r"\d{1,9}>\d{1,9}", pair)):
        raise UserError("--pair goes with --model, and takes the source's and the target's numbers, such as '6>36'.")
    from minifs import evaluation

    experts = _experts(kind, root, pack, l2cs=l2cs, inception=inception)
    if pairs or model:
        if pairs:
            table = evaluation.evaluate_pairs(pairs, out, experts, overwrite)
        else:
            people = (int(pair.split(">")[0]), int(pair.split(">")[1])) if pair else None
            table = evaluation.evaluate_models(model or [], out, count, people, experts, overwrite)
        rows = json.loads(table.to_json(orient="records", double_precision=4))
        first = rows[0]["condition"]  # the swap, or the first model
        result = {row["metric"]: row["value"] for row in rows if row["condition"] == first} | {"table": rows}
        _print(result, evaluation.wide(table).to_string(), as_json)
    elif original and swapped:
        result = evaluation.evaluate(original, swapped, source, out, experts, overwrite)
        lines = [f"{name}: {value}" for name, value in result.items() if not isinstance(value, dict)]
        lines += [
            f"gaze_error_deg with {name}: {row.get('gaze_error_deg')}" for name, row in result["controls"].items()
        ]
        _print(result, "\n".join(lines), as_json)


@app.command()
def ablate(
    study: Annotated[
        str,
        Argument(help="gaze, pipeline, forensics, detector, or ghost or amazingft, alone or with -paper or -ladder."),
    ],
    out: Annotated[Path, Option(help="The study's folder. The same command again resumes it.")],
    preset: Preset = "laptop",
    condition: Annotated[list[str] | None, Option(help="Run only this condition, and the controls.")] = None,
    pair: Annotated[list[str] | None, Option(help="Run only this pair, such as '20>26'.")] = None,
    seed: Annotated[list[int] | None, Option(help="Run only this seed.")] = None,
    model: Annotated[list[str] | None, Option(help="For pipeline: add a swapper, such as module:name.")] = None,
    changes: Changes = None,
    workers: Annotated[int | None, Option(help="Cells at once. Default: one for each core.")] = None,
    slurm: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Use Slurm, with submitit's settings.")] = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Run or resume a study, and write its table and figures."""
    from minifs import studies
    from minifs.settings import assignments

    cluster = {key: int(value) if value.isdecimal() else value for key, value in assignments(slurm or []).items()}
    table = studies.ablate(
        study, out, preset, condition, pair, seed, workers, cluster or None, assignments(changes or []), model or []
    )
    result = {"results": str(out / "results.csv"), "cells": table["cell"].nunique()}
    _print(result, "{results} holds {cells} cells.".format(**result), as_json)


@app.command()
def detect(
    file: Path,
    original: Annotated[Path | None, Option(help="The unaltered file: adds the forensics paper's measures.")] = None,
    out: Annotated[Path | None, Option(help="A folder for a table and a plot of each frame.")] = None,
    overwrite: Overwrite = False,
    device: Device = None,
    as_json: Json = False,
    kind: Kind = "builtin",
    root: Root = None,
    pack: Pack = "buffalo_l",
) -> None:
    """Say whether a picture or a video shows one of this course's swaps, or why it cannot tell."""
    from minifs.forensics.detect import describe, detect

    result = detect(file, original, out, _experts(kind, root, pack), overwrite=overwrite)
    _print(result, describe(result), as_json)


@app.command()
def survey(
    export: Annotated[Path, Argument(help="A Qualtrics export, or a folder of answers from the survey's page.")],
    codebook: Annotated[Path, Option(help="The TOML file that says what each stimulus is.")],
    out: Folder,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Analyse a perception study, and write its tables and figures."""
    from minifs.perception import analyse
    from minifs.perception.report import describe

    result = analyse(export, codebook, out, overwrite)
    _print(result, f"{describe(result)}\nTables and figures are in {out}.", as_json)


@app.command()
def claims(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Only these claims, such as gaze-loss.")] = None,
    paper: Annotated[str | None, Option(help="Only gaze, ghost, forensics, amazingft or ours.")] = None,
    results: Annotated[Path | None, Option(help="The folder of your own study: adds its verdicts.")] = None,
    as_json: Json = False,
) -> None:
    """List the papers' claims, each with what the recorded studies say of it."""
    from minifs.claims import ledger, text

    rows = ledger(paper, ids or (), results)
    _print(rows, text.as_text(rows), as_json)


def main() -> None:
    for name in {"SIGTERM", "SIGHUP"} & set(vars(signal)):  # so that a stopped job clears up its drafts
        if signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    try:
        app()
    except UserError as error:
        _stop(error)
    except Exception as error:  # torch and OpenCV have no error of their own for a failed allocation on a CPU
        if isinstance(error, MemoryError) or re.search("allocate memory|out of memory|Insufficient memory", str(error)):
            _stop("There is not enough memory. Use a smaller picture, batch or size, or close other programs.")
        raise


def _stop(message: object) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
