"""The published networks. Most run on files of the real format, with weights set to a known answer."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from safetensors.torch import save_file
from skimage import data

from minifs import UserError
from minifs.data import london
from minifs.experts import Experts, builtin
from minifs.experts.insight import FIVE
from minifs.faces.find import find_faces
from minifs.faces.track import list_faces
from minifs.geometry import PUPILS, compose, crop, invert, to_tensor, to_uint8, transform, zoom
from minifs.media.images import read_image

MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Torchvision's download fails, as it would without a network, and its cache is empty."""

    def refuse(*args, **kwargs):
        raise OSError("no network")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)


@pytest.fixture
def downloads(monkeypatch, tmp_path):
    """The same for insightface, with an empty home folder. Gives the addresses that it asked for."""
    storage, asked = pytest.importorskip("insightface.utils.storage"), []

    def refuse(url, **kwargs):
        asked.append(url)
        raise OSError("no network")

    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.setattr(storage, "download_file", refuse)
    return asked


def noise(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def message(**choice):
    with pytest.raises(UserError) as error:
        Experts(**choice)
    assert "\n" not in str(error.value)
    return str(error.value)


# The choice of experts


def test_a_choice_that_would_be_ignored_is_refused(tmp_path):
    assert "builtin or insightface" in message(name="insight")
    assert "insightface" in message(root=tmp_path)
    assert "insightface" in message(pack="buffalo_s")
    assert set(Experts(vgg=False).names.values()) == {"builtin"}


@pytest.mark.parametrize("library, choice", [("insightface", {"name": "insightface"}), ("timm", {"inception": True})])
def test_a_missing_library_says_how_to_install_it(monkeypatch, library, choice):
    monkeypatch.setitem(sys.modules, library, None)
    text = message(**choice)
    assert "pip install" in text and text.endswith(library)


def test_missing_builtin_weights_say_where_they_belong(monkeypatch, tmp_path):
    monkeypatch.setattr(builtin, "FOLDER", tmp_path)
    monkeypatch.setattr(builtin, "shipped", builtin.shipped.__wrapped__)
    with pytest.raises(UserError, match="install minifs again") as error:
        Experts().gaze(noise(1, 3, 64, 64))
    assert str(tmp_path / "gaze") in str(error.value)


def test_builtin_distribution_features_are_the_face_judges():
    experts, images = Experts(), noise(2, 3, 64, 64)
    assert experts.names["distribution"] == "builtin"
    assert torch.equal(experts.distribution_features(images), experts.face_judge(images)["features"])


# InsightFace


def write_onnx(path, nodes, weights, shape, outputs):
    from onnx import TensorProto, helper, numpy_helper, save

    graph = helper.make_graph(
        [helper.make_node(kind, ins.split(), [out], f"{kind}_{out}", **more) for kind, ins, out, more in nodes],
        "graph",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, dims) for name, dims in outputs.items()],
        [numpy_helper.from_array(value.numpy(), name) for name, value in weights.items()],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    save(helper.make_model(graph, ir_version=6, opset_imports=[helper.make_opsetid("", 11)]), path)


def write_detector(path, keypoints=True):
    """An SCRFD file that takes a red cell of its coarsest grid for the top left corner of a 64 px crop."""
    heads = {"score": torch.zeros(1), "box": torch.tensor([0.0, 0, 2, 2]), "five": 2 * FIVE.flatten()}
    nodes, weights, outputs = [], {}, {}
    for head, bias in list(heads.items())[: 3 if keypoints else 2]:
        for stride in (8, 16, 32):
            n, kernel = f"{head}{stride}", torch.zeros(2 * len(bias), 3, 1, 1)  # two anchors a cell
            if n == "score32":
                kernel[0, :, 0, 0] = torch.tensor([0.4, 0, -0.4])
            weights |= {f"{n}w": kernel, f"{n}b": bias.repeat(2), f"{n}s": torch.tensor([-1, len(bias)])}
            nodes += [
                ("AveragePool", "x", f"{n}p", {"kernel_shape": [stride] * 2, "strides": [stride] * 2}),
                ("Conv", f"{n}p {n}w {n}b", f"{n}c", {}),
                ("Transpose", f"{n}c", f"{n}t", {"perm": [0, 2, 3, 1]}),
                ("Reshape", f"{n}t {n}s", n, {}),
            ]
            outputs[n] = [None, len(bias)]
    write_onnx(path, nodes, weights, [1, 3, "?", "?"], outputs)


