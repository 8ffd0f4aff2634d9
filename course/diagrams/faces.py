"""The steps around every swapper: finding a face, aligning it, and putting the swap back."""

import numpy as np

from diagrams.kit import BLUE, GREEN, GREY, INK, PAPER, Box, Card

# Places on the cartoon, in hundredths of its size.
ANCHORS = [(-25, -1), (-5, -1), (5, -1), (25, -1), (0, 13), (-12, 26), (12, 26)]
JAW = [(31 * np.cos(angle), 7 + 36 * np.sin(angle)) for angle in np.linspace(0, np.pi, 9)]


def frame(
    card: Card, x: float, y: float, name: str, shape: tuple[int, ...] | str = (), who: str = "B", marks: str = ""
) -> Box:
    """A video frame of a tilted head, perhaps marked with a "box", its "landmarks" or its "anchors"."""
    card.polygon([(x - 30, y + 36), (x - 20, y + 20), (x + 22, y + 20), (x + 32, y + 36)], GREY)
    x_head, y_head = x + 4, y - 4
    with card.turned(x_head, y_head, 16):
        card.head(x_head, y_head, 58, who, "B", gaze=1)
        if marks == "box":
            card.rectangle(Box(x_head, y_head + 3, 48, 48), "none", BLUE, layer=5)
        for across, down in {"landmarks": ANCHORS + JAW, "anchors": ANCHORS}.get(marks, []):
            card.ellipse(Box(x_head + 0.58 * across, y_head + 0.58 * down, 4, 4), BLUE, layer=5)
    return card.picture(Box(x, y, 108, 72), name, shape)


def mask(card: Card, x: float, y: float, name: str) -> Box:
    card.rectangle(Box(x, y, 55, 55), INK, layer=3)
    card.ellipse(Box(x, y + 4, 35, 40), PAPER)
    return card.picture(Box(x, y, 56, 56), name, "1×S×S")


def pipeline() -> Card:
    card = Card(
        "The face swapping pipeline", 430, "Shapes are channels × height × width. S is the swapper's crop size."
    )
    align = card.box("step", 540, 96, 128, 68, "2. Align", "rotate, scale", "and crop")
    crop = card.picture(Box(684, 96, 56, 56), "target crop", "3×S×S")
    card.head(684, 96, 56, "B", gaze=1)
    find = card.box("frozen", 230, 96, 128, 68, "1. Find", "face detector and", "landmark network")
    card.chain(
        frame(card, 76, 96, "frame", "3×H×W"),
        find,
        frame(card, 385, 96, "landmarks", (70, 2), marks="landmarks"),
        align,
        crop,
    )
    swap = card.box("trained", 818, 208, 128, 68, "3. Swap", "LIAE, GHOST", "or AmazingFT")
    card.arrow(crop.right(), (swap.x, crop.y), swap.top())
    card.chain(card.face(684, 208, "A", "source"), swap)
    card.remark(600, 208, "(LIAE has learnt\nits source, and\nneeds no photo)")
    drawn = mask(card, 748, 318, "mask")
    card.arrow(swap.bottom(), (swap.x, drawn.y), drawn.right())
    card.head(684, 318, 56, "A", gaze=1)
    paste = card.box("step", 230, 318, 128, 68, "5. Paste", "warp it back into", "the frame")
    card.chain(
        card.picture(Box(684, 318, 56, 56), "new face", "3×S×S"),
        card.box("step", 540, 318, 128, 68, "4. Blend", "match the colour,", "feather the mask"),
        card.face(385, 318, "A", "blended crop", on="B", gaze=1),
        paste,
        frame(card, 76, 318, "swapped frame", "3×H×W", "A"),
    )
    card.arrow(align.bottom(), (align.x, 220), (paste.x, 220), paste.top(), colour=GREY, dashed=True)
    card.remark(385, 208, "the matrix from the crop to the frame")
    return card


def finding() -> Card:
    card = Card("Finding and aligning a face", 540, "Shapes are channels × height × width.")
    card.panel(46, 182, "1. Detection")
    card.chain(
        frame(card, 84, 116, "frame"),
        card.box("step", 256, 116, 150, 68, "Image pyramid", "each level is √2", "times smaller"),
        card.box("frozen", 446, 116, 150, 68, "Detector (scout)", "a 32×32 window,", "8 pixels a step"),
        card.box("step", 636, 116, 150, 68, "Non-maximum\nsuppression", "one box for each face"),
        frame(card, 812, 116, "rough box", marks="box"),
    )
    card.panel(190, 350, "2. Landmarks")
    crop, points = (
        card.face(84, 272, "B", "rough crop", (3, 96, 96), gaze=1),
        frame(card, 812, 272, "landmarks", (70, 2), marks="landmarks"),
    )
    network = card.box("frozen", 256, 272, 150, 68, "Landmark network", "a U-Net, which also", "rejects non-faces")
    card.ellipse(Box(436, 266, 20, 20), "#bfe5cb")
    card.ellipse(Box(436, 266, 9, 9), GREEN)
    heatmaps = card.picture(Box(446, 272, 56, 56), "heatmaps", (70, 24, 24))
    card.chain(
        crop,
        network,
        heatmaps,
        card.box("step", 636, 272, 150, 68, "Soft-argmax", "each heatmap's", "centre of mass"),
        points,
    )
    card.arrow(points.top(), (812, 222), (84, 222), crop.top(), colour=GREY, dashed=True)
    card.remark(446, 211, "crop again around these points: three passes in all")
    card.panel(358, 504, "3. Alignment")
    card.head(812, 426, 56, "B", gaze=1)
    card.chain(
        frame(card, 84, 426, "7 anchor points", "not the pupils", marks="anchors"),
        card.box("step", 256, 426, 150, 68, "Procrustes fit", "to a fixed template,", "by least squares"),
        card.box("data", 446, 426, 164, 68, "similarity transform", "rotation, scale, shift", (2, 3)),
        card.box("step", 636, 426, 150, 68, "Warp", "resample the frame"),
        card.picture(Box(812, 426, 56, 56), "aligned crop", "3×S×S"),
    )
    return card
