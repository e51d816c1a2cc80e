"""Many series, laid end to end with one cell for each step."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nllfit.formula.frame import Variable
from nllfit.series.arrays import Column, Floats, Integers
from nllfit.series.calendar import Calendar, written


@dataclass(frozen=True)
class Panel:
    """Every series runs from its own first step to the same last one. A new series may have no cells at all."""

    names: pd.Index
    """Sorted."""
    calendar: Calendar
    like: pd.Index
    """Some of the table's times, to show how it writes them."""
    end: int
    """The step after the last."""
    lengths: Integers
    y: Floats
    """For each cell, NaN where it is missing."""
    known: dict[Variable, Column] = field(default_factory=dict)
    """For each cell."""
    static: dict[Variable, Column] = field(default_factory=dict)
    """For each series."""
    past: dict[Variable, Floats] = field(default_factory=dict)
    """For each cell. A forecast may read only those before its origin."""

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def stops(self) -> Integers:
        """The cell after each series' last."""
        return np.cumsum(self.lengths)

    @cached_property
    def firsts(self) -> Integers:
        """Each series' first cell."""
        return self.stops - self.lengths

    @cached_property
    def owners(self) -> Integers:
        """Each cell's series."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    @property
    def span(self) -> int:
        """The steps of the longest series."""
        return int(self.lengths.max())

    def steps(self, cells: Integers) -> Integers:
        return self.end - (self.stops[self.owners[cells]] - cells)

    def times(self, steps: ArrayLike) -> pd.Index:
        return self.calendar.times(np.asarray(steps), self.like)

    def place(self, cell: int) -> str:
        """How to find a cell, for a message."""
        series = int(np.searchsorted(self.stops, cell, "right"))
        time = self.times([self.end - self.stops[series] + cell])[0]
        return f"series {self.names[[series]].tolist()[0]!r} at {written(time)}"

    @cached_property
    def silences(self) -> Integers:
        """How many cells follow each series' last value."""
        is_seen = np.append(~np.isnan(self.y), False)
        run_stops = np.append(0, 1 + np.flatnonzero(is_seen[:-1] > is_seen[1:]))
        latest = run_stops[np.searchsorted(run_stops, self.stops, "right") - 1]
        return np.where(is_seen[self.stops - 1], 0, np.minimum(self.stops - latest, self.lengths))

    def last(self, count: int) -> Floats:
        """The last values, (series, count), with NaN before a series starts."""
        back = np.arange(count, 0, -1)
        return np.append(self.y, np.nan)[np.where(back <= self.lengths[:, None], self.stops[:, None] - back, -1)]

    def summed(self, groups: Integers, names: pd.Index) -> "Panel":
        """The sums of the series in each group. A sum is missing only where all its series are."""
        sums, counts = np.zeros((2, len(names), self.span))
        for group, first, stop in zip(groups, self.firsts, self.stops, strict=True):
            values = self.y[first:stop]
            sums[group, first - stop :] += np.nan_to_num(values)
            counts[group, first - stop :] += ~np.isnan(values)
        y = np.where(counts > 0, sums, np.nan).ravel()
        return Panel(names, self.calendar, self.like, self.end, np.full(len(names), self.span), y)

    def before(self, end: int) -> "Panel":
        return self.part(np.arange(len(self)), end)

    def part(self, series: Integers, end: int | None = None) -> "Panel":
        """These series, up to the step before `end`."""
        end = self.end if end is None else end
        lengths = np.maximum(self.lengths[series] - (self.end - end), 0)
        cells = runs(self.firsts[series], lengths)
        return replace(
            self,
            names=self.names[series],
            end=end,
            lengths=lengths,
            y=self.y[cells],
            known={variable: values[cells] for variable, values in self.known.items()},
            static={variable: values[series] for variable, values in self.static.items()},
            past={variable: values[cells] for variable, values in self.past.items()},
        )


def runs(firsts: Integers, lengths: Integers) -> Integers:
    """Runs of consecutive numbers, one after another."""
    return np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
