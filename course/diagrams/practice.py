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
