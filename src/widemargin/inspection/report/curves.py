"""A classifier's ROC and precision–recall curves, and what each threshold would do."""

import numpy as np

from widemargin.inspection.report import charts
from widemargin.inspection.report.charts import TemplateValues
from widemargin.tables.scores import Curve, Predictions

MOST_CLASSES = 6  # As many as have colours that everyone can tell apart.
RECALLS = 0.1, 0.25, 0.5, 0.75, 0.9, 0.99  # The table has the highest threshold that reaches each.


def classes_to_draw(of: Predictions, classes: int) -> list[int]:
    """The positive one of two. Of more, those that the most errors involve."""
    if of.positive is not None:
        return [of.positive]
    is_wrong = (of.truth != of.predicted) & (of.truth >= 0)
    errors = sum(
        np.bincount(side[is_wrong].astype(np.intp), minlength=classes) for side in (of.truth, of.predicted)
    )
    return sorted(np.argsort(-errors, kind="stable")[:MOST_CLASSES].tolist())


@np.errstate(divide="ignore", invalid="ignore")
def sections(of: Predictions, classes: list[int], threshold: float | None) -> TemplateValues:
    """Each class is set against the rest. There is nothing to draw unless the rows have both sides."""
    assert of.chances is not None
    curves = [Curve.of(1.0 * (of.truth == k), of.chances[:, k], of.weights) for k in classes]
    is_drawn = [bool(curve.hits[-1] and curve.false_alarms[-1]) for curve in curves]
    if not any(is_drawn):
        return {}
    nothing = np.empty(0), np.empty(0)
    roc = [(np.append(0, c.false_alarm_rate), np.append(0, c.recall)) for c in curves]
    precision_recall = [(c.recall[c.hits > 0], c.precision[c.hits > 0]) for c in curves]
    roc, precision_recall = (
        [line if drawn else nothing for line, drawn in zip(lines, is_drawn, strict=True)]
        for lines in (roc, precision_recall)
    )
    if of.positive is None:
        return {
            "roc": charts.unit_square(roc, (0, 1), None),
            "precision_recall": charts.unit_square(precision_recall, None, None),
        }

    [curve] = curves
    is_predicted = of.predicted == of.positive
    now: TemplateValues = _row(of, is_predicted) | {"threshold": threshold, "is_in_force": True}
    others = np.unique(
        [float(f"{curve.thresholds[curve.recall.searchsorted(each)]:.2g}") for each in RECALLS]
    )
    rows = [
        _row(of, of.chances[:, of.positive] >= each) | {"threshold": each} for each in others if 0 < each < 1
    ]
    share = float(curve.precision[-1])
    return {
        "roc": charts.unit_square(roc, (0, 1), (now["false_alarm_rate"], now["recall"])),
        "precision_recall": charts.unit_square(
            precision_recall,
            (share, share),
            (now["recall"], now["precision"]) if is_predicted.any() else None,
        ),
        "thresholds": sorted(
            [now, *(row for row in rows if row["rows"] != now["rows"])], key=lambda row: row["rows"]
        ),
    }


def _row(of: Predictions, is_predicted: np.ndarray) -> TemplateValues:
    """What follows if these rows are called positive."""
    is_positive = of.truth == of.positive
    hits, false_alarms = (of.weights[is_predicted & side].sum() for side in (is_positive, ~is_positive))
    return {
        "rows": int(is_predicted.sum()),
        "found": int((is_predicted & is_positive).sum()),
        "missed": int((~is_predicted & is_positive).sum()),
        "recall": hits / of.weights[is_positive].sum(),
        "precision": hits / (hits + false_alarms) if is_predicted.any() else None,
        "false_alarm_rate": false_alarms / of.weights[~is_positive].sum(),
    }
