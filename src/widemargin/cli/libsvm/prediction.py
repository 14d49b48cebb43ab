"""What `svm-predict` computes from a LIBSVM model, and how it scores the result."""

import numpy as np

from widemargin.backends import predictor
from widemargin.formats.libsvm.conversion import feature_matrix, kernel_matrix, to_model
from widemargin.formats.libsvm.data import LibsvmRows
from widemargin.formats.libsvm.model import LibsvmModel
from widemargin.model.linear import with_own_weights
from widemargin.model.probabilities import LEAST_PROBABILITY, Odds
from widemargin.runtime.threads import thread_count


def predict(file: LibsvmModel, rows: LibsvmRows, with_probabilities: bool, device: str = "cpu") -> np.ndarray:
    """[row, column]: the prediction, then any probabilities."""
    if file.label is not None and len(file.label) == 1:
        return np.tile([float(file.label[0]), 1.0][: 1 + with_probabilities], (len(rows), 1))
    if file.kernel_type == "precomputed":
        vectors = np.arange(len(file.rows))
        X = kernel_matrix(rows, file.rows.values.astype(np.intp))
    else:  # A feature that the model never saw still counts in the distance.
        features = np.union1d(file.rows.features(), rows.features())
        vectors, X = feature_matrix(file.rows, features), feature_matrix(rows, features)
    model = predictor(with_own_weights(to_model(file, vectors)), device)
    threads = thread_count(None)

    if file.label is not None and with_probabilities:
        shares = Odds(file.sigmoids).probabilities(model, X, threads)
        if len(file.label) == 2:
            shares = shares.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        return np.column_stack([file.label[shares.argmax(axis=1)], shares])
    if file.label is not None:
        return file.label[model.winners(X, threads), None].astype(float)
    if file.svm_type == "one_class" and not with_probabilities:
        return 1.0 - 2 * model.winners(X, threads)[:, None]
    values = model.decision_values(X, threads)
    rows.refuse(np.isnan(values[:, 0]), "the row's values are too large for the kernel")
    if file.prob_density_marks is None:
        return values
    tenths = np.searchsorted(file.prob_density_marks, values, "right")
    normal = (tenths / 10).clip(0.001, 0.999)
    return np.hstack([np.where(values > 0, 1, -1), normal, 1 - normal])


def accuracy(predictions: np.ndarray, labels: np.ndarray) -> tuple[str, int]:
    """The percentage of right predictions, and their number."""
    right = int(np.count_nonzero(predictions == labels))
    return _ratio(100 * right, len(labels)), right


def regression_scores(predictions: np.ndarray, labels: np.ndarray) -> tuple[str, str]:
    """The mean squared error, and the square of Pearson's r, which is not R²."""
    n = len(labels)
    f, y = (values - values.sum() / max(n, 1) for values in (predictions, labels))
    varies = n and np.ptp(predictions) and np.ptp(labels)
    return _ratio(((predictions - labels) ** 2).sum(), n), _ratio((f @ y) ** 2, varies and (f @ f) * (y @ y))


def laplace_note(scale: float, gap: str) -> str:
    return (
        "Prob. model for test data: target value = predicted value + z,\n"
        f"z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={gap}{scale:g}"
    )


def _ratio(top: float, bottom: float) -> str:
    return f"{top / bottom:g}" if bottom else "-nan"  # As C prints 0/0.
