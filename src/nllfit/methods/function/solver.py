"""From a start to an optimum, by any of the optimisers."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from nllfit.errors import ConvergenceError
from nllfit.families.likelihood import BLOCK_ROWS, has_kink, walls_around
from nllfit.families.maths import Array
from nllfit.methods.common.estimates import fewest_to_hold
from nllfit.methods.common.scales import ROUNDINGS
from nllfit.methods.function.curve import Curve
from nllfit.methods.function.objective import Block, Objective
from nllfit.methods.function.unknowns import Unknowns
from nllfit.optimize import descent
from nllfit.optimize.kinks import follow_kinks
from nllfit.optimize.marquardt import approach
from nllfit.optimize.newton import Point, Tolerance, minimize

if TYPE_CHECKING:
    from nllfit.methods.function import Function

_MOST_STEPS = 1000


class Last(NamedTuple):
    """What Newton's method knew when it stopped, which saves two passes."""

    point: Point
    """Within a tiny step of the optimum."""
    value: float
    wall: float


@dataclass
class Solution:
    x: Array
    outcome: Literal["converged", "boundary", "drifting", "stopped", "failed"]
    history: list[float]
    last: Last | None = None
    notes: list[str] = field(default_factory=list)


def make_objectives(curve: Curve, unknowns: Unknowns, rows: Block, seed: int) -> tuple[Objective, Objective]:
    """The loss on all the rows, and on rows from all along them that stand for the rest, if they are many."""
    whole = sample = Objective(curve, unknowns, rows, unknowns.free)
    if len(rows) > 3 * BLOCK_ROWS:
        places = (np.arange(BLOCK_ROWS) + np.random.default_rng(seed).random(BLOCK_ROWS)) * (len(rows) / BLOCK_ROWS)
        sample = replace(whole, rows=rows.drawn(places.astype(np.intp)))
    family, seen = rows.family, sample.rows.observed
    typical = seen.starting_raw(family)
    whole.walls = sample.walls = walls_around(family, typical)
    if has_kink(family, np.tile(typical[:, None], len(seen[:8])), seen[:8]):
        whole.rounding = sample.rounding = ROUNDINGS[0]
    return whole, sample


def solve(whole: Objective, sample: Objective, start: Array, method: Function, seed: int) -> Solution:
    rng = np.random.default_rng(seed)
    best, notes = _best_of_restarts(sample, start, method, rng) if method.restarts else (None, [])
    solution = best if best and sample is whole else _descend(whole, sample, best.x if best else start, method, rng)
    if solution.outcome == "failed":
        raise ConvergenceError(
            f"The fit found no optimum in {len(solution.history):,} steps. Try a start nearer to the answer, "
            "restarts=10, priors, or Positive and Between for values outside whose bounds the function is not defined."
        )
    return replace(solution, notes=solution.notes + notes)


