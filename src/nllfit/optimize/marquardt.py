"""Levenberg and Marquardt's method, which gets from a poor start to near an optimum.

Far away, Newton's step is ruled by the directions that are least known, and shortening it does not help. Damping turns
the step as well. Each step also bends to follow its valley (geodesic acceleration), and one that bends much is refused.
See Transtrum and Sethna, arXiv 1201.5885.
"""

from typing import Protocol

import numpy as np

from nllfit.optimize.newton import Objective
from nllfit.plumbing.arrays import Floats

_LEAST_DAMPING, _MOST_DAMPING = 1e-15, 1e7


class Curved(Objective, Protocol):
    """An objective whose curvature is Jᵀ W J, for the Jacobian J of some inner function r, and is never negative."""

    def acceleration(self, x: Floats, step: Floats) -> Floats:
        """Jᵀ W times the second derivative of r along a step."""


def approach(objective: Curved, start: Floats, enough: float, most_steps: int) -> tuple[Floats, list[float]]:
    """Descend until less than `enough` is to be gained. Gives the point reached, and the history."""
    point = objective.at(start, True)
    history, damping, growth, scale = [point.value], 0.01, 2.0, np.zeros(len(start))
    while (hessian := point.hessian) and len(history) <= most_steps and damping < _MOST_DAMPING:
        # Remembering the scale stops a value from running off along a plateau that it has just reached.
        scale = np.maximum(hessian.diagonal(), scale / 2)
        damped = hessian.plus(damping * scale).factor(objective.free)
        step = -damped.solve(point.gradient)
        promised = step @ (damping * scale * step - point.gradient) / 2
        if promised < enough:
            boldest = hessian.plus(_LEAST_DAMPING * scale).factor(objective.free).solve(point.gradient)
            if boldest @ point.gradient < 2 * enough:
                break
        turn, ratio = -damped.solve(objective.acceleration(point.x, step)), 0.0
        is_gentle = scale @ turn**2 <= 0.5 * scale @ step**2
        is_short = objective.step_norm(step, point.x) < 0.01  # At a kink, even the shortest step bends sharply.
        if is_gentle or is_short:
            trial = objective.at(point.x + step + (turn / 2 if is_gentle else 0), True)
            # A variable that leaps onto a plateau never comes back.
            if trial.hessian and (
                is_short or (trial.hessian.diagonal() >= 1e-4 * hessian.diagonal())[objective.free].all()
            ):
                ratio = float((point.value - trial.value) / promised)
        if ratio > 1e-4:
            point, damping, growth = trial, max(damping * max(1 - (2 * ratio - 1) ** 3, 0.2), _LEAST_DAMPING), 2.0
            history.append(point.value)
        else:
            damping, growth = damping * growth, 2 * growth
    return point.x, history
