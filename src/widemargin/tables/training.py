"""Tune, score and fit an SVM on a studied table."""

import sys
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from widemargin.estimators.base import BaseSVM
from widemargin.estimators.classifiers import SVC
from widemargin.estimators.one_class import OneClassSVM
from widemargin.estimators.regressors import SVR
from widemargin.estimators.tuned import SVCCV, SVRCV
from widemargin.gram.matrix import Matrix
from widemargin.problem.losses import LOSSES_WITH_PROBABILITIES
from widemargin.tables import splits
from widemargin.tables.evaluation import comparison, trivial_predictions
from widemargin.tables.frames import listed
from widemargin.tables.preparation import Preparation
from widemargin.tables.study import Study
from widemargin.tables.wording import JsonObject

if TYPE_CHECKING:
    from widemargin.tables.estimator import TableSVM

MOST_VALUES = 500_000_000
FOLDS = 5
SMALL_TABLE = 2000  # Up to here every row is held out once, since a fifth of them would give a noisy score.
MOST_HELD_OUT = 20_000
MOST_TUNING_ROWS = 5000
ROWS_OF_EACH_CLASS = 20
NEAR_TIE = 0.02  # Of the best trial's error.

Point = dict[str, float]  # Values of the parameters that are tuned, by name.


class TableFit(NamedTuple):
    preparation: Preparation
    X: Matrix
    y: np.ndarray
    estimator: BaseSVM
    chosen: Point
    tuning: JsonObject | None


