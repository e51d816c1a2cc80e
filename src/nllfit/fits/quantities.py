"""What `of` names: a number for each row, as a function of that row's distribution."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nllfit.errors import InputError, unknown
from nllfit.families.base import Family, Params
from nllfit.families.distribution import Distribution
from nllfit.fits.bands import Quantity
from nllfit.plumbing.arrays import Floats

Of: TypeAlias = str | float | Callable[[Distribution], ArrayLike]
"""The "mean", the "median", a parameter, a quantile's level, or a function such as `lambda d: d.sf(100)`."""


def check_level(level: float) -> None:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise InputError(f"The level is a probability such as 0.9, not {level!r}.")


def of_distribution(of: Of, family: Family) -> Callable[[Distribution], Floats]:
    """The function that gives that number for each row of a distribution of this family."""
    if callable(of):
        return partial(_own, of)
    if of == "mean":
        return lambda distribution: distribution.mean()
    if of == "median" or isinstance(of, float):
        if family.support.discrete:
            raise InputError(
                f"The quantiles of a {family.name} move in steps, so they have no interval. Try of='mean'."
            )
        check_level(level := 0.5 if isinstance(of, str) else of)
        return lambda distribution: distribution.quantile(level)
    places = {label: (p, j) for p in family.parameters for j, label in enumerate(p.value_labels)}
    if not isinstance(of, str) or of not in places:
        raise unknown("quantity", of, ["mean", "median", *places])
    parameter, column = places[of]
    return lambda distribution: distribution.params[parameter.name][(..., column) if parameter.columns else ...]


def is_parameter(of: Of) -> bool:
    return isinstance(of, str) and of not in ("mean", "median")


def of_parameters(of: Of, family: Family, given: Params, at: Callable[[Family, Params], Distribution]) -> Quantity:
    """The same, from the family's parameters, of which `at` makes a distribution."""
    function = of_distribution(of, family)
    return lambda params: function(at(family, params | given))


def name_of(of: Of) -> str:
    """For a label."""
    if callable(of):
        name = getattr(of, "__name__", "<lambda>")
        return "quantity" if name == "<lambda>" else name
    return of if isinstance(of, str) else f"{100 * of:g}% quantile"


def _own(function: Callable[[Distribution], ArrayLike], distribution: Distribution) -> Floats:
    result = np.asarray(function(distribution))
    if result.dtype.kind not in "biuf" or result.shape != (len(distribution),):
        raise InputError(
            f"The function in `of` must give one number for each row, as lambda d: d.sf(100) does. For "
            f"{len(distribution):,} rows it gave {result.dtype} values of shape {result.shape}."
        )
    return result.astype(float, copy=False)