def write_recogniser(path, seed=0, scales_inside=False, size=112, activation="PRelu"):
    """An ArcFace file with each kind of layer that iResNet has. Those from MXNet scale their own input."""
    cells = (size // 4) ** 2
    shapes = {"k": (8, 3, 4, 4), "slope": (1, 8, 1, 1) if scales_inside else (8, 1, 1), "fc": (64, 8 * cells)}
    shapes |= {"shift": (8,), "mean": (8,), "bias": (64,)}
    weights = {name: noise(*shape, seed=seed + n) - 0.5 for n, (name, shape) in enumerate(shapes.items())}
    weights |= {"gain": noise(8) + 0.5, "variance": noise(8, seed=1) + 0.5}
    nodes = [
        ("Conv", "scaled k" if scales_inside else "x k", "a", {"strides": [4, 4], "kernel_shape": [4, 4]}),
        ("BatchNormalization", "a gain shift mean variance", "b", {}),
        (activation, "b slope" if activation == "PRelu" else "b", "c", {}),
        ("Add", "a c", "d", {}),
        ("Flatten", "d", "e", {}),
        ("Gemm", "e fc bias", "y", {"transB": 1}),
    ]
    if scales_inside:
        weights |= {"middle": torch.tensor([127.5]), "scale": torch.tensor([1 / 128])}
        nodes = [("Sub", "x middle", "centred", {}), ("Mul", "centred scale", "scaled", {}), *nodes]
    write_onnx(path, nodes, weights, ["None", 3, size, size], {"y": [1, 64]})


@pytest.fixture
def pack(downloads, tmp_path):
    """The folder of a pack with a detector alone."""
    write_detector(tmp_path / "models" / "toy" / "det.onnx")
    return tmp_path / "models" / "toy"


def open_pack(folder):
    return Experts("insightface", folder.parent.parent, folder.name)


@pytest.fixture
def scrfd(downloads, real_data):
    return Experts("insightface", real_data / "insightface", "scrfd_500m")


def test_the_detector_sees_rgb_and_answers_in_the_frames_pixels(pack, capfd):
    frame = np.zeros((640, 1280, 3), np.uint8)  # seen at half size, under a margin of 160 pixels
    frame[128:192, 256:320, 0] = frame[384:448, 768:832, 2] = 255
    experts = open_pack(pack)
    torch.testing.assert_close(experts.detect(frame), torch.tensor([[[128.0, 0, 257], [0, 128, 129]]]))
    for shape in ((480, 640, 3), (1, 900, 3), (1, 1, 3)):
        assert experts.detect(np.zeros(shape, np.uint8)).shape == (0, 2, 3)
    assert capfd.readouterr().out == ""


def test_a_pack_without_a_recogniser_does_not_fall_back(pack):
    experts = open_pack(pack)
    assert experts.names["identity"] == "none" and experts.names["identity_judge"] == "builtin"
    assert experts.names["detect"] == f"toy/det.onnx ({experts._pack.detector.session.get_providers()[0]})"
    with pytest.raises(UserError, match="no recogniser.*buffalo_l.zip") as error:
        experts.identity(noise(1, 3, 64, 64))
    assert str(pack) in str(error.value)


@pytest.mark.filterwarnings("ignore::FutureWarning")  # insightface's use of scikit-image
@pytest.mark.parametrize("scales_inside", [False, True])
def test_identity_agrees_with_the_librarys_own_alignment_and_runtime(pack, scales_inside):
    from insightface.app.common import Face
    from insightface.model_zoo import ArcFaceONNX

    write_recogniser(pack / "rec.onnx", scales_inside=scales_inside)
    blobs = F.pad(noise(1, 3, 4, 4), [4] * 4, value=0.3)  # plain beyond our crop, where only the library sees
    frame = to_uint8(F.interpolate(blobs, 300, mode="bicubic")[0])
    matrix = zoom(200.0, 5.0, 149.5)

    def library(frame, shift=0.0):
        face = Face(kps=transform(FIVE, matrix).numpy() - 0.5 + shift)
        vector = ArcFaceONNX(str(pack / "rec.onnx")).get(frame[..., ::-1].copy(), face)
        return F.normalize(torch.tensor(vector), dim=0)

    experts = open_pack(pack)
    ours = experts.identity(to_tensor(crop(frame, matrix, 160))[None])[0]
    assert experts.names["identity"] == "toy/rec.onnx (onnx2torch)"
    assert (ours - library(frame)).norm() < 0.015
    assert (ours - library(frame, shift=0.9)).norm() > 0.03  # half a pixel of ArcFace's crop would show
    assert (ours - library(frame[..., ::-1])).norm() > 0.2


@pytest.mark.parametrize("scales_inside", [False, True])
def test_identity_works_inside_a_loss(pack, scales_inside):
    write_recogniser(pack / "rec.onnx", scales_inside=scales_inside)
    changed, random_state = pack.stat().st_mtime_ns, torch.get_rng_state()
    with torch.inference_mode():
        experts = open_pack(pack)
        goal = experts.identity(noise(9, 3, 32, 32))
    assert torch.equal(torch.get_rng_state(), random_state) and pack.stat().st_mtime_ns == changed
    torch.testing.assert_close(experts.identity(noise(9, 3, 32, 32)[:1]), goal[:1], atol=1e-3, rtol=0)

    images = noise(2, 3, 32, 32, seed=1).requires_grad_()
    optimiser, losses = torch.optim.Adam([images], 0.03), []
    for _ in range(10):
        with torch.autocast("cpu", torch.bfloat16):
            loss = (1 - (experts.identity(images) * goal[:2].clone()).sum(1)).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < 0.2 * losses[0]


@pytest.mark.parametrize("fault", [{"size": 128}, {"activation": "Hardmax"}])
def test_a_recogniser_that_cannot_be_used_is_named(pack, fault):
    write_recogniser(pack / "rec.onnx", **fault)
    with pytest.raises(UserError, match="rec.onnx.*Fetch https"):
        open_pack(pack).identity(noise(1, 3, 64, 64))


def test_the_fingerprint_follows_the_packs_files_and_not_their_place(pack):
    prints = [Experts().fingerprint, open_pack(pack).fingerprint]
    for seed in (0, 1):
        write_recogniser(pack / "rec.onnx", seed)
        prints.append(open_pack(pack).fingerprint)
    assert len(set(prints)) == 4
    assert open_pack(pack.rename(pack.with_name("moved"))).fingerprint == prints[-1]


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda folder: None, "is not a folder"),
        (lambda folder: folder.mkdir(), "no face detector"),
        (lambda folder: write_detector(folder / "det.onnx", keypoints=False), "without keypoints"),
        (lambda folder: folder.mkdir() or (folder / "cut.onnx").write_text("<html>"), "cut.onnx"),
    ],
)
def test_a_bad_pack_says_what_to_fetch_and_is_never_downloaded_into(pack, downloads, tmp_path, make, cause):
    folder = pack.with_name("buffalo_l")
    make(folder)
    before = sorted(tmp_path.rglob("*"))
    text = message(name="insightface", root=tmp_path)
    assert cause in text and "buffalo_l.zip" in text and f"directly in {folder}" in text
    assert not downloads and sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("nested", [False, True])  # the zip of antelopev2 holds a folder
