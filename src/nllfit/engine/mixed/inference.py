"""What is known of a mixed model's coefficients, effects and variance components."""

from dataclasses import dataclass, replace

import numpy as np

from nllfit.engine.boundary import headings_of
from nllfit.engine.determinant import DIFFERENCE, information_elasticities
from nllfit.engine.evidence import partly_shrunk
from nllfit.engine.inference import Inference, Maps, mapped, mapped_inverse, posterior_at_boundary
from nllfit.engine.mixed.components import Component, components
from nllfit.engine.mixed.laplace import Integrated
from nllfit.engine.mixed.marginal import Marginal
from nllfit.engine.mixed.solver import MixedSolution, marginal_of
from nllfit.engine.objective import Optimum
from nllfit.engine.reml import adjusted_predictors
from nllfit.engine.robust import Sampling, Sandwich, sandwich_of, score_squares
from nllfit.engine.small_samples import satterthwaite
from nllfit.errors import ConvergenceError
from nllfit.families.maths import LOG_SQRT_2PI
from nllfit.optimize.hessian import Hessian
from nllfit.optimize.inverse import Inverse
from nllfit.plumbing.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class MixedInference:
    inference: Inference
    """Of all the coefficients, with natural effects."""
    components: list[Component]
    conditional_nll: float
    """Given the effects at their modes."""
    marginal_df: float
    evidence_nll: float
    """With every coefficient integrated out."""


def infer_mixed(mixed: MixedSolution, maps: Maps, sampling: Sampling | None) -> MixedInference:
    solution, marginal = mixed.solution, mixed.marginal
    estimate, posterior, laplace = solution.estimate, solution.posterior, marginal.laplace
    count, size = len(laplace.outer), laplace.effects.size
    at_estimate = _integrated(marginal, estimate.x, estimate)
    centre, outer_covariance = _outer_posterior(mixed, at_estimate)
    at_centre = at_estimate if np.array_equal(centre, estimate.x) else _integrated(marginal, centre, posterior)

    def placed(values: Floats) -> Floats:
        whole = np.zeros((size, *values.shape[1:]))
        whole[laplace.outer] = values[:count]
        return whole

    def joint_covariance(integrated: Integrated, outer: Inverse) -> Inverse:
        """The effects' own uncertainty, and that of the outer coefficients with the effects following them."""
        given = (
            integrated.inverse
            if (laplace.inner == laplace.effects.is_effect).all()
            else integrated.mode.factorisation.inverse
        )
        responses, _ = laplace.responses(integrated.information, given, laplace.outer)
        responses[np.ix_(laplace.inner, ~marginal.layout.is_location[:count])] *= _follows(marginal)
        return given.plus(Inverse(responses @ outer.root[:count]))

    plain = _apart(estimate) if marginal.laplace.is_quadratic else estimate.inverse
    spherical = joint_covariance(at_estimate, plain)
    variances = mapped_inverse(spherical, [at_estimate.mode.transform, *maps]).diagonal
    covariance = mapped_inverse(joint_covariance(at_centre, outer_covariance), [at_centre.mode.transform, *maps])
    if solution.strength_errors is not None and not solution.boundary:
        covariance = covariance.plus(Inverse(mapped(solution.strength_errors, maps)))
    edf, errors = np.clip(laplace.joint.free - laplace.precision * spherical.diagonal, 0, 1), None
    if sampling:
        errors = _sandwich(marginal, at_estimate, edf, sampling)
        variances = mapped_inverse(errors.covariance, [at_estimate.mode.transform, *maps]).diagonal
        covariance = mapped_inverse(errors.covariance.scaled(errors.inflation), [at_estimate.mode.transform, *maps])

    def corrected_errors(chosen: Ints) -> tuple[Floats, Floats]:
        if errors:
            return np.sqrt(covariance.diagonal[chosen]), np.full(len(chosen), errors.degrees)
        to_users = mapped(placed(np.eye(count)), maps)[chosen][:, np.isin(laplace.outer, laplace.locations)]
        return np.sqrt(covariance.diagonal[chosen]), _degrees(posterior, to_users)

    headings = np.zeros(size)
    if solution.boundary:
        moves = mapped(placed(estimate.x - solution.start), maps)
        headings[:] = headings_of(mapped(placed(solution.boundary.directions), maps), variances, moves)
    estimates, centres = (mapped(each.mode.transform @ each.mode.x, maps) for each in (at_estimate, at_centre))
    inference = Inference(
        estimates,
        variances,
        centres,
        covariance,
        np.where(laplace.joint.layout.is_location & (headings == 0), estimates, centres),
        corrected_errors,
        headings,
        edf,
        float(edf.sum() + partly_shrunk(Inverse(plain.root), estimate.precision)),
        _sensitivity(marginal, at_estimate) * (errors is None),
        errors.degrees if errors else np.inf,
    )
    sharp = laplace.rows.eased(replace(laplace.rows.easing, barrier=None, rounding=0.0, edge_weight=0.0))
    conditional = sharp.sums(at_estimate.mode.transform @ at_estimate.mode.x, False).nll
    fixed_df = edf[~laplace.effects.is_effect].sum()
    found = components(laplace, at_estimate, estimate.inverse.among(np.flatnonzero(marginal.is_phi)), at_centre)
    return MixedInference(
        inference, found, conditional, float(fixed_df + laplace.effects.count), _evidence_nll(estimate)
    )


