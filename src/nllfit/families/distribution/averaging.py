"""A family averaged over doubt about its parameters: the posterior predictive distribution."""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from nllfit.families.base import Family, Params
from nllfit.families.distribution import CHUNK, Distribution, Floats, Part, chunks
from nllfit.families.maths import Array
from nllfit.families.numerics import natural, take
from nllfit.families.wrappers.blend import Blend

# The nodes needed along the location, by its doubt in units of one observation's spread. Too few make a lumpy mixture.
_DOUBTS = np.array([1e-7, 0.03, 0.2, 0.5, 1, 2, 6, 12])
_NODE_COUNTS = np.array([1, 2, 3, 7, 15, 31, 65, 129, 257])
_SHAPE_DOUBTS = np.array([1e-7, 0.02, 0.1, 0.5, 1.1])
_SHAPE_NODE_COUNTS = np.array([1, 2, 3, 5, 9, 21])

MOST_SHAPE_DOUBT = 1.0
"""The largest standard deviation used for the raw value of a spread or shape.

Beyond it the likelihood is far from normal, with a long flat side (a dispersion that could be 0), and the mirror image
of that side would be values that the data rule out.
"""


_MOST_CONJUGATE = 0.1
"""Up to this variance of a log spread, a closed form is as good as quadrature whatever its real distribution."""


def average(
    family: Family, raw: Array, covariance: Array, given: Params, between: Array = None, is_conjugate: bool = False
) -> Distribution:
    """The distribution of y when each row's raw values, (rows, k), are normal.

    Args:
        covariance: (rows, k, k), of the estimates.
        between: (rows, k), the further variance of real differences, such as those between groups.
        is_conjugate: Whether the fit is of the plain kind for which the family's closed form is exact.
    """
    with np.errstate(all="ignore"):
        shrink = np.fmin(MOST_SHAPE_DOUBT / np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)), 1)
        shrink[:, : (locations := len(family.parameters[0].labels))] = 1
        covariance = covariance * shrink[:, :, None] * shrink[:, None, :] if (shrink < 1).any() else covariance
        closable = (
            ~(np.diagonal(covariance, axis1=1, axis2=2)[:, locations:] > _MOST_CONJUGATE).any(axis=1) | is_conjugate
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
        self._root = _cholesky(np.nan_to_num(covariance))

    def mean(self) -> Floats:
        """Where an outer node has tails too heavy for a mean, that at the centre stands in."""
        means = super().mean()
        return means if np.isfinite(means).all() else np.where(np.isfinite(means), means, self._centre.mean())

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
    def _rules(self) -> Array:
        """For each row, its node counts along the location and along the rest, packed into one integer."""
        family, step = self.family, self._root[:, :, 0]
        with np.errstate(all="ignore"):
            low, middle, high = (
                family.bulk(**natural(self._legal(self._raw + side * step)), **self._given) for side in (-1, 0, 1)
            )
            doubt = np.abs(high[0] - low[0]) / (2 * middle[1])
        doubt = np.fmax(np.nan_to_num(doubt), step[:, 0] * family.parameters[0].link.unitless)
        shape_doubt = np.abs(self._root[:, 1:]).max(axis=(1, 2), initial=0)
        along = _NODE_COUNTS[np.searchsorted(_DOUBTS, np.fmax(doubt, np.abs(step[:, 1:]).max(axis=1, initial=0)))]
        return 100 * along + _SHAPE_NODE_COUNTS[np.searchsorted(_SHAPE_DOUBTS, shape_doubt)]

    def _legal(self, raw: Array) -> Params:
        """The parameters at these raw values, held inside their domains where the link does not see to that."""
        params = self.family.linked(raw)
        for p in self.family.parameters:
            if not p.domain.covers(p.link.range):
                params[p.name] = np.clip(params[p.name].value, p.domain.lower + 1e-100, p.domain.upper - 1e-16)
        return params

    def _parts(self, rows: Array, positions: Array) -> Iterator[Part]:
        for at in chunks(positions[self._is_closed[rows[positions]]], CHUNK):
            yield at, lambda at=at: (self._closed[0], take(self._closed[1], rows[at]))  # type: ignore[misc]
        positions = positions[~self._is_closed[rows[positions]]]
        blend, rules = _Nodes(self.family), self._rules[rows[positions]]

        def at_nodes(chosen: Array, nodes: Array, shares: Array) -> tuple[Family, Params]:
            raw = self._raw[chosen, None, :] + np.tensordot(self._root[chosen], nodes, (2, 1)).swapaxes(1, 2)
            shares = np.broadcast_to(shares, raw.shape[:2])
            return blend, self._legal(raw) | take(self._given, chosen) | {blend.share_name: shares}

        for rule in np.flatnonzero(np.bincount(rules)):
            nodes, shares = _rule(*divmod(int(rule), 100), self._raw.shape[1] - 1)
            for at in chunks(positions[rules == rule], max(2 * CHUNK // nodes.size, 16)):
                yield at, lambda at=at, nodes=nodes, shares=shares: at_nodes(rows[at], nodes, shares)  # type: ignore[misc]


class _Nodes(Blend):
    def peaks(self, **params: Array) -> list[Array]:
        """None, since the nodes overlap."""
        return []


def _cholesky(covariance: Array) -> Array:
    """Lower Cholesky factors of many small matrices, which may be singular: a known parameter has no doubt."""
    root = np.zeros_like(covariance)
    for j in range(covariance.shape[1]):
        column = covariance[:, j:, j] - np.einsum("rik,rk->ri", root[:, j:, :j], root[:, j, :j])
        free = column[:, 0] > 1e-12 * covariance[:, j, j]
        root[:, j:, j] = column * (free / np.sqrt(np.where(free, column[:, 0], 1)))[:, None]
    return root


def _line(count: int) -> tuple[Array, Array]:
    """Nodes and shares for a standard normal. An even grid leaves smaller gaps than Gauss-Hermite with many nodes."""
    nodes = np.linspace(-6, 6, count)
    nodes, shares = special.roots_hermitenorm(count) if count < 40 else (nodes, np.exp(-(nodes**2) / 2))
    return nodes, shares / shares.sum()


@cache
def _rule(along: int, across: int, others: int) -> tuple[Array, Array]:
    """Nodes, (count, 1 + others), and shares for independent standard normals."""
    first, first_shares = _line(along)
    if others == 0 or across == 1:
        rest, rest_shares = np.zeros((1, others)), np.ones(1)
    elif others == 1 or (others == 2 and across > 9):
        line, shares = _line(across if others == 1 else 11)
        rest, rest_shares = (
            np.array([*product(line, repeat=others)]),
            np.prod([*product(shares, repeat=others)], axis=1),
        )
    else:  # Two points on each axis, since a full grid would grow exponentially.
        rest = np.sqrt(others) * np.concatenate([np.eye(others), -np.eye(others)])
        rest_shares = np.full(len(rest), 1 / len(rest))
    nodes = np.column_stack([np.repeat(first, len(rest)), np.tile(rest, (len(first), 1))])
    return nodes, np.outer(first_shares, rest_shares).ravel()
