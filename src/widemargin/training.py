"""From rows and labels to a fitted `Model`, with no scikit-learn."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from widemargin.checkpoint import LocalCheckpoint
from widemargin.copies import find_copies, survey
from widemargin.cuda import SPARSE_COSTS, placed
from widemargin.dual import COST, MINUS, OUTCOME, PLUS, ROOM, Coefficients, Dual, Reason, Solution, beta_of
from widemargin.formulations import Examples, Formulation, HardMargin, OneClass
from widemargin.gram.matrix import (
    FunctionGram,
    Gram,
    StoredGram,
    call_kernel,
    kernel_gram,
    row_count,
    take_rows,
)
from widemargin.kernels import Kernel, Linear
from widemargin.losses import HINGE
from widemargin.model import AnyKernel, Model
from widemargin.multiclass import class_pairs, coefficient_row
from widemargin.origin import far_origin, moved
from widemargin.runtime.threads import parallel_map, thread_count
from widemargin.solvers.control import Options, Watch
from widemargin.solvers.solve import SMALL_WORK, RemoteGram, is_small, solve

BATCH_VARIABLES, REMOTE_BATCH_VARIABLES = 2**14, 2**22
ENTRIES_AT_ONCE = 2**18
MOST_CLASSES = 4096  # Eight million pairs, and 32 kB of coefficients for each support vector.


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges from each start, of these lengths, end to end."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - ends + lengths, lengths) + np.arange(lengths.sum())


def _refuse_asymmetry(K: np.ndarray) -> None:
    """Kv and Kᵀv differ most in the least symmetric row, and cost far less than a transpose."""
    v = np.sin(np.arange(1, len(K) + 1))
    i = abs(K @ v - v @ K).argmax()
    j = abs(K[i] - K[:, i]).argmax()
    if abs(K[i, j] - K[j, i]) > 1e-4 * abs(K[i]).max():  # A matrix from float32 is symmetric enough.
        raise ValueError(
            f"The kernel matrix must be symmetric, but K[{i}, {j}] is {K[i, j]:.6g} and K[{j}, {i}] is "
            f"{K[j, i]:.6g}. If its rows and columns are in the same order, use (K + K.T) / 2."
        )


class TrainingSet:
    """The distinct rows that have any weight, sorted by class, each with the weight of all its copies.

    X is a C-ordered float64 array or a canonical float64 CSR matrix, and finite. With `is_opaque` it is only
    what a precomputed or a user's kernel reads. y holds class numbers from 0, or float targets.
    """

    def __init__(
        self,
        X: Any,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        is_opaque: bool = False,
        threads: int = 1,
    ) -> None:
        self.X, self.row_weights = X, np.ones(len(y)) if weights is None else weights
        self.survey = None if is_opaque else survey(X, threads)
        self.copies = find_copies(self.survey, y, np.flatnonzero(self.row_weights > 0))
        self.rows, self.weights = self.copies.firsts, self.copies.totals(self.row_weights)
        self.y, self.row_labels = y[self.rows], y

    def scale_gamma(self) -> float:
        """1/(columns × variance of all values), each row counted by its weight."""
        assert self.survey is not None
        shares, means = self.weights / self.weights.sum(), self.survey.means[self.rows]
        between = self.X.shape[1] * (means - (shares * means).sum()) ** 2
        spread = float((shares * (self.survey.deviations[self.rows] + between)).sum())
        return 1 / spread if spread > 1e-30 * abs(means).max() ** 2 else 1.0

    def gram(self, kernel: AnyKernel, options: Options) -> Gram:
        if isinstance(kernel, Kernel):
            gram: Gram = kernel_gram(kernel.terms(), self.X, SPARSE_COSTS[options.device])
        elif not callable(kernel):
            gram = StoredGram(self.X)
        elif 8 * row_count(self.X) ** 2 <= options.cache_bytes / 2:
            gram = StoredGram(call_kernel(kernel, self.X, self.X))
        else:
            gram = FunctionGram(kernel, self.X)
        if isinstance(gram, StoredGram):
            _refuse_asymmetry(gram.matrix)
        if not gram.sizes()[self.rows].max() < 1e60:
            raise ValueError(
                "The kernel's values are too large for float64, so the dual coefficients or intercepts are "
                "not finite. Scale the columns, or lower gamma or degree."
            )
        return gram


class RemoteSet(TrainingSet, ABC):
    """A training set whose rows are on a cluster. It trains there."""

    @abstractmethod
    def train(
        self,
        formulation: Formulation,
        kernel: AnyKernel,
        options: Options,
        class_weights: np.ndarray | None,
        start: Any,
        seed: int | None = None,
    ) -> tuple["Fit", Any]:
        """As `train`. With a seed, it also gives `train_calibrated`'s sigmoids."""

    @abstractmethod
    def start_from(self, model: Model, support: np.ndarray) -> Any:
        """A `start` for `train`, from an earlier model."""


