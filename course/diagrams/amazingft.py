"""AmazingFT: its three modules, and the attention at its centre."""

from diagrams.kit import BLUE, GREEN, ORANGE, Box, Card

PICTURE, TOKENS = (3, 256, 256), (1024, 256)


def amazingft() -> Card:
    card = Card("AmazingFT", 540, "Output shapes are at the paper's 256 pixels. It gives no widths, so they are ours.")
    card.path_key()
    card.panel(46, 290, "1. Parsing", right=382)
    card.panel(46, 290, "2. Transformation", left=390)
    card.panel(298, 504, "3. Generation")
    parser = card.box("frozen", 166, 178, 76, 196, "Face\nparser")
    embed = card.box("trained", 470, 141, 124, 122, "Embedding", "a token for each", "of 32×32 places", TOKENS)
    attend = card.box("trained", 612, 141, 112, 122, "Self-attention", "within each face", TOKENS)
    cross = card.box(
        "trained",
        802,
        141,
        140,
        122,
        "Cross-attention",
        "the source's features",
        "in the target's layout,",
        "and a pose code",
        (262, 32, 32),
    )
    for name, who, y, y_face, colour, role in (
        ("source", "A", 108, 108, GREEN, "keys,\nvalues"),
        ("target", "B", 176, 212, ORANGE, "\nqueries"),
    ):
        card.chain(card.face(62, y_face, who, name, PICTURE), parser, colour=colour)
        inner = card.box("data", 300, y, 144, 52, f"{name} face, parts", (12, 256, 256))
        card.chain(parser, inner, embed, colour=colour)
        for before, after in ((embed, attend), (attend, cross)):
            card.arrow(before.right(y - 141), after.left(y - 141), colour=colour)
        card.remark(699, y - 20, role, colour)
    card.chain(card.box("frozen", 470, 254, 144, 48, "Feature network", "maps of each face"), embed)
    background = card.box("data", 300, 250, 144, 52, "background, hole", (4, 256, 256))
    card.chain(parser, background, colour=ORANGE)
    levels = [(300 + 150 * n, 32 * 2**n, 256 // 2**n) for n in range(4)]
    maps = [
        card.box("trained", x, 346, 120, 48, f"Background {4 - n}", (c, side, side))
        for n, (x, c, side) in enumerate(levels)
    ]
    stages = [
        card.box("trained", x, 428, 120, 48, f"Stage {4 - n}", (2 * c, side, side))
        for n, (x, c, side) in enumerate(levels)
    ]
    card.chain(background, *maps, colour=ORANGE)
    card.chain(*stages[::-1], card.face(166, 428, "A", "swap", PICTURE, on="B"))
    card.line(cross.bottom(48), (850, 482), (300, 482), colour=GREEN)
    for above, stage in zip(maps, stages, strict=True):
        card.chain(above, stage, colour=ORANGE)
        card.arrow((stage.x, 482), stage.bottom(), colour=GREEN)
    card.remark(22, 356, "Each stage also draws a picture\nfor its own discriminator.", ha="left")
    return card


def cross_attention() -> Card:
    card = Card(
        "Cross-attention: the target looks up the source",
        530,
        "Shapes are places × channels, for a grid of 32×32 places.",
    )
    matrix = card.box("data", 666, 126, 150, 64, "correspondence C", "each row sums to 1", (1024, 1024))
    scores = card.box(
        "step", 500, 126, 140, 124, "Cosine similarity", "divided by τ, then", "a softmax over the", "source's places"
    )
    target, source = (
        card.box("data", 76, 90, 116, 52, "target tokens", TOKENS),
        card.box("data", 76, 200, 116, 52, "source tokens", TOKENS),
    )
    shared = card.box("trained", 224, 126, 96, 124, "Linear", "one layer", "for both")
    card.chain(target, shared, card.box("data", 351, 90, 100, 52, "queries Q", (1024, 128)), scores, colour=ORANGE)
    card.arrow(source.right(), (152, 200), (152, 162), shared.left(36), colour=GREEN)
    card.chain(shared, card.box("data", 351, 162, 100, 52, "keys K", (1024, 128)), scores, colour=GREEN)
    linear, product = (
        card.box("trained", 224, 238, 96, 52, "Linear"),
        card.box("step", 666, 238, 150, 52, "Weighted sum", "C V"),
    )
    card.arrow(source.right(), (152, 200), (152, 238), linear.left(), colour=GREEN)
    card.chain(linear, card.box("data", 351, 238, 100, 52, "values V", TOKENS), product, colour=GREEN)
    card.chain(scores, matrix, product, card.box("data", 828, 238, 108, 52, "output", TOKENS))
    card.path_key()
    card.panel(286, 492, "One row of C, as a sketch")
    mouths = []
    for x, who, name, shift in ((130, "B", "target", -10), (400, "A", "source", 6)):
        card.picture(Box(x, 392, 144, 144), name)
        card.head(x + shift, 394 + shift, 136, who)
        card.grid(x, 392, 144, 8, {})
        mouths.append(card.rectangle(Box(x + shift, 433 + shift, 42, 16), "none", BLUE, layer=5))
    card.arrow(mouths[0].right(), mouths[1].left(), colour=BLUE)
    card.remark(265, 410, "attends to", BLUE)
    words = (
        "A place on the target's mouth should give most\nof its weight to the source's mouth, wherever\n"
        "that lies, and so take the features found there.\n\n"
        "The output then has the target's layout\nand the source's appearance."
    )
    card.text(530, 392, words, ha="left")
    return card
