"""Platt's algorithm, one step at a time."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from widemargin.estimators.classifiers import SVC
from widemargin.estimators.inputs import checked_labels, checked_weights
from widemargin.gram.matrix import Matrix, row_count, take_rows
from widemargin.model.expansion import AnyKernel, Model
from widemargin.problem.formulations import HardMargin
from widemargin.solvers.control import Monitor
from widemargin.solvers.platt_dual import dual_objective, kkt_gap, run_verified, start
from widemargin.training.data import TrainingSet


@dataclass(frozen=True, eq=False)
class Step:
    """One step of Platt's algorithm. Row 2 broke its KKT condition, and row 1 was chosen as its partner.

    Attributes
    ----------
    number, sweep : int
        The step's number and its sweep's, both from 1.
    only_free : bool
        Whether this sweep is over the free rows only.
    i1, i2 : int
        The two rows' numbers in X; `pair` is both.
    y1, y2, C1, C2 : float
        Their labels, +1 for the second of the sorted classes, and the sides of their box.
    E1, E2 : float
        Their errors f(x) − y before the step.
    eta, L, H : float
        η = K₁₁ + K₂₂ − 2K₁₂, and the ends of α₂'s segment.
    old_alpha1, old_alpha2, alpha1, alpha2 : float
        Their multipliers before and after.
    b, objective, gap : float
        The bias, the dual objective Ψ and the KKT gap, after the step.
    alpha : array of shape (n_samples,)
        Every row's multiplier after the step.
    """

    number: int
    sweep: int
    only_free: bool
    i1: int
    i2: int
    y1: float
    y2: float
    C1: float
    C2: float
    E1: float
    E2: float
    eta: float
    L: float
    H: float
    old_alpha1: float
    old_alpha2: float
    alpha1: float
    alpha2: float
    b: float
    objective: float
    gap: float
    alpha: np.ndarray = field(repr=False)
    problem: "Problem" = field(repr=False)

    @property
    def pair(self) -> tuple[int, int]:
        return self.i1, self.i2

    @property
    def unclipped(self) -> float:
        """α₂ + y₂(E₁ − E₂)/η, before it is clipped to [L, H]; NaN unless η > 0."""
        return self.old_alpha2 + self.y2 * (self.E1 - self.E2) / self.eta if self.eta > 0 else np.nan

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """f(x) after this step."""
        problem = self.problem
        support = np.flatnonzero(self.alpha)
        vectors = support if isinstance(problem.kernel, str) else take_rows(problem.X, support)
        beta = (problem.y * self.alpha)[None, support]
        model = Model(problem.kernel, vectors, beta, np.array([self.b]), np.array([len(support)]))
        return model.decision_values(*problem.estimator._query(X))[:, 0]

    def __str__(self) -> str:
        return (
            f"step {self.number}: rows {self.i1}, {self.i2}  "
            f"E₁={self.E1:.4g} E₂={self.E2:.4g} η={self.eta:.4g} [L, H]=[{self.L:.4g}, {self.H:.4g}]  "
            f"α₁={self.alpha1:.4g} α₂={self.alpha2:.4g} b={self.b:.4g} Ψ={self.objective:.6g}"
        )


@dataclass(frozen=True, eq=False)
class Problem:
    """What all the steps of a trace share. y is ±1, and C is each row's bound."""

    estimator: SVC
    kernel: AnyKernel
    X: Matrix
    y: np.ndarray
    C: np.ndarray


def trace(
    X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: object
) -> Iterator[Step]:
    """Yield each `Step` that Platt's algorithm takes on two classes. `params` are those of `SVC`.

    They are the steps of `SVC(solver="platt", **params).fit(X, y)`, except that a fit merges repeated rows.

    Examples
    --------
    >>> for step in trace([[0, 0], [2, 0]], [-1, 1], kernel="linear"):
    ...     print(step)
    step 1: rows 1, 0  E₁=-1 E₂=1 η=4 [L, H]=[0, 1]  α₁=0.5 α₂=0.5 b=-1 Ψ=-0.5
    """
    asked = SVC(solver="platt").set_params(**params)
    if asked.solver != "platt":
        raise ValueError(f"trace follows solver='platt' only, not {asked.solver!r}.")
    # A fit of no steps checks the input, and settles the classes, their weights and γ.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        svc = clone(asked).set_params(max_iter=0, verbose=False).fit(X, y, sample_weight)
    if len(svc.classes_) != 2:
        raise ValueError(
            f"trace follows one pair of classes, but y has {len(svc.classes_)}. Pass the rows of two."
        )
    X = svc._query(X)[0]
    classes, codes = checked_labels(svc, y, row_count(X))
    is_in_class = classes[codes] == svc.classes_[:, None]
    weights = checked_weights(sample_weight, len(codes)) * (svc.class_weight_ @ is_in_class)
    C = np.multiply(svc.C, weights, out=np.zeros(len(codes)), where=weights > 0)
    return _steps(Problem(svc, svc.model_.kernel, X, np.where(is_in_class[1], 1.0, -1.0), C), asked)


def _steps(problem: Problem, asked: SVC) -> Iterator[Step]:
    options = asked._options()
    rows = np.flatnonzero(problem.C)
    gram = TrainingSet(problem.X, problem.y, is_opaque=True).gram(problem.kernel, None, options)
    platt = start(gram, rows, problem.y[rows], problem.C[rows], options, threads=1)
    y, C, _, alpha, _ = platt.rows
    tol = float(options.tol) * (HardMargin.tolerance_scale if np.isinf(asked.C) else 1)
    moves = islice(filter(None, run_verified(platt, gram, rows, tol)), options.most_steps)
    with Monitor(options) as monitor:
        for number, move in enumerate(moves, 1):
            yield Step(
                number,
                platt.sweeps,
                platt.only_free,
                **move._replace(i1=int(rows[move.i1]), i2=int(rows[move.i2]))._asdict(),
                y1=float(y[move.i1]),
                y2=float(y[move.i2]),
                C1=float(C[move.i1]),
                C2=float(C[move.i2]),
                b=platt.b,
                objective=dual_objective(platt),
                gap=kkt_gap(platt.rows),
                alpha=np.bincount(rows, alpha, len(problem.y)),
                problem=problem,
            )
            if monitor.is_late():
                return
