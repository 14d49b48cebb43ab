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
        return iter([_frame(rows, features, len(features) > MOST_DENSE_COLUMNS)])
    used = sorted(int(column.name) for column in trained.used if column.name.isdecimal())
    return (_frame(rows, np.array(used, np.int64), trained.is_sparse) for rows in read_blocks(path))


def _frame(rows: LibsvmRows, features: np.ndarray, is_sparse: bool) -> pl.DataFrame:
    if is_sparse:
        entries = pl.DataFrame({"row": rows.entry_rows(), "index": rows.indices, "value": rows.values})
        by_row = entries.group_by("row").agg(features=pl.struct("index", "value"))
        every_row = pl.DataFrame({"row": np.arange(len(rows))})
        columns = [every_row.join(by_row, "row", "left", maintain_order="left")["features"].cast(SPARSE)]
    else:
        matrix = rows.matrix(features).toarray(order="F")
        columns = [pl.Series(str(index), matrix[:, j]) for j, index in enumerate(features)]
    labels = pl.Series("label", rows.labels).cast(pl.String).str.strip_suffix(".0")
    return pl.DataFrame([labels, *columns, pl.Series(LINE, rows.lines)])
