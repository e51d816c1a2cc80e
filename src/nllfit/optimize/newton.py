"""Damped Newton's method, for objectives that need not be convex and may have no finite minimum."""

from collections import deque
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from nllfit.optimize.hessian import Factorisation, Hessian
from nllfit.plumbing.arrays import Bools, Floats

FIRST_CAP = 5.0
"""The largest step norm, until capped steps have proved sound."""
RUNAWAY = 0.05
"""A step of this norm that gains nothing is heading for a boundary."""
_LOST_IN_ROUNDING = 1e-3
"""A decrement so small that a failed line search is put down to rounding in the objective."""
_SUFFICIENT_GAIN = 1e-4
"""Armijo's condition: the share of the gain that the slope promises which a step must deliver."""
_SHORTEST_SHARE = 1e-12
_SLOW = 0.25
"""A decrement that keeps more than this share of the last shows that the Hessian in use is out of date."""
_DRIFT_STEPS, _DRIFT_GAIN = 50, 0.02
"""A search that still moves, but has gained less than this in so many steps, is following a valley to infinity."""

Outcome = Literal["converged", "boundary", "failed"]


class Point(NamedTuple):
    x: Floats
    value: float
    """Infinite where x is illegal."""
    gradient: Floats
    hessian: Hessian | None = None
    state: Any = None
    """Whatever the objective would like to be handed back, when it is next evaluated here or nearby."""

    def factor(self, free: Bools) -> Factorisation:
        assert self.hessian is not None
        return self.hessian.factor(free)


class Objective(Protocol):
    @property
    def free(self) -> Bools:
        """Which variables may move."""

    def at(self, x: Floats, with_hessian: bool, near: Point | None = None) -> Point: ...

    def step_norm(self, step: Floats, x: Floats) -> float:
        """The size of a step from x, on a scale where 1 is a large change."""


class Tolerance(NamedTuple):
    """The decrement gᵀ H⁻¹ g is twice the gain that a Newton step promises."""

    negligible: float
    """A decrement at which nothing more is to be gained."""
    step_norm: float = 1e-7
    gain_error: float = 1e-4
    """Decrement times step norm, which bounds the error in the gain that a step promises.

    A step within both of these is the last: it is taken on trust, without another look at the objective.
    """
    noise: float = 0.0
    """How far the objective's values may be from those that its gradient implies."""

    def accepts(self, decrement: float, norm: float) -> bool:
        return decrement < self.negligible or (norm < self.step_norm and decrement * norm < self.gain_error)


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    x: Floats
    value: float
    point: Point
    """The last one evaluated, which is at most one tiny step short of x."""
    factorisation: Factorisation
    history: list[float]

    @property
    def has_drifted(self) -> bool:
        return len(self.history) > 2 * _DRIFT_STEPS


