"""The training rows as networks read them, a memory's worth at a time."""

import operator
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import jax
import numpy as np

from nllfit.blocks import InMemory, lots, size_in_bytes
from nllfit.families.distribution import Floats
from nllfit.families.observed import Kind, Observed
from nllfit.formula.frame import Frame
from nllfit.formula.frames import Frames
from nllfit.learning.inputs import Features
from nllfit.learning.loss import Targets, lay_out
from nllfit.learning.splitter import Rows

POOL_BYTES = 2**27

Mark: TypeAlias = Callable[[Frame, Rows | None], Floats]


@dataclass(frozen=True)
class Examples:
    features: list[Features]
    observed: Observed
    offsets: Floats
    marks: Floats
    """What a `Divider` needs to know of each row."""

    def __getitem__(self, rows: Rows) -> "Examples":
        features = [part.take(rows) for part in self.features]
        return Examples(features, self.observed[rows], self.offsets[rows], self.marks[rows])

    @staticmethod
    def joined(parts: Sequence["Examples"]) -> "Examples":
        features = jax.tree.map(lambda *arrays: np.concatenate(arrays), *(part.features for part in parts))
        offsets = np.concatenate([part.offsets for part in parts])
        marks = np.concatenate([part.marks for part in parts])
        return Examples(features, Observed.joined([part.observed for part in parts]), offsets, marks)

    @cached_property
    def laid_out(self) -> tuple[tuple[Kind, ...], Targets]:
        return lay_out(self.observed, self.offsets)


class Pools:
    """Disjoint shares of the rows. Each is drawn from all the blocks, so that sorted data come well mixed."""

    def __init__(self, frames: Frames, encode: Callable[[Frame], Examples], mark: Mark) -> None:
        self._blocks, self._encode, self._mark = frames.blocks, encode, mark
        self._lock = threading.Lock()
        self._latest: dict[int, Examples] = {}
        self._every_kind: list[Examples] = []
        self.count = 1
        if not isinstance(frames.blocks, InMemory):
            row = frames.blocks.first(partial(_marked, encode, mark, rows=np.arange(1)))
            self.count = -(-frames.n_rows * size_in_bytes(row) // POOL_BYTES)
            if self.count > 1 and (row.observed.censored or row.observed.truncated):
                # All pools must have the same terms in their likelihood, so each gets weightless rows of every kind.
                kinds = frames.blocks.total(partial(_one_of_each_kind, encode, mark), operator.or_)
                self._every_kind = list(kinds.values())

    def total(self, function: Callable[[Examples], Any]) -> Any:
        """One pass over all the rows."""
        return function(self[0]) if self.count == 1 else self._blocks.map(self._encode).total(function)

    def __getitem__(self, turn: int) -> Examples:
        with self._lock:
            if turn not in self._latest:  # Members keep in step, so none is more than one pool behind.
                self._latest = dict(list(self._latest.items())[-1:])
                share = partial(_share, self._encode, self._mark, turn, self.count)
                parts = [*self._blocks.each(share), *self._every_kind]
                self._latest[turn] = parts[0] if len(parts) == 1 else Examples.joined(parts)
            return self._latest[turn]


def _marked(encode: Callable[[Frame], Examples], mark: Mark, frame: Frame, rows: Rows | None = None) -> Examples:
    return replace(encode(frame if rows is None else frame.take(rows)), marks=mark(frame, rows))


def _share(encode: Callable[[Frame], Examples], mark: Mark, turn: int, count: int, frame: Frame) -> Examples:
    if count == 1:
        return _marked(encode, mark, frame)
    turns = np.floor(lots(frame.first, frame.n_rows) * np.float64(count))
    return _marked(encode, mark, frame, np.flatnonzero(turns == turn))


def _one_of_each_kind(
    encode: Callable[[Frame], Examples], mark: Mark, frame: Frame
) -> dict[tuple[Kind, float], Examples]:
    examples = _marked(encode, mark, frame)
    weightless = replace(examples, observed=replace(examples.observed, weights=np.zeros(frame.n_rows)))
    return {(e.kind, e.sign): weightless[np.arange(frame.n_rows)[e.rows][:1]] for e in examples.observed.events()}
