"""The moments and the CRPS as areas under the tails, which are smoother than a recalibrated or pooled density."""

from typing import NamedTuple

import numpy as np

from nllfit.families.base import Family, Params
from nllfit.families.numerics import log_tails, take
from nllfit.families.numerics.quadrature import NODES, gauss_rules
from nllfit.families.numerics.quantiles import landmarks
from nllfit.plumbing.arrays import Floats

_RUNS = 24
"""The counts between two landmarks are summed in so many runs, and one by one where they are fewer."""


class _Nodes(NamedTuple):
    """Each but the `centre` has shape (nodes, rows)."""

    centre: Floats
    values: Floats
    widths: Floats
    cdf: Floats
    sf: Floats


def moments(family: Family, params: Params) -> tuple[Floats, Floats]:
    """The mean and variance, from E h(Y) = h(c) + ∫ h′(x) (P(Y > x) - [x < c]) dx."""
    centre, values, widths, cdf, sf = _nodes(family, params, _edges(family, params))
    areas = widths * np.where(values < centre, -cdf, sf)
    shift = areas.sum(axis=0)
    square = (areas * (2 * (values - centre) + family.support.discrete)).sum(axis=0)
    return centre + shift, np.maximum(square - shift**2, 0)


def crps(family: Family, y: Floats, params: Params) -> Floats:
    """∫ (F(x) - [x ≥ y])² dx."""
    edges = _edges(family, params)
    inside = y.clip(edges[0], edges[-1])
    cut = np.floor(inside) if family.support.discrete else inside
    _, values, widths, cdf, sf = _nodes(family, params, edges, cut)
    score = (widths * np.where(values < cut, cdf, sf) ** 2).sum(axis=0) + np.abs(y - inside)
    if family.support.discrete:  # A y between two counts.
        score += (inside - cut) * (2 * np.exp(log_tails(family, cut, params)[0]) - 1)
    return score


def _edges(family: Family, params: Params) -> Floats:
    """The landmarks, and the places of any point masses."""
    points, masses = landmarks(family, params), family.support.point_masses
    if not masses:
        return points
    ends = np.broadcast_to(family.support.lower, points[0].shape), points[-1] if len(masses) == 1 else masses[1]
    return np.vstack([ends[0], points, np.broadcast_to(ends[1], points[0].shape)])


def _nodes(family: Family, params: Params, edges: Floats, *cuts: Floats) -> _Nodes:
    """A rule for the pieces between edges. Its inverse sinh suits tails that fall like a power."""
    left, centre, right = edges[len(edges) // 2 - 1 : len(edges) // 2 + 2]
    unit = np.fmax(right - left, 1.0 if family.support.discrete else 1e-300) / 2
    stretched = np.arcsinh((np.sort(np.vstack([edges, *cuts]), axis=0) - centre) / unit)
    starts, lengths = stretched[:-1, None], np.diff(stretched, axis=0)[:, None]
    if family.support.discrete:
        ends = np.round(centre + unit * np.sinh(starts + lengths * np.linspace(0, 1, _RUNS + 1)[:, None]))
        middles, sizes = (ends[:, 1:] + ends[:, :-1] - 1) / 2, np.diff(ends, axis=1)
        values, widths = np.vstack([np.floor(middles), np.ceil(middles)]), np.vstack([sizes, sizes]) / 2
    else:
        places, shares, _ = gauss_rules(NODES)
        angles = starts + lengths * places
        values, widths = centre + unit * np.sinh(angles), unit * np.cosh(angles) * lengths * shares
    values, widths = values.reshape(-1, len(centre)), widths.reshape(-1, len(centre))
    tails, used = np.zeros((2, *values.shape)), np.nonzero(widths > 0)
    tails[:, used[0], used[1]] = np.exp(log_tails(family, values[used], take(params, used[1])))
    return _Nodes(centre, values, widths, *tails)
