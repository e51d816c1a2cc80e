"""Boosted trees as plain arrays. LightGBM grows them, but neither saving nor predicting needs it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from nllfit.plumbing.arrays import Bools, Floats
from nllfit.plumbing.schema import stored

if TYPE_CHECKING:
    from lightgbm import Booster

_LEAF = -1
_VISITS_AT_ONCE = 2**16
"""Pairs of a row and a tree. So many stay in a cache."""


@stored("learning.trees", "roots columns values lefts missing_goes_right")
@dataclass(frozen=True)
class Trees:
    """A sum of trees that split on numbers. Each array but the first has an entry for each node of every tree."""

    roots: NDArray[np.int32]
    columns: NDArray[np.int32]
    """The column that a node splits on, or -1 at a leaf."""
    values: Floats
    """The greatest value that goes left, or a leaf's output."""
    lefts: NDArray[np.int32]
    """The left child, which comes after its parent. The right one is next to it."""
    missing_goes_right: Bools

    def __post_init__(self) -> None:
        """Whatever a file held, every descent ends at a leaf."""
        splits, nodes = np.flatnonzero(self.columns != _LEAF), len(self.columns)
        if {self.columns.shape, self.values.shape, self.lefts.shape, self.missing_goes_right.shape} != {(nodes,)}:
            raise ValueError("the arrays of its trees differ in length")
        children = self.lefts[splits]
        if ((children <= splits) | (children >= nodes - 1)).any() or ((self.roots < 0) | (self.roots >= nodes)).any():
            raise ValueError("a branch of its trees leads nowhere")

    def __len__(self) -> int:
        return len(self.roots)

    @staticmethod
    def of(booster: "Booster") -> "Trees":
        """Up to its best round, if it was stopped early. It must have one output, and no categorical columns."""
        nodes = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
        roots, entries = np.arange(len(nodes), dtype=np.int32), []
        for node in nodes:  # The list grows as it is read, breadth first.
            if "leaf_value" in node:
                entries.append((_LEAF, node["leaf_value"], 0, False))
                continue
            assert node["decision_type"] == "<=" and node["missing_type"] != "Zero"
            # In a column that had no gaps, LightGBM reads a missing value as 0.
            goes_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
            entries.append((node["split_feature"], node["threshold"], len(nodes), not goes_left))
            nodes += [node["left_child"], node["right_child"]]
        columns, values, lefts, rights = np.array(entries, float).reshape(-1, 4).T
        return Trees(roots, columns.astype(np.int32), values.copy(), lefts.astype(np.int32), rights.astype(bool))

    def predict(self, inputs: NDArray[np.floating]) -> Floats:
        """The sum over the trees, for each row of a matrix in which NaN is missing."""
        blocks = np.array_split(inputs, 1 + len(inputs) * len(self) // _VISITS_AT_ONCE)
        return np.concatenate([self.values[self._leaves(block)].sum(axis=1) for block in blocks])

    def _leaves(self, inputs: NDArray[np.floating]) -> NDArray[np.intp]:
        """(rows, trees). All of them descend together, and drop out as they reach their leaves."""
        (rows, width), flat = inputs.shape, inputs.ravel()
        nodes = np.tile(self.roots, rows).astype(np.intp)
        leaves, visits = nodes.copy(), np.arange(len(nodes))
        starts = np.repeat(width * np.arange(rows), len(self))
        while len(visits):
            columns = self.columns.take(nodes)
            if len(going := np.flatnonzero(columns != _LEAF)) < len(visits):
                leaves[visits] = nodes
                visits, nodes, starts, columns = (each.take(going) for each in (visits, nodes, starts, columns))
            x = flat.take(starts + columns)
            goes_right = (x > self.values.take(nodes)) | (np.isnan(x) & self.missing_goes_right.take(nodes))
            nodes = (self.lefts.take(nodes) + goes_right).astype(np.intp)
        return leaves.reshape(rows, len(self))