def test_the_default_root_uses_the_librarys_download(pack, downloads, monkeypatch, tmp_path, capfd, nested):
    text = message(name="insightface")
    assert len(downloads) == 1 and downloads[0] in text
    assert str(tmp_path / "home" / ".insightface" / "models" / "buffalo_l") in text

    def deliver(url, path, **kwargs):
        shutil.make_archive(path.removesuffix(".zip"), "zip", pack.parent if nested else pack)

    monkeypatch.setattr("insightface.utils.storage.download_file", deliver)
    assert Experts("insightface").names["detect"].startswith("buffalo_l/det.onnx")
    assert capfd.readouterr().out == ""


def test_real_scrfd_puts_the_crop_on_the_eyes(scrfd, real_data):
    for person in london.people(real_data / "london", "test")[:5]:
        photo = person / "neutral_front.jpg"
        (matrix,) = scrfd.detect(read_image(photo))
        pupils = transform(london.pupils(photo), invert(matrix))
        assert (pupils[pupils[:, 0].argsort()] - FIVE[:2]).norm(dim=1).max() < 0.04
        assert len(scrfd.detect(read_image(person / "smiling_left_3quarter.jpg"))) == 1


def test_real_scrfd_finds_a_face_that_fills_the_frame_and_several_small_ones(scrfd, real_data):
    frame = read_image(london.people(real_data / "london", "test")[0] / "neutral_front.jpg")
    (matrix,) = scrfd.detect(frame)
    for size, roll_deg in ((64, 0.0), (512, 15.0)):
        (found,) = scrfd.detect(crop(frame, compose(matrix, zoom(1.0, roll_deg)), size))
        assert (found / size - zoom(1.0, -roll_deg)).abs().max() < 0.12
    assert len(scrfd.detect(np.tile(frame[::4, ::4], (2, 5, 1)))) == 10


