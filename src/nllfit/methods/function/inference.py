"""From where a search ended to what is known about a function's values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from nllfit.engine.evidence import log_evidence
from nllfit.engine.inference import Inference, infer
from nllfit.engine.objective import Optimum
from nllfit.engine.reml import correct
from nllfit.engine.robust import Sampling, sandwich
from nllfit.engine.solver import Solution, conclude
from nllfit.errors import listed
from nllfit.fits.record import Estimates, Status
from nllfit.methods.function.objective import CurveObjective
from nllfit.methods.function.solver import Found, Search, find_unidentified
from nllfit.methods.function.unknowns import Unknowns
from nllfit.optimize.newton import Result
from nllfit.plumbing.arrays import Bools, Floats


@dataclass(frozen=True)
class Findings:
    """Coefficients here are the unbounded x."""

    unknowns: Unknowns
    outcome: str
    solution: Solution
    inference: Inference
    unidentified: Bools
    is_short: bool
    """Whether the search ended too far from an optimum to have standard errors."""
    feeds: Bools
    """(linear predictors, values): whether each value moves each in any row."""

    @property
    def status(self) -> Status:
        if self.outcome in ("stopped", "drifting"):
            return "stopped"
        return "boundary" if self.inference.headings.any() else "converged"

    @property
    def is_location(self) -> Bools:
        return self.solution.estimate.objective.layout.is_location

    @property
    def degrees(self) -> float:
        """Of the location's standard errors."""
        locations = np.flatnonzero(self.is_location & self.solution.estimate.objective.free)
        return float(np.median(self.inference.errors(locations)[1])) if len(locations) else np.inf

    def coefficients(self) -> Estimates:
        """Each free value, under the first of the family's parameters that it moves."""
        unknowns, inference, objective = self.unknowns, self.inference, self.solution.estimate.objective
        everything, free = np.arange(len(unknowns.free)), unknowns.free
        columns, _ = inference.table(everything)
        for name in ("lower", "upper"):
            columns[name] = unknowns.to_values(columns[name])[0]
        columns["estimate"], slopes = unknowns.to_values(inference.estimates)
        columns["std_error"] *= slopes
        columns["p_value"][unknowns.bounded] = np.nan
        for name in columns.keys() - {"estimate"}:
            columns[name][self.unidentified | self.is_short] = np.nan
        return Estimates(
            [objective.family.labels[first] for first in objective.layout.predictors[free]],
            [unknowns.labels[j] for j in np.flatnonzero(free)],
            {name: column[free] for name, column in columns.items()},
        )

    def log_evidence(self, log_constant: float) -> float | None:
        """A prior on a bounded value is cut off at its bounds, and so is the denser between them."""
        unknowns, has_prior = self.unknowns, self.unknowns.prior_precision > 0
        if not has_prior.any():
            return None
        lower, upper = (
            ((end - unknowns.prior_mean) * np.sqrt(unknowns.prior_precision))[has_prior]
            for end in (unknowns.lower, unknowns.upper)
        )
        within_bounds = special.ndtr(upper) - special.ndtr(lower)
        return log_evidence(self.solution.estimate, log_constant) - float(np.log(within_bounds).sum())

    def warnings(self, search: Search) -> Iterator[str]:
        def names(chosen: Bools) -> str:
            return listed((self.unknowns.labels[j] for j in np.flatnonzero(chosen)), 12)

        if self.unidentified.any():
            yield (
                f"The data cannot identify {names(self.unidentified)}: other values give the same predictions, so the "
                "standard errors are NaN. If that is unexpected, try another start, centre any column that lies far "
                "from 0, or hold some values with free=."
            )
        if self.inference.headings.any():
            yield (
                f"The likelihood is highest at the limit of {names(self.inference.headings != 0)}, so that has no "
                "standard error, and an interval on one side only. Hold the value with free=, or give it a prior."
            )
        if self.outcome == "drifting":
            yield (
                "The loss has all but settled, but the values are still drifting, so there are no standard errors. "
                "The function may have more freedom than the data can fix: priors would hold it."
            )
        elif self.is_short:
            yield (
                f"{search.optimizer} stopped after {search.budget:,} steps, short of an optimum, so there are no "
                "standard errors. Give it more steps, or use the default optimizer."
            )


def examine(objective: CurveObjective, found: Found, start: Floats, sampling: Sampling | None) -> Findings:
    x = found.result.point.x if found.result else found.x
    objective = objective.eased(rounding=0.0)
    unidentified, held = find_unidentified(objective, x)
    feeds = _feeds(objective, x)
    layout = replace(objective.layout, predictors=feeds.argmax(axis=0))
    objective = objective.with_rows(layout=layout).holding(held)
    result = _with_positive_hessian(objective, found)
    decrement = result.point.gradient @ result.factorisation.solve(result.point.gradient)
    is_short = found.outcome == "drifting" or (found.outcome == "stopped" and decrement > 1)
    if found.result:
        solution = conclude(objective, result, start)
    else:  # With no exact Hessian, there is nothing to show a boundary.
        estimate = Optimum.of(objective, result)
        solution = Solution(estimate, estimate, start, found.history)
    if not (is_short or solution.boundary):
        # As in nonlinear least squares, intervals rest on the curve's tangent.
        tangent = replace(solution.estimate, objective=objective.using("linearised"))
        solution = replace(solution, posterior=correct(tangent))
    elif not is_short:
        solution = replace(solution, posterior=correct(solution.estimate))
    errors = sandwich(solution.estimate, sampling) if sampling else None
    return Findings(
        objective.unknowns, found.outcome, solution, infer(solution, [], errors), unidentified, bool(is_short), feeds
    )


def _with_positive_hessian(objective: CurveObjective, found: Found) -> Result:
    """Where the Hessian is not that of a minimum, as on a kink, a form that is always positive stands in."""
    point = found.result.point if found.result else objective.using("linearised").at(found.x, True)
    if point.hessian is None or point.factor(objective.free).downhill is not None:
        point = objective.using("positive").at(point.x, True)
    outcome = found.result.outcome if found.result else "converged"
    return Result(outcome, found.x, point.value, point, point.factor(objective.free), found.history)


def _feeds(objective: CurveObjective, x: Floats) -> Bools:
    feeds = np.zeros((len(objective.family.labels), len(x)), bool)
    for block in objective.sample.held + objective.rows.held * objective.is_subsampled:
        for line, matrix in zip(feeds, block.jacobian(x), strict=True):
            for piece, columns in zip(matrix.pieces, matrix.columns, strict=True):
                line[columns] |= (piece.dense() != 0).any(axis=0)
        if feeds[:, objective.free].any(axis=0).all():
            break
    return feeds
