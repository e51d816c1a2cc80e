"""The training data: every cell's features and scale, the windows that batches draw, and the cells held out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nllfit.families.base import Family
from nllfit.families.distribution import chunks
from nllfit.learning.rows import FORGOTTEN
from nllfit.learning.training import STRIDE
from nllfit.series.arrays import Floats, Integers, Mask
from nllfit.series.covariates import Covariates, Given
from nllfit.series.holdouts import Holdouts
from nllfit.series.memory import Memory, MemoryState
from nllfit.series.panel import Panel
from nllfit.series.record import Standardiser
from nllfit.series.recurrent import WARM_UP, Window
from nllfit.series.scaling import Scaling
from nllfit.series.settings import Settings

_WINDOW_STEPS = 32
_BATCH_WINDOWS, _SMALL_BATCH_WINDOWS, _SMALL_PANEL = 32, 8, 3000
"""A panel with fewer values than the last would be run through in a few full batches."""
_SERIES_AT_ONCE = 4096


class Batch(NamedTuple):
    window: Window
    y: NDArray[np.float64]
    """Scaled."""
    counted: NDArray[np.float64]
    """1 where y is to be predicted, and otherwise 0."""
    offsets: NDArray[np.float64]
    drift_penalty: Floats


@dataclass(frozen=True)
class TrainingCells:
    family: Family
    panel: Panel
    memory: Memory
    given: Given
    features: Floats
    standardiser: Standardiser
    level: Floats
    unit: Floats
    is_target: Mask
    """Whether a cell has a value, and an earlier one to predict it from."""
    holdouts: Holdouts
    at_origins: MemoryState
    """With a row for each origin of the holdouts."""

    @staticmethod
    def of(panel: Panel, settings: Settings, rng: np.random.Generator) -> "TrainingCells":
        seen, is_target = np.flatnonzero(~np.isnan(panel.y)), np.zeros(len(panel.y), bool)
        is_target[seen[1:][np.diff(panel.owners[seen]) == 0]] = True
        holdouts = Holdouts.plan(panel, is_target, settings.horizon, rng)
        given = Covariates.learn(panel, settings).encode(panel)
        y = panel.y / given.lifts
        seasons = [season for season in settings.seasons(panel.calendar) if season < panel.span]
        memory = Memory.learn(y, seasons, settings.family.support)
        features, level, unit, at_origins = _follow(memory, panel, y, holdouts)
        standardiser, level = Standardiser.learn(features, is_target), level * given.lifts
        return TrainingCells(
            settings.family, panel, memory, given, features, standardiser, level, unit, is_target, holdouts, at_origins
        )

    def scaling(self, cells: Integers) -> Scaling:
        return Scaling(self.family, self.level[cells], self.unit[cells])

    def window(self, cells: Integers) -> Window:
        """Windows may run on from one series into the next, so that none is padded."""
        continues = cells > self.panel.firsts[self.panel.owners[cells]]
        own = self.standardiser(self.features.take(cells, axis=0))
        return Window(own, *self.given.at(cells), continues.astype(np.float32), self.scaling(cells).gains())

    def warmed_up(self, origins: Integers, steps: int) -> Integers:
        """The cells of so many steps from these origins, after those that warm the network up: (steps, origins)."""
        return (origins + np.arange(-WARM_UP, steps)[:, None]) % len(self.is_target)

    def batches(self, rng: np.random.Generator, member: int, drift_penalty: float) -> Iterator[Batch]:
        """Endless batches of windows. The cells that this member holds out are read as the past, but not predicted."""
        is_target = self.is_target & (self.holdouts.members != member)
        targets = np.flatnonzero(is_target if is_target.any() else (is_target := self.is_target))
        size = _BATCH_WINDOWS if self.is_target.sum() > _SMALL_PANEL else _SMALL_BATCH_WINDOWS
        while True:
            places = np.arange(_WINDOW_STEPS)[:, None] - rng.integers(_WINDOW_STEPS, size=(STRIDE, 1, size))
            cells = (rng.choice(targets, (STRIDE, 1, size)) + places) % len(is_target)
            window, counted = self.window(cells), is_target[cells]
            window.codes[...] *= rng.random((STRIDE, 1, size, window.codes.shape[-1])) > FORGOTTEN
            predicted = np.where(counted, cells, targets[0])  # Any legal value will do where it does not count.
            scaling = self.scaling(predicted)
            y = scaling.scaled(self.panel.y[predicted]).astype(float, copy=False)
            yield Batch(window, y, counted.astype(float), scaling.offsets(), np.full(STRIDE, drift_penalty))


def _follow(memory: Memory, panel: Panel, y: Floats, holdouts: Holdouts) -> tuple[Floats, Floats, Floats, MemoryState]:
    """Each cell's features, level and unit, and the state at each origin. A series is followed to its last value."""
    blank = memory.blank(1)
    features = np.zeros((len(y), memory.features(blank, 0, memory.expect(blank, 0)).shape[1]), np.float16)
    level, unit, at_origins = np.full(len(y), memory.usual_level), np.ones(len(y)), []
    origin_places = np.full(len(y), -1)
    origin_places[holdouts.origins] = np.arange(len(holdouts.origins))
    spans, order = panel.lengths - panel.silences, []
    for series in chunks(np.argsort(-spans, kind="stable"), _SERIES_AT_ONCE):
        steps = memory.follow(memory.blank(len(series)), y, (panel.firsts + spans)[series], spans[series])
        for step, cells, state, expectation in steps:
            features[cells] = memory.features(state, step, expectation)
            level[cells], unit[cells] = expectation.level, expectation.unit
            if len(rows := np.flatnonzero(origin_places[cells] >= 0)):
                at_origins.append(state.take(rows).rewound(step).for_steps(holdouts.window))
                order.append(origin_places[cells[rows]])
    return features, level, unit, MemoryState.joined(at_origins).take(np.argsort(np.concatenate(order)))
