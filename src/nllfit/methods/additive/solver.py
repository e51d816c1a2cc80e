"""From blocks of rows to estimates, for any family."""

from dataclasses import dataclass, replace

import numpy as np

from nllfit.errors import ConvergenceError
from nllfit.families.maths import Array
from nllfit.methods.additive.blocks import Block, subsample
from nllfit.methods.additive.boundary import Boundary, find_boundary, held_coefficients
from nllfit.methods.additive.conditioning import SOUND_PIVOT, Whitening, condition
from nllfit.methods.additive.evidence import Restricted, restrict
from nllfit.methods.additive.layout import Layout
from nllfit.methods.additive.objective import Objective
from nllfit.methods.additive.penalties import Penalties
from nllfit.methods.additive.starting import constant_start, fit_subsample, measure_units, settle_in_turn
from nllfit.methods.additive.sums import Rows
from nllfit.optimize.curvature import Curvature, Inverse
from nllfit.optimize.newton import Result, Tolerance, minimize
from nllfit.parallel import map_threads


@dataclass
class Optimum:
    """A point, with the objective that it minimises."""

    objective: Objective
    x: Array
    inverse: Inverse
    evaluated: Array
    """Where the Hessian was taken: x, to within the tolerance."""

    @property
    def nll(self) -> float:
        sums, objective = self.objective.sums(self.evaluated), self.objective
        slope_at_optimum = -objective.precision * self.x - objective.tilt
        return sums.nll - sums.wall + (self.x - self.evaluated) @ (sums.gradient + slope_at_optimum) / 2


@dataclass
class Solution:
    """Coefficients here are the solver's own. `to_users` undoes any whitening."""

    estimate: Optimum
    posterior: Optimum
    """The centre and spread of what is known, corrected for small samples."""
    restricted: Restricted
    aliased: Array
    whitenings: list[Whitening]
    boundary: Boundary | None
    history: list[float]

    def to_users(self, coefficients: Array) -> Array:
        layout, users = self.estimate.objective.rows.layout, coefficients.copy()
        for whitening in self.whitenings:
            for index, at in zip(layout.parameters, layout.places, strict=True):
                if index == whitening.parameter:
                    users[at.start + whitening.columns] = whitening.to_users(coefficients[at][whitening.columns])
        return users


def solve(wholes: list[Block], layout: Layout, penalties: Penalties, has_intercept: list[bool], seed: int) -> Solution:
    rows = Rows([block for whole in wholes for block in whole.split()], layout)
    drawn = subsample(wholes, layout, penalties.unpenalised, seed)
    sample = Rows(drawn, layout) if drawn else rows
    wholes.clear()  # Whitened blocks replace the originals, which can then be freed.

    gram = sample.gram()
    gram_inverse = gram.inverse(penalties.unpenalised)
    aliased, whitenings = np.zeros(layout.size, bool), list[Whitening]()
    if gram_inverse.least_pivot <= SOUND_PIVOT or not gram.diagonal()[penalties.unpenalised].all():
        aliased, whitenings = condition(rows, rows.gram() if drawn else gram, penalties.unpenalised, has_intercept)
        for whitening in whitenings:
            map_threads(whitening.apply, rows.blocks + (drawn or []))
        gram = sample.gram() if whitenings else gram
        if drawn and gram.inverse(penalties.unpenalised & ~aliased).least_pivot < 1e-10:
            sample, gram = rows, rows.gram()  # The subsample missed the few rows that some column depends on.
    if aliased.any() or whitenings or sample is rows or penalties.fixed.any():
        # An intercept with a prior on it still has to carry the start.
        intercepts = [at.start for at, i in zip(layout.places, layout.parameters, strict=True) if has_intercept[i]]
        gram_inverse = gram.inverse((penalties.unpenalised | np.isin(np.arange(layout.size), intercepts)) & ~aliased)

    start, rows.anchors = constant_start(sample, gram_inverse)
    sample.anchors = rows.anchors
    negligible = 1e-12 * len(rows) * min(np.median(rows.blocks[0].observed.weights[:1000]), 1e3)
    tolerance = Tolerance(negligible, reach=1e-7 if sample is rows else 1e-3)
    units = measure_units(sample, start)
    objective = Objective(rows, sample, units, tolerance, ~aliased, penalties.fixed, np.zeros(layout.size))

    log_strengths = np.zeros(0)
    if penalties.learned:
        information = sample.sums(start, True).curvature
        assert information is not None
        log_strengths = penalties.first_strengths(information.diagonal(), layout, len(rows))
        objective.precision = penalties.precision(log_strengths)
    start, guide = (settle_in_turn(objective, start), None) if sample is rows else fit_subsample(objective, start)
    if sample is not rows and not np.isfinite(objective.sums(start, guide is None or bool(penalties.learned)).nll):
        start, guide = constant_start(sample, gram_inverse)[0], None

    if not penalties.learned:
        estimate, boundary, history = _settle(objective, start, gram, guide)
        # With a prior and more columns than rows, the joint mode interpolates and has no noise. REML has no such fault.
        if not (boundary and boundary.at_wall and penalties.fixed.any()):
            posterior, restricted = _correct(estimate, penalties)
            return Solution(estimate, posterior, restricted, aliased, whitenings, boundary, history)
        objective, start = replace(objective, free=~aliased), constant_start(sample, gram_inverse)[0]
    restricted = restrict(objective, start, penalties, log_strengths)
    if not restricted.settled and penalties.learned:
        raise ConvergenceError("The smoothing parameters did not settle. Try fewer smooths, or a smaller k.")
    estimate, boundary, history = _settle(objective, restricted.x, gram, None)
    return Solution(estimate, estimate, restricted, aliased, whitenings, boundary, history)


def _settle(
    objective: Objective, start: Array, gram: Curvature, guide: Inverse | None
) -> tuple[Optimum, Boundary | None, list[float]]:
    """Minimise, then hold any coefficients that run away."""
    result: Result = minimize(objective, start, objective.tolerance, guide=guide)
    if result.outcome == "failed":
        raise ConvergenceError(
            f"The fit found no optimum in {len(result.history)} steps. The likelihood may be highest at the edge of "
            "what a link allows. Try the default links, fewer terms, or a prior: method='additive(prior_sd=auto)'."
        )
    boundary, inverse = find_boundary(objective, result), result.inverse
    if boundary:
        assert result.point.curvature is not None
        widths = [at.stop - at.start for at in objective.rows.layout.places]
        scales = np.sqrt(gram.diagonal()) / np.repeat(objective.units, widths)
        objective.free = objective.free & ~held_coefficients(boundary, scales)
        inverse = result.point.curvature.inverse(objective.free)
    return Optimum(objective, result.x, inverse, result.point.x), boundary, result.history


def _correct(estimate: Optimum, penalties: Penalties) -> tuple[Optimum, Restricted]:
    """The REML point beside a maximum of the likelihood, or that maximum itself if there is none to be had."""
    objective, layout = estimate.objective, estimate.objective.rows.layout
    unchanged = Restricted(estimate.x, np.zeros(0), np.zeros(layout.size), np.zeros(len(layout.places)))
    if not (objective.free & ~layout.is_location).any():
        return estimate, unchanged
    tilted = replace(objective, latest=list(objective.latest))
    restricted = restrict(tilted, estimate.evaluated, penalties, np.zeros(0))
    curvature = tilted.at(restricted.x, True).curvature
    assert curvature is not None
    inverse = curvature.inverse(tilted.free)
    if not restricted.settled or inverse.downhill is not None:
        return estimate, unchanged
    return Optimum(tilted, restricted.x, inverse, restricted.x), restricted
