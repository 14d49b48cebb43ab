"""CuPy's stand-in, on NumPy and SciPy.

It has only what CuPy has, and fails where NumPy would forgive: if a host array meets a device array, or the
host reads a device array without asking for a copy.
"""

import operator
import sys
import weakref
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np
from scipy import sparse

FUNCTIONS = "arange exp2 maximum nonzero ones_like sqrt unique where zeros"


class Device:
    """The simulated device's memory and settings, and a count of what it does."""

    def __init__(self):
        self.allocated = 0
        self.reset()

    def reset(self, memory=2**27):
        self.memory = self.allocated + memory
        self.uses_tf32 = False
        self.products = []  # The type of each matrix product.
        self.uploads = []  # The shape of each array that the host has sent.

    def allocate(self, array):
        if array.flags.owndata:
            self.allocated += array.nbytes
            weakref.finalize(array, self.free, array.nbytes)
            assert self.allocated <= self.memory, "the device's memory is overdrawn"

    def free(self, size):
        self.allocated -= size


DEVICE = Device()


def unwrapped(value):
    if isinstance(value, tuple):
        return tuple(map(unwrapped, value))
    assert not (isinstance(value, np.ndarray | list) or sparse.issparse(value)), "a host array met the device"
    return value._held if isinstance(value, OnDevice) else value


def wrapped(value):
    if isinstance(value, tuple):
        return tuple(map(wrapped, value))
    if sparse.issparse(value):
        return CSR(value)
    return Array(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def on_device(function):
    def call(*arguments, **named):
        with np.errstate(all="ignore"):  # A device raises no floating-point warnings.
            return wrapped(function(*unwrapped(arguments), **named))

    return call


def method(name):
    return on_device(lambda held, *arguments, **named: getattr(held, name)(*arguments, **named))


def attribute(name):
    return property(on_device(operator.attrgetter(name)))


def product(a, b):
    """Like cuBLAS, it sums in an order that depends on the shapes, and may round its operands to TF32."""
    assert a.dtype == b.dtype
    DEVICE.products.append(a.dtype)
    if DEVICE.uses_tf32 and a.dtype == np.float32:
        a, b = ((each.view(np.int32) & ~0x1FFF).view(np.float32) for each in (a, b))
    order = np.random.default_rng([*a.shape, *b.shape]).permutation(len(b))
    return a[:, order] @ b[order]


class OnDevice:
    __array_ufunc__ = None  # NumPy's operators then leave the work to ours, which refuse its arrays.
    shape = attribute("shape")
    dtype = attribute("dtype")
    sum = method("sum")
    __getitem__ = method("__getitem__")
    __sub__ = method("__sub__")

    def __array__(self, *_, **__):
        raise AssertionError("the host read a device array")

    __bool__ = __iter__ = __array__


class Array(OnDevice):
    __module__ = "cupy"
    T = attribute("T")
    __matmul__ = on_device(product)

    def __init__(self, held):
        self._held = held
        if not any(each.__callback__ for each in weakref.getweakrefs(held)):  # Not counted yet.
            DEVICE.allocate(held)

    def get(self, out=None):
        if out is None:
            return self._held.copy()
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        assert out.flags.c_contiguous
        out[...] = self._held
        return out


for name in "abs add gt iadd imul invert isub le len mul radd rmul rsub setitem truediv".split():  # noqa: SIM905
    setattr(Array, f"__{name}__", method(f"__{name}__"))
for name in "astype", "ravel":
    setattr(Array, name, method(name))


class CSR(OnDevice):
    nnz = attribute("nnz")
    indices = attribute("indices")
    indptr = attribute("indptr")
    data = attribute("data").setter(lambda self, data: setattr(self._held, "data", unwrapped(data)))
    toarray = method("toarray")
    __matmul__ = method("__matmul__")

    def __init__(self, source, shape=None):
        source = source if sparse.issparse(source) else unwrapped(source)
        self._held = sparse.csr_matrix(source, shape, copy=True)
        self._held.sum_duplicates()  # As CuPy does before most operations.
        DEVICE.allocate(self._held.data)


def asarray(array):
    assert isinstance(array, np.ndarray)
    DEVICE.uploads.append(array.shape)
    return Array(array.copy())


def module(name, **members):
    result = ModuleType(name)
    vars(result).update(members)
    return result


RUNTIME = SimpleNamespace(
    getDeviceCount=lambda: 1, memGetInfo=lambda: (DEVICE.memory - DEVICE.allocated, DEVICE.memory)
)
CUPY = module(
    "cupy",
    ndarray=Array,
    asarray=asarray,
    cuda=SimpleNamespace(runtime=RUNTIME, Device=nullcontext, Stream=SimpleNamespace(null=nullcontext())),
    get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
    **{name: on_device(getattr(np, name)) for name in FUNCTIONS.split()},
)
SPARSE = module("cupyx.scipy.sparse", csr_matrix=CSR)
SCIPY = module("cupyx.scipy", sparse=SPARSE)


def simulate(monkeypatch):
    """Put the stand-in where `import cupy` finds it."""
    for each in CUPY, module("cupyx", scipy=SCIPY), SCIPY, SPARSE:
        monkeypatch.setitem(sys.modules, each.__name__, each)
    DEVICE.reset()
    return DEVICE
