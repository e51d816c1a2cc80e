"""From a formula, data, a family and a method to a model."""

from collections.abc import Sequence
from typing import Any

from nllfit.combining.auto import Auto
from nllfit.errors import InputError
from nllfit.families import get_family
from nllfit.families.base import Family
from nllfit.fits.advice import negative_mass_warning
from nllfit.fits.hold_out import HoldOut
from nllfit.fits.problem import Problem
from nllfit.fits.record import Method, Record
from nllfit.formula.parser import parse_formula
from nllfit.methods import METHODS, get_method
from nllfit.model import Model
from nllfit.plumbing.checking import require_whole
from nllfit.plumbing.progress import progress_bar


def any_method(method: str | Method) -> Method:
    """One of the methods, or "auto", which stands above them."""
    return get_method(method, METHODS | {Auto.name: Auto})


def fit_model(
    formula: str,
    data: Any,
    family: str | Family,
    *,
    method: str | Method,
    weights: Any,
    seed: int,
    hold_out: HoldOut,
    reserved: Sequence[str] = (),
) -> Model:
    """Warnings are only kept in the model. `.` leaves out the `reserved` columns, and a hold-out's group."""
    require_whole("The seed", seed, 0)
    chosen, parsed = any_method(method), parse_formula(formula)
    if hold_out.given and not chosen.holds_rows_out:
        raise InputError(_nothing_held_out(chosen, hold_out))
    with progress_bar("Fitting"):
        in_memory_for = None if chosen.works_in_blocks else f"The {chosen.name} method, unlike additive and network,"
        reserved = [*chosen.columns, *reserved]
        problem = Problem(parsed, data, get_family(family), weights, seed, reserved, in_memory_for, hold_out)
        found = chosen.fit(problem)
        advice = negative_mass_warning(problem, found.predictor)
        record = Record(
            formula=parsed.text,
            response=parsed.response,
            family=problem.outcome.stated,
            method=repr(chosen),
            weights=weights if isinstance(weights, str) else None,
            n_rows=problem.n_rows,
            total_weight=problem.total_weight,
            fingerprint=problem.fingerprint,
            warnings=[*problem.warnings, advice] if advice else problem.warnings,
            fit=found,
            familiar=problem.familiar(found.predictor.variables),
            sketch=problem.sketch(found.predictor.variables),
        )
    return Model(record)


def _nothing_held_out(method: Method, hold_out: HoldOut) -> str:
    column = hold_out.group or "g"
    return (
        f"The method {method!r} holds no rows out, so {hold_out.given[0]} would do nothing. For dependent rows, add "
        f"(1 | {column}) to the formula of an additive model, or use method='additive(cluster={column})'. "
        "To judge a model on other rows, use score or cross_validate."
    )
