"""One column, as numbers or as labels."""

import datetime
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from nllfit.errors import InputError, listed
from nllfit.tables.dates import read_dates
from nllfit.tables.words import matches

Level: TypeAlias = str | int | float | bool
Numbers: TypeAlias = Any
"""A float vector with NaN where values are missing, a 2-D array, or a SciPy CSR matrix."""

_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")
_CODE = re.compile(r"\s*[+-]?\d+\s*")
_LIMIT = re.compile(r"(?i).*[<>≤≥].*\d.*|\s*(n\.?d\.?|bdl|<\s*[a-z]+)\s*")
_EPOCH = pd.Timestamp(0).as_unit("s")  # In nanoseconds, 9999-12-31 would overflow.


@dataclass(frozen=True)
class Labels:
    """A factor: for each row an index into `levels`, or -1 where it is missing."""

    codes: NDArray[np.intp]
    levels: Sequence[Level]
    declared: bool = False
    """Whether the user chose the order of the levels, through a categorical dtype."""
    ordered: bool = False
    """Whether the dtype also says that the order means something."""

    def __getitem__(self, rows: Any) -> "Labels":
        return Labels(self.codes[rows], self.levels, self.declared, self.ordered)

    def positions(self, known: Sequence[Level]) -> NDArray[np.intp]:
        """Where each of these levels stands among `known`, or -1. The number 2 and the text "2" are one level."""
        places = {str(level): place for place, level in enumerate(known)}
        for place, level in enumerate(known):
            if not isinstance(level, str) and level in (0, 1):  # True is also 1.
                places |= dict.fromkeys((str(int(level)), str(bool(level))), place)
        return np.array([places.get(str(level), -1) for level in self.levels], dtype=np.intp)


def as_level(value: Any) -> Level:
    """A value as plain Python, spelled one way: 2.0 is 2, since a missing value turns whole numbers into floats."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if isinstance(value, float | Decimal):
        return int(value) if float(value).is_integer() else float(value)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return value if isinstance(value, str | int | float) else str(value)


def sort_levels(levels: Sequence[Level]) -> list[Level]:
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def merge_orders(orders: Sequence[Sequence[Level]], is_meant: bool) -> list[Level]:
    """One order for levels that several blocks each declare. Where they disagree, the order `is_meant` or is not."""
    if len(orders) == 1:
        return list(orders[0])
    levels = list(dict.fromkeys(chain(*orders)))
    if all(list(order) == sort_levels(order) for order in orders):
        return sort_levels(levels)
    sorter: TopologicalSorter[Level] = TopologicalSorter(dict.fromkeys(levels, ()))
    for before, after in chain(*map(pairwise, orders)):
        sorter.add(after, before)
    try:
        return list(sorter.static_order())
    except CycleError as error:
        if is_meant:
            raise InputError(
                f"The files or partitions disagree on the order of the levels {listed(map(repr, error.args[1][1:]))}."
            ) from None
        return levels


def to_labels(column: Any) -> Labels:
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        levels = [as_level(level) for level in dtype.categories]
        return Labels(np.asarray(column.array.codes, dtype=np.intp), levels, True, bool(dtype.ordered))
    codes, seen = pd.factorize(column)
    return Labels(codes, [as_level(level) for level in seen.tolist()])


def is_number(level: Level) -> bool:
    return not isinstance(level, str) or bool(_NUMBER.fullmatch(level))


def is_factor(labels: Labels) -> bool:
    """Whether a column of text or mixed values names groups, or is numbers with perhaps a stray word among them.

    Whole numbers held as text throughout are codes.
    """
    if labels.declared or all(isinstance(level, str) and _CODE.fullmatch(level) for level in labels.levels):
        return bool(labels.levels)
    return 2 * sum(map(is_number, labels.levels)) < len(labels.levels)


def stray_advice(name: str, word: object) -> str:
    """What to do about a word among numbers."""
    if _LIMIT.fullmatch(str(word)):
        return (
            "It is censored, and to empty the cell would bias the fit. Write the limit in its place. For a response, "
            f"then give the limit in the formula, as a number or a column: {name} | censored(lower=limit), or upper=."
        )
    return f"Correct that value or leave it empty. If the column names groups, use it as C({name})."


def as_typed(words: Sequence[str | None]) -> pa.Array:
    """Numbers, truth values or dates, if all the words are one of those as a program writes it."""
    text = pa.array(words, pa.string())
    for pattern, kind in ((r"0|-?[1-9]\d{0,17}", "int64"), (r"-?\d+\.\d+", "float64"), ("(?i)true|false", "bool")):
        if matches(text.drop_null(), pattern).all():
            return text.cast(kind)
    if matches(text.drop_null(), r"\d{4}-.*").all() and (dates := read_dates(text)).count() == len(text.drop_null()):
        return pa.array(dates)
    return text


def to_numbers(column: Any) -> NDArray[np.float64] | None:
    """The column as floats if its dtype is numeric. Dates count days from 1970, and durations count days."""
    kind = column.dtype.kind
    if kind in "mM":
        elapsed = read_dates(column) - _EPOCH if kind == "M" else pd.Series(column)
        return (elapsed / np.timedelta64(1, "D")).to_numpy(dtype=float, na_value=np.nan)
    if kind not in "biuf":
        return None
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column, dtype=float)
    return column.to_numpy(dtype=float, na_value=np.nan)


def words_as_numbers(labels: Labels, name: str, place: Callable[[int], str]) -> NDArray[np.float64]:
    """They may also be dates or truth values, for which JSON and folders' names have only text."""
    is_word = np.array([*(not is_number(level) for level in labels.levels), False])[labels.codes]
    if not is_word.any():
        return np.array([*(float(v) if is_number(v) else np.nan for v in labels.levels), np.nan])[labels.codes]
    if (values := to_numbers(from_arrow(as_typed(list(map(str, labels.levels)))))) is not None:
        return np.append(values, np.nan)[labels.codes]
    word = labels.levels[labels.codes[row := int(is_word.argmax())]]
    raise InputError(f"Column {name!r} should hold numbers, but {place(row)} has {word!r}. {stray_advice(name, word)}")


def from_arrow(column: Any) -> pd.Series:
    """An Arrow column in the dtype that pandas itself would hold it in."""
    # With a gap, whole numbers would turn into floats, and long identifiers would merge.
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get if column.null_count else None
    series = column.to_pandas(date_as_object=False, types_mapper=exact)
    if isinstance(series.dtype, pd.CategoricalDtype) and len(chunks := getattr(column, "chunks", ())) > 1:
        orders = dict.fromkeys(tuple(chunk.dictionary.to_pylist()) for chunk in chunks)
        return (
            series.cat.reorder_categories(merge_orders(list(orders), series.cat.ordered)) if len(orders) > 1 else series
        )
    return series


def is_unordered(field: pa.Field) -> bool:
    """Whether it is a polars Categorical, whose dictionary is in the order in which the levels were met."""
    return any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ())


def from_series(column: pd.Series) -> pd.Series:
    """A pandas column in a dtype that says what it holds: Arrow's dictionaries are categories, and dates are dates."""
    if isinstance(column.dtype, pd.ArrowDtype):
        return from_arrow(column.array.__arrow_array__())
    if column.dtype == object and pd.api.types.infer_dtype(column) in ("date", "datetime"):
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        return read_dates(distinct).take(codes).set_axis(column.index)
    return column
