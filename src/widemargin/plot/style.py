"""The look that the pictures share. Colour never carries a meaning alone."""

from collections.abc import Sequence
from functools import partial
from numbers import Real

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
PALETTE = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#F0E442"
BLUE, ORANGE, GREEN, PURPLE, VERMILION, SKY, YELLOW = PALETTE
SHAPES = "os^Dvp<h>"  # Their number and the colours' have no common factor, so 63 classes all differ.
INK, GREY = "#1F2430", "#8A8F99"
LEGEND_SPACING = {"handletextpad": 0.2, "columnspacing": 1.2}


def class_look(number: int) -> tuple[str, str]:
    return PALETTE[number % len(PALETTE)], SHAPES[number % len(SHAPES)]


def tint(colour: str, strength: float) -> str:
    """The colour, thinned with white."""
    return to_hex(tuple(1 - strength * (1 - np.array(to_rgb(colour)))))


def tidied(ax: Axes) -> Axes:
    ax.spines[:].set_color(GREY)
    ax.tick_params(color=GREY, labelsize="small")
    return ax


def axes_for(ax: Axes | None, width: float, height: float) -> Axes:
    """The caller's axes as they are, or those of a new figure."""
    return tidied(plt.subplots(figsize=(width, height), layout="constrained")[1]) if ax is None else ax


def literal(text: object) -> str:
    """A user's text, kept from being read as a formula."""
    return str(text).replace("$", r"\$")


def short(value: object) -> str:
    """A parameter's value, as a label."""
    if isinstance(value, Real) and not isinstance(value, bool):
        return f"{value:.0f}" if 100 <= float(value) < 1e6 else f"{value:.3g}".replace("inf", "∞")
    return literal(value)


def legend_below(owner: Axes | FigureBase, handles: Sequence[Line2D], columns: int) -> None:
    """A legend under a figure, or under axes and their label, where it hides nothing."""
    labels = [f" {handle.get_label()}" for handle in handles]  # The space shows those that start with "_".
    place = partial(owner.legend, loc="outside lower center")
    if isinstance(owner, Axes):
        pad = 4 if owner.get_xlabel() else 2.2
        place = partial(owner.legend, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=pad)
    legend = place(handles, labels, ncols=columns, frameon=False, fontsize="small", **LEGEND_SPACING)
    for handle in legend.get_lines():
        handle.set_markersize(min(handle.get_markersize(), 9))
