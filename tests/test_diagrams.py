"""The lessons' diagrams: what they say of the networks, and how they are embedded."""

from base64 import b64decode
from contextlib import nullcontext
from io import BytesIO

import nbformat
import pytest
import torch
from diagrams import DRAWINGS
from PIL import Image
from stamp import ATTACHMENT, LESSONS, stamp

from minifs.forensics.fakes import SIZE
from minifs.geometry import similarity
from minifs.methods.restorer import PRESETS
from minifs.models import amazingft, detector, discriminators, experts, ghost, liae


def traced(network, *inputs, call=None):
    """The shape of what each layer first gives, by its name, and of what it takes, by "name<". Both lack the batch."""
    shapes = {}

    def note(name, given, made):
        for key, tensor in ((f"{name}<", given[0]), (name, made)):
            if isinstance(tensor, torch.Tensor):
                shapes.setdefault(key, tuple(tensor.shape[1:]))

    for name, layer in network.eval().named_modules():
        layer.register_forward_hook(lambda _, given, made, name=name: note(name, given, made))
    return shapes, (call or network)(*inputs)


def pictures(side, channels=3):
    return torch.zeros(1, channels, side, side)


def named(shapes, layers):
    """`layers` gives the names in a diagram, between bars, for each layer."""
    return {name: shapes[layer] for layer, names in layers.items() for name in names.split("|")}


def of_liae():
    shapes, _ = traced(liae.LIAE(), pictures(128), pictures(128))
    layers = {"<": "source|target", "encoder.layers": "Encoder", "inter_ab.squeeze": "bottleneck"}
    layers |= {"inter_ab": "Inter AB", "inter_b": "Inter B", "image_decoder<": "[AB, AB]|[B, AB]"}
    return named(shapes, layers | {"image_decoder": "Decoders|reconstruction|swap", "mask_decoder": "mask"})


def of_aei_net():
    shapes, _ = traced(ghost.AEINet(), pictures(256), torch.zeros(1, 512))
    layers = {"<": "source X_s|target X_t", "generator.start": "Start"}
    layers |= {"generator.blocks.0.units.0.aad.identity<": "embedding z_id"}
    layers |= {f"encoder.down.{n - 1}": f"Down {n}" for n in (1, 5, 6, 7)}
    layers |= {f"generator.blocks.{n - 1}": f"AAD block {n}" for n in (1, 2, 3, 7, 8)}
    maps = {1: "Up 1", 2: "Up 2", 6: "Up 6", 7: "Enlarge"}
    layers |= {f"generator.blocks.{n}.units.0.aad.attribute_scale<": name for n, name in maps.items()}
    return named(shapes, layers)


