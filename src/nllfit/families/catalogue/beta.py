"""Proportions, and successes whose chance varies from row to row: the beta and the beta-binomial."""

import numpy as np
from scipy import special

from nllfit.families.base import Family, Parameter, Params, moments
from nllfit.families.catalogue.binomial import Binomial
from nllfit.families.links import LOG, LOGIT
from nllfit.families.maths import LOG_SQRT_2PI, Array, Numeric, exp, is_jax, log, log1m, plain, where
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
from nllfit.families.numerics.quadrature import sum_down
from nllfit.families.support import COUNT, POSITIVE, PROPORTION
from nllfit.plumbing.arrays import Floats, Ints

_BINOMIAL = Binomial()
_MOST_TERMS = 1000
"""A tail of more counts than this is quicker to sum by Gauss's rule."""
_SCALES = np.array([1.5, 3, 5, 7, 10, 14, 20, 27, 36])
"""Edges for that rule, out to where a tail that falls by e over each scale is lost to rounding."""


def _shapes(mu: Numeric, phi: Numeric) -> tuple[Array, Array]:
    return mu * phi, exp(log1m(mu)) * phi


class Beta(Family):
    """Mean mu and precision phi, so the variance is mu (1 - mu) / (1 + phi)."""

    name = "beta"
    support = PROPORTION
    parameters = (Parameter("mu", "location", LOGIT, PROPORTION), Parameter("phi", "spread", LOG, POSITIVE))
    elsewhere = "`betareg`; SciPy `beta(mu * phi, (1 - mu) * phi)`"

    def log_kernel(self, y: Numeric, mu: Numeric, phi: Numeric) -> Array:
        # log_beta_kernel, with the logs taken straight from the links, which makes a fit much quicker.
        (a, b), log_mu, log_rest = _shapes(mu, phi), log(mu), log1m(mu)
        errors = stirling_error(phi) - stirling_error(a) - stirling_error(b)
        exponent = a * (log(y) - log_mu) + b * (log1m(y) - log_rest)
        return exponent + (log_mu + log_rest + log(phi)) / 2 - LOG_SQRT_2PI + errors

    def log_constant(self, y: Numeric) -> Array:
        return -log(y) - log1m(y)

    def log_tails(self, y: Numeric, mu: Numeric, phi: Numeric) -> Tails:
        return beta_tails(*_shapes(mu, phi), log(y) - log1m(y))

    def start(self, y: Floats, weights: Floats) -> Params:
        mean, spread = moments(y, weights)
        return {"mu": mean, "phi": max(mean * (1 - mean) / spread**2 - 1, 0.5)}

    def known_information(self, mu: Array, phi: Array) -> Params:
        a, b = _shapes(mu, phi)
        of_a, of_b = trigamma_excess(a), trigamma_excess(b)
        in_phi = (a**2 * of_a + b**2 * of_b) / phi**2 - trigamma_excess(plain(phi))
        return {"mu": phi**2 * (of_a + 1 / a + of_b + 1 / b), "phi": in_phi}

    def mean(self, mu: Floats, phi: Floats) -> Floats:
        return mu

    def variance(self, mu: Floats, phi: Floats) -> Floats:
        return mu * (1 - mu) / (1 + phi)

    def mode(self, mu: Floats, phi: Floats) -> Array:
        a, b = _shapes(mu, phi)
        return np.where((a > 1) & (b > 1), (a - 1) / (phi - 2), a > b)

    def quantile(self, q: Floats, mu: Floats, phi: Floats) -> Floats:
        return special.betaincinv(*_shapes(mu, phi), q)

    def crps(self, y: Floats, mu: Floats, phi: Floats) -> Floats:
        (a, b), inside, centre = _shapes(mu, phi), np.clip(y, 0, 1), special.logit(mu)
        scatter = np.exp(2 * log_beta_kernel(a, b, centre) - log_beta_kernel(2 * a, 2 * b, centre))
        density_term = np.exp(log_beta_kernel(a, b, special.logit(inside)))
        return (y - mu) * (2 * special.betainc(a, b, inside) - 1) + 2 * (density_term - scatter) / phi

    def sample(self, rng: np.random.Generator, mu: Floats, phi: Floats) -> Array:
        return rng.beta(*_shapes(mu, phi))


