"""From the caller's matrix to `Rows`: which columns are stored how, and each row's norms."""

from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple, TypeGuard

import numpy as np

from widemargin.gram import formulas, tiles
from widemargin.gram.checks import checked_matrix, stored_type
from widemargin.gram.formulas import CANCELLED, Term, can_cancel, is_distance
from widemargin.gram.grid import grid_step
from widemargin.gram.matrix import DOUBLE, SINGLE, Matrix, Sparse, View
from widemargin.gram.tiles import Rows
from widemargin.runtime.caching import cached_property
from widemargin.runtime.compiler import compiled, frozen
from widemargin.runtime.simd.arithmetic import filled, fma, total
from widemargin.runtime.simd.memory import element, load_like
from widemargin.runtime.simd.vector import lanes

SPARSE_COST = 2.5  # A stored sparse value costs the tile as much as this many dense columns.
# A value that dwarfs the others costs this many times more, since distances with it are summed again.
DOMINANT_COST = 13
SAMPLE = 256  # Rows that are enough to judge density and to find a centre.
LEAST_SPARSE_WIDTH = 32  # A dense matrix with fewer columns stays dense.
MOST_COST_SHARE = 0.5  # So does one that would still cost more than this share: too little gain for a copy.
# There may be billions of columns. If they outnumber the values so, only those in use are counted.
COLUMNS_PER_VALUE, FEW_COLUMNS = 4, 2**16
OFF_CENTRE = 4  # Rows are off centre if their mean's squared norm is this many times their total variance.
MEASURES = {formulas.LAPLACIAN_L1: tiles.ABSOLUTES, formulas.LAPLACIAN_L2: tiles.SQUARES}
NO_VALUES = frozen(np.empty(0))
NO_COLUMNS = frozen(np.empty(0, np.int32))
NO_STARTS = frozen(np.empty((0, 0), np.intp))


def is_sparse(X: object) -> TypeGuard[Sparse]:
    return hasattr(X, "indptr")


def dense_rows(X: np.ndarray, norms: np.ndarray) -> Rows:
    return Rows(frozen(X), NO_VALUES, NO_COLUMNS, NO_STARTS, norms)


def gathered(rows: Rows, index: np.ndarray) -> Rows:
    """A copy of these rows."""
    dense, norms = frozen(rows.dense.take(index, axis=0)), rows.norms.take(index, axis=1)
    if not len(rows.values):
        return rows._replace(dense=dense, norms=norms)
    firsts = rows.starts.take(index, axis=1)
    lengths = rows.starts.take(index + 1, axis=1) - firsts
    ends = lengths.cumsum().reshape(lengths.shape)
    starts = np.column_stack([ends - lengths, ends[:, -1]])
    places = np.repeat(firsts - starts[:, :-1], lengths.ravel()) + np.arange(ends[-1, -1])
    values, columns = rows.values.take(places), rows.columns.take(places)
    return Rows(dense, frozen(values), frozen(columns), frozen(starts), norms)


