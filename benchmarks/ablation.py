"""What each of the solver's accelerators and thresholds is worth: a fit's time without it, over with it.

python benchmarks/ablation.py [NAME ...]
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack
from unittest.mock import patch

from sklearn.datasets import make_classification, make_friedman1
from sklearn.preprocessing import scale

from widemargin import SVC, SVR, NuSVC

LONGEST = 6  # A fit that takes this many times as long is stopped.
# Each variant's replacements, in `widemargin.solvers`.
VARIANTS = {
    "no float32": {"smo.state._suits_float32": lambda *_: False},
    "no shrinking": {"smo.state.State.shrink": lambda *_: None},
    "no early unshrinking": {"smo.stopping.UNSHRINK_AT": 1},
    "no Newton steps on the free set": {"smo.subproblem.Subproblem._newton_steps": lambda *_: 1.0},
    "a fixed schedule for them": {"smo.subproblem.Schedule.adapt": lambda *_: None},
    "no momentum": {"smo.momentum.Momentum.push_if_due": lambda *_: 2**62},
    "no over-relaxation": {"smo.working_set.OVER_RELAXATION": 1.0},
    "no coarse start": {"solve.is_tall": lambda *_: False},
    "no compiled batches": {"solve.SMALL_ROWS": 0},
    "no Newton finish": {"smo.stopping.step_budget": lambda *_: math.inf},
    "small violations count": {"smo.state.SEVERITY": 0.0},
    "no larger sets for costly kernels": {"smo.sizes.COSTLY": math.inf},
    "no further solving for costly kernels": {"smo.subproblem.CHEAP_VALUE": math.inf},
    "a quarter of the violators": {"smo.sizes.FEWEST_VIOLATORS": 128, "smo.sizes.VIOLATORS_SHARE": 1 / 64},
    "four times the violators": {"smo.sizes.FEWEST_VIOLATORS": 2048, "smo.sizes.VIOLATORS_SHARE": 1 / 4},
    "a tenth of the working set's goal": {"smo.stopping.GOAL_SHARE": 0.03},
}
COMPILED = "no over-relaxation"  # Its constant is part of compiled code, so it needs a process of its own.


def classes(rows, columns, count=2):
    informative = min(columns // 2, 40)
    X, y = make_classification(
        rows, columns, n_informative=informative, n_classes=count, flip_y=0.05, random_state=0
    )
    return scale(X), y


def workloads():
    X, y = make_friedman1(5000, noise=1, random_state=0)
    return {
        "narrow": (SVC(), classes(25_000, 12)),
        "large C": (SVC(C=300), classes(6000, 10)),
        "ν": (NuSVC(nu=0.3), classes(10_000, 20)),
        "SVR": (SVR(C=10), (scale(X), scale(y))),
        "wide": (SVC(C=10), classes(6000, 300)),
        "linear": (SVC(kernel="linear"), classes(60_000, 20)),
        "logistic": (SVC(loss="logistic", kernel="linear"), classes(8000, 20)),
        "20 classes": (SVC(C=3), classes(6000, 30, 20)),
    }


def seconds(model, data, limit):
    """The least of three, or of as many as end within the limit."""
    times = []
    while len(times) < 3 and not (times and model.fit_status_):
        started = time.perf_counter()
        model.set_params(max_time=limit).fit(*data)
        times.append(time.perf_counter() - started)
    return math.inf if model.fit_status_ else min(times)


def measure(variant, limits):
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for name, value in VARIANTS.get(variant, {}).items():
            stack.enter_context(patch(f"widemargin.solvers.{name}", value))
        return {name: seconds(*workload, limits.get(name)) for name, workload in workloads().items()}


def measure_apart(variant, limits):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "--apart", variant, json.dumps(limits)]
        return json.loads(subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}))


def main(variants):
    whole = measure(None, {})
    limits = {name: LONGEST * value for name, value in whole.items()}
    print("| |", " | ".join(whole), "|\n|---|" + "--:|" * len(whole))
    print("| Seconds, with everything |", " | ".join(f"{value:.2f}" for value in whole.values()), "|")
    for variant in variants:
        times = (measure_apart if variant == COMPILED else measure)(variant, limits)
        ratios = (times[name] / whole[name] for name in whole)
        cells = (f"{ratio:.2f}" if ratio < math.inf else f"> {LONGEST}" for ratio in ratios)
        print(f"| {variant[0].upper()}{variant[1:]} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--apart"]:
        print(json.dumps(measure(sys.argv[2], json.loads(sys.argv[3]))))
    else:
        main(sys.argv[1:] or VARIANTS)
