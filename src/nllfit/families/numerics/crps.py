"""The CRPS of any family: from its density where that can be seen to work, and otherwise from its tails."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from nllfit.families.numerics import log_tails, logpdf, natural, point_mass, take
from nllfit.families.numerics.quadrature import NODES, gauss_rules, piece, rough_edges
from nllfit.families.numerics.quantiles import landmarks
from nllfit.plumbing.arrays import Floats, Ints

if TYPE_CHECKING:
    from nllfit.families.base import Family, Params

_TOLERANCE = 1e-6
_IN_CACHE = 8192
"""So many distributions, each at all the nodes of a piece, fit in a processor's cache."""


def integrate_crps(family: Family, y: Floats, params: Params) -> Floats:
    """∫ (F(x) - [x ≥ y])² dx."""
    widest = max(value.size for value in params.values())
    parts = np.array_split(np.arange(len(y)), min(-(-widest // _IN_CACHE), len(y)))
    return np.concatenate([_integrate(family, y[rows], take(params, rows)) for rows in parts])


def _integrate(family: Family, y: Floats, params: Params) -> Floats:
    score, rows = _refine(family, y, params, rough_edges(family, params), 3)
    if len(rows) and family.support.discrete:
        some = take(params, rows)
        edges = np.vstack([landmarks(family, some), *family.peaks(**natural(some))])
        score[rows], failed = _refine(family, y[rows], some, edges, 6)
        rows = rows[failed]
    if len(rows):
        score[rows] = _from_tails(family, y[rows], take(params, rows))
    return score


def _refine(family: Family, y: Floats, params: Params, edges: Floats, attempts: int) -> tuple[Floats, Ints]:
    """The score from the density, with pieces halved until they find all the mass, and the rows where they never do."""
    support, score, rows = family.support, np.empty(len(y)), np.arange(len(y))
    edges = np.sort(np.vstack([edges, y]).clip(edges.min(axis=0), edges.max(axis=0)), axis=0)
    for _ in range(attempts):
        score[rows], error = _from_density(family, y[rows], take(params, rows), edges)
        failed = ~(error <= _TOLERANCE * score[rows]) | np.isinf(error)
        if not len(rows := rows[failed]):
            break
        edges = edges[:, failed].repeat(2, axis=0)[:-1]
        stretched = support.to_real(edges[::2].clip(support.lower + support.discrete / 2))
        edges[1::2] = support.from_real((stretched[1:] + stretched[:-1]) / 2)[0].clip(edges[:-1:2], edges[2::2])
    return score, rows


def _from_density(family: Family, y: Floats, params: Params, edges: Floats) -> tuple[Floats, Floats]:
    """The score as 2 E[([y < Y] - F(Y)) (Y - y)], and its likely error. At a point mass, F is half way up the step.

    F is built up from the density as the pieces go by. That needs no tails, which cost many times as much.
    """
    support, (lower, upper) = family.support, family.limits(**natural(params))
    cdf = point_mass(family, params) + np.zeros(len(y))
    gap = np.where(cdf > 0, support.lower - y, 0.0)
    score, distance = cdf * ((gap > 0) - cdf / 2) * gap, cdf * np.abs(gap)
    if np.any(top := point_mass(family, params, is_upper=True)):
        gap = support.upper - y
        score, distance = score + top * ((gap > 0) - 1 + top / 2) * gap, distance + top * np.abs(gap)
    if support.discrete:  # Each piece holds the counts above one edge, up to the next.
        done, edges = np.zeros(len(y)) + lower - 1, np.floor(edges.clip(lower, upper))
    else:
        stretched = support.to_real(edges.clip(lower, upper))
        done, edges = stretched[0], stretched[1:]
    for edge in edges:
        is_unfinished = np.abs(1 - top - cdf) > _TOLERANCE / 50 * np.fmin(np.abs(score) / distance, 0.5)
        if not len(rows := np.flatnonzero((edge > done) & is_unfinished)):
            continue
        x, masses, running, done[rows] = piece(family, take(params, rows), done[rows], edge[rows])
        levels, gap = cdf[rows] + np.einsum("ij...,j...->i...", running, masses), x - y[rows]
        score[rows] += (masses * ((gap > 0) - levels) * gap).sum(axis=0)
        distance[rows] += (masses * np.abs(gap)).sum(axis=0)
        cdf[rows] += masses.sum(axis=0)
    # Rounding counts against a heavy tail, so that `_from_tails` takes over, but not against a sum of counts.
    lost = np.abs(1 - top - cdf) + (-1e-14 if support.discrete else 1e-14)
    return np.maximum(2 * score, 0), lost * np.where(cdf + top > 0.5, distance, np.inf)


def _from_tails(family: Family, y: Floats, params: Params) -> Floats:
    """For a density with a pole, a kink or very heavy tails, or for counts so large that their masses lose digits.

    With G the tail that points away from a centre, the score is |y - centre| + ∫ G² - 2 ∫ G, the last taken between
    the centre and y. Both integrands vanish beyond the landmarks, however far out y lies.
    """
    support, points, peaks = family.support, landmarks(family, params), family.peaks(**natural(params))
    centre = points[middle := len(points) // 2]
    if support.upper < np.inf:  # Mass can pile up at an end, and leave the middle without landmarks.
        peaks = [*peaks, *support.from_real(np.outer([-16, -8, -3, 0, 3, 8, 16], np.ones(len(y))))[0]]
    # A landmark that underflows or overflows lies on the very end of the support.
    first, left, origin, right, last = support.to_real(points[[0, middle - 1, middle, middle + 1, -1]])
    if support.lower > -np.inf:
        last = last.clip(-700, 700 if support.upper == np.inf else 37)
        right = right.clip(-700, last)
        first = first.clip((right if support.upper == np.inf else np.minimum(right, 0)) - 30, right)
        origin = np.maximum(origin, right - 2).clip(first, right)
    unit = np.clip(np.minimum(right - origin, origin - np.maximum(left, first)), 1e-300, None)
    total = np.abs(y - centre)
    if support.closed:  # From the point mass up to the first landmark, the CDF is flat.
        mass, flat = point_mass(family, params), support.from_real(first)[0]
        centre = np.where(mass > 0.5, support.lower, centre)
        short = np.clip(y, support.lower, flat) - support.lower
        tail, crossed = np.minimum(mass, 1 - mass), np.where(mass > 0.5, short, flat - support.lower - short)
        total = np.abs(y - centre) + tail * (tail * (flat - support.lower) - 2 * crossed)
    if support.upper in support.point_masses:  # It is flat from the last landmark to a point mass above, too.
        top, flat = point_mass(family, params, is_upper=True), support.from_real(last)[0]
        total += top * (top * (support.upper - flat) - 2 * (np.clip(y, flat, support.upper) - flat))
    edges = support.to_real(np.vstack([points, y, *peaks]).clip(points[0], points[-1])).clip(first, last)
    nodes, shares, _ = gauss_rules(NODES)
    # The inverse sinh turns tails that fall like a power into tails that fall exponentially.
    for start, end in pairwise(np.sort(np.arcsinh((edges - origin) / unit), axis=0)):
        u = start + (end - start) * nodes
        x, slope = support.from_real(origin + unit * np.sinh(u))
        tail = np.exp(np.where(x < centre, *log_tails(family, x, params)))
        heights = tail * (tail - 2 * ((x < centre) != (x < y)))
        total += (end - start) * unit * (shares * np.cosh(u) * slope * heights).sum(axis=0)
    total += _beyond(family, points[-1], centre, params, 1) + _beyond(family, points[0], centre, params, 0)
    return np.where(np.isinf(centre), np.inf, total)


def _beyond(family: Family, x: Floats, centre: Floats, params: Params, side: int) -> Floats | float:
    """∫ G² past an outer landmark, if G goes on falling like a power. It diverges unless the power is above ½."""
    if np.isfinite((family.support.lower, family.support.upper)[side]):
        return 0.0
    log_tail, distance = log_tails(family, x, params)[side], np.abs(x - centre)
    power = distance * np.exp(logpdf(family, x, params) - log_tail)
    area = np.where(power > 0.5 + 1e-9, distance * np.exp(2 * log_tail) / (2 * power - 1), np.inf)
    return np.select([np.isinf(x), (log_tail == -np.inf) | (distance == 0)], [np.inf, 0.0], area)