def minimize(
    objective: Objective,
    start: Floats,
    tolerance: Tolerance,
    *,
    near: Point | None = None,
    preconditioner: Factorisation | None = None,
    lazy: bool = False,
    most_steps: int = 300,
) -> Result:
    """Minimise from a start at which the objective is finite.

    With `lazy`, steps are quasi-Newton, and a Hessian is computed only at the start, when progress slows, and at the
    end to prove convergence. The `preconditioner` is a rough Hessian that saves the first of those.
    """
    point = objective.at(start, preconditioner is None, near)
    if not np.isfinite(point.value):
        nothing = Hessian.of(np.zeros((0, 0))).factor(np.zeros(0, bool))
        return Result("failed", start, np.inf, point, nothing, [])
    factorisation = preconditioner or point.factor(objective.free)
    secants: list[tuple[Floats, Floats]] = []
    history, trail = [point.value], deque([start], maxlen=_DRIFT_STEPS)
    cap, decrement, norm = FIRST_CAP, np.inf, np.inf

    def stop(outcome: Outcome) -> Result:
        return Result(outcome, point.x, point.value, point, factorisation, history)

    for number in range(most_steps):
        is_exact = point.hessian is not None
        if is_exact and (number or preconditioner):
            factorisation, secants = point.factor(objective.free), []
        step = -_quasi_newton(factorisation, secants, point.gradient)
        last_decrement, decrement = decrement, float(-point.gradient @ step)
        progress = decrement / last_decrement if 0 < last_decrement < np.inf else 0.01
        norm, is_convex = objective.step_norm(step, point.x), factorisation.downhill is None

        if is_exact and tolerance.accepts(decrement, norm):
            following = _leave_saddle(objective, point, factorisation, tolerance.negligible)
            if following is None and norm > max(RUNAWAY, tolerance.step_norm):
                return stop("boundary")
            if following is None and not is_convex and decrement > _LOST_IN_ROUNDING:
                return stop("failed")  # It is closing in on a pole.
            if following is None:
                return Result("converged", point.x + step, point.value - decrement / 2, point, factorisation, history)
        else:
            # Newton's steps shrink quadratically, and quasi-Newton steps at about their last rate.
            shrinkage = abs(min(norm**2, 0.01) if is_exact else progress)
            may_end_next = tolerance.accepts(decrement * shrinkage, norm * np.sqrt(shrinkage))
            with_hessian = not lazy or progress > _SLOW or (is_exact and norm > 2) or may_end_next
            following, share = line_search(
                objective, point, step * min(1, cap / (norm or 1)), with_hessian, tolerance.noise
            )
            if share < 1:
                cap = max(FIRST_CAP, cap / 2)
            elif norm > cap:
                cap *= 2
        if following is None and not is_exact:
            following = objective.at(point.x, True, point)
        is_tiny = decrement < _LOST_IN_ROUNDING
        if following is None or (is_tiny and is_exact and following.value >= point.value and progress > 0.5):
            if not (is_tiny and is_convex):
                return stop("failed")
            return stop("boundary" if norm > RUNAWAY else "converged")
        moved, turned = following.x - point.x, following.gradient - point.gradient
        if moved @ turned > 0:
            secants.append((moved, turned))
        point = following
        history.append(point.value)
        trail.append(point.x)
    has_levelled = len(history) > 2 * _DRIFT_STEPS and history[-_DRIFT_STEPS] - history[-1] < _DRIFT_GAIN
    if has_levelled and decrement < _DRIFT_GAIN / 2 and point.hessian is not None:
        return stop("boundary" if max(norm, objective.step_norm(point.x - trail[0], point.x)) > RUNAWAY else "failed")
    return stop("failed")


def line_search(
    objective: Objective, point: Point, step: Floats, with_hessian: bool, noise: float = 0.0
) -> tuple[Point | None, float]:
    """Shorten a step until it gains enough. Gives the point reached, if any, and the share of the step taken."""
    slope, share = point.gradient @ step, 1.0
    rounding = 1e-13 * (abs(point.value) + 1) + noise
    while share > _SHORTEST_SHARE:
        trial = objective.at(point.x + share * step, with_hessian and share == 1, point)
        if trial.value <= point.value + _SUFFICIENT_GAIN * share * slope + rounding:
            if with_hessian and trial.hessian is None:
                trial = objective.at(trial.x, True, trial)
            if np.isfinite(trial.value):
                return trial, share
        parabola_minimum = -share * slope / (2 * (trial.value - point.value - share * slope))
        share *= float(np.clip(np.nan_to_num(parabola_minimum), 0.2, 0.5))
    return None, 0.0


def _quasi_newton(factorisation: Factorisation, secants: list[tuple[Floats, Floats]], gradient: Floats) -> Floats:
    """H⁻¹ g, after a BFGS update for each (step, change in gradient): Nocedal and Wright's algorithm 7.4."""
    if not secants:
        return factorisation.solve(gradient)
    moved, turned = secants[-1]
    along = moved @ gradient / (moved @ turned)
    rest = _quasi_newton(factorisation, secants[:-1], gradient - along * turned)
    return rest + (along - turned @ rest / (moved @ turned)) * moved


def _leave_saddle(objective: Objective, point: Point, factorisation: Factorisation, negligible: float) -> Point | None:
    if factorisation.downhill is None:
        return None
    direction = factorisation.downhill / (objective.step_norm(factorisation.downhill, point.x) or 1)
    for length in (FIRST_CAP, -FIRST_CAP, 1, -1, 0.1, -0.1, 0.01, -0.01):
        trial = objective.at(point.x + length * direction, False, point)
        if trial.value < point.value - negligible - 1e-12 * abs(point.value):
            trial = objective.at(trial.x, True, trial)
            if np.isfinite(trial.value):
                return trial
    return None
