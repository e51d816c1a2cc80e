"""The training rows as blocks, and a subsample that stands for them."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from nllfit.families.base import Family
from nllfit.families.likelihood import BLOCK_ROWS, Term, pack
from nllfit.families.maths import Array
from nllfit.families.observed import Observed
from nllfit.formula.matrix import Matrix
from nllfit.formula.pieces import Dense, Sparse
from nllfit.methods.additive.layout import Layout
from nllfit.parallel import thread_count

_RARE_LEVEL_ROWS = 12


@dataclass
class Block:
    family: Family
    matrices: list[Matrix]
    """One for each parameter."""
    observed: Observed
    clusters: Array = None

    def __getitem__(self, rows: Array) -> "Block":
        clusters = None if self.clusters is None else self.clusters[rows]
        return Block(self.family, [matrix[rows] for matrix in self.matrices], self.observed[rows], clusters)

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


def subsample(wholes: list[Block], layout: Layout, is_free: Array, seed: int) -> list[Block] | None:
    """Rows from all along the data, weighted to stand for the rest, or None if the data are few.

    Rare levels are drawn more often, and so are rare events: claims among policies, or either outcome of a Bernoulli.
    """
    n_rows = sum(map(len, wholes))
    size = BLOCK_ROWS * (1 + layout.core_size // 120)
    if n_rows < 3 * size:
        return None
    glimpse = np.concatenate([whole.observed.y[:: max(n_rows // 2000, 1)] for whole in wholes])
    usual = np.median(glimpse)
    unusual_share = max(np.mean(glimpse != usual), 1 / len(glimpse))
    event_chance = min(0.4 * size / n_rows / unusual_share, 1) if unusual_share < 0.2 else 0
    rng, share = np.random.default_rng(seed), (0.55 if event_chance else 0.97) * size / n_rows
    level_chances = _rare_level_chances(wholes, layout, is_free, share)
    parts = []
    for whole in wholes:
        count = int(np.ceil(share * len(whole)))
        rows = np.unique(((np.arange(count) + rng.random(count)) * (len(whole) / count)).astype(np.intp))
        stands_for = np.full(len(rows), len(whole) / len(rows))
        chances = [table.take(whole.matrices[i].factors()[j].codes) for (i, j), table in level_chances.items()]
        chances += [event_chance * (whole.observed.y != usual)] if event_chance else []
        if chances:
            chance = reduce(np.maximum, chances)
            rare = np.flatnonzero(chance > 0)
            rare, common = rare[rng.random(len(rare)) < chance[rare]], chance[rows] == 0
            rows, stands_for = np.r_[rows[common], rare], np.r_[stands_for[common], 1 / chance[rare]]
            order = np.argsort(rows)
            rows, stands_for = rows[order], stands_for[order]
        part = whole[rows]
        part.observed.weights[:] *= stands_for
        parts.append(part)
    matrices = [Matrix.stacked(list(same)) for same in zip(*(part.matrices for part in parts), strict=True)]
    return Block(wholes[0].family, matrices, Observed.joined([part.observed for part in parts])).split()


def _rare_level_chances(
    wholes: list[Block], layout: Layout, is_free: Array, share: float
) -> dict[tuple[int, int], Array]:
    """For each unpenalised factor with rare levels, the chance of drawing a row of each, and 0 for common levels."""
    chances = {}
    for i, matrix in enumerate(wholes[0].matrices):
        unpenalised = is_free[layout.places[layout.parameters.index(i)]]
        for j in (j for j in matrix.factors() if unpenalised[matrix.columns[j]].any()):
            counts = level_counts(wholes, i, j)
            needed = np.minimum(_RARE_LEVEL_ROWS / np.maximum(counts, 1), 1) * (counts > 0)
            if (needed > share).any():
                chances[i, j] = np.where(needed > share, needed, 0)
    return chances


def level_counts(blocks: list[Block], parameter: int, piece: int) -> Array:
    """The rows in each column of a factor, and last those in none."""
    factors = [block.matrices[parameter].factors()[piece] for block in blocks]
    return np.sum([np.bincount(factor.codes, minlength=factor.width + 1) for factor in factors], axis=0)
