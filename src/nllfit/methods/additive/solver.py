"""From blocks of rows to estimates, for any family."""

from dataclasses import dataclass, replace

import numpy as np

from nllfit.errors import ConvergenceError
from nllfit.families.likelihood import has_kink, walls_around
from nllfit.families.maths import Array
from nllfit.methods.additive.boundary import Boundary, draw_walls_in, find_boundary
from nllfit.methods.additive.conditioning import SOUND_PIVOT, Whitening, centre, condition
from nllfit.methods.additive.evidence import Restricted, restrict
from nllfit.methods.additive.objective import Objective
from nllfit.methods.additive.penalties import Penalties
from nllfit.methods.additive.starting import (
    best_of_restarts,
    constant_raw,
    constant_start,
    fit_subsample,
    hessian_is_costly,
    settle_in_turn,
)
from nllfit.methods.additive.subsample import with_missed_rows
from nllfit.methods.additive.sums import Rows
from nllfit.methods.common.estimates import fewest_to_hold, first_order_shift
from nllfit.methods.common.scales import ROUNDINGS, negligible_gain, starting_units
from nllfit.optimize.curvature import Curvature, Inverse
from nllfit.optimize.newton import Tolerance, minimize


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
        for whitening in reversed(self.whitenings):
            for index, at in zip(layout.parameters, layout.places, strict=True):
                if index == whitening.parameter:
                    users[at.start + whitening.columns] = whitening.to_users(users[at][whitening.columns])
        if not self.estimate.objective.rows.glimpse.family.has_intercept:
            users[layout.places[1].start] -= users[0]
            users[0] = 0
        return users


def solve(rows: Rows, sample: Rows, penalties: Penalties, has_intercept: list[bool], seed: int) -> Solution:
    """Whitened blocks may take the place of those in `rows`."""
    layout = rows.layout
    sample, gram, aliased, whitenings = _condition(rows, sample, penalties, has_intercept)
    aliased[:1] |= not rows.glimpse.family.has_intercept

    # An intercept carries the start even if it has a prior.
    carriers = penalties.unpenalised
    carriers[[at.start for at, i in zip(layout.places, layout.parameters, strict=True) if has_intercept[i]]] = True
    gram_inverse, raw = gram.inverse(carriers & ~aliased), constant_raw(sample)
    constant = constant_start(sample, gram_inverse, raw)
    objective = _objective(rows, sample, constant, raw, ~aliased, penalties.fixed)
    log_strengths = np.zeros(0)
    if penalties.learned:
        information = sample.sums(constant, True).curvature
        assert information is not None
        is_stiff = bool(rows.glimpse.family.restarts)  # Supple components would weave between the clusters.
        log_strengths = penalties.first_strengths(information.diagonal(), layout, len(rows), is_stiff)
        objective.precision = penalties.precision(log_strengths)
    start, guide = _approach(objective, constant, gram_inverse, seed, wants_guide=not penalties.learned)

    if not penalties.learned:
        estimate, boundary, history = _settle(objective, start, constant, gram, guide)
        # With a prior and more columns than rows, the joint mode interpolates and has no noise. REML has no such fault.
        if not (boundary and boundary.at_wall and penalties.fixed.any()):
            posterior, restricted = _correct(estimate, penalties)
            return Solution(estimate, posterior, restricted, aliased, whitenings, boundary, history)
        objective, start = _objective(rows, sample, constant, raw, ~aliased, penalties.fixed), constant
    restricted = restrict(objective, start, penalties, log_strengths)
    if not restricted.settled and penalties.learned:
        raise ConvergenceError("The smoothing parameters did not settle. Try fewer smooths, or a smaller k.")
    estimate, boundary, _ = _settle(objective, restricted.x, constant, gram, None)
    return Solution(estimate, estimate, restricted, aliased, whitenings, boundary, [*restricted.history, estimate.nll])


def _condition(
    rows: Rows, sample: Rows, penalties: Penalties, has_intercept: list[bool]
) -> tuple[Rows, Curvature, Array, list[Whitening]]:
    """The sample to use, its Gram matrix, the aliased coefficients, and the whitenings now applied to the blocks."""
    gram, unpenalised = sample.gram(), penalties.unpenalised
    # A column with a prior cannot be aliased, but its origin may still be far off.
    if not penalties.has_linear and gram.inverse(unpenalised).least_pivot > SOUND_PIVOT:
        return sample, gram, np.zeros(rows.layout.size, bool), []  # Full rank in some rows is full rank in all.
    whole = gram if sample is rows else rows.gram()
    norms = np.sqrt(whole.diagonal())

    def apply(whitenings: list[Whitening]) -> list[Whitening]:
        for whitening in whitenings:
            rows.transform(whitening.apply)
            if sample is not rows:
                sample.transform(whitening.apply)
        return whitenings

    firsts = [rows.layout.places[rows.layout.parameters.index(i)].start for i in range(len(has_intercept))]
    shifts = apply(centre(sample, gram, [has and unpenalised[j] for has, j in zip(has_intercept, firsts, strict=True)]))
    aliased, whitenings = condition(rows, rows.gram() if shifts else whole, unpenalised, norms)
    whitenings = shifts + apply(whitenings)
    gram = sample.gram() if whitenings else gram
    # The subsample may have missed the few rows that some column rests on.
    while sample is not rows and gram.inverse(unpenalised & ~aliased).least_pivot < 1e-10:
        squares = (rows.gram() if whitenings else whole).diagonal()
        if not (larger := with_missed_rows(sample, rows, gram.plus(1e-10 * squares).inverse(unpenalised & ~aliased))):
            break
        sample, gram = larger, larger.gram()
    return sample, gram, aliased, whitenings


