"""What users pass: every container gives the same model, and bad input is named."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_iris, load_wine
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale
from truth import kernel_matrix, noisy_classes

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM, ScaleWarning

X, y = noisy_classes(0, 60, 4, classes=3)
COUNTS = np.round(2 * X).clip(0)


def read_only(array):
    array.flags.writeable = False
    return array


def untidy_csr(X):
    """Read-only, with 64-bit indices in falling order, stored zeros, and each value in two parts."""
    data = np.repeat(X[:, ::-1].ravel() / 2, 2)
    matrix = sparse.csr_array(X.shape)
    matrix.data, matrix.indptr = read_only(data), read_only(np.arange(len(X) + 1) * 2 * X.shape[1])
    matrix.indices = read_only(np.tile(np.arange(X.shape[1])[::-1].repeat(2), len(X)))
    return matrix


CONTAINERS = {
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "read_only": lambda X: read_only(X.copy()),
    "unaligned": lambda X: np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
    "masked": np.ma.array,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X, columns=list("abcd")).astype({"a": "Int64", "b": "Float32"}),
    "polars": pl.DataFrame,
    "untidy": untidy_csr,
    "sparse_integers": lambda X: sparse.csr_array(X.astype(np.int8)),
}
CONTAINERS |= {t: lambda X, t=t: X.astype(t) for t in ("f2", "f4", ">f8", "g", "u1", "i8", "O")}
CONTAINERS |= {f: getattr(sparse, f"{f}_array") for f in ("csr", "csc", "coo", "bsr", "lil", "dok", "dia")}
CONTAINERS |= {f"{f}_matrix": getattr(sparse, f"{f}_matrix") for f in ("csr", "csc", "coo")}


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplacian"])
def test_every_container_gives_the_same_model(name, kernel):
    rows, plain = CONTAINERS[name](COUNTS), SVC(kernel=kernel, tol=1e-6).fit(COUNTS, y)
    got = SVC(kernel=kernel, tol=1e-6).fit(rows, y).decision_function(rows)
    np.testing.assert_allclose(got, plain.decision_function(COUNTS), atol=1e-5)


def test_a_model_keeps_nothing_of_the_callers_arrays():
    rows, weights = X.copy(), np.linspace(-1, 3, 60)
    model = SVC().fit(rows, y, weights)
    np.testing.assert_array_equal(rows, X)
    np.testing.assert_array_equal(weights, np.linspace(-1, 3, 60))
    rows[:] = 0
    np.testing.assert_array_equal(model.predict(X), SVC().fit(X, y, weights).predict(X))


def test_billions_of_sparse_columns_cost_nothing():
    narrow = sparse.csr_array(COUNTS)
    wide = sparse.csr_array(
        (narrow.data, narrow.indices.astype(np.int64) * 2**30, narrow.indptr), (60, 2**32)
    )
    want = SVC(gamma=0.1, tol=1e-6).fit(narrow, y).decision_function(narrow)
    np.testing.assert_allclose(SVC(gamma=0.1, tol=1e-6).fit(wide, y).decision_function(wide), want, atol=1e-5)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["oak", "elm", "ash"])[y],
        np.array(["oak", "elm", "ash"], object)[y],
        pd.Series(np.array(["oak", "elm", "ash"])[y], dtype="category"),
        pd.Series(y, dtype="Int64"),
        pl.Series(np.array(["oak", "elm", "ash"])[y]),
        (10.0 - y).tolist(),
        2**62 + y,
        y == 0,
    ],
)
def test_any_labels_come_back_as_they_went_in(labels):
    model = SVC(C=1e4, gamma=3).fit(X, labels)
    assert model.predict(X).tolist() == list(labels)
    assert model.classes_.tolist() == sorted(set(labels))


def shared_letters(A, B):
    return np.array([[len(set(a) & set(b)) for b in B] for a in A], float)


@pytest.mark.parametrize(
    "container", [list, tuple, np.array, lambda words: pd.Series(words, range(150, 0, -1))]
)
@pytest.mark.parametrize("cache_size", [200, 0.1])
def test_a_kernel_function_reads_texts(container, cache_size):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghijklmnop"), 6)) for _ in range(150)]
    labels, K = [("a" in word) + ("b" in word) for word in words], shared_letters(words, words)
    options = {"tol": 1e-6, "decision_function_shape": "ovo"}
    model = SVC(kernel=shared_letters, cache_size=cache_size, **options).fit(container(words), labels)
    want = SVC(kernel="precomputed", **options).fit(K, labels).decision_function(K)
    np.testing.assert_allclose(model.decision_function(container(words)), want, atol=1e-4)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_kernel_function_reads_data_frames_in_bounded_pieces(frame):
    rng, sizes = np.random.default_rng(0), []
    table = frame({"size": rng.normal(size=2600), "kind": rng.choice(["a", "b"], 2600)})
    target = np.sin(table["size"].to_numpy()) + (table["kind"] == "a").to_numpy()

    def kernel(A, B):
        sizes.append(len(A) * len(B))
        (a, b), (c, d) = ((t["size"].to_numpy(), (t["kind"] == "a").to_numpy()) for t in (A, B))
        return np.exp(-((a[:, None] - c) ** 2)) * (b[:, None] == d)

    model = SVR(kernel=kernel, cache_size=20).fit(table, target)
    assert abs(model.predict(table) - target).max() < 0.3
    assert max(sizes) < 2600**2
    assert model.feature_names_in_.tolist() == ["size", "kind"]


def spoiled(array, place, value):
    array = np.array(array, type(value))
    array[place] = value
    return array


def out_of_range(kind, index):
    matrix = kind(X)
    (matrix.coords[1] if matrix.format == "coo" else matrix.indices)[5] = index
    return matrix


BAD_ROWS = [
    (spoiled(X, (7, 2), np.nan), "NaN, first at row 7, column 2"),
    (spoiled(X, (7, 2), -np.inf).astype("f4"), "infinity, first at row 7, column 2"),
    (sparse.csc_array(spoiled(X, (7, 0), np.inf)), "infinity, first at row 7, column 0"),
    (spoiled(X, (7, 2), 1e200), r"1e\+200 at row 7, column 2"),
    (np.ma.masked_equal(X, X[3, 1]), "NaN, first at row 3, column 1"),
    (X[:0], "0 sample"),
    (X[:, :0], "0 feature"),
    (X[:, 0], "Expected 2D array"),
    (X + 1j, "Complex data"),
    (out_of_range(sparse.csr_array, 4), "not a valid sparse matrix"),
    (out_of_range(sparse.csr_matrix, -1), "not a valid sparse matrix"),
    (out_of_range(sparse.csc_array, 10**6), "not a valid sparse matrix"),
    (out_of_range(sparse.coo_array, 10**6), "not a valid sparse matrix"),
]


@pytest.mark.parametrize("kind", [SVC, SVR, OneClassSVM])
@pytest.mark.parametrize(("rows", "message"), BAD_ROWS)
def test_bad_rows_are_named_and_the_model_survives(kind, rows, message):
    model = kind().fit(X, y)
    want = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.fit(rows, y)
    with pytest.raises(ValueError, match=message):
        model.predict(rows)
    np.testing.assert_array_equal(model.predict(X), want)


FRAME = pd.DataFrame(X, columns=list("abcd"))
K = rbf_kernel(X)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (SVC(), (FRAME.assign(c=spoiled(y, 9, np.nan)), y), "NaN, first at row 9, column 'c'"),
        (SVC(), (FRAME.assign(c="red"), y), "Column 'c' of X is not numeric"),
        (SVC(), (X, y[1:]), "X has 60 and y has 59"),
        (SVC(), (X, 0 * y), "got 1 class"),
        (SVC(), (X, y, y == 1), "belong to the same class"),
        (SVC(), (X, y + 0.5), "continuous"),
        (SVC(), (X, spoiled(y, 4, np.nan)), "y contains NaN, first at row 4"),
        (SVC(), (X, ["a", "b", None] * 20), "None at row 2"),
        (SVC(), (X, pd.Series(["a", "b", np.nan] * 20)), "nan at row 2"),
        (SVC(), (X, np.eye(3)[y]), "1d array"),
        (SVR(), (X, spoiled(y, 4, np.inf)), "y contains infinity, first at row 4"),
        (SVR(), (X, ["a"] * 60), "could not convert"),
        (SVR(), (X, y, spoiled(y, 4, np.nan)), "sample_weight contains NaN, first at row 4"),
        (SVR(), (X, y, y[1:]), "incompatible shapes"),
        (SVR(), (X, y, 0 * y), "zero or negative weights"),
        (SVC(class_weight={0: -1}), (X, y), "class_weight must hold"),
        (SVC(class_weight={"oak": 2}), (X, y), "not in class_weight"),
        (SVC(kernel="precomputed"), (X, y), "square matrix"),
        (SVC(kernel="precomputed"), (spoiled(K, (8, 3), 5.0), y), r"symmetric, but K\[[38], [38]\]"),
        (SVC(kernel="precomputed"), (K[::-1], y), "must be symmetric"),
        (SVC(kernel=lambda A, B: rbf_kernel(A, 2 * B)), (X, y), "must be symmetric"),
        (SVC(kernel=lambda a, b: np.sum(a * b)), (X, y), r"must return a matrix of shape \(60, 60\)"),
        (SVC(kernel=lambda A, B: np.nan * A @ B.T), (X, y), "returned NaN"),
        (SVC(kernel=shared_letters), ([], []), "no rows"),
        (SVC(kernel="poly", degree=400, gamma=9), (X, y), "too large for float64"),
        (SVC(), (sparse.csr_array((60, 2**33)), y), "columns, and the limit is"),
        (NuSVR(C=np.inf), (X, y), "must be finite"),
        (SVC(C=np.inf, loss="logistic"), (X, y), "no solution"),
        (
            SVC(),
            (np.arange(10_000)[:, None], np.arange(10_000) // 2),
            "5,000 classes, and the limit is 4,096",
        ),
    ],
)
def test_bad_input_names_its_cause(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    assert not [name for name in vars(model) if name.endswith("_")]


BAD_PARAMETERS = {
    "C": [0, np.nan, "1", None],
    "nu": [0, 1.1],
    "gamma": [-1, np.inf, "Scale"],
    "kernel": ["gaussian", None],
    "degree": [-1, 2.5, 10**30],
    "coef0": [np.nan],
    "tol": [0],
    "epsilon": [-0.1],
    "max_iter": [-2, 1.5],
    "max_time": [0],
    "n_jobs": [0],
    "cache_size": [0],
    "probability": ["yes"],
    "class_weight": ["auto", [1, 2]],
    "random_state": [-1, "seed"],
}


@pytest.mark.parametrize(("name", "value"), [(n, v) for n, values in BAD_PARAMETERS.items() for v in values])
def test_a_bad_parameter_is_named(name, value):
    kind = next(kind for kind in (SVC, NuSVC, SVR) if name in kind().get_params())
    with pytest.raises(ValueError, match=f"The '{name}' parameter of {kind.__name__} must be"):
        kind(**{name: value}).fit(X, y)


@pytest.mark.parametrize("is_function", [False, True])
def test_a_nearly_symmetric_kernel_fits_as_its_symmetric_part(is_function):
    noisy = K * (1 + 1e-3 * np.random.default_rng(0).normal(size=K.shape))
    want = SVC(kernel="precomputed", tol=1e-9).fit((noisy + noisy.T) / 2, y).dual_coef_
    kernel = (lambda A, B: noisy[np.ix_(A[:, 0], B[:, 0])]) if is_function else "precomputed"
    model = SVC(kernel=kernel, tol=1e-9).fit(np.arange(len(y))[:, None] if is_function else noisy, y)
    np.testing.assert_allclose(model.dual_coef_, want, atol=1e-6)


def test_a_kernel_matrix_from_float32_counts_as_symmetric():
    noisy = K * (1 + 1e-7 * np.random.default_rng(0).normal(size=K.shape))
    assert SVC(kernel="precomputed").fit(noisy, y).convergence_.reason == "optimal"


@pytest.mark.parametrize("labels", [y, y == 0])
def test_rows_far_beyond_the_training_rows_are_predicted_or_refused(labels):
    with pytest.raises(ValueError, match="overflow"):
        SVC(kernel="poly", degree=5).fit(X, labels).predict(1e80 * X)
    far = np.tile(1e80 * X, (600, 1))  # Enough for the float32 path.
    for kernel in "linear", "rbf", "laplacian", "sigmoid":
        model = SVC(kernel=kernel).fit(X, labels == 1)
        f = kernel_matrix(model, far[:60], model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
        np.testing.assert_array_equal(model.predict(far), np.tile(f > 0, 600))


def word_counts():
    rng = np.random.default_rng(0)
    return sparse.csr_array(rng.poisson(np.outer(rng.lognormal(3, 1, 300), 1 / np.arange(1, 2001))))


def scale_warnings(model, X):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        model.fit(X, np.arange(X.shape[0]) % 2)
    assert all(w.category is ScaleWarning for w in seen)
    return [str(w.message) for w in seen]


ORDINARY = {
    "pixels": lambda: load_digits().data[:300] * 16,
    "counts": word_counts,
    "dense counts": lambda: word_counts().toarray()[:, :50],
    "tf-idf": lambda: TfidfTransformer().fit_transform(word_counts()),
    "iris": lambda: load_iris().data,
    "diabetes": lambda: load_diabetes(scaled=False).data,
    "standardised": lambda: scale(load_breast_cancer().data),
    "constant columns": lambda: np.column_stack([X[:, 0], np.zeros((60, 5))]),
    "one column": lambda: 1e9 + X[:, :1],
    "constant": lambda: np.ones((9, 3)),
    "zeros": lambda: sparse.csr_array((9, 3)),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_data_brings_no_scale_warning(name):
    assert not scale_warnings(SVC(), ORDINARY[name]())


@pytest.mark.parametrize(
    "model", [SVC(), SVC(probability=True), SVR(kernel="laplacian"), OneClassSVM(gamma=1)]
)
def test_one_warning_names_the_large_columns_and_the_remedy(model):
    [message] = scale_warnings(model, load_wine(as_frame=True).data)
    assert "column 'proline' dwarfs" in message and "StandardScaler" in message
    [message] = scale_warnings(model, X * [1, 300, 1, 20000])
    assert "columns 3, 1 dwarf" in message
    income_and_categories = sparse.csr_array(np.column_stack([np.eye(60), abs(X[:, 0]) * 5e4]))
    assert "column 60 dwarfs" in scale_warnings(model, income_and_categories)[0]


def test_an_offset_is_a_matter_of_scale_only_through_gamma():
    stamped = X + np.array([0, 1.7e9, 0, 0])
    assert "column 1 dwarfs" in scale_warnings(SVC(), stamped)[0]
    assert not scale_warnings(SVC(gamma=0.3), stamped)
    assert not scale_warnings(SVC(kernel="linear"), X * [1, 300, 1, 1])
