"""widemargin report"""

from argparse import Namespace
from pathlib import Path

from widemargin.cli.console import say, with_flags
from widemargin.cli.files import check_output, load_model, table_of
from widemargin.inspection.report import report_page
from widemargin.runtime.atomic import atomic_open
from widemargin.tables.evaluation import evaluate
from widemargin.tables.wording import remark_lines


def run(arguments: Namespace) -> None:
    check_output(arguments.output, arguments.file, arguments.model)
    model = load_model(arguments.model, arguments.device)
    with table_of(arguments, model.preparation_) as table:
        frame = table.read()
        evaluation = evaluate(model, frame, table.spelling, table.notes)
        page = report_page(model, evaluation, Path(arguments.file).name, with_flags)
    with atomic_open(arguments.output) as file:
        file.write(page.encode(errors="replace"))
    say([f"Wrote {arguments.output}", *remark_lines(evaluation.result)])
