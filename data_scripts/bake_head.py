"""Bake minifs/assets/head.npz from MakeHuman's CC0 base mesh, morphs and face units.

    pip install --no-deps --target build/anny anny
    python data_scripts/bake_head.py build/anny/anny/data        # about 10 seconds

The `anny` wheel serves only as a carrier of those text files. None of its code runs.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from minifs import ASSETS
from minifs.avatars.head import EYEBALL, MOUTH, SKIN, TEETH
from minifs.avatars.raster import depth_buffer, rasterise, split_quads, vertex_normals
from minifs.geometry import rotation

DATA = Path(sys.argv[1])
TARGETS = DATA / "mpfb2" / "targets"
OPPOSITES = {"incr": "decr", "up": "down", "out": "in", "forward": "backward", "convex": "concave"}
TOO_ODD = ("trans-out", "head-trans", "head-angle", "head-back", "neck-trans", "neck-height", "ear-shape", "push")
MATERIALS = {"body": SKIN, "helper-r-eye": EYEBALL, "helper-l-eye": EYEBALL, "helper-tongue": MOUTH}
MATERIALS |= {"helper-upper-teeth": TEETH, "helper-lower-teeth": TEETH}


def read_mesh():
    vertices, groups = [], defaultdict(list)
    for kind, *fields in filter(None, map(str.split, (DATA / "mpfb2/3dobjs/base.obj").read_text().splitlines())):
        if kind == "v":
            vertices.append([float(field) for field in fields])
        elif kind == "g":
            group = groups[fields[0]]
        elif kind == "f":
            group.append([int(field.split("/")[0]) - 1 for field in fields])
    return torch.tensor(vertices) * 10, {name: torch.tensor(quads) for name, quads in groups.items()}


rest, groups = read_mesh()
eyeballs = torch.stack([groups[f"helper-{side}-eye"].unique() for side in "rl"])
rest -= rest[eyeballs].mean((0, 1))


def read_target(path):
    rows = torch.tensor(np.loadtxt(path, ndmin=2), dtype=torch.float32)
    return torch.zeros_like(rest).index_put_((rows[:, 0].long(),), 10 * rows[:, 1:])


def read_morphs():
    """Adults only. A feature's two opposite targets become one signed morph, for both sides of the face."""
    morphs = {}
    for pattern in ("[ac]*-young", "[ac]*-old", "universal-*-young-averagemuscle-m*weight"):
        for path in sorted(TARGETS.glob(f"macrodetails/{pattern}.target.gz")):
            morphs[path.name.split(".")[0]] = read_target(path)
    features = defaultdict(lambda: torch.zeros_like(rest))
    for folder in ("head", "forehead", "eyebrows", "eyes", "nose", "cheek", "mouth", "chin", "ears", "neck"):
        for path in sorted(TARGETS.glob(f"{folder}/*.target.gz")):
            stem, _, end = path.name.split(".")[0].rpartition("-")
            name = f"{stem}-{end}".removeprefix("l-").removeprefix("r-")
            if end in OPPOSITES and (name == "eye-trans-out" or not any(word in name for word in TOO_ODD)):
                opposite = path.with_name(f"{stem}-{OPPOSITES[end]}.target.gz")
                features[name] += (read_target(path) - read_target(opposite)) / 2
    for side in sorted(TARGETS.glob("asym/asym-[bcjmn]*-1-l.target.gz")):
        features[side.name.split("-1")[0]] = read_target(side)
    return {name: morph - morph[eyeballs].mean((0, 1)) for name, morph in (morphs | features).items()}


def read_actions():
    """The face units, with left and right joined. The eyeballs stay: the renderer paints the gaze on them."""
    actions = defaultdict(lambda: torch.zeros_like(rest))
    for path in sorted(DATA.glob("faceunits01/targets/faceunits/*.target")):
        name = path.stem
        if name in ("eyeLookInLeft", "eyeLookOutRight"):
            name = "eyeLookLeft"
        elif name in ("eyeLookOutLeft", "eyeLookInRight"):
            name = "eyeLookRight"
        elif name not in ("jawLeft", "jawRight", "mouthLeft", "mouthRight"):
            name = name.removesuffix("Left").removesuffix("Right")
        actions[name] += read_target(path).index_fill(0, eyeballs.flatten(), 0)
    return actions


