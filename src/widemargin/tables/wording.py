"""A model's summary, in words."""

from typing import Any

from widemargin.tables.frames import counted, listed, quoted

JsonObject = dict[str, Any]  # As `--json` prints it: a summary, or a part of one.

SCORE_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "weighted_accuracy": "weighted accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "r2": "R²",
    "mean_absolute_error": "mean absolute error",
    "root_mean_squared_error": "root mean squared error",
    "share_novel": "share of rows called novel",
}
BASELINES = {"classification": "always the commonest class", "regression": "always the mean"}
OF_THE_POSITIVE = ("precision", "recall", "f1", "average_precision")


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


def held_out_rows(result: JsonObject) -> str:
    """The rows of a held-out score."""
    rows, group, time = counted(result["rows"], "row"), result.get("group"), result.get("time")
    if group:
        rows += f" of new subjects (by {group!r}" + (f", the latest by {time!r})" if time else ")")
    elif time:
        rows = f"the latest {rows} (by {time!r})"
    how = f", in {result['folds']} folds" if result["folds"] > 1 else ""
    return f"{rows} that neither preparation nor tuning saw{how}"


def score_name(name: str, positive: str | None) -> str:
    return SCORE_NAMES[name] + (f" for {quoted(positive)}" if positive and name in OF_THE_POSITIVE else "")


def with_error(name: str, result: JsonObject) -> str:
    """A score ± its standard error. Models of release 0.1 have no errors."""
    value, error = result["scores"].get(name), result.get("errors", {}).get(name)
    if value is None or error is None:
        return score_figure(name, value)
    return f"{score_figure(name, value)} ± {score_figure(name, float(f'{error:.2g}'))}"


def _unseen_rows(result: JsonObject) -> str:
    return "new subjects" if result.get("group") else "later rows" if result.get("time") else "unseen rows"


def failure(summary: JsonObject) -> str | None:
    """What to say of a model that its held-out rows do not show to be of any use."""
    result = summary["held_out"]
    if result.get("beats_baseline") is None:
        result = summary.get("random_rows") or result
    if result.get("beats_baseline") is not False:
        return None
    name = "r2" if summary["task"] == "regression" else "roc_auc"
    guess = BASELINES[summary["task"]].removeprefix("always ")
    return (
        f"this model is no better than the baseline, which always predicts {guess}, as far as "
        f"{_unseen_rows(result)} can show: its {SCORE_NAMES[name]} is {with_error(name, result)}"
    )


def verdict(summary: JsonObject) -> str:
    """How good the model is, in plain words."""
    if text := failure(summary):
        return f"{text[0].upper()}{text[1:]}. Do not rely on it."
    result = summary["held_out"]
    own, trivial = result["scores"], result["baseline"]
    rows = _unseen_rows(result)
    if summary["task"] == "novelty":
        return f"The model calls {own['share_novel']:.1%} of {rows} novel."
    if result.get("beats_baseline", True) is None:
        return f"The {rows} that were held out all have the same target, so they cannot judge the model."
    if summary["task"] == "regression":
        error, worse = (figure(float(f"{each['mean_absolute_error']:.3g}")) for each in (own, trivial))
        explained = f" It explains {own['r2']:.0%} of the variance." if (own["r2"] or 0) > 0 else ""
        return f"On {rows}, the model is off by {error} on average, and the mean by {worse}.{explained}"
    if not summary.get("positive") or own["recall"] is None:
        return (
            f"On {rows}, the model is right {own['accuracy']:.1%} of the time, and always predicting the "
            f"commonest class is right {trivial['accuracy']:.1%} of the time."
        )
    positive = quoted(summary["positive"])
    share = trivial["average_precision"]  # Guessing has the class's share as its precision.
    return (
        f"On {rows}, the model finds {own['recall']:.0%} of those that are {positive}. When it says "
        f"{positive} it is right {own['precision']:.0%} of the time, and a guess would be {share:.0%}."
    )


def score_lines(
    task: str, result: JsonObject, positive: str | None, beside: JsonObject | None = None
) -> list[str]:
    """`beside` holds the scores on random rows."""
    rows = []
    for name in result["scores"]:
        others = [f"on random rows: {with_error(name, beside)}"] if beside else []
        if result["baseline"]:
            others.append(f"{BASELINES[task]}: {score_figure(name, result['baseline'][name])}")
        rows.append(
            (score_name(name, positive), with_error(name, result), f"({'; '.join(others)})" * bool(others))
        )
    names, figures = (max(len(row[k]) for row in rows) for k in (0, 1))
    return [f"  {name:<{names}}  {value:<{figures}}  {others}".rstrip() for name, value, others in rows]


def column_lines(columns: list[dict[str, str]], most: float) -> list[str]:
    shown = columns
    if len(columns) > most:  # Of many, show first those that had more than the usual treatment.
        shown = sorted(columns, key=lambda column: column["kind"] == "number")[: int(most)]
    width = min(max(len(column["name"]) for column in shown), 30)
    lines = [f"  {column['name']:<{width}}  {column['kind']:<8}  {column['note']}" for column in shown]
    if len(shown) < len(columns):
        lines.append(f"  and {len(columns) - len(shown):,} more, which `widemargin info` shows")
    return lines


def model_lines(summary: JsonObject) -> list[str]:
    tuning = summary["tuning"]
    tuned = ""
    if tuning and tuning["trials"]:
        tuned = f", chosen from {len(tuning['trials'])} tried on {counted(tuning['rows'], 'row')}"
    lines = [
        parameters(summary) + tuned,
        f"{counted(summary['support_vectors'], 'support vector')}, KKT gap {summary['gap']:.1e}",
    ]
    if (rows := summary.get("rows_fitted", summary["rows"])) < summary["rows"]:
        lines.append(f"fitted on a sample of {rows:,} rows that favours the hard ones (see `max_vectors`)")
    if (threshold := summary.get("threshold")) is not None:
        positive = quoted(summary["positive"])
        lines.append(f"predicts {positive} from a probability of {threshold:g} on (see `threshold`)")
    return lines


def summary_lines(summary: JsonObject, most_columns: float = float("inf")) -> list[str]:
    return [
        *([] if summary["held_out"].get("beats_baseline", True) else [verdict(summary), ""]),
        headline(summary),
        "",
        "Columns",
        *column_lines(summary["columns"], most_columns),
        "",
        "Model",
        *(f"  {line}" for line in model_lines(summary)),
        "",
        f"Scores on {held_out_rows(summary['held_out'])}",
        *score_lines(
            summary["task"], summary["held_out"], summary.get("positive"), summary.get("random_rows")
        ),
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
