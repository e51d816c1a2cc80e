"""Fits with no finite optimum: which coefficients run away, and which way.

A boundary shows as a direction in which one standard error moves the rows enormously, or as a barrier that holds a
spread or shape back.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from nllfit.engine.blocks import Block
from nllfit.engine.objective import Objective
from nllfit.families.likelihood import Barrier, barrier_scale
from nllfit.optimize.inverse import Inverse
from nllfit.optimize.newton import Result
from nllfit.plumbing.arrays import Bools, Floats

BOUNDLESS = 30.0
"""A standard error, as a step norm, that means that the data say nothing."""
_COSTS_NOTHING = 1e-3
"""In log-likelihood, for a move of one standard error, which should cost a half."""
_NEARBY, _FAR_FROM_QUADRATIC = 0.01, 100.0
"""At a true optimum, a move of that share of a standard error never costs this many times what the Hessian says."""
_TAKES_PART = 0.01
"""A coefficient runs away if this share of its variance lies along the boundary's directions."""
_WIDEST_RANGE = 11.0
"""Of a log scale between rows. Weights go as its square, so any more would drown some rows' sums in rounding."""


class Boundary(NamedTuple):
    flat: Floats
    """(coefficients, count): the moves that cost nothing, each one standard error long."""
    blocked: Floats
    """Likewise, those that only a barrier stops."""
    heading: Floats
    """Where the coefficients would go next."""
    held: Bools
    """As few coefficients as, once held, leave no flat move."""

    @property
    def directions(self) -> Floats:
        return np.hstack([self.flat, self.blocked])


def find_boundary(objective: Objective, result: Result) -> Boundary | None:
    x, gradient = result.point.x, result.point.gradient
    blocked, drift = _blocked_directions(objective, result)
    heading = drift - result.factorisation.solve(gradient)
    if blocked.size or result.outcome == "boundary":
        flat = _flat_directions(objective, x, result.factorisation.inverse)
        if not (blocked.size or flat.size):
            flat = heading[:, None] / np.sqrt(abs(heading @ gradient))
    else:
        flat = _hidden_directions(objective, result)
        if not flat.size:
            return None
        heading = flat.sum(axis=1)
    return Boundary(flat, blocked, heading, _to_hold(objective, x, flat))


def runaway(directions: Floats, variances: Floats) -> Bools:
    """The coefficients, with these variances, that take part in a boundary's directions."""
    squares = (directions**2).sum(axis=1)
    return squares > _TAKES_PART * variances + 1e-20 * squares.max(initial=0)


def headings_of(directions: Floats, variances: Floats, moves: Floats) -> Floats:
    """Which way each coefficient runs away, by its move from the start, or 0."""
    return np.where(moves < 0, -1.0, 1.0) * runaway(directions, variances)


def fewest_to_hold(directions: Floats) -> Bools:
    """Coefficients that, once held, leave no move along these directions: columns with entries of about 1 at most."""
    held = np.zeros(len(directions), bool)
    if directions.size:
        triangle, order = linalg.qr(directions.T, mode="r", pivoting=True)
        held[order[: (np.abs(triangle.diagonal()) > 1e-3).sum()]] = True
    return held


def coefficient_scales(objective: Objective, x: Floats) -> Floats:
    """How far a change of 1 in each coefficient moves the rows, as a root sum of squares in their units."""
    units, predictors = objective.units_at(x), range(len(objective.layout.places))
    gram = objective.sample.weighted_products(
        x, lambda block: [((a, a), block.observed.weights / units[a] ** 2) for a in predictors]
    )
    scales = np.sqrt(gram.diagonal())
    return scales if objective.self_scaled is None else np.maximum(scales, objective.self_scaled)


def _to_hold(objective: Objective, x: Floats, flat: Floats) -> Bools:
    scaled = flat * coefficient_scales(objective, x)[:, None]
    return fewest_to_hold(scaled / (np.abs(scaled).max(axis=0) + 1e-300))


def _blocked_directions(objective: Objective, result: Result) -> tuple[Floats, Floats]:
    """Where the estimates would drift if the barriers were taken away: in each spread or shape alone, and in all."""
    layout, point = objective.layout, result.point
    if not point.state.sums.barrier > 0 or objective.likelihood.easing.barrier is None:
        return np.zeros((layout.size, 0)), np.zeros(layout.size)
    push = objective.eased(barrier=None).sums(point.x, False, point).gradient - point.state.sums.gradient
    drift = -result.factorisation.solve(push)
    others = range(layout.locations, len(layout.places))
    moves = [
        move
        for j in others
        if objective.step_norm(move := drift * (layout.predictors == j), point.x) > _pressing(objective, j)
    ]
    return np.reshape(moves, (len(moves), layout.size)).T / np.sqrt(abs(push @ drift) or 1), drift


