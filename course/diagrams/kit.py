"""Boxes, arrows and cartoon faces on a light card. Places are in pixels of a card 900 wide, from its top left."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, FancyBboxPatch, Polygon
from matplotlib.transforms import Affine2D
from PIL import Image

Point = tuple[float, float]
Shape = tuple[int, ...]

WIDTH, DPI = 900, 96  # one unit is one point, so the picture is 1200 pixels wide
INK, GREY, RED, PAPER, PANEL = "#1c2430", "#566070", "#b3261e", "#ffffff", "#f3f5f8"
BLUE, GREEN, ORANGE = "#1f5fae", "#2a7a4b", "#b06a00"


class Kind(NamedTuple):
    fill: str
    edge: str
    rounding: float  # the corners differ too, for readers who cannot tell the colours apart
    meaning: str


KINDS = {
    "data": Kind("#fff3cf", ORANGE, 0, "data"),
    "trained": Kind("#d3e5fb", BLUE, 7, "trained"),
    "frozen": Kind("#dcdfe4", GREY, 7, "frozen"),
    "step": Kind(PAPER, INK, 7, "operation"),
    "loss": Kind("#fcdcd8", RED, 18, "loss"),
}
PEOPLE = {"A": ("#d29d6e", "#2b2220"), "B": ("#efc5a0", "#a8571f")}  # skin and hair
OUTPUTS = "Output shapes are channels × height × width, at the paper's sizes."


class Box(NamedTuple):
    x: float  # of its centre
    y: float
    w: float
    h: float

    def left(self, down: float = 0) -> Point:
        return self.x - self.w / 2, self.y + down

    def right(self, down: float = 0) -> Point:
        return self.x + self.w / 2, self.y + down

    def top(self, along: float = 0) -> Point:
        return self.x + along, self.y - self.h / 2

    def bottom(self, along: float = 0) -> Point:
        return self.x + along, self.y + self.h / 2


class Card:
    def __init__(self, title: str, height: int, note: str = "") -> None:
        """The note stands at the foot, beside the key."""
        self.height, self.figure = height, Figure((WIDTH / 72, height / 72), DPI, facecolor=PAPER)
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(height, 0))
        self.axes.set_axis_off()
        self.kinds: set[str] = set()
        self.shapes: dict[str, Shape] = {}  # every shape that is written, by name, for tests to check
        self.rectangle(Box(WIDTH / 2, height / 2, WIDTH - 1, height - 1), PAPER, "#c5cbd3", layer=0)
        self.text(18, 24, title, 17, ha="left", weight="bold")
        self.text(WIDTH - 18, height - 20, note, 12.5, GREY, ha="right")

    def text(self, x: float, y: float, words: str, size: float = 13, colour: str = INK, **style: Any) -> None:
        """z_id gets a subscript. Lines are set one by one, so that it does not change their spacing."""
        lines = re.sub(r"_([a-z]+)", r"$_\\mathrm{\1}$", words).splitlines()
        style.setdefault("ha", "center")
        for n, line in enumerate(lines):
            baseline = y + (n - (len(lines) - 1) / 2) * 1.25 * size + 0.35 * size
            self.axes.text(x, baseline, line, size=size, color=colour, zorder=5, **style)

    def shape(self, name: str, shape: Shape) -> str:
        """A tensor's shape in words, without its batch."""
        if shape and self.shapes.setdefault(name, shape) != shape:
            raise ValueError(f"Two tensors of different shapes are called {name}.")
        return "×".join(map(str, shape)) + (" numbers" if len(shape) == 1 else "")

    def rectangle(self, box: Box, fill: str, edge: str = "none", rounding: float = 0, layer: float = 2) -> Box:
        x, y, w, h = box
        style = f"round,pad=0,rounding_size={min(rounding, h / 2)}" if rounding else "square,pad=0"
        self.axes.add_patch(FancyBboxPatch((x - w / 2, y - h / 2), w, h, style, fc=fill, ec=edge, lw=1.2, zorder=layer))
        return box

    def ellipse(self, box: Box, fill: str, edge: str = "none", layer: float = 3) -> Box:
        self.axes.add_patch(Ellipse((box.x, box.y), box.w, box.h, fc=fill, ec=edge, lw=1.2, zorder=layer))
        return box

    def polygon(self, points: Sequence[Point], fill: str, edge: str = "none", layer: float = 3) -> None:
        self.axes.add_patch(Polygon(points, fc=fill, ec=edge, lw=1.2, zorder=layer))

    def line(self, *points: Point, colour: str = INK, dashed: bool = False, width: float = 1.5) -> None:
        style = (0, (3, 2)) if dashed else "-"
        self.axes.add_patch(Polygon(points, closed=False, fill=False, ec=colour, lw=width, ls=style, zorder=4))

    def arrow(self, *points: Point, colour: str = INK, dashed: bool = False) -> None:
        before, tip = np.array(points[-2:], float)
        along = (tip - before) / np.linalg.norm(tip - before)
        base, across = tip - 8 * along, 4 * along[::-1] * (1, -1)
        self.line(*points[:-1], tuple(base), colour=colour, dashed=dashed)
        self.polygon([tuple(tip), tuple(base + across), tuple(base - across)], colour, layer=4)

    def chain(self, *boxes: Box, colour: str = INK) -> None:
        """A straight arrow from each box to the next, which is beside, above or below it."""
        for a, b in zip(boxes, boxes[1:], strict=False):
            if abs(a.y - b.y) < max(a.h, b.h) / 2:
                y = (a if a.h < b.h else b).y
                start, end = (a.right(), b.left()) if a.x < b.x else (a.left(), b.right())
                self.arrow((start[0], y), (end[0], y), colour=colour)
            else:
                x = (a if a.w < b.w else b).x
                start, end = (a.bottom(), b.top()) if a.y < b.y else (a.top(), b.bottom())
                self.arrow((x, start[1]), (x, end[1]), colour=colour)

    def panel(self, top: float, bottom: float, title: str, left: float = 12, right: float = WIDTH - 12) -> None:
        self.rectangle(Box((left + right) / 2, (top + bottom) / 2, right - left, bottom - top), PANEL, "none", 8, 1)
        self.text(left + 10, top + 16, title, 13.5, ha="left", weight="bold")

    def box(self, kind: str, x: float, y: float, w: float, h: float, name: str, *lines: str | Shape) -> Box:
        """A name, and under it in smaller type some words, or the shape of what the box holds or gives."""
        self.kinds.add(kind)
        detail = "\n".join(line if isinstance(line, str) else self.shape(name, line) for line in lines)
        names, details = (len(words.splitlines()) for words in (name, detail))
        self.text(x, y - 8 * details, name, 14)
        self.remark(x, y + 9 * names, detail)
        return self.rectangle(Box(x, y, w, h), *KINDS[kind][:3])

    def sign(self, x: float, y: float, sign: str) -> Box:
        """An operation on each element, such as + or ×."""
        self.text(x, y - 0.5, sign, 16)
        return self.ellipse(Box(x, y, 24, 24), PAPER, INK)

    def grid(self, x: float, y: float, side: float, cells: int, fills: dict[tuple[int, int], str]) -> Box:
        """A square of cells, of which those at some (row, column) are filled."""
        step = side / cells
        for (row, column), fill in fills.items():
            centre = x + (column + 0.5) * step - side / 2, y + (row + 0.5) * step - side / 2
            self.rectangle(Box(*centre, step, step), fill, layer=3.5)
        for along in np.linspace(-side / 2, side / 2, cells + 1):
            self.line((x + along, y - side / 2), (x + along, y + side / 2), colour=GREY, width=0.6)
            self.line((x - side / 2, y + along), (x + side / 2, y + along), colour=GREY, width=0.6)
        return Box(x, y, side, side)

    @contextmanager
    def turned(self, x: float, y: float, angle_deg: float) -> Iterator[None]:
        """Turn the shapes that are drawn meanwhile about a point."""
        before = len(self.axes.patches)
        yield
        for patch in self.axes.patches[before:]:
            patch.set_transform(Affine2D().rotate_deg_around(x, y, angle_deg) + self.axes.transData)

    def head(self, x: float, y: float, size: float, who: str, on: str = "", gaze: float = 0) -> None:
        """A cartoon of A, who has a moustache, or of B, perhaps `on` the other's head. Gaze runs from -1 to 1."""
        unit, (skin, hair) = size / 100, PEOPLE[on or who]
        self.ellipse(Box(x, y - 7 * unit, 76 * unit, 76 * unit), hair)
        self.ellipse(Box(x, y + 7 * unit, 62 * unit, 72 * unit), skin)
        for side in (-14, 14):
            self.ellipse(Box(x + side * unit, y - unit, 21 * unit, 13 * unit), PAPER)
            self.ellipse(Box(x + (side + 5 * gaze) * unit, y - unit, 10 * unit, 10 * unit), INK)
            if who == "A":
                self.ellipse(Box(x + side * unit, y - 12 * unit, 22 * unit, 6 * unit), INK)
                self.ellipse(Box(x + 0.6 * side * unit, y + 16 * unit, 20 * unit, 8 * unit), INK)
        smile = [(x + along * unit, y + (30 - along**2 / 32) * unit) for along in range(-12, 13, 3)]
        self.line(*smile, width=size / 45)

    def face(self, x: float, y: float, who: str, name: str = "", shape: Shape = (), size: int = 56, **look: Any) -> Box:
        """A picture of a face, with its name and shape under it."""
        self.head(x, y, size, who, **look)
        return self.picture(Box(x, y, size, size), name, shape)

    def picture(self, box: Box, name: str = "", shape: Shape | str = ()) -> Box:
        """The ground for a picture, with its name and shape under it."""
        self.text(box.x, box.y + box.h / 2 + 12, name)
        self.remark(box.x, box.y + box.h / 2 + 28, shape if isinstance(shape, str) else self.shape(name, shape))
        return self.box("data", *box, "")

    def remark(self, x: float, y: float, words: str, colour: str = GREY, ha: str = "center") -> None:
        self.text(x, y, words, 12, colour, ha=ha)

    def key(self, *kinds: Kind) -> None:
        x, y = 18.0, self.height - 20
        for kind in kinds:
            self.rectangle(Box(x + 11, y, 22, 14), kind.fill, kind.edge, kind.rounding / 2)
            self.text(x + 27, y, kind.meaning, 12.5, ha="left")
            x += 44 + 6.6 * len(kind.meaning)

    def path_key(self) -> None:
        """What the coloured arrows mean."""
        for x, colour, meaning in ((640, GREEN, "source's path"), (770, ORANGE, "target's path")):
            self.arrow((x, 24), (x + 24, 24), colour=colour)
            self.text(x + 30, 24, meaning, 12.5, ha="left")

    def png(self) -> bytes:
        """With a palette that holds the flat colours exactly, and a few shades for the edges of letters."""
        self.key(*(kind for name, kind in KINDS.items() if name in self.kinds))
        canvas, file = FigureCanvasAgg(self.figure), BytesIO()
        canvas.draw()
        pixels = np.asarray(canvas.buffer_rgba())
        shades, places = np.unique(pixels.view("<u4"), return_inverse=True)
        rgb = shades.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3].astype(int)
        patches = self.axes.patches
        flat = {to_rgb(colour) for patch in patches for colour in (patch.get_facecolor(), patch.get_edgecolor())}
        inks = {to_rgb(text.get_color()) for text in self.axes.texts}
        mixed = [np.add(ink, share * np.subtract(1, ink)) for ink in sorted(inks) for share in (0.25, 0.5, 0.72)]
        palette = (255 * np.array([*sorted(flat | inks), *mixed])).round().astype(np.uint8)
        nearest = np.square(rgb[:, None] - palette).sum(-1).argmin(1).astype(np.uint8)
        picture = Image.fromarray(nearest[places].reshape(pixels.shape[:2]))
        picture.putpalette(palette.tobytes())
        picture.save(file, "png", optimize=True)
        return file.getvalue()
