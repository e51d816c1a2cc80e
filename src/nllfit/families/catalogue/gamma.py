"""The gamma distribution."""

import numpy as np
from scipy import special

from nllfit.families.base import Convexity, Family, Parameter, Params, moments
from nllfit.families.links import LOG
from nllfit.families.maths import Array, Numeric, log
from nllfit.families.maths.special import Tails, gamma_tails, log_gamma_kernel, log_rising, trigamma_excess
from nllfit.families.support import POSITIVE
from nllfit.plumbing.arrays import Floats


class Gamma(Family):
    """Mean mu and coefficient of variation sigma, so the variance is sigma² mu²."""

    name = "gamma"
    support = POSITIVE
    parameters = (Parameter("mu", "location", LOG, POSITIVE), Parameter("sigma", "spread", LOG, POSITIVE))
    convexity = Convexity("in turn", links=("log",))
    elsewhere = "gamlss `GA`; SciPy `gamma(1 / sigma**2, scale=mu * sigma**2)`"

    def log_kernel(self, y: Numeric, mu: Numeric, sigma: Numeric) -> Array:
        return log_gamma_kernel(1 / sigma**2, log(y) - log(mu))

    def log_constant(self, y: Numeric) -> Array:
        return -log(y)

    def log_tails(self, y: Numeric, mu: Numeric, sigma: Numeric) -> Tails:
        return gamma_tails(1 / sigma**2, log(y) - log(mu) - 2 * log(sigma))

    def start(self, y: Floats, weights: Floats) -> Params:
        mean, spread = moments(y, weights)
        return {"mu": mean, "sigma": min(spread / mean, 2.0)}

    def known_information(self, mu: Array, sigma: Array) -> Params:
        return {"mu": 1 / self.variance(mu, sigma), "sigma": 4 * trigamma_excess(1 / sigma**2) / sigma**6}

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return mu

    def variance(self, mu: Floats, sigma: Floats) -> Floats:
        return (sigma * mu) ** 2

    def mode(self, mu: Floats, sigma: Floats) -> Array:
        return mu * np.maximum(1 - sigma**2, 0)

    def quantile(self, q: Floats, mu: Floats, sigma: Floats) -> Floats:
        return special.gammaincinv(1 / sigma**2, q) * mu * sigma**2

    def crps(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        shape, ratio = 1 / sigma**2, np.maximum(y, 0) / mu
        below = special.gammainc(shape, shape * ratio)
        density_term = 2 * sigma**2 * np.exp(log_gamma_kernel(shape, np.log(ratio)))
        return (y - mu) * (2 * below - 1) + mu * (
            density_term - sigma * np.exp(log_rising(shape, 0.5)) / np.sqrt(np.pi)
        )

    def sample(self, rng: np.random.Generator, mu: Floats, sigma: Floats) -> Array:
        return rng.gamma(1 / sigma**2, mu * sigma**2)

    def total_of(self, count: Numeric, mu: Numeric, sigma: Numeric) -> Params:
        return {"mu": count * mu, "sigma": sigma / count**0.5}
