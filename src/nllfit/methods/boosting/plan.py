"""The options of boosting, with those left open set by the number of rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nllfit.families.base import Parameter
from nllfit.plumbing.parallel import thread_count

if TYPE_CHECKING:
    from nllfit.methods.boosting import Boosting

_FEW_ROWS, _MANY_ROWS = 2000, 200_000
"""A small table needs more members, so that each misses fewer rows. On a large one they add little."""
_SCATTER_LEAVES = 8
_STRIDE_IN_RATES = 0.6
"""The held-out rows are judged each time that the learning rates of the new rounds add up to this."""
_PATIENCE, _LEAST_GAIN = 3, 5e-4
"""Growth ends when so many judgements in a row have gained under so many nats a row between them."""
_LONGEST_STEP = 2.0
"""Of a leaf on a log or logit scale, before the learning rate. Further out, a quadratic is no guide."""


def is_about_scatter(parameter: Parameter) -> bool:
    return parameter.role in ("spread", "shape")


def column_share(columns: int) -> float:
    """The share of the columns that each tree draws. Where there are many, some can stand in for the rest."""
    return float(np.interp(columns, [2, 8, 20, 60], [1, 0.7, 0.55, 0.3]))


class Plan(NamedTuple):
    rows: int
    learning_rate: float
    leaves: int
    rounds: int
    members: int

    @staticmethod
    def of(options: Boosting, rows: int) -> Plan:
        size = np.log10(rows)
        return Plan(
            rows=rows,
            learning_rate=options.learning_rate or round(float(np.interp(size, [4, 5, 6], [0.08, 0.12, 0.3])), 3),
            leaves=options.leaves or int(np.clip(np.sqrt(rows) / 4, 6, 63)),
            rounds=options.rounds or int(np.interp(size, [5, 6], [2000, 200])),
            members=options.members or (6 if rows < _FEW_ROWS else 4 if rows < _MANY_ROWS else 2),
        )

    def strides(self, grown: int) -> Iterator[int]:
        """The rounds before each judgement, up to the limit. It starts short, since a faint signal is soon overfit."""
        whole = int(np.clip(round(_STRIDE_IN_RATES / self.learning_rate), 1, 100))
        stride = -(-whole // 3)
        while grown < self.rounds:
            yield min(stride, self.rounds - grown)
            grown, stride = grown + stride, whole

    def has_stalled(self, losses: Sequence[float]) -> bool:
        return len(losses) > _PATIENCE and not min(losses[:-_PATIENCE]) - min(losses[-_PATIENCE:]) > _LEAST_GAIN

    def settings(self, parameter: Parameter) -> dict[str, Any]:
        """LightGBM's, for one parameter. A spread is harder to see than a location, so its leaves are larger."""
        is_scatter = is_about_scatter(parameter)
        smallest = int(np.clip(np.sqrt(self.rows) / 5, 2, 20)) * (4 if is_scatter else 1)
        return {
            "objective": "none",
            "metric": "none",
            "verbose": -1,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": max(thread_count() // self.members, 1),
            "learning_rate": self.learning_rate,
            "num_leaves": min(self.leaves, _SCATTER_LEAVES) if is_scatter else self.leaves,
            "min_data_in_leaf": smallest,
            "min_sum_hessian_in_leaf": smallest / 4,
            "lambda_l2": smallest / 4,
            "max_delta_step": _LONGEST_STEP if parameter.link.unitless else 0,
            "min_data_per_group": 2 * smallest,
            "cat_smooth": 20,
        }
