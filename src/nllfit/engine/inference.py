"""From a solution to what is known about the coefficients: covariances, errors, intervals and degrees of freedom."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nllfit.engine.boundary import headings_of
from nllfit.engine.evidence import partly_shrunk
from nllfit.engine.one_sided import one_sided
from nllfit.engine.robust import Sandwich
from nllfit.engine.skew import third_derivatives
from nllfit.engine.small_samples import error_sensitivity, location_errors, t_columns
from nllfit.engine.solver import Solution
from nllfit.optimize.inverse import Inverse
from nllfit.plumbing.arrays import Floats, Ints

Maps = list[sparse.csr_array]
"""Applied in turn, they take the solver's coefficients to the user's."""


@dataclass(frozen=True, eq=False)
class Inference:
    """Coefficients here are the user's."""

    estimates: Floats
    variances: Floats
    """The plain ones, of maximum likelihood or of the penalised fit."""
    centre: Floats
    covariance: Inverse
    """With `centre`, corrected for small samples and for boundaries."""
    tested: Floats
    """The middles of their intervals. The location's are its estimates."""
    errors: Callable[[Ints], tuple[Floats, Floats]]
    """The corrected standard errors of some coefficients, and their degrees of freedom."""
    headings: Floats
    """-1 or 1 for a coefficient that has no finite estimate, and otherwise 0."""
    edf: Floats
    """Each coefficient's share of the effective degrees of freedom."""
    test_df: float
    sensitivity: Floats
    """How far the log of the location's standard errors falls with each linear predictor."""
    most_degrees: float = np.inf
    third_derivatives: Floats | None = None
    """Along the columns of the covariance's root."""

    def table(self, chosen: Ints) -> tuple[dict[str, Floats], Floats]:
        """The columns of the coefficient table, and each row's degrees of freedom."""
        headings, (errors, degrees) = self.headings[chosen], self.errors(chosen)
        columns = t_columns(self.tested[chosen], errors, degrees)
        columns["lower"][headings < 0], columns["upper"][headings > 0] = -np.inf, np.inf
        std_error = np.where(headings, np.nan, np.sqrt(self.variances[chosen]))
        return {"estimate": self.estimates[chosen], "std_error": std_error, **columns}, degrees


def mapped(values: Floats, maps: Maps) -> Floats:
    for matrix in maps:
        values = matrix @ values
    return values


def mapped_inverse(inverse: Inverse, maps: Maps) -> Inverse:
    for matrix in maps:
        inverse = inverse.transformed(matrix)
    return inverse


def runaway_headings(solution: Solution, maps: Maps) -> Floats:
    """Which way each of the user's coefficients runs away, or 0."""
    estimate, boundary = solution.estimate, solution.boundary
    if boundary is None:
        return np.zeros(len(estimate.x))
    variances, moves = mapped_inverse(estimate.inverse, maps).diagonal, mapped(estimate.x - solution.start, maps)
    return headings_of(mapped(boundary.directions, maps), variances, moves)


def posterior_at_boundary(solution: Solution) -> tuple[Floats, Inverse]:
    """The centre and the covariance, with the one-sided uncertainty that any boundary leaves."""
    posterior, boundary = solution.posterior, solution.boundary
    if boundary is not None and solution.variances is not None:
        found = one_sided(posterior, boundary, solution.start, solution.variances)
        if found is not None:
            return found
    return posterior.x, posterior.inverse


def infer(solution: Solution, maps: Maps, robust: Sandwich | None = None) -> Inference:
    estimate, posterior = solution.estimate, solution.posterior
    layout, is_penalised = estimate.objective.layout, bool(estimate.precision.any())
    centre, covariance = posterior_at_boundary(solution)
    plain = (posterior if is_penalised else estimate).inverse
    if solution.strength_errors is not None and not solution.boundary:
        covariance = covariance.plus(Inverse(solution.strength_errors))
    if robust:
        plain, covariance = robust.covariance, _robust_covariance(solution, covariance, robust)
    covariance, headings = mapped_inverse(covariance, maps), runaway_headings(solution, maps)
    # A boundary leaves the other coefficients as they are in the limit.
    interior = mapped_inverse(posterior.inverse, maps) if solution.boundary and not robust else covariance

    def errors(chosen: Ints) -> tuple[Floats, Floats]:
        variances = np.where(headings, covariance.diagonal, interior.diagonal)[chosen]
        degrees = np.full(len(chosen), robust.degrees if robust else np.inf)
        if not robust:
            is_location = (layout.is_location & (headings == 0))[chosen]
            variances[is_location], degrees[is_location] = location_errors(
                posterior, interior, chosen[is_location], variances[is_location]
            )
        return np.sqrt(variances), degrees

    edf = estimate.objective.free - estimate.shrinkage
    if solution.boundary:
        edf += solution.boundary.held
    return Inference(
        mapped(estimate.x, maps),
        mapped_inverse(plain, maps).diagonal,
        mapped(centre, maps),
        covariance,
        np.where(headings, mapped(centre, maps), mapped(np.where(layout.is_location, estimate.x, posterior.x), maps)),
        errors,
        headings,
        edf,
        float(edf.sum() + partly_shrunk(estimate.inverse, estimate.precision)),
        error_sensitivity(posterior) * (robust is None),
        robust.degrees if robust else np.inf,
        None if robust or solution.boundary or layout.is_shared else third_derivatives(posterior),
    )


def _robust_covariance(solution: Solution, model_based: Inverse, robust: Sandwich) -> Inverse:
    """Scores vanish at a boundary, so what is known of the coefficients held there comes from the likelihood."""
    covariance = robust.covariance.scaled(robust.inflation)
    if solution.boundary is None or not len(held := np.flatnonzero(solution.boundary.held)):
        return covariance
    with_held = model_based.times(1.0 * (np.arange(model_based.size)[:, None] == held))
    sizes, axes = np.linalg.eigh(with_held[held])
    return covariance.plus(Inverse(with_held @ axes[:, sizes > 0] / np.sqrt(sizes[sizes > 0])))
