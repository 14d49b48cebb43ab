import bz2
import gzip
import io
import lzma
import re

import numpy as np
import pytest
from libsvm_support import TEXT_PIECES, capped, mutations, problem, write_data
from sklearn.datasets import load_svmlight_file

from widemargin.formats.libsvm import text as libsvm_text
from widemargin.formats.libsvm.data import read_data, write_rows

CLEAN = b"1 1:0.5 3:-2\n-1\n2.5 0:7 2:0 40:1e-3\n"
ROWS = [(1, {1: 0.5, 3: -2}), (-1, {}), (2.5, {0: 7, 2: 0, 40: 0.001})]


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "data").write_bytes(data)
        return read_data(tmp_path / "data")

    return read


def as_lists(rows):
    entries = zip(
        np.split(rows.indices, rows.indptr[1:]), np.split(rows.values, rows.indptr[1:]), strict=True
    )
    return [(label, dict(zip(*pair, strict=True))) for label, pair in zip(rows.labels, entries, strict=False)]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.replace(b"\n", b" \n\n \t\n "),
        CLEAN.replace(b" ", b"\t  "),
        CLEAN.replace(b":", b": "),
        CLEAN.replace(b"\n", b"# caf\xe9: 1:2\n"),
        CLEAN.replace(b"0.5", b"0x1p-1").replace(b"1 1:", b"+1.0 1:"),
        b"\xef\xbb\xbf# title\n" + CLEAN,
        gzip.compress(CLEAN[:5], mtime=0) + gzip.compress(CLEAN[5:], mtime=0),
        bz2.compress(CLEAN),
        lzma.compress(CLEAN),
    ],
    ids=lambda _: "",
)
def test_every_spelling_gives_the_same_rows(read, data):
    assert as_lists(read(data)) == ROWS


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 1:nan", "'nan' is not a finite number"),
        ("1 1:-inf", "'-inf' is not a finite number"),
        ("1 1:1e999", "'1e999' is not a finite number"),
        ("nan 1:1", "'nan' is not a finite number"),
        ("1 2 3", "'2' is not index:value"),
        ("1 1:2 note", "a comment needs #"),
        ("1:2 3:4", "the label is missing"),
        ("1,2 1:1", "separate items with spaces"),
        ("1 1:0,5", "write decimals with a point"),
        ("1 qid:3 1:1", "the index in 'qid:3'"),
        ("1 -1:1", "the index in '-1:1'"),
        ("1 1.5:1", "the index in '1.5:1'"),
        ("1 2147483648:1", "from 0 to 2147483647"),
        ("1 2:1 2:1", "index 2 follows 2"),
        ("1 3:1 2:1", "index 2 follows 3"),
        ("1 1:", "index 1 needs one value"),
        ("1 1: 2:3", "index 1 needs one value"),
        ("1 1:1_0", "'1_0' is not a finite number"),
        ("1 1:\u22121", r"'\u22121' is not a finite number"),
    ],
)
def test_a_bad_row_is_named_with_its_file_and_line(read, line, cause):
    with pytest.raises(ValueError, match=rf"^Wrong input format at line 6 of \S+data: .*{re.escape(cause)}"):
        read(b"# title\n\n" + CLEAN + line.encode() + b"\n" + CLEAN)


def test_blocks_join_up_and_agree_with_scikit_learn(tmp_path, monkeypatch):
    monkeypatch.setattr(libsvm_text, "_CHUNK", 100)
    path = write_data(tmp_path / "data", *problem(n=300))
    rows, (X, y) = read_data(path), load_svmlight_file(path)
    np.testing.assert_array_equal(rows.matrix(rows.features()).toarray(), X.toarray())
    np.testing.assert_array_equal(rows.matrix(np.array([2, 4])).toarray(), X.toarray()[:, [1, 3]])
    np.testing.assert_array_equal(rows.labels, y)
    np.testing.assert_array_equal(rows.lines, np.arange(1, 301))


def test_written_rows_come_back_exactly(read):
    values = np.random.default_rng(0).normal(size=70_000) * np.logspace(-300, 300, 70_000)
    rows = read("".join(f"{value!r} 1:{value!r} 2:10\n" for value in values.tolist()).encode())
    write_rows(text := io.StringIO(), rows, "%r")
    assert text.getvalue().endswith(" 2:10 \n")
    back = read(text.getvalue().encode())
    np.testing.assert_array_equal(back.values[::2], values)
    np.testing.assert_array_equal(back.labels, values)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_damaged_archive_is_an_error(read, compress):
    whole = compress(CLEAN * 50)
    for damaged in whole[:-9], whole[:20] + bytes(9) + whole[29:]:
        with pytest.raises(ValueError, match="data cannot be read to its end"):
            read(damaged)


def test_utf_16_and_endless_lines_are_named(read, monkeypatch):
    with pytest.raises(ValueError, match="UTF-16"):
        read(CLEAN.decode().encode("utf-16"))
    monkeypatch.setattr(libsvm_text, "MAX_LINE", 1000)
    with pytest.raises(ValueError, match=r"line 4 .* longer than the limit"):
        read(gzip.compress(CLEAN + b"1" * 10**6))


@capped(4)
def test_an_index_of_two_billion_costs_no_memory(read):
    rows = read(b"1 1:1 2000000000:5\n-1 7:2\n")
    matrix = rows.matrix(rows.features())
    assert matrix.toarray().tolist() == [[1, 0, 5], [0, 2, 0]]


@pytest.mark.parametrize("run", [b" ", b"1", b":", b" :", b".", b"0x", b"1:1 "])
@capped(32)
def test_long_runs_in_a_bad_line_cost_no_more_than_their_length(read, run):
    with pytest.raises(ValueError, match="line 1 of"):
        read(b"1 1:1" + run * (200_000 // len(run)) + b"?")


def reference_reader(data):
    """The grammar, stated as plainly as possible. None stands for an error."""
    real = r"[+-]?(?:0x[0-9a-f.]+(?:p[+-]?[0-9]{1,4})?|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?)"
    rows = []
    for line in re.split(r"\r\n|\r|\n", data.decode("utf-8-sig", "replace")):
        line = line.partition("#")[0].strip(" \t\v\f").lower()
        if not re.fullmatch(rf"({real}(\s+{real}\s*:\s*{real})*)?", line, re.ASCII):
            return None
        try:
            numbers = [float.fromhex(word) if "x" in word else float(word) for word in re.findall(real, line)]
        except (ValueError, OverflowError):
            return None
        indices = numbers[1::2]
        if not np.isfinite(numbers).all() or indices != sorted({int(i) for i in indices if 0 <= i < 2**31}):
            return None
        rows += [(numbers[0], dict(zip(indices, numbers[2::2], strict=True)))] if numbers else []
    return None if b"\0" in data else rows


@capped(32)
def test_mutated_files_are_read_rightly_or_refused_clearly(read):
    refused = 0
    for data in mutations(CLEAN, 1500, 0, TEXT_PIECES):
        if (expected := reference_reader(data)) is None:
            refused += 1
            with pytest.raises(ValueError, match=r"line \d+ of \S+data: .|data is not LIBSVM.s plain text"):
                read(data)
        else:
            assert as_lists(read(data)) == expected, data
    assert 150 < refused < 1350
