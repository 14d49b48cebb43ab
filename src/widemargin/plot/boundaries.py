"""A model's boundary, margins or tube, and how C and γ move them."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from widemargin.estimators.base import BaseSVM
from widemargin.estimators.classifiers import SVC, BaseSVC
from widemargin.estimators.inputs import checked_targets
from widemargin.estimators.linear import LinearSVC, LinearSVR
from widemargin.estimators.regressors import SVR, BaseSVR
from widemargin.inspection import linear
from widemargin.inspection.margins import ROUNDING, Margins, class_numbers, roles_of, svm_in
from widemargin.kernels.columns import MatrixLike
from widemargin.model.multiclass import pair_number
from widemargin.plot.plane import ONE_CLASS, TUBE, Plane, legend_handles
from widemargin.plot.style import GREY, legend_below, literal, short, tidied

MOST_PANELS = 100


def _leads(svc: BaseSVC, X: MatrixLike) -> np.ndarray:
    """[class, row]: the least of the class's y f(x) against each of the others."""
    classes = len(svc.classes_)
    own, other = np.ogrid[:classes, : classes - 1]
    pairs = pair_number(own, other, classes)
    y = np.where(other >= own, 1, -1)  # A pair's first class is its positive side.
    return np.vstack([(y * f[:, pairs]).min(axis=2) for f in svc.model_.decision_slices(*svc._query(X))]).T


def _tolerance(svm: BaseSVM | LinearSVR, y: np.ndarray) -> float:
    """How far from the tube's edge, or from a one-class boundary, a fit may leave a row that is on it."""
    if isinstance(svm, LinearSVR):  # Its `tol` is a share of the objective.
        return (svm.tol + ROUNDING) * float(np.std(y))
    return (svm.tol + ROUNDING) * svm._formulation().unit(y, np.ones(len(y)))


def _epsilon(svr: BaseSVR | LinearSVR, residuals: np.ndarray, tolerance: float) -> float:
    """Half the tube's width. A NuSVR does not keep it, but its nearest support vector is on the edge."""
    if isinstance(svr, SVR | LinearSVR):
        return svr.epsilon
    if len(residuals) == getattr(svr, "shape_fit_", [None])[0]:  # A model from a LIBSVM file has none.
        distances = np.sign(svr.model_.coefficients[0]) * residuals[svr.support_]
        if (nearest := min(distances, default=0.0)) >= -2 * tolerance:  # ε and the row may each be off.
            return max(nearest, 0.0)
    raise ValueError("A NuSVR's ε is read from its residuals: pass the X and y that it is the optimum for.")


def _draw_classifier(
    model: BaseEstimator, svc: BaseSVC, X: MatrixLike, y: ArrayLike | None, ax: Axes | None, resolution: int
) -> Axes:
    plane = Plane(X, svc.model_.kernel, resolution)
    margins = Margins(svc, svm_in(model, X)[1], y)
    leads = _leads(svc, svm_in(model, plane.grid())[1])
    # At y f(x) = 1, every support vector is drawn as on the margin.
    share = 0.5 * (margins.alpha > 0) if svc.loss == "hinge" and margins.are_training_rows else None
    worst_roles = roles_of(margins.z, margins.is_wrong, margins.tolerance, share).max(axis=1)  # In any pair.
    ax = plane.axes(ax)
    plane.draw_margins(ax, leads)
    plane.draw_rows(ax, margins.own, worst_roles)
    return ax


def _draw_linear(
    model: BaseEstimator, svc: LinearSVC, X: MatrixLike, y: ArrayLike | None, ax: Axes | None, resolution: int
) -> Axes:
    plane = Plane(X, None, resolution)
    own = class_numbers(svc, y, len(plane.rows))
    z = linear.leads(svc, svm_in(model, X)[1])[own, np.arange(len(own))]
    on_grid = linear.leads(svc, svm_in(model, plane.grid())[1])
    ax = plane.axes(ax)
    plane.draw_margins(ax, on_grid)
    plane.draw_rows(ax, own, roles_of(z, z <= 0, svc.tol + ROUNDING))
    return ax


def _draw_one_class(
    model: BaseEstimator, svm: BaseSVM, X: MatrixLike, ax: Axes | None, resolution: int
) -> Axes:
    plane = Plane(X, svm.model_.kernel, resolution)
    f = model.decision_function(X)
    on_grid = model.decision_function(plane.grid())
    ax = plane.axes(ax)
    plane.draw_margins(ax, on_grid[None], ONE_CLASS)
    plane.draw_rows(ax, np.zeros(len(f), int), roles_of(1 + f, f <= 0, _tolerance(svm, f)), ONE_CLASS)
    return ax


def _draw_regression(
    model: BaseEstimator,
    svr: BaseSVR | LinearSVR,
    X: MatrixLike,
    y: ArrayLike | None,
    ax: Axes | None,
    resolution: int,
) -> Axes:
    f = model.predict(X)
    targets = checked_targets(svr, y, len(f))
    tolerance = _tolerance(svr, targets)
    epsilon = _epsilon(svr, targets - f, tolerance)
    is_curve = np.shape(X)[1:] == (1,)
    plane = Plane(X if is_curve else f[:, None], None, resolution, targets)
    on_grid = model.predict(plane.grid()) if is_curve else plane.across
    ax = plane.axes(ax)
    ax.set_xlabel(ax.get_xlabel() or ("x" if is_curve else "f(x)"))
    ax.set_ylabel(literal(getattr(y, "name", None) or "y"))
    plane.draw_tube(ax, on_grid, epsilon)
    z = 1 + epsilon - abs(targets - f)  # Like y f(x), it is 1 on the edge and less where there is a loss.
    plane.draw_rows(ax, np.zeros(len(f), int), roles_of(z, False, tolerance), TUBE)
    return ax


