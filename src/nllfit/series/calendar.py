"""The frequency of some series: from times to numbered steps and back, and the cycles that those steps follow."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from nllfit.errors import InputError
from nllfit.plumbing.schema import stored
from nllfit.series.arrays import Floats, Integers, Mask

DAY = 86_400
"""In seconds."""
YEAR = 365.2425
"""In days."""
_DAYS_IN = {"second": 1 / DAY, "day": 1, "half month": YEAR / 24, "month": YEAR / 12}
_NUMPY_UNITS = {"second": "M8[s]", "day": "M8[D]", "half month": "M8[M]", "month": "M8[M]"}
_NAMES = {
    ("second", 60): "by the minute",
    ("second", 3600): "hourly",
    ("day", 1): "daily",
    ("day", 7): "weekly",
    ("half month", 1): "half-monthly",
    ("month", 1): "monthly",
    ("month", 3): "quarterly",
    ("month", 12): "yearly",
}
FEWEST_CYCLES = 1.5
"""With less history than this, a place in a cycle would only identify the step."""
_FEWEST_DAYS = 10
"""The same, for the week."""
_WAVES = {"day": (1, 4), "month": (YEAR / 12, 2), "year": (YEAR, 8)}
"""Each smooth cycle's length in days, and its most harmonics."""
_PARTS = {"half month": 2, "months": 12, "weekdays": 7}


