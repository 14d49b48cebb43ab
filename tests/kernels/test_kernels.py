"""Kernel objects: their matrices against NumPy, and their manners as parameters."""

import pickle
import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from truth import noisy_classes

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.gram.given import StoredGram
from widemargin.gram.tiled import KernelGram
from widemargin.kernels import RBF, Laplacian, Linear, Polynomial, Sigmoid, Sum, Weighted, check_mercer


def fading(X):
    return np.cos(np.asarray(X.sum(axis=1)).ravel() / 4)


def gaussian(X, Z, gamma):
    return np.exp(-gamma * cdist(X, Z, "sqeuclidean"))


def random_kernel(rng, width, depth, is_mercer=False):
    """A random expression, and the same function in plain NumPy."""
    if depth == 0:
        gamma = rng.uniform(0.2, 2) / width
        leaves = [
            (Linear() / width, lambda X, Z: X @ Z.T / width),
            (Polynomial(2, gamma, 0.5), lambda X, Z: (gamma * X @ Z.T + 0.5) ** 2),
            (RBF(gamma), lambda X, Z: gaussian(X, Z, gamma)),
            (Laplacian(gamma), lambda X, Z: np.exp(-gamma * cdist(X, Z, "cityblock"))),
            (Laplacian(gamma, norm=2), lambda X, Z: np.exp(-gamma * cdist(X, Z))),
            (Sigmoid(gamma, -0.3), lambda X, Z: np.tanh(gamma * X @ Z.T - 0.3)),
        ]
        return leaves[rng.integers(len(leaves) - is_mercer)]
    rule = rng.choice(["sum", "product", "scale", "weighted", "on"], p=[0.3, 0.2, 0.1, 0.15, 0.25])
    if rule == "on":
        columns = rng.permutation(width)[: rng.integers(1, width + 1)]
        k, f = random_kernel(rng, len(columns), depth - 1, is_mercer)
        return k.on(columns), lambda X, Z: f(X[:, columns], Z[:, columns])
    (k, f), (other, h) = (random_kernel(rng, width, depth - 1, is_mercer) for _ in range(2))
    return {
        "sum": (k + other, lambda X, Z: f(X, Z) + h(X, Z)),
        "product": (k * other, lambda X, Z: f(X, Z) * h(X, Z)),
        "scale": (1.5 * k, lambda X, Z: 1.5 * f(X, Z)),
        "weighted": (Weighted(k, fading), lambda X, Z: fading(X)[:, None] * f(X, Z) * fading(Z)),
    }[rule]


