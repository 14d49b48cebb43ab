import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from widemargin import SVC, SVR, RelevanceScaler, load, save


def rows(count, seed):
    """Only the first three of 30 columns matter, and two of those only together."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 30))
    return X * 10.0 ** (np.arange(30) % 7 - 3) + 50, X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2])


@parametrize_with_checks([RelevanceScaler()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("kind", [SVC, SVR])
def test_it_finds_the_columns_that_matter(kernel, kind):
    (X, y), (new, truth) = rows(1200, 0), rows(1000, 1)
    y, truth = (values > 0 if kind is SVC else values for values in (y, truth))
    weighted, plain = (
        make_pipeline(scaler, kind(kernel=kernel, C=10)).fit(X, y)
        for scaler in (RelevanceScaler(kernel), StandardScaler())
    )
    assert sorted(weighted[0].weights_.argsort()[-3:]) == [0, 1, 2]
    assert 1 - weighted.score(new, truth) < 0.4 * (1 - plain.score(new, truth))


def test_the_weights_are_the_deviations_of_the_output_whatever_the_units(tmp_path):
    X, y = rows(300, 0)
    X[:, 5] = 0.1
    frame = pd.DataFrame(X).add_prefix("x")
    scaler = RelevanceScaler().set_output(transform="pandas").fit(frame, y)
    output = scaler.transform(frame)
    assert list(output) == list(frame)
    np.testing.assert_allclose(output.std(ddof=0), scaler.weights_, atol=1e-12)
    assert scaler.weights_[5] == 0
    save(scaler, tmp_path / "scaler.wm")
    np.testing.assert_array_equal(load(tmp_path / "scaler.wm").transform(frame), output)
    np.testing.assert_allclose(RelevanceScaler().fit(2.0**-700 * X, y / 64).weights_, scaler.weights_)


@pytest.mark.parametrize(
    ("options", "X", "cause"),
    [
        ({"kernel": "poly"}, np.eye(4), "kernel must be one of"),
        ({"task": "ranking"}, np.eye(4), "task must be one of"),
        ({}, sparse.csr_array(np.eye(4)), "cannot be sparse"),
        ({}, np.diag([1, 1, np.nan, 1]), "row 2, column 2"),
    ],
)
def test_bad_input_is_named(options, X, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        RelevanceScaler(**options).fit(X, [0, 1, 0, 1])
