"""Groups of design columns, each held in the form that is cheapest to multiply."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

Array: TypeAlias = Any

_CACHED_NUMBERS = 100_000  # A weighted copy of this many stays in the cache.
_MOST_DENSE_CELLS, _FEW_LEVELS = 500_000, 200
"""Two factors cross sparsely if their table has more cells than that, and neither has so few levels."""


@dataclass(eq=False)
class Dense:
    values: Array
    shared: bool = False
    """Whether this is the user's own matrix, which is not to be copied."""
    is_column: bool = False
    """Whether it is one of the table's columns, as it stands."""

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, rows: Array) -> "Dense":
        return Dense(self.values[rows], self.shared)

    def times(self, coefficients: Array) -> Array:
        """X β, for a vector or a matrix β."""
        if self.width == 1 and coefficients.ndim == 1:
            return self.values[:, 0] * coefficients[0]
        return self.values @ coefficients

    def transposed_times(self, vector: Array) -> Array:
        """Xᵀ v."""
        return vector @ self.values

    def dense(self) -> Array:
        return self.values


@dataclass(eq=False)
class Coded:
    """A factor's columns: each row has one entry, in the column that its code names. The code `width` names none."""

    codes: Array
    width: int
    entries: Array | None = None
    """1 unless given."""
    grouping: str | None = None
    """Pieces that name the same grouping have the same codes, as a group's intercept and slope do."""

    def __getitem__(self, rows: Array) -> "Coded":
        return replace(self, codes=self.codes[rows], entries=None if self.entries is None else self.entries[rows])

    def has_codes_of(self, other: "Coded") -> bool:
        return self is other or (self.grouping is not None and self.grouping == other.grouping)

    def scaled(self, values: Array) -> Array:
        return values if self.entries is None else (values.T * self.entries).T

    def times(self, coefficients: Array) -> Array:
        padded = np.concatenate([coefficients, np.zeros((1, *coefficients.shape[1:]))])
        return self.scaled(padded.take(self.codes, axis=0, mode="clip"))

    def transposed_times(self, vector: Array) -> Array:
        return _cell_sums(self.codes, _zeros(len(vector)), self.scaled(vector), (self.width + 1, 1))[:-1, 0]

    def dense(self) -> Array:
        values = np.zeros((len(self.codes), self.width + 1), order="F")
        values[np.arange(len(values)), self.codes] = 1.0 if self.entries is None else self.entries
        return values[:, :-1]

    def weighted(self, weights: Array) -> Array:
        """diag(weights) X as a sparse matrix, with a last column for the rows that have no entry."""
        return csr(self.scaled(weights), self.codes, np.arange(len(self.codes) + 1), self.width + 1)


@dataclass(eq=False)
class Sparse:
    """A sparse matrix, or its product with a small `transform`: a spline touches few of its pieces in each row."""

    matrix: Array
    transform: Array = None
    is_cubic: bool = False
    """Whether each row holds four entries, which start at a column that is a multiple of 4."""

    @property
    def width(self) -> int:
        return (self.matrix if self.transform is None else self.transform).shape[1]

    @cached_property
    def partial(self) -> "tuple[Array, Sparse] | None":
        """For a smooth of one group among several: the rows that it touches, and the piece in those alone."""
        starts = self.matrix.indptr
        if (
            self.transform is None
            or self.is_cubic
            or 2 * len(rows := np.flatnonzero(np.diff(starts))) >= len(starts) - 1
        ):
            return None
        compact = csr(self.matrix.data, self.matrix.indices, np.r_[starts[rows], starts[-1]], self.matrix.shape[1])
        return rows, replace(self, matrix=compact)

    def __getitem__(self, rows: Array) -> "Sparse":
        if not isinstance(rows, slice):
            return replace(self, matrix=self.matrix[rows])
        first, stop, _ = rows.indices(self.matrix.shape[0])
        starts = self.matrix.indptr[first : stop + 1]
        entries = slice(starts[0], starts[-1])
        view = csr(self.matrix.data[entries], self.matrix.indices[entries], starts - starts[0], self.matrix.shape[1])
        return replace(self, matrix=view)

    def times(self, coefficients: Array) -> Array:
        return self.matrix @ (coefficients if self.transform is None else self.transform @ coefficients)

    def transposed_times(self, vector: Array) -> Array:
        return _to_columns(self, _transposed(self.matrix) @ vector)

    def dense(self) -> Array:
        return self.matrix.toarray() if self.transform is None else self.matrix @ self.transform

    def weighted(self, weights: Array) -> Array:
        entries = self.matrix.data * np.repeat(weights, np.diff(self.matrix.indptr))
        return csr(entries, self.matrix.indices, self.matrix.indptr, self.matrix.shape[1])


