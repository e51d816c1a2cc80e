"""The quantiles of any family, from its density and tails."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from nllfit.families.numerics import log_tails, logpdf, natural, normal_score, point_mass, take
from nllfit.plumbing.arrays import Floats

if TYPE_CHECKING:
    from nllfit.families.base import Family, Params

LANDMARKS = special.ndtr([-7, -4.5, -2.75, -1.25, 0, 1.25, 2.75, 4.5, 7])
_NEWTON_ROUNDS = 5
_FURTHEST_START = 40.0
"""In spreads. The spread of a huge count is below its rounding, so a borrowed shape can be any size."""
_LARGEST_EXPONENT = 128
"""Strides grow ever faster, up to this power of two, so that counts of any size are reached without overflow."""


def quantile_at(family: Family, q: Floats, params: Params) -> Floats:
    """The quantile at any level from 0 to 1."""
    lower, upper = family.limits(**natural(params))
    levels = np.where((q > 0) & (q < 1), q, 0.5)
    # Counts are searched with the very sums that `cdf` does, so that the two agree to the last digit.
    inside = (
        search_quantile(family, levels, params)
        if family.support.discrete
        else family.quantile(levels, **natural(params))
    )
    if family.support.closed and not family.support.discrete:
        inside = np.where(levels <= np.exp(log_tails(family, lower + 0 * q, params)[0]), lower, inside)
    return np.where(q == 0, lower, np.where(q == 1, upper, inside))


def search_quantile(family: Family, q: Floats, params: Params) -> Floats:
    """The least y with cdf(y) ≥ q."""
    support, z = family.support, special.ndtri(q)
    origin, stride = stretched_bulk(family, params)
    if simple := family.simplified(**natural(params)):  # Its shape is borrowed, but not its place or its spread.
        its_origin, its_stride = stretched_bulk(*simple)
        borrowed = (support.to_real(simple[0].quantile(q, **simple[1])) - its_origin) / its_stride
        z = np.where(np.isfinite(borrowed) | (support.discrete & (borrowed < 0)), borrowed, z)
    elif support.discrete:  # The skewness of counts lies about half way from a normal's to a lognormal's.
        z = np.log(np.maximum(1 + stride * z + stride**2 * (z**2 - 1) / 4 * (stride * z > -2), 0)) / stride
    z = np.minimum(z, _FURTHEST_START) if support.discrete else z
    q, start, stride = np.broadcast_arrays(q, origin + stride * z, stride)
    if support.discrete:
        first_trial: Floats = np.fmax(support.from_real(start)[0], 0)
        return _discrete_quantile(family, q, first_trial.round(), params)
    is_below_top = q <= 1 - point_mass(family, params, is_upper=True)
    result = np.where(is_below_top, float(support.lower), support.upper)
    rows = np.flatnonzero((q > point_mass(family, params)) & is_below_top)
    result[rows] = _continuous_quantile(family, q[rows], start[rows], stride[rows], take(params, rows))
    return result


def stretched_bulk(family: Family, params: Params) -> tuple[Floats, Floats]:
    """A rough centre and spread, on the real line over which the support is stretched."""
    support, (centre, spread) = family.support, family.bulk(**natural(params))
    centre = np.where(np.isfinite(centre), centre, 1.0)  # A tail too heavy for floats still has a middle.
    spread = np.where(np.isfinite(spread), spread, np.abs(centre) + 1)
    origin = support.to_real(centre)
    origin = np.where(np.isfinite(origin), origin, np.where(origin > 0, 30.0, -30.0))
    return origin, spread if support.lower == -np.inf else np.fmin(spread / support.from_real(origin)[1], 1.0)


def landmarks(family: Family, params: Params) -> Floats:
    """Sorted points, (landmarks, rows), between which a distribution is smooth and beyond which it has no mass."""
    rows = len(params[family.parameters[0].name])
    mass = point_mass(family, params) + np.zeros(rows)
    levels = np.minimum(mass + (1 - mass - point_mass(family, params, is_upper=True)) * LANDMARKS[:, None], 1 - 2**-53)
    return np.array([family.quantile(level, **params) for level in levels])


def _newton_step(log_density: Floats, score: Floats, target: Floats) -> Floats:
    """The change in y that would take its normal score to the target."""
    return (target - score) / (np.exp(log_density + score**2 / 2) * np.sqrt(2 * np.pi))


def _discrete_quantile(family: Family, q: Floats, trial: Floats, params: Params) -> Floats:
    """A few of Newton's steps. If those fail, stride out until the answer is bracketed, and bisect."""
    lower, upper = family.limits(**natural(params))
    short, enough = np.full(len(q), -1.0) + lower, np.zeros(len(q)) + upper
    trial, rounds = trial.clip(lower, upper), 0
    rows = np.flatnonzero(np.isfinite(trial))
    while len(rows):
        tried, level, active = trial[rows], q[rows], take(params, rows)
        tails, log_mass = log_tails(family, tried, active), logpdf(family, tried, active)
        reached = np.exp(tails[0]) >= level
        low, high = np.where(reached, short[rows], tried), np.where(reached, tried, enough[rows])
        is_precise = tried < 1e9  # The log mass of a larger count has lost too many digits.
        # The mass tells that the count below falls short, unless that is so close a call that rounding could decide.
        is_least = reached & is_precise & (np.exp(tails[0]) - 0.999 * np.exp(log_mass) < level * (1 - 1e-9))
        low, least = np.where(is_least, tried - 1, low), np.maximum(np.spacing(tried), 1)
        step = np.abs(np.ceil(_newton_step(log_mass, normal_score(*tails), special.ndtri(level))))
        strides_taken = max(rounds - _NEWTON_ROUNDS, 0)
        stride = least * 2.0 ** min(strides_taken * (strides_taken + 1) / 2, _LARGEST_EXPONENT)
        length = np.where(is_precise & (rounds < _NEWTON_ROUNDS), np.fmin(step, 2 * tried + 8), stride)
        # A bracket that spans orders of magnitude is halved on the log scale.
        middle = np.floor(np.where(high > 4 * (low + 4), np.sqrt(low + 2) * np.sqrt(high), (low + high) / 2))
        length = np.maximum(length, least)
        following = np.where(reached, np.maximum(high - length, middle), np.minimum(low + length, middle))
        short[rows], enough[rows], trial[rows] = low, high, following
        rows, rounds = rows[(low < following) & (following < high)], rounds + 1
    return enough


