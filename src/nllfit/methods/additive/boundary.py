"""Fits with no finite optimum: which coefficients run away, and how to hold them so that the rest can be used."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from nllfit.families.maths import Array
from nllfit.methods.additive.objective import Objective
from nllfit.optimize.newton import RUNAWAY, Result

_BOUNDLESS = 30.0
"""A standard error on the link scale that means that the data say nothing."""


class Boundary(NamedTuple):
    directions: Array
    """(coefficients, count): the moves that cost nothing, each one standard error long."""
    heading: Array
    """Where the coefficients would go next."""
    at_wall: bool


def find_boundary(objective: Objective, result: Result) -> Boundary | None:
    inverse, heading, at_wall = result.inverse, -result.inverse.times(result.point.gradient), False
    directions = [_flat_directions(objective, result)] if result.outcome == "boundary" else []
    sums = objective.sums(result.point.x)
    if sums.wall > 0:
        push = objective.rows.sums(result.point.x, False, walls=False).gradient - sums.gradient
        if objective.reach(drift := -inverse.times(push)) > RUNAWAY:
            # One column for each predictor, since each has its own wall. The location only follows.
            layout, length = objective.rows.layout, np.sqrt(-push @ drift)
            pushed = np.flatnonzero(objective.sample.largest_changes(drift) / objective.units > RUNAWAY)
            for at in (layout.places[j] for j in pushed if j >= layout.locations):
                directions.append(np.zeros((layout.size, 1)))
                directions[-1][at, 0] = drift[at] / length
            heading, at_wall = heading + drift, True
    if result.outcome == "boundary" and not sum(part.shape[1] for part in directions):
        directions.append(heading[:, None] / np.sqrt(-heading @ result.point.gradient))
    return Boundary(np.hstack(directions), heading, at_wall) if directions else None


def _flat_directions(objective: Objective, result: Result) -> Array:
    sample, root, diagonal = objective.sample, result.inverse.root, result.inverse.diagonal

    def squares(block: Array) -> Array:
        lines = zip(sample.layout.parameters, sample.layout.places, objective.units, strict=True)
        return sum((moved := block.matrices[i].times(root[at]) / unit).T @ moved for i, at, unit in lines)

    sizes, rotation = np.linalg.eigh(sample.total(squares))
    candidates = (root @ rotation[:, sizes > _BOUNDLESS**2]).T
    flat = [direction for direction in candidates if objective.reach(direction) > _BOUNDLESS]
    for level in np.flatnonzero(diagonal > (_BOUNDLESS * objective.units[0]) ** 2):
        flat.append(np.sqrt(diagonal) * (np.arange(len(diagonal)) == level))
    return np.array(flat).reshape(len(flat), len(diagonal)).T


def held_coefficients(boundary: Boundary, scales: Array) -> Array:
    """One coefficient for each direction, so that with them held, no direction is left."""
    weighted = boundary.directions * scales[:, None]
    triangle, order = linalg.qr((weighted / np.abs(weighted).max(axis=0)).T, mode="r", pivoting=True)
    held = np.zeros(len(scales), bool)
    held[order[: (np.abs(triangle.diagonal()) > 1e-3).sum()]] = True
    return held