def newton(whole: Objective, sample: Objective, start: Array) -> Solution:
    near, history = approach(sample.using("positive"), start, 1e6 * sample.negligible, _MOST_STEPS)
    finished = _finish(whole, sample, near)
    if finished.outcome == "failed" and sample is not whole:
        # The sample was a poor guide. Where the support moves with the parameters, its optimum may even rule out a row.
        return newton(whole, whole, near if np.isfinite(whole.value(near)) else start)
    history += finished.history
    # In a valley that falls ever more gently, such as a network's, the values drift on after the loss has settled.
    if finished.outcome == "failed" and len(history) > 100 and history[-len(history) // 4] - history[-1] < 1:
        finished.outcome = "drifting"
    return replace(finished, history=history)


def _descend(whole: Objective, sample: Objective, start: Array, method: Function, rng: np.random.Generator) -> Solution:
    if method.optimizer == "newton":
        if not method.steps:
            return newton(whole, sample, start)
        end, history = approach(whole.using("positive"), start, 1e6 * whole.negligible, method.steps)
        path = descent.Path(end, history, len(history) > method.steps)
    else:
        path = _without_curvature(whole.unrounded(), sample, start, method, rng)
    if path.exhausted:
        is_legal = np.isfinite(whole.value(path.end))  # A minibatch speaks only for its own rows.
        return Solution(path.end, "stopped" if is_legal else "failed", path.history)
    # Only the Hessian can tell an optimum from a place where progress is slow.
    finished = newton(whole, whole, path.end)
    gain = path.history[-1] - whole.unrounded().value(finished.x)
    if method.optimizer == "newton" or gain < 1e-3:
        return replace(finished, history=path.history)
    note = f"{method.optimizer} stalled {gain:.3g} above the optimum, and Newton's method went the rest of the way."
    return replace(finished, history=path.history + finished.history, notes=[note])


def _without_curvature(
    whole: Objective, sample: Objective, start: Array, method: Function, rng: np.random.Generator
) -> descent.Path:
    """These see the mean loss, in variables that are scaled so that the units of the data do not matter."""
    sample.using("positive").at(start, True)
    scales, total = sample.scales()[whole.free], whole.rows.observed.weights.sum()
    is_stochastic = method.optimizer in ("adam", "sgd")

    def place(move: Array) -> Array:
        x = start.copy()
        x[whole.free] += scales * move
        return x

    def loss(move: Array) -> tuple[float, Array]:
        batch = whole
        if is_stochastic and len(whole) > method.batch_size:
            batch = replace(whole, rows=whole.rows.drawn(rng.integers(len(whole), size=method.batch_size)))
        point = batch.at(place(move), False)
        return point.value / total, point.gradient[whole.free] * scales / total

    if is_stochastic:
        path = descent.stochastic(method.optimizer, loss, len(scales), method.budget, method.learning_rate)
    else:
        path = (descent.lbfgs if method.optimizer == "lbfgs" else descent.coordinate)(loss, len(scales), method.budget)
    return descent.Path(place(path.end), [total * value for value in path.history], path.exhausted)


def _finish(whole: Objective, sample: Objective, x: Array) -> Solution:
    """Newton's method proper, and a way past any kinks that stop it."""
    history: list[float] = []
    if whole.rounding:
        for rounding in ROUNDINGS[1:-1]:
            sharper = replace(whole, hessian="positive", rounding=float(rounding))
            x, steps = approach(sharper, x, 1e3 * whole.negligible, 200)
            history += steps[-1:]
        return Solution(x, "converged" if len(steps) <= 200 else "failed", history)
    exact = whole.using("exact", whole.free & ~find_unidentified(whole, sample, x)[1])
    if len(whole) > 10 * len(sample) and _bending(sample.using("exact", exact.free), x) < 0.02:
        exact.hessian = "linearised"
    tolerance = Tolerance(whole.negligible) if sample is whole else Tolerance(whole.negligible, 5e-3, 1e-3)
    result = minimize(exact, x, tolerance, most_steps=40)
    if result.outcome != "failed":
        history = [*result.history[1:], result.value]
        return Solution(result.x, result.outcome, history, Last(result.point, result.value, exact.latest.wall))
    if not np.isfinite(result.value):
        return Solution(x, "failed", history)
    x, history, is_optimum = follow_kinks(whole.using("positive"), result.x, whole.negligible, 300)
    return Solution(x, "converged" if is_optimum else "failed", result.history[1:] + history)


def _bending(sample: Objective, x: Array) -> float:
    """The most, as a share, that the curve's second derivatives change the Hessian.

    If the model is right they are noise, which shrinks as rows are added. Where they are slight even in the sample,
    they are not worth a pass over all the rows for each value.
    """
    exact, linearised = (sample.using(kind).at(x, True).curvature for kind in ("exact", "linearised"))
    if exact is None or linearised is None:
        return np.inf
    root = linearised.inverse(sample.free).root
    return np.abs(root.T @ (exact.core - linearised.core) @ root).max(initial=0)


def find_unidentified(whole: Objective, sample: Objective, x: Array) -> tuple[Array, Array]:
    """The values that can move without changing any prediction, and as few of them as must be held to stop that."""
    free, directions = whole.free, np.eye(whole.free.sum())
    # A direction counts only if it is idle in all the rows, however they are weighted.
    for objective in (sample.using("positive"), whole.using("unweighted")):
        matrix = objective.information(x, objective.sums(x, True))[np.ix_(free, free)]
        if np.isfinite(matrix).all():
            scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
            sizes, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
            directions = min(vectors[:, sizes < 1e-13], directions, key=np.size)
        if not directions.size:
            break
    moving, held = np.zeros_like(free), np.zeros_like(free)
    moving[free], held[free] = np.linalg.norm(directions, axis=1) > 1e-5, fewest_to_hold(directions)
    return moving, held


def _best_of_restarts(
    sample: Objective, start: Array, method: Function, rng: np.random.Generator
) -> tuple[Solution | None, list[str]]:
    """The best of the optima from scattered starts, and a sentence on how many there were."""
    sample.using("positive").at(start, True)
    spread = sample.free * np.where(sample.unknowns.bounded, 1, np.where(start == 0, sample.scales(), np.abs(start)))
    starts = [start, *(start + spread * rng.standard_normal((method.restarts, len(start))))]
    tried = [_descend(sample, sample, x, method, rng) for x in starts if np.isfinite(sample.value(x))]
    if not (found := [solution for solution in tried if solution.outcome != "failed"]):
        return None, []
    losses = np.array([sample.unrounded().value(solution.x) for solution in found])
    count = 1 + (np.diff(np.sort(losses)) > 0.01).sum()
    failures = f", and {len(starts) - len(found)} found none" * (len(found) < len(starts))
    return found[losses.argmin()], [
        f"{len(starts)} starts found {count} distinct {'optimum' if count == 1 else 'optima'}: "
        f"{(losses < losses.min() + 0.01).sum()} reached the best{failures}."
    ]
