"""Each row's time, from one column or several, however they were saved."""

import datetime
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nllfit.errors import InputError, listed
from nllfit.series.arrays import Integers, Mask
from nllfit.series.calendar import Calendar
from nllfit.tables.columns import Labels, to_labels
from nllfit.tables.dates import read_dates
from nllfit.tables.header import fold
from nllfit.tables.table import Table
from nllfit.tables.text.table import TextTable

_PERIODS = {"week": ("w", "kw"), "month": ("m",), "quarter": ("q",), "day": ("d",), "hour": ("h", "t")}
"""What may follow a year, and how the name of such a column may begin."""
_SPELLINGS = {
    ("week",): "{}-W{}",
    ("month",): "{}-{}-1",
    ("quarter",): "{}-Q{}",
    ("month", "day"): "{}-{}-{}",
    ("month", "day", "hour"): "{}-{}-{}",
}
_IN_UTC = re.compile(r"(Z|UTC|\+00(:?00)?)$")
_MOST_MISTYPED = 0.1
"""The share of some numbers that may break the pattern of the rest."""
_YEARS = 1900, 2200
"""A whole number is a date only if it begins with a year between these."""


@dataclass(frozen=True)
class Times:
    """Each row's time, as a place among the distinct ones. They are dates, pandas periods or whole numbers."""

    codes: Integers
    distinct: pd.Index
    """Sorted."""

    @staticmethod
    def of(times: pd.Index, codes: Integers) -> "Times":
        """From times in any order, and each row's place among those."""
        places, distinct = times.factorize(sort=True)
        return Times(places.astype(np.int32)[codes], distinct)

    def at(self, row: int) -> object:
        return self.distinct[self.codes[row]]


def read_times(table: Table, columns: str | list[str], day_first: bool | None, fitted: Calendar | None) -> Times:
    """The calendar of a fit, if there was one, settles whether a number such as 202403 is a week, a month or a step."""
    first, *others = [columns] if isinstance(columns, str) else columns
    times = _read_column(table, first, day_first)
    if times.distinct.dtype.kind == "i" and others:
        return _from_parts(table, first, others)
    if others:
        return _with_time_of_day(times, table, others)
    if times.distinct.dtype.kind == "i" and not (fitted and fitted.unit == "step"):
        return Times.of(_from_numbers(times, table, first, fitted), times.codes)
    return times


def _read_column(table: Table, name: str, day_first: bool | None) -> Times:
    column = table.column(name)
    if column.ndim != 1:
        raise InputError(f"{name!r} is a matrix, so it cannot hold the times.")
    if isinstance(table, TextTable) and column.dtype.kind == "M":
        # The table has moved its times to UTC, where a local midnight falls on another day.
        written = table.original(as_text=True)
        words = written.column([*map(fold, written.column_names)].index(fold(name))).to_pandas().str.strip()
        times = _from_words(to_labels(words.where(pd.notna(np.asarray(column)))), table, name, day_first)
    elif column.dtype.kind in "iufM" or isinstance(column.dtype, pd.PeriodDtype):
        times = pd.Index(column, copy=False)
    else:
        times = _from_words(table.labels(name), table, name, day_first)
    if times.hasnans:
        raise InputError(f"{name!r} is empty in {table.place(int(times.isna().argmax()))}. Every row needs a time.")
    codes, distinct = times.factorize()
    if distinct.dtype.kind in "iuf":
        numbers = distinct.to_numpy(dtype=float)
        if (broken := (np.floor(numbers) != numbers) | (np.abs(numbers) > 2**53)).any():
            row = int(broken[codes].argmax())
            raise InputError(f"{name!r} is {times[row]} in {table.place(row)}. A time is a date, or a whole number.")
        distinct = pd.Index(numbers.astype(np.int64))
    return Times.of(distinct, codes)


def _from_numbers(times: Times, table: Table, name: str, fitted: Calendar | None) -> pd.Index:
    """Steps, unless they are all months such as 202403, weeks such as 202450 or days such as 20240331."""
    numbers = times.distinct.to_numpy()
    digits = next((n for n in (100, 10_000) if _YEARS[0] * n < numbers[0] and numbers[-1] < _YEARS[1] * n), None)
    if digits is None:
        return times.distinct
    years, rest = np.divmod(numbers, digits)
    is_weekly = digits == 100 and (np.mean(rest > 12) > _MOST_MISTYPED or (fitted and fitted.unit == "day"))
    dates = _dates([f"{year}-W{week}" for year, week in zip(years, rest, strict=True)] if is_weekly else numbers)
    # Plain steps run on through every ending. Numbers that leap to the next year are dates, so one of them is wrong.
    if dates.hasnans and (rest.max() <= 53 or digits > 100) and dates.isna().mean() < _MOST_MISTYPED:
        row = int(dates.isna()[times.codes].argmax())
        raise InputError(f"{name!r} is {times.at(row)} in {table.place(row)}, which is no day, month or ISO week.")
    return times.distinct if dates.hasnans else dates


