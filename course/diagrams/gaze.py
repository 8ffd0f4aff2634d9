"""Swapping one pair of people: the plain autoencoder, LIAE, and the gaze paper's loss."""

from diagrams.kit import GREY, Card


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
    card.text(796, 384, "A's identity, with what\nthe latent vector kept of\nB's pose and expression", 12, GREY)
    return card
