"""Arithmetic on vectors: lane by lane, and then across lanes."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from widemargin.runtime.simd.vector import (
    I32,
    Vector,
    broadcast,
    intrinsic,
    pack_rows,
    shuffle,
    unpack_rows,
)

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


def _result_type(*operands: Any) -> Vector | None:
    return max((each for each in operands if isinstance(each, Vector)), key=lambda v: v.depth, default=None)


def _lower(build: Callable[..., Any], context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    result = signature.return_type

    def row(kind: Any, value: Any, level: int) -> Any:
        if isinstance(kind, Vector):
            return builder.extract_value(value, min(level, kind.depth - 1))
        return broadcast(builder, context.cast(builder, value, kind, result.dtype), result.row)

    levels = range(result.depth)
    rows = [
        build(builder, *(row(*pair, level) for pair in zip(signature.args, arguments, strict=True)))
        for level in levels
    ]
    return pack_rows(builder, rows)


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
        return broadcast(builder, kind.element(number), kind)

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
        row, *others = unpack_rows(builder, arguments[0])
        for k, other in enumerate(others, 1):
            row = builder.select(builder.icmp_signed("==", arguments[1], arguments[1].type(k)), other, row)
        return pack_rows(builder, [row])

    return Vector(vectors.dtype)(vectors, types.intp), lower


@intrinsic
def widen(typing: Any, vector: Any) -> Any:
    """The same lanes in float64."""
    result = Vector(types.float64, vector.lanes)
    return result(vector), partial(_lower, lambda builder, row: builder.fpext(row, result.row))


# Across lanes.


@intrinsic
def lane_numbers(typing: Any, like: Any) -> Any:
    numbers = ir.Constant(like.row, [float(lane) for lane in range(like.lanes)])
    return like(like), partial(_lower, lambda builder, row: numbers)


def _fold(combine: Callable[..., Any], vector: Vector) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = builder.extract_value(arguments[0], 0)
        while half := row.type.count // 2:
            row = combine(
                builder, shuffle(builder, row, range(half)), shuffle(builder, row, range(half, 2 * half))
            )
        return builder.fpext(builder.extract_element(row, I32(0)), ir.DoubleType())

    return types.float64(vector), lower


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    return _fold(_maximum, vector)


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    return _fold(ir.IRBuilder.fadd, vector)
