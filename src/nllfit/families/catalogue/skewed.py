"""Families with a parameter for skewness and another for the tails: Box-Cox t and sinh-arcsinh."""

from collections.abc import Callable

import numpy as np
from scipy import special

from nllfit.families.base import Family, Parameter, Params, quartiles
from nllfit.families.catalogue.normal import Normal, StudentT
from nllfit.families.links import IDENTITY, LATENT, LOG
from nllfit.families.maths import (
    LOG_2,
    LOG_SQRT_2PI,
    Array,
    absolute,
    arcsinh,
    exp,
    log,
    log1mexp,
    log1p,
    log_ndtr,
    logaddexp,
    minimum,
    sinh,
    where,
)
from nllfit.families.maths.special import Tails, beta_tails, expm1_ratio, from_smaller_tail, log1p_ratio, t_quantile
from nllfit.families.support import POSITIVE, REAL

_T = StudentT()


def _by_quadrature(node: Callable[[Array], tuple[Array, Array]], grid: Array, *params: Array) -> tuple[Array, Array]:
    """The mean and variance of some values. `node` gives them, and the logs of their weights, up to a constant."""
    rows, sums = np.broadcast(*params), 0.0
    for points in np.array_split(grid, min(1 + len(grid) * rows.size // 100_000, len(grid) // 8)):
        value, log_weight = node(points.reshape(-1, *[1] * rows.ndim))
        root = np.exp(log_weight / 2)
        scaled = np.where(root > 0, value * root, 0.0)
        sums = sums + np.array([part.sum(axis=0) for part in np.broadcast_arrays(root**2, scaled * root, scaled**2)])
    total, first, second = np.asarray(sums)
    return first / total, second / total - (first / total) ** 2


class BoxCoxT(Family):
    """((y / mu)^nu - 1) / (nu sigma) is Student's t on tau degrees of freedom, cut off where y would be negative.

    This is the family of growth charts: mu is about the median, and sigma about the coefficient of variation.
    """

    name = "bct"
    support = POSITIVE
    parameters = (
        Parameter("mu", "location", LOG, POSITIVE),
        Parameter("sigma", "spread", LOG, POSITIVE),
        Parameter("nu", "shape", IDENTITY, REAL),
        Parameter("tau", "shape", LOG, POSITIVE),
    )
    has_local_optima = True
    elsewhere = "gamlss `BCTo`"

    def _log_uncut(self, log_ratio: Array, sigma: Array, nu: Array, tau: Array) -> Array:
        """The log density of log(y / mu), before the cut is made up for."""
        return nu * log_ratio + _T.log_kernel(log_ratio * expm1_ratio(nu * log_ratio), 0.0, sigma, tau)

    def _log_cut(self, sigma: Array, nu: Array, tau: Array) -> Array:
        """log of the t's mass beyond 1 / (sigma |nu|)."""
        is_cut = absolute(nu) > 1e-100
        logit = log(tau) + 2 * (log(sigma) + log(absolute(where(is_cut, nu, 1.0))))
        return where(is_cut, beta_tails(tau / 2, 0.5, logit)[0] - LOG_2, -np.inf)

    def log_kernel(self, y: Array, mu: Array, sigma: Array, nu: Array, tau: Array) -> Array:
        return self._log_uncut(log(y) - log(mu), sigma, nu, tau) - log1p(-exp(self._log_cut(sigma, nu, tau)))

    def log_constant(self, y: Array) -> Array:
        return -log(y)

    def log_tails(self, y: Array, mu: Array, sigma: Array, nu: Array, tau: Array) -> Tails:
        # With z turned round where nu is negative, the cut always lies on its left.
        log_ratio, log_cut = log(y) - log(mu), self._log_cut(sigma, nu, tau)
        z = where(nu < 0, -log_ratio, log_ratio) * expm1_ratio(nu * log_ratio) / sigma
        left, right = _T.log_tails(z, 0.0, 1.0, tau)
        # Right beside the cut, the difference of two tails is lost to rounding, but the midpoint rule is exact.
        beside = log_cut - left > -1e-4
        log_gap = where(beside, nu * log_ratio - log(sigma) - log(absolute(where(beside, nu, 1.0))), 0.0)
        sliver = log_gap + _T.log_kernel(z - exp(log_gap) / 2, 0.0, 1.0, tau)
        left = where(beside, sliver, left + log1mexp(minimum(log_cut - left, -1e-5)))
        left, right = from_smaller_tail(left - log1p(-exp(log_cut)), right - log1p(-exp(log_cut)))
        return where(nu < 0, right, left), where(nu < 0, left, right)

    def start(self, y: Array, weights: Array) -> Params:
        median, spread = quartiles(log(y), weights)
        return {"mu": np.exp(median), "sigma": spread / 1.4, "nu": 0.1 / max(spread, 1), "tau": 10.0}

    def _relative_moments(self, sigma: Array, nu: Array, tau: Array) -> tuple[Array, Array]:
        """The mean and variance of y / mu - 1. The kth moment exists if nu > k / tau or nu < -k."""
        unit = sigma / (1 + sigma * np.abs(nu))

        def node(u: Array) -> tuple[Array, Array]:
            log_ratio = unit * np.sinh(u)
            return np.expm1(np.minimum(log_ratio, 700)), self._log_uncut(log_ratio, sigma, nu, tau) + np.log(np.cosh(u))

        mean, variance = _by_quadrature(node, np.linspace(-12, 12, 241), sigma, nu, tau)
        return np.where((nu * tau > 1) | (nu < -1), mean, np.inf), np.where(
            (nu * tau > 2) | (nu < -2), variance, np.inf
        )

    def mean(self, mu: Array, sigma: Array, nu: Array, tau: Array) -> Array:
        return mu * (1 + self._relative_moments(sigma, nu, tau)[0])

    def variance(self, mu: Array, sigma: Array, nu: Array, tau: Array) -> Array:
        return mu**2 * self._relative_moments(sigma, nu, tau)[1]

    def bulk(self, mu: Array, sigma: Array, nu: Array, tau: Array) -> tuple[Array, Array]:
        return mu, mu * sigma

    def quantile(self, q: Array, mu: Array, sigma: Array, nu: Array, tau: Array) -> Array:
        cut = np.exp(self._log_cut(sigma, nu, tau))
        left, right = np.where(nu < 0, 1 - q, q) * (1 - cut), np.where(nu < 0, q, 1 - q) * (1 - cut)
        z = t_quantile(np.minimum(cut + left, right), tau) * np.where((cut + left < right) == (nu < 0), -1, 1)
        y = mu * np.exp(sigma * z * log1p_ratio(nu * sigma * z))
        # Right beside the cut the density of z is flat, and z itself has no digits left to tell how near it is.
        edge = 1 / (sigma * np.abs(nu))
        powered = left / (edge * np.exp(_T.log_kernel(edge, 0.0, 1.0, tau)))
        return np.where(left < 1e-8 * cut, mu * powered ** (1 / nu), y)


class SinhArcsinh(Family):
    """sinh(tau asinh((y - mu) / sigma) - nu) is standard normal. nu > 0 skews right, and tau < 1 thickens the tails."""

    name = "sinh_arcsinh"
    support = REAL
    parameters = (
        Parameter("mu", "location", IDENTITY, REAL),
        Parameter("sigma", "spread", LOG, POSITIVE),
        # Past these ranges the shape all but stops changing, while mu and sigma run away to make up for it.
        Parameter("nu", "shape", LATENT, REAL, fitted_range=(-4.0, 4.0)),
        Parameter("tau", "shape", LOG, POSITIVE, fitted_range=(0.01, 12.0)),
    )
    has_local_optima = True
    special_cases = (Normal,)
    elsewhere = "gamlss `SHASHo`"

    def log_kernel(self, y: Array, mu: Array, sigma: Array, nu: Array, tau: Array) -> Array:
        z = (y - mu) / sigma
        angle = tau * arcsinh(z) - nu
        log_slope = log(tau) - log(sigma) + logaddexp(angle, -angle) - LOG_2 - log1p(z**2) / 2
        return log_slope - sinh(angle) ** 2 / 2 - LOG_SQRT_2PI

    def log_tails(self, y: Array, mu: Array, sigma: Array, nu: Array, tau: Array) -> Tails:
        normal = sinh(tau * arcsinh((y - mu) / sigma) - nu)
        return log_ndtr(normal), log_ndtr(-normal)

    def start(self, y: Array, weights: Array) -> Params:
        median, spread = quartiles(y, weights)
        tau = min(2.3 / np.arcsinh(np.abs(y - median).max() * 1.35 / spread + 1), 1.0)  # No value beyond 5 sd.
        return {"mu": median, "sigma": spread / (2 * np.sinh(0.63 / tau)), "nu": 0.0, "tau": tau}

    def _standard_moments(self, nu: Array, tau: Array) -> tuple[Array, Array]:
        def node(angle: Array) -> tuple[Array, Array]:
            return np.sinh((angle + nu) / tau), np.log(np.cosh(angle)) - np.sinh(angle) ** 2 / 2

        return _by_quadrature(node, np.linspace(-4, 4, 81), nu, tau)

    def mean(self, mu: Array, sigma: Array, nu: Array, tau: Array) -> Array:
        return mu + sigma * self._standard_moments(nu, tau)[0]

    def variance(self, mu: Array, sigma: Array, nu: Array, tau: Array) -> Array:
        return sigma**2 * self._standard_moments(nu, tau)[1]

    def bulk(self, mu: Array, sigma: Array, nu: Array, tau: Array) -> tuple[Array, Array]:
        return mu + sigma * np.sinh(nu / tau), sigma * np.cosh(nu / tau) / tau

    def quantile(self, q: Array, mu: Array, sigma: Array, nu: Array, tau: Array) -> Array:
        return mu + sigma * np.sinh((np.arcsinh(special.ndtri(q)) + nu) / tau)
