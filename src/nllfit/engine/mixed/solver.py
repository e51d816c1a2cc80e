"""Maximising a marginal likelihood, with and without REML's adjustment."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from nllfit.blocks import InMemory
from nllfit.engine.boundary import coefficient_scales
from nllfit.engine.conditioning import Conditioned
from nllfit.engine.layout import Layout
from nllfit.engine.mixed.effects import Ceiling, Effects
from nllfit.engine.mixed.laplace import Laplace
from nllfit.engine.mixed.marginal import Marginal
from nllfit.engine.mixed.quadrature import MOST_EFFECTS, Quadrature
from nllfit.engine.mixed.shards import make_shards, without_effects
from nllfit.engine.mixed.starting import RoughFit, drawn_back, rough_fit
from nllfit.engine.objective import Objective, Optimum
from nllfit.engine.penalties import Priors, Ridge
from nllfit.engine.reml import Adjustment, adjusted_predictors
from nllfit.engine.rows import Rows
from nllfit.engine.solver import Solution, conclude
from nllfit.errors import ConvergenceError
from nllfit.optimize import bfgs
from nllfit.optimize.hessian import Hessian, Partition
from nllfit.optimize.newton import Point, Result, Tolerance, minimize
from nllfit.plumbing.arrays import Floats

_MOST_OUTER = 2000
"""Fixed coefficients. Past this, a large factor's are set to their mode along with the effects."""
_MOST_FOR_QUADRATURE = 300
"""Outer coefficients, each of which needs a score for every group and node."""
_Scalar = TypeVar("_Scalar", np.float64, np.bool_)

LARGEST_SD = 15.0
"""Of an effect on a log or logit scale. Beyond it the groups are as good as separated."""
_DIFFERENCE = 1e-3
"""The step norm over which gradients are differenced."""
_LEAST_START = 0.3
"""Of an sd, in its term's unit. A start of 0 would be a saddle."""
_ROWS_FOR_EACH_EDF = 50
_OUTWEIGHED = 3.0
_ROUNDING = 0.1
"""Of a density's kink, in units of its scale. The integrals need a curvature."""
_ROUGH = Tolerance(0.1, step_norm=0.05, gain_error=np.inf)
_CLOSE = Tolerance(1e-7, step_norm=3e-3)
_GROUPS_FOR_EACH_COEFFICIENT = 100
"""With so many, REML would change no variance by more than 1%."""


@dataclass(frozen=True, eq=False)
class MixedSolution:
    solution: Solution
    """By REML for normal noise, and otherwise by maximum likelihood. Its posterior is any REML point."""
    marginal_nll: float
    """At the maximum of the likelihood, without the terms that hold no parameter."""

    @property
    def marginal(self) -> Marginal:
        return marginal_of(self.solution.estimate.objective)


def marginal_of(objective: Objective) -> Marginal:
    assert isinstance(objective.likelihood, Marginal)
    return objective.likelihood


def solve_mixed(data: Conditioned, priors: Priors, effects: Effects, seed: int) -> MixedSolution:
    """`priors` has one for each effect, as if they were independent. The solution's strengths are the other priors'."""
    rough = rough_fit(data, priors, effects, seed)
    mixed = None if _is_crowded(rough, effects) else _maximise(drawn_back(rough), priors, effects)
    if mixed is None:
        rough = rough if rough.is_restricted else rough_fit(data, priors, effects, seed, is_restricted=True)
        mixed = _at_the_joint_mode(rough, priors, effects)
    solution = replace(mixed.solution, log_strengths=rough.log_strengths, strength_errors=rough.strength_errors)
    return replace(mixed, solution=solution)


def _is_crowded(rough: RoughFit, effects: Effects) -> bool:
    """Whether smooths take so much from so few rows that the likelihood of a density has no sound maximum."""
    joint = rough.joint
    is_plain = joint.family.is_gaussian and joint.layout.is_location[effects.is_effect].all()
    if not rough.is_restricted or joint.family.support.discrete or is_plain:
        return False
    at_mode = Optimum.at(joint, rough.x)
    fixed_edf = (joint.free - at_mode.shrinkage)[joint.layout.is_location & ~effects.is_effect].sum()
    return joint.family.has_local_optima or len(joint.rows) < _ROWS_FOR_EACH_EDF * fixed_edf


