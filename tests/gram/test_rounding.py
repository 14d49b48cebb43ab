"""The bounds on rounding that verification rests on, against extended precision.

Each test shows that a bound holds, and that some error comes near enough for it to say something.
"""

from functools import cache

import numba
import numpy as np
import pytest
from scipy import sparse
from truth import dense, noisy_classes

from widemargin import SVC
from widemargin.gram import formulas
from widemargin.gram.given import FunctionGram, StoredGram
from widemargin.gram.linear import LinearGram
from widemargin.gram.matrix import DOUBLE, SINGLE, SUM_ROUNDINGS, UNIT_ROUNDOFF
from widemargin.gram.tiled import KernelGram
from widemargin.kernels import RBF, Laplacian, Linear, Polynomial, Sigmoid, Weighted
from widemargin.model.expansion import Expansion
from widemargin.problem.dual import COST, Reason, beta_of
from widemargin.problem.formulations import Examples, NuSVC, SoftMargin
from widemargin.runtime.simd.arithmetic import exp2
from widemargin.runtime.simd.memory import load, store
from widemargin.runtime.simd.vector import lanes, whole_vectors
from widemargin.solvers.control import Monitor, Options
from widemargin.solvers.smo.loop import smo
from widemargin.solvers.smo.state import State

LONG = np.longdouble
pytestmark = pytest.mark.skipif(np.finfo(LONG).nmant < 63, reason="long double is float64 on this platform")
each_precision = pytest.mark.parametrize("dtype", [SINGLE, DOUBLE], ids=str)


def true_leaf(leaf, X, Z):
    X, Z = (dense(rows if leaf.view is None else leaf.view(rows)).astype(LONG) for rows in (X, Z))
    if leaf.formula < formulas.GAUSSIAN:
        products = X @ Z.T
        if leaf.formula == formulas.LINEAR:
            return products
        base = leaf.gamma * products + leaf.coef0
        return np.tanh(base) if leaf.formula == formulas.SIGMOID else base**leaf.degree
    is_l1 = leaf.formula == formulas.LAPLACIAN_L1
    distances = np.array([(abs(x - Z) if is_l1 else np.square(x - Z)).sum(axis=1) for x in X])
    return np.exp(-leaf.gamma * (np.sqrt(distances) if leaf.formula == formulas.LAPLACIAN_L2 else distances))


def true_matrix(kernel, X, Z):
    """[row of X, row of Z] in extended precision, with every distance summed directly."""
    leaf_matrix = cache(lambda leaf: true_leaf(leaf, X, Z))
    return sum(factor * np.prod(list(map(leaf_matrix, leaves)), axis=0) for factor, leaves in kernel.terms())


def computed_matrix(gram, shape, dtype):
    out = np.empty((shape[0], whole_vectors(shape[1], dtype)), dtype)
    gram.fill(np.arange(shape[0]), np.arange(shape[1]), out)
    return out[:, : shape[1]]


def worst_share(computed, truth, bound):
    """The largest share of its bound that an error takes. The bounds leave out underflow."""
    return float((abs(computed - truth) / (bound + 1e-36)).max())


# The exponential.


@numba.njit
def powers_of_two(x, out):
    for first in range(0, len(x), lanes(x)):
        store(out, first, exp2(load(x, first)))


@pytest.mark.parametrize(("dtype", "floor"), [(SINGLE, -64), (DOUBLE, -512)], ids=str)
def test_the_series_for_exp2_errs_by_six_roundings_at_most(dtype, floor):
    """The bounds of the distance kernels allow ten."""
    rng = np.random.default_rng(0)
    halves = np.arange(-128, 0) / 2  # Where the fraction is largest, and where it is zero.
    near_zero = -(10 ** rng.uniform(-30, 0, 2**12))
    x = np.concatenate([rng.uniform(-2, 0, 2**16), rng.uniform(2 * floor, 0, 2**14), near_zero, halves])
    x = np.concatenate([x, np.nextafter(halves.astype(dtype), 0), np.resize([0, -1e30, -np.inf], 64)])
    x = x.astype(dtype)
    powers_of_two(x, computed := np.empty_like(x))
    truth = np.exp2(x.astype(LONG))
    assert 0.1 < worst_share(computed, truth, 6 * UNIT_ROUNDOFF[dtype] * truth + 2.0**floor) <= 1
    assert (computed[x == 0] == 1).all() and (computed >= 0).all()


# Kernel values.


def thinned(rng, X, full_columns=0):
    is_kept = rng.random(X.shape) < 0.1
    is_kept[:, :full_columns] = True
    return sparse.csr_array(X * is_kept)


