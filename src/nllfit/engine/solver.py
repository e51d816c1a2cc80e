"""From the rows of a linear model to its estimates, for any family."""

from dataclasses import dataclass, field, replace

import numpy as np

from nllfit.engine.boundary import Boundary, find_boundary, narrowed_barrier
from nllfit.engine.conditioning import Conditioned
from nllfit.engine.easing import EDGE_WEIGHTS, first_easing, sharpen, with_edge_uncertainty
from nllfit.engine.few_rows import FEW_ROWS, from_the_simpler_model, with_weak_priors
from nllfit.engine.objective import Objective, Optimum
from nllfit.engine.penalties import Priors, Ridge
from nllfit.engine.reml import correct, restrict
from nllfit.engine.scales import negligible_gain, starting_units
from nllfit.engine.smoothness import first_strengths
from nllfit.engine.starting import Approach, approach, constant_start, hessian_is_costly
from nllfit.errors import ConvergenceError
from nllfit.families.likelihood import has_edges
from nllfit.optimize.hessian import Factorisation
from nllfit.optimize.newton import Result, Tolerance, minimize
from nllfit.plumbing.arrays import Floats

# Errors come from the Hessian a last step away, so that step must be short. On many rows, the limit on its gain keeps
# it short in most of them, unless it shifts a spread or shape of which the data say little.
_LAST_STEP_ON_FEW_ROWS, _LAST_STEP_WITH_A_SPREAD, _LAST_STEP = 1e-7, 6e-4, 2e-3
_SPREAD_IS_SETTLED = 400_000
"""With so many rows, the data say enough of any spread or shape."""
_DROWNED = 1e-11
"""A pivot this small may mean that some rows' weights are swamping the rest."""


@dataclass(frozen=True, eq=False)
class Solution:
    estimate: Optimum
    posterior: Optimum
    """The centre and spread of what is known, corrected for small samples."""
    start: Floats
    history: list[float]
    boundary: Boundary | None = None
    variances: Floats | None = None
    """At a boundary, before any coefficient was held."""
    is_on_edge: bool = False
    """Whether some row's parameter is at the end of its domain, where its link would let it go on."""
    log_strengths: Floats = field(default_factory=lambda: np.zeros(0))
    strength_errors: Floats | None = None
    """The root of what uncertain strengths of priors add to the covariance."""


def solve(data: Conditioned, priors: Priors, seed: int) -> Solution:
    objective, start, gram = starting_point(data, priors)
    try:
        return _solve(objective, start, gram, priors, seed)
    except ConvergenceError:
        if not has_edges(objective.family):
            raise
    # The optimum may be on an edge, which Newton's method cannot follow without a barrier.
    return _solve(objective.eased(edge_weight=float(EDGE_WEIGHTS[0])), start, gram, priors, seed)


def starting_point(data: Conditioned, priors: Priors) -> tuple[Objective, Floats, Factorisation]:
    """The objective, the coefficients that make every parameter a constant, and the Gram matrix that gave them."""
    rows, sample, free = data.rows, data.sample, ~data.aliased
    family, glimpse, layout = rows.family, sample.glimpse, rows.layout
    gram, typical = (
        data.gram.factor((priors.unpenalised | priors.intercepts) & free),
        sample.observed.starting_raw(family),
    )
    start = constant_start(sample, gram, typical)
    is_known = np.array([not free[at].any() for at in layout.places])
    easing = first_easing(family, typical, glimpse.observed, is_known)
    if sample is rows:
        last_step = _LAST_STEP_ON_FEW_ROWS
    else:
        is_unsettled = len(family.parameters) > 1 and len(rows) < _SPREAD_IS_SETTLED
        last_step = _LAST_STEP_WITH_A_SPREAD if is_unsettled else _LAST_STEP
    tolerance = Tolerance(negligible_gain(len(rows), rows.glimpse.observed.weights), last_step)
    units = starting_units(family, glimpse.linear_predictors(layout, start), glimpse.observed)
    return (
        Objective(rows.eased(easing), sample.eased(easing), units, tolerance, free, Ridge(priors.stated)),
        start,
        gram,
    )


