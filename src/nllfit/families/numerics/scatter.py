"""Half the expected gap between two draws, E|Y - Y'| / 2. The CRPS is E|Y - y| less this."""

from collections.abc import Callable

import numpy as np

from nllfit.families import numerics
from nllfit.families.base import Family, Params
from nllfit.families.maths.special import log1p_ratio
from nllfit.plumbing.arrays import Floats


def scatter(log_power: Callable[[Floats], Floats], log_floor: Floats, variance: Floats, step: float = 0.05) -> Floats:
    """∫ (1 - |φ(t)|²) / (π t²) dt, for a characteristic function φ. log |φ|² falls from 0 towards `log_floor`.

    What is integrated is the difference from a curve that has the same two ends and a known integral.
    """
    height = -np.expm1(log_floor)
    knee, total = np.sqrt(height / variance), np.pi / 2
    for u in np.arange(-1.6, 2.7, step):
        ratio = np.exp(2.5 * np.sinh(u))
        difference = -np.expm1(log_power(knee * ratio)) / height - ratio**2 / (1 + ratio**2)
        total = total + difference / ratio * 2.5 * np.cosh(u) * step
    return np.where(variance > 0, total * height / (np.pi * knee), 0.0)


def count_crps(family: Family, y: Floats, params: Params, mu: Floats, alpha: Floats | float) -> Floats:
    """For a count with variance mu + alpha mu².

    That is the negative binomial, the Poisson at alpha = 0, and the binomial at alpha = -1 / trials.
    """
    variance = np.maximum(mu + alpha * mu**2, 0)

    def log_power(t: Floats) -> Floats:
        # The integral runs over half a period of φ, as t = 2 tan(angle / 2).
        first_order = 4 * variance / (1 + 4 / t**2)
        return -first_order * log1p_ratio(np.maximum(alpha * first_order, -1))

    log_mass, logcdf = numerics.logpdf(family, np.floor(y), params), numerics.log_tails(family, y, params)[0]
    shortfall = np.where(log_mass > -np.inf, mu * (1 + alpha * np.floor(y)) * np.exp(log_mass), 0.0)
    distance = (y - mu) * (2 * np.exp(logcdf) - 1) + 2 * shortfall
    return np.maximum(distance - scatter(log_power, log_power(np.array(np.inf)), variance), 0)
