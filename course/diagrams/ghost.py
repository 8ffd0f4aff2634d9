"""GHOST: its generator, discriminator, losses and restorer."""

from itertools import product

from diagrams.kit import GREEN, GREY, INK, ORANGE, OUTPUTS, PEOPLE, Box, Card

PICTURE = (3, 256, 256)


def aei_net() -> Card:
    card = Card("AEI-Net, GHOST's generator", 530, OUTPUTS)
    card.path_key()
    card.panel(46, 232, "Attribute encoder: a U-Net")
    card.panel(240, 358, "Generator")
    card.panel(366, 494, "Identity encoder")
    columns = {1: 190, 2: 312, 3: 434, 7: 604, 8: 726}  # the levels that are drawn

    def row(y: float, name: str, channels: dict[int, tuple[int, int]]) -> list[Box]:
        """Each level's number and width. Level n is 2ⁿ pixels a side."""
        return [
            card.box("trained", columns[n], y, 102, 48, f"{name} {k}", (c, 2**n, 2**n))
            for n, (k, c) in channels.items()
        ]

    def gap(y: float) -> Box:
        card.text(519, y - 4, "…", 16)
        return Box(519, y, 24, 24)

    down = row(102, "Down", {1: (7, 1024), 2: (6, 1024), 3: (5, 512), 7: (1, 32)})
    up = row(186, "Up", {2: (1, 2048), 3: (2, 1024), 7: (6, 64)})
    up.append(card.box("step", columns[8], 186, 102, 48, "Enlarge", (64, 256, 256)))
    blocks = row(298, "AAD block", {n: (n, c) for n, c in {1: 1024, 2: 1024, 3: 1024, 7: 64, 8: 3}.items()})
    card.chain(card.face(838, 102, "B", "target X_t", PICTURE, gaze=1), down[3], gap(102), *down[2::-1])
    card.chain(Box(190, 186, 0, 0), *up[:2], gap(186), *up[2:])
    for above, below in zip(down[1:], up, strict=False):
        card.chain(above, below, colour=GREY)
    card.remark(519, 144, "skip connections")
    for above, block in zip([down[0], *up], blocks, strict=True):
        card.chain(above, block, colour=ORANGE)
        card.arrow((block.x, 344), block.bottom(), colour=GREEN)
    card.text(198, 254, "z_att", 14, ORANGE, ha="left")
    start = card.box("trained", 68, 298, 90, 48, "Start", (1024, 2, 2))
    card.chain(start, *blocks[:3], gap(298), *blocks[3:], card.face(838, 298, "A", "swap Ŷ", on="B", gaze=1))
    identity = card.box("data", 665, 420, 130, 56, "embedding z_id", (512,))
    card.chain(
        card.face(280, 420, "A", "source X_s", PICTURE),
        card.box("frozen", 456, 420, 160, 56, "Face recogniser", "ArcFace"),
        identity,
    )
    card.line(identity.top(), (665, 344), (726, 344), colour=GREEN)
    card.arrow((665, 344), (68, 344), start.bottom(), colour=GREEN)
    return card


