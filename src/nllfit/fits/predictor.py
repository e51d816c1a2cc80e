"""The part of a fit that turns new rows into distributions."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nllfit.errors import InputError
from nllfit.families.base import Family, Params
from nllfit.families.distribution import Distribution
from nllfit.families.distribution.averaging import average
from nllfit.fits.bands import Quantity, Skew, band
from nllfit.fits.joint import as_averaged
from nllfit.formula.frame import Frame, Variable
from nllfit.plumbing.arrays import Floats


class Uncertainty(NamedTuple):
    """What is known of the linear predictors in some rows."""

    centre: Floats
    """(rows, k), or an ensemble's (rows, members, k)."""
    covariance: Floats | None
    """(rows, k, k), or None where the values are taken as known."""
    degrees: Floats | float = np.inf
    """Degrees of freedom for the location's standard error."""
    between: Floats | None = None
    """(rows, k): the further variance that comes from being in a new group."""
    is_conjugate: bool = False
    """Whether the location has no prior, and each spread is one number."""

    @staticmethod
    def joined(parts: Sequence["Uncertainty"]) -> "Uncertainty":
        """As far as `Predictor.distribution` reads them. What only some parts have is 0 in the others."""

        def join(arrays: list[Floats | None]) -> Any:
            if (like := next((array for array in arrays if array is not None), None)) is None:
                return None
            blanks = (np.broadcast_to(0.0, (len(part.centre), *like.shape[1:])) for part in parts)
            return np.concatenate([blank if a is None else a for a, blank in zip(arrays, blanks, strict=True)])

        names = ("centre", "covariance", "between")
        return parts[0]._replace(**{name: join([getattr(part, name) for part in parts]) for name in names})


class Draws(NamedTuple):
    """Names some joint draws of the estimates, so that every block of rows can make the same ones."""

    seed: int
    count: int  # type: ignore[assignment]

    def shared(self, stream: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, 0, stream])

    def own(self, frame: Frame, stream: int = 0) -> np.random.Generator:
        """For what differs from row to row."""
        return np.random.default_rng([self.seed, 1, stream, *repr(frame.table.key).encode()])


def draw_members(located: Uncertainty, draws: Draws) -> Floats:
    """Of an ensemble, (draws, rows, k)."""
    members = draws.shared().integers(located.centre.shape[1], size=draws.count)
    return located.centre[:, members].swapaxes(0, 1)


class Predictor:
    """A subclass is a dataclass of plain values and arrays, declared with `@stored` so that it can be saved.

    Its results have a row for each row of the frame's table, with NaN in those that the frame left out. So has `given`.
    """

    @property
    def variables(self) -> list[Variable]:
        raise NotImplementedError

    @property
    def size(self) -> int:
        """How many numbers one draw of its estimates takes."""
        return 1

    def with_function(self, function: Callable[..., Any] | None) -> "Predictor":
        """The predictor after loading, given the user's code, which no file holds."""
        return self

    def covariance(self, family: Family, names: list[tuple[str, str]]) -> Floats:
        """Among some coefficients, each named by its parameter and term."""
        raise AttributeError("Only an additive model has a covariance of its coefficients.")

    def locate(self, family: Family, frame: Frame, uncertainty: bool) -> Uncertainty:
        """The part of a prediction that reads the inputs. It is done block by block, wherever they lie."""
        raise NotImplementedError

    def distribution(self, family: Family, located: Uncertainty, given: Params) -> Distribution:
        raise NotImplementedError

    def at(self, family: Family, params: Params) -> Distribution:
        """What it would predict if the parameters were known to be these."""
        return Distribution(family, params)

    def predict(self, family: Family, frame: Frame, given: Params, uncertainty: bool) -> Distribution:
        return self.distribution(family, self.locate(family, frame, uncertainty), given)

    def bounds(self, family: Family, frame: Frame, quantity: Quantity, level: float) -> tuple[Floats, Floats]:
        """A central interval for a quantity."""
        raise NotImplementedError

    def draw(self, family: Family, frame: Frame, located: Uncertainty, draws: Draws, uncertainty: bool) -> Floats:
        """The linear predictors, (draws, rows, k), when all the rows share each draw of what is uncertain.

        `located` is what `locate` gave. By default it holds an ensemble, and each draw is one member.
        """
        return draw_members(located, draws)


