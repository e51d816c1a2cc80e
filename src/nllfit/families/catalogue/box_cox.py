"""The families of centile charts, in which a power of y is normal, Student's t or power exponential."""

from typing import Any

import numpy as np
from scipy import special

from nllfit.families.base import Family, Parameter, Params, moments, quartiles
from nllfit.families.catalogue.lifetimes import LogNormal
from nllfit.families.catalogue.normal import Normal, StudentT
from nllfit.families.links import IDENTITY, LOG
from nllfit.families.maths import LOG_2, Array, Numeric, absolute, exp, gammaln, log, log1mexp, log1p, minimum, where
from nllfit.families.maths.special import (
    Tails,
    beta_tails,
    expm1_ratio,
    from_one_tail,
    from_smaller_tail,
    gamma_tails,
    log1p_ratio,
    t_quantile,
)
from nllfit.families.numerics.quadrature import mean_and_variance
from nllfit.families.support import POSITIVE, REAL
from nllfit.plumbing.arrays import Floats

_NORMAL, _T = Normal(), StudentT()
_LOCATION_SPREAD_SKEW = (
    Parameter("mu", "location", LOG, POSITIVE),
    Parameter("sigma", "spread", LOG, POSITIVE),
    Parameter("nu", "shape", IDENTITY, REAL),
)
_NEAREST_UNCUT = 1e-6
"""Below this sigma |nu|, the cut is so many standard deviations away that a light tail has nothing there."""
_LOG_UNSEEN = -90.0
"""A log probability so small that what lies there is left out of a moment, even if it would make that infinite."""


