"""Platt's solver beside the default one, and both beside the support-vector counts of Platt's paper (1998).

    python benchmarks/platt.py [--adult a9a] [--web w8a] [--kernel linear|rbf] [--solver block|platt]

The files are those of the LIBSVM data collection. Without any, it compares the solvers on random problems.
Times are processor seconds on one thread.
"""

import argparse
import time

import numpy as np
from sklearn.datasets import load_svmlight_file, make_classification

from widemargin import SVC

# (data, kernel): C, and the paper's free and bound support vectors. Its σ² = 10 is γ = 0.05.
PAPER = {
    ("adult", "linear"): (0.05, 149, 11_558),
    ("adult", "rbf"): (1, 1_011, 10_663),
    ("web", "linear"): (1, 315, 1_408),
    ("web", "rbf"): (5, 3_720, 764),
}
SOLVERS = ["block", "platt"]


def agreement(problems=60):
    rng, worst = np.random.default_rng(0), 0
    for seed in range(problems):
        X, y = make_classification(
            rng.integers(20, 300), 8, n_informative=4, n_classes=2 + seed % 3, random_state=seed
        )
        params = {"kernel": rng.choice(["linear", "poly", "rbf", "laplacian"]), "C": 10 ** rng.uniform(-2, 1)}
        block, platt = (SVC(solver=solver, **params).fit(X, y).convergence_.objective for solver in SOLVERS)
        worst = max(worst, abs(platt / block - 1))
    print(f"{problems} random problems: the objectives differ by at most {worst:.1e}, relative")


def paper(name, path, kernels, solvers, cache_size):
    X, y = load_svmlight_file(path)
    for kernel in kernels:
        C, *counts = PAPER[name, kernel]
        print(f"{name}, {kernel}: the paper has {counts[0]:,} free and {counts[1]:,} bound")
        for solver in solvers:
            model = SVC(kernel=kernel, C=C, gamma=0.05, solver=solver, cache_size=cache_size, n_jobs=1)
            every = 10 if solver == "block" else 200
            model.fit(X[::every], y[::every])  # Loads the compiled code.
            started = time.process_time()
            alpha = abs(model.fit(X, y).dual_coef_.toarray())
            seconds, bound = time.process_time() - started, np.isclose(alpha, C, rtol=1e-9, atol=0).sum()
            print(
                f"  {solver}: {alpha.size - bound:,} free and {bound:,} bound, {model.n_iter_[0]:,} steps, "
                f"{seconds:.2f} s, {model.convergence_}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--adult")
    parser.add_argument("--web")
    parser.add_argument("--kernel", nargs="+", default=["linear", "rbf"])
    parser.add_argument("--solver", nargs="+", default=SOLVERS)
    parser.add_argument("--cache-size", type=float, default=200)
    given = parser.parse_args()
    if not (files := {name: path for name in ("adult", "web") if (path := getattr(given, name))}):
        agreement()
    for name, path in files.items():
        paper(name, path, given.kernel, given.solver, given.cache_size)
