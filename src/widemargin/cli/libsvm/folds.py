"""`svm-train -v`, with its very folds, so that scripts see the scores that they saw before."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from widemargin.cli.libsvm.command import warn
from widemargin.cli.libsvm.prediction import accuracy, predict, regression_scores
from widemargin.cli.libsvm.settings import Settings
from widemargin.cli.libsvm.training import fit, number_classes
from widemargin.formats.libsvm.data import LibsvmRows


def cross_validate(settings: Settings, rows: LibsvmRows, n_folds: int) -> None:
    """Print the score of all the held-out predictions together."""
    if len(rows) < 2:
        raise ValueError("cross-validation needs at least two rows")
    if n_folds > len(rows):
        warn(f"# folds ({n_folds}) > # data ({len(rows)}), so each row is left out in turn")
    groups = [np.arange(len(rows))]
    if settings.classifies and n_folds < len(rows):
        codes = number_classes(rows.labels)[1]
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    folds = [fold for fold in libsvm_folds(groups, min(n_folds, len(rows))) if len(fold)]
    if len(folds) == 1:
        raise ValueError("cross-validation needs a class with at least two rows")
    # Probabilities change only a classifier's predictions.
    settings = replace(settings, probability=settings.probability and settings.classifies)
    predictions = np.empty(len(rows))
    for number, held in enumerate(folds):
        # The order of the rows decides that of the classes, and so who wins a tie.
        model = fit(settings, rows.take(np.concatenate(folds[:number] + folds[number + 1 :])))
        predictions[held] = predict(model, rows.take(held), bool(settings.probability), settings.device)[:, 0]

    if settings.regresses:
        error, correlation = regression_scores(predictions, rows.labels)
        print(f"Cross Validation Mean squared error = {error}")
        print(f"Cross Validation Squared correlation coefficient = {correlation}")
    else:
        print(f"Cross Validation Accuracy = {accuracy(predictions, rows.labels)[0]}%")


def libsvm_folds(groups: list[np.ndarray], n_folds: int) -> list[np.ndarray]:
    """Shuffle each group of row numbers, and deal it to the folds in runs of nearly equal length."""
    stream = glibc_rand()
    pieces = []
    for group in groups:
        rows = group.tolist()
        for i in range(len(rows)):
            j = i + next(stream) % (len(rows) - i)
            rows[i], rows[j] = rows[j], rows[i]
        pieces.append(np.split(np.array(rows), np.arange(1, n_folds) * len(rows) // n_folds))
    return [np.concatenate(fold) for fold in zip(*pieces, strict=True)]


def glibc_rand() -> Iterator[int]:
    """C's unseeded `rand()` on Linux: the lagged Fibonacci sequence rᵢ = rᵢ₋₃₁ + rᵢ₋₃ mod 2³²."""
    seeds = [pow(16807, i, 2**31 - 1) for i in range(31)]
    recent = deque(seeds + seeds[:3], maxlen=31)
    for i in count():
        recent.append((recent[0] + recent[-3]) % 2**32)
        if i >= 310:  # glibc discards this many first.
            yield recent[-1] >> 1
