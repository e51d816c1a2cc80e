"""Many series, laid end to end with one cell for each step."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nllfit.families.maths import Array
from nllfit.formula.frame import Variable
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
    lengths: Array
    y: Array
    """For each cell, NaN where it is missing."""
    known: dict[Variable, Any]
    """Numbers or Labels, for each cell."""
    static: dict[Variable, Any]
    """Numbers or Labels, for each series."""

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def stops(self) -> Array:
        """The cell after each series' last."""
        return np.cumsum(self.lengths)

    @cached_property
    def owners(self) -> Array:
        """Each cell's series."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    def steps(self, cells: Array) -> Array:
        return self.end - (self.stops[self.owners[cells]] - cells)

    def times(self, steps: Array) -> pd.Index:
        return self.calendar.times(np.asarray(steps), self.like)

    def place(self, series: int, step: int) -> str:
        """How to find a cell, for a message."""
        return f"series {self.names[[series]].tolist()[0]!r} at {written(self.times([step])[0])}"

    @cached_property
    def silences(self) -> Array:
        """How many cells follow each series' last value."""
        latest = np.maximum.accumulate(np.append(0, np.where(np.isnan(self.y), 0, np.arange(1, len(self.y) + 1))))
        return np.minimum(self.stops - latest[self.stops], self.lengths)

    def last(self, count: int) -> Array:
        """The last values, (series, count), with NaN before a series starts."""
        back = np.arange(count, 0, -1)
        return np.append(self.y, np.nan)[np.where(back <= self.lengths[:, None], self.stops[:, None] - back, -1)]

    def before(self, end: int) -> "Panel":
        return self.part(np.arange(len(self)), end)

    def part(self, series: Array, end: int | None = None) -> "Panel":
        """These series, up to the step before `end`."""
        end = self.end if end is None else end
        lengths = np.maximum(self.lengths[series] - (self.end - end), 0)
        cells = runs((self.stops - self.lengths)[series], lengths)
        return replace(
            self,
            names=self.names[series],
            end=end,
            lengths=lengths,
            y=self.y[cells],
            known={variable: values[cells] for variable, values in self.known.items()},
            static={variable: values[series] for variable, values in self.static.items()},
        )


def runs(firsts: Array, lengths: Array) -> Array:
    """Runs of consecutive numbers, one after another."""
    return np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
