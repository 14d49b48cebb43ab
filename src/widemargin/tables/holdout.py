"""Which rows a score is measured on, so that they differ from the training rows as new rows will."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from widemargin.tables import splits
from widemargin.tables.categories import category_codes, count_categories
from widemargin.tables.cells import Spelling
from widemargin.tables.columns import FEW_VALUES, Column
from widemargin.tables.splits import Split

FOLDS = 5
SMALL_TABLE = 2000  # Up to so many rows or subjects, each is held out once. A fifth would give a noisy score.
MOST_HELD_OUT = 10_000
PERIODS = 2  # The latest fifths, each predicted from all before it. One alone is often a single season.

PERSON = r"subj|subject|patient|person|participant|respondent|individual|user|customer|client|household"
PERSON_NAME = re.compile(rf"(?i)^({PERSON})[\W_]?(id|name|key|code|number|num|no|nr)?\.?$")
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^pid$)|[a-z]I[dD]$")
REPEATING = 0.95  # An identifier repeats if it has fewer values than this share of the rows.
LARGEST_SUBJECT = 0.3  # As a share of the rows.
IN_ORDER = 0.95  # The rank correlation of the dates with the rows' places.
FEWEST_DATES = 5


class Holdout(NamedTuple):
    """Random rows, unless there are subjects or times. With both, the subjects who came last."""

    subjects: np.ndarray  # Each row's number, from 0. Without a `group`, each row has its own.
    group: str | None = None
    times: np.ndarray | None = None  # A row with no date has −∞.
    time: str | None = None

    @staticmethod
    def at_random(rows: int) -> "Holdout":
        return Holdout(np.arange(rows))

    @property
    def is_random(self) -> bool:
        return self.group is None and self.time is None

    def splits(self, y: np.ndarray, rng: np.random.Generator) -> list[Split]:
        parts = max(FOLDS, len(y) // MOST_HELD_OUT)
        is_small = self.subjects.max() < SMALL_TABLE and len(y) <= MOST_HELD_OUT
        if self.times is None:
            return splits.folds(y, parts, rng, self.subjects)[: FOLDS if is_small else 1]
        firsts = np.full(self.subjects.max() + 1, np.inf)
        np.minimum.at(firsts, self.subjects, self.times)
        keys = firsts[self.subjects]
        if self.group is not None:  # Subjects who came together are parted at random.
            keys = np.lexsort([rng.random(len(firsts)), firsts]).argsort()[self.subjects]
        values, counts = np.unique(keys, return_counts=True)
        later = len(y) - counts.cumsum()[:-1]
        periods = range(1, 1 + (PERIODS if parts == FOLDS else 1))
        cuts = np.unique([values[abs(later - period * len(y) / parts).argmin()] for period in periods])
        return [
            (np.flatnonzero(keys <= start), np.flatnonzero((start < keys) & (keys <= end)))
            for start, end in pairwise([*cuts, np.inf])
        ]

    def clusters(self, rows: np.ndarray) -> np.ndarray:
        """Keys in whose order these rows are cut into blocks that are about independent, for error bars."""
        if self.group is None and self.times is not None:
            return np.asarray(self.times[rows].argsort(kind="stable").argsort())
        return np.asarray(np.random.default_rng(0).permutation(self.subjects.max() + 1)[self.subjects[rows]])


def subject_numbers(cells: pl.Series, spelling: Spelling) -> np.ndarray:
    """A row with a missing cell is a subject of its own."""
    names = sorted(name for name in count_categories(cells) if not spelling.is_missing(name))
    codes = category_codes(cells, names, spelling.is_missing)
    return np.where(codes < 0, len(names) + np.cumsum(codes < 0) - 1, codes)


def repeating_identifier(frame: pl.DataFrame, names: Sequence[str], spelling: Spelling) -> str | None:
    """The column that is named as an identifier and repeats. Of several, the one with the most values."""
    found = {}
    for name in names:
        cells = frame[name]
        is_person = bool(PERSON_NAME.search(name))
        is_measured = cells.dtype.is_float() and (cells.fill_nan(None) % 1 != 0).any()
        if not (is_person or ID_NAME.search(name)) or cells.dtype.is_nested() or is_measured:
            continue
        sizes = np.bincount(subject_numbers(cells, spelling))
        # An identifier with few values, such as a shop's, is a category that new rows will have too.
        is_many = np.count_nonzero(sizes > 1) >= FOLDS and len(sizes) >= (FOLDS if is_person else FEW_VALUES)
        if is_many and len(sizes) < REPEATING * len(cells) and sizes.max() <= LARGEST_SUBJECT * len(cells):
            found[name] = len(sizes)
    return max(found, key=lambda name: found[name], default=None)


def times_of(column: Column, frame: pl.DataFrame, spelling: Spelling) -> np.ndarray:
    return np.nan_to_num(column.values(frame, column.name, spelling), nan=-np.inf)


def is_in_order(times: np.ndarray) -> bool:
    """Whether the rows run from early to late or back, give or take a few."""
    known = times[np.isfinite(times)]
    distinct, codes, counts = np.unique(known, return_inverse=True, return_counts=True)
    if len(distinct) < FEWEST_DATES or 2 * len(known) < len(times):
        return False
    ranks = (counts.cumsum() - counts / 2)[codes]
    return bool(abs(np.corrcoef(ranks, np.arange(len(known)))[0, 1]) >= IN_ORDER)