def aad() -> Card:
    card = Card(
        "Adaptive attentional denormalisation (AAD)",
        540,
        "Shapes are channels × height × width, in the sixth block at the paper's sizes.",
    )
    card.path_key()
    card.panel(46, 350, "An AAD layer")
    maps = (256, 64, 64)
    h = card.box("data", 362, 208, 110, 52, "h", maps)
    mix = card.box("step", 802, 208, 148, 52, "(1 − M)·A + M·I", maps)
    card.chain(
        card.box("data", 80, 208, 112, 52, "input", maps),
        card.box("step", 222, 208, 118, 52, "Instance norm"),
        h,
        card.box("trained", 505, 208, 122, 52, "1×1 conv", "and a sigmoid"),
        card.box("data", 647, 208, 108, 52, "mask M", (1, 64, 64)),
        mix,
    )
    for y, side, z, shape, layer, letter, sub, each, colour in (
        (110, -1, "attributes z_att", (128, 64, 64), "Two 1×1\nconvolutions", "A", "att", maps, ORANGE),
        (306, 1, "identity z_id", (512,), "Linear layer", "I", "id", (256,), GREEN),
    ):
        styled = card.box(
            "step",
            560,
            y,
            170,
            52,
            f"{letter} = γ_{sub} · h + β_{sub}",
            "for each " + ("pixel" if side < 0 else "channel"),
        )
        given, made = card.box("data", 80, y, 112, 52, z, shape), card.box("trained", 222, y, 118, 52, layer)
        card.chain(given, made, card.box("data", 362, y, 110, 52, f"γ_{sub} and β_{sub}", each), styled, colour=colour)
        card.arrow((362, 208 + 26 * side), (362, 208 + 46 * side), (560, 208 + 46 * side), (560, y - 26 * side))
        card.arrow(styled.right(), (802, y), (802, 208 + 26 * side), colour=colour)
    card.panel(360, 504, "A residual block of AAD layers")
    given, plus = card.box("data", 80, 418, 112, 48, "input", maps), card.sign(690, 418, "+")
    units = [
        card.box("trained", x, 418, 190, 48, "AAD, ReLU, 3×3 conv", card.shape(name, shape))
        for x, name, shape in ((286, "first unit", maps), (526, "second unit", (128, 64, 64)))
    ]
    card.chain(given, *units, plus, card.box("data", 810, 418, 132, 48, "output", (128, 64, 64)))
    shortcut = card.box("trained", 406, 474, 430, 32, "Shortcut: one more such unit, if the width changes")
    card.arrow(given.bottom(), (80, 474), shortcut.left())
    card.arrow(shortcut.right(), (690, 474), plus.bottom())
    return card


def patchgan() -> Card:
    card = Card("The PatchGAN discriminator", 520, OUTPUTS)
    card.panel(46, 236, "Seven 4×4 convolutions give a grid of scores, high for real")
    shapes = [(64, 129, 129), (128, 65, 65), (256, 33, 33), (512, 17, 17), (512, 9, 9), (512, 10, 10), (1, 11, 11)]
    layers = [
        card.box("trained", 150 + 103 * n, 116, 89, 68, f"Conv {n + 1}", f"stride {2 if n < 5 else 1}", shape)
        for n, shape in enumerate(shapes)
    ]
    card.picture(Box(852, 116, 48, 48), "scores")
    card.chain(card.face(60, 116, "B", "picture", PICTURE), *layers, card.grid(852, 116, 48, 11, {}))
    smaller = card.shape("half", (1, 7, 7)), card.shape("quarter", (1, 5, 5))
    card.text(
        490, 186, "Each score judges one patch, its receptive field. At this depth the patches are large, and overlap."
    )
    card.text(
        490,
        208,
        "GHOST has two more PatchGANs, for the picture at half and quarter size. They give {} and {}.".format(*smaller),
    )
    card.panel(246, 346, "A GAN step, first turn: the generator learns to fool it")
    card.chain(
        card.box("trained", 100, 306, 130, 48, "Generator"),
        card.box("data", 290, 306, 150, 48, "swaps"),
        card.box("frozen", 490, 306, 150, 48, "Discriminator", "passes gradients on"),
        card.box("loss", 745, 306, 260, 48, "Hinge loss", "swaps should score at least 1"),
    )
    card.panel(356, 482, "Second turn: the discriminator learns to tell them apart")
    critic = card.box("trained", 490, 428, 150, 76, "Discriminator")
    swaps = card.box("data", 290, 406, 150, 32, "swaps, detached")
    card.chain(card.box("frozen", 100, 406, 130, 32, "Generator"), swaps, critic)
    loss = card.box(
        "loss", 745, 428, 260, 68, "Hinge loss", "swaps should score at most −1,", "and real pictures at least 1"
    )
    card.chain(card.box("data", 290, 450, 150, 32, "real pictures"), critic, loss)
    return card


