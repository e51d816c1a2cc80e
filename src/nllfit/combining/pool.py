"""The linear pool of several distributions, and the shares in it that make some rows most likely."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nllfit.families import numerics
from nllfit.families.base import Family
from nllfit.families.distribution import Distribution
from nllfit.families.maths.special import Tails, from_smaller_tail
from nllfit.learning.recalibration.derived import RowFamily, at_rows, bulk_of, limits_of, mean_of, variance_of
from nllfit.plumbing.arrays import Floats, Ints

_ROUNDS, _SETTLED = 2000, 1e-6
"""The search for shares ends after so many rounds, or once none moves by this much."""
_WORST = 30.0
"""The most nats that a part may lose to the best in one row, so that no single row decides."""


class PoolEntry(NamedTuple):
    """A distribution for some rows of a pool."""

    distribution: Distribution
    share: float
    places: Ints
    """For each row of the pool, the distribution's row, or -1."""


class Pool(RowFamily):
    """A mixture. Where some entries have no distribution, the others take their shares in proportion."""

    def __init__(self, like: Family, entries: Sequence[PoolEntry]) -> None:
        super().__init__(like)
        self._entries = entries
        shares = np.array([e.share * np.append(e.distribution._known, False)[e.places] for e in entries])
        self.known = shares.sum(axis=0) > 0
        self._shares = shares / np.where(self.known, shares.sum(axis=0), 1)
        with np.errstate(all="ignore"):
            lowers, uppers = self._each(np.arange(len(self.known)), limits_of, results=2, absent=np.nan)
        self._limits = np.fmin.reduce(lowers), np.fmax.reduce(uppers)

    def _each(
        self, row: Ints, function: Callable[..., Any], *arguments: Floats, results: int = 1, absent: float = 0.0
    ) -> Floats:
        """(results, entries, ...)."""
        row, *values = np.broadcast_arrays(row, *arguments)
        found = np.full((results, len(self._entries), *row.shape), absent)
        for place, (distribution, _, places) in enumerate(self._entries):
            has = ... if (shares := self._shares[place, row]).all() else shares > 0
            some = [value[has] for value in values]
            found[:, place][:, has] = at_rows(distribution, places[row[has]], function, *some, results=results)
        return found

    def _mixed(self, y: Floats, row: Ints, function: Callable[..., Any], results: int) -> Floats:
        y, row = np.broadcast_arrays(y, row)
        logs = self._each(row, function, y, results=results) + np.log(self._shares[:, row])
        return np.logaddexp.reduce(logs, axis=1)

    def log_kernel(self, y: Floats, row: Ints) -> Floats:
        return self._mixed(y, row, numerics.logpdf, 1)[0]

    def log_tails(self, y: Floats, row: Ints) -> Tails:
        return from_smaller_tail(*self._mixed(y, row, numerics.log_tails, 2))

    def limits(self, row: Ints) -> tuple[Floats, Floats]:
        return self._limits[0][row], self._limits[1][row]

    def bulk(self, row: Ints) -> tuple[Floats, Floats]:
        centre, spread = (self._shares[:, row] * self._each(row, bulk_of, results=2)).sum(axis=1)
        return centre, spread

    def mean(self, row: Ints) -> Floats:
        return (self._shares[:, row] * self._each(row, mean_of)[0]).sum(axis=0)

    def variance(self, row: Ints) -> Floats:
        means, variances, shares = self._each(row, mean_of)[0], self._each(row, variance_of)[0], self._shares[:, row]
        pooled = (shares * (variances + (means - (shares * means).sum(axis=0)) ** 2)).sum(axis=0)
        return np.where(np.isinf(variances).any(axis=0), np.inf, pooled)


def best_shares(losses: Floats, weights: Floats, prior_rows: float = 0.0) -> Floats:
    """By EM, from each part's NLL in each row, (parts, rows). Each part starts with `prior_rows` to its credit.

    Where a part has NaN it is taken to do as well as the others do on average.
    """
    losses = np.where(np.isposinf(losses), np.finfo(float).max, losses)
    chances = np.exp(-np.minimum(losses - np.fmin.reduce(losses), _WORST))
    chances = np.where(np.isnan(chances), np.nanmean(chances, axis=0), chances)
    shares = np.full(len(losses), 1 / len(losses))
    for _ in range(_ROUNDS):
        credit = shares * (chances @ (weights / (shares @ chances))) + prior_rows
        shares, before = credit / credit.sum(), shares
        if np.abs(shares - before).max() < _SETTLED:
            break
    return shares
