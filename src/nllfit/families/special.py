"""Special functions that stay exact at extreme arguments, and that JAX can differentiate in every one of them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from nllfit.families import maths as m
from nllfit.families.maths import LOG_SQRT_2PI, Array

Tails = tuple[Array, Array]
"""log P(Y ≤ y) and log P(Y > y)."""

_STIRLING = (-3617 / 122400, 1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_UNDERFLOW = 1e-280
_MOST_TERMS = 50_000


def stirling_error(x: Array) -> Array:
    """log Γ(x) less Stirling's approximation to it, (x - ½) log x - x + ½ log 2π."""
    small = x < 8
    z = m.where(small, x + 8, x)
    series, step = 0.0, 1 / (z * z)
    for coefficient in _STIRLING:
        series = series * step + coefficient
    # Below 8 the series is too rough, so it is taken at x + 8 and brought down by Γ(x + 1) = x Γ(x).
    low = m.where(small, x, 1.0)
    pair = low * (low + 8)
    rising = (pair + 7) * (pair + 12) * (pair + 15) * (low + 4)
    descent = (low + 7.5) * m.log(low + 8) - (low + 0.5) * m.log(low) - 8 - m.log(rising)
    return series / z + m.where(small, descent, 0.0)


def log_rising(r: Array, y: Array) -> Array:
    """log Γ(r + y) - log Γ(r) - y log r, which goes smoothly to 0 as r grows."""
    return (r + y - 0.5) * m.log1p(y / r) - y + stirling_error(r + y) - stirling_error(r)


def log_gamma_kernel(shape: Array, log_ratio: Array) -> Array:
    """log of xᵃ e⁻ˣ / Γ(a), for a = shape and log(x / a) = log_ratio."""
    return shape * (log_ratio - m.expm1(log_ratio)) + m.log(shape) / 2 - LOG_SQRT_2PI - stirling_error(shape)


def log_beta_kernel(a: Array, b: Array, logit: Array) -> Array:
    """log of xᵃ (1 - x)ᵇ / B(a, b), given the logit of x."""
    exponent = a * (m.log1p(b / a) - m.softplus(-logit)) + b * (m.log1p(a / b) - m.softplus(logit))
    errors = stirling_error(a + b) - stirling_error(a) - stirling_error(b)
    return exponent + m.log(a * b / (a + b)) / 2 - LOG_SQRT_2PI + errors


def from_one_tail(log_tail: Array, is_lower: Array) -> Tails:
    """Both tails, from whichever of them is known precisely."""
    rest = m.log1mexp(log_tail)
    return m.where(is_lower, log_tail, rest), m.where(is_lower, rest, log_tail)


def gamma_tails(shape: Array, log_x: Array) -> Tails:
    """The log tails at x of a gamma distribution with unit scale."""
    if m.is_jax(shape, log_x):
        return _gamma_tails_by_fraction(shape, log_x)
    shape, log_x = np.broadcast_arrays(shape, log_x)
    lower, upper = _scipy_tails(special.gammainc, special.gammaincc, shape, np.exp(log_x))
    return _mend_underflow(lower, upper, _gamma_tails_by_fraction, shape, log_x)


def beta_tails(a: Array, b: Array, logit: Array) -> Tails:
    """The log tails of a beta distribution at the x with this logit."""
    if m.is_jax(a, b, logit):
        return _beta_tails_by_fraction(a, b, logit)
    a, b, logit = np.broadcast_arrays(a, b, logit)
    flip = logit > 0  # SciPy takes x alone, so it is given the smaller of x and 1 - x.
    arguments = np.where(flip, b, a), np.where(flip, a, b), special.expit(-np.abs(logit))
    near, far = _scipy_tails(special.betainc, special.betaincc, *arguments)
    return _mend_underflow(np.where(flip, far, near), np.where(flip, near, far), _beta_tails_by_fraction, a, b, logit)


def _scipy_tails(lower_tail: Any, upper_tail: Any, *arguments: Array) -> Tails:
    lower = lower_tail(*arguments)
    upper, cancelled = np.array(1 - lower), lower > 0.99
    upper[cancelled] = upper_tail(*(argument[cancelled] for argument in arguments))
    return lower, upper


