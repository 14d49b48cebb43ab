"""The pictures, read back from what matplotlib was given to draw."""

import subprocess
import sys
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image
from scipy import sparse
from sklearn import svm
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from truth import noisy_classes

from widemargin import SVC, SVCCV, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM, explain, plot, trace
from widemargin.kernels import RBF, Linear

X, y = noisy_classes(3, 60, columns=2, spread=0.8)
x = X[:, :1]
wave = np.sin(2 * X[:, 0]) + 0.2 * X[:, 1]
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.fixture(autouse=True)
def off_screen():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def lines(ax, name):
    paths = [path for drawn in ax.collections if drawn.get_gid() == name for path in drawn.get_paths()]
    return np.vstack([path.vertices for path in paths])


def marked(ax, role):
    return {
        tuple(row)
        for drawn in ax.collections
        if drawn.get_gid() == role
        for row in drawn.get_offsets().tolist()
    }


def curve(ax, label):
    return next(line.get_xydata() for line in ax.lines if line.get_label().startswith(label))


@pytest.mark.parametrize(
    "model",
    [
        SVC(kernel="linear", tol=1e-8),
        SVC(loss="logistic", C=10),
        NuSVC(kernel=RBF(0.3) + Linear().on(0), nu=0.7, tol=1e-8),
        make_pipeline(StandardScaler(), SVC(tol=1e-8)),
        SVCCV(Cs=[2], gammas=[0.5], tol=1e-8),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_lines_are_where_f_is_0_and_1_and_the_roles_are_explain_s(model):
    ax = plt.subplot()
    assert plot.boundary(model.fit(X, y), X, y, ax=ax) is ax and len(plt.get_fignums()) == 1
    np.testing.assert_allclose(model.decision_function(lines(ax, "boundary")), 0, atol=2e-3)
    np.testing.assert_allclose(abs(model.decision_function(lines(ax, "margin"))), 1, atol=2e-3)
    explained = explain(model, X, y)
    for role in explained.counts:
        assert marked(ax, role) == set(map(tuple, X[explained.roles == role].tolist()))


def test_new_rows_and_several_classes():
    rows, labels = noisy_classes(1, 150, columns=2, classes=3, spread=2)
    model = SVC(decision_function_shape="ovo").fit(rows[:100], labels[:100])
    ax = plot.boundary(model, rows[100:], labels[100:])
    assert abs(model.decision_function(lines(ax, "boundary"))).min(axis=1).max() < 0.02
    wrong = rows[100:][model.predict(rows[100:]) != labels[100:]]
    assert len(wrong) and marked(ax, "misclassified") == set(map(tuple, wrong.tolist()))


def test_a_pipeline_that_ends_in_two_columns_is_drawn_there():
    rows, labels = noisy_classes(0, 80, columns=6, spread=0.6)
    model = make_pipeline(PCA(2), SVC()).fit(rows, labels)
    ax = plot.boundary(model, rows, labels)
    np.testing.assert_allclose(model[-1].decision_function(lines(ax, "boundary")), 0, atol=2e-3)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, sparse.csr_matrix, np.ndarray.tolist])
def test_every_container_gives_the_same_picture_and_text_stays_text(container):
    has_names = container in (pd.DataFrame, pl.DataFrame)
    rows = container({"$ spent, $^": X[:, 0], "b": X[:, 1]} if has_names else X)
    labels = np.array([r"$\nothing$", "_hidden"])[y]
    ax = plot.boundary(SVC(tol=1e-9).fit(rows, labels), rows, labels, resolution=40)
    ax.figure.canvas.draw()  # Either text would fail to parse as a formula.
    assert ax.get_legend().get_texts()[-1].get_text().strip() == "_hidden"
    assert ("spent" in ax.get_xlabel()) == has_names
    plain = plot.boundary(SVC(tol=1e-9).fit(X, y), X, y, resolution=40)
    np.testing.assert_allclose(lines(ax, "boundary"), lines(plain, "boundary"), atol=1e-6)


def tube(ax):
    """The grid, f on it, and ε."""
    (grid, f), (_, low), (_, high) = (line.get_data() for line in ax.lines)
    np.testing.assert_allclose([f - low, high - f], high[0] - f[0], atol=1e-12)
    return grid, f, high[0] - f[0]


def points(*columns):
    return set(map(tuple, np.column_stack(columns).tolist()))


