"""Settings and fixtures that every test shares."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of other people's data, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the outside reference data is not here")
    return folder
