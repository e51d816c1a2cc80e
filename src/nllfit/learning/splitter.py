"""Dividing rows at random, by group or by time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nllfit.errors import InputError
from nllfit.fits.hold_out import HoldOut
from nllfit.plumbing.checking import require_whole
from nllfit.tables.columns import Level
from nllfit.tables.dates import read_dates
from nllfit.tables.table import Table

Rows: TypeAlias = NDArray[np.intp]
Fold: TypeAlias = tuple[Rows, Rows]
"""The rows to fit, and the rows to score."""

MOST_FOLDS = 1000
"""Each is a fit, and lists nearly every row."""


@dataclass(frozen=True)
class Splitter:
    """Every division cuts one ordering of the rows, in which those that belong together have the same rank."""

    ranks: Rows
    group: str | None
    time: str | None

    @staticmethod
    def of(table: Table, group: str | None, time: str | None, seed: int) -> "Splitter":
        columns = HoldOut(group, time).columns
        require_whole("The seed", seed, 0)
        rng = np.random.default_rng(seed)
        if not columns:
            return Splitter(rng.permutation(table.n_rows), None, None)
        codes = pd.factorize(_keys(table, columns[0], time is not None), sort=True)[0]
        require_keys(codes < 0, columns[0], table.place)
        return Splitter(codes if group is None else rng.permutation(codes.max(initial=0) + 1)[codes], group, time)

    @property
    def manner(self) -> str:
        return "at random" if self.group is self.time is None else f"by {self.group or self.time}"

    def parts(self, rows: Rows, shares: Sequence[float]) -> list[Rows]:
        """Parts as near to these shares of the rows as whole groups allow. None is empty."""
        sizes = np.bincount(self.ranks[rows])
        ranks = np.flatnonzero(sizes)
        if len(ranks) < len(shares):
            units = "rows" if self.group is self.time is None else f"different values of {self.group or self.time!r}"
            raise InputError(f"{len(shares)} parts need as many {units}, and there are {len(ranks)} to divide.")
        middles, cuts = np.cumsum(sizes[ranks]) - sizes[ranks] / 2, [0]
        for part, target in enumerate(np.cumsum(shares[:-1]) * len(rows), start=1):
            nearest = int(np.searchsorted(middles, target))
            cuts.append(min(max(nearest, cuts[-1] + 1), len(ranks) - len(shares) + part))
        places = np.searchsorted(ranks[cuts[1:]], self.ranks[rows], side="right")
        return [rows[places == part] for part in range(len(shares))]

    def folds(self, rows: Rows, count: int) -> list[Fold]:
        """By time, each fold is fitted to all that came before it, so the earliest part is never scored."""
        require_whole("folds", count, 2, MOST_FOLDS)
        if self.time is None:
            parts = self.parts(rows, [1 / count] * count)
            return [(np.setdiff1d(rows, part, assume_unique=True), part) for part in parts]
        parts = self.parts(rows, [1 / (count + 1)] * (count + 1))
        return [(np.sort(np.concatenate(parts[:last])), parts[last]) for last in range(1, count + 1)]


def level_keys(levels: Sequence[Level], ordered: bool, name: str, is_time: bool) -> NDArray[np.float64]:
    """A number for each level, and last NaN for the code -1. Times sort by it, and groups by their names."""
    if not is_time:  # So that the parts do not depend on the order of the rows.
        keys = pd.factorize(np.array(list(map(str, levels))), sort=True)[0]
    elif ordered:
        keys = np.arange(len(levels))
    else:
        dates = read_dates(list(levels), periods=True)
        if dates.isna().any():
            raise InputError(f"To split by time, {name!r} must hold numbers, or dates such as 2024-03-31.")
        keys = pd.factorize(dates, sort=True)[0]
    return np.append(np.where(keys < 0, np.nan, keys), np.nan)


def require_keys(is_missing: NDArray[np.bool_], name: str, place: Callable[[int], str]) -> None:
    if is_missing.any():
        raise InputError(
            f"{name!r} is missing in {place(int(is_missing.argmax()))}, so that row belongs to no part. "
            "Fill it in, or remove the row."
        )


def _keys(table: Table, name: str, is_time: bool) -> Any:
    if is_time and table.column(name).dtype.kind in "iufmM":
        return table.column(name)
    if is_time and not table.is_factor(name):
        return table.numbers(name)
    labels = table.labels(name)
    return level_keys(labels.levels, labels.ordered, name, is_time)[labels.codes]