@pytest.mark.parametrize(
    "model",
    [
        SVR(epsilon=0.2, tol=1e-8),
        make_pipeline(PolynomialFeatures(3), SVR(kernel="linear", epsilon=0.2, tol=1e-8)),
        SVRCV(Cs=[2], gammas=[0.5], epsilons=[0.2], tol=1e-8),
        GridSearchCV(make_pipeline(StandardScaler(), SVR(tol=1e-8)), {"svr__epsilon": [0.2, 0.6]}),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("shown", [slice(None), slice(9)], ids=["all", "some"])
def test_the_tube_is_epsilon_on_each_side_of_f(model, shown):
    rows, targets = x[shown], wave[shown]
    ax = plot.boundary(model.fit(x, wave), rows, targets)
    grid, f, epsilon = tube(ax)
    np.testing.assert_allclose(f, model.predict(grid[:, None]))
    assert epsilon == pytest.approx(0.2) and grid[0] < rows.min() < rows.max() < grid[-1]
    assert ax.get_ylim()[0] < min(*targets, *(f - 0.2)) < max(*targets, *(f + 0.2)) < ax.get_ylim()[1]
    excess = (abs(targets - model.predict(rows)) - 0.2).round(6)
    for role, is_its in ("in_tube", excess < 0), ("on_edge", excess == 0), ("outside_tube", excess > 0):
        assert marked(ax, role) == points(rows[is_its], targets[is_its])


@pytest.mark.parametrize("nu", [0.1, 0.5, 1])
@pytest.mark.parametrize("weights", [None, np.arange(60) % 3], ids=["unweighted", "weighted"])
def test_a_nu_svr_s_tube_is_that_of_the_svr_with_the_same_function(nu, weights):
    grid, f, epsilon = tube(plot.boundary(NuSVR(nu=nu, tol=1e-8).fit(x, wave, weights), x, wave))
    twin = SVR(epsilon=epsilon, tol=1e-8).fit(x, wave, weights)
    np.testing.assert_allclose(f, twin.predict(grid[:, None]), atol=1e-5)


def test_roles_in_a_tube_do_not_depend_on_the_targets_unit():
    model = SVR(C=1e-5, epsilon=2e-6).fit(x, wave * 1e-5)
    ax = plot.boundary(model, x, wave * 1e-5)
    assert len(marked(ax, "on_edge") | marked(ax, "outside_tube")) == len(model.support_)


@pytest.mark.parametrize(("kernel", "rows"), [("rbf", X), ("precomputed", X @ X.T)])
def test_a_regression_on_more_columns_is_drawn_against_f(kernel, rows):
    model = SVR(kernel=kernel, tol=1e-8).fit(rows, wave)
    ax = plot.boundary(model, rows, wave)
    grid, f, epsilon = tube(ax)
    assert (grid == f).all() and epsilon == pytest.approx(0.1) and ax.get_xlabel() == "f(x)"
    supporting = points(model.predict(rows)[model.support_], wave[model.support_])
    assert marked(ax, "on_edge") | marked(ax, "outside_tube") == supporting


@pytest.mark.parametrize("library", [pd, pl])
def test_a_tube_s_axes_have_the_columns_names_as_text(library):
    table = library.DataFrame({"$^$": X[:, 0], "$_$": wave})
    rows, targets = table[["$^$"]], table["$_$"]
    ax = plot.boundary(NuSVR().fit(rows, targets), rows, targets)
    ax.figure.canvas.draw()
    assert (ax.get_xlabel(), ax.get_ylabel()) == (r"\$^\$", r"\$_\$")


@pytest.mark.parametrize(
    "model",
    [
        OneClassSVM(nu=0.2, tol=1e-8),
        make_pipeline(StandardScaler(), OneClassSVM(nu=0.2, tol=1e-8)),
        GridSearchCV(OneClassSVM(tol=1e-8), {"nu": [0.2]}, scoring=lambda fit, X: fit.predict(X).mean()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_one_class_boundary_is_where_f_is_0_and_parts_the_outliers(model):
    ax = plot.boundary(model.fit(X), X)
    np.testing.assert_allclose(model.decision_function(lines(ax, "boundary")), 0, atol=2e-3)
    assert not marked(ax, "margin")
    assert marked(ax, "outlier") == points(X[model.predict(X) < 0]) != set()
    assert marked(ax, "inlier") == points(X[model.decision_function(X) > 1e-6])
    assert len(marked(ax, "on_boundary")) == len(X) - len(marked(ax, "outlier") | marked(ax, "inlier")) > 0


@pytest.mark.parametrize(
    ("kernel", "twin"), [("rbf", RBF), (Linear() + RBF(9), lambda gamma: Linear() + RBF(gamma))]
)
def test_each_panel_of_a_gallery_is_its_own_model(kernel, twin):
    axes = plot.gallery(X, y, [0.5, 20], [0.1, 0.5, 1], kernel=kernel, resolution=120)
    assert axes.shape == (3, 2) and axes[2, 1].get_title("left") == "C = 20,  γ = 1"
    for (row, column), ax in np.ndenumerate(axes):
        model = SVC(C=[0.5, 20][column], kernel=twin([0.1, 0.5, 1][row])).fit(X, y)
        np.testing.assert_allclose(model.decision_function(lines(ax, "boundary")), 0, atol=0.02)
    assert kernel in ("rbf", Linear() + RBF(9))


def test_a_gallery_s_defaults_follow_the_data_and_the_kernel():
    axes = plot.gallery(X / X.std() * 100, y, Cs=[1], resolution=20)
    assert [ax.get_title("left").split()[-1] for ax in axes.flat] == ["5e-06", "5e-05", "0.0005"]
    own = plt.subplots(1, 3)[1]
    assert plot.gallery(X, y, kernel="linear", ax=own, resolution=20).tolist() == [own.tolist()]


def test_the_losses():
    ax = plot.losses()
    at_minus_one = {"0/1": 1, "hinge": 2, "squared": 4, "logistic": np.log(1 + np.e), "exponential": np.e}
    for name, value in at_minus_one.items():
        assert np.interp(-1, *curve(ax, name).T) == pytest.approx(value)


def test_convergence():
    steps = list(trace(X, y))
    ax = plot.convergence(iter(steps))
    np.testing.assert_allclose(curve(ax, "KKT"), [(step.number, step.gap) for step in steps])
    assert curve(ax, "Ψ")[0, 1] == steps[0].objective - steps[-1].objective
    plot.convergence(trace([[0, 0], [2, 0]], [0, 1], kernel="linear")).figure.canvas.draw()


@pytest.mark.parametrize(
    "params", [{"class_weight": {0: 2}}, {"C": np.inf, "gamma": 5}, {"kernel": "sigmoid", "gamma": 3}]
)
def test_a_step_moves_along_its_segment_from_wall_to_wall(params):
    for step in list(trace(X[:20], y[:20], **params))[:12:2]:
        ax = plot.smo_step(step)
        segment = curve(ax, "allowed")
        np.testing.assert_allclose(curve(ax, "after"), [[step.alpha1, step.alpha2]])
        np.testing.assert_allclose(
            segment @ [step.y1, step.y2], step.y1 * step.alpha1 + step.y2 * step.alpha2, atol=1e-9
        )
        for end in segment[: 1 + (np.inf > step.H)]:
            assert np.isclose(end, [[0, 0], [step.C1, step.C2]]).any()
    ax.figure.canvas.draw()


def test_an_animation_ends_on_the_last_step(tmp_path):
    steps, ax = list(trace(X, y, gamma=0.5)), plt.figure(figsize=(4, 4)).add_subplot()
    film = plot.animation(iter(steps), ax=ax, max_frames=5, resolution=80)
    film.save(tmp_path / "smo.gif", writer="pillow", dpi=40)
    with Image.open(tmp_path / "smo.gif") as gif:
        assert 3 <= gif.n_frames <= 5
    assert ax.get_title("left") == f"Step {len(steps)}"
    np.testing.assert_allclose(
        SVC(gamma=0.5).fit(X, y).decision_function(lines(ax, "boundary")), 0, atol=0.01
    )
    np.testing.assert_array_equal(curve(ax, "the pair"), X[list(steps[-1].pair)])


def test_thinning_keeps_even_steps_and_both_ends():
    first = next(trace(X, y))
    for most in 2, 3, 4, 7:
        for count in range(1, 40):
            kept = [
                s.number for s in plot.steps._thinned((replace(first, number=n) for n in range(count)), most)
            ]
            assert (kept[0], kept[-1]) == (0, count - 1) and len(set(np.diff(kept[:-1]))) <= 1
            assert len(kept) == count if count <= most else most / 2 <= len(kept) <= most


def cells(ax):
    """{(x label, y label): score}, and the framed cell."""
    across, up = ([label.get_text() for label in axis.get_ticklabels()] for axis in (ax.xaxis, ax.yaxis))
    table = np.ma.masked_invalid(ax.collections[0].get_array())
    column, row = np.add(ax.patches[-1].get_xy(), 0.5).astype(int)
    return {(across[c], up[r]): table[r, c] for r, c in np.argwhere(~np.ma.getmaskarray(table))}, (
        across[column],
        up[row],
    )


@pytest.mark.parametrize(
    "search",
    [
        SVCCV(),
        SVRCV(Cs=[8, 1], gammas=[0.5, 2], epsilons=[0.01, 0.3]),
        GridSearchCV(SVC(), {"C": [10, 1], "gamma": ["scale", 3]}, scoring=["f1", "recall"], refit="f1"),
    ],
    ids=lambda search: type(search).__name__,
)
def test_a_heat_map_shows_each_cell_s_best_score(search):
    def label(point):
        return tuple(plot.style.short(point[name]) for name in ("C", "gamma"))

    results, expected = search.fit(X, y).cv_results_, {}
    for point, score in zip(
        results["params"], results.get("mean_test_score", results.get("mean_test_f1")), strict=True
    ):
        expected[label(point)] = max(score, expected.get(label(point), -np.inf))
    assert cells(plot.search(search)) == (expected, label(search.best_params_))


def test_heat_maps_of_one_parameter_one_point_and_chosen_axes():
    for Cs in [0.01, 1], [1]:
        model = make_pipeline(StandardScaler(), SVCCV(kernel="linear", Cs=Cs)).fit(X, y)
        ax = plot.search(model)
        ax.figure.canvas.draw()
        assert list(cells(ax)[0].values()) == model[-1].cv_results_["mean_test_score"].tolist()
    search = SVRCV(Cs=[1, 2], gammas=[1, 2], epsilons=[0.1, 0.2, 0.3]).fit(X, y)
    ax = plot.search(search, y="epsilon")
    assert (ax.get_xlabel(), ax.get_ylabel(), len(cells(ax)[0])) == ("C", "ε", 6)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: plot.boundary(SVC().fit(X[:, :1], y), X[:, :1], y), "two columns"),
        (lambda: plot.boundary(SVC(kernel="precomputed").fit(X @ X.T, y), X @ X.T, y), "precomputed"),
        (lambda: plot.boundary(SVC().fit(X, y), X, y[1:]), "inconsistent"),
        (lambda: plot.boundary(SVC(), X, y), "not fitted"),
        (lambda: plot.boundary(SVC().fit(X, y), X), "requires y"),
        (lambda: plot.boundary(SVR().fit(x, wave), x), "requires y"),
        (lambda: plot.boundary(svm.SVR().fit(x, wave), x, wave), "sklearn's SVR"),
        (lambda: plot.boundary(NuSVR().fit(x, wave), x[1:], wave[1:]), "optimum for"),
        (lambda: plot.boundary(NuSVR().fit(x, wave), x[::-1], wave[::-1]), "optimum for"),
        (lambda: plot.boundary(OneClassSVM().fit(x), x), "two columns"),
        (lambda: plot.gallery(X, y, gammas=[1], kernel="linear"), "one gamma"),
        (lambda: plot.gallery(X, y, C=[1, 2]), "pass Cs"),
        (lambda: plot.gallery(X, y, ax=[None]), "3 × 3"),
        (lambda: plot.gallery(X, y, Cs=range(1, 99)), "100 panels"),
        (lambda: plot.convergence([]), "only once"),
        (lambda: plot.animation([]), "only once"),
        (lambda: plot.search(SVC().fit(X, y)), "SVC has none"),
        (lambda: plot.search(SVCCV(Cs=[1], gammas=[1]).fit(X, y), "nu"), "no parameter 'nu'"),
    ],
)
def test_mistakes_are_named_and_leave_no_figure(attempt, words):
    with pytest.raises((ValueError, TypeError), match=words):
        attempt()
    assert not plt.get_fignums()


def test_only_the_pictures_need_matplotlib():
    code = "import sys; sys.modules['matplotlib'] = None; from widemargin import *; import widemargin.plot"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert error.endswith("widemargin.plot needs matplotlib: pip install matplotlib\n")
