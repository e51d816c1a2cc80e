"""The frequency of some series: from times to numbered steps and back, and the cycles that those steps follow."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from nllfit.errors import InputError
from nllfit.families.maths import Array
from nllfit.plumbing.schema import stored

_DAY, _YEAR = 86_400, 365.2425
_EVERY_DAY = "1111111"
_EPOCH = np.datetime64("1970-01-01")
_NAMES = {
    ("second", 60): "by the minute",
    ("second", 3600): "hourly",
    ("day", 1): "daily",
    ("day", 7): "weekly",
    ("month", 1): "monthly",
    ("month", 3): "quarterly",
    ("month", 12): "yearly",
}


@stored("series.calendar", "unit size phase weekdays zone")
@dataclass(frozen=True)
class Calendar:
    """Step k falls `phase + k × size` units after the start of 1970."""

    unit: Literal["step", "second", "day", "month"]
    size: int = 1
    phase: int = 0
    weekdays: str = _EVERY_DAY
    """From Monday, a 1 for each day that counts."""
    zone: str | None = None
    """Seconds are counted in UTC, so that a change of the clocks is no gap, but habits follow this zone's clock."""

    def __str__(self) -> str:
        if self.weekdays != _EVERY_DAY:
            return f"daily, {self.weekdays.count('1')} days a week"
        if self.unit == "step":
            return f"in steps of {self.size}"
        count, unit = self.size, str(self.unit)
        if unit == "second":
            count, unit = next((count // n, u) for n, u in ((3600, "hour"), (60, "minute"), (1, unit)) if not count % n)
        return _NAMES.get((self.unit, self.size), f"every {count} {unit}s")

    def steps(self, times: pd.Index) -> tuple[Array, Array]:
        """The step of each time, and whether it falls on one."""
        if (self.unit == "step") != (times.dtype.kind == "i"):
            kind = "whole numbers" if self.unit == "step" else "dates"
            raise InputError(f"The times should be {kind}, as they were in the fit, but the first is {times[0]}.")
        if self.unit == "second" and (self.zone is None) != (getattr(times, "tz", None) is None):
            raise InputError(f"The times should have {'a' if self.zone else 'no'} time zone, as they had in the fit.")
        codes, distinct = times.factorize()
        steps, rest = np.divmod(self._count(distinct) - self.phase, self.size)
        fits = rest == 0
        if self.weekdays != _EVERY_DAY:
            fits = np.is_busday(_on_the_clock(distinct).to_numpy().astype("M8[D]"), self.weekdays)
        return steps[codes], fits[codes]

    def times(self, steps: Array, like: pd.Index) -> pd.Index:
        """The times of these steps, written as the times in `like` are."""
        if self.unit == "step":
            return pd.Index(self.phase + self.size * steps)
        times, examples = self._starts(steps), _on_the_clock(like)
        if isinstance(like, pd.PeriodIndex):
            return times.to_period(like.freq)
        if self.unit == "second":
            return times.tz_convert(like.tz).as_unit(like.unit) if self.zone else times.as_unit(like.unit)
        if self.unit == "month":
            day = 31 if examples.is_month_end.mean() > 0.5 else _commonest(examples.day)
            times += pd.to_timedelta(np.minimum(day, times.days_in_month) - 1, "D")
        times += _commonest(examples - examples.normalize())
        return times.as_unit(like.unit).tz_localize(like.tz, np.ones(len(times), bool), "shift_forward")

    @property
    def seasons(self) -> list[int]:
        """The lengths in steps of the cycles that such data usually has, shortest first."""
        week = self.weekdays.count("1")
        cycles = {"step": [], "second": [_DAY, 7 * _DAY], "day": [week, 52 * week], "month": [12]}[self.unit]
        return [cycle // self.size for cycle in cycles if cycle % self.size == 0 and cycle > self.size]

    def features(self, steps: Array, span: int) -> Array:
        """Where each step stands in the day, week, month and year, if a history of `span` steps shows that cycle."""
        columns = [np.empty((len(steps), 0))]
        if self.unit == "step":
            return columns[0]
        clock = _on_the_clock(self._starts(steps))
        stride = self.size * {"second": 1 / _DAY, "day": 7 / self.weekdays.count("1"), "month": _YEAR / 12}[self.unit]
        days = (clock.to_numpy() - _EPOCH) / np.timedelta64(1, "D")
        if self.unit == "month":
            columns += [_indicators(clock.month - 1, 12)] * (span * stride > 1.5 * _YEAR)
        else:
            month = (clock.day - 1) / clock.days_in_month
            for length, turns, most in ((1, days, 4), (_YEAR / 12, month, 2), (_YEAR, days / _YEAR, 8)):
                columns += [waves(turns, min(most, int(length / stride / 2)))] * (span * stride > 1.5 * length)
            columns += [_indicators(clock.day_of_week, 7)] * (stride < 7 and span * stride > 10)
        return np.hstack(columns)

    def _count(self, times: pd.Index) -> Array:
        """The units since the start of 1970."""
        if self.unit == "step":
            return times.to_numpy()
        if self.unit == "second" and getattr(times, "tz", None):
            times = times.tz_convert("UTC")
        whole = _on_the_clock(times).to_numpy().astype({"second": "M8[s]", "day": "M8[D]", "month": "M8[M]"}[self.unit])
        return whole.astype(np.int64) if self.weekdays == _EVERY_DAY else np.busday_count(_EPOCH, whole, self.weekdays)

    def _starts(self, steps: Array) -> pd.DatetimeIndex:
        counts = self.phase + self.size * np.asarray(steps, np.int64)
        if self.unit == "day":
            starts = np.busday_offset(_EPOCH, counts, "forward", self.weekdays)
        else:
            starts = counts.astype("M8[M]" if self.unit == "month" else "M8[s]")
        times = pd.DatetimeIndex(starts.astype("M8[s]"))
        return times.tz_localize("UTC").tz_convert(self.zone) if self.zone else times


def infer_calendar(times: pd.Index, owners: Array, has_every_day: bool) -> Calendar:
    """From each row's time and series. A few stray times do not change the answer, so that they can be reported."""
    codes, distinct = times.factorize(sort=True)
    if len(distinct) < 2:
        raise InputError("The history has only one time, so there is nothing to learn a forecast from.")
    order = np.lexsort((codes, owners))
    earlier, later = codes[order[:-1]], codes[order[1:]]
    if (follows := (owners[order[:-1]] == owners[order[1:]]) & (earlier < later)).any():
        earlier, later = earlier[follows], later[follows]
    else:
        earlier, later = np.arange(len(distinct) - 1), np.arange(1, len(distinct))

    def gaps(calendar: Calendar) -> Array:
        counts = calendar._count(distinct)
        return counts[later] - counts[earlier]

    calendar = Calendar("step")
    if times.dtype.kind != "i":
        clock, days = _on_the_clock(distinct), gaps(Calendar("day"))
        is_in_weeks = (days % 7 == 0).all() and clock.day.nunique() > 1 and not clock.is_month_end.all()
        in_month = (clock.day - 1) / (clock.days_in_month - 1)
        is_at_one_date = _mostly(np.abs(in_month - np.median(in_month))[codes] < 0.12)
        if not _mostly(days > 0):
            zone = getattr(times, "tz", None)
            calendar = Calendar("second", zone=zone and pa.timestamp("s", zone).tz)
        elif _mostly(days >= 26) and is_at_one_date and not is_in_weeks:
            calendar = Calendar("month")
        else:
            weekdays = "".join(str(int(day in clock.day_of_week)) for day in range(7))
            rests = not has_every_day and weekdays.count("1") >= 5 and len(clock) > 14 and _commonest(days) == 1
            calendar = Calendar("day", weekdays=weekdays if rests else _EVERY_DAY)
    strides = gaps(calendar)
    strides = strides[strides > 0] if strides.any() else np.ones(1, int)
    size = int(usual if _mostly(strides % (usual := _commonest(strides)) == 0) else np.gcd.reduce(strides))
    return replace(calendar, size=size, phase=int(_commonest((calendar._count(distinct) % size)[codes])))


def waves(turns: Array, count: int) -> Array:
    angles = 2 * np.pi * np.outer(turns, np.arange(1, count + 1))
    return np.hstack([np.sin(angles), np.cos(angles)])


def written(time: Any) -> str:
    """A time, for a message."""
    return str(time.date() if isinstance(time, pd.Timestamp) and time == time.normalize() else time)


def _on_the_clock(times: pd.Index) -> pd.DatetimeIndex:
    return times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times.tz_localize(None)


def _indicators(places: Array, count: int) -> Array:
    return np.eye(count)[np.asarray(places)] - 1 / count


def _commonest(values: Array) -> Any:
    return pd.Series(values).mode().iloc[0]


def _mostly(holds: Array) -> bool:
    return bool(np.mean(holds) >= 0.9)
