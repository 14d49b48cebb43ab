"""`DaskBackend`: the workers share each problem's rows or, if each can hold them all, the class pairs."""

import numpy as np

from widemargin.backends.dask.gram import DistributedGram
from widemargin.backends.dask.partitions import Partitions
from widemargin.backends.dask.tasks import COPIES, solve_as_tasks
from widemargin.gram.factor import Factor
from widemargin.gram.matrix import Gram, Matrix
from widemargin.kernels import Kernel, Linear
from widemargin.model.expansion import AnyKernel
from widemargin.solvers.control import Monitor, Options
from widemargin.training.backend import Backend
from widemargin.training.checkpoint import Checkpoint
from widemargin.training.data import TrainingSet
from widemargin.training.job import Job
from widemargin.training.solved import Solved

LEAST_ROWS_PER_WORKER = 10_000  # In a problem that all solve together. With fewer, they mostly wait.


class DaskBackend(Backend):
    def __init__(self, X: Partitions) -> None:
        self.X = X

    def gram(self, data: TrainingSet, kernel: AnyKernel, origin: np.ndarray | None, options: Options) -> Gram:
        assert isinstance(kernel, Kernel)
        return DistributedGram(self.X, kernel, origin, options.n_jobs)

    def factor(
        self, X: Matrix, bias_columns: np.ndarray, origin: np.ndarray | None, options: Options
    ) -> Factor:
        gram = DistributedGram(self.X, Linear(), origin, options.n_jobs)
        return gram.factor(np.arange(X.shape[0]), bias_columns, 1)

    def solve(self, job: Job, gram: Gram, monitor: Monitor, checkpoint: Checkpoint | None) -> Solved:
        threads = list(self.X.client.nthreads().values()) or [1]
        if self._suits_tasks(job.problems.sizes, threads):
            return solve_as_tasks(self.X, job, sum(threads), monitor, checkpoint)
        job.problems.data.refuse_overflow(gram)
        return super().solve(job, gram, monitor, checkpoint)

    def _suits_tasks(self, sizes: np.ndarray, threads: list[int]) -> bool:
        """Whether the class pairs are many or small, and every worker can hold all the rows."""
        is_small = sizes.max() < LEAST_ROWS_PER_WORKER * min(len(threads), len(sizes))
        is_even = (sizes**2.0).sum() >= 2 * sum(threads) * sizes.max() ** 2.0
        return bool(len(sizes) > 1 and (is_small or is_even) and self.X.fits_each_worker(COPIES))
