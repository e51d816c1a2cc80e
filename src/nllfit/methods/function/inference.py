"""From a solution to what is known about the values: standard errors, intervals and degrees of freedom."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from nllfit.errors import listed
from nllfit.families.maths import LOG_SQRT_2PI, Array
from nllfit.fits.record import Estimates, Status
from nllfit.methods.common.estimates import coefficient_columns, degrees_of_freedom, first_order_shift
from nllfit.methods.function import Function
from nllfit.methods.function.objective import Objective
from nllfit.methods.function.solver import Solution, find_unidentified
from nllfit.optimize.curvature import Inverse
from nllfit.optimize.newton import BOUNDLESS, RUNAWAY, Point, Tolerance, minimize


class Inference:
    """Covariances here are of the unbounded x."""

    def __init__(self, whole: Objective, sample: Objective, solution: Solution) -> None:
        self.x, self.unknowns, self.family = solution.x, whole.unknowns, whole.family
        self.unidentified, held = find_unidentified(whole, sample, self.x)
        self.sample, self.whole = sample, replace(whole, free=whole.free & ~held)
        self.feeds: Array = self._feeds()
        self.is_location = self.feeds[: len(self.family.parameters[0].labels)].any(axis=0)

        last = solution.last
        point, self.inverse = self._invert(self.whole.using("linearised"), self.x, last and last.point)
        self.wall = last.wall if last else self.whole.latest.wall
        self.nll = (last.value if last else point.value) - self.wall - whole.penalty(self.x)[0]
        """Without the terms that hold no parameter."""
        self.edf = float(self.whole.free.sum() - self._prior_precision(self.x) @ self.inverse.variances())
        self.outcome, decrement = solution.outcome, point.gradient @ self.inverse.times(point.gradient)
        self.is_short = self.outcome == "drifting" or (self.outcome == "stopped" and decrement > 1)
        """Whether x is too far from an optimum to have standard errors."""
        self.runaway = self._hold_runaways(point, solution.outcome == "boundary")
        self.centre, self.posterior, self.degrees = self.x, self.inverse, np.inf
        if not self.is_short:
            self._correct()

    @property
    def status(self) -> Status:
        if self.outcome in ("stopped", "drifting"):
            return "stopped"
        return "boundary" if self.runaway.any() else "converged"

    def _feeds(self) -> Array:
        """(raw values, values): whether each moves the other in any row."""
        values = self.unknowns.to_values(self.x)[0]
        feeds: Array = np.zeros((len(self.family.labels), len(values)), bool)
        for block in self.sample.blocks + self.whole.blocks * (len(self.sample) < len(self.whole)):
            feeds |= [(part != 0).any(axis=1) for part in self.whole.curve.jacobian(values, block.inputs)[1]]
            if feeds.any(axis=0)[self.whole.free].all():
                break
        return feeds

    def _prior_precision(self, x: Array) -> Array:
        return self.unknowns.prior_precision * self.unknowns.to_values(x)[1] ** 2

    @staticmethod
    def _invert(objective: Objective, x: Array, point: Point | None = None) -> tuple[Point, Inverse]:
        """Where the Hessian is not that of a minimum, as on a kink, a form that is always positive stands in."""
        point = point or objective.at(x, True)
        if point.curvature is None or (inverse := point.curvature.inverse(objective.free)).downhill is not None:
            point = objective.using("positive").at(x, True)
            assert point.curvature is not None
            inverse = point.curvature.inverse(objective.free)
        return point, inverse

    def _hold_runaways(self, point: Point, at_boundary: bool) -> Array:
        """Find the values that have no finite estimate, and hold enough of them that the others have errors."""
        assert point.curvature is not None
        whole, runaway = self.whole, np.zeros(len(self.x), bool)
        if self.wall > 0:
            push = replace(whole, walls=None).at(self.x, False).gradient - whole.at(self.x, False).gradient
            drifts = np.diag(self.inverse.times(push) * ~self.is_location)
            runaway = np.array([whole.reach(drift) > RUNAWAY for drift in drifts])
            whole.free = whole.free & ~runaway
        while at_boundary or runaway.any():
            self.inverse = point.curvature.inverse(whole.free)
            root = self.inverse.root
            # How far the predictions go when a value moves by its standard error, and the others follow.
            reaches = np.array([whole.reach(root @ row / (np.linalg.norm(row) or 1)) for row in root])
            if reaches.max() < BOUNDLESS:
                break
            runaway |= reaches >= BOUNDLESS
            whole.free = whole.free & (np.arange(len(reaches)) != reaches.argmax())
        return runaway

    def _correct(self) -> None:
        """REML: with the location's values integrated out, a normal variance goes from RSS / n to RSS / (n - p)."""
        objective, locations = self.whole.using("linearised"), self.whole.free & self.is_location
        others, is_large = self.whole.free & ~self.is_location, len(self.sample) < len(self.whole)
        centre, errors = self.x, np.sqrt(self.inverse.variances())
        tolerance, tilt = Tolerance(objective.negligible / 100), np.zeros(len(centre))
        for _ in range(20 if others.any() and locations.any() else 0):
            tilt[others] = [self._log_determinant_slope(centre, j, errors[j]) for j in np.flatnonzero(others)]
            if is_large or objective.rounding or not np.isfinite(tilt).all():
                break
            result = minimize(replace(objective, tilt=tilt, free=others), centre, tolerance, most_steps=30)
            if result.outcome != "converged":
                centre = self.x
                break
            centre, moved = result.x, np.abs(result.x - centre)
            if (moved <= 1e-5 * errors).all():
                break
        tilt = np.nan_to_num(tilt, posinf=0, neginf=0)
        if centre is self.x:
            centre = self.x + first_order_shift(objective, self.inverse, tilt, others)
        if is_large:
            self.centre = centre
        elif np.isfinite((point := objective.at(centre, True)).value):
            self.centre, self.posterior = centre, self._invert(objective, centre, point)[1]
        # The tilt over the location's degrees of freedom is the slope of its log standard error.
        location_edf = locations.sum() - (self._prior_precision(centre) * self.posterior.variances())[locations].sum()
        slope = tilt / max(location_edf, 1e-9)
        self.degrees = float(degrees_of_freedom(slope @ self.posterior.times(slope)))

    def _log_determinant_slope(self, x: Array, j: Array, error: float) -> float:
        """The derivative in one value of ½ log det H, for the Hessian H among the location's values."""
        step, halves = np.arange(len(x)) == j, []
        step = step * min(0.01 * error, 1e-3 / (self.whole.reach(1.0 * step) or 1))
        for side in (x + step, x - step):
            if (curvature := self.sample.using("linearised").at(side, True).curvature) is None:
                return np.nan
            halves.append(curvature.inverse(self.whole.free & self.is_location).log_determinant / 2)
        return (halves[0] - halves[1]) / (2 * step[j])

    def coefficients(self) -> Estimates:
        """Each free value, under the first of the family's parameters that it moves."""
        unknowns, free = self.unknowns, self.unknowns.free
        values, slopes = unknowns.to_values(self.x)
        unknown = np.where(self.unidentified | self.runaway | self.is_short, np.nan, 1.0)
        plain, corrected = (np.sqrt(inverse.variances()) * unknown for inverse in (self.inverse, self.posterior))
        degrees = np.where(self.is_location, self.degrees, np.inf)
        columns = coefficient_columns(
            values, plain * slopes, self.centre, corrected, degrees, lambda x: unknowns.to_values(x)[0]
        )
        columns["p_value"][unknowns.bounded] = np.nan
        return Estimates(
            [self.family.labels[first] for first in self.feeds.argmax(axis=0)[free]],
            [unknowns.labels[j] for j in np.flatnonzero(free)],
            {name: column[free] for name, column in columns.items()},
        )

    def log_evidence(self, loglik: float) -> float | None:
        """Laplace's approximation. A value with no prior has a flat one, of density 1 on its fitted scale."""
        unknowns, has_prior = self.unknowns, self.unknowns.prior_precision > 0
        if not has_prior.any():
            return None
        lower, upper = (
            ((end - unknowns.prior_mean) * np.sqrt(unknowns.prior_precision))[has_prior]
            for end in (unknowns.lower, unknowns.upper)
        )
        within_bounds = special.ndtr(upper) - special.ndtr(lower)
        log_prior = np.log(np.sqrt(self._prior_precision(self.x)[has_prior]) / within_bounds).sum()
        flat = (self.whole.free & ~has_prior).sum() * LOG_SQRT_2PI
        return float(loglik + log_prior - self.whole.penalty(self.x)[0] + flat - self.inverse.log_determinant / 2)

    def warnings(self, method: Function) -> Iterator[str]:
        def names(chosen: Array) -> str:
            return listed((self.unknowns.labels[j] for j in np.flatnonzero(chosen)), 12)

        if self.unidentified.any():
            yield (
                f"The data cannot identify {names(self.unidentified)}: other values give the same predictions, so the "
                "standard errors are NaN. If that is unexpected, try another start, centre any column that lies far "
                "from 0, or hold some values with free=."
            )
        if self.runaway.any():
            yield (
                f"The likelihood is highest at the limit of {names(self.runaway)}, so there is no standard error for "
                "that. Predictions are at the limit. Hold the value with free=, or give it a prior."
            )
        if self.outcome == "drifting":
            yield (
                "The loss has all but settled, but the values are still drifting, so there are no standard errors. "
                "The function may have more freedom than the data can fix: priors would hold it."
            )
        elif self.is_short:
            yield (
                f"{method.optimizer} stopped after {method.budget:,} steps, short of an optimum, so there are no "
                "standard errors. Give it more steps, or use the default optimizer."
            )
