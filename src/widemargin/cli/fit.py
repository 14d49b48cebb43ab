"""widemargin fit"""

import warnings
from argparse import Namespace
from typing import Any

import widemargin
from widemargin.cli.console import say, say_json
from widemargin.cli.files import check_output, column_list, table_of
from widemargin.tables.frames import find_columns, listed, names_of
from widemargin.tables.wording import summary_lines

MODEL_OPTIONS = ("task", "kernel", "loss", "C", "gamma", "nu", "class_weight", "probability", "max_time")


def run(arguments: Namespace) -> None:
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
        for wanted in ([target] if target else [], *columns.values()):  # Before the slow imports.
            find_columns(wanted, names)
        warnings.filterwarnings(
            "ignore", "Solver terminated early|.* stopped short"
        )  # The summary tells of it.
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
    if arguments.json:
        say_json(model.summary_)
    else:
        saved = f"Saved as {arguments.output}" if arguments.output else "Not saved; -o MODEL would save it"
        say([*summary_lines(model.summary_), "", saved])
