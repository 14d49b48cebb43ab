"""From the problems' solutions to one model over the caller's own rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin.gram.matrix import row_count, take_rows
from widemargin.kernels import Linear
from widemargin.model.expansion import Model
from widemargin.model.linear import with_weights
from widemargin.model.multiclass import coefficient_row
from widemargin.model.probabilities import Odds
from widemargin.problem.dual import STOPPED_SHORT, Coefficients, Reason
from widemargin.runtime.compiler import compiled
from widemargin.training.data import TrainingSet
from widemargin.training.job import Job
from widemargin.training.problems import spans
from widemargin.training.solved import Solved

ENTRIES_AT_ONCE = 2**18
USELESS_GAP = 0.995  # A larger duality gap would be printed as 100%.


@dataclass(frozen=True)
class Convergence:
    """How a fit ended.

    Attributes
    ----------
    objective : float
        The dual objective, as LIBSVM prints it, summed over class pairs.
    gap : float
        The worst KKT gap. In LinearSVC and LinearSVR, the worst duality gap, as a share of its objective.
    reason : str
        "optimal", or what stopped the fit short: "max_iter", "max_time", "precision" or "no_margin".
    duality_gap : float or None
        If the fit stopped short, the most that the optimum can gain, as a share of the model's own
        objective: 0.05 is within 5%, and 1 is no bound at all. Otherwise None.
    """

    objective: float
    gap: float
    reason: str
    duality_gap: float | None = None

    def distance(self) -> str:
        """How far from optimal a fit is that stopped short."""
        gap = f"The KKT gap is {self.gap:.3g}"
        if self.duality_gap is None or self.duality_gap > USELESS_GAP:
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
        alpha = alphas[row]
        left, lost = alpha, 0.0
        largest = offsets[row]
        rate = (bounds[row] if alpha < bounds[row] else alpha) / totals[row]
        for copy in range(offsets[row], offsets[row + 1]):
            if alpha < bounds[row] and left < rate * out[copy]:
                out[copy] = left if left > 1e-15 * alpha else 0.0
            else:
                out[copy] *= rate
            # Thousands of copies must still add up to α, so what each subtraction loses is kept (Kahan).
            rest = left - out[copy]
            left, lost = rest, lost + ((left - rest) - out[copy])
            largest = copy if out[copy] > out[largest] else largest
        out[largest] += left + lost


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


def _lay_out(job: Job, outcomes: np.ndarray, merged: Coefficients) -> tuple[Model, np.ndarray]:
    """One model over the caller's own rows, and its support vectors' numbers."""
    merged, biases = job.functions(outcomes, merged)
    data = job.problems.data
    classes = len(job.problems.counts)
    n = row_count(data.X)
    label = np.full(n, classes, np.min_scalar_type(classes))  # Each support vector's class.
    class_sums = job.problems.classes.sum(axis=1)
    pieces = []
    for first in range(0, len(merged.beta), ENTRIES_AT_ONCE):
        some = merged.taken(slice(first, first + ENTRIES_AT_ONCE))
        problem, rows, beta, _ = _share_among_duplicates(data, some)
        own = data.row_labels[rows] if classes > 1 else np.zeros(len(rows), np.intp)
        row = coefficient_row(own, class_sums[problem] - own)
        label[rows] = own
        pieces.append((row.astype(label.dtype), rows.astype(np.min_scalar_type(n)), beta))
    support = np.flatnonzero(label < classes)
    support = support[np.argsort(label[support], kind="stable")]
    column = np.empty(n, np.intp)
    column[support] = np.arange(len(support))
    coefficients = np.zeros((max(1, classes - 1), len(support)))
    for row, rows, beta in pieces:
        coefficients[row, column[rows]] = beta
    vectors = support if isinstance(job.kernel, str) else take_rows(data.X, support)
    counts = np.bincount(label[support], minlength=classes)
    return Model(job.kernel, vectors, coefficients, biases, counts), support


def possible_gain(primal: np.ndarray, dual: np.ndarray) -> float:
    """The duality gap that users are told: P − D over all these problems, as a share of P, and at most 1."""
    share = abs((primal - dual).sum()) / (np.maximum(abs(primal), abs(dual)).sum() + 1e-300)
    return float(share) if share < 1 else 1.0


def _convergence(job: Job, outcomes: np.ndarray) -> Convergence:
    reason = Reason(outcomes["reason"].max())
    duality_gap = None
    if reason in STOPPED_SHORT:
        lowest = -outcomes["objective"]  # No model's primal objective is below this.
        primal = np.where(outcomes["primal"] == 0, lowest, outcomes["primal"])
        duality_gap = possible_gain(primal, lowest)
    objective = float(job.formulation.objectives(outcomes).sum())
    gap = float(job.formulation.gaps(outcomes, job.options.tol).max())
    return Convergence(objective, gap, reason.name.lower(), duality_gap)


def assemble(job: Job, solved: Solved) -> Fit:
    """The fit that these solutions make."""
    outcomes, merged, latest, *_ = solved
    model, support = _lay_out(job, outcomes, merged)
    if isinstance(job.kernel, Linear):
        data = job.problems.data
        entries = merged.problem, data.rows[merged.member], merged.beta
        model = with_weights(
            model, data.X, entries, job.origin, job.formulation.margins(outcomes), dict(solved.weights)
        )
    if job.origin is not None:
        model.biases[:] -= model.primal_weights() @ job.origin
    resumable = latest and _lay_out(job, outcomes, latest)
    return Fit(model, support, _convergence(job, outcomes), outcomes, resumable)
