"""Some training rows, as the engine sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nllfit.engine.layout import Layout
from nllfit.families.base import Family
from nllfit.families.likelihood import BLOCK_ROWS, FEW_ROWS, Derivatives, Easing, Term, derivatives, pack
from nllfit.families.observed import Observed
from nllfit.formula.matrix import Matrix
from nllfit.formula.pieces import Coded, Dense, Piece
from nllfit.plumbing.arrays import Floats, Ints, RowIndex
from nllfit.plumbing.parallel import thread_count

_CACHED_NUMBERS = 96 * BLOCK_ROWS
"""About how much of a design a core's cache holds."""
_MOST_ROWS = 8 * BLOCK_ROWS
_MANY_PREDICTORS = 16
"""With more, each row's Hessian is so large that blocks must be short."""
_MANY_BLOCKS = 40
"""With more, threads come out nearly even without blocks of one size."""


@dataclass
class Block:
    """Of a linear model. A nonlinear one overrides the four methods that take x."""

    family: Family
    matrices: list[Matrix]
    """One for each parameter."""
    observed: Observed
    clusters: Ints | None = None
    first: int = 0
    """The rows in earlier blocks."""

    @staticmethod
    def joined(parts: Sequence["Block"]) -> "Block":
        matrices = [Matrix.stacked(list(same)) for same in zip(*(part.matrices for part in parts), strict=True)]
        clusters = [part.clusters for part in parts if part.clusters is not None]
        observed = Observed.joined([part.observed for part in parts])
        return Block(parts[0].family, matrices, observed, np.concatenate(clusters) if clusters else None)

    def __getitem__(self, rows: RowIndex) -> "Block":
        clusters = None if self.clusters is None else self.clusters[rows]
        first = self.first + (rows.start or 0) if isinstance(rows, slice) else 0
        return Block(self.family, [matrix[rows] for matrix in self.matrices], self.observed[rows], clusters, first)

    def __len__(self) -> int:
        return len(self.observed)

    @cached_property
    def terms(self) -> list[Term]:
        return pack(self.family, self.observed)

    def linear_predictors(self, layout: Layout, x: Floats) -> Floats:
        return layout.linear_predictors(self.matrices, x)

    def jacobian(self, x: Floats) -> list[Matrix]:
        return self.matrices

    def derivatives(self, layout: Layout, x: Floats, easing: Easing, second: bool = True) -> Derivatives:
        return derivatives(self.family, self.linear_predictors(layout, x), self.terms, easing, second)

    def pull_back(self, layout: Layout, x: Floats, lines: Floats) -> Floats:
        """From derivatives in each row's linear predictors to those in the coefficients."""
        return layout.transposed_times(self.jacobian(x), lines)

    def split(self) -> list["Block"]:
        """Blocks that stay in the cache, yet are large enough that threads seldom wait for each other."""
        pieces = [piece for matrix in self.matrices for piece in matrix.pieces]
        in_cache = _CACHED_NUMBERS // (1 + sum(map(_numbers_per_row, pieces))) // BLOCK_ROWS * BLOCK_ROWS
        most = min(max(in_cache, BLOCK_ROWS), _MOST_ROWS) if len(self.family.labels) <= _MANY_PREDICTORS else FEW_ROWS
        most = max([most, *(piece.width for piece in pieces)])  # Each block's sums are as long as its widest factor.
        count = -(-len(self) // most)
        if len(self) > BLOCK_ROWS:  # Each thread gets the same number of blocks.
            count += -count % min(thread_count(), -(-len(self) // BLOCK_ROWS))
        size = most if count > _MANY_BLOCKS else -(-len(self) // count)
        return [self] if len(self) <= size else [self[first : first + size] for first in range(0, len(self), size)]


def _numbers_per_row(piece: Piece) -> int:
    return piece.width if isinstance(piece, Dense) else 1 if isinstance(piece, Coded) else 4


def level_counts(block: Block, design: int, piece: int) -> Ints:
    """The rows in each column of a factor, and last those in none."""
    factor = block.matrices[design].factors()[piece]
    return np.bincount(factor.codes, minlength=factor.width + 1)
