"""A classifier's boundary and margins, and how C and γ move them."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.base import clone

from widemargin.estimators.classifiers import SVC, BaseSVC
from widemargin.inspection.margins import Margins, classifier_in, roles_of
from widemargin.kernels import Kernel
from widemargin.model.multiclass import class_pairs
from widemargin.plot.plane import Plane, legend_handles
from widemargin.plot.style import GREY, legend_below, short, tidied

MOST_PANELS = 100


def _leads(svc: BaseSVC, X: Any) -> np.ndarray:
    """[class, row]: the least of the class's y f(x) against each of the others."""
    classes = len(svc.classes_)
    first, second = class_pairs(classes)
    return np.hstack(
        [
            [np.hstack([f[:, first == c], -f[:, second == c]]).min(axis=1) for c in range(classes)]
            for f in svc.model_.decision_slices(*svc._query(X))
        ]
    )


def _roles(margins: Margins) -> np.ndarray:
    """Each row's worst role in any pair."""
    share = None
    if margins.svc.loss == "hinge" and margins.are_training_rows:
        share = 0.5 * (margins.alpha > 0)  # At y f(x) = 1, every support vector is drawn as on the margin.
    return roles_of(margins.z, margins.is_wrong, margins.tolerance, share).max(axis=1)


def _draw(model: Any, X: Any, y: Any, ax: Axes | None, resolution: int) -> Axes:
    svc, inner_rows = classifier_in(model, X)
    if np.shape(X)[1:] != (2,):
        model, X = svc, inner_rows
    plane, margins = Plane(X, svc.model_.kernel, resolution), Margins(svc, inner_rows, y)
    leads = _leads(*classifier_in(model, plane.grid()))
    ax = plane.axes(ax)
    plane.draw_margins(ax, leads)
    plane.draw_rows(ax, margins.own, _roles(margins))
    plane.frame(ax)
    return ax


def boundary(
    model: Any, X: Any, y: Any, *, ax: Axes | None = None, legend: bool = True, resolution: int = 300
) -> Axes:
    """A fitted classifier's boundary and margins, with the rows marked by class and role.

    X has two columns, or `model` is a pipeline that hands its SVC two. The rows need not be those that it
    was fitted on. `resolution` is the number of grid points along each axis.
    """
    ax = _draw(model, X, y, ax, resolution)
    if legend:
        handles = legend_handles(classifier_in(model, X)[0].classes_.tolist())
        legend_below(ax, handles, min(5, (len(handles) + 1) // 2))
    return ax


def _widths(svc: SVC, X: Any, y: Any, gammas: Sequence[float] | None) -> list[dict[str, float]]:
    """The parameters of each row of panels."""
    is_object = isinstance(svc.kernel, Kernel)
    names = [name for name in svc.get_params() if name.startswith("kernel__") and name.endswith("__gamma")]
    if not is_object and svc.kernel in ("rbf", "poly", "laplacian", "sigmoid"):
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
    X: Any,
    y: Any,
    Cs: Sequence[float] = (0.1, 1, 100),
    gammas: Sequence[float] | None = None,
    *,
    ax: Any = None,
    legend: bool = True,
    resolution: int = 200,
    **params: Any,
) -> np.ndarray:
    """The boundary of `SVC(**params)` for each C, across, and each γ, down.

    By default γ takes about its usual value, a tenth of that, and ten times that. `ax` holds one axes for
    each panel. They are returned as [γ, C].
    """
    if "C" in params:
        raise ValueError("gallery varies C: pass Cs, a list.")
    plane = Plane(X, params.get("kernel"), resolution)
    costs, widths = np.atleast_1d(Cs).tolist(), _widths(SVC(**params), X, y, gammas)
    shape, is_own_figure = (len(widths), len(costs)), ax is None
    if not 0 < (panels := len(widths) * len(costs)) <= MOST_PANELS:
        raise ValueError(f"A gallery has from 1 to {MOST_PANELS} panels, but Cs and gammas make {panels}.")
    if not is_own_figure and np.size(ax) != panels:
        raise ValueError(
            f"ax must hold {shape[0]} × {shape[1]} axes, one for each γ and C, not {np.size(ax)}."
        )
    models = [clone(SVC(C=C, **params)).set_params(**width).fit(X, y) for width in widths for C in costs]
    if is_own_figure:
        size = (
            max(3.0 * shape[1], 5),
            (2.9 * plane.tallness + 0.34) * shape[0] + (0.45 if shape[1] > 2 else 0.7),
        )
        ax = plt.subplots(*shape, figsize=size, layout="compressed")[1]
    axes: Any = np.array(ax, object).reshape(shape)
    for (row, column), model in zip(np.ndindex(shape), models, strict=True):
        panel = _draw(model, X, y, axes[row, column], resolution)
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