ROWS = {
    "plain": lambda rng: rng.normal(size=(24, 7)),
    "offset": lambda rng: rng.normal(size=(24, 7)) + 15,
    "timestamps": lambda rng: rng.normal(size=(24, 7)) + np.eye(7)[2] * 1.7e9,
    "unequal columns": lambda rng: rng.normal(size=(24, 12)) * np.logspace(-4, 3, 12),
    "unequal rows": lambda rng: rng.normal(size=(24, 12)) * np.logspace(-3, 1.5, 24)[:, None],
    "wide": lambda rng: rng.random((8, 1100)),
    # Equal terms round the same way each time, so these errors add up and do not cancel.
    "level": lambda rng: np.outer(rng.uniform(1, 2, 16), np.ones(130)),
    "sparse": lambda rng: thinned(rng, rng.normal(size=(24, 80))),
    "mixed": lambda rng: thinned(rng, rng.normal(size=(24, 60)) + 5, full_columns=4),
    "counts": lambda rng: thinned(rng, np.ceil(rng.lognormal(2, 3, (24, 80)))),
    "long sparse": lambda rng: thinned(rng, np.outer(rng.uniform(1, 2, 8), np.ones(1500))),
}


@cache
def rows_and_others(name):
    """Rows with near copies; and other rows: these, more near copies, zeros, and rows far away."""
    rng = np.random.default_rng(0)
    original = ROWS[name](rng)
    X = dense(original)
    spread = X.std(axis=0).max()

    def near(rows):
        distances = spread * np.logspace(-7, -0.5, len(rows))[:, None]
        return rows + distances * rng.normal(size=rows.shape) * (rows != 0)

    far = X[:4] + np.array([[3], [30], [1e3], [1e5]]) * (X[:4] - X[4:8])
    Z = np.vstack([X[::2], near(X[1::2]), 0 * X[:1], far])
    container = type(original) if sparse.issparse(original) else np.asarray
    return container(np.vstack([X, near(X[::2])])), container(Z)


def kernels_for(X, sharpness):
    """Every formula and every rule, with γ on the scale of these rows."""
    X = dense(X)
    centred = X - X.mean(axis=0)
    gamma, product = (
        sharpness / np.square(centred).sum(axis=1).mean(),
        sharpness / np.square(X).sum(axis=1).mean(),
    )
    rbf, l1 = RBF(gamma), Laplacian(sharpness / abs(centred).sum(axis=1).mean())
    l2, polynomial = Laplacian(gamma**0.5, norm=2), Polynomial(2, product, 1)
    return {
        "linear": Linear(),
        "polynomial": Polynomial(3, product, -0.7),
        "high degree": Polynomial(9, product / sharpness / 4, 0.5),
        "sigmoid": Sigmoid(product, -0.4),
        "rbf": rbf,
        "l1": l1,
        "l2": l2,
        "scaled": 37.3 * rbf,
        "sum": rbf + l2 + product * Linear() + l1,
        "product": rbf * polynomial * l1,
        "columns": l2.on([4, 0, 2]) * rbf.on(slice(3, None)) + polynomial.on([1, 5]),
        "weighted": Weighted(rbf, lambda rows: np.cos(dense(rows)[:, 0])),
    }


KERNELS = list(kernels_for(np.eye(6), 1))


@cache
def cases(name):
    """For each kind of rows and two widths of this kernel: its Gram against other rows, and the truth."""
    found = {}
    for rows in ROWS:
        X, Z = rows_and_others(rows)
        for sharpness in 1, 300:
            kernel = kernels_for(X, sharpness)[name]
            found[rows, sharpness] = KernelGram(kernel.terms(), X).against(Z), true_matrix(kernel, X, Z)
    return found


@pytest.mark.parametrize("name", KERNELS)
def test_sizes_bound_the_kernel(name):
    shares = {
        case: worst_share(0, truth, np.outer(gram.sizes(), gram.left.sizes))
        for case, (gram, truth) in cases(name).items()
    }
    assert 0.5 < max(shares.values()) <= 1 + 1e-12, shares


@each_precision
@pytest.mark.parametrize("name", KERNELS)
def test_kernel_values_err_within_their_bounds(name, dtype):
    shares = {}
    for case, (gram, truth) in cases(name).items():
        right, left = (np.sqrt(side.bounds(dtype)[1].astype(LONG)) for side in (gram.right, gram.left))
        computed = computed_matrix(gram, truth.shape, dtype)
        is_safe = (gram.left.rounding < 1e6) | (dtype == DOUBLE)  # Prediction leaves the others to float64.
        bound = UNIT_ROUNDOFF[dtype] * np.outer(right, left)
        shares[case] = worst_share(computed[:, is_safe], truth[:, is_safe], bound[:, is_safe])
    assert 0.02 < max(shares.values()) <= 1, shares


