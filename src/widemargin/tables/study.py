"""Decide what a table's columns are, and learn their preparation."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from widemargin.tables.cells import Spelling
from widemargin.tables.columns import IDENTIFIER_NAME, Column, learn, recognise
from widemargin.tables.frames import counted, find_columns, names_of
from widemargin.tables.preparation import Preparation
from widemargin.tables.target import labelled_rows, recognise_target, task_of

FEWEST_ROWS = 10
FEWEST_OF_A_CLASS = 3


class Study:
    """A table's labelled rows, and the kind of each column. Nothing has been learnt from them yet."""

    def __init__(
        self, frame: pl.DataFrame, spelling: Spelling, target: str | None, task: str, **kinds: Sequence[str]
    ) -> None:
        """`kinds` may list the columns to use as `numbers`, to use as `categories`, and to `drop`."""
        names = names_of(frame)
        self.given: dict[str, Column] = {}  # The columns whose kind the user gave.
        for option, kind in {"numbers": "number", "categories": "category", "drop": "left out"}.items():
            for name in find_columns(kinds.get(option, ()), names):
                self.given[name] = Column(name, kind, "as asked")

        self.target = None
        if target is not None:
            [target] = find_columns([target], names)
            if task == "novelty":
                self.given[target] = Column(target, "left out", "novelty detection has no use for a target")
            else:
                self.target = recognise_target(frame, target, spelling, task)
                names.remove(target)
        self.task = task_of(self.target)
        self.spelling = spelling
        self.frame, self.y, self.notes = labelled_rows(frame, spelling, self.target)
        self.unlabelled = len(frame) - len(self.frame)
        self._check_rows()

        parsed: list[pl.Series] = []
        try:
            self.columns = [self._column(name, parsed) for name in names]
        except ValueError as error:
            raise ValueError(f"{error}; or `drop` the column") from None
        self.frame = self.frame.with_columns(parsed)

    def _check_rows(self) -> None:
        if len(self.y) < FEWEST_ROWS:
            rows = counted(len(self.y), "row") + " with a target" * bool(self.unlabelled)
            raise ValueError(f"the table has {rows}; tuning and scoring a model needs at least {FEWEST_ROWS}")
        target = self.target
        if target and target.classes and np.sum(np.bincount(target.encode(self.y)) >= FEWEST_OF_A_CLASS) < 2:
            raise ValueError(
                f"at least two classes of {target.name!r} need three rows each, to tune and score a model"
            )

    def _column(self, name: str, parsed: list[pl.Series]) -> Column:
        """A column's kind. Its numbers are added to `parsed`, so that the folds need not read them again."""
        column = self.given.get(name) or recognise(self.frame, name, self.spelling)
        if name in self.given and column.kind == "number":  # Its unit is still to be found.
            column = Column(name, "number", unit=recognise(self.frame, name, self.spelling).unit)
        if column.kind in ("number", "date"):
            values = column.values(self.frame, name, self.spelling)  # A bad cell must show before tuning.
            may_become_categories = IDENTIFIER_NAME.search(name)
            if column.kind == "number" and not may_become_categories:
                parsed.append(pl.Series(name, values))
        return column

    def prepare(self, rows: np.ndarray | slice) -> Preparation:
        """Learn fills, scales and categories from `rows` alone."""
        frame = self.frame[rows]
        spelling = self.spelling
        columns = tuple(learn(each, frame, spelling, keep=each.name in self.given) for each in self.columns)
        target = self.target and self.target.scaled_to(self.y[rows])
        written = (spelling.missing, spelling.decimal, spelling.dates, spelling.separator)
        return Preparation(columns, target, *written)
