import gzip
import re
import subprocess
import sys

import numpy as np
import pytest
from libsvm_support import TEXT_PIECES, capped, libsvm, mutations, needs_libsvm, problem, write_data

from widemargin.cli.libsvm.wm_scale import main


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "small").write_text("1 1:2 2:7 3:-4\n2 1:4 2:7\n5 1:10 2:7 2000000000:3\n")


def test_scaling_worked_by_hand(capsys, tmp_path):
    assert main(["-y", "0", "1", "-s", "ranges", "small"]) == 0
    assert capsys.readouterr().out == (
        "0 1:-1 3:-1 2000000000:-1 \n0.25 1:-0.5 3:1 2000000000:-1 \n1 1:1 3:1 2000000000:1 \n"
    )
    assert (tmp_path / "ranges").read_text() == "y\n0 1\n1 5\nx\n-1 1\n1 2 10\n3 -4 0\n2000000000 0 3\n"


@needs_libsvm
@pytest.mark.parametrize("options", ["", "-l 0", "-l -3 -u 0", "-l 0.125 -u 0.75 -y -1 1", "-y 0 3"])
@pytest.mark.parametrize("seed", range(3))
def test_output_and_ranges_match_svm_scale_byte_for_byte(capsys, tmp_path, options, seed):
    rng = np.random.default_rng(seed)
    for name, width in ("train", 9), ("test", 8 + seed):
        X = (
            rng.normal(size=(40, width))
            * 10.0 ** rng.integers(-7, 9, width)
            * (rng.random((40, width)) < 0.6)
        )
        X[:, 1], X[:, 2], X[:, 3], X[:, 4], X[:, 5] = (
            3,
            0,
            abs(X[:, 3]),
            -abs(X[:, 4]),
            rng.integers(1, 4, 40),
        )
        X[:, 2] += name == "test" and rng.integers(0, 2, 40)
        write_data(tmp_path / name, X, rng.normal(size=40))
    assert main([*options.split(), "-s", "ours", "train"]) == 0
    assert capsys.readouterr().out == libsvm("svm-scale", *options.split(), "-s", "theirs", "train")
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
    for restore in ["-r", "theirs", "test"], ["-l", "-5", "-y", "2", "3", "-r", "theirs", "test"]:
        assert main(restore) == 0
        output = capsys.readouterr()
        assert output.out == libsvm("svm-scale", *restore)
        assert "left out: 3" in output.err


def test_index_zero_is_scaled_like_any_other(capsys, tmp_path):
    (tmp_path / "train").write_text("1 0:4\n2 0:2\n3\n")
    (tmp_path / "test").write_text("1 0:3\n")
    assert main(["-s", "ranges", "train"]) == main(["-r", "ranges", "test"]) == 0
    assert capsys.readouterr().out == "1 0:1 \n2 \n3 0:-1 \n1 0:0.5 \n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-l 1 small", "inconsistent lower/upper specification"),
        ("-y 1 1 small", "inconsistent lower/upper specification"),
        ("-s a -r b small", "cannot use -r and -s simultaneously"),
        ("-l O small", "-l needs a finite number, not 'O'"),
        ("-l0 small", "needs a space"),
        ("-z 1 small", "Unknown option: -z"),
        ("small -l 0", "Options go before the file names"),
        ("-y 0", "needs a value"),
        ("absent", "absent: No such file"),
        ("-r small small", "line 1 of small: a range file needs the line 'x'"),
        ("-s absent/ranges small", "absent/ranges: No such file"),
        ("-s ranges bad", "line 2 of bad: 'nan'"),
        ("-s ranges huge", "feature 1 cannot be scaled"),
        ("-r narrow huge", "line 1 of huge: the row has no finite values"),
    ],
)
def test_a_failure_says_why_and_writes_nothing(capsys, tmp_path, arguments, message):
    (tmp_path / "bad").write_text("1 1:1\n1 1:nan\n")
    (tmp_path / "huge").write_text("1 1:1.7e308\n1 1:-1.7e308\n1 1:1\n")
    (tmp_path / "narrow").write_text("x\n-1 1\n1 0 1e-9\n")
    assert main(arguments.split()) == 1
    output = capsys.readouterr()
    assert message in output.err
    assert output.out == "" or output.out.startswith("Usage")
    assert not (tmp_path / "ranges").exists()


@capped(32)
def test_mutated_range_files_work_or_are_refused_clearly(capsys, tmp_path):
    statuses = []
    for data in mutations(b"y\n0 1\n1 5\nx\n-1 1\n1 2 10\n3 -4 0\n", 500, 0, TEXT_PIECES):
        (tmp_path / "ranges").write_bytes(data)
        statuses.append(main(["-r", "ranges", "small"]))
        output = capsys.readouterr()
        if statuses[-1]:
            assert re.search("ERROR: .*(ranges|once scaled|cannot be scaled)", output.err) and not output.out
        else:
            assert re.fullmatch(r"([-+.e\d: ]+\n){3}", output.out)
    assert 20 < statuses.count(0) < 400


def test_it_reads_a_compressed_pipe_and_loads_only_numpy(capsys, tmp_path):
    data = write_data(tmp_path / "data", *problem()).read_bytes()
    script = """
import sys
from widemargin.cli.libsvm.wm_scale import main
assert main(["-"]) == 0 and not {"numba", "scipy", "sklearn"} & set(sys.modules)
"""
    piped = subprocess.run([sys.executable, "-c", script], input=gzip.compress(data), capture_output=True)
    assert piped.returncode == main(["data"]) == 0
    assert piped.stdout.decode().splitlines() == capsys.readouterr().out.splitlines()
