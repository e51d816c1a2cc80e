"""A distribution that is known through draws from it."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from nllfit.errors import InputError
from nllfit.families.base import Family
from nllfit.families.distribution import Distribution, Floats
from nllfit.plumbing.checking import require_whole
from nllfit.series.arrays import Integers, Values

MOST_DRAWS = 500_000_000
"""In one forecast or one sample. As real numbers they take 4 GB."""
_SORTED_AT_ONCE = 2**22


class PathTotals(Distribution):
    """One distribution for each of `series`, in that order, with an equal chance on each of its draws."""

    def __init__(self, family: Family, draws: Values, series: pd.Index) -> None:
        """`draws` has shape (rows, draws), and `family` is that of a single step."""
        super().__init__(family, {})
        self.series, self._draws = series, np.sort(np.asarray(draws, float), axis=1)

    def __len__(self) -> int:
        return len(self._draws)

    def __repr__(self) -> str:
        return f"<distribution for {len(self):,} series, from {self._draws.shape[1]:,} paths>"

    def mean(self) -> Floats:
        return self._draws.mean(axis=1)

    def variance(self) -> Floats:
        return self._draws.var(axis=1)

    def mode(self) -> Floats:
        """The commonest draw."""
        self._require_counts("mode")
        ties = self._rank(self._draws.T, np.less_equal) - self._rank(self._draws.T, np.less)
        return self._draws[np.arange(len(self)), ties.argmax(axis=0)]

    def quantile(self, q: ArrayLike) -> Floats:
        rows, levels = self._against(q)
        return self._draws[rows, ranks(levels, self._draws.shape[1])]

    def cdf(self, y: ArrayLike) -> Floats:
        return self._rank(y, np.less_equal) / self._draws.shape[1]

    def sf(self, y: ArrayLike) -> Floats:
        return 1 - self.cdf(y)

    def pdf(self, y: ArrayLike) -> Floats:
        self._require_counts("density")
        return (self._rank(y, np.less_equal) - self._rank(y, np.less)) / self._draws.shape[1]

    def logcdf(self, y: ArrayLike) -> Floats:
        return special.xlogy(1, self.cdf(y))

    def logsf(self, y: ArrayLike) -> Floats:
        return special.xlogy(1, self.sf(y))

    def logpdf(self, y: ArrayLike) -> Floats:
        return special.xlogy(1, self.pdf(y))

    def zscore(self, y: ArrayLike) -> Floats:
        """y counts as one more draw, so the score is finite beyond them all."""
        middle = (self._rank(y, np.less) + self._rank(y, np.less_equal) + 1) / 2
        return special.ndtri(middle / (self._draws.shape[1] + 1))

    def crps(self, y: ArrayLike) -> Floats:
        (rows, values), count = self._against(y), self._draws.shape[1]
        distance = sum(np.abs(draw[rows] - values) for draw in self._draws.T) / count
        return distance - (self._draws @ (2 * np.arange(count) + 1.0 - count))[rows] / count**2

    def sample(self, n: int = 1, seed: int | np.random.Generator = 0) -> Floats:
        require_whole("The number of draws", n, 0, MOST_DRAWS // len(self))
        return self.quantile(np.random.default_rng(seed).random((n, len(self))))

    def _against(self, values: ArrayLike) -> tuple[Integers, Floats]:
        """Rows and values, broadcast together. A pandas Series is matched to the rows by its labels."""
        if isinstance(values, pd.Series) and self.series.isin(values.index).all() and values.index.is_unique:
            values = values.reindex(self.series)
        try:
            rows, numbers = np.broadcast_arrays(np.arange(len(self)), np.asarray(values, float))
        except (TypeError, ValueError):
            raise InputError(f"Give one number, or one for each of the {len(self):,} series.") from None
        return rows, numbers

    def _rank(self, y: ArrayLike, is_below: np.ufunc) -> Floats:
        """How many of a row's draws are below y, by bisection."""
        (rows, values), count = self._against(y), self._draws.shape[1]
        below = np.zeros(rows.shape, int)
        for power in reversed(range(count.bit_length())):
            tried = np.minimum(below + 2**power, count)
            below = np.where(is_below(self._draws[rows, tried - 1], values), tried, below)
        return np.where(np.isnan(values), np.nan, below)

    def _require_counts(self, wanted: str) -> None:
        if not self.family.support.discrete:
            raise InputError(f"Draws of a continuous value have no {wanted}. Use their quantiles, cdf or crps.")


def ranks(levels: ArrayLike, count: int) -> Integers:
    """For each level, the place among `count` sorted draws of the least one whose cdf reaches it."""
    try:
        numbers = np.asarray(levels, float)
    except (TypeError, ValueError):
        raise InputError(f"The levels of quantiles are numbers, such as [0.1, 0.9], not {levels!r}.") from None
    if (outside := ~((numbers >= 0) & (numbers <= 1))).any():
        raise InputError(f"A quantile's level lies from 0 to 1, not at {numbers[outside][0]:g}.")
    return np.searchsorted(np.arange(1, count + 1) / count, numbers)


def path_quantiles(paths: Values, levels: ArrayLike) -> Floats:
    """(series, steps, levels), from paths along the last axis."""
    places = ranks(levels, paths.shape[-1]).ravel()
    blocks = np.array_split(paths, 1 + paths.size // _SORTED_AT_ONCE)
    is_small = paths.itemsize <= 2  # A stable sort of such integers is a radix sort, which is the quickest.
    return np.concatenate([np.sort(block, stable=is_small)[..., places] for block in blocks], dtype=float)
