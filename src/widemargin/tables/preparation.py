"""A table's columns, turned into one matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from widemargin.tables.cells import Spelling
from widemargin.tables.columns import Column
from widemargin.tables.frames import find_columns, names_of
from widemargin.tables.target import Target, task_of

if TYPE_CHECKING:
    from widemargin.gram.matrix import Matrix
    from widemargin.model.embedding import Embedding

CELLS_AT_ONCE = 2_000_000
FEWEST_ROWS_AT_ONCE = 5000
CELLS_IN_A_SPARSE_ROW = 100  # A guess.


@dataclass(frozen=True)
class Preparation:
    """All that stands between a table and an SVM, as plain values."""

    columns: tuple[Column, ...]
    target: Target | None  # None in novelty detection.
    # How the training table was written.
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    dates: str | None = None
    separator: str | None = None
    embedding: "Embedding | None" = None  # With a learnt kernel.

    @property
    def spelling(self) -> Spelling:
        return Spelling(self.decimal, self.dates, self.missing, self.separator)

    @property
    def task(self) -> str:
        return task_of(self.target)

    @property
    def used(self) -> list[Column]:
        """In the order of their features, where a subject comes last."""
        return sorted((each for each in self.columns if each.width), key=lambda each: each.kind == "subject")

    @property
    def feature_count(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def width(self) -> int:
        """Of the SVM's rows."""
        return self.embedding.width if self.embedding else self.feature_count

    @property
    def has_subjects(self) -> bool:
        return any(column.kind == "subject" for column in self.columns)

    @property
    def is_sparse(self) -> bool:
        return any(column.kind == "sparse" for column in self.used)

    def spans(self) -> Iterator[tuple[Column, slice]]:
        """Each used column, with the place of its features."""
        start = 0
        for column in self.used:
            yield column, slice(start, start + column.width)
            start += column.width

    def features(self, frame: pl.DataFrame, spelling: Spelling) -> "Matrix":
        """The features of every row of `frame`, whose columns are found by name."""
        names = find_columns([column.name for column in self.used], names_of(frame))
        if self.is_sparse:  # Such a column is its table's only one.
            return self.used[0].encode_sparse(frame[names[0]])
        features = np.zeros((len(frame), self.feature_count))
        for (column, span), name in zip(self.spans(), names, strict=True):
            column.encode(frame, name, spelling, features[:, span])
        return features

    def embedded(self, features: "Matrix") -> "Matrix":
        return self.embedding(features) if self.embedding else features

    def matrix(self, frame: pl.DataFrame, spelling: Spelling) -> "Matrix":
        """The rows as the SVM reads them."""
        return self.embedded(self.features(frame, spelling))

    def pieces(self, frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """`frame` in at least one piece, each with a small `matrix`."""
        width = CELLS_IN_A_SPARSE_ROW if self.is_sparse else self.width
        rows = max(CELLS_AT_ONCE // width, FEWEST_ROWS_AT_ONCE)
        return (frame.slice(start, rows) for start in range(0, max(len(frame), 1), rows))

    def matrices(self, frame: pl.DataFrame, spelling: Spelling) -> Iterator["Matrix"]:
        return (self.matrix(piece, spelling) for piece in self.pieces(frame))
