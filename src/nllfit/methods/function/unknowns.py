"""The named values of a user's function, as one vector that an optimiser can move freely."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from nllfit.errors import InputError, unknown
from nllfit.families.maths import Array
from nllfit.plumbing.schema import stored


@dataclass(frozen=True)
class Between:
    """A starting value that stays between two bounds, by being fitted on a logit scale. This adds no prior."""

    value: ArrayLike
    lower: ArrayLike
    upper: ArrayLike


class Positive(Between):
    """A starting value that stays above 0, by being fitted on a log scale. This adds no prior."""

    def __init__(self, value: ArrayLike) -> None:
        super().__init__(value, 0.0, np.inf)


@dataclass(frozen=True)
class Linked:
    """A parameter that a function returns on its link scale, such as a logit, so that nothing rounds to 0 or 1."""

    raw: Array


@stored("function.unknowns", "shapes lower upper free prior_mean prior_precision")
@dataclass(frozen=True)
class Unknowns:
    """Arrays here have one entry for each number. `values` are in the user's units, and `x` is unbounded."""

    shapes: dict[str, tuple[int, ...]]
    lower: Array
    upper: Array
    free: Array
    prior_mean: Array
    prior_precision: Array

    @staticmethod
    def unconstrained(shapes: dict[str, tuple[int, ...]]) -> "Unknowns":
        """All free, with no bounds or priors."""
        zeros = np.zeros(sum(int(np.prod(shape)) for shape in shapes.values()))
        return Unknowns(shapes, zeros - np.inf, zeros + np.inf, zeros == 0, zeros.copy(), zeros.copy())

    @cached_property
    def labels(self) -> list[str]:
        return [
            f"{name}[{', '.join(map(str, index))}]" if shape else name
            for name, shape in self.shapes.items()
            for index in np.ndindex(shape)
        ]

    @cached_property
    def bounded(self) -> Array:
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    def split(self, values: Array) -> dict[str, Array]:
        named, first = {}, 0
        for name, shape in self.shapes.items():
            size = int(np.prod(shape))
            named[name], first = values[first : first + size].reshape(shape), first + size
        return named

    def places(self, name: object) -> Array:
        """Where a value lies, or one of its entries, such as "slopes[2]"."""
        if isinstance(name, str) and name in self.shapes:
            return self.split(np.arange(len(self.lower)))[name]
        labels = [label.replace(" ", "") for label in self.labels]
        if (label := str(name).replace(" ", "")) not in labels:
            raise unknown("value", name, dict.fromkeys([*self.shapes, *self.labels]))
        return np.array(labels.index(label))

    @cached_property
    def _kinds(self) -> tuple[Array, Array, Array]:
        """Which are bounded below only, above only, and on both sides."""
        below, above = np.isfinite(self.lower), np.isfinite(self.upper)
        return np.flatnonzero(below & ~above), np.flatnonzero(above & ~below), np.flatnonzero(below & above)

    def to_x(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            rise, fall = (np.log(gap).clip(-700) for gap in (values - self.lower, self.upper - values))
            stretched = np.nan_to_num(rise, posinf=0) - np.nan_to_num(fall, posinf=0)
        return np.where(self.bounded, stretched, values)

    def to_values(self, x: Array) -> tuple[Array, Array]:
        """The values, and their derivatives in x."""
        (below, above, both), values, slopes = self._kinds, x.copy(), np.ones(len(x))
        slopes[below], slopes[above] = np.exp(x[below]), np.exp(-x[above])
        values[below], values[above] = self.lower[below] + slopes[below], self.upper[above] - slopes[above]
        part = (self.upper[both] - self.lower[both]) * special.expit(x[both])
        values[both], slopes[both] = self.lower[both] + part, part * special.expit(-x[both])
        return values, slopes


def read_start(start: Any, free: Any, priors: Any) -> tuple[Unknowns, Array]:
    """What a Function's arguments say, after checking them, and the starting values."""
    if not isinstance(start, Mapping) or not start or not all(isinstance(name, str) for name in start):
        raise InputError("start is a dict of named values, such as {'top': 1.0, 'sigma': nllfit.Positive(0.5)}.")
    parts = [_with_bounds(name, value) for name, value in start.items()]
    unknowns = Unknowns.unconstrained({name: part.shape[1:] for name, part in zip(start, parts, strict=True)})
    values, unknowns.lower[:], unknowns.upper[:] = np.hstack([part.reshape(3, -1) for part in parts])
    if not (inside := (values > unknowns.lower) & (values < unknowns.upper)).all():
        j = inside.argmin()
        raise InputError(
            f"{unknowns.labels[j]} starts at {values[j]:g}, but it must lie strictly between "
            f"{unknowns.lower[j]:g} and {unknowns.upper[j]:g}."
        )
    if free is not None:
        unknowns.free[:] = False
        for name in [free] if isinstance(free, str) else free:
            unknowns.free[unknowns.places(name)] = True
    if not isinstance(priors, Mapping | None):
        raise InputError("priors is a dict of (mean, sd) by name, such as {'top': (5, 2)}.")
    for name, prior in (priors or {}).items():
        at = unknowns.places(name)
        try:
            mean, sd = (np.broadcast_to(np.asarray(part, float), at.shape) for part in prior)
        except (TypeError, ValueError):
            mean = sd = np.array(np.nan)
        if not (np.isfinite(mean) & (sd > 1e-150) & (sd < 1e150)).all():
            raise InputError(f"The prior of {name} is a pair (mean, sd) with sd above 0, not {prior!r}.")
        unknowns.prior_mean[at], unknowns.prior_precision[at] = mean, unknowns.free[at] / sd**2
    return unknowns, values


def _with_bounds(name: str, value: Any) -> Array:
    given = (value.value, value.lower, value.upper) if isinstance(value, Between) else (value, -np.inf, np.inf)
    try:
        return np.array(np.broadcast_arrays(*(np.asarray(part, float) for part in given)))
    except (TypeError, ValueError):
        raise InputError(
            f"The start of {name} is a number, an array, Positive(...) or Between(...), not {value!r}. "
            "For several positive numbers, write Positive([1, 2])."
        ) from None
