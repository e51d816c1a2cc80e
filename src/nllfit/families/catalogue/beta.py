"""Proportions, and successes whose chance varies from row to row: the beta and the beta-binomial."""

import numpy as np
from scipy import special

from nllfit.families.base import Family, Parameter, Params, moments
from nllfit.families.catalogue.binomial import Binomial
from nllfit.families.links import LOG, LOGIT
from nllfit.families.maths import LOG_SQRT_2PI, Array, exp, log, log1m, plain, where
from nllfit.families.maths.loops import count_down, looping
from nllfit.families.maths.special import (
    Tails,
    beta_tails,
    from_one_tail,
    log_beta_kernel,
    log_rising,
    stirling_error,
    trigamma_excess,
)
from nllfit.families.support import COUNT, POSITIVE, PROPORTION

_BINOMIAL = Binomial()


def _shapes(mu: Array, phi: Array) -> tuple[Array, Array]:
    return mu * phi, exp(log1m(mu)) * phi


class Beta(Family):
    """Mean mu and precision phi, so the variance is mu (1 - mu) / (1 + phi)."""

    name = "beta"
    support = PROPORTION
    parameters = (Parameter("mu", "location", LOGIT, PROPORTION), Parameter("phi", "spread", LOG, POSITIVE))
    elsewhere = "`betareg`; SciPy `beta(mu * phi, (1 - mu) * phi)`"

    def log_kernel(self, y: Array, mu: Array, phi: Array) -> Array:
        # log_beta_kernel, with the logs taken straight from the links, which makes a fit much quicker.
        (a, b), log_mu, log_rest = _shapes(mu, phi), log(mu), log1m(mu)
        errors = stirling_error(phi) - stirling_error(a) - stirling_error(b)
        exponent = a * (log(y) - log_mu) + b * (log1m(y) - log_rest)
        return exponent + (log_mu + log_rest + log(phi)) / 2 - LOG_SQRT_2PI + errors

    def log_constant(self, y: Array) -> Array:
        return -log(y) - log1m(y)

    def log_tails(self, y: Array, mu: Array, phi: Array) -> Tails:
        return beta_tails(*_shapes(mu, phi), log(y) - log1m(y))

    def start(self, y: Array, weights: Array) -> Params:
        mean, spread = moments(y, weights)
        return {"mu": mean, "phi": max(mean * (1 - mean) / spread**2 - 1, 0.5)}

    def known_information(self, mu: Array, phi: Array) -> Params:
        a, b = _shapes(mu, phi)
        of_a, of_b = trigamma_excess(a), trigamma_excess(b)
        in_phi = (a**2 * of_a + b**2 * of_b) / phi**2 - trigamma_excess(plain(phi))
        return {"mu": phi**2 * (of_a + 1 / a + of_b + 1 / b), "phi": in_phi}

    def mean(self, mu: Array, phi: Array) -> Array:
        return mu

    def variance(self, mu: Array, phi: Array) -> Array:
        return mu * (1 - mu) / (1 + phi)

    def mode(self, mu: Array, phi: Array) -> Array:
        a, b = _shapes(mu, phi)
        return np.where((a > 1) & (b > 1), (a - 1) / (phi - 2), a > b)

    def quantile(self, q: Array, mu: Array, phi: Array) -> Array:
        return special.betaincinv(*_shapes(mu, phi), q)

    def crps(self, y: Array, mu: Array, phi: Array) -> Array:
        (a, b), inside, centre = _shapes(mu, phi), np.clip(y, 0, 1), special.logit(mu)
        scatter = np.exp(2 * log_beta_kernel(a, b, centre) - log_beta_kernel(2 * a, 2 * b, centre))
        density_term = np.exp(log_beta_kernel(a, b, special.logit(inside)))
        return (y - mu) * (2 * special.betainc(a, b, inside) - 1) + 2 * (density_term - scatter) / phi

    def sample(self, rng: np.random.Generator, mu: Array, phi: Array) -> Array:
        return rng.beta(*_shapes(mu, phi))


