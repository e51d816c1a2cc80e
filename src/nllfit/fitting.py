"""From a formula, data, a family and a method to a model."""

from typing import Any

from nllfit.families import get_family
from nllfit.families.base import Family
from nllfit.fits.problem import Problem
from nllfit.fits.record import Method, Record
from nllfit.formula.parser import parse_formula
from nllfit.methods import get_method
from nllfit.model import Model
from nllfit.plumbing.checking import require_whole
from nllfit.plumbing.progress import progress_bar


def fit_model(
    formula: str, data: Any, family: str | Family, *, method: str | Method, weights: Any, seed: int, group: str | None
) -> Model:
    """Warnings are only kept in the model. `.` leaves out the `group` that folds are split by."""
    require_whole("The seed", seed, 0)
    chosen, parsed = get_method(method), parse_formula(formula)
    with progress_bar("Fitting"):
        reserved = [*chosen.columns, *filter(None, [group])]
        in_memory_for = None if chosen.works_in_blocks else f"The {chosen.name} method, unlike additive and network,"
        problem = Problem(parsed, data, get_family(family), weights, seed, reserved, in_memory_for)
        found = chosen.fit(problem)
    return Model(
        Record(
            parsed.text,
            parsed.response,
            problem.outcome.stated,
            repr(chosen),
            weights if isinstance(weights, str) else None,
            problem.n_rows,
            problem.total_weight,
            problem.fingerprint,
            problem.warnings,
            found,
        )
    )
