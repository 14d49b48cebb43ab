"""Loads and stores of vectors."""

from functools import partial

from llvmlite.ir import FunctionType, IntType, IRBuilder, Value, VectorType, VoidType
from numba import types
from numba.types import Array, Integer, UniTuple, intp  # type: ignore[attr-defined]

from widemargin.runtime.simd.vector import (
    DEPTH,
    I32,
    Call,
    Definition,
    Typing,
    Vector,
    broadcast,
    intrinsic,
    shuffle,
)

SQUARE = 8  # The side of the squares that `transpose` copies.
LINE = 8  # The float64 numbers in a cache line.


def _load(builder: IRBuilder, address: Value, row_type: VectorType) -> Value:
    return builder.load(builder.bitcast(address, row_type.as_pointer()), align=4)


def _store(builder: IRBuilder, address: Value, row: Value) -> None:
    builder.store(row, builder.bitcast(address, row.type.as_pointer()), align=4)


def _emit_load(call: Call) -> Value:
    first, result = call.address(-2, call.arguments[-1]), call.signature.return_type
    addresses = (call.builder.gep(first, [I32(level * result.lanes)]) for level in range(result.depth))
    return call.packed([_load(call.builder, address, result.row) for address in addresses])


@intrinsic
def load(typing: Typing, array: Array, offset: Integer) -> Definition:
    return Vector(array.dtype)(array, intp), _emit_load


@intrinsic
def load_two(typing: Typing, array: Array, offset: Integer) -> Definition:
    return Vector(array.dtype, depth=2)(array, intp), _emit_load


@intrinsic
def load_line(typing: Typing, array: Array, offset: Integer) -> Definition:
    """A load of LINE lanes, for rows that are shorter than a whole vector."""
    return Vector(array.dtype, LINE)(array, intp), _emit_load


@intrinsic
def load_like(typing: Typing, like: Vector, array: Array, offset: Integer) -> Definition:
    """A load of as many lanes as `like` has, in its precision."""

    def emit(call: Call) -> Value:
        stored = Vector(array.dtype, like.lanes).row
        row = _load(call.builder, call.address(1, call.arguments[2]), stored)
        return call.packed([call.builder.fpext(row, like.row)])

    return like(like, array, intp), emit


def _writer(array: Array, vector: Vector, adds: bool) -> Definition:
    def emit(call: Call) -> None:
        builder, first = call.builder, call.address(0, call.arguments[1])
        for level, row in enumerate(call.unpacked(2)):
            address = builder.gep(first, [I32(level * vector.lanes)])
            _store(builder, address, builder.fadd(_load(builder, address, row.type), row) if adds else row)

    return (types.void(array, intp, vector), emit) if array.dtype == vector.dtype else None


@intrinsic
def store(typing: Typing, array: Array, offset: Integer, vector: Vector) -> Definition:
    return _writer(array, vector, adds=False)


@intrinsic
def add_to(typing: Typing, array: Array, offset: Integer, vector: Vector) -> Definition:
    return _writer(array, vector, adds=True)


@intrinsic
def element(typing: Typing, array: Array, offset: Integer) -> Definition:
    """array.flat[offset], without Python's test for a negative index."""
    return array.dtype(array, intp), lambda call: call.builder.load(call.address(0, call.arguments[1]))


@intrinsic
def prefetch(typing: Typing, array: Array, offset: Integer) -> Definition:
    """Start to bring array.flat[offset] into the cache."""

    def emit(call: Call) -> None:
        address = call.builder.bitcast(call.address(0, call.arguments[1]), IntType(8).as_pointer())
        kind = FunctionType(VoidType(), [address.type, I32, I32, I32])
        function = call.builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        call.builder.call(function, [address, I32(0), I32(3), I32(1)])  # To read, to keep, and as data.

    return types.void(array, intp), emit


