"""Columns that give the target away."""

import numpy as np
from scipy.stats import rankdata
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from widemargin.tables import splits
from widemargin.tables.preparation import Preparation

ROWS_TRIED = 3000
SUSPICIOUS = 0.02  # Of the trivial prediction's error.


def leaking_columns(
    preparation: Preparation, X: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> list[str]:
    """The columns from which alone a small tree predicts unseen rows almost without error."""
    if preparation.target is None or preparation.is_sparse:
        return []
    classes = len(preparation.target.classes)
    rows = splits.sample(y, ROWS_TRIED, rng, each_class=20 if classes else 0)
    X, y = X[rows], y[rows] if classes else rankdata(y[rows])  # Ranks, so that no outlier hides a leak.
    X = np.clip(X, -1e30, 1e30)  # Trees work in float32.
    tree = (DecisionTreeClassifier if classes else DecisionTreeRegressor)(
        max_leaf_nodes=64 + classes, random_state=0
    )
    trivial = len(y) - np.bincount(y).max() if classes else len(y) * y.var()
    folds = splits.folds(y, 3, rng)

    def leaks(features: np.ndarray) -> bool:
        error = 0.0
        for train, test in folds:
            guess = tree.fit(features[train], y[train]).predict(features[test])
            error += np.sum(guess != y[test] if classes else (guess - y[test]) ** 2)
            if error > SUSPICIOUS * trivial:
                return False
        return True

    return [column.name for column, span in preparation.spans() if leaks(X[:, span])]
