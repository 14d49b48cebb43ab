"""Features that sum up what a category, or a text's words, said about the target in training."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_MEANS = 20_000
MOST_WORDS = 40_000
WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\w&&[^\p{Han}\p{Hiragana}\p{Katakana}]]+|[^\w\s]"
WORDS_OF_A_TEXT = 2.5  # On average. Names and codes have fewer.
DISTINCT_TEXTS, FEW_TEXTS = 0.1, 20  # Texts that repeat more than this are categories.


@dataclass(frozen=True, eq=False)
class CategoryMeans:
    categories: tuple[str, ...]
    weights: np.ndarray  # [category, output]: how far its mean is from the whole. Then a row for all others.

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])

    def of(self, codes: np.ndarray) -> np.ndarray:
        return np.asarray(self.weights[np.maximum(codes, -1)])


@dataclass(frozen=True, eq=False)
class WordScores:
    """A linear SVM's decision values, on a text's tf-idf. A punctuation mark counts as a word."""

    words: tuple[str, ...]
    idf: np.ndarray
    weights: np.ndarray  # [word, output], and then a row of biases.

    @staticmethod
    def common_in(texts: pl.Series) -> "WordScores":
        """With the words that are in two texts or more, and no weights."""
        counts = _counted(texts).group_by("word").len().filter(pl.col("len") > 1)
        words, rows = counts.sort("len", "word", descending=[True, False]).head(MOST_WORDS)
        return WordScores(
            tuple(words), 1 + np.log((1 + len(texts)) / (1 + rows.to_numpy())), np.empty((0, 0))
        )

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])

    def tf_idf(self, texts: pl.Series) -> "csr_array":
        """Rows of length 1, in which a word that is there k times counts 1 + log k."""
        from scipy.sparse import csr_array

        place = pl.col("word").cast(pl.Enum(self.words), strict=False).to_physical()
        known = _counted(texts).with_columns(place).drop_nulls().sort("row", "word")
        rows, words, counts = (cells.to_numpy().astype(np.intp) for cells in known)
        values = (1 + np.log(counts)) * self.idf[words]
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        return csr_array((values, (rows, words)), (len(texts), len(self.words)))

    def of(self, texts: pl.Series) -> np.ndarray:
        return np.asarray(self.tf_idf(texts) @ self.weights[:-1] + self.weights[-1])


def _counted(texts: pl.Series) -> pl.DataFrame:
    """How often each word is in each row."""
    words = texts.str.to_lowercase().str.extract_all(WORD).to_frame("word").with_row_index("row")
    return words.explode("word").drop_nulls().group_by("row", "word").len()


def is_free_text(texts: pl.Series) -> bool:
    distinct = texts.drop_nulls().unique()
    if len(distinct) <= max(DISTINCT_TEXTS * texts.count(), FEW_TEXTS):
        return False
    return bool(distinct.str.count_matches(r"\p{Han}|\S+").sum() >= WORDS_OF_A_TEXT * len(distinct))
