"""The training rows as networks read them, a memory's worth at a time."""

import operator
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from nllfit.blocks import InMemory, lots, size_in_bytes
from nllfit.families.maths import Array
from nllfit.families.observed import Kind, Observed
from nllfit.formula.frame import Frame
from nllfit.formula.frames import Frames
from nllfit.learning.inputs import Features
from nllfit.learning.loss import Targets, lay_out

POOL_BYTES = 2**27


@dataclass(frozen=True)
class Examples:
    features: list[Features]
    observed: Observed
    offsets: Array

    def __getitem__(self, rows: Array) -> "Examples":
        return Examples([part.take(rows) for part in self.features], self.observed[rows], self.offsets[rows])

    @staticmethod
    def joined(parts: Sequence["Examples"]) -> "Examples":
        features = jax.tree.map(lambda *arrays: np.concatenate(arrays), *(part.features for part in parts))
        offsets = np.concatenate([part.offsets for part in parts])
        return Examples(features, Observed.joined([part.observed for part in parts]), offsets)

    @cached_property
    def laid_out(self) -> tuple[tuple[Kind, ...], Targets]:
        return lay_out(self.observed, self.offsets)


class Pools:
    """Disjoint shares of the rows. Each is drawn from all the blocks, so that sorted data come well mixed."""

    def __init__(self, frames: Frames, encode: Callable[[Frame], Examples]) -> None:
        self._blocks, self._encode, self._lock = frames.blocks, encode, threading.Lock()
        self._latest: dict[int, Examples] = {}
        self._every_kind: list[Examples] = []
        self.count = 1
        if not isinstance(frames.blocks, InMemory):
            row = frames.blocks.first(lambda frame: encode(frame.take(np.arange(1))))
            self.count = -(-frames.n_rows * size_in_bytes(row) // POOL_BYTES)
            if self.count > 1 and (row.observed.censored or row.observed.truncated):
                # All pools must have the same terms in their likelihood, so each gets weightless rows of every kind.
                self._every_kind = list(frames.blocks.total(partial(_one_of_each_kind, encode), operator.or_).values())

    def total(self, function: Callable[[Examples], Any]) -> Any:
        """One pass over all the rows."""
        return function(self[0]) if self.count == 1 else self._blocks.map(self._encode).total(function)

    def __getitem__(self, turn: int) -> Examples:
        with self._lock:
            if turn not in self._latest:  # Members keep in step, so none is more than one pool behind.
                self._latest = dict(list(self._latest.items())[-1:])
                parts = [*self._blocks.each(partial(_share, self._encode, turn, self.count)), *self._every_kind]
                self._latest[turn] = parts[0] if len(parts) == 1 else Examples.joined(parts)
            return self._latest[turn]


def _share(encode: Callable[[Frame], Examples], turn: int, count: int, frame: Frame) -> Examples:
    if count == 1:
        return encode(frame)
    return encode(frame.take(np.flatnonzero(np.floor(lots(frame.first, frame.n_rows) * np.float64(count)) == turn)))


def _one_of_each_kind(encode: Callable[[Frame], Examples], frame: Frame) -> dict[tuple[Kind, float], Examples]:
    examples = encode(frame)
    weightless = replace(examples, observed=replace(examples.observed, weights=np.zeros(frame.n_rows)))
    return {(e.kind, e.sign): weightless[np.arange(frame.n_rows)[e.rows][:1]] for e in examples.observed.events()}
