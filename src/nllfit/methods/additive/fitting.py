"""The steps of an additive fit, from a problem to its record."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from nllfit.formula.design import learn_design, side_variables
from nllfit.formula.expressions import quote
from nllfit.formula.frame import Variable
from nllfit.formula.parser import Side
from nllfit.formula.terms import Factor, learn_levels
from nllfit.methods.additive.blocks import Block
from nllfit.methods.additive.diagnosis import diagnose
from nllfit.methods.additive.inference import Inference
from nllfit.methods.additive.layout import Layout
from nllfit.methods.additive.penalties import PriorSd, make_penalties
from nllfit.methods.additive.robust import sandwich
from nllfit.methods.additive.solver import solve
from nllfit.methods.base import Fit
from nllfit.methods.convexity import convexity_note
from nllfit.methods.problem import Problem
from nllfit.parallel import one_blas_thread


def fit_additive(problem: Problem, robust: bool, cluster: str | None, prior_sd: PriorSd) -> Fit:
    sides = [problem.sides.get(parameter.name, Side()) for parameter in problem.family.parameters]
    if not problem.family.has_intercept:  # It is kept for coding and aliasing, and then handed to the next parameter.
        sides[:2] = (replace(side, intercept=True) for side in sides[:2])
    variables = [variable for side in sides for variable in side_variables(side, problem.source.first)]
    by = [Variable(quote(cluster), "labels")] if cluster else []
    frames = problem.read([*variables, *by])
    family, designs = problem.family, [learn_design(side, frames) for side in sides]
    clusters = Factor(str(by[0]), by[0], learn_levels(frames, by[0])) if by else None
    wholes = [
        Block(
            family,
            [design.build(frame, problem.n_rows) for design in designs],
            problem.outcome.observe(frame),
            clusters and clusters.codes(frame),
        )
        for frame in frames
    ]
    layout = Layout.of(family.owners, designs, wholes[0].matrices[0])

    # Idle BLAS threads spin, and would take the cores from the threads that work on blocks.
    with np.errstate(all="ignore"), one_blas_thread() if layout.core_size < 1000 else nullcontext():
        penalties = make_penalties(family, designs, layout, prior_sd, wholes)
        solution = solve(wholes, layout, penalties, [side.intercept for side in sides], problem.seed)
        errors = (
            sandwich(solution.estimate, problem.total_weight, len(clusters.levels) if clusters else None)
            if robust
            else None
        )
        inference = Inference(family, designs, layout, penalties, solution, errors)
        problem.warnings += diagnose(inference, frames)
        constant = solution.estimate.objective.rows.total(
            lambda b: b.observed.weights @ b.observed.log_constants(family)
        )
        tables = {"coefficients": inference.coefficients()}
        if penalties.learned:
            tables |= {"smooths": inference.smooths(), "group_effects": inference.group_effects()}
        constant_spread = all(design.labels in ([], ["Intercept"]) for design in designs[1:])
        convexity = convexity_note(
            problem.outcome.stated,
            problem.formula.response,
            is_linear=True,
            constant_spread=constant_spread,
            is_penalised=inference.is_penalised,
        )
        clustering = f", clustered by {cluster}" if cluster else ""
        return Fit(
            inference.predictor(),
            "boundary" if solution.boundary else "converged",
            loglik=float(constant - solution.estimate.nll),
            edf=float(inference.edf.sum()),
            log_evidence=inference.log_evidence(constant) if inference.is_penalised else None,
            test_df=inference.test_df if inference.is_penalised else None,
            tables=tables,
            history=[float(value - constant) for value in solution.history],
            notes=[convexity, *([f"Standard errors are robust{clustering}."] if robust else [])],
        )
