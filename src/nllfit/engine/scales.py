"""What counts as large or small in a fit, whatever the units of the data."""

import numpy as np

from nllfit.errors import ConvergenceError
from nllfit.families.base import Family
from nllfit.families.likelihood import Derivatives, derivatives, pack
from nllfit.families.observed import Observed
from nllfit.plumbing.arrays import Floats

_ROUNDING_PER_ROW = 1e-12


def negligible_gain(n_rows: int, weights: Floats) -> float:
    """A gain in log-likelihood that rounding would hide. The weights are those of any of the rows."""
    return _ROUNDING_PER_ROW * n_rows * float(np.median(weights[:1000]))


def units_of(family: Family, found: Derivatives, weights: Floats) -> Floats:
    """A large change in each linear predictor: 1 on a log or logit scale, and otherwise the size of a residual."""
    units = np.ones(len(found.gradient))
    for j, (owner, scores, curvatures) in enumerate(zip(family.owners, found.gradient, found.diagonal, strict=True)):
        if not family.parameters[owner].link.unitless and (information := np.abs(curvatures).sum()) > 0:
            # One row's sandwich standard error, or its model-based one if that is larger.
            squared_scores = scores**2 @ (1 / weights)
            units[j] = np.sqrt(weights.sum() * max(information, squared_scores)) / information
    return units


def starting_units(family: Family, eta: Floats, observed: Observed) -> Floats:
    """The units at the linear predictors, (k, rows), that a fit starts from."""
    found = derivatives(family, eta, pack(family, observed))
    if not np.isfinite(found.nll.sum()):
        raise ConvergenceError(
            "The likelihood is 0 at the starting values. Give every parameter an intercept, check that offsets are on "
            "the link scale, as in offset(log(exposure)), or use the default links."
        )
    return units_of(family, found, observed.weights)
