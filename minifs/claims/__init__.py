"""The claims ledger: what each paper reports, and what our recorded results say of it."""

from minifs.claims.papers import CLAIMS


def ledger() -> list[dict[str, str]]:
    """A row for each claim: paper, claim, reported, measured, scale, verdict and command."""
    return [
        {"paper": paper, "claim": claim, "reported": reported, **check()._asdict()}
        for paper, claims in CLAIMS.items()
        for claim, reported, check in claims
    ]
