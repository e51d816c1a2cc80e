"""REML: estimating spreads and the strengths of priors with the location's coefficients integrated out.

By Laplace's method, integrating them out adds ½ log det H to the objective (Cox and Reid, JRSS B 1987). That term
takes a normal variance from RSS / n to RSS / (n - p), and it corrects every other family's spread in the same way. The
objective holds its Taylor series, the `Adjustment`, which is refreshed as the estimates move.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nllfit.engine.blocks import Block
from nllfit.engine.determinant import (
    DIFFERENCE,
    expected_row_slopes,
    information_elasticities,
    moved_by_location,
    row_slopes,
    weight_slopes,
)
from nllfit.engine.evidence import partly_shrunk
from nllfit.engine.leverage import row_covariances
from nllfit.engine.objective import Objective, Optimum
from nllfit.engine.penalties import Expansion, Priors
from nllfit.engine.smoothness import QuadraticEvidence
from nllfit.families.base import Role
from nllfit.families.likelihood import UNEASED
from nllfit.optimize.newton import RUNAWAY, Point, line_search
from nllfit.plumbing.arrays import Bools, Floats

_MOST_ROUNDS, _MOST_PLAIN_ROUNDS = 150, 30
"""With strengths to learn, and without."""
_LATE_ROUND = 30
"""From here on the moves of the strengths shrink, which ends any cycle."""
_CLOSE_GAIN, _ROUGH_GAIN = 1e-5, 0.05
"""In log evidence. The second is a third of a standard error, which is enough where more is hard to get."""
_SUBSAMPLED_GAIN = 6e-3
"""About what the noise in a subsample's slope allows."""
_NEAR_ENOUGH = 2.0
"""The step norm below which the Taylor series is good enough to choose strengths from."""
_MANY_ROWS = 5000
_STALE_ERROR = 0.02
"""On many rows, the slope is refreshed only once it could move an estimate by this many standard errors."""


@dataclass(frozen=True, eq=False)
class Adjustment:
    """½ log det H near one point, as a penalty on the coefficients of the spread."""

    origin: Floats
    gradient: Floats
    curvature: Floats
    """Its outer product is the Hessian."""
    location_slope: Floats
    """The gradient in the location's own coefficients, which bears only on the choice of strengths."""
    shifts: Floats
    """The gradient for a common shift of each linear predictor."""

    def at(self, x: Floats) -> Expansion:
        along = self.curvature @ (x - self.origin)
        value = float(self.gradient @ x + along**2 / 2)
        return Expansion(value, self.gradient + along * self.curvature, np.zeros(len(x)), self.curvature)

    @staticmethod
    def of(objective: Objective) -> "Adjustment":
        """The one in use, or one of 0."""
        if isinstance(objective.adjustment, Adjustment):
            return objective.adjustment
        zeros = np.zeros(objective.layout.size)
        return Adjustment(zeros, zeros, zeros, zeros, np.zeros(len(objective.layout.places)))


class Restricted(NamedTuple):
    """The REML estimates."""

    objective: Objective
    """With the chosen prior, and the adjustment."""
    point: Point
    log_strengths: Floats
    settled: bool
    history: list[float]
    """The NLL in each round."""
    evidence: QuadraticEvidence | None = None
    """The last that strengths were chosen from."""

    @property
    def strength_errors(self) -> Floats:
        """The root of what uncertain strengths add to the coefficients' covariance."""
        return self.evidence.uncertainty(self.log_strengths) if self.evidence else np.zeros((len(self.point.x), 0))


class _Damping(NamedTuple):
    """Shortens the moves of a fixed-point iteration wherever they swing back and forth."""

    last_move: Floats
    share: Floats | float = 1.0

    def after(self, move: Floats, has_swung: Bools | bool) -> "_Damping":
        return _Damping(move, np.where(has_swung, self.share / 2, np.minimum(1.15 * self.share, 1)))


def adjusted_predictors(objective: Objective, *also: Role) -> Bools:
    """The spread's, and those of any further roles, where they are free.

    A shape or share can make the location vanish from the model, and would be drawn there unless a prior held it.
    """
    family, layout = objective.family, objective.layout
    roles = [family.parameters[owner].role for owner in family.owners]
    is_wanted = np.array([role == "spread" or role in also for role in roles])
    return is_wanted & [objective.free[at].any() for at in layout.places]


