"""The geometry of a report's charts, in the pixels of the SVG that its template draws."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from widemargin.tables.wording import JsonObject

LEFT, RIGHT, TOP, BOTTOM = 64, 620, 12, 280
HALF_RIGHT = 380  # Of a chart that shares its row with another.
MOST_CORNERS = 400  # Of a curve.

Numbers = TypeVar("Numbers", float, np.ndarray)
TemplateValues = dict[str, Any]  # What a part of report.html reads, by name.


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.6g}"


def _date(days: float) -> str:
    return np.datetime_as_string(np.datetime64(round(days * 1440), "m"), "auto").removeprefix("1970-01-01T")


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float  # The pixel of `low`.
    end: float

    def __call__(self, values: Numbers) -> Numbers:
        share = (values - self.low) / (self.high - self.low)
        return np.round(self.start + share * (self.end - self.start), 1)

    def ticks(
        self, *, whole: bool = False, most: int = 7, label: Callable[[float], str] = _number
    ) -> list[tuple[float, str]]:
        """The pixel and label of a few round values."""
        rough = (self.high - self.low) / most
        sizes = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
        step = next(size for size in sizes if size >= rough)
        step = max(step, 1) if whole else step
        values = np.arange(np.ceil(self.low / step), np.floor(self.high / step + 1e-9) + 1) * step + 0.0
        return [(self(value), label(value)) for value in values]


def _span(values: np.ndarray, padding: float = 0.0) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    room = (high - low) * padding if high - low > 1e-9 * abs(high) else max(abs(high), 1) / 2
    return low - room, high + room


def histogram(values: np.ndarray, groups: np.ndarray, marks: list[float]) -> TemplateValues:
    """Bars stacked by group, with a line at each of `marks`. The farthest values go into the end bars."""
    low, high = _span(np.append(np.quantile(values, [0.002, 0.998]), marks), 0.02)
    step = (high - low) / 40
    if len(marks) == 2 and marks[1] - marks[0] > step:  # So that bars end at the marks.
        step = (marks[1] - marks[0]) / np.round((marks[1] - marks[0]) / step)
    first, last = np.floor((low - marks[0]) / step), np.ceil((high - marks[0]) / step)
    edges = marks[0] + step * np.arange(first, last + 1)
    values = np.clip(values, edges[0], edges[-1])
    counts = np.array([np.histogram(values[groups == group], edges)[0] for group in range(groups.max() + 1)])
    tops = counts.cumsum(axis=0)
    x, y = Axis(edges[0], edges[-1], LEFT, RIGHT), Axis(0, 1.05 * tops.max(), BOTTOM, TOP)
    bars = [
        {
            "group": group,
            "rows": counts[group, k],
            "x": x(edges[k]),
            "y": y(tops[group, k]),
            "width": round(x(edges[k + 1]) - x(edges[k]) - 1, 1),
            "height": round(y(0) - y(counts[group, k]), 1),
        }
        for group, k in zip(*counts.nonzero(), strict=True)
    ]
    lines = [(x(mark), TOP, x(mark), BOTTOM) for mark in marks]
    return {"x": x.ticks(), "y": y.ticks(whole=True), "bars": bars, "lines": lines}


def residual_plot(predicted: np.ndarray, residuals: np.ndarray) -> TemplateValues:
    x = Axis(*_span(predicted, 0.03), LEFT, RIGHT)
    y = Axis(*_span(np.append(residuals, 0), 0.05), BOTTOM, TOP)
    dots = [(across, up, 2.5) for across, up in zip(x(predicted), y(residuals), strict=True)]
    return {"x": x.ticks(), "y": y.ticks(), "dots": dots, "lines": [(LEFT, y(0), RIGHT, y(0))]}


def diagonal_plot(bins: list[dict[str, float]], ends: np.ndarray) -> TemplateValues:
    """What came true against what was predicted, with a dot's area for its number of rows."""
    low, high = _span(np.append(ends, [[each["predicted"], each["true"]] for each in bins]), 0.05)
    x, y = Axis(low, high, LEFT, RIGHT), Axis(low, high, BOTTOM, TOP)
    most = max(each["rows"] for each in bins)
    dots = [
        (x(each["predicted"]), y(each["true"]), round(max(10 * (each["rows"] / most) ** 0.5, 2.5), 1))
        for each in bins
    ]
    return {"x": x.ticks(), "y": y.ticks(), "dots": dots, "lines": [(LEFT, BOTTOM, RIGHT, TOP)]}


def _path(x: np.ndarray, y: np.ndarray) -> str:
    corners = np.linspace(0, len(x) - 1, min(len(x), MOST_CORNERS)).astype(int)
    return " ".join(f"{across},{up}" for across, up in zip(x[corners], y[corners], strict=True))


def unit_square(
    curves: list[tuple[np.ndarray, np.ndarray]],
    chance: tuple[float, float] | None,
    dot: tuple[float, float] | None,
) -> TemplateValues:
    """Curves of one share against another. `chance` holds the two ends' heights of a line for guessing."""
    x, y = Axis(0, 1, LEFT, HALF_RIGHT), Axis(0, 1, BOTTOM, TOP)
    return {
        "x": x.ticks(),
        "y": y.ticks(),
        "right": HALF_RIGHT,
        "curves": [_path(x(across), y(up)) for across, up in curves],
        "lines": [(LEFT, y(chance[0]), HALF_RIGHT, y(chance[1]))] if chance else [],
        "dots": [(x(dot[0]), y(dot[1]), 6)] if dot else [],
    }


def effects(found: list[TemplateValues]) -> list[TemplateValues]:
    """Curves for numbers and dates, and shaded cells for categories, all on one scale."""
    means = [effect["means"].ravel() for effect in found if "means" in effect]
    y = Axis(*_span(np.concatenate(means or [np.zeros(1)]), 0.05), BOTTOM, TOP)

    def drawn(effect: TemplateValues) -> TemplateValues:
        if effect["kind"] == "category":
            shades = (effect["means"] - y.low) / (y.high - y.low)
            values = np.stack([effect["means"], shades], axis=-1).tolist()
            return {"rows": list(zip(effect["cells"], values, strict=True))}
        cells = np.array(effect["cells"])
        x = Axis(*_span(cells), LEFT, HALF_RIGHT)
        ticks = x.ticks(most=4, label=_date) if effect["kind"] == "date" else x.ticks(most=5)
        curves = [_path(x(cells), y(output)) for output in effect["means"].T]
        return {"plot": {"x": ticks, "y": y.ticks(), "right": HALF_RIGHT, "curves": curves}}

    return [effect | drawn(effect) if "means" in effect else effect for effect in found]


def heat_map(trials: list[JsonObject], chosen: JsonObject) -> TemplateValues:
    """The best score at each C and γ, with a shade from 0 to 1 that rises with its rank."""
    best: dict[tuple[float | None, float | None], float] = {}
    for trial in trials:
        point = (trial.get("C"), trial.get("gamma"))
        best[point] = max(best.get(point, -np.inf), trial["score"])
    ranked = np.unique(list(best.values()))
    cells = {
        point: {"score": score, "shade": (np.searchsorted(ranked, score) + 1) / len(ranked)}
        for point, score in best.items()
    }
    if (point := (chosen.get("C"), chosen.get("gamma"))) in cells:
        cells[point]["chosen"] = True
    costs = sorted({C for C, _ in best}, key=lambda C: float(C or 0), reverse=True)
    gammas = sorted({gamma for _, gamma in best}, key=lambda gamma: float(gamma or 0))
    return {"gammas": gammas, "rows": [(C, [cells.get((C, gamma)) for gamma in gammas]) for C in costs]}
