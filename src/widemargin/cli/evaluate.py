"""widemargin evaluate"""

from argparse import Namespace

from widemargin.cli.console import say, say_json
from widemargin.cli.files import load_model, table_of
from widemargin.tables.evaluation import evaluate
from widemargin.tables.frames import counted
from widemargin.tables.wording import remark_lines, score_lines


def run(arguments: Namespace) -> None:
    model = load_model(arguments.model, arguments.device)
    with table_of(arguments, model.preparation_) as table:
        frame = table.read()
        result = evaluate(model, frame, table.spelling, table.notes).result
    if arguments.json:
        say_json(result)
    else:
        heading = f"Scores on {counted(result['rows'], 'row')} of {arguments.file}"
        say([heading, *score_lines(result["task"], result), *remark_lines(result)])
