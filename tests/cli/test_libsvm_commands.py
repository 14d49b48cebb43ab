"""wm-train and wm-predict, against LIBSVM's commands and its published figures."""

import gzip
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from libsvm_support import capped, libsvm, libsvm_library, needs_libsvm, problem, write_data

from widemargin.cli.libsvm import wm_predict, wm_scale, wm_train

COMMANDS = {"train": wm_train, "predict": wm_predict, "scale": wm_scale}
NUMBER = r"-?\d+(?:\.\d+)?(?:e[+-]\d+)?"


@pytest.fixture
def wm(capsys, tmp_path, monkeypatch):
    """Runs one of our commands in a scratch folder, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0):
        command, *arguments = line.split()
        assert COMMANDS[command].main([*arguments, *map(str, more)]) == status
        return capsys.readouterr()

    return run


def write_problem(svm_type, kernel_type=2, labels=(5, -2, 9, 0)):
    labels = {0: labels, 1: labels, 2: (1, 1, -1)}.get(svm_type)
    (X, y), (Z, z) = problem(labels), problem(labels, n=200, seed=1)
    if kernel_type != 4:
        write_data(Path("train"), X, y)
        write_data(Path("test"), np.column_stack([Z, Z[:, 2] / 2]), z)  # With a feature that is new.
        return
    for name, rows, targets in ("train", X, y), ("test", Z, z):
        K = np.exp(-((rows[:, None] - X) ** 2).sum(axis=2) / 30)
        write_data(Path(name), np.column_stack([np.arange(len(K)) + 1, K]), targets, first_index=0)


def assert_same_text(ours, theirs, **tolerance):
    assert re.sub(NUMBER, "#", ours) == re.sub(NUMBER, "#", theirs)
    numbers = (np.array(re.findall(NUMBER, text), float) for text in (ours, theirs))
    np.testing.assert_allclose(*numbers, **tolerance)


def without_iterations(report):
    return re.sub(r"(?ms)^[.*]*\n|^\.*\nWARNING: using -h 0 may be faster\n|#iter = \d+", "", report)


def assert_both_predict_alike(wm, model, options=""):
    summary = wm(f"predict {options} test {model} ours").out
    assert_same_text(summary, libsvm("svm-predict", *options.split(), "test", model, "theirs"), rtol=2e-6)
    tolerance = {"rtol": 2e-6} if options and "svr" not in Path(model).read_text() else {"atol": 1e-9}
    assert_same_text(Path("ours").read_text(), Path("theirs").read_text(), **tolerance)


@needs_libsvm
@pytest.mark.parametrize("kernel_type", range(5))
@pytest.mark.parametrize("svm_type", range(5))
def test_each_side_trains_the_same_model_and_reads_the_others(wm, svm_type, kernel_type):
    write_problem(svm_type, kernel_type)
    shape = ["", "-d 2 -r 1", "", "-g 0.0078125 -r -0.25", ""][kernel_type]
    options = f"-s {svm_type} -t {kernel_type} {shape} -c 2 -n 0.625 -p 0.25 -e 1e-7"
    ours, theirs = wm(f"train {options} train").out, libsvm("svm-train", *options.split(), "train", "libsvm")
    assert_same_text(without_iterations(ours), without_iterations(theirs), rtol=2e-3, atol=2e-4)
    assert_same_text(Path("train.model").read_text(), Path("libsvm").read_text(), rtol=2e-2, atol=5e-3)
    for model in "train.model", "libsvm":
        assert_both_predict_alike(wm, model)


@needs_libsvm
@pytest.mark.parametrize(
    ("svm_type", "labels"), [(0, (-1, 1)), (0, (5, -2, 9, 0)), (1, (2, 1, 3)), (3, ()), (4, ())]
)
def test_probabilities_travel_both_ways(wm, svm_type, labels):
    write_problem(svm_type, labels=labels)
    wm(f"train -s {svm_type} -b 1 train")
    libsvm("svm-train", "-s", svm_type, "-b", 1, "train", "libsvm")
    tables = []
    for model in "train.model", "libsvm":
        assert_both_predict_alike(wm, model)
        assert_both_predict_alike(wm, model, "-b 1")
        tables.append(np.loadtxt("ours", skiprows=1, ndmin=2))
    if labels:  # The folds behind the sigmoids differ.
        assert abs(tables[0] - tables[1])[:, 1:].mean() < 0.05
    else:
        scales = [re.search(r"probA (\S+)", Path(name).read_text())[1] for name in ("train.model", "libsvm")]
        assert float(scales[0]) == pytest.approx(float(scales[1]), rel=0.15)


def test_one_class_probabilities_are_those_of_libsvms_library(wm):
    library = libsvm_library()
    write_problem(2)
    wm("train -s 2 -n 0.25 -b 1 -e 1e-8 train")
    library.svm_save_model(
        "libsvm", library.svm_train(*library.svm_read_problem("train"), "-s 2 -n 0.25 -b 1 -e 1e-8 -q")
    )
    for model in "train.model", "libsvm":
        wm(f"predict -b 1 test {model} ours")
        labels, _, shares = library.svm_predict(
            *library.svm_read_problem("test"), library.svm_load_model(model), "-b 1 -q"
        )
        assert Path("ours").read_text().startswith("label normal outlier\n")
        np.testing.assert_allclose(np.loadtxt("ours", skiprows=1), np.column_stack([labels, shares]))


def test_density_marks_worked_by_hand(wm):
    # With ν = 0.475 of the rows 1..20 in use, w = (1 + ... + 9) + 10/2 = 50, and f(x) = 50 (x − 10).
    Path("train").write_text("".join(f"1 1:{x}\n" for x in range(1, 21)))
    wm("train -s 2 -t 0 -n 0.475 -b 1 train")
    marks = re.search("prob_density_marks (.*)", Path("train.model").read_text())[1].split()
    edges = 50 * (np.array([1, 2, 4, 6, 8, 10, 11, 13, 15, 17, 20]) - 10)
    np.testing.assert_allclose(np.array(marks, float), (edges[1:] + edges[:-1]) / 2)


@needs_libsvm
@pytest.mark.parametrize(
    "options", ["-v 5", "-v 7 -s 1", "-v 3 -s 2", "-v 4 -s 3 -t 0", "-v 4 -s 4", "-v 3 -t 4", "-v 1000 -w9 4"]
)
def test_cross_validation_uses_libsvms_folds(wm, options):
    given = dict(zip(options.split()[::2], options.split()[1::2], strict=True))
    write_problem(int(given.get("-s", 0)), int(given.get("-t", 2)))
    theirs = libsvm("svm-train", "-q", "-e", "1e-7", *options.split(), "train")
    assert_same_text(wm(f"train -q -e 1e-7 {options} train").out, theirs, rtol=1e-4)
    assert not Path("train.model").exists()


@needs_libsvm
def test_class_weights_multiply_and_an_absent_label_warns(wm):
    write_problem(0)
    options = "-w-2 2 -w-2 4 -w9 0.5 -w7 3 -cost 0.5 -h 0 -e 1e-7"
    ours, theirs = wm(f"train {options} train"), libsvm("svm-train", *options.split(), "train", "libsvm")
    assert_same_text(without_iterations(ours.out), without_iterations(theirs), atol=1e-4)
    assert ours.err == "WARNING: class label 7 specified in weight is not found\n"


@needs_libsvm
@pytest.mark.parametrize("options", ["-b 0", "-b 1"])
@pytest.mark.parametrize("rows", ["3 1:1\n3 1:2\n", "-1\n1\n1\n"], ids=["one class", "no features"])
def test_degenerate_training_files(wm, rows, options):
    Path("test").write_text(rows)
    wm(f"train {options} test")
    libsvm("svm-train", *options.split(), "test", "libsvm")
    for model in "test.model", "libsvm":
        assert_both_predict_alike(wm, model, options)


def test_the_model_of_three_points_worked_by_hand(wm):
    Path("train").write_text("5 1:1\n2 1:2\n9 1:4\n")
    assert wm("train -t 0 -c 100 -q train").out == ""
    expected = f"""svm_type c_svc\nkernel_type linear\nnr_class 3\ntotal_sv 3\nrho -3 {-5 / 3} -3
