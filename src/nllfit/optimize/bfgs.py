"""BFGS within bounds, for a function that is costly, may be infinite in places, and is only good to a few digits.

SciPy's optimisers can neither cap a step nor take the curvature that a cheaper version of the function has taught.
L-BFGS-B in its place needed up to a quarter more evaluations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nllfit.optimize.descent import Loss
from nllfit.plumbing.arrays import Floats

_LONGEST_STEP = 2.0


class Space(NamedTuple):
    lower: Floats
    upper: Floats
    curvature: Floats
    """A rough Hessian, to begin with and to fall back on."""
    step_norm: Callable[[Floats], float]
    """The size of a step, on a scale where 1 is a large change."""


@dataclass
class Descent:
    x: Floats
    curvature: Floats
    history: list[float]
    settled: bool = False

    @property
    def value(self) -> float:
        return self.history[-1]


def descend(loss: Loss, space: Space, start: Floats, curvature: Floats, tolerance: float, most_steps: int) -> Descent:
    """Stops once both the gain that a step promises and the last one that was made are within the tolerance."""
    x = np.clip(start, space.lower, space.upper)
    value, gradient = loss(x)
    state, gain = Descent(x, curvature, [value]), 0.0
    while np.isfinite(state.value) and len(state.history) <= most_steps:
        step = _step(space, state, gradient)
        # Curvature learned on a steep slope makes a long gentle one look level, so the rough Hessian has a say too.
        rough = _step(space, Descent(state.x, space.curvature, []), gradient)
        promise = float(-gradient @ step) / 2
        if max(promise, gain / 10, float(-gradient @ rough) / 2) < tolerance or not step.any():
            state.settled = True
            break
        found = _backtrack(
            loss, space, state, gradient, step * min(_LONGEST_STEP / space.step_norm(step), 1), tolerance
        )
        if found is None:
            if state.curvature is space.curvature or promise < 10 * tolerance:  # What is left is lost in rounding.
                state.settled = True
                break
            state.curvature = space.curvature
            continue
        x, value, following = found
        state.curvature = _updated(state.curvature, x - state.x, following - gradient)
        state.x, gradient, gain = x, following, state.value - value
        state.history.append(value)
        if len(state.history) > 6 and state.history[-6] - value < tolerance:
            state.settled = True
            break
    return state


def _step(space: Space, state: Descent, gradient: Floats) -> Floats:
    """The quasi-Newton step in the variables that are not pressed against a bound."""
    at_lower, at_upper = state.x <= space.lower, state.x >= space.upper
    free = ~np.where(gradient > 0, at_lower, at_upper)
    while True:
        step = np.zeros(len(gradient))
        step[free] = -np.linalg.solve(state.curvature[np.ix_(free, free)], gradient[free])
        if not (blocked := (at_lower & (step < 0)) | (at_upper & (step > 0))).any():
            return step
        free &= ~blocked


def _backtrack(
    loss: Loss, space: Space, state: Descent, gradient: Floats, step: Floats, tolerance: float
) -> tuple[Floats, float, Floats] | None:
    room = np.where(step > 0, space.upper, space.lower) - state.x
    share = min(1.0, (1 + 1e-9) * (room[step != 0] / step[step != 0]).min())
    for _ in range(8):
        x, slope = np.clip(state.x + share * step, space.lower, space.upper), share * gradient @ step
        value, following = loss(x)
        if value <= state.value + 1e-4 * slope:
            return x, value, following
        if -slope < tolerance / 10:
            break
        share *= np.clip(np.nan_to_num(-slope / (2 * (value - state.value - slope))), 0.1, 0.5)
    return None


def _updated(curvature: Floats, moved: Floats, turned: Floats) -> Floats:
    """The BFGS update, with Powell's damping to keep it positive definite."""
    expected = curvature @ moved
    along, seen = moved @ expected, moved @ turned
    if seen < 0.2 * along:
        share = 0.8 * along / (along - seen)
        turned = share * turned + (1 - share) * expected
    return curvature - np.outer(expected, expected) / along + np.outer(turned, turned) / (moved @ turned)
