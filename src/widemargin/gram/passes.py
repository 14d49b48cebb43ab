"""The compiled passes over a matrix of rows that a `Factor` is made of.

Several functions share a pass. Their weights W are flat. With dense rows, or one function, each function's
weights follow the last one's. With sparse rows they are *interleaved*: a column's weights lie side by side,
in whole cache lines, so that one stored value serves a line of functions at once.
"""

from typing import NamedTuple

import numpy as np

from widemargin.runtime.cholesky import add_products
from widemargin.runtime.compiler import compiled, inlined
from widemargin.runtime.simd.arithmetic import filled, fma, total
from widemargin.runtime.simd.memory import LINE, element, load, load_line, prefetch, store
from widemargin.runtime.simd.vector import DEPTH, lanes

SPLITTER = 2.0**27 + 1  # Dekker's constant for float64.
MOST_FETCHED = 128  # Values. The processor finds the rest of a longer row by itself.


class Design(NamedTuple):
    """Φ: these `rows` of a dense or a CSR matrix, followed by a column for each bias."""

    dense: np.ndarray  # Flat, and empty if the rows are sparse.
    values: np.ndarray
    columns: np.ndarray
    starts: np.ndarray  # Empty if the rows are dense.
    rows: np.ndarray
    bias_values: np.ndarray  # [row, bias], flat.
    bias_stride: int  # 0 if every row has the same.
    features: int  # Columns, without the biases'.
    biases: int


@inlined
def bias_value(design: Design, i: int, bias: int) -> float:
    return element(design.bias_values, np.intp(i) * design.bias_stride + bias)


@inlined
def entries_of(design: Design, i: int) -> range:
    """Where a row's stored values are."""
    row = element(design.rows, i)
    if len(design.starts):
        return range(element(design.starts, row), element(design.starts, row + 1))
    return range(row * design.features, (row + 1) * design.features)


@inlined
def entry_at(design: Design, i: int, entry: int) -> tuple[int, float]:
    """The column and the value of one of `entries_of`."""
    if len(design.starts):
        return np.intp(element(design.columns, entry)), element(design.values, entry)  # type: ignore[return-value]
    return entry - element(design.rows, i) * design.features, element(design.dense, entry)


@inlined
def fetch_row(design: Design, i: int) -> None:
    """Prefetch the start of a row that is about to be read out of order."""
    entries = entries_of(design, i)
    for entry in range(entries.start, min(entries.stop, entries.start + MOST_FETCHED), LINE):
        if len(design.starts):
            prefetch(design.values, entry)
            prefetch(design.columns, entry)
        else:
            prefetch(design.dense, entry)


@inlined
def dot(design: Design, i: int, W: np.ndarray, first: int) -> float:
    """φᵢ·w, where w starts at W[first]."""
    product = 0.0
    if len(design.starts):
        row = element(design.rows, i)
        entry, stop, odd = element(design.starts, row), element(design.starts, row + 1), 0.0
        while entry + 1 < stop:  # Two sums hide each other's latency.
            product += element(design.values, entry) * element(W, first + element(design.columns, entry))
            odd += element(design.values, entry + 1) * element(W, first + element(design.columns, entry + 1))
            entry += 2
        if entry < stop:
            odd += element(design.values, entry) * element(W, first + element(design.columns, entry))
        product += odd
    else:
        x, start, column = design.dense, element(design.rows, i) * design.features, 0
        if design.features >= lanes(W):
            sums = filled(W, 0.0)
            while column + lanes(W) <= design.features:
                sums = fma(load(x, start + column), load(W, first + column), sums)
                column += lanes(W)
            product = total(sums)
        while column + LINE <= design.features:
            product += total(load_line(x, start + column) * load_line(W, first + column))
            column += LINE
        while column < design.features:
            product += element(x, start + column) * element(W, first + column)
            column += 1
    for bias in range(design.biases):
        product += bias_value(design, i, bias) * element(W, first + design.features + bias)
    return product


