"""Generated LIBSVM files, and ways to run our commands and LIBSVM's on them."""

import shutil
import signal
import subprocess
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

needs_libsvm = pytest.mark.skipif(not shutil.which("svm-train"), reason="needs LIBSVM's commands on the path")


def libsvm(command, *arguments):
    """What one of LIBSVM's commands prints."""
    return subprocess.run([command, *map(str, arguments)], capture_output=True, text=True, check=True).stdout


def libsvm_library():
    return pytest.importorskip("libsvm.svmutil", reason="needs the package libsvm-official")


def write_data(path, X, y, first_index=1):
    def entries(row):
        return "".join(f" {index}:{value:.6g}" for index, value in enumerate(row, first_index) if value)

    path.write_text("".join(f"{label:.10g}{entries(row)}\n" for label, row in zip(y, X, strict=True)))
    return path


def problem(labels=None, n=90, seed=0):
    """Overlapping classes with these labels, first seen in this order, or else a regression."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    classes = np.arange(n) % len(labels or [0])
    angles = 2 * np.pi * classes / len(labels or [0])
    X[:, :3] += np.column_stack([2 * np.cos(angles), 2 * np.sin(angles), np.ones(n)])
    X = X.round(3) * (rng.random(X.shape) < 0.9)
    return X, np.take(labels, classes) if labels else (
        np.sin(X[:, 0]) + X[:, 1] + rng.normal(0, 0.2, n)
    ).round(3)


@contextmanager
def capped(megabytes):
    """Fails the block if it allocates more than this at once, or hangs: a minute of processor time."""

    def hang(*_):
        pytest.fail("the block seems to hang")

    has_timer = hasattr(signal, "setitimer")
    if has_timer:
        signal.signal(signal.SIGPROF, hang)
        signal.setitimer(signal.ITIMER_PROF, 60)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 2**20
    finally:
        tracemalloc.stop()
        if has_timer:
            signal.setitimer(signal.ITIMER_PROF, 0)


def mutations(original, count, seed, pieces):
    """Copies of some bytes, each with a few random cuts, insertions, repeats or flipped bits."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        data = bytearray(original)
        for _ in range(rng.integers(1, 4)):
            at, size = rng.integers(len(data) + 1), rng.integers(1, 6)
            match rng.integers(6):
                case 0:
                    del data[at : at + size]
                case 1 | 2:
                    data[at:at] = pieces[rng.integers(len(pieces))]
                case 3:
                    data[at : at + size] = pieces[rng.integers(len(pieces))]
                case 4:
                    data[at:at] = data[at : at + 4 * size]
                case 5:
                    data[at : at + 1] = [byte ^ 1 << rng.integers(8) for byte in data[at : at + 1]]
        yield bytes(data[: rng.integers(len(data) + 1)] if rng.random() < 0.1 else data)


TEXT_PIECES = [
    *(bytes([byte]) for byte in b" \t\n\r::#-+.e,019_\0\x1c\x85\xff"),
    *b"nan inf 1e999 1e-320 0x1p3 2000000000 99999999999999999999 -1 qid: SV \xc2\xa0 \xd9\xa1".split(),
]
