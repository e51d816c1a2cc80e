"""From an optimum and its curvature to the table of coefficients, corrected for small samples."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, special

from nllfit.families.maths import Array
from nllfit.families.maths.special import t_quantile
from nllfit.optimize.curvature import Inverse
from nllfit.optimize.newton import Objective


def coefficient_columns(
    estimate: Array,
    std_error: Array,
    centre: Array,
    error: Array,
    degrees: Array,
    to_users: Callable[[Array], Array] = np.asarray,
) -> dict[str, Array]:
    """The first two are as they were found. The rest come from a t distribution of this centre, error and degrees.

    `to_users` takes the bounds from the scale of that distribution to that of the estimates.
    """
    margin = t_quantile(0.975, degrees) * error
    return {
        "estimate": estimate,
        "std_error": std_error,
        "p_value": 2 * special.stdtr(degrees, -np.abs(centre / error)),
        "lower": to_users(centre - margin),
        "upper": to_users(centre + margin),
    }


def degrees_of_freedom(doubt: Array) -> Array:
    """Satterthwaite's, for a standard error whose log has this variance."""
    return np.maximum(0.5 / (doubt + 1e-18), 1)


def first_order_shift(objective: Objective, inverse: Inverse, tilt: Array, movable: Array) -> Array:
    """About how far an optimum moves when REML's adjustment, of this slope, is added. It needs no line search."""
    step = -inverse.times(tilt) * movable
    return step / max(objective.reach(step), 1)


def fewest_to_hold(directions: Array) -> Array:
    """Coefficients that, once held, leave no move along these directions: columns with entries of about 1 at most."""
    held = np.zeros(len(directions), bool)
    if directions.size:
        triangle, order = linalg.qr(directions.T, mode="r", pivoting=True)
        held[order[: (np.abs(triangle.diagonal()) > 1e-3).sum()]] = True
    return held
