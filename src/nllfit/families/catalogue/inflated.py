"""Proportions that can be exactly 0 or 1."""

import numpy as np

from nllfit.errors import InputError
from nllfit.families.base import Family, Parameter, Params
from nllfit.families.catalogue.beta import Beta
from nllfit.families.links import LOGIT
from nllfit.families.maths import Array, Numeric, exp, log, log1m, logaddexp, where
from nllfit.families.maths.special import Tails, from_smaller_tail
from nllfit.families.support import PROBABILITY
from nllfit.plumbing.arrays import Floats

_BETA = Beta()


def _between(y: Numeric) -> Array:
    """y, or a stand-in where it is at an end."""
    return where((y > 0) & (y < 1), y, 0.5)


class ZeroOneInflatedBeta(Family):
    """With chance pi, y is at an end, which is 1 with chance `one` and otherwise 0. Between them it is a beta."""

    name = "zero_one_inflated_beta"
    support = PROBABILITY
    parameters = (
        *Beta.parameters,
        Parameter("pi", "share", LOGIT, PROBABILITY),
        Parameter("one", "share", LOGIT, PROBABILITY),
    )
    adds_zeros = True
    elsewhere = "brms `zero_one_inflated_beta`, with zoi = pi and coi = one; gamlss `BEINF`"

    def log_kernel(self, y: Numeric, mu: Numeric, phi: Numeric, pi: Numeric, one: Numeric) -> Array:
        at_end = log(pi) + where(y > 0, log(one), log1m(one))
        return where((y > 0) & (y < 1), log1m(pi) + _BETA.logpdf(_between(y), mu=mu, phi=phi), at_end)

    def log_tails(self, y: Numeric, mu: Numeric, phi: Numeric, pi: Numeric, one: Numeric) -> Tails:
        lower, upper = _BETA.log_tails(_between(y), mu, phi)
        at_zero, at_one = log(pi) + log1m(one), log(pi) + log(one)
        logcdf = where(y > 0, logaddexp(at_zero, log1m(pi) + lower), at_zero)
        return from_smaller_tail(logcdf, logaddexp(at_one, log1m(pi) + where(y > 0, upper, 0.0)))

    def start(self, y: Floats, weights: Floats) -> Params:
        inside, prior = (y > 0) & (y < 1), weights.mean() / 2
        if not inside.any():
            raise InputError("Every value of the response is 0 or 1, so there is no beta to fit. Use bernoulli.")
        ends = weights[~inside].sum()
        shares = {
            "pi": (ends + prior) / (weights.sum() + prior),
            "one": (weights @ (y == 1) + prior) / (ends + 2 * prior),
        }
        return _BETA.start(y[inside], weights[inside]) | shares

    def known_information(self, mu: Array, phi: Array, pi: Array, one: Array) -> Params:
        scaled = {name: (1 - pi) * value for name, value in _BETA.known_information(mu, phi).items()}
        return scaled | {"pi": exp(-log(pi) - log1m(pi)), "one": pi * exp(-log(one) - log1m(one))}

    def mean(self, mu: Floats, phi: Floats, pi: Floats, one: Floats) -> Floats:
        return pi * one + (1 - pi) * mu

    def variance(self, mu: Floats, phi: Floats, pi: Floats, one: Floats) -> Floats:
        return pi * one * (1 - one) + (1 - pi) * (_BETA.variance(mu, phi) + pi * (one - mu) ** 2)

    def bulk(self, mu: Floats, phi: Floats, pi: Floats, one: Floats) -> tuple[Floats, Floats]:
        return _BETA.bulk(mu=mu, phi=phi)

    def mode(self, mu: Floats, phi: Floats, pi: Floats, one: Floats) -> Array:
        return np.where(pi > 0, one > 0.5, _BETA.mode(mu, phi))

    def quantile(self, q: Floats, mu: Floats, phi: Floats, pi: Floats, one: Floats) -> Floats:
        return _BETA.quantile(np.nan_to_num((q - pi * (1 - one)) / (1 - pi)).clip(0, 1), mu, phi)

    def crps(self, y: Floats, mu: Floats, phi: Floats, pi: Floats, one: Floats) -> Floats:
        # E|Y - y| - E|Y - Y'| / 2, by the parts that Y and Y' come from. The beta's own score at 0 gives its scatter.
        scatter = mu - _BETA.crps(0 * y, mu, phi)
        distance = pi * (one * np.abs(1 - y) + (1 - one) * np.abs(y)) + (1 - pi) * (_BETA.crps(y, mu, phi) + scatter)
        across = pi * (1 - pi) * (one * (1 - mu) + (1 - one) * mu)
        return distance - pi**2 * one * (1 - one) - across - (1 - pi) ** 2 * scatter
