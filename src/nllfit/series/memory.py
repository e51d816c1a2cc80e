"""What a series has shown so far, as running averages: its scale, and the features that the network reads.

Each step is read before its value is absorbed, so nothing later can reach it. The same code follows a history and the
paths that are drawn after it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from nllfit.families.maths import Array
from nllfit.families.support import Support
from nllfit.plumbing.schema import stored

State: TypeAlias = dict[str, Array]
"""Arrays whose last axis runs over series, or over paths."""

_SPANS = np.array([1, 2.5, 6, 12, 40, 1000])[:, None]
"""Of the running averages, in steps. The first is the last value itself."""
_VALUE, _SWING, _MISS, _JUMP, _ZERO = range(5)
"""What is averaged: the value, its seasonal part, its distances from the level and the last value, and being 0."""
_CYCLES = 6
"""The span of a seasonal pattern."""
_MOST_MISS = 8
"""In units."""
_CUSHION = 0.1
"""Added to a ratio before its log is taken, since a value may be 0."""


class Reading(NamedTuple):
    """Of one step, for each series or path."""

    features: Array
    """(features, rows)."""
    level: Array
    """What the running averages alone expect."""
    unit: Array
    """The usual size of a deviation from that."""
    base: Array
    """The level without its seasonal swing."""
    swings: list[Array]
    """From 0, with one more season added in each."""
    claims: list[Array]
    """What each season's pattern would add to the swing, if it were trusted fully."""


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
    def learn(y: Array, seasons: list[int], support: Support) -> "Memory":
        relative, level = support.lower == 0, float(np.nanmean(y))
        spread = float(np.nanstd(y)) or abs(level) or 1.0
        return Memory(seasons, relative, support.discrete, level or float(relative), spread)

    @property
    def changes(self) -> int:
        """How many of the features, from the first, say how far the season or the latest values are from the level."""
        return 3 * len(self.seasons) + self._pace

    @property
    def _pace(self) -> int:
        """Which running average is the level. It should span the shortest season."""
        return 4 if self.seasons and self.seasons[0] > 12 else 3

    def blank(self, rows: int) -> State:
        state = {"weights": np.zeros((len(_SPANS), rows)), "means": np.zeros((5, len(_SPANS), rows))}
        for season in self.seasons:
            state |= {f"cycle_{season}": np.full((season, rows), np.nan), f"sums_{season}": np.zeros((2, rows))}
            state |= {f"pattern_{season}": np.zeros((2, season, rows)), f"trust_{season}": np.zeros((4, rows))}
        return state | {"silence": np.zeros(rows)}

    def follow(self, state: State, y: Array, stops: Array, lengths: Array) -> Iterator[tuple[Array, Reading]]:
        """Run through series that are sorted from the longest, to step 0, and give each step's cells and reading."""
        for step in range(-int(lengths.max(initial=0)), 0):
            begun = int(np.searchsorted(-lengths, step, side="right"))
            part, cells = {name: values[..., :begun] for name, values in state.items()}, stops[:begun] + step
            yield cells, (reading := self.read(part, step))
            self.absorb(part, step, y[cells], reading)

    def read(self, state: State, step: int) -> Reading:
        means, weights, pace = state["means"], state["weights"], self._pace
        novelty, has_begun = 1 / (1 + weights[-1]), weights[0] > 0
        swings, claims, seasonal, notes = [np.zeros_like(novelty)], [], [], []
        for season in self.seasons:
            (pattern, weight), (agreed, claimed, scatter, count) = state[f"pattern_{season}"], state[f"trust_{season}"]
            trust = (agreed / (claimed + 2 * scatter / (count + 1e-9) + 1e-300)).clip(0, 1)
            claims.append((pattern[step % season] - swings[-1]) * (weight[step % season] > 0))
            swings.append(swings[-1] + trust * claims[-1])
            around = (step + np.arange(-1 - season // 100, 2 + season // 100)) % season
            seasonal += [swings[-1], pattern[step % season], pattern[around].mean(axis=0)]
            notes += [trust, weight[step % season] > 0]

        miss = np.maximum(means[_MISS, pace], 0.1 * means[_MISS, -1])
        if self.relative:
            levels = means[_VALUE] / np.maximum(1 + means[_SWING], 0.02)
            base = np.maximum(levels[pace], 0.1 * levels[-1]) + self.discrete * 0.25 / (1 + weights[pace])
            base = np.where(has_begun & (base > 0), base, self.usual_level)
            level, unit = base * np.maximum(1 + swings[-1], 0.02), miss + novelty**1.5 + 1e-3
            sizes = [np.log(level / self.usual_level), np.log(unit)]
        else:
            levels = means[_VALUE] - means[_SWING]
            base = np.where(has_begun, levels[pace], self.usual_level)
            level, unit = base + swings[-1], np.where(miss > 1e-12 * np.abs(base), miss, self.usual_spread)
            sizes = [np.arcsinh((level - self.usual_level) / self.usual_spread), np.log(unit / self.usual_spread)]
        changes = self._evened(np.vstack([*seasonal, self._change(levels, base) * has_begun])) / unit
        distances = np.vstack([means[_MISS, [1, 2, -1]], means[_JUMP, [3, -1]]]) / unit
        features = [_squashed(changes), np.log(distances + 0.1), means[_ZERO, 1:4], *sizes]
        features += [np.maximum(novelty, 0.1), np.log1p(state["silence"]), *notes]
        return Reading(np.vstack(features, dtype=np.float32), level, unit, base, swings, claims)

    def absorb(self, state: State, step: int, y: Array, reading: Reading) -> None:
        """A missing value changes no average."""
        is_seen, weights = ~np.isnan(y), state["weights"]
        is_telling, filled = is_seen & (weights[0] > 0), np.where(is_seen, y, reading.level)
        change = self._change(filled, reading.base)
        for season, swing, claim in zip(self.seasons, reading.swings, reading.claims, strict=False):
            # The trust in a pattern is the slope of what happened on what it claimed.
            rest, trust = change - swing, state[f"trust_{season}"]
            evidence = np.array([claim * rest, claim**2, (rest - claim) ** 2, np.ones_like(rest)])
            trust += (is_telling & (claim != 0)) * (evidence - trust / (_CYCLES * season))
            self._absorb_pattern(state, season, step, y)
        # An outlier is absorbed as if it were merely surprising. If it lasts, the unit soon grows to let it in.
        miss = self._evened(self._change(filled, reading.level)) * is_telling
        excess = miss - (miss := miss.clip(-_MOST_MISS * reading.unit, _MOST_MISS * reading.unit))
        filled = filled * np.exp(-np.maximum(excess, 0)) if self.relative else filled - excess
        now, last = self._evened(self._change(np.array([filled, state["means"][_VALUE, 0]]), reading.base))
        weights += is_seen * (1 - weights / _SPANS)
        news = np.array([filled, reading.swings[-1], np.abs(miss), np.abs(now - last) * is_telling, filled == 0])
        state["means"] += (news[:, None] - state["means"]) * (is_seen / np.maximum(weights, 1))
        state["silence"][:] = (state["silence"] + 1) * ~is_seen

    def open(self, state: State, y: Array) -> None:
        """Give a first value to the rows where y is not NaN."""
        rows = ~np.isnan(y)
        state["weights"][:, rows], state["silence"][rows] = 1, 0
        state["means"][_VALUE][:, rows], state["means"][_ZERO][:, rows] = y[rows], y[rows] == 0

    def _absorb_pattern(self, state: State, season: int, step: int, y: Array) -> None:
        """The value half a cycle back is compared with the cycle around it, so that no trend passes for a pattern."""
        cycle, sums = state[f"cycle_{season}"], state[f"sums_{season}"]
        for sign, values in ((-1, cycle[step % season]), (1, y)):
            sums += sign * np.array([np.where(is_seen := ~np.isnan(values), values, 0), is_seen])
        cycle[step % season], middle = y, (step - season // 2) % season
        pattern, weight = state[f"pattern_{season}"][:, middle]
        is_seen = np.isfinite(surprise := self._change(cycle[middle], sums[0] / sums[1]) - pattern)
        weight += is_seen * (1 - weight / _CYCLES)
        pattern += np.where(is_seen, surprise / weight, 0)

    def _change(self, values: Array, level: Array) -> Array:
        return values / level - 1 if self.relative else values - level

    def _evened(self, change: Array) -> Array:
        """A relative change as a log, so that a fall counts as much as a rise."""
        return (1 + _CUSHION) * np.log1p(change / (1 + _CUSHION)) if self.relative else change


def _squashed(z: Array) -> Array:
    """Nearly unchanged within 3 of 0, and logarithmic beyond."""
    return 4 * np.arcsinh(z.clip(-1e9, 1e9).astype(np.float32) / 4)
