"""A distribution whose parameters are stated instead of fitted."""

import numpy as np
from numpy.typing import ArrayLike

from nllfit.errors import InputError, listed, unknown
from nllfit.families import get_family
from nllfit.families.base import Family
from nllfit.families.catalogue.categorical import Classes
from nllfit.families.distribution import Distribution, as_numbers


def distribution(family: str | Family, /, **params: ArrayLike) -> Distribution:
    """A distribution with the given parameters, each a number or one for each row.

    >>> distribution("normal", mu=0, sigma=1).quantile(0.975).round(2)
    array([1.96])
    """
    chosen = get_family(family)
    values = {name: as_numbers(value, name) for name, value in params.items()}
    if isinstance(chosen, Classes) and not chosen.levels:
        chosen = chosen.with_levels(list(range(chosen.class_count(values))), ordered=True)
    needed = [*(parameter.name for parameter in chosen.parameters), *chosen.given]
    for name in values.keys() - needed:
        raise unknown(f"{chosen.name} parameter", name, needed)
    if missing := [name for name in needed if name not in values]:
        raise InputError(f"The family {chosen} also needs {listed(missing)}.")

    tails = dict.fromkeys(needed, ()) | {p.name: p.checked_shape(values[p.name]) for p in chosen.parameters}
    for name in chosen.given:
        if ((values[name] < 0) | (values[name] % 1 > 0)).any():
            raise InputError(f"{name} must be whole numbers, 0 or above.")
    lengths = {name: value.shape[: value.ndim - len(tails[name])] for name, value in values.items()}
    try:
        (rows,) = np.broadcast_shapes((1,), *lengths.values())
    except ValueError:
        raise InputError(f"Each parameter needs one value, or one for each row. Their shapes are {lengths}.") from None
    return Distribution(chosen, {name: np.broadcast_to(values[name], (rows, *tails[name])).copy() for name in needed})