class NormalPredictor(Predictor):
    """For a method whose uncertainty about each row's linear predictors is a normal distribution.

    The methods that a subclass writes deal only with the rows that the frame kept.
    """

    always_averages: ClassVar[bool] = False

    def raw(self, frame: Frame) -> tuple[Floats, Floats | None]:
        """The linear predictors at the estimates, (rows, k), and the `between` of any new groups."""
        raise NotImplementedError

    def uncertainty(self, frame: Frame) -> Uncertainty:
        raise NotImplementedError

    def limits(self, frame: Frame) -> Floats | None:
        """After a fit that ended at a boundary, the linear predictors there. Every band takes them in."""
        return None

    def skew(self, frame: Frame) -> Skew | None:
        """Where the fit kept its likelihood's third derivatives."""
        return None

    def estimation_errors(self, frame: Frame, draws: Draws) -> Floats:
        """Joint draws, (draws, rows, k), of how far the linear predictors are from their centre."""
        raise NotImplementedError

    def group_effects(self, frame: Frame, draws: Draws, uncertainty: bool) -> Floats | float:
        """Likewise, of the effects of new groups."""
        return 0.0

    def pull_back(self, frame: Frame, slopes: Floats) -> Floats:
        """The gradient in the estimates of a sum over rows, from its slopes in their linear predictors, (rows, k)."""
        raise NotImplementedError

    def gradient_covariance(self, gradients: Floats) -> Floats:
        """By the delta method, the covariance among quantities whose gradients are these lines."""
        raise NotImplementedError

    def locate(self, family: Family, frame: Frame, uncertainty: bool) -> Uncertainty:
        if uncertainty or self.always_averages:
            found = self.uncertainty(frame)
        else:
            eta, between = self.raw(frame)
            found = Uncertainty(eta, None if between is None else np.zeros((*eta.shape, eta.shape[1])), between=between)
        covariance, between = (
            None if part is None else frame.spread_out(part) for part in (found.covariance, found.between)
        )
        degrees = frame.spread_out(found.degrees) if isinstance(found.degrees, np.ndarray) else found.degrees
        centre = frame.spread_out(_where_legal(family, frame, found.centre))
        return Uncertainty(centre, covariance, degrees, between, found.is_conjugate)

    def distribution(self, family: Family, located: Uncertainty, given: Params) -> Distribution:
        if located.covariance is None:
            return Distribution(family, family.linked(located.centre) | given)
        return average(family, located.centre, located.covariance, given, located.between, located.is_conjugate)

    def bounds(self, family: Family, frame: Frame, quantity: Quantity, level: float) -> tuple[Floats, Floats]:
        centre, covariance, degrees, between, _ = self.locate(family, frame, uncertainty=True)
        assert covariance is not None
        if between is not None:
            covariance = covariance + between[:, :, None] * np.eye(centre.shape[1])
        limits, skew = self.limits(frame), self.skew(frame)
        limits = None if limits is None else frame.spread_out(limits)
        skew = skew and skew._replace(roots=frame.spread_out(skew.roots))
        return band(family, quantity, centre, covariance, degrees, level, limits, skew)

    def draw(self, family: Family, frame: Frame, located: Uncertainty, draws: Draws, uncertainty: bool) -> Floats:
        def spread_out(values: Floats) -> Floats:
            return frame.spread_out(values.swapaxes(0, 1)).swapaxes(0, 1)

        eta = np.broadcast_to(located.centre, (draws.count, *located.centre.shape))
        if isinstance(effects := self.group_effects(frame, draws, uncertainty), np.ndarray):
            effects = spread_out(effects)
        if located.covariance is None or not (uncertainty or self.always_averages):
            return eta + effects
        errors = spread_out(self.estimation_errors(frame, draws))
        return eta + as_averaged(family, located.covariance, located.is_conjugate, errors, effects)


def _where_legal(family: Family, frame: Frame, eta: Floats) -> Floats:
    """An identity link can take a rate below 0 in new rows. No distribution has such a parameter."""
    for parameter, at in family.layout():
        if not parameter.domain.covers(parameter.link.range):
            values = parameter.link.inverse(eta[:, at])
            if not (legal := parameter.domain.contains(values).all(axis=1)).all():
                row = int(legal.argmin())
                raise InputError(
                    f"In {frame.place(row)} the model puts {parameter.name} at {values[row].min():.4g}, but it must be "
                    f"{parameter.domain.description}. The {parameter.link.name} link does not reach that row."
                )
    return eta
