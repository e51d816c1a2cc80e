"""Some training rows, ready for the solver."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nllfit.families.base import Family
from nllfit.families.likelihood import BLOCK_ROWS, Term, pack
from nllfit.families.maths import Array
from nllfit.families.observed import Observed
from nllfit.formula.matrix import Matrix
from nllfit.formula.pieces import Dense, Sparse
from nllfit.plumbing.parallel import thread_count


@dataclass
class Block:
    family: Family
    matrices: list[Matrix]
    """One for each parameter."""
    observed: Observed
    clusters: Array = None
    first: int = 0
    """The rows in earlier blocks."""

    @staticmethod
    def joined(parts: Sequence["Block"]) -> "Block":
        matrices = [Matrix.stacked(list(same)) for same in zip(*(part.matrices for part in parts), strict=True)]
        clusters = None if parts[0].clusters is None else np.concatenate([part.clusters for part in parts])
        return Block(parts[0].family, matrices, Observed.joined([part.observed for part in parts]), clusters)

    def __getitem__(self, rows: Array) -> "Block":
        clusters = None if self.clusters is None else self.clusters[rows]
        first = self.first + (rows.start or 0) if isinstance(rows, slice) else 0
        return Block(self.family, [matrix[rows] for matrix in self.matrices], self.observed[rows], clusters, first)

    def __len__(self) -> int:
        return len(self.observed)

    @cached_property
    def terms(self) -> list[Term]:
        return pack(self.family, self.observed)

    def split(self) -> list["Block"]:
        """Blocks that stay in the cache, yet are large enough that threads seldom wait for each other."""
        pieces = [piece for matrix in self.matrices for piece in matrix.pieces]
        numbers_per_row = sum(
            piece.width if isinstance(piece, Dense) else 1 + 3 * isinstance(piece, Sparse) for piece in pieces
        )
        most = BLOCK_ROWS * int(np.clip(96 // (numbers_per_row + 1), 1, 8)) if len(self.family.labels) <= 16 else 1024
        count = -(-len(self) // most)
        if len(self) > BLOCK_ROWS:  # Each thread gets the same number of blocks.
            count += -count % min(thread_count(), -(-len(self) // BLOCK_ROWS))
        size = most if count > 40 else -(-len(self) // count)
        return [self] if len(self) <= size else [self[first : first + size] for first in range(0, len(self), size)]


def level_counts(block: Block, parameter: int, piece: int) -> Array:
    """The rows in each column of a factor, and last those in none."""
    factor = block.matrices[parameter].factors()[piece]
    return np.bincount(factor.codes, minlength=factor.width + 1)
