"""Fits on a real cluster of two worker processes, against the local fit and the KKT conditions."""

import gc
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from truth import kkt_gap, noisy_classes

from widemargin import SVC, SVCCV, SVR, SVRCV, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM, ScaleWarning
from widemargin.kernels import RBF, Linear
from widemargin.solvers.control import Monitor, Options

dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")


from widemargin.backends.dask import workers  # noqa: E402
from widemargin.backends.dask.gram import DistributedGram  # noqa: E402
from widemargin.backends.dask.partitions import Partitions  # noqa: E402
from widemargin.backends.dask.tasks import _deadlines  # noqa: E402

LOOPBACK = "127.0.0.1:0"


@pytest.fixture(scope="module")
def cluster():
    with (
        # On a busy machine a killed worker's successor may be slow to start.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "300s"}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": LOOPBACK},
            silence_logs=50,
        ) as cluster,
        distributed.Client(cluster),
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    client = distributed.get_client()
    client.wait_for_workers(2, timeout=120)
    return client


def by_class(rows, classes=2):
    X, y = noisy_classes(0, rows, classes=classes, spread=0.4)
    X[:100], y[:100] = X[100:200], y[100:200]
    order = np.argsort(y, kind="stable")
    return X[order], y[order]


def uneven(array):
    """With empty partitions at both ends and in the middle, and one of a single row."""
    rows = array.shape[0]
    chunks = (0, rows // 7, 1, 0, rows - rows // 7 - 1 - rows // 4, rows // 4, 0)
    return da.from_array(array, (chunks, *array.shape[1:]), asarray=False)


def assert_same_optimum(model, X, y, weights=None):
    local = clone(model).set_params(checkpoint=None).fit(X, y, weights)
    assert model.convergence_.reason == "optimal"
    assert model.convergence_.objective == pytest.approx(local.convergence_.objective, rel=1e-5)
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    if getattr(model, "decision_function_shape", "ovo") == "ovo" or len(model.classes_) == 2:
        assert getattr(model, method)(X[::9]) == pytest.approx(getattr(local, method)(X[::9]), abs=0.02)
    assert abs(model.support_vectors_ - X[model.support_]).max() == 0
    is_plain = type(model) in (SVC, SVR, OneClassSVM) and getattr(model, "loss", "hinge") == "hinge"
    if is_plain and model.kernel in ("rbf", "linear") and getattr(model, "C", 1) < np.inf:
        labels = None if type(model) is OneClassSVM else y
        assert kkt_gap(model, X, labels, 1.0 if weights is None else weights) <= model.tol
    return local


X, Y = by_class(4000)


@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        SVC(C=100, tol=1e-7, class_weight="balanced"),
        SVC(loss="logistic"),
        SVC(kernel="linear", shrinking=False),
        SVC(kernel=RBF(0.3).on([0, 1]) + 0.1 * Linear()),
        NuSVC(nu=0.4, tol=1e-5),  # Its objective is divided by r², so it is only as exact as `tol`.
        NuSVC(nu=0.8),
        SVR(),
        NuSVR(nu=0.3),
        OneClassSVM(nu=0.2),
    ],
    ids=repr,
)
def test_sorted_rows_in_uneven_partitions_give_the_local_optimum(client, model):
    y = Y + X[:, 0] ** 2 / 4 if isinstance(model, SVR | NuSVR) else Y
    local = assert_same_optimum(model.fit(uneven(X), da.from_array(y, 1500)), X, y)
    assert model.gamma_ == pytest.approx(local.gamma_)


@pytest.mark.parametrize("fits", [True, False], ids=["pairs as tasks", "rows in shards"])
def test_many_classes_with_weights_and_probabilities(client, fits, monkeypatch):
    monkeypatch.setattr(Partitions, "fits_each_worker", lambda *_: fits)
    unused = "gram.Workers" if fits else "backend.solve_as_tasks"
    monkeypatch.setattr(f"widemargin.backends.dask.{unused}", None)
    X, y = by_class(2400, classes=4)
    labels, weights = np.array(list("abcd"))[y], np.arange(len(y)) % 3 * (y != 2) * 1.0
    model = SVC(class_weight={"b": 2}, probability=True, decision_function_shape="ovo")
    model.fit(uneven(X), uneven(labels), uneven(weights))
    local = SVC(**model.get_params()).fit(X, labels, weights)
    assert model.classes_.tolist() == ["a", "b", "d"]
    assert model.convergence_.objective == pytest.approx(local.convergence_.objective, rel=1e-5)
    assert model.decision_function(X) == pytest.approx(local.decision_function(X), abs=0.02)
    assert model.sigmoids_ == pytest.approx(local.sigmoids_, abs=0.005)
    model.follows_vote_ = local.follows_vote_  # Here the rows that lie on a boundary decide it.
    assert model.predict_proba(X) == pytest.approx(local.predict_proba(X), abs=0.02)


