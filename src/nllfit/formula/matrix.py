"""One parameter's design matrix for some rows, in pieces."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import sparse

from nllfit.formula.pieces import Array, Coded, Dense, Piece, Sparse, cross, for_products, stacked

_SMALL = 60_000
"""Up to this many numbers, one dense array is quicker than any cleverness."""
_WORTH_SHARING = 12
"""So many of a large table's own columns make a piece of their own, which may then need no copy."""


@dataclass
class Matrix:
    n_rows: int
    width: int
    pieces: list[Piece]
    columns: list[Array]
    """For each piece, which columns of the whole it holds."""
    offset: Array | None = None

    def __getitem__(self, rows: Array) -> "Matrix":
        count = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        offset = None if self.offset is None else self.offset[rows]
        return Matrix(count, self.width, [piece[rows] for piece in self.pieces], self.columns, offset)

    def times(self, coefficients: Array) -> Array:
        """X β, without the offset."""
        if not self.pieces:
            return np.zeros((self.n_rows, *coefficients.shape[1:]))
        total = self.pieces[0].times(coefficients[self.columns[0]])
        for piece, columns in zip(self.pieces[1:], self.columns[1:], strict=True):
            rows, part = (isinstance(piece, Sparse) and piece.partial) or (slice(None), piece)
            total[rows] += part.times(coefficients[columns])
        return total

    def transposed_times(self, vector: Array) -> Array:
        sums = np.zeros(self.width)
        for piece, columns in zip(self.pieces, self.columns, strict=True):
            sums[columns] = piece.transposed_times(vector)
        return sums

    def cross(self, weights: Array, other: Piece) -> Array:
        """Xᵀ diag(weights) times another piece's columns."""
        sums = np.zeros((self.width, other.width))
        for piece, columns in zip(self.pieces, self.columns, strict=True):
            product = cross(for_products(piece), weights, other)
            sums[columns] = product.toarray() if sparse.issparse(product) else product
        return sums

    def part(self, kept: Array) -> "Matrix":
        """The pieces whose columns are marked as kept, as a narrower matrix."""
        places = np.cumsum(kept) - 1
        chosen = [j for j, columns in enumerate(self.columns) if kept[columns[0]]]
        pieces, columns = [self.pieces[j] for j in chosen], [places[self.columns[j]] for j in chosen]
        return Matrix(self.n_rows, int(kept.sum()), pieces, columns, self.offset)

    def factors(self) -> dict[int, Coded]:
        """The pieces that are factors, by position."""
        return {j: piece for j, piece in enumerate(self.pieces) if isinstance(piece, Coded)}

    def dense(self, wanted: Array) -> Array:
        """Some columns, written out."""
        places = np.full(self.width, -1)
        places[wanted] = np.arange(len(wanted))
        values = np.zeros((self.n_rows, len(wanted)), order="F")
        for piece, columns in zip(self.pieces, self.columns, strict=True):
            if (chosen := places[columns] >= 0).any():
                values[:, places[columns][chosen]] = piece.dense()[:, chosen]
        return values

    @staticmethod
    def stacked(parts: list["Matrix"]) -> "Matrix":
        first = parts[0]
        pieces = [stacked(list(same)) for same in zip(*(part.pieces for part in parts), strict=True)]
        offset = None if first.offset is None else np.concatenate([part.offset for part in parts])
        return Matrix(sum(part.n_rows for part in parts), first.width, pieces, first.columns, offset)


def assemble(pieces: Iterable[Piece], n_rows: int, offset: Array | None, all_rows: int | None = None) -> Matrix:
    """Put pieces side by side, merging those that are best multiplied as one dense array.

    `all_rows` counts the rows of all the blocks, which must be laid out alike. Without it, factors stay coded.
    """
    pieces = list(pieces)
    edges = np.cumsum([0, *(piece.width for piece in pieces)])
    small = all_rows is not None and all_rows * edges[-1] <= _SMALL

    def merges(piece: Piece) -> bool:
        if isinstance(piece, Dense):
            return small or not piece.shared
        if isinstance(piece, Coded) and piece.grouping:
            return False
        return small or (all_rows is not None and isinstance(piece, Coded) and piece.width == 1)

    placed = [(piece, np.arange(edges[i], edges[i + 1])) for i, piece in enumerate(pieces) if piece.width]
    apart = [(piece, columns) for piece, columns in placed if not merges(piece)]
    together = [(piece, columns) for piece, columns in placed if merges(piece)]
    own = [pair for pair in together if getattr(pair[0], "is_column", False)]
    groups = [together]
    if len(own) >= _WORTH_SHARING and (all_rows or n_rows) * len(own) > 10 * _SMALL:
        groups = [[pair for pair in together if not getattr(pair[0], "is_column", False)], own]
    for group in filter(None, reversed(groups)):
        values = _side_by_side([piece.dense() for piece, _ in group])
        apart.insert(0, (Dense(values), np.concatenate([columns for _, columns in group])))
    return Matrix(n_rows, int(edges[-1]), [piece for piece, _ in apart], [columns for _, columns in apart], offset)


def _side_by_side(parts: list[Array]) -> Array:
    """With no copy if they already lie so, as the columns of a data frame often do."""
    first, step = parts[0], parts[-1].ctypes.data - parts[-2].ctypes.data if len(parts) >= _WORTH_SHARING else 0
    if step > 0 and all(
        part.base is first.base is not None
        and (part.shape, part.strides[0], part.dtype) == ((len(first), 1), first.strides[0], float)
        and part.ctypes.data == first.ctypes.data + place * step
        for place, part in enumerate(parts)
    ):
        return as_strided(first, (len(first), len(parts)), (first.strides[0], step), writeable=False)
    return np.concatenate(parts, axis=1, out=np.empty((len(first), sum(part.shape[1] for part in parts)), order="F"))
