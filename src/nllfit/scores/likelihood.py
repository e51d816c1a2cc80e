"""Where each observation falls in its distribution: the NLL and the quantile residual, censored or truncated too."""

from typing import Any

import numpy as np

from nllfit.families import numerics
from nllfit.families.base import Family, Params
from nllfit.families.distribution import Distribution
from nllfit.families.maths.special import log_between
from nllfit.families.observed import Observed, Range
from nllfit.families.wrappers.mean_of import log_jacobian
from nllfit.plumbing.arrays import Floats


def nll(distribution: Distribution, observed: Observed) -> Floats:
    """Each row's negative log-likelihood."""
    exact = np.full(len(observed), np.nan)
    exact[observed.exact_rows] = observed.y[observed.exact_rows]
    logs = distribution.map_rows(numerics.logpdf, exact)
    if "count" in observed.given:
        logs += log_jacobian(distribution.family, exact, observed.given["count"])
    if observed.censored:
        logs = np.where(np.isnan(exact), distribution.map_rows(_log_chance, *observed.censored), logs)
    if observed.truncated:
        with np.errstate(invalid="ignore"):
            logs -= distribution.map_rows(_log_chance, *observed.truncated)
    return -logs


def quantile_residuals(distribution: Distribution, observed: Observed, seed: int = 0) -> Floats:
    """The standard normal value that is as far out as y. They are standard normal if the distribution is right.

    A count, a point mass or a censored row spans a step of the CDF, and its place on that step is drawn at random.
    """
    # A stream of its own, or data that were simulated with the same seed would show a pattern.
    shares = np.random.default_rng(seed).spawn(1)[0].uniform(2**-53, 1, len(observed))
    return distribution.map_rows(_residual, *step(distribution.family, observed), shares, *(observed.truncated or ()))


def step(family: Family, observed: Observed) -> Range:
    """What each row saw, as lower < Y ≤ upper. The two ends are equal where y has a density."""
    y, support = observed.y, family.support
    lower, upper = y - (support.discrete | (support.closed & (y == support.lower))), y
    if support.upper in support.point_masses:
        lower = np.where(y == support.upper, np.nextafter(y, -np.inf), lower)
    if observed.censored:
        exact = np.isnan(observed.censored[0])
        return np.where(exact, lower, observed.censored[0]), np.where(exact, upper, observed.censored[1])
    return lower, upper


def _log_chance(family: Family, lower: Floats, upper: Floats, params: Params) -> Floats:
    return log_between(*(numerics.log_tails(family, end, params) for end in (lower, upper)))


def _residual(family: Family, lower: Floats, upper: Floats, share: Floats, *rest: Any) -> Floats:
    *limits, params = rest
    top = numerics.log_tails(family, upper, params)
    ends = [top if np.array_equal(lower, upper) else numerics.log_tails(family, lower, params), top]
    if limits:
        first, last = (numerics.log_tails(family, limit, params) for limit in limits)
        seen = log_between(first, last)
        ends = [(log_between(first, end) - seen, log_between(end, last) - seen) for end in ends]
    return numerics.normal_score(
        *(np.logaddexp(low + np.log1p(-share), high + np.log(share)) for low, high in zip(*ends, strict=True))
    )