def of_aad():
    network = ghost.AEINet()
    block = network.generator.blocks[5]
    inputs = pictures(64, block.units[0].conv.in_channels), pictures(64, network.encoder.channels[5])
    shapes, _ = traced(block, *inputs, torch.zeros(1, 512))
    layers = {"<": "input|h", "": "output", "units.0": "first unit", "units.1": "second unit"}
    inner = {"": "(1 − M)·A + M·I", ".mask": "mask M", ".identity<": "identity z_id"}
    inner |= {".attribute_scale<": "attributes z_att", ".attribute_scale": "γ_att and β_att"}
    layers |= {f"units.0.aad{layer}": name for layer, name in inner.items()}
    return named(shapes, layers) | {"γ_id and β_id": (shapes["units.0.aad.identity"][0] // 2,)}


def of_patchgan():
    shapes, _ = traced(network := discriminators.MultiScale(), pictures(256))
    convolutions = [n for n, layer in enumerate(network[0]) if isinstance(layer, torch.nn.Conv2d)]
    layers = {f"0.{layer}": f"Conv {n}" for n, layer in enumerate(convolutions, 1)}
    return named(shapes, layers | {"<": "picture", "1": "half", "2": "quarter"})


def of_restorer():
    shapes, _ = traced(PRESETS["paper"].network(), pictures(PRESETS["paper"].size))
    layers = {"<": "soft face", "fine": "Fine features", "coarse.12": "Coarse features", "finish<": "Narrow, enlarge"}
    return named(shapes, layers | {"finish": "Residual block", "": "Detail|restored"})


def run_amazingft():
    network = amazingft.AmazingFT([])

    def swap(faces, parts, hole):
        tokens = network.transformation.describe(faces, parts, [])
        return network(tokens, tokens, faces, hole)

    shapes, (drawn, matrix) = traced(network, pictures(256), pictures(256, 9), pictures(256, 1), call=swap)
    shapes = {name.partition(".")[2]: shape for name, shape in shapes.items()}
    return shapes | {"swap": drawn[-1].shape[1:], "matrix": matrix.shape[1:]}


def of_amazingft():
    layers = {"swap": "source|target|swap", "semantic<": "source face, parts|target face, parts"}
    layers |= {"norm": "Embedding", "attention": "Self-attention", "stages.0.narrow<": "Cross-attention"}
    layers |= {f"background.{n}": f"Background {4 - n}" for n in range(4)} | {"background.0<": "background, hole"}
    return named(run_amazingft(), layers | {f"stages.{n}": f"Stage {n + 1}" for n in range(4)})


def of_cross_attention():
    layers = {"query<": "target tokens|source tokens", "query": "queries Q|keys K", "value": "values V|output"}
    return named(run_amazingft(), layers | {"matrix": "correspondence C"})


def of_gaze_network():
    shapes, out = traced(experts.GazeNet(), pictures(experts.GazeNet.shape[0]))
    layers = {"<": "face", "face<": "half of the face", "fine<": "one eye", "face": "Face tower", "eye": "Eye tower"}
    joined = {"Concatenate": shapes["mix<"][1:], **dict.fromkeys(["Two linear layers", "features"], shapes["mix"][1:])}
    return (
        named(shapes, layers) | joined | {"Linear, softmax": out["bins"].shape[1:], "gaze": out["gaze_deg"].shape[1:]}
    )


def of_angular_margin():
    shapes, _ = traced(experts.Recogniser(), pictures(experts.Recogniser.shape[0]))
    return named(shapes, {"<": "face of A", "layers": "Recogniser"})


def of_finding():
    shapes, out = traced(experts.Landmarker(), pictures(experts.Landmarker.shape[0]))
    outputs = {name: out[name].shape[1:] for name in ("heatmaps", "landmarks")}
    return outputs | {"rough crop": shapes["<"], "similarity transform": similarity(*[out["landmarks"][0]] * 2).shape}


def of_detector():
    shapes, _ = traced(detector.Detector(), pictures(SIZE))
    return named(shapes, {"<": "crop", "layers": "7 convolutions", "compare<": "Concatenate", "": "2 convolutions"})


NETWORKS = {name[3:].replace("_", "-"): trace for name, trace in list(globals().items()) if name.startswith("of_")}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_shape_on_a_diagram_is_the_networks_own(name, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # the meta device has none
    with torch.device("meta"), torch.no_grad():
        real = NETWORKS[name]()
    assert DRAWINGS[name]().shapes == real


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_each_picture_that_a_lesson_names_is_embedded(lesson):
    for cell in nbformat.read(lesson, 4).cells:
        if cell.cell_type == "markdown":
            assert set(ATTACHMENT.findall(cell.source)) == set(cell.get("attachments", {})), "run course/stamp.py"


def lesson_with(folder, source, **attachments):
    new, path = nbformat.v4, folder / "lesson.ipynb"
    ran = new.new_code_cell("print(2)", outputs=[new.new_output("stream", text="2")])
    cell = new.new_markdown_cell(source, attachments={f"{k}.png": {"image/png": v} for k, v in attachments.items()})
    nbformat.write(new.new_notebook(cells=[new.new_markdown_cell("# Title"), cell, ran]), path)
    return path


def test_stamping_embeds_what_is_named_and_drops_the_rest(tmp_path):
    source = '![Steps](attachment:gpu-step.png) <img src="attachment:pasted.png">'
    path = lesson_with(tmp_path, source, **{"gpu-step": "AAAA", "pasted": "BBBB", "autoencoder": "CCCC"})
    stamp(path)
    once = path.read_bytes()
    stamp(path)
    title, _, cell, ran = nbformat.read(path, 4).cells
    assert path.read_bytes() == once and "attachments" not in title and ran.outputs[0].text == "2"
    assert cell.attachments.keys() == {"gpu-step.png", "pasted.png"}
    assert cell.attachments["pasted.png"]["image/png"] == "BBBB"
    picture = Image.open(BytesIO(b64decode(cell.attachments["gpu-step.png"]["image/png"])))
    assert picture.mode == "P" and not picture.has_transparency_data  # so that it reads in a dark theme


def test_an_unknown_name_changes_nothing(tmp_path):
    path = lesson_with(tmp_path, "![Steps](attachment:gpu_step.png)")
    before = path.read_bytes()
    with pytest.raises(ValueError, match="no diagram called gpu_step.png.*gpu-step.png"):
        stamp(path)
    assert path.read_bytes() == before
