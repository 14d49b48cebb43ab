"""A prediction needs the columns of the fit, whatever the frame and the version of scikit-learn."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from truth import noisy_classes

from widemargin import SVC, SVCCV, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM, explain, load, save

X, y = noisy_classes(0, 40, 3)
COLUMNS = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2]}
MIXED = COLUMNS | {"b": X[:, 1] > 0, "c": X[:, 2].astype(int)}


def product(A, B):
    return np.asarray(A, float) @ np.asarray(B, float).T


MODELS = [SVC(), NuSVC(), SVR(), NuSVR(), OneClassSVM(), SVC(kernel=product)]
MODELS += [SVCCV(Cs=1, gammas=1, cv=2), SVRCV(kernel=product, Cs=1, epsilons=1, cv=2)]
SWAPPED = "must be in the same order as they were in fit.\nX has 'b' in the place of 'a'"
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("columns", [COLUMNS, MIXED])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_swapped_and_renamed_columns_are_refused(model, columns, frame):
    model = pickle.loads(pickle.dumps(model.fit(frame(columns), y)))
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    for other in pd.DataFrame, pl.DataFrame:
        model.predict(other(columns))
        with pytest.raises(ValueError, match=SWAPPED):
            model.predict(other(columns)[["b", "a", "c"]])
        with pytest.raises(ValueError, match=r"unseen at fit time:\n- d\n.*now missing:\n- c\n"):
            model.predict(other(dict(zip("abd", columns.values(), strict=True))))


def test_so_they_are_after_loading_and_by_explain(tmp_path):
    frame = pl.DataFrame(MIXED)
    save(SVC().fit(frame, y), tmp_path / "model.wm")
    with pytest.raises(ValueError, match=SWAPPED):
        explain(load(tmp_path / "model.wm"), frame[["b", "a", "c"]], y)


@pytest.mark.parametrize("kernel", ["rbf", product])
def test_so_they_are_in_a_dask_frame_before_it_is_computed(kernel):
    frame = pytest.importorskip("dask.dataframe").from_pandas(pd.DataFrame(MIXED), 2)
    with pytest.raises(ValueError, match=SWAPPED):
        SVC(kernel=kernel).fit(frame, y).predict(frame[["b", "a", "c"]])


def test_so_they_are_in_an_arrow_table():
    table = pytest.importorskip("pyarrow").table(COLUMNS)
    with pytest.raises(ValueError, match=SWAPPED):
        SVC().fit(table, y).predict(table.select(["b", "a", "c"]))


@pytest.mark.parametrize("kernel", ["rbf", product])
def test_names_on_one_side_only_bring_a_warning(kernel):
    with pytest.warns(UserWarning, match="X does not have valid feature names") as seen:
        SVC(kernel=kernel).fit(pl.DataFrame(COLUMNS), y).predict(X)
    assert [warning.filename for warning in seen] == [__file__]
    with pytest.warns(UserWarning, match="SVC was fitted without feature names"):
        SVC(kernel=kernel).fit(X, y).predict(pl.DataFrame(COLUMNS))
    with pytest.raises(ValueError, match="X has 2 features, but SVC is expecting 3"):
        SVC(kernel=kernel).fit(X, y).predict(X[:, :2])


def test_numbers_are_not_names():
    assert not hasattr(SVC().fit(pd.DataFrame(X), y), "feature_names_in_")
    with pytest.raises(TypeError, match="column named 1"):
        SVC().fit(pd.DataFrame(X, columns=["a", 1, "c"]), y)


@pytest.mark.parametrize("model", MODELS)
def test_a_model_whose_names_are_cleared_predicts_arrays_quietly(model):
    """shap's KernelExplainer does this to a copy of the model."""
    frame = pd.DataFrame(COLUMNS)
    nameless = copy.deepcopy(model.fit(frame, y))
    nameless.feature_names_in_ = None
    np.testing.assert_allclose(nameless.predict(X), model.predict(frame), atol=1e-12)
