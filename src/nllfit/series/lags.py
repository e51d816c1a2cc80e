"""A table for direct forecasts: a row for each origin and later step, with only what is known at that origin."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nllfit.plumbing.schema import stored
from nllfit.series.arrays import Floats, Integers
from nllfit.series.calendar import FEWEST_CYCLES
from nllfit.series.covariates import Given
from nllfit.series.holidays import Nearness
from nllfit.series.panel import Panel
from nllfit.tables.columns import Labels

_SHORTEST_LEVEL = 14
"""The fewest steps that a series' level is averaged over."""
_CYCLES = 5
"""The median of so many past cycles ignores a holiday or two among them."""
_EARLIER = np.arange(1, _CYCLES + 1)[:, None]
_LONGER_LEVELS = 2, 6, 26
"""In multiples of the level's span. For daily data they are four weeks, a quarter and a year."""
_MOST_NESTED = 30
"""A season that holds more of the shortest than this is too long for its past cycles to show today's level."""
_CUSHION = 0.1
"""A share of the level that is added before a log is taken, since a value may be 0."""
_PAST_LAGS = (*range(1, 15), 21, 28)
"""How long a column that is known only for the past may take to act."""


class ChangeScale(NamedTuple):
    """From y to its change from the level at each origin: a log ratio, or a difference in units."""

    level: Floats
    unit: Floats | None

    def change(self, y: Floats) -> Floats:
        if self.unit is None:
            return np.log((y / self.level + _CUSHION) / (1 + _CUSHION))
        return (y - self.level) / self.unit

    def value(self, change: Floats) -> Floats:
        if self.unit is None:
            return self.level * ((1 + _CUSHION) * np.exp(change) - _CUSHION)
        return self.level + self.unit * change


class LagTable(NamedTuple):
    inputs: Floats
    """(rows, columns), with NaN for what a series has not shown."""
    baseline: Floats
    """The usual change at this point of the season."""
    ahead: Integers
    scale: ChangeScale


@dataclass(frozen=True)
class _Track:
    """One column of a panel, with the means of its stretches."""

    panel: Panel
    values: Floats

    def at(self, cells: Integers, firsts: Integers) -> Floats:
        """NaN before the first cells of their series."""
        return np.where(cells >= firsts, self.values.take(cells, mode="clip"), np.nan)

    def mean(self, stops: Integers, length: int, firsts: Integers) -> Floats:
        """Of the values in the `length` cells before each stop."""
        sums, counts, sizes = self._sums
        stops, starts = np.maximum(stops, firsts), np.maximum(stops - length, firsts)
        return (sums[stops] - sums[starts]) / (counts[stops] - counts[starts]) * sizes[firsts]

    @cached_property
    def _sums(self) -> tuple[Floats, Integers, Floats]:
        """Each series is summed in its own size, so that a large one does not swamp the small one after it."""
        is_seen, panel = ~np.isnan(self.values), self.panel
        largest = np.fmax.reduceat(np.abs(self.values), panel.firsts)
        sizes = np.repeat(np.where(largest > 0, largest, 1), panel.lengths)
        return np.append(0, np.cumsum(np.where(is_seen, self.values / sizes, 0))), np.append(0, is_seen.cumsum()), sizes


@stored("series.lags", "seasons yearly relative")
@dataclass(frozen=True)
class Lags:
    seasons: list[int]
    """Those of which the history had many cycles, shortest first. It is [1] if there are none."""
    yearly: list[int]
    """Those of which it had only a few."""
    relative: bool

    @staticmethod
    def learn(seasons: list[int], span: int, relative: bool) -> "Lags":
        frequent = [season for season in seasons if _CYCLES * season <= span and season <= _MOST_NESTED * seasons[0]]
        rare = [season for season in seasons if season not in frequent and span > FEWEST_CYCLES * season]
        return Lags(frequent or [1], rare, relative)

    def table(self, given: Given, origins: Integers, cells: Integers) -> LagTable:
        """An origin is the first cell whose value is unknown. Each cell lies at its origin, or after it."""
        rows, panel = _Lagged(self, given, origins, cells), given.panel
        columns = [*rows.seasonal(), *rows.recent(), *rows.yearly()]
        if given.nearness is not None:
            columns += rows.holidays(given.nearness)
        for values in panel.known.values():
            if not isinstance(values, Labels):
                columns += rows.known(_Track(panel, values))
        for values in panel.past.values():
            columns += rows.past(_Track(panel, values))
        inputs = np.column_stack([*columns, given.plain(cells)]).astype(np.float32)
        return LagTable(inputs, rows.baseline, rows.ahead, rows.scale)


