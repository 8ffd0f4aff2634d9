"""The claims ledger: what each paper reports, and what our results say of it. `rules.py` says what a verdict needs."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from minifs import UserError, studies
from minifs.claims.checks import Comparison, Finding, untestable
from minifs.claims.papers import CLAIMS, Claim
from minifs.claims.results import TRAINED, Results
from minifs.claims.rules import FAILS, HOLDS, NO_DIFFERENCE
from minifs.files import user_path
from minifs.settings import check_name
from minifs.studies.runner import HEADER, RESULTS, read_header

PAPERS = {claims[0].id.split("-")[0]: paper for paper, claims in CLAIMS.items()}  # by the first word of their ids


def ledger(
    paper: str | None = None, ids: Sequence[str] = (), results: str | Path | None = None
) -> list[dict[str, Any]]:
    """A row for each claim, and another where it has also been tested on the paper's own recipe.

    `paper` and `ids` narrow the list. With `results`, the folder of your own study, only the claims that it tests
    are kept, and each row's `yours` holds what it says of them.
    """
    own = None if results is None else read_study(user_path(results))
    shipped, rows = studies.recorded_names(), []
    recorded = cache(lambda study: Results(study, studies.recorded(study)))
    for name, claim in chosen(paper, ids):
        check = claim.check
        study = check.study if isinstance(check, Comparison) else None
        if (study != own.study) if own else (study and study not in shipped and claim.id not in ids):
            continue
        if isinstance(check, Finding):
            finding = check
        elif study in shipped:
            finding = check(recorded(study))
        else:
            finding = untestable(f"The study {study} has not been recorded.", f"minifs ablate {study} --out DIR")
        row = {"id": claim.id, "paper": name, "claim": claim.claim, "reported": claim.reported, "lesson": claim.lesson}
        yours = {"yours": outcome(claim, check(own))} if own and isinstance(check, Comparison) else {}
        rows.append(row | outcome(claim, finding) | yours)
    if not rows:
        raise UserError(f"None of these claims is tested by the study in {results}." if own else "No claim matches.")
    return rows


def chosen(paper: str | None, ids: Sequence[str]) -> Iterator[tuple[str, Claim]]:
    """Each wanted claim with its paper's name. An id also brings the claim's twin on the paper's own recipe."""
    every = []
    for name, claims in CLAIMS.items():
        for claim in claims:
            every.append((name, claim))
            if isinstance(claim.check, Comparison) and (twin := claim.check.on_papers_recipe()):
                text = f"{claim.claim}, on the paper's own recipe"
                every.append((name, claim._replace(id=f"{claim.id}-paper", claim=text, check=twin)))
    for one in ids:
        check_name("claim", one, (claim.id for _, claim in every))
    if paper is not None and paper not in CLAIMS:
        check_name("paper", paper.lower(), PAPERS)
        paper = PAPERS[paper.lower()]
    for name, claim in every:
        if paper in (None, name) and (not ids or {claim.id, claim.id.removesuffix("-paper")} & set(ids)):
            yield name, claim


def read_study(folder: Path) -> Results:
    if not (folder / HEADER).is_file():
        raise UserError(f"{folder} is not a study's folder. Give the folder that `minifs ablate --out` wrote.")
    if (study := read_header(folder)[0]) not in TRAINED:
        raise UserError(f"No claim rests on the study {study}. These have claims: {', '.join(TRAINED)}.")
    return Results(study, studies.read_results(folder / RESULTS))


def outcome(claim: Claim, finding: Finding) -> dict[str, Any]:
    """`agrees` is None unless both the paper and our result have settled the matter."""
    settled = claim.found is not None and finding.verdict in (HOLDS, FAILS, NO_DIFFERENCE)
    return finding._asdict() | {"agrees": (finding.verdict == HOLDS) == claim.found if settled else None}
