"""`device` and `--device`, CuPy's arrays, and machines with no GPU."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from truth import noisy_classes

import widemargin
from widemargin import SVC, SVCCV, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM, TableSVM
from widemargin.backends import cuda
from widemargin.cli import main
from widemargin.cli.libsvm import wm_predict, wm_train

X, y = noisy_classes(0, 8, 2, spread=3)


@pytest.fixture
def remove_device(monkeypatch):
    return lambda: monkeypatch.setattr(cuda, "what_is_missing", lambda: "no NVIDIA GPU was found")


@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, OneClassSVM, SVCCV, SVRCV, TableSVM])
def test_no_fit_falls_back(remove_device, kind):
    remove_device()
    frame = pd.DataFrame(X, columns=["a", "b"])
    with pytest.raises(ValueError, match="needs CUDA, but no NVIDIA GPU"):
        kind(device="cuda").fit(frame, y)
    with pytest.raises(ValueError, match="device"):
        kind(device="gpu").fit(frame, y)


def test_what_is_missing_is_named_and_the_cpu_imports_no_cuda():
    code = (
        "import sys, widemargin.backends.cuda;"
        "assert 'cupy' not in sys.modules;"
        "widemargin.backends.backend_for('cuda')"
    )
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    errors = subprocess.run([sys.executable, "-c", code], env=hidden, capture_output=True, text=True).stderr
    assert re.search(r"needs CUDA, but .*(widemargin\[cuda\]|no NVIDIA GPU)", errors), errors


def test_a_missing_driver_is_named(simulated_gpu, monkeypatch):
    def fail():
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(sys.modules["cupy"].cuda.runtime, "getDeviceCount", fail)
    with pytest.raises(ValueError, match=r"no NVIDIA GPU .*cudaErrorInsufficientDriver"):
        SVC(device="cuda").fit(X, y)


def test_what_only_the_cpu_offers_is_refused(gpu):
    with pytest.raises(ValueError, match="platt"):
        SVC(solver="platt", device="cuda").fit(X, y)
    with pytest.raises(ValueError, match="Raise cache_size"):
        SVC(kernel=lambda A, B: A @ B.T, cache_size=1e-4, device="cuda").fit(X, y)


@pytest.mark.parametrize("model", [SVR(), SVCCV(Cs=[1], gammas=[1], cv=2)], ids=["plain", "tuned"])
def test_a_model_from_a_gpu_works_without_one(gpu, remove_device, tmp_path, recwarn, model):
    expected = model.set_params(device="cuda").fit(X, y).predict(X)
    widemargin.save(model, tmp_path / "model")
    remove_device()
    loaded = widemargin.load(tmp_path / "model")
    with pytest.warns(UserWarning, match="Predicting on the CPU, since CUDA"):
        np.testing.assert_allclose(loaded.predict(X), expected, atol=1e-13)
    recwarn.clear()
    np.testing.assert_allclose(loaded.set_params(device="cpu").predict(X), expected, atol=1e-13)
    assert not recwarn


def test_cupy_in_gives_cupy_out(gpu):
    import cupy

    rows = cupy.asarray(X)
    for model in SVC(loss="logistic"), SVR(), OneClassSVM(), SVCCV(Cs=[1], gammas=[1], cv=2):
        model.fit(rows, cupy.asarray(y), sample_weight=cupy.asarray(y + 1.0))
        for name in {"predict", "decision_function", "score_samples", "predict_log_proba"} & set(dir(model)):
            if method := getattr(model, name, None):
                np.testing.assert_array_equal(method(rows).get(), method(X))
        if hasattr(model, "score"):
            assert model.score(rows, cupy.asarray(y)) == model.score(X, y)
    assert SVC().fit(rows, np.array(["no", "yes"])[y]).predict(rows).dtype.kind == "U"


def test_libsvm_commands(simulated_gpu, remove_device, tmp_path, capsys):
    data, model, out = (str(tmp_path / name) for name in ("data", "model", "out"))
    dump_svmlight_file(X, y, data, zero_based=False)
    assert wm_train.main(["--device", "cuda", "-q", data, model]) == 0
    assert simulated_gpu.products
    simulated_gpu.products.clear()
    assert wm_predict.main(["--device", "cuda", data, model, out]) == 0
    assert simulated_gpu.products
    np.testing.assert_array_equal(np.loadtxt(out), SVC(gamma=0.5).fit(X, y).predict(X))
    remove_device()
    assert wm_train.main(["--device", "cuda", data, model]) == 1
    assert wm_predict.main(["--device", "cuda", data, model, out]) == 1
    assert capsys.readouterr().err.count("needs CUDA") == 2


def test_table_commands(simulated_gpu, remove_device, tmp_path, capsys):
    table, model = str(tmp_path / "table.csv"), str(tmp_path / "model")
    rows, labels = noisy_classes(0, 12, 2, spread=3)
    pd.DataFrame({"a": rows[:, 0], "b": rows[:, 1], "kind": np.array(["p", "q"])[labels]}).to_csv(
        table, index=False
    )
    fit = ["fit", table, "-t", "kind", "-C", "0.1", "--gamma", "1", "-q", "-o", model, "--device", "cuda"]
    assert main.main(fit) == 0
    assert simulated_gpu.products
    for command in ["predict", model, table], ["evaluate", model, table, "--json"]:
        capsys.readouterr()
        simulated_gpu.products.clear()
        assert main.main(command) == 0
        assert not simulated_gpu.products
        on_cpu = capsys.readouterr().out
        assert main.main([*command, "--device", "cuda"]) == 0
        assert simulated_gpu.products
        read = str if command[0] == "predict" else lambda text: json.loads(text)["scores"]["accuracy"]
        assert read(capsys.readouterr().out) == read(on_cpu)
    remove_device()
    assert main.main(fit) == main.main(["predict", model, table, "--device", "cuda"]) == 1
    assert capsys.readouterr().err.count("needs CUDA") == 2