class BetaBinomial(Family):
    """Successes in `y | trials(n)`, with a chance that is beta(mu, phi). It becomes the binomial as phi grows."""

    name = "beta_binomial"
    support = COUNT
    parameters = Beta.parameters
    given = ("trials",)
    limiting_cases = (Binomial,)
    elsewhere = "gamlss `BB`, with sigma = 1 / phi; SciPy `betabinom(trials, mu * phi, (1 - mu) * phi)`"

    def log_kernel(self, y: Array, mu: Array, phi: Array, trials: Array) -> Array:
        a, b = _shapes(mu, phi)
        excess = log_rising(a, y) + log_rising(b, trials - y) - log_rising(phi, trials)
        return _BINOMIAL.log_kernel(y, mu, trials) + excess

    log_constant, limits = _BINOMIAL.log_constant, _BINOMIAL.limits

    def log_tails(self, y: Array, mu: Array, phi: Array, trials: Array) -> Tails:
        # The tail that points away from the mean is summed. An upper tail of successes is a lower tail of failures.
        (a, b), is_lower = _shapes(mu, phi), y + 0.5 < trials * mu
        a, b, last = where(is_lower, a, b), where(is_lower, b, a), where(is_lower, y, trials - y - 1)
        log_mass = self.logpdf(where(is_lower, y, y + 1), mu=mu, phi=phi, trials=trials)
        return from_one_tail(log_mass + log(_tail_over_mass(last, trials, a, b)), is_lower)

    def start(self, y: Array, weights: Array, trials: Array) -> Params:
        mu = _BINOMIAL.start(y, weights, trials)["p"]
        excess = weights @ ((y - trials * mu) ** 2 / (mu * (1 - mu)) - trials)
        correlation = excess / (weights @ (trials * (trials - 1)) or 1)
        return {"mu": mu, "phi": 1 / np.clip(correlation, 0.05 / trials.max(initial=1), 0.5) - 1}

    def mean(self, mu: Array, phi: Array, trials: Array) -> Array:
        return trials * mu

    def variance(self, mu: Array, phi: Array, trials: Array) -> Array:
        return trials * mu * (1 - mu) * (phi + trials) / (phi + 1)

    def mode(self, mu: Array, phi: Array, trials: Array) -> Array:
        return np.minimum(np.floor((trials + 1) * Beta().mode(mu, phi)), trials)

    def crps(self, y: Array, mu: Array, phi: Array, trials: Array) -> Array:
        (a, b), score = _shapes(mu, phi), np.maximum(-y, 0) + np.maximum(y - trials, 0)
        log_mass, cdf = self.log_kernel(0 * y, mu, phi, trials), 0 * y
        rows = np.arange(len(y))
        for k in range(int(trials.max(initial=0))):
            rows = rows[trials[rows] > k]
            at = slice(None) if len(rows) == len(y) else rows
            cdf[at] += np.exp(log_mass[at])
            score[at] += cdf[at] ** 2 + np.clip(k + 1 - y[at], 0, 1) * (1 - 2 * cdf[at])
            log_mass[at] -= np.log(_mass_ratio(k + 1, trials[at], a[at], b[at]))
        return score

    def sample(self, rng: np.random.Generator, mu: Array, phi: Array, trials: Array) -> Array:
        return _BINOMIAL.sample(rng, rng.beta(*_shapes(mu, phi)), trials)


def _mass_ratio(k: Array, trials: Array, a: Array, b: Array) -> Array:
    """P(Y = k - 1) / P(Y = k)."""
    return k * (b + (trials - k)) / ((trials - k + 1) * (a + (k - 1)))


@looping
def _tail_over_mass(y: Array, trials: Array, a: Array, b: Array) -> Array:
    """P(Y ≤ y) / P(Y = y)."""

    def step(n: Array, total: Array, y: Array, trials: Array, a: Array, b: Array) -> Array:
        return 1 + total * _mass_ratio(y + 1 - n, trials, a, b)

    return count_down(step, y, 1.0, y, trials, a, b)
