"""From a start to an optimum, by any of the optimisers."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from nllfit.engine.boundary import fewest_to_hold
from nllfit.engine.easing import sharpen
from nllfit.engine.restarts import best_of
from nllfit.engine.rows import Rows
from nllfit.errors import ConvergenceError
from nllfit.methods.function.objective import CurveObjective
from nllfit.optimize import descent
from nllfit.optimize.kinks import follow_kinks
from nllfit.optimize.marquardt import approach
from nllfit.optimize.newton import Result, minimize
from nllfit.plumbing.arrays import Bools, Floats

_MOST_STEPS, _MOST_SHARPENING_STEPS = 1000, 200
_NEAR = 1e6
"""Levenberg-Marquardt hands over to Newton's method once the gain left is this many times a negligible one."""
_IDLE = 1e-13
"""An eigenvalue of the scaled information that is no more than rounding."""


class Search(NamedTuple):
    """How to look for the optimum."""

    optimizer: str
    steps: int | None
    budget: int
    restarts: int
    learning_rate: float
    batch_size: int


@dataclass(frozen=True)
class Found:
    x: Floats
    outcome: Literal["converged", "boundary", "drifting", "stopped", "failed"]
    history: list[float]
    result: Result | None = None
    """What Newton's method knew when it stopped, which saves two passes."""
    notes: list[str] = field(default_factory=list)


def solve(objective: CurveObjective, start: Floats, search: Search, seed: int) -> Found:
    rng = np.random.default_rng(seed)
    best = _best_of_restarts(objective.on_sample(), start, search, rng) if search.restarts else None
    if best and not objective.is_subsampled:
        return best
    found = _descend(objective, best.x if best else start, search, rng)
    if found.outcome == "failed":
        raise ConvergenceError(
            f"The fit found no optimum in {len(found.history):,} steps. Try a start nearer to the answer, "
            "restarts=10, priors, or Positive and Between for values outside whose bounds the function is not defined."
        )
    return replace(found, notes=found.notes + (best.notes if best else []))