class _Lagged:
    """The groups of columns of a table. Values of y appear as changes from the level at the origin."""

    def __init__(self, lags: Lags, given: Given, origins: Integers, cells: Integers) -> None:
        panel = given.panel
        self.lags, self.given, self.origins, self.cells = lags, given, origins, cells
        self.short, self.long = lags.seasons[0], lags.seasons[-1]
        self.level_steps = self.long * -(-_SHORTEST_LEVEL // self.long)
        self.y, self.firsts, self.ahead = _Track(panel, panel.y), panel.firsts[panel.owners[origins]], cells - origins

        jumps = np.abs(np.diff(panel.y, prepend=np.nan))
        jumps[panel.firsts] = np.nan
        self.unit = _Track(panel, jumps).mean(origins, _CYCLES * self.level_steps, self.firsts)
        self.level = self.y.mean(origins, self.level_steps, self.firsts)
        is_usable = (self.level if lags.relative else self.unit) > 0
        self.scale = ChangeScale(np.where(is_usable, self.level, np.nan), None if lags.relative else self.unit)
        self.baseline = np.nan_to_num(_median(self._at(self._cycles_back(self.long))))

    def seasonal(self) -> Iterator[Floats]:
        """The same point in earlier cycles, beside the baseline."""
        yield self.baseline
        for season in self.lags.seasons:
            lagged = self._at(self._cycles_back(season, 3 * _CYCLES if season == self.long else 7)) - self.baseline
            yield from (lagged[0], lagged[1], _median(lagged[:3]), _median(lagged))
        # The trough is what a series tends to fall to on a holiday: its quietest day, at this time of day.
        if self.short < self.long:
            across = self._cycles_back(self.short, self.long // self.short)
        else:
            across = self.origins - np.linspace(1, self.level_steps, _SHORTEST_LEVEL).astype(int)[:, None]
        yield np.fmin.reduce(self._at(across)) - self.baseline

    def recent(self) -> Iterator[Floats]:
        """The series' size and noise, how unusual its latest values were, and where its level has come from."""
        yield from (self.ahead.astype(float), np.arcsinh(self.level))
        yield self.unit / self.level if self.lags.relative else np.log(self.unit)
        for lag in sorted({1, 2, 3, max(self.short // 8, 1), max(self.short // 2, 1)}):
            yield self._surprise(self.origins - lag)
        for length in sorted({max(length, 3) for length in (self.short // 4, self.short, self.long)}):
            latest = self._mean(self.origins, length)
            earlier = self._mean(self.origins - max(self.long, length) * _EARLIER, length)
            yield from (latest, latest - _median(earlier))
        for multiple in _LONGER_LEVELS:
            yield self._mean(self.origins, multiple * self.level_steps)

    def yearly(self) -> Iterator[Floats]:
        """What a forecast made one such cycle ago would have missed, and how the level moved then."""
        for season in self.lags.yearly:
            then = self._cycles_back(season, 1)[0]
            yield self._at(then) - _median(self._at(then - self.cells + self._cycles_back(self.long)))
            around = self._mean(np.minimum(then + self.long // 2 + 1, self.origins), self.long)
            yield around - self._mean(then - self.ahead, self.level_steps)
            yield self._at(then) - self.baseline

    def holidays(self, nearness: Nearness) -> Iterator[Floats]:
        """Which holiday is near, what the series did on the last such occasion, and the days off among the lags."""
        dates, at_origin = self.given.date_of(self.cells), self.given.date_of(self.origins)
        is_day_off = (nearness.is_near & (nearness.offsets == 0) & nearness.is_workday).astype(float)
        yield is_day_off[dates]
        yield from np.where(nearness.is_near[dates], [nearness.names[dates], nearness.offsets[dates]], np.nan)
        earlier = self.given.last_occasions[dates]
        then = np.where((earlier >= 0) & (earlier < at_origin), self.cells - (dates - earlier), -1)
        yield from (self._surprise(then), self._at(then))
        days_off = np.append(0, is_day_off.cumsum())
        yield days_off[at_origin] - days_off[np.maximum(at_origin - self.long, 0)]

    def known(self, column: _Track) -> Iterator[Floats]:
        """Its value, its recent means, since an effect may build up, and how it differs from what the lags had."""
        now, short = column.values[self.cells], max(self.short, 2)
        yield now
        for length in sorted({max(short // 8, 2), max(short // 3, 2), short, 3 * short}):
            yield column.mean(self.cells + 1, length, self.firsts)
        for season in self.lags.seasons:
            before = column.at(self._cycles_back(season), self.firsts)
            yield from (before[0], now - before[0], now - _median(before))
        yield from (column.mean(self.origins, short, self.firsts), column.at(self.origins - 1, self.firsts))
        yield now - column.mean(self.origins, self.level_steps, self.firsts)

    def past(self, column: _Track) -> Iterator[Floats]:
        """Its latest values, and those at each lag before the cell that the origin has already seen."""
        usual = column.mean(self.origins, _CYCLES * self.level_steps, self.firsts)
        yield column.at(self.origins - 1, self.firsts)
        yield column.mean(self.origins, max(self.short, 3), self.firsts) - usual
        for lag in _PAST_LAGS:
            yield np.where(lag > self.ahead, column.at(self.cells - lag, self.firsts) - usual, np.nan)

    def _at(self, cells: Integers) -> Floats:
        return self.scale.change(self.y.at(cells, self.firsts))

    def _mean(self, stops: Integers, length: int) -> Floats:
        return self.scale.change(self.y.mean(stops, length, self.firsts))

    def _surprise(self, cells: Integers) -> Floats:
        """How far these values were from their own baselines."""
        return self._at(cells) - _median(self._at(cells - self.long * _EARLIER))

    def _cycles_back(self, season: int, count: int = _CYCLES) -> Integers:
        """(count, rows): each cell's point in the latest cycles before its origin."""
        return self.cells - season * (self.ahead // season + np.arange(1, count + 1)[:, None])


def _median(values: Floats) -> Floats:
    """Along the first axis, of those that are not NaN. NumPy's `nanmedian` is several times slower."""
    ordered, counts = np.sort(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0)[None]
    lower, upper = (np.take_along_axis(ordered, places, 0)[0] for places in ((counts - 1) // 2, counts // 2))
    return (lower + upper) / 2