def test_a_pack_without_a_recogniser_still_tracks_faces(scrfd, real_data):
    (row,) = list_faces(real_data / "london" / "003" / "neutral_front.jpg", scrfd)
    assert row["track"] == 0


def test_builtin_landmarks_refine_real_scrfds_faces(scrfd, real_data):
    for person in london.people(real_data / "london", "test")[:5]:
        photo = person / "neutral_front.jpg"
        (landmarks,) = find_faces(read_image(photo), scrfd)
        truth = london.pupils(photo)
        error = (landmarks[PUPILS] - truth[truth[:, 0].argsort()]).norm(dim=1).mean()
        assert error < 0.05 * (truth[0] - truth[1]).norm()


# L2CS-Net


def blank(build):
    """Weights for a network that are all 0, except that each BatchNorm passes its input on."""
    with torch.device("meta"):
        network = build()
    weights = {name: torch.zeros(1).expand(v.shape or 1) for name, v in network.state_dict().items()}
    for name, layer in network.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            weights[f"{name}.weight"] = torch.ones(layer.num_features)
            weights[f"{name}.running_var"] = torch.ones(layer.num_features) - layer.eps
    return {name: value for name, value in weights.items() if "num_batches" not in name}


def pass_colours(weights, name):
    """Make a convolution copy its first three channels."""
    weights[name] = torch.zeros(weights[name].shape)
    middle = weights[name].shape[-1] // 2
    weights[name][:3, :3, middle, middle] = torch.eye(3)