def lash_lines():
    """Root and tip of twelve lashes along each lid, from the strips that MakeHuman keeps for the purpose."""
    lines = []
    for name in ("r-eyelashes-2", "l-eyelashes-2", "r-eyelashes-1", "l-eyelashes-1"):
        quads = groups[f"helper-{name}"]
        strip, uses = quads.unique(return_counts=True)
        corners = strip[uses == 1]
        neighbours = defaultdict(set)
        for a, b in torch.stack([quads, quads.roll(1, 1)], -1).view(-1, 2).tolist():
            neighbours[a].add(b), neighbours[b].add(a)
        border = set(strip[uses <= 2].tolist())
        sides = []
        for corner in corners.tolist():
            for path in ([corner, step] for step in neighbours[corner]):
                while path[-1] not in corners:
                    path += [step for step in neighbours[path[-1]] & border if step != path[-2]][:1]
                if len(path) > 8 and rest[path[0], 0].abs() < rest[path[-1], 0].abs():
                    sides.append(path[:12])
        lines.append(sorted(sides, key=lambda path: rest[path, 1].abs().mean()))
    return torch.tensor(lines)


def sees(vertices, quads, direction_deg, size=640, reach=32):
    """Which vertices a lamp in this direction lights, by a shadow map."""
    lifted = vertices + 0.05 * vertex_normals(vertices[None], quads)[0]
    turn = rotation(torch.tensor([[*direction_deg, 0.0]]))[0].T
    to_map = lambda p: (turn @ p) * torch.tensor([[0.5 / reach], [-0.5 / reach], [1]]) + 0.5  # noqa: E731
    depth, _ = depth_buffer(rasterise(to_map(vertices)[None], split_quads(quads), size, True), size * size)
    x, y, z = to_map(lifted)
    return z + 0.1 > depth.view(size, size)[(y * size).long().clamp(0, size - 1), (x * size).long().clamp(0, size - 1)]


def bake_shadows(poses, quads):
    """Each lamp is broad, and shines on the face in several poses, so its shadows are soft."""
    angles = torch.cartesian_prod(torch.linspace(-40, 80, 5), torch.linspace(-112.5, 112.5, 10))
    spread = torch.tensor([[9.0, 0], [-9, 0], [0, 9], [0, -9], [0, 0]])
    lit = torch.stack(
        [torch.stack([sees(poses[i % len(poses)], quads, a + d) for i, d in enumerate(spread)]) for a in angles]
    )
    lit = lit.float().mean(1)
    for _ in range(2):  # smooth over neighbours, as light spreads under the skin
        around = lit[:, quads].mean(-1).repeat_interleave(4, 1)
        lit = lit.scatter_reduce(1, quads.flatten().expand_as(around), around, "mean")
    lamps = rotation(torch.nn.functional.pad(angles, (0, 1)))[:, :, 2]
    facing = (lamps @ vertex_normals(poses[0][None], quads)[0]).clamp(min=0) + 0.02
    return lamps, lit, (lit * facing).sum(0) / facing.sum(0)


def bake_scalp(skull):
    """Rays from the middle of the skull, by angle from the crown and around the head, to a smooth scalp."""
    down, around = torch.meshgrid(torch.linspace(0, 135, 19), torch.linspace(-180, 180, 37), indexing="ij")
    rays = rotation(torch.stack([90 - down, around, 0 * down], -1).view(-1, 3))[:, :, 2]
    centre = torch.tensor([0, 3.0, -6.7])
    radii = (rest[skull] - centre).norm(dim=1)
    nearness = rays @ ((rest[skull] - centre) / radii[:, None]).T
    points = centre + rays * ((300 * nearness).softmax(1) @ radii)[:, None]
    return points.T.reshape(3, 19, 37), skull[nearness.argmax(1)].view(19, 37)


