"""Time `widemargin` on large CSV files: python benchmarks/tables.py [predict] [classify] [regress]

predict: whole processes on a million rows, against a bare pandas.read_csv. The kernel work is timed apart,
on the prepared matrix, and subtracted. The others: a default fit on 100,000 rows.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import widemargin
from widemargin.formats.table.reader import Table

COMMAND = [sys.executable, "-m", "widemargin.cli.main"]
# A child inherits its parent's peak memory, so a small process starts the one that is measured.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


def made_up(rows):
    """Six numbers, two categories and a date, with a noisy class and a noisy amount that depend on them."""
    rng = np.random.default_rng(0)
    X, shop = rng.normal(size=(rows, 6)), rng.integers(0, 12, rows)
    signal = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + 0.2 * (shop % 3 - 1) + 0.3 * rng.normal(size=rows)
    table = pl.DataFrame({f"x{j}": (X[:, j] * 10.0 ** (j - 2)).round(6 - j) for j in range(6)})
    return table.with_columns(
        pl.when(pl.Series(rng.random(rows) > 0.02)).then("x3").alias("x3"),
        shop="shop " + pl.Series(shop).cast(pl.String),
        colour=rng.choice(["red", "green", "blue"], rows),
        day=np.datetime64("2020-01-01") + rng.integers(0, 1500, rows),
        sold=np.where(signal > 0, "yes", "no"),
        amount=(100 + 20 * signal).round(2),
    )


def process(*command, repeats=3):
    """The least seconds of a whole process, its processor seconds and its peak megabytes."""
    runs = [
        subprocess.check_output([sys.executable, "-c", MEASURE, *command]).split() for _ in range(repeats)
    ]
    seconds, processor, peak = min(tuple(map(float, run)) for run in runs)
    return seconds, processor, peak / (2**20 if sys.platform == "darwin" else 2**10)


def least_seconds(work):
    def once():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(3))


def predict():
    import pandas as pd

    rows = made_up(1_000_000)
    rows.write_csv("million.csv")
    with open("five.csv", "wb") as file:
        for copy in range(5):
            rows.write_csv(file, include_header=copy == 0)
    rows.head(1).write_csv("one.csv")
    model = widemargin.TableSVM(C=10.0, gamma=0.1, drop=["amount"]).fit(rows.head(2000), "sold")
    widemargin.save(model, "model.wm")
    table = Table("million.csv")
    X = model.preparation_.matrix(table.read(), table.spelling)
    kernel = least_seconds(lambda: model.estimator_.predict(X))

    call = least_seconds(lambda: pd.read_csv("million.csv"))
    bare, _, bare_peak = process(sys.executable, "-c", "import pandas; pandas.read_csv('million.csv')")
    start, _, _ = process(*COMMAND, "predict", "model.wm", "one.csv")
    whole, _, peak = process(*COMMAND, "predict", "model.wm", "million.csv")
    _, _, larger_peak = process(*COMMAND, "predict", "model.wm", "five.csv", repeats=1)
    print(f"1,000,000 rows, {Path('million.csv').stat().st_size / 1e6:.0f} MB")
    print(f"pandas.read_csv  {bare:.2f} s as a process, {call:.2f} s for the call; {bare_peak:.0f} MB")
    print(f"predict          {whole:.2f} s, of which {kernel:.2f} s kernel work and {start:.2f} s starting")
    print(f"not kernel work  {(whole - kernel) / bare:.2f} times pandas, process against process")
    print(f"                 {(whole - kernel - start) / call:.2f} times pandas, neither counting its start")
    print(f"peak memory      {peak:.0f} MB; on 5,000,000 rows, {larger_peak:.0f} MB")


def fit(target, other):
    made_up(100_000).write_csv("rows.csv")
    options = ["--target", target, "--drop", other, "--quiet", "-o", "model.wm"]
    seconds, processor, peak = process(*COMMAND, "fit", "rows.csv", *options, repeats=1)
    summary = json.loads(subprocess.check_output([*COMMAND, "info", "model.wm", "--json"]))
    score, value = next(iter(summary["held_out"]["scores"].items()))
    print(f"fit, {summary['task']} on 100,000 rows: {seconds:.0f} s ({processor:.0f} processor seconds)")
    print(f"  {peak:.0f} MB, {summary['support_vectors']:,} support vectors, held-out {score} {value:.3f}")


PARTS = {
    "predict": predict,
    "classify": lambda: fit("sold", "amount"),
    "regress": lambda: fit("amount", "sold"),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for part in sys.argv[1:] or PARTS:
            PARTS[part]()