def set_out(
    objective: Objective, start: Floats, gram: Factorisation, priors: Priors, seed: int
) -> tuple[Approach, Floats]:
    """A point near the optimum under the first strengths of any learned priors, and their logs."""
    log_strengths = np.zeros(0)
    if priors.learned:
        is_stiff = bool(objective.family.restarts)  # Supple components would weave between the clusters.
        information = objective.sample.hessian(start).diagonal()
        log_strengths = first_strengths(priors, information, objective.layout, len(objective.rows), is_stiff)
        objective = replace(objective, prior=priors.ridge(log_strengths))
        if len(objective.rows) < FEW_ROWS:
            objective = with_weak_priors(objective, start, priors)
            if not is_stiff and (found := from_the_simpler_model(objective, start, priors, log_strengths)):
                return found
    return approach(objective, start, gram, seed, bool(priors.learned)), log_strengths


def _solve(objective: Objective, start: Floats, gram: Factorisation, priors: Priors, seed: int) -> Solution:
    near, log_strengths = set_out(objective, start, gram, priors, seed)
    if not priors.learned:
        solution = _settle(near, start)
        # With a prior and more columns than rows, the joint mode interpolates and has no noise. REML has no such fault.
        if not (solution.boundary and solution.boundary.blocked.size and priors.stated.any()):
            return replace(solution, posterior=correct(solution.estimate))
        near = Approach(objective, start)
    restricted = restrict(near.objective, near.x, priors, log_strengths, near.near)
    if priors.learned and not restricted.settled:
        raise ConvergenceError("The smoothing parameters did not settle. Try fewer smooths, or a smaller k.")
    solution = _settle(Approach(restricted.objective, restricted.point.x, restricted.point), start)
    history = [*restricted.history, solution.estimate.nll]
    return replace(
        solution, history=history, log_strengths=restricted.log_strengths, strength_errors=restricted.strength_errors
    )


def _settle(near: Approach, start: Floats) -> Solution:
    objective = near.objective
    lazy = objective.is_subsampled and hessian_is_costly(objective.rows)
    tolerance = objective.tolerance
    result = minimize(objective, near.x, tolerance, near=near.near, preconditioner=near.preconditioner, lazy=lazy)
    if result.factorisation.least_pivot < _DROWNED and (barrier := narrowed_barrier(objective, result.point.x)):
        objective = objective.eased(barrier=barrier)
        result = minimize(objective, start, tolerance, lazy=lazy)
    solution, easing = conclude(objective, result, start), objective.likelihood.easing
    if not (easing.rounding or easing.edge_weight):
        return solution
    close = Tolerance(1e3 * tolerance.negligible, step_norm=np.inf, gain_error=0)
    sharp, x = sharpen(
        solution.estimate.objective, result.x, lambda eased, x: minimize(eased, x, close, most_steps=50).point.x
    )
    estimate = Optimum.at(with_edge_uncertainty(sharp) if easing.edge_weight else sharp, x)
    return replace(solution, estimate=estimate, posterior=estimate, is_on_edge=bool(easing.edge_weight))


def conclude(objective: Objective, result: Result, start: Floats) -> Solution:
    """What a search found, with any coefficients that run away held where they are."""
    if result.outcome == "failed":
        raise ConvergenceError(
            f"The fit found no optimum in {len(result.history)} steps. The likelihood may be highest at the edge of "
            "what the family or a link allows. Try the default links, fewer terms, or another family."
        )
    if (boundary := find_boundary(objective, result)) is None:
        estimate = Optimum.of(objective, result)
        return Solution(estimate, estimate, start, result.history)
    point, held = result.point, objective.holding(boundary.held)
    if result.has_drifted and boundary.held.any():
        # The search zigzagged along a curved valley. On its floor, the Hessian may show further flat directions.
        floor = minimize(held, point.x, objective.tolerance, near=point, most_steps=30)
        if floor.outcome != "failed":
            point, further = floor.point, find_boundary(held, floor)
            if further:
                boundary = boundary._replace(
                    flat=np.hstack([boundary.flat, further.flat]), held=boundary.held | further.held
                )
    estimate = Optimum.at(objective.holding(boundary.held), point.x, point)
    return Solution(estimate, estimate, start, result.history, boundary, result.factorisation.inverse.diagonal)
