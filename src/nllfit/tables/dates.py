"""The one reader of dates. Each way of writing one is rewritten as year-month-day, and that alone is converted."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nllfit.errors import InputError
from nllfit.tables.words import Quote, Words, matches

_NAMES = ("january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november")
_MONTHS = {name[:size]: at for at, name in enumerate((*_NAMES, "december"), 1) for size in (3, 9)} | {"sept": 9}
_MONTH, _YEAR = rf"({'|'.join(_MONTHS)})\.?", r"(\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<ahead>\d\d):?(?P<ahead_minutes>\d\d)?)?)?"
)
_DAYS = {
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)": r"\1-\2-\3",
    rf"(\d{{4}})[-/ ]{_MONTH}[-/ ](\d\d?)": r"\1-\2-\3",
    rf"{_WEEKDAY}(\d\d?)(?:st|nd|rd|th|\.)?[-/ ]{_MONTH}[-/, ]+{_YEAR}": r"\3-\2-\1",
    rf"(\d\d){_MONTH}(\d{{4}})": r"\3-\2-\1",
    rf"{_WEEKDAY}{_MONTH} (\d\d?)(?:st|nd|rd|th)?,? (\d{{4}})": r"\3-\1-\2",
}
_YEAR_LAST = (r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})", r"(\d\d?)/(\d\d?)/(\d\d)", r"(\d\d)\.(\d\d)\.(\d\d)")
"""With other marks or fewer digits, three small numbers are as likely a code or a version."""
_PERIODS = {
    r"(\d{4})(\d\d)(\d\d)": r"\1-\2-\3",
    r"(\d{4})(?:[-/.m](\d\d?)|(\d\d))": r"\1-\2\3-1",
    r"(\d\d?)[-/.](\d{4})": r"\2-\1-1",
    rf"{_MONTH}[- ]{_YEAR}": r"\2-\1-1",
    rf"(\d{{4}})[- ]{_MONTH}": r"\1-\2-1",
    r"(\d{4})[- ]?(q[1-4])": r"\1-\2-1",
    r"(q[1-4])[- /]?(\d{4})": r"\2-\1-1",
    r"(\d{4})[- ]?w(\d\d?)": r"\1-w-\2",
}
_FIRST_MONTHS = _MONTHS | {"q1": 1, "q2": 4, "q3": 7, "q4": 10, "w": 1}
_FIRST_MONTHS |= {f"{number:{width}}": number for number in range(1, 13) for width in ("", "02")}
_UNCLEAR_YEARS = range(50, 69)
"""Programs turn the century at 30, 50 or 69. Two-digit years below these are 2000s, and those above are 1900s."""

LIKE_DATE = f"(?i:(?:{'|'.join([*_DAYS, *_YEAR_LAST])}){re.sub(r'[?]P<[a-z_]+>', '', _TIME)})"


def read_dates(
    values: Any, day_first: bool | None = None, quote: Quote | None = None, periods: bool = False, local: bool = False
) -> pd.Series:
    """Times with no zone, and NaT where a value is no date.

    Args:
        values: Text, Python's dates, or a typed column, in Arrow, NumPy, pandas or a list.
        day_first: Whether 03/04/2024 is in April. By default the other values must show that.
        quote: Shows the first of some values, for a message.
        periods: Whether also to read 20240331, and as their first days 2024-03, 202403, Mar-24, 2024Q1 and 2024-W09.
        local: Whether to keep each time as its own clock showed it. Otherwise all are moved to UTC.
    """
    if not (isinstance(values, pa.Array | pa.ChunkedArray) and pa.types.is_string(values.type)):
        column = values.to_pandas() if hasattr(values, "to_pandas") else pd.Series(values).reset_index(drop=True)
        if column.dtype.kind == "M":
            return (column if local or column.dt.tz is None else column.dt.tz_convert("UTC")).dt.tz_localize(None)
        values = pa.array([None if pd.isna(value) else str(value) for value in column.tolist()], pa.string())
    with suppress(pa.ArrowInvalid):  # Arrow is much quicker with ISO dates that have no zone, but slow to fail.
        values[:20].cast(pa.timestamp("us"))
        return values.cast(pa.timestamp("us")).to_pandas()
    quote = quote or (lambda chosen: f"There is a date {values[int(chosen.argmax())].as_py()!r}")
    words = pc.ascii_lower(pc.utf8_trim_whitespace(values))
    day_first = is_day_first(words, quote) if day_first is None else day_first
    forms = _DAYS | dict.fromkeys(_YEAR_LAST, r"\3-\2-\1" if day_first else r"\3-\1-\2") | (_PERIODS if periods else {})
    ordered = pa.nulls(len(words), pa.string())
    for form, order in forms.items():
        if (chosen := matches(words, form + _TIME)).any():
            ordered = pc.if_else(
                chosen, pc.replace_substring_regex(words, rf"^{form}(?:$|t|,? +)", order + " "), ordered
            )
    pattern = rf"^(?P<year>\d+)-(?P<month>\w+)-(?P<day>\d+){_TIME} ?$"
    parts = pc.extract_regex(ordered, pattern)
    return pd.Series(_days(parts, quote) + _time_of_day(parts, local))


def is_day_first(words: Words, quote: Quote) -> bool | None:
    """Whether 03/04/2024 is in April, or None if no word depends on that."""
    year_last = pc.if_else(matches(words, f"(?i)({'|'.join(_YEAR_LAST)}){_TIME}"), words, None)
    parts = pc.extract_regex(year_last, r"(?P<first>\d+)(?P<mark>\D)(?P<second>\d+)")
    first, second = _number(parts, "first"), _number(parts, "second")
    if not (depends := first != second).any():
        return None
    day_first = bool((first > 12).any() or pc.all(pc.equal(pc.struct_field(parts, "mark"), ".")).as_py())
    if day_first == (second > 12).any():
        raise InputError(
            f"{quote(depends)}, and the column does not settle whether the day or the month comes first. "
            "Say which: --day-first or --month-first (in Python, nllfit.File(path, day_first=True))."
        )
    return day_first


def _number(parts: Words, name: str) -> NDArray[np.float64]:
    """Zero where the part is absent."""
    return np.asarray(pc.utf8_lpad(pc.struct_field(parts, name), 1, "0").fill_null("0").cast(pa.float64()))


def _days(parts: Words, quote: Quote) -> NDArray[np.datetime64]:
    """By NumPy's calendar, since pandas before version 3 stops at the year 2262."""
    year, day = _number(parts, "year").astype(int), _number(parts, "day").astype(int)
    is_short = matches(pc.struct_field(parts, "year"), r"\d\d")
    if (unclear := is_short & np.isin(year, _UNCLEAR_YEARS)).any():
        raise InputError(f"{quote(unclear)}, which could be in either century. Save years with four digits.")
    year += is_short * np.where(year < _UNCLEAR_YEARS.start, 2000, 1900)
    spelled = pc.struct_field(parts, "month")
    month = np.array([*_FIRST_MONTHS.values(), 0])[pc.index_in(spelled, pa.array(_FIRST_MONTHS)).fill_null(-1)]
    start = (12 * (year - 1970) + month - 1).astype("M8[M]")
    days = start.astype("M8[D]") + (day - 1)
    # An ISO week belongs to the year of its Thursday, and starts on the Monday before that.
    is_week = matches(spelled, "w")
    thursdays = np.busday_offset(start, is_week * (day - 1), roll="forward", weekmask="Thu")
    exists = np.where(is_week, thursdays.astype("M8[Y]") == start, days.astype("M8[M]") == start) & (month > 0)
    return np.where(exists, np.where(is_week, thursdays - 3, days), np.datetime64("NaT", "D"))


def _time_of_day(parts: Words, local: bool) -> NDArray[np.timedelta64]:
    hour, half = _number(parts, "hour"), pc.struct_field(parts, "half")
    hour = np.where(matches(half, ".m") & (hour <= 12), hour % 12 + 12 * matches(half, "pm"), hour)
    minutes = 60 * hour + _number(parts, "minute")
    exists = minutes <= 24 * 60
    if not local:
        sign = np.where(matches(pc.struct_field(parts, "sign"), "-"), -1, 1)
        minutes -= sign * (60 * _number(parts, "ahead") + _number(parts, "ahead_minutes"))
    microseconds = np.round(1e6 * (60 * minutes + _number(parts, "second"))).astype("m8[us]")
    return np.where(exists, microseconds, np.timedelta64("NaT", "us"))
