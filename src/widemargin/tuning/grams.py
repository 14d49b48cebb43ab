"""The Gram matrix at each γ. For wide rows, the sums over columns are computed once and serve every fit."""

from copy import copy
from dataclasses import dataclass

import numpy as np

from widemargin.gram.formulas import GAUSSIAN, LAPLACIAN_L2, LINEAR, Leaf, Term
from widemargin.gram.given import StoredGram
from widemargin.gram.matrix import DOUBLE, Gram, Matrix, row_count
from widemargin.gram.tiled import KernelGram
from widemargin.kernels import Kernel
from widemargin.model.expansion import AnyKernel
from widemargin.runtime.simd.vector import whole_vectors
from widemargin.runtime.threads import thread_count
from widemargin.solvers.control import Options
from widemargin.training.backend import Backend
from widemargin.training.data import TrainingSet

SHARING_COST = 700  # A kernel value that costs fewer multiply-adds is as quickly computed as looked up.
WIDENING = 1024  # Distances are read from a kernel whose γ is this many times less, so as not to underflow.
LEAST_VALUE = 1e-100  # Of that kernel. Below it, the distances are not shared.


def gamma_name(kernel: AnyKernel) -> str | None:
    """What `set_params` calls a kernel object's γ, if it has exactly one."""
    names = kernel.get_params() if isinstance(kernel, Kernel) else ()
    found = [name for name in names if name.rpartition("__")[2] == "gamma"]
    return found[0] if len(found) == 1 else None


def with_gamma(kernel: AnyKernel, gamma: float | None) -> AnyKernel:
    if gamma is None or not isinstance(kernel, Kernel):
        return kernel
    return copy(kernel).set_params(**{str(gamma_name(kernel)): gamma})


class SharedGram(StoredGram):
    """One leaf's formula, applied as they are read to stored values of x·z, or of −½ the distance."""

    def __init__(self, sums: np.ndarray, leaf: Leaf, sizes: np.ndarray) -> None:
        super().__init__(sums)
        self._sizes = sizes
        for name in "formula", "gamma", "coef0", "degree":
            self.records_in[DOUBLE][name] = getattr(leaf, name)

    def sizes(self) -> np.ndarray:
        return self._sizes


@dataclass
class Grams:
    """Makes the Gram matrix of all the rows at any γ, and keeps the latest."""

    kernel: AnyKernel
    data: TrainingSet
    options: Options
    backend: Backend
    typical_gamma: float | None = None  # A γ that suits the data, if the kernel has one to choose.
    sums: np.ndarray | None = None
    latest: tuple[float | None, Gram] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"latest": None}

    def share(self) -> np.ndarray | None:
        """Store the sums if that pays and they fit in the cache. If so, returns each row's new number."""
        data = self.data
        kernel = with_gamma(self.kernel, self.typical_gamma)
        if not isinstance(kernel, Kernel) or 8 * row_count(data.X) ** 2 > self.options.cache_bytes:
            return None
        if type(self.backend) is not Backend:  # A GPU computes a value sooner than it is sent one.
            return None
        (factor, leaves), *others = kernel.terms()
        gram = self.at(self.typical_gamma)
        is_one_formula = factor == 1 and len(leaves) == 1 and not others
        if not is_one_formula or gram.cost < SHARING_COST or gram.has_factor:
            return None
        # In the solver's own order, it reads each row of the matrix from left to right.
        self.order = np.append(data.duplicates.order, np.flatnonzero(data.row_weights <= 0))
        self.sums = _sums(leaves[0], data.X[self.order], thread_count(self.options.n_jobs))
        self.latest = None
        return None if self.sums is None else np.argsort(self.order)

    def at(self, gamma: float | None) -> Gram:
        latest = self.latest  # Trials of one point follow each other, and other threads may replace it.
        if latest is None or latest[0] != gamma:
            kernel = with_gamma(self.kernel, gamma)
            gram = self.backend.gram(self.data, kernel, self.data.origin(kernel), self.options)
            if self.sums is not None and isinstance(kernel, Kernel):
                gram = SharedGram(self.sums, kernel.terms()[0].leaves[0], gram.sizes()[self.order])
            latest = self.latest = gamma, gram
        return latest[1]


def _sums(leaf: Leaf, X: Matrix, threads: int) -> np.ndarray | None:
    """x·z, or −½ the distance, which is read from the logarithm of a far wider kernel. None if that is 0."""
    is_distance = leaf.formula >= GAUSSIAN
    rows = np.arange(X.shape[0])
    leaf = leaf._replace(gamma=leaf.gamma / WIDENING) if is_distance else leaf._replace(formula=LINEAR)
    sums = np.empty((len(rows), whole_vectors(len(rows), DOUBLE)))
    KernelGram([Term(1.0, (leaf,))], X).fill(rows, rows, sums, threads)
    if is_distance:
        if not (leaf.gamma > 0 and sums.min() > LEAST_VALUE):
            return None
        np.log(sums, out=sums)
        if leaf.formula == LAPLACIAN_L2:
            sums *= sums
        sums /= -2 * leaf.gamma**2 if leaf.formula == LAPLACIAN_L2 else 2 * leaf.gamma
    return sums
