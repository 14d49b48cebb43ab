"""With many classes, the kernel values within a class serve all of its pairs, and their folds as well."""

from itertools import groupby

import numpy as np

from widemargin.gram.given import BlockDiagonalGram
from widemargin.gram.matrix import DOUBLE, Gram
from widemargin.gram.tiled import KernelGram
from widemargin.problem.formulations import Examples
from widemargin.solvers.control import Options
from widemargin.training.problems import Problems

# Within these limits a fit took 0.7 to 1 of the time, and 0.65 with probabilities. Beyond them it took up
# to 2.5 times: with few classes, cheap values, tiny pairs, or large pairs that need few of their kernel rows.
FEWEST_PAIRS, LEAST_COST = 190, 300
FEWEST_ROWS, MOST_ROWS = 80, 700


class ClassBlocks:
    """Stores the whole matrices of a batch of pairs. Only the values between two classes are new."""

    def __init__(self, gram: Gram, problems: Problems, options: Options) -> None:
        self.gram = gram
        self.problems = problems
        self.most_bytes = options.cache_bytes / 2
        self.is_worthwhile = (
            isinstance(gram, KernelGram)
            and gram.cost >= LEAST_COST
            and len(problems.sizes) >= FEWEST_PAIRS
            and DOUBLE.itemsize * (problems.counts**2).sum() <= self.most_bytes
        )
        self.within: dict[int, np.ndarray] = {}

    def _rows(self, label: int) -> np.ndarray:
        return self.problems.rows[self.problems.starts[label] :][: self.problems.counts[label]]

    def _within(self, label: int) -> np.ndarray:
        if label not in self.within:
            self.within[label] = self.gram.block(self._rows(label), self._rows(label))
        return self.within[label]

    def bytes_for(self, batch: slice) -> int:
        """What `stored` keeps of these pairs' matrices: 0 if their values are better computed as needed."""
        if not self.is_worthwhile:
            return 0
        sizes = self.problems.sizes[batch]
        needed = DOUBLE.itemsize * int(sizes.max() * sizes.sum())
        fits = FEWEST_ROWS <= sizes.max() <= MOST_ROWS and needed <= self.most_bytes
        return needed if fits else 0

    def stored(self, batch: slice, examples: Examples, threads: int) -> tuple[Gram, Examples]:
        """The matrix to solve these pairs on, and their examples with rows as it numbers them."""
        stored = BlockDiagonalGram(examples.offsets, self.gram.sizes()[examples.rows])
        blocks = stored.blocks()
        for first, pairs in groupby(self.problems.classes[batch].tolist(), lambda pair: pair[0]):
            seconds = [second for _, second in pairs]
            m = self.problems.counts[first]
            between = self.gram.block(self._rows(first), np.concatenate([*map(self._rows, seconds)]), threads)
            parts = np.split(between, self.problems.counts[seconds].cumsum()[:-1], axis=1)
            for second, part, K in zip(seconds, parts, blocks, strict=False):
                K[:m, :m] = self._within(first)
                K[:m, m:] = part
                K[m:, :m] = part.T
                K[m:, m:] = self._within(second)
        return stored, examples._replace(rows=np.arange(len(examples.rows)))
