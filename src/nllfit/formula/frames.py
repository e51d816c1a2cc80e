"""All the rows of a fit, in blocks, with what one pass over them shows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from nllfit.blocks import Blocks, InMemory
from nllfit.formula.frame import Frame, Variable, read_frame
from nllfit.formula.pieces import Array
from nllfit.formula.splines import evenly_thinned, some_distinct
from nllfit.tables.columns import Labels, Level, merge_orders, sort_levels
from nllfit.tables.table import Table


class Tally(NamedTuple):
    """How many rows there were, and how many could be used. Like all that follows, it adds up across blocks."""

    used: int
    given: int
    incomplete: int
    missing: Counter[str]

    @staticmethod
    def of(frame: Frame) -> "Tally":
        return Tally(frame.n_rows, frame.table.n_rows, frame.incomplete, frame.missing.copy())

    @property
    def by_column(self) -> str:
        return ", ".join(f"{name}: {count:,}" for name, count in self.missing.items())

    @property
    def why_none(self) -> str:
        """For a table with rows, of which none is used."""
        return (
            f"each has a missing value ({self.by_column})"
            if self.incomplete == self.given
            else "their weights are all zero"
        )


class _Levels(NamedTuple):
    counts: dict[Level, int]
    absent: int
    orders: dict[tuple[Level, ...] | None, int]
    """How many blocks declare each order of the levels, or none."""
    unordered: int


class Census(NamedTuple):
    tally: Tally
    weight: float
    fractional: int
    """The blocks with a weight that is not a whole number."""
    sizes: list[tuple[Any, int]]
    """The rows that each block keeps, under its table's key."""
    levels: dict[Variable, _Levels]
    widths: dict[Variable, int]
    """Of matrices, which come in one block."""

    @staticmethod
    def of(frame: Frame) -> "Census":
        weights, values = frame.frequencies, frame.values.items() if frame.n_rows else ()
        return Census(
            Tally.of(frame),
            float(frame.n_rows if weights is None else weights.sum()),
            int(weights is not None and np.any(weights % 1)),
            [(frame.table.key, frame.n_rows)],
            {variable: _count(labels) for variable, labels in values if isinstance(labels, Labels)},
            {variable: matrix.shape[1] for variable, matrix in values if getattr(matrix, "ndim", 1) == 2},
        )


def _count(labels: Labels) -> _Levels:
    absent, *counts = np.bincount(labels.codes + 1, minlength=len(labels.levels) + 1).tolist()
    by_level: dict[Level, int] = dict.fromkeys(labels.levels, 0)
    for level, count in zip(labels.levels, counts, strict=True):
        by_level[level] += count
    return _Levels(by_level, absent, {tuple(labels.levels) if labels.declared else None: 1}, int(not labels.ordered))


@dataclass
class Frames:
    blocks: Blocks[Frame]
    """None is empty, and each knows how many rows come before it."""
    header: Table
    """Says which columns are factors."""
    census: Census
    _distinct: dict[Variable, Array] = field(default_factory=dict)

    @staticmethod
    def of(frame: Frame) -> "Frames":
        return Frames(InMemory([frame]), frame.table, Census.of(frame))

    @staticmethod
    def counted(blocks: Blocks[Frame], header: Table, census: Census) -> "Frames":
        keys, sizes = zip(*census.sizes, strict=True)
        firsts = dict(zip(keys, accumulate([0, *sizes]), strict=False))
        return Frames(blocks.expand(partial(_placed, firsts)), header, census)

    @property
    def n_rows(self) -> int:
        return self.census.tally.used

    @property
    def only(self) -> Frame:
        """The frame of a table that is held in memory."""
        assert isinstance(self.blocks, InMemory)
        (frame,) = self.blocks
        return frame

    def levels(self, variable: Variable, keep_unused: bool = False) -> list[Level]:
        """The levels that occur, in a categorical dtype's order, or else sorted."""
        counts, _, orders, unordered = self.census.levels[variable]
        order = (
            sort_levels(list(counts))
            if None in orders
            else merge_orders([o for o in orders if o is not None], not unordered)
        )
        return list({str(level): level for level in order if counts[level] or keep_unused}.values())

    def distinct(self, variable: Variable) -> Array:
        """A number's distinct values, thinned evenly by rank where there are many."""
        if variable not in self._distinct:
            some = self.blocks.total(lambda frame: some_distinct(frame.vector(variable)), some_distinct)
            self._distinct[variable] = evenly_thinned(some)
        return self._distinct[variable]

    def some(self, count: int) -> list[Frame]:
        """About so many rows from all along the blocks, in memory."""
        return [frame for frame in self.blocks.each(partial(Frame.some, share=count / self.n_rows)) if frame.n_rows]


def read_frames(tables: Blocks[Table], variables: Iterable[Variable], weights: Any) -> Blocks[Frame]:
    read = partial(read_frame, variables=list(variables), weights=weights)
    return tables.map(read) if isinstance(tables, InMemory) else tables.map(read).map(_without_columns).keep()


def _without_columns(frame: Frame) -> Frame:
    return replace(frame, table=frame.table.emptied())


def _placed(firsts: dict[Any, int], frame: Frame) -> list[Frame]:
    return [replace(frame, first=firsts[frame.table.key])] if frame.n_rows else []
