"""Numbers, truth values and gaps, as people write them."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nllfit.errors import InputError
from nllfit.tables.dates import LIKE_DATE
from nllfit.tables.words import Quote, Words, matches

MISSING = ("", "#N/A", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", r"\N")
MISSING_VALUE = r"(?i)|#?n/a|n\.a\.|na|nan|nat|none|null|<na>|\\n|#nv|[-–—.?]|--"
"""Among numbers, dates or truth values. Among words, NA may be Namibia."""
CODE = r"0\d+"

_GAPS = " \u00a0\u202f\u2009'’"
UNIT = "[$€£¥₹%]"
LIKE_NUMBER = (
    rf"[-+−(]?{UNIT}?\s?[-+−(]?[.,]?\p{{Nd}}[\p{{Nd}}.,{_GAPS}]*([eE][-+]?\d+)?\s?([-)]|{UNIT})?|[-+]?(?i:inf|infinity)"
)
"""It takes in forms that are not read, such as (3), so that they are reported and do not become levels."""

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
        *(LIKE_NUMBER, _number("."), _number(","), r"\d+", CODE, r".*\..*", ".*,.*", r".*\..*\..*", ".*%"),
        *(LIKE_DATE, rf"{over_twelve}[-/.].*", rf"\d\d?[-/.]{over_twelve}[-/.].*", TRUE_OR_FALSE, *ANSWERS, "None"),
    ]
    return np.sum([matches(words, pattern) << place for place, pattern in enumerate(patterns)], axis=0, dtype=np.int64)


def marks_shown(words: Words) -> set[str]:
    """The decimal marks that some word proves, and ".," if one shows points between thousands, as 1.234,5 does."""
    point, comma = matches(words, _number(".")), matches(words, _number(","))
    shown = {".": point & ~comma, ",": comma & ~point, ".,": comma & matches(words, r".*\..*,.*")}
    return {mark for mark, proves in shown.items() if proves.any()}


def first_unit(words: Words) -> str:
    """The pattern of a column's one currency or per cent sign, if it has one."""
    signs = pc.extract_regex(words.filter(matches(words, f".*{UNIT}.*"))[:1], f"(?P<sign>{UNIT})")
    return re.escape(signs[0]["sign"].as_py()) if len(signs) else ""


def _bare(words: Words, unit: str) -> Words:
    words = pc.replace_substring(words, "−", "-")
    if unit == "%":  # Among percentages, 15 could mean 15% or 1,500%.
        words = pc.if_else(matches(words, ".*%|0"), words, None)
    if unit in ("%", UNIT):
        words = pc.replace_substring_regex(words, f"[{_GAPS}]?%$", "e-2")
    return pc.replace_substring_regex(words, f"[{_GAPS}]?{unit}[{_GAPS}]?", "") if unit else words


def read_numbers(words: Words, mark: str, unit: str) -> NDArray[np.float64]:
    """NaN where a word is no number."""
    words = _bare(words, unit)
    digits = pc.replace_substring_regex(words, f"[{',' if mark == '.' else '.'}{_GAPS}]", "")
    digits = pc.if_else(matches(words, _number(mark)), pc.replace_substring(digits, ",", "."), None)
    return digits.cast(pa.float64()).to_numpy(zero_copy_only=False)


def without_gaps(text: Words, missing: Sequence[str]) -> Words:
    """With nulls where a program, or the user in `missing`, says that a number is missing."""
    return pc.if_else(pc.is_in(text, pa.array([*MISSING, "NA", *missing])), None, text)


def plain_numbers(text: Words, missing: list[str]) -> NDArray[np.float64] | None:
    """The numbers, if they are written as a program would write them, and are not codes or long identifiers."""
    try:
        without_gaps(text[:20], missing).cast(pa.float64())  # A cast is slow to fail.
        numbers = np.asarray(without_gaps(text, missing).cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    if (np.floor(numbers) < numbers).any():
        return numbers
    padded = text.filter(pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1)))
    return None if (np.abs(numbers) >= 2**53).any() or (len(padded) and matches(padded, CODE).any()) else numbers


def decimal_mark(words: Words, elsewhere: set[str], quote: Quote) -> str:
    """`elsewhere` holds the marks that the rest of the file shows. Only words such as 1.234 and 1,234 leave doubt."""
    words = _bare(words, UNIT)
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
