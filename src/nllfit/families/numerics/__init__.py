"""Quantiles, modes and CRPS for any family, from its density and tails alone. Nothing here is random."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from nllfit.families.maths import Array, plain
from nllfit.families.maths.special import Tails

if TYPE_CHECKING:
    from nllfit.families.base import Family, Params

_LANDMARKS = special.ndtr([-7, -4.5, -2.75, -1.25, 0, 1.25, 2.75, 4.5, 7])
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(8)
_SUMMED_COUNTS = 400
_GOLDEN = (np.sqrt(5) - 1) / 2


def take(params: Params, rows: Array) -> Params:
    return {name: value[rows] for name, value in params.items()}


def natural(params: Params) -> Params:
    return {name: plain(value) for name, value in params.items()}


def _interior(family: Family) -> float:
    return float(family.support.lower if family.support.discrete else family.support.from_real(np.zeros(()))[0])


def logpdf(family: Family, y: Array, params: Params) -> Array:
    """The log density at any y, inside the support or not."""
    lower, upper = family.limits(**natural(params))
    inside = family.support.contains(y) & (y >= lower) & (y <= upper)
    return np.where(inside, family.logpdf(np.where(inside, y, _interior(family)), **params), -np.inf)


def log_tails(family: Family, y: Array, params: Params) -> Tails:
    """Both log tails at any y, inside the support or not."""
    lower, upper = family.limits(**natural(params))
    y = np.floor(y) if family.support.discrete else y
    below, above = (y < lower) if family.support.closed else (y <= lower), y >= upper
    logcdf, logsf = family.log_tails(np.where(below | above, _interior(family), y), **params)
    return np.select([below, above], [-np.inf, 0.0], logcdf), np.select([below, above], [0.0, -np.inf], logsf)


def normal_score(logcdf: Array, logsf: Array) -> Array:
    """The standard normal value with the same tails."""
    return np.where(logcdf < logsf, 1, -1) * special.ndtri_exp(np.minimum(logcdf, logsf))


def quantile(family: Family, q: Array, params: Params) -> Array:
    """The least y with cdf(y) ≥ q."""
    centre, spread = family.bulk(**natural(params))
    usable = np.isfinite(centre + spread) | family.support.discrete  # A tail too heavy for floats still has a middle.
    q, centre, spread = np.broadcast_arrays(q, np.where(usable, centre, 1.0), np.where(usable, spread, 1.0))
    if family.support.discrete:
        return _discrete_quantile(family, q, centre, spread, params)
    result = np.full(len(q), float(family.support.lower))
    rows = np.flatnonzero(q > _point_mass(family, params))
    result[rows] = _continuous_quantile(family, q[rows], centre[rows], spread[rows], take(params, rows))
    return result


def _discrete_quantile(family: Family, q: Array, centre: Array, spread: Array, params: Params) -> Array:
    """Stride out from a guess until the answer is bracketed, then bisect."""
    lower, upper = family.limits(**natural(params))
    short, enough = np.full(len(q), -1.0) + lower, np.zeros(len(q)) + upper
    trial = np.clip(np.round(centre + spread * special.ndtri(q)), lower, upper)
    rows, stride = np.flatnonzero(np.isfinite(trial)), 1.0
    while len(rows):
        tried = trial[rows]
        reached = np.exp(log_tails(family, tried, take(params, rows))[0]) >= q[rows]
        low, high = np.where(reached, short[rows], tried), np.where(reached, tried, enough[rows])
        middle = np.floor((low + high) / 2)
        length = np.maximum(stride, np.spacing(tried))
        following = np.where(reached, np.maximum(high - length, middle), np.minimum(low + length, middle))
        short[rows], enough[rows], trial[rows] = low, high, following
        rows, stride = rows[(low < following) & (following < high)], 2 * stride
    return enough


def _continuous_quantile(family: Family, q: Array, centre: Array, spread: Array, params: Params) -> Array:
    """Newton's method inside a shrinking bracket, on scales where the CDF is close to a straight line."""
    support, target = family.support, special.ndtri(q)
    origin = np.nan_to_num(support.to_real(centre), posinf=30, neginf=-30)
    stride = spread if support.lower == -np.inf else np.fmin(spread / support.from_real(origin)[1], 1.0)
    t, stride = origin + stride * target, stride.copy()
    low, high, last_miss = np.full(len(q), -np.inf), np.full(len(q), np.inf), np.full(len(q), np.inf)
    rows = np.arange(len(q))
    for _ in range(2200):  # Enough to stride to the largest float and bisect back.
        if not len(rows):
            break
        now, active = t[rows], take(params, rows)
        y, slope = support.from_real(now)
        score = normal_score(*log_tails(family, y, active))
        miss = score - target[rows]
        lo, hi = np.where(miss < 0, now, low[rows]), np.where(miss < 0, high[rows], now)
        step = -miss / (np.exp(logpdf(family, y, active) + score**2 / 2) * np.sqrt(2 * np.pi) * slope)
        close = np.abs(miss) < 1e-8
        short = np.abs(step) <= stride[rows]
        newton = (now + step >= lo) & (now + step <= hi) & (close | short & (np.abs(miss) < last_miss[rows] / 2))
        bracketed = np.isfinite(hi - lo)
        fallback = np.where(bracketed, (lo + hi) / 2, now - np.sign(miss) * stride[rows])
        following = np.where(newton, now + step, np.where(close, now, fallback))
        stride[rows] *= np.where(newton | bracketed, 1, 4)
        t[rows], low[rows], high[rows], last_miss[rows] = following, lo, hi, np.abs(miss)
        rows = rows[~close & (following != lo) & (following != hi) & np.isfinite(following)]
    return support.from_real(t)[0]


