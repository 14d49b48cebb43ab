"""svm-scale's linear scaling, and the range file that records it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from widemargin.formats.libsvm.data import LibsvmRows, positions
from widemargin.formats.libsvm.text import MAX_INDEX, Text, is_whole, open_text
from widemargin.runtime.atomic import StrPath
from widemargin.runtime.caching import cached_property

Interval = tuple[float, float]
_ENTRIES_PER_BLOCK = 2**18


@dataclass(frozen=True)
class Ranges:
    """Maps [low, high] of each feature onto `limits`, and `label_range` onto `label_limits` if given."""

    limits: Interval
    features: np.ndarray
    low: np.ndarray
    high: np.ndarray
    label_range: Interval
    label_limits: Interval | None = None

    @classmethod
    def measure(cls, blocks: list[LibsvmRows], limits: Interval, label_limits: Interval | None) -> "Ranges":
        """The ranges of the features that vary. An absent entry is a zero."""
        features = np.unique(np.concatenate([np.empty(0, int), *(rows.features() for rows in blocks)]))
        low, high = np.full(len(features), np.inf), np.full(len(features), -np.inf)
        absences = np.full(len(features), sum(map(len, blocks)))
        for rows in blocks:
            columns = positions(rows.indices, features)
            np.minimum.at(low, columns, rows.values)
            np.maximum.at(high, columns, rows.values)
            np.subtract.at(absences, columns, 1)
        low[(absences > 0) & (low > 0)] = 0
        high[(absences > 0) & (high < 0)] = 0
        labels = np.concatenate([[], *(rows.labels for rows in blocks)])
        largest = np.finfo(float).max
        label_range = labels.min(initial=largest), labels.max(initial=-largest)
        varies = low < high
        return cls(limits, features[varies], low[varies], high[varies], label_range, label_limits)

    def check(self, rows: LibsvmRows) -> None:
        """Refuse rows that are not finite once scaled, through overflow or an empty range of labels."""
        labels, entry_rows, _, values = self._scaled_entries(rows)
        filled, fill_values = self._scaled_zeros
        for feature in self.features[filled[~np.isfinite(fill_values)]]:
            raise ValueError(f"feature {feature} cannot be scaled within the range of float64")
        wrong = ~np.isfinite(labels[:, 0])
        wrong[entry_rows[~np.isfinite(values)]] = True
        rows.refuse(wrong, "the row has no finite values once scaled")

    def scale(self, rows: LibsvmRows) -> Iterator[LibsvmRows]:
        """The scaled rows, in blocks: absent entries are scaled too, so sparse rows can become dense."""
        labels, entry_rows, columns, given_values = self._scaled_entries(rows)
        filled, fill_values = self._scaled_zeros
        width = max(len(self.features), 1)
        step = max(_ENTRIES_PER_BLOCK // (len(filled) + 1), 1)
        for start in range(0, len(rows), step):
            stop = min(start + step, len(rows))
            given = slice(*np.searchsorted(entry_rows, [start, stop]))
            # Merge the given entries with every row's filled ones, by place; the given ones win.
            fill_places = np.arange(start, stop)[:, None] * width + filled
            places = np.append(entry_rows[given] * width + columns[given], fill_places)
            places, first = np.unique(places, return_index=True)
            values = np.append(given_values[given], np.tile(fill_values, stop - start))[first]
            row, column = np.divmod(places[values != 0], width)
            indptr = np.searchsorted(row, np.arange(start, stop + 1))
            yield LibsvmRows(labels[start:stop], indptr, self.features[column], values[values != 0])

    def _scaled_entries(self, rows: LibsvmRows) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The scaled labels, and the row, column and scaled value of each entry that has a range."""
        labels = rows.leading
        if self.label_limits:
            labels = _rescale(labels, *self.label_range, self.label_limits)
        columns = positions(rows.indices, self.features)
        kept = columns >= 0
        columns = columns[kept]
        values = _rescale(rows.values[kept], self.low[columns], self.high[columns], self.limits)
        return labels, rows.entry_rows()[kept], columns, values

    @cached_property
    def _scaled_zeros(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns in which zero does not stay zero, and what it becomes."""
        scaled = _rescale(np.zeros(len(self.features)), self.low, self.high, self.limits)
        return np.flatnonzero(scaled), scaled[scaled != 0]

    def text(self) -> str:
        """The range file."""
        lines = ["y", _join(self.label_limits), _join(self.label_range)] if self.label_limits else []
        lines += ["x", _join(self.limits), *map(_join, zip(self.features, self.low, self.high, strict=True))]
        return "\n".join(lines) + "\n"

    @classmethod
    def read(cls, path: StrPath) -> "Ranges":
        with open_text(path) as text:
            label_limits = None
            label_range = 0.0, 0.0
            section = text.words()
            if section == ["y"]:
                label_limits = _interval(text)
                label_range = _interval(text)
                section = text.words()
            if section != ["x"]:
                raise text.error("a range file needs the line 'x' here")
            limits = _interval(text)
            ranges = {}
            while words := text.words():
                if len(words) != 3:
                    raise text.error("expected 'index minimum maximum'")
                index, low, high = text.numbers(words)
                if not is_whole(index) or index in ranges:
                    raise text.error(f"each index must be a whole number from 0 to {MAX_INDEX}, given once")
                ranges[index] = index, low, high
        table = np.array([row for row in sorted(ranges.values()) if row[1] != row[2]]).reshape(-1, 3)
        return cls(limits, table[:, 0].astype(int), table[:, 1], table[:, 2], label_range, label_limits)


def _rescale(
    values: np.ndarray, low: np.ndarray | float, high: np.ndarray | float, limits: Interval
) -> np.ndarray:
    lower, upper = limits
    with np.errstate(all="ignore"):  # The order of operations is svm-scale's, to give its last digits.
        span = np.subtract(high, low)
        inside = np.where(np.isfinite(span), lower + (upper - lower) * (values - low) / span, np.nan)
    return np.where(values == low, lower, np.where(values == high, upper, inside))


def _interval(text: Text) -> Interval:
    words = text.words()
    if len(words) != 2:
        raise text.error("expected two numbers")
    low, high = text.numbers(words)
    return low, high


def _join(numbers: Iterable[float]) -> str:
    return " ".join(f"{number:.17g}" for number in numbers)
