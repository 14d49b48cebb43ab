"""A table's predictions, made without scikit-learn, whose import takes as long as a million rows do."""

from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

from widemargin.formats.native.checks import Attributes
from widemargin.formats.native.values import Stored
from widemargin.formats.table.reader import Table
from widemargin.gram.matrix import Matrix
from widemargin.runtime.threads import thread_count
from widemargin.tables.frames import column_list, find_columns, names_of
from widemargin.tables.target import Target

T = TypeVar("T")


def predictions(stored: Stored, table: Table, arguments: Namespace) -> Iterator[pl.DataFrame]:
    preparation = stored.attributes["preparation_"]
    svm = stored.attributes["estimator_"].attributes
    if arguments.device != "cpu":
        from widemargin.backends import backend_for, predictor

        backend_for(arguments.device)
        svm["model_"] = predictor(svm["model_"], arguments.device)

    def prepared() -> Iterator[tuple[list[pl.Series], Matrix]]:
        for batch in _prefetched(table.batches(verbatim=bool(arguments.keep))):
            kept = dict.fromkeys(find_columns(column_list(arguments.keep, names_of(batch)), names_of(batch)))
            for piece in preparation.pieces(batch):
                yield [piece[name] for name in kept], preparation.matrix(piece, table.spelling)

    for kept, X in _prefetched(prepared()):
        result = _predict(svm, preparation.target, X, arguments.probabilities)
        copies = [cells.alias(cells.name + " (input)" * (cells.name in result.columns)) for cells in kept]
        yield pl.DataFrame([*copies, *result])


def _prefetched(items: Iterator[T]) -> Iterator[T]:
    """Make each item in another thread, while the one before it is being used."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def _predict(svm: Attributes, target: Target | None, X: Matrix, with_probabilities: bool) -> pl.DataFrame:
    model = svm["model_"]
    threads = thread_count(None)
    if target is None:
        return pl.DataFrame({"prediction": pl.Series(["normal", "novel"])[model.winners(X, threads)]})
    if not target.classes:
        return pl.DataFrame({"prediction": target.decode(model.decision_values(X, threads)[:, 0])})
    columns = {}
    if with_probabilities or svm["is_calibrated_"]:
        from widemargin.model.probabilities import Odds

        probabilities = Odds.of(svm).probabilities(model, X, threads)
    if with_probabilities:
        columns = {f"probability_{label}": probabilities[:, code] for code, label in enumerate(target.texts)}
    winners = Odds.of(svm).labels(probabilities) if svm["is_calibrated_"] else model.winners(X, threads)
    return pl.DataFrame({"prediction": pl.Series(target.texts)[winners], **columns})
