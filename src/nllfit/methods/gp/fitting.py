"""The steps of a Gaussian process fit, from a problem to its record."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from nllfit.errors import InputError, listed, unknown
from nllfit.families.base import Family
from nllfit.families.distribution import Distribution
from nllfit.fits.problem import Problem
from nllfit.fits.record import Estimates, Fit
from nllfit.formula.design import side_variables
from nllfit.formula.parser import Side
from nllfit.methods.gp import exact
from nllfit.methods.gp.covariance import Covariance
from nllfit.methods.gp.inputs import learn_inputs
from nllfit.methods.gp.kernels import Kernel
from nllfit.methods.gp.predictor import ProcessPredictor
from nllfit.methods.gp.search import Data, Inferred
from nllfit.plumbing.parallel import one_blas_thread
from nllfit.scores.likelihood import nll


def fit_processes(problem: Problem, kernel: Kernel, inducing: int | None) -> Fit:
    sides = [problem.sides.get(parameter.name, Side()) for parameter in problem.family.parameters]
    sides[0] = replace(sides[0], intercept=sides[0].intercept and problem.family.has_intercept)
    frames = problem.read([variable for side in sides for variable in side_variables(side, problem.header)])
    family, covariances = problem.family, [Covariance(kernel, learn_inputs(side, frames)) for side in sides]
    problem.warnings += _check_inputs(kernel, covariances)
    read, observed = [c.inputs.read(frames.only) for c in covariances], problem.outcome.observe(frames.only)
    data = Data([x for x, _ in read], [offset for _, offset in read], observed)

    solution = _solve(problem, covariances, data, inducing)
    # A row that agrees with its copy to the last digit is proof of no noise, unless it is only a copy.
    if solution.runaways and (once := _without_repeats(data)) and solution.edf > 0.8 * len(once) > 2:
        solution = _solve(problem, covariances, once, inducing)
        problem.warnings.append(
            "Rows that repeat exactly, or have weights, took the noise to 0. Each was counted once instead, "
            f"which leaves {len(once):,}. If a row is an average, write {problem.formula.response.name} | mean_of(n)."
        )
    problem.warnings += [_runaway(family, solution.predictor, a, sign) for a, sign in solution.runaways.items()]
    rows = list(_hyperparameters(family, solution.predictor))
    table = Estimates([row[0] for row in rows], [row[1] for row in rows], {"estimate": np.array([r[2] for r in rows])})
    return Fit(
        solution.predictor,
        "boundary" if solution.runaways else "converged",
        loglik=_loglik(family, solution.predictor, data),
        edf=float(solution.edf),
        log_evidence=float(solution.log_evidence),
        tables={"hyperparameters": table},
        values={name if term == "constant" else f"{name}.{term}": np.array(value) for name, term, value in rows},
        history=[float(value) for value in solution.history],
        notes=[solution.note],
    )


def _solve(problem: Problem, covariances: list[Covariance], data: Data, inducing: int | None) -> Inferred:
    observed = data.observed
    is_plain = problem.family.is_gaussian and not (observed.censored or observed.truncated or covariances[1])
    if is_plain and len(data) <= (inducing or exact.MOST_ROWS):
        # On a small matrix more threads gain nothing, and on a busy machine their waiting costs tenfold.
        with one_blas_thread() if len(data) < 700 else nullcontext():
            return exact.fit_exactly(covariances, data, problem.seed)
    from nllfit.methods.gp.inducing import InducingFit  # Only this path needs JAX.

    with one_blas_thread():
        return InducingFit(problem.family, covariances, data, inducing, problem.seed).solve()


def _without_repeats(data: Data) -> Data | None:
    """Each different row once, or None if that is what the data are."""
    seen = data.observed
    table = np.column_stack([*data.inputs, *data.offsets, seen.y, *seen.given.values()])
    once = data[np.sort(np.unique(table, axis=0, return_index=True)[1])]
    np.minimum(once.observed.weights, 1, out=once.observed.weights)
    return once if len(once) < len(data) or seen.weights.max() > 1 else None


def _loglik(family: Family, predictor: ProcessPredictor, data: Data) -> float:
    """At the centre of what is known of each row's parameters."""
    params = family.linked(predictor.centre(data.inputs, data.offsets)) | data.observed.given
    return -float(data.observed.weights @ nll(Distribution(family, params), data.observed))


def _check_inputs(kernel: Kernel, covariances: list[Covariance]) -> list[str]:
    """Refuse a kernel that does not match the formulas, and warn of constant inputs."""
    basics, everything = [basic for term in kernel.terms for basic in term], [c.inputs for c in covariances]
    for wanted in (name for basic in basics for name in basic.inputs):
        if not any(inputs.matching(wanted) for inputs in everything):
            names = dict.fromkeys(name for inputs in everything for name in inputs.names)
            raise InputError(f"{unknown('input', wanted, names)} A kernel can only name what a formula has.")
    for covariance in covariances:
        used = {name for basic in basics for name in covariance.inputs_of(basic)}
        if unused := [name for name in covariance.inputs.varying if name not in used]:
            raise InputError(
                f"No part of the kernel {kernel} uses {listed(map(repr, unused))}. "
                f"Add one that does, such as matern52({unused[0]!r}), or change the formula."
            )
    constant = dict.fromkeys(name for inputs in everything for name in inputs.names if name not in inputs.varying)
    return [f"These inputs are constant, and were left out: {listed(map(repr, constant))}."] * bool(constant)


def _hyperparameters(family: Family, predictor: ProcessPredictor) -> Iterator[tuple[str, str, float]]:
    """In the user's units. A constant parameter is on its natural scale, and the rest on the link scale."""
    for (parameter, raws), process in zip(family.layout(), predictor.processes, strict=True):
        if process.inputs.intercept:
            values = predictor.coefficients[[at.start for at in predictor.layout.places[raws]]]
            labels, term = parameter.labels, "Intercept"
            if not (process.covariance or process.inputs.design.offsets):
                labels, term, values = parameter.value_labels, "constant", parameter.link.inverse(values)
            yield from ((label, term, value) for label, value in zip(labels, values, strict=True))
        for h, value in zip(process.covariance.hyperparameters, np.exp(process.logs), strict=True):
            has_units = h.role in ("lengthscale", "period") and not process.inputs.is_factor(h.column)
            yield parameter.name, h.name, value * process.inputs.spreads[h.column] if has_units else value


def _runaway(family: Family, predictor: ProcessPredictor, a: int, sign: float) -> str:
    label, index = family.labels[a], predictor.parameters[a]
    if index == 0:
        return f"{label} has no finite optimum: the inputs separate the outcomes, or the response never varies."
    limits = family.parameters[index].link.range
    cause = (
        "The function passes through the rows, as if they had no noise."
        if label == "sigma" and sign < 0
        else "A simpler family may do as well."
    )
    return f"{label} heads for {limits.upper if sign > 0 else limits.lower:g}, and is held near that boundary. {cause}"