def _mend_underflow(lower: Array, upper: Array, by_fraction: Callable[..., Tails], *arguments: Array) -> Tails:
    log_lower = np.where(lower < 0.5, np.log(lower), np.log1p(-upper))
    log_upper = np.where(upper < 0.5, np.log(upper), np.log1p(-lower))
    lost = (np.minimum(lower, upper) < _UNDERFLOW) & np.isfinite(arguments[-1])
    if lost.any():
        log_lower[lost], log_upper[lost] = by_fraction(*(argument[lost] for argument in arguments))
    return log_lower, log_upper


def _gamma_tails_by_fraction(shape: Array, log_x: Array) -> Tails:
    x = m.exp(log_x)
    log_tail = log_gamma_kernel(shape, log_x - m.log(shape)) - m.log(_continued(_gamma_terms, shape, x))
    return from_one_tail(log_tail, x < shape + 4)


def _beta_tails_by_fraction(a: Array, b: Array, logit: Array) -> Tails:
    is_lower = logit < m.log((a + 1) / (b + 1))
    a, b, logit = m.where(is_lower, a, b), m.where(is_lower, b, a), m.where(is_lower, logit, -logit)
    return from_one_tail(log_beta_kernel(a, b, logit) - m.log(_continued(_beta_terms, a, b, logit)), is_lower)


Terms = tuple[Array, Callable[[Array], Array], Callable[[Array], Array]]
"""How many terms b₀ + a₁ / (b₁ + a₂ / ...) needs, then aₙ and bₙ as functions of n."""


def _gamma_terms(a: Array, x: Array) -> Terms:
    """Euler's fraction for the power series of the lower tail, and Legendre's for the upper (DLMF 8.7.1, 8.9.2)."""
    lower = x < a + 4
    count = 35 + m.minimum(9 * m.sqrt(a), 40 / m.absolute(m.log(x / a)))
    return (
        count,
        lambda n: m.where(lower, -(a + n - 1) * x, n * (a - n)),
        lambda n: m.where(lower, a + n + x * (n > 0), x + 2 * n + 1 - a),
    )


def _beta_terms(a: Array, b: Array, logit: Array) -> Terms:
    """The even part of DLMF 8.17.22, arranged so that nothing cancels when a is huge."""
    x = m.expit(logit)
    gap = a * m.expit(-logit) - b * x
    count = 100 + m.minimum(4 * m.sqrt(m.minimum(a, b)), 40 / m.absolute(logit - m.log(a / b)))

    def numerator(n: Array) -> Array:
        return (a + n - 1) * (a + b + n - 1) * n * (b - n) * (x / (a + 2 * n - 1)) ** 2

    def denominator(n: Array) -> Array:
        return (
            n + n * (b - n) * x / (a + m.maximum(2 * n - 1, 1.0)) + (a + n) * (gap + 1 + n * (2 - x)) / (a + 2 * n + 1)
        )

    return count, numerator, denominator


def _continued(terms: Callable[..., Terms], *arguments: Array) -> Array:
    """A continued fraction, evaluated from its last term back.

    The count of terms is fixed beforehand: at a whole-number shape the value settles early, but its derivatives do not.
    """
    if m.is_jax(*arguments):
        return _differentiable_fraction(terms)(*arguments)
    count, numerator, denominator = terms(*arguments)
    last = int(min(np.max(count), _MOST_TERMS))
    value = denominator(float(last))
    for n in range(last, 0, -1):
        value = denominator(n - 1.0) + numerator(float(n)) / value
    return value


@cache
def _differentiable_fraction(terms: Callable[..., Terms]) -> Callable[..., Array]:
    import jax
    import jax.numpy as jnp

    def evaluate(*arguments: Array) -> Array:
        count, numerator, denominator = terms(*arguments)
        last = jax.lax.stop_gradient(jnp.floor(jnp.minimum(jnp.max(jnp.nan_to_num(count)), _MOST_TERMS)))

        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            n, value = state
            return n - 1, denominator(n - 1) + numerator(n) / value

        return jax.lax.while_loop(lambda state: state[0] > 0, step, (last, denominator(last)))[1]

    fraction = jax.custom_jvp(evaluate)

    @fraction.defjvp
    def differentiate(arguments: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        # A loop of unknown length has only forward derivatives, so they are taken here and handed on as plain factors.
        def along(direction: Array) -> tuple[Array, Array]:
            return jax.jvp(evaluate, arguments, tuple(jnp.full_like(arguments[0], d) for d in direction))

        value, partials = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(arguments)))
        return value, sum(partial * tangent for partial, tangent in zip(partials, tangents, strict=True))

    return lambda *arguments: fraction(*jnp.broadcast_arrays(*(1.0 * argument for argument in arguments)))
