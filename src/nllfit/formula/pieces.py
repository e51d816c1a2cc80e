"""Groups of design columns, each held in the form that is cheapest to multiply."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

Array: TypeAlias = Any

_CACHED_NUMBERS = 48_000  # A weighted copy of this many fits in a core's own cache.


@dataclass(eq=False)
class Dense:
    values: Array
    shared: bool = False
    """Whether this is the user's own matrix, which is not to be copied."""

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

    def __getitem__(self, rows: Array) -> "Coded":
        return Coded(self.codes[rows], self.width, None if self.entries is None else self.entries[rows])

    def scaled(self, values: Array) -> Array:
        return values if self.entries is None else (values.T * self.entries).T

    def times(self, coefficients: Array) -> Array:
        padded = np.concatenate([coefficients, np.zeros((1, *coefficients.shape[1:]))])
        return self.scaled(padded.take(self.codes, axis=0, mode="clip"))

    def transposed_times(self, vector: Array) -> Array:
        return np.bincount(self.codes, self.scaled(vector), self.width + 1)[:-1]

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
    transform: Array | None = None

    @property
    def width(self) -> int:
        return (self.matrix if self.transform is None else self.transform).shape[1]

    def __getitem__(self, rows: Array) -> "Sparse":
        if not isinstance(rows, slice):
            return Sparse(self.matrix[rows], self.transform)
        first, stop, _ = rows.indices(self.matrix.shape[0])
        starts = self.matrix.indptr[first : stop + 1]
        entries = slice(starts[0], starts[-1])
        view = csr(self.matrix.data[entries], self.matrix.indices[entries], starts - starts[0], self.matrix.shape[1])
        return Sparse(view, self.transform)

    def times(self, coefficients: Array) -> Array:
        return self.matrix @ (coefficients if self.transform is None else self.transform @ coefficients)

    @cached_property
    def _transposed(self) -> Array:
        transposed = sparse.csc_array(self.matrix.shape[::-1])
        transposed.data, transposed.indices, transposed.indptr = (
            self.matrix.data,
            self.matrix.indices,
            self.matrix.indptr,
        )
        return transposed

    def transposed_times(self, vector: Array) -> Array:
        sums = self._transposed @ vector
        return sums if self.transform is None else self.transform.T @ sums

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


def for_products(piece: Piece) -> Piece:
    """The piece as `cross` takes it: a spline is written out, since BLAS multiplies it faster so."""
    return Dense(piece.dense()) if isinstance(piece, Sparse) and piece.transform is not None else piece


def cross(left: Piece, weights: Array, right: Piece) -> Array:
    """Lᵀ diag(weights) R. A factor's product with itself is diagonal, and only that diagonal is returned."""
    if isinstance(left, Dense) and left.width == 1:
        return right.transposed_times(left.values[:, 0] * weights)[None, :]
    if isinstance(right, Dense) and (right.width == 1 or not isinstance(left, Dense)):
        if right.width == 1:
            return cross(right, weights, left).T
        assert not isinstance(left, Dense)
        if right.values.strides[0] == right.values.itemsize:  # Each column is contiguous.
            return np.column_stack([left.transposed_times(column * weights) for column in right.values.T])
        return (left.weighted(weights).T @ right.values)[: left.width]
    if isinstance(left, Dense):
        return (
            _dense_cross(left.values, weights, right.values)
            if isinstance(right, Dense)
            else cross(right, weights, left).T
        )
    assert not isinstance(right, Dense)
    if isinstance(left, Coded) and isinstance(right, Coded):
        if left is right:
            return left.transposed_times(left.scaled(weights))
        shape = left.width + 1, right.width + 1
        cells = np.bincount(
            left.codes * shape[1] + right.codes, left.scaled(right.scaled(weights)), shape[0] * shape[1]
        )
        return cells.reshape(shape)[:-1, :-1]
    plain = right.matrix if isinstance(right, Sparse) else right.weighted(np.ones(len(weights)))
    return (left.weighted(weights).T @ plain).toarray()[: left.width, : right.width]


def _dense_cross(left: Array, weights: Array, right: Array) -> Array:
    if left.shape[1] > right.shape[1]:
        return _dense_cross(right, weights, left).T
    # NumPy sees that Sᵀ S is symmetric, and halves the work.
    symmetric = left is right and left.shape[1] > 24 and weights.min(initial=0) >= 0
    factors, step = np.sqrt(weights) if symmetric else weights, max(_CACHED_NUMBERS // left.shape[1], 512)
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
        return Sparse(sparse.vstack([piece.matrix for piece in pieces], format="csr"), first.transform)
    entries = None if first.entries is None else np.concatenate([piece.entries for piece in pieces])
    return Coded(np.concatenate([piece.codes for piece in pieces]), first.width, entries)
