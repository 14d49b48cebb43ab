"""Time one library on one workload, in this process, and print the result as JSON."""

import json
import resource
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
from judge import kkt_gap, scale_gamma
from scipy import sparse
from workloads import available, load

# In the order in which they are usually fastest. Intel's extension is at its best on dense float32 rows.
PEERS = {"Intel float32": "sklearnex", "Intel": "sklearnex", "LIBSVM": "libsvm", "scikit-learn": "sklearn"}
OURS = "widemargin"


class Libsvm:
    def __init__(self, workload, X):
        given = {"kernel": "rbf", "gamma": scale_gamma(X)} | workload.parameters
        flags = {"C": "c", "gamma": "g", "nu": "n", "coef0": "r", "epsilon": "p"}
        kind = ["SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"].index(workload.estimator)
        self.options = f"-q -m 200 -s {kind} -t {['linear', 'poly', 'rbf'].index(given.pop('kernel'))} "
        self.options += " ".join(f"-{flags[name]} {value}" for name, value in given.items())
        self.api = import_module("libsvm.svmutil")

    def fit(self, X, y):
        self.model = self.api.svm_train(y.astype(float), sparse.csr_matrix(X), self.options)
        return self

    def predict(self, X):
        return self.api.svm_predict([], sparse.csr_matrix(X), self.model, "-q")[0]


def median_time(call, at_least=1):
    times = []
    while len(times) < at_least or sum(times) < 0.7:
        started, result = time.perf_counter(), call()
        times.append(time.perf_counter() - started)
    return float(np.median(times)), result


def floor(model, X):
    """The time for one kernel value for each row and support vector, at our tiles' best rate."""
    from widemargin.gram.matrix import SINGLE
    from widemargin.gram.tiled import KernelGram
    from widemargin.runtime.threads import thread_count

    rows = np.arange(min(X.shape[0], 8192))
    gram, columns = KernelGram(model.model_.kernel.terms(), X[rows]), np.resize(rows, 2016)
    seconds, _ = median_time(lambda: gram.matvec(rows, columns, np.ones(2016), SINGLE, thread_count(None)), 3)
    return seconds / (len(rows) * 2016) * X.shape[0] * len(model.support_)


def measure(contender, workload, folder):
    X, y, X_test = load(workload, folder)
    given = X
    if contender == "Intel float32":
        if X.shape[1] > 5000:
            return None
        given, X_test = ((A.toarray() if sparse.issparse(A) else A).astype("f4") for A in (X, X_test))
    if contender == "LIBSVM":
        model = Libsvm(workload, X)
    else:
        module = import_module(OURS if contender == OURS else f"{PEERS[contender]}.svm")
        if not hasattr(module, workload.estimator):
            return None
        model = getattr(module, workload.estimator)(**workload.parameters)
    model.fit(given[:400], y[:400]).predict(X_test[:50])
    print("ready", flush=True)
    runs = 3 if contender == OURS else 1  # The median of three leaves out compilation.
    result = {"fit": median_time(lambda: model.fit(given, y), runs)[0]}
    result["predict"] = median_time(lambda: model.predict(X_test), runs)[0]
    result["megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (
        20 if sys.platform == "darwin" else 10
    )
    print("timed", flush=True)
    result["gap"] = 0.0 if contender == "LIBSVM" else kkt_gap(workload, model, X, y)
    return result | ({"floor": floor(model, X), "rows": len(y)} if contender == OURS else {})


if __name__ == "__main__":
    contender, name, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3]) if sys.argv[3:] else None
    print(json.dumps(measure(contender, available(folder)[name], folder)))
