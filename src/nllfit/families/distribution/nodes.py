"""A family at the nodes of a quadrature rule over normal linear predictors."""

from functools import cache
from itertools import product

import numpy as np
from scipy import special

from nllfit.families.base import Family, Params
from nllfit.families.maths import Array, Linked
from nllfit.families.wrappers.blend import Blend
from nllfit.plumbing.arrays import Floats

Rule = tuple[Floats, Floats]
"""Nodes, (count, k), and their shares."""

_MOST_HERMITE = 40
"""With more nodes than this, an even grid leaves smaller gaps than Gauss-Hermite."""
_GRID_END = 6.0
"""In standard deviations. Beyond it lies a probability of 10⁻⁹."""
_SQUARE_SIDE = 11
"""The nodes along each of two very uncertain shapes, on a full grid."""
_SINGULAR = 1e-12
"""The share of a variance that is only rounding, once the earlier linear predictors are known."""
_LARGEST_LOG = 300.0
"""The log or logit of a parameter is held within this of 0, so that its square is a float."""


def at_nodes(family: Family, raw: Floats, root: Floats, given: Params, rule: Rule) -> tuple[Family, Params]:
    """The mixture that stands for linear predictors with means `raw` and the covariance's Cholesky factors `root`."""
    (nodes, shares), blend = rule, _Nodes(family)
    moved = raw[:, None, :] + np.tensordot(root, nodes, (2, 1)).swapaxes(1, 2)
    return blend, legal(family, moved) | given | {blend.share_name: np.broadcast_to(shares, moved.shape[:2])}


def legal(family: Family, raw: Floats) -> Params:
    """The parameters at these linear predictors, held inside their domains where the link does not see to that."""
    params = family.linked(raw)
    for p in family.parameters:
        if not p.domain.covers(p.link.range):
            params[p.name] = np.clip(params[p.name].value, p.domain.lower + 1e-100, p.domain.upper - 1e-16)
        elif p.link.unitless and p.link.range.lower == 0:
            params[p.name] = Linked(params[p.name].raw.clip(-_LARGEST_LOG, _LARGEST_LOG), p.link)
    return params


class _Nodes(Blend):
    def peaks(self, **params: Array) -> list[Array]:
        """None, since the nodes overlap."""
        return []


def cholesky(covariance: Floats) -> Floats:
    """Lower Cholesky factors of many small matrices, which may be singular: a known parameter has no variance."""
    root = np.zeros_like(covariance)
    for j in range(covariance.shape[1]):
        column = covariance[:, j:, j] - np.einsum("rik,rk->ri", root[:, j:, :j], root[:, j, :j])
        free = column[:, 0] > _SINGULAR * covariance[:, j, j]
        root[:, j:, j] = column * (free / np.sqrt(np.where(free, column[:, 0], 1)))[:, None]
    return root


def _line(count: int) -> tuple[Floats, Floats]:
    """Nodes and shares for a standard normal."""
    nodes = np.linspace(-_GRID_END, _GRID_END, count)
    nodes, shares = special.roots_hermitenorm(count) if count < _MOST_HERMITE else (nodes, np.exp(-(nodes**2) / 2))
    return nodes, shares / shares.sum()


@cache
def product_rule(along: int, across: int, others: int) -> Rule:
    """Nodes, (count, 1 + others), and shares for independent standard normals."""
    first, first_shares = _line(along)
    if others == 0 or across == 1:
        rest, rest_shares = np.zeros((1, others)), np.ones(1)
    elif others == 1 or (others == 2 and across >= _SQUARE_SIDE):
        line, shares = _line(across if others == 1 else _SQUARE_SIDE)
        rest, rest_shares = (
            np.array([*product(line, repeat=others)]),
            np.prod([*product(shares, repeat=others)], axis=1),
        )
    else:  # Two points on each axis, since a full grid would grow exponentially.
        rest = np.sqrt(others) * np.concatenate([np.eye(others), -np.eye(others)])
        rest_shares = np.full(len(rest), 1 / len(rest))
    nodes = np.column_stack([np.repeat(first, len(rest)), np.tile(rest, (len(first), 1))])
    return nodes, np.outer(first_shares, rest_shares).ravel()
