"""Folds and samples that keep the proportions of the target."""

import numpy as np

Split = tuple[np.ndarray, np.ndarray]


def _stratified_order(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shuffled = rng.permutation(len(y))
    return shuffled[np.argsort(y[shuffled], kind="stable")]


def folds(
    y: np.ndarray, count: int, rng: np.random.Generator, subjects: np.ndarray | None = None
) -> list[Split]:
    """Deal rows or whole subjects out in the order of `y`, which suits quantities and rare classes too."""
    _, subjects = np.unique(np.arange(len(y)) if subjects is None else subjects, return_inverse=True)
    means = np.bincount(subjects, y) / np.bincount(subjects)
    fold = np.empty(len(means), np.intp)
    fold[_stratified_order(means, rng)] = np.arange(len(means)) % count
    fold = fold[subjects]
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(min(count, len(means)))]


def sample(y: np.ndarray, size: int, rng: np.random.Generator, *, each_class: int = 0) -> np.ndarray:
    """About `size` rows, among them the first `each_class` of every class, however rare it is."""
    if len(y) <= size:
        return np.arange(len(y))
    order = _stratified_order(y, rng)
    chosen = np.arange(len(y)) - np.searchsorted(y[order], y[order]) < each_class
    chosen[((np.arange(size) + 0.5) * len(y) / size).astype(np.intp)] = True
    return np.sort(order[chosen])
