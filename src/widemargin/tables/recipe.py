"""`Recipe`: from some of a studied table's rows to a fitted SVM."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widemargin.estimators.base import BaseSVM
from widemargin.estimators.classifiers import SVC
from widemargin.estimators.one_class import OneClassSVM
from widemargin.estimators.regressors import SVR
from widemargin.gram.matrix import Matrix
from widemargin.problem.losses import LOSSES_WITH_PROBABILITIES
from widemargin.runtime.compiler import working_time
from widemargin.tables import sampling, search
from widemargin.tables.decisions import RARE
from widemargin.tables.holdout import SMALL_TABLE
from widemargin.tables.preparation import Preparation
from widemargin.tables.search import Point, Rows
from widemargin.tables.study import Study
from widemargin.tables.wording import JsonObject
from widemargin.tuning.relevance.examples import Examples
from widemargin.tuning.relevance.learner import learn_embedding

if TYPE_CHECKING:
    from widemargin.tables.estimator import TableSVM

ESTIMATORS = {"classification": SVC, "regression": SVR, "novelty": OneClassSVM}
LEARNT_LOSSES = ("logistic", "squared_epsilon_insensitive")  # Those for which the learner finds C.
TUBE = 0.1  # ε, in the noise's standard deviations. A wider tube spares vectors, but loses a little.
FACTORS = 4.0 ** np.arange(-3, 2)  # Times the learnt C, where a search is needed.
CACHE_SIZE = 1024  # MB: the whole matrix of 16,000 rows. Only as much is used as the rows need.
LEAST_TIME_LEFT = 0.25
TOL = {"classification": 0.01, "regression": 0.003}  # With a learnt kernel. Far below the noise.


class TableFit(NamedTuple):
    preparation: Preparation
    features: Matrix
    y: np.ndarray
    estimator: BaseSVM
    chosen: Point
    tuning: JsonObject | None
    sample: tuple[np.ndarray, np.ndarray] | None  # The rows that the SVM got and their weights, if not all.


def _usual_loss(study: Study, class_weight: object) -> str:
    """Where a rare class is nowhere the likelier one, the hinge's optimum is w = 0, which ranks no rows."""
    if study.learns_kernel:
        return "logistic"
    totals = np.bincount(study.y.astype(np.intp), study.weights)
    is_rare = class_weight is None and totals.min() < RARE * (totals.min() + totals.max())  # In some pair.
    return "squared_hinge" if is_rare else "hinge"


