"""The training data: every cell's features and scale, the windows that batches draw, and the cells held out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nllfit.families.base import Family
from nllfit.families.maths import Array
from nllfit.learning.rows import FORGOTTEN
from nllfit.learning.training import STRIDE
from nllfit.series.covariates import Covariates, Given
from nllfit.series.memory import Memory
from nllfit.series.panel import Panel, runs
from nllfit.series.record import Standardiser
from nllfit.series.recurrent import WARM_UP, Window
from nllfit.series.scaling import Scaling
from nllfit.series.settings import Settings

_LENGTH = 32
_HELD = 400, 8000
"""The fewest and the most cells to hold out."""


class Batch(NamedTuple):
    window: Window
    y: Array
    """Scaled."""
    counted: Array
    """1 where y is to be predicted, and otherwise 0."""
    offsets: Array
    caution: Array
    """The weight of the penalty on drift."""


class Latest(NamedTuple):
    """The latest window of the series, which is at most the last quarter of any."""

    cells: Array
    judged: Array
    """Those that have values, in a sample of the series."""
    window: Window
    is_judged: Array
    """Where they lie in `window`, which begins earlier to warm the network up."""


@dataclass(frozen=True)
class Cells:
    family: Family
    panel: Panel
    memory: Memory
    covariates: Covariates
    given: Given
    features: Array
    standardiser: Standardiser
    level: Array
    unit: Array
    is_target: Array
    """Whether a cell has a value, and an earlier one to predict it from."""

    @staticmethod
    def of(panel: Panel, settings: Settings) -> "Cells":
        family, seasons = settings.family, settings.seasons(panel.calendar)
        covariates = Covariates.learn(panel, settings)
        given = covariates.encode(panel)
        y = panel.y / given.lifts
        memory = Memory.learn(y, [season for season in seasons if season < covariates.span], family.support)
        order, count = np.argsort(-panel.lengths, kind="stable"), len(panel.y)
        features = np.empty((count, len(memory.read(memory.blank(1), 0).features)), np.float16)
        level, unit = np.empty(count), np.empty(count)
        for block in np.array_split(order, -(-len(order) // 4096)):
            state = memory.blank(len(block))
            for cells, reading in memory.follow(state, y, panel.stops[block], panel.lengths[block]):
                features[cells], level[cells], unit[cells] = reading.features.T, reading.level, reading.unit
        seen, is_target = np.flatnonzero(~np.isnan(y)), np.zeros(count, bool)
        is_target[seen[1:][np.diff(panel.owners[seen]) == 0]] = True
        standardiser = Standardiser.learn(features, is_target)
        return Cells(
            family, panel, memory, covariates, given, features, standardiser, level * given.lifts, unit, is_target
        )

    def scaling(self, cells: Array) -> Scaling:
        return Scaling(self.family, self.level[cells], self.unit[cells])

    def window(self, cells: Array) -> Window:
        """Windows may run on from one series into the next, so that none is padded."""
        owners = self.panel.owners[cells]
        continues = cells > self.panel.stops[owners] - self.panel.lengths[owners]
        own = self.standardiser(self.features.take(cells, axis=0))
        return Window(own, *self.given.at(cells), continues.astype(np.float32), self.scaling(cells).gains())

    def latest(self, rng: np.random.Generator, horizon: int) -> Latest:
        panel = self.panel
        spans, stops = panel.lengths - panel.silences, panel.stops - panel.silences
        series = np.flatnonzero(np.bincount(panel.owners, self.is_target))
        lengths = np.minimum(max(horizon, _HELD[0] // len(series)), -(-spans // 4))
        series = rng.permutation(series)[: max(_HELD[1] // lengths.max(), 1)]
        back = np.arange(lengths.max() + WARM_UP, 0, -1)[:, None]
        cells = (stops[series] - back) % len(panel.y)
        is_judged = (back <= lengths[series]) & self.is_target[cells]
        return Latest(runs(stops - lengths, lengths), cells[is_judged], self.window(cells), is_judged)

    def batches(self, rng: np.random.Generator, unseen: Array, caution: float) -> Iterator[Batch]:
        """Endless batches of windows. The `unseen` cells are read as the past, but never predicted."""
        is_target = self.is_target.copy()
        stand_in = int(is_target.argmax())
        is_target[unseen] = False
        targets, size = np.flatnonzero(is_target), 32 if self.is_target.sum() > 3000 else 8
        while True:
            places = np.arange(_LENGTH)[:, None] - rng.integers(_LENGTH, size=(STRIDE, 1, size))
            cells = (rng.choice(targets, (STRIDE, 1, size)) + places) % len(is_target)
            window, counted = self.window(cells), is_target[cells]
            window.codes[...] *= rng.random((STRIDE, 1, size, window.codes.shape[-1])) > FORGOTTEN
            scaling = self.scaling(predicted := np.where(counted, cells, stand_in))
            y = scaling.scaled(self.panel.y[predicted])
            yield Batch(window, y, counted.astype(float), scaling.offsets(), np.full(STRIDE, caution))
