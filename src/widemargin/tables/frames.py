"""Tables in memory: Polars frames whose rows remember where they came from."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np
import polars as pl

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

TableLike: TypeAlias = "pl.DataFrame | pd.DataFrame | ArrayLike"
ColumnLike: TypeAlias = "pl.Series | pd.Series | ArrayLike"

LINE = "__line__"
"""The column that holds each row's line in its file, or its position in the caller's frame."""
WEIGHT = "__weight__"


def names_of(frame: pl.DataFrame) -> list[str]:
    return [name for name in frame.columns if name not in (LINE, WEIGHT)]


def tidy(text: str) -> str:
    """`text` with one form of each accent, single spaces and no padding."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def fold(text: str) -> str:
    """What remains of `text` when spacing, letter case and letter width are ignored."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def usable_name(name: str) -> str:
    """Polars takes the names * and ^...$ for patterns."""
    return f"({name})" if re.fullmatch(r"\*|\^.*\$", name) else name


def name_key(name: str) -> str:
    return re.sub(r"[ _]+", "_", fold(usable_name(name)))


def columns_among(frame: pl.DataFrame, wanted: Iterable[str]) -> list[str]:
    """The frame's own spelling of those wanted columns that it has."""
    keys = set(map(name_key, wanted))
    return [name for name in names_of(frame) if name_key(name) in keys]


def column_list(options: Sequence[str], names: Sequence[str]) -> list[str]:
    """The columns that options name: each is split at commas, unless the whole is a column's name."""
    known = set(map(name_key, names))
    return [
        name for text in options for name in ([text] if name_key(text) in known else text.split(",")) if name
    ]


def find_columns(wanted: Iterable[str], names: Sequence[str]) -> list[str]:
    """The table's own spelling of each wanted column."""
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(name_key(name), []).append(name)
    found, absent = [], []
    for name in wanted:
        matches = alike.get(name_key(name), [])
        if name in matches or len(matches) == 1:
            found.append(name if name in matches else matches[0])
        elif matches:
            raise ValueError(f"{name!r} could be any of the columns {listed(matches)}")
        else:
            absent.append(name)
    if not absent:
        return found
    spare = [key for key, matches in alike.items() if matches[0] not in found]
    close = difflib.get_close_matches(name_key(absent[0]), spare, n=1)
    hint = f"did you mean {alike[close[0]][0]!r}?" if close else f"the columns are {listed(names)}"
    raise ValueError(f"there is no column {listed(absent)}; {hint}")


def listed(names: Sequence[object], most: int = 12) -> str:
    shown = ", ".join(quoted(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def quoted(value: object) -> str:
    return repr(value[:57] + "..." if isinstance(value, str) and len(value) > 60 else value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_frame(table: TableLike, target: str | None = None) -> pl.DataFrame:
    """A pandas or Polars DataFrame, or a 2-d array, as a Polars frame with a LINE column."""
    if isinstance(table, pl.DataFrame):
        frame = table
    elif hasattr(table, "columns") and hasattr(table, "items"):
        names = [str(name) for name in table.columns]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"more than one column is named {listed(repeated)}")
        frame = pl.DataFrame([_from_pandas(cells, str(name), target) for name, cells in table.items()])
    else:
        array = np.asarray(table, dtype=None if isinstance(table, np.ndarray) else object)
        if array.ndim != 2:
            raise ValueError(f"expected a pandas or Polars DataFrame, not {type(table).__name__}")
        frame = pl.DataFrame([as_series(cells, f"x{j}") for j, cells in enumerate(array.T)])
    frame = pl.DataFrame([cells.alias(usable_name(cells.name)) for cells in frame.get_columns()])
    return frame if LINE in frame.columns else frame.with_row_index(LINE)


def _from_pandas(cells: "pd.Series", name: str, target: str | None) -> pl.Series:
    """A categorical stays one even if it holds numbers, but a target's labels must keep their type."""
    series = as_series(cells, name)
    is_target = target is not None and name_key(name) == name_key(str(target))
    is_categorical = cells.dtype.name == "category" and not is_target
    return series.cast(pl.String).cast(pl.Categorical) if is_categorical else series


def as_series(cells: ColumnLike, name: str) -> pl.Series:
    """One column. (Polars' own conversion from pandas would need PyArrow.)"""
    if isinstance(cells, pl.Series):
        return cells.alias(name)
    if getattr(getattr(cells, "dtype", None), "tz", None):
        cells = cast("pd.Series", cells).dt.tz_convert(None)
    array = np.asarray(cells, dtype=None if hasattr(cells, "dtype") else object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name!r} must be a single column, but has shape {array.shape}")
    if array.dtype.kind in "mM":
        return pl.Series(name, array.astype(f"{array.dtype.kind}8[us]"))
    if array.dtype.kind in "biuf":
        return pl.Series(name, array, nan_to_null=True)
    values = array.tolist()
    if all(type(value) is str for value in values):
        return pl.Series(name, values, dtype=pl.String)
    values = [_plain(value) for value in values]
    kinds = {type(value) for value in values if value is not None}
    if kinds == {int} and not all(-(2**63) <= value < 2**64 for value in values if value is not None):
        raise ValueError(f"{name!r} holds integers beyond 64 bits: convert them to text or to floats")
    if len(kinds) == 1 and kinds <= {bool, int, float}:
        return pl.Series(name, values, strict=False)
    return pl.Series(name, [None if value is None else str(value) for value in values], dtype=pl.String)


def _plain(value: object) -> object:
    if type(value).__name__ in ("NAType", "NaTType") or value != value:
        return None
    return value.item() if isinstance(value, np.generic) else value
