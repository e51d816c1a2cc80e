"""Which rows a learner holds out, for early stopping, calibration or a choice between fits.

A score on held-out rows is honest only if they are as new as the rows to come. So rows that depend on each other form
a unit, and units are held out whole. A learner uses a `Divider` in three steps:

1. `marks` of each frame, kept beside its rows.
2. `units`, and their `folds`, on which it trains and judges.
3. `runs`, given the residuals of that fit. If it finds any, the learner starts again with their folds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nllfit.errors import InputError
from nllfit.families.distribution import Floats
from nllfit.fits.hold_out import HoldOut
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.frames import Frames
from nllfit.learning import dependence
from nllfit.learning.splitter import Rows, Splitter, level_keys, require_keys

_KEY, _POSITION, _DATE = range(3)
"""The columns of the marks. The key is the group or time that was given, or else a hash of the inputs."""

_LEAST_PARTS = 8
"""No fold has more than one part in so many of the rows, since whoever is judged on it must train without it."""
_ENOUGH_UNITS = 1000
_LEAST_SHARE = 1 / 128
"""A fold stops growing at `_ENOUGH_UNITS`, until it would fall below this share."""
_MOST_JUDGED = 4000
"""Where a fold must be large to hold enough units, about so many of its rows are scored."""
_LATEST_SHARE = 0.2
_LARGEST_TIE = 1 / 16
"""Inputs that make up more than this share of the rows are a common case, which new rows will repeat."""
_FEW_REPEATS = 1 / 3
"""Up to this share of the rows, repeats cannot rule early stopping, and to learn them pays where they come again."""
_RUN_ROWS, _FEWEST_RUNS, _MOST_RUNS = 25, 16, 64
"""Runs must be long to outlast the correlation, and many to give each fold a fair sample."""
_MOST_PAIRS = 10_000
_RESIDUAL_CORRELATION = 0.4
"""Below this, a neighbour explains under a sixth of a residual's variance, of which a learner can use only part."""
_DATE_CORRELATION = 0.1
"""The same for the response along a date that is an input, from which a learner can tell who the neighbours are."""


@dataclass(frozen=True)
class Folds:
    """Disjoint sets of rows. They need not cover the table."""

    held: list[Rows]
    judged: list[Rows]
    """Of each fold, the rows that are worth scoring."""
    keys: Callable[[Floats], Floats]
    known_keys: Floats
    """Of the units that were divided, in order."""
    known_folds: Rows
    """Each one's fold, or -1."""

    def among(self, marks: Floats, fold: int) -> Rows:
        """A fold's share of other rows, such as later blocks of a stream. A new unit goes with the next by key."""
        places = np.searchsorted(self.known_keys, self.keys(marks)).clip(max=len(self.known_keys) - 1)
        return np.flatnonzero(self.known_folds[places] == fold)


