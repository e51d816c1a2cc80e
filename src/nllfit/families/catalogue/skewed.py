"""The sinh-arcsinh distribution, with a parameter for skewness and another for the tails."""

import numpy as np
from scipy import special

from nllfit.families.base import Family, Parameter, Params, quartiles
from nllfit.families.catalogue.normal import Normal
from nllfit.families.links import IDENTITY, LATENT, LOG
from nllfit.families.maths import (
    LOG_2,
    LOG_SQRT_2PI,
    Array,
    Numeric,
    arcsinh,
    log,
    log1p,
    log_ndtr,
    logaddexp,
    sinh,
)
from nllfit.families.maths.special import Tails
from nllfit.families.numerics.quadrature import mean_and_variance
from nllfit.families.support import POSITIVE, REAL
from nllfit.plumbing.arrays import Floats


class SinhArcsinh(Family):
    """sinh(tau asinh((y - mu) / sigma) - nu) is standard normal. nu > 0 skews right, and tau < 1 thickens the tails."""

    name = "sinh_arcsinh"
    support = REAL
    parameters = (
        Parameter("mu", "location", IDENTITY, REAL),
        Parameter("sigma", "spread", LOG, POSITIVE),
        # Past these ranges the shape all but stops changing, while mu and sigma run away to make up for it.
        Parameter("nu", "shape", LATENT, REAL, fitted_range=(-4.0, 4.0), usual_sd=0.5),
        Parameter("tau", "shape", LOG, POSITIVE, fitted_range=(0.01, 12.0), usual_sd=0.5),
    )
    has_local_optima = True
    special_cases = (Normal,)
    elsewhere = "gamlss `SHASHo`"

    def log_kernel(self, y: Numeric, mu: Numeric, sigma: Numeric, nu: Numeric, tau: Numeric) -> Array:
        z = (y - mu) / sigma
        angle = tau * arcsinh(z) - nu
        log_slope = log(tau) - log(sigma) + logaddexp(angle, -angle) - LOG_2 - log1p(z**2) / 2
        return log_slope - sinh(angle) ** 2 / 2 - LOG_SQRT_2PI

    def log_tails(self, y: Numeric, mu: Numeric, sigma: Numeric, nu: Numeric, tau: Numeric) -> Tails:
        normal = sinh(tau * arcsinh((y - mu) / sigma) - nu)
        return log_ndtr(normal), log_ndtr(-normal)

    def start(self, y: Floats, weights: Floats) -> Params:
        median, spread = quartiles(y, weights)
        tau = min(2.3 / np.arcsinh(np.abs(y - median).max() * 1.35 / spread + 1), 1.0)  # No value beyond 5 sd.
        return {"mu": median, "sigma": spread / (2 * np.sinh(0.63 / tau)), "nu": 0.0, "tau": tau}

    def _standard_moments(self, nu: Floats, tau: Floats) -> tuple[Floats, Floats]:
        def node(angle: Floats) -> tuple[Floats, Floats]:
            return np.sinh((angle + nu) / tau), np.log(np.cosh(angle)) - np.sinh(angle) ** 2 / 2

        return mean_and_variance(node, np.linspace(-4, 4, 81), nu, tau)

    def mean(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        return mu + sigma * self._standard_moments(nu, tau)[0]

    def variance(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        return sigma**2 * self._standard_moments(nu, tau)[1]

    def bulk(self, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> tuple[Floats, Floats]:
        return mu + sigma * np.sinh(nu / tau), sigma * np.cosh(nu / tau) / tau

    def quantile(self, q: Floats, mu: Floats, sigma: Floats, nu: Floats, tau: Floats) -> Floats:
        return mu + sigma * np.sinh((np.arcsinh(special.ndtri(q)) + nu) / tau)
