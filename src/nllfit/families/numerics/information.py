"""The expected information of any family: the mean square of its score, by quadrature."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nllfit.families.numerics import logpdf, natural, take
from nllfit.families.numerics.quadrature import NODES, piece, rough_edges
from nllfit.families.numerics.quantiles import landmarks
from nllfit.plumbing.arrays import Bools, Floats, Ints
from nllfit.plumbing.parallel import map_threads

if TYPE_CHECKING:
    from nllfit.families.base import Family, Params

_ROWS_IN_CACHE = 512
"""So many rows, each at all its nodes, fit in a processor's cache."""
_LOST_MASS = 1e-3
"""Nodes that miss more of the probability than this are placed again, between quantiles."""
_STEP = 1e-6
"""For a difference quotient, in standard errors of one observation. It balances rounding against curvature."""
_STEP_SLACK = 100.0
"""A step within this factor of the best still gives four digits."""
_MOST_RESCALINGS = 6
_CELL = 0.15
"""Across this much of a log or a logit, the information changes by up to about 15% either side of the middle."""
_CELLS_IN_RANGE = 24
"""Into how many cells the range of a linear predictor with units is cut."""


def integrate_information(family: Family, raw: Floats, given: Params, wanted: list[int], rough: bool) -> Floats:
    """The information, (rows, wanted), in some of the linear predictors, which have shape (rows, k)."""
    if rough:
        chosen, cell_of_row = _cells(family, raw, given)
        return integrate_information(family, raw[chosen], take(given, chosen), wanted, False)[cell_of_row]
    known, information = np.flatnonzero(np.isfinite(raw).all(axis=1)), np.full((len(raw), len(wanted)), np.nan)

    def fill(rows: Ints) -> None:
        information[rows] = _integrate(family, raw[rows], take(given, rows), wanted)

    map_threads(fill, [known[first : first + _ROWS_IN_CACHE] for first in range(0, len(known), _ROWS_IN_CACHE)])
    return information


def _is_unitless(family: Family) -> Bools:
    return np.array([family.parameters[owner].link.unitless for owner in family.owners])


def _cells(family: Family, raw: Floats, given: Params) -> tuple[Ints, Ints]:
    """One row from each cell of a grid over the linear predictors and the given values, and each row's cell."""
    cell_of_row = np.zeros(len(raw), np.intp)
    chosen = cell_of_row[:1]
    logs = [(np.log(values + 1e-300), True) for values in given.values()]
    for line, is_unitless in [*zip(raw.T, _is_unitless(family), strict=True), *logs]:
        if len(finite := line[np.isfinite(line)]) and (span := np.ptp(finite)):
            places = np.floor((line - finite.min()) / (_CELL if is_unitless else span / _CELLS_IN_RANGE))
            places = np.nan_to_num(places + 1, posinf=0, neginf=0)
            keys = cell_of_row * (places.max() + 1) + places
            _, chosen, cell_of_row = np.unique(keys, return_index=True, return_inverse=True)
    return chosen, cell_of_row


def _integrate(family: Family, raw: Floats, given: Params, wanted: list[int]) -> Floats:
    params = natural(family.linked(raw)) | given
    if family.has_classes:
        edges = np.arange(NODES - 1.0, len(family.levels) + NODES, NODES)[:, None] + np.zeros(len(raw))
    else:
        edges = rough_edges(family, params)
    information, found = _on_pieces(family, raw, given, wanted, edges)
    if len(rows := np.flatnonzero(~(np.abs(found - 1) < _LOST_MASS))):
        some = take(params, rows)
        edges = np.vstack([landmarks(family, some), *family.peaks(**some)])
        information[rows] = _on_pieces(family, raw[rows], take(given, rows), wanted, edges)[0]
    return information


def _nodes(family: Family, params: Params, edges: Floats) -> tuple[Floats, Floats]:
    """Values of y, (nodes, rows), and their probabilities."""
    support, zeros = family.support, np.zeros(edges.shape[1])
    edges = np.sort(edges.clip(*family.limits(**natural(params))), axis=0)
    points = [zeros[None] + end for end in support.point_masses]
    masses = [np.exp(logpdf(family, point, params)) for point in points]
    if support.discrete:  # The first few counts are summed one by one, since 0 may stand apart.
        done, lasts = zeros - 1, [zeros, *np.floor(edges)]
    else:
        done, *lasts = support.to_real(edges).clip(*support.stretched_range)
    for last in lasts:
        if (is_new := last > done).any():
            x, mass, _, end = piece(family, params, done, last)
            points.append(x)
            masses.append(np.where(is_new & (mass > 0), mass, 0.0))
            done = np.where(is_new, end, done)
    return np.vstack([zeros, *points]), np.vstack([zeros, *masses])


def _on_pieces(family: Family, raw: Floats, given: Params, wanted: list[int], edges: Floats) -> tuple[Floats, Floats]:
    """The information, and how much of the probability the nodes found."""
    y, masses = _nodes(family, family.linked(raw) | given, edges)
    # Only the nodes that hold any probability are worth a density.
    places, rows = np.nonzero(masses > 1e-12 * masses.max(axis=0) ** 2)
    y, masses, at_nodes, given = y[places, rows], masses[places, rows], raw[rows], take(given, rows)
    unmoved = family.log_kernel(y, **family.linked(at_nodes), **given)

    def mean_square_change(column: int, step: Floats) -> Floats:
        moved = at_nodes.copy()
        moved[:, column] += step[rows]
        change = family.log_kernel(y, **family.linked(moved), **given) - unmoved
        return np.bincount(rows, masses * np.where(np.isfinite(change), change, 0.0) ** 2, len(raw)).astype(float)

    information, is_unitless = np.empty((len(raw), len(wanted))), _is_unitless(family)
    for place, column in enumerate(wanted):
        step = np.full(len(raw), _STEP)
        for _ in range(_MOST_RESCALINGS):  # The units of a linear predictor are found from the information itself.
            square = mean_square_change(column, step)
            information[:, place] = square / step**2
            factor = np.clip(_STEP / np.sqrt(square), _STEP, 1 / _STEP)
            if is_unitless[column] or (np.abs(np.log(factor)) < np.log(_STEP_SLACK)).all():
                break
            step = step * factor
    return information, np.bincount(rows, masses, len(raw)).astype(float)
