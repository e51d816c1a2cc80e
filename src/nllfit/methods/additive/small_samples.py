"""How doubt about the spreads carries over to the standard errors of the location's coefficients."""

import numpy as np

from nllfit.families.likelihood import derivatives
from nllfit.families.maths import Array
from nllfit.formula.pieces import Dense
from nllfit.methods.additive.blocks import Block
from nllfit.methods.additive.evidence import DIFFERENCE
from nllfit.methods.additive.solver import Optimum
from nllfit.methods.additive.sums import third_derivatives


def variance_gradients(posterior: Optimum, influence: Array) -> Array:
    """How some variances follow the other coefficients, (coefficients, variances). Satterthwaite's rule needs these.

    `influence` has a column for each variance: that coefficient's covariance with the location's.
    """
    sample, layout = posterior.objective.sample, posterior.objective.rows.layout
    steps = DIFFERENCE * posterior.objective.units * (np.arange(len(layout.places)) > 0)

    def gradients(block: Block) -> Array:
        sums, squares = np.zeros((layout.size, influence.shape[1])), block.matrices[0].times(influence) ** 2
        for j, third in third_derivatives(layout, block, posterior.x, steps):
            sums[layout.places[j]] = -block.matrices[layout.parameters[j]].cross(third[0], Dense(squares))
        return sums

    return sample.blocks.total(gradients)


def reweighting_variances(posterior: Optimum, influence: Array, sensitivity: Array) -> Array:
    """Kenward and Roger's addition to those variances, for rows being weighted by spreads that are only estimates.

    It is 0 where a change of spread would not move the estimates: with one spread, or a mean and spread for each group.
    """
    objective, layout = posterior.objective, posterior.objective.rows.layout
    curvature = objective.at(posterior.evaluated, True).curvature
    assert curvature is not None
    location = curvature.inverse(objective.free & layout.is_location)
    triangle = np.linalg.qr(posterior.inverse.root[~layout.is_location].T, mode="r")
    spreads = np.pad(triangle, ((0, 0), (layout.is_location.sum(), 0)))  # Independent moves of one standard error.
    squares, pulls = np.zeros(influence.shape[1]), np.zeros((len(spreads), layout.size, influence.shape[1]))
    for block in objective.sample.blocks:
        weights = derivatives(block.family, layout.raw(block.matrices, posterior.x), block.terms).hessian[0]
        moves = block.matrices[0].times(influence)
        for pull, direction in zip(pulls, spreads, strict=True):
            change = 2 * sensitivity @ layout.changes(block.matrices, direction)  # In each row's log weight.
            squares += (weights * change**2) @ moves**2
            pull[layout.places[0]] += block.matrices[0].cross(weights * change, Dense(moves))
    return 2 * np.maximum(squares - sum((pull * location.times(pull)).sum(axis=0) for pull in pulls), 0)
