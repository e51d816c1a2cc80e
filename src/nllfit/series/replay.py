"""The memory of one long series, without a loop over its steps.

Given what each step adds to them, the running averages are linear filters. What a step adds depends on the averages
before it, but only weakly, so a few rounds over the whole series reach the fixed point (Picard iteration).
"""

import numpy as np
import pandas as pd

from nllfit.series.arrays import Floats, Mask
from nllfit.series.memory import CYCLES, SPANS, Memory, MemoryState, SeasonState, update_pattern
from nllfit.series.smoothing import running_sums

_ROUNDS = 4
_SPANS_REMEMBERED = 5
"""Values further back than this many of the longest span have under 1% of the weight between them."""
_OVERHEAD, _STEPS_PER_STEP = 150, 30
"""A replay costs as much as following 150 steps, and one more for every 30 of its own."""


def is_quicker(series: int, steps: int) -> bool:
    """Than following so many series together, step by step."""
    return series * (_OVERHEAD + steps / _STEPS_PER_STEP) < steps


def replay(memory: Memory, y: Floats) -> MemoryState:
    """The state of one row after these values, of which the last is at step -1."""
    y = y[-_SPANS_REMEMBERED * max([int(SPANS.max()), *(CYCLES * season for season in memory.seasons)]) :]
    patterns = [_patterns(memory, y, season) for season in memory.seasons]
    # From here each step is a row, and one more row stands for the step after the last.
    values = np.append(y, np.nan)
    is_seen, count = ~np.isnan(values), len(values)
    seasons = [
        SeasonState(pattern[:, None, :count], np.zeros((4, count)), np.empty((0, count)), np.empty((0, count)))
        for pattern in patterns
    ]
    weights = np.vstack([_sums_before(np.ones((1, count)), is_seen, span) for span in SPANS.ravel()])
    state = MemoryState(weights, np.zeros((5, len(SPANS), count)), np.zeros(count), seasons)

    def average(news: Floats) -> None:
        for place, span in enumerate(SPANS.ravel()):
            state.means[: len(news), place] = _sums_before(news, is_seen, span) / np.maximum(weights[place], 1)

    average(values[None])
    for turn in range(_ROUNDS):
        evidences = memory.evidence(state, values, memory.expect(state, 0))
        for length, season, (evidence, is_telling) in zip(memory.seasons, seasons, evidences, strict=True):
            season.trust[:] = _sums_before(evidence, is_telling, CYCLES * length)
        expectation = memory.expect(state, 0)
        if not turn:  # There is no unit yet by which to call a value an outlier.
            expectation = expectation._replace(unit=np.full(count, np.inf))
        average(memory.news(state, values, expectation))

    last = memory.blank(1)
    last.weights[:], last.means[:] = state.weights[..., -1:], state.means[..., -1:]
    last.silence[:] = is_seen[::-1].argmax() - 1 if is_seen.any() else len(y)
    for length, season, whole, pattern in zip(memory.seasons, last.seasons, seasons, patterns, strict=True):
        season.trust[:] = whole.trust[:, -1:]
        season.pattern[..., 0] = pattern[:, len(y) : len(y) + length]
        season.cycle[-len(y) :, 0] = y[-length:]
        season.sums[:, 0] = np.nansum(season.cycle), np.count_nonzero(~np.isnan(season.cycle))
    return last


def _patterns(memory: Memory, y: Floats, season: int) -> Floats:
    """(2, steps): the pattern and its weight as each step finds them, on through a cycle after the last."""
    cycle_means = pd.Series(y).rolling(season, min_periods=1).mean().to_numpy()[season // 2 :]
    changes = np.full((len(y) // season + 2, season), np.nan)
    changes.ravel()[: len(cycle_means)] = memory.change(y[: len(cycle_means)], cycle_means)
    patterns = np.zeros((2, len(changes), season))
    for cycle in range(1, len(changes)):
        patterns[:, cycle] = patterns[:, cycle - 1]
        update_pattern(patterns[:, cycle], changes[cycle - 1])
    return patterns.reshape(2, -1)


def _sums_before(values: Floats, is_counted: Mask, span: float) -> Floats:
    """The running sum of each row before each of its steps. A step that does not count leaves it as it was."""
    added = np.zeros(values.shape)
    np.copyto(added[:, 1:], values[:, :-1], where=is_counted[:-1])
    return running_sums(np.append(0, 1 - is_counted[:-1] / span), added)