def _point_mass(family: Family, params: Params) -> Array:
    """The chance that a continuous response lies on the lower end of its support."""
    if family.support.discrete or not family.support.closed:
        return 0.0
    return np.exp(logpdf(family, np.full(len(params[family.parameters[0].name]), float(family.support.lower)), params))


def landmarks(family: Family, params: Params) -> Array:
    """Sorted points, (landmarks, rows), between which a distribution is smooth and beyond which it has no mass."""
    rows = len(params[family.parameters[0].name])
    mass = _point_mass(family, params) + np.zeros(rows)
    levels = np.minimum(mass + (1 - mass) * _LANDMARKS[:, None], 1 - 2**-53)
    return np.array([family.quantile(level, **params) for level in levels])


def mode(family: Family, params: Params, candidates: Array = None) -> Array:
    """The highest point of the density, or the point mass of a continuous family that has one worth the name.

    Rows may have any shape. The axes of `candidates` are in reverse: the candidates first, then the rows' last.
    """
    shape = np.broadcast_shapes(*map(np.shape, params.values())) if candidates is None else candidates.T.shape[:-1]
    tails = {name: value.shape[len(shape) :] for name, value in params.items()}
    params = {name: np.broadcast_to(params[name], shape + tail).reshape(-1, *tail) for name, tail in tails.items()}
    modes = np.full(math.prod(shape), float(family.support.lower))
    rows = np.flatnonzero(_point_mass(family, params) + np.zeros(len(modes)) < _LANDMARKS[0])
    points = landmarks(family, take(params, rows))
    if not family.support.discrete:  # A spike that holds next to no mass, as a BCT has at 0, gives way to a real peak.
        heights = [logpdf(family, point, take(params, rows)) for point in points[2:4]]
        points[:2] = np.where(heights[0] < heights[1], points[2], points[:2])
    if candidates is not None:
        points = np.sort(np.concatenate([points, candidates.T.reshape(-1, len(candidates))[rows].T]), axis=0)
    modes[rows] = _peak(family, take(params, rows), points)
    return modes.reshape(shape)


def _peak(family: Family, params: Params, points: Array) -> Array:
    """The best of some sorted points, then a golden-section search around it."""
    whole = np.round if family.support.discrete else np.asarray

    def height(y: Array) -> Array:
        return logpdf(family, whole(y), params)

    columns = np.arange(points.shape[1])
    best = points[np.argmax([height(point) for point in points], axis=0), columns]
    low = np.max(np.where(points < best, points, points[0]), axis=0)
    high = np.min(np.where(points > best, points, points[-1]), axis=0)
    top = height(best)
    for _ in range(45):
        rightwards = high - best > best - low
        trial = best + (1 - _GOLDEN) * (np.where(rightwards, high, low) - best)
        trial_height = height(trial)
        better = trial_height > top
        dropped = np.where(better, best, trial)
        low, high = np.where(better == rightwards, dropped, low), np.where(better == rightwards, high, dropped)
        best, top = np.where(better, trial, best), np.where(better, trial_height, top)
    best = whole(best)
    if family.support.discrete:  # Rounding makes flat steps, on which the search can stop one short.
        near = np.array([best - 1, best, best + 1])
        best = near[np.argmax([height(y) for y in near], axis=0), columns]
    return best


