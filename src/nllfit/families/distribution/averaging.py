"""A family averaged over the uncertainty of its parameters: the posterior predictive distribution."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nllfit.families.base import Family, Params
from nllfit.families.distribution import CHUNK, Distribution, Floats, Part, as_levels, chunks
from nllfit.families.distribution.nodes import Rule, at_nodes, cholesky, legal, product_rule
from nllfit.families.distribution.tabulated import FEWEST_ROWS, tabulated_quantiles
from nllfit.families.maths import Array
from nllfit.families.numerics import natural, take
from nllfit.plumbing.arrays import Ints

# The nodes needed along the location, by its standard error in units of one observation's spread. Too few make a lumpy
# mixture.
_LOCATION_ERRORS = np.array([1e-7, 0.03, 0.2, 0.5, 1, 2, 6, 12])
_NODE_COUNTS = np.array([1, 2, 3, 7, 15, 31, 65, 129, 257])
_SHAPE_ERRORS = np.array([1e-7, 0.02, 0.1, 0.5, 1.1])
_SHAPE_NODE_COUNTS = np.array([1, 2, 3, 5, 9, 21])

MOST_SHAPE_SD = 1.0
"""The largest standard error used for the linear predictor of a spread or shape.

Beyond it the likelihood is far from normal, with a long flat side (a dispersion that could be 0), and the mirror image
of that side would be values that the data rule out.
"""
MOST_CONJUGATE = 0.1
"""Up to this variance of a log spread, a closed form is as good as quadrature whatever its real distribution."""


def average(
    family: Family, raw: Array, covariance: Array, given: Params, between: Array = None, is_conjugate: bool = False
) -> Distribution:
    """The distribution of y when each row's linear predictors, (rows, k), are normal.

    Args:
        covariance: (rows, k, k), of the estimates.
        between: (rows, k), the further variance of real differences, such as those between groups.
        is_conjugate: Whether the fit is of the plain kind for which the family's closed form is exact.
    """
    with np.errstate(all="ignore"):
        shrink = np.fmin(MOST_SHAPE_SD / np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)), 1)
        shrink[:, : (locations := len(family.parameters[0].labels))] = 1
        covariance = covariance * shrink[:, :, None] * shrink[:, None, :] if (shrink < 1).any() else covariance
        closable = (
            ~(np.diagonal(covariance, axis1=1, axis2=2)[:, locations:] > MOST_CONJUGATE).any(axis=1) | is_conjugate
        )
        if between is not None:
            covariance = covariance + between[:, :, None] * np.eye(raw.shape[1])
            closable &= ~(between[:, locations:] > 0).any(axis=1)
        variances = np.diagonal(covariance, axis1=1, axis2=2)
        closed = family.averaged(variances, **natural(family.linked(raw)), **given)
    if closed and closable.all():
        return Distribution(*closed)
    return Averaged(family, raw, covariance, given, closed, closable & bool(closed))


class Averaged(Distribution):
    """Averages by quadrature, with as many nodes as each row needs. Its `params` are those at the centre."""

    def __init__(
        self, family: Family, raw: Array, covariance: Array, given: Params, closed: Any, is_closed: Array
    ) -> None:
        super().__init__(family, family.linked(raw) | given)
        self._raw, self._given, self._closed, self._is_closed = raw, given, closed, is_closed
        self._covariance = covariance

    def mean(self) -> Floats:
        """Where an outer node has tails too heavy for a mean, that at the centre stands in."""
        means = super().mean()
        return means if np.isfinite(means).all() else np.where(np.isfinite(means), means, self._centre.mean())

    def quantile(self, q: ArrayLike) -> Floats:
        """Where many rows are asked for the same level, most are read from a table."""
        levels = as_levels(q)
        if len(self) < FEWEST_ROWS or levels.shape[-1] != 1 or self._given or self._is_closed.any():
            return super().quantile(levels)
        found = tabulated_quantiles(self.family, self._raw, self._covariance, levels.ravel())
        found = found.reshape(*levels.shape[:-1], len(self))
        if np.isnan(found).all():
            return super().quantile(levels)
        rest = np.flatnonzero(np.isnan(found).reshape(-1, len(self)).any(axis=0))
        few = Averaged(self.family, self._raw[rest], self._covariance[rest], {}, None, self._is_closed[rest])
        found[..., rest] = Distribution.quantile(few, levels)
        return found

    def limited_mean(self, limit: ArrayLike) -> Floats:
        """As for the mean."""
        means = super().limited_mean(limit)
        return np.where(np.isfinite(means), means, self._centre.limited_mean(limit)) if np.isinf(means).any() else means

    def tail_mean(self, q: ArrayLike) -> Floats:
        """As for the mean, the centre's excess over its quantile stands in."""
        means = super().tail_mean(q)
        if np.isfinite(means).all():
            return means
        with np.errstate(invalid="ignore"):
            widening = np.fmax(self.quantile(q) - self._centre.quantile(q), 0)
        return np.where(np.isfinite(means), means, self._centre.tail_mean(q) + widening)

    @property
    def _centre(self) -> Distribution:
        return Distribution(self.family, self._params)

    @cached_property
    def _root(self) -> Floats:
        return cholesky(np.nan_to_num(self._covariance))

    @cached_property
    def _rules(self) -> Array:
        """For each row, its node counts along the location and along the rest, packed into one integer."""
        family, step = self.family, self._root[:, :, 0]
        with np.errstate(all="ignore"):
            low, middle, high = (
                family.bulk(**natural(legal(family, self._raw + side * step)), **self._given) for side in (-1, 0, 1)
            )
            error = np.abs(high[0] - low[0]) / (2 * middle[1])
        error = np.fmax(np.nan_to_num(error), step[:, 0] * family.parameters[0].link.unitless)
        shape_error = np.abs(self._root[:, 1:]).max(axis=(1, 2), initial=0)
        along = _NODE_COUNTS[
            np.searchsorted(_LOCATION_ERRORS, np.fmax(error, np.abs(step[:, 1:]).max(axis=1, initial=0)))
        ]
        return 100 * along + _SHAPE_NODE_COUNTS[np.searchsorted(_SHAPE_ERRORS, shape_error)]

    def _parts(self, rows: Array, positions: Array) -> Iterator[Part]:
        for at in chunks(positions[self._is_closed[rows[positions]]], CHUNK):
            yield at, lambda at=at: (self._closed[0], take(self._closed[1], rows[at]))  # type: ignore[misc]
        positions = positions[~self._is_closed[rows[positions]]]
        rules = self._rules[rows[positions]]
        for packed in np.flatnonzero(np.bincount(rules)):
            rule = product_rule(*divmod(int(packed), 100), self._raw.shape[1] - 1)
            for at in chunks(positions[rules == packed], max(2 * CHUNK // rule[0].size, 16)):
                yield at, partial(self._at_nodes, rows[at], rule)

    def _at_nodes(self, rows: Ints, rule: Rule) -> tuple[Family, Params]:
        return at_nodes(self.family, self._raw[rows], self._root[rows], take(self._given, rows), rule)
