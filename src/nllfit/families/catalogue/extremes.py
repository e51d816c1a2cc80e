"""Extremes: the largest value of each period, and the values above a high threshold."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from nllfit.errors import InputError
from nllfit.families.base import Family, Parameter, Params, quartiles
from nllfit.families.links import CLOGLOG, IDENTITY, LOG
from nllfit.families.maths import Array, Numeric, exp, log, log1mexp, where
from nllfit.families.maths.special import Tails, expm1_ratio, log1p_ratio, log_gamma_bend
from nllfit.families.support import POSITIVE, REAL, Support
from nllfit.plumbing.arrays import Floats

# Below -1 the likelihood is infinite at the largest value (Smith, Biometrika 1985), and a very heavy tail does the same
# at the least.
_XI = Parameter("xi", "shape", IDENTITY, REAL, fitted_range=(-1.0, 4.0), usual_sd=0.2)


def _reduced(z: Numeric, xi: Numeric) -> tuple[Array, Array]:
    """log(1 + xi z) / xi, which is z at xi = 0, and whether z is inside the support."""
    inside = xi * z > -1
    return z * log1p_ratio(where(inside, xi * z, 0.0)), inside


def _expanded(t: Numeric, xi: Numeric) -> Array:
    """The z whose reduced value is t."""
    return t * expm1_ratio(xi * t)


class GeneralizedExtremeValue(Family):
    """P(Y ≤ y) = exp(-(1 + xi (y - mu) / sigma)^(-1 / xi)). The upper tail is heavy if xi > 0, and ends if xi < 0."""

    name = "gev"
    support = REAL
    parameters = (
        Parameter("mu", "location", IDENTITY, REAL),
        Parameter("sigma", "spread", LOG, POSITIVE),
        _XI,
    )
    has_local_optima = is_of_extremes = True
    elsewhere = "evd `gev`; SciPy `genextreme(-xi, mu, sigma)`"

    def log_kernel(self, y: Numeric, mu: Numeric, sigma: Numeric, xi: Numeric) -> Array:
        t, inside = _reduced((y - mu) / sigma, xi)
        t = where(inside, t, 0.0)
        return where(inside, -log(sigma) - (1 + xi) * t - exp(-t), -np.inf)

    def log_tails(self, y: Numeric, mu: Numeric, sigma: Numeric, xi: Numeric) -> Tails:
        t, inside = _reduced((y - mu) / sigma, xi)
        t = where(inside, t, 0.0)
        logcdf, logsf = where(xi > 0, -np.inf, 0.0), where(xi > 0, 0.0, -np.inf)
        return where(inside, CLOGLOG.log1m(-t), logcdf), where(inside, CLOGLOG.log(-t), logsf)

    def limits(self, mu: Floats, sigma: Floats, xi: Floats) -> tuple[Array, Array]:
        return np.where(xi > 0, mu - sigma / xi, -np.inf), np.where(xi < 0, mu - sigma / xi, np.inf)

    def start(self, y: Floats, weights: Floats) -> Params:
        # At xi = 0 every value is possible, but the lower tail falls so fast that sigma must reach the least one.
        median, spread = quartiles(y, weights)
        sigma = max(spread / 1.57, (median - y.min()) / 4)
        return {"mu": median - 0.37 * sigma, "sigma": sigma, "xi": 0.0}

    def mean(self, mu: Floats, sigma: Floats, xi: Floats) -> Floats:
        return np.where(xi < 1, mu + sigma * _expanded(np.euler_gamma + xi * log_gamma_bend(xi), xi), np.inf)

    def variance(self, mu: Floats, sigma: Floats, xi: Floats) -> Floats:
        bend = 4 * log_gamma_bend(2 * xi) - 2 * log_gamma_bend(xi)
        return np.where(xi < 0.5, (sigma * special.gamma(1 - xi)) ** 2 * _expanded(bend, xi**2), np.inf)

    def bulk(self, mu: Floats, sigma: Floats, xi: Floats) -> tuple[Floats, Floats]:
        return mu, sigma

    def mode(self, mu: Floats, sigma: Floats, xi: Floats) -> Array:
        return mu + sigma * np.where(xi > -1, _expanded(-np.log1p(xi), xi), -1 / xi)

    def quantile(self, q: Floats, mu: Floats, sigma: Floats, xi: Floats) -> Floats:
        return mu + sigma * _expanded(-np.log(-np.log(q)), xi)


class GeneralizedPareto(Family):
    """P(Y > y) = (1 + xi (y - threshold) / sigma)^(-1 / xi), for values above `threshold`, which is 0 unless given."""

    name = "generalized_pareto"
    threshold: float
    parameters = (Parameter("sigma", "location", LOG, POSITIVE), _XI)
    has_local_optima = is_of_extremes = True
    elsewhere = "evd `gpd`; SciPy `genpareto(xi, threshold, sigma)`"

    def __init__(self, threshold: float = 0, **links: str) -> None:
        super().__init__(**links)
        if not isinstance(threshold, Real) or not np.isfinite(threshold):
            raise InputError(f"The threshold must be a number, not {threshold!r}.")
        self.threshold = float(threshold)
        self.support = Support(f"above {self.threshold:.15g}", self.threshold)

    def options(self) -> dict[str, Any]:
        return {"threshold": self.threshold} if self.threshold else {}

    def log_kernel(self, y: Numeric, sigma: Numeric, xi: Numeric) -> Array:
        t, inside = _reduced((y - self.threshold) / sigma, xi)
        return where(inside, -log(sigma) - (1 + xi) * t, -np.inf)

    def log_tails(self, y: Numeric, sigma: Numeric, xi: Numeric) -> Tails:
        t, inside = _reduced((y - self.threshold) / sigma, xi)
        return where(inside, log1mexp(-t), 0.0), where(inside, -t, -np.inf)

    def limits(self, sigma: Floats, xi: Floats) -> tuple[Array, Array]:
        return self.threshold, np.where(xi < 0, self.threshold - sigma / xi, np.inf)

    def start(self, y: Floats, weights: Floats) -> Params:
        return {"sigma": quartiles(y - self.threshold, weights)[0] / 0.72, "xi": 0.1}

    def mean(self, sigma: Floats, xi: Floats) -> Floats:
        return np.where(xi < 1, self.threshold + sigma / (1 - xi), np.inf)

    def variance(self, sigma: Floats, xi: Floats) -> Floats:
        return np.where(xi < 0.5, (sigma / (1 - xi)) ** 2 / (1 - 2 * xi), np.inf)

    def bulk(self, sigma: Floats, xi: Floats) -> tuple[Floats, Floats]:
        return self.quantile(np.array(0.5), sigma, xi), sigma

    def mode(self, sigma: Floats, xi: Floats) -> Array:
        return self.threshold + np.where(xi < -1, -sigma / xi, 0.0)

    def quantile(self, q: Floats, sigma: Floats, xi: Floats) -> Floats:
        return self.threshold + sigma * _expanded(-np.log1p(-q), xi)

    def crps(self, y: Floats, sigma: Floats, xi: Floats) -> Floats:
        t, inside = _reduced(np.maximum(y - self.threshold, 0) / sigma, xi)
        capped_mean = np.where(inside, _expanded(t, xi - 1), 1 / (1 - xi))
        return np.where(xi < 2, np.abs(y - self.threshold) + sigma * (1 / (2 - xi) - 2 * capped_mean), np.inf)
