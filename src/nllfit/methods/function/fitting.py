"""The steps of a function's fit, from a problem to its record."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nllfit.engine.robust import Sampling
from nllfit.engine.rows import Rows
from nllfit.errors import ConvergenceError, InputError, listed
from nllfit.families.likelihood import BLOCK_ROWS, FEW_ROWS, UNEASED, derivatives
from nllfit.fits.problem import Problem
from nllfit.fits.record import Basis, Fit
from nllfit.formula.frame import Frame
from nllfit.formula.terms import Factor
from nllfit.methods.common.convexity import convexity_note
from nllfit.methods.common.standard_errors import StandardErrors
from nllfit.methods.function.blocks import CurveBlock
from nllfit.methods.function.curve import AT_LIMIT, OwnCurve
from nllfit.methods.function.inference import Findings, examine
from nllfit.methods.function.inputs import Inputs, Source, invent_rows, learn_source, named_variables, read_inputs
from nllfit.methods.function.objective import CurveObjective
from nllfit.methods.function.predictor import PROBED_ROWS, FunctionPredictor, require_legal
from nllfit.methods.function.solver import Search, solve
from nllfit.methods.function.unknowns import Unknowns
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.parallel import map_threads, one_blas_thread

_FEW_VALUES = 32
"""With more, a large block's Jacobian would outgrow the cache."""


def fit_function(
    problem: Problem,
    function: Callable[..., Mapping[str, Any]],
    unknowns: Unknowns,
    values: Floats,
    search: Search,
    errors: StandardErrors,
) -> Fit:
    variables = named_variables(problem.sides.values(), problem.header)
    frames = problem.read([*variables, *errors.variables])
    frame, sources = frames.only, [learn_source(variable, frames) for variable in variables]
    family, inputs, clusters = problem.family, read_inputs(sources, frame), errors.clusters(frames)
    is_bulky = len(inputs) > 3 * FEW_ROWS and len(values) <= _FEW_VALUES and search.optimizer not in ("adam", "sgd")
    curve = OwnCurve(function, family, unknowns, inputs.columns, BLOCK_ROWS if is_bulky else FEW_ROWS)
    counts = {source.name: len(source.levels) for source in sources if isinstance(source, Factor)}
    if counts and curve.indexes_past_an_end(values, {name: np.array([count - 1]) for name, count in counts.items()}):
        sizes = listed(f"{name} has {count}" for name, count in counts.items())
        raise InputError(f"The function indexes past the end of a vector. It needs an entry for each level: {sizes}.")
    observed, codes = problem.outcome.observe(frame), clusters.codes(frame) if clusters else None
    whole = CurveBlock(family, [], observed, codes, curve=curve, unknowns=unknowns, inputs=inputs)

    with np.errstate(all="ignore"), one_blas_thread():
        objective, start = CurveObjective.of(whole, problem.seed), unknowns.to_x(values)
        first = objective.sample.glimpse
        assert isinstance(first, CurveBlock)
        first_calls: list[Callable[[], object]] = [
            lambda: _require_separate_rows(curve, np.where(values == 0, 0.1, values), first.inputs),
            lambda: derivatives(family, np.ones((len(family.labels), len(first))), first.terms),
        ]
        map_threads(lambda call: call(), first_calls)  # The function and the family compile side by side.
        _require_sound_start(objective.sample if unknowns.free.any() else objective.rows, start, whole, frame)
        constant = objective.rows.log_constant()
        if not unknowns.free.any():
            nll = float(objective.rows.eased(UNEASED).sums(start, False).nll) - constant
            predictor = _predictor(problem, sources, curve, first.inputs, values)
            return Fit(
                predictor, "evaluated", -nll, 0.0, values=unknowns.split(values), history=[nll], basis=Basis(True)
            )

        search = search._replace(restarts=search.restarts or family.restarts)
        try:
            found = solve(objective, start, search, problem.seed)
        except ConvergenceError:
            _require_sound_start(objective.rows, start, whole, frame)  # The fault may lie outside the sample.
            raise
        sampling = Sampling(problem.total_weight, len(clusters.levels) if clusters else None)
        findings = examine(objective, found, start, sampling if errors.is_robust else None)
        problem.warnings += findings.warnings(search)
        estimates = np.where(unknowns.free, unknowns.to_values(findings.inference.estimates)[0], values)
        estimate = findings.solution.estimate
        nll = estimate.nll if found.result else estimate.sums.nll - estimate.sums.barrier
        convexity = _convexity(problem, curve, first.inputs, estimates, findings)
        return Fit(
            _predictor(problem, sources, curve, first.inputs, estimates, findings),
            findings.status,
            constant - nll,
            float(findings.inference.edf.sum()),
            findings.log_evidence(constant),
            {"coefficients": findings.coefficients()},
            unknowns.split(estimates),
            [float(value) - constant for value in found.history],
            [*filter(None, [convexity]), *found.notes, *_codings(sources), *errors.notes],
            basis=Basis(True, errors.is_robust),
        )