def _objective(rows: Rows, sample: Rows, start: Array, raw: Array, free: Array, precision: Array) -> Objective:
    block = sample.glimpse
    family, seen, begun = block.family, block.observed, rows.layout.raw(block.matrices, start)
    rows.walls = sample.walls = walls_around(family, raw)
    is_known = np.array([not free[at].any() for at in rows.layout.places])
    rows.walls[:, is_known] = [[-np.inf], [np.inf]]
    rows.is_kinked = has_kink(family, begun[:, :8], seen[:8])
    rows.rounding = sample.rounding = ROUNDINGS[0] if rows.is_kinked else 0.0
    # Errors come from the Hessian a last step away. `misjudged` keeps that step short in most rows, unless it shifts a
    # spread or shape of which the data say little.
    reach = 1e-7 if sample is rows else 6e-4 if len(family.parameters) > 1 and len(rows) < 400_000 else 2e-3
    tolerance = Tolerance(negligible_gain(len(rows), rows.glimpse.observed.weights), reach)
    return Objective(rows, sample, starting_units(family, begun, seen), tolerance, free, precision, np.zeros(len(free)))


def _approach(
    objective: Objective, start: Array, gram_inverse: Inverse, seed: int, wants_guide: bool
) -> tuple[Array, Inverse | None]:
    """A point near the optimum, and perhaps a guide to the curvature there."""
    if objective.rows.glimpse.family.restarts:
        return best_of_restarts(objective, start, gram_inverse.root, seed), None
    if objective.sample is objective.rows:
        return settle_in_turn(objective, start), None
    near, expected, guide = fit_subsample(objective, start)
    guide = guide if wants_guide else None
    # The subsample's optimum can be dreadful in a far-out row that it left out, or rule that row out altogether.
    nll = objective.sums(near, guide is None).nll
    if nll > expected + len(objective.rows) and nll >= objective.rows.sums(start, False).nll:
        return start, None
    return near, guide


def _settle(
    objective: Objective, start: Array, restart: Array, gram: Curvature, guide: Inverse | None
) -> tuple[Optimum, Boundary | None, list[float]]:
    """Minimise, then hold any coefficients that run away."""
    lazy = objective.sample is not objective.rows and hessian_is_costly(objective.rows)
    result = minimize(objective, start, objective.tolerance, guide=guide, lazy=lazy)
    if result.inverse.least_pivot < 1e-11 and draw_walls_in(objective, result.point.x):
        result = minimize(objective, restart, objective.tolerance, lazy=lazy)
    if result.outcome == "failed":
        raise ConvergenceError(
            f"The fit found no optimum in {len(result.history)} steps. The likelihood may be highest at the edge of "
            "what the family or a link allows. Try the default links, fewer terms, or another family."
        )
    if boundary := find_boundary(objective, result):
        scales = np.sqrt(gram.diagonal()) / objective.rows.layout.for_coefficients(objective.units)
        flat = boundary.flat * scales[:, None]
        objective.free = objective.free & ~fewest_to_hold(flat / np.abs(flat).max(axis=0))
    if objective.rows.rounding:
        return _optimum_at(objective, _sharpen(objective, result.x)), boundary, result.history
    optimum = (
        _optimum_at(objective, result.point.x)
        if boundary
        else Optimum(objective, result.x, result.inverse, result.point.x)
    )
    return optimum, boundary, result.history


def _optimum_at(objective: Objective, x: Array) -> Optimum:
    curvature = objective.at(x, True).curvature
    assert curvature is not None
    return Optimum(objective, x, curvature.inverse(objective.free), x)


def _sharpen(objective: Objective, x: Array) -> Array:
    """Follow the optimum as a kink's rounding shrinks to nothing."""
    tolerance = Tolerance(1e3 * objective.tolerance.negligible, reach=np.inf, misjudged=0)
    before = x
    for rounding in (*ROUNDINGS[1:], 0.0):
        objective.rows.rounding = objective.sample.rounding = float(rounding)
        objective.latest.clear()
        if rounding:
            # The path is nearly straight, so the last move foretells the next.
            x, before = minimize(objective, x + (x - before) / 8, tolerance, most_steps=50).point.x, x
    return x


def _correct(estimate: Optimum, penalties: Penalties) -> tuple[Optimum, Restricted]:
    """The REML point beside a maximum of the likelihood, or that maximum itself if there is none to be had."""
    objective, layout = estimate.objective, estimate.objective.rows.layout
    unchanged = Restricted(estimate.x, np.zeros(0), np.zeros(layout.size), np.zeros(len(layout.places)))
    if not (objective.free & ~layout.is_location).any():
        return estimate, unchanged
    tilted = replace(objective, latest=list(objective.latest))
    restricted = restrict(tilted, estimate.evaluated, penalties, np.zeros(0))
    if not restricted.settled:
        restricted.x = estimate.x + first_order_shift(objective, estimate.inverse, tilted.tilt, ~layout.is_location)
    if np.isfinite(tilted.sums(restricted.x).nll):
        posterior = _optimum_at(tilted, restricted.x)
        if posterior.inverse.downhill is None:
            return posterior, restricted
    return estimate, unchanged
