"""The steps of a function's fit, from a problem to its record."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nllfit.errors import ConvergenceError, InputError, listed
from nllfit.families.likelihood import BLOCK_ROWS, FEW_ROWS, derivatives
from nllfit.families.maths import Array
from nllfit.fits.problem import Problem
from nllfit.fits.record import Fit
from nllfit.formula.frame import Frame
from nllfit.formula.terms import Factor
from nllfit.methods.common.convexity import convexity_note
from nllfit.methods.function import Function
from nllfit.methods.function.curve import AT_LIMIT, OwnCurve
from nllfit.methods.function.inference import Inference
from nllfit.methods.function.inputs import Inputs, Source, invent_rows, learn_source, named_variables, read_inputs
from nllfit.methods.function.objective import Block, Objective
from nllfit.methods.function.predictor import PROBED_ROWS, FunctionPredictor, require_legal
from nllfit.methods.function.solver import make_objectives, solve
from nllfit.methods.function.unknowns import read_start
from nllfit.plumbing.parallel import map_threads, one_blas_thread


def fit_function(problem: Problem, method: Function) -> Fit:
    unknowns, values = read_start(method.start, method.free, method.priors)
    variables = named_variables(problem.sides.values(), problem.header)
    frames = problem.read(variables)
    frame, sources = frames.only, [learn_source(variable, frames) for variable in variables]
    rows = Block(problem.family, read_inputs(sources, frame), problem.outcome.observe(frame))
    is_bulky = problem.n_rows > 3 * FEW_ROWS and len(values) <= 32 and method.optimizer not in ("adam", "sgd")
    block_rows = BLOCK_ROWS if is_bulky else FEW_ROWS
    curve = OwnCurve(method.f, problem.family, unknowns, rows.inputs.columns, block_rows)
    counts = {source.name: len(source.levels) for source in sources if isinstance(source, Factor)}
    if counts and curve.indexes_past_an_end(values, {name: np.array([count - 1]) for name, count in counts.items()}):
        sizes = listed(f"{name} has {count}" for name, count in counts.items())
        raise InputError(f"The function indexes past the end of a vector. It needs an entry for each level: {sizes}.")

    with np.errstate(all="ignore"), one_blas_thread():
        whole, sample = make_objectives(curve, unknowns, rows, problem.seed)
        first = sample.blocks[0]
        first_calls: list[Callable[[], object]] = [
            lambda: _require_separate_rows(curve, np.where(values == 0, 0.1, values), first.inputs),
            lambda: derivatives(first.family, np.ones((len(first.family.labels), len(first))), first.terms),
        ]
        map_threads(lambda call: call(), first_calls)  # The function and the family compile side by side.
        _require_sound_start(sample if unknowns.free.any() else whole, values, rows, frame)
        constant = float(rows.observed.weights @ rows.observed.log_constants(rows.family))
        if not unknowns.free.any():
            nll = float(replace(whole, walls=None, rounding=0.0).sums(unknowns.to_x(values), False).nll) - constant
            predictor = _predictor(problem, sources, curve, first.inputs, values)
            return Fit(predictor, "evaluated", -nll, 0.0, values=unknowns.split(values), history=[nll])

        try:
            solution = solve(whole, sample, unknowns.to_x(values), method, problem.seed)
        except ConvergenceError:
            _require_sound_start(whole, values, rows, frame)  # The fault may lie in a row that the sample lacks.
            raise
        inference = Inference(whole.unrounded(), sample.unrounded(), solution)
        problem.warnings += inference.warnings(method)
        estimates = np.where(unknowns.free, unknowns.to_values(solution.x)[0], values)
        loglik = constant - float(inference.nll)
        return Fit(
            _predictor(problem, sources, curve, first.inputs, estimates, inference),
            inference.status,
            loglik,
            inference.edf,
            inference.log_evidence(loglik),
            {"coefficients": inference.coefficients()},
            unknowns.split(estimates),
            [float(value) - constant for value in solution.history],
            [_convexity(problem, curve, inference), *solution.notes, *_codings(sources)],
        )


def _predictor(
    problem: Problem,
    sources: list[Source],
    curve: OwnCurve,
    inputs: Inputs,
    values: Array,
    inference: Inference | None = None,
) -> FunctionPredictor:
    _require_separate_rows(curve, values, inputs)
    unknowns, probe = curve.unknowns, invent_rows(sources, inputs, PROBED_ROWS)
    doubt = values, np.zeros((len(values), 0)), np.inf
    if inference:
        centre, slopes = unknowns.to_values(inference.centre)
        doubt = np.where(unknowns.free, centre, values), inference.posterior.root * slopes[:, None], inference.degrees
    probed = curve.raw(values, Inputs(PROBED_ROWS, probe))
    predictor = FunctionPredictor(
        problem.outcome.stated, sources, unknowns, values, *doubt, curve.block_rows, probe, probed
    )
    predictor.curve = curve
    return predictor


def _require_separate_rows(curve: OwnCurve, values: Array, inputs: Inputs) -> None:
    """Rows reach the function in padded blocks, so a result that drew on other rows would be silently wrong."""
    some = np.linspace(0, len(inputs) - 1, 4).astype(np.intp)
    together = curve.raw(values, inputs)[:, some]
    alone = np.hstack([curve.raw(values, inputs[row : row + 1]) for row in some])
    size = np.nan_to_num(np.abs(together), posinf=0).max(axis=1, keepdims=True)
    if not np.isclose(together, alone, rtol=1e-9, atol=1e-12 * size, equal_nan=True).all():
        raise InputError(
            "The function's result for a row depends on other rows, or on their order, so new rows could not be "
            "predicted. Compute any mean, sum or lag of a column beforehand, and pass data only through the formula."
        )


def _require_sound_start(objective: Objective, values: Array, rows: Block, frame: Frame) -> None:
    """If the loss at the start is unusable, find the row that is to blame."""
    curve, family, when = objective.curve, objective.family, "The starting values cannot be used. "
    is_finite = np.isfinite(objective.sums(objective.unknowns.to_x(values), False).nll)
    if is_finite and not any((np.abs(curve.raw(values, b.inputs)) == AT_LIMIT).any() for b in objective.blocks):
        return
    raw = np.hstack([curve.raw(values, block.inputs) for block in rows.split(curve.block_rows)])
    require_legal(family, raw.T, frame, "Change the start, or use nllfit.Positive or Between.", when)
    nll = derivatives(family, raw, rows.terms).nll / rows.observed.weights
    saturated = (np.abs(raw) == AT_LIMIT).any(axis=0) & (nll > AT_LIMIT / 2)
    if (impossible := ~np.isfinite(nll) | saturated).any():
        remedy = " If a chance has rounded to 0 or 1, return nllfit.Linked(logit) instead." if saturated.any() else ""
        raise InputError(f"{when}They make the response in {frame.place(int(impossible.argmax()))} impossible.{remedy}")
    if not is_finite:
        raise InputError(f"{when}The function has no derivative there, as sqrt has none at 0. Move the start.")


def _convexity(problem: Problem, curve: OwnCurve, inference: Inference) -> str:
    first, free = len(problem.family.parameters[0].labels), inference.unknowns.free
    jacobian = curve.jacobian(inference.unknowns.to_values(inference.x)[0], inference.sample.blocks[0].inputs)[1]
    constant_spread = all(
        not (feeds & free).any() or (part.shape[1] == 1 and not (feeds & free & inference.is_location).any())
        for part, feeds in zip(jacobian[first:], inference.feeds[first:], strict=True)
    )
    return convexity_note(
        problem.outcome.stated,
        problem.formula.response,
        is_linear=curve.is_linear,
        constant_spread=constant_spread,
        is_penalised=bool(inference.unknowns.prior_precision.any()),
    )


def _codings(sources: list[Source]) -> list[str]:
    factors = {source.name: enumerate(source.levels) for source in sources if isinstance(source, Factor)}
    return [
        f"The function sees {name} as {listed(f'{code} for {level!r}' for code, level in levels)}."
        for name, levels in factors.items()
    ]
