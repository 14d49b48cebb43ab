"""widemargin predict. It does without scikit-learn, whose import takes as long as a million rows do."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import polars as pl

from widemargin.cli.console import complain
from widemargin.cli.files import check_output, column_list, read_model, table_of
from widemargin.formats.atomic import atomic_open
from widemargin.formats.model_values import Stored
from widemargin.formats.table import Table
from widemargin.formats.table_output import write_csv
from widemargin.runtime.threads import thread_count
from widemargin.tables.frames import find_columns, names_of
from widemargin.tables.target import Target


def run(arguments: Namespace) -> None:
    check_output(arguments.output, arguments.file, arguments.model)
    stored = read_model(arguments.model)
    if arguments.probabilities and not stored.attributes["summary_"]["probabilities"]:
        raise ValueError(f"{arguments.model} has no probabilities; fit a classifier with --probability")
    output = atomic_open(arguments.output) if arguments.output else nullcontext(sys.stdout.buffer)
    with table_of(arguments, stored.attributes["preparation_"]) as table, output as file:
        for position, frame in enumerate(_results(stored, table, arguments)):
            write_csv(frame, file, header=position == 0)
    for note in table.notes:
        complain("note", note)


def _results(stored: Stored, table: Table, arguments: Namespace) -> Iterator[pl.DataFrame]:
    preparation, svm = stored.attributes["preparation_"], stored.attributes["estimator_"].attributes
    for batch in table.batches():
        kept = dict.fromkeys(find_columns(column_list(arguments.keep, names_of(batch)), names_of(batch)))
        matrices = preparation.matrices(batch, table.spelling)
        result = pl.concat(_predict(svm, preparation.target, X, arguments.probabilities) for X in matrices)
        copies = [batch[name].alias(f"{name} (input)" if name in result.columns else name) for name in kept]
        yield pl.DataFrame([*copies, *result])


def _predict(svm: dict[str, Any], target: Target | None, X: Any, with_probabilities: bool) -> pl.DataFrame:
    model, threads = svm["model_"], thread_count(None)
    if target is None:
        return pl.DataFrame({"prediction": pl.Series(["normal", "novel"])[model.winners(X, threads)]})
    if not target.classes:
        return pl.DataFrame({"prediction": target.decode(model.decision_values(X, threads)[:, 0])})
    columns = {}
    if with_probabilities or svm["is_calibrated_"]:
        from widemargin.calibration import probabilities

        chances = probabilities(model, svm["sigmoids_"], X, threads)
    if with_probabilities:
        columns = {f"probability_{label}": chances[:, code] for code, label in enumerate(target.texts)}
    winners = chances.argmax(axis=1) if svm["is_calibrated_"] else model.winners(X, threads)
    return pl.DataFrame({"prediction": pl.Series(target.texts)[winners], **columns})