def patchy(rng, rows, width):
    """Some full columns, some nearly empty ones, and an empty row."""
    X = rng.normal(size=(rows, width)) * (rng.random((rows, width)) < rng.choice([1, 0.2, 0.03], width))
    X[rows // 2] = 0
    return X


def random_case(seed):
    rng = np.random.default_rng(seed)
    width = rng.choice([1, 3, 9, 40, 90])
    kernel, truth = random_kernel(rng, width, seed % 5)
    X, Z = patchy(rng, rng.choice([1, 17, 300]), width), patchy(rng, rng.choice([1, 70]), width)
    return kernel, truth, X, Z


@pytest.mark.parametrize("seed", range(60))
def test_any_expression_gives_its_matrix_in_any_container(seed):
    kernel, truth, X, Z = random_case(seed)
    for left in np.asfortranarray, sparse.csr_matrix:
        for right in np.array, sparse.coo_array:
            np.testing.assert_allclose(kernel(left(X), right(Z)), truth(X, Z), rtol=1e-10, atol=1e-11)
    np.testing.assert_allclose(kernel(X), truth(X, X), rtol=1e-10, atol=1e-11)


def test_parts_far_from_the_origin_keep_their_digits():
    X = np.random.default_rng(0).normal(size=(50, 3)) + np.array([1e7, 1e7, 0])
    kernel = RBF(0.5).on([0, 1]) * Linear().on(2) + Laplacian(norm=2)
    truth = gaussian(X[:, :2], X[:, :2], 0.5) * np.outer(X[:, 2], X[:, 2]) + np.exp(-cdist(X, X))
    np.testing.assert_allclose(kernel(X), truth, atol=1e-12)


DISTANCES = [(RBF(0.3), "sqeuclidean"), (Laplacian(0.3), "cityblock"), (Laplacian(0.3, norm=2), "euclidean")]


def large_counts(rng, scale):
    """Sparse rows, each with a near copy that has one entry changed and one added, and a full column."""
    X = np.ceil(scale * rng.lognormal(size=(60, 400))) * (rng.random((60, 400)) < 0.02)
    X[:, 0] = rng.random(60)
    near = X.copy()
    near[np.arange(60), X.argmax(axis=1)] += rng.random(60)
    near[np.arange(60), rng.integers(400, size=60)] += 10 ** rng.uniform(-9, 0, 60)
    return X, near


def spread(rows, stride):
    """As a sparse matrix whose columns are `stride` apart."""
    rows = sparse.csr_array(rows)
    shape = rows.shape[0], rows.shape[1] * stride
    return sparse.csr_array((rows.data, rows.indices * stride, rows.indptr), shape)


@pytest.mark.parametrize(("kernel", "metric"), DISTANCES, ids=["rbf", "l1", "l2"])
@pytest.mark.parametrize("scale", [1, 1e4, 1e9, 1e40])
@pytest.mark.parametrize("stride", [1, 10**6], ids=["narrow", "hashed"])
def test_large_counts_stay_sparse_and_keep_their_digits(kernel, metric, scale, stride):
    X, near = large_counts(np.random.default_rng(0), scale)
    assert KernelGram(kernel.terms(), spread(X, stride)).right.double.dense.shape[1] == 1
    for Z in X, near:
        K, truth = kernel(spread(X, stride), spread(Z, stride)), np.exp(-0.3 * cdist(X, Z, metric))
        np.testing.assert_allclose(K, truth, rtol=0, atol=1e-12)
        np.testing.assert_allclose(
            (kernel * kernel + kernel)(spread(X, stride), spread(Z, stride)), K * K + K, rtol=0, atol=1e-12
        )
        for row in 0, 33:  # Whichever rows come with it.
            np.testing.assert_array_equal(
                kernel(spread(X, stride), spread(Z, stride)[[row]])[:, 0], K[:, row]
            )


def matrix_on_device(kernel, X, Z):
    from widemargin.backends.cuda.gram import device_gram

    host = KernelGram(kernel.for_columns(X.shape[1]).terms(), X).against(Z)
    return device_gram(host).block(np.arange(X.shape[0]), np.arange(Z.shape[0]))


@pytest.mark.parametrize("seed", range(60))
def test_any_expression_gives_its_matrix_on_the_gpu(gpu, seed):
    kernel, truth, X, Z = random_case(seed)
    for left, right in product([np.array, sparse.csr_matrix], repeat=2):
        K = matrix_on_device(kernel, left(X), right(Z))
        np.testing.assert_allclose(K, truth(X, Z), rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize(("kernel", "metric"), DISTANCES, ids=["rbf", "l1", "l2"])
@pytest.mark.parametrize("scale", [1, 1e4, 1e9, 1e40])
@pytest.mark.parametrize("stride", [1, 10**6, None], ids=["narrow", "hashed", "dense"])
def test_large_counts_keep_their_digits_on_the_gpu(gpu, kernel, metric, scale, stride):
    X, near = large_counts(np.random.default_rng(0), scale)
    X[:, -2:] = 0
    near[:, -2:] = 0.01, -0.02  # In columns that X never uses.
    for Z in X, near:
        rows = (X, Z) if stride is None else (spread(X, stride), spread(Z, stride))
        truth = np.exp(-0.3 * cdist(X, Z, metric))
        np.testing.assert_allclose(matrix_on_device(kernel, *rows), truth, rtol=0, atol=1e-12)


def test_a_large_column_that_many_sparse_rows_share_is_stored_densely():
    X, _ = large_counts(np.random.default_rng(0), 1)
    X[::4, 1] = 1.7e9 + np.arange(15)
    assert KernelGram(RBF().terms(), sparse.csr_array(X)).right.double.dense.shape[1] == 2


@pytest.mark.parametrize("kernel", [RBF(), Linear(), RBF().on([0, 2]) + Laplacian()], ids=repr)
@pytest.mark.parametrize("own", [np.array, sparse.csr_array])
@pytest.mark.parametrize("other", [np.array, sparse.csr_array])
def test_rows_of_another_width_never_reach_compiled_code(kernel, own, other):
    gram = KernelGram(kernel.terms(), own(np.eye(6)))
    for width in 0, 3, 7:
        with pytest.raises(ValueError, match=f"have {width} columns, but the kernel's other rows have 6"):
            gram.against(other(np.ones((2, width))))


@pytest.mark.parametrize(
    ("name", "array", "words"),
    [
        ("indices", [0, 1, 3], "index outside"),
        ("indices", [0, -1, 2], "index outside"),
        ("indices", [0, 1], "run past"),
        ("data", [1, 1], "run past"),
        ("indptr", [0, 1, 2, 4], "run past"),
        ("indptr", [0, 1, 3], "run past"),
        ("indptr", [-1, 1, 2, 3], "run past"),
        ("indptr", [0, 2, 1, 3], "overlap"),
        ("indptr", [0, 2**31 - 1, -2, 3], "overlap"),
    ],
)
def test_sparse_indices_out_of_range_never_reach_compiled_code(name, array, words):
    X = sparse.csr_array(np.eye(3))
    gram, broken = KernelGram(RBF().terms(), X), X.copy()
    setattr(broken, name, np.array(array, getattr(X, name).dtype))
    with pytest.raises(ValueError, match=words):
        gram.against(broken)
    with pytest.raises(ValueError, match=words):
        KernelGram(RBF().terms(), broken)


def test_sparse_integers_are_checked_before_scipy_converts_them():
    broken = sparse.csr_array(np.eye(3, dtype=int))
    broken.indptr[1] = 10**8
    with pytest.raises(ValueError, match="overlap"):
        RBF()(broken)


def test_other_shapes_and_formats_never_reach_compiled_code():
    for X, words in (np.ones(3), "shape is"), (sparse.csc_array(np.eye(3)), "CSR|dense"):
        with pytest.raises(ValueError, match=words):
            KernelGram(RBF().terms(), np.eye(3)).against(X)
        with pytest.raises(ValueError, match=words):
            StoredGram(X)


def test_a_gram_converts_other_types_and_sums_repeated_entries():
    X, rows = sparse.csr_array(([1, 2, 3, 4], [5, 0, 5, 5], [0, 3, 4, 4, 4, 4, 4]), (6, 9)), np.arange(6)
    for other in X, X.toarray().astype(np.float32):
        K = KernelGram(RBF(0.1).terms(), X).against(other).block(rows, rows)
        np.testing.assert_allclose(K, gaussian(X.toarray(), X.toarray(), 0.1), atol=1e-14)
    assert X.indices.tolist() == [5, 0, 5, 5]


def outputs(model, X):
    return model.decision_function(X) if hasattr(model, "decision_function") else model.predict(X)


def assert_same_as_precomputed(estimator, kernel, truth, X, y, Z, container):
    estimator.set_params(tol=1e-7)
    ours = clone(estimator).set_params(kernel=kernel).fit(container(X), y)
    theirs = clone(estimator).set_params(kernel="precomputed").fit(truth(X, X), y)
    expected = outputs(theirs, K := truth(Z, X))
    assert ours.convergence_.objective == pytest.approx(theirs.convergence_.objective, rel=1e-6)
    np.testing.assert_allclose(outputs(ours, container(Z)), expected, atol=1e-4 * max(1, abs(expected).max()))
    if hasattr(ours, "classes_"):
        np.testing.assert_array_equal(ours.predict(container(Z)), theirs.predict(K))


ESTIMATORS = [SVC(C=2), NuSVC(nu=0.6), SVR(), NuSVR(), OneClassSVM(nu=0.3)]


def problem(rng, estimator, rows, width, classes):
    X, Z = np.split(patchy(rng, rows + 400, width), [rows])
    y = np.sin(X[:, :6].sum(axis=1)) + 0.3 * rng.normal(size=rows)
    if isinstance(estimator, SVC | NuSVC):
        y = np.argsort(np.argsort(y)) * classes // rows
    return X, y, Z


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
@pytest.mark.parametrize("seed", range(4))
def test_a_small_fit_is_that_of_the_precomputed_matrix(seed, estimator, container):
    rng = np.random.default_rng(seed)
    kernel, truth = random_kernel(rng, 20, 3, is_mercer=True)
    assert_same_as_precomputed(
        clone(estimator),
        kernel + RBF(0.3),
        lambda X, Z: truth(X, Z) + gaussian(X, Z, 0.3),
        *problem(rng, estimator, 150, 20, 2 + seed % 2),
        container,
    )


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_a_large_fit_in_float32_is_that_of_the_precomputed_matrix(estimator, container):
    kernel = Weighted(RBF(0.4).on(slice(12)), fading) * Laplacian(0.1) + 0.1 * Linear().on(slice(8, None))

    def truth(X, Z):
        near = gaussian(X[:, :12], Z[:, :12], 0.4) * np.exp(-0.1 * cdist(X, Z, "cityblock"))
        return np.outer(fading(X), fading(Z)) * near + 0.1 * X[:, 8:] @ Z[:, 8:].T

    data = problem(np.random.default_rng(5), estimator, 2200, 24, 2)
    assert_same_as_precomputed(clone(estimator), kernel, truth, *data, container)


def test_a_linear_kernel_on_some_columns_is_the_linear_model_of_those_columns():
    X, y = noisy_classes(0, 2500, classes=3)
    ours = SVC(kernel=4 * Linear().on([3, 1]), tol=1e-7, decision_function_shape="ovo").fit(X, y)
    plain = clone(ours).set_params(kernel="linear").fit(2 * X[:, [3, 1]], y)
    np.testing.assert_allclose(
        ours.decision_function(X), plain.decision_function(2 * X[:, [3, 1]]), atol=1e-4
    )


@pytest.mark.parametrize(
    "columns",
    [[1, 3], (1, -1), np.array([1, 3]), range(1, 4, 2), slice(1, None, 2), np.arange(4) % 2 == 1, ["b", "d"]],
)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_every_way_to_choose_columns(columns, frame):
    X, y = noisy_classes(1, 60, columns=4)
    table, kernel = frame(dict(zip("abcd", X.T, strict=True))), RBF().on(columns)
    np.testing.assert_allclose(kernel(table), gaussian(X[:, 1::2], X[:, 1::2], 1), atol=1e-13)
    expected = SVC(gamma=1, tol=1e-8).fit(X[:, 1::2], y).decision_function(X[:, 1::2])
    np.testing.assert_allclose(
        SVC(kernel=kernel, tol=1e-8).fit(table, y).decision_function(table), expected, atol=1e-6
    )


def test_nested_choices_count_within_the_outer_one_and_keep_names():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 4)), columns=list("abcd"))
    kernel = (Linear().on(0) + Linear().on("b")).on(["d", "b"])
    np.testing.assert_allclose(kernel(table), table[["d", "b"]] @ table[["d", "b"]].T)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda X: 0 * RBF(), "positive"),
        (lambda X: RBF() * -2.0, "positive"),
        (lambda X: np.nan * RBF(), "positive"),
        (lambda X: (2 * RBF()).set_params(weight=-1), "positive"),
        (lambda X: RBF("scale"), "gamma of a RBF kernel must be a finite number"),
        (lambda X: setattr(Sigmoid(), "gamma", -1), "gamma"),
        (lambda X: Polynomial(2.5), "degree"),
        (lambda X: Laplacian(norm=3), "1 or 2"),
        (lambda X: (RBF() + RBF()).set_params(gamma=1), "k1__gamma"),
        (lambda X: Weighted("rbf", fading), "kernel objects"),
        (lambda X: Weighted(RBF(), [1, 2]), "function"),
        (lambda X: Sum([]), "at least one"),
        (lambda X: RBF().on([]), "one or more"),
        (lambda X: RBF().on([0, "a"]), "one kind"),
        (lambda X: RBF().on(slice("a", "c")), "slice of positions"),
        (lambda X: RBF().on(3)(X), "column 3, but there are only 3"),
        (lambda X: RBF().on([True, False])(X), "mask is for 2 columns"),
        (lambda X: RBF().on(slice(5, 9))(X), "none of the 3"),
        (lambda X: SVC(kernel=RBF().on("age")).fit(X, [0, 1, 0]), "DataFrame"),
        (lambda X: RBF().on("age")(pd.DataFrame(X, columns=list("abc"))), "'age', which is not among"),
        (lambda X: RBF()(*(pd.DataFrame(X, columns=list(names)) for names in ("abc", "cba"))), "same order"),
        (lambda X: RBF()(X, X[:, :2]), "3 columns, but Z has 2"),
        (lambda X: RBF()(X[0]), "a row for each point"),
        (lambda X: RBF()(X, X * np.nan), "Z contains NaN"),
        (lambda X: Weighted(RBF(), np.linalg.norm)(X), "a number for each row"),
        (lambda X: Weighted(RBF(), lambda x: x[0])(X), "a number for each row"),
        (lambda X: Weighted(RBF(), lambda X: X[:, 0] / X[:, 0].max())(X), "whichever rows"),
        (lambda X: Weighted(RBF(), lambda X: X[:, 0] * np.inf)(X), "infinity"),
        (lambda X: np.prod([RBF() + Linear()] * 40)(X), "limit is 1,024"),
        (lambda X: sum(RBF() for _ in range(1025))(X), "limit is 1,024"),
        (lambda X: check_mercer("rbf", X), "kernel object"),
    ],
)
def test_mistakes_are_named(attempt, words):
    with pytest.raises((ValueError, TypeError), match=words):
        attempt(np.arange(1.0, 10).reshape(3, 3))


