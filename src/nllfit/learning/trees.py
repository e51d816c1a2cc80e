"""Boosted trees as plain arrays. LightGBM grows them, but neither saving nor predicting needs it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nllfit.plumbing.arrays import Bools, Floats
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.schema import stored

if TYPE_CHECKING:
    from lightgbm import Booster

_LEAF = -1
_ROWS_AT_ONCE = 512
"""So many stay in a cache while every tree goes by."""
_IS_SET, _DEFAULT_LEFT, _MISSING, _NAN_IS_MISSING = 1, 2, 12, 8
"""The bits of LightGBM's `decision_type`."""
_ABOUT_A_NODE = ("columns", "values", "lefts", "missing_goes_right", "set_starts", "shares")


def load_lightgbm() -> ModuleType:
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise ImportError(
            f"Boosted trees need LightGBM, which could not be loaded ({error}). Install it with `pip install "
            "lightgbm`, and its OpenMP library with `brew install libomp` on macOS or `apt install libgomp1` on Debian."
        ) from error
    return lightgbm


@stored("learning.trees", "roots columns values lefts missing_goes_right set_starts shares sets")
@dataclass(frozen=True)
class Trees:
    """A sum of trees. Each array but the first and the last has an entry for each node of every tree."""

    roots: NDArray[np.int32]
    columns: NDArray[np.int32]
    """The column that a node splits on, or -1 at a leaf."""
    values: Floats
    """The greatest number that goes left, or the length of the node's set, or a leaf's output."""
    lefts: NDArray[np.int32]
    """The left child, which comes after its parent. The right one is next to it."""
    missing_goes_right: Bools
    set_starts: NDArray[np.int32]
    """Where the set of a split on a factor begins among the `sets`. It is -1 at any other node."""
    shares: NDArray[np.float32]
    """Of its parent's training rows."""
    sets: Bools
    """Whether each code goes left."""

    def __post_init__(self) -> None:
        """Whatever a file held, every descent ends at a leaf, and no two meet."""
        splits, nodes = np.flatnonzero(self.columns > _LEAF), len(self.columns)
        if {getattr(self, name).shape for name in _ABOUT_A_NODE} != {(nodes,)} or {self.roots.ndim, self.sets.ndim} != {
            1
        }:
            raise ValueError("the arrays of its trees differ in length")
        if any(array.dtype != np.int32 for array in (self.roots, self.columns, self.lefts, self.set_starts)):
            raise ValueError("the indices of its trees are not whole numbers")
        children = self.lefts[splits]
        reached = np.sort(np.concatenate([self.roots, children, children + 1]))
        if (children <= splits).any() or not np.array_equal(reached, np.arange(nodes)):
            raise ValueError("a branch of its trees leads nowhere")
        if not (self.set_starts + self.values <= len(self.sets))[self.set_starts >= 0].all():
            raise ValueError("a set of levels in its trees is cut short")

    def __len__(self) -> int:
        return len(self.roots)

    @cached_property
    def width(self) -> int:
        """The fewest columns that the inputs can have."""
        return int(self.columns.max(initial=_LEAF)) + 1

    @staticmethod
    def of(booster: "Booster", rounds: int | None = None) -> "Trees":
        """Of a booster with one output: so many rounds, or up to its best if it was stopped early."""
        return _read(booster.model_to_string(rounds).partition("\nend of trees")[0] if rounds != 0 else "")

    @staticmethod
    def joined(parts: Sequence["Trees"]) -> "Trees":
        moved, nodes, codes = [vars(_read(""))], 0, 0
        for part in parts:
            starts = np.where(part.set_starts < 0, part.set_starts, part.set_starts + codes)
            moved.append(vars(part) | {"roots": part.roots + nodes, "lefts": part.lefts + nodes, "set_starts": starts})
            nodes, codes = nodes + len(part.columns), codes + len(part.sets)
        return Trees(**{name: np.concatenate([part[name] for part in moved]) for name in moved[0]})

    def predict(self, inputs: NDArray[np.floating]) -> Floats:
        """The sum over the trees, for each row of a matrix in which NaN is missing."""
        from nllfit.learning.tree_loops import sums  # Numba is slow to load.

        return np.concatenate(map_threads(lambda block: sums(self.roots, self._nodes, block), self._blocks(inputs)))

    def shapley_values(self, inputs: NDArray[np.floating], players: NDArray[np.int32], count: int) -> Floats:
        """(rows, count + 1): what each player adds, and last the mean. `players` names one for each column."""
        from nllfit.learning.tree_loops import shapley_values

        # n nodes are exact up to degree 2n - 1, and a path with d players has degree d - 1.
        places, weights = np.polynomial.legendre.leggauss(max(-(-min(self._depth, count) // 2), 1))
        rule = (places + 1) / 2, weights / 2

        def of_block(block: NDArray[np.floating]) -> Floats:
            result = np.zeros((len(block), count + 1))
            shapley_values(self.roots, self._nodes, self.shares, players, rule, block, result)
            return result

        return np.concatenate(map_threads(of_block, self._blocks(inputs)))

    @cached_property
    def _depth(self) -> int:
        depth, nodes = 0, self.roots
        while len(lefts := self.lefts[nodes[self.columns[nodes] > _LEAF]]):
            depth, nodes = depth + 1, np.concatenate([lefts, lefts + 1])
        return depth

    @property
    def _nodes(self) -> Any:
        return self.columns, self.values, self.lefts, self.missing_goes_right, self.set_starts, self.sets

    def _blocks(self, inputs: NDArray[np.floating]) -> list[NDArray[np.floating]]:
        if inputs.shape[1] < self.width:
            raise ValueError(f"The trees read {self.width} columns, and there are {inputs.shape[1]}.")
        return np.array_split(np.ascontiguousarray(inputs), 1 + len(inputs) // _ROWS_AT_ONCE)


def _read(text: str) -> Trees:
    """From LightGBM's text, which numbers a split after its parent. Split s of a tree gets nodes 2s + 1 and 2s + 2."""

    def read(name: str, kind: type = np.int64) -> NDArray[Any]:
        return np.array(" ".join(re.findall(f"\n{name}=(.*)", text)).split(), kind)

    leaves, set_counts = read("num_leaves"), read("num_cat")
    first_leaves, trees = np.cumsum(leaves) - leaves, np.arange(len(leaves))
    first_splits = first_leaves - trees
    roots, of_split = first_leaves + first_splits, np.repeat(trees, leaves - 1)
    lefts = 2 * np.arange(len(of_split)) + of_split + 1

    # Each node's place among all the splits, and after them all the leaves. LightGBM calls leaf j -1 - j.
    places = np.empty(len(of_split) + leaves.sum(), np.intp)
    places[roots] = np.where(leaves > 1, first_splits, len(of_split) + first_leaves)
    for side, child in enumerate([read("left_child"), read("right_child")]):
        as_leaf = len(of_split) + first_leaves[of_split] + ~child
        places[lefts + side] = np.where(child < 0, as_leaf, first_splits[of_split] + child)

    def by_node(of_splits: NDArray[Any], of_leaves: Any) -> NDArray[Any]:
        return np.concatenate([of_splits, np.broadcast_to(of_leaves, leaves.sum())])[places]

    kinds, thresholds = read("decision_type"), read("threshold", float)
    # In a column that had no gaps, LightGBM reads a missing value as 0.
    goes_left = np.where(kinds & _MISSING == _NAN_IS_MISSING, kinds & _DEFAULT_LEFT > 0, thresholds >= 0)
    starts, is_set = np.full(len(kinds), -1), kinds & _IS_SET > 0
    words = np.diff(read("cat_boundaries"))
    lengths = 32 * words[words > 0]  # Each tree's boundaries start again from 0.
    sets = (np.cumsum(set_counts) - set_counts)[of_split[is_set]] + thresholds[is_set].astype(np.intp)
    starts[is_set], thresholds[is_set] = (np.cumsum(lengths) - lengths)[sets], lengths[sets]

    counts, shares = by_node(read("internal_count"), read("leaf_count")), np.ones(len(places), np.float32)
    shares[lefts] = counts[lefts] / (counts[lefts] + counts[lefts + 1])
    shares[lefts + 1] = 1 - shares[lefts]
    return Trees(
        roots=roots.astype(np.int32),
        columns=by_node(read("split_feature"), _LEAF).astype(np.int32),
        values=by_node(thresholds, read("leaf_value", float)),
        lefts=by_node(lefts, 0).astype(np.int32),
        missing_goes_right=by_node(is_set | ~goes_left, False),
        set_starts=by_node(starts, -1).astype(np.int32),
        shares=shares,
        sets=np.unpackbits(read("cat_threshold").astype("<u4").view(np.uint8), bitorder="little").view(bool),
    )
