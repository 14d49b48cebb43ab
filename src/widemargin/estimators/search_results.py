"""A finished search as `cv_results_`, and what the user must be told about it."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from widemargin.problem.dual import Reason
from widemargin.tuning.search import Search, ranks
from widemargin.tuning.study import Point


def cv_results(search: Search, points: list[Point]) -> dict[str, Any]:
    """As GridSearchCV lays them out."""
    results: dict[str, Any] = {}
    for name in "fit_time", "score_time":
        times = search.table(points, name)
        results |= {f"mean_{name}": times.mean(axis=1), f"std_{name}": times.std(axis=1)}
    parameters = [point.parameters() for point in points]
    scores = search.table(points, "score")
    for name in parameters[0]:
        values = [own[name] for own in parameters]
        has_words = any(isinstance(value, str) for value in values)
        results[f"param_{name}"] = np.ma.array(values, object if has_words else None, mask=False)
    results["params"] = parameters
    results |= {f"split{number}_test_score": own.copy() for number, own in enumerate(scores.T)}
    return results | {
        "mean_test_score": scores.mean(axis=1),
        "std_test_score": scores.std(axis=1),
        "rank_test_score": ranks(scores.mean(axis=1)).astype(np.int32),
    }


def report_failures(search: Search, points: list[Point]) -> None:
    errors = search.table(points, "error")
    reasons = search.table(points, "reason")
    if (has_failed := (errors != "").any(axis=1)).any():
        first = has_failed.argmax()
        cause = f"At {points[first].parameters()}: {max(errors[first])}"
        if has_failed.all():
            raise ValueError(f"No point can be fitted. {cause}")
        message = (
            f"{has_failed.sum()} of {len(points)} points cannot be fitted, so their scores are NaN. {cause}"
        )
        warnings.warn(message, FitFailedWarning, stacklevel=3)
    if np.isnan(search.means(points)).all():
        split = np.isnan(search.table(points, "score")).sum(axis=0).argmax()
        raise ValueError(
            f"No point has a score, because the scorer gives NaN on split {split}. Its test rows may be too "
            "few, have no weight or lack a class: use fewer folds, or cv='loo'."
        )
    if short := np.count_nonzero(reasons):
        first = reasons.max(axis=1).argmax()
        cause = "it reached max_iter" if reasons.max() == Reason.MAX_ITER else "float64 cannot resolve it"
        message = f"{short} fits of the search stopped early. At {points[first].parameters()}, {cause}."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
