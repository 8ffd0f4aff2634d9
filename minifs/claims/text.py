"""The ledger's rows as text: a summary for each paper, and then a paragraph for each claim."""

from collections import Counter
from textwrap import fill
from typing import Any

from minifs.claims.rules import NOT_TESTABLE, VERDICTS

Row = dict[str, Any]
RECIPES = {"ours": "on our recipe", "paper": "on the paper's own recipe", None: "from the paper's own counts"}
AGREES = {True: ", which agrees with the paper", False: ", which disagrees with the paper", None: ""}


def tally(rows: list[Row]) -> str:
    """Each recipe is counted apart, so that a claim tested on both counts once in each sentence."""
    sentences = []
    for recipe, words in RECIPES.items():
        if tested := [row for row in rows if row["recipe"] == recipe and row["verdict"] != NOT_TESTABLE]:
            verdicts, agree = (Counter(row[key] for row in tested) for key in ("verdict", "agrees"))
            counts = ", ".join(f'{verdicts[verdict]} "{verdict}"' for verdict in VERDICTS if verdicts[verdict])
            sentences.append(f"Judged {words}: {counts}.")
            if agree[True] or agree[False]:
                yes, no = agree[True] or "none", agree[False] or "none"
                sentences.append(f"The paper agrees with {yes} of these, and disagrees with {no}.")
    if untested := sum(row["verdict"] == NOT_TESTABLE for row in rows):
        sentences.append(f"{untested} cannot be tested here.")
    return " ".join(sentences)


def finding(label: str, row: Row) -> list[str]:
    recipe = f" {RECIPES[row['recipe']]}" if row["recipe"] else ""
    scale = row["scale"] if row["verdict"] != NOT_TESTABLE else ""
    return [f"{label}{recipe}: {row['verdict']}{AGREES[row['agrees']]}.", f"{row['measured']} {scale}"]


def wrapped(text: str, indent: str = "  ") -> str:
    return fill(text, 100, initial_indent=indent, subsequent_indent="  ", break_on_hyphens=False)


def as_text(rows: list[Row]) -> str:
    blocks = []
    for paper in dict.fromkeys(row["paper"] for row in rows):
        its = [row for row in rows if row["paper"] == paper]
        blocks.append(wrapped(f"{paper}. {tally(its)}", ""))
        if "yours" in its[0]:
            blocks.append(wrapped(f"{paper}, in your study. {tally([row['yours'] for row in its])}", ""))
    for row in rows:
        own = row.get("yours")
        lines = [f"{row['claim']}.", f"Reported: {row['reported']}."]
        lines += [*finding("Recorded verdict", row), *finding("Your verdict", own)] if own else finding("Verdict", row)
        heading = f"{row['id']} ({row['paper']}, lesson {row['lesson']})"
        blocks.append("\n".join([heading, *map(wrapped, lines), f"  Run: {row['command']}"]))
    return "\n\n".join(blocks)
