"""How many threads a fit takes by default."""

import os
import subprocess
import sys

import pytest

from widemargin.runtime import cores
from widemargin.runtime.threads import thread_count

ON_EIGHT_CORES = """
import os, sys
from distributed import Client
from joblib import Parallel, delayed

def count():
    from widemargin.runtime import cores, threads
    os.sched_getaffinity = lambda process: range(8)
    cores.QUOTA_FILES = ()
    return threads.thread_count(None)

if sys.argv[1:]:
    os.environ["OMP_NUM_THREADS"] = sys.argv[1]
with Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
    print(count(), client.submit(count).result())
print(count(), *Parallel(2)([delayed(count)()]))
"""


@pytest.fixture
def control_group(tmp_path, monkeypatch):
    """The empty control group of a process on eight cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    monkeypatch.setattr(cores, "CONTROL_GROUP", tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    (tmp_path / "cpu").mkdir()
    cores._quota.cache_clear()
    yield tmp_path
    cores._quota.cache_clear()


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"cpu.max": ""}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
    ],
)
def test_a_containers_quota_holds(control_group, files, threads):
    for name, text in files.items():
        (control_group / name).write_text(text)
    assert [thread_count(n_jobs) for n_jobs in (None, -1, -2, 5)] == [
        threads,
        threads,
        max(1, threads - 1),
        5,
    ]


@pytest.mark.parametrize(("share", "threads"), [("1", 1), ("3", 3), ("99", 8), ("0", 8), ("", 8), ("²", 8)])
def test_omp_num_threads_holds(control_group, monkeypatch, share, threads):
    monkeypatch.delenv(
        "MALLOC_TRIM_THRESHOLD_", raising=False
    )  # Another test's Dask client may have left it.
    monkeypatch.setenv("OMP_NUM_THREADS", share)
    assert thread_count(None) == threads


@pytest.mark.parametrize(("own_limit", "here"), [([], 8), (["1"], 1)])
def test_a_dask_client_limits_its_workers_and_not_its_own_process(own_limit, here):
    pytest.importorskip("distributed")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("OMP", "MALLOC"))
    }
    command = [sys.executable, "-c", ON_EIGHT_CORES, *own_limit]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout == f"{here} 1\n{here} 1\n", done.stderr
