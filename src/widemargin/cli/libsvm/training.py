"""What `svm-train` makes of some rows: a LIBSVM model, and a report on each of its problems."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from widemargin.backends import backend_for
from widemargin.cli.libsvm.command import warn
from widemargin.cli.libsvm.prediction import laplace_note
from widemargin.cli.libsvm.settings import Settings
from widemargin.formats.libsvm import conversion
from widemargin.formats.libsvm.data import LibsvmRows
from widemargin.formats.libsvm.model import LibsvmModel
from widemargin.formats.libsvm.text import is_whole
from widemargin.model.expansion import Model
from widemargin.model.linear import LinearModel
from widemargin.problem import formulations
from widemargin.runtime.threads import thread_count
from widemargin.solvers.control import Options
from widemargin.training.assembly import Fit
from widemargin.training.data import TrainingSet
from widemargin.training.train import train

AT_BOUND = 1 - 1e-9  # Above this, α/C is 1 but for rounding.


def check_rows(settings: Settings, rows: LibsvmRows) -> None:
    """Refuse what LIBSVM refuses in a training file, or would silently misread."""
    if not len(rows):
        raise ValueError(f"{rows.name} holds no rows")
    if settings.classifies:
        cause = "a class label must be a 32-bit integer; for regression, use -s 3 or -s 4"
        rows.refuse(~conversion.is_int32(rows.labels), cause)
        labels, codes = number_classes(rows.labels)
        for label in sorted(settings.weights.keys() - set(labels.tolist())):
            warn(f"class label {label} specified in weight is not found")
        if settings.svm_type == "nu_svc":
            try:
                formulations.NuSVC(settings.nu).check(np.bincount(codes))
            except ValueError as error:  # Scripts look for LIBSVM's words.
                raise ValueError(str(error).removeprefix("The ")) from None
    if settings.kernel_type == "precomputed":
        has_serial = np.diff(rows.indptr) > 0
        has_serial[has_serial] = rows.indices[rows.indptr[:-1][has_serial]] == 0
        rows.refuse(~has_serial, "first column must be 0:sample_serial_number")
        is_serial = is_whole(rows.values[rows.indptr[:-1]], 1, rows.indices.max())
        rows.refuse(~is_serial, "sample_serial_number out of range")


def number_classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes by first appearance, but +1 always before −1; and each row's number among them."""
    classes, firsts, codes = np.unique(labels.astype(np.int64), return_index=True, return_inverse=True)
    order = np.array([1, 0]) if classes.tolist() == [-1, 1] else np.argsort(firsts)
    return classes[order], np.argsort(order)[codes]


def fit(settings: Settings, rows: LibsvmRows) -> LibsvmModel:
    kernel = conversion.kernel_of(settings.kernel_type, settings)
    keys: dict[str, Any] = {}
    y = np.zeros(len(rows), np.intp) if settings.svm_type == "one_class" else rows.labels
    weights = None
    if settings.classifies:
        keys["label"], y = number_classes(rows.labels)
        if settings.svm_type == "c_svc":
            weights = np.array([settings.weights.get(label, 1.0) for label in keys["label"].tolist()])
        if len(keys["label"]) == 1:
            warn("training data in only one class, so the model always predicts it")
            settings.say("Total nSV = 0")
            keys |= dict.fromkeys(["probA", "probB"] if settings.probability else [], np.empty(0))
            nothing = Model(kernel, None, np.empty((0, 0)), np.empty(0), np.zeros(1, int))
            return conversion.from_model(settings.svm_type, nothing, rows.take(np.empty(0, int)), **keys)

    if kernel == "precomputed":
        serials = rows.values[rows.indptr[:-1]].astype(np.intp)
        X = conversion.kernel_matrix(rows, serials)
    else:
        X = conversion.feature_matrix(rows, rows.features())
    data = TrainingSet(X, y, is_opaque=kernel == "precomputed", threads=thread_count(None))
    options = Options(settings.tol, settings.cache_size, bool(settings.shrinking))
    seed = 0 if settings.probability and settings.svm_type != "one_class" else None
    backend = backend_for(settings.device)
    fitted = train(_formulation(settings), kernel, data, options, backend, weights, folds_seed=seed)
    if fitted.odds is not None:
        keys["probA"], keys["probB"] = fitted.odds.sigmoids.T
    elif fitted.laplace_scale is not None:
        keys["probA"] = np.array([fitted.laplace_scale])
        settings.say(laplace_note(fitted.laplace_scale, " "))
    elif settings.probability:
        # As in LIBSVM, rows on the boundary count on whichever side they fall of their mean.
        model = replace(fitted.model, biases=fitted.outcomes["plus_bias"])
        keys["prob_density_marks"] = _density_marks(model.decision_values(X, thread_count(None)))

    if not settings.quiet:
        print(*_report(settings, fitted, y, weights), sep="\n")
    if shortfall := fitted.convergence.shortfall(settings.tol):
        warn(shortfall)
    model = fitted.model.as_expansion() if isinstance(fitted.model, LinearModel) else fitted.model
    if kernel == "precomputed":  # Each support vector is 0:serial_number.
        vectors = conversion.matrix_rows(serials[fitted.support, None], first_index=0)
    elif model is fitted.model:
        vectors = rows.take(fitted.support)
    else:
        vectors = conversion.matrix_rows(model.vectors, first_index=0)
        vectors = replace(vectors, indices=rows.features()[vectors.indices])
    return conversion.from_model(settings.svm_type, model, vectors, **keys)


