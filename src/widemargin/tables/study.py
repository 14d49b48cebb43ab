"""Decide what a table's columns are, and learn their preparation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from widemargin.gram.matrix import Matrix
from widemargin.tables import holdout
from widemargin.tables.cells import Spelling
from widemargin.tables.columns import IDENTIFIER_NAME, Column, are_dates, learn, recognise
from widemargin.tables.cross_fitting import Targets, cross_fitted
from widemargin.tables.frames import WEIGHT, counted, find_columns, listed, names_of
from widemargin.tables.holdout import Holdout
from widemargin.tables.preparation import Preparation
from widemargin.tables.target import labelled_rows, recognise_target, task_of, weighed

FEWEST_ROWS = 10
FEWEST_OF_A_CLASS = 3
MOST_VALUES = 500_000_000


class Roles(NamedTuple):
    """What the user said of the columns."""

    target: str | None
    task: str
    drop: Sequence[str]
    numbers: Sequence[str]
    categories: Sequence[str]
    weight: str | None
    group: str | None
    time: str | None
    split: str
    learns_kernel: bool


class Study:
    """A table's labelled rows, and the kind of each column. Nothing has been learnt from them yet."""

    def __init__(
        self, frame: pl.DataFrame, spelling: Spelling, roles: Roles, sample_weight: pl.Series | None = None
    ) -> None:
        names = names_of(frame)
        self.spelling = spelling
        self.given: dict[str, Column] = {}  # The columns whose kind the user gave.
        for option, kind in {"numbers": "number", "categories": "category", "drop": "left out"}.items():
            for name in find_columns(getattr(roles, option), names):
                self.given[name] = Column(name, kind, "as asked")
        target, weight, group, time = (
            name and find_columns([name], names)[0]
            for name in (roles.target, roles.weight, roles.group, roles.time)
        )
        if target is not None and target in (weight, group):
            raise ValueError(f"the target {target!r} cannot also be the `weight` or the `group`")
        if weight is not None:
            self.given[weight] = Column(weight, "left out", "the rows' weights")
        rows = len(frame)
        frame = weighed(frame, spelling, weight, sample_weight)
        has_zeros = len(frame) < rows

        self.target = None
        if target is not None and roles.task == "novelty":
            self.given[target] = Column(target, "left out", "novelty detection has no use for a target")
        elif target is not None:
            try:
                self.target = recognise_target(frame, target, spelling, roles.task)
            except ValueError as error:
                raise ValueError(f"{error}{' (rows of weight 0 do not count)' * has_zeros}") from None
            names.remove(target)
        self.task = task_of(self.target)
        self.frame, self.y, self.notes = labelled_rows(frame, spelling, self.target)
        self.weights = self.frame[WEIGHT].to_numpy()
        self.unlabelled = len(frame) - len(self.frame)
        self._check_rows()

        parsed: list[pl.Series] = []
        try:
            self.columns = [self._column(name, parsed, name == group) for name in names]
        except ValueError as error:
            raise ValueError(f"{error}; or `drop` the column") from None
        is_sparse = any(column.kind == "sparse" for column in self.columns)
        self.learns_kernel = roles.learns_kernel and self.target is not None and not is_sparse
        self.holdout = Holdout.at_random(len(self.y))
        if roles.split != "random":
            looks_for_them = self.target is not None and not (group or time)
            self._hold_out_subjects(
                holdout.repeating_identifier(self.frame, names, spelling) if looks_for_them else group
            )
            self._hold_out_latest(self._dates_in_order() if looks_for_them else time)
        self.frame = self.frame.with_columns(
            cells for cells in parsed if cells.name != self.holdout.group or cells.name in self.given
        )

    def _check_rows(self) -> None:
        if len(self.y) < FEWEST_ROWS:
            rows = counted(len(self.y), "row") + " with a target" * bool(self.unlabelled)
            raise ValueError(f"the table has {rows}; tuning and scoring a model needs at least {FEWEST_ROWS}")
        target = self.target
        if target and target.classes and np.sum(np.bincount(target.encode(self.y)) >= FEWEST_OF_A_CLASS) < 2:
            raise ValueError(
                f"at least two classes of {target.name!r} need three rows each, to tune and score a model"
            )

    def _column(self, name: str, parsed: list[pl.Series], is_group: bool) -> Column:
        """A column's kind. Its numbers are added to `parsed`, so that the folds need not read them again."""
        if is_group and name not in self.given:
            return Column(name, "category")
        column = self.given.get(name) or recognise(self.frame, name, self.spelling)
        if name not in self.given and column.kind == "number" and are_dates(self.frame, name, self.spelling):
            column = Column(name, "date")
        if name in self.given and column.kind == "number":  # Its unit is still to be found.
            column = Column(name, "number", unit=recognise(self.frame, name, self.spelling).unit)
        if column.kind in ("number", "date"):
            values = column.values(self.frame, name, self.spelling)  # A bad cell must show before tuning.
            may_become_categories = IDENTIFIER_NAME.search(name)
            if column.kind == "number" and not may_become_categories:
                parsed.append(pl.Series(name, values))
        return column

    def _hold_out_subjects(self, name: str | None) -> None:
        if name is None:
            return
        subjects = holdout.subject_numbers(self.frame[name], self.spelling)
        if not subjects.any():
            raise ValueError(f"`group` needs two subjects or more, but {name!r} has only one")
        self.holdout = self.holdout._replace(subjects=subjects, group=name)
        if name not in self.given:  # Only the learnt kernel can use a subject at no cost to new ones.
            subject = (
                Column(name, "subject")
                if self.learns_kernel
                else Column(name, "left out", "names the subjects")
            )
            self.columns = [subject if column.name == name else column for column in self.columns]

    def _dates_in_order(self) -> str | None:
        """A column of dates that is dropped still tells the order of the rows."""
        for column in self.columns:
            try:
                found = (
                    recognise(self.frame, column.name, self.spelling) if column.name in self.given else column
                )
                if found.kind == "date" and holdout.is_in_order(
                    holdout.times_of(found, self.frame, self.spelling)
                ):
                    return column.name
            except ValueError:  # It was dropped for its bad cells.
                continue
        return None

    def _hold_out_latest(self, name: str | None) -> None:
        if name is None:
            return
        column = recognise(self.frame, name, self.spelling)
        if column.kind not in ("date", "number"):
            such = listed(self.frame[name].drop_nulls().head(1).to_list())
            raise ValueError(f"`time` needs dates or numbers, but {name!r} holds such cells as {such}")
        times = holdout.times_of(column, self.frame, self.spelling)
        if times.min() == times.max():
            raise ValueError(f"`time` needs earlier and later rows, but {name!r} has only one value")
        self.holdout = self.holdout._replace(times=times, time=name)

    def prepare(self, rows: np.ndarray | slice, n_jobs: int | None) -> tuple[Preparation, Matrix]:
        """Learn fills, scales, categories and statistics from `rows` alone. Also returns their features."""
        frame, spelling = self.frame[rows], self.spelling
        target = self.target and self.target.scaled_to(self.y[rows])
        columns = [
            learn(each, frame, spelling, keep=each.name in self.given, has_target=target is not None)
            for each in self.columns
        ]
        columns, statistics = self._cross_fitted(columns, rows, n_jobs)
        written = (spelling.missing, spelling.decimal, spelling.dates, spelling.separator)
        preparation = Preparation(tuple(columns), target, *written)
        if all(column.kind == "subject" for column in preparation.used):  # It tells nothing of new subjects.
            columns = [
                Column(each.name, "left out", "names the subjects") if each.width else each
                for each in columns
            ]
            preparation = replace(preparation, columns=tuple(columns))
        if not preparation.is_sparse and len(frame) * preparation.width > MOST_VALUES:
            size = f"{len(frame):,} rows of {preparation.width:,} features"
            raise ValueError(f"{size} are over the limit of {MOST_VALUES:,} values; `drop` some columns")
        return preparation, self._features(preparation, frame, statistics)

    def features_in_training(self, preparation: Preparation, rows: np.ndarray, n_jobs: int | None) -> Matrix:
        """The features that `prepare` gave for these rows, along with `preparation`."""
        _, statistics = self._cross_fitted(preparation.columns, rows, n_jobs)
        return self._features(preparation, self.frame[rows], statistics)

    def _cross_fitted(
        self, columns: Sequence[Column], rows: np.ndarray | slice, n_jobs: int | None
    ) -> tuple[list[Column], dict[str, np.ndarray]]:
        """The columns with their statistics learnt, and those statistics of `rows`, by the column's name."""
        columns, statistics = list(columns), {}
        is_classification = self.task == "classification"
        y = self.y[rows].astype(np.intp) if is_classification else self.y[rows]
        weights = self.weights[rows] / self.weights[rows].mean()
        targets = Targets(y, is_classification, weights, self.holdout.subjects[rows])
        for place, column in enumerate(columns):
            if column.statistic:
                cells = self.frame[column.name][rows]
                columns[place], statistics[column.name] = cross_fitted(
                    column, cells, self.spelling, targets, n_jobs
                )
        return columns, statistics

    def _features(
        self, preparation: Preparation, frame: pl.DataFrame, statistics: dict[str, np.ndarray]
    ) -> Matrix:
        features = preparation.features(frame, self.spelling)
        for column, span in preparation.spans():
            if column.statistic:
                features[:, span][:, column.statistic_span] = statistics[column.name]
        return features