def test_a_kernel_for_each_of_many_columns():
    X = np.random.default_rng(0).normal(size=(20, 800))
    kernel = pickle.loads(pickle.dumps(clone(sum(Linear().on(column) for column in range(800)))))
    np.testing.assert_allclose(kernel(X), X @ X.T, atol=1e-10)


def test_a_kernel_prints_as_it_was_written():
    text = "(RBF(gamma=0.5) + 2.0 * Linear()).on([0, 2]) * Weighted(Laplacian(gamma=1.0, norm=2), fading)"
    assert repr(eval(text)) == text
    assert repr(SVC(kernel=np.float64(3) * RBF(np.float32(2)))) == "SVC(kernel=3.0 * RBF(gamma=2.0))"
    for seed in range(30):
        kernel, _ = random_kernel(np.random.default_rng(seed), 5, 4)
        assert eval(repr(kernel)) == pickle.loads(pickle.dumps(kernel)) == clone(kernel) == kernel


def test_grid_search_reaches_nested_parameters():
    X, y = noisy_classes(2, 120)
    estimator = SVC(kernel=RBF().on([0, 1]) + 0.5 * Linear() + Laplacian())
    grid = {"kernel__k1__kernel__gamma": [0.1, 30], "kernel__k2__weight": [1e-4, 1], "kernel__k3__norm": [2]}
    results = GridSearchCV(estimator, grid, cv=3).fit(X, y).cv_results_
    for point, score in zip(results["params"], results["mean_test_score"], strict=True):
        gamma, weight, norm = point.values()
        kernel = RBF(gamma).on([0, 1]) + weight * Linear() + Laplacian(norm=norm)
        assert score == cross_val_score(SVC(kernel=kernel), X, y, cv=3).mean()
    assert len(set(results["mean_test_score"])) > 1
    assert estimator.kernel == RBF().on([0, 1]) + 0.5 * Linear() + Laplacian()


