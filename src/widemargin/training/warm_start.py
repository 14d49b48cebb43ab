"""Where to start a fit, given an earlier model. A start changes how long a fit takes, never where it ends."""

import numpy as np

from widemargin.gram.duplicates import survey
from widemargin.problem.formulations import Examples, Formulation
from widemargin.kernels import Kernel
from widemargin.model.expansion import Model
from widemargin.model.multiclass import class_pairs, coefficient_row
from widemargin.training.data import TrainingSet
from widemargin.training.train import Start


def _members_of(model: Model, support: np.ndarray, data: TrainingSet) -> np.ndarray:
    """Each support vector's number among the distinct rows, or −1. If it has moved, its hash finds it."""
    by_row = np.full(max(len(data.row_weights), support.max() + 1), -1)
    by_row[data.copies.order] = np.repeat(np.arange(len(data.rows)), np.diff(data.copies.edges))
    members = by_row[support]
    own = np.repeat(np.arange(len(model.counts)), model.counts).astype(np.uint64)
    keys = (data.y if len(model.counts) > 1 else np.zeros(len(data.y))).astype(np.uint64)
    if isinstance(model.kernel, Kernel) and data.survey is not None:
        own, keys = own + survey(model.vectors).hashes, keys + data.survey.hashes[data.rows]
        order = np.argsort(keys)
        found = order[np.searchsorted(keys[order], own).clip(max=len(keys) - 1)]
        members = np.where((members >= 0) & (keys[members] == own), members, found)
    return np.where(keys[members] == own, members, -1)


def _scales(formulation: Formulation, examples: Examples, beta: np.ndarray) -> np.ndarray:
    """What to multiply each problem's β by, now that C or ν may have changed."""
    shares, mass = abs(beta) / examples.weights, examples.sums(abs(beta)) + 1e-300
    highest = np.maximum.reduceat(shares, examples.edges[:-1]) + 1e-300
    is_highest = shares > (1 - 1e-9) * np.repeat(highest, np.diff(examples.edges))
    # Several multipliers at one level were at their bound. If they dominate, they belong at the new one.
    follows_bound = (examples.sums(is_highest * 1) > 2) & (examples.sums(is_highest * abs(beta)) > mass / 2)
    fixed = formulation.dual(examples).side_sums().sum(axis=1)
    return np.where(
        follows_bound, getattr(formulation, "C", 1.0) / highest, np.where(fixed > 0, fixed / mass, 1.0)
    )


def start_from(
    model: Model, support: np.ndarray, formulation: Formulation, data: TrainingSet
) -> Start | None:
    """Start from a model of the same classes, whose support vectors were the rows `support`."""
    if not len(support):
        return None
    found, classes = _members_of(model, support, data), len(model.counts)
    coefficients = np.zeros((len(data.rows), len(model.coefficients)))
    np.add.at(coefficients, found[found >= 0], model.coefficients.T[found >= 0])

    def start(some: slice, members: np.ndarray, examples: Examples) -> np.ndarray:
        sizes, row = np.diff(examples.edges), np.zeros(len(members), np.intp)
        if classes > 1:
            (first, second), own = class_pairs(classes), data.y[members]
            row = coefficient_row(own, np.repeat(first[some] + second[some], sizes) - own)
        beta = coefficients[members, row]
        return beta * np.repeat(_scales(formulation, examples, beta), sizes)

    return start
