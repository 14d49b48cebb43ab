"""Folds and samples that keep the proportions of the target."""

import numpy as np

Split = tuple[np.ndarray, np.ndarray]


def _stratified_order(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shuffled = rng.permutation(len(y))
    return shuffled[np.argsort(y[shuffled], kind="stable")]


def folds(y: np.ndarray, count: int, rng: np.random.Generator) -> list[Split]:
    """Deal the rows out in the order of `y`, which suits quantities and rare classes too."""
    fold = np.empty(len(y), np.intp)
    fold[_stratified_order(y, rng)] = np.arange(len(y)) % count
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]


def sample(y: np.ndarray, size: int, rng: np.random.Generator, *, each_class: int = 0) -> np.ndarray:
    """About `size` rows, among them the first `each_class` of every class, however rare it is."""
    if len(y) <= size:
        return np.arange(len(y))
    order = _stratified_order(y, rng)
    chosen = np.arange(len(y)) - np.searchsorted(y[order], y[order]) < each_class
    chosen[((np.arange(size) + 0.5) * len(y) / size).astype(np.intp)] = True
    return np.sort(order[chosen])
