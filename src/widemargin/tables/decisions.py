"""With two classes: which is the positive one, and from what probability on it is predicted."""

from numbers import Real

import numpy as np

from widemargin.tables.scores import Curve
from widemargin.tables.wording import JsonObject

MINORITY = 1 / 3  # The second class is the positive one, unless the first has less than this share.
RARE = 0.2
FEW_FOUND = MOST_FALSE_ALARMS = 0.5
THRESHOLD_SCORES = ("accuracy", "balanced_accuracy", "f1")


def usual_positive(y: np.ndarray) -> int:
    return int(np.mean(y == 0) >= MINORITY)


def check_threshold(threshold: object, classes: int) -> None:
    if not (isinstance(threshold, Real) and 0 < float(threshold) < 1):
        raise ValueError(f"`threshold` must be a probability between 0 and 1, not {threshold!r}")
    if classes != 2:
        remedy = "; `class_weight` favours one of many" if classes else ""
        raise ValueError(f"`threshold` needs a target of two classes{remedy}")


def threshold_in_force(given: float | None, chosen: float | None, summary: JsonObject) -> float | None:
    """The user's, which may have been given since the fit, or else the fit's own."""
    if given is None:
        return chosen
    check_threshold(given, len(summary["classes"]))
    if not summary["probabilities"]:
        raise ValueError("`threshold` needs probabilities, which this model lacks; fit it again")
    return given


def labels_at(threshold: float, positive: int | None, chances: np.ndarray) -> np.ndarray:
    positive = 1 if positive is None else positive
    return np.where(chances[:, positive] >= threshold, positive, 1 - positive)


@np.errstate(divide="ignore", invalid="ignore")
def chosen_threshold(chances: np.ndarray, weights: np.ndarray, scoring: str | None) -> float | None:
    """From the positive class's probabilities on held-out rows. None predicts the likelier class.

    The score is the one expected if the probabilities are right. So no label is seen, and the rows can
    still score the model. By default it is F1, if a rare class would otherwise be mostly missed.
    """
    is_asked_for = scoring in ("balanced_accuracy", "f1")
    expected = chances * weights
    is_missed = expected[chances >= 0.5].sum() < FEW_FOUND * expected.sum()
    is_needed = scoring != "accuracy" and is_missed and expected.sum() < RARE * weights.sum()
    if not (is_asked_for or is_needed):
        return None
    curve = Curve.of(chances, chances, weights)
    best = np.nan_to_num(curve.score(scoring if scoring and is_asked_for else "f1")).argmax()
    # Where the probabilities hardly differ, F1 is highest if every row is called positive.
    if not is_asked_for and curve.false_alarm_rate[best] > MOST_FALSE_ALARMS:
        return None
    return float(f"{curve.thresholds[best]:.3g}")