def l2cs_weights(bins, yaw_bins, pitch_bins):
    """Standardised red is the log odds of the second yaw bin against the first; blue is that for pitch."""
    weights = blank(torchvision.models.resnet50)
    for name in ["conv1", *(f"layer{n}.0.downsample.0" for n in (1, 2, 3, 4))]:
        pass_colours(weights, f"{name}.weight")
    del weights["fc.weight"], weights["fc.bias"]
    for head, (first, second), colour in (("fc_yaw_gaze", yaw_bins, 0), ("fc_pitch_gaze", pitch_bins, 2)):
        weight, bias = torch.zeros(bins, 2048), torch.full((bins,), -50.0)
        weight[second, colour], bias[[first, second]] = 1, 0
        weights |= {f"{head}.weight": weight, f"{head}.bias": bias}
    return weights | {"fc_finetune.weight": torch.zeros(3, 2051), "fc_finetune.bias": torch.zeros(3)}


def colour_with_odds(*odds):
    return (MEAN + DEVIATION * torch.tensor(odds).log()).view(1, 3, 1, 1).repeat(1, 1, 64, 64)


def test_l2cs_of_gaze360_has_our_signs_and_passes_gradients(tmp_path):
    torch.save(l2cs_weights(90, (45, 55), (45, 50)), tmp_path / "gaze360.pkl")
    with torch.inference_mode():
        experts = Experts(l2cs=tmp_path / "gaze360.pkl")
    images = colour_with_odds(3, 1.2, 4).requires_grad_()
    gaze = experts.gaze(images)
    # Pitch is 4/5 of the way from 0° to 20° up. Yaw is 3/4 of the way from 0° to 40° to the image's left.
    torch.testing.assert_close(gaze, torch.tensor([[16.0, -30.0]]), atol=0.02, rtol=0)
    gaze[0, 1].backward()
    slope = -40 * (3 / 4) * (1 / 4) / DEVIATION[0]
    torch.testing.assert_close(images.grad.sum((0, 2, 3)), slope * torch.eye(3)[0], atol=0.1, rtol=0)
    assert experts.names["gaze"] == "l2cs-net (90 bins)" and experts.names["judge"] == "builtin"
    assert experts.fingerprint != Experts().fingerprint


def test_l2cs_of_mpiigaze_in_half_precision_safetensors(tmp_path):
    weights = l2cs_weights(28, (14, 6), (14, 9))
    save_file({f"module.{k}": v.half().contiguous() for k, v in weights.items()}, tmp_path / "é.safetensors")
    gaze = Experts(l2cs=str(tmp_path / "é.safetensors")).gaze(colour_with_odds(3, 1.2, 4))
    torch.testing.assert_close(gaze, torch.tensor([[-12.0, 18.0]]), atol=0.05, rtol=0)


def test_l2cs_with_other_bins_is_refused(tmp_path):
    torch.save(l2cs_weights(66, (0, 1), (0, 1)), tmp_path / "hopenet.pkl")
    assert "fc_yaw_gaze.weight" in message(l2cs=tmp_path / "hopenet.pkl")


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("option, source", [("l2cs", "L2CSNet_gaze360.pkl"), ("vgg", "vgg19-dcbb9e9d.pth")])
@pytest.mark.parametrize(
    "name, make, cause",
    [
        ("absent.pth", lambda path: None, "does not exist"),
        ("folder", Path.mkdir, "is not a file"),
        ("page.pth", lambda path: path.write_text("<html>"), "damaged"),
        ("page.safetensors", lambda path: path.write_text("<html>"), "damaged"),
        ("list.pth", lambda path: torch.save([torch.zeros(1)], path), "named tensors"),
        ("other.pth", lambda path: torch.save({"weight": torch.zeros(1)}, path), "another network"),
        ("code.pkl", lambda path: torch.save({"a": MakesFolder(path.with_name("ran"))}, path), "named tensors"),
    ],
)
def test_a_wrong_file_says_what_to_fetch(tmp_path, option, source, name, make, cause):
    make(tmp_path / name)
    text = message(**{option: tmp_path / name})
    assert str(tmp_path / name) in text and cause in text and source in text and f"path as {option}" in text
    assert "weights_only" not in text and not (tmp_path / "ran").exists()