@each_precision
@pytest.mark.parametrize("name", KERNELS)
def test_a_grams_rounding_bounds_its_weighted_sums(name, dtype):
    """Among its own rows, as the solver uses it: a few terms at a time, where errors cannot average out."""
    rng, shares = np.random.default_rng(0), {}
    for rows, sharpness in cases(name):
        X, _ = rows_and_others(rows)
        kernel, everyone = kernels_for(X, sharpness)[name], np.arange(X.shape[0])
        gram = KernelGram(kernel.terms(), X)
        rights = rng.choice(everyone, 7, replace=False)
        truth, rounding = true_matrix(kernel, X[rights], X), gram.rounding(dtype)
        weights = rng.normal(size=7) * np.logspace(0, -3, 7)
        bound = rounding * (rounding[rights] @ abs(weights))
        shares[rows, sharpness] = worst_share(
            gram.matvec(everyone, rights, weights, dtype, 1), weights @ truth, bound
        )
    assert 1e-4 < max(shares.values()) <= 1, shares


def test_rounding_in_float64_counts_what_an_expanded_distance_loses():
    """These rows are as far from the origin as they may be before the squares are summed directly."""
    X = np.outer(np.random.default_rng(0).uniform(3.8, 3.9, 40), np.ones(128))
    gram = KernelGram(RBF(1).terms(), X)
    bound = np.outer(gram.rounding(DOUBLE), gram.rounding(DOUBLE))
    assert 0.02 < worst_share(computed_matrix(gram, (40, 40), DOUBLE), true_matrix(RBF(1), X, X), bound) <= 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "kernel", [Sigmoid(1e300), RBF(1e300), Laplacian(1e300), Laplacian(1e300, 2)], ids=repr
)
def test_rounding_in_float64_is_finite_at_any_gamma(kernel):
    X, _ = rows_and_others("counts")
    assert np.isfinite(KernelGram(kernel.terms(), 1e9 * X).rounding(DOUBLE)).all()


@each_precision
def test_a_sum_of_many_kernels_errs_within_its_bound(dtype):
    X = np.random.default_rng(0).normal(size=(12, 2))
    kernel = sum(0.1 * RBF(0.1) for _ in range(1000))
    gram = KernelGram(kernel.terms(), X)
    error = np.sqrt(gram.right.bounds(dtype)[1])
    bound = UNIT_ROUNDOFF[dtype] * np.outer(error, error)
    assert 0.02 < worst_share(computed_matrix(gram, (12, 12), dtype), true_matrix(kernel, X, X), bound) <= 1


@pytest.mark.parametrize("name", ["polynomial", "sigmoid", "rbf", "l1", "l2", "sum"])
@pytest.mark.parametrize("rows", ["plain", "wide", "sparse", "mixed"])
def test_ordinary_rows_suit_float32_and_keep_eleven_digits_in_float64(rows, name):
    gram, _ = cases(name)[rows, 1]
    assert gram.suits_float32
    assert (gram.rounding(DOUBLE) ** 2 <= 1e-11 * gram.sizes() ** 2).all()


@pytest.mark.parametrize("name", ["rbf", "l1", "l2"])
def test_an_offset_adds_no_doubt_to_a_distance(name):
    plain, stamped = (cases(name)[rows, 1][0] for rows in ("plain", "timestamps"))
    for dtype in SINGLE, DOUBLE:
        assert (stamped.rounding(dtype) <= 1.1 * plain.rounding(dtype).max()).all()


# Weighted sums.


@pytest.mark.parametrize("terms", [1, 6, 50, 3000])
def test_a_weighted_sum_in_float32_meets_few_roundings_however_long(terms):
    rng = np.random.default_rng(0)
    gram = KernelGram(RBF(0.02).terms(), rng.normal(size=(terms, 2))).against(rng.normal(size=(64, 2)))
    K, weights = computed_matrix(gram, (terms, 64), SINGLE).astype(LONG), np.full(terms, 0.7)
    computed = gram.matvec(np.arange(64), np.arange(terms), weights, SINGLE, 1)
    assert 0.02 < worst_share(computed, weights @ K, SUM_ROUNDINGS * UNIT_ROUNDOFF[SINGLE] * weights @ K) <= 1


