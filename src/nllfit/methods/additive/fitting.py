"""The steps of an additive fit, from a problem to its record."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nllfit.blocks import Blocks, InMemory
from nllfit.engine.blocks import Block
from nllfit.engine.conditioning import Conditioned, condition
from nllfit.engine.evidence import log_evidence
from nllfit.engine.inference import Inference, Maps, infer, mapped
from nllfit.engine.layout import Layout
from nllfit.engine.mixed.effects import Effects
from nllfit.engine.mixed.inference import MixedInference, infer_mixed
from nllfit.engine.mixed.solver import MixedSolution, solve_mixed
from nllfit.engine.penalties import Priors
from nllfit.engine.robust import Sampling, sandwich
from nllfit.engine.rows import Rows
from nllfit.engine.solver import Solution, solve
from nllfit.engine.subsample import needs_subsample, subsample
from nllfit.families.base import Family
from nllfit.families.distribution.averaging import MOST_CONJUGATE
from nllfit.fits.outcome import Outcome
from nllfit.fits.problem import Problem
from nllfit.fits.record import Basis, Fit
from nllfit.formula.design import Design, learn_design, side_variables
from nllfit.formula.frame import Frame
from nllfit.formula.frames import Frames
from nllfit.formula.parser import Side
from nllfit.formula.random_effects import RandomEffects
from nllfit.formula.smooths import Smooth
from nllfit.formula.terms import Factor
from nllfit.methods.additive.diagnosis import JUDGED_ROWS, diagnose
from nllfit.methods.additive.estimability import find_null_moves
from nllfit.methods.additive.mixed import find_effects, group_roots, remarks, variance_components
from nllfit.methods.additive.predictor import AdditivePredictor
from nllfit.methods.additive.priors import Owner, PriorSd, make_priors
from nllfit.methods.additive.tables import Tables
from nllfit.methods.common.convexity import convexity_note
from nllfit.methods.common.standard_errors import StandardErrors
from nllfit.plumbing.parallel import one_blas_thread

_WORTH_BLAS_THREADS = 1600
"""Coefficients in the core. With fewer, BLAS's idle threads would only take the cores from those that sum blocks."""


class _Prepared(NamedTuple):
    designs: list[Design]
    data: Conditioned
    priors: Priors
    owners: list[Owner]
    sampling: Sampling | None
    """For robust errors."""
    judged: list[tuple[Frame, Block]]
    """The rows on which smooths are checked."""


def fit_additive(problem: Problem, errors: StandardErrors, prior_sd: PriorSd) -> Fit:
    with np.errstate(all="ignore"):
        with one_blas_thread():
            prepared = _prepare(problem, errors, prior_sd)
        with one_blas_thread() if prepared.data.rows.layout.core_size < _WORTH_BLAS_THREADS else nullcontext():
            fit = _fit(problem, prepared)
    return replace(fit, notes=fit.notes + errors.notes)


def _prepare(problem: Problem, errors: StandardErrors, prior_sd: PriorSd) -> _Prepared:
    sides = [problem.sides.get(parameter.name, Side()) for parameter in problem.family.parameters]
    if not problem.family.has_intercept:  # It is kept for coding and aliasing, and then handed to the next parameter.
        sides[:2] = (replace(side, intercept=True) for side in sides[:2])
    variables = [variable for side in sides for variable in side_variables(side, problem.header)]
    frames = problem.read([*variables, *errors.variables])
    family = problem.family
    designs = [
        learn_design(side, frames, holds_edges=parameter.role != "location")
        for side, parameter in zip(sides, family.parameters, strict=True)
    ]
    clusters = errors.clusters(frames)
    build = partial(_build, problem.outcome, designs, clusters, frames.n_rows)
    has_smooths = any(isinstance(term, Smooth) for design in designs for term in design.terms)
    judged = frames.some(JUDGED_ROWS if frames.n_rows > 2 * JUDGED_ROWS else frames.n_rows) if has_smooths else []
    wholes = frames.blocks.map(build)
    rows = _rows(wholes, frames, family, designs)
    wholes = wholes if isinstance(wholes, InMemory) else rows.blocks  # Drawing from one block spares a copy.
    del frames  # On a cluster, this frees the columns that the blocks were made from.

    layout = rows.layout
    priors, owners = make_priors(family, designs, layout, prior_sd, rows.blocks)
    sample = subsample(rows, wholes, priors.unpenalised, problem.seed) if needs_subsample(len(rows), layout) else rows
    del wholes  # So that whitened blocks can take their place in memory.
    data = condition(rows, sample, priors)
    data.aliased[:1] |= not family.has_intercept
    sampling = Sampling(problem.total_weight, len(clusters.levels) if clusters else None) if errors.is_robust else None
    return _Prepared(designs, data, priors, owners, sampling, [(f, build(f)) for f in judged])


