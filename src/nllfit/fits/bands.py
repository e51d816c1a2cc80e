"""Intervals for a quantity in each row, from normal uncertainty about that row's linear predictors."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from nllfit.families.base import Family, Params
from nllfit.families.maths.special import t_quantile
from nllfit.families.numerics import natural
from nllfit.plumbing.arrays import Floats

Quantity: TypeAlias = Callable[[Params], Floats]
"""A number for each row, such as the mean, as a function of the parameters."""

_DIFFERENCE = 1e-3
"""In standard errors."""


def legal_parameters(family: Family, eta: Floats) -> Params:
    """The parameters at these linear predictors, held inside their domains where the link does not see to that."""
    params = natural(family.linked(eta))
    for p in family.parameters:
        if not p.domain.covers(p.link.range):
            params[p.name] = np.clip(params[p.name], p.domain.lower + 1e-100, p.domain.upper - 1e-16)
    return params


def band(
    family: Family,
    quantity: Quantity,
    centre: Floats,
    covariance: Floats,
    degrees: Floats | float,
    level: float,
    limits: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Move the linear predictors in the direction that changes the quantity most, so that the ends are legal values."""

    def at(eta: Floats) -> Floats:
        return quantity(legal_parameters(family, eta))

    steps = _DIFFERENCE * np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    changes = np.column_stack(
        [at(centre + steps * unit) - at(centre - steps * unit) for unit in np.eye(steps.shape[1])]
    )
    slopes = np.nan_to_num(changes / np.abs(changes).max(axis=1, keepdims=True) / steps, posinf=0, neginf=0)
    direction = np.einsum("rij,rj->ri", covariance, slopes)
    direction = np.nan_to_num(direction / np.sqrt(np.einsum("ri,ri->r", direction, slopes))[:, None])
    # A parameter that the quantity does not depend on stays put, lest it go where the quantity does not exist.
    direction *= slopes != 0
    # A spread's own bounds need no allowance for uncertainty about that spread.
    is_location = slopes[:, : len(family.parameters[0].labels)].any(axis=1)
    margin = t_quantile((1 + level) / 2, np.where(is_location, degrees, np.inf))[:, None] * direction
    ends = [at(centre - margin), at(centre + margin)]
    lower, upper = np.minimum(*ends), np.maximum(*ends)
    return (lower, upper) if limits is None else (np.fmin(lower, at(limits)), np.fmax(upper, at(limits)))
