"""Inferring a calendar from the times of some rows, and finding the times that cannot belong to it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from nllfit.errors import InputError
from nllfit.series.arrays import Integers, Mask
from nllfit.series.calendar import DAY, Calendar, commonest, on_the_clock
from nllfit.series.times import Times

_MOST_ROWS = 500_000
"""Of a larger table, the first rows of some series are enough to show the frequency."""
_MOSTLY = 0.9
"""A rule holds if this share of the times keeps it, so that a few strays can be reported and do not change it."""
_SAME_DATE = 0.12
"""The share of a month by which monthly dates may wander, as the first Monday or the last working day does."""
_SHORTEST_MONTH, _SHORTEST_HALF_MONTH = 26, 10
"""In days, between dates that may have been moved off a weekend."""
_CHANCE_CLOSURE = 0.05
"""A slot with no rows is closed if fewer than this many slots would be empty by chance."""
_LONG_SILENCE, _SILENCE_RATIO = 8, 5
"""A silence sets times apart if it has this many steps, and is this many times longer than any among the others."""
_FEWEST_GAPS, _SPARSE_SILENCE_RATIO = 10, 1000
"""Fewer gaps say little about how long one may be, as with a part that has sold five times."""
_STRAY_ROWS, _STRAY_SHARE = 2, 0.01
"""The most rows that can be strays."""


def infer_calendar(times: Times, owners: Integers, is_always_open: bool) -> Calendar:
    """From each row's time and series."""
    distinct = times.distinct
    if len(distinct) < 2:
        raise InputError("The history has only one time, so there is nothing to learn a forecast from.")
    earlier, later = _neighbours(times, owners)
    usual = distinct[np.append(earlier, later[-1])] if len(earlier) < len(distinct) else distinct

    def gaps(calendar: Calendar) -> Integers:
        units = calendar.units(distinct)
        return units[later] - units[earlier]

    calendar = Calendar("step") if distinct.dtype.kind == "i" else _unit(usual, gaps(Calendar("day")))
    strides = gaps(calendar)
    strides = strides[strides > 0] if strides.any() else np.ones(1, int)
    size = commonest(strides)
    if not _mostly(strides % size == 0):
        size = np.gcd.reduce(strides)
    phase = commonest((calendar.units(distinct) % size)[later])
    calendar = replace(calendar, size=int(size), phase=int(phase))
    return calendar if is_always_open else _with_closures(calendar, distinct)


def find_stray(steps: Integers, rows: Integers) -> int | None:
    """The place of a step that lies far from all the rest, if there is one, given each sorted step's count of rows.

    The last time is where every forecast starts, so a short silence is enough to suspect one or two rows after it.
    """
    gaps, before = np.diff(steps), np.cumsum(rows)[:-1]
    after, few = rows.sum() - before, max(_STRAY_ROWS, _STRAY_SHARE * rows.sum())
    is_inner = np.minimum(before, after) > few
    ratio = _SILENCE_RATIO if is_inner.sum() >= _FEWEST_GAPS else _SPARSE_SILENCE_RATIO
    is_long = gaps > max(_LONG_SILENCE, ratio * gaps[is_inner].max(initial=1))
    is_longer_than_history = gaps > gaps[~is_long].sum()
    is_late = is_long & (after <= before) & (is_longer_than_history | (after <= _STRAY_ROWS))
    if is_late.any():
        return int(is_late.argmax()) + 1
    return 0 if (is_long & is_longer_than_history).any() else None


def _neighbours(times: Times, owners: Integers) -> tuple[Integers, Integers]:
    """Pairs of times that follow each other in a series, as places among the distinct times."""
    rows = np.flatnonzero(owners <= owners.min() + np.ptp(owners) * _MOST_ROWS // len(owners))
    order = rows[np.lexsort((times.codes[rows], owners[rows]))][:_MOST_ROWS]
    earlier, later = times.codes[order[:-1]], times.codes[order[1:]]
    if (follows := (owners[order[:-1]] == owners[order[1:]]) & (earlier < later)).any():
        return earlier[follows], later[follows]
    return np.arange(len(times.distinct) - 1), np.arange(1, len(times.distinct))


def _unit(dates: pd.Index, gaps: Integers) -> Calendar:
    """The calendar's unit, from some of its dates and the gaps between neighbours in days."""
    if not _mostly(gaps > 0):
        zone = getattr(dates, "tz", None)
        return Calendar("second", zone=zone and pa.timestamp("s", zone).tz)
    clock = on_the_clock(dates)
    is_evenly_spaced = (gaps % commonest(gaps) == 0).all() and clock.day.nunique() > 2
    if is_evenly_spaced and not clock.is_month_end.all():
        return Calendar("day")
    if _mostly(gaps >= _SHORTEST_MONTH) and _is_at_one_date(clock):
        return Calendar("month")
    if _mostly(gaps >= _SHORTEST_HALF_MONTH) and np.median(gaps) < _SHORTEST_MONTH and clock.day.nunique() > 1:
        days = np.unique(clock.day)
        widest = np.diff(days).argmax()
        second_half = int(days[widest] + days[widest + 1] + 1) // 2
        if _is_at_one_date(clock[clock.day < second_half]) and _is_at_one_date(clock[clock.day >= second_half]):
            return Calendar("half month", second_half=second_half)
    return Calendar("day")


def _is_at_one_date(clock: pd.DatetimeIndex) -> bool:
    in_month = ((clock.day - 1) / (clock.days_in_month - 1)).to_numpy()
    low, high = np.quantile(in_month, [(1 - _MOSTLY) / 2, (1 + _MOSTLY) / 2], method="nearest")
    return high - low < 2 * _SAME_DATE


def _with_closures(calendar: Calendar, distinct: pd.Index) -> Calendar:
    """The calendar without the days of the week, or the hours, at which no series ever has a row."""
    day = calendar.week // 7
    if calendar.unit not in ("day", "second") or day % calendar.size:
        return calendar
    clock = on_the_clock(distinct[calendar.steps(distinct)[1]])
    if not clock.is_unique:  # The clocks went back while it was open.
        return calendar
    units = Calendar(calendar.unit).units(clock)
    # Each closure must have come round twice: over two weeks, or for hours over two days.
    period = next((length for length in (calendar.week, DAY) if np.ptp(units) >= 2 * length >= 2 * day), None)
    if period is None or period > calendar.week:
        return calendar
    seen = np.unique(units % period)
    slots = (seen + np.arange(0, calendar.week, period)[:, None]).ravel()
    is_on_one_grid = len(np.unique(seen % calendar.size)) == 1
    if len(seen) in (1, period // calendar.size) or not is_on_one_grid:
        return calendar
    closed = replace(calendar, phase=0, slots=slots.tolist())
    absent = 1 - len(units) / (np.ptp(closed.steps(distinct)[0]) + 1)
    empty_by_chance = period / calendar.size * absent ** (np.ptp(units) // period)
    return closed if empty_by_chance < _CHANCE_CLOSURE else calendar


def _mostly(holds: Mask) -> bool:
    return bool(np.mean(holds) >= _MOSTLY)
