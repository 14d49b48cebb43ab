"""The theory page's links to code, and the script behind the manual's pictures."""

import re
import runpy
from functools import reduce
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

DOCS = Path(__file__).parents[2] / "docs"
THEORY = (DOCS / "theory.md").read_text(encoding="utf-8")
LINKS = sorted(set(re.findall(r"\[`([\w.]+)`\]\(\.\./src/([\w/]+)\.py\)", THEORY)))


def test_every_link_to_code_names_what_it_points_at():
    assert len(LINKS) > 25
    assert {path for _, path in LINKS} == set(re.findall(r"\(\.\./src/([^)]*)\.py\)", THEORY))


@pytest.mark.parametrize(("name", "path"), LINKS)
def test_a_formula_s_function_is_defined_in_the_linked_file(name, path):
    reduce(getattr, name.split("."), import_module(path.replace("/", ".")))
    source = (DOCS.parent / "src" / f"{path}.py").read_text(encoding="utf-8")
    assert re.search(rf"^((def|class) {name.partition('.')[0]}\b|{name} =)", source, re.MULTILINE)


def test_the_script_draws_the_pictures_that_the_pages_show():
    plt.switch_backend("agg")
    pictures = runpy.run_path(DOCS / "pictures" / "draw.py")["PICTURES"]
    for draw in pictures.values():
        draw()
        assert all(ax.has_data() for ax in plt.gcf().axes)
        plt.close()
    pages = "".join((DOCS / f"{page}.md").read_text("utf-8") for page in ("theory", "kernels", "inspection"))
    assert set(re.findall(r"\(pictures/([^)]+)\.png\)", pages)) == set(pictures)
