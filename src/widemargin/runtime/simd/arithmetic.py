"""Arithmetic on vectors: lane by lane, and then across lanes."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.extending import lower_builtin, type_callable

from widemargin.runtime.simd.vector import (
    I32,
    Call,
    Definition,
    Typing,
    Vector,
    broadcast,
    intrinsic,
    shuffle,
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

Operand: TypeAlias = Vector | types.Number


def _result_type(*operands: types.Type) -> Vector | None:
    return max((each for each in operands if isinstance(each, Vector)), key=lambda v: v.depth, default=None)


def _emit(build: Callable[..., Value], call: Call) -> Value:
    """Apply `build` to each row of the operands. A number, or a single row, is repeated to match."""
    context, builder, signature, arguments = call
    result, operands = signature.return_type, list(zip(signature.args, arguments, strict=True))

    def row(kind: types.Type, value: Value, level: int) -> Value:
        if isinstance(kind, Vector):
            return builder.extract_value(value, min(level, kind.depth - 1))
        return broadcast(builder, context.cast(builder, value, kind, result.dtype), result.row)

    return call.packed(
        [build(builder, *(row(*each, level) for each in operands)) for level in range(result.depth)]
    )


def _lanewise(build: Callable[..., Value], *operands: types.Type) -> Definition:
    result = _result_type(*operands)
    return None if result is None else (result(*operands), partial(_emit, build))


def _llvm(name: str, builder: IRBuilder, *rows: Value) -> Value:
    kind = rows[0].type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    function = builder.module.declare_intrinsic(name, fnty=ir.FunctionType(kind, [kind] * len(rows)))
    return builder.call(function, rows)


def _if_above(builder: IRBuilder, a: Value, b: Value, then: Value, otherwise: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _maximum(builder: IRBuilder, a: Value, b: Value) -> Value:
    return _if_above(builder, a, b, a, b)


def _exp2(builder: IRBuilder, x: Value) -> Value:
    """2**x = 2**whole · 2**fraction, for x ≤ 0. The result never falls into the slow subnormal range."""
    is_single = isinstance(x.type.element, ir.FloatType)
    bits, mantissa, floor = (32, 23, -64.0) if is_single else (64, 52, EXP2_FLOOR)
    integers = ir.VectorType(ir.IntType(bits), x.type.count)

    def constant(number: float, kind: ir.VectorType = x.type) -> Value:
        return broadcast(builder, kind.element(number), kind)

    x = _maximum(builder, x, constant(floor))
    rounder = constant(1.5 * 2**mantissa)
    # The sum has no room for a fraction, and holds round(x) in its low bits.
    whole = builder.fadd(x, rounder)
    fraction = builder.fsub(x, builder.fsub(whole, rounder))
    series, *lower_powers = map(constant, (*EXP2_SERIES[bits], 1.0))
    for coefficient in lower_powers:
        series = _llvm("fmuladd", builder, series, fraction, coefficient)
    exponent = builder.shl(builder.bitcast(whole, integers), constant(mantissa, integers))
    power = builder.bitcast(builder.add(builder.bitcast(series, integers), exponent), x.type)
    # In float64 the floor is an exact 0, so that rounding noise never decides a row far from all others.
    return power if is_single else builder.fsub(power, constant(2.0**floor))


def _implement(function: object, build: Callable[..., Value], *operands: type) -> None:
    lower_builtin(function, *operands)(lambda *call: _emit(build, Call(*call)))


# Teach Numba + − × ÷, abs and sqrt for vectors.
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in getattr(operator, _name), getattr(operator, "i" + _name):
        type_callable(_operator)(lambda context: lambda a, b: _result_type(a, b))
        for _operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
            _implement(_operator, getattr(IRBuilder, _instruction), *_operands)
for _function, _name in (abs, "fabs"), (math.sqrt, "sqrt"):
    type_callable(_function)(lambda context: lambda a: _result_type(a))
    _implement(_function, partial(_llvm, _name), Vector)


@intrinsic
def fma(typing: Typing, a: Operand, b: Operand, c: Operand) -> Definition:
    """a·b + c."""
    return _lanewise(partial(_llvm, "fmuladd"), a, b, c)


@intrinsic
def maximum(typing: Typing, a: Operand, b: Operand) -> Definition:
    return _lanewise(_maximum, a, b)


@intrinsic
def if_above(typing: Typing, a: Operand, b: Operand, then: Operand, otherwise: Operand) -> Definition:
    """`then` where a > b, and `otherwise` elsewhere."""
    return _lanewise(_if_above, a, b, then, otherwise)


@intrinsic
def exp2(typing: Typing, x: Vector) -> Definition:
    return _lanewise(_exp2, x)


@intrinsic
def filled(typing: Typing, like: Vector | types.Array, number: types.Number) -> Definition:
    """`number` in every lane of a vector like the given one, or like those of the given array."""
    result = like if isinstance(like, Vector) else Vector(like.dtype)

    def emit(call: Call) -> Value:
        return _emit(
            lambda _, row: row, call._replace(signature=result(number), arguments=call.arguments[1:])
        )

    return result(like, number), emit


@intrinsic
def part(typing: Typing, vectors: Vector, level: types.Integer) -> Definition:
    """One vector of a strip."""

    def emit(call: Call) -> Value:
        builder, wanted = call.builder, call.arguments[1]
        row, *others = call.unpacked(0)
        for k, other in enumerate(others, 1):
            row = builder.select(builder.icmp_signed("==", wanted, wanted.type(k)), other, row)
        return call.packed([row])

    return Vector(vectors.dtype)(vectors, types.intp), emit


@intrinsic
def widen(typing: Typing, vector: Vector) -> Definition:
    """The same lanes in float64."""
    result = Vector(types.float64, vector.lanes)
    return result(vector), partial(_emit, lambda builder, row: builder.fpext(row, result.row))


# Integers in the bytes of a vector of floats.


def _as_integers(builder: IRBuilder, row: Value, bits: int) -> Value:
    row_bits = row.type.count * (32 if isinstance(row.type.element, ir.FloatType) else 64)
    return builder.bitcast(row, ir.VectorType(ir.IntType(bits), row_bits // bits))


def _add_neighbours(builder: IRBuilder, row: Value) -> Value:
    return builder.add(*(shuffle(builder, row, row, range(first, row.type.count, 2)) for first in (0, 1)))


def _integer_fma(builder: IRBuilder, a: Value, b: Value, sums: Value) -> Value:
    a, b = (_as_integers(builder, row, 16) for row in (a, b))
    wide = ir.VectorType(I32, a.type.count)
    products = _add_neighbours(builder, builder.mul(builder.sext(a, wide), builder.sext(b, wide)))
    return builder.bitcast(builder.add(products, _as_integers(builder, sums, 32)), sums.type)


def _integer_sums(builder: IRBuilder, sums: Value) -> Value:
    integers = _as_integers(builder, sums, 32)
    is_halved = integers.type.count > sums.type.count
    return builder.sitofp(_add_neighbours(builder, integers) if is_halved else integers, sums.type)


@intrinsic
def integer_fma(typing: Typing, a: Vector, b: Vector, sums: Vector) -> Definition:
    """a·b + sums, where the lanes of a and b hold 16-bit integers, and those of `sums` 32-bit ones."""
    return _lanewise(_integer_fma, a, b, sums)


@intrinsic
def integer_sums(typing: Typing, sums: Vector) -> Definition:
    """Each lane's total from `integer_fma`, as a float."""
    return _lanewise(_integer_sums, sums)


# Across lanes.


@intrinsic
def lane_numbers(typing: Typing, like: Vector) -> Definition:
    """0, 1, 2 and so on, in a vector like the given one."""
    numbers = ir.Constant(like.row, [float(lane) for lane in range(like.lanes)])
    return like(like), lambda call: call.packed([numbers])


def _fold(combine: Callable[..., Value], vector: Vector) -> Definition:
    """Reduce the lanes to one number, by combining the two halves again and again."""

    def emit(call: Call) -> Value:
        builder, (row,) = call.builder, call.unpacked(0)
        while half := row.type.count // 2:
            low, high = (shuffle(builder, row, row, range(first, first + half)) for first in (0, half))
            row = combine(builder, low, high)
        return builder.fpext(builder.extract_element(row, I32(0)), ir.DoubleType())

    return types.float64(vector), emit


@intrinsic
def largest(typing: Typing, vector: Vector) -> Definition:
    return _fold(_maximum, vector)


@intrinsic
def total(typing: Typing, vector: Vector) -> Definition:
    return _fold(IRBuilder.fadd, vector)
