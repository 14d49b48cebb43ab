"""widemargin info"""

from argparse import Namespace
from typing import Any

from widemargin.cli.console import say, say_json
from widemargin.formats.native.file import load
from widemargin.tables.wording import summary_lines


def run(arguments: Namespace) -> None:
    model = load(arguments.model)
    facts = getattr(model, "summary_", None) or _bare_facts(model)
    if arguments.json:
        say_json(facts)
    elif hasattr(model, "summary_"):
        say(summary_lines(facts))
    else:
        say(f"{name.replace('_', ' '):<16} {value}" for name, value in facts.items())


def _bare_facts(model: Any) -> dict[str, Any]:
    """Of an estimator that was fitted on arrays."""
    svm = getattr(model, "best_estimator_", model)
    facts = {
        "estimator": " ".join(repr(svm).split()),
        "columns": getattr(svm, "n_features_in_", None),
        "classes": [str(label) for label in getattr(svm, "classes_", [])] or None,
        "support_vectors": int(svm.n_support_.sum()) if hasattr(svm, "n_support_") else None,
    }
    return {name: value for name, value in facts.items() if value is not None}