@dataclass(frozen=True)
class Units:
    """Rows with the same key are held out together."""

    keys: Callable[[Floats], Floats]
    """From marks."""
    manner: str
    """For the summary, after "held out"."""
    group: str | None = None
    time: str | None = None
    """With a time, only the greatest keys are held out."""
    are_runs: bool = False
    repeated: Floats | None = None
    """The hashes of inputs that occur more than once, where their rows are nevertheless divided."""

    def is_new(self, marks: Floats) -> NDArray[np.bool_]:
        """Which rows are as new, when they are held out, as the rows to come. Only those are fit to calibrate on."""
        return np.ones(len(marks), bool) if self.repeated is None else ~np.isin(marks[:, _KEY], self.repeated)

    def count(self, marks: Floats) -> int:
        return len(pd.unique(self.keys(marks)))

    def splitter(self, marks: Floats, rng: np.random.Generator) -> Splitter:
        codes, keys = pd.factorize(self.keys(marks), sort=self.time is not None)
        return Splitter(codes if self.time else np.argsort(rng.permutation(len(keys)))[codes], self.group, self.time)

    def folds(self, marks: Floats, count: int, rng: np.random.Generator) -> Folds:
        """Up to `count` folds. By time there is one, of the latest rows."""
        splitter, rows = self.splitter(marks, rng), np.arange(len(marks))
        units = int(splitter.ranks.max()) + 1
        if units < 2:
            raise InputError(f"To hold rows out, {self.group or self.time!r} needs two values or more. It has one.")
        if self.time:
            held = splitter.parts(rows, [1 - _LATEST_SHARE, _LATEST_SHARE])[1:]
        else:
            count = min(count, units)
            share = min(1 / max(count, _LEAST_PARTS), max(_ENOUGH_UNITS / units, _LEAST_SHARE))
            has_rest = count < units and count * share < 1 - 1e-9
            shares = [share] * count + [1 - count * share] if has_rest else [1 / count] * count
            held = splitter.parts(rows, shares)[:count]
        most = max(_MOST_JUDGED, round(_LEAST_SHARE * len(rows)))
        judged = [part if len(part) <= most else np.sort(rng.choice(part, most, replace=False)) for part in held]

        fold_of_row = np.full(len(rows), -1)
        for fold, part in enumerate(held):
            fold_of_row[part] = fold
        known_keys, firsts = np.unique(self.keys(marks), return_index=True)
        return Folds(held, judged, self.keys, known_keys, fold_of_row[firsts])


class Divider:
    """Finds the units of some rows, from the group or time that the user gave, or else from the rows themselves."""

    def __init__(self, frames: Frames, inputs: Sequence[Variable], hold_out: HoldOut) -> None:
        """The frames must have read the `inputs`, and the variables of the `hold_out`."""
        self._frames, self._inputs, self._hold_out = frames, inputs, hold_out
        columns = [name for variable in inputs for name in variable.columns]
        self._date = None if hold_out.given else dependence.find_date(frames.header, columns)
        self._date_is_input = self._date in columns
        self.marks = _Marker(inputs, self._date, hold_out, frames)
        """From a frame, and perhaps some of its rows, to what `units` and `runs` need to know of them."""

    def units(self, marks: Floats, response: Floats | None = None) -> Units:
        """With the `response`, it also looks for dependence along a date that is an input."""
        group, time = self._hold_out.group, self._hold_out.time
        if group or time:
            manner = f"in whole groups of {group}" if group else f"by {time}, from the latest"
            return Units(partial(_column, _KEY), manner, group, time)
        if self._date_is_input and response is not None:
            first, second = _neighbours(marks, _DATE)
            scores = dependence.normal_scores(response)
            if dependence.is_correlated(scores[first], scores[second], _DATE_CORRELATION):
                return _runs(marks, _DATE, f"in runs of {self._date}, since rows near in time are alike")

        hashes, sizes = np.unique(marks[:, _KEY], return_counts=True)
        is_tie = (sizes > 1) & (sizes <= _LARGEST_TIE * len(marks))
        has_repeats = len(hashes) < len(marks)
        if has_repeats and (
            not is_tie.any() or dependence.repeats_are_expected(self._frames, self._inputs, len(hashes))
        ):
            return Units(partial(_column, _POSITION), "at random")
        if has_repeats and sizes[sizes > 1].sum() < _FEW_REPEATS * len(marks):
            manner = "at random, and calibration left out those whose inputs occur twice"
            return Units(partial(_column, _POSITION), manner, repeated=hashes[sizes > 1])
        manner = "at random, keeping rows with the same inputs together" if has_repeats else "at random"
        return Units(partial(_tied_keys, hashes[(sizes > 1) & ~is_tie]), manner)

    def runs(self, marks: Floats, response: Floats, residuals: Callable[[Rows], Floats]) -> Units | None:
        """Runs of rows, if neighbours by date or by position have correlated residuals, and the user chose nothing."""
        if self._hold_out.given:
            return None
        for column in (_DATE, _POSITION) if self._date else (_POSITION,):
            first, second = _neighbours(marks, column)
            if not len(first) or dependence.is_sorted(response[first], response[second]):
                continue
            rows, places = np.unique([first, second], return_inverse=True)
            before, after = residuals(rows)[places.reshape(2, -1)]
            if dependence.is_correlated(before, after, _RESIDUAL_CORRELATION):
                order = self._date if column == _DATE else "rows"
                return _runs(marks, column, f"in runs of {order}, since neighbours have correlated residuals")
        return None


