"""How the files here were made, with the lowest versions of the dependencies. Never make them again.

python make.py CHECKOUT, with PYTHONPATH=CHECKOUT/src, where CHECKOUT holds commit 213cfd5.
"""

import json
import pickle
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import dask.array as da
import numpy as np
from cases_0_1 import CHECKPOINT_ROWS, CHECKPOINTS, MODEL_ROWS, MODELS, generated, outputs
from distributed import Client
from sklearn.base import clone
from widemargin.checkpoint import Checkpoint

import widemargin

HERE = Path(__file__).parent


def make_model(name, model, kind):
    X, y = generated(kind, MODEL_ROWS)
    model.fit(X, None if name == "table_novelty" else y)
    path = HERE / "models" / name
    if name.startswith("libsvm"):
        widemargin.save(model, path.with_suffix(".libsvm"), format="libsvm")
        model = widemargin.load(path.with_suffix(".libsvm"))
    if name not in ("svc_function", "svc_weighted"):  # A model file holds no code.
        widemargin.save(model, path.with_suffix(".wm"))
    path.with_suffix(".pickle").write_bytes(pickle.dumps(model))
    return outputs(model, kind)


def make_checkpoints(name, model, kind):
    X, y = generated(kind, CHECKPOINT_ROWS)
    X = da.from_array(X, 150) if name.startswith("dask") else X
    path = HERE / "checkpoints" / name
    model.set_params(cache_size=0.25)  # A problem that fits in the cache is solved with no snapshot.
    finished = clone(model).set_params(checkpoint=path.with_suffix(".finished")).fit(X, y)

    model.set_params(checkpoint=path.with_suffix(".under_way"), max_iter=int(0.9 * np.max(finished.n_iter_)))
    if name in ("svc_classes", "svc_sparse", "dask_weighted"):
        with warnings.catch_warnings(action="ignore"):
            model.fit(X, y)
    else:  # As if killed: the file holds a snapshot, and no result.
        with patch.object(Checkpoint, "record", side_effect=KeyboardInterrupt), suppress(KeyboardInterrupt):
            model.fit(X, y)
    return outputs(finished, kind)


def copy_examples(checkout):
    for page in checkout / "README.md", *checkout.glob("docs/*.md"):
        if blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL):
            (HERE / "examples" / f"{page.stem}.txt").write_text("\n".join(blocks), "utf-8")


def make_all(folder, make, cases):
    for name, case in cases.items():
        expected = {key: np.asarray(value).tolist() for key, value in make(name, *case).items()}
        (HERE / folder / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    for folder in "models", "checkpoints", "examples":
        (HERE / folder).mkdir()
    copy_examples(Path(sys.argv[1]))
    make_all("models", make_model, MODELS)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        make_all("checkpoints", make_checkpoints, CHECKPOINTS)