@inlined
def add(design: Design, i: int, step: float, W: np.ndarray, first: int) -> None:
    """w += step · φᵢ."""
    if len(design.starts):
        for entry in entries_of(design, i):
            W[np.uintp(first + element(design.columns, entry))] += step * element(design.values, entry)
    else:
        x, start, column = design.dense, element(design.rows, i) * design.features, 0
        while column + LINE <= design.features:
            store(W, first + column, fma(load_line(x, start + column), step, load_line(W, first + column)))
            column += LINE
        while column < design.features:
            W[np.uintp(first + column)] += step * element(x, start + column)
            column += 1
    for bias in range(design.biases):
        W[np.uintp(first + design.features + bias)] += step * bias_value(design, i, bias)


@inlined
def is_interleaved(design: Design, functions: int) -> bool:
    return functions > 1 and len(design.starts) > 0


@inlined
def dots(design: Design, i: int, W: np.ndarray, out: np.ndarray) -> None:
    """out[k] = φᵢ·w_k, at least where out[k] is not 0 at first."""
    if not is_interleaved(design, len(out)):
        for k in range(len(out)):
            if out[k]:
                out[k] = dot(design, i, W, k * (design.features + design.biases))
        return
    for k in range(0, len(out), LINE):
        if total(abs(load_line(out, k))):
            sums = filled(load_line(out, k), 0.0)
            for entry in entries_of(design, i):
                weights = load_line(W, element(design.columns, entry) * len(out) + k)
                sums = fma(weights, element(design.values, entry), sums)
            for bias in range(design.biases):
                weights = load_line(W, (design.features + bias) * len(out) + k)
                sums = fma(weights, bias_value(design, i, bias), sums)
            store(out, k, sums)


@inlined
def adds(design: Design, i: int, steps: np.ndarray, W: np.ndarray) -> None:
    """`add` for each function."""
    if not is_interleaved(design, len(steps)):
        for k in range(len(steps)):
            if steps[k]:
                add(design, i, steps[k], W, k * (design.features + design.biases))
        return
    for k in range(0, len(steps), LINE):
        line = load_line(steps, k)
        if total(abs(line)):
            for entry in entries_of(design, i):
                place = element(design.columns, entry) * len(steps) + k
                store(W, place, fma(line, element(design.values, entry), load_line(W, place)))
            for bias in range(design.biases):
                place = (design.features + bias) * len(steps) + k
                store(W, place, fma(line, bias_value(design, i, bias), load_line(W, place)))


@compiled
def times(design: Design, first: int, last: int, W: np.ndarray, line: np.ndarray, out: np.ndarray) -> None:
    """out[k, i] = φᵢ·w_k for these rows, wherever `out` is not 0 at first."""
    if len(line) == 1:
        for i in range(first, last):
            if element(out, i):
                out[0, np.uintp(i)] = dot(design, i, W, np.intp(0))
        return
    for i in range(first, last):
        for k in range(len(line)):
            line[k] = out[k, i] if k < len(out) else 0.0
        dots(design, i, W, line)
        for k in range(len(out)):
            out[k, i] = line[k] if out[k, i] else 0.0


@compiled
def transposed_times(
    design: Design, first: int, last: int, B: np.ndarray, line: np.ndarray, W: np.ndarray
) -> None:
    """w_k += Σ B[k, i] φᵢ over these rows."""
    if len(line) == 1:
        for i in range(first, last):
            if element(B, i):
                add(design, i, element(B, i), W, np.intp(0))
        return
    for i in range(first, last):
        for k in range(len(line)):
            line[k] = B[k, i] if k < len(B) else 0.0
        adds(design, i, line, W)


@compiled
def row_squares(design: Design, first: int, last: int, out: np.ndarray) -> None:
    """out[i] = ‖xᵢ‖², without the biases' columns."""
    values = design.values if len(design.starts) else design.dense
    for i in range(first, last):
        entries = entries_of(design, i)
        entry, norm = entries.start, 0.0
        if entry + LINE <= entries.stop:
            sums = filled(load_line(values, entry), 0.0)
            while entry + LINE <= entries.stop:
                sums = fma(load_line(values, entry), load_line(values, entry), sums)
                entry += LINE
            norm = total(sums)
        for rest in range(entry, entries.stop):
            norm += element(values, rest) * element(values, rest)
        out[i] = norm