label 5 2 9\nnr_sv 1 1 1\nSV\n2 {2 / 9} 1:1 \n-2 0.5 1:2 \n{-2 / 9} -0.5 1:4 \n"""
    assert_same_text(Path("train.model").read_text(), expected, rtol=1e-9)


def test_a_tie_goes_to_the_earliest_label_and_zero_to_the_later_class(wm):
    header = "svm_type c_svc\nkernel_type linear\nnr_class 3\ntotal_sv 0\nlabel 7 9 3\nnr_sv 0 0 0\n"
    Path("test").write_text("0 1:1\n")
    for rho, winner in ("-1 1 -1", "7\n"), ("0 0 0", "3\n"):
        Path("model").write_text(f"{header}rho {rho}\nSV\n")
        assert wm("predict -q test model -").out == winner


def test_prediction_in_batches_gives_the_same_file(wm, monkeypatch):
    write_problem(0)
    wm("train -b 1 train")
    whole = wm("predict -b 1 test train.model -").out
    monkeypatch.setattr("widemargin.formats.libsvm.text._CHUNK", 200)
    monkeypatch.setattr(wm_predict, "NUMBERS_AT_ONCE", 100)
    assert wm("predict -b 1 test train.model -").out == whole


def test_an_index_of_two_billion_costs_no_memory(wm):
    Path("train").write_text("1 1:1 2000000000:1\n-1 1:-1 2147483647:1\n")
    steps = "train -g 1 train", "predict train train.model out"
    for step in steps:  # Loading compiled code is not to be counted.
        wm(step)
    with capped(8):
        outputs = [wm(step).out for step in steps]
    assert outputs[1] == "Accuracy = 100% (2/2) (classification)\n"
    assert " 2147483647:1 \n" in Path("train.model").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train -s 5 train old", "ERROR: unknown svm type"),
        ("train -t -1 train old", "ERROR: unknown kernel type"),
        ("train -g -1 train old", "ERROR: gamma < 0"),
        ("train -t 1 -d -1 train old", "ERROR: degree of polynomial kernel < 0"),
        ("train -m 0 train old", "ERROR: cache_size <= 0"),
        ("train -e 0 train old", "ERROR: eps <= 0"),
        ("train -c 0 train old", "ERROR: C <= 0"),
        ("train -s 2 -n 1.5 train old", "ERROR: nu <= 0 or nu > 1"),
        ("train -s 3 -p -1 train old", "ERROR: p < 0"),
        ("train -h 2 train old", "ERROR: shrinking != 0 and shrinking != 1"),
        ("train -b 2 train old", "ERROR: probability != 0 and probability != 1"),
        ("train -s 1 -n 0.9 train old", "ERROR: specified nu is infeasible"),
        ("train -v 1 train", "n-fold cross validation: n must >= 2"),
        ("train -w1 -2 train old", "a class weight must be above 0"),
        ("train -wx 2 train old", "the label in -wLABEL needs a whole number, not 'x'"),
        ("train -c 1O train old", "-c needs a finite number, not '1O'"),
        ("train -c10 train old", "needs a space"),
        ("train -z 1 train old", "Unknown option: -z"),
        ("train -t 1 -d 999 -g 9 train old", "too large for float64"),
        ("train -t 4 train old", "line 1 of train: first column must be 0:sample_serial_number"),
        ("train -t 4 serial old", "line 2 of serial: sample_serial_number out of range"),
        ("train -t 4 gap old", "line 2 of gap: a precomputed row must hold every index from 0 to 2"),
        ("train fraction old", "line 3 of fraction: a class label must be a 32-bit integer"),
        ("train dense old", "line 2 of dense: '2' is not index:value"),
        ("train empty old", "empty holds no rows"),
        ("train absent old", "absent: No such file"),
        ("train train absent/model", "absent/model: No such file"),
        ("train train train", "train is an input"),
        ("train -", "Name the model file"),
        ("predict dense train.model old", "line 2 of dense"),
        ("predict -b 1 train train.model old", "Model does not support probabiliy estimates"),
        ("predict train train old", "line 1 of train: unknown text in model file: '1'"),
        ("predict train train.model train.model", "train.model is an input"),
        ("predict train train.model", ""),
    ],
)
def test_a_failure_says_why_and_changes_no_file(wm, line, message):
    files = {
        "train": "1 1:1\n-1 1:2\n-1 1:3\n",
        "fraction": "1 1:1\n\n1.7 1:2\n",
        "dense": "1 1:1\n1 2 3\n",
        "serial": "1 0:1 1:1 2:0\n2 0:3 1:0 2:1\n",
        "gap": "1 0:1 1:1 2:0\n2 0:2 2:1\n",
        "empty": "# nothing\n",
        "old": "old",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    wm("train train")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    output = wm(line, status=1)
    assert message in output.err
    assert output.err.count("\n") <= 1
    assert output.out == "" or output.out.startswith("Usage")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_real_processes_read_pipes_and_import_no_more_than_they_need(wm):
    def run(command, arguments, unwanted, data=b""):
        script = f"import sys; from widemargin.cli.libsvm.wm_{command} import main; assert main() == 0; "
        script += f"assert not {unwanted} & sys.modules.keys()"
        return subprocess.check_output(
            [sys.executable, "-c", script, *arguments.split()], input=data
        ).decode()

    for command in COMMANDS:
        assert run(command, "--help", {"numpy"}).startswith(f"Usage: wm-{command} [options]")
    write_problem(0)
    heavy, data = {"sklearn", "pandas", "polars", "matplotlib"}, gzip.compress(Path("train").read_bytes())
    assert wm("train train").out.splitlines() == run("train", "- piped", heavy, data).splitlines()
    expected = wm("predict train train.model -").out
    assert run("predict", "- piped -", heavy, data).splitlines() == expected.splitlines()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_run_that_is_stopped_leaves_nothing(wm, stop):
    write_problem(0)
    wm("train -b 1 train")
    before = set(Path().iterdir())
    script = "import signal, sys; from widemargin.cli.libsvm.wm_predict import main; "
    script += "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"
    command = [sys.executable, "-c", script, "-q", "-", "train.model", "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"# more than a pipe holds, so the output is open once this is read\n" * 20_000)
        process.send_signal(stop)
        assert (process.communicate()[1], process.returncode) == (b"", 128 + stop)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("svm_type", "objective", "rho", "n_sv", "n_bound", "extra", "score"),
    [
        (0, -100.877288, 0.424462, 132, 107, ("nu", 0.431029), 234),
        (1, 9.563391, 0.226612, 145, 125, ("C", 0.465959), 229),
        (2, 3366.935440, 54.425690, 141, 130, None, 128),
        (3, -95.509946, 0.225125, 200, 145, ("nu", 0.627175), (0.413585, 0.590283)),
        (4, -107.405042, 0.331774, 154, 114, ("epsilon", 0.225870), (0.397133, 0.604095)),
    ],
)
def test_libsvms_figures_for_heart_scale(
    wm, public_file, svm_type, objective, rho, n_sv, n_bound, extra, score
):
    data = public_file("files/heart_scale")
    report = {
        key: float(value)
        for key, value in re.findall(rf"(\w+) = ({NUMBER})", wm(f"train -s {svm_type}", data).out)
    }
    assert report["obj"] == pytest.approx(objective, rel=1e-4)
    assert report["rho"] == pytest.approx(rho, abs=1e-3)
    assert (report["nSV"], report["nBSV"]) == pytest.approx((n_sv, n_bound), abs=1)
    assert extra is None or report[extra[0]] == pytest.approx(extra[1], abs=1e-3)
    figures = [
        float(each) for each in re.findall(NUMBER, wm("predict", data, "heart_scale.model", "out").out)
    ]
    if svm_type >= 3:
        assert figures == pytest.approx(score, abs=1e-3)
    else:  # A one-class model's free support vectors lie on its boundary, and may fall either way.
        assert figures[1] == pytest.approx(score, abs=n_sv - n_bound if svm_type == 2 else 0)


@pytest.mark.parametrize(
    ("name", "tuned", "accuracies"),
    [
        ("svmguide1", "-c 2 -g 2", [66.925, 96.125, 96.875]),
        ("svmguide3", "-c 128 -g 0.125", [2.43902, 12.1951, 87.8049]),
    ],
)
def test_the_practical_guides_recipes(wm, public_file, name, tuned, accuracies):
    raw = public_file(f"files/{name}"), public_file(f"files/{name}.t")
    Path("train").write_text(wm("scale -l -1 -u 1 -s ranges", raw[0]).out)
    Path("test").write_text(wm("scale -r ranges", raw[1]).out)
    # The guide has 96.15 for scaled svmguide1. One test row has f = 0.0002 at the optimum, and LIBSVM gives
    # 96.125 too from -e 0.0001 on.
    recipes = [("", *raw), ("-e 1e-6", "train", "test"), (tuned, "train", "test")]
    for (options, train, test), accuracy in zip(recipes, accuracies, strict=True):
        wm(f"train {options}", train, "model")
        assert wm("predict", test, "model", "out").out.startswith(f"Accuracy = {accuracy}% ")
