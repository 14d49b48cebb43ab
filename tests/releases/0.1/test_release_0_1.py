"""What release 0.1 wrote must open in every later version, and what its manual showed must run."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from cases_0_1 import CHECKPOINT_ROWS, CHECKPOINTS, MODEL_ROWS, MODELS, generated, outputs
from sklearn.base import clone

import widemargin

HERE = Path(__file__).parent
HOLD_CODE = "svc_function", "svc_weighted"
FILES = [
    *(f"{name}.pickle" for name in MODELS),
    *(f"{name}.wm" for name in MODELS if name not in HOLD_CODE),
    *(f"{name}.libsvm" for name in MODELS if name.startswith("libsvm")),
]


def opened(path):
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else widemargin.load(path)


def assert_as_it_was(model, kind, path, tolerance=1e-9):
    found = outputs(model, kind)
    tolerance += 1e-12 * abs(found.get("intercept_", np.zeros(1))).max()  # A large bias has its own rounding.
    for name, expected in json.loads(path.with_suffix(".json").read_text()).items():
        values = np.asarray(found[name])
        if values.dtype.kind == "f":
            np.testing.assert_allclose(values, expected, rtol=0, atol=tolerance, err_msg=name)
        else:
            assert values.tolist() == expected, name


@pytest.mark.parametrize("file", FILES)
def test_a_model_predicts_as_it_did_and_can_be_kept_again(file, tmp_path):
    path = HERE / "models" / file
    (template, kind), model = MODELS[path.stem], opened(path)
    assert type(model) is type(template)
    assert_as_it_was(model, kind, path)
    assert_as_it_was(pickle.loads(pickle.dumps(model)), kind, path)
    assert repr(clone(model)) == repr(model)
    if path.stem not in HOLD_CODE:
        widemargin.save(model, tmp_path / "again")
        assert_as_it_was(widemargin.load(tmp_path / "again"), kind, path)


@pytest.mark.parametrize("file", ["svc.pickle", "svc.wm", "svr.pickle", "svr.wm"])
def test_a_model_is_a_warm_start(file):
    path = HERE / "models" / file
    model, (X, y) = opened(path), generated(MODELS[path.stem][1], MODEL_ROWS)
    assert_is_a_shortcut(model.set_params(warm_start=True).fit(X, y), clone(model).fit(X, y))


def assert_is_a_shortcut(model, cold):
    assert model.convergence_.reason == "optimal"
    assert model.convergence_.objective == pytest.approx(cold.convergence_.objective, rel=1e-5)
    assert np.min(model.n_iter_ / cold.n_iter_) < 0.6  # Pairs that were finished keep their counts of steps.


def resumed(path, tmp_path, **parameters):
    template, kind = CHECKPOINTS[path.stem]
    model = clone(template).set_params(checkpoint=shutil.copy(path, tmp_path), **parameters)
    return model.fit(*generated(kind, CHECKPOINT_ROWS))


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_finished_checkpoint_gives_its_model_with_no_more_work(name, tmp_path):
    path = HERE / "checkpoints" / f"{name}.finished"
    model = resumed(path, tmp_path, max_iter=1)
    assert model.convergence_.reason == "optimal"
    # A one-class boundary now passes outside the rows that lie on it, which moves it by less than `tol`.
    assert_as_it_was(model, CHECKPOINTS[name][1], path, model.tol if name == "one_class" else 1e-9)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_under_way_is_a_shortcut_to_the_optimum(name, tmp_path):
    template, kind = CHECKPOINTS[name]
    small_cache = {"cache_size": 0.25}  # So that the solver works in rounds, and reads the snapshot.
    cold = clone(template).set_params(**small_cache).fit(*generated(kind, CHECKPOINT_ROWS))
    model = resumed(HERE / "checkpoints" / f"{name}.under_way", tmp_path, **small_cache)
    assert_is_a_shortcut(model, cold)


@pytest.mark.parametrize("page", sorted(HERE.glob("examples/*.txt")), ids=lambda page: page.stem)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    text = page.read_text("utf-8")
    if "import onnxruntime" in text:
        pytest.importorskip("onnxruntime")
    try:
        exec(compile(text, str(page), "exec"), {"__name__": "__main__"})
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")
