"""Platt's steps: one in its box, or all of them as an animation."""

from collections.abc import Iterable

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from widemargin.inspection.margins import roles_of
from widemargin.inspection.trace import Step
from widemargin.plot.curves import NO_STEPS
from widemargin.plot.plane import Plane, legend_handles
from widemargin.plot.style import BLUE, GREY, INK, VERMILION, axes_for, legend_below, short, tint


def smo_step(step: Step, *, ax: Axes | None = None, legend: bool = True) -> Axes:
    """One `Step` in the box of α₁ and α₂: the segment from L to H, and the move along it."""
    ax = axes_for(ax, 5.2, 4.9)

    def on_line(alpha2: float | np.ndarray) -> np.ndarray:
        return np.array([step.old_alpha1 + step.y1 * step.y2 * (step.old_alpha2 - alpha2), alpha2])

    old = np.array([step.old_alpha1, step.old_alpha2])
    new = np.array([step.alpha1, step.alpha2])
    # The hard margin's box has no far sides, so it is drawn past the edge of the picture.
    sides = np.array([step.C1, step.C2])
    shown = np.where(np.isfinite(sides), sides, 1.3 * max(old.sum(), new.sum()))
    pad = 0.18 * shown.max()
    far = 4 * shown.max()
    ax.add_patch(Rectangle((0, 0), *np.minimum(sides, far), fc=tint(BLUE, 0.07), ec=INK, zorder=0))
    ax.plot(*on_line(np.array([-far, far])), color=GREY, linewidth=1, linestyle="--")
    ends = np.array([step.L, min(step.H, far)])
    (segment,) = ax.plot(*on_line(ends), color=BLUE, linewidth=4, solid_capstyle="butt", label="allowed")
    for name, end in ("L", step.L), ("H", step.H):
        if end < np.inf:
            ax.plot([on_line(end)[0], far], [end, end], color=BLUE, linewidth=0.8, linestyle=":")
            label = f"{name} = {short(end)}"
            side = "top" if name == "L" else "bottom"
            ax.text(1.02, end, label, transform=ax.get_yaxis_transform(), va=side, color=BLUE)
    # The arrow bows away from the segment, which would hide it.
    arrow = dict(arrowstyle="-|>", color=INK, connectionstyle="arc3,rad=0.35", shrinkA=6, shrinkB=6)
    if abs(new - old).max() > 0.3 * pad:
        ax.annotate("", tuple(new), tuple(old), arrowprops=arrow)
    handles = [
        segment,
        *ax.plot(*old, "o", markersize=9, mfc="white", mec=INK, mew=1.5, label="before"),
        *ax.plot(*new, "o", markersize=9, mfc=VERMILION, mec=INK, mew=1.5, label="after"),
    ]
    outcome = "η ≤ 0, so an end is best" if step.eta <= 0 else "the minimum is inside"
    if step.eta > 0 and not step.L <= step.unclipped <= step.H:
        outcome = f"{short(step.unclipped)} is clipped to {'L' if step.unclipped < step.L else 'H'}"
        best = on_line(step.unclipped)
        if np.all((-pad < best) & (best < shown + pad)):
            handles += ax.plot(*best, "X", markersize=9, mfc=VERMILION, mec="white", label="unclipped")
    ax.set(xlim=(-pad, shown[0] + pad), ylim=(-pad, shown[1] + pad), aspect="equal")
    ax.set(xlabel=f"α₁  (row {step.i1})", ylabel=f"α₂  (row {step.i2})")
    for axis, C in (ax.xaxis, step.C1), (ax.yaxis, step.C2):
        if np.isfinite(C):
            axis.set_ticks([0, C], ["0", f"C = {short(C)}"])
    ax.tick_params("y", labelrotation=90)
    plt.setp(ax.get_yticklabels(), va="center")
    relation = "=" if step.y1 == step.y2 else "≠"
    ax.set_title(f"Step {step.number}: y₁ {relation} y₂, {outcome}".replace("-", "−"), fontsize="medium")
    if legend:
        legend_below(ax, handles, 4)
    return ax


def _thinned(steps: Iterable[Step], most: int) -> list[Step]:
    """At most `most` steps, evenly spaced, with the last. Only so many are ever held."""
    kept: list[Step] = []
    stride = 1
    for count, step in enumerate(steps):
        if kept and (count - 1) % stride:
            kept.pop()  # It was held only in case it was the last.
        if len(kept) == most:
            kept = kept[::2]
            stride *= 2
        kept.append(step)
    return kept


def animation(
    steps: Iterable[Step],
    *,
    ax: Axes | None = None,
    legend: bool = True,
    max_frames: int = 100,
    interval: float = 250,
    resolution: int = 150,
) -> FuncAnimation:
    """The boundary after each step of a `trace` on two columns, with the step's pair ringed.

    A longer trace is thinned evenly to at most `max_frames`. `interval` is in milliseconds. Keep the result
    while it plays, or call its `save("smo.gif")` or `to_jshtml()`.
    """
    if max_frames < 2:
        raise ValueError(f"max_frames must be at least 2. Got {max_frames!r}.")
    if not (frames := _thinned(steps, max_frames)):
        raise ValueError(NO_STEPS)
    problem = frames[0].problem
    plane = Plane(problem.X, problem.kernel, resolution)
    ax = plane.axes(ax)
    grid = plane.grid()
    svc = problem.estimator
    drawn: list[Artist] = []

    def draw(step: Step) -> list[Artist]:
        while drawn:
            drawn.pop().remove()
        f = step.decision_function(grid)
        z = problem.y * step.decision_function(problem.X)
        roles = roles_of(z, z < 0, svc.tol, 0.5 * (step.alpha > 0))
        drawn.extend(plane.draw_margins(ax, np.array([-f, f])))
        drawn.extend(plane.draw_rows(ax, np.where(problem.C > 0, problem.y > 0, -1), roles))
        pair = plane.rows[list(step.pair)].T
        drawn.extend(ax.plot(*pair, "o", markersize=19, mfc="none", mec=VERMILION, mew=2, label="the pair"))
        ax.set_title(f"Step {step.number:,}", loc="left", fontsize="medium")
        ax.set_title(f"Ψ = {step.objective:.5g}".replace("-", "−"), loc="right", fontsize="medium")
        return drawn

    draw(frames[0])
    if legend:
        legend_below(ax, [*legend_handles(svc.classes_.tolist()), ax.lines[-1]], 5)
    return FuncAnimation(ax.figure.figure, draw, frames, interval=interval, repeat_delay=2000)
