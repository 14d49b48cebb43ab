"""A model's summary, in words."""

from typing import Any

from widemargin.tables.frames import counted, listed, quoted

JsonObject = dict[str, Any]  # As `--json` prints it: a summary, or a part of one.

SCORE_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "weighted_accuracy": "weighted accuracy",
    "r2": "R²",
    "mean_absolute_error": "mean absolute error",
    "root_mean_squared_error": "root mean squared error",
    "share_novel": "share of rows called novel",
}
BASELINES = {"classification": "always the commonest class", "regression": "always the mean"}
MOST_COLUMNS_SHOWN = 40


def figure(value: object) -> str:
    if not isinstance(value, float):
        return "undefined" if value is None else str(value)
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def score_figure(name: str, value: float | None) -> str:
    return figure(value) if value is None or name.endswith("error") else f"{round(value, 3) + 0:.3f}"


def headline(summary: JsonObject) -> str:
    rows = counted(summary["rows"], "row")
    if summary["task"] == "novelty":
        return f"Novelty detection, learnt from {rows}"
    if summary["task"] == "regression":
        return f"Regression of {summary['target']!r}, learnt from {rows}"
    classes = f"{len(summary['classes'])} classes ({listed(summary['classes'], most=5)})"
    return f"Classification of {summary['target']!r} into {classes}, learnt from {rows}"


def parameters(summary: JsonObject) -> str:
    return ", ".join(f"{name} = {figure(value)}" for name, value in summary["parameters"].items())


def held_out_rows(summary: JsonObject) -> str:
    held_out = summary["held_out"]
    how = f", in {held_out['folds']} folds" if held_out["folds"] > 1 else ""
    return f"{counted(held_out['rows'], 'row')} that neither preparation nor tuning saw{how}"


def score_lines(task: str, result: JsonObject) -> list[str]:
    width = max(len(SCORE_NAMES[name]) for name in result["scores"])
    lines = []
    for name, value in result["scores"].items():
        line = f"  {SCORE_NAMES[name]:<{width}}  {score_figure(name, value)}"
        if result["baseline"]:
            line += f"  ({BASELINES[task]}: {score_figure(name, result['baseline'][name])})"
        lines.append(line)
    return lines


def column_lines(columns: list[dict[str, str]]) -> list[str]:
    shown = columns
    if len(columns) > MOST_COLUMNS_SHOWN:  # Of many, show first those that had more than the usual treatment.
        shown = sorted(columns, key=lambda column: column["kind"] == "number")[:MOST_COLUMNS_SHOWN]
    width = min(max(len(column["name"]) for column in shown), 30)
    lines = [f"  {column['name']:<{width}}  {column['kind']:<8}  {column['note']}" for column in shown]
    return lines + [f"  and {len(columns) - len(shown):,} more"] * (len(shown) < len(columns))


def summary_lines(summary: JsonObject) -> list[str]:
    tuning = summary["tuning"]
    tuned = ""
    if tuning and tuning["trials"]:
        tuned = f", chosen from {len(tuning['trials'])} tried on {counted(tuning['rows'], 'row')}"
    return [
        headline(summary),
        "",
        "Columns",
        *column_lines(summary["columns"]),
        "",
        "Model",
        f"  {parameters(summary)}{tuned}",
        f"  {counted(summary['support_vectors'], 'support vector')}, KKT gap {summary['gap']:.1e}",
        "",
        f"Scores on {held_out_rows(summary)}",
        *score_lines(summary["task"], summary["held_out"]),
        *remark_lines(summary),
    ]


def remark_lines(result: JsonObject) -> list[str]:
    lines = [f"Note: {note}" for note in result["notes"]]
    lines += [f"Warning: {text}" for text in result["warnings"]]
    return ["", *lines] if lines else []


def unseen_notes(unseen: dict[str, object]) -> list[str]:
    return [
        f"{name!r} has categories that training did not see, such as {quoted(first)}; they match none it did"
        for name, first in unseen.items()
    ]
