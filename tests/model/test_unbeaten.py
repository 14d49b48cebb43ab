"""Labels that are settled by one class's pairs are those of the whole vote."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, make_blobs

from widemargin import SVC
from widemargin.model import unbeaten
from widemargin.model.multiclass import UNDECIDED, vote_on_values

X, y = load_digits(return_X_y=True)
rng = np.random.default_rng(0)
# Blends of two digits are close calls, with ties and cycles among their votes.
Z = np.vstack([X[900:], X[:800] // 2 + X[rng.permutation(800)] // 2, 1e4 * X[:3], 0 * X[:1]])


@pytest.mark.parametrize(
    "arranged",
    [
        np.asarray,
        lambda A: np.tile(A, 2),
        lambda A: sparse.csr_array(np.kron(A, [1, 0]) * (A.repeat(2, 1) > 9)),
    ],
    ids=["dense", "on a grid", "sparse"],
)
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_labels_are_those_of_the_whole_vote_in_float64(monkeypatch, kernel, arranged):
    settled, original = [], unbeaten.Candidates.unbeaten

    def noted(*arguments):
        winners = original(*arguments)
        settled.append(np.mean(winners != UNDECIDED))
        return winners

    monkeypatch.setattr(unbeaten.Candidates, "unbeaten", noted)
    monkeypatch.setattr(unbeaten, "WORK_PER_CLASS", 0)
    monkeypatch.setattr(unbeaten, "MOST_SHARE", 1)
    model = SVC(kernel=kernel, C=10).fit(arranged(X[:900]), y[:900])
    expected = vote_on_values(model.model_.decision_values(arranged(Z)), 10)
    assert np.array_equal(model.predict(arranged(Z)), expected)
    assert 0.7 < settled[0] < 1


def test_rows_with_no_dense_column(monkeypatch):
    monkeypatch.setattr(unbeaten, "WORK_PER_CLASS", 0)
    monkeypatch.setattr(unbeaten, "MOST_SHARE", 1)
    rows = sparse.random(600, 400, 0.03, "csr", random_state=0)
    model = SVC(C=10).fit(rows[:300], np.arange(300) % 6)
    assert np.array_equal(model.predict(rows), vote_on_values(model.model_.decision_values(rows), 6))


def test_memory_does_not_grow_with_the_pairs(monkeypatch):
    monkeypatch.setattr(unbeaten, "WORK_PER_CLASS", 0)
    monkeypatch.setattr(unbeaten, "MOST_SHARE", 1)
    rows, labels = make_blobs(500, 4, centers=50, random_state=0)
    model, alike = SVC().fit(rows, labels), rows[:1].repeat(20_000, axis=0)
    model.predict(alike)
    tracemalloc.start()
    model.predict(alike)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(alike) * 1225 / 4
