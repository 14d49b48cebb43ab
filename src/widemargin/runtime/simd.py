"""A vector type for Numba, so that hot loops say what stays in registers.

A `Vector` is a few registers' worth of floats with the usual arithmetic; a number mixed with one is spread
over its lanes. It lowers to LLVM's portable vectors, which become AVX-512, AVX2 or NEON instructions.
Lanes never interact, except in `largest` and `total`, so results do not depend on the vector's width.
Offsets count elements of the flattened array and are not checked.
"""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable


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

# (2**f − 1)/f on [−1/2, 1/2], from the highest power down: Chebyshev fits for float32 and float64.
EXP2_SERIES = {
    32: (0.00133813025373208, 0.00966636851538545, 0.0555038101379646, 0.240223490380204, 0.693147180559945),
    64: (
        4.4549605981865186e-10,
        7.072585949269223e-09,
        1.0178062445845774e-07,
        1.321544258792169e-06,
        1.525273382983612e-05,
        0.0001540353044173605,
        0.0013333558146416936,
        0.009618129107606888,
        0.0555041086648216,
        0.24022650695910097,
        0.6931471805599453,
    ),
}
EXP2_FLOOR = -512.0  # In float64, 2**x is exactly 0 from here down.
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


def _pack(builder: Any, values: list[Any]) -> Any:
    array = ir.ArrayType(values[0].type, len(values))(ir.Undefined)
    for position, value in enumerate(values):
        array = builder.insert_value(array, value, position)
    return array


def _unpack(builder: Any, array: Any) -> list[Any]:
    return [builder.extract_value(array, position) for position in range(len(array.type.elements))]


def _pick(builder: Any, row: Any, positions: Any, other: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(I32, len(positions)), list(positions))
    return builder.shuffle_vector(row, row if other is None else other, mask)


def _spread(builder: Any, number: Any, row_type: Any) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(row_type.element, 1), None), number, I32(0))
    mask = ir.Constant(ir.VectorType(I32, row_type.count), None)
    return builder.shuffle_vector(first, first, mask)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _load(builder: Any, address: Any, row_type: Any) -> Any:
    return builder.load(builder.bitcast(address, row_type.as_pointer()), align=4)


def _store(builder: Any, address: Any, row: Any) -> None:
    builder.store(row, builder.bitcast(address, row.type.as_pointer()), align=4)


# Arithmetic, lane by lane.


def _result_type(*operands: Any) -> Vector | None:
    return max((each for each in operands if isinstance(each, Vector)), key=lambda v: v.depth, default=None)