def sample_of(X: np.ndarray) -> np.ndarray:
    return X[:: 1 + len(X) // SAMPLE]


def entries(X: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nonzero values, their columns, and where each row's begin."""
    if is_sparse(X):
        return X.data, X.indices, X.indptr
    places = np.flatnonzero(X != 0)
    values = X.ravel()[places].astype(DOUBLE, copy=False)
    return values, places % X.shape[1], np.searchsorted(places, np.arange(len(X) + 1) * X.shape[1])


def stacked(parts: list[Matrix]) -> Matrix:
    if any(map(is_sparse, parts)):
        from scipy import sparse

        return sparse.vstack([part if is_sparse(part) else sparse.csr_array(part) for part in parts], "csr")
    return np.concatenate(parts)


def used_columns(X: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """A few rows as a float64 array, without the empty columns of a sparse X; and the columns' numbers."""
    if not is_sparse(X):
        return X.astype(DOUBLE, copy=False), np.arange(X.shape[1])
    columns = np.unique(X.indices)
    return narrowed(X, columns).toarray(), columns


def narrowed(X: Matrix, columns: np.ndarray) -> Sparse:
    """X[:, columns], for ascending columns. SciPy's own would allocate for all that there are."""
    from scipy import sparse

    values, own, starts = entries(X)
    places = np.searchsorted(columns, own).clip(max=len(columns) - 1)
    is_kept = columns[places] == own
    values = values if is_kept.all() else values * is_kept
    return sparse.csr_array((values, places, starts), (X.shape[0], len(columns)))


class Part(NamedTuple):
    """A matrix after a `Split`: the fields of `Rows`, before the norms are known."""

    dense: np.ndarray
    values: np.ndarray = NO_VALUES
    columns: np.ndarray = NO_COLUMNS
    starts: np.ndarray = NO_STARTS


@compiled
def _distribute(values: np.ndarray, places: np.ndarray, starts: np.ndarray, out: Part) -> None:
    """Send each value to dense column `place`, or if that is negative to sparse column ~`place`."""
    kept = out.starts[0, 0] = 0
    for row in range(len(out.dense)):
        for entry in range(starts[row], starts[row + 1]):
            place = element(places, entry)
            value = element(values, entry)
            if place >= 0:
                out.dense[row, place] = value
            else:
                out.values[kept] = value
                out.columns[kept] = ~place
                kept += 1
        out.starts[0, row + 1] = kept


def _is_dominant(values: np.ndarray) -> np.ndarray:
    """Which values dwarf a typical one, as a timestamp or an income does among counts."""
    sizes = abs(values)
    sample = np.sort(sample_of(sizes))
    return sizes > (sample[len(sample) // 2] / CANCELLED if len(sample) else 0)


def _among_known(
    known: np.ndarray, values: np.ndarray, columns: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Values, and their columns' places in `known`. Others take its last place, and go last in their row."""
    places = np.searchsorted(known, columns)
    is_unknown = known[places] != columns
    if not is_unknown.any():
        return values, places
    places[is_unknown] = len(known) - 1
    rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    order = np.argsort(2 * rows + is_unknown[: len(rows)], kind="stable")
    return values[order], places[order]


class Split:
    """Which columns are full enough to be stored densely, whatever container they came in."""

    def __init__(self, X: Matrix, sparse_cost: float) -> None:
        self.place: np.ndarray | None = None  # For `_distribute`. None keeps every column dense.
        self.known: np.ndarray | None = None  # The columns in use, and a last place for all others.
        self.dense_width = X.shape[1]
        self.sparse_width = 0
        if not is_sparse(X):
            if X.shape[1] < LEAST_SPARSE_WIDTH or len(X) < SAMPLE:
                return
            X = sample_of(X)
            if np.minimum(1, sparse_cost * (X != 0).mean(axis=0)).mean() > MOST_COST_SHARE:
                return
        values, columns, _ = entries(X)
        width = X.shape[1]
        if is_sparse(X) and width > COLUMNS_PER_VALUE * len(columns) + FEW_COLUMNS:
            self.known, columns = np.unique(np.append(columns, width), return_inverse=True)
            columns = columns[:-1]
            width = len(self.known)
        counts = np.bincount(columns, minlength=width)
        counts += DOMINANT_COST * np.bincount(columns[_is_dominant(values)], minlength=width)
        is_full = sparse_cost * counts > X.shape[0]
        self.place = np.where(is_full, np.cumsum(is_full) - 1, -np.cumsum(~is_full)).astype(np.int32)
        self.dense_width = int(is_full.sum())
        self.sparse_width = len(is_full) - self.dense_width

    def __call__(self, X: Matrix) -> Part:
        if self.place is None:
            return Part(X.toarray() if is_sparse(X) else np.ascontiguousarray(X))
        values, columns, starts = entries(X)
        if self.known is not None:
            values, columns = _among_known(self.known, values, columns, starts)
        dense = np.zeros((X.shape[0], self.dense_width))
        out = Part(
            dense, np.empty(len(values)), np.empty(len(values), np.int32), np.empty((1, len(starts)), np.intp)
        )
        _distribute(frozen(values), self.place.take(columns), starts.astype(np.intp), out)
        kept = out.starts[0, -1]
        return out._replace(values=out.values[:kept], columns=out.columns[:kept])


@compiled
def _norms(values: np.ndarray, starts: np.ndarray, stops: np.ndarray, is_l1: bool, out: np.ndarray) -> None:
    """out[2·row] = the squared norm, or the L1 norm, of values.flat[starts[row]:stops[row]]."""
    for row in range(len(starts)):
        start = starts[row]
        stop = stops[row]
        norm = 0.0
        if stop - start >= lanes(out):
            sums = filled(out, 0.0)
            while stop - start >= lanes(out):
                x = load_like(sums, values, start)
                sums = sums + abs(x) if is_l1 else fma(x, x, sums)
                start += lanes(out)
            norm = total(sums)
        for entry in range(start, stop):
            value = np.float64(element(values, entry))
            norm += abs(value) if is_l1 else value * value
        out[2 * row] = norm


def _views(views: "Iterable[View | None]", X: Matrix) -> "dict[View | None, Matrix]":
    return {view: X if view is None else view(checked_matrix(X)) for view in views}


def _is_off_centre(dense: np.ndarray) -> bool:
    sample = sample_of(dense).astype(DOUBLE)
    return bool((sample.mean(axis=0) ** 2).sum() > OFF_CENTRE * sample.var(axis=0).sum())


class Layout:
    """A kernel's columns, in *parts* side by side, arranged to suit the matrix X.

    Leaves with the same view share a part, unless a distance kernel must be centred and another must not.
    """

    def __init__(self, terms: list[Term], X: Matrix, sparse_cost: float = SPARSE_COST) -> None:
        X = checked_matrix(X, dtype=stored_type(X))
        self.width = X.shape[1]
        self.terms = terms
        self.leaves = [leaf for term in terms for leaf in term.leaves]
        views = _views({leaf.view for leaf in self.leaves}, X)
        splits = {view: Split(matrix, sparse_cost) for view, matrix in views.items()}
        stored = {view: splits[view](matrix) for view, matrix in views.items()}
        uncentred = {leaf.view for leaf in self.leaves if not is_distance(leaf.formula)}
        centred = {leaf.view for leaf in self.leaves if is_distance(leaf.formula)}
        stored_twice = {view for view in uncentred & centred if _is_off_centre(stored[view].dense)}
        keys = [(leaf.view, leaf.view in stored_twice and is_distance(leaf.formula)) for leaf in self.leaves]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        self.parts = [view for view, _ in numbers]
        self.splits = [splits[view] for view in self.parts]
        self.sparse_width = sum(split.sparse_width for split in self.splits)
        offsets = [0, *accumulate(split.dense_width for split in self.splits)]
        records: list[tuple[float, ...]] = []
        for term in terms:
            for position, leaf in enumerate(term.leaves, 1):
                part = numbers[keys[len(records)]]
                measure = MEASURES.get(leaf.formula, tiles.PRODUCTS)
                first, last = offsets[part : part + 2]
                opens = position == 1
                closes = position == len(term.leaves)
                integers = leaf.formula, leaf.degree, measure, first, last, opens, closes
                records.append((*integers, leaf.gamma, leaf.coef0, term.factor, part, 0.0))
        self.records = np.array(records, tiles.LEAF)  # The leaves, as the tile reads them.
        self.own_rows = self._arrange([stored[view] for view in self.parts])
        # An expanded distance cancels far from the origin. float32 rows are centred; float64 sums squares.
        self.records_in: dict[np.dtype, np.ndarray] = {SINGLE: self.records, DOUBLE: self.records.copy()}
        for number, leaf in enumerate(self.leaves):
            if leaf.formula == formulas.GAUSSIAN and can_cancel(
                leaf, self.own_rows.norms[number, :, tiles.WHOLE]
            ):
                self.records_in[DOUBLE]["measure"][number] = tiles.SQUARES
        is_plain = len(self.parts) == 1 and (self.records_in[DOUBLE]["measure"] == tiles.PRODUCTS).all()
        self.step = grid_step(self.own_rows.dense) if is_plain else 0.0
        if self.step and _is_off_centre(self.own_rows.dense):  # Rows on a grid are not centred.
            self.step = 0.0

    def _arrange(self, parts: list[Part]) -> Rows:
        """The parts side by side."""
        if len(self.leaves) == 1:
            return self._with_norms(*parts[0])
        dense, values, columns, _ = zip(*parts, strict=True)
        starts = np.zeros((len(parts), len(dense[0]) + 1), np.intp)
        starts += np.cumsum([0, *map(len, values[:-1])])[:, None]
        for own, part in zip(starts, parts, strict=True):
            own += part.starts.sum(axis=0) if len(part.starts) else 0
        shifts = np.cumsum([0] + [split.sparse_width for split in self.splits[:-1]], dtype=np.int32)
        shifted = [some + shift for some, shift in zip(columns, shifts, strict=True)]
        return self._with_norms(
            np.hstack(dense), np.concatenate(values), np.concatenate(shifted), starts[self.records["part"]]
        )

    def _with_norms(
        self, dense: np.ndarray, values: np.ndarray, columns: np.ndarray, starts: np.ndarray
    ) -> Rows:
        norms = np.zeros((len(self.leaves), len(dense), 2), values.dtype)
        rows = Rows(frozen(dense), frozen(values), frozen(columns), frozen(starts), norms)
        row_starts = np.arange(len(dense)) * dense.shape[1]
        for number, (formula, _, _, first, last, *_) in enumerate(self.records.tolist()):
            out = rows.norms[number].ravel()
            is_l1 = formula == formulas.LAPLACIAN_L1
            _norms(rows.dense.ravel(), row_starts + first, row_starts + last, is_l1, out)
            if len(values):
                own = rows.starts[number]
                _norms(rows.values, own[:-1].copy(), own[1:].copy(), is_l1, out[1:])
                out[::2] += out[1::2]  # The whole row's norm includes its sparse part's.
        return rows

    def rows(self, X: Matrix) -> Rows:
        """Any matrix with the same columns, in this layout. Any other is refused."""
        views = _views(set(self.parts), checked_matrix(X, self.width))
        parts = [split(views[view]) for split, view in zip(self.splits, self.parts, strict=True)]
        return self._arrange(parts)

    @cached_property
    def centre(self) -> np.ndarray:
        """A point near the rows, in the columns of distance kernels. Digits are lost far from the origin."""
        centre = sample_of(self.own_rows.dense).mean(axis=0, dtype=DOUBLE) * (not self.step)
        for leaf in self.records[[not is_distance(leaf.formula) for leaf in self.leaves]]:
            centre[leaf["first"] : leaf["last"]] = 0
        return centre

    def in_float32(self, rows: Rows) -> Rows:
        dense = np.empty(rows.dense.shape, np.float32)
        _subtract(rows.dense, self.centre, dense)
        with np.errstate(over="ignore"):
            return self._with_norms(dense, rows.values.astype(np.float32), rows.columns, rows.starts)


@compiled
def _subtract(dense: np.ndarray, centre: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(dense)):
        for column in range(len(centre)):
            out[row, column] = dense[row, column] - centre[column]
