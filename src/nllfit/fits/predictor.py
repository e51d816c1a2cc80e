"""The part of a fit that turns new rows into distributions."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from nllfit.errors import InputError
from nllfit.families.base import Family, Params
from nllfit.families.distribution import Distribution
from nllfit.families.distribution.averaging import average
from nllfit.families.maths import Array
from nllfit.families.maths.special import t_quantile
from nllfit.families.numerics import natural
from nllfit.formula.frame import Frame, Variable

Quantity: TypeAlias = Callable[[Params], Array]
"""A number for each row, such as the mean, as a function of the parameters."""


class Doubt(NamedTuple):
    """What is known of the raw values in some rows."""

    centre: Array
    """(rows, k), or an ensemble's (rows, members, k)."""
    covariance: Array
    """(rows, k, k), or None where the values are taken as known."""
    degrees: Array = np.inf
    """Degrees of freedom for the location's standard error."""
    between: Array = None
    """(rows, k): the further variance that comes from being in a new group."""
    is_conjugate: bool = False
    """Whether the location has no prior, and each spread is one number."""

    @staticmethod
    def joined(parts: Sequence["Doubt"]) -> "Doubt":
        """As far as `Predictor.distribution` reads them. What only some parts have is 0 in the others."""

        def join(arrays: list[Array]) -> Array:
            if (like := next((array for array in arrays if array is not None), None)) is None:
                return None
            blanks = (np.broadcast_to(0.0, (len(part.centre), *like.shape[1:])) for part in parts)
            return np.concatenate([blank if a is None else a for a, blank in zip(arrays, blanks, strict=True)])

        names = ("centre", "covariance", "between")
        return parts[0]._replace(**{name: join([getattr(part, name) for part in parts]) for name in names})


class Predictor:
    """A subclass is a dataclass of plain values and arrays, so that it can be saved.

    Its results have a row for each row of the frame's table, with NaN in those that the frame left out. So has `given`.
    """

    @property
    def variables(self) -> list[Variable]:
        raise NotImplementedError

    def with_function(self, function: Callable[..., Any] | None) -> "Predictor":
        """The predictor after loading, given the user's code, which no file holds."""
        return self

    def covariance(self, family: Family, names: list[tuple[str, str]]) -> Array:
        """Among some coefficients, each named by its parameter and term."""
        raise AttributeError("Only an additive model has a covariance of its coefficients.")

    def locate(self, family: Family, frame: Frame, uncertainty: bool) -> Doubt:
        """The part of a prediction that reads the inputs. It is done block by block, wherever they lie."""
        raise NotImplementedError

    def distribution(self, family: Family, located: Doubt, given: Params) -> Distribution:
        raise NotImplementedError

    def predict(self, family: Family, frame: Frame, given: Params, uncertainty: bool) -> Distribution:
        return self.distribution(family, self.locate(family, frame, uncertainty), given)

    def bounds(self, family: Family, frame: Frame, quantity: Quantity, level: float) -> tuple[Array, Array]:
        """A central interval for a quantity."""
        raise NotImplementedError


class NormalPredictor(Predictor):
    """For a method whose doubt about each row's raw values is a normal distribution."""

    always_averages: ClassVar[bool] = False

    def raw(self, frame: Frame) -> tuple[Array, Array | None]:
        """The raw values at the estimates, (rows, k), and any `Doubt.between`, which even a plain prediction has."""
        raise NotImplementedError

    def doubt(self, frame: Frame) -> Doubt:
        raise NotImplementedError

    def locate(self, family: Family, frame: Frame, uncertainty: bool) -> Doubt:
        if uncertainty or self.always_averages:
            doubt = self.doubt(frame)
        else:
            raw, between = self.raw(frame)
            doubt = Doubt(raw, None if between is None else np.zeros((*raw.shape, raw.shape[1])), between=between)
        covariance, between = (
            None if part is None else frame.spread_out(part) for part in (doubt.covariance, doubt.between)
        )
        centre = frame.spread_out(_where_legal(family, frame, doubt.centre))
        return doubt._replace(centre=centre, covariance=covariance, between=between)

    def distribution(self, family: Family, located: Doubt, given: Params) -> Distribution:
        if located.covariance is None:
            return Distribution(family, family.linked(located.centre) | given)
        return average(family, located.centre, located.covariance, given, located.between, located.is_conjugate)

    def bounds(self, family: Family, frame: Frame, quantity: Quantity, level: float) -> tuple[Array, Array]:
        """Move the raw values in the direction that changes the quantity most, so that the bounds are legal values."""
        centre, covariance, degrees, between, _ = self.locate(family, frame, uncertainty=True)
        if between is not None:
            covariance = covariance + between[:, :, None] * np.eye(centre.shape[1])

        def at(raw: Array) -> Array:
            return quantity(natural(family.linked(raw)))

        steps = 1e-3 * np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        changes = np.column_stack(
            [at(centre + steps * unit) - at(centre - steps * unit) for unit in np.eye(steps.shape[1])]
        )
        slopes = np.nan_to_num(changes / np.abs(changes).max(axis=1, keepdims=True) / steps, posinf=0, neginf=0)
        direction = np.einsum("rij,rj->ri", covariance, slopes)
        direction = np.nan_to_num(direction / np.sqrt(np.einsum("ri,ri->r", direction, slopes))[:, None])
        # A spread's own bounds need no allowance for doubt about that spread.
        is_location = slopes[:, : len(family.parameters[0].labels)].any(axis=1)
        degrees = np.where(is_location, frame.spread_out(np.broadcast_to(degrees, frame.n_rows)), np.inf)
        reach = t_quantile((1 + level) / 2, degrees)[:, None] * direction
        return at(centre - reach), at(centre + reach)


def _where_legal(family: Family, frame: Frame, raw: Array) -> Array:
    """An identity link can take a rate below 0 in new rows. No distribution has such a parameter."""
    for parameter, at in family.layout():
        if not parameter.domain.covers(parameter.link.range):
            values = parameter.link.inverse(raw[:, at])
            if not (legal := parameter.domain.contains(values).all(axis=1)).all():
                row = int(legal.argmin())
                raise InputError(
                    f"In {frame.place(row)} the model puts {parameter.name} at {values[row].min():.4g}, but it must be "
                    f"{parameter.domain.description}. The {parameter.link.name} link does not reach that row."
                )
    return raw
