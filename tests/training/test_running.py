"""Fits that stop and talk, and models that are the same wherever they run."""

import itertools
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from truth import kernel_matrix, kkt_gap, noisy_classes

import widemargin
from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.solvers import control

KINDS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]


def fingerprint(model):
    sigmoids = getattr(model, "sigmoids_", None)
    return pickle.dumps([model.support_, model.model_.coefficients, model.intercept_, sigmoids])


@pytest.mark.parametrize(
    ("model", "classes", "container"),
    [
        *((kind(), 2, np.asarray) for kind in KINDS),
        (SVC(probability=True), 2, np.asarray),
        (SVC(probability=True), 12, np.asarray),
        (SVC(kernel="linear", C=0.1), 2, np.asarray),
        (SVC(), 3, sparse.csr_array),
    ],
)
def test_the_model_is_the_same_for_every_n_jobs(model, classes, container):
    X, y = noisy_classes(0, 4000, 20, classes, spread=0.4)
    X = container(X * (X > 0.5))
    assert len({fingerprint(model.set_params(n_jobs=n_jobs).fit(X, y)) for n_jobs in (1, 2, 5)}) == 1


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "sigmoid", "linear"])
def test_predict_gives_the_float64_labels_at_a_hairs_breadth_from_the_boundary(kernel):
    X, y = noisy_classes(0, 1000, 8, spread=0.3)
    model = SVC(kernel=kernel).fit(X, y)

    def f(rows):
        return kernel_matrix(model, rows, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_

    low, high = X[f(X) < 0][:50], X[f(X) > 0][:50]
    for _ in range(26):
        middle = (low + high) / 2
        is_high = f(middle)[:, None] > 0
        low, high = np.where(is_high, low, middle), np.where(is_high, middle, high)
    probe = np.tile(np.vstack([low, high]), (100, 1))  # Enough for the float32 path.
    np.testing.assert_array_equal(model.predict(probe), np.tile(np.repeat([0, 1], 50), 100))
    np.testing.assert_allclose(model.decision_function(X), f(X), atol=1e-9)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_prediction_does_not_depend_on_its_batch(container, classes, kernel):
    X, y = noisy_classes(0, 3000, 40, classes, spread=0.2)
    X = container(X * (X > 1))
    model = SVC(kernel=kernel, C=0.3, probability=True, decision_function_shape="ovo").fit(X[:600], y[:600])
    for method in model.predict, model.decision_function, model.predict_proba:
        pieces = [method(X[start:stop]) for start, stop in ((0, 1), (1, 38), (38, 3000))]
        np.testing.assert_array_equal(np.concatenate(pieces), method(X))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [400, 3000])
@pytest.mark.parametrize("limit", [{"max_iter": 40}, {"max_time": 1e-9}])
def test_a_limit_gives_a_usable_model_and_one_warning(kind, rows, limit):
    X, y = noisy_classes(0, rows, spread=0.5)
    [name] = limit
    with pytest.warns(ConvergenceWarning, match=name) as seen:
        model = kind(**limit).fit(X, y)
    assert (len(seen), model.convergence_.reason, model.fit_status_) == (1, name, 1)
    assert np.all(model.n_iter_ == limit.get("max_iter", 0))
    assert np.isfinite(getattr(model, "decision_function", model.predict)(X)).all()
    if kind in (SVC, SVR):
        assert model.convergence_.gap == pytest.approx(kkt_gap(model, X, y), rel=1e-3)


def test_every_class_pair_gets_some_of_the_time(monkeypatch):
    X, y = noisy_classes(0, 9000, classes=4, spread=0.5)
    ticks = itertools.count()  # A clock that moves on a second whenever it is read.
    monkeypatch.setattr(control, "working_time", lambda: next(ticks))
    with pytest.warns(ConvergenceWarning, match="max_time"):
        assert SVC(C=1000, max_time=120, n_jobs=1).fit(X, y).n_iter_.min() > 0


@pytest.mark.parametrize("limit", [{"max_iter": 0}, {"max_iter": 9}, {"max_time": 1e-9}])
def test_a_limit_leaves_usable_probabilities(limit):
    X, y = noisy_classes(0, 400, classes=3)
    with pytest.warns(ConvergenceWarning):
        np.testing.assert_allclose(SVC(probability=True, **limit).fit(X, y).predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("classes", [2, 3, 60])
def test_ctrl_c_ends_a_fit_and_leaves_the_last_model(classes):
    X, y = noisy_classes(0, 60_000, 20, classes, spread=0)
    model = SVC(C=100, probability=True, max_time=60).fit(X[:600], y[:600])
    before, previous = fingerprint(model), signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            model.fit(X, y)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert fingerprint(model) == before == fingerprint(model.fit(X[:600], y[:600]))


@pytest.mark.parametrize(("classes", "end"), [(2, "100%"), (4, "6/6")])
@pytest.mark.parametrize("probability", [False, True])
def test_only_verbose_shows_a_bar(capsys, classes, end, probability):
    X, y = noisy_classes(0, 2500, classes=classes)
    SVC(probability=probability).fit(X, y)
    assert capsys.readouterr() == ("", "")
    SVC(probability=probability, verbose=True).fit(X, y)
    assert end in capsys.readouterr().err.split("\r")[-1]


def fit_and_predict(seed):
    X, y = noisy_classes(seed, 2500, classes=2 + seed % 2)
    return SVC(probability=True, random_state=seed, n_jobs=2).fit(X, y).predict_proba(X).tobytes()


def test_threads_fit_their_own_models_and_share_one():
    X, y = noisy_classes(0, 2500, classes=3)
    model = SVC().fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit_and_predict, range(4))) == list(map(fit_and_predict, range(4)))
        np.testing.assert_array_equal(list(pool.map(model.predict, [X] * 6)), [model.predict(X)] * 6)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_fits_after_its_parent_has():
    want = list(map(fit_and_predict, range(2)))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(fit_and_predict, range(2)).get(120) == want


@pytest.mark.parametrize("model", [*(kind() for kind in KINDS), SVC(probability=True), SVC(kernel="linear")])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_pickled_or_memory_mapped_model_predicts_and_refits(model, container, tmp_path):
    X, y = noisy_classes(0, 90, classes=3)
    X = container(X)
    want = model.set_params(warm_start=False).fit(X, y).predict(X)
    joblib.dump(model, tmp_path / "model")
    for copy in pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", mmap_mode="r"):
        np.testing.assert_array_equal(copy.predict(X), want)
        assert copy.set_params(warm_start=True).fit(X, y).convergence_.reason == "optimal"


def test_compiled_code_runs_where_nothing_can_be_cached(tmp_path):
    """A file where each cache folder would go stops even a user whom permissions do not."""
    package = shutil.copytree(
        Path(widemargin.__file__).parent,
        tmp_path / "widemargin",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    # Every module is loaded, and one loop is compiled. All the others go through the same decorator.
    script = "import numpy, widemargin as w; w.SVC; rows = w.gram.duplicates.row_statistics(numpy.eye(4))\n"
    script += "print(w.__file__, rows.means)"
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment | {"HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr) == (f"{package / '__init__.py'} [0.25 0.25 0.25 0.25]\n", "")
