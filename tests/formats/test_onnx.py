import numpy as np
import pandas as pd
import pytest
from libsvm_support import problem
from scipy import sparse

import widemargin
from widemargin import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM, load
from widemargin.kernels import RBF, Laplacian, Linear, Polynomial, Sigmoid, Weighted

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
X, Y = problem([5, -2, 9, 0, 3])
NEW = problem([0, 1, 2], n=400, seed=1)[0]
KERNELS = [
    *("linear", "poly", "rbf", "laplacian", "sigmoid"),
    Laplacian(0.5, norm=2),
    2 * RBF(0.3).on(slice(1, 4)).on([0, 2]) * (Polynomial(2) + Sigmoid(0.01)) + Linear().on([4, 0]),
]


def run(model, rows, **options):
    exported = widemargin.to_onnx(model, **options)
    onnx.checker.check_model(exported, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), settings, ["CPUExecutionProvider"])
    outputs = session.run(None, {"X": np.asarray(rows)})
    return {output.name: values for output, values in zip(session.get_outputs(), outputs, strict=True)}


def assert_agrees(model, rows=NEW, **options):
    outputs = run(model, rows, **options)
    assert list(outputs) == [
        name for name in ("predict", "decision_function", "predict_proba") if hasattr(model, name)
    ]
    for name, values in outputs.items():
        expected = getattr(model, name)(rows)
        assert values.shape == expected.shape
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(values, expected, rtol=1e-10, atol=1e-10)
        else:
            assert values.tolist() == expected.tolist()


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize("kind", [SVC, SVR, OneClassSVM])
def test_every_kernel(kind, kernel):
    assert_agrees(kind(kernel=kernel).fit(X, Y))


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (SVC(), Y > 0),
        (SVC(probability=True), np.where(Y > 0, "é", "b")),
        (SVC(probability=True), Y.astype(str).astype(object)),
        (SVC(loss="logistic", kernel="linear"), Y.astype(np.int8)),
        (SVC(break_ties=True, C=100, gamma=0.02), Y.astype(np.float32)),
        (NuSVC(decision_function_shape="ovo"), Y),
        (SVCCV(Cs=[1], gammas=[0.1, 1]), Y),
        (NuSVR(), Y),
        (SVR(epsilon=100), Y),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_every_estimator_and_kind_of_label(model, labels):
    assert_agrees(model.fit(sparse.csr_array(X), labels))


def test_blocks_of_rows_join_up(monkeypatch):
    monkeypatch.setattr("widemargin.formats.onnx.export.VALUES_AT_ONCE", 3000)
    model = SVC(probability=True).fit(X, Y)
    assert_agrees(model)
    assert_agrees(model, NEW[:1])


def test_float32_input_named_columns_and_a_precomputed_kernel():
    assert_agrees(SVC().fit(X, Y), NEW.astype(np.float32), input_dtype=np.float32)
    frame = pd.DataFrame(X, columns=list("abcde"))
    assert_agrees(SVC(kernel=RBF().on(["e", "a"])).fit(frame, Y), frame)
    assert_agrees(SVC(kernel="precomputed").fit(X @ X.T, Y), NEW @ X.T)


@pytest.mark.parametrize("spread", [0, 1e7])
def test_rows_far_from_the_origin_keep_their_digits(spread):
    rows = X + 1.7e9 + spread * (np.arange(len(X)) % 2)[:, None]
    assert_agrees(SVR(gamma=0.3).fit(rows, Y), rows + 0.25)


def test_a_libsvm_model_keeps_its_order_of_ties(tmp_path):
    header = "svm_type c_svc\nkernel_type rbf\ngamma 1\nnr_class 3\ntotal_sv 1\nrho -1 1 -1\n"
    (tmp_path / "model").write_text(header + "label 7 9 3\nnr_sv 0 1 0\nSV\n-0.5 0.5 1:1\n")
    assert run(load(tmp_path / "model", n_features=5), NEW)["predict"].tolist() == [7] * len(NEW)


@pytest.mark.parametrize(
    ("model", "rows", "labels", "message"),
    [
        (SVC(kernel=lambda A, B: A @ B.T), X, Y, "calls a Python function"),
        (SVC(kernel=Weighted(RBF(), lambda A: A[:, 0])), X, Y, "calls a Python function"),
        (SVC(), X, Y.astype("M8[D]"), "cannot hold labels"),
        (SVR(), sparse.eye_array(90, 10**9, format="csr"), Y, "too large for ONNX"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_onnx_cannot_hold_is_named(model, rows, labels, message):
    with pytest.raises(ValueError, match=message):
        widemargin.to_onnx(model.fit(rows, labels))


@pytest.mark.parametrize("options", [{}, {"break_ties": True}, {"probability": True}, "libsvm"], ids=str)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("classes", [2, 3, 4])
def test_exact_ties_are_broken_as_in_predict(tmp_path, classes, kernel, options):
    X = np.array([[1.0, 1], [-1, 1], [-1, -1], [1, -1]])[:classes]
    grid = np.stack(np.meshgrid(*[np.arange(-3.0, 4)] * 2), axis=-1).reshape(-1, 2)
    grid = grid if kernel == "linear" else grid[grid.any(axis=1)] * 17  # Every kernel value is then 0.
    model = widemargin.SVC(kernel=kernel, gamma=2, C=0.25, **({} if options == "libsvm" else options))
    model.fit(X, np.arange(classes))
    model.model_.biases[abs(model.model_.biases) < 1e-12] = 0
    if options == "libsvm":  # A file's own order of the classes decides its ties.
        widemargin.save(model, path := tmp_path / "model", format="libsvm")
        labels = " ".join(map(str, range(classes)))
        path.write_text(path.read_text().replace(f"label {labels}", f"label {labels[::-1]}"))
        model = widemargin.load(path)
    assert (model.model_.decision_values(grid) == 0).any()
    session = onnxruntime.InferenceSession(widemargin.to_onnx(model).SerializeToString())
    labels, values = session.run(["predict", "decision_function"], {"X": grid})
    np.testing.assert_array_equal(labels, model.predict(grid))
    np.testing.assert_allclose(values, model.decision_function(grid), atol=1e-12)


def test_class_weights_decide_a_calibrated_models_labels():
    X, y = np.random.default_rng(0).normal(size=(300, 2)), np.arange(300) % 10 == 0
    model = widemargin.SVC(probability=True, class_weight="balanced").fit(X + y[:, None], y)
    session = onnxruntime.InferenceSession(widemargin.to_onnx(model).SerializeToString())
    assert (model.predict(X) != model.predict_proba(X).argmax(axis=1)).any()
    np.testing.assert_array_equal(session.run(["predict"], {"X": X})[0], model.predict(X))


@pytest.mark.parametrize("class_weight", [None, {0: 2, 1: 1, 2: 0.7}])
def test_probabilities_that_follow_the_vote(class_weight):
    X, y = np.random.default_rng(0).normal(size=(300, 2)), np.arange(300) % 3
    model, plain = (SVC(probability=asks, class_weight=class_weight).fit(X, y) for asks in (True, False))
    assert model.follows_vote_ or (model.predict(X) != plain.predict(X)).any()
    model.follows_vote_ = True
    session = onnxruntime.InferenceSession(widemargin.to_onnx(model).SerializeToString())
    labels, chances = session.run(["predict", "predict_proba"], {"X": X})
    np.testing.assert_allclose(chances, model.predict_proba(X), atol=1e-10)
    np.testing.assert_array_equal([labels, model.predict(X)], [plain.predict(X)] * 2)
