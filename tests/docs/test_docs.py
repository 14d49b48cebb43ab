"""The manual's examples run: each page's ```python blocks in order, in one namespace, in an empty folder."""

import re
import sys
from pathlib import Path

import pytest

import widemargin

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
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


def test_the_reference_has_every_public_name():
    listed = re.findall(
        r"^::: widemargin\S*\.(\w+)$", (ROOT / "docs/reference.md").read_text("utf-8"), re.MULTILINE
    )
    assert set(listed) >= set(widemargin.__all__)
