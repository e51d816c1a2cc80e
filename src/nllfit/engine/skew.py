"""The third derivatives of the objective at its optimum, by which intervals can follow the likelihood's skew."""

from itertools import permutations

import numpy as np

from nllfit.engine.objective import Optimum
from nllfit.plumbing.arrays import Floats

_MOST_COEFFICIENTS = 16
"""It takes two passes for each, and their cube in memory."""
_MOST_ROWS = 5000
"""Skew falls with the square root of the rows."""
_STEPS = (0.25, 0.05)
"""In standard errors. The second is for when the first leaves a support that moves."""


def third_derivatives(optimum: Optimum) -> Floats | None:
    """Along the columns of the covariance's root, for a small plain fit of a family with a shape."""
    objective, root = optimum.objective, optimum.inverse.root
    has_shape = objective.family.has_intercept and any(p.role == "shape" for p in objective.family.parameters)
    is_small = objective.layout.size <= _MOST_COEFFICIENTS and len(objective.rows) <= _MOST_ROWS
    if not (has_shape and is_small) or optimum.precision.any():
        return None
    slices = []
    for direction in root.T:
        for step in _STEPS:
            above, below = (objective.at(optimum.x + side * step * direction, True) for side in (1, -1))
            if above.hessian and below.hessian and np.isfinite(above.value + below.value):
                slices.append(root.T @ (above.hessian.core - below.hessian.core) @ root / (2 * step))
                break
        else:
            return None
    return np.mean([np.transpose(slices, order) for order in permutations(range(3))], axis=0)
