"""The Tweedie distribution: a Poisson number of gamma amounts, added up."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from nllfit.errors import InputError
from nllfit.families.base import Family, Parameter, Params, moments
from nllfit.families.links import LOG, LOGIT_FROM_ONE
from nllfit.families.maths import (
    LOG_SQRT_2PI,
    Array,
    Numeric,
    exp,
    expm1,
    floor,
    is_jax,
    log,
    logaddexp,
    logsumexp,
    maximum,
    minimum,
    sqrt,
    where,
)
from nllfit.families.maths.loops import count_down, looping
from nllfit.families.maths.special import (
    Tails,
    expm1_ratio,
    from_one_tail,
    gamma_tails,
    log_gamma_kernel,
    stirling_error,
)
from nllfit.families.numerics.scatter import scatter
from nllfit.families.support import NON_NEGATIVE, POSITIVE
from nllfit.plumbing.arrays import Bools, Floats

_MOST_TERMS = 2000
_FEW_ROWS = 256


class Tweedie(Family):
    """Mean mu and variance phi mu^power, with a point mass at 0. `tweedie(power=1.5)` fixes the power."""

    name = "tweedie"
    support = NON_NEGATIVE
    parameters: tuple[Parameter, ...] = (
        Parameter("mu", "location", LOG, POSITIVE),
        Parameter("phi", "spread", LOG, POSITIVE, barrier_distance=40.0),  # Its units change with the power.
        Parameter("power", "shape", LOGIT_FROM_ONE, LOGIT_FROM_ONE.range, barrier_distance=11.0),
    )
    elsewhere = "`tweedie::dtweedie`, mgcv `tw`"

    def __init__(self, power: float | None = None, **links: str) -> None:
        if power is not None:
            if not isinstance(power, Real) or not 1 < power < 2:
                raise InputError(
                    f"A Tweedie's power lies between 1 and 2, not at {power!r}. "
                    "For 0, 1, 2 or 3, use normal, poisson, gamma or inverse_gaussian."
                )
            self.parameters = self.parameters[:2]
        self.power = power and float(power)
        super().__init__(**links)

    def options(self) -> dict[str, Any]:
        return {"power": self.power} if self.power else {}

    def _compound(self, mu: Numeric, phi: Numeric, power: Numeric) -> tuple[Array, Array]:
        """The log of the expected number of amounts, and the shape of each."""
        power = self.power or power
        rest = maximum(2 - power, 1e-15)
        return rest * log(mu) - log(phi) - log(rest), rest / maximum(power - 1, 1e-15)

    def log_kernel(self, y: Numeric, mu: Numeric, phi: Numeric, power: Any = None) -> Array:
        # The density is the one that y would have at mu = y, times exp(-deviance / 2 phi).
        p, amount = self.power or power, where(y > 0, y, 1.0)
        log_peak, shape = self._compound(amount, phi, power)
        gap = where(y > 0, log(mu) - log(amount), 0.0)
        deviance = (
            exp((2 - p) * log(amount) - log(phi)) * gap * (expm1_ratio((2 - p) * gap) - expm1_ratio((1 - p) * gap))
        )
        density = _log_saturated(where(y > 0, log_peak, _SKIPPED), shape) - log(amount) - deviance
        return where(y > 0, density, -exp(self._compound(mu, phi, power)[0]))

    def log_tails(self, y: Numeric, mu: Numeric, phi: Numeric, power: Any = None) -> Tails:
        log_rate, shape = self._compound(mu, phi, power)
        log_ratio = log(where(y > 0, y, mu)) - log(mu)
        away = _log_outer_tail(where(y > 0, log_rate, _SKIPPED), shape, log_ratio)
        is_lower = (y == 0) | (log_ratio < 0)
        return from_one_tail(where(is_lower, logaddexp(-exp(log_rate), away), away), is_lower)

    def start(self, y: Floats, weights: Floats) -> Params:
        mean, spread = moments(y, weights)
        mean, zeros = mean or 0.1, np.average(y == 0, weights=weights)
        # The share of zeros gives the expected number of amounts, and the variance then gives the power.
        power = self.power or (np.clip(2 + (mean / spread) ** 2 / np.log(zeros), 1.3, 1.8) if 0 < zeros < 1 else 1.6)
        return {"mu": mean, "phi": spread**2 / mean**power} | ({} if self.power else {"power": power})

    def known_information(self, mu: Array, phi: Array, power: Any = None) -> Params:
        return {"mu": 1 / self.variance(mu, phi, power)}

    def mean(self, mu: Floats, phi: Floats, power: Any = None) -> Floats:
        return mu

    def variance(self, mu: Floats, phi: Floats, power: Any = None) -> Floats:
        return phi * mu ** (self.power or power)

    def crps(self, y: Floats, mu: Floats, phi: Floats, power: Any = None) -> Floats:
        log_rate, shape = self._compound(mu, phi, power)
        log_ratio = np.log(np.where(y > 0, y / mu, 1.0))
        overshoot = np.exp(_log_overshoot(np.where(y > 0, log_rate, _SKIPPED), shape, log_ratio))
        overshoot += np.exp(-np.exp(log_rate)) * np.where(y < mu, np.maximum(y, 0) / mu, 0)
        return np.abs(y - mu) + mu * (2 * overshoot - _scatter(np.exp(log_rate), shape))

    def sample(self, rng: np.random.Generator, mu: Floats, phi: Floats, power: Any = None) -> Array:
        log_rate, shape = self._compound(mu, phi, power)
        rate = np.minimum(np.exp(log_rate), 1e18)
        return rng.gamma(rng.poisson(rate) * shape, mu / (rate * shape))

    def total_of(self, count: Numeric, mu: Numeric, phi: Numeric, power: Any = None) -> Params:
        summed = {"mu": count * mu, "phi": phi * count ** (1 - (self.power or power))}
        return summed if self.power else summed | {"power": power}


_SKIPPED = -700.0
"""The log of a number of amounts so small that a series has no terms. Zeros, which need no series, are given it."""


def _log_series(term: Callable[..., Array], log_peak: Array, shape: Array, sides: Tails, *arguments: Array) -> Array:
    """log of the sum of exp(term(n, *arguments)) over numbers of amounts n ≥ 1.

    The terms rise to about n = peak, and change over a width of √(peak / (1 + shape)). They reach out on the left and
    the right by `sides` times that. Where they are many, every few of them give the sum to full precision.
    """
    peak = exp(log_peak)
    width = sqrt((peak + 1) / (1 + shape))
    first, last = maximum(peak - 8 * width * sides[0], 1.0), peak + (8 * width + 3 / sqrt(1 + shape)) * sides[1] + 2
    # A long sum is an integral. Its nodes then move with the peak, or derivatives would cancel to nothing.
    is_long = (width > 10) & (first > 1)
    first, stride = where(is_long, first, floor(first)), where(is_long, 0.7 * width, maximum(floor(0.6 * width), 1.0))
    count = where(log_peak > _SKIPPED, minimum((last - first) / stride + 1, _MOST_TERMS), 0.0)

    if not is_jax(count, *arguments) and np.size(count) <= _FEW_ROWS:  # All the terms at once, to save on NumPy calls.
        k = np.arange(np.nanmax(np.floor(count), initial=1))
        terms = term(first[..., None] + k * stride[..., None], *(np.asarray(value)[..., None] for value in arguments))
        return logsumexp(np.where(k + 1 <= count[..., None], terms, -1e30)) + log(stride)

    def step(k: Floats, total: Floats, first: Floats, stride: Floats, *arguments: Floats) -> Floats:
        return logaddexp(total, term(first + (k - 1) * stride, *arguments))

    return count_down(step, count, -1e30, first, stride, *arguments) + log(stride)


@looping
def _log_saturated(log_peak: Numeric, shape: Numeric) -> Array:
    """log of y times the density at y, when mu = y."""

    def term(n: Numeric, log_peak: Numeric, shape: Numeric) -> Array:
        gap = log_peak - log(n)
        return n * (1 + shape) * (gap - expm1(gap)) - stirling_error(n) - stirling_error(n * shape)

    return _log_series(term, log_peak, shape, (1.0, 1.0), log_peak, shape) + log(shape) / 2 - 2 * LOG_SQRT_2PI


def _log_outer_series(
    given_number: Callable[..., Numeric], log_rate: Numeric, shape: Numeric, log_ratio: Numeric
) -> Array:
    """The log expectation, over the number of amounts, of something that lies further from mu than y = mu × ratio."""

    def term(n: Numeric, log_rate: Numeric, shape: Numeric, log_ratio: Numeric) -> Array:
        log_poisson = log_gamma_kernel(n, log_rate - log(n)) - log(n)
        return log_poisson + given_number(n * shape, log_ratio + log_rate + log(shape), log_ratio < 0)

    poisson_side = sqrt(1 + shape)
    sides = where(log_ratio < 0, poisson_side, 1.0), where(log_ratio < 0, 1.0, poisson_side)
    return _log_series(term, log_rate + log_ratio * shape / (1 + shape), shape, sides, log_rate, shape, log_ratio)


@looping
def _log_outer_tail(log_rate: Numeric, shape: Numeric, log_ratio: Numeric) -> Array:
    """log P(0 < Y ≤ y) if y < mu, and otherwise log P(Y > y)."""
    return _log_outer_series(
        lambda a, log_x, is_lower: where(is_lower, *gamma_tails(a, log_x)), log_rate, shape, log_ratio
    )


def _log_overshoot(log_rate: Floats, shape: Floats, log_ratio: Floats) -> Floats:
    """log of how far a positive Y is expected to lie beyond y, on the side away from mu, in units of mu."""

    def of_gamma(a: Floats, log_x: Floats, is_lower: Bools) -> Floats:
        x = np.exp(log_x)
        excess = (x - a) * (special.gammainc(a, x) - ~is_lower) + np.exp(log_gamma_kernel(a, log_x - np.log(a)))
        return np.log(np.maximum(excess, 0))

    return _log_outer_series(of_gamma, log_rate, shape, log_ratio) - log_rate - np.log(shape)


def _scatter(rate: Floats, shape: Floats) -> Floats:
    """E|Y - Y'| / 2 in units of mu."""

    def log_power(t: Floats) -> Floats:
        log_modulus, angle = -shape / 2 * np.log1p(t**2), shape * np.arctan(t)
        return 2 * rate * (np.expm1(log_modulus) - 2 * np.exp(log_modulus) * np.sin(angle / 2) ** 2)

    step = 0.05 / np.clip(np.max(shape, initial=0) / 4, 1, 16)  # Amounts of nearly one size make φ oscillate.
    return scatter(log_power, -2 * rate, rate * shape * (1 + shape), step) / (rate * shape)