@pytest.mark.parametrize("source", ["stored", "function", "linear"])
def test_long_sums_in_float64_err_within_the_default_rounding(source):
    """Equal terms are the worst case. The last is the shortcut through w."""
    X, weights = np.full((3000, 1), 1.1), np.full(3000, 0.7)
    gram = {
        "stored": lambda: StoredGram(X[:100] @ X[:100].T),
        "function": lambda: FunctionGram(lambda A, B: A @ B.T, X),
        "linear": lambda: LinearGram(X),
    }[source]()
    rounding = gram.rounding(DOUBLE)
    rights = np.arange(3000) % len(rounding)
    computed, truth = gram.times(rights[:5], rights, weights), weights.astype(LONG).sum() * LONG(1.1) ** 2
    assert 1e-5 < worst_share(computed, truth, rounding[:5] * (rounding[rights] @ weights)) <= 1


# Prediction and the solver.

FITTED_KERNELS = {
    "rbf": RBF(0.2),
    "l2": Laplacian(0.4, norm=2),
    "polynomial": Polynomial(3, 0.1, 1),
    "algebra": 2 * RBF(0.3).on([0, 1, 5]) * Laplacian(0.1) + 0.1 * Linear(),
}


def labelled_rows(rows, classes, is_mixed):
    X, y = noisy_classes(0, rows, columns=8, classes=classes)
    return (thinned(np.random.default_rng(0), X, full_columns=3) if is_mixed else X + 1), y


@pytest.mark.parametrize(("classes", "is_mixed"), [(2, False), (2, True), (4, False), (4, True)])
@pytest.mark.parametrize("name", FITTED_KERNELS)
def test_a_predictions_doubt_bounds_its_error_in_float32(name, classes, is_mixed):
    X, y = labelled_rows(200, classes, is_mixed)
    Z = sparse.diags(np.resize([1, 1, 1, 1, 0.01, 5, 100], 80)) @ X[80:160]
    model = SVC(kernel=FITTED_KERNELS[name], C=10).fit(X[:120], y[:120]).model_
    function, vector, beta = model.entries()
    weights = sparse.csr_array(
        (beta, (vector, function)), (model.vectors.shape[0], len(model.biases))
    ).toarray()
    truth = true_matrix(model.kernel, Z, model.vectors) @ weights + model.biases

    expansion = Expansion(model)
    (gram,) = expansion.grams(Z, len(model.biases), 1)
    bound = np.outer(gram.left.rounding, expansion.single.error_bounds)
    share = worst_share(expansion.values(gram, np.arange(80), SINGLE, 1), truth, bound)
    assert 5e-4 < share <= 1
    assert np.median(bound) < 0.01  # The margins are at ±1, so float32 settles most votes.


class Auditor(Monitor):
    """After each round, compares every gradient with the truth at the β that it reflects."""

    def __init__(self, K):
        super().__init__(Options())
        self.K, self.shares, self.has_seen_shrinking = K, [], False

    def on_round(self, state, is_last):
        residual, bound, as_of, betas = state.snapshot()
        truth = state.dual.target.astype(LONG)
        for number, (support, beta) in enumerate(betas):
            truth[as_of == number] -= self.K[np.ix_(as_of == number, support)] @ beta
        self.shares.append(worst_share(residual, truth, bound))
        self.has_seen_shrinking |= len(betas) > 1


@cache
def fitted_problem(name, is_mixed):
    X, y = labelled_rows(700, 2, is_mixed)
    kernel = FITTED_KERNELS[name]
    examples = Examples(np.arange(700), 2.0 * y - 1, np.ones(700), np.array([0, 700]))
    return KernelGram(kernel.terms(), X), examples, true_matrix(kernel, X, X)


@each_precision
@pytest.mark.parametrize("formulation", [SoftMargin(3), NuSVC(0.5)], ids=["C", "nu"])
@pytest.mark.parametrize(
    ("name", "is_mixed"), [("rbf", False), ("l2", True), ("polynomial", False), ("algebra", True)]
)
def test_a_gradients_doubt_bounds_its_error_in_every_round(name, is_mixed, formulation, dtype):
    gram, examples, K = fitted_problem(name, is_mixed)
    options, auditor = Options(cache_size=0.2), Auditor(K)  # Small blocks make many rounds.
    state = State(gram, formulation.dual(examples), options)
    if dtype == DOUBLE:
        state.go_on_in_float64()
    assert state.dtype == dtype
    solution = smo(state, 1e-3, auditor, on_round=auditor.on_round)
    assert solution.outcomes["reason"] == Reason.OPTIMAL
    assert auditor.has_seen_shrinking
    assert (1e-4 if dtype == SINGLE else 1e-6) < max(auditor.shares) <= 1

    # What verification promises: the free variables' gradients have float64's digits.
    beta, costs = beta_of(solution.multipliers), solution.multipliers[:, :, COST].sum(axis=1)
    is_free = (beta != 0) & (abs(beta) < costs)
    assert abs(solution.residual - (state.dual.target - K @ beta))[is_free].max() < 1e-9
