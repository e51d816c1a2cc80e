"""The network's sample paths: each step's draw is fed back as the next step's past. It runs in NumPy alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nllfit.families.numerics import natural
from nllfit.learning.layers import Weights
from nllfit.series import replay
from nllfit.series.arrays import Floats, Integers
from nllfit.series.covariates import Given
from nllfit.series.memory import Memory, MemoryState, open_series
from nllfit.series.record import SeriesRecord
from nllfit.series.recurrent import STATE_WIDTH, WARM_UP, Projected, advance, project, stacked
from nllfit.series.scaling import Scaling

PATHS_AT_ONCE = 8192
"""Enough to make NumPy's calls worth their overhead, and few enough to stay in a cache."""
_REACH = 1e4
"""A draw is held within this many times a series' scale. Fed back, a wilder one would end in overflow."""
_ONE = np.ones(1, np.float32)
_INSIDE = 1e-12
"""How near, in proportion, a draw may come to an end that its support does not include."""


@dataclass(frozen=True)
class Launch:
    """Some origins, with all that has been seen up to each: the first cells that are to be drawn."""

    record: SeriesRecord
    given: Given
    origins: Integers
    memory: MemoryState
    members: list[Weights]
    states: Floats
    """The network's, (members, origins, 1, width)."""

    @staticmethod
    def of(record: SeriesRecord, given: Given, steps: int) -> "Launch":
        """For the last steps of a panel whose series are sorted from the longest."""
        panel, memory = given.panel, record.memory
        y, origins, lengths = panel.y / given.lifts, panel.stops - steps, panel.lengths - steps
        state = _state_after(memory, y, origins - WARM_UP, lengths - WARM_UP).rewound(WARM_UP)
        states = np.zeros((len(record.members), len(panel), 1, STATE_WIDTH), np.float32)
        weights = stacked(record.members)
        projected = _project(record.members, given, np.maximum(origins + np.arange(-WARM_UP, 0)[:, None], 0))
        for step, cells, begun, expectation in memory.follow(state, y, origins, np.minimum(lengths, WARM_UP)):
            own = record.standardiser(memory.features(begun, step, expectation))[None, None, :, None]
            now, so_far = Projected(*(part[step, :, : len(cells)] for part in projected)), states[:, : len(cells)]
            so_far[:] = advance(weights, own, now, _ONE, _ONE, so_far).state
        return Launch(record, given, origins, state.for_steps(steps), record.members, states)

    def draw(self, rows: Integers, steps: int, count: int, rng: np.random.Generator) -> Floats:
        """(rows, steps, count). The members share the paths, so that these include their disagreement."""
        paths = np.empty((len(rows), steps, count))
        for first in range(0, count, PATHS_AT_ONCE):
            batch = paths[..., first : first + PATHS_AT_ONCE]
            share = -(-batch.shape[-1] // len(self.members))
            for step, draws in enumerate(self._steps(rows, steps, share, rng)):
                by_row = draws.reshape(len(self.members), len(rows), share).transpose(1, 2, 0)
                batch[:, step] = by_row.reshape(len(rows), -1)[:, : batch.shape[-1]]
        return paths

    def _steps(self, rows: Integers, steps: int, share: int, rng: np.random.Generator) -> Iterator[Floats]:
        """Each step's draws, laid out by member, then by row, then by path."""
        record, family, origins = self.record, self.record.settings.family, self.origins[rows]
        owners = np.tile(np.repeat(rows, share), len(self.members))
        memory, states, weights = self.memory.take(owners), self.states[:, rows], stacked(self.members)
        projected = _project(self.members, self.given, origins + np.arange(steps)[:, None])
        shape = 1, len(self.members), len(rows), share, -1
        if not memory.has_begun.all():
            static = self.given.static.take(self.given.panel.owners[self.origins[owners]])
            open_series(memory, np.where(memory.has_begun, np.nan, record.openings.draw(rng, static, family.support)))
        for step in range(steps):
            expectation, lifts = record.memory.expect(memory, step), self.given.lifts[self.origins[owners] + step]
            scaling = Scaling(family, expectation.level * lifts, expectation.unit)
            if step == 0:
                low, high = _bounds(scaling, record.memory.usual_level)
            own = record.standardiser(record.memory.features(memory, step, expectation)).reshape(shape)
            now = Projected(projected.hidden[step], projected.linear[step])
            outputs, _, states = advance(weights, own, now, _ONE, scaling.gains().reshape(shape), states)
            raw = record.head.raw(outputs.reshape(len(owners), -1) + record.shift, scaling.offsets())
            params = natural(family.linked(raw))
            draws = np.minimum(np.maximum(scaling.restored(family.sample(rng, **params)), low), high)
            yield draws
            record.memory.absorb(memory, step, draws / lifts, expectation)


def _state_after(memory: Memory, y: Floats, stops: Integers, lengths: Integers) -> MemoryState:
    """Of series that are sorted from the longest, after the `lengths` cells before their `stops`."""
    lengths = np.maximum(lengths, 0)
    if lengths[-1] and replay.is_quicker(len(stops), lengths[0]):
        return MemoryState.joined([replay.replay(memory, y[s - n : s]) for s, n in zip(stops, lengths, strict=True)])
    state = memory.blank(len(stops))
    for _ in memory.follow(state, y, stops, lengths):
        pass
    return state


def _project(members: list[Weights], given: Given, cells: Integers) -> Projected:
    """From cells (steps, series) to (steps, members, series, 1, width), which all the paths of a series share."""
    numbers, codes = given.at(cells)
    parts = zip(*(project(weights, numbers, codes) for weights in members), strict=True)
    return Projected(*(np.stack(part, axis=1)[..., None, :] for part in parts))


def _bounds(scaling: Scaling, usual_level: float) -> tuple[Floats | float, Floats]:
    if scaling.is_signed:
        return scaling.level - _REACH * scaling.unit, scaling.level + _REACH * scaling.unit
    support, high = scaling.family.support, _REACH * np.maximum(scaling.level, usual_level)
    if support.discrete:
        return 0, np.ceil(high)
    return 0 if support.closed else _INSIDE * scaling.level, np.minimum(high, support.upper * (1 - _INSIDE))
