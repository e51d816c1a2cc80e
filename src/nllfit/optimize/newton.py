"""Damped Newton's method, for objectives that need not be convex and may have no finite minimum."""

from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np

from nllfit.optimize.curvature import Array, Curvature, Inverse

FIRST_CAP = 5.0
"""The furthest that a step reaches until capped steps have proved sound."""
RUNAWAY = 0.05
"""A step that reaches this far, and yet gains nothing, is heading for a boundary."""
BOUNDLESS = 30.0
"""A standard error on the link scale that means that the data say nothing."""


class Point(NamedTuple):
    x: Array
    value: float
    """Infinite where x is illegal."""
    gradient: Array
    curvature: Curvature | None


class Objective(Protocol):
    free: Array
    """Which variables may move."""

    def at(self, x: Array, with_curvature: bool) -> Point: ...

    def reach(self, step: Array) -> float:
        """The size of a step, on a scale where 1 is a large change."""


class Tolerance(NamedTuple):
    """The decrement gᵀ H⁻¹ g is twice the gain that a Newton step promises."""

    negligible: float
    """A decrement at which nothing more is to be gained."""
    reach: float = 1e-7
    misjudged: float = 1e-4
    """Decrement times reach, which bounds the error in the gain that a step promises.

    A step within both of these is the last: it is taken on trust, without another look at the objective.
    """


@dataclass
class Result:
    outcome: Literal["converged", "boundary", "failed"]
    x: Array
    value: float
    point: Point
    """The last one evaluated, which is one tiny step short of x."""
    inverse: Inverse
    history: list[float] = field(default_factory=list)


def minimize(
    objective: Objective,
    start: Array,
    tolerance: Tolerance,
    *,
    guide: Inverse | None = None,
    lazy: bool = False,
    most_steps: int = 300,
) -> Result:
    """Minimise from a start at which the objective is finite.

    With `lazy`, steps are quasi-Newton, and a Hessian is computed only at the start, when progress slows, and at the
    end to prove convergence. `guide` is a rough inverse Hessian that saves the first of those.
    """
    point = objective.at(start, guide is None)
    if not np.isfinite(point.value):
        return Result("failed", start, np.inf, point, Inverse(np.zeros((len(start), 0)), np.zeros(len(start))))
    inverse = guide
    secants: list[tuple[Array, Array]] = []
    history, cap, last_decrement, reach = [point.value], FIRST_CAP, np.inf, np.inf
    trail = deque([start], maxlen=50)
    for _ in range(most_steps):
        if exact := point.curvature is not None:
            inverse, secants = point.curvature.inverse(objective.free), []
        assert inverse is not None
        step = -_quasi_newton(inverse, secants, point.gradient)
        decrement, reach = -point.gradient @ step, objective.reach(step)
        progress = decrement / last_decrement if 0 < last_decrement < np.inf else 0.01
        last_decrement = decrement

        def is_last(shrink: float, decrement: float = decrement, reach: float = reach) -> bool:
            shorter = reach * np.sqrt(abs(shrink))
            small = shorter < tolerance.reach and decrement * shrink * shorter < tolerance.misjudged
            return small or decrement * shrink < tolerance.negligible

        following = None
        if exact and is_last(1):
            following = _leave_saddle(objective, point, inverse, tolerance.negligible)
            if following is None and reach > max(RUNAWAY, tolerance.reach):
                return Result("boundary", point.x, point.value, point, inverse, history)
            if following is None and inverse.downhill is not None and decrement > 1e-3:
                return Result("failed", point.x, point.value, point, inverse, history)  # Closing in on a pole.
            if following is None:
                return Result("converged", point.x + step, point.value - decrement / 2, point, inverse, history)
        else:
            is_slow = progress > 0.25 or (exact and reach > 2)
            with_curvature = not lazy or is_slow or is_last(min(reach**2, 0.01) if exact else progress)
            following, share = line_search(objective, point, step * min(1, cap / (reach or 1)), with_curvature)
            cap = 2 * cap if share == 1 and reach > cap else cap if share == 1 else max(FIRST_CAP, cap / 2)
        if following is None and not exact:
            following = objective.at(point.x, True)
        stuck = following is None or (exact and following.value >= point.value and progress > 0.5)
        if following is None or (stuck and decrement < 1e-3):
            # Rounding in the objective can hide the last of the gain.
            settled = decrement < 1e-3 and inverse.downhill is None
            outcome = "failed" if not settled else "boundary" if reach > RUNAWAY else "converged"
            return Result(outcome, point.x, point.value, point, inverse, history)  # type: ignore[arg-type]
        moved, turned = following.x - point.x, following.gradient - point.gradient
        if moved @ turned > 0:
            secants.append((moved, turned))
        point = following
        history.append(point.value)
        trail.append(point.x)
    assert inverse is not None
    # A valley that curves on its way to infinity is slow to follow, and by now nothing is left to gain along it.
    is_runaway = (
        len(history) > 100
        and history[-50] - history[-1] < 0.02
        and last_decrement < 0.01
        and max(reach, objective.reach(point.x - trail[0])) > RUNAWAY
        and point.curvature is not None
    )
    return Result("boundary" if is_runaway else "failed", point.x, point.value, point, inverse, history)


def line_search(objective: Objective, point: Point, step: Array, with_curvature: bool) -> tuple[Point | None, float]:
    """Shorten a step until it gains enough. Gives the point reached, if any, and the share of the step taken."""
    slope, share = point.gradient @ step, 1.0
    rounding = 1e-13 * (abs(point.value) + 1)
    for _ in range(40):
        trial = objective.at(point.x + share * step, with_curvature and share == 1)
        if trial.value <= point.value + 1e-4 * share * slope + rounding:
            return (objective.at(trial.x, True) if with_curvature and trial.curvature is None else trial), share
        parabola_minimum = -share * slope / (2 * (trial.value - point.value - share * slope))
        share *= min(max(parabola_minimum, 0.2), 0.5)
    return None, 0.0


def _quasi_newton(inverse: Inverse, secants: list[tuple[Array, Array]], gradient: Array) -> Array:
    """The inverse, after a BFGS update for each (step, change in gradient), times the gradient."""
    if not secants:
        return inverse.times(gradient)
    moved, turned = secants[-1]
    along = moved @ gradient / (moved @ turned)
    rest = _quasi_newton(inverse, secants[:-1], gradient - along * turned)
    return rest + (along - turned @ rest / (moved @ turned)) * moved


def _leave_saddle(objective: Objective, point: Point, inverse: Inverse, negligible: float) -> Point | None:
    if inverse.downhill is None:
        return None
    direction = inverse.downhill / (objective.reach(inverse.downhill) or 1)
    for length in (FIRST_CAP, -FIRST_CAP, 1, -1, 0.1, -0.1, 0.01, -0.01):
        trial = objective.at(point.x + length * direction, False)
        if trial.value < point.value - negligible - 1e-12 * abs(point.value):
            return objective.at(trial.x, True)
    return None
