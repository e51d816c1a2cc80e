"""What is known of coefficients whose estimates are infinite.

On the way to such a limit, the NLL falls to its infimum as c exp(-a t). Its excess there, times two, has the χ²
distribution on one degree of freedom, by the profile likelihood and under Jeffreys's prior alike. A normal distribution
of t stands in for that, with the same median and the same one-sided bound.

On that curve the excess equals Newton's decrement g² / H. So the median is found by pulling each such coefficient back
until its decrement is the median excess, and the Hessian there gives a.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nllfit.engine.boundary import Boundary, runaway
from nllfit.engine.objective import Objective, Optimum
from nllfit.engine.penalties import Ridge
from nllfit.optimize.inverse import Inverse
from nllfit.optimize.newton import Point, Tolerance, minimize
from nllfit.plumbing.arrays import Bools, Floats

_MEDIAN_EXCESS, _BOUND_EXCESS = 0.2275, 1.9207
"""Half of χ²'s quantiles at 0.5 and 0.95."""
_Z = 1.96
_VARIANCE_SHARE = _MEDIAN_EXCESS * (np.log(_BOUND_EXCESS / _MEDIAN_EXCESS) / _Z) ** 2
"""The share of 1 / H that puts the end of a 95% interval at the profile likelihood's bound."""
_ANCHOR = 10.0
"""The pull is towards a point this step norm behind the start, so that it is nearly constant along the way."""
_MOST_ROUNDS, _CLOSE_ENOUGH = 10, 0.05
"""The second is on the log of the decrement."""
_MOST_CHECKED, _BISECTIONS = 4, 8
"""With more coefficients at a limit, they are levels of a factor, whose curve is known."""
_ROUGH = Tolerance(1e-6, step_norm=0.01, gain_error=1e-4)


class OneSided(NamedTuple):
    centre: Floats
    covariance: Inverse


def one_sided(posterior: Optimum, boundary: Boundary, start: Floats, variances: Floats) -> OneSided | None:
    """None where no finite point can be found.

    Args:
        posterior: At the boundary, with some coefficients held.
        start: A sound point from which the fit set out.
        variances: Of the coefficients at the boundary, before any was held.
    """
    held, limit = boundary.held, posterior.x
    if not held.any():
        return None
    objective = replace(posterior.objective, free=posterior.objective.free | held)
    # The others stay where they are, or the pull on many empty levels would drag their shared intercept down.
    is_moved = held | runaway(boundary.flat, variances) & objective.free
    x = np.where(runaway(boundary.flat, variances), start, limit)
    if not np.isfinite(objective.at(x, False, posterior.point).value):
        x, is_moved = start, objective.free
    sides = np.where(limit == start, 1.0, np.sign(limit - start))
    distances = _ANCHOR * _unit_changes(objective, x, held)
    anchor = start - sides * distances
    precision = weakest = np.where(held, _MEDIAN_EXCESS * _ANCHOR / distances**2, 0.0)
    point, found = posterior.point, None
    for _ in range(_MOST_ROUNDS):
        pulled = replace(objective, free=is_moved, others=(*objective.others, Ridge(precision, anchor)))
        result = minimize(pulled, x, _ROUGH, near=point, most_steps=60)
        if result.outcome == "failed":
            break
        x, point = result.point.x, objective.at(result.point.x, True, result.point)
        factorisation = point.factor(objective.free)
        if factorisation.least_pivot < 1e-10:  # The likelihood alone says nothing here, or curves down.
            factorisation = result.point.factor(objective.free)
        found, inverse = (point, factorisation.inverse), factorisation.inverse
        decrements = factorisation.solve(point.gradient)[held] ** 2 / inverse.diagonal[held]
        last, precision = precision, precision.copy()
        precision[held] = np.clip(last[held] * _MEDIAN_EXCESS / decrements, weakest[held] / 1e8, 10 * weakest[held])
        if np.abs(np.log(precision[held] / last[held])).max() < _CLOSE_ENOUGH:
            break
    if found is None:
        return None
    point, whole = found
    given_held = posterior.inverse
    share = _VARIANCE_SHARE
    if held.sum() <= _MOST_CHECKED:
        shares = [
            _checked_share(objective, point, whole, int(j), sides[j], posterior.point.value)
            for j in np.flatnonzero(held)
        ]
        share = min(shares)
    return OneSided(point.x, whole.scaled(share).plus(given_held.scaled(1 - share)))


def _checked_share(objective: Objective, point: Point, inverse: Inverse, j: int, side: float, least: float) -> float:
    """The share of the variance that puts one coefficient's bound where the likelihood has it, whatever its curve."""
    direction = -side * inverse.times(1.0 * (np.arange(inverse.size) == j)) / np.sqrt(inverse.diagonal[j])
    inside, outside = 0.0, _Z
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        if objective.at(point.x + middle * direction, False, point).value - least < _BOUND_EXCESS:
            inside = middle
        else:
            outside = middle
    return ((inside + outside) / 2 / _Z) ** 2


def _unit_changes(objective: Objective, x: Floats, held: Bools) -> Floats:
    """For each held coefficient, the change whose step norm is 1. A factor's levels share one."""
    changes, groups = np.ones(len(x)), objective.layout.partition.groups
    changes[groups] = objective.units[objective.layout.predictors[groups]]
    for j in np.intersect1d(np.flatnonzero(held), objective.layout.partition.core):
        changes[j] = 1 / (objective.step_norm(1.0 * (np.arange(len(x)) == j), x) or 1)
    return changes
