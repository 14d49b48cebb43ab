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
from widemargin.inspection.explanation import ROLES, Explanation, PairExplanations
from widemargin.inspection.margins import NOT_THE_OPTIMUM, ROUNDING, class_numbers, roles_of
from widemargin.problem.losses import SQUARED_HINGE
from widemargin.solvers.primal.terms import CRAMMER_SINGER
from widemargin.training.backend import Backend
from widemargin.training.linear import LinearFit, LinearForm, train_linear

ROLES_TOL = 1e-9  # With a larger duality gap, rows near the margin have not all settled on their side.
GAP_ROOM = 2  # Times `tol`.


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
    values = np.atleast_2d(svc.decision_function(X).T)[:, kept]
    is_wrong = svc.predict(X)[kept] != svc.classes_[own]
    boundaries = []
    for p, (functions, ending) in enumerate(zip(form.problems(), endings, strict=True)):
        terms = form.terms(functions, own, weights)
        if form.loss == CRAMMER_SINGER:
            part, costs = slice(None), terms.plus.sum(axis=0)
            z = leads(svc, X)[own, kept]
            alpha = B[own, np.arange(len(own))]
            norm = pdist(model.w).max()
        else:
            part, costs = slice(p, p + 1), (terms.plus + terms.minus)[0]
            z = terms.target[0] * values[p]
            alpha = abs(B[p])
            norm = np.linalg.norm(model.w[p])
        is_lone = len(endings) == 1
        wrong = is_wrong if is_lone else (values[p] > 0) != (own == p)
        slack = np.maximum(0, 1 - z)
        if form.loss == SQUARED_HINGE:
            alpha = 2 * costs * slack
            losses, roles = slack**2, roles_of(z, wrong, ROUNDING)
        else:
            has_cost = costs > 0
            share = np.where(has_cost, alpha / np.where(has_cost, costs, 1), z < 1)
            losses, roles = slack, roles_of(z, wrong, np.inf, share)
        structural = _penalty(form, LinearFit(model.w[part], model.biases[part], None))
        empirical = float((costs * losses).sum()) / form.C
        boundaries.append(
            Explanation(
                classes=tuple(label_list(svc.classes_ if is_lone else svc.classes_[[p]])),
                rows=kept,
                labels=svc.classes_[own],
                roles=np.array(ROLES)[roles],
                alpha=alpha,
                margin=z,
                loss="crammer_singer" if form.loss == CRAMMER_SINGER else svc.loss,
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


def _penalty(form: LinearForm, model: LinearFit) -> float:
    weights = np.append(model.w, model.biases / (form.intercept_scaling or 1))
    return float(abs(weights).sum() if form.is_l1 else (weights**2).sum() / 2)
