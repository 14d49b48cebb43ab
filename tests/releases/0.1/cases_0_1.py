"""The fits whose files are kept here. Pickles name this module, and checkpoints hold a hash of these rows.

The rows are small binary fractions from NumPy's frozen generator, so they are the same bits on every machine.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import KFold

from widemargin import SVC, SVCCV, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM, TableSVM
from widemargin.kernels import RBF, Laplacian, Linear, Polynomial, Weighted

METHODS = "predict", "decision_function", "predict_proba", "score_samples"
ATTRIBUTES = "classes_", "n_support_", "intercept_", "coef_", "probA_", "best_score_"


def generated(kind, rows, seed=0):
    """X and y, of the kind that the words name."""
    words = kind.split()
    draws = np.random.RandomState(seed).randint(-128, 129, (rows, 5), np.int32) / 64
    X, noise = draws[:, :4].copy(), draws[:, 4]
    X[1] = X[0]
    values = X[:, 0] + X[:, 1] * X[:, 2] / 2 + noise / 2
    y = (values > 0.5).astype(int)
    if "classes" in words:
        y = np.array(["low", "middle", "high"])[np.digitize(values, [-0.5, 0.5])]
    if "values" in words:
        y = values
    if "far" in words:
        y = values + 2e7
    if "separable" in words:
        y = (X[:, 0] > X[:, 1] * X[:, 2]).astype(int)
    if "prices" in words:
        X[:, 3] = 250_000 + 64_000 * X[:, 3]
    if "offset" in words:
        X[:, 3] += 1.7e9
    if "sparse" in words:
        X = sparse.csr_matrix(X * (abs(X) > 0.75))
    if "gram" in words:
        X = quadratic(X, generated("binary", MODEL_ROWS)[0])
    if "frame" in words or "table" in words:
        X = pd.DataFrame(X, columns=list("abcd"))
    if "table" in words:
        X["b"] = X["b"].where(X["d"] < 1.5)
        X["c"] = np.where(X["c"] > 0, "north", "south")
        X["d"] = [f"2020-{1 + row % 12:02}-{1 + row % 28:02}" for row in range(rows)]
    return X, y


def quadratic(A, B):
    return (1 + A @ B.T / 4) ** 2


def nearness(rows):
    return 1 / (1 + (rows**2).sum(axis=1) / 8)


def outputs(model, kind):
    """What the model says of itself, and of rows that it has not seen."""
    X, _ = generated(kind, 8, seed=1)
    found = {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}
    found |= {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}
    return {name: value.toarray() if sparse.issparse(value) else value for name, value in found.items()}


COMPOSITE = RBF(0.5).on([0, 1]) * Polynomial(2, coef0=1) + 0.1 * Linear() + Laplacian(0.3)
GRID = {"Cs": [1, 10], "gammas": [0.1, 1]}

MODEL_ROWS = 60
MODELS = {
    "svc": (SVC(), "binary"),
    "svc_classes": (SVC(kernel="poly", coef0=1, decision_function_shape="ovo"), "frame classes"),
    "svc_probability": (SVC(probability=True, class_weight={"low": 4}, random_state=0), "classes"),
    "svc_probability_binary": (SVC(probability=True, class_weight="balanced", random_state=0), "binary"),
    "svc_logistic": (SVC(loss="logistic", class_weight={"low": 4}), "classes"),
    "svc_squared_hinge": (SVC(loss="squared_hinge", kernel="laplacian"), "binary"),
    "svc_hard_margin": (SVC(C=np.inf), "separable"),
    "svc_platt": (SVC(solver="platt", kernel="sigmoid", gamma=0.05, random_state=0), "binary"),
    "svc_prices": (SVC(kernel="linear"), "prices classes"),
    "svc_offset": (SVC(kernel="linear"), "offset"),
    "svc_sparse": (SVC(), "sparse classes"),
    "svc_sparse_linear": (SVC(kernel="linear"), "sparse"),
    "svc_precomputed": (SVC(kernel="precomputed"), "gram"),
    "svc_composite": (SVC(kernel=COMPOSITE), "binary"),
    "svc_function": (SVC(kernel=quadratic), "classes"),
    "svc_weighted": (SVC(kernel=Weighted(RBF(0.3), nearness)), "binary"),
    "nu_svc": (NuSVC(nu=0.3, probability=True, random_state=0), "classes"),
    "svr": (SVR(), "values"),
    "svr_prices": (SVR(kernel="linear"), "prices values"),
    "nu_svr": (NuSVR(), "sparse values"),
    "one_class": (OneClassSVM(nu=0.2), "binary"),
    "svccv": (SVCCV(**GRID, probability=True, random_state=0), "classes"),
    "svccv_leave_one_out": (SVCCV(**GRID, cv="loo"), "binary"),
    "svrcv": (SVRCV(**GRID, epsilons=[0.1], cv=KFold(3)), "values"),
    "table_classes": (TableSVM(probability=True, class_weight="balanced"), "table classes"),
    "table_values": (TableSVM(), "table values"),
    "table_novelty": (TableSVM("novelty"), "table"),
    # These two are written in LIBSVM's format, and what is loaded from that is kept.
    "libsvm_svc": (SVC(probability=True, random_state=0), "binary"),
    "libsvm_svr": (SVR(kernel="linear"), "values"),
}

CHECKPOINT_ROWS = 400
CHECKPOINTS = {
    "svc": (SVC(C=10), "binary"),
    "svc_classes": (SVC(C=10, class_weight={"low": 2}), "classes"),
    "svc_logistic": (SVC(C=10, loss="logistic"), "binary"),
    "svc_squared_hinge": (SVC(C=10, loss="squared_hinge"), "binary"),
    "svc_hard_margin": (SVC(C=np.inf), "separable"),
    "svc_sparse": (SVC(C=10), "sparse"),
    "svc_linear": (SVC(kernel="linear"), "offset"),
    "svc_composite": (SVC(kernel=COMPOSITE), "binary"),
    "svc_function": (SVC(kernel=quadratic), "binary"),
    "nu_svc": (NuSVC(nu=0.4, tol=1e-5), "binary"),
    "svr": (SVR(), "far"),
    "nu_svr": (NuSVR(), "values"),
    "one_class": (OneClassSVM(nu=0.2, gamma=1), "binary"),
    # These two are fitted on a Dask cluster.
    "dask_svc": (SVC(C=10), "binary"),
    "dask_weighted": (SVC(C=10, kernel=Weighted(RBF(0.3), nearness)), "binary"),
}
