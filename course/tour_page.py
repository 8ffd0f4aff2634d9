"""Turn the tour, once it has run, into one web page that needs no network."""

import argparse
from html import unescape
from pathlib import Path

import nbformat
from bs4 import BeautifulSoup
from latex2mathml.converter import convert
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode

from minifs.files import write_file

WIDGET = "application/vnd.jupyter.widget-view+json"
COVER = "gaze_figure("  # the page opens on the first picture that this draws
EXERCISES = "## Exercises\n\nRun `make lab` to open this lesson and the others, with their exercises, in JupyterLab."
STYLE = """
main { max-width: 58rem; margin: auto }
figure { text-align: center }
figure img { max-height: 70vh }
math[display=block] { margin: 1em 0 }
mi[mathvariant=bold] { font-weight: bold; text-transform: none }
mi.function { padding: 0 0.17em }
"""


class OfflineRenderer(IPythonRenderer):
    """Equations become MathML, which browsers draw by themselves. A browser cannot open a link to a notebook."""

    def inline_math(self, body: str) -> str:
        return convert(unescape(body))

    def block_math(self, body: str) -> str:
        return convert(unescape(body), display="block")

    def link(self, text: str, url: str, title: str | None = None) -> str:
        return super().link(text, url, title) if url.startswith(("https:", "http:", "#")) else text


def for_reading(book: NotebookNode) -> NotebookNode:
    """The lesson without its set-up, exercises, progress bars and warnings."""
    cells, in_exercises = [], False
    for cell in book.cells:
        if cell.cell_type == "markdown" and cell.source.startswith("## "):
            in_exercises = cell.source.startswith("## Exercises")
            cells += [nbformat.v4.new_markdown_cell(EXERCISES)] * in_exercises
        if cell.cell_type == "code":
            cell.outputs = [o for o in cell.outputs if o.get("name") != "stderr" and WIDGET not in o.get("data", {})]
        if not (in_exercises or "nbgrader" in cell.metadata or "setup" in cell.metadata.get("tags", [])):
            cells.append(cell)
    return nbformat.v4.new_notebook(cells=cells, metadata={"language_info": {"name": "python"}})


def cover(book: NotebookNode) -> BeautifulSoup:
    shown = (o.get("data", {}) for cell in book.cells if COVER in cell.source for o in cell.get("outputs", []))
    source = next(f"data:{kind};base64,{data[kind]}" for data in shown for kind in data if kind.startswith("image/"))
    picture = f'<img src="{source}" alt="Targets, their swaps and the true swaps, with gaze arrows">'
    return BeautifulSoup(f"<figure>{picture}</figure>", "html.parser")


def page(book: NotebookNode) -> str:
    book = for_reading(book)
    attachments = {name: data for cell in book.cells for name, data in cell.get("attachments", {}).items()}
    markdown = MarkdownWithMath(renderer=OfflineRenderer(escape=False, attachments=attachments))
    filters = {"markdown2html": markdown.render}
    exporter = HTMLExporter(filters=filters, exclude_input_prompt=True, exclude_output_prompt=True)
    soup = BeautifulSoup(exporter.from_notebook_node(book, {"metadata": {"name": "minifs: a tour"}})[0], "html.parser")
    for script in soup.select("script"):  # they fetch MathJax and the like
        script.decompose()
    for name in soup.select("mi"):  # browsers leave no space around "cos"
        name["class"] = "function" if len(name.text) > 1 else "symbol"
    soup.select("head")[0].append(BeautifulSoup(f"<style>{STYLE}</style>", "html.parser"))
    soup.select("h1")[0].insert_after(cover(book))
    return str(soup)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebook", type=Path, help="the tour, with its outputs")
    parser.add_argument("out", type=Path, help="the HTML file to write")
    given = parser.parse_args()
    write_file(given.out, page(nbformat.read(given.notebook, 4)).encode())
