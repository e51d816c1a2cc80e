"""Which families can describe a response."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from nllfit.errors import InputError
from nllfit.families.distribution import Floats
from nllfit.formula.frame import infer_variable
from nllfit.formula.parser import Formula
from nllfit.selection.candidates import Trial
from nllfit.selection.measures import observe

COUNTS = ("poisson", "negative_binomial")
EXTRA_ZEROS = ("zero_inflated(poisson)", "zero_inflated(negative_binomial)", "hurdle(negative_binomial)")
AMOUNTS_WITH_ZEROS = ("tweedie", "hurdle(gamma)", "hurdle(lognormal)")
POSITIVE = ("gamma", "lognormal", "weibull", "inverse_gaussian")
REAL = ("normal", "laplace", "student_t", "sinh_arcsinh")

LEAST_MEASUREMENT = 10
"""Whole numbers that are never below this may be counts, or measurements that were rounded."""
FEWEST_FOR_SIGN = 20
"""With fewer rows, that none is negative says little."""


def suitable_families(formula: Formula, trial: Trial) -> list[str]:
    """The first group in which some family takes every value of the response and has every parameter that is named."""
    refusals = []
    for group in _groups(formula, trial):
        suitable = []
        for family in group:
            try:
                observe(formula, family, trial)
                suitable.append(family)
            except InputError as error:
                refusals.append(error)
        if suitable:
            return suitable
    raise InputError(f"No family suits this response and formula. {refusals[-1]}")


def _groups(formula: Formula, trial: Trial) -> Iterator[tuple[str, ...]]:
    """From the narrowest support to the widest."""
    response = formula.response
    if "trials" in response.parts:
        yield "binomial", "beta_binomial"
        return
    yield ("bernoulli",)
    if "y" in response.parts and (variable := infer_variable(response.parts["y"], trial.table)).kind == "labels":
        yield ("ordinal", "categorical") if trial.table.labels(str(variable)).ordered else ("categorical",)
        return
    y = _response(formula, trial)
    has_zeros = (y == 0).any()
    if not response.parts.keys() & {"event", "between_lower"}:  # Times are often whole days, but they are not counts.
        is_rounded = len(response.parts) == 1 and (y >= LEAST_MEASUREMENT).all() and not (y % 1).any()
        yield COUNTS + EXTRA_ZEROS * int(has_zeros) + (POSITIVE + REAL) * int(is_rounded)
    if (y == 0).sum() > 1 and not response.is_censored:  # A single 0 is no sign of a point mass.
        yield AMOUNTS_WITH_ZEROS
    yield ("beta", *POSITIVE, *REAL)


def _response(formula: Formula, trial: Trial) -> Floats:
    return observe(replace(formula, rights={}), "normal", trial)[1].y


def suits(formula: Formula, family: str, trial: Trial) -> bool:
    with suppress(InputError):
        return bool(observe(formula, family, trial))
    return False


def is_never_negative(formula: Formula, trial: Trial) -> bool:
    if formula.response.is_transformed:
        return False
    y = _response(formula, trial)
    return len(y) >= FEWEST_FOR_SIGN and bool((y >= 0).all())
