"""Positive, right-skewed amounts and durations: the lognormal, the inverse Gaussian and the Weibull."""

import numpy as np
from scipy import special

from nllfit.families.base import Convexity, Family, Parameter, Params, moments
from nllfit.families.catalogue.normal import Normal
from nllfit.families.links import CLOGLOG, IDENTITY, LOG
from nllfit.families.maths import LOG_SQRT_2PI, Array, Numeric, exp, log, log1mexp, log_ndtr, logaddexp, minimum, sqrt
from nllfit.families.maths.special import Tails, from_smaller_tail, log_gamma_bend, log_mills_ratio
from nllfit.families.support import POSITIVE, REAL
from nllfit.plumbing.arrays import Floats

_NORMAL = Normal()


class LogNormal(Family):
    """log y is normal with mean mu and standard deviation sigma. Predictions and the likelihood are of y itself."""

    name = "lognormal"
    support = POSITIVE
    parameters = (Parameter("mu", "location", IDENTITY, REAL), Parameter("sigma", "spread", LOG, POSITIVE))
    convexity = Convexity("rescaled", links=("identity",))
    elsewhere = "gamlss `LOGNO`; SciPy `lognorm(sigma, scale=exp(mu))`"

    def log_kernel(self, y: Numeric, mu: Numeric, sigma: Numeric) -> Array:
        return _NORMAL.log_kernel(log(y), mu, sigma)

    def log_constant(self, y: Numeric) -> Array:
        return -log(y)

    def log_tails(self, y: Numeric, mu: Numeric, sigma: Numeric) -> Tails:
        return _NORMAL.log_tails(log(y), mu, sigma)

    def start(self, y: Floats, weights: Floats) -> Params:
        return _NORMAL.start(log(y), weights)

    def known_information(self, mu: Array, sigma: Array) -> Params:
        return _NORMAL.known_information(mu, sigma)

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return np.exp(mu + sigma**2 / 2)

    def variance(self, mu: Floats, sigma: Floats) -> Floats:
        return np.exp(2 * mu + sigma**2) * np.expm1(sigma**2)

    def bulk(self, mu: Floats, sigma: Floats) -> tuple[Floats, Floats]:
        return np.exp(mu), sigma * np.exp(mu)

    def mode(self, mu: Floats, sigma: Floats) -> Array:
        return np.exp(mu - sigma**2)

    def quantile(self, q: Floats, mu: Floats, sigma: Floats) -> Floats:
        return np.exp(_NORMAL.quantile(q, mu, sigma))

    def crps(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        z = (np.log(np.maximum(y, 0)) - mu) / sigma
        shares = special.ndtr(-sigma / np.sqrt(2)) - special.ndtr(z - sigma)
        return y * special.erf(z / np.sqrt(2)) + 2 * self.mean(mu, sigma) * shares


class InverseGaussian(Family):
    """Mean mu and variance sigma² mu³."""

    name = "inverse_gaussian"
    support = POSITIVE
    parameters = (Parameter("mu", "location", LOG, POSITIVE), Parameter("sigma", "spread", LOG, POSITIVE))
    elsewhere = "gamlss `IG`; SciPy `invgauss(mu * sigma**2, scale=1 / sigma**2)`"

    def log_kernel(self, y: Numeric, mu: Numeric, sigma: Numeric) -> Array:
        return -(((y / mu - 1) / sigma) ** 2) / (2 * y) - log(sigma)

    def log_constant(self, y: Numeric) -> Array:
        return -1.5 * log(y) - LOG_SQRT_2PI

    def log_tails(self, y: Numeric, mu: Numeric, sigma: Numeric) -> Tails:
        # The CDF is Φ(z) + exp(2 / (sigma² mu)) Φ(-mirror). By Mills' ratio, the second term never overflows.
        z, mirror = (y / mu - 1) / (sigma * sqrt(y)), (y / mu + 1) / (sigma * sqrt(y))
        logcdf = logaddexp(log_ndtr(z), log_mills_ratio(mirror) - z**2 / 2 - LOG_SQRT_2PI)
        logsf = log_ndtr(-z) + log1mexp(minimum(log_mills_ratio(mirror) - log_mills_ratio(z), -1e-17))
        return from_smaller_tail(logcdf, logsf)

    def start(self, y: Floats, weights: Floats) -> Params:
        mean = moments(y, weights)[0]
        return {"mu": mean, "sigma": np.sqrt(np.average((y / mean - 1) ** 2 / y, weights=weights) + 1e-12 / mean)}

    def known_information(self, mu: Array, sigma: Array) -> Params:
        return {"mu": 1 / self.variance(mu, sigma), "sigma": 2 / sigma**2}

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return mu

    def variance(self, mu: Floats, sigma: Floats) -> Floats:
        return sigma**2 * mu**3

    def mode(self, mu: Floats, sigma: Floats) -> Array:
        return mu * np.exp(-np.arcsinh(1.5 * mu * sigma**2))

    def sample(self, rng: np.random.Generator, mu: Floats, sigma: Floats) -> Array:
        # The two values with the same |z| are mu × ratio and mu / ratio (Michael, Schucany and Haas, 1976).
        ratio = np.exp(2 * np.arcsinh(rng.normal(0, sigma * np.sqrt(mu) / 2)))
        return np.where(rng.random(len(mu)) * (1 + ratio) < 1, mu * ratio, mu / ratio)

    def total_of(self, count: Numeric, mu: Numeric, sigma: Numeric) -> Params:
        return {"mu": count * mu, "sigma": sigma / count}


class Weibull(Family):
    """P(Y > y) = exp(-(y / scale)^shape). The hazard rises with y if shape is above 1."""

    name = "weibull"
    support = POSITIVE
    parameters = (Parameter("scale", "location", LOG, POSITIVE), Parameter("shape", "spread", LOG, POSITIVE))
    elsewhere = "gamlss `WEI`, `survreg`; SciPy `weibull_min(shape, scale=scale)`"

    def log_kernel(self, y: Numeric, scale: Numeric, shape: Numeric) -> Array:
        z = shape * (log(y) - log(scale))
        return log(shape) + z - exp(z)

    def log_constant(self, y: Numeric) -> Array:
        return -log(y)

    def log_tails(self, y: Numeric, scale: Numeric, shape: Numeric) -> Tails:
        z = shape * (log(y) - log(scale))
        return CLOGLOG.log(z), CLOGLOG.log1m(z)

    def start(self, y: Floats, weights: Floats) -> Params:
        centre, spread = moments(log(y), weights)
        # A large shape would make the likelihood of the largest value overflow.
        shape = 1 / max(spread * np.sqrt(6) / np.pi, (log(y.max()) - centre) / 8)
        return {"scale": np.exp(centre + np.euler_gamma / shape), "shape": shape}

    def known_information(self, scale: Array, shape: Array) -> Params:
        return {"scale": (shape / scale) ** 2, "shape": (np.pi**2 / 6 + (1 - np.euler_gamma) ** 2) / shape**2}

    def mean(self, scale: Floats, shape: Floats) -> Floats:
        return scale * special.gamma(1 + 1 / shape)

    def variance(self, scale: Floats, shape: Floats) -> Floats:
        bend = 4 * log_gamma_bend(-2 / shape) - 2 * log_gamma_bend(-1 / shape)
        return self.mean(scale, shape) ** 2 * np.expm1(bend / shape**2)

    def bulk(self, scale: Floats, shape: Floats) -> tuple[Floats, Floats]:
        return scale, scale / shape

    def mode(self, scale: Floats, shape: Floats) -> Array:
        return scale * np.maximum(1 - 1 / shape, 0) ** (1 / shape)

    def quantile(self, q: Floats, scale: Floats, shape: Floats) -> Floats:
        return scale * (-np.log1p(-q)) ** (1 / shape)

    def crps(self, y: Floats, scale: Floats, shape: Floats) -> Floats:
        hazard = (np.maximum(y, 0) / scale) ** shape
        shares = 2 ** (-1 / shape) - 2 * special.gammainc(1 + 1 / shape, hazard)
        return y * (1 - 2 * np.exp(-hazard)) + self.mean(scale, shape) * shares
