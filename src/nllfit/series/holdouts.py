"""Which stretches of the history each member never predicts, and the origins in them from which it is backtested.

The last two thirds of the history are cut into blocks of time, which are dealt out to the members. All series share
the blocks, so no member learns a shock from one series and is then praised for it in another. The blocks are long,
since a model can pass on what it learned of one day to the next.
"""

from dataclasses import dataclass

import numpy as np

from nllfit.series.arrays import Integers, Mask
from nllfit.series.panel import Panel

MEMBERS = 4
_BLOCKS = 2 * MEMBERS
_JUDGED = 12_000, 80_000
"""The fewest and the most values for backtests to forecast. Between these, it is one in `_JUDGED_EVERY`."""
_JUDGED_EVERY = 8
_ORIGINS = 32, 400
"""The fewest to look for, since series share their shocks, and the most that are worth their time."""
_FEWEST_SERIES = 24


@dataclass(frozen=True)
class Holdouts:
    window: int
    """The steps that a backtest forecasts: the horizon, or a quarter of a short history."""
    members: Integers
    """For each cell, the member that never predicts it, or -1. The latest block is member 0's."""
    origins: Integers
    """The first cell of each backtest."""

    @staticmethod
    def plan(panel: Panel, is_target: Mask, horizon: int, rng: np.random.Generator) -> "Holdouts":
        spans, counts = panel.lengths - panel.silences, np.bincount(panel.owners, is_target, len(panel))
        span = int(np.quantile(spans, 0.5, weights=counts, method="inverted_cdf"))
        window = min(horizon, -(-span // 4))
        reach = max(2 * span // 3, window)
        blocks = min(_BLOCKS, reach // window)
        length = reach // blocks

        # Steps are counted back from each series' own last value, which is 1.
        back = (panel.firsts + spans)[panel.owners] - np.arange(len(panel.y))
        is_held = (back > 0) & (back <= blocks * length) & (3 * back <= 2 * spans[panel.owners])
        members = np.where(is_held, (back - 1) // length % MEMBERS, -1).astype(np.int8)

        judged = int(np.clip(len(panel.y) // _JUDGED_EVERY, *_JUDGED))
        wanted = np.clip(judged // (window * len(panel)), *_ORIGINS) // blocks
        room = 1 + 2 * (length - window) // window  # Windows overlap by half at most.
        within = np.unique(np.linspace(window, length, min(wanted, room)).astype(int))
        starts = (length * np.arange(blocks)[:, None] + within).ravel()
        series = rng.permutation(np.flatnonzero((counts > 0) & (2 * spans >= 3 * window)))
        series = np.sort(series[: max(judged // (window * len(starts)), _FEWEST_SERIES)])
        origins = (panel.firsts + spans)[series, None] - starts
        return Holdouts(window, members, origins[3 * starts <= 2 * spans[series, None]])

    def cells_after(self, origins: Integers) -> Integers:
        """(origins, window)."""
        return origins[:, None] + np.arange(self.window)
