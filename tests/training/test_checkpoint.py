import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from truth import kkt_gap, noisy_classes

import widemargin
from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.gram.tiled import TileGram
from widemargin.kernels import RBF, Weighted
from widemargin.solvers.smo.state import State
from widemargin.training import checkpoint

X, Y = noisy_classes(0, 5000)
X[:300] = X[300:600]


def objective(model):
    return model.convergence_.objective


def interrupted(monkeypatch, model, rounds, *data):
    """Stop a fit as a kill would: with the file as the last round left it."""
    update, left = State.update, [rounds]

    def counted(*arguments):
        left[0] -= 1
        if left[0] < 0:
            raise KeyboardInterrupt
        update(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "LEAST_INTERVAL", 0)
        patch.setattr(checkpoint, "WRITING_SHARE", np.inf)
        patch.setattr(State, "update", counted)
        model.fit(*data)


@pytest.mark.parametrize(
    "kind, parameters",
    [
        (SVC, {}),
        (SVC, {"loss": "logistic", "cache_size": 10}),
        (NuSVC, {}),
        (SVR, {}),
        (NuSVR, {}),
        (OneClassSVM, {}),
    ],
)
def test_a_resumed_fit_ends_at_the_optimum_in_fewer_steps(kind, parameters, tmp_path, monkeypatch):
    whole, model = kind(**parameters).fit(X, Y), kind(checkpoint=tmp_path / "fit", **parameters)
    interrupted(monkeypatch, model, 6, X, Y)
    model.fit(X, Y)
    assert objective(model) == pytest.approx(objective(whole), rel=1e-5)
    assert np.sum(model.n_iter_) < np.sum(whole.n_iter_)
    if kind in (SVR, OneClassSVM) or (kind is SVC and not parameters):
        assert kkt_gap(model, X, None if kind is OneClassSVM else Y) <= 1e-3


def test_a_checkpoint_does_not_change_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "LEAST_INTERVAL", 0)
    kept = SVC(checkpoint=tmp_path / "fit").fit(X, Y)
    assert np.array_equal(kept.dual_coef_, SVC().fit(X, Y).dual_coef_)
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]


def test_resuming_does_not_compute_the_gradient_again(tmp_path, monkeypatch):
    model, values, matvec = SVC(checkpoint=tmp_path / "fit"), [], TileGram.matvec

    def counted(gram, lefts, rights, *rest):
        values.append(len(lefts) * len(rights))
        return matvec(gram, lefts, rights, *rest)

    monkeypatch.setattr(TileGram, "matvec", counted)
    SVC().fit(X, Y)
    whole = sum(values)
    values.clear()
    interrupted(monkeypatch, model, 8, X, Y)
    model.fit(X, Y)
    assert sum(values) - whole < 0.5 * len(X) * len(model.support_)


@pytest.mark.parametrize("rows", [300, 4500])
def test_solved_class_pairs_are_not_solved_again(rows, tmp_path, monkeypatch):
    X, y = noisy_classes(1, rows, classes=3)
    first = SVC(checkpoint=tmp_path / "fit").fit(X, y)
    monkeypatch.setattr("widemargin.training.job.solve", None)
    again = SVC(checkpoint=tmp_path / "fit").fit(X, y)
    assert np.array_equal(first.dual_coef_, again.dual_coef_)
    assert np.array_equal(first.intercept_, again.intercept_)


def test_limits_and_tolerance_may_change(tmp_path):
    X, y = noisy_classes(1, 4500, classes=3)
    model = SVC(checkpoint=tmp_path / "fit", max_iter=200)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y)
    model.set_params(max_iter=-1, tol=0.1).fit(X, y)
    assert kkt_gap(model.set_params(tol=1e-6).fit(X, y), X, y) <= 1e-6
    calibrated = model.set_params(probability=True).fit(X, y)
    assert calibrated.probA_ == pytest.approx(SVC(probability=True, tol=1e-6).fit(X, y).probA_, rel=0.02)


def nudged(array):
    array = array.astype(float)
    array.flat[7] = 1 - array.flat[7]
    return array


@pytest.mark.parametrize(
    "parameters, data, words",
    [
        ({"C": 2}, {}, r"other parameters: SoftMargin\(C=1, .* not SoftMargin\(C=2,"),
        ({"loss": "logistic"}, {}, "other parameters"),
        ({"gamma": 0.30001}, {}, "another kernel"),
        ({"kernel": "laplacian"}, {}, "another kernel"),
        ({"class_weight": {0: 2}}, {}, "other class weights"),
        ({}, {"X": nudged(X[:99])}, "other rows"),
        ({}, {"X": X[:99][::-1], "y": Y[:99][::-1]}, "other rows"),
        ({}, {"X": X[:98], "y": Y[:98]}, "other rows"),
        ({}, {"y": nudged(Y[:99])}, "other labels or weights"),
        ({}, {"sample_weight": nudged(np.ones(99))}, "other labels or weights"),
    ],
)
def test_a_checkpoint_of_another_fit_is_refused_and_kept(parameters, data, words, tmp_path):
    path = tmp_path / "fit"
    model = SVC(gamma=0.3, checkpoint=path).fit(X[:99], Y[:99])
    before = path.read_bytes()
    with pytest.raises(ValueError, match=words):
        model.set_params(**parameters).fit(**{"X": X[:99], "y": Y[:99]} | data)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "kernel",
    [lambda k: lambda A, B: (1 + A @ B.T) ** k, lambda k: Weighted(RBF(0.3), lambda A: k + A[:, 0] ** 2)],
)
def test_kernel_functions_are_told_apart_by_their_values(kernel, tmp_path):
    for _ in range(2):
        SVC(kernel=kernel(1), checkpoint=tmp_path / "fit").fit(X[:99], Y[:99])
    with pytest.raises(ValueError, match="another kernel"):
        SVC(kernel=kernel(2), checkpoint=tmp_path / "fit").fit(X[:99], Y[:99])


def test_other_files_are_refused_and_kept(tmp_path):
    path = tmp_path / "fit.npz"
    model = SVC(checkpoint=path).fit(X[:99], Y[:99])
    good = path.read_bytes()
    np.savez(path, header=np.array([warnings.warn], object))
    for content in b"my thesis", good[:-40], good[:-900] + bytes(200) + good[-700:], path.read_bytes():
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is not a checkpoint, or is damaged"):
            model.fit(X[:99], Y[:99])
        assert path.read_bytes() == content


def test_what_cannot_work_fails_at_once(tmp_path):
    with pytest.raises(FileNotFoundError):
        SVC(checkpoint=tmp_path / "missing" / "fit").fit(X, Y)
    with pytest.raises(ValueError, match="'checkpoint' parameter"):
        SVC(checkpoint=True).fit(X, Y)
    with pytest.raises(ValueError, match='solver="block"'):
        SVC(checkpoint=tmp_path / "fit", solver="platt").fit(X, Y)


def test_a_model_with_a_checkpoint_can_be_saved(tmp_path):
    widemargin.save(SVC(checkpoint=tmp_path / "fit").fit(X[:99], Y[:99]), tmp_path / "model")
    assert widemargin.load(tmp_path / "model").checkpoint == str(tmp_path / "fit")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_tall_linear_fit_resumes_from_before_its_first_step(tmp_path):
    X, y = noisy_classes(1, 10_000)
    SVC(kernel="linear", checkpoint=tmp_path / "fit", max_iter=0).fit(X, y)
    resumed = SVC(kernel="linear", checkpoint=tmp_path / "fit").fit(X, y)
    assert objective(resumed) == pytest.approx(objective(SVC(kernel="linear").fit(X, y)), rel=1e-5)
