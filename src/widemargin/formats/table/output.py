"""Write CSV that is safe to open in a spreadsheet."""

from typing import IO

import polars as pl

FORMULA_START = r"^\s*[-+=@＝＋－＠]|^[\t\r]"
HARMLESS = r"^\s*[-+]?[\d.,]*([eE][-+]?\d+)?%?\s*$"  # A signed number, or a lone sign.


def _escape_formulas(text: pl.Series) -> pl.Series:
    """With an apostrophe before each text that a spreadsheet would run as a formula."""
    suspect = text.str.contains(FORMULA_START)
    if not suspect.any():
        return text
    is_formula = (suspect & ~text.str.contains(HARMLESS)).fill_null(False)
    return ("'" + text).zip_with(is_formula, text).alias(text.name)


def write_csv(frame: pl.DataFrame, file: IO[bytes], *, header: bool) -> None:
    if header:
        names = _escape_formulas(pl.Series(frame.columns))
        file.write(pl.DataFrame([names.to_list()], orient="row").write_csv(include_header=False).encode())
    file.write(pl.DataFrame([_safe(cells) for cells in frame]).write_csv(include_header=False).encode())


def _safe(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        kind = cells.dtype.base_type()
        raise ValueError(f"the column {cells.name!r} holds {kind} values, which CSV cannot")
    if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
        return _escape_formulas(cells.cast(pl.String))
    return cells.dt.total_microseconds() / 1e6 if cells.dtype == pl.Duration else cells