@pytest.mark.parametrize("kernel, width", [("rbf", 300), ("laplacian", 10**7), ("linear", 10**7)])
def test_sparse_partitions(client, kernel, width):
    rng, rows = np.random.default_rng(0), 1500
    columns = (rng.zipf(1.3, (rows, 8)) % width).ravel()
    X = sparse.csr_array((rng.random(8 * rows), (np.repeat(np.arange(rows), 8), columns)), (rows, width))
    y = X[:, [1]].toarray()[:, 0] + rng.normal(size=rows) > 1
    model, local = SVC(kernel=kernel, gamma=0.3).fit(uneven(X), y), SVC(kernel=kernel, gamma=0.3).fit(X, y)
    assert model.convergence_.objective == pytest.approx(local.convergence_.objective, rel=1e-5)
    assert np.array_equal(model.predict(uneven(X)).compute(), model.predict(X))


@pytest.mark.parametrize(
    "model",
    [
        LinearSVC(),
        LinearSVC(loss="hinge"),
        LinearSVC(penalty="l1"),
        LinearSVC(multi_class="crammer_singer"),
        LinearSVR(),
    ],
    ids=str,
)
@pytest.mark.parametrize("width", [4, 10**6])
def test_a_model_that_is_only_w_is_the_local_one(client, model, width):
    X, y = noisy_classes(0, 900, 4, 3, spread=0.5)
    X, weights = X * [1e4, 1, 1, 1] + [0, 1.7e9, 0, 0], 1.0 + np.arange(len(y)) % 3
    if width > 4:
        X = sparse.hstack([sparse.csr_array((len(y), width - 4)), sparse.csr_array(X)], "csr")
    model, local = clone(model).fit(uneven(X), y, weights), clone(model).fit(X, y, weights)
    assert model.convergence_.reason == "optimal"
    assert model.convergence_.objective == pytest.approx(local.convergence_.objective, rel=1e-4)
    assert model.score(X, y) == pytest.approx(local.score(X, y), abs=0.02)
    assert model.predict(uneven(X)).compute() == pytest.approx(model.predict(X))


def test_a_hard_margin_two_rows_and_a_column_far_from_zero(client):
    assert_same_optimum(
        SVC(C=np.inf).fit(uneven(X), X[:, 0] > X[:, 1] + 9 * (X[:, 0] < 0)),
        X,
        X[:, 0] > X[:, 1] + 9 * (X[:, 0] < 0),
    )
    line = SVC(kernel="linear").fit(da.from_array(np.array([[0.0], [2.0]]), 1), [0, 1])
    assert [line.coef_[0, 0], line.intercept_[0]] == pytest.approx([1, -1])
    far = X[::4] + np.array([0, 0, 0, 0, 1.7e9])
    model, local = SVC(kernel="linear").fit(uneven(far), Y[::4]), SVC(kernel="linear").fit(X[::4], Y[::4])
    assert model.convergence_.objective == pytest.approx(local.convergence_.objective, rel=1e-5)