class _BoxCox(Family):
    """z = ((y / mu)^nu - 1) / (nu sigma) has a symmetric distribution, cut off where y would be negative.

    A subclass gives that distribution, whose own parameters are `tail`. Rigby and Stasinopoulos (2004, 2006).
    """

    support = POSITIVE
    has_local_optima = True

    def _log_density(self, z: Numeric, *args: Any, **tail: Any) -> Array:
        raise NotImplementedError

    def _log_tails(self, z: Numeric, *args: Any, **tail: Any) -> Tails:
        raise NotImplementedError

    def _quantile(self, q: Floats, *args: Any, **tail: Any) -> Floats:
        """For q up to ½."""
        raise NotImplementedError

    def _log_uncut(self, log_ratio: Numeric, sigma: Numeric, nu: Numeric, **tail: Numeric) -> Array:
        """The log density of log(y / mu), before the cut is made up for."""
        z = log_ratio * expm1_ratio(nu * log_ratio) / sigma
        return nu * log_ratio - log(sigma) + self._log_density(z, **tail)

    def _log_cut(self, sigma: Numeric, nu: Numeric, *args: Any, **tail: Any) -> Array:
        """log of z's mass beyond 1 / (sigma |nu|)."""
        is_cut = sigma * absolute(nu) > _NEAREST_UNCUT
        return where(is_cut, self._log_tails(-1 / where(is_cut, sigma * absolute(nu), 1.0), **tail)[0], -np.inf)

    def log_kernel(self, y: Numeric, mu: Numeric, **rest: Numeric) -> Array:
        return self._log_uncut(log(y) - log(mu), **rest) - log1p(-exp(self._log_cut(**rest)))

    def log_constant(self, y: Numeric) -> Array:
        return -log(y)

    def log_tails(self, y: Numeric, mu: Numeric, sigma: Numeric, nu: Numeric, **tail: Numeric) -> Tails:
        # With z turned round where nu is negative, the cut always lies on its left.
        log_ratio, log_cut = log(y) - log(mu), self._log_cut(sigma, nu, **tail)
        z = where(nu < 0, -log_ratio, log_ratio) * expm1_ratio(nu * log_ratio) / sigma
        left, right = self._log_tails(z, **tail)
        # Right beside the cut, the difference of two tails is lost to rounding, but the midpoint rule is exact.
        beside = log_cut - left > -1e-4
        log_gap = where(beside, nu * log_ratio - log(sigma) - log(absolute(where(beside, nu, 1.0))), 0.0)
        sliver = log_gap + self._log_density(z - exp(log_gap) / 2, **tail)
        left = where(beside, sliver, left + log1mexp(minimum(log_cut - left, -1e-5)))
        left, right = from_smaller_tail(left - log1p(-exp(log_cut)), right - log1p(-exp(log_cut)))
        return where(nu < 0, right, left), where(nu < 0, left, right)

    def start(self, y: Floats, weights: Floats) -> Params:
        centre, spread = moments(log(y), weights)
        return {"mu": np.exp(centre), "sigma": spread, "nu": 0.1 / max(spread, 1)}

    def _relative_moments(self, sigma: Floats, nu: Floats, *args: Any, **tail: Any) -> tuple[Floats, Floats]:
        """The mean and variance of y / mu - 1. If the cut is within sight, the kth moment needs nu > 0 or nu < -k."""
        unit, is_unseen = sigma / (1 + sigma * np.abs(nu)), self._log_cut(sigma, nu, **tail) < _LOG_UNSEEN

        def node(u: Floats) -> tuple[Floats, Floats]:
            pinched = u - np.tanh(u)  # The nodes crowd around mu, where the density may have a corner.
            log_ratio = unit * np.sinh(pinched)
            log_weight = self._log_uncut(log_ratio, sigma, nu, **tail) + np.log(np.cosh(pinched) * np.tanh(u) ** 2)
            is_left_out = is_unseen & (log_weight + np.log(unit) < _LOG_UNSEEN)
            return np.expm1(np.minimum(log_ratio, 700)), np.where(is_left_out, -np.inf, log_weight)

        mean, variance = mean_and_variance(node, np.linspace(-13, 13, 400), sigma, nu, *tail.values())
        has_all = is_unseen | (nu > 0)
        return np.where(has_all | (nu < -1), mean, np.inf), np.where(has_all | (nu < -2), variance, np.inf)

    def mean(self, mu: Floats, **rest: Floats) -> Floats:
        return mu * (1 + self._relative_moments(**rest)[0])

    def variance(self, mu: Floats, **rest: Floats) -> Floats:
        return mu**2 * self._relative_moments(**rest)[1]

    def bulk(self, mu: Floats, sigma: Floats, **rest: Floats) -> tuple[Floats, Floats]:
        return mu, mu * sigma

    def quantile(self, q: Floats, mu: Floats, sigma: Floats, nu: Floats, **tail: Floats) -> Floats:
        cut = np.exp(self._log_cut(sigma, nu, **tail))
        left, right = np.where(nu < 0, 1 - q, q) * (1 - cut), np.where(nu < 0, q, 1 - q) * (1 - cut)
        z = self._quantile(np.minimum(cut + left, right), **tail) * np.where((cut + left < right) == (nu < 0), -1, 1)
        y = mu * np.exp(sigma * z * log1p_ratio(nu * sigma * z))
        # Right beside the cut the density of z is flat, and z itself has no digits left to tell how near it is.
        edge = 1 / (sigma * np.abs(nu))
        powered = left / (edge * np.exp(self._log_density(edge, **tail)))
        return np.where(left < 1e-8 * cut, mu * powered ** (1 / nu), y)


class BoxCoxNormal(_BoxCox):
    """((y / mu)^nu - 1) / (nu sigma) is standard normal, cut off where y would be negative: the LMS of growth charts.

    L is nu, M is mu and S is sigma (Cole and Green, 1992).
    """

    name = "bccg"
    parameters = _LOCATION_SPREAD_SKEW
    special_cases = (LogNormal,)
    elsewhere = "gamlss `BCCGo`"

    def _log_density(self, z: Numeric) -> Array:
        return _NORMAL.log_kernel(z, 0.0, 1.0)

    def _log_tails(self, z: Numeric) -> Tails:
        return _NORMAL.log_tails(z, 0.0, 1.0)

    def _quantile(self, q: Floats) -> Floats:
        return special.ndtri(q)


