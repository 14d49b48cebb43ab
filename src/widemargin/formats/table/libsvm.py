"""A LIBSVM data file as a table: a column "label", and columns "1", "2", ... or one sparse column."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from widemargin.formats.libsvm.data import LibsvmRows, read_blocks, read_data
from widemargin.tables.columns import SPARSE
from widemargin.tables.frames import LINE
from widemargin.tables.preparation import Preparation

MOST_DENSE_COLUMNS = 1000


def libsvm_batches(path: Path, trained: Preparation | None) -> Iterator[pl.DataFrame]:
    """For a `trained` model, the columns are those that it uses, since an absent index means zero."""
    if trained is None:
        rows = read_data(path)
        features = rows.features()
        yield _dense(rows, features) if len(features) <= MOST_DENSE_COLUMNS else _sparse(rows)
        return
    features = np.sort([int(column.name) for column in trained.used if column.name.isdecimal()])
    for rows in read_blocks(path):
        yield _sparse(rows) if trained.is_sparse else _dense(rows, features.astype(np.int64))


def _labelled(rows: LibsvmRows, columns: list[pl.Series]) -> pl.DataFrame:
    labels = pl.Series("label", rows.labels).cast(pl.String).str.strip_suffix(".0")
    return pl.DataFrame([labels, *columns, pl.Series(LINE, rows.lines)])


def _dense(rows: LibsvmRows, features: np.ndarray) -> pl.DataFrame:
    matrix = rows.matrix(features).toarray(order="F")
    return _labelled(rows, [pl.Series(str(index), matrix[:, j]) for j, index in enumerate(features)])


def _sparse(rows: LibsvmRows) -> pl.DataFrame:
    entries = pl.DataFrame({"row": rows.entry_rows(), "index": rows.indices, "value": rows.values})
    by_row = entries.group_by("row").agg(features=pl.struct("index", "value"))
    every_row = pl.DataFrame({"row": np.arange(len(rows))}).join(by_row, "row", "left", maintain_order="left")
    return _labelled(rows, [every_row["features"].cast(SPARSE)])
