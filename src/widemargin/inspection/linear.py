"""`explain` for a LinearSVC. It keeps only w, so the multipliers come from solving again from there."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist

from widemargin.estimators.aliases import Samples
from widemargin.estimators.inputs import checked_rows, checked_weights
from widemargin.estimators.labels import label_list
from widemargin.estimators.linear import LinearSVC
from widemargin.estimators.preparation import options_of
from widemargin.gram.factor import ONES, RowFactor
from widemargin.inspection.explanation import ROLES, Explanation, PairExplanations
from widemargin.inspection.margins import NOT_THE_OPTIMUM, ROUNDING, class_numbers, roles_of
from widemargin.solvers.primal.risk import Risk
from widemargin.training.backend import Backend
from widemargin.training.linear import train_linear

ROLES_TOL = 1e-9  # With a larger duality gap, rows near the margin have not all settled on their side.
GAP_ROOM = 2  # The model's objective may exceed the optimum's by this many times `tol`.


def leads(svc: LinearSVC, X: Samples) -> np.ndarray:
    """[class, row]: how far a class is ahead of the best other one, in units of the margin."""
    f = svc.decision_function(X).T
    if f.ndim == 1:
        return np.array([-f, f])
    second, best = np.sort(f, axis=0)[-2:]
    # Against the rest, a row on its margins is at +1 for its own class and at −1 for another.
    return (f - np.where(f == best, second, best)) / (1 if svc.multi_class == "crammer_singer" else 2)


def explain_linear(
    svc: LinearSVC, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None
) -> Explanation | PairExplanations:
    rows = checked_rows(svc, X, reset=False)
    own = class_numbers(svc, y, rows.shape[0])
    weights = checked_weights(sample_weight, len(own))
    if weights[own < 0].any() or not np.bincount(own.clip(0), weights, len(svc.classes_)).all():
        raise ValueError(NOT_THE_OPTIMUM)
    form = svc._form(svc.classes_, own.clip(0), weights)
    model = svc._fitted(form)
    options = replace(options_of(svc), tol=min(svc.tol, ROLES_TOL), max_iter=-1, max_time=None, verbose=False)
    optimum, endings = train_linear(form, rows, own.clip(0), weights, options, Backend(), model, True)
    assert optimum.B is not None

    kept = np.flatnonzero(own >= 0)
    own, weights, B = own[kept], weights[kept], optimum.B[:, kept]
    factor = RowFactor(rows, kept, ONES)
    W = np.column_stack([model.w, model.biases])
    F = factor.times(W, np.ones(B.shape))
    is_wrong = svc.predict(X)[kept] != svc.classes_[own]
    is_one_formula = len(endings) == 1
    boundaries = []
    for p, (functions, ending) in enumerate(zip(form.problems(), endings, strict=True)):
        risk = Risk(form.losses(functions, own, weights))
        part = slice(p, p + len(functions))
        wrong = is_wrong if is_one_formula else (F[p] > 0) != (own == p)
        if risk.is_joint:
            z = leads(svc, X)[own, kept]
            alpha = B[own, np.arange(len(own))]
            norm = pdist(model.w).max()
        else:
            z = risk.losses.target[0] * F[p]
            alpha = abs(B[p] if risk.has_kinks else risk.implied(F[part], risk.no_smoothing()).B[0])
            norm = np.linalg.norm(model.w[p])
        share = np.divide(alpha, risk.costs, out=1.0 * (z < 1), where=risk.costs > 0)
        roles = roles_of(z, wrong, np.inf, share) if risk.has_kinks else roles_of(z, wrong, ROUNDING)
        structural = form.regulariser(factor).value(W[part])
        empirical = risk.objectives(F[part], B[part])[0] / form.C
        boundaries.append(
            Explanation(
                classes=tuple(label_list(svc.classes_ if is_one_formula else svc.classes_[[p]])),
                rows=kept,
                labels=svc.classes_[own],
                roles=np.array(ROLES)[roles],
                alpha=alpha,
                margin=z,
                loss="crammer_singer" if risk.is_joint else svc.loss,
                C=float(form.C),
                structural_risk=structural,
                empirical_risk=empirical,
                norm=float(norm),
                primal_objective=structural + form.C * empirical,
                dual_objective=ending.dual,
                zero_one_error=float(np.average(wrong, weights=weights)),
            )
        )
        is_beaten = boundaries[-1].primal_objective > ending.primal * (1 + GAP_ROOM * svc.tol + ROLES_TOL)
        if is_beaten and svc.convergence_.reason == "optimal":
            raise ValueError(NOT_THE_OPTIMUM)
    if len(boundaries) == 1:
        return boundaries[0]
    error = float(np.average(is_wrong, weights=weights))
    return PairExplanations({boundary.classes[0]: boundary for boundary in boundaries}, error)
