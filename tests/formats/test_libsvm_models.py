"""LIBSVM's model files, from Python."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from libsvm_support import TEXT_PIECES, capped, libsvm, mutations, needs_libsvm, problem, write_data
from scipy import sparse
from sklearn import svm

from widemargin import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM, explain, load, save
from widemargin.cli.libsvm import wm_predict
from widemargin.kernels import RBF, Linear, Polynomial

LABELS = [5, -2, 9, 0, 3]
(X, Y), Z = problem(LABELS), problem(LABELS, n=400, seed=1)[0]
MODEL = """svm_type c_svc
kernel_type polynomial
degree 2
gamma 0.5
coef0 1
nr_class 3
total_sv 3
rho -3 -1.5 -3
label 5 2 9
probA -1 -2 -3
probB 0.5 -0.25 2
nr_sv 1 1 1
SV
2 0.25 1:1
-2 0.5 1:2 3:1
-0.25 -0.5 1:4
"""


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def svm_predict(rows, *options, first_index=1):
    write_data(Path("test"), rows, np.zeros(len(rows)), first_index)
    libsvm("svm-predict", *options, "test", "model", "out")
    return np.loadtxt("out", skiprows=len(options) // 2)


def gram(rows):
    """A precomputed kernel that six digits hold exactly."""
    return np.round(rows, 1) @ np.round(X, 1).T + 0.001


@needs_libsvm
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid", "precomputed"])
@pytest.mark.parametrize("svm_type", range(5))
def test_estimators_and_svm_predict_agree_on_each_others_models(svm_type, kernel):
    train, test, first_index = X, Z, 1
    if kernel == "precomputed":
        train, test, first_index = gram(X), gram(Z), 0

    def in_file(rows):
        return rows if first_index else np.column_stack([np.arange(len(rows)) + 1, rows])

    kind = [SVC, NuSVC, OneClassSVM, SVR, NuSVR][svm_type]
    ours = kind(kernel=kernel, gamma=0.125, coef0=0.5).fit(train, Y)
    save(ours, "model", format="libsvm")
    expected = svm_predict(in_file(test), first_index=first_index)
    np.testing.assert_allclose(ours.predict(test), expected, atol=1e-9)
    np.testing.assert_allclose(load("model").predict(test), expected, atol=1e-9)

    number = ["linear", "poly", "rbf", "sigmoid", "precomputed"].index(kernel)
    write_data(Path("train"), in_file(train), Y, first_index)
    libsvm("svm-train", "-s", svm_type, "-t", number, "-g", 0.125, "-r", 0.5, "train", "model")
    theirs = load("model")
    assert (type(theirs), theirs.kernel) == (kind, kernel)
    np.testing.assert_allclose(
        theirs.predict(test), svm_predict(in_file(test), first_index=first_index), atol=1e-9
    )


@needs_libsvm
@pytest.mark.parametrize("labels", [[-1, 1], [0, 1], [1, 0], LABELS], ids=str)
def test_a_loaded_classifier_follows_scikit_learns_conventions(labels):
    rows, y = problem(labels)
    libsvm("svm-train", "-b", 1, "-g", 0.25, "-e", 1e-7, write_data(Path("train"), rows, y), "model")
    loaded = load("model").set_params(decision_function_shape="ovo")
    reference = svm.SVC(gamma=0.25, tol=1e-7, decision_function_shape="ovo").fit(rows, y)
    for name in "classes_", "n_support_", "support_vectors_", "dual_coef_", "intercept_":
        np.testing.assert_allclose(getattr(loaded, name), getattr(reference, name), atol=1e-4)
    np.testing.assert_allclose(loaded.decision_function(Z), reference.decision_function(Z), atol=1e-4)
    table = svm_predict(Z, "-b", 1)
    order = np.argsort(np.array(Path("out").read_text().split("\n")[0].split()[1:], int))
    # Coupling stops short of its limit, at a point that depends on the order of the classes.
    tolerance = 1e-6 if len(labels) == 2 else 2e-3
    np.testing.assert_allclose(loaded.predict_proba(Z), table[:, 1:][:, order], atol=tolerance)
    is_clear = np.diff(np.sort(table[:, 1:]))[:, -1] > 2 * tolerance
    np.testing.assert_array_equal(loaded.predict(Z)[is_clear], table[is_clear, 0])


@needs_libsvm
@pytest.mark.parametrize(
    "model",
    [
        SVC(probability=True),
        SVC(loss="logistic", kernel=Polynomial(2, 0.1, 1.0)),
        SVCCV(Cs=[1], gammas=[0.1, 1], probability=True),
    ],
    ids=["calibrated", "logistic", "search"],
)
def test_svm_predict_gives_our_probabilities(model):
    save(model.fit(sparse.csr_array(X), Y.astype(float)), "model", format="libsvm")
    np.testing.assert_allclose(svm_predict(Z, "-b", 1)[:, 1:], model.predict_proba(Z), rtol=2e-5)


def test_ties_go_to_the_files_first_label_wherever_the_model_travels():
    header = "svm_type c_svc\nkernel_type linear\nnr_class 3\ntotal_sv 0\n"
    Path("model").write_text(text := header + "rho -1 1 -1\nlabel 7 9 3\nnr_sv 0 0 0\nSV\n")
    save(loaded := load("model"), "native")
    for model in loaded, load("native"), pickle.loads(pickle.dumps(loaded)):
        assert (model.classes_.tolist(), model.predict([[1.0]]).tolist()) == ([3, 7, 9], [7])
        save(model, "again", format="libsvm")
        assert Path("again").read_text() == text


@pytest.mark.parametrize("text", [MODEL, MODEL.replace(" 1:", " 0:")], ids=["from 1", "from 0"])
def test_a_model_is_written_as_it_was_read(text):
    Path("model").write_bytes(b"\xef\xbb\xbf# note\n" + text.replace("\n", "\r\n\r\n").encode())
    save(load("model"), "again", format="libsvm")
    assert Path("again").read_text().split() == text.split()


def test_a_loaded_model_has_weights_and_can_be_fitted_again():
    model = SVC(kernel="linear").fit(X, Y > 0)
    save(model, "model", format="libsvm")
    loaded = load("model")
    np.testing.assert_allclose(loaded.coef_, model.coef_)
    with pytest.raises(ValueError, match="a LIBSVM file does not keep"):
        explain(loaded, X, Y > 0)
    assert loaded.set_params(warm_start=True).fit(X, Y).classes_.tolist() == sorted(LABELS)


def test_support_vectors_keep_all_their_digits():
    times = 1.7e9 + np.arange(20.0)[:, None] / 7
    model = SVR(gamma=1.0).fit(times, np.sin(np.arange(20)))
    save(model, "model", format="libsvm")
    np.testing.assert_array_equal(load("model").predict(times), model.predict(times))


def test_rows_may_be_wider_than_the_model_and_sparse_rows_narrower():
    Path("model").write_text(
        "svm_type nu_svr\nkernel_type rbf\ngamma 0.5\nnr_class 2\ntotal_sv 1\nrho 1\nSV\n3 2:1\n"
    )
    model = load("model")
    far = sparse.csr_array(([2.0], [2 * 10**9], [0, 1]), (1, 2**31 - 1))
    for rows, squared_distance in ([[0, 1]], 0), ([[0, 1, 2]], 4), (sparse.csr_array([[1.0]]), 2), (far, 5):
        assert model.predict(rows) == pytest.approx(3 * np.exp(-squared_distance / 2) - 1)
    assert load("model", zero_based=True).predict([[0, 0, 1]]) == pytest.approx(2)
    with pytest.raises(ValueError, match="X has 1 features, but the model uses 2"):
        model.predict([[1.0]])
    with pytest.raises(ValueError, match="expecting 4 features"):
        load("model", n_features=4).predict([[0, 1, 2]])
    with pytest.raises(ValueError, match="uses 2 features"):
        load("model", n_features=1)


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (SVC(kernel="laplacian"), Y, "the kernel Laplacian"),
        (SVR(kernel=RBF() + Linear()), Y, r"the kernel RBF.* \+ Linear"),
        (SVC(kernel=lambda A, B: A @ B.T), Y, "the kernel <function"),
        (SVC(), Y.astype(str), "labels such as '9'"),
        (SVC(), Y * 2**30, "32-bit integers"),
        (SVC(break_ties=True), Y, "break_ties"),
        (SVCCV(Cs=[1], gammas=[1], refit=False), Y, "refit=True"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_format_cannot_hold_is_named(model, labels, message):
    with pytest.raises(ValueError, match=f"LIBSVM's format cannot hold .*{message}"):
        save(model.fit(X, labels), "model", format="libsvm")
    assert not Path("model").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("polynomial", "laplacian", "line 2 of model: kernel_type must be one of"),
        ("gamma 0.5\n", "", "the header has no gamma"),
        ("gamma 0.5", "gamma nan", "line 4 of model: 'nan' is not a finite number"),
        ("nr_class 3", "nr_class 2000000000", "rho has 3 values instead of 1999999999000000000"),
        ("total_sv 3", "total_sv 4", "does not add up"),
        ("label 5 2 9", "label 5 2 5", "a label twice"),
        ("probB 0.5 -0.25 2\n", "", "the header has no probB"),
        ("c_svc", "nu_svr", "cannot have nr_class 3"),
        ("-0.25 -0.5 1:4\n", "", "total_sv is 3, but 2 support vectors follow"),
        ("-0.5 1:4\n", "-0.", "line 16 of model: .* cut short"),
        ("1:4\n", "1:", "line 16 of model: index 1 needs one value"),
        ("-2 0.5", "-2", "line 15 of model: 2 coefficients must start the row"),
        ("polynomial", "precomputed", "line 15 of model: .* only 0:serial_number"),
    ],
)
def test_a_faulty_model_is_named_with_its_line(old, new, message):
    Path("model").write_text(MODEL.replace(old, new))
    with pytest.raises(ValueError, match=message):
        load("model")


@pytest.mark.parametrize("stripped", ["\n", " \n"])
@pytest.mark.parametrize("estimator", [SVC(), NuSVR(), OneClassSVM()], ids=lambda each: type(each).__name__)
def test_the_last_line_needs_no_line_break(estimator, stripped):
    save(estimator.fit(X, Y), "whole", format="libsvm")
    Path("model").write_text(Path("whole").read_text().rstrip(stripped))
    np.testing.assert_array_equal(load("model").predict(Z), load("whole").predict(Z))


def test_a_last_support_vector_of_zeros_needs_no_line_break():
    header = "svm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho 1\nlabel 5 8\nnr_sv 1 1\nSV\n"
    Path("model").write_text(header + "0.5 1:2\n-0.5")
    assert load("model").predict([[1.1], [0.9]]).tolist() == [5, 8]


def test_a_dense_model_is_refused_wherever_it_is_cut_before_its_last_value():
    rows = np.random.default_rng(0).normal(size=(30, 3))
    save(SVC().fit(rows, np.arange(30) % 3), "whole", format="libsvm")
    text = Path("whole").read_text()
    for length in range(len(text) - 250, text.rindex(":") + 2):
        Path("model").write_text(text[:length])
        with pytest.raises(ValueError, match=r"line \d+ of model"):
            load("model")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mutated_models_work_or_are_refused_clearly_in_little_memory(capsys):
    Path("test").write_text("5 1:1\n2 2:1 3:4\n")
    rows = sparse.csr_array([[1.0, 0, 0], [0, 1, 4]])

    def works(data):
        Path("model").write_bytes(data)
        status, output = wm_predict.main(["-b", "1", "-q", "test", "model", "-"]), capsys.readouterr()
        if status:
            assert re.fullmatch(r"ERROR: .*([Mm]odel|overflow float64).*\n", output.err), data
        else:
            assert load("model").predict(rows).shape == (2,)
        return not status

    assert works(MODEL.encode())  # Loading compiled code is not to be counted.
    with capped(32):
        assert 30 < sum(map(works, mutations(MODEL.encode(), 1200, 0, TEXT_PIECES))) < 600
