"""The subcommands of `widemargin`. Numba and scikit-learn are slow to import, so they are loaded late."""

import errno
import json
import os
import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import widemargin
from widemargin.cli.console import complain, say, with_flags
from widemargin.formats.table.output import write_csv
from widemargin.formats.table.reader import Table
from widemargin.runtime.atomic import atomic_open
from widemargin.tables.evaluation import Evaluation
from widemargin.tables.frames import column_list, counted, find_columns, listed, names_of
from widemargin.tables.preparation import Preparation
from widemargin.tables.wording import JsonObject, remark_lines, score_lines, summary_lines, unseen_notes

READING_OPTIONS = ("separator", "encoding", "sheet", "header", "decimal", "dates", "missing")
ROLES = ("weight", "group", "time")  # Options that name one column.
MOST_COLUMNS_SHOWN = 40


def fit(arguments: Namespace) -> None:
    _check_output(arguments.output, arguments.file)
    with _table_of(arguments) as table:
        table.unused = [*arguments.drop, *column_list(arguments.drop, [])]
        frame = table.read()
        names = names_of(frame)
        default = "label" if table.format == "libsvm" else None
        target = table.column(arguments.target) if arguments.target else default
        if target is None and arguments.task != "novelty":
            raise ValueError(f"which column is to be predicted? Give --target one of {listed(names)}")
        columns = {
            kind: [table.column(name) for name in column_list(getattr(arguments, kind), names)]
            for kind in ("drop", "numbers", "categories")
        }
        single = {role: table.column(name) for role in ROLES if (name := getattr(arguments, role, None))}
        for wanted in (
            [target] if target else [],
            single.values(),
            *columns.values(),
        ):  # Find a wrong name early.
            find_columns(wanted, names)
        # The summary says when the solver stopped early.
        warnings.filterwarnings("ignore", "Solver terminated early|.* stopped short")
        model = widemargin.TableSVM()
        options = {name: value for name, value in vars(arguments).items() if name in model.get_params()}
        model.set_params(**options | columns | single)
        model._fit(model._study(frame, table.spelling, target), table.notes)
    if arguments.output:
        widemargin.save(model, arguments.output)
    saved = f"Saved as {arguments.output}" if arguments.output else "Not saved; -o MODEL would save it"
    _show(arguments, model.summary_, [*summary_lines(model.summary_, MOST_COLUMNS_SHOWN), "", saved])


def predict(arguments: Namespace) -> None:
    from widemargin.cli.predictions import Predictor
    from widemargin.formats.native.file import read_stored

    _check_output(arguments.output, arguments.file, arguments.model)
    stored = read_stored(arguments.model)
    _require_table_model(arguments.model, stored.kind)
    predictor = Predictor(stored, arguments)
    output = atomic_open(arguments.output) if arguments.output else nullcontext(sys.stdout.buffer)
    with _table_of(arguments, predictor.preparation) as table, output as file:
        for position, frame in enumerate(predictor.frames(table)):
            write_csv(frame, file, header=position == 0)
    for note in table.notes + unseen_notes(table.spelling.unseen):
        complain("note", note)


def evaluate(arguments: Namespace) -> None:
    model = _table_model(arguments)
    with _table_of(arguments, model.preparation_) as table:
        frame = table.read()
        result = Evaluation(model, frame, table.spelling, table.notes).result
    heading = f"Scores on {counted(result['rows'], 'row')} of {arguments.file}"
    _show(
        arguments,
        result,
        [heading, *score_lines(result["task"], result, result["positive"]), *remark_lines(result)],
    )


def report(arguments: Namespace) -> None:
    from widemargin.inspection.report.page import report_page

    _check_output(arguments.output, arguments.file, arguments.model)
    model = _table_model(arguments)
    with _table_of(arguments, model.preparation_) as table:
        frame = table.read()
        evaluation = Evaluation(model, frame, table.spelling, table.notes)
        page = report_page(model, evaluation, Path(arguments.file).name, with_flags)
    with atomic_open(arguments.output) as file:
        file.write(page.encode(errors="replace"))
    say([f"Wrote {arguments.output}", *remark_lines(evaluation.result)])


def info(arguments: Namespace) -> None:
    model = widemargin.load(arguments.model)
    if hasattr(model, "summary_"):
        _show(arguments, model.summary_, summary_lines(model.summary_))
        return
    svm = getattr(model, "best_estimator_", model)  # It was fitted on arrays.
    facts = {
        "estimator": " ".join(repr(svm).split()),
        "columns": getattr(svm, "n_features_in_", None),
        "classes": [str(label) for label in getattr(svm, "classes_", [])] or None,
        "support_vectors": int(svm.n_support_.sum()) if hasattr(svm, "n_support_") else None,
    }
    facts = {name: value for name, value in facts.items() if value is not None}
    _show(arguments, facts, [f"{name.replace('_', ' '):<16} {value}" for name, value in facts.items()])


def demo(arguments: Namespace) -> None:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0, stratify=y)
    print(f"Handwritten digits (UCI): {len(X_train):,} images to learn from, {len(X_test)} to test")
    print("Getting ready (the first run after installing compiles the solver) ...", file=sys.stderr)
    widemargin.SVC(C=10).fit(X_train, y_train)

    start = time.perf_counter()
    model = widemargin.SVC(C=10).fit(X_train, y_train)
    seconds = time.perf_counter() - start
    print(f"accuracy         {model.score(X_test, y_test):.1%}")
    print(f"support vectors  {len(model.support_)}")
    print(f"KKT gap          {model.convergence_.gap:.2e} (tol = {model.tol:g})")
    print(f"time to fit      {seconds:.3f} s")


@contextmanager
def _table_of(arguments: Namespace, trained: Preparation | None = None) -> Iterator[Table]:
    """The FILE argument. Errors within the block begin with its name, and end with what was guessed."""
    options = {name: getattr(arguments, name) for name in READING_OPTIONS}
    table = Table(arguments.file, trained=trained, **options)
    try:
        yield table
    except ValueError as error:
        guesses = "".join(f". Note: {guess}" for guess in table.heading.guesses)
        raise ValueError(f"{arguments.file}: {error}{guesses}") from error


def _require_table_model(path: str, kind: str) -> None:
    if kind != "TableSVM":
        remedy = "`widemargin fit` makes a model that does"
        raise ValueError(f"{path} holds a bare {kind}, which knows no columns; {remedy}")


def _check_output(output: str | None, *inputs: str) -> None:
    """Refuse before the work, not after it, an output that cannot be written or would replace an input."""
    if output is None:
        return
    path = Path(output)
    if path.is_dir() or not path.parent.is_dir():
        code = errno.EISDIR if path.is_dir() else errno.ENOENT
        raise OSError(code, os.strerror(code), output)
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), output)
    if path.is_file() and any(os.path.exists(each) and path.samefile(each) for each in inputs):
        raise ValueError(f"{output} is also an input, and would be lost; choose another name for the output")


def _table_model(arguments: Namespace) -> "widemargin.TableSVM":
    from widemargin.backends import backend_for

    backend_for(arguments.device)
    model = widemargin.load(arguments.model)
    _require_table_model(arguments.model, type(model).__name__)
    model.device = model.estimator_.device = arguments.device
    if arguments.threshold is not None:
        model.threshold = arguments.threshold
    return model


def _show(arguments: Namespace, facts: JsonObject, lines: list[str]) -> None:
    if arguments.json:
        print(json.dumps(facts, indent=2))
    else:
        say(lines)