class Problems:
    """The problems of one fit: one for each pair of classes, or else just one."""

    def __init__(
        self, data: TrainingSet, is_classification: bool, class_weights: np.ndarray | None = None
    ) -> None:
        self.data, self.is_classification, self.weights = data, is_classification, data.weights
        self.counts = np.bincount(data.y) if is_classification else np.array([len(data.y)])
        self.starts, self.sizes = np.cumsum(self.counts) - self.counts, self.counts
        if len(self.counts) > MOST_CLASSES:
            raise ValueError(
                f"There are {len(self.counts):,} classes, and the limit is {MOST_CLASSES:,}: each pair "
                "needs a model. If the labels are quantities, use regression."
            )
        if is_classification:
            self.first, self.second = class_pairs(len(self.counts))
            self.sizes = self.counts[self.first] + self.counts[self.second]
            if class_weights is not None:
                self.weights = data.weights * class_weights[data.y]

    def examples(self, some: slice) -> tuple[np.ndarray, Examples]:
        """These problems' variables, as numbers of distinct rows, and the problems themselves."""
        edges = np.append(0, np.cumsum(self.sizes[some]))
        if not self.is_classification:
            return np.arange(edges[1]), Examples(
                self.data.rows, self.data.y.astype(float), self.weights, edges
            )
        classes = np.column_stack([self.first[some], self.second[some]]).ravel()
        members = spans(self.starts[classes], self.counts[classes])
        y = np.repeat(1.0 - 2 * (np.arange(len(classes)) % 2), self.counts[classes])
        return members, Examples(self.data.rows[members], y, self.weights[members], edges)

    def batches(self, gram: Gram, options: Options) -> list[slice]:
        """Runs of problems that are solved by one call: a large one alone, small ones a moment's worth."""
        if len(self.sizes) == 1:
            return [slice(0, 1)]
        load = np.maximum(self.sizes / BATCH_VARIABLES, self.sizes**2.0 * gram.cost / SMALL_WORK)
        halved = replace(options, cache_size=options.cache_size / 2)
        distinct, which = np.unique(self.sizes, return_inverse=True)
        is_large = ~np.array([is_small(gram, size, halved) for size in distinct.tolist()])[which]
        load = load + 2 * (is_large | np.roll(is_large, 1))
        if isinstance(gram, RemoteGram):  # It solves many at once.
            load = self.sizes / REMOTE_BATCH_VARIABLES
        batch = np.cumsum(load).astype(np.intp)
        edges = [0, *(np.flatnonzero(np.diff(batch)) + 1).tolist(), len(batch)]
        return [slice(*pair) for pair in pairwise(edges)]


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


# β to start from, given a run of problems and their variables as `Problems.examples` lists them.
Start = Callable[[slice, np.ndarray, Examples], np.ndarray]
# More work on a run that has just been solved, such as its folds. It is handed the means to solve others.
Solve = Callable[[Dual], Solution]
Afterwards = Callable[[slice, np.ndarray, Examples, Dual, Solution, Solve], None]


