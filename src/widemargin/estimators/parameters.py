"""What each parameter may be."""

import math
import os
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.backends import DEVICES, backend_for
from widemargin.kernels import Kernel
from widemargin.problem.losses import LOSSES, REGRESSION_LOSSES


class Rule(NamedTuple):
    allows: Callable[[object], bool]
    words: str  # They complete "The parameter must be …".


def _number(holds: Callable[[Any], bool], words: str, kind: type = Real) -> Rule:
    return Rule(lambda value: (type(value) is int or isinstance(value, kind)) and holds(value), words)


def one_of(*names: str) -> Rule:
    words = f"one of {', '.join(map(repr, names))}"
    return Rule(lambda value: isinstance(value, str) and value in names, words)


def _instance(words: str, *kinds: type) -> Rule:
    return Rule(lambda value: isinstance(value, kinds), words)


def _either(first: Rule, second: Rule) -> Rule:
    words = f"{first.words}, or {second.words}"
    return Rule(lambda value: first.allows(value) or second.allows(value), words)


NONE = _instance("None", type(None))
FLAG = _instance("True or False", bool, np.bool_)
POSITIVE = _number(lambda value: value > 0, "a number above 0")
FINITE_POSITIVE = _number(lambda value: 0 < value < math.inf, "a finite number above 0")
NOT_NEGATIVE = _number(lambda value: 0 <= value < math.inf, "a finite number, 0 or above")
REGRESSION_LOSS = one_of(*REGRESSION_LOSSES)

RULES: dict[str, Rule] = {
    "C": POSITIVE,
    "nu": _number(lambda value: 0 < value <= 1, "a number above 0 and at most 1"),
    "epsilon": NOT_NEGATIVE,
    "loss": one_of(*LOSSES),
    "kernel": _either(
        one_of("linear", "poly", "rbf", "laplacian", "sigmoid", "precomputed"),
        Rule(lambda value: isinstance(value, Kernel) or callable(value), "a kernel object or function"),
    ),
    "degree": _number(lambda value: 0 <= value < 2**31, "an integer from 0 to 2**31 - 1", Integral),
    "gamma": _either(one_of("scale", "auto"), NOT_NEGATIVE),
    "coef0": _number(math.isfinite, "a finite number"),
    "tol": FINITE_POSITIVE,
    "cache_size": POSITIVE,
    "max_iter": _number(lambda value: value >= -1, "an integer, -1 or above", Integral),
    "max_time": _either(NONE, POSITIVE),
    "n_jobs": _either(NONE, _number(lambda value: value != 0, "an integer other than 0", Integral)),
    "device": one_of(*DEVICES),
    "verbose": _either(FLAG, _number(lambda value: value >= 0, "an integer, 0 or above", Integral)),
    "shrinking": FLAG,
    # scikit-learn's default, which `SVC(**theirs.get_params())` passes on, is a word that means False.
    "probability": Rule(_either(FLAG, one_of("deprecated")).allows, FLAG.words),
    "break_ties": FLAG,
    "warm_start": FLAG,
    "checkpoint": _instance("None or a path", type(None), str, os.PathLike),
    "refit": FLAG,
    "cv": Rule(lambda cv: not isinstance(cv, str) or cv == "loo", "a count, a splitter, splits or 'loo'"),
    "scoring": _either(_instance("None, one scorer's name", type(None), str), Rule(callable, "a function")),
    "class_weight": _either(_instance("None or a dict", type(None), dict), one_of("balanced")),
    "decision_function_shape": one_of("ovr", "ovo"),
    "penalty": one_of("l1", "l2"),
    "multi_class": one_of("ovr", "crammer_singer"),
    "dual": _either(FLAG, one_of("auto")),
    "fit_intercept": FLAG,
    "intercept_scaling": _number(lambda value: 1e-100 < value < 1e100, "a number from 1e-100 to 1e100"),
    "solver": one_of("block", "platt"),
    "random_state": _either(
        _instance("None or a RandomState", type(None), np.random.RandomState),
        _number(lambda value: 0 <= value < 2**32, "an integer from 0 to 2**32 - 1", Integral),
    ),
}


def check_parameters(estimator: BaseEstimator) -> None:
    rules = RULES | getattr(estimator, "_RULES", {})
    for name, value in vars(estimator).items():
        if name in rules and not rules[name].allows(value):
            kind = type(estimator).__name__
            raise ValueError(
                f"The {name!r} parameter of {kind} must be {rules[name].words}. Got {value!r} instead."
            )
    backend_for(getattr(estimator, "device", "cpu"))
