"""Files of format 1 must load, and predict the same, in every later version. Never write them again.

They were fitted on generated rows. expected.json holds other such rows, and what each model made of them.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widemargin

FOLDER = Path(__file__).parents[1] / "model_files" / "format_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.wm")))
def test_the_file_predicts_as_it_did_when_written(name, tmp_path):
    case, model = EXPECTED[name], widemargin.load(FOLDER / f"{name}.wm")
    assert type(model).__name__ == case["class"]
    widemargin.save(model, tmp_path / "again")
    rows = pd.DataFrame(case["rows"]) if isinstance(case["rows"], dict) else np.array(case["rows"])
    for each in model, widemargin.load(tmp_path / "again"):
        for method, expected in case["outputs"].items():
            values = np.asarray(getattr(each, method)(rows))
            if values.dtype.kind == "f":
                np.testing.assert_allclose(values, expected, rtol=1e-9, atol=1e-9)
            else:
                assert values.tolist() == expected


def test_no_file_has_gone_missing():
    assert {path.stem for path in FOLDER.glob("*.wm")} == EXPECTED.keys()


def test_other_formats_cannot_hold_a_table_model(tmp_path):
    with pytest.raises(ValueError, match="cannot hold a table's column preparation"):
        widemargin.save(widemargin.load(FOLDER / "table.wm"), tmp_path / "model", format="libsvm")
