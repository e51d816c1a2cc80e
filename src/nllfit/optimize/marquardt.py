"""Levenberg and Marquardt's method, which gets from a poor start to near an optimum.

Far away, Newton's step is ruled by the directions that are least known, and shortening it does not help. Damping turns
the step as well. Each step also bends to follow its valley (geodesic acceleration), and one that bends much is refused.
"""

from typing import Protocol

import numpy as np

from nllfit.optimize.curvature import Array
from nllfit.optimize.newton import Objective

_LEAST_DAMPING, _MOST_DAMPING = 1e-15, 1e7


class Curved(Objective, Protocol):
    """An objective whose curvature is Jᵀ W J, for the Jacobian J of some inner function r, and is never negative."""

    def swerve(self, x: Array, step: Array) -> Array:
        """Jᵀ W times the second derivative of r along a step."""


def approach(objective: Curved, start: Array, enough: float, most_steps: int) -> tuple[Array, list[float]]:
    """Descend until less than `enough` is to be gained. Gives the point reached, and the history."""
    point = objective.at(start, True)
    history, damping, growth, scale = [point.value], 0.01, 2.0, np.zeros(len(start))
    while (curvature := point.curvature) and len(history) <= most_steps and damping < _MOST_DAMPING:
        # Remembering the scale stops a value from running off along a plateau that it has just reached.
        scale = np.maximum(curvature.diagonal(), scale / 2)
        inverse = curvature.plus(damping * scale).inverse(objective.free)
        step = -inverse.times(point.gradient)
        promised = step @ (damping * scale * step - point.gradient) / 2
        if promised < enough:
            boldest = curvature.plus(_LEAST_DAMPING * scale).inverse(objective.free).times(point.gradient)
            if boldest @ point.gradient < 2 * enough:
                break
        turn, ratio = -inverse.times(objective.swerve(point.x, step)), 0.0
        is_gentle = scale @ turn**2 <= 0.5 * scale @ step**2
        is_short = objective.reach(step) < 0.01  # At a kink, even the shortest step bends sharply.
        if is_gentle or is_short:
            trial = objective.at(point.x + step + (turn / 2 if is_gentle else 0), True)
            # A variable that leaps onto a plateau never comes back.
            if trial.curvature and (
                is_short or (trial.curvature.diagonal() >= 1e-4 * curvature.diagonal())[objective.free].all()
            ):
                ratio = (point.value - trial.value) / promised
        if ratio > 1e-4:
            point, damping, growth = trial, max(damping * max(1 - (2 * ratio - 1) ** 3, 0.2), _LEAST_DAMPING), 2.0
            history.append(point.value)
        else:
            damping, growth = damping * growth, 2 * growth
    return point.x, history
