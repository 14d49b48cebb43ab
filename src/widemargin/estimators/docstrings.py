"""Each parameter and fitted attribute, described once for all the estimators that have it."""

import inspect
from collections.abc import Iterable

from sklearn.base import ClassifierMixin

from widemargin.estimators.constructors import Kind, constructed
from widemargin.problem.losses import LOSSES, LOSSES_WITH_PROBABILITIES


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


# For each name: its type, then what it means.
PARAMETERS = {
    "C": """float
        The price of errors, against a wide margin or a flat function. In `SVC` and `SVR`, `float("inf")`
        allows no error, and rows that make that impossible are a ValueError.""",
    "nu": """float in (0, 1]
        At most this share of the weight is inside the margin (or outside the tube or region), and at least
        this share supports it.""",
    "epsilon": """float
        Half the width of the tube within which errors cost nothing.""",
    "loss": f"""str
        What a row pays for its margin: one of {_quoted(LOSSES)}.
        Some ({_quoted(LOSSES_WITH_PROBABILITIES)}) have probabilities of their own, and make every row a
        support vector. In regression "epsilon_insensitive" aims near the median, and
        "squared_epsilon_insensitive" near the mean.""",
    "kernel": """str, Kernel or callable
        "linear", "poly", "rbf", "laplacian" (in the L1 norm) or "sigmoid"; "precomputed", if X is a kernel
        matrix; an object from `widemargin.kernels`; or a function `k(X, Z)` that returns the matrix between
        any two lists of rows, which need not be numbers.""",
    "degree": """int
        The degree of the "poly" kernel.""",
    "gamma": """float, "scale" or "auto"
        γ of the named kernels. "scale" is 1/(columns × the variance of all values, rows counted by
        `sample_weight`), and "auto" is 1/columns.""",
    "coef0": """float
        The constant of the "poly" and "sigmoid" kernels.""",
    "shrinking": """bool
        Whether to set aside rows that are far from the margin until the end. It changes only the speed.""",
    "probability": """bool
        Whether to fit probabilities on held-out decision values. `predict` is then the class with the
        highest class weight × probability.""",
    "tol": """float
        The fit ends when the KKT gap, in float64, is at most this. For targets whose standard deviation is
        below 1, it is multiplied by that.""",
    "cache_size": """float
        The most megabytes of kernel values to keep. Unless it is lowered, a kernel function's whole matrix
        is kept where memory allows.""",
    "verbose": """bool
        Whether to show a progress bar.""",
    "max_iter": """int
        The most steps for each problem, or -1 for no limit. Reaching it gives a usable model and a
        ConvergenceWarning.""",
    "max_time": """float or None
        The most seconds to spend solving. Reaching it gives a usable model and a ConvergenceWarning.""",
    "n_jobs": """int or None
        Threads for fitting and predicting. None or -1 is every core that the process may use, and -2 all but
        one. The model is the same for every value.""",
    "device": """{"cpu", "cuda"}
        Where to fit and predict. "cuda" needs an NVIDIA GPU and the extra `widemargin[cuda]`.""",
    "warm_start": """bool
        Whether `fit` starts from the last fit. Parameters and rows may have changed; the optimum is the same
        as from a cold start.""",
    "checkpoint": """str, path or None
        A file that keeps the fit's progress. If it exists, the fit goes on from there, or refuses it if it
        was made from other data or parameters.""",
    "solver": """{"block", "platt"}
        Block SMO, or Platt's original algorithm, which is far slower and is there to be studied.""",
    "class_weight": """dict, "balanced" or None
        A factor for the weights of each class's rows. "balanced" gives the classes equal total weight.""",
    "decision_function_shape": """{"ovr", "ovo"}
        With more than two classes, whether `decision_function` has a column for each class or for each pair.
        Training is always one against one.""",
    "break_ties": """bool
        Whether a tied vote goes to the class with the highest `decision_function`, not to the earliest.""",
    "random_state": """int, RandomState or None
        Seeds the folds of `probability=True`. None is a fixed seed.""",
}

ATTRIBUTES = {
    "classes_": """ndarray of shape (n_classes,)
        The sorted labels of the classes that had any weight.""",
    "class_weight_": """ndarray of shape (n_classes,)
        The factor that `class_weight` gave each class.""",
    "convergence_": """Convergence
        How the fit ended: its `objective`, `gap`, `reason` and, if it stopped short, `duality_gap`.""",
    "gamma_": """float or None
        The γ that was used, with a named kernel.""",
    "support_": """ndarray of shape (n_SV,)
        The support vectors' numbers among the rows given to `fit`.""",
    "n_iter_": """int, or in classification ndarray of shape (n_pairs,)
        The steps taken.""",
    "fit_status_": """int
        0 if the fit ended at the optimum, else 1.""",
    "shape_fit_": """tuple
        The shape of the training X.""",
    "n_features_in_": """int
        The number of columns of the training X.""",
    "feature_names_in_": """ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.""",
}