class Recipe:
    def __init__(
        self,
        model: "TableSVM",
        study: Study,
        class_weight: object,
        positive: int | None,
        rng: np.random.Generator,
    ) -> None:
        self.model = model  # Only its parameters are read.
        self.study = study
        self.task = study.task
        self.positive = positive
        self.rng = rng
        self.classes = len(study.target.classes) if study.target else 0
        self.scoring = model.scoring and model.scoring.removeprefix("neg_")
        verbose = model.verbose and len(study.y) > SMALL_TABLE and sys.stderr.isatty()
        kernel = "rbf" if model.kernel == "auto" else model.kernel
        self.settings: dict[str, Any] = {
            "kernel": kernel,
            "n_jobs": model.n_jobs,
            "device": model.device,
            "verbose": verbose,
        }
        if self.task == "classification":
            loss = model.loss or _usual_loss(study, class_weight)
            # A loss's own probabilities are tilted by class weights, and too flat once pairs are coupled.
            # A C that is chosen for another score can leave them on any scale.
            has_own = loss in LOSSES_WITH_PROBABILITIES and self.classes == 2 and class_weight is None
            has_own &= self.scoring in (None, "log_loss") and study.learns_kernel
            self.settings |= {
                "loss": loss,
                "class_weight": class_weight,
                "probability": model.probability or not has_own,
            }
        elif self.task == "regression":
            is_squared = study.learns_kernel and model.loss is None and self.scoring != "mean_absolute_error"
            self.settings["loss"] = "squared_epsilon_insensitive" if is_squared else "epsilon_insensitive"
        else:
            self.settings["nu"] = model.nu

    def fit(
        self,
        rows: np.ndarray | slice,
        prepared: tuple[Preparation, Matrix],
        seconds: float | None,
        tuned: TableFit | None,
        is_quick: bool = False,
    ) -> TableFit:
        """`prepared` is from these rows. A search that `tuned` has made is not made again."""
        began = working_time()

        def time_left(share: float) -> float | None:
            """A step that overran must still leave the next some time."""
            if seconds is None:
                return None
            return share * max(seconds - (working_time() - began), LEAST_TIME_LEFT * seconds)

        study, model, (preparation, features) = self.study, self.model, prepared
        y = preparation.target.encode(study.y[rows]) if preparation.target else study.y[rows]
        data = Rows(features, y, study.weights[rows], study.holdout.subjects[rows])
        settings = dict(self.settings)
        chosen = {name: value for name in ("C", "gamma") if (value := getattr(model, name)) is not None}
        tuning = None
        candidates: dict[str, Any] = {"Cs": model.C and [model.C], "gammas": model.gamma and [model.gamma]}
        needs_search = "C" not in chosen or not ("gamma" in chosen or model.kernel == "linear")

        if study.learns_kernel:
            examples = Examples(features, y, data.weights, self.classes > 0)
            learnt = learn_embedding(examples, preparation.has_subjects, self.rng, time_left(0.5), is_quick)
            preparation = replace(preparation, embedding=learnt.embedding)
            settings |= {"kernel": learnt.embedding.kernel(), "tol": TOL[self.task], "cache_size": CACHE_SIZE}
            tuning = {
                "rows": learnt.rows,
                "metric": "marginal_likelihood",
                "complete": learnt.is_complete,
                "trials": [],
            }
            # Uneven weights tell less than their sum, so a classifier's add up to the effective sample size.
            # That lowered the log loss by up to 5%, but raised the error of regressions by up to 3%.
            unit = np.average(data.weights, weights=data.weights if self.classes else None)
            chosen = {"C": learnt.C / float(unit)} | chosen
            candidates = {"Cs": (chosen["C"] * FACTORS).tolist()}
            if self.task == "regression":
                chosen["epsilon"] = TUBE * learnt.noise
                candidates["epsilons"] = [chosen["epsilon"]]
            needs_search = model.C is None and (
                self.scoring is not None or settings["loss"] not in LEARNT_LOSSES
            )

        if self.task == "novelty":
            if "gamma" not in chosen and settings["kernel"] in ("rbf", "laplacian"):
                chosen["gamma"] = search.novelty_gamma(features, settings, self.rng)
        elif needs_search and tuned and not study.learns_kernel:
            chosen, tuning = tuned.chosen, tuned.tuning
        elif needs_search:
            found, searched = self._search(
                preparation, data, settings | {"max_time": time_left(0.5)}, candidates
            )
            searched["complete"] &= tuning is None or tuning["complete"]
            chosen, tuning = chosen | found, searched

        estimator = ESTIMATORS[self.task](**settings, **chosen, max_time=time_left(0.5))
        sample = None
        limit = model.max_vectors or (
            sampling.usual_limit(y, self.classes > 0) if study.learns_kernel else len(y)
        )
        if len(y) > limit:
            sample = taken, weights = sampling.importance_sample(
                estimator, preparation, data, limit, self.rng
            )
            data = data.only(taken)._replace(weights=weights)
        estimator.set_params(max_time=time_left(1))
        estimator.fit(preparation.embedded(data.X), data.y if preparation.target else None, data.weights)
        return TableFit(preparation, features, y, estimator, chosen, tuning, sample)

    def _search(
        self, preparation: Preparation, data: Rows, settings: dict[str, Any], candidates: dict[str, Any]
    ) -> tuple[Point, JsonObject]:
        if self.task == "regression":
            return search.searched(
                data, preparation, settings, candidates, self.scoring or "r2", None, self.rng
            )
        given = settings["class_weight"]
        class_weights = (
            np.array(list(given.values()), float) if isinstance(given, dict) else np.ones(self.classes)
        )
        # Plain accuracy would not see a rare class, and would undo class weights.
        usual = (
            "accuracy" if isinstance(given, dict) else "roc_auc" if self.classes == 2 else "balanced_accuracy"
        )
        metric = self.scoring or usual
        needs_chances = metric == "log_loss" or (self.classes > 2 and metric not in search.THRESHOLD_SCORES)
        settings = settings | {"probability": settings["probability"] and needs_chances}
        scorer = search.class_scorer(metric, self.classes, self.positive, class_weights)
        found, tuning = search.searched(data, preparation, settings, candidates, metric, scorer, self.rng)
        return found, tuning | {
            "metric": "weighted_accuracy" if isinstance(given, dict) and metric == "accuracy" else metric
        }