def test_setting_a_parameter_changes_nothing_else():
    shared = RBF()
    kernel = (shared + shared).set_params(k1__gamma=2)
    assert (kernel, shared) == (RBF(2) + RBF(1), RBF(1))
    with pytest.raises(ValueError, match="gamma"):
        kernel.set_params(k1__gamma=5, k2__gamma=-1)
    assert kernel == RBF(2) + RBF(1)
    assert kernel.set_params(k2__degree=2, k2=Polynomial()) == RBF(2) + Polynomial(2)


def test_a_fitted_model_keeps_its_own_kernel_and_the_rows_are_untouched():
    def careless(X):
        X += 1
        return X[:, 0]

    X, y = noisy_classes(3, 80)
    leaf, before = RBF(), X.copy()
    kernel = Weighted(2 * leaf.on([0, 1]), careless) + leaf
    expected, model = SVC(kernel=clone(kernel)).fit(X, y).decision_function(X), SVC(kernel=kernel).fit(X, y)
    leaf.gamma, kernel.parts[0].kernel.weight, kernel.parts[0].kernel.kernel.columns[0] = 9, 5, 4
    np.testing.assert_array_equal(model.decision_function(X), expected)
    np.testing.assert_array_equal(X, before)


def test_mercer():
    X, _ = noisy_classes(4, 200)
    sigmoid = check_mercer(Sigmoid(1, -1), X)
    assert not sigmoid.is_psd and not sigmoid
    assert sigmoid.smallest_eigenvalue == pytest.approx(np.linalg.eigvalsh(np.tanh(X @ X.T - 1))[0])
    assert not check_mercer(Sigmoid(1e-3), X).is_psd
    assert not check_mercer(lambda X, Z: X @ Z.T + np.triu(np.ones((len(X), len(Z)))), X).is_symmetric
    for kernel in Linear(), RBF(1e-6), Polynomial(5), Laplacian(norm=2):
        assert check_mercer(kernel, np.vstack([X, X]) + 1e4).is_psd
    for seed in range(20):
        rng = np.random.default_rng(seed)
        kernel, _ = random_kernel(rng, 12, 3, is_mercer=True)
        assert check_mercer(kernel, sparse.coo_matrix(patchy(rng, 200, 12)), max_rows=80).is_psd


def test_mercer_samples_many_rows():
    table = pd.DataFrame({"a": np.arange(100_000.0), "b": 0.0})
    check = check_mercer(RBF().on("a"), table, max_rows=150)
    assert check.is_psd and check.n_rows == 150


def test_kernels_need_no_scikit_learn():
    code = (
        "import sys, widemargin.kernels as k; (2 * k.RBF()).get_params(); sys.exit('sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("offset", [0, 6])
def test_parts_that_read_the_same_columns_share_them_near_the_origin_or_far(offset, container):
    kernel = RBF(0.3) * (Polynomial(2, 0.01, 1) + RBF(0.02)) + Laplacian(0.2) + 0.01 * Linear()

    def truth(X, Z):
        near = gaussian(X, Z, 0.3) * ((0.01 * X @ Z.T + 1) ** 2 + gaussian(X, Z, 0.02))
        return near + np.exp(-0.2 * cdist(X, Z, "cityblock")) + 0.01 * X @ Z.T

    X, y, Z = problem(np.random.default_rng(6), SVC(), 2200, 12, 2)
    X[:, :3], Z[:, :3] = X[:, :3] + offset, Z[:, :3] + offset
    assert_same_as_precomputed(SVC(), kernel, truth, X, y, Z, container)