class _Found(NamedTuple):
    """What the engine gives, with random effects or without."""

    solution: Solution
    inference: Inference
    nll: float
    """Given any effects. Like the evidence, it lacks the terms that hold no parameter."""
    log_evidence: float | None
    mixed: MixedSolution | None = None
    of_mixed: MixedInference | None = None


def _fit(problem: Problem, prepared: _Prepared) -> Fit:
    data, priors, designs = prepared.data, prepared.priors, prepared.designs
    family, constant = problem.family, data.rows.log_constant()
    effects, written = find_effects(designs, data.rows.layout)
    found = _solve(prepared, effects, problem.seed)
    solution, inference = found.solution, found.inference
    predictor = _predictor(prepared, found, written)
    tables = Tables(family, predictor, inference, data.aliased)
    if aliased := [name for names in tables.names(data.aliased).values() for name in names]:
        predictor = replace(predictor, null_moves=find_null_moves(data, priors, aliased))
    problem.warnings += diagnose(tables, solution, problem.total_weight, prepared.judged)
    coefficients, degrees = tables.coefficients()
    estimates = {"coefficients": coefficients}
    constant_spread = all(design.labels in ([], ["Intercept"]) for design in designs[1:])
    is_penalised, response = found.log_evidence is not None, problem.formula.response
    convexity = convexity_note(
        problem.outcome.stated, response, is_linear=True, constant_spread=constant_spread, is_penalised=is_penalised
    )
    notes = [convexity] if convexity and not written else []
    if found.mixed and found.of_mixed:
        estimates["variance_components"] = components = variance_components(family, written, found.of_mixed.components)
        notes += remarks(family, found.mixed, written, components)
    if priors.learned:
        of_linear = [
            (prior.predictor, prior.columns, float(np.exp(-log_strength / 2)))
            for prior, owner, log_strength in zip(priors.learned, prepared.owners, solution.log_strengths, strict=True)
            if owner.term is None
        ]
        estimates |= {"smooths": tables.smooths(of_linear), "group_effects": tables.group_effects()}
    return Fit(
        predictor,
        "boundary" if inference.headings.any() or solution.is_on_edge else "converged",
        loglik=constant - found.nll,
        edf=float(inference.edf.sum()),
        log_evidence=None if found.log_evidence is None else found.log_evidence + constant + data.log_jacobian,
        test_df=inference.test_df if is_penalised else None,
        tables=estimates,
        history=[float(value - constant) for value in solution.history],
        notes=notes,
        basis=Basis(True, prepared.sampling is not None, degrees),
        marginal_loglik=constant - found.mixed.marginal_nll if found.mixed else None,
        marginal_df=found.of_mixed.marginal_df if found.of_mixed else None,
    )


