"""The columns that the `predict` command adds to a table."""

from collections.abc import Sequence

import numpy as np

from nllfit.errors import InputError
from nllfit.families.distribution import Distribution
from nllfit.families.maths import Array
from nllfit.families.support import BINARY


def prediction_columns(
    plain: Distribution, averaged: Distribution, level: float, levels: Sequence[float]
) -> dict[str, Array]:
    """The mean and parameters are at the estimates. Bounds and quantiles include doubt about those."""
    if not 0 < level < 1:
        raise InputError(f"The level is a probability such as 0.9, not {level:g}.")
    family, columns = plain.family, {}
    if family.has_classes and family.support is not BINARY:
        columns["class"] = plain.mode()
    else:
        columns["mean"] = plain.mean()
    if family.ordered:
        columns["lower"], columns["upper"] = averaged.quantiles([(1 - level) / 2, (1 + level) / 2]).T
        columns |= {f"q{q:.10g}": averaged.quantile(q) for q in levels}
    elif levels:
        raise InputError("Classes with no order have no quantiles.")
    if "class" in columns:
        return columns | {
            f"p[{name}]": chances for name, chances in zip(family.levels, plain.probabilities.T, strict=True)
        }
    params = plain.params
    if any(params[p.name].ndim > 1 + bool(p.columns) for p in family.parameters):
        return columns | {"std": plain.std()}  # An ensemble has no one value of a parameter.
    for parameter in family.parameters:
        columns |= dict(zip(parameter.value_labels, np.atleast_2d(params[parameter.name].T), strict=True))
    return columns
