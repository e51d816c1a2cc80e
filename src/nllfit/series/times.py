"""A column of times, however it was saved."""

import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa

from nllfit.errors import InputError
from nllfit.families.maths import Array
from nllfit.tables.columns import Labels, to_labels
from nllfit.tables.header import fold
from nllfit.tables.table import Table
from nllfit.tables.text.notation import read_dates
from nllfit.tables.text.table import TextTable

_OFFSET = re.compile(r"(?<=\d:\d\d)((?::\d\d(?:\.\d+)?)?) ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$")
_SPANS = {
    r"(?P<year>\d{4})[-/.M](?P<month>\d\d?)": "{year}-{month}-01",
    r"(?P<month>\d\d?)[-/.](?P<year>\d{4})": "{year}-{month}-01",
    r"(?P<month>[A-Za-z]{3,9})\.?[- ](?P<year>\d\d(\d\d)?)": "1 {month} {year}",
    r"(?P<year>\d{4})[- ](?P<month>[A-Za-z]{3,9})": "1 {month} {year}",
    r"(?P<year>\d{4})[- ]?Q(?P<quarter>[1-4])": "{year}-{month}-01",
    r"Q(?P<quarter>[1-4])[- /]?(?P<year>\d{4})": "{year}-{month}-01",
}
"""Months and quarters, and how to write their first days."""
_WEEK = re.compile(r"(\d{4})[- ]?W(\d\d?)")


def read_times(table: Table, name: str, day_first: bool | None) -> pd.Index:
    """Each row's time: dates, pandas periods or whole numbers."""
    column = table.column(name)
    if column.ndim != 1:
        raise InputError(f"{name!r} is a matrix, so it cannot hold the times.")
    if isinstance(table, TextTable) and column.dtype.kind == "M":
        # The table has moved its times to UTC, where a local midnight falls on another day.
        written = table.original(as_text=True)
        words = written.column([*map(fold, written.column_names)].index(fold(name))).to_pandas().str.strip()
        times = _from_words(to_labels(words.where(pd.notna(np.asarray(column)))), table, name, day_first)
    elif column.dtype.kind in "iufM" or isinstance(column.dtype, pd.PeriodDtype):
        times = pd.Index(column)
    else:
        times = _from_words(table.labels(name), table, name, day_first)
    if times.hasnans:
        raise InputError(f"{name!r} is empty in {table.place(int(times.isna().argmax()))}. Every row needs a time.")
    if times.dtype.kind not in "iuf":
        return times
    numbers = times.to_numpy(dtype=float)
    if (broken := (np.floor(numbers) != numbers) | (np.abs(numbers) > 2**53)).any():
        row = int(broken.argmax())
        raise InputError(f"{name!r} is {times[row]} in {table.place(row)}. A time is a date, or a whole number.")
    return _from_numbers(numbers.astype(np.int64))


def _from_numbers(numbers: Array) -> pd.Index:
    """Steps, unless they are all months such as 202403 or days such as 20240331."""
    distinct, codes = np.unique(numbers, return_inverse=True)
    for digits, form in ((100, "%Y%m"), (10_000, "%Y%m%d")):
        if len(distinct) and distinct[0] > 1900 * digits and distinct[-1] < 2200 * digits:
            dates = pd.to_datetime(distinct.astype(str), format=form, errors="coerce")
            if not dates.hasnans:
                return dates[codes]
    return pd.Index(numbers)


def _from_words(labels: Labels, table: Table, name: str, day_first: bool | None) -> pd.Index:
    used, codes = np.unique(labels.codes, return_inverse=True)
    words = [str(labels.levels[code]).strip() if code >= 0 else "" for code in used]

    def quote(chosen: Array) -> str:
        row = int(chosen[codes].argmax())
        return f"Column {name!r} has {words[codes[row]][:80]!r} in {table.place(row)}"

    if all(re.fullmatch(r"[-+]?\d+|", word) for word in words):
        return pd.Index([float(word or "nan") for word in words])[codes]
    local = [_OFFSET.sub(r"\1", word) for word in words]
    times = pd.DatetimeIndex(read_dates(pa.array(map(_first_day, local), pa.string()), day_first, quote))
    if (strays := times.isna() & (np.array(words) != "")).any():
        raise InputError(f"{quote(strays)}, which is not a date. Write it as in 2024-03-31 or 2024-03-31 14:00.")
    if local != words and len(set(times.dropna().time)) > 1:  # Within a day, the clocks may have changed.
        instants = pd.DatetimeIndex(read_dates(pa.array(words), day_first, quote))
        latest = instants.argmax()
        times = instants.tz_localize("UTC").tz_convert(datetime.timezone(times[latest] - instants[latest]))
    return times[codes]


def _first_day(word: str) -> str:
    """Of a week, month or quarter. Any other word is left as it is."""
    if week := _WEEK.fullmatch(word):
        try:
            return str(datetime.date.fromisocalendar(int(week[1]), int(week[2]), 1))
        except ValueError:
            return word
    for pattern, form in _SPANS.items():
        if span := re.fullmatch(pattern, word):
            parts = span.groupdict()
            return form.format(year=parts["year"], month=parts.get("month") or 3 * int(parts["quarter"]) - 2)
    return word
