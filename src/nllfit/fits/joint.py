"""Making joint draws of the estimates agree, in each row, with the averaged distribution that is predicted there."""

import numpy as np
from scipy import special

from nllfit.families.base import Family
from nllfit.families.distribution.averaging import MOST_CONJUGATE, MOST_SHAPE_SD
from nllfit.plumbing.arrays import Floats

_NEARLY_NORMAL = 30.0
"""Degrees of freedom from which the cube root of a χ² is as good as normal (Wilson and Hilferty, PNAS 1931)."""


def as_averaged(
    family: Family, covariance: Floats, is_conjugate: bool, errors: Floats, effects: Floats | float
) -> Floats:
    """The whole move of the linear predictors, from normal errors (draws, rows, k) and the effects of new groups."""
    std_errors = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    is_other = np.arange(std_errors.shape[1]) >= len(family.parameters[0].labels)
    shrinkage = np.where(is_other & (std_errors > MOST_SHAPE_SD), MOST_SHAPE_SD / np.maximum(std_errors, 1e-300), 1)
    moves, std_errors = errors * shrinkage, std_errors * shrinkage
    if not family.is_gaussian:
        return moves + effects
    is_student = (std_errors[:, 1] > 0) & (is_conjugate | (std_errors[:, 1] ** 2 <= MOST_CONJUGATE))
    log_ratios = _log_sigma_ratios(moves[:, is_student, 1], std_errors[is_student, 1])
    moves[:, is_student, 1] = log_ratios
    moves = moves + effects
    moves[:, is_student, 0] *= np.exp(log_ratios)
    return moves


def _log_sigma_ratios(errors: Floats, std_errors: Floats) -> Floats:
    """From normal errors in log sigma to those of the same rank when sigma² is its estimate times ν / χ²."""
    z, degrees = errors / std_errors, 0.5 / std_errors**2
    variance = 2 / (9 * degrees)
    shares = np.maximum(1 - variance - z * np.sqrt(variance), 1e-3) ** 3
    few = degrees < _NEARLY_NORMAL
    shares[:, few] = special.chdtri(degrees[few], special.ndtr(z[:, few])) / degrees[few]
    return -np.log(shares) / 2