def _maximise(rough: RoughFit, priors: Priors, effects: Effects) -> MixedSolution | None:
    """None if the marginal likelihood has no maximum to be found."""
    objective, start, origin = _marginal_objective(rough, priors, effects)
    laplace = marginal_of(objective).laplace
    if laplace.is_quadratic:
        restricted = _with(objective, is_restricted=True)
        solution = conclude(restricted, _minimize(restricted, _approach(restricted, start)), origin)
        return MixedSolution(solution, _least_nll(objective, solution.estimate))
    if rough.is_restricted:
        objective = _allowing_for_smooths(objective, start)
    near = _approach(objective, start)
    if not np.isfinite(near.value):
        return None
    objective, result = (
        _by_quadrature(objective, near) if _separates(laplace) else (objective, _minimize(objective, near))
    )
    if result.outcome == "failed":
        return None
    solution = conclude(objective, result, origin)
    estimate = _without_restraint(solution.estimate)
    return MixedSolution(replace(solution, estimate=estimate, posterior=_corrected(estimate)), estimate.nll)


def _at_the_joint_mode(rough: RoughFit, priors: Priors, effects: Effects) -> MixedSolution:
    """The rough fit's own coefficients, with the effects' covariances by REML under Laplace's approximation."""
    objective, start, origin = _marginal_objective(rough, priors, effects, least_start=0.0)
    restricted, marginal = _with(objective, is_restricted=True, is_rough=True), marginal_of(objective)
    if any(term.width > 1 for term in effects.terms):  # Its effects were independent.
        start = minimize(restricted.holding(~marginal.is_phi), start, _ROUGH, most_steps=12).point.x
    point = restricted.at(start, True)
    if not np.isfinite(point.value):
        raise ConvergenceError("The random effects have no most probable values. Try fewer, or a simpler family.")
    # The rough Hessian keeps the parameters apart. The joint one has what ties them, and serves if it is positive.
    sums, is_phi = point.state.sums, marginal.is_phi
    coupled = marginal.joint_hessian(sums.carried.integrated) + sums.hessian.core * (is_phi & is_phi[:, None])
    tied = restricted.at(
        start, True, point._replace(state=point.state._replace(sums=sums._replace(hessian=Hessian.of(coupled))))
    )
    point = tied if tied.factor(restricted.free).least_pivot > 0 else point
    estimate = Optimum(restricted, start, point, point.factor(restricted.free))
    return MixedSolution(
        Solution(estimate, estimate, origin, [sums.nll]), sums.carried.integrated.marginal.value - sums.barrier
    )


def _with(objective: Objective, **changes: object) -> Objective:
    return replace(objective, likelihood=replace(marginal_of(objective), **changes))  # type: ignore[arg-type]


