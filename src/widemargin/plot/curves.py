"""The losses, and the course of Platt's algorithm."""

from collections.abc import Iterable
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from widemargin.inspection.trace import Step
from widemargin.plot.style import BLUE, GREY, INK, ORANGE, PALETTE, axes_for, tint
from widemargin.problem.losses import LOSSES

DASHES = "-", (0, (5, 1.5)), (0, (5, 1.5, 1, 1.5)), (0, (1, 1.2))
NO_STEPS = "There are no steps to draw. A trace can be read only once: keep it with list(trace(...))."


def losses(*, ax: Axes | None = None) -> Axes:
    """Each loss of z = y f(x), against the 0/1 loss that it stands in for."""
    ax = axes_for(ax, 6.0, 3.8)
    z = np.linspace(-2, 3, 501)
    ax.axvspan(0, 1, color=tint(GREY, 0.14), linewidth=0)
    ax.plot([z[0], 0, 0, z[-1]], [1, 1, 0, 0], color=INK, linewidth=1.3, label="0/1", zorder=3)
    for (name, loss), colour, dashes in zip(LOSSES.items(), PALETTE, cycle(DASHES), strict=False):
        label = name.replace("_", " ")
        ax.plot(z, loss.of_margin(z), color=colour, linestyle=dashes, linewidth=2.2, label=label)
    for place, words in (-1, "misclassified"), (0.5, "inside"), (2, "outside"):
        ax.text(place, -0.17, words, ha="center", va="center", fontsize="small", color=INK)
    ax.set(xlim=z[[0, -1]], ylim=(-0.34, 4), yticks=range(5), xlabel="z = y f(x)", ylabel="loss")
    ax.legend(frameon=False, handlelength=3)
    return ax


def convergence(steps: Iterable[Step], *, ax: Axes | None = None) -> Axes:
    """How the KKT gap and the dual objective fall along a `trace`. Sweeps over all rows are shaded."""
    course = np.array([(step.number, step.gap, step.objective, step.only_free) for step in steps])
    if not len(course):
        raise ValueError(NO_STEPS)
    number, gap, objective, only_free = course.T
    ax = axes_for(ax, 6.4, 3.8)
    excess = f"Ψ above its last value, {objective[-1]:.6g}".replace("-", "−")
    curves = (gap, BLUE, 1.0, "KKT gap"), (objective - objective[-1], ORANGE, 2.4, excess)
    for values, colour, width, label in curves:
        values = np.where(values > 1e-14 * abs(values).max(), values, np.nan)
        ax.plot(number, values, color=colour, linewidth=width, marker="." * (len(number) < 40), label=label)
    ax.fill_between(
        np.add.outer(number, [-0.5, 0.5]).ravel(),
        0,
        1,
        where=np.repeat(only_free == 0, 2).tolist(),
        transform=ax.get_xaxis_transform(),
        color=tint(GREY, 0.2),
        linewidth=0,
        zorder=0,
        label="sweep over all rows",
    )
    if not any(np.isfinite(line.get_ydata()).any() for line in ax.lines):  # One step reached the optimum.
        ax.set_ylim(1e-3, 1)
    ax.set(yscale="log", xlabel="step", xlim=(number[0] - 0.5, number[-1] + 0.5))
    ax.locator_params("x", integer=True)
    ax.legend(frameon=False, loc="upper right", fontsize="small")
    return ax
