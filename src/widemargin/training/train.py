"""`train`: from rows and labels to a fitted model. Every fit, on every back end, goes through it."""

from contextlib import closing, nullcontext
from dataclasses import replace

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.gram.origin import far_origin
from widemargin.kernels import Linear
from widemargin.model.expansion import AnyKernel
from widemargin.problem.dual import Coefficients
from widemargin.problem.formulations import LEAST_SPREAD, Formulation, HardMargin, OneClass
from widemargin.runtime.threads import thread_count
from widemargin.solvers.control import Monitor, Options
from widemargin.training.assembly import Fit, assemble
from widemargin.training.backend import CPU, Backend
from widemargin.training.calibration import Calibration, OddsCalibration, ResidualCalibration
from widemargin.training.checkpoint import Checkpoint
from widemargin.training.data import TrainingSet
from widemargin.training.job import Job
from widemargin.training.problems import Problems

VARIANCE_SAMPLE = 24  # Rows.


def train(
    formulation: Formulation,
    kernel: AnyKernel,
    data: TrainingSet,
    options: Options,
    backend: Backend = CPU,
    class_weights: np.ndarray | None = None,
    start: Coefficients | None = None,
    folds_seed: int | None = None,
) -> Fit:
    """Fit one model. Every class from 0 up must have rows, and any class weights must be positive.

    With a `folds_seed`, the fit also has its `odds` or, in regression, its `laplace_scale`.
    """
    problems = Problems(data, formulation.is_classification, class_weights)
    formulation.check(np.add.reduceat(problems.weights, problems.starts))
    if isinstance(formulation, HardMargin):
        _refuse_contradiction(data)
    origin = None if isinstance(formulation, OneClass) else origin_for(kernel, data)
    calibration: Calibration | None = None
    if folds_seed is not None and formulation.is_classification:
        calibration = OddsCalibration(formulation, data, folds_seed, class_weights)
    elif folds_seed is not None:
        calibration = ResidualCalibration(formulation, data, folds_seed)

    with closing(backend.gram(data, kernel, origin, options)) as gram:
        options = in_units_of(formulation, data, gram, options)
        job = Job(formulation, kernel, problems, options, origin, start, calibration)
        checkpoint = None
        if options.checkpoint is not None:
            checkpoint = Checkpoint(formulation, kernel, gram, problems, options, class_weights)
        with checkpoint or nullcontext(), Monitor(options, len(problems.sizes)) as monitor:
            solved = backend.solve(job, gram, monitor, checkpoint)

    fit = assemble(formulation, kernel, problems, solved, options.tol, origin)
    if calibration is None:
        return fit
    return calibration.completed(fit, solved.held_out, data, thread_count(options.n_jobs))


def origin_for(kernel: AnyKernel, data: TrainingSet) -> np.ndarray | None:
    """Where Σβ = 0, moving the origin changes only a linear model's bias."""
    return far_origin(data.X, data.rows) if isinstance(kernel, Linear) else None


def in_units_of(formulation: Formulation, data: TrainingSet, gram: Gram, options: Options) -> Options:
    """With `tol` tightened for a solution that is small, so that a fit is as good in any unit."""
    unit = formulation.unit(data.y, data.weights)
    if isinstance(formulation, OneClass):  # It has no targets, so its values follow the kernel's.
        unit = min(unit, formulation.nu * data.weights.sum() * _variance_in_feature_space(gram, data) or 1.0)
    return options if unit == 1 else replace(options, tol=options.tol * unit)


def _variance_in_feature_space(gram: Gram, data: TrainingSet) -> float:
    """The median of ½‖φ(x) − φ(z)‖² over a few rows, or 0 if rounding hides it."""
    gram, rows = gram.restricted(data.rows[:: 1 + len(data.rows) // VARIANCE_SAMPLE])
    K = gram.block(rows, rows)
    halves = np.sort((K.diagonal()[:, None] + K.diagonal()) / 2 - K, axis=None)
    halves = halves[halves > LEAST_SPREAD * abs(K).max()]
    return float(halves[len(halves) // 2]) if len(halves) else 0.0


def _refuse_contradiction(data: TrainingSet) -> None:
    """The commonest obstacle to a hard margin, which a solver may take long to find among noisy rows."""
    equal = data.equal_rows()
    if len(starts := equal.offsets[:-1][np.diff(equal.offsets) > 1]):
        first, second = sorted(equal.order[starts[0] :][:2])
        raise ValueError(
            f"The classes are not separable, so there is no hard margin: rows {first} and {second} are equal "
            "but of different classes. Use a finite C."
        )