def _pressing(objective: Objective, predictor: int) -> float:
    """A barrier that holds an estimate back alone would let it drift by 1 / steepness. Half of that shows it."""
    barrier = objective.likelihood.easing.barrier
    assert barrier is not None
    return 0.5 / barrier.steepness[predictor] / max(objective.units[predictor], 1)


def _flat_directions(objective: Objective, x: Floats, inverse: Inverse) -> Floats:
    layout, units, root = objective.layout, objective.units_at(x), inverse.root_rows()

    def squared_moves(block: Block) -> Floats:
        total, jacobian = np.zeros((inverse.rank,) * 2), block.jacobian(x)
        for index, at, unit in zip(layout.designs, layout.places, units, strict=True):
            moves = jacobian[index].times(root[at]) / unit
            total += moves.T @ moves
        return total

    squares = objective.sample.blocks.total(squared_moves)
    if objective.self_scaled is not None:
        squares += root[objective.self_scaled].T @ root[objective.self_scaled]
    sizes, rotation = np.linalg.eigh(squares)
    candidates = (root @ rotation[:, sizes > BOUNDLESS**2]).T
    flat = [direction for direction in candidates if objective.step_norm(direction, x) > BOUNDLESS]
    own_errors = np.sqrt(np.diagonal(inverse.blocks, axis1=1, axis2=2))
    is_boundless = own_errors > BOUNDLESS * units[layout.predictors[inverse.groups]]
    is_boundless &= objective.prior.at(x).precision[inverse.groups] == 0
    for level, error in zip(inverse.groups[is_boundless], own_errors[is_boundless], strict=True):
        flat.append(error * (np.arange(layout.size) == level))
    return np.reshape(flat, (len(flat), layout.size)).T


def _hidden_directions(objective: Objective, result: Result) -> Floats:
    """A tail that falls doubly exponentially loses its gradient before any step shows that it is running away."""
    x, inverse = result.point.x, result.factorisation.inverse
    # One move along all the directions at once shows whether any is worth a closer look.
    everywhere = inverse.square_root_times(
        np.cos(np.arange(inverse.rank))[:, None], np.ones((*inverse.groups.shape, 1))
    )
    moves = []
    if objective.step_norm(everywhere[:, 0], x) > BOUNDLESS / 2:
        for direction in _flat_directions(objective, x, inverse).T:
            moves += _free_moves(objective, result, direction)
    return np.reshape(moves, (len(moves), len(x))).T


def _free_moves(objective: Objective, result: Result, direction: Floats) -> list[Floats]:
    """The direction or its opposite, if going that way costs nothing."""
    point = result.point
    nearby = [objective.at(point.x + side * _NEARBY * direction, False, point).value - point.value for side in (1, -1)]
    if max(nearby) > _FAR_FROM_QUADRATIC * _NEARBY**2 / 2:  # The valley curves, so no straight move would be free.
        return [(1, -1)[np.argmin(nearby)] * direction]
    for length in (1, BOUNDLESS / objective.step_norm(direction, point.x)):  # The shorter is for when one overflows.
        values = [objective.at(point.x + side * length * direction, False, point).value for side in (1, -1)]
        if np.isfinite(min(values)):
            return [(1, -1)[np.argmin(values)] * direction] if min(values) < point.value + _COSTS_NOTHING else []
    return []


def narrowed_barrier(objective: Objective, x: Floats) -> Barrier | None:
    """If a scale has collapsed in only some rows, a barrier that stops it sooner."""
    barrier = objective.likelihood.easing.barrier
    assert barrier is not None
    eta = np.hstack([block.linear_predictors(objective.layout, x) for block in objective.sample.held])
    is_split = np.zeros(len(eta), bool)
    for parameter, at in objective.family.layout():
        logs = barrier_scale(parameter, eta[at])
        room = np.minimum(logs.min(axis=1) - barrier.lower[at], barrier.upper[at] - logs.max(axis=1))
        is_split[at] = (np.ptp(logs, axis=1) > _WIDEST_RANGE) & (room < _WIDEST_RANGE / 2)
    if not is_split.any():
        return None
    centre = (barrier.lower + barrier.upper) / 2
    lower = np.where(is_split, centre - _WIDEST_RANGE, barrier.lower)
    return barrier._replace(lower=lower, upper=np.where(is_split, centre + _WIDEST_RANGE, barrier.upper))
