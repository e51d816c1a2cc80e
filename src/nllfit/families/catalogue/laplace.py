"""The Laplace distribution, whose fit is a median regression."""

import numpy as np

from nllfit.families.base import Convexity, Family, Parameter, Params, moments
from nllfit.families.links import IDENTITY, LOG
from nllfit.families.maths import LOG_2, Array, Numeric, kink, log, where
from nllfit.families.maths.special import Tails, from_one_tail
from nllfit.families.support import POSITIVE, REAL
from nllfit.plumbing.arrays import Floats


class Laplace(Family):
    """Median mu and mean absolute deviation sigma. The density is exp(-|y - mu| / sigma) / (2 sigma)."""

    name = "laplace"
    support = REAL
    parameters = (Parameter("mu", "location", IDENTITY, REAL), Parameter("sigma", "spread", LOG, POSITIVE))
    convexity = Convexity("rescaled", links=("identity",))
    elsewhere = "VGAM `laplace`; SciPy `laplace(mu, sigma)`"

    def log_kernel(self, y: Numeric, mu: Numeric, sigma: Numeric) -> Array:
        return -kink(y - mu, sigma) - log(sigma) - LOG_2

    def log_tails(self, y: Numeric, mu: Numeric, sigma: Numeric) -> Tails:
        z = (y - mu) / sigma
        return from_one_tail(where(z < 0, z, -z) - LOG_2, z < 0)

    def start(self, y: Floats, weights: Floats) -> Params:
        median = np.quantile(y, 0.5, weights=weights, method="inverted_cdf")
        return {"mu": median, "sigma": np.average(np.abs(y - median), weights=weights) or moments(y, weights)[1]}

    def known_information(self, mu: Array, sigma: Array) -> Params:
        return {"mu": 1 / sigma**2, "sigma": 1 / sigma**2}

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return mu

    mode = mean

    def variance(self, mu: Floats, sigma: Floats) -> Floats:
        return 2 * sigma**2

    def quantile(self, q: Floats, mu: Floats, sigma: Floats) -> Floats:
        return mu + sigma * np.where(q < 0.5, np.log(2 * q), -np.log(2 * (1 - q)))

    def crps(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        distance = np.abs(y - mu) / sigma
        return sigma * (distance + np.exp(-distance) - 0.75)

    def sample(self, rng: np.random.Generator, mu: Floats, sigma: Floats) -> Array:
        return rng.laplace(mu, sigma)
