"""Counts with no upper limit: the Poisson and the negative binomial."""

import numpy as np

from nllfit.families.base import Convexity, Family, Parameter, Params, moments
from nllfit.families.links import LOG
from nllfit.families.maths import Array, Numeric, gammaln, log, log1p, times, where
from nllfit.families.maths.special import Tails, count_beta_tails, gamma_tails, log_rising
from nllfit.families.numerics.scatter import count_crps
from nllfit.families.support import COUNT, NON_NEGATIVE, POSITIVE
from nllfit.plumbing.arrays import Floats


class Poisson(Family):
    """Mean and variance mu."""

    name = "poisson"
    support = COUNT
    parameters = (Parameter("mu", "location", LOG, NON_NEGATIVE),)
    convexity = Convexity("outright", links=("log", "identity"))
    has_tails_between_counts = True
    elsewhere = "gamlss `PO`; SciPy `poisson(mu)`"

    def log_kernel(self, y: Numeric, mu: Numeric) -> Array:
        return times(y, log(mu)) - mu

    def log_constant(self, y: Numeric) -> Array:
        return -gammaln(y + 1)

    def log_tails(self, y: Numeric, mu: Numeric) -> Tails:
        more, at_most = gamma_tails(y + 1, log(mu))
        return at_most, more

    def start(self, y: Floats, weights: Floats) -> Params:
        return {"mu": moments(y, weights)[0] or 0.1}

    def known_information(self, mu: Array) -> Params:
        return {"mu": 1 / mu}

    def mean(self, mu: Floats) -> Floats:
        return mu

    variance = mean

    def mode(self, mu: Floats) -> Array:
        return np.floor(mu)

    def crps(self, y: Floats, mu: Floats) -> Floats:
        return count_crps(self, y, {"mu": mu}, mu, 0.0)

    def sample(self, rng: np.random.Generator, mu: Floats) -> Array:
        return rng.poisson(mu)

    def total_of(self, count: Numeric, mu: Numeric) -> Params:
        return {"mu": count * mu}


class NegativeBinomial(Family):
    """Mean mu and variance mu + alpha mu². It becomes the Poisson as alpha goes to 0."""

    name = "negative_binomial"
    support = COUNT
    parameters = (Parameter("mu", "location", LOG, NON_NEGATIVE), Parameter("alpha", "spread", LOG, POSITIVE))
    limiting_cases = (Poisson,)
    has_tails_between_counts = True
    elsewhere = "gamlss `NBI`; SciPy `nbinom(1 / alpha, 1 / (1 + alpha * mu))`"

    def log_kernel(self, y: Numeric, mu: Numeric, alpha: Numeric) -> Array:
        size = 1 / alpha
        # At y = 0 this term is 0, but its derivatives are large and cancel. A hurdle would magnify their rounding.
        rising = where(y > 0, log_rising(size, where(y > 0, y, 1.0)), 0.0)
        return rising + times(y, log(mu)) - (size + y) * log1p(alpha * mu)

    def log_constant(self, y: Numeric) -> Array:
        return -gammaln(y + 1)

    def log_tails(self, y: Numeric, mu: Numeric, alpha: Numeric) -> Tails:
        return count_beta_tails(1 / alpha, y + 1, -log(alpha) - log(mu))

    def start(self, y: Floats, weights: Floats) -> Params:
        mean, spread = moments(y, weights)
        mean = mean or 0.1
        return {"mu": mean, "alpha": np.clip((spread**2 - mean) / mean**2, 0.05, 2.0)}

    def known_information(self, mu: Array, alpha: Array) -> Params:
        return {"mu": 1 / self.variance(mu, alpha)}

    def mean(self, mu: Floats, alpha: Floats) -> Floats:
        return mu

    def variance(self, mu: Floats, alpha: Floats) -> Floats:
        return mu + alpha * mu**2

    def mode(self, mu: Floats, alpha: Floats) -> Array:
        return np.floor(mu * np.maximum(1 - alpha, 0))

    def crps(self, y: Floats, mu: Floats, alpha: Floats) -> Floats:
        return count_crps(self, y, {"mu": mu, "alpha": alpha}, mu, alpha)

    def sample(self, rng: np.random.Generator, mu: Floats, alpha: Floats) -> Array:
        return rng.poisson(rng.gamma(1 / alpha, alpha * mu))

    def total_of(self, count: Numeric, mu: Numeric, alpha: Numeric) -> Params:
        return {"mu": count * mu, "alpha": alpha / count}
