"""From the scores of rows to their means, with standard errors."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nllfit.families.maths import Array


class Mean(NamedTuple):
    mean: float
    std_error: float
    rows: int


def mean_of_rows(values: Array, weights: Array, groups: Array | None = None) -> Mean:
    """Weights are frequencies, and masked values are passed over. Rows with the same group code may be dependent."""
    if np.ma.is_masked(values):
        used = ~values.mask
        values, weights, groups = values[used], weights[used], None if groups is None else groups[used]
    values, total = np.asarray(values), weights.sum()
    with np.errstate(all="ignore"):
        mean = (weights * values).sum() / total
        deviations = weights * (values - mean)
        if groups is None:
            squares, units = (deviations * (values - mean)).sum(), total
        else:
            squares, units = (np.bincount(groups, deviations) ** 2).sum(), np.count_nonzero(np.bincount(groups))
        error = np.sqrt(squares * units / (units - 1)) / total if units > 1 else np.nan
    return Mean(float(mean), float(error), len(values))


def tabulate(scores: dict[str, Array], weights: Array, groups: Array | None = None) -> pd.DataFrame:
    """A row for each score: its `mean`, the `std_error` of that mean, and the number of `rows` behind it."""
    means = {name: mean_of_rows(values, weights, groups) for name, values in scores.items()}
    if squared := means.get("rmse"):
        root = squared.mean**0.5
        means["rmse"] = Mean(root, squared.std_error / (2 * root) if root else 0.0, squared.rows)
    return pd.DataFrame(list(means.values()), index=pd.Index(list(means), name="score"))
