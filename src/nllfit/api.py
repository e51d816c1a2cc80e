"""`fit` and `load`."""

import os
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

from numpy.typing import ArrayLike

from nllfit import storage
from nllfit.errors import FitWarning, InputError
from nllfit.families import get_family
from nllfit.families.base import Family
from nllfit.formula.parser import parse_formula
from nllfit.methods import get_method
from nllfit.methods.base import Method, Record
from nllfit.methods.problem import Problem
from nllfit.model import Model
from nllfit.progress import progress_bar


def fit(
    formula: str,
    data: Any,
    family: str | Family = "normal",
    *,
    method: str | Method = "additive",
    weights: str | ArrayLike | None = None,
    seed: int = 0,
) -> Model:
    """Fit a distribution whose parameters depend on the inputs, by minimising the negative log-likelihood.

    Args:
        formula: The response and the first parameter's terms, then other parameters': `"y ~ a + s(b); sigma ~ a"`.
        data: A pandas, polars or Arrow table, a dict of arrays, or the path of a file.
        family: Such as `"gamma"` or `"bernoulli(link=probit)"`. `nllfit families` lists them.
        method: How the parameters are computed from the inputs.
        weights: Frequencies, as a column's name or an array. A weight of 2 is the row twice.
        seed: For whatever the method draws at random.
    """
    model = fit_quietly(formula, data, family, method=method, weights=weights, seed=seed)
    for message in model.warnings:
        warnings.warn(message, FitWarning, stacklevel=2)
    return model


def fit_quietly(
    formula: str,
    data: Any,
    family: str | Family,
    *,
    method: str | Method,
    weights: Any,
    seed: int,
    group: str | None = None,
) -> Model:
    """`fit`, with its warnings only kept in the model. `.` leaves out the `group` that folds are split by."""
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed is a whole number, 0 or above, not {seed!r}.")
    if isinstance(family, str) and family.strip() == "auto":
        from nllfit.selection.auto import fit_best_family

        return fit_best_family(formula, data, method=method, weights=weights, seed=seed)
    chosen, parsed = get_method(method), parse_formula(formula)
    with progress_bar("Fitting"):
        problem = Problem(parsed, data, get_family(family), weights, seed, [*chosen.columns, *filter(None, [group])])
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


def load(
    path: str | os.PathLike[str], function: Callable[..., Any] | None = None, family: Family | None = None
) -> Model:
    """Open a saved model. The file holds no code, so a `function` or `family` of your own has to be given again."""
    return Model(storage.load(path, function, family))