SEARCH_PARAMETERS = PARAMETERS | {
    "Cs": """list of float, int or None
        The values of C to try, or how many of them to spread over a wide range. None searches freely.""",
    "gammas": """list, int or None
        The same for γ, if the kernel has one. A named kernel's list may hold "scale" and "auto".""",
    "epsilons": """list of float, int or None
        The same for ε.""",
    "cv": """int, splitter, list of splits, "loo" or None
        As in GridSearchCV, where None is 5 folds. "loo" is exact leave-one-out, scored over all rows.""",
    "scoring": """str, callable or None
        One of scikit-learn's scorers, or a function `(estimator, X, y)`. None is accuracy, or R².""",
    "refit": """bool
        Whether to fit the best point on all the rows, as `best_estimator_`.""",
    "max_time": """float or None
        The most seconds to search. The best point so far is then fitted.""",
    "probability": """bool
        Whether `best_estimator_` has probabilities. The search scores them only if the scorer asks.""",
    "cache_size": """float
        The most megabytes of kernel values for each running fit, and for the matrix that they all share.""",
}
SEARCH_ATTRIBUTES = {
    "best_params_": """dict
        The point with the highest mean score.""",
    "best_score_": """float
        That score.""",
    "best_index_": """int
        Its position in `cv_results_`.""",
    "best_estimator_": """SVC or SVR
        The model of all the rows at that point, if `refit`.""",
    "cv_results_": """dict of arrays
        Each scored point, as GridSearchCV lays them out.""",
    "n_splits_": """int
        The number of splits; 1 with "loo".""",
    "stopped_by_": """{None, "max_time", "interrupt"}
        What ended the search early.""",
    **{name: ATTRIBUTES[name] for name in ("classes_", "n_features_in_", "feature_names_in_")},
}

LINEAR_PARAMETERS = PARAMETERS | {
    "C": """float
        The price of errors, against small weights.""",
    "penalty": """{"l2", "l1"}
        The norm of the weights. "l1" leaves many of them at exactly 0, and needs the squared hinge.""",
    "loss": """str
        "squared_hinge" or "hinge" in classification; "epsilon_insensitive" or "squared_epsilon_insensitive"
        in regression.""",
    "multi_class": """{"ovr", "crammer_singer"}
        A problem for each class against the rest, or one for all, which ignores `penalty` and `loss`.""",
    "class_weight": """dict, "balanced" or None
        A factor for the weights of each class's rows. As in LIBLINEAR, with more than two classes and "ovr"
        it counts only in the class's own problem.""",
    "fit_intercept": """bool
        Whether f has a bias.""",
    "intercept_scaling": """float
        The bias is the weight of a column of this value, so a larger one penalises it less.""",
    "dual": """bool or "auto"
        It has no effect, but that the combinations that scikit-learn refuses are refused.""",
    "tol": """float
        The fit ends when the duality gap, in float64, is at most this share of the objective.""",
    "max_iter": """int
        The most Newton steps and passes over the rows, or -1 for no limit. Reaching it gives a usable model
        and a ConvergenceWarning.""",
    "random_state": """int, RandomState or None
        It has no effect: the fit is the same on every run.""",
}
LINEAR_ATTRIBUTES = {
    "coef_": """ndarray of shape (1 or n_classes, n_features), or in regression (n_features,)
        The weight of each column.""",
    "intercept_": """ndarray of shape (1 or n_classes,)
        The biases; 0.0 without `fit_intercept`.""",
    "convergence_": """Convergence
        How the fit ended. Its `gap` is the largest duality gap, as a share of that problem's objective.""",
    "n_iter_": """int
        The most Newton steps and passes that a problem took.""",
    **{name: ATTRIBUTES[name] for name in ("classes_", "n_features_in_", "feature_names_in_")},
}


def _section(title: str, entries: dict[str, str]) -> str:
    lines = [f"{name} : {text}".replace("\n" + 8 * " ", "\n    ") for name, text in entries.items()]
    return "\n".join([title, "-" * len(title), *lines])


def documented(kind: Kind) -> Kind:
    """Give a class its constructor, and the Parameters and Attributes sections before its Examples."""
    constructed(kind)
    if not kind.__doc__:  # python -OO drops them.
        return kind
    signature = inspect.signature(kind).parameters
    texts, attributes = PARAMETERS, ATTRIBUTES
    if "cv" in signature:
        texts, attributes = SEARCH_PARAMETERS, SEARCH_ATTRIBUTES
    elif "kernel" not in signature:
        texts, attributes = LINEAR_PARAMETERS, LINEAR_ATTRIBUTES
    parameters = {
        name: texts[name].replace("\n", f", default={parameter.default!r}\n", 1)
        for name, parameter in signature.items()
    }
    if not issubclass(kind, ClassifierMixin):
        attributes = {name: text for name, text in attributes.items() if "class" not in name}
    summary, heading, examples = inspect.cleandoc(kind.__doc__).partition("\n\nExamples\n")
    sections = summary, _section("Parameters", parameters), _section("Attributes", attributes)
    kind.__doc__ = "\n\n".join(sections) + heading + examples
    return kind
