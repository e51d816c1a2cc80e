"""A family averaged over doubt about its parameters: the posterior predictive distribution."""

from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np
from scipy import special

from nllfit.families.base import Family, Params
from nllfit.families.blend import Blend
from nllfit.families.distribution import CHUNK, Distribution, Part, chunks
from nllfit.families.maths import Array
from nllfit.families.numerics import natural, take

# The nodes needed along the location, by its doubt in units of one observation's spread. Too few make a lumpy mixture.
_DOUBTS = np.array([1e-7, 0.03, 0.2, 0.5, 1, 2, 6, 12])
_NODE_COUNTS = np.array([1, 2, 3, 7, 15, 31, 65, 129, 257])
_SHAPE_DOUBTS = np.array([1e-7, 0.02, 0.1])
_SHAPE_NODE_COUNTS = np.array([1, 2, 3, 5])

MOST_SHAPE_DOUBT = 1.0
"""The largest standard deviation used for the raw value of a spread or shape.

Beyond it the likelihood is far from normal, with a long flat side (a dispersion that could be 0), and the mirror image
of that side would be values that the data rule out.
"""


def average(family: Family, raw: Array, covariance: Array, given: Params) -> Distribution:
    """The distribution of y when each row's raw values, (rows, k), are normal with this covariance, (rows, k, k)."""
    with np.errstate(all="ignore"):
        spread = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        shrink = np.fmin(MOST_SHAPE_DOUBT / spread, 1)
        shrink[:, : len(family.parameters[0].labels)] = 1
        if closed := family.averaged((spread * shrink) ** 2, **natural(family.linked(raw)), **given):
            return Distribution(*closed)
    return Averaged(family, raw, covariance * shrink[:, :, None] * shrink[:, None, :], given)


class Averaged(Distribution):
    """Averages by quadrature, with as many nodes as each row needs. Its `params` are those at the centre."""

    def __init__(self, family: Family, raw: Array, covariance: Array, given: Params) -> None:
        super().__init__(family, family.linked(raw) | given)
        self._raw, self._given = raw, given
        self._root = _cholesky(np.nan_to_num(covariance))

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
        return 10 * along + _SHAPE_NODE_COUNTS[np.searchsorted(_SHAPE_DOUBTS, shape_doubt)]

    def _legal(self, raw: Array) -> Params:
        """The parameters at these raw values, held inside their domains where the link does not see to that."""
        params = self.family.linked(raw)
        for p in self.family.parameters:
            if not p.domain.covers(p.link.range):
                params[p.name] = np.clip(params[p.name].value, p.domain.lower + 1e-100, p.domain.upper - 1e-16)
        return params

    def _parts(self, rows: Array, positions: Array) -> Iterator[Part]:
        blend, rules = Blend(self.family), self._rules[rows[positions]]

        def at_nodes(chosen: Array, nodes: Array, shares: Array) -> tuple[Family, Params]:
            raw = self._raw[chosen, None, :] + np.einsum("rij,nj->rni", self._root[chosen], nodes, optimize=True)
            shares = np.broadcast_to(shares, raw.shape[:2])
            return blend, self._legal(raw) | take(self._given, chosen) | {blend.share_name: shares}

        for rule in np.flatnonzero(np.bincount(rules)):
            nodes, shares = _rule(*divmod(int(rule), 10), self._raw.shape[1] - 1)
            for at in chunks(positions[rules == rule], max(2 * CHUNK // nodes.size, 16)):
                yield at, lambda at=at, nodes=nodes, shares=shares: at_nodes(rows[at], nodes, shares)  # type: ignore[misc]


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
    elif others == 1:
        line, rest_shares = _line(across)
        rest = line[:, None]
    else:  # Two points on each axis, since a full grid would grow exponentially.
        rest = np.sqrt(others) * np.concatenate([np.eye(others), -np.eye(others)])
        rest_shares = np.full(len(rest), 1 / len(rest))
    nodes = np.column_stack([np.repeat(first, len(rest)), np.tile(rest, (len(first), 1))])
    return nodes, np.outer(first_shares, rest_shares).ravel()
