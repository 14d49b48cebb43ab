"""The types of what users pass to the estimators."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from widemargin.kernels import Kernel

# X: an array, a frame, a sparse matrix, a Dask collection, or whatever else a user's kernel function reads.
Samples: TypeAlias = Any

KernelLike = str | Kernel | Callable[[Samples, Samples], ArrayLike]
ClassWeight = Mapping[Any, float] | str | None  # Its keys are labels, which may be of any type.
FilePath = str | os.PathLike[str]
Seed = int | np.random.RandomState | None


class Splitter(Protocol):
    def split(self, X: Samples, y: ArrayLike, groups: ArrayLike) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


Splits = int | str | Splitter | Iterable[tuple[ArrayLike, ArrayLike]] | None
Scoring = str | Callable[..., float] | None
Candidates = ArrayLike | None  # A search's values of one parameter, or how many of them.