def solve_all(
    formulation: Formulation,
    gram: Gram,
    problems: Problems,
    options: Options,
    watch: Watch,
    start: Start | None = None,
    afterwards: Afterwards | None = None,
    checkpoint: LocalCheckpoint | None = None,
) -> tuple[np.ndarray, Coefficients]:
    """Each problem's outcome, and all their coefficients."""
    gram = placed(gram, options)
    batches, threads = problems.batches(gram, options), thread_count(options.n_jobs)
    # Each of several problems may keep half of the cache, or its whole matrix if that is less.
    at_once = min(threads, len(batches), max(2, options.cache_bytes // (8 * int(problems.sizes.max()) ** 2)))
    if len(batches) > 1:
        options = replace(options, cache_size=options.cache_size / 2)

    def solve_dual(dual: Dual) -> Solution:
        return solve(gram, dual, options, watch, threads // at_once)

    def solve_some(some: slice) -> tuple[np.ndarray, Coefficients]:
        if checkpoint and afterwards is None and (solved := checkpoint.solved(some)):
            watch.report_solved(len(solved[0]))
            return solved
        members, examples = problems.examples(some)
        dual = formulation.dual(examples)
        if start is not None:
            dual = dual.started_from(start(some, members, examples))
        dual, own_watch = checkpoint.resumed(some, members, dual, watch) if checkpoint else (dual, watch)
        solution = solve(gram, dual, options, own_watch, threads // at_once)
        refuse_unsolvable(formulation, solution.outcomes)
        coefficients = nonzero_coefficients(some, members, dual, solution)
        if checkpoint:
            checkpoint.record(some, solution.outcomes, coefficients)
        if afterwards is not None:
            afterwards(some, members, examples, dual, solution, solve_dual)
        watch.report_solved(len(dual))
        return solution.outcomes, coefficients

    if len(batches) == 1:
        return solve_some(batches[0])
    outcomes, coefficients = zip(*parallel_map(at_once, solve_some, batches), strict=True)
    return np.concatenate(outcomes, dtype=OUTCOME), Coefficients.joined(coefficients)


def train(
    formulation: Formulation,
    kernel: AnyKernel,
    data: TrainingSet,
    options: Options,
    class_weights: np.ndarray | None = None,
    start: Start | None = None,
    afterwards: Afterwards | None = None,
) -> Fit:
    """Fit one model. Every class from 0 up must have rows, and any class weights must be positive."""
    if isinstance(data, RemoteSet):
        return data.train(formulation, kernel, options, class_weights, start)[0]
    problems = Problems(data, formulation.is_classification, class_weights)
    formulation.check(np.add.reduceat(problems.weights, problems.starts))
    if isinstance(formulation, HardMargin):
        refuse_contradiction(data)
    # Where Σβ = 0, moving the origin changes only a linear model's bias.
    origin = (
        near_origin(data) if isinstance(kernel, Linear) and not isinstance(formulation, OneClass) else None
    )
    gram = (
        data.gram(kernel, options) if origin is None else kernel_gram(Linear().terms(), moved(data.X, origin))
    )
    checkpoint = None
    if options.checkpoint is not None:
        checkpoint = LocalCheckpoint(
            formulation, kernel, gram, data, options, class_weights, len(problems.sizes)
        )
    with checkpoint or nullcontext(), Watch(options, len(problems.sizes)) as watch:
        watch.share_time(options.max_time if options.device == "cpu" else None)  # A card takes all at once.
        solved = solve_all(formulation, gram, problems, options, watch, start, afterwards, checkpoint)
    fit = assemble(formulation, kernel, problems, *solved)
    if origin is not None:
        fit.model.biases[:] -= fit.model.primal_weights() @ origin
    return fit


def near_origin(data: TrainingSet) -> np.ndarray | None:
    return far_origin(data.X, data.rows)


def refuse_contradiction(data: TrainingSet) -> None:
    """The commonest obstacle to a hard margin, which a solver may take long to find among noisy rows."""
    equal = find_copies(data.survey, np.zeros(len(data.row_weights), np.intp), data.rows)
    if len(starts := equal.edges[:-1][np.diff(equal.edges) > 1]):
        first, second = sorted(equal.order[starts[0] :][:2])
        raise ValueError(
            f"The classes are not separable, so there is no hard margin: rows {first} and {second} are equal "
            "but of different classes. Use a finite C."
        )


def refuse_unsolvable(formulation: Formulation, outcomes: np.ndarray) -> None:
    worst = outcomes["reason"].max()
    if worst == Reason.UNBOUNDED:
        raise ValueError(
            "The problem has no minimum that float64 can find: this loss needs a positive semi-definite "
            "kernel, and a C that is not huge. Use loss='hinge', or lower C."
        )
    if worst == Reason.NO_MARGIN and isinstance(formulation, HardMargin):
        raise ValueError(
            "The classes are not separable with this kernel, as far as float64 can tell, so there is no hard "
            "margin. Use a finite C or, if the columns differ much in size, scale them."
        )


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