class BoxCoxPowerExponential(_BoxCox):
    """As `bccg`, with a density that falls like exp(-|z|^tau). Its tails are heavier than the normal's if tau < 2."""

    name = "bcpe"
    # At tau = 1 the density has a corner, and below it a spike at every row. Far above, it is a box with sheer sides.
    parameters = (
        *_LOCATION_SPREAD_SKEW,
        Parameter("tau", "shape", LOG, POSITIVE, fitted_range=(1.1, 12.0), usual_sd=0.4),
    )
    special_cases = (BoxCoxNormal, LogNormal)
    elsewhere = "gamlss `BCPEo`"

    def _log_scale(self, tau: Numeric) -> Array:
        """That of z, which gives it a variance of 1."""
        return (gammaln(1 / tau) - gammaln(3 / tau)) / 2

    def _log_peak(self, tau: Numeric) -> Array:
        return -self._log_scale(tau) - gammaln(1 + 1 / tau) - LOG_2

    def _log_exponent(self, z: Numeric, tau: Numeric) -> Array:
        """log |z / scale|^tau. At z = 0, where it has no derivative, the next float or so stands in."""
        return tau * (log(where(z == 0, 1e-16, absolute(z))) - self._log_scale(tau))

    def _log_density(self, z: Numeric, tau: Numeric) -> Array:
        return self._log_peak(tau) - exp(self._log_exponent(z, tau))

    def _log_tails(self, z: Numeric, tau: Numeric) -> Tails:
        central = absolute(z) < 1e-8  # There the CDF is a straight line, and its derivatives through log |z| cancel.
        outer = gamma_tails(1 / tau, self._log_exponent(where(central, 1.0, z), tau))[1]
        line = log1p(2 * where(central, z, 0.0) * exp(self._log_peak(tau)))
        return from_one_tail(where(central, line, outer) - LOG_2, central | (z < 0))

    def _quantile(self, q: Floats, tau: Floats) -> Floats:
        return -np.exp(self._log_scale(tau)) * special.gammainccinv(1 / tau, np.minimum(2 * q, 1)) ** (1 / tau)

    def start(self, y: Floats, weights: Floats) -> Params:
        return super().start(y, weights) | {"tau": 2.0}


class BoxCoxT(_BoxCox):
    """((y / mu)^nu - 1) / (nu sigma) is Student's t on tau degrees of freedom, cut off where y would be negative.

    This is the family of growth charts: mu is about the median, and sigma about the coefficient of variation.
    """

    name = "bct"
    parameters = (*_LOCATION_SPREAD_SKEW, Parameter("tau", "shape", LOG, POSITIVE))
    limiting_cases = (BoxCoxNormal,)
    elsewhere = "gamlss `BCTo`"

    def _log_density(self, z: Numeric, tau: Numeric) -> Array:
        return _T.log_kernel(z, 0.0, 1.0, tau)

    def _log_tails(self, z: Numeric, tau: Numeric) -> Tails:
        return _T.log_tails(z, 0.0, 1.0, tau)

    def _quantile(self, q: Floats, tau: Floats) -> Floats:
        return t_quantile(q, tau)

    def _log_cut(self, sigma: Numeric, nu: Numeric, tau: Numeric) -> Array:
        """A heavy tail has mass at any distance."""
        is_cut = absolute(nu) > 1e-100
        logit = log(tau) + 2 * (log(sigma) + log(absolute(where(is_cut, nu, 1.0))))
        return where(is_cut, beta_tails(tau / 2, 0.5, logit)[0] - LOG_2, -np.inf)

    def start(self, y: Floats, weights: Floats) -> Params:
        median, spread = quartiles(log(y), weights)
        return {"mu": np.exp(median), "sigma": spread / 1.4, "nu": 0.1 / max(spread, 1), "tau": 10.0}

    def _relative_moments(self, sigma: Floats, nu: Floats, tau: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of y / mu - 1. The kth moment exists if nu > k / tau or nu < -k."""
        unit = sigma / (1 + sigma * np.abs(nu))

        def node(u: Floats) -> tuple[Floats, Floats]:
            log_ratio = unit * np.sinh(u)
            return np.expm1(np.minimum(log_ratio, 700)), self._log_uncut(log_ratio, sigma, nu, tau=tau) + np.log(
                np.cosh(u)
            )

        mean, variance = mean_and_variance(node, np.linspace(-12, 12, 241), sigma, nu, tau)
        return np.where((nu * tau > 1) | (nu < -1), mean, np.inf), np.where(
            (nu * tau > 2) | (nu < -2), variance, np.inf
        )
