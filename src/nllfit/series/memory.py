"""What a series has shown so far, as running averages: its scale, and the features that the network reads.

Each step is read before its value is absorbed, so nothing later can reach it. The same code follows a history and the
paths that are drawn after it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from nllfit.families.support import Support
from nllfit.plumbing.schema import stored
from nllfit.series.arrays import Floats, Integers, Mask

SPANS = np.array([1, 2.5, 6, 12, 40, 1000])[:, None]
"""Of the running averages, in steps. The first is the last value itself."""
VALUE, SWING, MISS, JUMP, ZERO = range(5)
"""What is averaged: the value, its seasonal part, its distances from the level and the last value, and being 0."""
CYCLES = 6
"""The span of a seasonal pattern."""
_MOST_MISS = 8
"""In units."""
_CUSHION = 0.1
"""Added to a ratio before its log is taken, since a value may be 0."""
_LEAST_SHARE = 0.1
"""Of its long-run average, below which neither the level nor the unit falls in a quiet spell."""
_LEAST_SEASONAL_FACTOR = 0.02
_PRIOR_COUNT = 0.25
"""Spread over the steps seen, so that a run of zeros leaves a count some chance."""
_LEAST_RELATIVE_UNIT, _ROUNDING = 1e-3, 1e-12
_TINY = 1e-300


@dataclass(frozen=True)
class SeasonState:
    """The last axis of each array runs over series, or over paths."""

    pattern: Floats
    """(2, season, rows): the usual change at each point of the cycle, and the weight of the evidence for it."""
    trust: Floats
    """(4, rows): running sums for the regression of what happened on what the pattern claimed."""
    cycle: Floats
    """(season, rows): the latest values. It is empty where the pattern is held fixed."""
    sums: Floats
    """(2, rows): their sum and their count."""


@dataclass(frozen=True)
class MemoryState:
    weights: Floats
    """(spans, rows)."""
    means: Floats
    """(5, spans, rows)."""
    silence: Floats
    """The steps since the last value."""
    seasons: list[SeasonState]

    @property
    def has_begun(self) -> Mask:
        return self.weights[0] > 0

    @property
    def arrays(self) -> list[Floats]:
        seasonal = (getattr(season, part.name) for season in self.seasons for part in fields(season))
        return [self.weights, self.means, self.silence, *seasonal]

    def take(self, rows: Integers) -> "MemoryState":
        return MemoryState.of([values.take(rows, axis=-1) for values in self.arrays])

    @staticmethod
    def joined(states: list["MemoryState"]) -> "MemoryState":
        return MemoryState.of([np.concatenate(parts, -1) for parts in zip(*(s.arrays for s in states), strict=True)])

    @staticmethod
    def of(arrays: list[Floats]) -> "MemoryState":
        size = len(fields(SeasonState))
        seasons = [SeasonState(*arrays[first : first + size]) for first in range(3, len(arrays), size)]
        return MemoryState(arrays[0], arrays[1], arrays[2], seasons)

    def rewound(self, step: int) -> "MemoryState":
        """A copy, in which this step is called step 0."""
        copy = self.take(np.arange(len(self.silence)))
        for season in copy.seasons:
            season.pattern[:], season.cycle[:] = np.roll(season.pattern, -step, 1), np.roll(season.cycle, -step, 0)
        return copy

    def for_steps(self, steps: int) -> "MemoryState":
        """Enough for so many steps from 0. A long season's pattern cannot change in time to be read, so it is cut."""

        def cut(season: SeasonState) -> SeasonState:
            length = len(season.cycle)
            reach = _neighbourhood(length)
            if steps + reach >= length // 2:
                return season
            return replace(season, pattern=season.pattern[:, np.r_[: steps + reach, -reach:0]], cycle=season.cycle[:0])

        return replace(self, seasons=list(map(cut, self.seasons)))


class Expectation(NamedTuple):
    """What the running averages alone say of one step, for each series or path."""

    level: Floats
    unit: Floats
    """The usual size of a deviation from that."""
    base: Floats
    """The level without its seasonal swing."""
    levels: Floats
    """The base by each of the spans."""
    swings: list[Floats]
    """From 0, with one more season added in each."""
    claims: list[Floats]
    """What each season's pattern would add to the swing, if it were trusted fully."""
    trusts: list[Floats]