class _Marker:
    """It may be sent to other processes, so it keeps no rows."""

    def __init__(self, inputs: Sequence[Variable], date: str | None, hold_out: HoldOut, frames: Frames) -> None:
        self._inputs, self._date = inputs, date
        self._given = next(iter(hold_out.variables(frames.header)), None)
        if self._given and self._given.kind == "labels":
            self._levels = frames.levels(self._given)
            is_ordered = not frames.census.levels[self._given].unordered
            self._level_keys = level_keys(self._levels, is_ordered, str(self._given), hold_out.time is not None)

    def __call__(self, frame: Frame, rows: Rows | None = None) -> Floats:
        positions = frame.first + (np.arange(frame.n_rows) if rows is None else rows)
        frame = frame if rows is None else frame.take(rows)
        dates = np.full(frame.n_rows, np.nan)
        if self._date:
            dates = frame.table.numbers(self._date)[slice(None) if frame.kept is None else frame.kept]
        return np.column_stack([self._keys(frame), positions, dates])

    def _keys(self, frame: Frame) -> Floats:
        if self._given is None:  # 52 bits fit a float. Hashes are negative, so that none is taken for a position.
            return -1.0 - (dependence.input_hashes(frame, self._inputs) >> np.uint64(12))
        if self._given.kind == "labels":
            labels = frame[self._given]
            keys = self._level_keys[np.append(labels.positions(self._levels), -1)[labels.codes]]
        else:
            keys = frame.vector(self._given)
        require_keys(np.isnan(keys), str(self._given), frame.place)
        return keys


def _column(column: int, marks: Floats) -> Floats:
    return marks[:, column]


def _tied_keys(common: Floats, marks: Floats) -> Floats:
    return np.where(np.isin(marks[:, _KEY], common), marks[:, _POSITION], marks[:, _KEY])


def _neighbours(marks: Floats, column: int) -> tuple[Rows, Rows]:
    """Pairs of neighbours in this order, unless they have the same inputs, or runs would be few."""
    order = np.argsort(marks[:, column], kind="stable")
    order = order[~np.isnan(marks[order, column])]
    if len(pd.unique(marks[order, column])) < _FEWEST_RUNS:
        order = order[:0]
    first, second = order[:-1], order[1:]
    chosen = np.flatnonzero(marks[first, _KEY] != marks[second, _KEY])
    chosen = chosen[:: 1 + len(chosen) // _MOST_PAIRS]
    return first[chosen], second[chosen]


def _runs(marks: Floats, column: int, manner: str) -> Units:
    """Stretches of about equal size. A row that repeats the inputs of a few others joins the run of the first."""
    count = int(np.clip(len(marks) // _RUN_ROWS, _FEWEST_RUNS, _MOST_RUNS))
    edges = np.unique(np.nanquantile(marks[:, column], np.arange(1, count + 1) / count, method="inverted_cdf"))
    hashes, firsts, sizes = np.unique(marks[:, _KEY], return_index=True, return_counts=True)
    is_tie = (sizes > 1) & (sizes <= _RUN_ROWS) & (2 * len(hashes) > len(marks))
    runs_of_ties = pd.Series(np.searchsorted(edges, marks[firsts[is_tie], column]), hashes[is_tie])

    def keys(some: Floats) -> Floats:
        tied: NDArray[np.float64] = runs_of_ties.reindex(some[:, _KEY]).to_numpy(float)
        return np.where(np.isnan(tied), np.searchsorted(edges, some[:, column]), tied)

    return Units(keys, manner, are_runs=True)
