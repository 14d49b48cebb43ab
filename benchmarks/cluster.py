"""A fit on two one-thread Dask workers against the local fit on two threads.

python benchmarks/cluster.py speed [ROWS]    the two times, and their objectives
python benchmarks/cluster.py memory          a worker's peak memory, and the client's as rows and columns grow
python benchmarks/cluster.py model           a cost model fitted to three sizes, and its projections
"""

import resource
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, get_worker, wait

from widemargin import SVC
from widemargin.backends.dask.gram import DistributedGram
from widemargin.backends.dask.workers import Shard, Worker, Workers
from widemargin.gram.matrix import FORMULA_COST, SINGLE
from widemargin.gram.tiled import TileGram
from widemargin.solvers.control import Options
from widemargin.solvers.smo.sizes import quotas
from widemargin.solvers.smo.subproblem import Subproblem

COLUMNS, PARTITION = 16, 25_000
# Assumed: 10 Gbit/s, and a round trip in a data centre.
NETWORK_BYTES_A_SECOND, NETWORK_LATENCY = 1.25e9, 5e-4


def label(X):
    """A curved boundary in three of the columns, blurred by a noise that a fourth decides."""
    return X[:, 0] + 0.5 * X[:, 1] * X[:, 2] + 0.2 * np.sin(1e4 * X[:, 3]) > 0


def is_positive(X):
    return X[:, 0] > 0


def two_clouds(X):
    """Far enough apart that support vectors are few, so that any growth of memory is due to the rows."""
    return X + 6 * np.sign(X[:, :1]) * (np.arange(X.shape[1]) < 4)


def collection(rows, columns=COLUMNS, is_easy=False):
    X = da.random.default_rng(0).standard_normal((rows, columns), chunks=(PARTITION, columns))
    X = X.map_blocks(two_clouds, meta=X._meta) if is_easy else X
    X = X.persist()
    y = X.map_blocks(is_positive if is_easy else label, drop_axis=1, dtype=bool).persist()
    wait([X, y])
    return X, y


@contextmanager
def two_workers():
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=quiet
        ) as cluster,
        Client(cluster) as client,
    ):
        SVC().fit(*collection(5000))  # Each process loads its compiled code.
        yield client


def timed(X, y):
    started = time.perf_counter()
    model = SVC(n_jobs=2).fit(X, y)
    return time.perf_counter() - started, model


def best_of_two(X, y):
    return min(timed(X, y), timed(X, y), key=lambda run: run[0])


def speed(rows=400_000):
    with two_workers():
        X, y = collection(int(rows))
        spread, model = best_of_two(X, y)
        X, y = X.compute(), y.compute()
    local, twin = best_of_two(X, y)
    difference = abs(model.convergence_.objective / twin.convergence_.objective - 1)
    print(f"{len(y):,} rows, {len(model.support_):,} support vectors, objectives differ by {difference:.0e}")
    print(f"cluster {spread:.2f} s, local {local:.2f} s, ratio {spread / local:.2f}")


def client_alone(address, rows, columns):
    with Client(address):
        SVC().fit(*collection(5000, is_easy=True))
        X, y = collection(int(rows), int(columns), is_easy=True)
        before = peak_bytes()
        model = SVC().fit(X, y)
        grown = peak_bytes() - before
    print(
        f"{X.shape[0]:>9,} x {X.shape[1]:<3} ({X.nbytes / 1e6:4.0f} MB), {len(model.support_):>5,} support "
        f"vectors: the peak grows by {grown / 1e6:.0f} MB, {grown / 8 / X.shape[0]:.1f} numbers a row"
    )


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def memory():
    with two_workers() as client:
        for shape in (400_000, 16), (400_000, 128), (1_600_000, 16):
            command = [sys.executable, __file__, "client_alone", client.scheduler.address, *map(str, shape)]
            subprocess.run(command, check=True)
    with two_workers() as client:
        before = client.run(peak_bytes)
        X, y = collection(1_600_000, 128, is_easy=True)
        SVC().fit(X, y)
        grown = max(peak - before[worker] for worker, peak in client.run(peak_bytes).items())
        print(
            f"A worker's peak grows by {grown / (X.nbytes / 2):.2f} times its {X.nbytes / 2e6:.0f} MB of rows"
        )


