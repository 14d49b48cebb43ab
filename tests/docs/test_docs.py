"""The manual's examples run: each page's ```python blocks in order, in one namespace, in an empty folder."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

import widemargin
from widemargin import kernels, plot
from widemargin.cli.main import main

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
REFERENCE = (ROOT / "docs/reference.md").read_text("utf-8")
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    try:
        for block in BLOCK.finditer(text):
            lines_before = "\n" * text.count("\n", 0, block.start(1))  # So that errors give the page's line.
            exec(compile(lines_before + block[1], str(page), "exec"), namespace)
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")


@pytest.mark.parametrize("page", ["README.md", "docs/tables.md"])
def test_the_table_commands_run_as_pasted(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"^widemargin (.*\.wm.*)", (ROOT / page).read_text("utf-8"), re.MULTILINE)
    assert {main(command.split()) for command in commands} == {0}
    assert widemargin.load("wine.wm").summary_["held_out"]["scores"]["accuracy"] > 0.95


def test_the_reference_is_up_to_date():
    written = runpy.run_path(ROOT / "docs/write_reference.py")["reference"]()
    assert written == REFERENCE, "Run python docs/write_reference.py."


def test_the_reference_has_every_public_name():
    public = {*widemargin.__all__} - {"kernels"}
    public |= {f"kernels.{name}" for name in kernels.__all__} | {f"plot.{name}" for name in plot.__all__}
    assert set(re.findall(r"^### (\S+)$", REFERENCE, re.MULTILINE)) >= public


def test_the_reference_describes_a_shared_parameter_once():
    assert REFERENCE.count("| `coef0` |") == 1
    assert all(f"| `{name}` |" in REFERENCE for name in widemargin.SVC().get_params())