def _from_parts(table: Table, year: str, others: list[str]) -> Times:
    periods = tuple(_period_named(name) for name in others)
    if periods not in _SPELLINGS:
        raise InputError(
            f"After the year, {year!r}, time takes a column named for the week, the month or the quarter, "
            f"or columns for the month, the day and perhaps the hour. It has {listed(map(repr, others))}."
        )
    names = [year, *others[:2]]
    columns = [table.labels(name) for name in names]
    codes, combinations = pd.MultiIndex.from_arrays([column.codes for column in columns]).factorize()
    parts = [
        [str(column.levels[code]).strip() if code >= 0 else "" for column, code in zip(columns, row, strict=True)]
        for row in combinations
    ]
    dates = _dates([_SPELLINGS[periods].format(*(part.lstrip("WwQq") for part in row)) for row in parts])
    if dates.hasnans:
        row = int(dates.isna()[codes].argmax())
        values = " and ".join(
            f"{name!r} is {part or 'empty'}" for name, part in zip(names, parts[codes[row]], strict=True)
        )
        rule = " Weeks are those of ISO 8601, which start at 1, and of which few years have 53." * ("week" in periods)
        raise InputError(f"{values} in {table.place(row)}, and there is no such date.{rule}")
    times = Times.of(dates, codes)
    return _with_time_of_day(times, table, others[2:]) if "hour" in periods else times


def _with_time_of_day(dates: Times, table: Table, others: list[str]) -> Times:
    """The other column holds hours, or times such as 14:30."""
    if len(others) > 1 or not isinstance(dates.distinct, pd.DatetimeIndex):
        raise InputError("A time in several columns is a year and its week, month or quarter, or a date and its hour.")
    labels = table.labels(others[0])
    words = [f"1970-01-01 {level}{':00' * str(level).isdecimal()}" for level in labels.levels]
    since_midnight = (_dates([*words, ""]) - pd.Timestamp(0))[labels.codes]
    if since_midnight.hasnans:
        raise InputError(
            f"{others[0]!r} has no time of day in {table.place(int(since_midnight.isna().argmax()))}. "
            "Give an hour from 0 to 24, or a time such as 14:30."
        )
    return Times.of(dates.distinct[dates.codes] + since_midnight, np.arange(table.n_rows))


def _period_named(name: str) -> str:
    letters = re.sub("[^a-z]", "", name.lower())
    whole = (period for period in ("day", *_PERIODS) if period in letters)
    short = (period for period, starts in _PERIODS.items() if letters.startswith(starts))
    return next(whole, "") or next(short, "")


def _from_words(labels: Labels, table: Table, name: str, day_first: bool | None) -> pd.Index:
    codes, used = pd.factorize(labels.codes)
    words = [str(labels.levels[code]).strip() if code >= 0 else "" for code in used]

    def quote(chosen: Mask) -> str:
        row = int(chosen[codes].argmax())
        return f"Column {name!r} has {words[codes[row]][:80]!r} in {table.place(row)}"

    if all(re.fullmatch(r"[-+]?\d+|", word) for word in words):
        return pd.Index([float(word or "nan") for word in words])[codes]
    times = pd.DatetimeIndex(read_dates(words, day_first, quote, periods=True, local=True))
    if (strays := times.isna() & (np.array(words) != "")).any():
        raise InputError(f"{quote(strays)}, which is not a date. Write it as in 2024-03-31 or 2024-03-31 14:00.")
    if len(set(times.dropna().time)) > 1:  # Within a day, the clocks may have changed.
        instants = pd.DatetimeIndex(read_dates(words, day_first, quote, periods=True))
        latest = instants.argmax()
        if not instants.equals(times) or _IN_UTC.search(words[latest]):
            times = instants.tz_localize("UTC").tz_convert(datetime.timezone(times[latest] - instants[latest]))
    return times[codes]


def _dates(words: list[str] | Integers) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(read_dates(words, periods=True, local=True))
