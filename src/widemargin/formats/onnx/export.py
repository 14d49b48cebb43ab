"""A fitted estimator as an ONNX graph of standard operators, in float64.

ONNX's own SVM operators are float32, and know neither the Laplacian kernel nor sums and products.
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from widemargin import kernels
from widemargin.formats.native.file import check_estimator, final_svm
from widemargin.gram.matrix import Matrix
from widemargin.kernels.columns import positions
from widemargin.model.expansion import AnyKernel, Model
from widemargin.model.multiclass import pair_number
from widemargin.model.probabilities import COUPLING_TOLERANCE, LEAD, LEAST_PROBABILITY, Odds
from widemargin.runtime.simd.arithmetic import EXP2_FLOOR

if TYPE_CHECKING:
    from numpy.typing import DTypeLike
    from onnx import ModelProto
    from sklearn.base import BaseEstimator

    from widemargin.formats.onnx.graph import Graph, Value

VALUES_AT_ONCE = 2**21
MOST_EXPANDED = 1e4  # Of γ‖z‖². Beyond it, ‖x‖² + ‖z‖² − 2x·z would lose digits that matter.

Outputs = dict[str, tuple["Value", "DTypeLike", list[int]]]  # Each with its type and the shape of one row.


def to_onnx(model: BaseEstimator, input_dtype: DTypeLike = np.float64) -> ModelProto:
    """Convert a fitted estimator to an `onnx.ModelProto`.

    Its input `X` is a dense matrix. Its outputs are those of `predict`, `decision_function` and
    `predict_proba` that the estimator has, under those names and in that order.

    Parameters
    ----------
    model : a fitted widemargin estimator
        Its kernel may be a named one, or any sum, product, multiple or choice of columns of those.
    input_dtype : numpy.float64 or numpy.float32
        The type of `X`. The arithmetic is float64 either way.
    """
    from widemargin.formats.onnx.graph import Graph  # Only a call needs the package onnx.

    check_estimator(model)
    svm = final_svm(model, "ONNX")
    graph = Graph()
    X = graph.value("X")
    if np.dtype(input_dtype) not in (np.float64, np.float32):
        raise ValueError(f"input_dtype must be float64 or float32. Got {input_dtype!r}.")
    width = getattr(svm, "n_features_in_", None) or (*svm.model_.vectors.shape, "columns")[1]

    with graph.body() as body:  # A block of rows at a time, so that memory does not grow with rows × vectors.
        block = graph.value()
        results = _results(svm, _values(svm.model_, block)) if hasattr(svm, "model_") else _linear(svm, block)
        each_block = body([block.info(float)], [value.info(dtype) for value, dtype, _ in results.values()])
    height = np.int64(max(1, VALUES_AT_ONCE // graph.row_size))
    blocks = [graph.value() for _ in results]
    graph.node("SequenceMap", [X.astype(float).op("SplitToSequence", height)], blocks, body=each_block)

    outputs = []
    for pieces, (name, (_, dtype, shape)) in zip(blocks, results.items(), strict=True):
        whole = pieces.op("ConcatFromSequence", axis=0)
        if dtype is np.int64:
            labels = _labels(getattr(svm, "classes_", np.array([1, -1], np.int64)))
            whole = graph.op("Gather", labels, whole)
            dtype = labels.dtype
        graph.node("Identity", [whole], [output := graph.value(name)])
        outputs.append(output.info(dtype, ["rows", *shape]))
    return graph.model(type(svm).__name__, [X.info(input_dtype, ["rows", width])], outputs)


def _linear(svm: BaseEstimator, X: Value) -> Outputs:
    """`_results` for a model that is only w."""
    w = np.atleast_2d(svm.coef_) if svm.coef_.ndim == 1 else _dense(X.graph, svm.coef_)
    X.graph.row_size = len(w)
    values = X @ w.T + svm.intercept_
    if len(w) > 1:
        return {"predict": (_argmax(values), np.int64, []), "decision_function": (values, float, [len(w)])}
    f = values.take(0)
    if not hasattr(svm, "classes_"):
        return {"predict": (f, float, [])}
    return {"predict": ((f > 0.0).astype(np.int64), np.int64, []), "decision_function": (f, float, [])}


def _values(model: Model, X: Value) -> Value:
    """f(x) = Σ β K(support vector, x) + b for each function."""
    if not isinstance(model.kernel, str | kernels.Kernel):
        raise ValueError("ONNX cannot hold this model, whose kernel calls a Python function.")
    classes = len(model.counts)
    total = model.counts.sum()
    X.graph.row_size = max(total, classes**2)
    if not total:
        return X.reduce("Sum", 1, keep=True) * np.zeros(len(model.biases)) + model.biases
    if model.predicts_from_w or (isinstance(model.kernel, kernels.Linear) and len(model.biases) < total):
        return X @ _dense(X.graph, model.primal_weights()).T + model.biases
    K = X.take(model.vectors) if model.kernel == "precomputed" else _kernel(model.kernel, X, model.vectors)
    if classes <= 2:
        return K @ model.coefficients.T + model.biases
    # Each class's vectors give a partial sum against every other class, and each pair adds two of those.
    owners = np.split(np.arange(total), np.cumsum(model.counts)[:-1])
    sums = X.graph.op("Concat", *(K.take(own) @ model.coefficients[:, own].T for own in owners), axis=1)
    pairs, _ = _rivals(classes)  # The pair that each partial sum belongs to.
    of_first, of_second = np.argsort(pairs, axis=None, kind="stable").reshape(-1, 2).T
    return sums.take(of_first) + sums.take(of_second) + model.biases


def _kernel(kernel: AnyKernel, X: Value, vectors: Matrix) -> Value:
    match kernel:
        case kernels.Sum(parts) | kernels.Product(parts):
            combine = operator.add if isinstance(kernel, kernels.Sum) else operator.mul
            return reduce(combine, (_kernel(part, X, vectors) for part in parts))
        case kernels.Scaled(weight, inner):
            return float(weight) * _kernel(inner, X, vectors)
        case kernels.OnColumns(inner, columns):
            chosen = positions(columns, vectors.shape[1], None)
            return _kernel(inner, X.take(chosen), vectors[:, chosen])
    Z = _dense(X.graph, vectors)
    match kernel:
        case kernels.Linear():
            return X @ Z.T
        case kernels.Polynomial(degree, gamma, coef0):
            return (X @ Z.T * float(gamma) + float(coef0)) ** float(degree)
        case kernels.Sigmoid(gamma, coef0):
            return (X @ Z.T * float(gamma) + float(coef0)).op("Tanh")
        case kernels.Laplacian(gamma, norm):
            return _decay(_differences(X, Z).reduce(f"L{norm}", 2) * -float(gamma))
        case kernels.RBF(gamma):
            return _decay(_squared_distances(X, Z, gamma) * -float(gamma))
    raise ValueError(f"ONNX cannot hold the kernel {kernel!r}, which calls a Python function.")


def _differences(X: Value, Z: np.ndarray) -> Value:
    X.graph.row_size = max(X.graph.row_size, Z.size)
    return X.expand(1) - Z


def _squared_distances(X: Value, Z: np.ndarray, gamma: float) -> Value:
    centre = Z.mean(axis=0)
    norms = ((Z - centre) ** 2).sum(axis=1)
    if gamma * norms.max() > MOST_EXPANDED:
        return _differences(X, Z).reduce("SumSquare", 2)
    X = X - centre
    return X @ (-2 * (Z - centre).T) + norms + X.reduce("SumSquare", 1, keep=True)


def _results(svm: BaseEstimator, values: Value) -> Outputs:
    """What the estimator's methods return, except that `predict` gives a class's number, not its label."""
    classes = len(svm.model_.counts)
    f = values.take(0)
    if not hasattr(svm, "decision_function"):
        return {"predict": (f, float, [])}
    shape: list[int] = []
    # In this order, a value of 0 votes for the later class of its pair, and a tied vote goes to the earlier.
    order = getattr(svm.model_, "file_order", np.arange(max(2, classes)))
    if classes <= 2:
        first_wins = f > 0.0 if order[0] == 0 else (f * -1.0 > 0.0).op("Not")
        winners = first_wins.op("Not").astype(np.int64)
        decision = f * (-1.0 if classes == 2 else 1.0)
    else:
        pairs, is_first = _rivals(classes)
        rank = np.argsort(order)
        margins = values.take(pairs) * np.where(is_first, 1.0, -1.0)  # [row, class, rival]
        rivals = np.arange(classes - 1) + is_first
        votes = _wins(margins, wins_ties=rank[:, None] > rank[rivals])
        sums = margins.reduce("Sum", 2)
        # As in scikit-learn, the scores count a value of 0 for the pair's first class.
        scores = _wins(margins, wins_ties=is_first) + sums / (3.0 * (sums.op("Abs") + 1.0))
        if svm.break_ties:
            winners = _argmax(scores)
        else:
            winners = values.graph.op("Gather", order, _argmax(votes.take(order)))
        is_ovo = svm.decision_function_shape == "ovo"
        decision, shape = (values, [len(svm.model_.biases)]) if is_ovo else (scores, [classes])
    results: Outputs = {"predict": (winners, np.int64, []), "decision_function": (decision, float, shape)}
    if getattr(svm, "sigmoids_", None) is not None:
        shares = _probabilities(values * svm.sigmoids_[:, 0] + svm.sigmoids_[:, 1], classes)
        odds = Odds.of(vars(svm))
        weights = np.ones(classes) if odds.class_weights is None else odds.class_weights
        if odds.follows_vote:
            shares = _conceded(shares * weights, _argmax(votes), classes) * (1 / weights)
            shares = shares / shares.reduce("Sum", 1, keep=True)
        results["predict_proba"] = shares, float, [classes]
        if svm.is_calibrated_:
            results["predict"] = _argmax(shares * weights), np.int64, []
    return results


def _conceded(weighted: Value, winners: Value, classes: int) -> Value:
    """The weighted probabilities of `Odds.adjusted_to_vote`."""
    is_winner = winners.expand(1).op("Equal", np.arange(classes)).astype(float)
    level = ((weighted * is_winner).reduce("Sum", 1, keep=True) + weighted.reduce("Max", 1, keep=True)) * 0.5
    return weighted.op("Min", level).op("Max", is_winner * level * (1 + LEAD))


def _wins(margins: Value, wins_ties: np.ndarray) -> Value:
    """[row, class]: how many of its rivals it beats."""
    wins = (margins > 0.0).op("Or", margins.op("Equal", 0.0).op("And", wins_ties))
    return wins.astype(float).reduce("Sum", 2)


def _decay(exponent: Value) -> Value:
    """exp, with the tiles' exact 0 far from every support vector, where a bias of 0 is a tie."""
    return (exponent.op("Exp") - 2.0**EXP2_FLOOR).op("Max", 0.0)


