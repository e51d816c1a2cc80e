"""Special functions that stay exact at extreme arguments, and that JAX can differentiate in every one of them."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from nllfit.families import maths as m
from nllfit.families.maths import LOG_SQRT_2PI, Array
from nllfit.families.maths.loops import count_down, looping

Tails = tuple[Array, Array]
"""log P(Y ≤ y) and log P(Y > y)."""

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)
_STIRLING_DERIVATIVES = [[c * math.prod(range(-2 * k - n, -2 * k)) for k, c in enumerate(_STIRLING)] for n in range(3)]
_FISHER = (
    ((1,), 1),
    ((1, 1), 4),
    ((3, 16, 5), 96),
    ((-15, 17, 19, 3), 384),
    ((-945, -1920, 1482, 776, 79), 92_160),
    ((17_955, -765, -1782, 930, 339, 27), 368_640),
)
"""For each power of 1 / degrees in t / z, a polynomial in z² and its divisor."""
_SMALL_SHAPE = 1e-5
"""Above this a, an upper beta tail of size a that is found as 1 less the lower one still has ten digits."""
_SMALL_SHAPE_TERMS = 16
"""They fall faster than 1 / n!."""
_ASYMPTOTIC = 1e4
"""Past this shape, or this log of a tail that underflows, two terms give the log to eight digits."""
_UNDERFLOW = 1e-280
_MOST_TERMS = 50_000


def _power_series(x: Array, coefficients: Sequence[float]) -> Array:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def across_zero(x: Array, formula: Callable[[Array], Array], coefficients: Sequence[float]) -> Array:
    """A formula that is 0 / 0 at 0, with its Taylor series in its place near there."""
    near = m.absolute(x) < 0.02
    return m.where(near, _power_series(m.where(near, x, 0.0), coefficients), formula(m.where(near, 0.5, x)))


def expm1_ratio(x: Array) -> Array:
    """(eˣ - 1) / x."""
    return across_zero(x, lambda x: m.expm1(x) / x, [1 / math.factorial(k + 1) for k in range(9)])


def exp_bend(x: Array) -> Array:
    """(eˣ - 1 - x) / x²."""
    return across_zero(x, lambda x: (m.expm1(x) - x) / x**2, [1 / math.factorial(k + 2) for k in range(9)])


def log1p_ratio(x: Array) -> Array:
    """log(1 + x) / x."""
    return across_zero(x, lambda x: m.log1p(x) / x, [(-1) ** k / (k + 1) for k in range(11)])


def log_gamma_bend(x: Array) -> Array:
    """(log Γ(1 - x) - γ x) / x², with γ Euler's constant."""
    coefficients = [float(special.zeta(k)) / k for k in range(2, 12)]
    return across_zero(x, lambda x: (m.gammaln(1 - x) - np.euler_gamma * x) / x**2, coefficients)


def log_mills_ratio(x: Array) -> Array:
    """log of the standard normal's upper tail over its density."""
    near, far = m.where(x < 19, x, 0.0), m.where(x < 19, 19.0, x)
    series = _power_series(-1 / far**2, [math.prod(range(1, 2 * k, 2)) for k in range(10)])
    return m.where(x < 19, m.log_ndtr(-near) + near**2 / 2 + LOG_SQRT_2PI, m.log(series / far))


def stirling_error(x: Array) -> Array:
    """log Γ(x) less Stirling's approximation to it, (x - ½) log x - x + ½ log 2π."""
    if m.is_jax(x := m.plain(x)):
        return _jax_stirling_error()(1.0 * x)
    x = np.asarray(x, float)
    error, small = np.asarray(_stirling_series(np.maximum(x, 8), 0)), x < 8
    low = x[small]
    error[small] = special.gammaln(low) - (low - 0.5) * np.log(low) + low - LOG_SQRT_2PI
    return error


def _stirling_series(x: Array, order: int) -> Array:
    return _power_series(1 / (x * x), _STIRLING_DERIVATIVES[order]) * (1 / x) ** (order + 1)


def _stirling(x: Array, order: int) -> Array:
    """Stirling's error, or its first or second derivative, for JAX, whose own log Γ is slow."""
    small = x < 8
    z, low = m.where(small, x + 8, x), m.where(small, x, 1.0)
    # Below 8 the series is too rough, so it is taken at x + 8 and brought down by Γ(x + 1) = x Γ(x).
    top, pair, middle = low + 8, low * (low + 8), low + 4
    factors = pair + 7, pair + 12, pair + 15
    if order == 0:
        descent = (low + 0.5) * m.log(top / low) - 8 + m.log(top**7 / (math.prod(factors) * middle))
    elif order == 1:
        descent = m.log(top / low) - middle / pair - 1 / middle - 2 * middle * sum(1 / factor for factor in factors)
    else:
        bends = sum((4 * middle**2 / factor - 2) / factor for factor in factors)
        descent = (2 * middle**2 / pair - 9) / pair + 1 / middle**2 + bends
    return _stirling_series(z, order) + m.where(small, descent, 0.0)


