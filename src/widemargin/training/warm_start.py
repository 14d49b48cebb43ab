"""Where to start a fit, given an earlier solution. It changes how long a fit takes, never where it ends."""

import numpy as np

from widemargin.gram.duplicates import row_statistics
from widemargin.kernels import Kernel
from widemargin.model.expansion import Model
from widemargin.problem.dual import COST, MINUS, PLUS, Coefficients, Dual
from widemargin.training.data import TrainingSet

# With more than this share of support vectors at their bound, those are likelier to follow it than to stay.
FOLLOWING_SHARE = 0.25
FEWEST_AT_BOUND = 3  # Two free multipliers are often equal.


def started(dual: Dual, earlier: Coefficients, batch: slice, members: np.ndarray) -> Dual:
    """A batch's dual, at a feasible point near the `earlier` solution, which may have had another C or ν."""
    earlier = earlier.of(batch)
    variables = earlier.variables(batch, members, dual.offsets)
    problem = earlier.problem - batch.start
    beta = earlier.beta
    at_bound = abs(beta) == earlier.bound
    follows = np.bincount(problem, at_bound) > FOLLOWING_SHARE * np.bincount(problem)
    if not dual.admits_zero:  # The earlier β may have been rescaled, or have had other sums.
        masses = np.bincount(problem, abs(beta))
        beta = beta * dual.side_sums().sum(axis=1)[problem] / masses[problem]
    bounds = dual.multipliers[variables, np.where(beta > 0, PLUS, MINUS), COST]
    beta = np.where(at_bound & follows[problem], np.copysign(bounds, beta), beta)
    return dual.started_from(np.bincount(variables, beta, len(members)))


def coefficients_of(model: Model, support: np.ndarray, data: TrainingSet) -> Coefficients | None:
    """A model of the same classes, whose support vectors were the rows `support`, as a start on `data`."""
    if not len(support):
        return None
    function, vector, beta = model.entries()
    member = _members_of(model, support, data)[vector]
    is_found = member >= 0
    keys, places = np.unique((function * len(data.rows) + member)[is_found], return_inverse=True)
    problem, member = np.divmod(keys, len(data.rows))
    beta = np.bincount(places, beta[is_found]).astype(float)  # Duplicates are merged again.

    # The model does not know its C, but several multipliers at a side's highest level were at their bound.
    levels = abs(beta) / data.weights[member]
    sides = 2 * problem + (beta > 0)
    highest = np.zeros(2 * len(model.biases))
    np.maximum.at(highest, sides, levels)
    is_highest = levels > (1 - 1e-9) * highest[sides]
    at_bound = is_highest & (np.bincount(sides, is_highest)[sides] >= FEWEST_AT_BOUND)
    return Coefficients(problem, member, beta, np.where(at_bound, abs(beta), np.nan)).taken(beta != 0)


def _members_of(model: Model, support: np.ndarray, data: TrainingSet) -> np.ndarray:
    """Each support vector's number among the distinct rows, or −1. If it has moved, its hash finds it."""
    members = data.duplicates.groups(max(len(data.row_weights), support.max() + 1))[support]
    own = np.repeat(np.arange(len(model.counts)), model.counts).astype(np.uint64)
    keys = (data.y if len(model.counts) > 1 else np.zeros(len(data.y))).astype(np.uint64)
    if isinstance(model.kernel, Kernel) and data.statistics is not None:
        own += row_statistics(model.vectors).hashes
        keys += data.statistics.hashes[data.rows]
        order = np.argsort(keys)
        found = order[np.searchsorted(keys[order], own).clip(max=len(keys) - 1)]
        members = np.where((members >= 0) & (keys[members] == own), members, found)
    return np.where(keys[members] == own, members, -1)
