"""From the problems' solutions to one model over the caller's own rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin.gram.matrix import row_count, take_rows
from widemargin.kernels import Linear
from widemargin.model.expansion import AnyKernel, Model
from widemargin.model.linear import with_weights
from widemargin.model.multiclass import coefficient_row
from widemargin.model.probabilities import Odds
from widemargin.problem.dual import (
    STOPPED_SHORT,
    Coefficients,
    Reason,
)
from widemargin.problem.formulations import Formulation
from widemargin.runtime.compiler import compiled
from widemargin.training.data import TrainingSet
from widemargin.training.problems import Problems, spans
from widemargin.training.solved import Solved

ENTRIES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Convergence:
    """How a fit ended.

    objective: the dual objective, as LIBSVM prints it, summed over class pairs.
    gap: the worst KKT gap.
    reason: "optimal", or what stopped the fit short: "max_iter", "max_time", "precision" or "no_margin".
    duality_gap: if the fit stopped short, the most that the optimum can gain, as a share of the model's own
        objective: 0.05 is within 5%, and 1 is no bound at all. Otherwise None.
    """

    objective: float
    gap: float
    reason: str
    duality_gap: float | None = None

    def distance(self) -> str:
        """How far from optimal a fit is that stopped short."""
        gap = f"The KKT gap is {self.gap:.3g}"
        if self.duality_gap is None or self.duality_gap > 0.995:
            return f"{gap}, and the model may be far from the optimum."
        return (
            f"{gap}, and the optimum's objective is at most {100 * self.duality_gap:.2g}% below this model's."
        )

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
        return cause and f"Solver terminated early (tol={tol:g}): {cause}. {self.distance()}"


class Fit(NamedTuple):
    model: Model
    support: np.ndarray  # The caller's row number for each support vector.
    convergence: Convergence
    outcomes: np.ndarray  # For each problem, before any rescaling.
    # For a warm start: the model at which the solver stopped, and its support, if an earlier one was better.
    latest: tuple[Model, np.ndarray] | None = None
    odds: Odds | None = None
    laplace_scale: float | None = None  # Of a regression's held-out residuals.


@compiled
def _deal(
    alphas: np.ndarray, bounds: np.ndarray, totals: np.ndarray, offsets: np.ndarray, out: np.ndarray
) -> None:
    """Replace the weights of each row's duplicates in `out` by their parts of its α.

    Below a bound, they fill up in turn, for the fewest support vectors. Otherwise they share by weight. The
    largest part takes what rounding leaves over, since the sum is what the solver verified.
    """
    for row in range(len(alphas)):
        alpha, dealt, largest = alphas[row], 0.0, offsets[row]
        rate = (bounds[row] if alpha < bounds[row] else alpha) / totals[row]
        for copy in range(offsets[row], offsets[row + 1]):
            left = alpha - dealt
            if alpha < bounds[row] and left < rate * out[copy]:
                out[copy] = left if left > 1e-15 * alpha else 0.0
            else:
                out[copy] *= rate
            dealt += out[copy]
            largest = copy if out[copy] > out[largest] else largest
        out[largest] += alpha - dealt


def _share_among_duplicates(data: TrainingSet, merged: Coefficients) -> Coefficients:
    """The same by the caller's rows."""
    if len(data.rows) == len(data.duplicates.order):
        return merged._replace(member=data.rows[merged.member])
    counts = np.diff(data.duplicates.offsets)[merged.member]
    rows = data.duplicates.order[spans(data.duplicates.offsets[merged.member], counts)]
    alphas = data.row_weights[rows].astype(float, copy=False)
    _deal(abs(merged.beta), merged.bound, data.weights[merged.member], np.append(0, counts.cumsum()), alphas)
    each = merged.taken(np.repeat(np.arange(len(counts)), counts))
    return each._replace(member=rows, beta=np.copysign(alphas, each.beta)).taken(alphas != 0)


def _lay_out(
    kernel: AnyKernel, problems: Problems, merged: Coefficients, margins: np.ndarray, biases: np.ndarray
) -> tuple[Model, np.ndarray]:
    """One model over the caller's own rows, and its support vectors' numbers."""
    data, classes, n = problems.data, len(problems.counts), row_count(problems.data.X)
    label, pieces = np.full(n, classes, np.min_scalar_type(classes)), []
    for first in range(0, len(merged.beta), ENTRIES_AT_ONCE):
        problem, rows, beta, _ = _share_among_duplicates(
            data, merged.taken(slice(first, first + ENTRIES_AT_ONCE))
        )
        own = row = np.zeros(len(rows), np.intp)
        if problems.is_classification:
            own = data.row_labels[rows]
            row = coefficient_row(own, problems.first[problem] + problems.second[problem] - own)
        label[rows] = own
        pieces.append((row.astype(label.dtype), rows.astype(np.min_scalar_type(n)), beta / margins[problem]))
    support = np.flatnonzero(label < classes)
    support = support[np.argsort(label[support], kind="stable")]
    column, coefficients = np.empty(n, np.intp), np.zeros((max(1, classes - 1), len(support)))
    column[support] = np.arange(len(support))
    for row, rows, beta in pieces:
        coefficients[row, column[rows]] = beta
    vectors = support if isinstance(kernel, str) else take_rows(data.X, support)
    counts = np.bincount(label[support], minlength=classes)
    return Model(kernel, vectors, coefficients, biases, counts), support


def _convergence(formulation: Formulation, outcomes: np.ndarray, tol: float) -> Convergence:
    reason, gaps = Reason(outcomes["reason"].max()), formulation.gaps(outcomes, tol)
    duality_gap = None
    if reason in STOPPED_SHORT:
        lowest = -outcomes["objective"]  # No model's primal objective is below this.
        primal = np.where(outcomes["primal"] == 0, lowest, outcomes["primal"])
        share = (primal - lowest).sum() / (np.maximum(abs(primal), abs(lowest)).sum() + 1e-300)
        duality_gap = float(abs(share)) if abs(share) < 1 else 1.0
    objective = float(formulation.objectives(outcomes).sum())
    return Convergence(objective, float(gaps.max()), reason.name.lower(), duality_gap)


def assemble(
    formulation: Formulation,
    kernel: AnyKernel,
    problems: Problems,
    solved: Solved,
    tol: float,
    origin: np.ndarray | None,
) -> Fit:
    """The fit that these solutions make. `origin` is what was taken off a linear model's rows."""
    (outcomes, merged, latest, _), data = solved, problems.data
    margins, biases = formulation.margins(outcomes), formulation.biases(outcomes, tol)
    model, support = _lay_out(kernel, problems, merged, margins, biases)
    if isinstance(kernel, Linear):
        entries = merged.problem, data.rows[merged.member], merged.beta
        model = with_weights(model, data.X, entries, origin, margins)
    if origin is not None:
        model.biases[:] -= model.primal_weights() @ origin
    resumable = latest and _lay_out(kernel, problems, latest, margins, biases)
    return Fit(model, support, _convergence(formulation, outcomes, tol), outcomes, resumable)
