"""One self-contained page about a table model and how it does on some rows."""

from collections.abc import Callable
from functools import partial
from importlib.resources import files

import jinja2
import numpy as np

from widemargin.estimators.classifiers import BaseSVC
from widemargin.gram.matrix import Matrix
from widemargin.inspection.margins import INSIDE, MISCLASSIFIED, OUTSIDE, Margins, roles_of
from widemargin.inspection.report import charts, curves
from widemargin.inspection.report.charts import TemplateValues
from widemargin.inspection.report.columns import ColumnStudy
from widemargin.tables import wording
from widemargin.tables.decisions import threshold_in_force
from widemargin.tables.estimator import TableSVM
from widemargin.tables.evaluation import Evaluation
from widemargin.tables.frames import LINE, find_columns, names_of
from widemargin.tables.target import Target

MOST_DOTS = 2000
MOST_CLASSES_SHOWN = 30
DOUBTFUL_ROWS = 15
COLUMNS_BESIDE = 4

ROLES = ["outside the margin", "on the margin", "inside the margin", "misclassified"]
WorstRows = tuple[np.ndarray, dict[str, np.ndarray]]  # Their numbers, and the columns to show for them.
# The held-out score from which a model's worst errors are likelier to be the labels' than its own.
TRUSTED = {"classification": ("balanced_accuracy", 0.85), "regression": ("r2", 0.85)}
FALL_BY_BAD_LABELS = 0.2


def report_page(
    model: TableSVM, evaluation: Evaluation, source: str, reword: Callable[[str], str] = str
) -> str:
    """The page's HTML. It has no script and loads nothing; the template escapes every value."""
    preparation = model.preparation_
    summary = model.summary_
    rng = np.random.default_rng(0)
    target = preparation.target
    if target is None:
        sections = _novelty(model, evaluation)
    elif target.classes:
        sections = _classification(model, target, evaluation)
    else:
        sections = _regression(model, target, evaluation, rng)

    shares, effects = {}, []
    if not preparation.is_sparse:
        columns = ColumnStudy(model, evaluation, rng)
        shares = columns.importances()
        effects = columns.effects(list(shares), sections.get("shown", [0]))
    tuning = summary["tuning"]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"figure": wording.figure, "reword": reword, "count": "{:,}".format}
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        sections,
        source=source,
        summary=summary,
        result=evaluation.result,
        wording=wording,
        place=evaluation.spelling.place,
        importances=list(shares.items()),
        effects=effects,
        trusted=TRUSTED.get(summary["task"]),
        heat_map=tuning and tuning["trials"] and charts.heat_map(tuning["trials"], summary["parameters"]),
        doubtful=_is_trusted(summary, evaluation.result)
        and _doubtful_rows(evaluation, sections["worst_rows"], list(shares)[:COLUMNS_BESIDE]),
        box=charts,
    )


def _is_trusted(summary: wording.JsonObject, result: wording.JsonObject) -> bool:
    """It must also do well on these rows, or else they differ from its own."""
    if summary["task"] not in TRUSTED:
        return True
    name, least = TRUSTED[summary["task"]]
    held_out, here = (each["scores"][name] or 0 for each in (summary["held_out"], result))
    return held_out >= least and here >= least - FALL_BY_BAD_LABELS


def _each_row(model: TableSVM, evaluation: Evaluation, compute: Callable, *beside: np.ndarray) -> np.ndarray:
    """`compute(X, *beside)`, a bounded number of rows at a time."""
    results = []
    start = 0
    for X in model.preparation_.matrices(evaluation.frame, evaluation.spelling):
        some = slice(start, start + X.shape[0])
        start = some.stop
        results.append(compute(X, *(values[some] for values in beside)))
    return np.concatenate(results)


