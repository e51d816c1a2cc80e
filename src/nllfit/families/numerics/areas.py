"""Limited and tail means of any family, as areas under its tails: E (Y - x)⁺ is the area under P(Y > ·) beyond x."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nllfit.families.numerics import log_tails, natural, take
from nllfit.families.numerics.quantiles import quantile_at
from nllfit.plumbing.arrays import Floats

if TYPE_CHECKING:
    from nllfit.families.base import Family, Params

_STEPS = 16
"""In each piece. Romberg's method needs a power of two."""
_TOLERANCE = 1e-8
"""The share of the area that one piece, or what lies past the last, may be wrong by."""
_FURTHEST = 1e120
"""Past this many spreads, a tail is taken to go on falling like a power. A square of it is still a float."""
_MOST_PIECES = 3000
"""Enough to halve a step down to rounding and to double it up to `_FURTHEST`, several times over."""


def limited_mean(family: Family, limit: Floats, params: Params) -> Floats:
    """E min(Y, limit)."""
    median = quantile_at(family, np.full(len(limit), 0.5), params)
    capped = np.minimum(limit, median)
    start = np.floor(capped) if family.support.discrete else capped
    shortfall = _area(family, params, start, -np.inf, side=-1)
    if family.support.discrete:
        shortfall += (capped - start) * np.exp(log_tails(family, start, params)[0])
    return np.where(limit == -np.inf, limit, capped - shortfall + _area(family, params, median, limit, side=1))


def tail_mean(family: Family, q: Floats, params: Params) -> Floats:
    """The mean of the quantiles above level q, which is v + E (Y - v)⁺ / (1 - q) at the quantile v, even on a step."""
    value, mean = quantile_at(family, q, params), family.mean(**natural(params))
    start = np.where((q > 0) & (mean != np.inf), value, np.nan)
    above = value + _area(family, params, start, np.inf, side=1) / (1 - q)
    return np.select([q == 1, (q == 0) | (mean == np.inf)], [value, mean], above)


def _area(family: Family, params: Params, start: Floats, end: Floats | float, side: int) -> Floats:
    """The area under P(Y > x) from `start` up to `end` if the side is 1, or under P(Y ≤ x) down to it if -1.

    Pieces grow while Romberg's method is precise on them, and shrink where not. A tail only ever falls, so no peak can
    hide between two nodes. Counts start at a whole number.
    """
    is_discrete, (lower, upper) = family.support.discrete, family.limits(**natural(params))
    length = np.minimum(end, upper) - start if side > 0 else start - np.maximum(end, lower)
    origin = start - (is_discrete and side < 0)  # The step of the CDF that ends at a count has the height before it.
    spread = family.bulk(**natural(params))[1] + np.zeros(len(start))
    spread = np.where(np.isfinite(spread) & (spread > 0), spread, np.abs(start) + 1)
    area, done, step = np.zeros(len(start)), np.zeros(len(start)), spread / _STEPS
    rows, places = np.flatnonzero(np.isfinite(start) & (length > 0)), np.arange(_STEPS + 1.0)[:, None]
    for _ in range(_MOST_PIECES):
        if not len(rows):
            break
        near, left = done[rows], length[rows] - done[rows]
        width = np.minimum(step[rows], left / _STEPS)
        width = 2 ** np.floor(np.log2(np.maximum(width, 1))) if is_discrete else width
        x = origin[rows] + side * (near + places * width)
        logs = log_tails(family, x, take(params, rows))[side > 0]
        heights = np.exp(logs)
        part, error = _romberg(heights, width, is_discrete)
        if is_discrete:
            part = np.where(width == 1, (heights * np.clip(left - places, 0, 1))[:-1].sum(axis=0), part)
        is_finest = width <= np.maximum(np.spacing(np.abs(x[0])), is_discrete)
        is_kept = is_finest | ~(error > _TOLERANCE * (area[rows] + part))
        far = near + _STEPS * width
        area[rows] += np.where(is_kept, part, 0.0)
        done[rows], step[rows] = np.where(is_kept, far, near), width * np.where(is_kept, 2, 0.25)

        # What lies beyond, if the tail goes on falling with the power that it has over the piece's second half.
        power = (logs[_STEPS // 2] - logs[-1]) / np.log(2 * far / (near + far))
        rest = np.select([heights[-1] == 0, power > 1 + _TOLERANCE], [0.0, heights[-1] * far / (power - 1)], np.inf)
        is_endless = np.isinf(left) & (far > _FURTHEST * spread[rows])
        area[rows] += np.where(is_kept & is_endless, rest, 0.0)
        is_spent = (_STEPS * width >= left) | (rest < _TOLERANCE * area[rows]) | (rest == 0) | np.isnan(part)
        rows = rows[~(is_kept & (is_spent | is_endless))]
    area[rows] = np.nan
    return area


def _romberg(heights: Floats, width: Floats, is_discrete: bool) -> tuple[Floats, Floats]:
    """The area under evenly spaced heights, (steps + 1, rows), and its likely error.

    The trapezium rule is a polynomial in its squared step (Euler and Maclaurin). Neville's scheme takes that to a step
    of 0 for an integral, and of 1 for a sum over counts.
    """
    strides, ends = 2 ** np.arange(_STEPS.bit_length()), (heights[0] + heights[-1]) / 2
    table = np.array([stride * width * (heights[::stride].sum(axis=0) - ends) for stride in strides])
    gaps = strides[:, None] ** 2 - (1 / width**2 if is_discrete else 0)
    for order in range(1, len(strides)):
        rougher = table[0]
        table = (gaps[order:] * table[:-1] - gaps[:-order] * table[1:]) / (gaps[order:] - gaps[:-order])
    # The trapezium rule counts half of each end, and a sum counts the first alone.
    return table[0] + is_discrete * (heights[0] - heights[-1]) / 2, np.abs(table[0] - rougher)
