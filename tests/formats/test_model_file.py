import copy
import hashlib
import inspect
import io
import json
import os
import pickle
import struct
import subprocess
import sys
import zipfile
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from libsvm_support import capped, mutations, problem
from scipy import sparse
from sklearn import model_selection, svm
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

import widemargin
from widemargin import SVC, SVCCV, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM, kernels, load, save
from widemargin.formats.native import archive as model_archive
from widemargin.formats.native.archive import ModelFileError
from widemargin.formats.native.file import read_stored
from widemargin.formats.native.values import CLASSES, ESTIMATORS, decode, encode
from widemargin.kernels import RBF, Laplacian, Linear, Polynomial, Sigmoid, Weighted

X, CODES = problem([0, 1, 2])
NEW = problem([0, 1, 2], seed=1)[0]
METHODS = "predict", "decision_function", "predict_proba", "score_samples"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.wm"


def assert_comes_back(model, path, rows=NEW):
    save(model, path)
    loaded = load(path)
    assert type(loaded) is type(model)
    assert repr(loaded).partition(" at 0x")[0] == repr(model).partition(" at 0x")[0]
    for method in filter(lambda name: hasattr(model, name), METHODS):
        np.testing.assert_array_equal(
            getattr(loaded, method)(rows), getattr(model, method)(rows), strict=True
        )
    save(loaded, again := path.with_name("again"))
    assert again.read_bytes() == path.read_bytes()
    return loaded


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize(
    "model",
    [
        SVC(C=np.float32(2), class_weight={1: 2.0, np.int64(2): 0.5}, break_ties=True),
        SVC(C=float("inf"), gamma=2.0, decision_function_shape="ovo"),
        SVC(probability=True, random_state=np.random.RandomState(0), kernel="laplacian"),
        *(SVC(loss=loss, kernel="linear") for loss in ("squared_hinge", "logistic", "exponential")),
        SVC(kernel=2.0 * RBF(0.3).on(slice(1, 4)) * Polynomial(2) + Linear().on([0, 4]) + Laplacian(norm=2)),
        NuSVC(kernel=Sigmoid(0.05), probability=True),
        SVR(kernel="poly", coef0=1.0),
        SVR(epsilon=100.0),
        NuSVR(),
        OneClassSVM(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_predictions_come_back_bit_for_bit(model, container, path):
    loaded = assert_comes_back(clone(model).fit(container(X), CODES), path)
    assert loaded.convergence_.reason == "optimal"
    assert type(loaded.support_vectors_) is type(clone(model).fit(container(X), CODES).support_vectors_)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False, True]),
        np.array([2**63 + 1, 2**63 + 2, 7], np.uint64),
        np.array([-1, 2, 3], np.float32),
        np.array(["é", "", "=1+1\n\U0001f427"]),
        np.array(["a\0", "a", "\udc80"], object),
        np.array(["2020-01-01", "2021-01-01", "1999-05-05"], "M8[ns]"),
        pd.Categorical(["b", "a", "c"]),
        pd.array(["b", "a", "c"], "string"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type(labels, path):
    assert_comes_back(SVC().fit(X, labels[CODES]), path)


def test_column_names_and_precomputed_kernels(path):
    frame = pd.DataFrame(X, columns=list("abcde"))
    loaded = assert_comes_back(SVC(kernel=RBF().on(["b", "e"])).fit(frame, CODES), path, frame)
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(frame[list("edcba")])
    assert_comes_back(SVC(kernel="precomputed").fit(X @ X.T, CODES), path, NEW @ X.T)


@pytest.mark.parametrize(
    "search",
    [
        SVCCV(Cs=np.array([1, 4]), gammas=[0.1], cv=model_selection.KFold(3), probability=True),
        SVRCV(Cs=[1.0], gammas=[0.1, 1], epsilons=[0.1], cv=[(np.arange(40), np.arange(40, 90))]),
    ],
    ids=lambda search: type(search).__name__,
)
def test_a_search_keeps_its_results(search, path):
    loaded = assert_comes_back(search.fit(X, CODES), path)
    np.testing.assert_equal(loaded.cv_results_, search.cv_results_)
    assert loaded.best_params_ == search.best_params_


def test_a_loaded_model_goes_on_training_as_the_saved_one_would(path):
    model = SVC(warm_start=True).fit(X, CODES)
    loaded = assert_comes_back(model, path)
    for each in model, loaded:
        each.set_params(C=3.0).fit(X, CODES)
    np.testing.assert_array_equal(loaded.dual_coef_, model.dual_coef_)


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, -0.0, float("nan"), float("-inf"), "x", b"\0\xff", (1,), {2}, slice(4)],
        {(1, 2): date(2020, 1, 2), None: datetime(2020, 1, 2, 3, 4), "dict": {"array": 0}},
        [np.float32(0.1), np.float64("inf"), np.uint8(3), np.True_, np.str_("a"), np.datetime64("2020")],
        np.ma.masked_array([1.5, 2.5], [False, True]),
        np.ma.masked_array(np.array([[1], "a", None], object), [False, True, False]),
        model_selection.StratifiedKFold(3, shuffle=True, random_state=1),
        model_selection.RepeatedKFold(n_splits=3, n_repeats=2),
        model_selection.GroupShuffleSplit(2, test_size=0.3),
        model_selection.PredefinedSplit([0, 1, 1]),
        model_selection.LeaveOneOut(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_keep_their_type(value):
    text = json.dumps(encode(value, arrays := [], "value"), allow_nan=False)
    assert repr(decode(json.loads(text), dict(enumerate(arrays)), instantiate=True)) == repr(value)


def test_every_estimator_and_kernel_has_a_name_in_the_format():
    public = [getattr(module, name) for module in (widemargin, kernels) for name in module.__all__]
    classes = [each for each in public if inspect.isclass(each) and not inspect.isabstract(each)]
    assert {each.__name__ for each in classes if issubclass(each, BaseEstimator)} <= ESTIMATORS.keys()
    assert {each.__name__ for each in classes if issubclass(each, kernels.Kernel)} <= CLASSES.keys()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (
            lambda: SVC(kernel=lambda A, B: A @ B.T).fit(X, CODES),
            ValueError,
            "SVC.kernel: it is a Python call",
        ),
        (
            lambda: SVR(kernel=Weighted(RBF(), lambda A: A[:, 0])).fit(X, CODES),
            ValueError,
            r"SVR.kernel.g: it",
        ),
        (lambda: SVCCV(Cs=[1], gammas=[1], scoring=lambda *_: 0.0).fit(X, CODES), ValueError, "scoring=None"),
        (SVC, NotFittedError, "not fitted"),
        (lambda: svm.SVC().fit(X, CODES), TypeError, "not a sklearn"),
    ],
)
def test_what_cannot_be_saved_is_refused_and_the_old_file_stays(make, error, message, path):
    path.write_text("old")
    with pytest.raises(error, match=message):
        save(make(), path)
    assert path.read_text() == "old"


