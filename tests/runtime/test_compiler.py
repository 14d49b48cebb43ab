"""Compilation under damage, interruption and a changed Numba. Each run is a process with two tiny loops."""

import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import widemargin

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX processes")

CALLEE = """
from widemargin.runtime.compiler import inner

@inner
def scaled(x):
    return {} * x
"""
CALLER = """
import numpy as np
from widemargin.callee import scaled
from widemargin.runtime.compiler import compiled
from widemargin.runtime.simd.arithmetic import largest
from widemargin.runtime.simd.memory import load

@compiled
def first(numbers):
    return scaled(largest(abs(load(numbers, 0))))

@compiled
def second(x):
    return scaled(x) + 1

def answer():
    return first(np.full(64, -3.0))
"""
ANSWER = "from widemargin.caller import answer; print(answer())"
# Runs `act` as LLVM hands over the machine code of `first`, with all of Numba's locks held.
INSIDE_LLVM = """
import gc, os, signal, threading
from numba.core.codegen import JITCodeLibrary
hand_over = JITCodeLibrary._object_compiled_hook
def hook(module, code):
    if module.name == "first":
        act()
    hand_over(module, code)
JITCodeLibrary._object_compiled_hook = hook
from widemargin.caller import answer, second
"""
PRIVATE_PARTS = """
from numba.core import codegen, compiler, cpu
from numba.misc import appdirs

def rename(owner, name):  # And in the class's other methods, so that Numba itself still works.
    setattr(owner, "renamed", vars(owner)[name])
    delattr(owner, name)
    for method in vars(owner).values():
        if code := getattr(method, "__code__", None):
            names = tuple("renamed" if each == name else each for each in code.co_names)
            method.__code__ = code.replace(co_names=names)
"""


class Project:
    """A copy of the runtime, with a caller and a callee in two files."""

    def __init__(self, folder):
        self.folder = folder
        self.package = folder / "widemargin"
        source = Path(widemargin.__file__).parent
        shutil.copytree(source / "runtime", self.package / "runtime")
        (self.package / "__init__.py").touch()
        (self.package / "callee.py").write_text(CALLEE.format(2))
        (self.package / "caller.py").write_text(CALLER)

    def run(self, *scripts, **variables):
        cache = {"NUMBA_CACHE_DIR": str(self.folder / "cache"), "XDG_CACHE_HOME": str(self.folder / "user")}
        command = [sys.executable, "-B", "-c", "\n".join(map(textwrap.dedent, scripts))]
        environment = os.environ | cache | variables
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=300
        )
        return done.stdout, done.stderr

    def files(self):
        """The cache. A file that is written again has another inode."""
        return {path: path.stat().st_ino for path in self.folder.glob("cache/*/*")}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_code_is_kept_mended_and_renewed_when_a_callee_changes(project):
    assert project.run(ANSWER) == ("6.0\n", "")
    [path] = kept = project.files()
    assert project.run(ANSWER) == ("6.0\n", "")
    assert project.files() == kept

    path.write_bytes(path.read_bytes()[:-1])
    assert project.run(ANSWER) == ("6.0\n", "")
    assert project.files()[path] != kept[path]

    (project.package / "callee.py").write_text(CALLEE.format(5))
    assert project.run(ANSWER) == ("15.0\n", "")


def test_old_code_is_not_kept_under_the_name_of_a_source_that_replaced_it(project):
    upgrade = f"import widemargin.caller; open('widemargin/callee.py', 'w').write({CALLEE.format(5)!r})"
    assert project.run(upgrade, ANSWER) == ("6.0\n", "")
    assert project.run(ANSWER) == ("15.0\n", "")


def test_processors_and_signatures_that_race_in_one_folder_keep_their_own_code(project):
    script = "from widemargin.caller import second; print(second(1), second(1.5))"
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(
            lambda variables: project.run(script, **variables), [{}, {"NUMBA_CPU_NAME": "generic"}]
        )
        assert list(runs) == [("3 4.0\n", "")] * 2
    assert len(project.files()) == 4


@posix_only
def test_a_full_disk_costs_only_time(project):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))"
    assert project.run(no_room, ANSWER) == ("6.0\n", "")
    assert not project.files()


def test_ctrl_c_does_not_wait_for_llvm_and_leaves_all_usable(project):
    script = """
        is_caught = threading.Event()
        def act():
            if not is_caught.is_set():
                signal.raise_signal(signal.SIGINT)
                print(is_caught.wait(60))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            answer()
        except KeyboardInterrupt:
            is_caught.set()
        print(answer(), second(1), gc.isenabled())
    """
    assert project.run(INSIDE_LLVM, script) == ("True\n6.0 3 True\n", "")
    assert len(project.files()) == 2


def test_ctrl_c_ends_the_compilation_and_a_later_call_starts_it_again(project):
    script = """
        import signal, threading
        from numba.core import event
        from widemargin.caller import answer
        is_caught, compilations = threading.Event(), []
        class Interrupter(event.RecordingListener):
            def on_start(self, compilation):
                compilations.append(compilation.data["dispatcher"].__name__)
                if compilations == ["first", "scaled"]:
                    signal.raise_signal(signal.SIGINT)
                    is_caught.wait(60)
        event.register("numba:compile", Interrupter())
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            answer()
        except KeyboardInterrupt:
            is_caught.set()
        print(answer(), compilations.count("first"))
    """
    assert project.run(script) == ("6.0 2\n", "")


@posix_only
def test_a_child_forked_during_a_compilation_compiles_and_collects_garbage(project):
    script = """
        is_compiling, is_forking = threading.Event(), threading.Event()
        def act():
            is_compiling.set()
            is_forking.wait()
        os.register_at_fork(before=is_forking.set)
        threading.Thread(target=answer).start()
        is_compiling.wait()
        if not os.fork():
            signal.alarm(60)
            print(answer(), second(1), gc.isenabled(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert project.run(INSIDE_LLVM, script, PYTHONWARNINGS="ignore") == ("6.0 3 True\n", "")


def test_code_compiles_while_the_interpreter_shuts_down(project):
    script = "import atexit; from widemargin.caller import answer; atexit.register(lambda: print(answer()))"
    assert project.run(script) == ("6.0\n", "")


@pytest.mark.parametrize(
    "change",
    [
        "del appdirs.user_cache_dir",
        "del compiler.CompileResult._reduce",
        "del cpu.CPUTargetOptions.__bases__[0].no_cfunc_wrapper",
        "rename(codegen.CPUCodeLibrary, '_get_module_for_linking')",
    ],
    ids=["import", "cache", "option", "linking"],
)
def test_a_changed_numba_is_used_through_its_public_api(project, change):
    output, errors = project.run(
        PRIVATE_PARTS, change, ANSWER, "from widemargin.caller import second; print(second(1))"
    )
    assert output == "6.0\n3\n", errors
    [message] = errors.splitlines()
    assert "compiles without it" in message
    assert not project.files()


def test_switching_the_compiler_off_is_named_at_the_first_call(project):
    output, errors = project.run("import widemargin.caller; print('imported')", ANSWER, NUMBA_DISABLE_JIT="1")
    assert output == "imported\n"
    assert "NUMBA_DISABLE_JIT" in errors.splitlines()[-1]
