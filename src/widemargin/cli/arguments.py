"""The options of `widemargin` and its subcommands."""

import argparse
import sys
from typing import Any, NoReturn

from widemargin.cli.console import complain


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain("error", f"{message} (see {self.prog} --help)")
        sys.exit(2)


class Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version

        print(f"widemargin {version('widemargin')}")
        parser.exit()


def parser() -> Parser:
    top = Parser(
        prog="widemargin", description="From a table to a tuned support vector machine and its predictions."
    )
    top.add_argument("--version", action=Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    commands.add_parser("demo", help="train on the handwritten digits that scikit-learn ships")
    return top
