import os
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], default="cpu", help="where the estimators fit")


def pytest_configure(config):
    if config.getoption("--device") == "cpu":
        os.environ["NUMBA_ENABLE_CUDASIM"] = "1"  # Numba reads it on import.


@pytest.fixture(scope="session")
def public_file():
    """A public data file from a `shared` folder beside the checkout; the test is skipped without it."""

    def find(name):
        path = Path(__file__).parents[2] / "shared" / "data" / name
        if not path.exists():
            pytest.skip(f"the public data file {name} is not at hand")
        return path

    return find
