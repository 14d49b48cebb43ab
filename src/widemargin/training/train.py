"""`train`: from rows and labels to a fitted model. Every kernel SVM, on every back end, goes through it."""

from contextlib import closing, nullcontext

import numpy as np

from widemargin.model.expansion import AnyKernel
from widemargin.problem.dual import Coefficients
from widemargin.problem.formulations import Formulation, OneClass
from widemargin.runtime.threads import thread_count
from widemargin.solvers.control import Monitor, Options
from widemargin.training.assembly import Fit, assemble
from widemargin.training.backend import CPU, Backend
from widemargin.training.calibration import OddsCalibration, ResidualCalibration
from widemargin.training.checkpoint import Checkpoint
from widemargin.training.data import TrainingSet
from widemargin.training.job import Job
from widemargin.training.problems import Problems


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
    origin = None if isinstance(formulation, OneClass) else data.origin(kernel)
    kind = OddsCalibration if formulation.is_classification else ResidualCalibration
    calibration = None if folds_seed is None else kind(problems, folds_seed)
    job = Job(formulation, kernel, problems, options, origin, start, calibration)
    job.check()
    with closing(backend.gram(data, kernel, origin, options)) as gram:
        job = job.in_units(gram)
        checkpoint = None
        if options.checkpoint is not None:
            checkpoint = Checkpoint(formulation, kernel, gram, problems, job.options)
        with checkpoint or nullcontext(), Monitor(options, len(problems.sizes)) as monitor:
            solved = backend.solve(job, gram, monitor, checkpoint)

    fit = assemble(job, solved)
    if isinstance(calibration, OddsCalibration):
        threads = thread_count(options.n_jobs)
        return fit._replace(odds=calibration.odds(solved.calibrations, data, fit.model, threads))
    if isinstance(calibration, ResidualCalibration):
        return fit._replace(laplace_scale=calibration.laplace_scale(solved.calibrations, data))
    return fit