def _marginal_objective(
    rough: RoughFit, priors: Priors, effects: Effects, least_start: float = _LEAST_START
) -> tuple[Objective, Floats, Floats]:
    """The objective, where to start, and the coefficients that make every parameter a constant."""
    joint, x, precision = rough.joint, rough.x, priors.ridge(rough.log_strengths).precision
    sds = [precision[term.places[0]] ** -0.5 for term in effects.terms]
    if joint.likelihood.easing.is_kinked:
        joint = joint.eased(rounding=_ROUNDING)
    layout, inner = joint.layout, effects.is_effect.copy()
    if (~inner).sum() > _MOST_OUTER:
        inner[layout.partition.groups] = True
    information = np.abs(joint.rows.hessian(x).diagonal())
    units = [np.clip(information[t.places].mean() ** -0.5, 0, 10 * joint.units[t.predictor]) for t in effects.terms]
    effects = replace(effects, terms=[replace(t, unit=float(u)) for t, u in zip(effects.terms, units, strict=True)])
    laplace, count = Laplace(joint, effects, inner, x if rough.is_restricted else None), effects.count

    def extended(values: NDArray[_Scalar], of_phi: float | bool) -> NDArray[_Scalar]:
        return np.r_[values[laplace.outer], np.full(count, of_phi)]

    widths = [(~inner[layout.places[layout.designs.index(i)]]).sum() for i in range(len(joint.family.parameters))]
    outer_layout = Layout.of(layout.designs, widths)
    predictors = np.r_[outer_layout.predictors, np.full(count, len(layout.places))]
    outer_layout = replace(outer_layout, predictors=predictors, partition=Partition(len(predictors)))
    blocks = InMemory(map(partial(without_effects, layout=layout, kept=~inner), joint.sample.held))
    is_phi, free = extended(np.zeros(layout.size, bool), True), extended(joint.free, True)

    phis, limits = [], []
    for term, sd in zip(effects.terms, sds, strict=True):
        phis.append(np.diag(np.arcsinh(np.maximum(sd / term.unit, least_start)))[term.triangle])
        is_unitless = joint.family.parameters[joint.family.owners[term.predictor]].link.unitless
        limits.append(np.full(len(phis[-1]), np.arcsinh(LARGEST_SD / term.unit) if is_unitless else np.inf))
    ceiling = Ceiling(np.concatenate([np.full(len(laplace.outer), np.inf), *limits]))
    start = np.concatenate([x[laplace.outer], *phis])
    start = np.clip(start, -ceiling.limits + 0.5, ceiling.limits - 0.5)

    objective = Objective(
        Marginal(laplace, outer_layout, 0 * start),
        Rows.of(blocks, outer_layout, joint.likelihood.easing),
        joint.units,
        _CLOSE,
        free,
        Ridge(extended(laplace.precision, 0.0)),
        None,
        (
            ceiling,
            *(
                Ridge(extended(p.precision, 0.0), extended(p.mean + 0 * x, 0.0))
                for p in joint.others
                if isinstance(p, Ridge)
            ),
        ),
        self_scaled=is_phi,
    )
    sizes = coefficient_scales(objective, start) / np.sqrt(joint.sample.observed.weights.sum())
    differences = _DIFFERENCE / np.where(is_phi | (sizes == 0), 1, sizes) * (free & ~outer_layout.is_location)
    # Where a prior outweighs the data, the determinant's curvature does not matter.
    differences[: len(laplace.outer)] *= (laplace.precision < _OUTWEIGHED * information)[laplace.outer]
    return _with(objective, differences=differences), start, np.where(is_phi, start, extended(rough.constant, 0.0))


def _allowing_for_smooths(objective: Objective, start: Floats) -> Objective:
    """With smooths, the spread needs REML even as an estimate. Its slope is taken once, since the start is close.

    The slope fades within about one unit of there, lest it draw the spread on without end.
    """
    integrated = replace(marginal_of(objective), is_restricted=True).integrate(start, None)
    is_spread = np.r_[adjusted_predictors(objective), False][objective.layout.predictors] & objective.free
    if integrated is None or integrated.adjustment is None or not is_spread.any():
        return objective
    gradient = np.nan_to_num(integrated.adjustment.gradient) * is_spread
    restraint = gradient / np.sqrt(np.abs(gradient).max() or 1)
    return replace(objective, adjustment=Adjustment(start, gradient, restraint, 0 * start, np.zeros(0)))


def _without_restraint(estimate: Optimum) -> Optimum:
    """The same optimum, with a Hessian that owes nothing to that fading."""
    if (adjustment := estimate.objective.adjustment) is None:
        return estimate
    x, zeros = estimate.point.x, np.zeros(len(estimate.x))
    straight = replace(
        estimate.objective, adjustment=Adjustment(x, adjustment.at(x).gradient, zeros, zeros, np.zeros(0))
    )
    freed = replace(Optimum.at(straight, x, estimate.point), x=estimate.x)
    return freed if freed.factorisation.downhill is None else estimate


def _approach(objective: Objective, start: Floats) -> Result:
    """A few steps with an approximate Hessian, which costs nothing beyond the gradient."""
    return minimize(_with(objective, is_rough=True), start, _ROUGH, most_steps=12)


def _minimize(objective: Objective, near: Result) -> Result:
    """Quasi-Newton steps from there, and then Newton's, whose Hessian costs a gradient for each variance."""
    if near.point.hessian is None or not np.isfinite(near.value):
        return near
    point = _descend(objective, near.point, near.point.hessian.core, 1e-5)
    return minimize(_starting_at(objective, point), point.x, objective.tolerance, near=point, lazy=True, most_steps=100)


def _starting_at(objective: Objective, point: Point) -> Objective:
    """For later evaluations that name no point nearby."""
    return objective if marginal_of(objective).start else _with(objective, start=point.state.sums.carried)


