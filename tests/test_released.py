"""What users stored with a release must still open, and resume."""

from minifs.data.avatars import renderer_fingerprint
from minifs.experts import Experts


def test_the_fingerprints_in_stored_runs_and_studies_still_match():
    """Any edit in minifs/avatars/, even to a comment, would stop every run on avatars from resuming."""
    assert renderer_fingerprint() == "41a99af572f975e6"
    assert Experts().fingerprint == "a3b68325d27fdc3d"
