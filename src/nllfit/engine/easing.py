"""Easing a likelihood so that Newton's method can work on it, and following the optimum as the easing is taken away."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from nllfit.engine.objective import Objective
from nllfit.families.base import Family
from nllfit.families.likelihood import Easing, barrier_around, has_kink
from nllfit.families.observed import Observed
from nllfit.plumbing.arrays import Bools, Floats

Eased = TypeVar("Eased", bound=Objective)

_SHRINKAGE = 8
ROUNDINGS = 0.3 / _SHRINKAGE ** np.arange(10)
"""The widths over which a density's kink is rounded off, in turn, in units of its scale."""
EDGE_WEIGHTS = 1e-2 / _SHRINKAGE ** np.arange(9)
"""Of the log barrier in an interior-point method. The last costs each row under 1e-9 in log-likelihood."""


def first_easing(family: Family, typical: Floats, observed: Observed, is_known: Bools | None = None) -> Easing:
    """For a fit that starts near these linear predictors. Those that are known need no barrier."""
    barrier, some = barrier_around(family, typical), observed[:8]
    if is_known is not None:
        barrier.lower[is_known], barrier.upper[is_known] = -np.inf, np.inf
    is_kinked = has_kink(family, np.tile(typical[:, None], len(some)), some)
    return Easing(barrier, float(ROUNDINGS[0]) * is_kinked, is_kinked=is_kinked)


def sharpen(objective: Eased, x: Floats, descend: Callable[[Eased, Floats], Floats]) -> tuple[Eased, Floats]:
    """The objective with no rounding of kinks and no barrier at the edges, and its optimum."""
    easing = objective.likelihood.easing
    for name, values in (("rounding", ROUNDINGS), ("edge_weight", EDGE_WEIGHTS)):
        if not getattr(easing, name):
            continue
        before = x
        for value in values[1:]:
            objective = objective.eased(**{name: float(value)})
            guess = x + (x - before) / _SHRINKAGE  # The path is nearly straight, so the last move foretells the next.
            is_legal = name == "rounding" or np.isfinite(objective.at(guess, False).value)
            before, x = x, descend(objective, guess if is_legal else x)
        objective = objective.eased(**{name: 0.0})
    return objective, x


def with_edge_uncertainty(objective: Eased) -> Eased:
    """For the Hessian at a sharpened optimum on an edge.

    The NLL rises from the edge with some slope g, so the profile likelihood's 95% bound lies 1.92 / g inside it. The
    last barrier left the optimum weight / g inside. One of this weight has the curvature there that gives that bound.
    """
    return objective.eased(edge_weight=float(EDGE_WEIGHTS[-1]) ** 2 * 1.96**2 / 1.92**2)
