"""What any family gets from its density and tails alone. Here are those two, at any y. Nothing is random."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from nllfit.families.maths import Array, plain
from nllfit.families.maths.special import Tails

if TYPE_CHECKING:
    from nllfit.families.base import Family, Params


def take(params: Params, rows: Array) -> Params:
    return {name: value[rows] for name, value in params.items()}


def natural(params: Params) -> Params:
    return {name: plain(value) for name, value in params.items()}


def _interior(family: Family) -> float:
    return float(family.support.lower if family.support.discrete else family.support.from_real(np.zeros(()))[0])


def logpdf(family: Family, y: Array, params: Params) -> Array:
    """The log density at any y, inside the support or not."""
    lower, upper = family.limits(**natural(params))
    inside = family.support.contains(y) & (y >= lower) & (y <= upper)
    return np.where(inside, family.logpdf(np.where(inside, y, _interior(family)), **params), -np.inf)


def log_tails(family: Family, y: Array, params: Params) -> Tails:
    """Both log tails at any y, inside the support or not."""
    lower, upper = family.limits(**natural(params))
    y = np.floor(y) if family.support.discrete else y
    below, above = (y < lower) if family.support.closed else (y <= lower), y >= upper
    logcdf, logsf = family.log_tails(np.where(outside := below | above, _interior(family), y), **params)
    if not outside.any():
        return logcdf, logsf
    return np.select([below, above], [-np.inf, 0.0], logcdf), np.select([below, above], [0.0, -np.inf], logsf)


def normal_score(logcdf: Array, logsf: Array) -> Array:
    """The standard normal value with the same tails."""
    return np.where(logcdf < logsf, 1, -1) * special.ndtri_exp(np.minimum(logcdf, logsf))


def point_mass(family: Family, params: Params, *, is_upper: bool = False) -> Array:
    """The chance that a continuous response lies on the lower end of its support, or else on the upper."""
    end = family.support.upper if is_upper else family.support.lower
    if end not in family.support.point_masses:
        return 0.0
    return np.exp(logpdf(family, np.full(len(params[family.parameters[0].name]), float(end)), params))
