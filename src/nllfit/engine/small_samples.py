"""How uncertainty about the spreads carries over to the standard errors of the location's coefficients."""

import numpy as np
from scipy import special

from nllfit.engine.blocks import Block
from nllfit.engine.determinant import DIFFERENCE, weight_slopes
from nllfit.engine.objective import Optimum
from nllfit.engine.reml import Adjustment
from nllfit.families.likelihood import UNEASED
from nllfit.families.maths.special import t_quantile
from nllfit.formula.pieces import Dense
from nllfit.optimize.inverse import Inverse
from nllfit.plumbing.arrays import Floats, Ints

_MOST_TRACED = 100
"""With more coefficients, all the location's errors are taken to follow the spread as their average does."""


def satterthwaite(log_error_variances: Floats) -> Floats:
    """The degrees of freedom ν of a standard error, from Var(log error) = 1 / 2ν (Satterthwaite, Biometrics 1946)."""
    return np.maximum(0.5 / (log_error_variances + 1e-18), 1)


def t_columns(centre: Floats, error: Floats, degrees: Floats) -> dict[str, Floats]:
    """The two-sided p-value for 0, and the 95% interval."""
    margin = t_quantile(0.975, degrees) * error
    p_value = 2 * special.stdtr(degrees, -np.abs(centre / error))
    return {"p_value": p_value, "lower": centre - margin, "upper": centre + margin}


def error_sensitivity(posterior: Optimum) -> Floats:
    """How far the log of the location's standard errors falls with a shift of each other linear predictor.

    ½ log det H is minus the sum of the logs of those errors, one for each of the location's degrees of freedom.
    """
    layout = posterior.objective.layout
    is_other = np.arange(len(layout.places)) >= layout.locations
    return Adjustment.of(posterior.objective).shifts * is_other / max(posterior.location_edf, 1e-9)


def location_errors(posterior: Optimum, users: Inverse, chosen: Ints, variances: Floats) -> tuple[Floats, Floats]:
    """The corrected variances of some of the location's coefficients, and their degrees of freedom.

    `users` is the posterior's covariance, mapped to the user's coefficients.
    """
    objective, layout, edf = posterior.objective, posterior.objective.layout, posterior.location_edf
    # The average gradient of a log error, which under a constant spread is also each one's own.
    gradients = Adjustment.of(objective).gradient[:, None] / max(edf, 1e-9)
    spread_varies = (np.bincount(layout.predictors[~layout.is_location], minlength=1) > 1).any()
    is_plain = layout.locations == 1 and not posterior.precision.any()
    if spread_varies and is_plain and layout.size <= _MOST_TRACED and edf > 0.5:
        influence = (posterior.inverse.root @ users.root[chosen].T * layout.is_location[:, None])[layout.places[0]]
        gradients = np.nan_to_num(_variance_gradients(posterior, influence) / (2 * variances))
        if not objective.is_subsampled:  # With more rows it is nothing.
            variances = variances + _kenward_roger(posterior, influence)
    log_error_variances = (gradients * posterior.inverse.times(gradients)).sum(axis=0)
    return variances, satterthwaite(np.broadcast_to(log_error_variances, len(variances)))


def _variance_gradients(posterior: Optimum, influence: Floats) -> Floats:
    """How each variance follows the other coefficients, (coefficients, variances): -Σ (xᵀ V c)² ∂W / ∂θ.

    `influence` has the column V c for each variance cᵀ V c.
    """
    objective, layout, x = posterior.objective, posterior.objective.layout, posterior.point.x
    steps = DIFFERENCE * objective.units_at(x) * (np.arange(len(layout.places)) > 0)

    def gradients(block: Block) -> Floats:
        sums, jacobian = np.zeros((layout.size, influence.shape[1])), block.jacobian(x)
        squares = Dense(jacobian[0].times(influence) ** 2)
        for j, slopes in weight_slopes(block, block.linear_predictors(layout, x), steps):
            sums[layout.places[j]] -= jacobian[layout.designs[j]].cross(slopes[0], squares)
        return sums

    return objective.sample.blocks.total(gradients)


def _kenward_roger(posterior: Optimum, influence: Floats) -> Floats:
    """The addition to those variances for rows being weighted by spreads that are only estimates.

    It is 2 cᵀ V (Σ Cᵢⱼ (Qᵢⱼ - Pᵢ V Pⱼ)) V c of Kenward and Roger (Biometrics 1997), summed over independent moves of
    the spreads. It is 0 where such a move would not shift the estimates: with one spread, or one for each mean.
    """
    objective, layout, x = posterior.objective, posterior.objective.layout, posterior.point.x
    location, sensitivity = posterior.point.factor(objective.free & layout.is_location), error_sensitivity(posterior)
    triangle = np.linalg.qr(posterior.inverse.root[~layout.is_location].T, mode="r")
    spread_moves = np.zeros((len(triangle), layout.size))  # Each is one standard error long.
    spread_moves[:, ~layout.is_location] = triangle
    q_terms, p_terms = np.zeros(influence.shape[1]), np.zeros((len(spread_moves), layout.size, influence.shape[1]))
    for block in objective.sample.held:
        weights, jacobian = block.derivatives(layout, x, UNEASED).hessian[0], block.jacobian(x)
        row_influence = jacobian[0].times(influence)
        for p_term, move in zip(p_terms, spread_moves, strict=True):
            log_weight_change = 2 * sensitivity @ layout.changes(jacobian, move)
            q_terms += (weights * log_weight_change**2) @ row_influence**2
            p_term[layout.places[0]] += jacobian[0].cross(weights * log_weight_change, Dense(row_influence))
    return 2 * np.maximum(q_terms - sum((p_term * location.solve(p_term)).sum(axis=0) for p_term in p_terms), 0)