@pytest.mark.parametrize("loss", ["hinge", "logistic", "squared_hinge"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_linear_fit_beside_an_offset_and_prices_is_the_local_one(client, container, loss):
    raw = container(X[::2] * [1, 1, 1, 1e4, 1] + [0, 0, 0, 0, 1.7e9])
    model, local = (SVC(kernel="linear", loss=loss).fit(rows, Y[::2]) for rows in (uneven(raw), raw))
    assert model.convergence_.reason == "optimal"
    assert model.decision_function(raw) == pytest.approx(local.decision_function(raw), abs=0.01)


@pytest.mark.parametrize("seconds", [0.3, 1e-9], ids=["some steps", "no support vector"])
def test_a_time_limit_holds_and_gives_a_duality_gap(client, seconds):
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(C=1e4, max_time=seconds).fit(uneven(X), Y)
    assert set(model.predict(X)) <= set(Y)
    assert 0 < model.convergence_.duality_gap <= 1


def test_tasks_that_wait_for_a_thread_keep_a_share_of_the_time():
    left = np.array(_deadlines(8, 2, Monitor(Options(max_time=8000)))) - time.time()
    assert left == pytest.approx([5000, 5000, 6000, 6000, 7000, 7000, 8000, 8000], abs=100)
    assert _deadlines(3, 2, Monitor(Options())) == [np.inf] * 3


def test_too_little_memory_gets_advice_before_any_row_is_computed(client):
    huge = da.zeros((10**10, 100), chunks=(10**8, 100))
    with pytest.raises(MemoryError, match=r"8e\+03 GB.*Add workers or memory"):
        OneClassSVM().fit(huge)


def test_another_version_on_a_worker_is_named(client, monkeypatch):
    monkeypatch.setattr(client, "run", lambda _: {"elsewhere": {"widemargin": "0.0.1"}})
    with pytest.raises(ValueError, match=r"elsewhere has .*0\.0\.1"):
        SVC().fit(uneven(X), Y)


def test_an_adaptive_cluster_would_retire_no_worker_in_mid_fit(client, cluster, monkeypatch):
    def retired():
        return cluster.scheduler.workers_to_close(n=2)

    seen = []
    at_round(monkeypatch, 4, lambda: seen.append(retired()))
    SVC().fit(uneven(X), Y)
    assert seen == [[]]
    wait_until(lambda: len(retired()) == 2)


def test_targets_far_from_zero(client):
    rows, y, milliseconds = X[::4], X[::4, 0], 1.7e12
    model = SVR(max_iter=500_000).fit(uneven(rows), y + milliseconds)
    np.testing.assert_allclose(
        model.predict(rows) - milliseconds, SVR().fit(rows, y).predict(rows), atol=0.01
    )


def test_a_dataframe_in_and_lazy_predictions_out(client):
    frame = pd.DataFrame(X, columns=list("abcde")).assign(label=np.where(Y, "yes", "no"))
    frame["number"] = frame.index
    table = dd.from_pandas(frame, npartitions=6)
    table, frame = table[table.number > 900], frame[frame.number > 900]  # It empties a partition.
    rows, local_rows = table[list("abcde")], frame[list("abcde")]
    model = SVC(loss="logistic", tol=0.1).fit(rows, table.label)
    assert model.feature_names_in_.tolist() == list("abcde")
    for method in "predict", "decision_function", "predict_proba":
        promised = getattr(model, method)(rows)
        assert isinstance(promised, da.Array)
        assert np.array_equal(promised.compute(), getattr(model, method)(local_rows))
    assert model.score(rows, table.label) == model.score(local_rows, frame.label)
    assert np.array_equal(table.assign(guess=model.predict(rows)).compute().guess, model.predict(local_rows))
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(table[list("edcba")])


def test_a_lazy_prediction_computes_nothing_and_outlives_a_refit():
    X, y = by_class(600, classes=3)
    model = SVC().fit(X, y)
    model.predict(uneven(X).map_blocks(lambda block: 1 / 0, meta=X[:0]))
    promised, wanted = model.decision_function(uneven(X).rechunk({1: 2})), model.decision_function(X)
    model.fit(-X, y)
    assert promised.shape == (600, 3)
    assert np.array_equal(promised.compute(scheduler="sync"), wanted)


def test_the_client_fetches_only_support_vectors_and_workers_end_empty(client, monkeypatch):
    before, fetched, fetch = keys_held(client), [], Partitions.__getitem__
    monkeypatch.setattr(
        Partitions, "__getitem__", lambda X, rows: fetched.append(len(rows)) or fetch(X, rows)
    )
    model = SVC().fit(uneven(X), Y)
    assert sum(fetched) < len(model.support_) + 700  # And a sample.
    wait_until(lambda: keys_held(client) <= before)


def test_limits_warm_starts_and_warnings(client):
    model = SVC(max_iter=300, warm_start=True)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.fit(uneven(X), Y)
    assert kkt_gap(model.set_params(max_iter=-1).fit(uneven(X), Y), X, Y) <= 1e-3
    assert model.fit(uneven(X), Y).n_iter_[0] < 10
    with pytest.warns(ScaleWarning, match="column 4"):
        SVC().fit(uneven(X[::8] * [1, 1, 1, 1, 1e4]), Y[::8])


def test_bad_input_is_named(client):
    holed = X.copy()
    holed[len(X) // 7 + 4, 2] = np.nan
    for model, rows, y, words in [
        (SVC(), uneven(holed), Y, "partition 4 of X.*NaN, first at row 3, column 2"),
        (SVC(), uneven(X), Y[1:], "X has 4000 and y has 3999"),
        (SVC(), uneven(X)[:0], Y[:0], "no rows"),
        (SVC(), uneven(Y), Y, "Expected 2D"),
        (SVC(), dd.from_pandas(pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})), [0, 1], "Column 'b'"),
        (SVC(kernel=np.inner), uneven(X), Y, "a name or a kernel object"),
        (SVC(solver="platt"), uneven(X), Y, "solver='block'"),
        (NuSVC(nu=0.9), uneven(X[:2500]), Y[:2500], "nu is infeasible"),
        (SVC(kernel="poly", degree=99, gamma=1e9), uneven(X), Y, "too large for float64"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.fit(rows, y)
        assert not hasattr(model, "n_features_in_")


def test_rows_that_change_when_computed_again_are_refused(client):
    rows = Partitions(client, uneven(X), np.asarray)
    rows.statistics.hashes[0] += 1
    (pieces,) = rows.shares(list(client.nthreads())[:1]).values()
    for future in rows.whole(), next(piece for piece, own in pieces if own.start == 0):
        with pytest.raises(ValueError, match="came out different"):
            future.result()


@pytest.mark.parametrize("kind", [SVCCV, SVRCV])
def test_a_search_runs_on_the_workers_and_scores_as_a_local_one(client, kind, monkeypatch):
    X, y = by_class(600, classes=3)
    parameters = {"Cs": [0.1, 3], "gammas": [0.05, "scale"], "cv": 3}
    local = kind(**parameters).fit(X, y)
    monkeypatch.setattr("widemargin.tuning.study.Study.run", None)
    search = kind(**parameters).fit(uneven(X), uneven(y))
    assert search.best_params_ == local.best_params_
    assert search.cv_results_["mean_test_score"] == pytest.approx(local.cv_results_["mean_test_score"])
    assert search.predict(uneven(X)).compute() == pytest.approx(local.predict(X), abs=0.01)


def keys_held(client):
    gc.collect()  # The traceback of an error holds on to futures.
    return {key for keys in client.has_what().values() for key in keys}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def at_round(monkeypatch, number, event):
    """Run `event` before this round. Returns, for each round, how many workers it had."""
    counts, restricted = [], DistributedGram.restricted

    def counted(gram, rows):
        counts.append(len(gram.workers.workers))
        if len(counts) == number:
            event()
        return restricted(gram, rows)

    monkeypatch.setattr(DistributedGram, "restricted", counted)
    return counts


def test_a_killed_client_resumes_from_its_checkpoint(client, cluster, tmp_path, monkeypatch):
    before = keys_held(client)
    np.savez(tmp_path / "rows.npz", X=X, y=Y)
    program = f"""
import os, dask.array, distributed, numpy, widemargin
from widemargin.training import checkpoint
from widemargin.solvers.smo.state import State
checkpoint.LEAST_INTERVAL, checkpoint.WRITING_SHARE, rounds = 0, numpy.inf, iter(range(11))
State.shrink = lambda state, shrink=State.shrink: (
    shrink(state) if next(rounds) < 10 else os.kill(os.getpid(), {int(signal.SIGTERM)})
)
client, rows = distributed.Client({cluster.scheduler_address!r}), numpy.load("rows.npz")
widemargin.SVC(checkpoint="fit").fit(dask.array.from_array(rows["X"], 999), rows["y"])
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -signal.SIGTERM
    (tmp_path / "twin").write_bytes((tmp_path / "fit").read_bytes())
    with pytest.raises(ValueError, match="other rows"):
        SVC(checkpoint=tmp_path / "fit").fit(uneven(X + 1), Y)
    for name, rows in ("fit", uneven(X)), ("twin", X):
        model = SVC(checkpoint=tmp_path / name).fit(rows, Y)
        assert model.n_iter_ < 0.8 * assert_same_optimum(model, X, Y).n_iter_
    wait_until(lambda: keys_held(client) <= before)


@pytest.mark.parametrize("victims", [1, 2])
def test_workers_killed_in_mid_fit_and_their_successors(client, victims, monkeypatch):
    def kill():
        for pid in list(client.run(os.getpid).values())[:victims]:
            os.kill(pid, signal.SIGKILL)

    counts = at_round(monkeypatch, 6, kill)
    look = workers.Workers.has_newcomers

    def look_patiently(own):
        if len(counts) == 9:
            client.wait_for_workers(2, timeout=120)  # The nanny starts another.
            own.next_poll = 0
        return look(own)

    monkeypatch.setattr(workers.Workers, "has_newcomers", look_patiently)
    model = NuSVR(nu=0.3).fit(uneven(X), Y)
    assert_same_optimum(model, X, Y)
    assert len(counts) > 10 and counts[-1] == 2


def test_a_worker_that_joins_takes_a_share(client, cluster, monkeypatch):
    def grow():
        cluster.scale(3)
        client.wait_for_workers(3, timeout=120)

    monkeypatch.setattr(workers, "POLL_SECONDS", 0.05)
    counts = at_round(monkeypatch, 6, grow)
    assert_same_optimum(SVC().fit(uneven(X), Y), X, Y)
    assert (counts[0], counts[-1]) == (2, 3)


def test_a_local_fit_imports_no_dask():
    program = (
        "import sys, widemargin; widemargin.SVC().fit([[0], [1]], [0, 1]).predict([[1]]); print(*sys.modules)"
    )
    modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert "widemargin.training.train" in modules.split()
    assert not {"dask", "distributed"} & set(modules.split())