def _formulation(settings: Settings) -> formulations.Formulation:
    return {
        "c_svc": formulations.SoftMargin(settings.C),
        "nu_svc": formulations.NuSVC(settings.nu, is_capped=True),
        "one_class": formulations.OneClass(settings.nu),
        "epsilon_svr": formulations.EpsilonSVR(settings.C, settings.epsilon),
        "nu_svr": formulations.NuSVR(settings.C, settings.nu),
    }[settings.svm_type]


def _density_marks(values: np.ndarray) -> np.ndarray | None:
    """The middles of five equally full intervals of decision values below zero, and of five above."""
    values = np.sort(values, axis=None)
    below = int(np.searchsorted(values, 0))
    above = len(values) - below
    fifths = np.arange(6)
    if min(below, above) < 5:
        warn("the model has no probabilities: they need five rows on each side of the boundary")
        return None
    edges = np.r_[values[fifths[:-1] * below // 5], 0, values[below - 1 + fifths[1:] * above // 5]]
    return (edges[:-1] + edges[1:]) / 2


def _report(settings: Settings, fitted: Fit, y: np.ndarray, weights: np.ndarray | None) -> Iterator[str]:
    """svm-train's lines about each problem."""
    formulation = _formulation(settings)
    model = fitted.model
    outcomes = fitted.outcomes
    function, vector, beta = model.entries()
    margins, objectives = formulation.margins(outcomes), formulation.objectives(outcomes)
    costs = np.full(len(model.counts), 1.0 if settings.svm_type in ("nu_svc", "one_class") else settings.C)
    costs *= 1 if weights is None else weights
    shares = abs(beta) * margins[function] / np.repeat(costs, model.counts)[vector]  # α/C
    n_sv, n_bound, sums = (np.bincount(function, w, len(outcomes)) for w in (None, shares > AT_BOUND, shares))
    sizes = np.bincount(y) if settings.classifies else np.array([len(y)])
    for p, (first, second) in enumerate(combinations(range(max(2, len(sizes))), 2)):
        yield f"*\noptimization finished, #iter = {outcomes['steps'][p]}"
        if settings.svm_type == "c_svc" and costs[first] == costs[second]:
            yield f"nu = {sums[p] / (sizes[first] + sizes[second]):f}"
        elif settings.svm_type == "epsilon_svr":
            yield f"nu = {sums[p] / len(y):f}"
        elif settings.svm_type == "nu_svc":
            yield f"C = {1 / margins[p]:f}"
        elif settings.svm_type == "nu_svr":
            yield f"epsilon = {(outcomes['plus_bias'][p] - outcomes['minus_bias'][p]) / 2:f}"
        yield f"obj = {objectives[p]:f}, rho = {0.0 - model.biases[p]:f}"
        yield f"nSV = {n_sv[p]}, nBSV = {n_bound[p]:.0f}"
    if settings.classifies:
        yield f"Total nSV = {len(fitted.support)}"
