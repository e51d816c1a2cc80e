"""The log evidence of a penalised fit, and the degrees of freedom that a test should give it."""

import numpy as np

from nllfit.engine.objective import Optimum
from nllfit.families.maths import LOG_SQRT_2PI
from nllfit.optimize.inverse import Inverse
from nllfit.plumbing.arrays import Floats


def log_evidence(optimum: Optimum, log_constant: float) -> float:
    """Laplace's approximation, with a flat prior of density 1 on each coefficient that has no other.

    It is the log-likelihood, plus the log of the normal priors' density, plus ½ log det 2πV.
    """
    precision, objective = optimum.precision, optimum.objective
    log_prior = np.log(precision[precision > 0]).sum() / 2 - objective.prior.at(optimum.x).value
    of_flat = (objective.free & (precision == 0)).sum() * LOG_SQRT_2PI
    return float(log_constant - optimum.nll + log_prior + of_flat - optimum.factorisation.log_determinant / 2)


def partly_shrunk(inverse: Inverse, precision: Floats) -> float:
    """Σ B (1 - B), over the shares B by which a prior shrinks independent directions: tr(V S) - tr(V S V S).

    A direction that keeps the share F = 1 - B adds 2F - F² to twice the log-likelihood by chance alone (Hastie and
    Tibshirani 1990, section 3.5). So a test's degrees of freedom are the effective ones plus this.
    """
    if not precision.any():
        return 0.0
    return max(float(inverse.diagonal @ precision - inverse.trace_products(precision[None]).item()), 0.0)
