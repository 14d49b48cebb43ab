"""From the problems' solutions to one model over the caller's own rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin.dual import COST, MINUS, PLUS, ROOM, Coefficients, Dual, Reason, Solution, beta_of
from widemargin.formulations import Formulation, HardMargin
from widemargin.gram.matrix import row_count, take_rows
from widemargin.losses import HINGE
from widemargin.model import AnyKernel, Model
from widemargin.multiclass import coefficient_row
from widemargin.problems import Problems, TrainingSet, spans

ENTRIES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Convergence:
    """How a fit ended.

    objective: the dual objective, as LIBSVM prints it, summed over class pairs.
    gap: the worst KKT gap.
    reason: "optimal", or what stopped the fit short: "max_iter", "max_time", "precision" or "no_margin".
    """

    objective: float
    gap: float
    reason: str

    def shortfall(self, tol: float) -> str | None:
        """What to tell the user, unless the fit is at the optimum."""
        cause = {
            "max_iter": "it reached max_iter. Raise that limit, or scale the columns",
            "max_time": "it reached max_time. Raise that limit, or scale the columns",
            "precision": "float64 cannot resolve less with kernel values and coefficients this large. "
            "Scale the columns, or lower C, gamma or degree",
            "no_margin": "at this nu the classes overlap so much that the margin is zero, as far as float64 "
            "can tell, and the model means little. Raise nu",
        }.get(self.reason)
        return cause and f"Solver terminated early, with a KKT gap of {self.gap:.3g} (tol={tol:g}): {cause}."


class Fit(NamedTuple):
    model: Model
    support: np.ndarray  # The caller's row number for each support vector.
    convergence: Convergence
    outcomes: np.ndarray  # For each problem, before any rescaling.


def nonzero_coefficients(some: slice, members: np.ndarray, dual: Dual, solution: Solution) -> Coefficients:
    beta = beta_of(solution.multipliers)
    found = np.flatnonzero(beta != 0)
    own = solution.multipliers[found, np.where(beta[found] > 0, PLUS, MINUS)]
    bound = np.where((dual.rules.loss == HINGE) & (own[:, ROOM] < np.inf), own[:, COST], np.nan)
    problem = some.start + np.searchsorted(dual.edges, found, "right") - 1
    return Coefficients(problem, members[found], beta[found], bound)


def _share_among_copies(data: TrainingSet, merged: Coefficients) -> Coefficients:
    """The same by the caller's rows. Bounded copies fill up in turn, for the fewest support vectors."""
    by_row = merged._replace(member=data.rows[merged.member])
    if len(data.rows) == len(data.copies.order):
        return by_row
    counts = np.diff(data.copies.edges)[merged.member]
    alone, merged, counts = by_row.taken(counts == 1), merged.taken(counts > 1), counts[counts > 1]
    rows = data.copies.order[spans(data.copies.edges[merged.member], counts)]
    problem, member, beta, bound = merged.taken(np.repeat(np.arange(len(counts)), counts))
    weights, totals = data.row_weights[rows], data.weights[member]
    shares = weights / totals
    before = np.cumsum(shares) - shares
    before -= np.repeat(before[np.cumsum(counts) - counts], counts)
    filled = np.where(abs(beta) == bound, 1, np.clip((abs(beta) / bound - before) / shares, 0, 1))
    beta = np.where(np.isnan(bound), beta * shares, np.copysign(filled * (bound / totals) * weights, beta))
    return Coefficients.joined([alone, Coefficients(problem, rows, beta, bound).taken(beta != 0)])


def assemble(
    formulation: Formulation,
    kernel: AnyKernel,
    problems: Problems,
    outcomes: np.ndarray,
    merged: Coefficients,
) -> Fit:
    """Lay the problems' solutions out as one model over the caller's own rows."""
    data, classes, n = problems.data, len(problems.counts), row_count(problems.data.X)
    margins, label = formulation.margins(outcomes), np.full(n, classes, np.min_scalar_type(classes))
    pieces = []
    for first in range(0, len(merged.beta), ENTRIES_AT_ONCE):
        problem, rows, beta, _ = _share_among_copies(
            data, merged.taken(slice(first, first + ENTRIES_AT_ONCE))
        )
        own = row = np.zeros(len(rows), np.intp)
        if problems.is_classification:
            positive, negative = problems.first[problem], problems.second[problem]
            own = np.where(beta > 0, positive, negative)
            row = coefficient_row(own, positive + negative - own)
        label[rows] = own
        pieces.append((row.astype(label.dtype), rows.astype(np.min_scalar_type(n)), beta / margins[problem]))
    support = np.flatnonzero(label < classes)
    support = support[np.argsort(label[support], kind="stable")]
    column, coefficients = np.empty(n, np.intp), np.zeros((max(1, classes - 1), len(support)))
    column[support] = np.arange(len(support))
    for row, rows, beta in pieces:
        coefficients[row, column[rows]] = beta

    vectors = support if isinstance(kernel, str) else take_rows(data.X, support)
    biases = (outcomes["plus_level"] + outcomes["minus_level"]) / 2 / margins
    model = Model(kernel, vectors, coefficients, biases, np.bincount(label[support], minlength=classes))
    gap = (
        outcomes["gap"] / (margins if isinstance(formulation, HardMargin) else np.minimum(1, margins))
    ).max()
    reason = Reason(outcomes["reason"].max()).name.lower()
    return Fit(
        model,
        support,
        Convergence(float(formulation.objectives(outcomes).sum()), float(gap), reason),
        outcomes,
    )