def boundary(
    model: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
    legend: bool = True,
    resolution: int = 300,
) -> Axes:
    """A classifier's boundary and margins, a regression's ε-tube, or a one-class SVM's boundary.

    X has two columns, or in regression one, or else `model` is a pipeline that hands its SVM that many.
    Any other regression is drawn as y against f(x). The rows are marked by class and role. Except with a
    NuSVR, they need not be those of the fit. `resolution` is the number of grid points along each axis.
    """
    svm, inner_rows = svm_in(model, X)
    columns = 1 if isinstance(svm, BaseSVR | LinearSVR) else 2
    if np.shape(X)[1:] != (columns,):
        model, X = svm, inner_rows
    if isinstance(svm, BaseSVC):
        ax = _draw_classifier(model, svm, X, y, ax, resolution)
        handles = legend_handles(svm.classes_.tolist())
    elif isinstance(svm, LinearSVC):
        ax = _draw_linear(model, svm, X, y, ax, resolution)
        handles = legend_handles(svm.classes_.tolist())
    elif isinstance(svm, BaseSVR | LinearSVR):
        ax = _draw_regression(model, svm, X, y, ax, resolution)
        handles = legend_handles(captions=TUBE)
    else:
        ax = _draw_one_class(model, svm, X, ax, resolution)
        handles = legend_handles(captions=ONE_CLASS)
    if legend:
        legend_below(ax, handles, 4 if len(handles) == 8 else 5)  # Two classes fill two even lines.
    return ax


def _widths(svc: SVC, X: MatrixLike, y: ArrayLike, gammas: Sequence[float] | None) -> list[dict[str, float]]:
    """The parameters of each row of panels."""
    names = [name for name in svc.get_params() if name.startswith("kernel__") and name.endswith("__gamma")]
    if svc.kernel in ("rbf", "poly", "laplacian", "sigmoid"):
        names = ["gamma"]
    if len(names) != 1:
        if gammas is not None:
            raise ValueError(f"gammas needs a kernel with exactly one gamma, which {svc.kernel!r} is not.")
        return [{}]
    if gammas is None:
        middle = svc.get_params()[names[0]]
        middle = svc.fit(X, y).gamma_ if isinstance(middle, str) else middle
        gammas = [float(f"{middle:.1g}") * factor for factor in (0.1, 1, 10)]
    return [{names[0]: gamma} for gamma in np.atleast_1d(gammas).tolist()]


def gallery(
    X: MatrixLike,
    y: ArrayLike,
    Cs: Sequence[float] = (0.1, 1, 100),
    gammas: Sequence[float] | None = None,
    *,
    ax: Sequence[Axes] | np.ndarray | None = None,
    legend: bool = True,
    resolution: int = 200,
    **params: object,
) -> np.ndarray:
    """The boundary of `SVC(**params)` for each C, across, and each γ, down.

    By default γ takes about its usual value, a tenth of that, and ten times that. `ax` holds one axes for
    each panel. They are returned as [γ, C].
    """
    if "C" in params:
        raise ValueError("gallery varies C: pass Cs, a list.")
    svc = SVC().set_params(**params)
    plane = Plane(X, svc.kernel, resolution)
    costs = np.atleast_1d(Cs).tolist()
    widths = _widths(svc, X, y, gammas)
    shape = len(widths), len(costs)
    is_own_figure = ax is None
    if not 0 < (panels := len(widths) * len(costs)) <= MOST_PANELS:
        raise ValueError(f"A gallery has from 1 to {MOST_PANELS} panels, but Cs and gammas make {panels}.")
    if not is_own_figure and (given := np.array(ax, object).size) != panels:
        raise ValueError(f"ax must hold {shape[0]} × {shape[1]} axes, one for each γ and C, not {given}.")
    models = [clone(svc).set_params(C=C, **width).fit(X, y) for width in widths for C in costs]
    if is_own_figure:
        height = (2.9 * plane.tallness + 0.34) * shape[0] + (0.45 if shape[1] > 2 else 0.7)
        ax = plt.subplots(*shape, figsize=(max(3.0 * shape[1], 5), height), layout="compressed")[1]
    axes: np.ndarray = np.array(ax, object).reshape(shape)
    for ((row, _), panel), model in zip(np.ndenumerate(axes), models, strict=True):
        boundary(model, X, y, ax=panel, legend=False, resolution=resolution)
        title = f"C = {short(model.C)}" + "".join(f",  γ = {short(gamma)}" for gamma in widths[row].values())
        panel.set_title(title, loc="left", fontsize="medium")
        panel.set_title(f"{len(model.support_):,} SV", loc="right", fontsize="small", color=GREY)
        if is_own_figure:
            tidied(panel).set(xticks=[], yticks=[])
            panel.label_outer()
    if legend:
        handles = legend_handles(models[0].classes_.tolist())
        owner = axes[0, 0].figure if is_own_figure else axes[-1, shape[1] // 2]
        legend_below(owner, handles, min(8 if shape[1] > 2 else 4, len(handles)))
    return axes
