"""One parameter's design matrix for some rows, in pieces."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nllfit.formula.pieces import Array, Coded, Dense, Piece, Sparse, cross, for_products, stacked

_SMALL = 60_000
"""Up to this many numbers, one dense array is quicker than any cleverness."""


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
        sums = np.empty(self.width)
        for piece, columns in zip(self.pieces, self.columns, strict=True):
            sums[columns] = piece.transposed_times(vector)
        return sums

    def cross(self, weights: Array, other: Piece) -> Array:
        """Xᵀ diag(weights) times another piece's columns."""
        sums = np.empty((self.width, other.width))
        for piece, columns in zip(self.pieces, self.columns, strict=True):
            sums[columns] = cross(for_products(piece), weights, other)
        return sums

    def squares_times(self, values: Array) -> Array:
        """(X ∘ X) v, for values that are 0 outside the columns of factors."""
        total = np.zeros(self.n_rows)
        for piece, columns in zip(self.pieces, self.columns, strict=True):
            if isinstance(piece, Coded) and values[columns].any():
                total += piece.scaled(piece.times(values[columns]))
        return total

    def factors(self) -> dict[int, Coded]:
        """The pieces that are factors, by position."""
        return {j: piece for j, piece in enumerate(self.pieces) if isinstance(piece, Coded)}

    def dense(self, wanted: Array) -> Array:
        """Some columns, written out."""
        places = np.full(self.width, -1)
        places[wanted] = np.arange(len(wanted))
        values = np.empty((self.n_rows, len(wanted)), order="F")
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
        return small or (all_rows is not None and isinstance(piece, Coded) and piece.width == 1)

    placed = [(piece, np.arange(edges[i], edges[i + 1])) for i, piece in enumerate(pieces) if piece.width]
    apart = [(piece, columns) for piece, columns in placed if not merges(piece)]
    if together := [(piece, columns) for piece, columns in placed if merges(piece)]:
        values = np.empty((n_rows, sum(piece.width for piece, _ in together)), order="F")
        np.concatenate([piece.dense() for piece, _ in together], axis=1, out=values)
        apart.insert(0, (Dense(values), np.concatenate([columns for _, columns in together])))
    return Matrix(n_rows, int(edges[-1]), [piece for piece, _ in apart], [columns for _, columns in apart], offset)
