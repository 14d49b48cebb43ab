from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def public_file():
    """A public data file from a `shared` folder beside the checkout; the test is skipped without it."""

    def find(name):
        path = Path(__file__).parents[2] / "shared" / "data" / name
        if not path.exists():
            pytest.skip(f"the public data file {name} is not at hand")
        return path

    return find
