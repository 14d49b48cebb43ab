from pathlib import Path

import pytest
from backends.cuda_support import simulate


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "cuda", "simulated"],
        default="cpu",
        help="where the estimators fit; simulated is the cuda back end with NumPy in place of CuPy",
    )


def pytest_configure(config):
    if config.getoption("--device") == "cpu":
        return
    if config.getoption("--device") == "simulated":
        simulate(pytest.MonkeyPatch())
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
        if item.config.getoption("--device") != "cpu" and 'device="cpu"' in str(error):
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
def gpu(monkeypatch, pytestconfig):
    """Makes `device="cuda"` work: on the real device under --device=cuda, and otherwise on NumPy."""
    return None if pytestconfig.getoption("--device") == "cuda" else simulate(monkeypatch)


@pytest.fixture
def simulated_gpu(gpu):
    """For tests that set the device's memory, or count what it does."""
    return gpu or pytest.skip("this test needs the simulated device")
