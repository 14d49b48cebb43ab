"""widemargin fit, evaluate, report, info and demo. scikit-learn is slow to import, so it is loaded late."""

import json
import sys
import time
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import widemargin
from widemargin.cli.console import say, with_flags
from widemargin.cli.files import check_output, column_list, require_table_model, table_of
from widemargin.runtime.atomic import atomic_open
from widemargin.tables.evaluation import evaluation_of
from widemargin.tables.frames import counted, find_columns, listed, names_of
from widemargin.tables.wording import JsonObject, remark_lines, score_lines, summary_lines

MODEL_OPTIONS = ("task", "kernel", "loss", "C", "gamma", "nu", "class_weight", "probability", "max_time")


def fit(arguments: Namespace) -> None:
    check_output(arguments.output, arguments.file)
    with table_of(arguments) as table:
        table.unused = [*arguments.drop, *column_list(arguments.drop, [])]
        frame = table.read()
        names = names_of(frame)
        default = "label" if table.format == "libsvm" else None
        target = table.column(arguments.target) if arguments.target else default
        if target is None and arguments.task != "novelty":
            raise ValueError(f"which column is to be predicted? Give --target one of {listed(names)}")
        columns: dict[str, Any] = {
            kind: [table.column(name) for name in column_list(getattr(arguments, kind), names)]
            for kind in ("drop", "numbers", "categories")
        }
        for wanted in ([target] if target else [], *columns.values()):  # Find a wrong name early.
            find_columns(wanted, names)
        # The summary says when the solver stopped early.
        warnings.filterwarnings("ignore", "Solver terminated early|.* stopped short")
        model = widemargin.TableSVM(
            **{name: getattr(arguments, name) for name in (*MODEL_OPTIONS, "missing", "decimal", "dates")},
            **columns,
            n_jobs=arguments.jobs,
            device=arguments.device,
            random_state=arguments.seed,
            verbose=not arguments.quiet,
        )
        model._fit(frame, table.spelling, target, table.notes)
    if arguments.output:
        widemargin.save(model, arguments.output)
    saved = f"Saved as {arguments.output}" if arguments.output else "Not saved; -o MODEL would save it"
    _show(arguments, model.summary_, [*summary_lines(model.summary_), "", saved])


def evaluate(arguments: Namespace) -> None:
    model = _table_model(arguments)
    with table_of(arguments, model.preparation_) as table:
        frame = table.read()
        result = evaluation_of(model, frame, table.spelling, table.notes).result
    heading = f"Scores on {counted(result['rows'], 'row')} of {arguments.file}"
    _show(arguments, result, [heading, *score_lines(result["task"], result), *remark_lines(result)])


def report(arguments: Namespace) -> None:
    from widemargin.inspection.report import report_page

    check_output(arguments.output, arguments.file, arguments.model)
    model = _table_model(arguments)
    with table_of(arguments, model.preparation_) as table:
        frame = table.read()
        evaluation = evaluation_of(model, frame, table.spelling, table.notes)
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


def _table_model(arguments: Namespace) -> "widemargin.TableSVM":
    from widemargin.backends import backend_for

    backend_for(arguments.device)
    model = widemargin.load(arguments.model)
    require_table_model(arguments.model, type(model).__name__)
    model.device = model.estimator_.device = arguments.device
    return model


def _show(arguments: Namespace, facts: JsonObject, lines: list[str]) -> None:
    if arguments.json:
        print(json.dumps(facts, indent=2))
    else:
        say(lines)
