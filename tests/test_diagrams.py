"""The lessons' diagrams: what they say of the networks, and how they are embedded."""

from base64 import b64decode
from io import BytesIO

import nbformat
import pytest
from PIL import Image
from stamp import ATTACHMENT, LESSONS, stamp


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_each_picture_that_a_lesson_names_is_embedded(lesson):
    for cell in nbformat.read(lesson, 4).cells:
        if cell.cell_type == "markdown":
            assert set(ATTACHMENT.findall(cell.source)) == set(cell.get("attachments", {})), "run course/stamp.py"


def lesson_with(folder, source, **attachments):
    new, path = nbformat.v4, folder / "lesson.ipynb"
    ran = new.new_code_cell("print(2)", outputs=[new.new_output("stream", text="2")])
    cell = new.new_markdown_cell(source, attachments={f"{k}.png": {"image/png": v} for k, v in attachments.items()})
    nbformat.write(new.new_notebook(cells=[new.new_markdown_cell("# Title"), cell, ran]), path)
    return path


def test_stamping_embeds_what_is_named_and_drops_the_rest(tmp_path):
    source = '![Steps](attachment:gpu-step.png) <img src="attachment:pasted.png">'
    path = lesson_with(tmp_path, source, **{"gpu-step": "AAAA", "pasted": "BBBB", "autoencoder": "CCCC"})
    stamp(path)
    once = path.read_bytes()
    stamp(path)
    title, _, cell, ran = nbformat.read(path, 4).cells
    assert path.read_bytes() == once and "attachments" not in title and ran.outputs[0].text == "2"
    assert cell.attachments.keys() == {"gpu-step.png", "pasted.png"}
    assert cell.attachments["pasted.png"]["image/png"] == "BBBB"
    picture = Image.open(BytesIO(b64decode(cell.attachments["gpu-step.png"]["image/png"])))
    assert picture.mode == "P" and not picture.has_transparency_data  # so that it reads in a dark theme


def test_an_unknown_name_changes_nothing(tmp_path):
    path = lesson_with(tmp_path, "![Steps](attachment:gpu_step.png)")
    before = path.read_bytes()
    with pytest.raises(ValueError, match="no diagram called gpu_step.png.*gpu-step.png"):
        stamp(path)
    assert path.read_bytes() == before
