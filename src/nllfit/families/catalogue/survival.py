"""Lifetimes whose hazard has another shape than the Weibull's: log-logistic, Gompertz and generalised gamma."""

import numpy as np

from nllfit.families.base import Family, Parameter, Params, moments, quartiles
from nllfit.families.catalogue.lifetimes import LogNormal, Weibull
from nllfit.families.links import CLOGLOG, IDENTITY, LATENT, LOG, LOGIT
from nllfit.families.maths import (
    LOG_SQRT_2PI,
    Array,
    Numeric,
    absolute,
    exp,
    log,
    log1p,
    log_ndtr,
    maximum,
    sqrt,
    where,
)
from nllfit.families.maths.special import (
    Tails,
    across_zero,
    exp_bend,
    expm1_ratio,
    from_one_tail,
    gamma_tails,
    log1p_ratio,
    log_gamma_bend,
    log_mills_ratio,
    log_rising,
    stirling_error,
)
from nllfit.families.numerics.quadrature import mean_and_variance
from nllfit.families.support import POSITIVE, REAL
from nllfit.plumbing.arrays import Floats


class LogLogistic(Family):
    """P(Y > y) = 1 / (1 + (y / scale)^shape), so scale is the median. The hazard rises, then falls, if shape > 1."""

    name = "log_logistic"
    support = POSITIVE
    parameters = Weibull.parameters
    elsewhere = "flexsurv `llogis`, `survreg`; SciPy `fisk(shape, scale=scale)`"

    def log_kernel(self, y: Numeric, scale: Numeric, shape: Numeric) -> Array:
        return log(shape) + sum(self.log_tails(y, scale, shape))

    def log_constant(self, y: Numeric) -> Array:
        return -log(y)

    def log_tails(self, y: Numeric, scale: Numeric, shape: Numeric) -> Tails:
        z = shape * (log(y) - log(scale))
        return LOGIT.log(z), LOGIT.log1m(z)

    def start(self, y: Floats, weights: Floats) -> Params:
        median, spread = quartiles(log(y), weights)
        return {"scale": np.exp(median), "shape": 2 * np.log(3) / spread}

    def known_information(self, scale: Array, shape: Array) -> Params:
        return {"scale": (shape / scale) ** 2 / 3, "shape": (np.pi**2 + 3) / (9 * shape**2)}

    def mean(self, scale: Floats, shape: Floats) -> Floats:
        return np.where(shape > 1, scale / np.sinc(1 / shape), np.inf)

    def variance(self, scale: Floats, shape: Floats) -> Floats:
        # E Yᵏ = scaleᵏ Γ(1 + k / shape) Γ(1 - k / shape).
        bend = sum(4 * log_gamma_bend(2 * side / shape) - 2 * log_gamma_bend(side / shape) for side in (-1, 1))
        return np.where(shape > 2, self.mean(scale, shape) ** 2 * np.expm1(bend / shape**2), np.inf)

    def bulk(self, scale: Floats, shape: Floats) -> tuple[Floats, Floats]:
        return scale, 1.6 * scale / shape

    def mode(self, scale: Floats, shape: Floats) -> Array:
        return scale * (np.maximum(shape - 1, 0) / (shape + 1)) ** (1 / shape)

    def quantile(self, q: Floats, scale: Floats, shape: Floats) -> Floats:
        return scale * (q / (1 - q)) ** (1 / shape)


class Gompertz(Family):
    """The hazard is rate × exp(growth × y), as that of adult mortality is. Terms in rate give hazard ratios."""

    name = "gompertz"
    support = POSITIVE
    parameters = (Parameter("rate", "location", LOG, POSITIVE), Parameter("growth", "shape", LOG, POSITIVE))
    elsewhere = "flexsurv `gompertz`, with shape = growth; SciPy `gompertz(rate / growth, scale=1 / growth)`"

    def _log_cumulative_hazard(self, y: Numeric, rate: Numeric, growth: Numeric) -> Array:
        return log(rate) + log(y) + growth * y + log(expm1_ratio(-growth * y))

    def _lifetime(self, cumulative_hazard: Floats, rate: Floats, growth: Floats) -> Floats:
        return cumulative_hazard / rate * log1p_ratio(growth * cumulative_hazard / rate)

    def log_kernel(self, y: Numeric, rate: Numeric, growth: Numeric) -> Array:
        return log(rate) + growth * y - exp(self._log_cumulative_hazard(y, rate, growth))

    def log_tails(self, y: Numeric, rate: Numeric, growth: Numeric) -> Tails:
        log_hazard = self._log_cumulative_hazard(y, rate, growth)
        return CLOGLOG.log(log_hazard), CLOGLOG.log1m(log_hazard)

    def start(self, y: Floats, weights: Floats) -> Params:
        mean, spread = moments(y, weights)
        # No one value may rule the likelihood, nor the hazard overflow. The rate is then the best for this growth.
        growth = 1 / max(1.5 * spread, (y.max() - mean) / 3, y.max() / 300)
        return {"rate": 1 / np.average(y * expm1_ratio(growth * y), weights=weights), "growth": growth}

    def known_information(self, rate: Array, growth: Array) -> Params:
        return {"rate": 1 / rate**2}

    def _moments(self, rate: Floats, growth: Floats) -> tuple[Floats, Floats]:
        def node(u: Floats) -> tuple[Floats, Floats]:  # The cumulative hazard is a standard exponential, and u its log.
            return self._lifetime(np.exp(u), rate, growth), u - np.exp(u)

        return mean_and_variance(node, np.linspace(-32, 4, 91), rate, growth)

    def mean(self, rate: Floats, growth: Floats) -> Floats:
        return self._moments(rate, growth)[0]

    def variance(self, rate: Floats, growth: Floats) -> Floats:
        return self._moments(rate, growth)[1]

    def bulk(self, rate: Floats, growth: Floats) -> tuple[Floats, Floats]:
        return self._lifetime(np.log(2), rate, growth), 1 / (rate + growth)

    def mode(self, rate: Floats, growth: Floats) -> Array:
        return np.maximum(np.log(growth / rate), 0) / growth

    def quantile(self, q: Floats, rate: Floats, growth: Floats) -> Floats:
        return self._lifetime(-np.log1p(-q), rate, growth)


