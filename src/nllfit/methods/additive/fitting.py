"""The steps of an additive fit, from a problem to its record."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from nllfit.blocks import Blocks, InMemory
from nllfit.families.base import Family
from nllfit.fits.outcome import Outcome
from nllfit.fits.problem import Problem
from nllfit.fits.record import Fit
from nllfit.formula.design import Design, learn_design, side_variables
from nllfit.formula.expressions import quote
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.frames import Frames
from nllfit.formula.parser import Side
from nllfit.formula.smooths import Smooth
from nllfit.formula.terms import Factor
from nllfit.methods.additive.blocks import Block
from nllfit.methods.additive.diagnosis import JUDGED_ROWS, diagnose
from nllfit.methods.additive.inference import Inference
from nllfit.methods.additive.layout import Layout
from nllfit.methods.additive.penalties import PriorSd, make_penalties
from nllfit.methods.additive.robust import sandwich
from nllfit.methods.additive.solver import solve
from nllfit.methods.additive.subsample import needs_subsample, subsample
from nllfit.methods.additive.sums import Rows
from nllfit.methods.common.convexity import convexity_note
from nllfit.plumbing.parallel import one_blas_thread


def fit_additive(problem: Problem, robust: bool, cluster: str | None, prior_sd: PriorSd) -> Fit:
    sides = [problem.sides.get(parameter.name, Side()) for parameter in problem.family.parameters]
    if not problem.family.has_intercept:  # It is kept for coding and aliasing, and then handed to the next parameter.
        sides[:2] = (replace(side, intercept=True) for side in sides[:2])
    variables = [variable for side in sides for variable in side_variables(side, problem.header)]
    by = [Variable(quote(cluster), "labels")] if cluster else []
    frames = problem.read([*variables, *by])
    family, designs = problem.family, [learn_design(side, frames) for side in sides]
    clusters = Factor(str(by[0]), by[0], frames.levels(by[0])) if by else None
    build = partial(_build, problem.outcome, designs, clusters, frames.n_rows)
    has_smooths = any(isinstance(term, Smooth) for design in designs for term in design.terms)
    judged = frames.some(JUDGED_ROWS if frames.n_rows > 2 * JUDGED_ROWS else frames.n_rows) if has_smooths else []
    wholes = frames.blocks.map(build)
    rows = _prepare(wholes, frames, family, designs)
    wholes = wholes if isinstance(wholes, InMemory) else rows.blocks  # Drawing from one block spares a copy.
    layout = rows.layout
    del frames  # On a cluster, this frees the columns that the blocks were made from.

    # Idle BLAS threads spin, and would take the cores from the threads that work on blocks.
    with np.errstate(all="ignore"), one_blas_thread() if layout.core_size < 1600 else nullcontext():
        penalties = make_penalties(family, designs, layout, prior_sd, rows.blocks)
        is_large = needs_subsample(len(rows), layout)
        sample = subsample(rows, wholes, penalties.unpenalised, problem.seed) if is_large else rows
        del wholes  # So that whitened blocks can take their place in memory.
        solution = solve(rows, sample, penalties, [side.intercept for side in sides], problem.seed)
        errors = (
            sandwich(solution.estimate, problem.total_weight, len(clusters.levels) if clusters else None)
            if robust
            else None
        )
        inference = Inference(family, designs, layout, penalties, solution, errors)
        problem.warnings += diagnose(inference, problem.total_weight, [(frame, build(frame)) for frame in judged])
        constant = rows.blocks.total(lambda block: block.observed.weights @ block.observed.log_constants(block.family))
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


def _build(outcome: Outcome, designs: list[Design], clusters: Factor | None, all_rows: int, frame: Frame) -> Block:
    matrices = [design.build(frame, all_rows) for design in designs]
    return Block(outcome.family, matrices, outcome.observe(frame), clusters and clusters.codes(frame), frame.first)


def _prepare(wholes: Blocks[Block], frames: Frames, family: Family, designs: list[Design]) -> Rows:
    blocks = wholes.expand(Block.split).keep()
    glimpse = blocks.first(lambda block: block if len(block) <= 1000 else block[np.arange(1000)])
    layout = Layout.of(family.owners, [design.width for design in designs], glimpse.matrices[0])
    if needs_subsample(frames.n_rows, layout):
        return Rows(blocks, layout, frames.n_rows, glimpse)
    parts = list(blocks.each(lambda block: block))  # So few rows are their own subsample.
    return Rows.of(parts if len(frames.census.sizes) == 1 else Block.joined(parts).split(), layout)