def tally(owner, name, counts, amounts=lambda *_: {}):
    """From now on, count a method's calls, its seconds, and whatever `amounts` makes of its arguments."""
    method = getattr(owner, name)

    def counted(*arguments, **options):
        started = time.perf_counter()
        result = method(*arguments, **options)
        counts.update({name: 1, f"{name} seconds": time.perf_counter() - started} | amounts(*arguments))
        return result

    setattr(owner, name, counted)


def count_kernel_values():
    counts = get_worker().counts = Counter()
    tally(Shard, "call", counts)
    tally(TileGram, "matvec", counts, lambda _, lefts, rights, *rest: {"values": len(lefts) * len(rights)})


def take_counts(dask_worker):
    counts = dask_worker.counts.copy()
    dask_worker.counts.clear()
    return counts


def model():
    runs, counts = [], Counter()
    with two_workers() as client:
        wait([client.submit(count_kernel_values, workers=[w], pure=False) for w in client.nthreads()])
        tally(Worker, "send", counts, lambda _, method, own, common: {"bytes": len(common)})
        tally(Workers, "ask", counts)
        tally(Subproblem, "solve", counts)
        tally(DistributedGram, "restricted", counts)  # Once in a round.
        for rows in 200_000, 400_000, 800_000:
            counts.clear()
            seconds, fitted = timed(*collection(rows))
            own = sum(client.run(take_counts).values(), counts.copy())
            runs.append(dict(own, rows=rows, support=len(fitted.support_), seconds=seconds))
    project({name: np.array([run[name] for run in runs]) for name in runs[-1]})


@np.vectorize
def violators(rows):
    """In a working set."""
    return quotas(rows, 0, FORMULA_COST + COLUMNS, SINGLE, Options())[0]


def project(runs):
    """Each constant is a ratio of totals over the runs."""
    n, S, rounds, seconds = runs["rows"], runs["support"], runs["restricted"], runs["seconds"]
    total = {name: values.sum() for name, values in runs.items()}
    passes, value = total["values"] / (n @ S), total["matvec seconds"] / total["values"]
    growth = rounds.sum() / (S / violators(n)).sum()
    smo = total["solve seconds"] / S.sum()
    sweep = (seconds.sum() - total["ask seconds"] - total["solve seconds"]) / (n @ rounds)
    calls, message = total["ask"] / rounds.sum(), total["bytes"] / rounds.sum() / 2
    call = (total["ask seconds"] - total["matvec seconds"] / 2) / total["send"]
    print(f"{passes:.2f} n S values at {value * 1e9:.2f} ns; {growth:.1f} S/q rounds")
    print(f"SMO: {smo * 1e6:.0f} µs a support vector; a sweep: {sweep * 1e9:.0f} ns a row")
    print(f"for each worker: {calls:.1f} calls of {call * 1e3:.1f} ms, and {message / 1e3:.0f} kB")

    def predicted(n, S, workers, threads=1, is_remote=False):
        network = calls * NETWORK_LATENCY + (workers * message + 8 * n) / NETWORK_BYTES_A_SECOND
        a_round = sweep * n + workers * calls * call + is_remote * network
        count = growth * S / violators(n)
        return count, passes * n * S * value / workers / threads, smo * S + count * a_round

    for k in range(len(n)):
        modelled = sum(predicted(n[k], S[k], 2)[1:])
        print(f"n {n[k]:,}, S {S[k]:,}, {rounds[k]} rounds: {seconds[k]:.1f} s, modelled {modelled:.1f} s")
    print(f"Projection, with 8 threads a worker and {S[-1] / n[-1]:.0%} of the rows as support vectors:")
    for rows in 1e7, 1e8:
        for workers in 10, 100:
            count, *parts = predicted(rows, rows * S[-1] / n[-1], workers, 8, True)
            minutes = f"kernel {parts[0] / 60:.1f}, client {parts[1] / 60:.1f}, in all {sum(parts) / 60:.1f}"
            print(f"{rows:,.0f} rows, {workers} workers, {count:,.0f} rounds; minutes: {minutes}")


if __name__ == "__main__":
    {"speed": speed, "memory": memory, "model": model, "client_alone": client_alone}[sys.argv[1]](
        *sys.argv[2:]
    )
