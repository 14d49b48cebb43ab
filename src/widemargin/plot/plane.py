"""Rows and margins, drawn in the plane of two columns, or of one column and the targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from widemargin.inspection.explanation import ROLES
from widemargin.inspection.margins import INSIDE, MISCLASSIFIED, ON_MARGIN, OUTSIDE
from widemargin.kernels.columns import MatrixLike, as_rows, column_names
from widemargin.model.expansion import AnyKernel
from widemargin.plot.style import BLUE, GREY, INK, axes_for, class_look, literal, tint

MOST_RESOLUTION = 2000
LINES = (1.6, "-"), (0.8, "--")  # The width and style of a boundary, and of a margin.


class Captions(NamedTuple):
    """What a kind of model calls its lines and its rows' roles. Each is also the gid of what is drawn."""

    lines: tuple[str, ...]
    roles: dict[int, str]


CLASSIFIER = Captions(("boundary", "margin"), dict(enumerate(ROLES)))
TUBE = Captions(("f(x)", "f(x) ± ε"), {OUTSIDE: "in_tube", ON_MARGIN: "on_edge", INSIDE: "outside_tube"})
ONE_CLASS = Captions(("boundary",), {OUTSIDE: "inlier", ON_MARGIN: "on_boundary", MISCLASSIFIED: "outlier"})


def _role_look(role: int, colour: str, shape: str) -> tuple[str, str, str, float, float]:
    """The marker's shape, face, edge, the edge's width, and area."""
    return {
        OUTSIDE: (shape, tint(colour, 0.85), "white", 0.4, 26),
        ON_MARGIN: (shape, colour, INK, 1.5, 62),
        INSIDE: (shape, "white", colour, 1.4, 34),
        MISCLASSIFIED: ("X", colour, "white", 0.6, 66),
    }[role]


def legend_handles(classes: Sequence[object] = (), captions: Captions = CLASSIFIER) -> list[Line2D]:
    def marker(role: int, colour: str, shape: str, label: str) -> Line2D:
        shape, face, edge, width, area = _role_look(role, colour, shape)
        size = max(area, 30) ** 0.5
        return Line2D([], [], ls="", marker=shape, mfc=face, mec=edge, mew=width, ms=size, label=label)

    lines = zip(captions.lines, LINES, strict=False)
    return [
        *(Line2D([], [], color=INK, lw=width, ls=style, label=name) for name, (width, style) in lines),
        *(marker(role, GREY, "o", name.replace("_", " ")) for role, name in captions.roles.items()),
        *(marker(OUTSIDE, *class_look(number), literal(label)) for number, label in enumerate(classes)),
    ]