def _predictor(
    problem: Problem,
    sources: list[Source],
    curve: OwnCurve,
    inputs: Inputs,
    values: Floats,
    findings: Findings | None = None,
) -> FunctionPredictor:
    _require_separate_rows(curve, values, inputs)
    unknowns, probe = curve.unknowns, invent_rows(sources, inputs, PROBED_ROWS)
    centre, root, degrees = values, np.zeros((len(values), 0)), np.inf
    if findings:
        centre, slopes = unknowns.to_values(findings.inference.centre)
        centre, root = np.where(unknowns.free, centre, values), findings.inference.covariance.root * slopes[:, None]
        degrees = findings.degrees
    probed = curve.raw(values, Inputs(PROBED_ROWS, probe))
    is_at_boundary = findings is not None and findings.status == "boundary"
    predictor = FunctionPredictor(
        problem.outcome.stated,
        sources,
        unknowns,
        values,
        centre,
        root,
        degrees,
        curve.block_rows,
        probe,
        probed,
        is_at_boundary,
    )
    predictor.curve = curve
    return predictor


def _require_separate_rows(curve: OwnCurve, values: Floats, inputs: Inputs) -> None:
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


def _require_sound_start(rows: Rows, start: Floats, whole: CurveBlock, frame: Frame) -> None:
    """If the loss of these rows at the start is unusable, find the row that is to blame."""
    family, when, layout = whole.family, "The starting values cannot be used. ", rows.layout
    is_finite = np.isfinite(rows.sums(start, False).nll)
    if is_finite and not any((np.abs(b.linear_predictors(layout, start)) == AT_LIMIT).any() for b in rows.held):
        return
    eta = np.hstack([block.linear_predictors(layout, start) for block in whole.split()])
    require_legal(family, eta.T, frame, "Change the start, or use nllfit.Positive or Between.", when)
    nll = derivatives(family, eta, whole.terms).nll / whole.observed.weights
    saturated = (np.abs(eta) == AT_LIMIT).any(axis=0) & (nll > AT_LIMIT / 2)
    if (impossible := ~np.isfinite(nll) | saturated).any():
        remedy = " If a chance has rounded to 0 or 1, return nllfit.Linked(logit) instead." if saturated.any() else ""
        raise InputError(f"{when}They make the response in {frame.place(int(impossible.argmax()))} impossible.{remedy}")
    if not is_finite:
        raise InputError(f"{when}The function has no derivative there, as sqrt has none at 0. Move the start.")


def _convexity(problem: Problem, curve: OwnCurve, inputs: Inputs, values: Floats, findings: Findings) -> str:
    first, free = len(problem.family.parameters[0].labels), findings.unknowns.free
    jacobian = curve.jacobian(values, inputs)[1]
    constant_spread = all(
        not (feeds & free).any() or (part.shape[1] == 1 and not (feeds & free & findings.is_location).any())
        for part, feeds in zip(jacobian[first:], findings.feeds[first:], strict=True)
    )
    return convexity_note(
        problem.outcome.stated,
        problem.formula.response,
        is_linear=curve.is_linear,
        constant_spread=constant_spread,
        is_penalised=bool(findings.unknowns.prior_precision.any()),
    )


def _codings(sources: list[Source]) -> list[str]:
    factors = {source.name: enumerate(source.levels) for source in sources if isinstance(source, Factor)}
    return [
        f"The function sees {name} as {listed(f'{code} for {level!r}' for code, level in levels)}."
        for name, levels in factors.items()
    ]
