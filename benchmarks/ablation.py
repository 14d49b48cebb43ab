"""What each of the solver's accelerators and thresholds is worth: a fit's time without it, over with it.

python benchmarks/ablation.py [--data FOLDER] [NAME ...]

It fits the race's workloads, the longest on fewer rows, and three more with a large C or a small cache.
"""

import argparse
import math
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

from race.workloads import Workload, available, load

import widemargin

MOST_REPEATS = 4
NOTABLE, CLEAR = 1.05, 1.5  # A ratio between these, either way, is measured again.
# Each variant's replacements, in `widemargin.solvers` unless they are named in full.
VARIANTS = {
    "no float32": {"smo.state._suits_float32": lambda *_: False},
    "no shrinking": {"smo.state.State.shrink": lambda *_: None},
    "no early unshrinking": {"smo.stopping.UNSHRINK_AT": 1},
    "no Newton steps on the free set": {"smo.subproblem.Subproblem._newton_step": lambda *_: 1.0},
    "a fixed schedule for them": {"smo.subproblem.Schedule.adapt": lambda *_: None},
    "no momentum": {"smo.momentum.Momentum.push_if_due": lambda *_: 2**62},
    "no over-relaxation": {"smo.subproblem.OVER_RELAXATION": 1.0},
    "no compiled batches": {"solve.SMALL_ROWS": 0},
    "no Newton finish": {"smo.stopping.step_budget": lambda *_: math.inf},
    "small violations count": {"smo.state.LEAST_VIOLATION": 0.0},
    "no larger sets for costly kernels": {"smo.sizes.COSTLY": math.inf},
    "no further solving for costly kernels": {"smo.subproblem.CHEAP_VALUE": math.inf},
    "no kernel values kept between rounds": {"smo.row_cache.LEAST_KNOWN": math.inf},
    "no integer products": {"widemargin.gram.grid.LEAST_WIDTH": math.inf},
    "no values shared within a class": {"widemargin.training.class_blocks.FEWEST_PAIRS": math.inf},
    "a quarter of the violators": {"smo.sizes.FEWEST_VIOLATORS": 128, "smo.sizes.VIOLATORS_SHARE": 1 / 64},
    "four times the violators": {"smo.sizes.FEWEST_VIOLATORS": 2048, "smo.sizes.VIOLATORS_SHARE": 1 / 4},
    "a tenth of the working set's goal": {"smo.stopping.GOAL_SHARE": 0.03},
}


MORE = {
    "generated, C = 10⁵": Workload("narrow", "SVC", {"C": 1e5, "gamma": 0.003}, rows=2500),
    "generated logistic": Workload(
        "narrow", "SVC", {"loss": "logistic", "C": 1e6, "gamma": 0.003}, rows=1500
    ),
    "generated wide, small cache": Workload("wide", "SVC", {"C": 10, "cache_size": 50}, rows=4800),
}
MOST_ROWS = {"documents": 4000, "friedman": 6000, "twenty": 6000, "fashion": 4000, "flights": 20_000}


def seconds(variant, model, data):
    with ExitStack() as stack:
        for name, value in VARIANTS.get(variant, {}).items():
            stack.enter_context(
                patch(name if name.startswith("widemargin.") else f"widemargin.solvers.{name}", value)
            )
        started = time.perf_counter()
        model.fit(*data)
    return time.perf_counter() - started


def ratio(variant, model, data):
    """Of the least times. The fits take turns, since a machine's speed drifts."""
    whole = without = math.inf
    for _ in range(MOST_REPEATS):
        whole = min(whole, seconds(None, model, data))
        without = min(without, seconds(variant, model, data))
        if not 1 / NOTABLE > without / whole > 1 / CLEAR and not NOTABLE < without / whole < CLEAR:
            break
    return without / whole


def main(variants, folder):
    problems = {}
    for name, workload in (available(folder) | MORE).items():
        rows = min(workload.rows or math.inf, MOST_ROWS.get(workload.data, 10**6))
        X, y, _ = load(workload._replace(rows=rows), folder)
        problems[name] = getattr(widemargin, workload.estimator)(**workload.parameters), (X, y)
        seconds(None, *problems[name])
    print("| With | Geometric mean | Least | Most |\n|---|--:|---|---|")
    for variant in variants:
        ratios = sorted((ratio(variant, *problem), name) for name, problem in problems.items())
        mean = geometric_mean(value for value, _ in ratios)
        most = "; ".join(f"{value:.2f} ({name})" for value, name in ratios[:-3:-1])
        print(f"| {variant} | {mean:.2f} | {ratios[0][0]:.2f} ({ratios[0][1]}) | {most} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path)
    parser.add_argument("variants", nargs="*", default=VARIANTS)
    arguments = parser.parse_args()
    main(arguments.variants, arguments.data)
