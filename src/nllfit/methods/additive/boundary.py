"""Fits with no finite optimum: which coefficients run away."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nllfit.families.likelihood import wall_scale
from nllfit.families.maths import Array
from nllfit.methods.additive.objective import Objective
from nllfit.optimize.newton import BOUNDLESS, RUNAWAY, Result

_WIDEST_RANGE = 11.0


class Boundary(NamedTuple):
    directions: Array
    """(coefficients, count): the moves that cost nothing, each one standard error long."""
    flat: Array
    """Those among them that no wall stops."""
    heading: Array
    """Where the coefficients would go next."""
    at_wall: bool


def find_boundary(objective: Objective, result: Result) -> Boundary | None:
    layout, heading = objective.rows.layout, -result.inverse.times(result.point.gradient)
    sums, walled = objective.sums(result.point.x), []
    if sums.wall > 0:
        # Where the estimates would drift if the walls were taken away.
        push = objective.rows.sums(result.point.x, False, walls=False).gradient - sums.gradient
        drift = -result.inverse.times(push)
        for j in np.flatnonzero(objective.sample.largest_changes(drift) / objective.units > RUNAWAY):
            if j >= layout.locations:
                walled.append(np.zeros(layout.size))
                walled[-1][layout.places[j]] = drift[layout.places[j]] / np.sqrt(abs(push @ drift))
        heading = heading + drift
    if not walled and result.outcome != "boundary":
        # A tail that falls doubly exponentially loses its gradient before any step shows that it is running away.
        # One move along all the directions at once shows whether any is worth a closer look.
        mixed = result.inverse.root @ np.cos(np.arange(result.inverse.root.shape[1])) + np.sqrt(result.inverse.diagonal)
        is_doubtful = objective.reach(mixed) > BOUNDLESS / 2
        flat = _flat_directions(objective, result) if is_doubtful else np.zeros((layout.size, 0))
        moves = np.transpose([move for direction in flat.T for move in _free_moves(objective, result, direction)])
        return Boundary(moves, moves, moves.sum(axis=1), at_wall=False) if moves.size else None
    flat = _flat_directions(objective, result)
    if not walled and not flat.shape[1]:
        flat = heading[:, None] / np.sqrt(abs(heading @ result.point.gradient))
    return Boundary(np.column_stack([flat, *walled]), flat, heading, bool(walled))


def _free_moves(objective: Objective, result: Result, direction: Array) -> list[Array]:
    """The direction or its opposite, if going a standard error that way costs nothing. It should cost a half."""
    alone = replace(objective, latest=[])
    for length in (1, BOUNDLESS / objective.reach(direction)):  # The shorter is for when the longer overflows.
        values = [alone.at(result.point.x + side * length * direction, False).value for side in (1, -1)]
        if np.isfinite(min(values)):
            return [(1, -1)[np.argmin(values)] * direction] * bool(min(values) < result.point.value + 1e-3)
    return []


def draw_walls_in(objective: Objective, x: Array) -> bool:
    """Where a scale has collapsed in only some rows, stop it sooner, or the other rows' sums drown in rounding."""
    sample, walls = objective.sample, objective.rows.walls
    raw = np.hstack([sample.layout.raw(block.matrices, x) for block in sample.blocks])
    is_split = np.zeros(len(raw), bool)
    for parameter, at in sample.glimpse.family.layout():
        logs = wall_scale(parameter, raw[at])
        room = np.minimum(logs.min(axis=1) - walls[0, at], walls[1, at] - logs.max(axis=1))
        is_split[at] = (np.ptp(logs, axis=1) > _WIDEST_RANGE) & (room < _WIDEST_RANGE / 2)
    if is_split.any():
        walls[:, is_split] = walls[:, is_split].mean(axis=0) + np.array([[-1], [1]]) * _WIDEST_RANGE
        objective.latest.clear()
    return bool(is_split.any())


def _flat_directions(objective: Objective, result: Result) -> Array:
    sample, root, diagonal = objective.sample, result.inverse.root, result.inverse.diagonal

    def squares(block: Array) -> Array:
        lines = zip(sample.layout.parameters, sample.layout.places, objective.units, strict=True)
        return sum((moved := block.matrices[i].times(root[at]) / unit).T @ moved for i, at, unit in lines)

    sizes, rotation = np.linalg.eigh(sample.blocks.total(squares))
    candidates = (root @ rotation[:, sizes > BOUNDLESS**2]).T
    flat = [direction for direction in candidates if objective.reach(direction) > BOUNDLESS]
    for level in np.flatnonzero(diagonal > (BOUNDLESS * objective.units[0]) ** 2):
        flat.append(np.sqrt(diagonal) * (np.arange(len(diagonal)) == level))
    return np.array(flat).reshape(len(flat), len(diagonal)).T
