"""The GPU back end: the device computes kernel values, and the host's solver does the rest.

The other modules of this package import CuPy, so they are imported only once a device is used.
"""

from copy import copy

import numpy as np

from widemargin.gram.matrix import Gram
from widemargin.gram.tiled import TileGram
from widemargin.model.expansion import AnyKernel, Model
from widemargin.solvers.control import Options
from widemargin.training.backend import Backend
from widemargin.training.data import TrainingSet

# What a stored sparse value costs, in dense columns. An estimate: cuBLAS is bound by arithmetic, and cuSPARSE
# by memory.
SPARSE_COST = 32.0


def what_is_missing() -> str | None:
    """Why CUDA cannot be used here, if it cannot."""
    try:
        import cupy
    except ImportError as error:
        return f"CuPy cannot be imported ({error}): install the extra widemargin[cuda]"
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return f"no NVIDIA GPU with a working driver was found ({error})"
    return None


class CudaBackend(Backend):
    latest: Gram | None = None  # A search's matrices at each γ share its rows on the device.

    def gram(self, data: TrainingSet, kernel: AnyKernel, origin: np.ndarray | None, options: Options) -> Gram:
        from widemargin.backends.cuda.gram import device_gram

        if options.solver == "platt":
            raise ValueError('solver="platt" takes one step at a time, on the CPU. Use it with device="cpu".')
        host = data.gram(kernel, origin, options, SPARSE_COST)
        if host.has_factor:  # The primal solver needs no kernel values.
            return host
        if not isinstance(host, TileGram):
            raise ValueError(
                "A Python kernel function cannot run under CUDA, and its matrix is too large to be computed "
                'first. Raise cache_size, or use device="cpu".'
            )
        self.latest = device_gram(host, self.latest)
        return self.latest


def on_device(model: Model) -> Model:
    """A copy that predicts on the GPU. Only a model's fields are saved, so nothing of the device's is."""
    from widemargin.backends.cuda.prediction import DeviceExpansion

    if "_on_device" not in vars(model):
        copied = copy(model)
        vars(copied).update(device="cuda", _expansion=DeviceExpansion(model))
        vars(model)["_on_device"] = copied
    return vars(model)["_on_device"]
