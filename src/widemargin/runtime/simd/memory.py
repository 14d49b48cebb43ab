"""Loads and stores of vectors."""

from collections.abc import Callable

from llvmlite import ir
from numba import types

from widemargin.runtime.simd.vector import (
    DEPTH,
    I32,
    Array,
    Builder,
    Context,
    Definition,
    Integer,
    Signature,
    Typing,
    Value,
    Values,
    Vector,
    broadcast,
    intrinsic,
    pack_rows,
    shuffle,
    unpack_rows,
)


def _address(context: Context, builder: Builder, array_type: Array, array: Value, offset: Value) -> Value:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _load(builder: Builder, address: Value, row_type: ir.VectorType) -> Value:
    return builder.load(builder.bitcast(address, row_type.as_pointer()), align=4)


def _store(builder: Builder, address: Value, row: Value) -> None:
    builder.store(row, builder.bitcast(address, row.type.as_pointer()), align=4)


def _lower_load(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
    first = _address(context, builder, signature.args[-2], *arguments[-2:])
    result = signature.return_type
    addresses = (builder.gep(first, [I32(level * result.lanes)]) for level in range(result.depth))
    return pack_rows(builder, [_load(builder, address, result.row) for address in addresses])


@intrinsic
def load(typing: Typing, array: Array, offset: Integer) -> Definition:
    return Vector(array.dtype)(array, types.intp), _lower_load


@intrinsic
def load_two(typing: Typing, array: Array, offset: Integer) -> Definition:
    return Vector(array.dtype, depth=2)(array, types.intp), _lower_load


@intrinsic
def load_like(typing: Typing, like: Vector, array: Array, offset: Integer) -> Definition:
    """A load of as many lanes as `like` has."""
    return Vector(array.dtype, like.lanes)(like, array, types.intp), _lower_load


def _writer(combine: Callable[..., Value], array: Array, vector: Vector) -> Definition:
    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> None:
        first = _address(context, builder, array, *arguments[:2])
        for level, row in enumerate(unpack_rows(builder, arguments[2])):
            address = builder.gep(first, [I32(level * vector.lanes)])
            _store(builder, address, combine(builder, address, row))

    return (types.void(array, types.intp, vector), lower) if array.dtype == vector.dtype else None


@intrinsic
def store(typing: Typing, array: Array, offset: Integer, vector: Vector) -> Definition:
    return _writer(lambda builder, address, row: row, array, vector)


@intrinsic
def add_to(typing: Typing, array: Array, offset: Integer, vector: Vector) -> Definition:
    return _writer(
        lambda builder, address, row: builder.fadd(_load(builder, address, row.type), row), array, vector
    )


@intrinsic
def element(typing: Typing, array: Array, offset: Integer) -> Definition:
    """array.flat[offset], without Python's test for a negative index."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        return builder.load(_address(context, builder, array, *arguments))

    return array.dtype(array, types.intp), lower


@intrinsic
def reshaped(typing: Typing, memory: Array, height: Integer, width: Integer) -> Definition:
    """The start of `memory` as a matrix."""
    result = types.Array(memory.dtype, 2, "C")

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        source = context.make_array(memory)(context, builder, arguments[0])
        matrix = context.make_array(result)(context, builder)
        strides = [builder.mul(arguments[2], source.itemsize), source.itemsize]
        shape = list(arguments[1:])
        context.populate_array(
            matrix, data=source.data, shape=shape, strides=strides, itemsize=source.itemsize, meminfo=None
        )
        return matrix._getvalue()

    return result(memory, types.intp, types.intp), lower


@intrinsic
def strip(typing: Typing, array: Array, offsets: types.UniTuple, shift: Integer) -> Definition:
    """One vector for each offset, filled with array.flat[offset + shift]."""
    result = Vector(array.dtype, depth=len(offsets))

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        starts = (
            _address(context, builder, array, arguments[0], each)
            for each in unpack_rows(builder, arguments[1])
        )
        numbers = [builder.load(builder.gep(start, arguments[2:])) for start in starts]
        return pack_rows(builder, [broadcast(builder, number, result.row) for number in numbers])

    return result(array, offsets, types.intp), lower


@intrinsic
def transpose(
    typing: Typing,
    source: Array,
    offsets: types.UniTuple,
    shift: Integer,
    target: Array,
    offset: Integer,
    stride: Integer,
) -> Definition:
    """Copy a square: rows that start at source.flat[offsets + shift] become columns of `target`."""
    side = len(offsets)
    row_type = ir.VectorType(Vector(source.dtype).row.element, side)
    # The shuffles that interleave the first halves of two rows, and their second halves.
    halves = [
        [k + second for k in range(half, half + side // 2) for second in (0, side)] for half in (0, side // 2)
    ]

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> None:
        first = _address(context, builder, source, arguments[0], arguments[2])
        rows = [
            _load(builder, builder.gep(first, [each]), row_type)
            for each in unpack_rows(builder, arguments[1])
        ]
        for _ in range(side.bit_length() - 1):  # Each pass is a perfect shuffle.
            rows = [
                shuffle(builder, rows[k], half, rows[k + side // 2])
                for k in range(side // 2)
                for half in halves
            ]
        first = _address(context, builder, target, *arguments[3:5])
        for k, row in enumerate(rows):
            _store(builder, builder.gep(first, [builder.mul(arguments[5], arguments[5].type(k))]), row)

    return types.void(source, offsets, types.intp, target, types.intp, types.intp), lower


def _row_starts(count: int, matrix: Array, index: Array) -> Definition:
    result = types.UniTuple(types.intp, count)

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        width = builder.extract_value(context.make_array(matrix)(context, builder, arguments[0]).shape, 1)
        last = builder.sub(context.make_array(index)(context, builder, arguments[1]).nitems, width.type(1))
        places = [builder.add(arguments[2], width.type(k)) for k in range(count)]
        places = [builder.select(builder.icmp_signed("<", place, last), place, last) for place in places]
        rows = [builder.load(_address(context, builder, index, arguments[1], place)) for place in places]
        return pack_rows(builder, [builder.mul(row, width) for row in rows])

    return result(matrix, index, types.intp), lower


@intrinsic
def strip_starts(typing: Typing, matrix: Array, index: Array, first: Integer) -> Definition:
    """Where DEPTH rows matrix[index[first:]] start. Past the end of `index`, its last row repeats."""
    return _row_starts(DEPTH, matrix, index)


@intrinsic
def square_starts(typing: Typing, matrix: Array, index: Array, first: Integer) -> Definition:
    """The same for eight rows."""
    return _row_starts(8, matrix, index)


@intrinsic
def fetch_and_increment(typing: Typing, counter: Array) -> Definition:
    """counter[0]++, atomically: how threads share out work."""

    def lower(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        address = _address(context, builder, counter, arguments[0], I32(0))
        return builder.atomic_rmw("add", address, context.get_constant(counter.dtype, 1), "monotonic")

    return counter.dtype(counter), lower
