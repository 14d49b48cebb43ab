import os
import sys
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], default="cpu", help="where the estimators fit")


def pytest_configure(config):
    if config.getoption("--device") == "cpu":
        os.environ["NUMBA_ENABLE_CUDASIM"] = "1"  # Numba reads it on import.
        return
    import widemargin
    from widemargin.backends.cuda import what_is_missing

    if missing := what_is_missing():
        raise pytest.UsageError(f"--device=cuda needs CUDA, but {missing}")
    for name in "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "SVCCV", "SVRCV", "TableSVM":
        getattr(widemargin, name).__init__.__kwdefaults__["device"] = "cuda"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except ValueError as error:
        if item.config.getoption("--device") == "cuda" and 'device="cpu"' in str(error):
            pytest.skip("only the CPU offers this")
        raise


@pytest.fixture(scope="session")
def public_file():
    """A public data file from a `shared` folder beside the checkout; the test is skipped without it."""

    def find(name):
        path = Path(__file__).parents[2] / "shared" / "data" / name
        if not path.exists():
            pytest.skip(f"the public data file {name} is not at hand")
        return path

    return find


@pytest.fixture
def full_size(monkeypatch, pytestconfig):
    """A simulated card, whose kernels run in blocks as large as a real one's."""
    if pytestconfig.getoption("--device") == "cuda":
        pytest.skip("this test is for the simulator")
    from cuda_support import Card

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # The simulator polls its threads, and would hold each barrier for 5 ms.
    yield Card(monkeypatch)
    sys.setswitchinterval(interval)


@pytest.fixture
def gpu(full_size):
    full_size.shrink_geometry()
    return full_size
