"""Networks that read faces: the experts, and the detector of swaps."""

import numpy as np

from diagrams.kit import BLUE, GREEN, GREY, ORANGE, RED, Box, Card, Point


def fan(card: Card, start: Box, middles: list[Box], end: Box) -> None:
    """Arrows from one box through each of several to another."""
    split, join = middles[0].left()[0] - 26, middles[0].right()[0] + 22
    for middle in middles:
        card.arrow(start.right(), (split, start.y), (split, middle.y), middle.left())
        card.line(middle.right(), (join, middle.y), (join, end.y))
    card.arrow((join, end.y), end.left())


def experts() -> Card:
    card = Card(
        "The network that a loss uses never grades the result",
        500,
        "The two kinds have different architectures, and learnt from different people.",
    )
    teachers = (
        "Gaze: ResNets, binned angles",
        "Identity: ResNet, ArcFace",
        "Landmarks and parts: U-Nets",
        "Perceptual features: VGG-like",
    )
    judges = (
        "Gaze and pupils: plain CNNs, regression",
        "Identity: plain CNN, CosFace",
        "Pose, expression and shape: ResNet",
    )
    card.panel(46, 284, "Training uses the loss networks (teachers)")
    swapper, loss = card.box("trained", 96, 156, 130, 56, "Swapper"), card.box("loss", 800, 156, 130, 56, "Losses")
    card.chain(swapper, swap := card.face(246, 156, "A", "swap", on="B"))
    fan(card, swap, [card.box("frozen", 510, 96 + 40 * n, 310, 32, name) for n, name in enumerate(teachers)], loss)
    card.arrow(loss.bottom(), (800, 266), (96, 266), swapper.bottom(), colour=RED, dashed=True)
    card.remark(450, 254, "Gradients can pass through a frozen network, so the swapper may learn its blind spots.", RED)
    card.panel(294, 462, "Testing uses the evaluation networks (judges)")
    card.chain(card.box("frozen", 96, 388, 130, 56, "Swapper"), swap := card.face(246, 388, "A", "swap", on="B"))
    scores = card.box("data", 800, 388, 130, 56, "metrics", "no gradients")
    fan(card, swap, [card.box("frozen", 510, 348 + 40 * n, 310, 32, name) for n, name in enumerate(judges)], scores)
    return card


def gaze_network() -> Card:
    card = Card("The gaze network", 500, "Its outputs for the pupils and the head pose are not drawn.")
    card.panel(46, 242, "Features: the same two towers read each half of the face, the right half mirrored")
    face = card.face(66, 156, "B", "face", (3, 112, 112), gaze=1)
    joined = card.box("step", 622, 156, 130, 144, "Concatenate", "both towers,", "both halves", (448,))
    for y, view, words, shape, tower, size in (
        (116, "half of the face", "at half resolution", (3, 56, 28), "Face tower", 96),
        (196, "one eye", "at full resolution", (3, 24, 40), "Eye tower", 128),
    ):
        seen = card.box("data", 240, y, 140, 64, view, words, shape)
        card.arrow(face.right(), (136, face.y), (136, y), seen.left())
        card.chain(seen, card.box("trained", 434, y, 140, 64, tower, "a small ResNet", (size,)), joined)
    card.chain(joined, card.box("trained", 800, 156, 148, 64, "Two linear layers", "give the features", (128,)))
    card.panel(252, 462, "Angles: pitch and yaw are each classified into 90 bins of 4°, as in L2CS-Net")
    bins = card.picture(Box(440, 322, 150, 64))
    for n in range(-7, 8):
        height = 2 + 40 * np.exp(-((n - 1.4) ** 2) / 6)
        card.rectangle(Box(440 + 9 * n, 350 - height / 2, 7, height), BLUE, layer=3)
    card.remark(371, 301, "probabilities", ha="left")
    gaze = card.box("data", 800, 322, 130, 64, "gaze", "pitch and yaw", (2,))
    card.chain(
        card.box("data", 76, 322, 100, 64, "features", (128,)),
        card.box("trained", 244, 322, 140, 64, "Linear, softmax", "a score for each bin", (2, 90)),
        bins,
        card.box("step", 622, 322, 148, 64, "Expected value", "Σ probability × angle"),
        gaze,
    )
    truth = card.box("data", 622, 420, 130, 48, "ground truth", "the true angles")
    for output, name, words in ((bins, "Cross-entropy", "over the bins"), (gaze, "Regression loss", "in degrees")):
        card.chain(output, loss := card.box("loss", output.x, 420, 140, 48, name, words))
        card.chain(truth, loss)
    card.remark(180, 420, "The bins' scores are summed over the face and\nits mirror image, whose yaw is reversed.")
    return card


