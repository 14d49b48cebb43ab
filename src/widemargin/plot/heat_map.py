"""A cross-validated search, as a heat map."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.patches import Rectangle
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from widemargin.plot.style import INK, VERMILION, axes_for, literal, short

MOST_WRITTEN = 12  # Columns or rows of cells that leave room for their scores.
SYMBOLS = {"gamma": "γ", "epsilon": "ε", "nu": "ν"}

Points = Sequence[dict[str, object]]  # The parameters of each fit that a search scored.


def _levels(points: Points, name: str | None) -> tuple[list[object], np.ndarray]:
    """A parameter's distinct values, numbers in order and then the others, and each point's place in them."""
    values = [point.get(name, "–") if name else "" for point in points]
    keys = [(0, value) if isinstance(value, Real) else (1, str(value)) for value in values]
    place = {key: number for number, key in enumerate(sorted(set(keys)))}
    return [value for _, value in place], np.array([place[key] for key in keys])


def _axis_names(points: Points, x: str | None, y: str | None) -> tuple[str, str | None]:
    """Those asked for; else the parameters that vary, C first and then γ."""
    names = list(dict.fromkeys(name for point in points for name in point))
    if unknown := [name for name in (x, y) if name is not None and name not in names]:
        raise ValueError(f"The search has no parameter {unknown[0]!r}. It has {names}.")
    rest = sorted(
        (name for name in names if name not in (x, y) and len(_levels(points, name)[0]) > 1),
        key=lambda name: {"C": 0, "gamma": 1}.get(name.rpartition("__")[2], 2),
    )
    x = x or (rest.pop(0) if rest else names[0])
    return x, y or (rest[0] if rest else None)


def _label(name: str | None) -> str:
    return SYMBOLS.get(name or "", literal(name or ""))


def search(
    model: BaseEstimator, x: str | None = None, y: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """The mean scores of a fitted SVCCV, SVRCV or GridSearchCV, with the best point framed.

    `x` and `y` name the parameters on the axes. A cell shows the best score over any other parameters, and
    is blank if it was not scored.
    """
    model = model[-1] if isinstance(model, Pipeline) else model
    check_is_fitted(model)
    if not hasattr(model, "best_index_"):
        raise TypeError(
            f"plot.search draws a search that chose a best point. {type(model).__name__} has none."
        )
    results = model.cv_results_
    metric = "score" if "mean_test_score" in results else model.refit  # With several, the one that chose.
    points = results["params"]
    scores = np.asarray(results[f"mean_test_{metric}"], float)
    x, y = _axis_names(points, x, y)
    columns, column = _levels(points, x)
    rows, row = _levels(points, y)
    table = np.full((len(rows), len(columns)), np.nan)
    np.fmax.at(table, (row, column), np.where(np.isfinite(scores), scores, np.nan))

    ax = axes_for(ax, 7.2, float(np.clip(1.3 + 0.5 * len(rows), 2, 5.4)))
    # The hopeless corners would take most of an even scale, and leave the good cells all alike.
    edges = [np.arange(len(values) + 1) - 0.5 for values in (columns, rows)]
    norm = PowerNorm(3)
    cells = ax.pcolormesh(*edges, table, cmap="viridis", norm=norm, edgecolors="white", linewidth=0.5)
    bar = ax.figure.colorbar(cells, ax=ax, aspect=30 if len(rows) > 2 else 10, pad=0.02)
    name = model.scoring if isinstance(model.scoring, str) else metric
    bar.set_label(f"cross-validated {literal(name)}")
    ticks = np.unique(norm.inverse(np.linspace(0, 1, 5))).tolist()
    bar.set_ticks(ticks, labels=[f"{tick:.3g}" for tick in ticks])
    bar.ax.tick_params(labelsize="small")
    if max(table.shape) <= MOST_WRITTEN:
        for r, c in np.argwhere(np.isfinite(table)):
            colour = INK if norm(table[r, c]) > 0.55 else "white"
            score = f"{table[r, c]:#.3g}".rstrip(".")
            ax.text(c, r, score, ha="center", va="center", fontsize="x-small", color=colour)
    best = model.best_index_
    corner = column[best] - 0.5, row[best] - 0.5
    for colour, width in ("white", 5), (VERMILION, 2.5):
        ax.add_patch(Rectangle(corner, 1, 1, fill=False, ec=colour, lw=width, clip_on=False, zorder=3))
    for axis, values in (ax.xaxis, columns), (ax.yaxis, rows):
        places = range(0, len(values), 1 + len(values) // 25)
        axis.set_ticks(places, [short(values[place]) for place in places])
    ax.tick_params(length=0)
    ax.tick_params("x", labelrotation=90 * (len(columns) > MOST_WRITTEN))
    ax.spines[:].set_visible(False)
    chosen = ", ".join(f"{_label(name)} = {short(value)}" for name, value in points[best].items())
    ax.set(xlabel=_label(x), ylabel=_label(y))
    ax.set_title(f"Best: {scores[best]:.4g} at {chosen}", loc="left", fontsize="medium", wrap=True)
    return ax
