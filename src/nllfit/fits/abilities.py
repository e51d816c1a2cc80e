"""What some predictors can do beyond predicting. A predictor has an ability by having its members."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeGuard, runtime_checkable

import numpy as np

from nllfit.families.base import Family
from nllfit.fits.predictor import Draws, NormalPredictor, Predictor, Uncertainty
from nllfit.formula.design import Design, Term
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.matrix import Matrix
from nllfit.plumbing.arrays import Floats, Ints


class Covariance(Protocol):
    @property
    def diagonal(self) -> Floats: ...

    def among(self, chosen: Ints) -> Floats: ...

    def times(self, vectors: Floats) -> Floats: ...


@runtime_checkable
class HasTerms(Protocol):
    """Each linear predictor is a sum of terms, which are linear in their coefficients."""

    designs: list[Design]
    parameters: list[int]
    estimates: Floats
    centre: Floats
    smooth_variances: list[dict[str, Floats]]
    smoothness_errors: Floats | None

    @property
    def coefficient_covariance(self) -> Covariance: ...

    @property
    def layout(self) -> Any: ...

    def matrices(self, frame: Frame) -> list[Matrix]: ...

    def terms(self) -> Iterator[tuple[int, Term, slice]]: ...

    def names(self, family: Family) -> list[tuple[str, str]]: ...


@runtime_checkable
class HasProcesses(Protocol):
    """Each parameter follows a random function, which can be drawn."""

    processes: list[Any]

    def uncertainty(self, frame: Frame) -> Uncertainty: ...

    def estimation_errors(self, frame: Frame, draws: Draws) -> Floats: ...


@runtime_checkable
class HasContributions(Protocol):
    """It works out its own Shapley values."""

    def contributions(self, frame: Frame, linear_predictor: int) -> tuple[Floats, dict[str, Floats]]:
        """The baseline, and each input column's share, in each row."""


@runtime_checkable
class HasInner(Protocol):
    """It adjusts the predictions of another."""

    inner: Predictor


@runtime_checkable
class HasParts(Protocol):
    """It pools others. Each part has its `predictor`, `family` and `share`."""

    parts: list[Any]


def innermost(predictor: Predictor) -> Predictor:
    """The one whose linear predictors these are."""
    return innermost(predictor.inner) if isinstance(predictor, HasInner) else predictor


def has_gradients(predictor: Predictor) -> TypeGuard[NormalPredictor]:
    """Whether it gives the delta method for sums over rows."""
    return getattr(type(predictor), "pull_back", NormalPredictor.pull_back) is not NormalPredictor.pull_back


@dataclass(frozen=True, eq=False)
class Summand:
    """One term or offset of a linear predictor, at the estimates."""

    linear_predictor: int
    design: Design
    coefficients: Floats

    @property
    def variables(self) -> list[Variable]:
        return self.design.variables

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for variable in self.variables for name in variable.columns))

    def __call__(self, frame: Frame) -> Floats:
        matrix = self.design.build(frame)
        return matrix.times(self.coefficients) if matrix.offset is None else matrix.offset


def summands(predictor: HasTerms) -> Iterator[Summand]:
    for linear_predictor, term, at in predictor.terms():
        yield Summand(linear_predictor, Design((term,)), predictor.estimates[at])
    for linear_predictor, index in enumerate(predictor.parameters):
        for offset in predictor.designs[index].offsets:
            yield Summand(linear_predictor, Design((), (offset,)), np.zeros(0))
