"""The vector type, its width on this processor, and memory that is aligned for it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeAlias, cast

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
# What an intrinsic returns: its signature and the function that emits it, or None to refuse these types.
Definition: TypeAlias = "tuple[typing.Signature, Callable[[Call], ir.Value]] | None"


def has_feature(name: str) -> bool:
    """Whether Numba compiles for it: its settings may name another processor than this one."""
    settings: Any = numba.config  # Its names are made at run time.
    if settings.CPU_FEATURES is not None:
        return f"+{name}" in settings.CPU_FEATURES
    with suppress(RuntimeError):  # On some systems LLVM cannot tell.
        return bool(settings.ENABLE_AVX and binding.get_host_cpu_features().get(name))
    return False


# A strip of DEPTH vectors must leave a few registers spare: 24 of AVX-512's 32, or 12 of AVX2's 16.
VECTOR_BYTES = 256 if has_feature("avx512f") else 64
DEPTH = 6
CACHE_LINE = 64  # Bytes.

I32 = ir.IntType(32)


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
    def __rsub__(self, other: float) -> Self: ...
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


class Call(NamedTuple):
    """One use of an intrinsic, while its instructions are emitted."""

    context: "base.BaseContext"
    builder: ir.IRBuilder
    signature: "typing.Signature"
    arguments: Sequence[ir.Value]

    def array(self, position: int) -> Any:
        """The fields of an argument that is an array."""
        structure = self.context.make_array(self.signature.args[position])
        return structure(self.context, self.builder, self.arguments[position])

    def address(self, position: int, offset: ir.Value) -> ir.Value:
        return self.builder.gep(self.array(position).data, [offset])

    def unpacked(self, position: int) -> list[ir.Value]:
        """The rows of an argument that is a vector, or the items of a tuple."""
        packed = self.arguments[position]
        return [self.builder.extract_value(packed, k) for k in range(len(packed.type.elements))]

    def packed(self, values: Sequence[ir.Value]) -> ir.Value:
        packed = ir.ArrayType(values[0].type, len(values))(ir.Undefined)
        for k, value in enumerate(values):
            packed = self.builder.insert_value(packed, value, k)
        return packed


def intrinsic(define: Callable[..., Definition]) -> Any:
    """Callers pass values, where the definition takes their types."""

    @wraps(define)
    def typed(*argument_types: object) -> object:
        definition = define(*argument_types)
        return definition and (definition[0], lambda *call: definition[1](Call(*call)))

    return extending.intrinsic(typed)


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, positions: Sequence[int]) -> ir.Value:
    """These of the two rows' lanes, which are numbered through both."""
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(positions))(list(positions)))


def broadcast(builder: ir.IRBuilder, number: ir.Value, row_type: ir.VectorType) -> ir.Value:
    first = builder.insert_element(ir.VectorType(row_type.element, 1)(None), number, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, row_type.count)(None))


@intrinsic
def lanes(typing: Typing, array: types.Array) -> Definition:
    """How many of this array's elements make a vector."""
    return types.intp(array), lambda call: call.context.get_constant(types.intp, Vector(array.dtype).lanes)
