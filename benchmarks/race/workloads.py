"""What is raced: bundled and generated sets, and public ones if a folder holds them."""

import gzip
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist.
MOST_TEST_ROWS = 20_000


class Workload(NamedTuple):
    data: str
    estimator: str
    parameters: dict
    scaler: Callable | None = StandardScaler
    rows: int | None = None
    above: float | None = None  # Makes two classes: the labels above this, and the rest.


def pixels():
    return FunctionTransformer(lambda X: X / 255)


def embedding():
    """Word counts become 384 dense columns of unit length."""
    return make_pipeline(TfidfTransformer(), TruncatedSVD(384, n_iter=1, random_state=0), Normalizer())


def documents(rows=12_000, words=30_000, topics=8):
    """Word counts with Zipf's law, in which each topic favours words of its own."""
    rng = np.random.default_rng(0)
    y, ranks = np.arange(rows) % topics, (words ** rng.random((rows, 120))).astype(int) - 1
    is_topical = rng.random(ranks.shape) < 0.06
    columns = np.where(is_topical, (ranks + 1000 * (1 + y[:, None])) % words, ranks).ravel()
    owners = np.repeat(np.arange(rows), 120)
    return sparse.csr_matrix((np.ones(len(columns)), (owners, columns)), (rows, words)), y


def classes(rows, columns, count=2):
    informative = min(columns // 2, 20)
    return datasets.make_classification(
        rows, columns, n_informative=informative, n_classes=count, flip_y=0.03, random_state=0
    )


MAKERS = {
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "narrow": lambda: classes(40_000, 12),
    "wide": lambda: classes(10_000, 400),
    "twenty": lambda: classes(15_000, 30, 20),
    "documents": documents,
    "friedman": lambda: datasets.make_friedman1(15_000, noise=1, random_state=0),
}
BUILT_IN = {
    "digits": Workload("digits", "SVC", {"C": 10}),
    "generated narrow": Workload("narrow", "SVC", {"C": 10}),
    "generated wide": Workload("wide", "SVC", {"C": 3}),
    "generated 20 classes": Workload("twenty", "SVC", {"C": 3}),
    "generated text": Workload("documents", "SVC", {"C": 10, "gamma": 1}, TfidfTransformer),
    "generated SVR": Workload("friedman", "SVR", {"C": 10}),
}
PUBLIC = {
    "adult": Workload("a9a", "SVC", {"C": 1, "gamma": 0.05}, None),
    "adult, linear": Workload("a9a", "SVC", {"kernel": "linear", "C": 0.05}, None),
    "web": Workload("w8a", "SVC", {"C": 5, "gamma": 0.05}, None),
    "ijcnn": Workload("ijcnn1", "SVC", {"C": 32, "gamma": 2}, None),
    "ijcnn, one-class": Workload("ijcnn1", "OneClassSVM", {"nu": 0.1, "gamma": 0.5}, None),
    "magic": Workload("magic", "SVC", {"C": 10, "gamma": 0.1}),
    "magic, C = 1000": Workload("magic", "SVC", {"C": 1000, "gamma": 0.1}),
    "magic, ν-SVC": Workload("magic", "NuSVC", {"nu": 0.35, "gamma": 0.1}),
    "magic, 500 rows": Workload("magic", "SVC", {"C": 1, "gamma": 0.1}, rows=500),
    "skin": Workload("skin", "SVC", {"C": 1, "gamma": 0.33}),
    "letter": Workload("letter", "SVC", {"C": 10, "gamma": 0.0625}),
    "usps, polynomial": Workload("usps", "SVC", {"kernel": "poly", "coef0": 1, "C": 10}, None),
    "fashion": Workload("fashion", "SVC", {"C": 10}, pixels, 20_000),
    "fashion, 2 classes": Workload("fashion", "SVC", {"C": 100, "gamma": 0.04}, pixels, 20_000, above=3),
    "sector": Workload("sector", "SVC", {"C": 10, "gamma": 0.5}, TfidfTransformer),
    "embeddings": Workload("sector", "SVC", {"C": 10}, embedding),
    "embeddings, SVR": Workload("sector", "SVR", {"C": 3, "epsilon": 0.05}, embedding),
    "flights": Workload("flights", "SVC", {"C": 4, "gamma": 0.125}, rows=80_000),
    "housing, SVR": Workload("cadata", "SVR", {"C": 10, "gamma": 0.125}),
    "housing, C = 100": Workload("cadata", "SVR", {"C": 100, "gamma": 0.5, "epsilon": 0.05}, rows=8000),
    "cpu, ν-SVR": Workload("cpusmall", "NuSVR", {"C": 10, "gamma": 0.1}),
}


def available(folder):
    def is_at_hand(name):
        return (
            FASHION.exists()
            if name == "fashion"
            else any((folder / f"{name}{end}").exists() for end in ("", ".npz"))
        )

    return BUILT_IN | {name: each for name, each in PUBLIC.items() if folder and is_at_hand(each.data)}


def unzipped(name):
    return gzip.decompress((FASHION / name).read_bytes())


def read(name, folder):
    """Rows, targets, and how many at the front are the customary training part."""
    if name in MAKERS:
        return *MAKERS[name](), None
    if name == "fashion":
        X, y = (
            np.concatenate(
                [
                    np.frombuffer(unzipped(f"{part}-{kind}-ubyte.gz"), "u1", offset=skip)
                    for part in ("train", "t10k")
                ]
            )
            for kind, skip in (("images-idx3", 16), ("labels-idx1", 8))
        )
        return X.reshape(len(y), -1), y, 60_000
    if (folder / name).exists():
        X, y = datasets.load_svmlight_file(folder / name)
        return X.toarray() if X.nnz > 0.3 * np.prod(X.shape) else X, y, None
    file = np.load(folder / f"{name}.npz")
    X = (
        file["X"]
        if "X" in file
        else sparse.csr_matrix((file["data"], file["indices"], file["indptr"]), file["shape"])
    )
    return X, file["y"], int(file["n_train"]) if "n_train" in file and file["n_train"] < X.shape[0] else None


def load(workload, folder):
    """Shuffled training rows, their targets, and test rows."""
    X, y, customary = read(workload.data, folder)
    y = y if workload.above is None else np.where(y > workload.above, 1, -1)
    order = np.random.default_rng(1).permutation(len(y))
    is_training = order < customary if customary else np.arange(len(y)) < 0.8 * len(y)
    train, test = order[is_training][: workload.rows], order[~is_training][:MOST_TEST_ROWS]
    X, X_test, y = X[train].astype(float), X[test].astype(float), y[train]
    if workload.scaler:
        scaler = workload.scaler().fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    return X, (y - y.mean()) / y.std() if workload.estimator.endswith("SVR") else y, X_test
