"""Intervals for a quantity in each row, from normal uncertainty about that row's linear predictors."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from nllfit.families.base import Family, Params
from nllfit.families.maths.special import t_quantile
from nllfit.families.numerics import natural
from nllfit.plumbing.arrays import Floats

Quantity: TypeAlias = Callable[[Params], Floats]
"""A number for each row, such as the mean, as a function of the parameters."""

_DIFFERENCE = 1e-3
"""In standard errors."""
_MOST_BEND = 0.4
"""As a share of the move. Beyond a half, the series would turn back on itself."""
_TURNS = 3


def legal_parameters(family: Family, eta: Floats) -> Params:
    """The parameters at these linear predictors, held inside their domains where the link does not see to that."""
    params = natural(family.linked(eta))
    for p in family.parameters:
        if not p.domain.covers(p.link.range):
            params[p.name] = np.clip(params[p.name], p.domain.lower + 1e-100, p.domain.upper - 1e-16)
    return params


class Skew(NamedTuple):
    """How the likelihood's contours depart from ellipses, in coordinates z where its Hessian is the identity.

    With third derivatives T, the point z - T[z, z] / 6 has the deviance |z|², up to terms of the fourth order.
    """

    roots: Floats
    """(rows, k, z): how each row's linear predictors follow z."""
    third_derivatives: Floats

    def moves(self, z: Floats) -> tuple[Floats, Floats]:
        """Each row's move for its own z, and the derivative of that."""
        turn = np.einsum("abc,rc->rab", self.third_derivatives, z) / 6
        bend = np.einsum("rab,rb->ra", turn, z)
        excess = np.linalg.norm(bend, axis=1) / (_MOST_BEND * np.linalg.norm(z, axis=1) + 1e-300)
        share = 1 / np.maximum(excess, 1)[:, None]
        return np.einsum("rka,ra->rk", self.roots, z - share * bend), self.roots - 2 * share[
            :, :, None
        ] * self.roots @ turn


def band(
    family: Family,
    quantity: Quantity,
    centre: Floats,
    covariance: Floats,
    degrees: Floats | float,
    level: float,
    limits: Floats | None = None,
    skew: Skew | None = None,
) -> tuple[Floats, Floats]:
    """The quantity's extremes over a contour of the likelihood, as a profile finds them, so both ends are legal."""
    steps = _DIFFERENCE * np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))

    def at(eta: Floats) -> Floats:
        return quantity(legal_parameters(family, eta))

    def slopes_at(eta: Floats) -> Floats:
        """Up to a factor in each row."""
        changes = np.column_stack([at(eta + steps * unit) - at(eta - steps * unit) for unit in np.eye(steps.shape[1])])
        return np.nan_to_num(changes / np.abs(changes).max(axis=1, keepdims=True) / steps, posinf=0, neginf=0)

    slopes = slopes_at(centre)
    # A spread's own bounds need no allowance for uncertainty about that spread.
    is_location = slopes[:, : len(family.parameters[0].labels)].any(axis=1)
    radius = t_quantile((1 + level) / 2, np.where(is_location, degrees, np.inf))[:, None]

    def move(side: int) -> Floats:
        if skew is None:
            direction = np.einsum("rij,rj->ri", covariance, slopes)
            return side * radius * np.nan_to_num(direction / np.sqrt(np.einsum("ri,ri->r", direction, slopes))[:, None])
        z = _unit(np.einsum("rka,rk->ra", skew.roots, slopes))
        for _ in range(_TURNS):  # At an extreme, the quantity's gradient points straight out of the contour.
            moves, derivatives = skew.moves(side * radius * z)
            z = _unit(z + 2 * _unit(np.einsum("rka,rk->ra", derivatives, slopes_at(centre + moves * (slopes != 0)))))
        return skew.moves(side * radius * z)[0]

    # A parameter that the quantity does not depend on stays put, lest it go where the quantity does not exist.
    ends = [at(centre + move(side) * (slopes != 0)) for side in (-1, 1)]
    lower, upper = np.minimum(*ends), np.maximum(*ends)
    return (lower, upper) if limits is None else (np.fmin(lower, at(limits)), np.fmax(upper, at(limits)))


def _unit(vectors: Floats) -> Floats:
    return np.nan_to_num(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
