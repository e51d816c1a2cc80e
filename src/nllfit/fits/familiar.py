"""The ranges, levels and gaps of the inputs that a fit saw, and the new rows that lie outside them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nllfit.errors import listed
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.frames import Census
from nllfit.formula.parser import Side
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.schema import stored
from nllfit.tables.columns import Labels, Level, Numbers

MARGIN = 0.1
"""The share of its range by which a number may lie outside it. A new sample nearly always strays a little."""
_CELLS = 2**17
"""A matrix is read so many cells at a time, so that its second pass finds them in the cache."""
_SIDE_BY_SIDE = 16


class Range(NamedTuple):
    """Of a number, or of each column of a matrix. It is NaN where there is no value."""

    low: NDArray[np.float64]
    high: NDArray[np.float64]
    has_gaps: NDArray[np.bool_]

    @staticmethod
    def of(values: Numbers) -> "Range":
        """There must be at least one row."""
        if sparse.issparse(values):
            return _sparse_range(values)
        if values.ndim == 1:
            return _dense_range(values[:, None])
        step = max(_CELLS // max(values.shape[1], 1), 1)
        parts = map_threads(lambda first: _dense_range(values[first : first + step]), range(0, len(values), step))
        lows, highs, gaps = zip(*parts, strict=True)
        return Range(np.fmin.reduce(lows), np.fmax.reduce(highs), np.any(gaps, axis=0))

    def merged(self, other: "Range") -> "Range":
        return Range(np.fmin(self.low, other.low), np.fmax(self.high, other.high), self.has_gaps | other.has_gaps)


def _dense_range(values: Numbers) -> Range:
    low, high = _down_columns(np.minimum, values), _down_columns(np.maximum, values)
    has_gaps = np.isnan(low)
    if has_gaps.any():
        low, high = _down_columns(np.fmin, values), _down_columns(np.fmax, values)
    return Range(low, high, has_gaps)


def _down_columns(extreme: np.ufunc, values: Numbers) -> NDArray[np.float64]:
    """NumPy starts its loop anew for each row, which is slow for short ones. So rows are first laid side by side."""
    rows, width = values.shape
    if width > 1 and rows > _SIDE_BY_SIDE and values.flags.c_contiguous:
        whole = rows - rows % _SIDE_BY_SIDE
        folded = extreme.reduce(values[:whole].reshape(-1, _SIDE_BY_SIDE * width)).reshape(-1, width)
        values = np.vstack([folded, values[whole:]])
    return extreme.reduce(values).astype(float)


def _sparse_range(values: Numbers) -> Range:
    width, is_gap = values.shape[1], np.isnan(values.data)
    columns, numbers = values.indices[~is_gap], values.data[~is_gap].astype(float)
    has_zeros = np.bincount(values.indices, minlength=width) < values.shape[0]
    low, high = np.where(has_zeros, 0, np.inf), np.where(has_zeros, 0, -np.inf)
    np.minimum.at(low, columns, numbers)
    np.maximum.at(high, columns, numbers)
    low[np.isinf(low)], high[np.isinf(high)] = np.nan, np.nan
    return Range(low, high, np.bincount(values.indices[is_gap], minlength=width) > 0)


def ranges_in(frame: Frame) -> dict[Variable, Range]:
    """Of every numeric variable."""
    numeric = [variable for variable in frame.values if variable.kind == "numbers"] if frame.n_rows else []
    return {variable: Range.of(frame[variable]) for variable in numeric}


def merge_ranges(total: dict[Variable, Range], more: dict[Variable, Range]) -> dict[Variable, Range]:
    return total | more | {variable: total[variable].merged(more[variable]) for variable in total.keys() & more}


@stored("familiar.numbers", "variable low high has_gaps")
@dataclass(frozen=True)
class FamiliarNumbers:
    """Each field has an entry for each column of a matrix. The limits include the margin."""

    variable: Variable
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    has_gaps: NDArray[np.bool_]

    def unfamiliar(self, values: Numbers) -> NDArray[np.bool_]:
        flags = np.zeros(values.shape[0], bool)
        if not len(flags) or np.prod(values.shape[1:]) != len(self.low):  # A wrong width is the predictor's to refuse.
            return flags
        if values.ndim == 1:
            is_inside = self.low[0] <= values.min() and values.max() <= self.high[0]  # A gap makes it false.
            return flags if is_inside else self._outside(values, slice(None))
        low, high, has_gaps = Range.of(values)
        suspects = np.flatnonzero((low < self.low) | (high > self.high) | (has_gaps & ~self.has_gaps))
        step = max(_CELLS // max(len(suspects), 1), 1)
        for first in range(0, len(flags) if len(suspects) else 0, step):
            part = values[first : first + step][:, suspects]
            part = part.toarray() if sparse.issparse(part) else part
            flags[first : first + step] = self._outside(part, suspects).any(axis=1)
        return flags

    def _outside(self, values: Numbers, columns: slice | NDArray[np.intp]) -> NDArray[np.bool_]:
        is_new_gap = np.isnan(values) & ~self.has_gaps[columns]
        return (values < self.low[columns]) | (values > self.high[columns]) | is_new_gap


@stored("familiar.levels", "variable levels has_gaps")
@dataclass(frozen=True)
class FamiliarLevels:
    variable: Variable
    levels: list[Level]
    has_gaps: bool

    @cached_property
    def _spellings(self) -> set[str]:
        return set(map(str, self.levels))

    def unfamiliar(self, labels: Labels) -> NDArray[np.bool_]:
        is_new = np.array([str(level) not in self._spellings for level in labels.levels], bool)
        if is_new.any():  # Only then is it worth looking for other spellings, such as True for 1.
            is_new = labels.positions(self.levels) < 0
        elif labels.codes.min(initial=0) >= 0:
            return np.zeros(len(labels.codes), bool)
        return np.append(is_new, not self.has_gaps)[labels.codes]


@stored("familiar", "inputs columns_with_gaps")
@dataclass(frozen=True)
class Familiar:
    """An expression such as `log(x)` is judged by its own values, and counts against the columns that it reads."""

    inputs: list[FamiliarNumbers | FamiliarLevels] = field(default_factory=list)
    columns_with_gaps: list[str] = field(default_factory=list)
    """Those for which the fit left rows out."""

    @staticmethod
    def learn(
        variables: Iterable[Variable], sides: Iterable[Side], census: Census, ranges: Mapping[Variable, Range]
    ) -> "Familiar":
        unbounded = _unbounded(list(sides))
        with_gaps = list(census.tally.missing)
        inputs: list[FamiliarNumbers | FamiliarLevels] = []
        for variable in dict.fromkeys(variables):
            lost_rows = any(name in with_gaps for name in variable.columns)
            if variable in ranges:
                low, high, has_gaps = ranges[variable]
                with np.errstate(over="ignore"):
                    margin = np.inf if variable.code in unbounded else MARGIN * (high - low)
                    inputs.append(FamiliarNumbers(variable, low - margin, high + margin, has_gaps | lost_rows))
            elif variable in census.levels:
                found = census.levels[variable]
                levels = [level for level, count in found.counts.items() if count]
                inputs.append(FamiliarLevels(variable, levels, bool(found.absent) or lost_rows))
        return Familiar(inputs, with_gaps)

    def flags(self, frame: Frame) -> dict[str, NDArray[np.bool_]]:
        """For each column, which of the frame's rows are unfamiliar. The frame may read a variable with its gaps."""
        read = {(variable.code, variable.kind): values for variable, values in frame.values.items()}
        flags: dict[str, NDArray[np.bool_]] = {}
        for known in self.inputs:
            if (values := read.get((known.variable.code, known.variable.kind))) is not None:
                found = known.unfamiliar(values)
                for name in known.variable.columns:
                    flags[name] = flags[name] | found if name in flags else found
        return flags

    def count(self, frame: Frame, with_dropped: bool = True) -> Counter[str]:
        """The unfamiliar rows by column. Those that the frame dropped count under the column of their gap."""
        counts = {name: int(np.count_nonzero(flags)) for name, flags in self.flags(frame).items()}
        if with_dropped:
            for name in counts.keys() - self.columns_with_gaps:
                counts[name] += frame.missing[name]
        return Counter({name: count for name, count in counts.items() if count})


def _unbounded(sides: Sequence[Side]) -> set[str]:
    """The expressions that are used only as an offset or around a cycle, where any value is as good as another."""
    unbounded = {code for side in sides for code in side.offsets}
    bounded: set[str] = set()
    for atom in (atom for side in sides for atom in side.atoms):
        period = atom.options.get("period")
        periods = period if isinstance(period, list | tuple) else [period] * len(atom.inputs)
        for code, each in zip(atom.inputs, periods, strict=False):
            (unbounded if each else bounded).add(code)
        if "by" in atom.options:
            bounded.add(atom.options["by"])
    return unbounded - bounded


def unfamiliar_warning(counts: Counter[str]) -> str | None:
    if not counts:
        return None
    by_column = listed((f"{name}: {count:,}" for name, count in counts.most_common()), 12)
    return (
        f"Some rows have inputs unlike those fitted ({by_column}): a new level, a new gap, or a number well outside "
        "its range. The data say little about such rows. model.unfamiliar(data) marks them."
    )
