"""Which cells name the same category."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from widemargin.tables.frames import fold, tidy

ABSENT = -1
UNSEEN = -2


def category_key(text: str) -> str:
    """The same for "Red", " red" and "red.", and for "+1", "1.0" and "1,0"."""
    key = fold(text)
    if re.fullmatch(r"[-+]?\d+([.,]\d+)?", key):
        return re.sub(r"^\+|\.0+$", "", key.replace(",", "."))
    return key.removesuffix(".") or key


def count_categories(cells: pl.Series) -> Counter[str]:
    """How often each category occurs, under its commonest spelling."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in sorted(cells.cast(pl.String).drop_nulls().alias("text").value_counts().rows()):
        spellings[category_key(text)][tidy(text)] += count
    counts: Counter[str] = Counter()
    for key, variants in spellings.items():
        usual, most = variants.most_common(1)[0]
        for text, count in variants.items():
            # In a short code, a letter case that is common too carries meaning: a and A, or Aa and aa.
            is_code = len(key) <= 2 and key.isalpha() and key not in ("no", "ok") and 4 * count >= most
            counts[text if is_code else usual] += count
    return counts


def category_codes(
    cells: pl.Series, categories: Sequence[str], is_missing: Callable[[str], bool]
) -> np.ndarray:
    """Each cell's position in `categories`, or ABSENT or UNSEEN."""
    text = cells.cast(pl.String)
    position = text.cast(pl.Enum(categories), strict=False).to_physical().cast(pl.Int32)
    if position.null_count() > text.null_count():
        exact = {name: code for code, name in enumerate(categories)}
        alike = {category_key(name): code for name, code in reversed(exact.items())}

        def code_of(other: str) -> int:
            code = exact.get(tidy(other), alike.get(category_key(other)))
            return code if code is not None else ABSENT if is_missing(other) else UNSEEN

        others = text.filter(position.is_null()).drop_nulls().unique()
        codes = {other: code_of(other) for other in others}
        position = position.fill_null(text.replace_strict(codes, default=None, return_dtype=pl.Int32))
    return position.fill_null(ABSENT).to_numpy()
