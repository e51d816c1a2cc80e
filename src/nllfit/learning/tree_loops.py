"""The loops over the nodes of trees. They trust their indices, which `Trees` has checked."""

import numpy as np
from numpy.typing import NDArray

from nllfit.plumbing.arrays import Bools, Floats
from nllfit.plumbing.compiling import compiled

Places = NDArray[np.int32]
Nodes = tuple[Places, Floats, Places, Bools, Places, Bools]
"""The columns, values, lefts, missing_goes_right, set_starts and sets of `Trees`."""


@compiled
def _goes_right(nodes: Nodes, node: int, x: float) -> bool:
    _, values, _, missing_goes_right, set_starts, sets = nodes
    if np.isnan(x):
        return missing_goes_right[node]
    if set_starts[node] < 0:
        return x > values[node]
    return not (0 <= x < values[node] and sets[set_starts[node] + int(x)])


@compiled
def sums(roots: Places, nodes: Nodes, inputs: NDArray[np.floating]) -> Floats:
    columns, values, lefts, missing_goes_right, set_starts, _ = nodes
    total = np.zeros(len(inputs))
    for root in roots:
        for row in range(len(inputs)):
            node = root
            while columns[node] >= 0:
                x = inputs[row, columns[node]]
                if set_starts[node] < 0:  # The common case is written out, without a branch that is hard to foresee.
                    node = lefts[node] + ((x > values[node]) | (np.isnan(x) & missing_goes_right[node]))
                else:
                    node = lefts[node] + _goes_right(nodes, node, x)
            total[row] += values[node]
    return total


@compiled
def shapley_values(
    roots: Places,
    nodes: Nodes,
    shares: NDArray[np.float32],
    players: Places,
    rule: tuple[Floats, Floats],
    inputs: NDArray[np.floating],
    result: Floats,
) -> None:
    """Adds each player's value to `result`, (rows, players + 1), and the mean to its last column.

    These are the path-dependent values of Lundberg and others (2020). A leaf's game is a product, over the players j
    on its path, of o (whether the row follows j's splits) if j is present, and of z (the share of the training rows
    that do) if not. By Owen's formula, i's value is (oᵢ - zᵢ) ∫₀¹ Π (t o + (1 - t) z) dt, with the product over the
    others. That is a polynomial, which Gauss's `rule` integrates exactly.
    """
    columns, values, lefts, _, _, _ = nodes
    parents = np.full(len(columns), -1)
    for node in range(len(columns)):
        if columns[node] >= 0:
            parents[lefts[node]] = parents[lefts[node] + 1] = node
    count = result.shape[1] - 1
    slots, on_path = np.full(count, -1), np.empty(count, np.intp)
    absent, present = np.empty(count), np.empty((count, len(inputs)))
    waiting = list(roots.astype(np.intp))
    while waiting:
        leaf = waiting.pop()
        if columns[leaf] >= 0:
            waiting.extend([np.intp(lefts[leaf]), np.intp(lefts[leaf] + 1)])
            continue
        node, length = leaf, 0
        while parents[node] >= 0:
            parent = parents[node]
            player = players[columns[parent]]
            if slots[player] < 0:
                slots[player], on_path[length], absent[length] = length, player, 1.0
                present[length, :] = 1.0
                length += 1
            absent[slots[player]] *= shares[node]
            for row in range(len(inputs)):
                if _goes_right(nodes, parent, inputs[row, columns[parent]]) != (node != lefts[parent]):
                    present[slots[player], row] = 0.0
            node = parent
        slots[on_path[:length]] = -1
        _add_leaf(values[leaf], on_path[:length], absent[:length], present[:length], rule, result)


@compiled
def _add_leaf(
    value: float,
    players: NDArray[np.intp],
    absent: Floats,
    present: Floats,
    rule: tuple[Floats, Floats],
    result: Floats,
) -> None:
    rows = len(result)
    gains, product = np.zeros((len(players), rows)), np.empty(rows)
    for t, weight in zip(rule[0], rule[1]):  # noqa: B905  Numba has no strict zip.
        product[:] = weight * value
        for j in range(len(players)):
            for row in range(rows):
                product[row] *= t * present[j, row] + (1 - t) * absent[j]
        for j in range(len(players)):
            if_followed, if_not = (1 - absent[j]) / (t + (1 - t) * absent[j]), -1 / (1 - t)
            for row in range(rows):
                gains[j, row] += product[row] * (if_followed if present[j, row] else if_not)
    for j in range(len(players)):
        result[:, players[j]] += gains[j]
    result[:, -1] += value * absent.prod()