# VGG-19


def vgg_weights(build=torchvision.models.vgg19, bias=1.0):
    """Each convolution copies the colours and adds `bias`, so a map tells how deep it lies."""
    weights = blank(build)
    for name in [name for name in weights if name.startswith("features") and name.endswith("weight")]:
        pass_colours(weights, name)
        weights[name.replace("weight", "bias")] = torch.full(weights[name].shape[:1], bias)
    return weights


def test_vgg_gives_the_right_layers_at_the_builtin_sizes(tmp_path):
    torch.save(vgg_weights(), tmp_path / "vgg.pth", _use_new_zipfile_serialization=False)
    experts, images = Experts(vgg=tmp_path / "vgg.pth"), (0.4 + 0.6 * noise(2, 3, 32, 32)).requires_grad_()
    maps, standard = experts.features(images), torchvision.transforms.Normalize(MEAN, DEVIATION)(images)
    assert [m.shape[1:] for m in maps] == [(128, 16, 16), (256, 8, 8), (512, 4, 4), (512, 2, 2)]
    for found, pool, convolutions in zip(maps, (2, 4, 8, 16), (4, 6, 10, 14), strict=True):
        expected = F.max_pool2d(standard, pool) + convolutions
        torch.testing.assert_close(found[:, :3], expected, atol=0.03, rtol=0)
    maps[-1].sum().backward()
    torch.testing.assert_close(images.grad.sum((0, 2, 3)), 8 / DEVIATION, atol=0.1, rtol=0)

    torch.save(vgg_weights(bias=2.0), tmp_path / "vgg.pth")
    assert Experts(vgg=tmp_path / "vgg.pth").fingerprint != experts.fingerprint
    torch.save(vgg_weights(torchvision.models.vgg16), tmp_path / "vgg.pth")
    assert "another network" in message(vgg=tmp_path / "vgg.pth")


def test_vgg_uses_torchvisions_download_and_cache(tmp_path, capfd):
    assert "no network. Fetch https://download.pytorch.org/models/vgg19-dcbb9e9d.pth" in message(vgg=True)
    cached = tmp_path / "torch" / "hub" / "checkpoints" / "vgg19-dcbb9e9d.pth"
    torch.save(vgg_weights(), cached)
    experts = Experts(vgg=True)
    assert experts.names["features"] == "vgg-19" and experts.fingerprint == Experts(vgg=cached).fingerprint
    assert capfd.readouterr().out == ""


# Inception v3


def test_real_inception_agrees_with_timms_own_pipeline_and_knows_a_cat():
    timm, hub = pytest.importorskip("timm"), pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("timm/inception_v3.tv_in1k", "model.safetensors")
    except Exception as error:
        pytest.skip(f"cannot fetch Inception v3 from the Hugging Face hub: {error}")
    experts, cat = Experts(inception=True), to_tensor(data.chelsea()[20:276, 100:356])[None]
    features = experts.distribution_features(cat)
    assert features.shape == (1, 2048) and experts.names["distribution"] == "inception-v3"
    assert experts.fingerprint != Experts().fingerprint

    model = timm.create_model("inception_v3.tv_in1k", pretrained=True).eval().requires_grad_(False)
    config = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0, "interpolation": "bilinear"}
    prepared = timm.data.create_transform(**config)(torchvision.transforms.ToPILImage()(cat[0]))
    expected = model.forward_head(model.forward_features(prepared[None]), pre_logits=True)
    assert (features - expected).norm() < 0.03 * expected.norm()
    assert 281 <= model.fc(features).argmax() <= 285  # ImageNet's house cats


def test_inception_without_the_hub_says_what_to_fetch(monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError("no network")

    monkeypatch.setattr(pytest.importorskip("timm"), "create_model", refuse)
    text = message(inception=True)
    assert "hf download timm/inception_v3.tv_in1k" in text and ".cache/huggingface/hub" in text
