"""`fit`, `blend` and `load`."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from nllfit import storage
from nllfit.combining import blending
from nllfit.errors import FitWarning, InputError
from nllfit.families.base import Family
from nllfit.fits.hold_out import HoldOut
from nllfit.fits.record import Method
from nllfit.fitting import fit_model
from nllfit.forecaster import Forecaster
from nllfit.model import Model
from nllfit.selection.auto import fit_best_family, is_auto
from nllfit.series.record import SeriesRecord


def fit(
    formula: str,
    data: Any,
    family: str | Family = "normal",
    *,
    method: str | Method = "additive",
    weights: str | ArrayLike | None = None,
    group: str | None = None,
    time: str | None = None,
    validation: Any = None,
    seed: int = 0,
) -> Model:
    """Fit a distribution whose parameters depend on the inputs, by minimising the negative log-likelihood.

    Args:
        formula: The response and the first parameter's terms, then other parameters': `"y ~ a + s(b); sigma ~ a"`.
        data: A pandas, polars or Arrow table, a dict of arrays, or the path of a file.
        family: Such as `"gamma"` or `"bernoulli(link=probit)"`. `nllfit families` lists them.
        method: How the parameters are computed from the inputs.
        weights: Frequencies, as a column's name or an array. A weight of 2 is the row twice.
        group: A column. Where the fit holds rows out, those with the same value go together. `.` leaves it out.
        time: A column of dates or numbers. Where the fit holds rows out, they are the latest.
        validation: Other data to judge on, in place of holding rows out.
        seed: For whatever the method draws at random.

    Networks, boosting, and an `"auto"` family or method hold rows out.
    Any other fit refuses `group`, `time` and `validation`.
    """
    hold_out = HoldOut(group, time, validation)
    model = fit_quietly(formula, data, family, method=method, weights=weights, seed=seed, hold_out=hold_out)
    for message in model.warnings:
        warnings.warn(message, FitWarning, stacklevel=2)
    return model


def fit_quietly(
    formula: str, data: Any, family: str | Family, *, method: str | Method, weights: Any, seed: int, hold_out: HoldOut
) -> Model:
    """`fit`, with its warnings only kept in the model."""
    if is_auto(family):
        return fit_best_family(formula, data, method=method, weights=weights, seed=seed, hold_out=hold_out)
    return fit_model(formula, data, family, method=method, weights=weights, seed=seed, hold_out=hold_out)


def blend(models: Sequence[Model] | Mapping[str, Model], data: Any, *, weights: str | ArrayLike | None = None) -> Model:
    """A model that mixes the distributions of others, with the weights that make these rows most likely.

    Args:
        models: Fitted models of one response, in any families and methods. A dict names them for the summary.
        data: Rows that none of them was fitted to.
        weights: The frequencies of those rows.
    """
    listed = list(models.values()) if isinstance(models, Mapping) else models
    if not isinstance(listed, Sequence) or not all(isinstance(model, Model) for model in listed):
        raise InputError("blend takes a list or a dict of fitted models.")
    names = [f"{place}: {model.record.method}, {model.family}" for place, model in enumerate(listed, start=1)]
    names = list(map(str, models)) if isinstance(models, Mapping) else names
    return Model(blending.blend({name: model.record for name, model in zip(names, listed, strict=True)}, data, weights))


def load(path: str | os.PathLike[str], function: Callable[..., Any] | None = None, family: Family | None = None) -> Any:
    """Open a saved `Model` or `Forecaster`.

    The file holds no code, so a `function` or `family` of your own has to be given again.
    """
    record = storage.load_any(path, function, family)
    return Forecaster(record) if isinstance(record, SeriesRecord) else Model(record)
