"""Rows and margins, drawn in the plane of two columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from widemargin.inspection.explanation import ROLES
from widemargin.inspection.margins import INSIDE, MISCLASSIFIED, ON_MARGIN, OUTSIDE
from widemargin.kernels.columns import as_rows, column_names
from widemargin.plot.style import GREY, INK, axes_for, class_look, literal, tint

MOST_RESOLUTION = 2000
BOUNDARY: dict[str, Any] = {"color": INK, "linewidth": 1.6, "linestyle": "-"}
MARGIN: dict[str, Any] = {"color": INK, "linewidth": 0.8, "linestyle": "--"}


def _role_look(role: int, colour: str) -> tuple[Any, Any, float, float]:
    """Face, edge, the edge's width, and area."""
    return {
        OUTSIDE: (tint(colour, 0.85), "white", 0.4, 26),
        ON_MARGIN: (colour, INK, 1.5, 62),
        INSIDE: ("white", colour, 1.4, 34),
        MISCLASSIFIED: (colour, "white", 0.6, 66),
    }[role]


def legend_handles(classes: Sequence[Any]) -> list[Line2D]:
    def marker(role: int, colour: str, shape: str, label: str) -> Line2D:
        face, edge, width, area = _role_look(role, colour)
        shape, area = ("X", area) if role == MISCLASSIFIED else (shape, max(area, 30))
        return Line2D([], [], ls="", marker=shape, mfc=face, mec=edge, mew=width, ms=area**0.5, label=label)

    return [
        Line2D([], [], label="boundary", **BOUNDARY),
        Line2D([], [], label="margin", **MARGIN),
        *(marker(role, GREY, "o", name.replace("_", " ")) for role, name in enumerate(ROLES)),
        *(marker(OUTSIDE, *class_look(number), literal(label)) for number, label in enumerate(classes)),
    ]


class Plane:
    """The rows, and a grid of points that covers them."""

    def __init__(self, X: Any, kernel: Any, resolution: int) -> None:
        if kernel == "precomputed":
            raise ValueError("A precomputed kernel has no values between the rows to draw a boundary from.")
        if len(shape := np.shape(X)) != 2 or shape[1] != 2:
            raise ValueError(
                f"A boundary is drawn over two columns, but X has shape {shape}. "
                "Fit on two of them, or put PCA(2) before the SVC in a pipeline."
            )
        if not 2 <= resolution <= MOST_RESOLUTION:
            raise ValueError(f"resolution must be from 2 to {MOST_RESOLUTION}. Got {resolution!r}.")
        self.X, self.names = X, column_names(X)
        self.rows = as_rows(X.toarray() if hasattr(X, "toarray") else X, "X")
        low, high = self.rows.min(axis=0), self.rows.max(axis=0)
        spans = np.where(high > low, high - low, (high - low).max() or 1.0)
        self.across, self.up = np.linspace(low - 0.1 * spans, high + 0.1 * spans, resolution).T
        # Columns that are alike in scale share one, so that the picture's distances are the kernel's.
        self.is_to_scale = 0.4 < spans[1] / spans[0] < 1.3
        self.tallness = float(spans[1] / spans[0]) if self.is_to_scale else 0.75

    def axes(self, ax: Axes | None) -> Axes:
        return axes_for(ax, 6.4, 5.8 * self.tallness + (1.3 if self.names else 1.1))

    def grid(self) -> Any:
        """The grid's points, in the same kind of container as the rows."""
        points = np.column_stack([axis.ravel() for axis in np.meshgrid(self.across, self.up)])
        if self.names is not None:
            return type(self.X)(dict(zip(self.names, points.T, strict=True)))
        return type(self.X)(points) if hasattr(self.X, "toarray") else points

    def frame(self, ax: Axes) -> None:
        ax.set(xlim=self.across[[0, -1]], ylim=self.up[[0, -1]])
        if self.is_to_scale:
            ax.set_aspect("equal")
        if self.names and all(isinstance(name, str) for name in self.names):
            ax.set(xlabel=literal(self.names[0]), ylabel=literal(self.names[1]))

    def draw_margins(self, ax: Axes, leads: np.ndarray) -> list[Artist]:
        """`leads[class, grid point]` is the class's least y f(x): 0 on its boundary and 1 on its margin."""
        drawn: list[Artist] = []
        for number, lead in enumerate(leads.reshape(len(leads), len(self.up), len(self.across))):
            colours = [tint(class_look(number)[0], strength) for strength in (0.07, 0.2)]
            if lead.max() > 0:
                levels = [0, 1, max(2, lead.max())]
                drawn.append(ax.contourf(self.across, self.up, lead, levels, colors=colours, zorder=0))
            for level, name, look in (0, "boundary", BOUNDARY), (1, "margin", MARGIN):
                is_drawn_already = level == 0 and number == 1 and len(leads) == 2
                if lead.min() < level < lead.max() and not is_drawn_already:
                    plural: dict[str, Any] = {f"{key}s": [value] for key, value in look.items()}
                    drawn.append(ax.contour(self.across, self.up, lead, [level], zorder=1, **plural))
                    drawn[-1].set_gid(name)
        return drawn

    def draw_rows(self, ax: Axes, own: np.ndarray, roles: np.ndarray) -> list[Artist]:
        """Colour and shape tell a row's class; its outline, or a cross, tells its role."""
        drawn: list[Artist] = []
        inches = ax.get_position(original=True).width * ax.figure.bbox.width / ax.figure.dpi
        scale = np.clip(inches / 4, 0.3, 1) * np.clip((200 / len(own)) ** 0.5, 0.12, 1)
        for role in OUTSIDE, INSIDE, MISCLASSIFIED, ON_MARGIN:
            for number in np.unique(own[(roles == role) & (own >= 0)]).tolist():
                colour, shape = class_look(number)
                face, edge, width, area = _role_look(role, colour)
                rows = self.rows[(own == number) & (roles == role)]
                marks = ax.scatter(
                    rows[:, 0],
                    rows[:, 1],
                    s=area * scale * (0.85 if shape in "sD" and role != MISCLASSIFIED else 1),
                    marker="X" if role == MISCLASSIFIED else shape,
                    facecolors=[face],
                    edgecolors=[edge],
                    linewidths=width * scale**0.5,
                    zorder=2,
                    gid=ROLES[role],
                )
                drawn.append(marks)
        return drawn
