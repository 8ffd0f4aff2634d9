"""The survey inside a notebook, for one viewer."""

import html
import random
from pathlib import Path
from typing import Any

import ipywidgets as w

from minifs import UserError
from minifs.perception.answers import Answers, Rating
from minifs.perception.design import QUESTIONS, STUDIES, read_codebook

QUESTIONS_SIDE = {"flex": "1 1 480px", "margin": "0 0 0 12px"}


def _text(words: str) -> w.HTML:
    style = "max-width: 42em; line-height: 1.4; margin: 0.4em 0 0; white-space: pre-line"
    return w.HTML(f"<p style='{style}'>{html.escape(words)}</p>")


class Rater(w.VBox):
    """Consent, each stimulus in a random order, then the debrief. Each rating is saved at once in `survey/answers`.

    Number the viewers 1, 2, 3 and so on: the `seat` picks the group, and is not stored.
    """

    def __init__(self, survey: str | Path, seat: int = 1) -> None:
        super().__init__()
        self.folder, self.book = Path(survey), read_codebook(Path(survey, "codebook.toml"))
        groups = self.book.groups()
        self.answers = Answers(survey=self.book.survey, group=(seat - 1) % len(groups))
        self.order = random.sample(groups[self.answers.group], len(groups[self.answers.group]))
        self.button, self.note = w.Button(description="I agree", button_style="primary"), w.Label()
        self.inputs: dict[str, Any] = {}
        self.children = [_text(self.book.consent), self.button, self.note]
        self.button.on_click(self._next)

    def _next(self, _: object) -> None:
        try:
            if self.inputs:
                self._save()
            self.note.value = ""
            self._show()
        except (UserError, OSError) as error:
            self.note.value = str(error)  # a callback's traceback would go only to the log

    def _save(self) -> None:
        said = {name: box.value for name, box in self.inputs.items() if name != "attributes"}
        if "attributes" in self.inputs:
            said["attributes"] = [part for part, box in self.inputs["attributes"].items() if box.value]
        if any(value in (None, []) for value in said.values()):
            raise UserError("Please answer every question.")
        if "fake" in said and not self.moved:
            raise UserError("Please move the slider, even if you then put it back.")
        if "none" in said.get("attributes", []) and len(said["attributes"]) > 1:
            raise UserError("Tick None only on its own.")
        ratings = self.answers.ratings | {self.order[len(self.answers.ratings)]: Rating(**said)}
        answers = self.answers.model_copy(update={"ratings": ratings, "finished": len(ratings) == len(self.order)})
        answers.save(self.folder / "answers")
        self.answers, self.inputs = answers, {}

    def _show(self) -> None:
        if self.answers.finished:
            self.children = [_text(self.book.debrief)]
            return
        done = len(self.answers.ratings)
        file = self.folder / "page" / self.order[done]
        shown = [w.Video.from_file(file, loop=False) if file.suffix == ".mp4" else w.Image.from_file(file)]
        shown[0].layout = {"width": "320px", "max_height": "420px", "object_fit": "contain"}
        for role in ("source", "target"):
            if (picture := file.with_suffix(f".{role}.png")).exists():
                shown.append(w.VBox([w.Image.from_file(picture, width=150), w.Label(role)]))
        self.moved, self.button.description = False, "Next"
        rows = [row for name in STUDIES[self.book.study] for row in self._ask(name, QUESTIONS[name])]
        title = w.Label(f"{done + 1} of {len(self.order)}. Look at all of it before you answer.")
        # Side by side, or the next clip would play out of sight of a viewer who has scrolled down to the button.
        sides = [w.VBox([shown[0], w.HBox(shown[1:])]), w.VBox([*rows, self.button, self.note], layout=QUESTIONS_SIDE)]
        self.children = [title, w.HBox(sides, layout={"flex_flow": "row wrap"})]

    def _ask(self, name: str, question: dict[str, Any]) -> list[w.Widget]:
        if "parts" in question:
            narrow: dict[str, Any] = {"indent": False, "layout": {"width": "9em"}}
            self.inputs[name] = {part: w.Checkbox(description=t, **narrow) for part, t in question["parts"].items()}
            return [_text(question["text"]), w.HBox([*self.inputs[name].values()], layout={"flex_flow": "row wrap"})]
        if "points" in question:
            box = w.ToggleButtons(options=range(1, question["points"] + 1), value=None, style={"button_width": "2.2em"})
        else:
            box = w.IntSlider(50, 0, 100, layout={"width": "18em"})
            box.observe(lambda _: setattr(self, "moved", True), "value")
        self.inputs[name] = box
        low, high = (w.Label(end, layout={"width": "9.5em"}) for end in question["ends"])
        scale = w.HBox([low, box, high])
        return [_text(question["text"]), scale] if question["text"] else [scale]