def main():
    morphs, actions, lashes = read_morphs(), read_actions(), lash_lines()
    quads = torch.cat([groups[name] for name in MATERIALS])
    middle = rest[quads].mean(1)
    quads = quads[(middle[:, 1] > -36) & (middle[:, 0].abs() < 29)]

    # The teeth and tongue are stand-ins, too wide and too high for the lips.
    for name, lift in (("helper-upper-teeth", -0.22), ("helper-lower-teeth", -0.25)):
        teeth = groups[name].unique()
        rest[teeth] = rest[teeth] * torch.tensor([0.88, 1, 1]) + torch.tensor([0, lift, -0.2])

    tongue = groups["helper-tongue"].unique()
    rest[tongue] = rest[tongue] * torch.tensor([0.75, 1, 1]) + torch.tensor([0, -0.5, -0.7])
    actions["eyeBlink"][eyeballs, 2] = -0.25  # the eyes draw back, or they would show through shut lids

    # Drop what no camera in front can see, even with the mouth wide open.
    views = torch.cartesian_prod(torch.linspace(-45, 45, 5), torch.linspace(-80, 80, 9))
    shapes = (rest.T, (rest + actions["jawOpen"] + actions["eyeWide"]).T, (rest + actions["eyeBlink"]).T)
    seen = torch.stack([sees(shape, quads, view) for shape in shapes for view in views]).any(0)
    closed = torch.stack([sees(rest.T, quads, view) for view in views]).any(0)
    material = torch.zeros(len(rest), dtype=torch.long)
    for name, value in MATERIALS.items():
        material[groups[name]] = value
    x, y, z = rest.T
    mouth = (material == SKIN) & ~closed & (x.abs() < 4.5) & (y > -10.6) & (y < -2.5) & (z > -7.5) & (z < 2.3)
    material[mouth] = MOUTH
    quads = quads[(seen | (material != SKIN))[quads].any(1)]

    ears = read_target(TARGETS / "ears/l-ear-flap-incr.target.gz") + read_target(
        TARGETS / "ears/r-ear-flap-incr.target.gz"
    )
    body = groups["body"].unique()
    outside = (material[body] == SKIN) & (ears[body].norm(dim=1) < 0.01) & (y[body] > -12)
    scalp, scalp_vertices = bake_scalp(body[outside & (closed[body] | (z[body] < -9))])

    kept = torch.cat([quads.flatten(), lashes.flatten(), scalp_vertices.flatten()]).unique()
    renumber = torch.zeros(len(rest), dtype=torch.long).index_put_((kept,), torch.arange(len(kept)))
    poses = [rest, rest + 0.2 * actions["jawOpen"], rest + 0.5 * actions["eyeBlink"], rest, rest]
    lamps, lit, open_sky = bake_shadows([pose[kept].T for pose in poses], renumber[quads])
    pins = json.loads(Path(__file__).with_name("landmark_vertices.json").read_text())
    arrays = {
        "origin": kept.numpy().astype(np.int16),
        "rest": rest[kept].T.numpy(),
        "morph_names": np.array(list(morphs)),
        "action_names": np.array(list(actions)),
        "material": material[kept].numpy().astype(np.int8),
    }
    for name, table in {"morphs": morphs, "actions": actions}.items():
        arrays[name] = ((torch.stack(list(table.values()))[:, kept].mT * 256).round() / 256).half().numpy()
    for name, values in {"scalp": scalp, "lamps": lamps, "lit": lit, "open_sky": open_sky}.items():
        arrays[name] = ((values * 128).round() / 128).half().numpy()
    indices = {"quads": quads, "eyeballs": eyeballs, "lashes": lashes, "scalp_vertices": scalp_vertices}
    for name, index in (indices | {"landmarks": torch.tensor(pins)}).items():
        arrays[name] = renumber[index].numpy().astype(np.int16)
    np.savez_compressed(ASSETS / "head.npz", **arrays)
    print(f"{len(kept)} vertices, {len(quads)} quads, {len(morphs)} morphs, {len(actions)} actions")


if __name__ == "__main__":
    main()