@stored("series.calendar", "unit size phase slots zone second_half")
@dataclass(frozen=True)
class Calendar:
    """Step k falls `phase + k × size` units after the start of 1970, unless only some `slots` of each week count."""

    unit: Literal["step", "second", "day", "half month", "month"]
    size: int = 1
    phase: int = 0
    slots: list[int] = field(default_factory=list)
    """The open days or hours, in units since the start of Thursday, on which 1970 began. Empty if all are open."""
    zone: str | None = None
    """Seconds are counted in UTC, so that a change of the clocks is no gap, but habits follow this zone's clock."""
    second_half: int = 16
    """The day of the month from which a date belongs to its second half."""

    def __str__(self) -> str:
        if self.unit == "step":
            return f"in steps of {self.size}"
        count, unit = self.size, str(self.unit)
        if unit == "second" and count % 60 == 0:
            count, unit = (count // 3600, "hour") if count % 3600 == 0 else (count // 60, "minute")
        name = _NAMES.get((self.unit, self.size), f"every {count} {unit}s")
        return f"{name}, {len(self.slots)} {'days' if self.unit == 'day' else 'times'} a week" if self.slots else name

    @property
    def days_per_step(self) -> float:
        """While open."""
        return self.size * _DAYS_IN[self.unit]

    @property
    def week(self) -> int:
        """Its length in units, which are days or seconds."""
        return 7 * DAY if self.unit == "second" else 7

    @property
    def seasons(self) -> list[int]:
        """The lengths in steps of the cycles that such data usually has, shortest first."""
        if self.slots and self.unit == "day":
            return [len(self.slots), 52 * len(self.slots)]
        if self.slots:
            day_lengths = np.unique(np.unique(np.array(self.slots) // DAY, return_counts=True)[1]).tolist()
            return sorted({len(self.slots), *(day_lengths if len(day_lengths) == 1 else [])} - {1})
        cycles = {"step": [], "second": [DAY, 7 * DAY], "day": [7, 364], "half month": [24], "month": [12]}[self.unit]
        return [cycle // self.size for cycle in cycles if cycle % self.size == 0 and cycle > self.size]

    def steps(self, times: pd.Index) -> tuple[Integers, Mask]:
        """The step of each time, and whether it falls on one."""
        if (self.unit == "step") != (times.dtype.kind == "i"):
            kind = "whole numbers" if self.unit == "step" else "dates"
            raise InputError(f"The times should be {kind}, as they were in the fit, but the first is {times[0]}.")
        if self.unit == "second" and (self.zone is None) != (getattr(times, "tz", None) is None):
            raise InputError(f"The times should have {'a' if self.zone else 'no'} time zone, as they had in the fit.")
        if not self.slots:
            steps, rest = np.divmod(self.units(times) - self.phase, self.size)
            return steps, rest == 0
        weeks, rest = np.divmod(self.units(times), self.week)
        return weeks * len(self.slots) + np.searchsorted(self.slots, rest, "right") - 1, np.isin(rest, self.slots)

    def units(self, times: pd.Index) -> Integers:
        """How many have passed since the start of 1970."""
        if self.unit == "step":
            return times.to_numpy()
        if self.zone:
            times = times.tz_convert(self.zone if self.slots else "UTC")
        clock = on_the_clock(times)
        whole = clock.to_numpy().astype(_NUMPY_UNITS[self.unit]).astype(np.int64)
        return 2 * whole + (clock.day.to_numpy() >= self.second_half) if self.unit == "half month" else whole

    def starts(self, steps: Integers) -> pd.DatetimeIndex:
        """When these steps begin."""
        units = self.phase + self.size * steps.astype(np.int64)
        if self.slots:
            weeks, places = np.divmod(steps.astype(np.int64), len(self.slots))
            units = weeks * self.week + np.array(self.slots)[places]
        if self.unit == "half month":
            starts = (units // 2).astype("M8[M]") + (units % 2 * 15).astype("m8[D]")
        else:
            starts = units.astype(_NUMPY_UNITS[self.unit])
        times = pd.DatetimeIndex(starts.astype("M8[s]"))
        if not self.zone:
            return times
        return _in_zone(times, self.zone) if self.slots else times.tz_localize("UTC").tz_convert(self.zone)

    def times(self, steps: Integers, like: pd.Index) -> pd.Index:
        """The times of these steps, written as the times in `like` are."""
        if self.unit == "step":
            return pd.Index(self.phase + self.size * steps)
        times = self.starts(steps)
        if isinstance(like, pd.PeriodIndex):
            return times.to_period(like.freq)
        if self.unit == "second":
            return times.tz_convert(like.tz).as_unit(like.unit) if self.zone else times.as_unit(like.unit)
        examples = on_the_clock(like)
        if self.unit == "month":
            times = _days_like(times, examples)
        elif self.unit == "half month":
            is_late = examples.day >= self.second_half
            early, late = (_days_like(times, examples[half] if half.any() else times) for half in (~is_late, is_late))
            times = early.where(times.day == 1, late)
        times += commonest(examples - examples.normalize())
        return _in_zone(times.as_unit(like.unit), like.tz)

    def cycles(self, steps: Integers, span: int) -> dict[str, Floats]:
        """How far each step is through the day, month, year and week, if a history of `span` steps shows that cycle."""
        if self.unit == "step":
            return {}
        clock = on_the_clock(self.starts(steps))
        days = clock.to_numpy().astype(np.int64) / DAY
        stride = 7 / len(self.slots) if self.slots else self.days_per_step
        if self.unit in ("month", "half month"):
            cycles = {"half month": (clock.day > 1) / 2} if self.unit == "half month" else {}
            return cycles | ({"months": (clock.month - 1) / 12} if span * stride > FEWEST_CYCLES * YEAR else {})
        turns = {"day": days, "month": (clock.day - 1) / clock.days_in_month, "year": days / YEAR}
        cycles = {name: turn % 1 for name, turn in turns.items() if span * stride > FEWEST_CYCLES * _WAVES[name][0]}
        return cycles | ({"weekdays": clock.day_of_week / 7} if stride < 7 and span * stride > _FEWEST_DAYS else {})

    def features(self, steps: Integers, span: int) -> Floats:
        """The `cycles`, as waves and indicators that a network can read."""
        columns: list[Floats] = [np.empty((len(steps), 0))]
        for name, turns in self.cycles(steps, span).items():
            if name in _WAVES:
                length, most = _WAVES[name]
                stride = 7 / len(self.slots) if self.slots and self.unit == "day" else self.days_per_step
                columns.append(waves(turns, min(most, int(length / stride / 2))))
            else:
                count = _PARTS[name]
                columns.append(np.eye(count)[np.rint(np.asarray(turns) * count).astype(int)] - 1 / count)
        return np.hstack(columns)


def waves(turns: Floats, count: int) -> Floats:
    """The first harmonics of a Fourier series."""
    angles = 2 * np.pi * np.outer(turns, np.arange(1, count + 1))
    return np.hstack([np.sin(angles), np.cos(angles)])


def written(time: object) -> str:
    """A time, for a message."""
    return str(time.date() if isinstance(time, pd.Timestamp) and time == time.normalize() else time)


def on_the_clock(times: pd.Index) -> pd.DatetimeIndex:
    return times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times.tz_localize(None)


def commonest(values: Integers | pd.Index) -> int | pd.Timedelta:
    return pd.Series(values).mode().iloc[0]


def _in_zone(clock: pd.DatetimeIndex, zone: object) -> pd.DatetimeIndex:
    return clock.tz_localize(zone, ambiguous=np.ones(len(clock), bool), nonexistent="shift_forward")


class _DayOfMonth(NamedTuple):
    """A date, or the month's last if it has none so late, moved if need be to one of some weekdays."""

    date: int
    roll: Literal["forward", "backward", "modifiedpreceding", "modifiedfollowing"] = "forward"
    weekdays: str = "1111111"

    def within(self, months: pd.DatetimeIndex) -> pd.DatetimeIndex:
        dates = np.minimum(self.date, months.days_in_month.to_numpy())
        days = months.to_numpy().astype("M8[M]") + (dates - 1).astype("m8[D]")
        return pd.DatetimeIndex(np.busday_offset(days, 0, self.roll, self.weekdays).astype("M8[s]"))


def _days_like(times: pd.DatetimeIndex, examples: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """A day in the month of each time, by the first of the usual rules that explains the most examples."""
    dates, workdays = (31, commonest(examples.day), 1), "1111100"
    weekday = "".join(str(int(day == commonest(examples.day_of_week))) for day in range(7))
    rules = [
        *(_DayOfMonth(date) for date in dates),
        *(_DayOfMonth(date, "modifiedpreceding", workdays) for date in dates),
        *(_DayOfMonth(date, "modifiedfollowing", workdays) for date in dates),
        *(_DayOfMonth(date, "forward", weekday) for date in (1, 8, 15, 22)),
        _DayOfMonth(31, "backward", weekday),
    ]
    return max(rules, key=lambda rule: (rule.within(examples) == examples.normalize()).sum()).within(times)
