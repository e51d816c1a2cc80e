"""The best of the optima that several starts lead to."""

from typing import NamedTuple

import numpy as np

from nllfit.engine.objective import Objective
from nllfit.plumbing.arrays import Floats

_COLLAPSED = 1e-2
"""A barrier that adds this much to the NLL is holding a spread up, so the optimum is a spike on a few rows."""
_SAME_OPTIMUM = 0.01
"""In log-likelihood."""


class Best(NamedTuple):
    place: int
    has_collapsed: bool
    note: str


def best_of(objective: Objective, ends: list[Floats], starts: int) -> Best | None:
    """Among the ends that so many starts reached, the lowest whose spreads have not collapsed, if there is one."""
    points = [objective.at(x, False) for x in ends]
    values = np.array([point.value for point in points])
    if not np.isfinite(values).any():
        return None
    has_collapsed = np.array([point.state.sums.barrier > _COLLAPSED for point in points])
    place = int(np.lexsort((values, has_collapsed, ~np.isfinite(values)))[0])
    found = np.sort(values[np.isfinite(values)])
    count = 1 + (np.diff(found) > _SAME_OPTIMUM).sum()
    failures = f", and {starts - len(found)} found none" if len(found) < starts else ""
    note = (
        f"{starts} starts found {count} distinct {'optimum' if count == 1 else 'optima'}: "
        f"{(np.abs(found - values[place]) < _SAME_OPTIMUM).sum()} reached the best{failures}."
    )
    return Best(place, bool(has_collapsed[place]), note)