_NEARLY_LOGNORMAL = 0.02
"""Below this |shape|, the gamma's own shape is so large that Temme's expansion is both precise and far quicker."""
_LEAST_SHAPE = 1e-8
"""Stands for 0 where a formula divides by the shape. It balances that error against rounding."""


class GeneralizedGamma(Family):
    """(y / exp(mu))^(shape / sigma) is gamma with mean 1 and variance shape². Lognormal at shape 0, Weibull at 1.

    It is a gamma where shape = sigma. This form is Prentice's (Biometrika 1974).
    """

    name = "generalized_gamma"
    support = POSITIVE
    parameters = (
        Parameter("mu", "location", IDENTITY, REAL),
        Parameter("sigma", "spread", LOG, POSITIVE),
        # Further out it is all but a power law that ends at the largest or the least value, where sigma collapses.
        Parameter("shape", "shape", LATENT, REAL, fitted_range=(-5.0, 5.0)),
    )
    has_local_optima = True
    special_cases = (LogNormal, Weibull)
    elsewhere = "flexsurv `gengamma`, with Q = shape"

    def log_kernel(self, y: Numeric, mu: Numeric, sigma: Numeric, shape: Numeric) -> Array:
        w, is_near = (log(y) - mu) / sigma, absolute(shape) < _NEARLY_LOGNORMAL
        excess = where(is_near, shape**2 / 12 - shape**6 / 360, stirling_error(where(is_near, 1.0, shape) ** -2))
        return -(w**2) * exp_bend(shape * w) - log(sigma) - LOG_SQRT_2PI - excess

    def log_constant(self, y: Numeric) -> Array:
        return -log(y)

    def log_tails(self, y: Numeric, mu: Numeric, sigma: Numeric, shape: Numeric) -> Tails:
        w, is_near = (log(y) - mu) / sigma, absolute(shape) < _NEARLY_LOGNORMAL
        far = where(is_near, 1.0, shape)
        lower, upper = gamma_tails(far**-2, far * where(is_near, 0.0, w) - 2 * log(absolute(far)))
        logcdf, logsf = _nearly_normal_tails(w, where(is_near, shape, 0.0))
        return where(is_near, logcdf, where(far > 0, lower, upper)), where(is_near, logsf, where(far > 0, upper, lower))

    def start(self, y: Floats, weights: Floats) -> Params:
        return LogNormal().start(y, weights) | {"shape": 0.1}

    def _log_moment(self, power: Floats, shape: Floats) -> Floats:
        """log E exp(power × w), for w = (log y - mu) / sigma."""
        shape = np.where(np.abs(shape) < _LEAST_SHAPE, _LEAST_SHAPE, shape)
        return np.where(power * shape > -1, log_rising(shape**-2, power / shape), np.inf)

    def mean(self, mu: Floats, sigma: Floats, shape: Floats) -> Floats:
        return np.exp(mu + self._log_moment(sigma, shape))

    def variance(self, mu: Floats, sigma: Floats, shape: Floats) -> Floats:
        first, second = self._log_moment(sigma, shape), self._log_moment(2 * sigma, shape)
        return np.where(second < np.inf, np.exp(2 * (mu + first)) * np.expm1(second - 2 * first), np.inf)

    def bulk(self, mu: Floats, sigma: Floats, shape: Floats) -> tuple[Floats, Floats]:
        return np.exp(mu), sigma * np.sqrt(1 + shape**2 / 2) * np.exp(mu)

    def mode(self, mu: Floats, sigma: Floats, shape: Floats) -> Array:
        return np.where(sigma * shape < 1, np.exp(mu - sigma**2 * log1p_ratio(-sigma * shape)), 0.0)


def _nearly_normal_tails(w: Numeric, shape: Numeric) -> Tails:
    """Temme's uniform expansion of the gamma's tails (DLMF 8.12.8), to its second coefficient."""
    x = shape * w
    z = w * sqrt(2 * exp_bend(x))
    series = (-1 / 3, 1 / 12, -1 / 1080, -19 / 12960)
    first = across_zero(x, lambda x: (1 / expm1_ratio(x) - 1 / sqrt(2 * exp_bend(x))) / x, series)
    second = -1 / 540 / (1 + absolute(x) ** 3) - x / 288 / (1 + x**4)  # It fades, as the true one does, far out.
    distance, correction = where(z < 0, -z, z), where(z < 0, -shape, shape) * (first + shape**2 * second)
    return from_one_tail(
        log_ndtr(-distance) + log1p(maximum(correction / exp(log_mills_ratio(distance)), 1e-15 - 1)), z < 0
    )
