import os
import subprocess
import sys
import time

import pytest

from widemargin.runtime import drafts
from widemargin.runtime.atomic import atomic_open

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")
WRITE = """
import os, resource, sys
from widemargin.runtime.atomic import atomic_open
with atomic_open(sys.argv[1]) as file:
    {}
"""


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "model"
    path.write_text("old")
    return path


def write_in_a_process(path, statement, **options):
    command = [sys.executable, "-c", WRITE.format(statement), path]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)


def test_the_file_changes_only_at_the_end(old):
    with atomic_open(old, "w", encoding="utf-8") as file:
        file.write("new")
        file.flush()
        assert old.read_text() == "old"
    assert old.read_text() == "new"
    assert list(old.parent.iterdir()) == [old]


def test_an_interruption_leaves_the_old_file_and_no_draft(old):
    with pytest.raises(KeyboardInterrupt), atomic_open(old) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert old.read_text() == "old"
    assert list(old.parent.iterdir()) == [old]


@posix_only
def test_a_crash_leaves_the_old_file(old):
    assert write_in_a_process(old, "file.write(b'half'); file.flush(); os._exit(9)").returncode == 9
    assert old.read_text() == "old"


@posix_only
def test_running_out_of_room_names_the_file_and_leaves_the_old_one(old):
    run = write_in_a_process(old, "resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9)); file.write(bytes(99))")
    assert run.stderr.endswith(f"File too large: '{old}'\n")
    assert old.read_text() == "old"
    assert list(old.parent.iterdir()) == [old]


def test_a_missing_folder_is_reported_under_the_name_given(tmp_path):
    path = tmp_path / "absent" / "model"
    with pytest.raises(FileNotFoundError) as caught, atomic_open(path):
        pass
    assert caught.value.filename == str(path)


@posix_only
def test_links_and_permissions_survive(old):
    old.chmod(0o600)
    link = old.with_name("link")
    link.symlink_to(old)
    with atomic_open(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert old.read_text() == "new"
    assert old.stat().st_mode & 0o777 == 0o600


@posix_only
def test_redirected_standard_output_is_written_in_place(old):
    inode = old.stat().st_ino
    with old.open("ab") as stdout:
        write_in_a_process("/dev/stdout", "file.write(b'new')", stdout=stdout)
    assert (old.read_text(), old.stat().st_ino) == ("oldnew", inode)


def save(path, contents=b"new"):
    with atomic_open(path) as file:
        file.write(contents)


@posix_only
def test_any_later_save_in_the_folder_removes_a_killed_saves_draft(old):
    write_in_a_process(old, "os.kill(os.getpid(), 9)")
    assert len(list(old.parent.glob("*.part"))) == 1
    save(old.with_name("other"))
    assert sorted(path.name for path in old.parent.iterdir()) == ["model", "other"]


@posix_only
def test_a_live_save_is_left_alone_however_long_it_is_silent(old):
    with atomic_open(old) as file:
        os.utime(file.name, (0, 0))
        save(old, b"from this process")
        assert write_in_a_process(old, "file.write(b'from another')").returncode == 0
        file.write(b"last")
    assert old.read_text() == "last"
    assert list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize(
    ("name", "silences", "is_kept"),
    [
        (".model.00000000-999999999-0123456789ab.part", 0.9, True),  # From another machine.
        (".model.00000000-999999999-0123456789ab.part", 1.1, False),
        (".model.0123456789ab.part", 1.1, False),  # From an earlier version.
        ("download.part", 1.1, True),
        (".download.part", 1.1, True),
    ],
)
def test_a_draft_whose_writer_cannot_be_asked_goes_only_when_old(old, name, silences, is_kept):
    draft = old.with_name(name)
    draft.touch()
    written = time.time() - silences * drafts.LONGEST_SILENCE
    os.utime(draft, (written, written))
    save(old)
    assert draft.exists() == is_kept
