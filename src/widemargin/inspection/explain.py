"""Why a classifier is what it is: each row's role, the two risks, and the duality gap."""

import math
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier

from widemargin.estimators.classifiers import BaseSVC
from widemargin.estimators.inputs import checked_weights
from widemargin.estimators.labels import label_list
from widemargin.estimators.linear import LinearSVC
from widemargin.gram.matrix import take_rows
from widemargin.inspection.explanation import ROLES, Explanation, PairExplanations
from widemargin.inspection.linear import explain_linear
from widemargin.inspection.margins import NOT_THE_OPTIMUM, Margins, roles_of, svm_in
from widemargin.model.multiclass import coefficient_row
from widemargin.problem.losses import HINGE, LOSSES, Loss, is_logarithmic, penalty
from widemargin.runtime.compiler import compiled

# What the check of the KKT conditions allows for rounding: in z, beyond the fit's tolerance, and in α/C.
MARGIN_ROOM = 0.005
SHARE_ROOM = 1e-6


def explain(
    model: BaseEstimator, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> Explanation | PairExplanations:
    """What each training row does in a fitted SVC, NuSVC, LinearSVC or classifying TableSVM.

    The first three may be in a pipeline or a search. X, y and `sample_weight` are those that it was fitted
    on. With more than two classes, the result holds an `Explanation` for each boundary.

    Examples
    --------
    >>> from widemargin import SVC
    >>> X, y = [[0, 0], [2, 0], [5, 1]], ["no", "yes", "yes"]
    >>> explained = explain(SVC(kernel="linear").fit(X, y), X, y)
    >>> explained.roles.tolist(), explained.margin_width
    (['on_margin', 'on_margin', 'outside'], 2.0)
    """
    if hasattr(model, "preparation_"):  # A TableSVM. Importing that would load the table libraries.
        from widemargin.inspection.tables import TableRows

        if not is_classifier(model):
            raise TypeError(
                f"Roles belong to classifiers. This TableSVM's task is {model.preparation_.task}."
            )
        table = TableRows.of(model, X, y, sample_weight)
        return table.in_table(explain(model.estimator_, table.X, table.y, table.weights))
    svc, X = svm_in(model, X)
    if isinstance(svc, LinearSVC):
        return explain_linear(svc, X, y, sample_weight)
    if not isinstance(svc, BaseSVC):
        raise TypeError(f"Roles belong to SVC, NuSVC and LinearSVC. Got widemargin's {type(svc).__name__}.")
    margins = Margins(svc, X, y)
    if not hasattr(svc, "shape_fit_"):
        raise ValueError("explain needs C and the training rows' numbers, which a LIBSVM file does not keep.")
    if not margins.are_training_rows:
        raise ValueError(
            f"explain needs the {svc.shape_fit_[0]:,} rows and labels that the model was fitted on, "
            "in the same order, since only they have multipliers. For other rows, use decision_function."
        )
    weights = checked_weights(sample_weight, len(margins.own))
    class_numbers = combinations(range(len(svc.classes_)), 2)
    members = [np.flatnonzero(margins.own == number) for number in range(len(svc.classes_))]
    pairs = []
    for (first, second), bias in zip(class_numbers, svc.model_.biases, strict=True):
        rows = np.union1d(members[first], members[second])
        pairs.append(_explain_pair(margins, rows, first, second, bias, weights))
    if len(pairs) == 1:
        return pairs[0]
    is_wrong = margins.own < 0
    if len(contested := np.flatnonzero(margins.is_wrong.any(axis=1))):  # Winning every pair wins the vote.
        winners = svc.model_.winners(take_rows(margins.X, contested), margins.threads)
        is_wrong[contested] = winners != margins.own[contested]
    error = float(np.average(is_wrong, weights=weights))
    return PairExplanations({pair.classes: pair for pair in pairs}, error)


def _explain_pair(
    margins: Margins, rows: np.ndarray, first: int, second: int, bias: float, sample_weights: np.ndarray
) -> Explanation:
    svc = margins.svc
    own = margins.own[rows]
    place = rows, coefficient_row(own, first + second - own)
    z = margins.z[place]
    alpha = margins.alpha[place]
    is_wrong = margins.is_wrong[place]
    y = np.where(own == first, 1, -1)
    weights = sample_weights[rows] * svc.class_weight_[own]
    C = float(_implied_c(svc.nu, z, alpha, weights, margins.tolerance) if hasattr(svc, "nu") else svc.C)  # type: ignore[attr-defined]
    loss = LOSSES[svc.loss if np.isfinite(C) else "hinge"]
    has_weight = weights > 0
    costs = C * np.where(has_weight, weights, 1)
    if alpha[~has_weight].any() or (
        svc.convergence_.reason == "optimal"
        and not _meets_kkt(loss, z[has_weight], alpha[has_weight], costs[has_weight], margins.tolerance)
    ):
        raise ValueError(NOT_THE_OPTIMUM)

    structural = float((alpha * (z - y * bias)).sum()) / 2  # ‖w‖² = Σ α y (f(x) − b)
    empirical = float((weights[has_weight] * loss.of_margin(z[has_weight])).sum())
    if np.isfinite(C):
        primal = structural + C * empirical
    else:  # The hard margin allows no slack, so stretch w until there is none.
        primal = structural / least**2 if (least := float(z[has_weight].min())) > 0 else np.inf
    share = alpha / costs if np.isfinite(C) else 0.5 * (alpha > 0)
    roles = roles_of(z, is_wrong, margins.tolerance, share if loss.code == HINGE else None)
    dual = (
        (0 if is_logarithmic(loss.code) else alpha.sum()) - structural - _penalties(loss.code, alpha, costs)
    )
    return Explanation(
        classes=tuple(label_list(svc.classes_[[first, second]])),
        rows=rows,
        labels=svc.classes_[own],
        roles=np.array(ROLES)[roles],
        alpha=alpha,
        margin=z,
        loss=svc.loss,
        C=C,
        structural_risk=structural,
        empirical_risk=empirical,
        norm=math.sqrt(2 * structural) if structural >= 0 else math.nan,
        primal_objective=primal,
        dual_objective=float(dual),
        zero_one_error=float(np.average(is_wrong, weights=sample_weights[rows])),
    )


def _implied_c(nu: float, z: np.ndarray, alpha: np.ndarray, weights: np.ndarray, tolerance: float) -> float:
    """The C of a ν-SVC. A row with slack has α = C; if there is none, Σα = C ν Σ weights tells."""
    has_weight = weights > 0
    largest = (alpha[has_weight] / weights[has_weight]).max()
    has_slack = z[has_weight].min() < 1 - tolerance
    return largest if has_slack else max(largest, alpha.sum() / (nu * weights.sum()))


@compiled
def _penalties(loss: int, alpha: np.ndarray, costs: np.ndarray) -> float:
    """Σ h(α), but for the hinges' −α."""
    total = 0.0
    for i in range(len(alpha)):
        if alpha[i] > 0:
            total += penalty(loss, 0.0, alpha[i], max(0.0, costs[i] - alpha[i]), costs[i])[0]
    return total


def _meets_kkt(loss: Loss, z: np.ndarray, alpha: np.ndarray, costs: np.ndarray, tolerance: float) -> bool:
    """At the optimum α = −C loss′(z), which lies between the loss's slopes a little to either side."""
    step = 2 * tolerance + MARGIN_ROOM
    left, right = (
        (loss.of_margin(start) - loss.of_margin(start + step)) / step for start in (z - 2 * step, z + step)
    )
    if np.isinf(costs).any():
        return not (right > 0).any() and not alpha[left == 0].any()
    return bool(np.all((right - SHARE_ROOM <= alpha / costs) & (alpha / costs <= left + SHARE_ROOM)))
