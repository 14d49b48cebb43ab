"""One self-contained page about a table model and how it does on some rows."""

from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from widemargin.inspection import report_charts as charts
from widemargin.inspection import report_findings as findings
from widemargin.inspection.margins import INSIDE, MISCLASSIFIED, OUTSIDE, roles_of
from widemargin.tables import wording
from widemargin.tables.estimator import TableSVM
from widemargin.tables.evaluation import Evaluation
from widemargin.tables.frames import LINE, find_columns, names_of
from widemargin.tables.target import Target

MOST_ROWS_SHUFFLED = 3000
MOST_DOTS = 2000
MOST_CLASSES_SHOWN = 30
DOUBTFUL_ROWS = 15
COLUMNS_BESIDE = 4

ROLES = ["outside the margin", "on the margin", "inside the margin", "misclassified"]


def report_page(
    model: TableSVM, evaluation: Evaluation, source: str, reword: Callable[[str], str] = str
) -> str:
    """The page's HTML. It has no script and loads nothing; the template escapes every value."""
    preparation, summary, rng = model.preparation_, model.summary_, np.random.default_rng(0)
    rows = np.sort(rng.permutation(len(evaluation.truth))[:MOST_ROWS_SHUFFLED])
    target = preparation.target
    if target is None:
        sections = _novelty(model, evaluation)
    elif target.classes:
        sections = _classification(model, target, evaluation)
    else:
        sections = _regression(model, target, evaluation, rng)

    importances = {}
    if not preparation.is_sparse:
        X = preparation.matrix(evaluation.frame[rows], evaluation.spelling)
        importances = findings.importances(model, X, rng)
    tuning = summary["tuning"]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"figure": wording.figure, "reword": reword, "count": "{:,}".format}
    template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    return template.render(
        sections,
        source=source,
        summary=summary,
        result=evaluation.result,
        wording=wording,
        place=evaluation.spelling.place,
        importances=list(importances.items()),
        heat_map=tuning and tuning["trials"] and charts.heat_map(tuning["trials"], summary["parameters"]),
        doubtful=_doubtful_rows(evaluation, sections["doubts"], list(importances)[:COLUMNS_BESIDE]),
        box=charts,
    )


def _each_row(model: TableSVM, evaluation: Evaluation, compute: Callable, *beside: np.ndarray) -> np.ndarray:
    """`compute(X, *beside)`, a bounded number of rows at a time."""
    results, start = [], 0
    for X in model.preparation_.matrices(evaluation.frame, evaluation.spelling):
        some, start = slice(start, start + X.shape[0]), start + X.shape[0]
        results.append(compute(X, *(values[some] for values in beside)))
    return np.concatenate(results)


def _classification(model: TableSVM, target: Target, evaluation: Evaluation) -> dict[str, Any]:
    estimator, labels = model.estimator_, np.array(target.texts, dtype=object)
    truth, predicted = evaluation.truth.astype(np.intp), evaluation.predicted
    known, each = truth >= 0, np.arange(len(truth))
    least_margins = partial(findings.least_margins, estimator)
    margins = _each_row(model, evaluation, least_margins, np.maximum(truth, 0))
    roles = roles_of(margins, margins < 0, estimator.tol)[known]

    counts = np.zeros((len(labels), len(labels)), int)
    np.add.at(counts, (truth[known], predicted[known]), 1)
    errors = counts - np.diag(counts.diagonal())
    shown = np.sort(np.argsort(-(errors.sum(0) + errors.sum(1)), kind="stable")[:MOST_CLASSES_SHOWN])
    sections: dict[str, Any] = {
        "confusion": {
            "labels": labels[shown].tolist(),
            "rows": [(labels[k], counts[k, shown].tolist(), int(counts[k].sum())) for k in shown],
        },
        "margins": charts.histogram(margins[known], roles, [0, 1]),
        "roles": _role_counts(ROLES, roles),
    }
    if hasattr(estimator, "predict_proba"):
        probabilities = _each_row(model, evaluation, estimator.predict_proba)
        about = np.ones_like(truth) if len(labels) == 2 else predicted
        bins = findings.reliability(probabilities[each, about], truth == about, np.linspace(0, 1, 11))
        sections["calibration"] = charts.diagonal_plot(bins, np.array([0.0, 1.0]))
    else:
        edges = np.array([0, 0.25, 0.5, 0.75, 1, 1.5, np.inf])
        firmness = _each_row(model, evaluation, least_margins, predicted)
        sections["reliability"] = findings.reliability(firmness, truth == predicted, edges)

    worst = _lowest(margins, known & (truth != predicted))
    shown_columns = {
        "labelled": labels[truth[worst]],
        "predicted": labels[predicted[worst]],
        "margin": margins[worst],
    }
    return sections | {"doubts": (worst, shown_columns)}


def _regression(
    model: TableSVM, target: Target, evaluation: Evaluation, rng: np.random.Generator
) -> dict[str, Any]:
    truth, predicted = evaluation.truth, evaluation.predicted
    residuals, tube = truth - predicted, model.estimator_.epsilon * target.scale
    beyond = (np.abs(residuals) - tube) / target.scale
    roles = roles_of(
        1 - beyond, np.zeros(len(truth), bool), model.estimator_.tol
    )  # The tube's edge is the margin.
    dots = rng.permutation(len(truth))[:MOST_DOTS]
    worst = _lowest(-beyond, roles == INSIDE)
    bins = findings.reliability(predicted, truth, np.quantile(predicted, np.linspace(0, 1, 11)))
    return {
        "residuals": charts.residual_plot(predicted[dots], residuals[dots]),
        "tube": tube,
        "margins": charts.histogram(residuals, roles, [-tube, tube]),
        "roles": _role_counts(["inside the tube", "on its edge", "outside the tube"], roles),
        "calibration": charts.diagonal_plot(bins, np.array([])),
        "doubts": (
            worst,
            {"given": truth[worst], "predicted": predicted[worst], "residual": residuals[worst]},
        ),
    }


def _novelty(model: TableSVM, evaluation: Evaluation) -> dict[str, Any]:
    values = _each_row(model, evaluation, model.estimator_.decision_function)
    roles = np.where(evaluation.predicted < 0, MISCLASSIFIED, OUTSIDE)
    worst = _lowest(values, roles == MISCLASSIFIED)
    return {
        "margins": charts.histogram(values, roles, [0]),
        "roles": _role_counts(["normal", None, None, "novel"], roles),
        "doubts": (worst, {"decision value": values[worst]}),
    }


def _role_counts(names: list[Any], roles: np.ndarray) -> list[tuple[int, str, int]]:
    return [(role, name, int(np.sum(roles == role))) for role, name in enumerate(names) if name]


def _lowest(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(among)
    return rows[np.argsort(values[rows], kind="stable")[:DOUBTFUL_ROWS]]


def _doubtful_rows(
    evaluation: Evaluation, doubts: tuple[np.ndarray, dict[str, np.ndarray]], beside: list[str]
) -> dict[str, Any]:
    rows, verdicts = doubts
    frame = evaluation.frame[rows]
    names = find_columns(beside, names_of(frame))
    columns = [frame[LINE].to_list(), *(values.tolist() for values in verdicts.values())]
    columns += [["" if cell is None else cell for cell in frame[name]] for name in names]
    return {"names": [evaluation.spelling.place, *verdicts, *names], "rows": list(zip(*columns, strict=True))}
