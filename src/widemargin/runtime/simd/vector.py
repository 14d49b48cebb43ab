"""The vector type, its width on this processor, and memory that is aligned for it."""

from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.extending import models, register_model


def _has_avx512() -> bool:
    """Whether Numba compiles for it: its settings may name another processor than this one."""
    settings: Any = numba.config
    if settings.CPU_FEATURES is not None:
        return "+avx512f" in settings.CPU_FEATURES
    with suppress(RuntimeError):  # On some systems LLVM cannot tell.
        return bool(settings.ENABLE_AVX and binding.get_host_cpu_features().get("avx512f"))
    return False


# A strip of DEPTH vectors must leave a few registers spare: 24 of AVX-512's 32, or 12 of AVX2's 16.
VECTOR_BYTES = 256 if _has_avx512() else 64
DEPTH = 6

I32 = ir.IntType(32)
intrinsic: Any = extending.intrinsic


def lanes_of(dtype: Any) -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def whole_vectors(count: int, dtype: Any) -> int:
    """`count`, rounded up to whole vectors."""
    return count + -count % lanes_of(dtype)


def aligned(count: int, dtype: Any) -> np.ndarray:
    """An empty array that starts on a cache line: a vector that straddles two loads at half speed."""
    size = count * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    skip = -memory.__array_interface__["data"][0] % 64
    return memory[skip : skip + size].view(dtype)


class Vector(types.Type):
    """`depth` rows of `lanes` floats."""

    def __init__(self, dtype: Any, lanes: int = 0, depth: int = 1) -> None:
        self.dtype, self.lanes, self.depth = dtype, lanes or 8 * VECTOR_BYTES // dtype.bitwidth, depth
        self.row = ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), self.lanes)
        super().__init__(f"Vector({dtype}, {self.lanes}, {depth})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(vector.row, vector.depth))


def pack_rows(builder: Any, values: list[Any]) -> Any:
    array = ir.ArrayType(values[0].type, len(values))(ir.Undefined)
    for position, value in enumerate(values):
        array = builder.insert_value(array, value, position)
    return array


def unpack_rows(builder: Any, array: Any) -> list[Any]:
    return [builder.extract_value(array, position) for position in range(len(array.type.elements))]


def shuffle(builder: Any, row: Any, positions: Any, other: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(I32, len(positions)), list(positions))
    return builder.shuffle_vector(row, row if other is None else other, mask)


def broadcast(builder: Any, number: Any, row_type: Any) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(row_type.element, 1), None), number, I32(0))
    mask = ir.Constant(ir.VectorType(I32, row_type.count), None)
    return builder.shuffle_vector(first, first, mask)


@intrinsic
def lanes(typing: Any, array: Any) -> Any:
    """How many of this array's elements make a vector."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Vector(array.dtype).lanes)
