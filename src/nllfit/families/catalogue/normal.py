"""The normal distribution and Student's t."""

import numpy as np
from scipy import special

from nllfit.families.base import Convexity, Family, Parameter, Params, moments, quartiles
from nllfit.families.links import IDENTITY, LOG
from nllfit.families.maths import (
    LOG_2,
    LOG_SQRT_2PI,
    Array,
    Numeric,
    absolute,
    exp,
    log,
    log1p,
    log_ndtr,
    minimum,
    where,
)
from nllfit.families.maths.special import Tails, beta_tails, from_one_tail, log_rising, t_quantile, trigamma_excess
from nllfit.families.support import POSITIVE, REAL
from nllfit.plumbing.arrays import Floats


class Normal(Family):
    """Mean mu and standard deviation sigma."""

    name = "normal"
    support = REAL
    parameters = (Parameter("mu", "location", IDENTITY, REAL), Parameter("sigma", "spread", LOG, POSITIVE))
    convexity = Convexity("rescaled", links=("identity",))
    elsewhere = "gamlss `NO`; SciPy `norm(mu, sigma)`"

    def __init__(self, **links: str) -> None:
        super().__init__(**links)
        self.is_gaussian = [parameter.link for parameter in self.parameters] == [IDENTITY, LOG]

    def log_kernel(self, y: Numeric, mu: Numeric, sigma: Numeric) -> Array:
        return -(((y - mu) / sigma) ** 2) / 2 - log(sigma) - LOG_SQRT_2PI

    def log_tails(self, y: Numeric, mu: Numeric, sigma: Numeric) -> Tails:
        z = (y - mu) / sigma
        return log_ndtr(z), log_ndtr(-z)

    def start(self, y: Floats, weights: Floats) -> Params:
        mean, spread = moments(y, weights)
        return {"mu": mean, "sigma": spread}

    def known_information(self, mu: Array, sigma: Array) -> Params:
        return {"mu": 1 / sigma**2, "sigma": 2 / sigma**2}

    def mean(self, mu: Floats, sigma: Floats) -> Floats:
        return mu

    mode = mean

    def variance(self, mu: Floats, sigma: Floats) -> Floats:
        return sigma**2

    def quantile(self, q: Floats, mu: Floats, sigma: Floats) -> Floats:
        return mu + sigma * special.ndtri(q)

    def crps(self, y: Floats, mu: Floats, sigma: Floats) -> Floats:
        z = (y - mu) / sigma
        return sigma * (z * special.erf(z / np.sqrt(2)) + 2 * np.exp(-(z**2) / 2 - LOG_SQRT_2PI) - 1 / np.sqrt(np.pi))

    def sample(self, rng: np.random.Generator, mu: Floats, sigma: Floats) -> Array:
        return rng.normal(mu, sigma)

    def total_of(self, count: Numeric, mu: Numeric, sigma: Numeric) -> Params:
        return {"mu": count * mu, "sigma": count**0.5 * sigma}

    def averaged(self, variances: Floats, mu: Floats, sigma: Floats) -> tuple[Family, Params] | None:
        if not self.is_gaussian:
            return None
        of_mean, of_log_sigma = variances.T
        widened = {"mu": mu, "sigma": np.sqrt(sigma**2 + of_mean)}
        if not of_log_sigma.any():
            return self, widened
        # A sigma estimated on nu degrees of freedom has a log with variance 1 / (2 nu).
        return StudentT(), {**widened, "nu": 0.5 / np.maximum(of_log_sigma, 1e-18)}


class StudentT(Family):
    """Centre mu, scale sigma and nu degrees of freedom. The variance is sigma² nu / (nu - 2)."""

    name = "student_t"
    support = REAL
    parameters = (
        Parameter("mu", "location", IDENTITY, REAL),
        Parameter("sigma", "spread", LOG, POSITIVE),
        Parameter("nu", "shape", LOG, POSITIVE),
    )
    has_local_optima = True
    limiting_cases = (Normal,)
    elsewhere = "gamlss `TF`; SciPy `t(nu, mu, sigma)`"

    def log_kernel(self, y: Numeric, mu: Numeric, sigma: Numeric, nu: Numeric) -> Array:
        z = (y - mu) / sigma
        return log_rising(nu / 2, 0.5) - LOG_SQRT_2PI - log(sigma) - (nu + 1) / 2 * log1p(z**2 / nu)

    def log_tails(self, y: Numeric, mu: Numeric, sigma: Numeric, nu: Numeric) -> Tails:
        z = (y - mu) / sigma
        central = absolute(z) < 1e-5  # There log |z| has no derivative, and the CDF is a straight line.
        outer, _ = beta_tails(nu / 2, 0.5, log(nu) - 2 * log(absolute(where(central, 1.0, z))))
        line = log1p(2 * where(central, z, 0.0) * exp(log_rising(nu / 2, 0.5) - LOG_SQRT_2PI))
        return from_one_tail(where(central, line, outer) - LOG_2, central | (z < 0))

    def start(self, y: Floats, weights: Floats) -> Params:
        median, spread = quartiles(y, weights)
        return {"mu": median, "sigma": spread / 1.4, "nu": 8.0}

    def known_information(self, mu: Array, sigma: Array, nu: Array) -> Params:
        # Lange, Little and Taylor (JASA 1989). That in nu cancels as nu grows, and by then it falls like nu⁻⁴.
        few = minimum(nu, 1000.0)
        in_nu = (trigamma_excess(few / 2) - trigamma_excess((few + 1) / 2)) / 4 - 1 / (few * (few + 1) * (few + 3))
        scaled = (nu + 3) * sigma**2
        return {"mu": (nu + 1) / scaled, "sigma": 2 * nu / scaled, "nu": in_nu * (few / nu) ** 4}

    def mean(self, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        return np.where(nu > 1, mu, np.nan)

    def mode(self, mu: Floats, sigma: Floats, nu: Floats) -> Array:
        return mu

    def variance(self, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        return np.select([nu > 2, nu > 1], [sigma**2 * nu / (nu - 2), np.inf], np.nan)

    def bulk(self, mu: Floats, sigma: Floats, nu: Floats) -> tuple[Floats, Floats]:
        return mu, sigma

    def quantile(self, q: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        return mu + sigma * t_quantile(q, nu)

    def crps(self, y: Floats, mu: Floats, sigma: Floats, nu: Floats) -> Floats:
        # E|Y - y| - E|Y - Y'| / 2. Its two poles at nu = 1 cancel, and it holds down to nu = ½.
        nu = np.where(np.abs(nu - 1) < 1e-7, 1 + 1e-7, nu)
        z = (y - mu) / sigma
        peak = np.exp(log_rising(nu / 2, 0.5) - LOG_SQRT_2PI)
        distance = z * (2 * special.stdtr(nu, z) - 1) + 2 * peak * nu / (nu - 1) * np.exp(
            (1 - nu) / 2 * log1p(z**2 / nu)
        )
        scatter = 2 * peak**2 * nu / (nu - 1) * np.sqrt(np.pi * nu / (nu - 0.5)) / np.exp(log_rising(nu - 0.5, 0.5))
        return np.where(nu > 0.5, sigma * (distance - scatter), np.inf)

    def sample(self, rng: np.random.Generator, mu: Floats, sigma: Floats, nu: Floats) -> Array:
        return mu + sigma * rng.standard_t(nu)

    def total_of(self, count: Numeric, mu: Numeric, sigma: Numeric, nu: Numeric) -> Params:
        # A sum of t variables is no t, but this one has its mean and variance.
        return {"mu": count * mu, "sigma": count**0.5 * sigma, "nu": nu}
