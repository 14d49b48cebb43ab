"""The facts about a fit that its user should know, as values that JSON can hold."""

import json
from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from widemargin.tables import splits
from widemargin.tables.frames import listed
from widemargin.tables.recipe import Recipe, TableFit
from widemargin.tables.training import Trained
from widemargin.tables.wording import JsonObject

ROWS_TRIED_FOR_LEAKS = 3000
MANY_MISSED = 10  # A class with so many held-out rows should be predicted now and then.
LEAK_ERROR = 0.02  # A column leaks if its error is at most this share of the trivial prediction's.


def summarise(recipe: Recipe, trained: Trained, notes: Sequence[str]) -> JsonObject:
    study = recipe.study
    target = study.target
    fit = trained.fit
    estimator = fit.estimator
    leaks = _leaking_columns(fit, recipe.rng)
    settings = estimator.get_params(deep=False)
    parameters: JsonObject = {"kernel": "learnt" if study.learns_kernel else str(settings["kernel"])}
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
    if target and len(target.classes) > 1:
        held_out = trained.held_out.predictions
        counts = np.bincount(held_out.truth.astype(np.intp), minlength=len(target.classes))
        counts[held_out.predicted.astype(np.intp)] = 0
        if missed := [target.classes[k] for k in np.flatnonzero(counts >= MANY_MISSED)]:
            remedy = "use the probabilities, or set `class_weight` to balanced"
            warnings.append(f"no held-out row was predicted to be {listed(missed, most=5)}; {remedy}")
    columns = [{"name": each.name, "kind": each.kind, "note": each.note} for each in fit.preparation.columns]
    summary = {
        "task": fit.preparation.task,
        "target": target and target.name,
        "classes": list(target.classes) if target else [],
        "rows": len(study.y),
        "rows_without_target": study.unlabelled,
        "columns": columns,
        "parameters": parameters,
        "probabilities": hasattr(estimator, "predict_proba"),
        "support_vectors": len(estimator.support_),
        "gap": estimator.convergence_.gap,
        "rows_fitted": estimator.shape_fit_[0],
        "positive": target.texts[recipe.positive] if target and recipe.positive is not None else None,
        "threshold": trained.threshold,
        "held_out": trained.held_out.result(),
        "random_rows": trained.random_rows and trained.random_rows.result(),
        "tuning": fit.tuning,
        "leaks": leaks,
        "notes": [*notes, *study.notes],
        "warnings": warnings,
    }
    # NumPy's numbers become Python's, and C = ∞, for which JSON has no word, becomes "inf".
    return json.loads(json.dumps(summary, default=float), parse_constant=lambda word: str(float(word)))


def _leaking_columns(fit: TableFit, rng: np.random.Generator) -> list[str]:
    """The columns from which alone a small tree predicts unseen rows almost without error."""
    preparation = fit.preparation
    if preparation.target is None or preparation.is_sparse:
        return []
    classes = len(preparation.target.classes)
    rows = splits.sample(fit.y, ROWS_TRIED_FOR_LEAKS, rng, each_class=20 if classes else 0)
    X = np.clip(fit.features[rows], -1e30, 1e30)  # Trees work in float32.
    y = fit.y[rows] if classes else rankdata(fit.y[rows])  # Ranks, so that no outlier hides a leak.
    kind = DecisionTreeClassifier if classes else DecisionTreeRegressor
    tree = kind(max_leaf_nodes=64 + classes, random_state=0)
    trivial = len(y) - np.bincount(y).max() if classes else len(y) * y.var()
    folds = splits.folds(y, 3, rng)

    def leaks(features: np.ndarray) -> bool:
        error = 0.0
        for train, test in folds:
            guess = tree.fit(features[train], y[train]).predict(features[test])
            error += np.sum(guess != y[test] if classes else (guess - y[test]) ** 2)
            if error > LEAK_ERROR * trivial:
                return False
        return True

    return [
        column.name for column, span in preparation.spans() if column.kind != "subject" and leaks(X[:, span])
    ]
