"""Score the recipe on rows that it did not see, and then fit it on all."""

import sys
from typing import Any, NamedTuple

import numpy as np

from widemargin.estimators.classifiers import SVC
from widemargin.runtime.compiler import working_time
from widemargin.tables.decisions import chosen_threshold, labels_at
from widemargin.tables.frames import listed
from widemargin.tables.holdout import FOLDS, Holdout
from widemargin.tables.recipe import Recipe, TableFit
from widemargin.tables.scores import Predictions, comparison, trivial_predictions
from widemargin.tables.search import MOST_TUNING_ROWS, all_chances
from widemargin.tables.splits import Split
from widemargin.tables.wording import JsonObject

SMALL_SAMPLE = 1 / 3  # Of the rows.


class HeldOut(NamedTuple):
    holdout: Holdout
    splits: list[Split]
    predictions: Predictions  # Of the splits' test rows, end to end.
    trivial: Predictions

    def at(self, threshold: float | None) -> "HeldOut":
        """With the labels that this threshold gives."""
        if threshold is None or self.predictions.chances is None:
            return self
        labels = labels_at(threshold, self.predictions.positive, self.predictions.chances)
        return self._replace(predictions=self.predictions._replace(predicted=labels))

    def result(self) -> JsonObject:
        clusters = self.holdout.clusters(np.concatenate([test for _, test in self.splits]))
        how = {"folds": len(self.splits), "group": self.holdout.group, "time": self.holdout.time}
        return comparison(self.predictions, self.trivial, clusters) | how


class Trained(NamedTuple):
    fit: TableFit
    unused_rows: np.ndarray  # Those that `fit` went without.
    held_out: HeldOut
    random_rows: HeldOut | None  # If the main score is on new subjects or later rows.
    threshold: float | None


class Training:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.study = recipe.study
        self.model = recipe.model
        self.started = working_time()
        self.rows_to_fit = 0  # By all the fits that are still to come, which share the time that is left.
        self.tuned: TableFit | None = None
        self.final: tuple[TableFit, np.ndarray] | None = None

    def run(self) -> Trained:
        study, model = self.study, self.model
        everything = study.prepare(slice(None), model.n_jobs)
        if not everything[0].used:
            reasons = [f"{column.name}: {column.note}" for column in everything[0].columns]
            why = f" ({listed(reasons, most=3)})" if reasons else ""
            raise ValueError(f"no column is left to learn from{why}")
        holdouts = [study.holdout] + [Holdout.at_random(len(study.y))] * (not study.holdout.is_random)
        plans = [(holdout, holdout.splits(study.y, self.recipe.rng)) for holdout in holdouts]
        self.rows_to_fit = len(study.y) + sum(len(train) for _, splits in plans for train, _ in splits)
        main, *others = (self._held_out(*plan) for plan in plans)
        if self.final is None:
            self._announce(f"Fitting all {len(study.y):,} rows")
            fit = self.recipe.fit(slice(None), everything, self._seconds(len(study.y)), self.tuned)
            self.final = fit, np.empty(0, np.intp)

        random_rows = others[0] if others else None
        # The latest rows may be from a quiet period, whose threshold would suit no other.
        threshold = self._threshold((random_rows if random_rows and study.holdout.time else main).predictions)
        return Trained(*self.final, main.at(threshold), random_rows and random_rows.at(threshold), threshold)

    def _threshold(self, held_out: Predictions) -> float | None:
        """The user's, or else one for two classes that no class weights favour."""
        is_given = self.model.threshold is not None or self.model.class_weight is not None
        if is_given or held_out.positive is None or held_out.chances is None:
            return self.model.threshold
        return chosen_threshold(held_out.chances[:, held_out.positive], held_out.weights, self.recipe.scoring)

    def _held_out(self, holdout: Holdout, splits: list[Split]) -> HeldOut:
        study = self.study
        parts, trivial = [], []
        for number, (train, test) in enumerate(splits, 1):
            fold = f" (fold {number} of {len(splits)})" * (len(splits) > 1)
            self._announce(f"Holding out {len(test):,} rows{fold}")
            truth, weights = study.y[test], study.weights[test]
            chances = np.empty((len(test), self.recipe.classes)) if self.recipe.classes else None
            blank = Predictions(study.task, truth, truth, weights, chances, self.recipe.positive)
            trivial.append(trivial_predictions(blank, study.y[train], study.weights[train]))
            parts.append(self._predicted(trivial[-1], train, test, len(splits), holdout.is_random))
        predictions = _joined(parts)
        if self.recipe.classes:  # The folds' shares of the classes differ a little, and would rank the rows.
            known = slice(None) if holdout.times is None else splits[0][0]
            trivial = [trivial_predictions(predictions, study.y[known], study.weights[known])]
        return HeldOut(holdout, splits, predictions, _joined(trivial))

    def _predicted(
        self, trivial: Predictions, train: np.ndarray, test: np.ndarray, folds: int, is_random: bool
    ) -> Predictions:
        study = self.study
        seconds = self._seconds(len(train))
        prepared = study.prepare(train, self.model.n_jobs)
        # A fold may lose the only rows in which the columns, or the target, vary.
        if not prepared[0].used or (study.target and not np.ptp(study.y[train])):
            return trivial
        # Learning the kernel in full on every fold would be most of a small table's time.
        fit = self.recipe.fit(train, prepared, seconds, None, is_quick=folds == FOLDS)
        if len(train) >= MOST_TUNING_ROWS:  # A later search's sample would be no larger, so this one stands.
            self.tuned = fit._replace(features=np.empty(0))
        if is_random and folds == 1 and self._needs_no_refit(fit):
            self.final = fit, test
        X = fit.preparation.matrix(study.frame[test], study.spelling)
        svm, target = fit.estimator, fit.preparation.target
        if not isinstance(svm, SVC):
            return trivial._replace(predicted=target.decode(svm.predict(X)) if target else svm.predict(X))
        chances = all_chances(svm, X, self.recipe.classes)
        weights = np.zeros(self.recipe.classes)
        weights[svm.classes_] = 1 if svm.decision_weights_ is None else svm.decision_weights_
        return trivial._replace(predicted=(chances * weights).argmax(axis=1), chances=chances)

    def _needs_no_refit(self, fit: TableFit) -> bool:
        """Where the SVM takes only a small sample, a few more rows to draw it from would add nothing."""
        has_all_classes = len(getattr(fit.estimator, "classes_", ())) == self.recipe.classes
        return has_all_classes and fit.estimator.shape_fit_[0] <= SMALL_SAMPLE * len(fit.y)

    def _seconds(self, rows: int) -> float | None:
        """For a fit of so many rows: its share of the time that is left."""
        share = rows / self.rows_to_fit
        self.rows_to_fit -= rows
        limit = self.model.max_time
        return limit and share * max(limit - (working_time() - self.started), limit / 10)

    def _announce(self, step: str) -> None:
        if self.model.verbose:
            print(step, file=sys.stderr)


def _joined(parts: list[Predictions]) -> Predictions:
    names = [name for name, value in parts[0]._asdict().items() if isinstance(value, np.ndarray)]
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    return parts[0]._replace(**arrays)