def circle(card: Card, x: float, y: float, margin_deg: float) -> None:
    """Two people's embeddings on an arc of the unit circle, each filling the angle that the loss allows."""

    def at(angle_deg: float, radius: float = 170) -> Point:
        return x + radius * np.sin(np.radians(angle_deg)), y - radius * np.cos(np.radians(angle_deg))

    card.line(*map(at, np.linspace(-78, 78, 60)), colour=GREY, width=1)
    edge = margin_deg / 2
    card.polygon([(x, y), *map(at, np.linspace(-edge, edge, 12))], "#fcdcd8")
    for side, colour, who in ((-1, GREEN, "A"), (1, ORANGE, "B")):
        card.line((x, y), at(side * edge, 184), colour=RED, dashed=True)
        card.arrow((x, y), at(side * 36, 162), colour=colour)
        card.text(*at(side * 56, 112), f"centre\nof {who}", colour=colour)
        for spread in (-1, -0.68, -0.4, -0.16, 0.14, 0.42, 0.7, 1):
            card.ellipse(Box(*at(side * (36 + spread * (32 - edge))), 9, 9), colour, layer=5)
    card.text(*at(0, 136) if margin_deg else at(0, 194), "m" if margin_deg else "decision boundary", colour=RED)


def angular_margin() -> Card:
    card = Card(
        "ArcFace's additive angular margin", 490, "A sketch in two dimensions. Each dot is one picture's embedding."
    )
    card.chain(
        card.face(56, 88, "A", "face of A", (3, 64, 64)),
        card.box("trained", 180, 88, 124, 68, "Recogniser", "a unit embedding", (128,)),
        card.box("trained", 360, 88, 164, 68, "Class centres", "the angle θ_j to each", "known person j"),
        card.box("step", 560, 88, 164, 68, "Add the margin", "θ + m, for the", "right person only"),
        card.box("loss", 780, 88, 204, 68, "Softmax cross-entropy", "of the angles' cosines,", "times a scale s"),
    )
    for left, margin, title, words in (
        (12, 0, "Without a margin", "An embedding need only be nearest to its own centre."),
        (455, 30, "With a margin m", "It must be nearer by m, which opens a gap between people."),
    ):
        card.panel(164, 452, title, left, left + 433)
        circle(card, left + 216, 408, margin)
        card.text(left + 216, 432, words)
    return card


def detector() -> Card:
    card = Card("The detector", 470, "Output shapes are channels × height × width, at the default width.")
    card.panel(46, 252, "The image network compares each place with the whole crop")
    places = card.box("trained", 645, 116, 124, 68, "2 convolutions", "a map of log-odds", (1, 8, 8))
    whole = card.box("step", 806, 116, 136, 68, "Mean", "of the central 4×4:", "the face's log-odds")
    card.chain(
        card.face(62, 116, "A", "crop", (3, 128, 128), on="B"),
        card.box("step", 182, 116, 124, 68, "Normalise", "the contrast, and", "boost fine detail"),
        card.box("trained", 336, 116, 124, 68, "7 convolutions", "4 are strided", (64, 8, 8)),
        card.box("step", 490, 116, 124, 68, "Concatenate", "the map's mean", (128, 8, 8)),
        places,
        whole,
    )
    card.chain(
        places, card.box("loss", 645, 208, 146, 60, "Loss on places", "cross-entropy: was", "this cell altered?")
    )
    card.chain(whole, card.box("loss", 806, 208, 146, 60, "Loss on the face", "cross-entropy:", "real or swap?"))
    card.remark(336, 208, "It learns from pairs: a picture and its swap, degraded in the same way.")
    card.panel(262, 432, "The verdict needs a second sign")
    rules = card.box(
        "step", 540, 356, 190, 116, "Decision rules", "add up the log-odds, and", "check that the signs agree"
    )
    signs = (
        "the image network's log-odds",
        "softness of the eyes, and grain of the head",
        "a clip's entropy, emotion, gaze and blinks",
    )
    for n, sign in enumerate(signs):
        card.chain(card.box("data", 204, 314 + 42 * n, 340, 32, sign), rules)
    card.chain(
        rules, card.box("data", 790, 356, 168, 84, "verdict", "likely a swap,", "no sign of a swap,", "or cannot tell")
    )
    return card
