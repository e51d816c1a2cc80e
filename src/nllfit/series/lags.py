"""A table for direct forecasts: a row for each origin and later step, with only what is known at that origin."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nllfit.plumbing.schema import stored
from nllfit.series.arrays import Floats, Integers
from nllfit.series.covariates import Given
from nllfit.series.holidays import Nearness
from nllfit.series.panel import Panel
from nllfit.tables.columns import Labels

_SHORTEST_LEVEL = 14
"""The fewest steps that a series' level is averaged over."""
_CYCLES = 5
"""The median of so many past cycles ignores a holiday or two among them."""
_MOST_NESTED = 30
"""A season that holds more of the shortest than this is too long for its past cycles to show today's level."""
_CUSHION = 0.1
"""A share of the level that is added before a log is taken, since a value may be 0."""
_PAST_LAGS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 21, 28])
"""How long a column that is known only for the past may take to act."""


class Scale(NamedTuple):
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
    scale: Scale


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
        rare = [season for season in seasons if season not in frequent and span > 1.5 * season]
        return Lags(frequent or [1], rare, relative)

    @property
    def _level_steps(self) -> int:
        return self.seasons[-1] * -(-_SHORTEST_LEVEL // self.seasons[-1])

    def table(self, given: Given, origins: Integers, cells: Integers) -> LagTable:
        """An origin is the first cell whose value is unknown. Each cell lies at its origin, or after it."""
        panel = given.panel
        y, firsts = _Track(panel, panel.y), panel.firsts[panel.owners[origins]]
        level, ahead = y.mean(origins, self._level_steps, firsts), cells - origins
        jumps = np.abs(np.diff(panel.y, prepend=np.nan))
        jumps[panel.firsts] = np.nan
        unit = _Track(panel, jumps).mean(origins, _CYCLES * self._level_steps, firsts)
        is_usable = (level if self.relative else unit) > 0
        scale = Scale(np.where(is_usable, level, np.nan), None if self.relative else unit)

        def changes(at: Integers) -> Floats:
            return scale.change(y.at(at, firsts))

        def mean_change(stops: Integers, length: int) -> Floats:
            return scale.change(y.mean(stops, length, firsts))

        def cycles_back(season: int, count: int) -> Integers:
            return cells - season * (ahead // season + np.arange(1, count + 1)[:, None])

        short, long = self.seasons[0], self.seasons[-1]
        baseline = np.nan_to_num(_median(changes(cycles_back(long, _CYCLES))))
        columns = [baseline, ahead, np.arcsinh(level), unit / level if self.relative else np.log(unit)]
        for season in self.seasons:
            lagged = changes(cycles_back(season, 3 * _CYCLES if season == long else 7)) - baseline
            columns += [lagged[0], lagged[1], _median(lagged[:3]), _median(lagged)]
        # How far the latest values were from their own baselines.
        latest = origins - np.unique([1, 2, 3, max(short // 8, 1), max(short // 2, 1)])[:, None]
        columns += list(changes(latest) - _median(changes(latest - long * np.arange(1, _CYCLES + 1)[:, None, None])))
        for length in sorted({max(short // 4, 3), max(short, 3), max(long, 3)}):
            usual = _median(mean_change(origins - max(long, length) * np.arange(1, _CYCLES + 1)[:, None], length))
            columns += [mean_change(origins, length), mean_change(origins, length) - usual]
        columns += [mean_change(origins, count * self._level_steps) for count in (2, 6, 26)]
        # The season's trough is what a series tends to fall to on a holiday.
        across = origins - 1 - np.unique(np.linspace(0, self._level_steps - 1, 14).astype(int))[:, None]
        trough = np.fmin.reduce(changes(cycles_back(short, max(long // short, 1))) if short < long else changes(across))
        columns.append(trough - baseline)
        for season in self.yearly:
            then = cycles_back(season, 1)[0]
            level_then = mean_change(then - ahead, self._level_steps)
            usual_then = _median(changes(then - cells + cycles_back(long, _CYCLES)))
            around = np.minimum(then + long // 2 + 1, origins)
            columns += [changes(then) - usual_then, mean_change(around, long) - level_then, changes(then) - baseline]
        if given.nearness is not None:
            columns += self._holiday_columns(given, given.nearness, origins, cells, changes)
        for values in panel.known.values():
            if not isinstance(values, Labels):
                track, back = _Track(panel, values), [cycles_back(season, _CYCLES) for season in self.seasons]
                columns += self._known_columns(track, origins, cells, firsts, back)
        for values in panel.past.values():
            track = _Track(panel, values)
            usual, lags = track.mean(origins, _CYCLES * self._level_steps, firsts), _PAST_LAGS[:, None]
            columns += [track.at(origins - 1, firsts), track.mean(origins, max(short, 3), firsts) - usual]
            columns += list(np.where(lags > ahead, track.at(cells - lags, firsts) - usual, np.nan))
        return LagTable(np.column_stack([*columns, given.plain(cells)]).astype(np.float32), baseline, ahead, scale)

    def _known_columns(
        self, known: _Track, origins: Integers, cells: Integers, firsts: Integers, back: list[Integers]
    ) -> list[Floats]:
        """Its value, its recent means, since an effect may build up, and how it differs from what the lags had."""
        now, short = known.values[cells], max(self.seasons[0], 2)
        lengths = sorted({max(short // 8, 2), max(short // 3, 2), short, 3 * short})
        columns = [now, *(known.mean(cells + 1, length, firsts) for length in lengths)]
        for lagged in back:
            before = known.at(lagged, firsts)
            columns += [before[0], now - before[0], now - _median(before)]
        recent = known.mean(origins, short, firsts)
        return [*columns, recent, known.at(origins - 1, firsts), now - known.mean(origins, self._level_steps, firsts)]

    def _holiday_columns(
        self,
        given: Given,
        nearness: Nearness,
        origins: Integers,
        cells: Integers,
        changes: Callable[[Integers], Floats],
    ) -> list[Floats]:
        """Which holiday is near, and what the series did on the last such occasion."""
        dates, long = given.date_of(cells), self.seasons[-1]
        earlier = given.last_occasions[dates]
        then = np.where((earlier >= 0) & (dates - earlier > cells - origins), cells - (dates - earlier), -1)
        usual = _median(changes(np.where(then < 0, -1, then - long * np.arange(1, _CYCLES + 1)[:, None])))
        is_near, offsets = nearness.is_near[dates], nearness.offsets[dates]
        is_day_off = nearness.is_near & (nearness.offsets == 0) & nearness.is_workday
        days_off = np.append(0, is_day_off.cumsum())
        at_origin = given.date_of(origins)
        lately = days_off[at_origin] - days_off[np.maximum(at_origin - long, 0)]
        which = np.where(is_near, [nearness.names[dates], offsets], np.nan)
        return [is_day_off[dates], *which, changes(then) - usual, changes(then), lately]


def _median(values: Floats) -> Floats:
    """Along the first axis, of those that are not NaN. NumPy's `nanmedian` is several times slower."""
    ordered, counts = np.sort(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0)[None]
    lower, upper = (np.take_along_axis(ordered, places, 0)[0] for places in ((counts - 1) // 2, counts // 2))
    return (lower + upper) / 2
