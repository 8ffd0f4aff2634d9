"""The survey inside a notebook, for one viewer."""

import html
import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as w

from minifs import UserError
from minifs.files import user_path
from minifs.perception.answers import Answers, Rating
from minifs.perception.design import IDLE_SECONDS, QUESTIONS, STUDIES, read_codebook

QUESTIONS_SIDE = {"flex": "1 1 480px", "margin": "0 0 0 12px"}


def _text(words: str) -> w.HTML:
    style = "max-width: 42em; line-height: 1.4; margin: 0.4em 0 0; white-space: pre-line; overflow-wrap: anywhere"
    return w.HTML(f"<p style='{style}'>{html.escape(words)}</p>")


class Rater(w.VBox):
    """Consent, each stimulus in a random order, then the debrief. Each rating is saved at once in `survey/answers`.

    Number the viewers 1, 2, 3 and so on: the `seat` picks the group, and is not stored.
    With `practice`, the answers are shown at the end, and never saved.
    """

    def __init__(self, survey: str | Path, seat: int = 1, *, practice: bool = False) -> None:
        super().__init__()
        self.folder, self.seat, self.practice = user_path(survey), seat, practice
        self.book = read_codebook(self.folder / "codebook.toml")
        self.button, self.note = w.Button(button_style="primary"), w.Label()
        self.stop = w.Button(description="Stop")
        self.same, self.other, self.erase = (
            w.Button(description=words, layout={"width": "16em"})
            for words in ("I am the same viewer", "I am a new viewer", "Erase my answers")
        )
        actions = {self.button: self._next, self.same: self._resume, self.other: self._begin}
        for button, action in (actions | {self.stop: self._pause, self.erase: self._erase}).items():
            button.on_click(partial(self._act, action))
        self._begin()

    def _act(self, action: Callable[[], None], _: object) -> None:
        try:
            self.note.value = ""
            action()
        except (UserError, OSError) as error:
            self.note.value = str(error)  # a callback's traceback would go only to the log

    def _begin(self) -> None:
        groups = self.book.groups()
        self.answers = Answers(survey=self.book.survey, group=(self.seat - 1) % len(groups))
        self.order = random.sample(groups[self.answers.group], len(groups[self.answers.group]))
        self.inputs: dict[str, Any] = {}
        self.button.description = "I agree"
        warning = [_text("This is practice. Your answers will not be saved or counted.")] * self.practice
        self.children = [*warning, _text(self.book.consent), self.button, self.note]

    def _next(self) -> None:
        if self.inputs and time.time() - self.shown_at > IDLE_SECONDS:  # its viewer may have walked away
            return self._pause()
        if self.inputs:
            self._save()
        self._show()

    def _pause(self) -> None:
        words = "This survey is paused. Go on only if you are the viewer who began it."
        self.children = [_text(words), self.same, self.other, self.erase, self.note]

    def _resume(self) -> None:
        self.children, self.shown_at = self.trial, time.time()

    def _erase(self) -> None:
        self.answers.file(self.folder / "answers").unlink(missing_ok=True)
        self.children = [_text("Your answers are erased."), _text(self.book.debrief), self.other]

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
        if not self.practice:
            answers.save(self.folder / "answers")
        self.answers, self.inputs = answers, {}

    def _show(self) -> None:
        if self.answers.finished:
            unsaved = f"A viewer's file would hold this: {self.answers.model_dump_json(exclude_none=True)}"
            self.children = [_text(self.book.debrief), *[_text(unsaved)] * self.practice]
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
        rows += [w.HBox([self.button, self.stop]), self.note]
        sides = [w.VBox([shown[0], w.HBox(shown[1:])]), w.VBox(rows, layout=QUESTIONS_SIDE)]
        self.trial = [title, w.HBox(sides, layout={"flex_flow": "row wrap"})]
        self._resume()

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
