"""The files that hold compiled code."""

import os

import pytest

from widemargin.runtime import code_store

NAME = code_store.file_name("function", "a processor")
CODE = b"machine code"


def test_every_truncation_and_every_flipped_bit_is_a_miss(tmp_path):
    code_store.save([tmp_path], NAME, CODE)
    assert code_store.load([tmp_path], NAME) == CODE
    sound = (tmp_path / NAME).read_bytes()
    truncated = [sound[:length] for length in range(len(sound))]
    flipped = [(int.from_bytes(sound) ^ 1 << bit).to_bytes(len(sound)) for bit in range(8 * len(sound))]
    for contents in *truncated, *flipped, bytes(len(sound)):
        (tmp_path / NAME).write_bytes(contents)
        assert code_store.load([tmp_path], NAME) is None


def test_a_sound_file_under_another_name_is_a_miss(tmp_path):
    other = code_store.file_name("function", "another processor")
    code_store.save([tmp_path], NAME, CODE)
    (tmp_path / NAME).rename(tmp_path / other)
    assert code_store.load([tmp_path], other) is None


@pytest.mark.parametrize("obstacle", ["first", f"first/{NAME}/file"])
def test_a_folder_that_refuses_gives_way_to_the_next(tmp_path, obstacle):
    (tmp_path / obstacle).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / obstacle).touch()
    folders = tmp_path / "first", tmp_path / "second"
    code_store.save(folders[:1], NAME, CODE)
    assert code_store.load(folders, NAME) is None
    code_store.save(folders, NAME, CODE)
    assert code_store.load(folders, NAME) == CODE


def test_the_oldest_code_makes_room_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(code_store, "MOST_BYTES", 3 * (code_store.CHECKSUM_BYTES + len(CODE)))
    (tmp_path / "module.pyc").write_bytes(bytes(1000))
    names = [code_store.file_name("function", version) for version in range(6)]
    for second, name in enumerate(names):
        code_store.save([tmp_path], name, CODE)
        os.utime(tmp_path / name, (second, second))
    assert set(os.listdir(tmp_path)) == {"module.pyc", *names[-3:]}