def crps(family: Family, y: Array, params: Params, extra_points: Array = None) -> Array:
    """∫ (F(x) - [x ≥ y])² dx.

    With G the tail that points away from a centre, this is |y - centre| + ∫ G² - 2 ∫ G, the last taken between the
    centre and y. Both integrands vanish beyond the landmarks, however far out y lies.
    """
    points, support = landmarks(family, params), family.support
    middle = len(points) // 2
    centre = points[middle]
    edges = np.concatenate([points, [y], *([] if extra_points is None else [extra_points])])

    def integrand(x: Array, tails: Tails, rows: Array = slice(None)) -> Array:
        tail = np.exp(np.where(x < centre[rows], *tails))
        return tail * (tail - 2 * ((x < centre[rows]) != (x < y[rows])))

    if support.discrete:
        return np.abs(y - centre) + _sum_over_counts(family, y, params, edges, integrand)
    # A landmark that underflows or overflows lies on the very end of the support.
    first, left, origin, right, last = support.to_real(points[[0, middle - 1, middle, middle + 1, -1]])
    if support.lower > -np.inf:
        last = last.clip(-700, 700 if support.upper == np.inf else 37)
        right = right.clip(-700, last)
        first = first.clip(right - 30, right)
        origin = np.maximum(origin, right - 2).clip(first, right)
    unit = np.clip(np.minimum(right - origin, origin - np.maximum(left, first)), 1e-300, None)
    total = np.abs(y - centre)
    if support.closed:  # From the point mass up to the first landmark, the CDF is flat.
        mass, flat = _point_mass(family, params), support.from_real(first)[0]
        centre = np.where(mass > 0.5, support.lower, centre)
        short = np.clip(y, support.lower, flat) - support.lower
        tail, crossed = np.minimum(mass, 1 - mass), np.where(mass > 0.5, short, flat - support.lower - short)
        total = np.abs(y - centre) + tail * (tail * (flat - support.lower) - 2 * crossed)
    edges = support.to_real(edges.clip(points[0], points[-1])).clip(first, last)
    # The inverse sinh turns tails that fall like a power into tails that fall exponentially.
    for u, weight in _gauss_legendre(np.arcsinh((edges - origin) / unit)):
        x, slope = support.from_real(origin + unit * np.sinh(u))
        total += weight * unit * np.cosh(u) * slope * integrand(x, log_tails(family, x, params))
    return total + _beyond(family, points[-1], centre, params, 1) + _beyond(family, points[0], centre, params, 0)


def _gauss_legendre(edges: Array) -> Iterator[tuple[Array, Array]]:
    """Nodes and weights for the pieces between each row's edges."""
    for left, right in pairwise(np.sort(edges, axis=0)):
        for node, weight in zip(_NODES, _NODE_WEIGHTS, strict=True):
            yield (left + right + node * (right - left)) / 2, weight * (right - left) / 2


def _beyond(family: Family, x: Array, centre: Array, params: Params, side: int) -> Array:
    """∫ G² past an outer landmark, if G goes on falling like a power. It diverges unless the power is above ½."""
    if np.isfinite((family.support.lower, family.support.upper)[side]):
        return 0.0
    log_tail, distance = log_tails(family, x, params)[side], np.abs(x - centre)
    power = distance * np.exp(logpdf(family, x, params) - log_tail)
    area = np.where(power > 0.5 + 1e-9, distance * np.exp(2 * log_tail) / (2 * power - 1), np.inf)
    return np.select([np.isinf(x), (log_tail == -np.inf) | (distance == 0)], [np.inf, 0.0], area)


def _sum_over_counts(family: Family, y: Array, params: Params, edges: Array, integrand: Array) -> Array:
    """The CRPS integrals for counts: term by term at first, and by quadrature over any long remainder."""
    points = edges[: len(_LANDMARKS)]
    # Only the squared tail counts on the side away from y, and that vanishes one landmark sooner.
    first, last = np.clip(np.floor(y), points[0], points[1]), np.clip(np.ceil(y), points[-2], points[-1])
    median = points[len(points) // 2]
    total, cdf = np.zeros(len(y)), np.exp(log_tails(family, first - 1, params)[0])
    rows, active = np.arange(len(y)), params
    for step in range(_SUMMED_COUNTS):
        if step % 8 == 0:
            rows = np.flatnonzero(first + step < last)
            active = take(params, rows)
        if not len(rows):
            return total
        count = first[rows] + step
        cdf[rows] += np.exp(logpdf(family, count, active))
        tail = np.where(count < median[rows], cdf[rows], 1 - cdf[rows])
        # The share of the step from count to count + 1 that lies between the median and y.
        between = np.abs(np.clip(y[rows] - count, 0, 1) - (count < median[rows]))
        total[rows] += tail * (tail - 2 * between)

    def interpolated_tails(x: Array) -> Tails:
        # F is flat from k to k + 1, so its value stands at k + ½.
        below, share = np.divmod(x - 0.5, 1)
        pairs = zip(log_tails(family, below, active), log_tails(family, below + 1, active), strict=True)
        logcdf, logsf = (np.log((1 - share) * np.exp(left) + share * np.exp(right)) for left, right in pairs)
        return logcdf, logsf

    start = first[rows] + _SUMMED_COUNTS
    for log_x, weight in _gauss_legendre(np.log(edges[:, rows].clip(start, np.maximum(last[rows], start)))):
        x = np.exp(log_x)
        total[rows] += weight * x * integrand(x, interpolated_tails(x), rows)
    return total