def _classification(model: TableSVM, target: Target, evaluation: Evaluation) -> TemplateValues:
    estimator = model.estimator_
    labels = np.array(target.texts, dtype=object)
    of = evaluation.predictions
    truth, predicted = of.truth.astype(np.intp), of.predicted
    known = truth >= 0
    margins_of = partial(least_margins, estimator)
    margins = _each_row(model, evaluation, margins_of, np.maximum(truth, 0))
    roles = roles_of(margins, margins < 0, estimator.tol)[known]

    counts = np.zeros((len(labels), len(labels)), int)
    np.add.at(counts, (truth[known], predicted[known]), 1)
    errors = counts - np.diag(counts.diagonal())
    shown = np.sort(np.argsort(-(errors.sum(0) + errors.sum(1)), kind="stable")[:MOST_CLASSES_SHOWN])
    sections = _by_role(margins[known], roles, [0, 1], ROLES)
    sections["confusion"] = {
        "labels": labels[shown].tolist(),
        "rows": [(labels[k], counts[k, shown].tolist(), int(counts[k].sum())) for k in shown],
    }
    sections["shown"] = drawn = curves.classes_to_draw(of, len(labels))
    sections["shown_labels"] = labels[drawn].tolist()
    if of.chances is not None:
        about = predicted if of.positive is None else np.full_like(truth, of.positive)
        given = of.chances[np.arange(len(truth)), about]
        bins = reliability(given, truth == about, np.linspace(0, given.max(), 11))
        sections["calibration"] = charts.diagonal_plot(bins, np.zeros(1))
        threshold = threshold_in_force(model.threshold, model.threshold_, model.summary_)
        sections |= curves.sections(of, drawn, threshold) | {"has_threshold": threshold is not None}
    else:
        edges = np.array([0, 0.25, 0.5, 0.75, 1, 1.5, np.inf])
        confidence = _each_row(model, evaluation, margins_of, predicted)
        sections["reliability"] = reliability(confidence, truth == predicted, edges)

    worst = _lowest(margins, known & (truth != predicted) & (margins < 0))
    details = {"labelled": labels[truth[worst]], "predicted": labels[predicted[worst]]}
    return sections | {"worst_rows": (worst, details | {"margin": margins[worst]})}


def _regression(
    model: TableSVM, target: Target, evaluation: Evaluation, rng: np.random.Generator
) -> TemplateValues:
    truth, predicted = evaluation.predictions.truth, evaluation.predictions.predicted
    residuals = truth - predicted
    tube = model.estimator_.epsilon * target.scale
    beyond = (np.abs(residuals) - tube) / target.scale
    # The tube's edge plays the part of the margin.
    roles = roles_of(1 - beyond, False, model.estimator_.tol)
    dots = rng.permutation(len(truth))[:MOST_DOTS]
    worst = _lowest(-beyond, roles == INSIDE)
    details = {"given": truth[worst], "predicted": predicted[worst], "residual": residuals[worst]}
    bins = reliability(predicted, truth, np.quantile(predicted, np.linspace(0, 1, 11)))
    return _by_role(
        residuals, roles, [-tube, tube], ["inside the tube", "on its edge", "outside the tube"]
    ) | {
        "residuals": charts.residual_plot(predicted[dots], residuals[dots]),
        "tube": tube,
        "calibration": charts.diagonal_plot(bins, np.array([])),
        "worst_rows": (worst, details),
    }


def _novelty(model: TableSVM, evaluation: Evaluation) -> TemplateValues:
    values = _each_row(model, evaluation, model.estimator_.decision_function)
    roles = np.where(evaluation.predictions.predicted < 0, MISCLASSIFIED, OUTSIDE)
    worst = _lowest(values, roles == MISCLASSIFIED)
    sections = _by_role(values, roles, [0], ["normal", "", "", "novel"])
    return sections | {"worst_rows": (worst, {"decision value": values[worst]})}


def _by_role(values: np.ndarray, roles: np.ndarray, marks: list[float], names: list[str]) -> TemplateValues:
    """A histogram, and its legend. A role that cannot occur has an empty name."""
    legend = [(role, name, int(np.sum(roles == role))) for role, name in enumerate(names) if name]
    return {"margins": charts.histogram(values, roles, marks), "roles": legend}


def _lowest(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(among)
    return rows[np.argsort(values[rows], kind="stable")[:DOUBTFUL_ROWS]]


def _doubtful_rows(evaluation: Evaluation, worst: WorstRows, beside: list[str]) -> TemplateValues:
    rows, details = worst
    frame = evaluation.frame[rows]
    names = find_columns(beside, names_of(frame))
    columns = [frame[LINE].to_list(), *(values.tolist() for values in details.values())]
    columns += [["" if cell is None else cell for cell in frame[name]] for name in names]
    return {"names": [evaluation.spelling.place, *details, *names], "rows": list(zip(*columns, strict=True))}


def least_margins(estimator: BaseSVC, X: Matrix, classes: np.ndarray) -> np.ndarray:
    """y f(x) against the strongest rival, were the rows of these classes."""
    return Margins(estimator, X, classes).z.min(axis=1)


def reliability(confidence: np.ndarray, outcome: np.ndarray, edges: np.ndarray) -> list[dict[str, float]]:
    """For each range of confidence that has rows: its mean, and how often the outcome came true."""
    bins = np.digitize(confidence, edges[1:-1])
    return [
        {
            "low": edges[k],
            "high": edges[k + 1],
            "rows": int(rows.sum()),
            "predicted": confidence[rows].mean(),
            "true": outcome[rows].mean(),
        }
        for k in np.unique(bins)
        for rows in [bins == k]
    ]
