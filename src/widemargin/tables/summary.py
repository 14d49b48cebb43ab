"""The facts about a fit that its user should know, as values that JSON can hold."""

import math
from collections.abc import Sequence
from typing import Any

from widemargin.tables.study import Study
from widemargin.tables.training import Fit
from widemargin.tables.wording import unlabelled_note


def summarise(
    study: Study, fit: Fit, held_out: dict[str, Any], leaks: list[str], notes: Sequence[str]
) -> dict[str, Any]:
    target, estimator = study.target, fit.estimator
    settings = estimator.get_params(deep=False)
    parameters = {"kernel": str(settings["kernel"])}
    parameters |= {name: settings[name] for name in ("loss", "C", "nu", "epsilon") if name in settings}
    if settings["kernel"] != "linear" and isinstance(settings["kernel"], str):
        parameters["gamma"] = estimator.gamma_
    warnings = [
        f"the column {name!r} alone predicts {target and target.name!r} almost without error; "
        "unless it is known before the target is, `drop` it"
        for name in leaks
    ]
    if fit.tuning and not fit.tuning["complete"]:
        warnings.append("time ran out before tuning ended; a longer `max_time` may give a better model")
    if shortfall := estimator.convergence_.shortfall(estimator.tol):
        warnings.append(shortfall)
    if study.unlabelled:
        notes = [*notes, unlabelled_note(len(study.unlabelled), study.spelling.place, study.unlabelled[0])]
    return _for_json(
        {
            "task": fit.preparation.task,
            "target": target and target.name,
            "classes": list(target.classes) if target else [],
            "rows": len(study.y),
            "rows_without_target": len(study.unlabelled),
            "columns": [
                {"name": each.name, "kind": each.kind, "note": each.note} for each in fit.preparation.columns
            ],
            "parameters": parameters,
            "probabilities": hasattr(estimator, "predict_proba"),
            "support_vectors": len(estimator.support_),
            "gap": estimator.convergence_.gap,
            "held_out": held_out,
            "tuning": fit.tuning,
            "leaks": leaks,
            "notes": list(notes),
            "warnings": warnings,
        }
    )


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _for_json(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_for_json(each) for each in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)  # JSON has no word for C = ∞.
    return value.item() if hasattr(value, "item") else value
