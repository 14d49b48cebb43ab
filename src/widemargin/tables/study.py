"""Decide what a table's columns are, and learn their preparation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from widemargin.tables.cells import CellError, Spelling
from widemargin.tables.columns import IDENTIFIER_NAME, Column, learn, recognise
from widemargin.tables.frames import LINE, counted, find_columns, listed, names_of
from widemargin.tables.preparation import Preparation
from widemargin.tables.target import Target, recognise_target

FEWEST_ROWS = 10
MOST_VALUES = 500_000_000


@dataclass(frozen=True)
class Study:
    """A table's labelled rows, and the kind of each column. Nothing has been learnt from them yet."""

    frame: pl.DataFrame
    spelling: Spelling
    columns: list[Column]
    kinds_given: set[str]  # The columns whose kind the user gave.
    target: Target | None
    y: np.ndarray  # Class positions or values; zeros with no target.
    unlabelled: list[int]  # The lines of the rows that have no target.

    def prepare(self, rows: np.ndarray | slice) -> Preparation:
        """Learn fills, scales and categories from `rows` alone."""
        frame = self.frame[rows]
        spelling = self.spelling
        columns = [
            learn(column, frame, spelling, keep=column.name in self.kinds_given) for column in self.columns
        ]
        target = self.target and self.target.scaled_to(self.y[rows])
        return Preparation(
            tuple(columns), target, spelling.missing, spelling.decimal, spelling.dates, spelling.separator
        )


def study(
    frame: pl.DataFrame,
    spelling: Spelling,
    target_name: str | None,
    task: str,
    *,
    drop: Sequence[str] = (),
    numbers: Sequence[str] = (),
    categories: Sequence[str] = (),
) -> Study:
    names = names_of(frame)
    given = {name: Column(name, "number") for name in find_columns(numbers, names)}
    given |= {name: Column(name, "category") for name in find_columns(categories, names)}
    given |= {name: Column(name, "left out", "as asked") for name in find_columns(drop, names)}

    target = None
    y = np.zeros(len(frame))
    if target_name is not None:
        [target_name] = find_columns([target_name], names)
        if task == "novelty":
            given[target_name] = Column(target_name, "left out", "novelty detection has no use for a target")
        else:
            target = recognise_target(frame, target_name, spelling, task)
            y = target.read(frame, spelling)
            names.remove(target_name)
    labelled = ~np.isnan(y)
    unlabelled = frame[LINE].filter(~labelled).to_list()
    frame, y = frame.filter(labelled), y[labelled]
    if len(frame) < FEWEST_ROWS:
        rows = counted(len(frame), "row") + " with a target" * bool(unlabelled)
        raise ValueError(f"the table has {rows}; tuning and scoring a model needs at least {FEWEST_ROWS}")
    if target and target.classes and np.sum(np.bincount(y.astype(np.intp)) >= 3) < 2:
        raise ValueError(
            f"at least two classes of {target.name!r} need three rows each, to tune and score a model"
        )

    columns, parsed = [], []
    for name in names:
        try:
            columns.append(column := _kind(frame, name, spelling, given.get(name)))
            if column.kind in ("number", "date"):
                values = column.values(frame, name, spelling)  # A bad cell must show now, not after tuning.
                may_become_categories = IDENTIFIER_NAME.search(name)
                if column.kind == "number" and not may_become_categories:
                    parsed.append(pl.Series(name, values))
        except CellError as error:
            raise CellError(f"{error}; or `drop` the column") from None
    return Study(frame.with_columns(parsed), spelling, columns, set(given), target, y, unlabelled)


def _kind(frame: pl.DataFrame, name: str, spelling: Spelling, given: Column | None) -> Column:
    if given and given.kind != "number":
        return given
    column = recognise(frame, name, spelling)
    return given if given and column.kind != "number" else column


def check_features(preparation: Preparation, rows: int) -> None:
    if not preparation.is_sparse and rows * preparation.width > MOST_VALUES:
        size = f"{rows:,} rows of {preparation.width:,} features"
        raise ValueError(f"{size} are over the limit of {MOST_VALUES:,} values; `drop` some columns")
    if not preparation.used:
        reasons = [f"{column.name}: {column.note}" for column in preparation.columns]
        why = f" ({listed(reasons, most=3)})" if reasons else ""
        raise ValueError(f"no column is left to learn from{why}")