@cache
def _jax_stirling_error() -> Callable[[Array], Array]:
    """Stating the derivatives saves much of the work of every kernel that has a gamma function."""
    import jax

    error, slope = jax.custom_jvp(lambda x: _stirling(x, 0)), jax.custom_jvp(lambda x: _stirling(x, 1))
    error.defjvps(lambda tangent, _, x: tangent * slope(x))
    slope.defjvps(lambda tangent, _, x: tangent * _stirling(x, 2))
    return error


def trigamma_excess(x: Array) -> Array:
    """ψ′(x) - 1 / x, which keeps its digits as x grows."""
    return 0.5 / x**2 + _stirling(x, 2)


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


def t_quantile(q: Array, degrees: Array) -> Array:
    """Student's t. With enough degrees of freedom, Fisher's series is exact and far quicker than SciPy. NumPy only."""
    z = special.ndtri(q)
    with np.errstate(all="ignore"):
        terms = [_power_series(z * z, coefficients) / divisor for coefficients, divisor in _FISHER]
        quantiles = np.array(z * _power_series(1 / np.asarray(degrees, float), terms))
    if (few := ~(degrees > 60 * (z * z + 1))).any():
        quantiles[few] = special.stdtrit(*(np.broadcast_to(value, few.shape)[few] for value in (degrees, q)))
    return quantiles


def from_one_tail(log_tail: Array, is_lower: Array) -> Tails:
    """Both tails, from whichever of them is known precisely."""
    rest = m.log1mexp(log_tail)
    return m.where(is_lower, log_tail, rest), m.where(is_lower, rest, log_tail)


def from_smaller_tail(logcdf: Array, logsf: Array) -> Tails:
    """Both tails, from two that are each precise only while small."""
    return from_one_tail(m.where(logcdf < logsf, logcdf, logsf), logcdf < logsf)


def log_between(lower: Tails, upper: Tails) -> Array:
    """The log chance between two points, from the tails at each. It is taken on the side where both are small."""
    on_left = lower[0] < -m.LOG_2
    larger, smaller = m.where(on_left, upper[0], lower[1]), m.where(on_left, lower[0], upper[1])
    return m.where(larger == -np.inf, -np.inf, larger + m.log1mexp(smaller - larger))


def gamma_tails(shape: Array, log_x: Array) -> Tails:
    """The log tails at x of a gamma distribution with unit scale."""
    if m.is_jax(shape, log_x):
        return _gamma_tails_by_fraction(shape, log_x)
    shape, log_x = np.broadcast_arrays(shape, log_x)
    lower, upper = _scipy_tails(special.gammainc, special.gammaincc, shape, np.exp(log_x))
    return _mend_underflow(lower, upper, _far_gamma_tails, shape, log_x)


def beta_tails(a: Array, b: Array, logit: Array) -> Tails:
    """The log tails of a beta distribution at the x with this logit."""
    if m.is_jax(a, b, logit):
        return _beta_tails_by_fraction(a, b, logit)
    a, b, logit = np.broadcast_arrays(a, b, logit)
    flip = logit > 0  # SciPy takes x alone, so it is given the smaller of x and 1 - x.
    arguments = np.where(flip, b, a), np.where(flip, a, b), special.expit(-np.abs(logit))
    near, far = _scipy_tails(special.betainc, _upper_beta_tail, *arguments)
    return _mend_underflow(np.where(flip, far, near), np.where(flip, near, far), _beta_tails_by_fraction, a, b, logit)


def count_beta_tails(a: Array, count: Array, logit: Array) -> Tails:
    """`beta_tails` where b is a whole number. Both tails and their derivatives stay precise as a goes to 0.

    There the lower tail is 1 - O(a) even for a small x, so its log comes from DLMF 8.17.7, whose terms are all O(a).
    """
    if not m.is_jax(a, count, logit):  # SciPy has a series of its own for this.
        return beta_tails(a, count, logit)
    is_lost = (a < _SMALL_SHAPE) & (logit < -m.log(count))
    general = beta_tails(m.where(is_lost, _SMALL_SHAPE, a), count, logit)
    a, logit = m.where(is_lost, a, _SMALL_SHAPE), m.where(is_lost, logit, -m.log(count))
    logcdf = _log_small_shape_tail(a, count, logit)
    return m.where(is_lost, logcdf, general[0]), m.where(is_lost, m.log1mexp(logcdf), general[1])