def ghost_training() -> Card:
    card = Card(
        "GHOST's five losses: Eq. 6 is their weighted sum",
        490,
        "Where there are two weights, the second is for the second stage.",
    )
    network = card.box("trained", 176, 254, 108, 60, "AEI-Net")
    card.chain(card.face(56, 118, "A", "source X_s"), card.box("frozen", 176, 118, 108, 52, "Recogniser"), network)
    card.text(184, 184, "z_id", 14, ha="left")
    swap = card.face(288, 254, "A", "swap Ŷ", on="B", gaze=1)
    card.chain(card.face(56, 254, "B", "target X_t", gaze=1), network, swap)
    rows = [
        (("frozen", "Recogniser", "the same one"), "Identity, Eq. 3", "weight 15, then 70", "embedding\nof X_s"),
        (("trained", "Attribute encoder", "AEI-Net's own"), "Attributes, Eq. 2", "weight 10", "attributes\nof X_t"),
        (None, "Reconstruction, Eq. 4", "weight 10, same person only", "pixels of X_t"),
        (
            ("frozen", "Landmark network", "heatmaps of the eyes"),
            "Eyes, Eq. 5",
            "weight 0, then 1,200",
            "eye heatmaps\nof X_t",
        ),
        (("trained", "Discriminator", "learns in its own turn"), "Adversarial", "weight 1", "the label\n“real”"),
    ]
    for x, heading in ((446, "reads the swap"), (646, "loss"), (825, "compared with")):
        card.remark(x, 62, heading)
    for n, (reader, name, weight, reference) in enumerate(rows):
        y = 106 + 74 * n
        first = loss = card.box("loss", 646, y, 198, 56, name, weight)
        if reader:
            card.chain(first := card.box(reader[0], 446, y, 152, 56, *reader[1:]), loss)
        card.arrow(swap.right(), (340, 254), (340, y), first.left())
        card.chain(card.box("data", 825, y, 114, 56, reference), loss)
    card.remark(
        170,
        386,
        "No real data set holds the right swap\nof two different people, so each loss\nconstrains one side of it.",
    )
    return card


def blocky_face(card: Card, x: float, y: float, name: str, shape: tuple[int, ...] = ()) -> Box:
    """B's face at seven pixels a side."""
    rows = "  hhh  ", " hhhhh ", " hsssh ", " seses ", " sssss ", " shhhs ", "  sss  "
    colours = {"s": PEOPLE["B"][0], "h": PEOPLE["B"][1], "e": INK}
    for row, column in product(range(7), repeat=2):
        if colour := colours.get(rows[row][column]):
            card.rectangle(Box(x + 7.5 * (column - 3), y + 7.5 * (row - 3), 7.5, 7.5), colour, layer=3)
    return card.picture(Box(x, y, 56, 56), name, shape)


def restorer() -> Card:
    card = Card("The restorer", 500, "The design is ours. Shapes are outputs, at the preset “paper”.")
    card.panel(46, 304, "The network draws only the detail that is missing")
    given, inner, outer = (
        blocky_face(card, 62, 144, "soft face", PICTURE),
        card.sign(400, 144, "+"),
        card.sign(764, 144, "+"),
    )
    fine = card.box("trained", 210, 144, 150, 68, "Fine features", "strided conv, residual", (64, 128, 128))
    card.chain(
        given,
        fine,
        inner,
        card.box("trained", 500, 144, 120, 68, "Residual block", (64, 128, 128)),
        card.box("trained", 656, 144, 136, 68, "Detail", "conv, pixel shuffle", PICTURE),
        outer,
        card.face(838, 144, "B", "restored", PICTURE),
    )
    coarse = card.box("trained", 210, 252, 150, 68, "Coarse features", "12 residual blocks", (128, 64, 64))
    card.chain(
        fine,
        coarse,
        card.box("trained", 400, 252, 150, 68, "Narrow, enlarge", "1×1 conv, bilinear", (64, 128, 128)),
        inner,
    )
    card.arrow(given.top(), (62, 92), (764, 92), outer.top())
    card.remark(620, 81, "skip connection")
    card.panel(314, 462, "Training: any sharp face makes its own example")
    sharp, loss = card.face(62, 398, "B", "sharp face"), card.box("loss", 806, 398, 130, 56, "L1 and DSSIM")
    card.chain(
        sharp,
        card.box("step", 210, 398, 166, 56, "Degrade", "downsample, blur, JPEG"),
        blocky_face(card, 360, 398, "degraded"),
        card.box("trained", 500, 398, 120, 56, "Restorer"),
        card.face(650, 398, "B", "restored"),
        loss,
    )
    card.arrow(sharp.top(), (62, 350), (806, 350), loss.top())
    return card
