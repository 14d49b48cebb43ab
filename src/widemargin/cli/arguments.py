"""The options of `widemargin` and its subcommands."""

import argparse
import sys
from typing import NoReturn

from widemargin.cli.console import complain

FORMATS = "a CSV, TSV, Excel, Parquet or LIBSVM file"
NAMED_SEPARATORS = {"tab": "\t", r"\t": "\t", "space": " "}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain("error", f"{message} (see {self.prog} --help)")
        sys.exit(2)


class Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(f"widemargin {version('widemargin')}")
        parser.exit()


def parser() -> Parser:
    purpose = "From a table to a tuned support vector machine and its predictions."
    top = Parser(prog="widemargin", description=purpose)
    top.add_argument("--version", action=Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str, *, model: bool = True, file: str = "") -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        if model:
            sub.add_argument("model", metavar="MODEL", help="a model file that fit wrote")
        if file:
            sub.add_argument("file", metavar="FILE", help=f"{file}: {FORMATS}")
        return sub

    purpose = "prepare a table's columns, tune a model and score it"
    fit = command("fit", purpose, model=False, file="the rows to learn from")
    _add_fit_options(fit)

    predict = command("predict", "write a prediction for each row, as CSV", file="the rows to predict")
    predict.add_argument("-o", "--output", metavar="OUT", help="the CSV file (default: standard output)")
    predict.add_argument("--probabilities", action="store_true", help="add each class's probability")
    predict.add_argument("--scores", action="store_true", help="add decision values, or novelty scores")
    predict.add_argument(
        "--interval", type=float, metavar="SHARE", help="add a range that holds this share of true values"
    )
    _add_columns(predict, "--keep", "copy these columns to the output")

    evaluate = command("evaluate", "score a model on labelled rows", file="rows that have the target")
    info = command("info", "describe a model")
    report = command("report", "write a page about a model and its errors", file="rows that have the target")
    report.add_argument("-o", "--output", metavar="PAGE", default="report.html", help="default: %(default)s")
    command("demo", "train on the handwritten digits that scikit-learn ships", model=False)

    for sub in (fit, evaluate, info):
        sub.add_argument("--json", action="store_true", help="print the summary as JSON")
    for sub in (fit, predict, evaluate, report):
        sub.add_argument(
            "--threshold", type=float, metavar="P", help="predict the positive class from this probability on"
        )
        sub.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda is an NVIDIA GPU")
        _add_reading_options(sub)
    return top


def _add_fit_options(fit: argparse.ArgumentParser) -> None:
    """An option whose `dest` is a parameter of `TableSVM` is passed to it; one left out keeps its default."""
    fit.add_argument("-t", "--target", metavar="COLUMN", help="the column to predict")
    fit.add_argument("-o", "--output", metavar="MODEL", help="the model file to write (default: write none)")
    tasks = ["auto", "classification", "regression", "novelty"]
    fit.add_argument("--task", choices=tasks, default="auto", help="default: tell from the target")
    fit.add_argument("-q", "--quiet", dest="verbose", action="store_false", help="show no progress")

    columns = fit.add_argument_group("columns (repeat an option, or separate names with commas)")
    _add_columns(columns, "--drop", "leave these out")
    _add_columns(columns, "--numbers", "use these as numbers, whatever they look like")
    _add_columns(columns, "--categories", "use these as categories, whatever they look like")

    add = fit.add_argument_group("rows", argument_default=argparse.SUPPRESS).add_argument
    add("--weight", metavar="COLUMN", help="each row's weight")
    add("--group", metavar="COLUMN", help="hold out whole subjects, which this column names")
    add("--time", metavar="COLUMN", help="hold out the latest rows, by this column")
    add("--split", choices=["auto", "random"], help="random holds out single rows, whatever the table has")

    add = fit.add_argument_group("model", argument_default=argparse.SUPPRESS).add_argument
    kernels = ["auto", "rbf", "linear", "poly", "laplacian", "sigmoid"]
    add("--kernel", choices=kernels, help="default: auto, which learns one")
    add("--loss", type=_loss, help="any of SVC's (default: logistic, or a hinge with a named kernel)")
    add("-C", "--C", type=float, help="the cost of an error (default: tune it)")
    add("--gamma", type=float, help="the inverse width of a named kernel, or of rbf (default: tune it)")
    add("--scoring", metavar="SCORE", help="what to tune for, such as roc_auc, log_loss, f1 or r2")
    add("--positive", metavar="CLASS", help="of two classes, the one to find (default: a rare one)")
    add("--nu", type=float, help="the share of rows to call novel (default: 0.05)")
    add("--class-weight", type=_weights, metavar="WEIGHTS", help="'balanced', or such as yes=5,no=1")
    add("--probability", "--probabilities", action="store_true", help="calibrate the logistic loss too")
    add("--max-vectors", type=int, metavar="N", help="fit the SVM on a sample of at most N rows")
    add("--max-time", type=float, metavar="SECONDS", help="a budget for all tuning and fitting")
    add("--jobs", dest="n_jobs", type=int, metavar="N", help="threads (default: all cores)")
    add("--seed", dest="random_state", type=int, metavar="SEED", help="for folds and samples (default: 0)")


def _add_reading_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("reading FILE (needed only where a message asks)").add_argument
    add("--separator", type=_separator, metavar="MARK", help="one character, 'tab' or 'space'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',': the decimal mark of 1,234")
    add("--dates", choices=["day-first", "month-first"], help="how to read 01/02/2024")
    add("--missing", action="append", default=[], metavar="TEXT", help="also means a missing value")
    add("--encoding", help="if not UTF-8, UTF-16 or Windows-1252")
    add("--header", type=_line, metavar="LINE", help="the line of the column names; 0 for none")
    add("--sheet", metavar="NAME", help="default: the largest that is not hidden")


def _add_columns(group: argparse._ActionsContainer, flag: str, purpose: str) -> None:
    group.add_argument(flag, action="append", default=[], metavar="COLUMNS", help=purpose)


def _loss(name: str) -> str:
    """`choices` would import Numba for every command, and for --help too."""
    from widemargin.problem.losses import LOSSES

    if name not in LOSSES:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(LOSSES)}, not {name!r}")
    return name


def _separator(text: str) -> str:
    mark = NAMED_SEPARATORS.get(text, text)
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one ASCII character, 'tab' or 'space'")
    return mark


def _line(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a line number")
    return int(text)


def _weights(text: str) -> str | dict[str, float]:
    try:
        pairs = (pair.rsplit("=", 1) for pair in text.split(","))
        return text if text == "balanced" else {label: float(weight) for label, weight in pairs}
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither 'balanced' nor like yes=5,no=1") from None