def restrict(
    objective: Objective,
    x: Floats,
    priors: Priors | None,
    log_strengths: Floats,
    near: Point | None = None,
    enough: float = _CLOSE_GAIN,
) -> Restricted:
    """Alternate single Newton steps with updates of the adjustment, and of the strengths of any learned priors."""
    n_rows, easing = len(objective.rows), objective.likelihood.easing
    learning = priors if priors and priors.learned else None
    adjusted = adjusted_predictors(objective, "location") if learning else adjusted_predictors(objective)
    # An error e in the slope moves an estimate by about e / √n standard errors.
    patience = _STALE_ERROR * np.sqrt(n_rows) if n_rows > _MANY_ROWS else 0.0
    slope_error, norm, edf = np.inf, 0.0, float(objective.free.sum())
    of_strengths, of_steps = _Damping(np.zeros(len(log_strengths))), _Damping(np.zeros(len(x)))
    point, history, settled, evidence = objective.at(x, True, near), [], False, None
    for number in range(_MOST_ROUNDS if learning else _MOST_PLAIN_ROUNDS):
        if slope_error > patience and adjusted.any():
            objective, slope_error = _refreshed(objective, point, adjusted, bool(learning)), 0.0
            point = objective.at(point.x, True, point)
        gain = np.inf
        if learning and norm < _NEAR_ENOUGH:
            evidence = QuadraticEvidence(objective, point, learning, Adjustment.of(objective).location_slope)
            chosen, gain = evidence.choose_strengths(log_strengths)
            move, last = chosen - log_strengths, of_strengths.last_move
            of_strengths = of_strengths.after(move, move * last < -(last**2) / 2)
            log_strengths = log_strengths + of_strengths.share * move * min(_LATE_ROUND / (number + 1), 1) ** 2
            objective = replace(objective, prior=learning.ridge(log_strengths))
            point = objective.at(point.x, True, point)

        history.append(point.state.sums.nll)
        factorisation = point.factor(objective.free)
        step = -factorisation.solve(point.gradient)
        decrement, norm = float(-point.gradient @ step), objective.step_norm(step, point.x)
        if learning:
            settled = max(gain, decrement) < max(enough, _attainable(objective, number)) or (
                number + 1 == _MOST_ROUNDS and decrement < 1
            )
        else:
            is_flat = norm > RUNAWAY and decrement < 1e-4
            is_within_slope_error = bool(patience) and number > 0 and decrement < (_STALE_ERROR / 10) ** 2
            settled = (
                norm < 1e-7 or decrement < objective.tolerance.negligible / 100 or is_flat or is_within_slope_error
            )
        if settled or (easing.is_kinked and not easing.rounding):  # No line search can follow a sharp kink.
            break
        step = step / max(norm / (3 if learning else 1), 1)
        has_overshot = number > 3 and point.gradient @ of_steps.last_move > -point.gradient @ step / 2
        of_steps = of_steps.after(step, has_overshot)
        following, share = line_search(objective, point, of_steps.share * step, True)
        if following is None:
            settled = decrement < 1e-3
            break
        last_edf, edf = (
            edf,
            float(objective.free.sum() - Optimum(objective, point.x, point, factorisation).shrinkage.sum()),
        )
        slope_error += abs(edf - last_edf) + share * edf * np.sqrt(abs(decrement) / n_rows)
        point = following
    return Restricted(objective, point, log_strengths, settled, history, evidence)


def _attainable(objective: Objective, number: int) -> float:
    """The gain in log evidence at which to stop, which eases as the rounds go by."""
    return max(_SUBSAMPLED_GAIN * objective.is_subsampled, _ROUGH_GAIN * (number / _MOST_ROUNDS) ** 3)


def _refreshed(objective: Objective, point: Point, adjusted: Bools, is_learning: bool) -> Objective:
    """The objective with the adjustment taken at this point, unless the location is not at a minimum there.

    The subsample gives it well enough, unless that has too few rows for each level of a large factor. Its error moves a
    strength by an amount that falls as 1 / √n, and so shows only where the rows are not yet many times the subsample's.
    """
    layout, x, sample = objective.layout, point.x, objective.sample
    is_enough = 100 * layout.size < len(sample) and not (is_learning and len(objective.rows) < 6 * len(sample))
    rows = sample if is_enough and objective.is_subsampled else objective.rows
    hessian = point.state.sums.hessian if rows is objective.rows else rows.hessian(x)
    precision, is_integrated = objective.prior.at(x).precision, objective.free & layout.is_location
    location = hessian.plus(precision).factor(is_integrated)
    if location.downhill is not None:
        return objective
    inverse, steps = location.inverse, DIFFERENCE * objective.units_at(x) * adjusted

    elasticities = None
    if is_learning and objective.family.has_local_optima:
        eta = sample.glimpse.linear_predictors(layout, x)
        elasticities = information_elasticities(
            sample.glimpse, eta, DIFFERENCE * objective.units * adjusted_predictors(objective, "shape")
        )

    def slopes(block: Block) -> tuple[Floats, Floats]:
        covariances = row_covariances(layout, block.jacobian(x), inverse, moved_by_location(layout))
        if elasticities is None:
            lines = row_slopes(covariances, weight_slopes(block, block.linear_predictors(layout, x), steps), len(steps))
        else:
            lines = expected_row_slopes(covariances, block.derivatives(layout, x, UNEASED), elasticities)
        return block.pull_back(layout, x, lines), lines.sum(axis=1)

    slope, shifts = rows.blocks.total(slopes)
    gradient = slope * ~layout.is_location
    # The term is straight in a log scale unless coefficients are shrunk, since a larger scale shrinks them more.
    edf = max(is_integrated.sum() - inverse.diagonal @ precision, 1e-9)
    curvature = gradient * np.sqrt(2 * partly_shrunk(inverse, precision)) / edf
    return replace(objective, adjustment=Adjustment(x, gradient, curvature, slope - gradient, shifts))


def correct(estimate: Optimum) -> Optimum:
    """The REML point beside a maximum of the likelihood, or that maximum itself if there is none to be had."""
    objective = estimate.objective
    is_other = objective.free & ~objective.layout.is_location
    if not (is_other.any() and adjusted_predictors(objective).any()):
        return estimate
    adjusted, point, _, settled, *_ = restrict(objective, estimate.point.x, None, np.zeros(0), estimate.point)
    if not settled:  # One Newton step is right to first order, and needs no line search.
        step = -estimate.factorisation.solve(Adjustment.of(adjusted).gradient) * is_other
        point = adjusted.at(estimate.x + step / max(objective.step_norm(step, estimate.x), 1), True, point)
    if np.isfinite(point.value):
        corrected = Optimum(adjusted, point.x, point, point.factor(adjusted.free))
        if corrected.factorisation.downhill is None:
            return corrected
    return estimate
