"""Drawing sample paths: each step's draw is fed back as the next step's past. It runs in NumPy alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nllfit.families.distribution import chunks
from nllfit.families.maths import Array
from nllfit.families.numerics import natural
from nllfit.plumbing import progress
from nllfit.plumbing.parallel import map_threads
from nllfit.series.covariates import Given
from nllfit.series.memory import Reading, State
from nllfit.series.panel import Panel
from nllfit.series.record import SeriesRecord
from nllfit.series.recurrent import STATE_WIDTH, WARM_UP, Window, forward
from nllfit.series.scaling import Scaling

_SERIES, _ROWS = 1024, 4096
"""How many series are followed through their history at once, and how many paths are drawn at once."""
_REACH = 1e4
"""A draw is held within this many times a series' scale. Fed back, a wilder one would end in overflow."""


def draw_paths(record: SeriesRecord, panel: Panel, horizon: int, count: int, seed: int) -> Array:
    """(series, horizon, count) draws of a panel's last steps, whose own values are never read."""
    past = panel.before(panel.end - horizon)
    # A series whose last values are missing is drawn from where it fell silent, so that its doubt has time to grow.
    leads = np.where(past.silences < past.lengths, np.minimum(past.silences, 2 * record.settings.horizon), 0)
    discrete, rng = record.settings.family.support.discrete, np.random.default_rng(seed)
    paths, done = np.zeros((len(panel), horizon, count), np.uint8 if discrete else float), 0
    for lead, series in _groups(leads, past.lengths):
        with np.errstate(all="ignore"):
            start = _Start.of(record, panel.part(series), horizon + lead)
        parts = list(chunks(np.arange(len(series)), max(_ROWS * len(record.members) // count, 1)))
        jobs = [
            (start, part, count, horizon, stream) for part, stream in zip(parts, rng.spawn(len(parts)), strict=True)
        ]
        for part, draws in zip(parts, map_threads(lambda job: _Start.draw(*job), jobs), strict=True):
            paths = paths.astype(np.promote_types(paths.dtype, draws.dtype), copy=False)
            paths[series[part]] = draws
        progress.report("drawing paths", done := done + len(series), len(panel))
    return paths


def _groups(leads: Array, lengths: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(-lengths, kind="stable")
    for lead in np.unique(leads).tolist():
        yield from ((lead, series) for series in chunks(order[leads[order] == lead], _SERIES))


@dataclass(frozen=True)
class _Start:
    """Some series, followed up to the first step that is to be drawn."""

    record: SeriesRecord
    given: Given
    steps: int
    memory: State
    states: Array
    """The network's, (members, series, width)."""

    @staticmethod
    def of(record: SeriesRecord, panel: Panel, steps: int) -> "_Start":
        given, memory = record.covariates.encode(panel), record.memory.blank(len(panel))
        states = np.zeros((len(record.members), len(panel), STATE_WIDTH), np.float32)
        stops, lengths = panel.stops - steps, panel.lengths - steps
        for cells, reading in record.memory.follow(memory, panel.y / given.lifts, stops, lengths):
            if cells[0] >= stops[0] - WARM_UP:
                window = _window(record, given, cells, reading)
                for weights, state in zip(record.members, states[:, : len(cells), None], strict=True):
                    state[:] = forward(weights, window, state).state
        return _Start(record, given, steps, memory, states)

    def draw(self, series: Array, count: int, horizon: int, rng: np.random.Generator) -> Array:
        """The members share the paths, so that these include their disagreement."""
        shares = np.array_split(np.arange(count), len(self.record.members))
        paths = np.empty((len(series), horizon, count))
        for member, share in enumerate(shares[:count]):
            for step, draws in enumerate(self._steps(member, series, len(share), rng), horizon - self.steps):
                if step >= 0:
                    paths[:, step, share] = draws.reshape(len(series), -1)
        is_counts = self.record.settings.family.support.discrete
        return paths.astype(np.min_scalar_type(int(paths.max()))) if is_counts else paths

    def _steps(self, member: int, series: Array, count: int, rng: np.random.Generator) -> Iterator[Array]:
        record, family = self.record, self.record.settings.family
        memory = {name: np.repeat(values[..., series], count, axis=-1) for name, values in self.memory.items()}
        state, firsts = self.states[member, series, None], self.given.panel.stops[series] - self.steps
        if (is_new := memory["weights"][0] == 0).any():
            openings = record.openings.draw(rng, self.given.static.take(series), count, family.support).ravel()
            record.memory.open(memory, np.where(is_new, openings, np.nan))
        for step in range(self.steps):
            reading = record.memory.read(memory, step)
            lifts = np.repeat(self.given.lifts[firsts + step], count)
            scaling = Scaling(family, reading.level * lifts, reading.unit)
            if step == 0:
                low, high = _bounds(scaling, record.memory.usual_level)
            window = _window(record, self.given, firsts + step, reading)
            outputs, _, state = forward(record.members[member], window, state)
            outputs = outputs.reshape(len(reading.level), -1) + record.shift
            params = natural(family.linked(record.head.raw(outputs, scaling.offsets())))
            yield (draws := scaling.restored(family.sample(rng, **params)).clip(low, high))
            record.memory.absorb(memory, step, draws / lifts, reading)


def _window(record: SeriesRecord, given: Given, cells: Array, reading: Reading) -> Window:
    """One step, (1, series, paths)."""
    own = record.standardiser(reading.features.T).reshape(1, len(cells), -1, len(reading.features))
    gains = Scaling(record.settings.family, reading.level, reading.unit).gains().reshape(*own.shape[:-1], -1)
    return Window(own, *given.at(cells[None, :, None]), np.ones((1, 1, 1), np.float32), gains)


def _bounds(scaling: Scaling, usual_level: float) -> tuple[Array, Array]:
    if scaling.is_signed:
        return scaling.level - _REACH * scaling.unit, scaling.level + _REACH * scaling.unit
    support, high = scaling.family.support, _REACH * np.maximum(scaling.level, usual_level)
    if support.discrete:
        return 0, np.ceil(high)
    return 0 if support.closed else 1e-12 * scaling.level, np.minimum(high, support.upper * (1 - 1e-12))