@intrinsic
def reshaped(typing: Typing, memory: Array, height: Integer, width: Integer) -> Definition:
    """The start of `memory` as a matrix."""
    result = Array(memory.dtype, 2, "C")

    def emit(call: Call) -> Value:
        context, builder, _, (_, *shape) = call
        source, matrix = call.array(0), context.make_array(result)(context, builder)
        strides = [builder.mul(shape[1], source.itemsize), source.itemsize]
        fields = {"data": source.data, "shape": shape, "strides": strides, "itemsize": source.itemsize}
        context.populate_array(matrix, **fields, meminfo=None)
        return matrix._getvalue()

    return result(memory, intp, intp), emit


@intrinsic
def strip(typing: Typing, like: Array, array: Array, offsets: UniTuple, shift: Integer) -> Definition:
    """One vector for each offset, filled with array.flat[offset + shift], in the precision of `like`."""
    result = Vector(like.dtype, depth=len(offsets))
    stored = VectorType(Vector(array.dtype).row.element, result.lanes)

    def emit(call: Call) -> Value:
        builder, starts = call.builder, [call.address(1, offset) for offset in call.unpacked(2)]
        numbers = [builder.load(builder.gep(start, call.arguments[3:])) for start in starts]
        rows = [broadcast(builder, number, stored) for number in numbers]
        return call.packed([builder.fpext(row, result.row) for row in rows])

    return result(like, array, offsets, intp), emit


@intrinsic
def transpose(
    typing: Typing,
    source: Array,
    starts: UniTuple,
    shift: Integer,
    out: Array,
    first: Integer,
    width: Integer,
) -> Definition:
    """Copy a square: rows from source.flat[starts + shift] become columns, from out.flat[first] on."""
    row_type, out_type = (VectorType(Vector(each.dtype).row.element, SQUARE) for each in (source, out))
    half = SQUARE // 2
    interleaved = [lane + second for lane in range(SQUARE) for second in (0, SQUARE)]
    halves = interleaved[:SQUARE], interleaved[SQUARE:]

    def emit(call: Call) -> None:
        builder, (_, _, shift, _, first, width) = call.builder, call.arguments
        corner = call.address(0, shift)
        rows = [_load(builder, builder.gep(corner, [start]), row_type) for start in call.unpacked(1)]
        for _ in range(SQUARE.bit_length() - 1):  # Each pass is a perfect shuffle.
            rows = [shuffle(builder, rows[k], rows[k + half], own) for k in range(half) for own in halves]
        corner = call.address(3, first)
        for k, row in enumerate(rows):
            address = builder.gep(corner, [builder.mul(width, width.type(k))])
            _store(builder, address, builder.fpext(row, out_type))

    return types.void(source, starts, intp, out, intp, intp), emit


def _emit_row_starts(count: int, call: Call) -> Value:
    builder, width = call.builder, call.builder.extract_value(call.array(0).shape, 1)
    last = builder.sub(call.array(1).nitems, width.type(1))
    places = [builder.add(call.arguments[2], width.type(k)) for k in range(count)]
    places = [builder.select(builder.icmp_signed("<", place, last), place, last) for place in places]
    return call.packed([builder.mul(builder.load(call.address(1, place)), width) for place in places])


@intrinsic
def strip_starts(typing: Typing, matrix: Array, index: Array, first: Integer) -> Definition:
    """Where DEPTH rows matrix[index[first:]] start. Past the end of `index`, its last row repeats."""
    return UniTuple(intp, DEPTH)(matrix, index, intp), partial(_emit_row_starts, DEPTH)


@intrinsic
def square_starts(typing: Typing, matrix: Array, index: Array, first: Integer) -> Definition:
    """The same for SQUARE rows."""
    return UniTuple(intp, SQUARE)(matrix, index, intp), partial(_emit_row_starts, SQUARE)


@intrinsic
def fetch_and_increment(typing: Typing, counter: Array) -> Definition:
    """counter[0]++, atomically: how threads share out work."""

    def emit(call: Call) -> Value:
        one = call.context.get_constant(counter.dtype, 1)
        return call.builder.atomic_rmw("add", call.address(0, I32(0)), one, "monotonic")

    return counter.dtype(counter), emit