class Training:
    def __init__(self, model: "TableSVM", study: Study, settings: dict[str, Any]) -> None:
        self.model = model  # Only its parameters are read.
        self.study = study
        self.task = study.task
        self.settings = settings  # For every SVM: the kernel, and the loss, class weights or ν.
        self.rng = np.random.default_rng(check_random_state(model.random_state).randint(2**31 - 1))
        self.progress_bars = model.verbose and len(study.y) > SMALL_TABLE and sys.stderr.isatty()
        self.started = time.monotonic()

    def run(self) -> tuple[TableFit, JsonObject]:
        """The model of all rows, and the scores of the same recipe on rows that it did not see."""
        y = self.study.y
        everything = self.study.prepare(slice(None))
        _check_features(everything, len(y))
        small = len(y) <= SMALL_TABLE
        folds = splits.folds(y, max(FOLDS, len(y) // MOST_HELD_OUT), self.rng)[: FOLDS if small else 1]
        predicted, trivial = [], []
        for done, (train, test) in enumerate(folds):
            self._announce(f"Holding out {len(test):,} rows" + f" (fold {done + 1} of {FOLDS})" * small)
            preparation = self.study.prepare(train)
            guess = trivial_predictions(self.task, y[train], len(test))
            trivial.append(guess)
            if preparation.used:  # A fold may lose the only rows in which the columns vary.
                fit = self._fit(preparation, train, 1 / (len(folds) - done + 1) if small else 0.6)
                guess = fit.estimator.predict(preparation.matrix(self.study.frame[test], self.study.spelling))
                guess = preparation.target.decode(guess) if preparation.target else guess
            predicted.append(guess)
        truth = np.concatenate([y[test] for _, test in folds])
        held_out = comparison(self.task, truth, np.concatenate(predicted), np.concatenate(trivial))
        self._announce(f"Fitting all {len(y):,} rows")
        # A large table's tuning sample would be no larger this time, so its choice stands.
        reuse = not small and bool(preparation.used) and len(folds[0][0]) >= MOST_TUNING_ROWS
        held_out["folds"] = len(folds)
        return self._fit(everything, slice(None), 1.0, fit if reuse else None), held_out

    def _announce(self, step: str) -> None:
        if self.model.verbose:
            print(step, file=sys.stderr)

    def _fit(
        self, preparation: Preparation, rows: np.ndarray | slice, share: float, tuned: TableFit | None = None
    ) -> TableFit:
        """Tune and fit within `share` of the time that is left."""
        X = preparation.matrix(self.study.frame[rows], self.study.spelling)
        y = self.study.y[rows]
        y = preparation.target.encode(y) if preparation.target else y
        began = time.monotonic()
        limit = self.model.max_time
        budget = limit and share * max(limit - (began - self.started), limit / 10)
        chosen, tuning = (tuned.chosen, tuned.tuning) if tuned else self._tune(X, y, budget and budget / 2)
        options = {"max_time": budget and max(budget - (time.monotonic() - began), budget / 4)}
        if self.model.probability and self.model.loss not in LOSSES_WITH_PROBABILITIES:
            options["probability"] = True
        kind = {"classification": SVC, "regression": SVR, "novelty": OneClassSVM}[self.task]
        estimator = kind(verbose=self.progress_bars).set_params(**self.settings, **chosen, **options)
        estimator.fit(X, None if self.task == "novelty" else y)
        return TableFit(preparation, X, y, estimator, chosen, tuning)

    def _tune(self, X: Matrix, y: np.ndarray, seconds: float | None) -> tuple[Point, JsonObject | None]:
        model = self.model
        given = {name: value for name, value in [("C", model.C), ("gamma", model.gamma)] if value is not None}
        if self.task == "novelty":
            is_local = model.kernel in ("rbf", "laplacian")
            return given or ({"gamma": self._novelty_gamma(X)} if is_local else {}), None
        if "C" in given and ("gamma" in given or model.kernel == "linear"):
            return given, None
        classify = self.task == "classification"
        rows = splits.sample(y, MOST_TUNING_ROWS, self.rng, each_class=ROWS_OF_EACH_CLASS * classify)
        metric, scoring = self._metric()
        search = (SVCCV if classify else SVRCV)(
            **self.settings,
            Cs=model.C and [model.C],
            gammas=model.gamma and [model.gamma],
            cv=splits.folds(y[rows], min(FOLDS, len(rows) // 2), self.rng),
            scoring=scoring,
            refit=False,
            max_time=seconds,
            verbose=self.progress_bars,
        )
        tuning = {"rows": len(rows), "metric": metric, "complete": False, "trials": []}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No point was scored")
            search.fit(X[rows], y[rows])
        if search.stopped_by_ == "interrupt":
            raise KeyboardInterrupt
        if np.isnan(search.best_score_):  # Time ran out. The SVM's defaults suit standardised columns.
            return given, tuning
        results = zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True)
        trials = [point | {"score": float(score)} for point, score in results if np.isfinite(score)]
        chosen = search.best_params_ if len(rows) == len(y) else _cheapest_of_the_best(trials)
        return chosen, tuning | {"complete": search.stopped_by_ is None, "trials": trials}

    def _novelty_gamma(self, X: Matrix) -> float:
        """Widen the kernel until new rows are called novel little more often than ν promises."""
        X = X[splits.sample(np.zeros(X.shape[0]), MOST_TUNING_ROWS, self.rng)]
        folds = splits.folds(np.zeros(X.shape[0]), FOLDS, self.rng)
        svm = OneClassSVM(**self.settings).fit(X)
        for gamma in 0.5 ** np.arange(4) * (svm.gamma_ or 1.0):
            svm.set_params(gamma=gamma)
            novel = sum(np.sum(svm.fit(X[train]).predict(X[test]) < 0) for train, test in folds)
            if novel <= 1.5 * svm.nu * X.shape[0]:
                break
        return float(gamma)

    def _metric(self) -> tuple[str, str | Callable[..., float]]:
        """The name of what tuning maximises, and its scorer. Plain accuracy would undo class weights."""
        weights = self.settings.get("class_weight")
        if isinstance(weights, dict):
            each = np.array(list(weights.values()), float)
            return "weighted_accuracy", lambda svm, X, y: np.average(svm.predict(X) == y, weights=each[y])
        name = "r2" if self.task == "regression" else "balanced_accuracy" if weights else "accuracy"
        return name, name


def _check_features(preparation: Preparation, rows: int) -> None:
    if not preparation.is_sparse and rows * preparation.width > MOST_VALUES:
        size = f"{rows:,} rows of {preparation.width:,} features"
        raise ValueError(f"{size} are over the limit of {MOST_VALUES:,} values; `drop` some columns")
    if not preparation.used:
        reasons = [f"{column.name}: {column.note}" for column in preparation.columns]
        why = f" ({listed(reasons, most=3)})" if reasons else ""
        raise ValueError(f"no column is left to learn from{why}")


def _cheapest_of_the_best(trials: list[Point]) -> Point:
    """Of the trials that nearly tie on a sample, the one with the lowest C, which fits all rows soonest."""
    best = max(trial["score"] for trial in trials)
    close = [trial for trial in trials if trial["score"] >= best - NEAR_TIE * (1 - best)]
    cheapest = min(close, key=lambda trial: (trial["C"], -trial["score"]))
    return {name: value for name, value in cheapest.items() if name != "score"}