@stored("series.memory", "seasons relative discrete usual_level usual_spread")
@dataclass(frozen=True)
class Memory:
    seasons: list[int]
    relative: bool
    """Whether changes are ratios, as for counts and amounts, or differences, as for values of either sign."""
    discrete: bool
    usual_level: float
    usual_spread: float
    """These two stand in until a series has shown its own."""

    @staticmethod
    def learn(y: Floats, seasons: list[int], support: Support) -> "Memory":
        relative, level = support.lower == 0, float(np.nanmean(y))
        spread = float(np.nanstd(y)) or abs(level) or 1.0
        return Memory(seasons, relative, support.discrete, level or float(relative), spread)

    @property
    def linear_width(self) -> int:
        """How many of the features, from the first, say how far the season or the latest values are from the level."""
        return 3 * len(self.seasons) + self._pace

    @property
    def _pace(self) -> int:
        """Which running average is the level. It should span the shortest season."""
        return 4 if self.seasons and self.seasons[0] > SPANS[3, 0] else 3

    def blank(self, rows: int) -> MemoryState:
        seasons = [
            SeasonState(np.zeros((2, n, rows)), np.zeros((4, rows)), np.full((n, rows), np.nan), np.zeros((2, rows)))
            for n in self.seasons
        ]
        return MemoryState(np.zeros((len(SPANS), rows)), np.zeros((5, len(SPANS), rows)), np.zeros(rows), seasons)

    def follow(
        self, state: MemoryState, y: Floats, stops: Integers, lengths: Integers
    ) -> Iterator[tuple[int, Integers, MemoryState, Expectation]]:
        """Run through series that are sorted from the longest, up to step 0.

        Before each step is absorbed, give it, the cells of the series that have begun, their state and its expectation.
        """
        steps, part = np.arange(-lengths.max(initial=0), 0), state
        for step, begun in zip(steps.tolist(), np.searchsorted(-lengths, steps, "right").tolist(), strict=True):
            if begun != len(part.silence):
                part = MemoryState.of([values[..., :begun] for values in state.arrays])
            cells, expectation = stops[:begun] + step, self.expect(part, step)
            yield step, cells, part, expectation
            self.absorb(part, step, y[cells], expectation)

    def expect(self, state: MemoryState, step: int) -> Expectation:
        means, pace = state.means, self._pace
        swings, claims, trusts = [np.zeros_like(state.silence)], [], []
        for season in state.seasons:
            # The trust in a pattern is the slope of what happened on what it claimed, shrunk by twice its variance.
            agreed, claimed, scatter, count = season.trust
            trusts.append((agreed / (claimed + 2 * scatter / (count + _TINY) + _TINY)).clip(0, 1))
            pattern, weight = season.pattern[:, step % season.pattern.shape[1]]
            claims.append((pattern - swings[-1]) * (weight > 0))
            swings.append(swings[-1] + trusts[-1] * claims[-1])

        miss = np.maximum(means[MISS, pace], _LEAST_SHARE * means[MISS, -1])
        if self.relative:
            levels = means[VALUE] / np.maximum(1 + means[SWING], _LEAST_SEASONAL_FACTOR)
            base = np.maximum(levels[pace], _LEAST_SHARE * levels[-1])
            base += self.discrete * _PRIOR_COUNT / (1 + state.weights[pace])
            base = np.where(state.has_begun & (base > 0), base, self.usual_level)
            level = base * np.maximum(1 + swings[-1], _LEAST_SEASONAL_FACTOR)
            unit = miss + (1 + state.weights[-1]) ** -1.5 + _LEAST_RELATIVE_UNIT
        else:
            levels = means[VALUE] - means[SWING]
            base = np.where(state.has_begun, levels[pace], self.usual_level)
            level = base + swings[-1]
            unit = np.where(miss > _ROUNDING * np.abs(base), miss, self.usual_spread)
        return Expectation(level, unit, base, levels, swings, claims, trusts)

    def features(self, state: MemoryState, step: int, expectation: Expectation) -> Floats:
        """(rows, features)."""
        level, unit, base, levels, swings, _, trusts = expectation
        seasonal, reliability = [], []
        for length, season, swing, trust in zip(self.seasons, state.seasons, swings[1:], trusts, strict=True):
            (pattern, weight), reach = season.pattern, _neighbourhood(length)
            around = np.arange(step - reach, step + reach + 1) % len(pattern)
            seasonal += [swing, pattern[around[reach]], pattern[around].sum(axis=0) / len(around)]
            reliability += [trust, weight[around[reach]] > 0]
        changes = self._evened(np.vstack([*seasonal, self.change(levels, base) * state.has_begun])) / unit
        distances = np.vstack([state.means[MISS, [1, 2, -1]], state.means[JUMP, [3, -1]]]) / unit
        if self.relative:
            sizes = [np.log(level / self.usual_level), np.log(unit)]
        else:
            sizes = [np.arcsinh((level - self.usual_level) / self.usual_spread), np.log(unit / self.usual_spread)]
        novelty = np.maximum(1 / (1 + state.weights[-1]), 0.1)  # After ten values a series is no longer new.
        features = [_squashed(changes), np.log(distances + _CUSHION), state.means[ZERO, 1:4], *sizes]
        return np.vstack([*features, novelty, np.log1p(state.silence), *reliability], dtype=np.float32).T

    def absorb(self, state: MemoryState, step: int, y: Floats, expectation: Expectation) -> None:
        """A missing value changes no average."""
        is_seen, news = ~np.isnan(y), self.news(state, y, expectation)
        evidences = self.evidence(state, y, expectation)
        for length, season, (evidence, is_telling) in zip(self.seasons, state.seasons, evidences, strict=True):
            season.trust[:] += is_telling * (evidence - season.trust / (CYCLES * length))
            if len(season.cycle):
                self._absorb_pattern(season, step, y)
        state.weights[:] += is_seen * (1 - state.weights / SPANS)
        surprise = news[:, None] - state.means
        surprise *= is_seen / np.maximum(state.weights, 1)
        state.means[:] += surprise
        state.silence[:] = (state.silence + 1) * ~is_seen

    def news(self, state: MemoryState, y: Floats, expectation: Expectation) -> Floats:
        """What a value adds to each of the running averages, (5, rows)."""
        is_seen = ~np.isnan(y)
        is_telling, filled = is_seen & state.has_begun, np.where(is_seen, y, expectation.level)
        # An outlier is absorbed as if it were merely surprising. If it lasts, the unit soon grows to let it in.
        whole_miss = self._evened(self.change(filled, expectation.level)) * is_telling
        miss = np.copysign(np.minimum(np.abs(whole_miss), _MOST_MISS * expectation.unit), whole_miss)
        excess = whole_miss - miss
        filled = filled * np.exp(-np.maximum(excess, 0)) if self.relative else filled - excess
        now, last = self._evened(self.change(np.array([filled, state.means[VALUE, 0]]), expectation.base))
        return np.array([filled, expectation.swings[-1], np.abs(miss), np.abs(now - last) * is_telling, filled == 0])

    def evidence(self, state: MemoryState, y: Floats, expectation: Expectation) -> Iterator[tuple[Floats, Mask]]:
        """What a value adds to each season's trust, and whether it counts."""
        is_seen = ~np.isnan(y)
        change = self.change(np.where(is_seen, y, expectation.level), expectation.base)
        for swing, claim in zip(expectation.swings[:-1], expectation.claims, strict=True):
            rest = change - swing
            evidence = np.array([claim * rest, claim**2, (rest - claim) ** 2, np.ones_like(rest)])
            yield evidence, is_seen & state.has_begun & (claim != 0)

    def change(self, values: Floats, level: Floats) -> Floats:
        return values / level - 1 if self.relative else values - level

    def _absorb_pattern(self, season: SeasonState, step: int, y: Floats) -> None:
        """The value half a cycle back is compared with the cycle around it, so that no trend passes for a pattern."""
        cycle, (total, count) = season.cycle, season.sums
        for sign, values in ((-1, cycle[step % len(cycle)]), (1, y)):
            is_seen = ~np.isnan(values)
            total += sign * np.where(is_seen, values, 0)
            count += sign * is_seen
        cycle[step % len(cycle)] = y
        middle = (step - len(cycle) // 2) % len(cycle)
        update_pattern(season.pattern[:, middle], self.change(cycle[middle], total / count))

    def _evened(self, change: Floats) -> Floats:
        """A relative change as a log, so that a fall counts as much as a rise."""
        return (1 + _CUSHION) * np.log(1 + change / (1 + _CUSHION)) if self.relative else change


def update_pattern(pattern_and_weight: Floats, change: Floats) -> None:
    pattern, weight = pattern_and_weight
    is_seen = np.isfinite(change)
    weight += is_seen * (1 - weight / CYCLES)
    pattern += np.where(is_seen, (change - pattern) / weight, 0)


def open_series(state: MemoryState, y: Floats) -> None:
    """Give a first value to the rows where y is not NaN."""
    rows = ~np.isnan(y)
    state.weights[:, rows], state.silence[rows] = 1, 0
    state.means[VALUE][:, rows], state.means[ZERO][:, rows] = y[rows], y[rows] == 0


def _neighbourhood(season: int) -> int:
    """The steps either side over which a pattern is smoothed: one, and a hundredth of a long season."""
    return 1 + season // 100


def _squashed(z: Floats) -> Floats:
    """Nearly unchanged within 3 of 0, and logarithmic beyond."""
    size = np.minimum(np.abs(z), 1e9).astype(np.float32) / 4
    return np.copysign(4 * np.log(size + np.sqrt(size**2 + 1)), z, dtype=np.float32)  # Quicker than NumPy's arcsinh.
