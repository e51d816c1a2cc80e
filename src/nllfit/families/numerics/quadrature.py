"""Expectations over any family, by Gauss's rule on pieces of its support. The same rule sums counts."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from nllfit.families.numerics import logpdf, natural
from nllfit.families.numerics.quantiles import stretched_bulk
from nllfit.plumbing.arrays import Floats, Ints

if TYPE_CHECKING:
    from nllfit.families.base import Family, Params

NODES = 8
_GRID = np.sinh([-6.2, -4.2, -3.1, -2.25, -1.35, 0, 1.35, 2.25, 3.1, 4.2, 6.2])
"""The edges of the pieces to integrate over, in rough spreads from the centre."""
_MOST_STEPS = 2048
"""A sum over more counts than this is as good as an integral."""
_PIECES_IN_CACHE = 4096


def rough_edges(family: Family, params: Params) -> Floats:
    """Edges of pieces, (edges, rows), that suit most distributions and need no quantile."""
    origin, stride = stretched_bulk(family, params)
    zeros = np.zeros(len(params[family.parameters[0].name]))
    grid = family.support.from_real(origin + stride * _GRID[:, None] + zeros)[0]
    if family.support.closed and family.support.upper == np.inf:  # A log scale would crowd a light tail into one piece.
        centre, spread = family.bulk(**natural(params))
        grid[_GRID > 0] = np.fmin(centre + spread * _GRID[_GRID > 0, None], 1e300)
    if family.support.discrete and np.ndim(upper := family.limits(**natural(params))[1]):
        # Successes can pile up against their trials, as they do against 0.
        grid = np.vstack([grid, np.maximum(upper - 4.0 ** np.arange(1, 9)[:, None], grid[0])])
    return grid


def piece(family: Family, params: Params, first: Floats, last: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Gauss's rule above `first` and up to `last`, which are counts, or else lie on the stretched support.

    Gives the nodes, (nodes, rows), their probabilities, the matrix from those to the probability below each node, and
    where the piece ends, since one of counts holds at least as many as it has nodes.
    """
    if not family.support.discrete:
        nodes, shares, running = gauss_rules(NODES)
        x, slope = family.support.from_real(first + (last - first) * nodes)
        return x, (last - first) * shares * slope * np.exp(logpdf(family, x, params)), running, last
    length = np.maximum(last - first, NODES)
    rule = np.minimum(length, _MOST_STEPS).astype(np.intp) - NODES
    nodes, shares, running = (table[..., rule] for table in gauss_rules(_MOST_STEPS))
    x = first + 0.5 + length * nodes
    x = np.where(length == NODES, np.round(x), x)
    is_possible = x <= family.limits(**natural(params))[1]
    return x, np.where(is_possible, length * shares * np.exp(family.logpdf(x, **params)), 0.0), running, first + length


def sum_down(log_term: Callable[[Floats, Ints], Floats], last: Floats, edges: Floats) -> Floats:
    """The sum of exp(log_term(k, rows)) over the counts k from 0 to `last`, in units of the last term.

    The terms must be smooth between the edges, (edges, rows), which need be neither sorted nor in range.
    """
    every_row, (nodes, shares, _) = np.arange(len(last)), gauss_rules(_MOST_STEPS)
    # Counted down from the last term, in multiples of the nodes, so that a short piece is summed exactly.
    depths = np.vstack([0 * last, last - np.nan_to_num(edges), last, last + NODES]).clip(0, last + NODES)
    depths = np.sort(depths // NODES * NODES, axis=0)
    lengths, top, total = np.diff(depths, axis=0), log_term(last, every_row), np.zeros(len(last))
    pieces = np.argwhere(lengths)
    for places, rows in (part.T for part in np.array_split(pieces, 1 + len(pieces) // _PIECES_IN_CACHE)):
        length = lengths[places, rows]
        rule = np.minimum(length, _MOST_STEPS).astype(np.intp) - NODES
        k = last[rows] - depths[places, rows] + 0.5 - length * nodes[:, rule]
        k = np.where(length == NODES, np.round(k), k)
        terms = np.where(k >= 0, np.exp(log_term(np.maximum(k, 0), rows) - top[rows]), 0.0)
        np.add.at(total, rows, length * (shares[:, rule] * terms).sum(axis=0))
    return total


def mean_and_variance(
    node: Callable[[Floats], tuple[Floats, Floats]], grid: Floats, *params: Floats
) -> tuple[Floats, Floats]:
    """The mean and variance of some values. `node` gives them, and the logs of their weights, up to a constant."""
    rows, sums = np.broadcast(*params), 0.0
    for points in np.array_split(grid, min(1 + len(grid) * rows.size // 100_000, len(grid) // 8)):
        value, log_weight = node(points.reshape(-1, *[1] * rows.ndim))
        root = np.exp(log_weight / 2)
        scaled = np.where(root > 0, value * root, 0.0)
        sums = sums + np.array([part.sum(axis=0) for part in np.broadcast_arrays(root**2, scaled * root, scaled**2)])
    total, first, second = np.asarray(sums)
    return first / total, second / total - (first / total) ** 2


@cache
def gauss_rules(most: int) -> tuple[Floats, Floats, Floats]:
    """Gauss's rules for the mean over n even steps from 0 to 1, with n from `NODES` to below `most`, then infinite.

    Gives the nodes, their shares, and the matrix from the nodes' masses to the mass below each node. The last axis of
    each follows n. The method is Golub and Welsch's, on the discrete Chebyshev polynomials.
    """
    k, n = np.arange(1, NODES + 1), np.r_[NODES:most, np.inf][:, None, None]
    recurrence = k * np.sqrt((1 - (k / n) ** 2) / (4 * k**2 - 1)) / 2 * np.eye(NODES, k=-1)
    nodes, vectors = np.linalg.eigh(recurrence)
    roots, integration = vectors[:, 0], vectors.swapaxes(1, 2) @ (recurrence / k) @ vectors
    running = 0.5 + (integration - integration.swapaxes(1, 2)) / (roots[:, :, None] * roots[:, None, :])
    return (nodes + 0.5).T, (roots**2).T, running.transpose(1, 2, 0)
