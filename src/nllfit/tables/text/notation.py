"""Numbers and truth values, as people write them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nllfit.errors import InputError
from nllfit.tables.dates import LIKE_DATE
from nllfit.tables.dates import read_dates as read_dates
from nllfit.tables.words import Quote, Words, matches

_GAPS = " \u00a0\u202f\u2009'’"
_CURRENCY = "[$€£¥₹]"
LIKE_NUMBER = (
    rf"[-+−(]?{_CURRENCY}?\s?[-+−(]?[.,]?\p{{Nd}}[\p{{Nd}}.,{_GAPS}]*([eE][-+]?\d+)?\s?([-%)]|{_CURRENCY})?"
    "|[-+]?(?i:inf|infinity)"
)
"""It takes in forms that are not read, such as 12% and (3), so that they are reported and do not become levels."""

TRUE_OR_FALSE = "(?i)true|false|wahr|falsch|vrai|faux"
ANSWERS = ("(?i)yes|no|y|n", "(?i)t|f")
TRUE = "(?i)true|wahr|vrai|yes|[yt]"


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