Piece: TypeAlias = Dense | Coded | Sparse


def csr(entries: Array, columns: Array, row_starts: Array, width: int) -> Array:
    """A CSR matrix over these very arrays. SciPy's constructor would copy a view of a larger one."""
    matrix = sparse.csr_array((len(row_starts) - 1, width))
    matrix.data, matrix.indices, matrix.indptr = entries, columns, row_starts.astype(columns.dtype, copy=False)
    return matrix


def _transposed(matrix: Array) -> Array:
    transposed = sparse.csc_array(matrix.shape[::-1])
    transposed.data, transposed.indices, transposed.indptr = matrix.data, matrix.indices, matrix.indptr
    return transposed


@lru_cache(maxsize=4)
def _zeros(count: int) -> Array:
    return np.zeros(count, np.intp)


@lru_cache(maxsize=128)
def _blank(shape: tuple[int, int]) -> Array:
    return sparse.coo_array(shape)


def _cell_sums(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Array:
    """Sum values by cell. Unlike `bincount`, this lets other threads run, and it skips SciPy's scan of the indices."""
    cells = copy.copy(_blank(shape))
    cells.coords, cells.data = (rows, columns), values
    return cells.toarray()


def for_products(piece: Piece, often: bool = False) -> Piece:
    """The piece as `cross` takes it. A surface is written out, since BLAS multiplies it faster so."""
    if often and isinstance(piece, Dense) and piece.width <= 32:  # Short rows are slow to weight, and columns are not.
        return piece if piece.values.strides[0] <= piece.values.itemsize else Dense(np.asfortranarray(piece.values))
    is_surface = isinstance(piece, Sparse) and piece.transform is not None and not (piece.is_cubic or piece.partial)
    return Dense(piece.dense()) if is_surface else piece


def cross(left: Piece, weights: Array, right: Piece) -> Array:
    """Lᵀ diag(weights) R. Of a factor with itself it gives only the diagonal, and of two large ones it is sparse."""
    match left, right:
        case _, Dense(values=values) if right.width == 1:
            return left.transposed_times(values[:, 0] * weights)[:, None]
        case Sparse(partial=(rows, _)), Sparse() if (right.matrix.indptr[rows] == right.matrix.indptr[rows + 1]).all():
            return np.zeros((left.width, right.width))
        case Sparse(partial=(rows, compact)), _:
            return cross(Dense(compact.dense()), weights[rows], for_products(compact if left is right else right[rows]))
        case _, Sparse(partial=(_, _)):
            return cross(right, weights, left).T
        case Dense(values=first), Dense(values=second):
            return _dense_cross(first, weights, second)
        case Dense(), _:
            return cross(right, weights, left).T
        case Coded(), Dense(values=values) if right.width <= 4 and values.strides[0] == values.itemsize:
            return np.column_stack([left.transposed_times(column * weights) for column in values.T])
        case Coded(), Coded() if left.has_codes_of(right):
            return left.transposed_times(right.scaled(weights))
        case Coded(), Coded():
            shape, products = (left.width + 1, right.width + 1), left.scaled(right.scaled(weights))
            if left.width * right.width > _MOST_DENSE_CELLS and min(shape) > _FEW_LEVELS:
                return sparse.csr_array((products, (left.codes, right.codes)), shape)[:-1, :-1]
            return _cell_sums(left.codes, right.codes, products, shape)[:-1, :-1]
        case Sparse(is_cubic=True), Sparse(is_cubic=True):
            return _cubic_cross(left, weights, right)
        case Coded() as factor, Sparse(is_cubic=True) as spline:
            return _factor_cubic_cross(factor, weights, spline)
        case Sparse(is_cubic=True), Coded():
            return cross(right, weights, left).T
    assert not isinstance(left, Dense)
    weighted = _transposed(left.weighted(weights))
    if isinstance(right, Dense):
        return _to_columns(left, weighted @ right.values)
    sums = weighted @ (right.matrix if isinstance(right, Sparse) else right.weighted(np.ones(len(weights))))
    return _to_columns(left, _to_columns(right, sums.toarray().T).T)


def _to_columns(piece: Coded | Sparse, sums: Array) -> Array:
    """From sums over the columns of `piece.weighted` to sums over the piece's own."""
    return (
        piece.transform.T @ sums if isinstance(piece, Sparse) and piece.transform is not None else sums[: piece.width]
    )


def _cubic_cross(left: Sparse, weights: Array, right: Sparse) -> Array:
    """Sum each row's 4 × 4 products by the pair of intervals that it lies in, and only then change basis."""
    rows, intervals = left.matrix.shape[1], right.matrix.shape[1] // 4
    cells = left.matrix.indices * intervals + (right.matrix.indices >> 2)
    spread = csr(left.matrix.data * weights.repeat(4), cells, left.matrix.indptr, rows * intervals)
    sums = _transposed(spread) @ right.matrix.data.reshape(-1, 4)
    return left.transform.T @ sums.reshape(rows, -1) @ right.transform


def _factor_cubic_cross(factor: Coded, weights: Array, spline: Sparse) -> Array:
    """Likewise, by level and interval."""
    intervals = spline.matrix.shape[1] // 4
    cells = factor.codes * intervals + (spline.matrix.indices[::4] >> 2)
    spread = csr(factor.scaled(weights), cells, np.arange(len(cells) + 1), (factor.width + 1) * intervals)
    sums = _transposed(spread) @ spline.matrix.data.reshape(-1, 4)
    return sums.reshape(factor.width + 1, -1)[:-1] @ spline.transform


def _dense_cross(left: Array, weights: Array, right: Array) -> Array:
    if left.shape[1] > right.shape[1]:
        return _dense_cross(right, weights, left).T
    # NumPy sees that Sᵀ S is symmetric, and halves the work.
    symmetric = left is right and left.shape[1] > 24 and weights.min(initial=0) >= 0
    factors, step = np.sqrt(weights) if symmetric else weights, max(_CACHED_NUMBERS // max(left.shape[1], 1), 1024)
    total = np.zeros((left.shape[1], right.shape[1]))
    for first in range(0, len(weights), step):
        rows = slice(first, first + step)
        scaled = left[rows] * factors[rows, None]
        total += scaled.T @ (scaled if symmetric else right[rows])
    return total


def row_product(first: Piece, second: Piece) -> Piece:
    """Every column of one times every column of the other, with the first's index running fastest."""
    for factor, other in ((first, second), (second, first)):
        if isinstance(factor, Coded) and isinstance(other, Dense) and other.width == 1:
            return Coded(factor.codes, factor.width, factor.scaled(other.values[:, 0].astype(float, copy=False)))
    width = first.width * second.width
    if isinstance(first, Coded) and isinstance(second, Coded):
        absent = (first.codes == first.width) | (second.codes == second.width)
        entries = first.entries if second.entries is None else first.scaled(second.entries)
        return Coded(np.where(absent, width, first.codes + first.width * second.codes), width, entries)
    products = np.multiply(second.dense()[:, :, None], first.dense()[:, None, :], dtype=float)
    return Dense(products.reshape(len(products), width))


def stacked(pieces: list[Any]) -> Piece:
    """The rows of several pieces of the same columns, one under another."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if isinstance(first, Dense):
        return Dense(np.concatenate([piece.values for piece in pieces]), first.shared)
    if isinstance(first, Sparse):
        return replace(first, matrix=sparse.vstack([piece.matrix for piece in pieces], format="csr"))
    entries = None if first.entries is None else np.concatenate([piece.entries for piece in pieces])
    return replace(first, codes=np.concatenate([piece.codes for piece in pieces]), entries=entries)