def _probabilities(z: Value, classes: int) -> Value:
    """`probabilities.coupled`, step for step, on all rows at once. A converged row takes steps of 0."""
    if classes == 2:
        return 1.0 / (1.0 + (z * np.array([1.0, -1.0])).op("Exp"))
    graph = z.graph
    pairs, is_first = _rivals(classes)
    firsts = (1.0 / (1.0 + z.op("Exp"))).op("Max", LEAST_PROBABILITY).op("Min", 1 - LEAST_PROBABILITY)
    losses = firsts.take(pairs) * np.where(is_first, -1.0, 1.0) + 1.0 * is_first  # r_ji at [row, i, rival j]
    diagonal = losses.reduce("SumSquare", 2)
    entries = graph.op("Concat", firsts * (firsts - 1.0), diagonal, axis=1)
    places = np.diag(len(pairs.flat) // 2 + np.arange(classes))
    places[~np.eye(classes, dtype=bool)] = pairs.ravel()
    Q = entries.take(places)

    with graph.body() as body:
        sweep, goes_on, start = (graph.value() for _ in range(3))
        p = start
        Qp = (Q @ start.expand(2)).take(0, axis=2)
        pQp = (p * Qp).reduce("Sum", 1, keep=True)
        error = (Qp - pQp).op("Abs").reduce("Max", 1, keep=True)
        is_active = (error > COUPLING_TOLERANCE / classes).astype(float)
        for i in range(classes):
            step = is_active * (pQp - Qp.take([i])) / diagonal.take([i])
            p = (p + step * np.eye(1, classes, i)) / (1.0 + step)
            Qp = (Qp + step * Q.take(i)) / (1.0 + step)
            pQp = (p * Qp).reduce("Sum", 1, keep=True)
        inputs = [sweep.info(np.int64, []), goes_on.info(bool, []), start.info(float)]
        any_active = is_active.op("ReduceMax", keepdims=0) > 0.0
        each_sweep = body(inputs, [any_active.info(bool, []), p.info(float)])
    return graph.op("Loop", np.int64(max(100, classes)), True, diagonal * 0.0 + 1 / classes, body=each_sweep)


def _rivals(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """[class, rival]: the number of their pair, and whether the class is its first."""
    own, row = np.arange(classes)[:, None], np.arange(classes - 1)
    return pair_number(own, row, classes), row >= own


def _argmax(scores: Value) -> Value:
    return scores.op("ArgMax", axis=1, keepdims=0)


def _dense(graph: Graph, matrix: Matrix) -> np.ndarray:
    graph.check_room(8 * int(matrix.shape[0]) * int(matrix.shape[1]))
    return np.asarray(matrix, float) if isinstance(matrix, np.ndarray) else matrix.toarray()


def _labels(classes: np.ndarray) -> np.ndarray:
    if all(isinstance(label, str) for label in classes):
        return classes.astype(object)
    if classes.dtype.kind not in "biuf":
        raise ValueError(f"ONNX cannot hold labels such as {classes[0]!r}: it has numbers and strings.")
    return classes
