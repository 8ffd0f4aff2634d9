import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's cache of face sets. Parallel workers share one, and so render once."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINIFS_CACHE", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"))
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("MINIFS_TEST_DATA")
    if not folder:
        pytest.skip("set MINIFS_TEST_DATA to a folder of real photos and clips (see docs/data.md)")
    return Path(folder)
