"""The steps of a Gaussian process fit, from a problem to its record."""

from collections.abc import Iterator

import numpy as np

from nllfit.errors import InputError, listed, unknown
from nllfit.families.base import Family
from nllfit.families.normal import Normal
from nllfit.families.observed import Observed
from nllfit.formula.design import side_variables
from nllfit.formula.parser import Side
from nllfit.methods.base import Estimates, Fit
from nllfit.methods.gp import exact
from nllfit.methods.gp.covariance import Covariance
from nllfit.methods.gp.inputs import learn_inputs
from nllfit.methods.gp.kernels import Kernel
from nllfit.methods.gp.predictor import ProcessPredictor
from nllfit.methods.gp.search import Data
from nllfit.methods.problem import Problem
from nllfit.parallel import one_blas_thread


def fit_processes(problem: Problem, kernel: Kernel, inducing: int | None) -> Fit:
    sides = [problem.sides.get(parameter.name, Side()) for parameter in problem.family.parameters]
    frames = problem.read([variable for side in sides for variable in side_variables(side, problem.source.first)])
    family, covariances = problem.family, [Covariance(kernel, learn_inputs(side, frames)) for side in sides]
    problem.warnings += _check_inputs(kernel, covariances)
    read = [[*map(np.concatenate, zip(*map(c.inputs.read, frames), strict=True))] for c in covariances]
    observed = Observed.joined([problem.outcome.observe(frame) for frame in frames])
    data = Data([x for x, _ in read], [offset for _, offset in read], observed)

    is_plain = problem.outcome.stated == Normal() and not (observed.censored or observed.truncated or covariances[1])
    if is_plain and len(data) <= (inducing or exact.MOST_ROWS):
        solution = exact.fit_exactly(covariances, data, problem.seed)
    else:
        from nllfit.methods.gp.inducing import fit_on_points  # Only this path needs JAX.

        with one_blas_thread():
            solution = fit_on_points(family, covariances, data, inducing, problem.seed)

    for a, sign in solution.runaways.items():
        problem.warnings.append(_runaway(family, solution.predictor, a, sign))
    parameters, terms, values = (
        zip(*rows, strict=True) if (rows := [*_hyperparameters(family, solution.predictor)]) else [()] * 3
    )
    return Fit(
        solution.predictor,
        "boundary" if solution.runaways else "converged",
        loglik=float(solution.loglik),
        edf=float(solution.edf),
        log_evidence=float(solution.log_evidence),
        tables={"hyperparameters": Estimates(list(parameters), list(terms), {"estimate": np.array(values)})},
        values={name if term == "constant" else f"{name}.{term}": float(value) for name, term, value in rows},
        history=[float(value) for value in solution.history],
        notes=[solution.note] * bool(solution.note),
    )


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
            intercepts = predictor.coefficients[[at.start for at in predictor.layout.places[raws]]]
            if len(process.covariance) or process.inputs.design.offsets:
                yield from (
                    (label, "Intercept", value) for label, value in zip(parameter.labels, intercepts, strict=True)
                )
            else:
                values = parameter.link.inverse(intercepts)
                yield from (
                    (label, "constant", value) for label, value in zip(parameter.value_labels, values, strict=True)
                )
        for h, value in zip(process.covariance.hyperparameters, np.exp(process.logs), strict=True):
            has_units = h.role in ("lengthscale", "period") and not process.inputs.is_factor(h.column)
            yield parameter.name, h.name, value * process.inputs.spreads[h.column] if has_units else value


def _runaway(family: Family, predictor: ProcessPredictor, a: int, sign: float) -> str:
    parameter = family.parameters[predictor.parameters[a]]
    limit = parameter.link.range.upper if sign > 0 else parameter.link.range.lower
    cause = (
        "The process passes through every row: the data have no noise, or rows are repeated exactly."
        if parameter.name == "sigma" and sign < 0
        else "A simpler family may do as well."
        if predictor.parameters[a]
        else "The response may never vary."
    )
    return f"{family.labels[a]} heads for {limit:g}, and is held close to that boundary. {cause}"
