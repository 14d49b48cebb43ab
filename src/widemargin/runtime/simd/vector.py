"""The vector type, its width on this processor, and memory that is aligned for it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias, cast

import numba
import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.extending import models, register_model

if TYPE_CHECKING:  # Numba's private modules are never imported here at run time.
    from numba.core import base, typing
    from numba.core.datamodel import DataModelManager
    from numpy.typing import DTypeLike

Typing: TypeAlias = "typing.Context"  # Numba's state while it infers types.
Context: TypeAlias = "base.BaseContext"  # Its state while it emits LLVM instructions.
Signature: TypeAlias = "typing.Signature"
Array: TypeAlias = types.Array
Integer: TypeAlias = types.Integer
Builder: TypeAlias = ir.IRBuilder
Value: TypeAlias = ir.Value
Values: TypeAlias = Sequence[Value]
# What an intrinsic returns: its signature and the function that emits it, or None to refuse these types.
Definition: TypeAlias = "tuple[Signature, Callable[[Context, Builder, Signature, Values], Value]] | None"


def _has_avx512() -> bool:
    """Whether Numba compiles for it: its settings may name another processor than this one."""
    settings: Any = numba.config  # Its names are made at run time.
    if settings.CPU_FEATURES is not None:
        return "+avx512f" in settings.CPU_FEATURES
    with suppress(RuntimeError):  # On some systems LLVM cannot tell.
        return bool(settings.ENABLE_AVX and binding.get_host_cpu_features().get("avx512f"))
    return False


# A strip of DEPTH vectors must leave a few registers spare: 24 of AVX-512's 32, or 12 of AVX2's 16.
VECTOR_BYTES = 256 if _has_avx512() else 64
DEPTH = 6
CACHE_LINE = 64  # Bytes.

I32 = ir.IntType(32)
intrinsic: Any = extending.intrinsic  # Callers pass values, where the definition takes their types.


def lanes_of(dtype: "DTypeLike") -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def whole_vectors(count: int, dtype: "DTypeLike") -> int:
    """`count`, rounded up to whole vectors."""
    return count + -count % lanes_of(dtype)


def aligned(count: int, dtype: "DTypeLike") -> np.ndarray:
    """An empty array that starts on a cache line: a vector that straddles two loads at half speed."""
    size = count * np.dtype(dtype).itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    skip = -memory.__array_interface__["data"][0] % CACHE_LINE
    return memory[skip : skip + size].view(dtype)


class VectorValue(Protocol):
    """A value of type `Vector`, for the annotations of compiled functions."""

    def __add__(self, other: Self | float) -> Self: ...
    def __sub__(self, other: Self | float) -> Self: ...
    def __mul__(self, other: Self | float) -> Self: ...
    def __truediv__(self, other: Self | float) -> Self: ...
    def __abs__(self) -> Self: ...


class Vector(types.Type):
    """Numba's type for `depth` rows of `lanes` floats. Each row is one LLVM vector."""

    def __init__(self, dtype: types.Type, lanes: int = 0, depth: int = 1) -> None:
        self.dtype = cast(types.Float, dtype)
        self.lanes = lanes or 8 * VECTOR_BYTES // self.dtype.bitwidth
        self.depth = depth
        self.row = ir.VectorType(ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType(), self.lanes)
        super().__init__(f"Vector({dtype}, {self.lanes}, {depth})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: "DataModelManager", vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(vector.row, vector.depth))


def pack_rows(builder: Builder, values: Values) -> Value:
    array = ir.ArrayType(values[0].type, len(values))(ir.Undefined)
    for position, value in enumerate(values):
        array = builder.insert_value(array, value, position)
    return array


def unpack_rows(builder: Builder, array: Value) -> list[Value]:
    return [builder.extract_value(array, position) for position in range(len(array.type.elements))]


def shuffle(builder: Builder, row: Value, positions: Sequence[int], other: Value | None = None) -> Value:
    mask = ir.Constant(ir.VectorType(I32, len(positions)), list(positions))
    return builder.shuffle_vector(row, row if other is None else other, mask)


def broadcast(builder: Builder, number: Value, row_type: ir.VectorType) -> Value:
    first = builder.insert_element(ir.Constant(ir.VectorType(row_type.element, 1), None), number, I32(0))
    mask = ir.Constant(ir.VectorType(I32, row_type.count), None)
    return builder.shuffle_vector(first, first, mask)


@intrinsic
def lanes(typing: Typing, array: Array) -> Definition:
    """How many of this array's elements make a vector."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Vector(array.dtype).lanes)