def newton(objective: CurveObjective, start: Floats) -> Found:
    near, history = approach(objective.on_sample().using("positive"), start, _NEAR * objective.negligible, _MOST_STEPS)
    found = _finish(objective, near)
    if found.outcome == "failed" and objective.is_subsampled:
        # The sample was a poor guide. Where the support moves with the parameters, its optimum may even rule out a row.
        return newton(objective.without_subsample(), near if np.isfinite(objective.value(near)) else start)
    history += found.history
    # In a valley that falls ever more gently, such as a network's, the values drift on after the loss has settled.
    is_drifting = found.outcome == "failed" and len(history) > 100 and history[-len(history) // 4] - history[-1] < 1
    return replace(found, outcome="drifting" if is_drifting else found.outcome, history=history)


def _descend(objective: CurveObjective, start: Floats, search: Search, rng: np.random.Generator) -> Found:
    sharp = objective.eased(rounding=0.0)
    if search.optimizer == "newton":
        if not search.steps:
            return newton(objective, start)
        end, history = approach(objective.using("positive"), start, _NEAR * objective.negligible, search.steps)
        path = descent.Path(end, history, len(history) > search.steps)
    else:
        path = _without_hessian(sharp, start, search, rng)
    if path.exhausted:
        is_legal = np.isfinite(objective.value(path.end))  # A minibatch speaks only for its own rows.
        return Found(path.end, "stopped" if is_legal else "failed", path.history)
    # Only the Hessian can tell an optimum from a place where progress is slow.
    found = newton(objective.without_subsample(), path.end)
    gain = path.history[-1] - sharp.value(found.x)
    if search.optimizer == "newton" or gain < 1e-3:
        return replace(found, history=path.history)
    note = f"{search.optimizer} stalled {gain:.3g} above the optimum, and Newton's method went the rest of the way."
    return replace(found, history=path.history + found.history, notes=[note])


def _without_hessian(
    objective: CurveObjective, start: Floats, search: Search, rng: np.random.Generator
) -> descent.Path:
    """These see the mean loss, in variables that are scaled so that the units of the data do not matter."""
    whole, free = objective.whole, objective.free
    scales, total = objective.scales(start)[free], whole.observed.weights.sum()
    is_stochastic = search.optimizer in ("adam", "sgd")

    def place(move: Floats) -> Floats:
        x = start.copy()
        x[free] += scales * move
        return x

    def minibatch() -> CurveObjective:
        drawn = whole[rng.integers(len(whole), size=search.batch_size)]
        drawn.observed.weights[:] *= len(whole) / search.batch_size
        return replace(objective, likelihood=Rows.of(drawn.split(), objective.layout, objective.rows.easing))

    def loss(move: Floats) -> tuple[float, Floats]:
        point = (minibatch() if is_stochastic and len(whole) > search.batch_size else objective).at(place(move), False)
        return point.value / total, point.gradient[free] * scales / total

    if is_stochastic:
        path = descent.stochastic(search.optimizer, loss, len(scales), search.budget, search.learning_rate)
    else:
        path = (descent.lbfgs if search.optimizer == "lbfgs" else descent.coordinate)(loss, len(scales), search.budget)
    return descent.Path(place(path.end), [total * value for value in path.history], path.exhausted)


def _finish(objective: CurveObjective, x: Floats) -> Found:
    """Newton's method proper, and a way past any kinks that stop it."""
    if objective.rows.easing.rounding:
        return _past_the_densitys_kinks(objective, x)
    exact = objective.using("exact").holding(find_unidentified(objective, x)[1])
    # If the model is right, the curve's bending is noise, which shrinks as rows are added. Where it is slight even in
    # the sample, it is not worth a pass over all the rows for each value.
    if len(objective.rows) > 10 * len(objective.sample) and exact.on_sample().bends_slightly(x):
        exact = exact.using("linearised")
    result = minimize(exact, x, objective.tolerance, most_steps=40)
    if result.outcome != "failed":
        return Found(result.x, result.outcome, [*result.history[1:], result.value], result)
    if not np.isfinite(result.value):
        return Found(x, "failed", [])
    x, history, is_optimum = follow_kinks(objective.using("positive"), result.x, objective.negligible, 300)
    return Found(x, "converged" if is_optimum else "failed", result.history[1:] + history)


def _past_the_densitys_kinks(objective: CurveObjective, x: Floats) -> Found:
    histories: list[list[float]] = []

    def descend(rounded: CurveObjective, start: Floats) -> Floats:
        end, history = approach(rounded, start, 1e3 * objective.negligible, _MOST_SHARPENING_STEPS)
        histories.append(history)
        return end

    _, x = sharpen(objective.using("positive"), x, descend)
    has_settled = len(histories[-1]) <= _MOST_SHARPENING_STEPS
    return Found(x, "converged" if has_settled else "failed", [history[-1] for history in histories])


def find_unidentified(objective: CurveObjective, x: Floats) -> tuple[Bools, Bools]:
    """The values that can move without changing any prediction, and as few of them as must be held to stop that."""
    free, directions = objective.free, np.eye(objective.free.sum())
    # A direction counts only if it is idle in all the rows, however they are weighted.
    for rows in (objective.using("positive").sample, objective.using("unweighted").rows):
        matrix = rows.hessian(x).plus(objective.prior.at(x).precision).core[np.ix_(free, free)]
        if np.isfinite(matrix).all():
            scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
            sizes, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
            directions = min(vectors[:, sizes < _IDLE], directions, key=np.size)
        if not directions.size:
            break
    moving, held = np.zeros_like(free), np.zeros_like(free)
    moving[free], held[free] = np.linalg.norm(directions, axis=1) > 1e-5, fewest_to_hold(directions)
    return moving, held


def _best_of_restarts(
    objective: CurveObjective, start: Floats, search: Search, rng: np.random.Generator
) -> Found | None:
    """Each value is scattered by about its own size."""
    sizes = np.where(objective.unknowns.bounded, 1, np.where(start == 0, objective.scales(start), np.abs(start)))
    starts = [start, *(start + objective.free * sizes * rng.standard_normal((search.restarts, len(start))))]
    tried = [_descend(objective, x, search, rng) for x in starts if np.isfinite(objective.value(x))]
    ends = [found for found in tried if found.outcome != "failed"]
    best = best_of(objective.eased(rounding=0.0), [found.x for found in ends], len(starts))
    return best and replace(ends[best.place], notes=[*ends[best.place].notes, best.note])
