"""Numbers, dates and truth values, as people write them."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nllfit.errors import InputError

Words: TypeAlias = Any
"""An Arrow array of text."""
Mask: TypeAlias = NDArray[np.bool_]
Quote: TypeAlias = Callable[[Mask], str]
"""Shows the first of some words, and where it stands, for a message."""

_GAPS = " \u00a0\u202f\u2009'’"
_CURRENCY = "[$€£¥₹]"
LIKE_NUMBER = (
    rf"[-+−(]?{_CURRENCY}?\s?[-+−(]?[.,]?\p{{Nd}}[\p{{Nd}}.,{_GAPS}]*([eE][-+]?\d+)?\s?([-%)]|{_CURRENCY})?"
    "|[-+]?(?i:inf|infinity)"
)
"""It takes in forms that are not read, such as 12% and (3), so that they are reported and do not become levels."""

_TIME = r"([T ]+\d\d?:\d\d(:\d\d(\.\d+)?)? ?([AaPp][Mm])? ?(Z|UTC|[-+]\d\d(:?\d\d)?)?)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
_MONTH_NAMED = rf"\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}}"
LIKE_DATE = rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_YEAR_LAST}|{_MONTH_NAMED}){_TIME}"

TRUE_OR_FALSE = "(?i)true|false|wahr|falsch|vrai|faux"
ANSWERS = ("(?i)yes|no|y|n", "(?i)t|f")
TRUE = "(?i)true|wahr|vrai|yes|[yt]"


def matches(words: Words, pattern: str) -> Mask:
    return np.asarray(pc.match_substring_regex(words, f"^(?:{pattern})$").fill_null(False))


def _number(mark: str) -> str:
    """The pattern of a number with this decimal mark. Its digits may be grouped in threes, or in the Indian way."""
    gap = f"[{',' if mark == '.' else '.'}{_GAPS}]"
    whole = rf"\d+|[1-9]\d{{0,2}}({gap}\d{{3}})+" + (r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else "")
    return rf"[-+]?((({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"


def forms(words: Words) -> NDArray[np.int64]:
    """A number for each word, which is the same for words that tell the same about how their column is written."""
    over_twelve = r"(1[3-9]|[23]\d)"
    patterns = [
        *(LIKE_NUMBER, _number("."), _number(","), r"\d+", r"0\d+", r".*\..*", ".*,.*", r".*\..*\..*"),
        *(LIKE_DATE, rf"{over_twelve}[-/.].*", rf"\d\d?[-/.]{over_twelve}[-/.].*", TRUE_OR_FALSE, *ANSWERS, "None"),
    ]
    return np.sum([matches(words, pattern) << place for place, pattern in enumerate(patterns)], axis=0, dtype=np.int64)


def marks_shown(words: Words) -> set[str]:
    """The decimal marks that some word proves, and ".," if one shows points between thousands, as 1.234,5 does."""
    point, comma = matches(words, _number(".")), matches(words, _number(","))
    shown = {".": point & ~comma, ",": comma & ~point, ".,": comma & matches(words, r".*\..*,.*")}
    return {mark for mark, proves in shown.items() if proves.any()}


def _bare(words: Words) -> Words:
    words = pc.replace_substring(words, "−", "-")
    if signs := pc.extract_regex(words[:1000], f"(?P<sign>{_CURRENCY})").drop_null():
        words = pc.replace_substring_regex(words, f"[{_GAPS}]?[{signs[0]['sign']}][{_GAPS}]?", "")  # One currency.
    return words


def read_numbers(words: Words, mark: str) -> NDArray[np.float64]:
    """NaN where a word is no number."""
    words = _bare(words)
    digits = pc.replace_substring_regex(words, f"[{',' if mark == '.' else '.'}{_GAPS}]", "")
    digits = pc.if_else(matches(words, _number(mark)), pc.replace_substring(digits, ",", "."), None)
    return digits.cast(pa.float64()).to_numpy(zero_copy_only=False)


def decimal_mark(words: Words, elsewhere: set[str], quote: Quote) -> str:
    """`elsewhere` holds the marks that the rest of the file shows. Only words such as 1.234 and 1,234 leave doubt."""
    words = _bare(words)
    point, comma = (matches(words, _number(mark)) for mark in ".,")
    if (point & ~comma).sum() > (comma & ~point).sum():
        return "."
    shown = {",", *marks_shown(words), *(elsewhere & {".,"})} if (comma & ~point).any() else elsewhere
    with_point, with_comma = (point & comma & matches(words, f".*[{mark}].*") for mark in ".,")
    if shown == {"."} or not (shown or with_comma.any()):
        return "."
    points_group = shown == {",", ".,"} or matches(words, r"-?\d+(\.\d{3}){2,}").any()
    if (doubtful := (with_point & (not points_group)) | (with_comma & ("." in shown or not shown))).any():
        raise InputError(
            f"{quote(doubtful)}, in which the mark could be a decimal one or separate thousands. "
            "Say which mark is decimal: --decimal , or --decimal . (in Python, nllfit.File(path, decimal=','))."
        )
    return ","


def is_day_first(words: Words, quote: Quote) -> bool | None:
    """Whether 03/04/2024 is in April, or None if no word depends on that."""
    year_last, parts = _year_last(words)
    first, second = parts[0].astype(int), parts[2].astype(int)
    year_last[year_last] = first != second
    day_first = bool((first > 12).any() or (parts[1] == ".").all())
    if year_last.any() and day_first == (second > 12).any():
        raise InputError(
            f"{quote(year_last)}, and the column does not settle whether the day or the month comes first. "
            "Say which: --day-first or --month-first (in Python, nllfit.File(path, day_first=True))."
        )
    return day_first if year_last.any() else None


def _year_last(words: Words) -> tuple[Mask, pd.DataFrame]:
    """The dates that end in a year, and their first number, separator, second number, year and time."""
    chosen = matches(words, f"({_YEAR_LAST}){_TIME}")
    text = pd.Series(words.filter(chosen).to_pylist(), np.flatnonzero(chosen), dtype=object)
    return chosen, text.str.extract(r"(\d+)(\D)(\d+)\D(\d+)(.*)")


def read_dates(words: Words, day_first: bool | None, quote: Quote) -> pd.Series:
    """In UTC, with NaT where a word is no date."""
    text = pd.Series(pc.if_else(matches(words, LIKE_DATE), words, None).to_pylist(), dtype=object)
    if len(parts := _year_last(words)[1]):
        first, second, year = (parts[position].astype(int) for position in (0, 2, 3))
        day_first = is_day_first(words, quote) if day_first is None else day_first
        day, month = (first, second) if day_first else (second, first)
        if (unclear := year.between(50, 68)).any():
            raise InputError(
                f"{quote(np.isin(np.arange(len(text)), year.index[unclear]))}, which could be in either century. "
                "Save the dates with four digits for the year."
            )
        year += (year < 100) * np.where(year < 69, 2000, 1900)
        ordered = year.astype(str) + "-" + month.astype(str) + "-" + day.astype(str) + parts[4].astype(str)
        text[parts.index] = ordered.where(month <= 12)
    return pd.to_datetime(text, format="mixed", errors="coerce", utc=True).dt.tz_localize(None)
