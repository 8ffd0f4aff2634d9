"""How the work is run: a step on a GPU, a study and a survey."""

from diagrams.kit import BLUE, GREEN, GREY, KINDS, PAPER, RED, Box, Card, Kind

BATCH, LAUNCH, KERNELS = 56, 20, (6, 10, 6, 12, 26, 30, 38)  # lengths that show the idea, and are not measured
DRAWING = KINDS["data"]._replace(meaning="draw a batch")
LAUNCHING = Kind("#d3e5fb", BLUE, 0, "launch")
RUNNING = Kind("#bfe5cb", GREEN, 0, "run a kernel")
WAITING = Kind("#fcdcd8", RED, 0, "wait")


def timeline(card: Card, y: float, waits: bool, graph: bool) -> None:
    """Three steps. A kernel starts once it has been launched and the one before it has ended."""

    def bar(kind: Kind, start: float, length: float, row: float, words: str = "") -> float:
        card.rectangle(Box(start + length / 2, row, length, 26), kind.fill, kind.edge)
        card.text(start + length / 2, row, words, 12)
        return start + length

    host = device = 124.0
    card.text(host - 10, y, "host (CPU)", ha="right")
    card.text(host - 10, y + 38, "device (GPU)", ha="right")
    card.rectangle(Box(500, y + 38, 752, 26), PAPER)
    for step in (1, 2, 3):
        host = bar(DRAWING, host, BATCH, y, f"batch {step}")
        for n, length in enumerate(KERNELS):
            if n == 0 or not graph:
                host = bar(LAUNCHING, host, LAUNCH, y)
            if n == 0:
                card.arrow((host - LAUNCH / 2, y + 13), (max(host, device), y + 25), colour=GREY)
            device = bar(RUNNING, max(host, device), length, y + 38, str(step) if length == max(KERNELS) else "")
        if waits:
            host = bar(WAITING, host, device - host, y, ".item()")


def gpu_step() -> Card:
    card = Card("Three training steps on a GPU, run in three ways", 452, "Time runs to the right. It is not to scale.")
    ways = [
        ("Eager, reading the loss at every step", "Each waits for the other, so the GPU is often idle.", True, False),
        ("Asynchronous, reading the losses later", "The host draws the next batch while the GPU works.", False, False),
        ("CUDA graph", "One launch replays all of a step's kernels, with no gaps.", False, True),
    ]
    for n, (title, remark, waits, graph) in enumerate(ways):
        top = 46 + 125 * n
        card.panel(top, top + 116, title)
        card.text(876, top + 16, remark, 13, GREY, ha="right")
        timeline(card, top + 52, waits, graph)
    card.key(DRAWING, LAUNCHING, WAITING, RUNNING, Kind(PAPER, "#c5cbd3", 0, "idle"))
    return card


def survey() -> Card:
    card = Card("A blinded survey, from clips to statistics", 440)
    blind = card.box("step", 210, 96, 128, 72, "Blinding", "random names,", "equal sizes")
    analysis = card.box("step", 676, 96, 112, 72, "Analysis", "shares and", "rank tests")
    card.chain(
        card.box("data", 70, 96, 104, 72, "stimuli", "swaps and", "real clips"),
        blind,
        card.box("data", 366, 96, 136, 72, "survey page", "consent, questions", "and debrief"),
        card.box("data", 527, 96, 136, 72, "answers", "an anonymous file", "from each viewer"),
        analysis,
        card.box("data", 820, 96, 124, 72, "report", "the paper's tables", "and figures"),
    )
    codebook = card.box("data", 446, 182, 296, 48, "codebook", "says which file is which; no viewer sees it")
    card.arrow(blind.bottom(), (blind.x, codebook.y), codebook.left())
    card.arrow(codebook.right(), (analysis.x, codebook.y), analysis.bottom())
    card.panel(224, 402, "Who sees what: a Latin square")
    conditions = ("dfl", "#fff3cf"), ("em", "#fbdf95"), ("gaze", "#f0bf5a")
    for scene in range(4):
        card.text(156 + 100 * scene, 270, f"scene {scene + 1}" if scene < 3 else "control")
    for group in range(3):
        y = 302 + 34 * group
        card.text(94, y, f"group {group + 1}", ha="right")
        for scene in range(4):
            name, fill = conditions[(scene + group) % 3] if scene < 3 else ("real", PAPER)
            card.rectangle(Box(156 + 100 * scene, y, 100, 34), fill, GREY)
            card.text(156 + 100 * scene, y, name)
    words = "Each viewer sees each scene once, in a random\norder, so nobody can compare two versions.\n\n"
    card.text(540, 330, words + "Across the groups, each scene is seen in\nevery condition equally often.", ha="left")
    return card


def verdicts(card: Card, zero: float, top: float) -> None:
    """Where a confidence interval must lie for each verdict."""
    intervals = {
        "holds": (44, 104),
        "does not hold": (-104, -44),
        "no difference that matters": (-20, 16),
        "inconclusive": (-8, 80),
    }
    card.rectangle(Box(zero, top + 45, 60, 120), "#dcdfe4")
    card.line((zero, top - 15), (zero, top + 105), colour=GREY, width=0.8)
    card.remark(zero, top + 117, "0 ± the margin")
    for n, (verdict, (low, high)) in enumerate(intervals.items()):
        y = top + 30 * n
        card.line((zero + low, y), (zero + high, y), colour=BLUE, width=2.5)
        card.ellipse(Box(zero + (low + high) / 2, y, 9, 9), BLUE, layer=5)
        card.text(zero + 120, y, verdict, ha="left")


def study() -> Card:
    card = Card("A study, from its grid to the ledger's verdicts", 490)
    card.panel(46, 240, "1. The grid", right=232)
    card.grid(140, 156, 108, 4, {(1, 3): "#d3e5fb"})
    card.remark(140, 88, "seeds or pairs")
    card.remark(80, 156, "conditions\nand\ncontrols", ha="right")
    card.panel(46, 240, "2. Each cell is one run, cached by its settings", left=242)
    rows = card.box("data", 810, 142, 124, 72, "rows", "one for each", "metric")
    card.chain(
        Box(180, 142, 28, 27),
        card.box("trained", 330, 142, 124, 72, "Train", "one condition", "with one seed"),
        card.box("frozen", 490, 142, 124, 72, "Swap", "faces held out", "from training"),
        card.box("frozen", 650, 142, 124, 72, "Evaluate", "with networks", "that no loss uses"),
        rows,
    )
    card.panel(250, 452, "3. One table", right=418)
    table = card.rectangle(Box(216, 334, 384, 84), *KINDS["data"][:2])
    card.line((24, 320), (408, 320), colour=KINDS["data"].edge, width=1.2)
    for x, column in ((66, "condition"), (136, "seed"), (190, "pair"), (246, "judge"), (310, "metric"), (374, "value")):
        card.text(x, 306, column)
        card.text(x, 346, "…\n…", colour=GREY)
    card.remark(216, 408, "Each row also records its command,\npreset, commit and hardware.")
    card.arrow(rows.bottom(), (810, 216), (330, 216), table.top(114))
    card.panel(250, 452, "4. The ledger: a 95% interval for each claim", left=428)
    card.arrow(table.right(), (440, table.y))
    verdicts(card, 574, 310)
    return card
