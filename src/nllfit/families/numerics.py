"""Quantiles, modes and CRPS for any family, from its density and tails alone. Nothing here is random."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from nllfit.families.maths import Array, plain
from nllfit.families.special import Tails

if TYPE_CHECKING:
    from nllfit.families.base import Family, Params

_LANDMARKS = special.ndtr([-7, -4.5, -2.75, -1.25, 0, 1.25, 2.75, 4.5, 7])
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(7)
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
    q, centre, spread = np.broadcast_arrays(q, centre, spread)
    if family.support.discrete:
        return _discrete_quantile(family, q, centre, spread, params)
    result = np.full(len(q), float(family.support.lower))
    rows = np.arange(len(q))
    if family.support.closed:
        rows = np.flatnonzero(q > np.exp(family.log_tails(result, **params)[0]))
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


def landmarks(family: Family, params: Params) -> Array:
    """Sorted points, (landmarks, rows), between which a distribution is smooth and beyond which it has no mass."""
    rows = len(params[family.parameters[0].name])
    return np.array([family.quantile(np.full(rows, level), **params) for level in _LANDMARKS])


def mode(family: Family, params: Params, candidates: Array = None) -> Array:
    """The highest point of the density, or the point mass of a continuous family that has one worth the name.

    Rows may have any shape. The axes of `candidates` are in reverse: the candidates first, then the rows' last.
    """
    shape = np.broadcast_shapes(*map(np.shape, params.values())) if candidates is None else candidates.T.shape[:-1]
    tails = {name: value.shape[len(shape) :] for name, value in params.items()}
    params = {name: np.broadcast_to(params[name], shape + tail).reshape(-1, *tail) for name, tail in tails.items()}
    modes = np.full(math.prod(shape), float(family.support.lower))
    rows = np.arange(len(modes))
    if family.support.closed and not family.support.discrete:
        rows = np.flatnonzero(logpdf(family, modes, params) < np.log(_LANDMARKS[0]))
    points = landmarks(family, take(params, rows))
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

    With G the tail that points away from the median, this is |y - median| + ∫ G² - 2 ∫ G, the last taken between the
    median and y. Both integrands vanish beyond the landmarks, however far out y lies.
    """
    points = landmarks(family, params)
    middle = len(points) // 2
    median, quarters = points[middle], points[[middle - 1, middle + 1]]

    def integrand(x: Array, tails: Tails, rows: Array = slice(None)) -> Array:
        tail = np.exp(np.where(x < median[rows], *tails))
        return tail * (tail - 2 * ((x < median[rows]) != (x < y[rows])))

    if family.support.discrete:
        return np.abs(y - median) + _sum_over_counts(family, y, params, points, integrand)
    support = family.support
    edges = [points, [np.clip(y, points[0], points[-1])], *([] if extra_points is None else [extra_points])]
    # The landmarks of a point mass, or of a density that underflows, lie on the very end of the support.
    upper = np.nan_to_num(support.to_real(points[-1]), posinf=37, neginf=-700)
    lowest = -np.inf if support.lower == -np.inf else np.minimum(upper, support.to_real(quarters[1])).clip(-700) - 30

    def stretched(x: Array) -> Array:
        return np.clip(support.to_real(x), np.maximum(lowest, upper - 60) if support.closed else lowest, upper)

    origin = stretched(quarters[1] if support.lower > -np.inf else median)
    unit = np.clip(np.ptp(stretched(quarters), axis=0), 1e-300, np.inf if support.lower == -np.inf else 2)
    total = np.abs(y - median)
    # The inverse sinh turns tails that fall like a power into tails that fall exponentially.
    for left, right in pairwise(np.sort(np.arcsinh((stretched(np.concatenate(edges)) - origin) / unit), axis=0)):
        for node, weight in zip(_NODES, _NODE_WEIGHTS, strict=True):
            u = (left + right + node * (right - left)) / 2
            x, slope = support.from_real(origin + unit * np.sinh(u))
            total += (
                weight * (right - left) / 2 * unit * np.cosh(u) * slope * integrand(x, log_tails(family, x, params))
            )
    return total


def _sum_over_counts(family: Family, y: Array, params: Params, points: Array, integrand: Array) -> Array:
    """The CRPS integrals for counts: term by term at first, and by quadrature over any long remainder."""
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
    edges = np.clip(np.concatenate([points[:, rows], [y[rows]]]), start, np.maximum(last[rows], start))
    for left, right in pairwise(np.log(np.sort(edges, axis=0))):
        for node, weight in zip(_NODES, _NODE_WEIGHTS, strict=True):
            x = np.exp((left + right + node * (right - left)) / 2)
            total[rows] += weight * (right - left) / 2 * x * integrand(x, interpolated_tails(x), rows)
    return total
