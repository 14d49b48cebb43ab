"""`Backend`: the interface between a fit and the hardware that it runs on."""

import numpy as np

from widemargin.gram.factor import Factor, compacted
from widemargin.gram.matrix import Gram, Matrix
from widemargin.gram.origin import moved
from widemargin.model.expansion import AnyKernel
from widemargin.runtime.threads import thread_count
from widemargin.solvers.control import Monitor, Options
from widemargin.training.checkpoint import Checkpoint
from widemargin.training.data import TrainingSet
from widemargin.training.job import Job
from widemargin.training.solved import Solved


class Backend:
    """This machine's processor. A GPU overrides `gram`; a cluster may also solve class pairs as tasks."""

    def gram(self, data: TrainingSet, kernel: AnyKernel, origin: np.ndarray | None, options: Options) -> Gram:
        """The kernel matrix of `data.X` − `origin`. A back end serves one set of rows."""
        return data.gram(kernel, origin, options)

    def factor(
        self, X: Matrix, bias_columns: np.ndarray, origin: np.ndarray | None, options: Options
    ) -> Factor:
        """Of X − `origin`, for a model that is only w."""
        return compacted(moved(X, origin), bias_columns, thread_count(options.n_jobs))

    def solve(self, job: Job, gram: Gram, monitor: Monitor, checkpoint: Checkpoint | None) -> Solved:
        monitor.share_time(job.options.max_time)
        return job.solve_all(gram, monitor, checkpoint)


CPU = Backend()