class Plane:
    """The rows, and a grid of points that covers them. With `targets`, those are the second axis."""

    def __init__(
        self, X: MatrixLike, kernel: AnyKernel | None, resolution: int, targets: np.ndarray | None = None
    ) -> None:
        if kernel == "precomputed":
            raise ValueError("A precomputed kernel has no values between the rows to draw a boundary from.")
        if targets is None and np.shape(X)[1:] != (2,):
            raise ValueError(
                f"A boundary is drawn over two columns, but X has shape {np.shape(X)}. "
                "Fit on two of them, or put PCA(2) before the SVM in a pipeline."
            )
        if not 2 <= resolution <= MOST_RESOLUTION:
            raise ValueError(f"resolution must be from 2 to {MOST_RESOLUTION}. Got {resolution!r}.")
        self.container: type = type(X)
        self.names = column_names(X)
        columns = as_rows(X.toarray() if hasattr(X, "toarray") else X, "X")
        self.rows = columns if targets is None else np.column_stack([columns, targets])
        low, high = self.rows.min(axis=0), self.rows.max(axis=0)
        spans = np.where(high > low, high - low, (high - low).max() or 1.0)
        self.across, self.up = np.linspace(low - 0.1 * spans, high + 0.1 * spans, resolution).T
        self.coordinates = [self.across, self.up][: columns.shape[1]]
        # Columns that are alike in scale share one, so that the picture's distances are the kernel's.
        self.is_to_scale = targets is None and 0.4 < spans[1] / spans[0] < 1.3
        self.tallness = float(spans[1] / spans[0]) if self.is_to_scale else 0.75

    def axes(self, ax: Axes | None) -> Axes:
        """The caller's axes, or new ones, set to show the grid."""
        ax = axes_for(ax, 6.4, 5.8 * self.tallness + (1.3 if self.names else 1.1))
        ax.set(xlim=self.across[[0, -1]], ylim=self.up[[0, -1]])
        if self.is_to_scale:
            ax.set_aspect("equal")
        if self.names and all(isinstance(name, str) for name in self.names):
            for axis, name in zip((ax.xaxis, ax.yaxis), self.names, strict=False):
                axis.set_label_text(literal(name))
        return ax

    def grid(self) -> MatrixLike:
        """The grid's points, in the same kind of container as the rows."""
        points = np.column_stack([axis.ravel() for axis in np.meshgrid(*self.coordinates)])
        if self.names is not None:
            return self.container(dict(zip(self.names, points.T, strict=True)))
        return self.container(points) if hasattr(self.container, "toarray") else points

    def draw_margins(self, ax: Axes, leads: np.ndarray, captions: Captions = CLASSIFIER) -> list[Artist]:
        """`leads[class, grid point]` is the class's least y f(x): 0 on its boundary and 1 on its margin."""
        drawn: list[Artist] = []
        levels = range(len(captions.lines))
        for number, lead in enumerate(leads.reshape(len(leads), len(self.up), len(self.across))):
            surface = self.across, self.up, lead
            colours = [tint(class_look(number)[0], strength) for strength in (0.07, 0.2)[-len(levels) :]]
            if lead.max() > 0:
                drawn.append(ax.contourf(*surface, [*levels, max(2, lead.max())], colors=colours, zorder=0))
            for level, name, (width, style) in zip(levels, captions.lines, LINES, strict=False):
                is_drawn_already = level == 0 and number == 1 and len(leads) == 2
                if lead.min() < level < lead.max() and not is_drawn_already:
                    drawn.append(ax.contour(*surface, [level], colors=INK, linestyles=style))
                    drawn[-1].set(linewidth=width, zorder=1, gid=name)
        return drawn

    def draw_tube(self, ax: Axes, f: np.ndarray, epsilon: float) -> None:
        """`f` holds the function's values on the grid."""
        ax.fill_between(self.across, f - epsilon, f + epsilon, color=tint(BLUE, 0.12), zorder=0)
        for name, (width, style), offsets in zip(TUBE.lines, LINES, ([0], [-epsilon, epsilon]), strict=True):
            ax.plot(self.across, f[:, None] + offsets, color=INK, lw=width, ls=style, zorder=1, gid=name)
        ax.autoscale(axis="y")  # The tube may be wider than the rows.

    def draw_rows(
        self, ax: Axes, own: np.ndarray, roles: np.ndarray, captions: Captions = CLASSIFIER
    ) -> list[Artist]:
        """Colour and shape tell a row's class, `own`; its outline, or a cross, tells its role."""
        drawn: list[Artist] = []
        inches = ax.get_position(original=True).width * ax.figure.bbox.width / ax.figure.dpi
        scale = np.clip(inches / 4, 0.3, 1) * np.clip((200 / len(own)) ** 0.5, 0.12, 1)
        for role in OUTSIDE, INSIDE, MISCLASSIFIED, ON_MARGIN:
            for number in np.unique(own[(roles == role) & (own >= 0)]).tolist():
                shape, face, edge, width, area = _role_look(role, *class_look(number))
                area *= scale * (0.85 if shape in "sD" else 1)
                x, y = self.rows[(own == number) & (roles == role)].T
                drawn.append(ax.scatter(x, y, area, marker=shape, fc=face, ec=edge, lw=width * scale**0.5))
                drawn[-1].set(zorder=2, gid=captions.roles[role])
        return drawn