def _descend(objective: Objective, start: Point, hessian: Floats, tolerance: float) -> Point:
    free, latest = objective.free, [start]

    def placed(values: Floats, base: Floats) -> Floats:
        x = base.copy()
        x[free] = values
        return x

    def loss(values: Floats) -> tuple[float, Floats]:
        x = start.x if np.array_equal(values, start.x[free]) else placed(values, start.x)
        point = objective.at(x, False, latest[-1])
        if len(latest) == 1 or point.value < latest[-1].value:
            latest[1:] = [point]
        return point.value, point.gradient[free]

    sizes, axes = np.linalg.eigh(
        (among := hessian[np.ix_(free, free)]) / (scale := np.sqrt(np.abs(among.diagonal()) + 1e-300)) / scale[:, None]
    )
    curvature = (axes * np.maximum(np.abs(sizes), 1e-10)) @ axes.T * scale * scale[:, None]
    ends = np.full(free.sum(), np.inf)
    space = bfgs.Space(-ends, ends, curvature, lambda step: objective.step_norm(placed(step, 0 * start.x), start.x))
    bfgs.descend(loss, space, start.x[free], curvature, tolerance, most_steps=60)
    return latest[-1]


def _least_nll(objective: Objective, restricted: Optimum) -> float:
    """The maximum of the likelihood, from the REML point beside it."""
    assert restricted.point.hessian is not None
    unrestricted = replace(objective, free=restricted.objective.free)
    point = _descend(unrestricted, restricted.point, restricted.point.hessian.core, 1e-4)
    return point.state.sums.nll - point.state.sums.barrier


def _separates(laplace: Laplace) -> bool:
    """Whether the integral is a product of small ones."""
    terms = laplace.effects.terms
    is_small = sum(term.width for term in terms) <= MOST_EFFECTS and len(laplace.outer) <= _MOST_FOR_QUADRATURE
    return (
        is_small and len({term.grouping for term in terms}) == 1 and (laplace.inner == laplace.effects.is_effect).all()
    )


def _by_quadrature(objective: Objective, near: Result) -> tuple[Objective, Result]:
    """With the fewest nodes that are enough, both at the start and at the optimum."""
    marginal, point, result = marginal_of(objective), near.point, None
    effects = marginal.laplace.effects
    quadrature = Quadrature(make_shards(marginal.laplace.rows, effects), marginal.layout, effects, objective.units)
    while True:
        carried, last_nodes = point.state.sums.carried, quadrature.nodes
        quadrature, error = quadrature.refined(point.x, marginal.easing, marginal.group_modes(point.x, carried))
        if result is not None and quadrature.nodes == last_nodes:
            return objective, result
        objective = _with(objective, quadrature=quadrature, start=carried)
        result = minimize(objective, point.x, objective.tolerance._replace(noise=error), near=point, most_steps=40)
        if result.outcome == "failed":
            return objective, result
        point = result.point


def _corrected(estimate: Optimum) -> Optimum:
    """The REML point for the variances and the spread, with the location held, or the estimate if that is as good."""
    objective, layout = estimate.objective, estimate.objective.layout
    marginal = marginal_of(objective)
    fewest = min(len(term.places) for term in marginal.laplace.effects.terms)
    if not len(marginal.laplace.locations) or fewest > _GROUPS_FOR_EACH_COEFFICIENT * max(estimate.location_edf, 3):
        return estimate
    is_adjusted = np.r_[adjusted_predictors(objective), True][layout.predictors] & objective.free
    restricted = _with(objective, is_restricted=True, differences=marginal.differences * is_adjusted)
    restricted = replace(restricted, free=is_adjusted, adjustment=None)
    x = estimate.x.copy()
    for term, span in zip(marginal.laplace.effects.terms, marginal.laplace.effects.spans, strict=True):
        phi, (rows, columns) = x[len(marginal.laplace.outer) :][span], term.triangle
        phi[(rows == columns) & (np.abs(phi) < 0.2)] = 0.2  # An estimate of 0 may be a saddle under REML.
    rough = Tolerance(1e-3, step_norm=0.05, gain_error=1e-2, noise=0.01)
    result = minimize(restricted, x, rough, near=estimate.point, most_steps=20)
    return estimate if result.outcome == "failed" else Optimum.of(restricted, result)
