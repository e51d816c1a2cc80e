"""What counts as large or small in a fit, whatever the units of the data."""

import numpy as np

from nllfit.errors import ConvergenceError
from nllfit.families.base import Family
from nllfit.families.likelihood import Derivatives, derivatives, pack
from nllfit.families.maths import Array
from nllfit.families.observed import Observed

ROUNDINGS = 0.3 / 8 ** np.arange(10)
"""The widths over which a density's kink is rounded off, in turn, in units of its scale."""


def negligible_gain(n_rows: int, weights: Array) -> float:
    """A gain in log-likelihood that rounding would hide. The weights are those of any of the rows."""
    return 1e-12 * n_rows * float(np.median(weights[:1000]))


def units_of(family: Family, found: Derivatives, weights: Array) -> Array:
    """What a large change in each raw value is: 1 on a log or logit scale, and otherwise the size of a residual."""
    units = np.ones(len(found.gradient))
    for j, (owner, gradient, curvature) in enumerate(zip(family.owners, found.gradient, found.diagonal, strict=True)):
        if not family.parameters[owner].link.unitless and (information := np.abs(curvature).sum()) > 0:
            units[j] = np.sqrt(weights.sum() * max(information, gradient**2 @ (1 / weights))) / information
    return units


def starting_units(family: Family, raw: Array, observed: Observed) -> Array:
    """The units at the raw values, (k, rows), that a fit starts from."""
    found = derivatives(family, raw, pack(family, observed))
    if not np.isfinite(found.nll.sum()):
        raise ConvergenceError(
            "The likelihood is 0 at the starting values. Give every parameter an intercept, check that offsets are on "
            "the link scale, as in offset(log(exposure)), or use the default links."
        )
    return units_of(family, found, observed.weights)