@compiled
def column_norms(
    design: Design, first: int, last: int, weights: np.ndarray, power: int, out: np.ndarray
) -> None:
    """out[j] += Σ weights[i] |φᵢⱼ|^power, where that is 1 or 2."""
    for i in range(first, last):
        if weights[i]:
            for entry in entries_of(design, i):
                column, value = entry_at(design, i, entry)
                out[np.uintp(column)] += weights[i] * abs(value) * (abs(value) if power == 2 else 1.0)
            for bias in range(design.biases):
                out[design.features + bias] += weights[i]


@inlined
def _halves(a: float) -> tuple[float, float]:
    """Two numbers of 26 bits that add up to a, so that their products are exact (Dekker, 1971)."""
    high = SPLITTER * a - (SPLITTER * a - a)
    return high, a - high


@inlined
def _add_product(out: np.ndarray, column: int, a: float, b: float) -> None:
    """out[0, column] += a·b, and out[1, column] gains what rounding takes from the product and the sum."""
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    product, before = a * b, out[0, column]
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    out[0, column] = before + product
    added = out[0, column] - before
    out[1, column] += error + ((before - (out[0, column] - added)) + (product - added))


@compiled
def exact_sums(design: Design, weights: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Σ weights[i] φᵢ between each two offsets, in twice float64's precision: out[function, (high, low)]."""
    for function in range(len(out)):
        for i in range(offsets[function], offsets[function + 1]):
            if weights[i]:
                for entry in entries_of(design, i):
                    column, value = entry_at(design, i, entry)
                    _add_product(out[function], np.uintp(column), weights[i], value)
                for bias in range(design.biases):
                    value = bias_value(design, i, bias)
                    _add_product(out[function], np.uintp(design.features + bias), weights[i], value)


@compiled
def dense_hessian(
    design: Design, first: int, last: int, weights: np.ndarray, batch: np.ndarray, out: np.ndarray
) -> None:
    """The upper triangle of out += Σ weights[i] φᵢφᵢᵀ. Rows are gathered in `batch`, which is as wide."""
    height, width = 0, design.features + design.biases
    for sign in 1.0, -1.0:
        for i in range(first, last):
            if sign * weights[i] > 0:
                root, row = np.sqrt(sign * weights[i]), batch[height]
                for column in range(width if len(design.starts) else 0):
                    row[column] = 0.0
                for entry in entries_of(design, i):
                    column, value = entry_at(design, i, entry)
                    row[np.uintp(column)] = root * value
                for bias in range(design.biases):
                    row[design.features + bias] = root * bias_value(design, i, bias)
                height += 1
            if height == len(batch) or (height and i == last - 1):
                for column in range(0, width, lanes(out)):
                    for top in range(0, min(width, column + lanes(out)), DEPTH):
                        add_products(out, sign, batch, height, top, column)
                height = 0


@compiled
def sparse_hessian(design: Design, first: int, last: int, weights: np.ndarray, out: np.ndarray) -> None:
    """The same, one pair of stored values at a time."""
    for i in range(first, last):
        if weights[i]:
            entries = entries_of(design, i)
            for a in entries:
                scaled, row = weights[i] * element(design.values, a), out[element(design.columns, a)]
                for b in range(a, entries.stop):
                    row[np.uintp(element(design.columns, b))] += scaled * element(design.values, b)
                for bias in range(design.biases):
                    row[np.uintp(design.features + bias)] += scaled * bias_value(design, i, bias)
            for bias in range(design.biases):
                for other in range(bias, design.biases):
                    product = bias_value(design, i, bias) * bias_value(design, i, other)
                    out[design.features + bias, design.features + other] += weights[i] * product