def test_a_model_that_would_not_load_is_not_saved(path):
    model = SVC().fit(X, CODES)
    model.classes_ = model.classes_[:2]
    with pytest.raises(ValueError, match="classes_ is miscounted"):
        save(model, path)
    assert not path.exists()


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    for format in "widemargin", "libsvm":
        with pytest.raises(OSError, match=r"No space .*model\.wm"):
            save(SVC().fit(X, CODES), path, format=format)
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


@pytest.fixture
def saved(path):
    """The bytes of a small model's file."""
    save(
        SVC(kernel=RBF() + Linear().on([0]), probability=True).fit(sparse.csr_matrix(X[:12]), CODES[:12]),
        path,
    )
    return path.read_bytes()


def test_numpy_and_json_can_read_the_file(saved, path):
    with np.load(path) as archive:
        contents = json.loads(archive["model.json"])
        number = contents["model"]["estimator"][2]["classes_"]["array"]
        assert (contents["format"], archive[str(number)].tolist()) == (1, [0, 1, 2])


def test_a_file_cut_or_changed_anywhere_is_refused(saved, path):
    for at in [*range(1, len(saved), 7), *range(len(saved) - 100, len(saved))]:
        for data in saved[:at], saved[:at] + bytes([saved[at] ^ 1]) + saved[at + 1 :], saved + saved[:at]:
            path.write_bytes(data)
            with pytest.raises(ModelFileError, match=r"model\.wm is (cut short|damaged) or altered"):
                load(path)


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def sealed(data):
    return data[:-64] + hashlib.sha256(data[:-64]).hexdigest().encode()