class BetaBinomial(Family):
    """Successes in `y | trials(n)`, with a chance that is beta(mu, phi). It becomes the binomial as phi grows."""

    name = "beta_binomial"
    support = COUNT
    parameters = Beta.parameters
    given = ("trials",)
    limiting_cases = (Binomial,)
    elsewhere = "gamlss `BB`, with sigma = 1 / phi; SciPy `betabinom(trials, mu * phi, (1 - mu) * phi)`"

    def log_kernel(self, y: Numeric, mu: Numeric, phi: Numeric, trials: Numeric) -> Array:
        a, b = _shapes(mu, phi)
        excess = log_rising(a, y) + log_rising(b, trials - y) - log_rising(phi, trials)
        return _BINOMIAL.log_kernel(y, mu, trials) + excess

    log_constant, limits = _BINOMIAL.log_constant, _BINOMIAL.limits

    def log_tails(self, y: Numeric, mu: Numeric, phi: Numeric, trials: Numeric) -> Tails:
        # The tail that points away from the mean is summed. An upper tail of successes is a lower tail of failures.
        (a, b), is_lower = _shapes(mu, phi), y + 0.5 < trials * mu
        a, b, last = where(is_lower, a, b), where(is_lower, b, a), where(is_lower, y, trials - y - 1)
        log_mass = self.logpdf(where(is_lower, y, y + 1), mu=mu, phi=phi, trials=trials)
        return from_one_tail(log_mass + log(_tail_over_mass(last, trials, a, b)), is_lower)

    def start(self, y: Floats, weights: Floats, trials: Floats) -> Params:
        mu = _BINOMIAL.start(y, weights, trials)["p"]
        excess = weights @ ((y - trials * mu) ** 2 / (mu * (1 - mu)) - trials)
        correlation = excess / (weights @ (trials * (trials - 1)) or 1)
        return {"mu": mu, "phi": 1 / np.clip(correlation, 0.05 / trials.max(initial=1), 0.5) - 1}

    def mean(self, mu: Floats, phi: Floats, trials: Floats) -> Floats:
        return trials * mu

    def variance(self, mu: Floats, phi: Floats, trials: Floats) -> Floats:
        return trials * mu * (1 - mu) * (phi + trials) / (phi + 1)

    def mode(self, mu: Floats, phi: Floats, trials: Floats) -> Array:
        return np.minimum(np.floor((trials + 1) * Beta().mode(mu, phi)), trials)

    def sample(self, rng: np.random.Generator, mu: Floats, phi: Floats, trials: Floats) -> Array:
        return _BINOMIAL.sample(rng, Beta().sample(rng, mu, phi), trials)


def _mass_ratio(k: Numeric, trials: Numeric, a: Numeric, b: Numeric) -> Array:
    """P(Y = k - 1) / P(Y = k)."""
    return k * (b + (trials - k)) / ((trials - k + 1) * (a + (k - 1)))


def _tail_over_mass(y: Array, trials: Array, a: Array, b: Array) -> Array:
    """P(Y ≤ y) / P(Y = y), below the mean."""
    if is_jax(y, trials, a, b):
        return _term_by_term(y, trials, a, b)
    y, trials, a, b = np.broadcast_arrays(y, trials, a, b)
    is_long = y > _MOST_TERMS
    ratio = _term_by_term(np.where(is_long, 0, y), trials, a, b)
    if is_long.any():
        ratio[is_long] = _piece_by_piece(y[is_long], trials[is_long], a[is_long], b[is_long])
    return ratio


def _piece_by_piece(y: Floats, trials: Floats, a: Floats, b: Floats) -> Floats:
    """The masses change quickly only near 0 and near the trials, and otherwise over a scale that shows at y."""

    def log_mass(k: Floats, rows: Ints) -> Floats:
        n, of_successes, of_failures = trials[rows], a[rows], b[rows]
        rising = log_rising(of_successes, k) + log_rising(of_failures, n - k)
        return rising + (k - y[rows]) * np.log(of_successes / of_failures) + _BINOMIAL.log_constant(k, n)

    slope, next_slope = (np.log(_mass_ratio(y - back, trials, a, b)) for back in (0, 1))
    scale = 1 / np.maximum(np.abs(slope), np.sqrt(np.abs(slope - next_slope))).clip(max=1)
    doublings = 2.0 ** np.arange(3, np.log2(trials.max()))[:, None]
    edges = np.vstack([doublings + 0 * y, trials - doublings, y - scale * _SCALES[:, None]])
    return sum_down(log_mass, y, edges)


@looping
def _term_by_term(y: Numeric, trials: Numeric, a: Numeric, b: Numeric) -> Array:

    def step(n: Numeric, total: Numeric, y: Numeric, trials: Numeric, a: Numeric, b: Numeric) -> Array:
        return 1 + total * _mass_ratio(y + 1 - n, trials, a, b)

    return count_down(step, y, 1.0, y, trials, a, b)