def _integrated(marginal: Marginal, x: Floats, near: Optimum) -> Integrated:
    integrated = near.sums.carried.integrated
    if np.array_equal(integrated.mode.phi, x[marginal.is_phi]) and np.array_equal(
        integrated.mode.x[marginal.laplace.outer], x[~marginal.is_phi]
    ):
        return integrated
    if (integrated := replace(marginal, is_restricted=False).integrate(x, near.sums.carried)) is None:
        raise ConvergenceError("The random effects have no most probable values. Try fewer, or a simpler family.")
    return integrated


def _sandwich(marginal: Marginal, integrated: Integrated, edf: Floats, sampling: Sampling) -> Sandwich:
    """That of the joint fit with spherical effects, in which their distribution is a prior."""
    laplace, transform = marginal.laplace, integrated.mode.transform
    meat = transform.T @ score_squares(laplace.rows, transform @ integrated.mode.x, sampling) @ transform
    bread = integrated.information.factor(laplace.joint.free)
    return sandwich_of(meat, laplace.precision, bread, edf[laplace.joint.layout.is_location].sum(), sampling)


def _follows(marginal: Marginal) -> float:
    """Under normal noise the effects are taken as independent of the spread, as the fixed effects are."""
    return 0.0 if marginal.laplace.is_quadratic else 1.0


def _apart(optimum: Optimum) -> Inverse:
    """The covariance with the location's that of generalised least squares, apart from the variances', as in lme4."""
    is_location, free = optimum.objective.layout.is_location, optimum.objective.free
    root = optimum.inverse.root * ~is_location[:, None]
    return optimum.point.factor(free & is_location).inverse.plus(Inverse(root))


def _outer_posterior(mixed: MixedSolution, at_estimate: Integrated) -> tuple[Floats, Inverse]:
    """The centre and covariance of the outer coefficients and φ, corrected for few groups and for boundaries."""
    solution, marginal = mixed.solution, mixed.marginal
    estimate, corrected = solution.estimate, solution.posterior
    centre, covariance = posterior_at_boundary(replace(solution, posterior=estimate))
    if marginal.is_restricted:
        return (
            (centre, covariance)
            if solution.boundary or not marginal.laplace.is_quadratic
            else (estimate.x, _apart(estimate))
        )
    if corrected is estimate:
        return centre, covariance
    # What the location's variance gains when the variances go from their ML values to their REML ones.
    before, after = (
        Hessian.of(marginal.location_information(each)).factor(np.ones(len(marginal.laplace.locations), bool)).inverse
        for each in (at_estimate, corrected.sums.carried.integrated)
    )
    ratios, axes = np.linalg.eigh((relative := np.linalg.solve(before.root, after.root)) @ relative.T)
    gained = np.zeros((len(centre), len(ratios)))
    gained[np.searchsorted(marginal.laplace.outer, marginal.laplace.locations)] = (
        before.root @ axes * np.sqrt(np.maximum(ratios - 1, 0))
    )
    return centre + corrected.x - estimate.x, covariance.plus(Inverse(gained))


def _degrees(posterior: Optimum, contrasts: Floats) -> Floats:
    """Satterthwaite's, for linear functions of the location's coefficients, as in Kuznetsova et al. (JSS 2017)."""
    carried = posterior.sums.carried
    if not carried.information_slopes:
        return np.full(len(contrasts), np.inf)
    information = marginal_of(posterior.objective).location_information(carried.integrated)
    influence = Hessian.of(information).factor(np.ones(len(information), bool)).solve(contrasts.T)
    variances = np.einsum("cp,pc->c", contrasts, influence)
    slopes = np.array([((slope @ influence) * influence).sum(axis=0) for slope in carried.information_slopes.values()])
    gradients = np.nan_to_num(slopes / (2 * variances))  # Of the log of each standard error, up to their sign.
    among = posterior.inverse.among(np.array(list(carried.information_slopes)))
    return satterthwaite((gradients * (among @ gradients)).sum(axis=0))


def _sensitivity(marginal: Marginal, integrated: Integrated) -> Floats:
    """A band in a known group rests mostly on the noise, so its standard error follows that of one row."""
    joint, x = marginal.laplace.joint, integrated.mode.transform @ integrated.mode.x
    steps, block = DIFFERENCE * joint.units * adjusted_predictors(joint), joint.sample.glimpse
    return information_elasticities(block, block.linear_predictors(joint.layout, x), steps)[0] / 2


def _evidence_nll(estimate: Optimum) -> float:
    """Laplace's method over the outer coefficients too, as in `log_evidence`, with the variances held."""
    objective, marginal = estimate.objective, marginal_of(estimate.objective)
    integrated = objective.free & ~marginal.is_phi
    # Under REML the NLL already has the location's determinant.
    remaining = integrated & ~objective.layout.is_location if marginal.is_restricted else integrated
    precision = estimate.precision
    log_prior = np.log(precision[precision > 0]).sum() / 2 - objective.prior.at(estimate.x).value
    of_flat = (integrated & (precision == 0)).sum() * LOG_SQRT_2PI
    return float(estimate.nll - log_prior - of_flat + estimate.point.factor(remaining).log_determinant / 2)