def packed(members, compression=zipfile.ZIP_STORED):
    """A file with a right checksum, whatever it holds, made as the manual describes."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        archive.comment = b"widemargin sha256 " + bytes(64)
        for name, data in members.items():
            archive.writestr(name, data)
    return sealed(buffer.getvalue())


def npy(array, **header):
    buffer = io.BytesIO()
    if header:
        np.lib.format.write_array_header_1_0(buffer, {"descr": "<f8", "fortran_order": False} | header)
    else:
        np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: b"", "is empty"),
        (lambda m: pickle.dumps(m), "is a pickle"),
        (lambda m: b"a,b\n1,2\n", "line 1 of .*unknown text in model file"),
        (lambda m: packed(m | {"model.json": b'{"format": 2}'}), "format 2, from a newer widemargin"),
        (lambda m: packed(m | {"model.json": b"[" * 10**5}), "does not hold a model"),
        (lambda m: packed(m | {"model.json": m["model.json"].replace(b'"RBF"', b'"by_name"')}), "no class"),
        (lambda m: packed(m | {"model.json": m["model.json"].replace(b'"gamma_"', b'"predict"')}), "undersc"),
        (
            lambda m: packed(m | {"0.npy": npy(np.array([print], object))}),
            "type object, which is not allowed",
        ),
        (lambda m: packed(m | {"0.npy": npy(None, shape=(10**12,))}), "claims the shape"),
        (lambda m: packed(m | {"0.npy": npy(np.zeros(10**6))}, zipfile.ZIP_DEFLATED), "compressed"),
    ],
)
def test_other_files_get_a_clear_error(change, message, saved, path):
    path.write_bytes(change(members_of(saved)))
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_JSON_BYTES"])
def test_the_limits_hold_for_saving_and_loading(limit, saved, path, monkeypatch):
    monkeypatch.setattr(model_archive, limit, 100)
    with pytest.raises(ValueError, match="too large"):
        load(path)
    with pytest.raises(ValueError, match="too large"):
        save(SVC().fit(X, CODES), path)


def test_arrays_that_do_not_fit_together_are_caught(saved, path):
    """Every array is replaced in turn by ones that compiled code must never be given."""
    members = members_of(saved)
    for name in members.keys() - {"model.json"}:
        array = np.load(io.BytesIO(members[name]))
        for other in (
            array[:-1],
            array[::-1],
            array[None],
            -array,
            array * 10**6,
            array.astype("f4"),
            array[:0],
        ):
            assert_is_harmless(packed(members | {name: npy(other)}), path)


def holding(value, *arrays):
    """A file whose model has this value as a parameter."""
    text = json.dumps({"format": 1, "model": {"estimator": ["SVCCV", {"cv": value}, {}]}})
    members = {f"{n}.npy": each if isinstance(each, bytes) else npy(each) for n, each in enumerate(arrays)}
    return packed({"model.json": text} | members)


def claiming_a_long_member():
    data = bytearray(holding(None))
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 20, 2**30)  # Its compressed size.
    return sealed(bytes(data))


ARRAYS = [{"array": number} for number in range(3)]
COLLIDING = [k * sys.hash_info.modulus for k in range(200)]
OUT_OF_PROPORTION = {
    "coordinates": (
        holding({"csr_matrix": [[10**8, 4], *ARRAYS[:2]]}, np.ones(1), np.zeros((2, 1), int)),
        "unknown form",
    ),
    "rows that wrap around": (
        holding({"csr_array": [[3, 3], *ARRAYS]}, [1.0], np.int32([0]), np.int32([0, 2**31 - 1, -2, 1])),
        "overlap",
    ),
    "column": (holding({"csr_array": [[1, 3], *ARRAYS]}, [1.0], [3], [0, 1]), "index outside"),
    "empty rows": (
        holding({"record": ["OnColumns", {"columns": ARRAYS[0]}]}, npy(None, shape=(10**7, 0))),
        "empty array claims",
    ),
    "empty objects": (holding({"objects": [[10**7, 0], []]}), "empty array claims"),
    "empty text": (holding(ARRAYS[0], npy(None, shape=(0,), descr=">U100000000")), "empty array claims"),
    "array for a flag": (
        holding(
            {"record": ["Column", {"name": "", "kind": "", "marks_missing": ARRAYS[0]}]}, np.ones((9, 1))
        ),
        "marks_missing of a Column",
    ),
    "list for an array": (holding({"record": ["ImportedModel", {"file_order": ["a"]}]}), "file_order of a"),
    "set": (holding({"set": COLLIDING}), "same hash"),
    "dict": (holding({"dict": [[key, 0] for key in COLLIDING]}), "same hash"),
    "unchecked estimator": (holding({"estimator": ["Other", {}, {}]}), "no class"),
    "member": (claiming_a_long_member(), "larger than the file"),
}


@pytest.mark.parametrize("read", [load, read_stored])
@pytest.mark.parametrize("name", OUT_OF_PROPORTION)
def test_a_small_file_cannot_ask_for_much_memory_or_time(name, read, path):
    path.write_bytes(holding(None))
    read(path)
    data, message = OUT_OF_PROPORTION[name]
    path.write_bytes(data)
    with capped(32), pytest.raises(ModelFileError, match=message):
        read(path)


def test_a_loaded_model_refuses_rows_of_another_width(saved, path):
    for rows in NEW[:, :2], sparse.csr_matrix(np.hstack([NEW, NEW])):
        with pytest.raises(ValueError, match="other rows have 5"):
            read_stored(path).attributes["model_"].winners(rows)


def assert_is_harmless(data, path):
    """The file is refused in so many words, or else gives a model that is safe to run."""
    path.write_bytes(data)
    try:
        model = load(path)
    except ValueError as error:
        assert path.name in str(error)
        return False
    assert model.model_.decision_values(NEW).shape == (len(NEW), 3)
    return True


def json_mutations(contents, count):
    rng = np.random.default_rng(0)
    others = [None, -1, 0, 7, 2**31, 10**30, 1e308, "SVR", [], {}, {"array": 0}, {"float": "nan"}]

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    for _ in range(count):
        everywhere = list(places(changed := copy.deepcopy(contents)))
        (node, key), (source, other) = (everywhere[at] for at in rng.integers(len(everywhere), size=2))
        node[key] = copy.deepcopy(source[other] if rng.random() < 0.3 else others[rng.integers(len(others))])
        if rng.random() < 0.1:
            del node[key]
        yield json.dumps(changed).encode()


@pytest.mark.filterwarnings("ignore")
def test_fuzzing_behind_a_right_checksum_ends_in_clear_errors_and_little_memory(saved, path):
    members, pieces = members_of(saved), [b"\0", b"\xff" * 4, b"\xff\xff\xff\x7f", b"PK\1\2", b"(", b"9" * 12]
    files = [
        packed(members | {"model.json": text})
        for text in json_mutations(json.loads(members["model.json"]), 500)
    ]
    files += [packed(members | {"1.npy": data}) for data in mutations(members["1.npy"], 150, 0, pieces)]
    files += [sealed(data) for data in mutations(saved, 350, 0, pieces)]
    assert assert_is_harmless(saved, path)
    with capped(32):
        loaded = sum(assert_is_harmless(data, path) for data in files)
    assert loaded < len(files) / 2


def test_the_stored_model_predicts_without_scikit_learn(saved, path):
    script = """
import sys, numpy
from widemargin.formats.native.file import read_stored
stored = read_stored(sys.argv[1])
print(stored.kind, stored.attributes["model_"].winners(numpy.eye(5)).tolist(), "sklearn" in sys.modules)
"""
    expected = f"SVC {load(path).model_.winners(np.eye(5)).tolist()} False\n"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == expected
