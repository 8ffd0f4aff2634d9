"""Swapping one pair of people: the plain autoencoder, LIAE, and the gaze paper's loss."""

from diagrams.kit import GREEN, INK, ORANGE, OUTPUTS, PAPER, RED, Box, Card


def autoencoder() -> Card:
    card = Card("An autoencoder with one encoder and two decoders", 500, "Shapes are channels × height × width.")
    picture = (3, 64, 64)
    card.panel(46, 306, "Training: each person is reconstructed by their own decoder")
    encoder = card.box("trained", 215, 170, 130, 168, "Encoder", "convolutions,\nshared by both")
    for who, y, gaze in (("A", 112, -1), ("B", 228, 1)):
        card.chain(
            card.face(70, y, who, f"face of {who}", picture, gaze=gaze),
            encoder._replace(y=y),
            card.box("data", 365, y, 110, 40, "latent vector"),
            card.box("trained", 515, y, 130, 52, f"Decoder {who}", f"sees only {who}"),
            card.face(665, y, who, f"{who}, reconstructed", picture, gaze=gaze),
            card.box("loss", 805, y, 140, 62, "Pixel loss", f"against the\nface of {who}"),
        )
    card.panel(316, 462, "Swapping: B's face goes through A's decoder")
    card.chain(
        card.face(70, 384, "B", "face of B", picture, gaze=1),
        card.box("frozen", 215, 384, 130, 52, "Encoder"),
        card.box("data", 365, 384, 110, 40, "latent vector"),
        card.box("frozen", 515, 384, 130, 52, "Decoder A"),
        card.face(665, 384, "A", "the swap", picture),
    )
    card.remark(796, 384, "A's identity, with what\nthe latent vector kept of\nB's pose and expression")
    return card


def liae() -> Card:
    card = Card(
        "LIAE: one encoder, two Inters and shared decoders",
        520,
        OUTPUTS,
    )
    picture, code, latent = (3, 128, 128), (512, 8, 8), (1024, 8, 8)
    card.path_key()
    card.panel(46, 320, "Training: both people are reconstructed, and nothing is swapped")
    encoder = card.box("trained", 180, 182, 110, 204, "Encoder", "4 strided\nconvolutions", code)
    narrow = "bottleneck of " + card.shape("bottleneck", (256,)).removesuffix(" numbers")
    ab = card.box("trained", 325, 146, 124, 132, "Inter AB", "sees both people", narrow, code)
    b = card.box("trained", 325, 256, 124, 56, "Inter B", "only the target", code)
    decoders = card.box(
        "trained", 606, 182, 110, 204, "Decoders", "image", picture, "and mask", card.shape("mask", (1, 128, 128))
    )
    loss = card.box("loss", 840, 182, 80, 204, "Eq. 4", "DSSIM\nand MSE,\nand the\nmask's\nMSE")
    for name, who, y, colour, both, height in (
        ("source", "A", 112, GREEN, "[AB, AB]", 52),
        ("target", "B", 228, ORANGE, "[B, AB]", 96),
    ):
        joined = card.box("data", 468, y, 104, height, both, latent)
        card.chain(card.face(62, y, who, name, picture), encoder._replace(y=y), colour=colour)
        card.chain(
            joined,
            decoders._replace(y=y),
            card.face(730, y, who, "reconstruction", picture),
            loss._replace(y=y),
            colour=colour,
        )
        for inter, level in [(ab, y)] if who == "A" else [(ab, 196), (b, 258)]:
            card.arrow((encoder.right()[0], level), (inter.left()[0], level), colour=colour)
            card.arrow((inter.right()[0], level), (joined.left()[0], level), colour=colour)
    card.remark(468, 300, "concatenated latents")
    card.panel(330, 482, "Swapping: the target's latent goes to the decoders in the source's form")
    frozen = card.box("frozen", 180, 400, 110, 52, "Encoder"), card.box("frozen", 325, 400, 124, 52, "Inter AB")
    joined = card.box("data", 468, 400, 104, 52, "[AB, AB]", latent)
    card.chain(card.face(62, 400, "B", "target", picture, gaze=1), *frozen, joined, colour=ORANGE)
    swap = card.face(730, 400, "A", "swap", picture, on="B", gaze=1)
    card.chain(joined, card.box("frozen", 606, 400, 110, 52, "Decoders"), swap, colour=GREEN)
    card.remark(826, 400, "the source's\nface, in the\ntarget's pose")
    return card


def gaze_loss() -> Card:
    card = Card(
        "The gaze loss: the gaze error weights a pixel loss on the eyes",
        420,
        "Shapes are channels × height × width, at the paper's size.",
    )
    pair = card.rectangle(Box(112, 192, 188, 124), PAPER, ORANGE, layer=1)
    card.face(66, 172, "B", "original Y", (3, 128, 128), gaze=1)
    card.face(158, 172, "B", "output Ŷ", (3, 128, 128))
    network = card.box("trained", 158, 350, 96, 44, "LIAE")
    card.chain(network, pair)
    estimator = card.box("frozen", 315, 100, 130, 56, "Gaze estimator", "on Y and on Ŷ")
    mask = card.box("step", 315, 270, 130, 56, "Eye mask M", "from landmarks")
    for branch in estimator, mask:
        card.arrow(pair.right(), (226, pair.y), (226, branch.y), branch.left())
    stop = card.box("step", 760, 100, 130, 56, "Stop-gradient", "θ.detach()")
    gazes = card.box("data", 462, 100, 112, 56, "two gazes", "pitch and yaw")
    card.chain(estimator, gazes, card.box("step", 606, 100, 124, 56, "Angle θ, Eq. 6", "between them"), stop)
    eyes = card.picture(Box(450, 270, 88, 56), "MY and MŶ")
    for y, gaze in ((257, 1), (283, 0)):
        for x in (432, 468):
            card.ellipse(Box(x, y, 28, 16), PAPER, INK)
            card.ellipse(Box(x + 6 * gaze, y, 12, 12), INK)
    pixels = card.box("loss", 620, 270, 190, 56, "α·DSSIM + β·MSE", "α = 3 and β = 30")
    times, loss = card.sign(760, 192, "×"), card.box("loss", 842, 192, 80, 56, "L_gaze", "Eq. 7")
    card.chain(mask, eyes, pixels)
    card.chain(stop, times, loss)
    card.arrow(pixels.right(), (760, 270), times.bottom())
    card.remark(500, 150, "Eq. 6 compares the gaze read from each of the two pictures.")
    card.arrow(loss.bottom(), (842, 350), network.right(), colour=RED, dashed=True)
    card.remark(524, 338, "The gradient flows back to the network along the dashed line.", RED)
    return card