def _solve(prepared: _Prepared, effects: Effects, seed: int) -> _Found:
    data, priors, sampling = prepared.data, prepared.priors, prepared.sampling
    maps = [*data.maps, *_handing_on_intercept(data.rows.family, data.rows.layout)]
    if effects.terms:
        mixed = solve_mixed(data, priors, effects, seed)
        of_mixed = infer_mixed(mixed, maps, sampling)
        return _Found(
            mixed.solution, of_mixed.inference, of_mixed.conditional_nll, -of_mixed.evidence_nll, mixed, of_mixed
        )
    solution = solve(data, priors, seed)
    inference = infer(solution, maps, sandwich(solution.estimate, sampling) if sampling else None)
    evidence = None if priors.unpenalised.all() else log_evidence(solution.posterior, 0.0)
    return _Found(solution, inference, solution.estimate.nll, evidence)


def _predictor(prepared: _Prepared, found: _Found, written: list[RandomEffects]) -> AdditivePredictor:
    designs, priors, layout, inference = prepared.designs, prepared.priors, prepared.data.rows.layout, found.inference
    smooth_variances = [
        {term.name: np.zeros(len(term.inputs)) for term in designs[index].terms if isinstance(term, Smooth)}
        for index in layout.designs
    ]
    for prior, (term, number), log_strength in zip(
        priors.learned, prepared.owners, found.solution.log_strengths, strict=True
    ):
        if isinstance(term, Smooth):
            smooth_variances[prior.predictor][term.name][number] = np.exp(-log_strength)
    components = found.of_mixed.components if found.of_mixed else []
    added = None if prepared.sampling or found.solution.boundary else found.solution.strength_errors
    maps = [*prepared.data.maps, *_handing_on_intercept(prepared.data.rows.family, layout)]
    return AdditivePredictor(
        designs,
        layout.designs,
        inference.estimates,
        inference.centre,
        inference.covariance,
        inference.sensitivity,
        inference.most_degrees,
        is_conjugate=found.log_evidence is None and all(design.width <= 1 for design in designs[1:]),
        group_roots=group_roots(written, components, len(layout.designs), corrected=False),
        corrected_group_roots=group_roots(written, components, len(layout.designs), corrected=True),
        group_degrees=max((component.levels for component in components), default=np.inf) - 1,
        smooth_variances=smooth_variances,
        smoothness_errors=None if added is None else mapped(added, maps),
        third_derivatives=inference.third_derivatives,
        is_at_boundary=bool(inference.headings.any()),
        # Up to a point the normal family has a closed form, which knows of the skew.
        skewed_from=np.inf if found.log_evidence is None else MOST_CONJUGATE * prepared.data.rows.family.is_gaussian,
    )


def _handing_on_intercept(family: Family, layout: Layout) -> Maps:
    """Where the family's next parameter takes the place of the location's intercept, the map that moves it there."""
    if family.has_intercept:
        return []
    matrix = sparse.eye_array(layout.size, format="lil")
    matrix[0, 0], matrix[layout.places[1].start, 0] = 0, -1
    return [matrix.tocsr()]


def _build(outcome: Outcome, designs: list[Design], clusters: Factor | None, all_rows: int, frame: Frame) -> Block:
    matrices = [design.build(frame, all_rows) for design in designs]
    return Block(
        outcome.family, matrices, outcome.observe(frame), clusters.codes(frame) if clusters else None, frame.first
    )


def _rows(wholes: Blocks[Block], frames: Frames, family: Family, designs: list[Design]) -> Rows:
    blocks = wholes.expand(Block.split).keep()
    glimpse = blocks.first(lambda block: block if len(block) <= 1000 else block[np.arange(1000)])
    layout = Layout.of(family.owners, [design.width for design in designs]).eliminating(glimpse.matrices)
    if needs_subsample(frames.n_rows, layout):
        return Rows(blocks, layout, frames.n_rows, glimpse)
    parts = list(blocks.each(lambda block: block))  # So few rows are their own subsample.
    return Rows.of(parts if len(frames.census.sizes) == 1 else Block.joined(parts).split(), layout)
