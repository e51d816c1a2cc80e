"""The rows of a model with one grouping, arranged so that whole groups can be worked on a few at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nllfit.blocks import Blocks, InMemory
from nllfit.engine.blocks import Block
from nllfit.engine.layout import Layout
from nllfit.engine.mixed.effects import Effects
from nllfit.engine.rows import Rows
from nllfit.plumbing.arrays import Bools, Floats, Ints, RowIndex

_ROWS = 4096
"""In a block, which is then evaluated at every node at once."""
_STREAMED_GROUPS = 200_000
"""Times coefficients, in one pass over rows that are not in memory. Each has a score at every node."""


@dataclass(frozen=True, eq=False)
class GroupRows:
    block: Block
    """Without the effects' columns."""
    codes: Ints
    """Each row's group, counted from the shard's first."""
    columns: Floats
    """(effects, rows): what each effect multiplies."""
    count: int
    """Of the shard's groups."""

    def take(self, rows: RowIndex, groups: slice) -> "GroupRows":
        return GroupRows(
            self.block[rows], self.codes[rows] - groups.start, self.columns[:, rows], groups.stop - groups.start
        )

    def sum_by_group(self, values: Floats, weights: Floats | None = None) -> Floats:
        """From (rows, columns) to (groups, columns)."""
        return (self._membership if weights is None else self._weighted(weights)) @ values

    @cached_property
    def _membership(self) -> sparse.csc_array:
        return self._weighted(np.ones(len(self.codes)))

    def _weighted(self, weights: Floats) -> sparse.csc_array:
        shape = self.count, len(self.codes)
        return sparse.csc_array((np.ascontiguousarray(weights), self.codes, np.arange(shape[1] + 1)), shape)


class Shard(NamedTuple):
    groups: slice
    rows: Blocks[GroupRows]
    """All those of its groups."""


def without_effects(block: Block, layout: Layout, kept: Bools) -> Block:
    """With only the columns of the kept coefficients."""
    firsts = [layout.places[layout.designs.index(index)] for index in range(len(block.matrices))]
    return replace(block, matrices=[matrix.part(kept[at]) for matrix, at in zip(block.matrices, firsts, strict=True)])


def make_shards(rows: Rows, effects: Effects) -> list[Shard]:
    """Rows in memory are sorted by group. Others are read once for each shard, and stay where they are."""
    count, separate = len(effects.terms[0].places), partial(_separate, rows.layout, effects)
    if isinstance(rows.blocks, InMemory):
        return list(_sorted_shards(separate(Block.joined(rows.held))))
    step = max(_STREAMED_GROUPS // (effects.count + int((~effects.is_effect).sum())), 1)
    spans = [slice(first, min(first + step, count)) for first in range(0, count, step)]
    return [Shard(span, rows.blocks.map(separate).expand(partial(_of_groups, span))) for span in spans]


def _separate(layout: Layout, effects: Effects, block: Block) -> GroupRows:
    columns = []
    for term in effects.terms:
        matrix, start = block.matrices[layout.designs[term.predictor]], layout.places[term.predictor].start
        by_first = {start + matrix.columns[j][0]: piece for j, piece in matrix.factors().items()}
        columns += [by_first[first].scaled(np.ones(len(block))) for first in term.places[0]]
    piece = by_first[term.places[0, 0]]
    return GroupRows(without_effects(block, layout, ~effects.is_effect), piece.codes, np.array(columns), piece.width)


def _sorted_shards(whole: GroupRows) -> Iterator[Shard]:
    order = np.argsort(whole.codes, kind="stable")
    starts = np.r_[0, np.bincount(whole.codes, minlength=whole.count).cumsum()]
    edges = np.unique(np.r_[np.searchsorted(starts, np.arange(0, len(order), _ROWS), side="right") - 1, whole.count])
    for first, stop in pairwise(edges.tolist()):
        groups, own = slice(first, stop), order[starts[first] : starts[stop]]
        parts = np.array_split(own, max(len(own) // _ROWS, 1))
        yield Shard(groups, InMemory(whole.take(part, groups) for part in parts))


def _of_groups(groups: slice, rows: GroupRows) -> list[GroupRows]:
    own = np.flatnonzero((rows.codes >= groups.start) & (rows.codes < groups.stop))
    return [rows.take(part, groups) for part in np.array_split(own, -(-len(own) // _ROWS) or 1) if len(part)]