def _continuous_quantile(family: Family, q: Floats, t: Floats, spread: Floats, params: Params) -> Floats:
    """Newton's method inside a shrinking bracket, on scales where the CDF is close to a straight line."""
    support, target, stride = family.support, special.ndtri(q), spread.copy()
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
        step = _newton_step(logpdf(family, y, active), score, target[rows]) / slope
        # One more step squares a small error, unless the CDF is flat, as it is between peaks or beside a point mass.
        close = np.abs(miss) < np.where(np.abs(step) < 1e-5 * spread[rows], 1e-6, 1e-13)
        short = (np.abs(step) <= stride[rows]) & (np.abs(score) < 1e6)  # Further out, the step is all rounding.
        newton = short & (now + step >= lo) & (now + step <= hi) & (close | (np.abs(miss) < last_miss[rows] / 2))
        bracketed = np.isfinite(hi - lo)
        fallback = np.where(bracketed, (lo + hi) / 2, now - np.sign(miss) * stride[rows])
        following = np.where(newton, now + step, np.where(close, now, fallback))
        stride[rows] *= np.where(newton | bracketed, 1, 4)
        t[rows], low[rows], high[rows], last_miss[rows] = following, lo, hi, np.abs(miss)
        rows = rows[~close & (following != lo) & (following != hi) & np.isfinite(following)]
    return support.from_real(t)[0]