@looping
def _log_small_shape_tail(a: Array, count: Array, logit: Array) -> Array:
    def step(n: Array, series: Array, a: Array, count: Array, x: Array) -> Array:
        return (n - count) * x / n * (1 / (a + n) + series)

    series = count_down(step, _SMALL_SHAPE_TERMS, 0.0, a, count, m.expit(logit))
    # log Γ(count + a) - log Γ(count) - log Γ(1 + a), to second order in a.
    digamma, trigamma = m.log(count) - 0.5 / count + _stirling(count, 1), 1 / count + trigamma_excess(count)
    log_scale = a * (digamma + np.euler_gamma) + a**2 * (trigamma - np.pi**2 / 6) / 2
    return log_scale - a * m.softplus(-logit) + m.log1p(a * series)


def _upper_beta_tail(a: Array, b: Array, x: Array) -> Array:
    """SciPy's own takes ten times as long as the mirror image, so it is kept for where 1 - x would lose digits."""
    upper, small = special.betainc(b, a, 1 - x), x < 1e-3
    upper[small] = special.betaincc(a[small], b[small], x[small])
    return upper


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


def _far_gamma_tails(shape: Array, log_x: Array) -> Tails:
    """Where a tail underflows. Two asymptotic terms (DLMF 8.11.6) do where the fraction is slow or needless."""
    log_ratio = log_x - np.log(shape)
    gap = np.abs(np.expm1(log_ratio))
    log_tail = log_gamma_kernel(shape, log_ratio) - np.log(shape * gap + 1 / np.abs(np.expm1(-log_ratio)))
    logcdf, logsf = from_one_tail(log_tail, log_ratio < 0)
    if (is_near := (shape < _ASYMPTOTIC) & (log_tail > -_ASYMPTOTIC)).any():
        logcdf[is_near], logsf[is_near] = _gamma_tails_by_fraction(shape[is_near], log_x[is_near])
    return logcdf, logsf


def _gamma_tails_by_fraction(shape: Array, log_x: Array) -> Tails:
    x = m.exp(log_x)
    log_tail = log_gamma_kernel(shape, log_x - m.log(shape)) - m.log(_gamma_fraction(shape, x))
    return from_one_tail(log_tail, x < shape + 4)


def _beta_tails_by_fraction(a: Array, b: Array, logit: Array) -> Tails:
    is_lower = logit < m.log((a + 1) / (b + 1))
    a, b, logit = m.where(is_lower, a, b), m.where(is_lower, b, a), m.where(is_lower, logit, -logit)
    return from_one_tail(log_beta_kernel(a, b, logit) - m.log(_beta_fraction(a, b, logit)), is_lower)


# The fractions are evaluated from their last terms back. The count of terms is fixed beforehand: at a whole-number
# shape the value settles early, but its derivatives do not.


@looping
def _gamma_fraction(a: Array, x: Array) -> Array:
    """Euler's fraction for the power series of the lower tail, and Legendre's for the upper (DLMF 8.7.1, 8.9.2)."""

    def step(n: Array, rest: Array, a: Array, x: Array) -> Array:
        lower = a + n - 1 + x * (n > 1) - (a + n - 1) * x / rest
        return m.where(x < a + 4, lower, x + 2 * n - 1 - a + n * (a - n) / rest)

    count = 36 + m.minimum(9 * m.sqrt(a), 40 / m.absolute(m.log(x / a)))
    return count_down(step, m.minimum(count, _MOST_TERMS), np.inf, a, x)


@looping
def _beta_fraction(a: Array, b: Array, logit: Array) -> Array:
    """The even part of DLMF 8.17.22, arranged so that nothing cancels when a is huge."""

    def step(n: Array, rest: Array, a: Array, b: Array, x: Array, gap: Array) -> Array:
        k = n - 1
        whole = k + k * (b - k) * x / (a + m.maximum(2 * k - 1, 1.0)) + (a + k) * (gap + 1 + k * (2 - x)) / (a + k + n)
        return whole + (a + k) * (a + b + k) * n * (b - n) * (x / (a + k + n)) ** 2 / rest

    x, complement = m.expit(logit), m.expit(-logit)
    count = 100 + m.minimum(4 * m.sqrt(m.minimum(a, b)), 40 / m.absolute(logit - m.log(a / b)))
    # Past term b it converges geometrically, and faster still when x is far out in the tail.
    count = m.minimum(count, 8 + b + m.minimum(12 / m.arcsinh(m.exp(-logit / 2)), 100 * m.exp(logit) / a))
    return count_down(step, m.minimum(count, _MOST_TERMS), np.inf, a, b, x, a * complement - b * x)
