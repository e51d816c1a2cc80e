"""Signs that rows are not independent: the same inputs again, or residuals that follow their neighbours."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, special

from nllfit.errors import InputError
from nllfit.families.distribution import Distribution, Floats
from nllfit.families.observed import Observed
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.frames import Frames
from nllfit.scores.likelihood import quantile_residuals
from nllfit.tables.table import Table

_SAMPLE_ROWS = 5000
_MOST_SEARCHED = 200
"""The columns that are searched for a date. Each may have to be read from a file."""
_CLEAR = 4.0
"""In standard errors: a correlation that chance does not explain."""
_SORTED = 0.9
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def input_hashes(frame: Frame, inputs: Sequence[Variable]) -> NDArray[np.uint64]:
    """A number for each row, which rows with the same inputs share, in whatever block they lie."""
    hashes = np.zeros(frame.n_rows, np.uint64)
    for variable in inputs:
        values = frame[variable]
        if variable.kind == "labels":
            by_level = pd.util.hash_array(np.array(list(map(str, values.levels)), object))
            columns = [np.append(by_level, np.uint64(0))[values.codes]]
        elif sparse.issparse(values):
            columns = [values @ np.random.default_rng(0).random(values.shape[1])]
        else:
            columns = values.reshape(frame.n_rows, -1).T if frame.n_rows else []
        for column in columns:
            hashes = hashes * _MULTIPLIER + pd.util.hash_array(column + 0)  # The sum makes one value of -0.0 and 0.0.
    return hashes


def repeats_are_expected(frames: Frames, inputs: Sequence[Variable], distinct: int) -> bool:
    """Whether new rows will have the inputs of old ones, given that there are so many `distinct` sets of them.

    They will if those fill most of a grid, as in a designed experiment, or are little more than one factor's levels.
    To hold such rows out together would hide what the model is there to learn.
    """
    levels = [max(len(frames.levels(variable)), 1) for variable in inputs if variable.kind == "labels"]
    if distinct < 2 * max(levels, default=0):
        return True
    cells = float(np.prod(levels, dtype=float))
    sample = frames.some(_SAMPLE_ROWS)
    for variable in (variable for variable in inputs if variable.kind != "labels"):
        parts = [frame[variable] for frame in sample]
        values = sparse.vstack(parts).tocsc() if sparse.issparse(parts[0]) else np.concatenate(parts)
        values = values if values.ndim == 2 else values[:, None]
        for column in range(values.shape[1]):
            cells *= _grid_size(values[:, [column]])
            if cells > 2 * distinct:
                return False
    return cells <= 2 * distinct


def _grid_size(column: Floats) -> float:
    """The number of values from the least to the greatest, in the smallest step between two."""
    values = np.unique(column.toarray() if sparse.issparse(column) else column)  # type: ignore[attr-defined]
    values = values[~np.isnan(values)].astype(float)
    return 1.0 if len(values) < 2 else 1 + float(np.ptp(values) / np.diff(values).min())


def find_date(table: Table, inputs: Sequence[str]) -> str | None:
    """A column of dates, and one of the inputs if any is."""
    for name in list(dict.fromkeys([*inputs, *table.names]))[:_MOST_SEARCHED]:
        with suppress(InputError):  # A column that the model does not use may hold anything.
            if table.column(name).dtype.kind == "M":
                return name
    return None


def normal_scores(values: Floats) -> Floats:
    """The values by their ranks, so that no outlier rules a correlation."""
    return special.ndtri((pd.Series(values).rank() / (len(values) + 1)).fillna(0.5).to_numpy())


def residuals_of(predicted: Distribution, observed: Observed) -> Floats:
    """On a scale near the standard normal, for any family."""
    if predicted.family.ordered:
        with suppress(InputError):  # A user's own family may state no tails.
            return np.nan_to_num(quantile_residuals(predicted, observed)).clip(-4, 4)
        return np.zeros(len(observed))
    commonest = np.bincount(observed.y.astype(int)).argmax()
    return (observed.y == commonest) - predicted.probabilities[:, commonest]


def is_sorted(first: Floats, second: Floats) -> bool:
    """Whether nearly every step between neighbours goes one way. Sorting by y correlates residuals, with no leak."""
    rises, falls = np.count_nonzero(second > first), np.count_nonzero(second < first)
    return bool(max(rises, falls) >= _SORTED * (rises + falls))


def is_correlated(first: Floats, second: Floats, least: float) -> bool:
    """Whether pairs of values have a correlation above the `least`, and clearly above 0."""
    if len(first) < 3 or not (np.ptp(first) and np.ptp(second)):
        return False
    return bool(np.corrcoef(first, second)[0, 1] > max(least, _CLEAR / np.sqrt(len(first))))
