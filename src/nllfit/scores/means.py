"""From the scores of rows to their means, with standard errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from nllfit.plumbing.arrays import Floats, Ints


class Mean(NamedTuple):
    mean: float
    std_error: float
    rows: int


class Moments(NamedTuple):
    """Of the scores in one block of rows."""

    weight: float
    seen: float
    """The weight of the rows that have a score. They stand for the rest of their block."""
    mean: float
    squares: float
    rows: int

    @staticmethod
    def of(values: Floats, weights: Floats) -> "Moments":
        """Weights are frequencies, and masked values are passed over."""
        weight = weights.sum()
        if np.ma.is_masked(values):
            is_seen = ~np.ma.getmaskarray(values)
            values, weights = values[is_seen], weights[is_seen]
        values, seen = np.asarray(values), weights.sum()
        with np.errstate(all="ignore"):
            mean = (weights * values).sum() / seen
            return Moments(weight, seen, mean, (weights * (values - mean) ** 2).sum(), len(values))


def pooled(blocks: Sequence[Moments]) -> Mean:
    weights, seen, means, squares, rows = np.transpose(blocks)
    shares = weights / weights.sum()
    with np.errstate(all="ignore"):
        mean = shares @ means
        variance = shares @ (squares / seen + (means - mean) ** 2)
        error = np.sqrt(variance / (seen.sum() - 1)) if seen.sum() > 1 else np.nan
    return Mean(float(mean), float(error), int(rows.sum()))


def mean_of_rows(values: Floats, weights: Floats, groups: Ints | None = None) -> Mean:
    """Rows with the same group code may be dependent."""
    moments = Moments.of(values, weights)
    if groups is None:
        return pooled([moments])
    used = ~np.ma.getmaskarray(values)
    count = np.count_nonzero(np.bincount(groups[used]))
    with np.errstate(all="ignore"):
        sums = np.bincount(groups[used], weights[used] * (np.asarray(values)[used] - moments.mean))
        error = np.sqrt(sums @ sums * count / (count - 1)) / moments.seen if count > 1 else np.nan
    return Mean(float(moments.mean), float(error), moments.rows)


def tabulate(scores: dict[str, Floats], weights: Floats, groups: Ints | None = None) -> pd.DataFrame:
    return as_table({name: mean_of_rows(values, weights, groups) for name, values in scores.items()})


def as_table(means: dict[str, Mean]) -> pd.DataFrame:
    """A row for each score: its `mean`, the `std_error` of that mean, and the number of `rows` behind it."""
    if "rmse" in means and not np.isfinite(means["rmse"].mean):  # Tails too heavy for a mean leave it nothing to judge.
        del means["rmse"]
    if squared := means.get("rmse"):
        root = squared.mean**0.5
        means["rmse"] = Mean(root, squared.std_error / (2 * root) if root else 0.0, squared.rows)
    return pd.DataFrame(list(means.values()), index=pd.Index(list(means), name="score"))