def _lower(build: Callable[..., Any], context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    result = signature.return_type

    def row(kind: Any, value: Any, level: int) -> Any:
        if isinstance(kind, Vector):
            return builder.extract_value(value, min(level, kind.depth - 1))
        return _spread(builder, context.cast(builder, value, kind, result.dtype), result.row)

    levels = range(result.depth)
    rows = [
        build(builder, *(row(*pair, level) for pair in zip(signature.args, arguments, strict=True)))
        for level in levels
    ]
    return _pack(builder, rows)


def _lanewise(build: Callable[..., Any], *operands: Any) -> Any:
    result = _result_type(*operands)
    return result and (result(*operands), partial(_lower, build))


def _llvm(name: str, builder: Any, *rows: Any) -> Any:
    kind = rows[0].type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    function = builder.module.declare_intrinsic(name, fnty=ir.FunctionType(kind, [kind] * len(rows)))
    return builder.call(function, rows)


def _if_above(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return _if_above(builder, a, b, a, b)


def _exp2(builder: Any, x: Any) -> Any:
    """2**x = 2**whole · 2**fraction, for x ≤ 0. The result never falls into the slow subnormal range."""
    bits, mantissa, floor = (
        (32, 23, -64.0) if isinstance(x.type.element, ir.FloatType) else (64, 52, EXP2_FLOOR)
    )
    integers = ir.VectorType(ir.IntType(bits), x.type.count)

    def constant(number: float, kind: Any = x.type) -> Any:
        return _spread(builder, kind.element(number), kind)

    x, rounder = _maximum(builder, x, constant(floor)), constant(1.5 * 2**mantissa)
    whole = builder.fadd(
        x, rounder
    )  # The sum has no room for a fraction, and holds round(x) in its low bits.
    fraction = builder.fsub(x, builder.fsub(whole, rounder))
    series, *lower_powers = map(constant, (*EXP2_SERIES[bits], 1.0))
    for coefficient in lower_powers:
        series = _llvm("fmuladd", builder, series, fraction, coefficient)
    exponent = builder.shl(builder.bitcast(whole, integers), constant(mantissa, integers))
    power = builder.bitcast(builder.add(builder.bitcast(series, integers), exponent), x.type)
    # In float64 the floor is an exact 0, so that rounding noise never decides a row far from all others.
    return power if bits == 32 else builder.fsub(power, constant(2.0**floor))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in getattr(operator, _name), getattr(operator, "i" + _name):
        type_callable(_operator)(lambda context: lambda a, b: _result_type(a, b))
        for _operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
            lower_builtin(_operator, *_operands)(partial(_lower, getattr(ir.IRBuilder, _instruction)))
for _function, _name in (abs, "fabs"), (math.sqrt, "sqrt"):
    type_callable(_function)(lambda context: lambda a: _result_type(a))
    lower_builtin(_function, Vector)(partial(_lower, partial(_llvm, _name)))


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c."""
    return _lanewise(partial(_llvm, "fmuladd"), a, b, c)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    return _lanewise(_maximum, a, b)


@intrinsic
def if_above(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a > b, and `otherwise` elsewhere."""
    return _lanewise(_if_above, a, b, then, otherwise)


@intrinsic
def exp2(typing: Any, x: Any) -> Any:
    return _lanewise(_exp2, x)


@intrinsic
def filled(typing: Any, like: Any, number: Any) -> Any:
    """`number` in every lane of a vector like the given one, or like those of the given array."""
    result = like if isinstance(like, Vector) else Vector(like.dtype)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _lower(lambda _, row: row, context, builder, result(number), arguments[1:])

    return result(like, number), lower


@intrinsic
def part(typing: Any, vectors: Any, level: Any) -> Any:
    """One vector of a strip."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row, *others = _unpack(builder, arguments[0])
        for k, other in enumerate(others, 1):
            row = builder.select(builder.icmp_signed("==", arguments[1], arguments[1].type(k)), other, row)
        return _pack(builder, [row])

    return Vector(vectors.dtype)(vectors, types.intp), lower


@intrinsic
def widen(typing: Any, vector: Any) -> Any:
    """The same lanes in float64."""
    result = Vector(types.float64, vector.lanes)
    return result(vector), partial(_lower, lambda builder, row: builder.fpext(row, result.row))


# Across lanes.


@intrinsic
def lanes(typing: Any, array: Any) -> Any:
    """How many of this array's elements make a vector."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Vector(array.dtype).lanes)


@intrinsic
def lane_numbers(typing: Any, like: Any) -> Any:
    numbers = ir.Constant(like.row, [float(lane) for lane in range(like.lanes)])
    return like(like), partial(_lower, lambda builder, row: numbers)


def _fold(combine: Callable[..., Any], vector: Vector) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = builder.extract_value(arguments[0], 0)
        while half := row.type.count // 2:
            row = combine(
                builder, _pick(builder, row, range(half)), _pick(builder, row, range(half, 2 * half))
            )
        return builder.fpext(builder.extract_element(row, I32(0)), ir.DoubleType())

    return types.float64(vector), lower


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    return _fold(_maximum, vector)


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    return _fold(ir.IRBuilder.fadd, vector)


# Memory.


def _lower_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    first, result = _address(context, builder, signature.args[-2], *arguments[-2:]), signature.return_type
    addresses = (builder.gep(first, [I32(level * result.lanes)]) for level in range(result.depth))
    return _pack(builder, [_load(builder, address, result.row) for address in addresses])


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    return Vector(array.dtype)(array, types.intp), _lower_load


@intrinsic
def load_two(typing: Any, array: Any, offset: Any) -> Any:
    return Vector(array.dtype, depth=2)(array, types.intp), _lower_load


@intrinsic
def load_like(typing: Any, like: Any, array: Any, offset: Any) -> Any:
    """A load of as many lanes as `like` has."""
    return Vector(array.dtype, like.lanes)(like, array, types.intp), _lower_load


def _writer(combine: Callable[..., Any], array: Any, vector: Vector) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = _address(context, builder, array, *arguments[:2])
        for level, row in enumerate(_unpack(builder, arguments[2])):
            address = builder.gep(first, [I32(level * vector.lanes)])
            _store(builder, address, combine(builder, address, row))

    return (types.void(array, types.intp, vector), lower) if array.dtype == vector.dtype else None


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    return _writer(lambda builder, address, row: row, array, vector)


@intrinsic
def add_to(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    return _writer(
        lambda builder, address, row: builder.fadd(_load(builder, address, row.type), row), array, vector
    )


@intrinsic
def element(typing: Any, array: Any, offset: Any) -> Any:
    """array.flat[offset], without Python's test for a negative index."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments))

    return array.dtype(array, types.intp), lower


@intrinsic
def reshaped(typing: Any, memory: Any, height: Any, width: Any) -> Any:
    """The start of `memory` as a matrix."""
    result = types.Array(memory.dtype, 2, "C")

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, matrix = (
            context.make_array(memory)(context, builder, arguments[0]),
            context.make_array(result)(context, builder),
        )
        strides = [builder.mul(arguments[2], source.itemsize), source.itemsize]
        shape = list(arguments[1:])
        context.populate_array(
            matrix, data=source.data, shape=shape, strides=strides, itemsize=source.itemsize, meminfo=None
        )
        return matrix._getvalue()

    return result(memory, types.intp, types.intp), lower


@intrinsic
def strip(typing: Any, array: Any, offsets: Any, shift: Any) -> Any:
    """One vector for each offset, filled with array.flat[offset + shift]."""
    result = Vector(array.dtype, depth=len(offsets))

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        starts = (
            _address(context, builder, array, arguments[0], each) for each in _unpack(builder, arguments[1])
        )
        numbers = [builder.load(builder.gep(start, arguments[2:])) for start in starts]
        return _pack(builder, [_spread(builder, number, result.row) for number in numbers])

    return result(array, offsets, types.intp), lower


@intrinsic
def transpose(
    typing: Any, source: Any, offsets: Any, shift: Any, target: Any, offset: Any, stride: Any
) -> Any:
    """Copy a square: rows that start at source.flat[offsets + shift] become columns of `target`."""
    side, vector = len(offsets), Vector(source.dtype)
    row_type = ir.VectorType(vector.row.element, side)
    halves = [
        [k + second for k in range(half, half + side // 2) for second in (0, side)] for half in (0, side // 2)
    ]

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = _address(context, builder, source, arguments[0], arguments[2])
        rows = [
            _load(builder, builder.gep(first, [each]), row_type) for each in _unpack(builder, arguments[1])
        ]
        for _ in range(side.bit_length() - 1):  # Each pass is a perfect shuffle.
            rows = [
                _pick(builder, rows[k], half, rows[k + side // 2])
                for k in range(side // 2)
                for half in halves
            ]
        first = _address(context, builder, target, *arguments[3:5])
        for k, row in enumerate(rows):
            _store(builder, builder.gep(first, [builder.mul(arguments[5], arguments[5].type(k))]), row)

    return types.void(source, offsets, types.intp, target, types.intp, types.intp), lower


def _row_starts(count: int, matrix: Any, index: Any) -> Any:
    result = types.UniTuple(types.intp, count)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        width = builder.extract_value(context.make_array(matrix)(context, builder, arguments[0]).shape, 1)
        last = builder.sub(context.make_array(index)(context, builder, arguments[1]).nitems, width.type(1))
        places = [builder.add(arguments[2], width.type(k)) for k in range(count)]
        places = [builder.select(builder.icmp_signed("<", place, last), place, last) for place in places]
        rows = [builder.load(_address(context, builder, index, arguments[1], place)) for place in places]
        return _pack(builder, [builder.mul(row, width) for row in rows])

    return result(matrix, index, types.intp), lower


@intrinsic
def strip_starts(typing: Any, matrix: Any, index: Any, first: Any) -> Any:
    """Where DEPTH rows matrix[index[first:]] start. Past the end of `index`, its last row repeats."""
    return _row_starts(DEPTH, matrix, index)


@intrinsic
def square_starts(typing: Any, matrix: Any, index: Any, first: Any) -> Any:
    """The same for eight rows."""
    return _row_starts(8, matrix, index)


@intrinsic
def fetch_and_increment(typing: Any, counter: Any) -> Any:
    """counter[0]++, atomically: how threads share out work."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, counter, arguments[0], I32(0))
        return builder.atomic_rmw("add", address, context.get_constant(counter.dtype, 1), "monotonic")

    return counter.dtype(counter), lower
