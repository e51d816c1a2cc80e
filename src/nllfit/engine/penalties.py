"""What an objective adds to the negative log-likelihood."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from nllfit.plumbing.arrays import Bools, Floats, Ints


class Expansion(NamedTuple):
    """A penalty at one point. Its Hessian is diag(precision) + outer outerᵀ."""

    value: float
    gradient: Floats
    precision: Floats
    outer: Floats | None = None


class Penalty(Protocol):
    def at(self, x: Floats) -> Expansion: ...


@dataclass(frozen=True, eq=False)
class Ridge:
    """½ Σ precision (x - mean)²: independent normal priors. Smooths have a basis in which their penalty is one."""

    precision: Floats
    mean: Floats | float = 0.0

    def at(self, x: Floats) -> Expansion:
        gradient = self.precision * (x - self.mean)
        return Expansion(float(gradient @ (x - self.mean)) / 2, gradient, self.precision)


@dataclass(frozen=True, eq=False)
class Learned:
    """A normal prior with precision λ × shape on some coefficients, where λ is to be chosen."""

    predictor: int
    columns: Ints
    shape: Floats
    is_smooth: bool = False
    row_sd: float = 0.0
    """The prior's standard deviation in a typical row at λ = 1, if that is on a log or logit scale."""

    def balances(self, information: Floats) -> Floats:
        """The log λ at which each coefficient is shrunk by half, from the largest down."""
        ratios = np.abs(information[self.columns]) / self.shape
        return np.log(np.sort(ratios[ratios > 0])[::-1] if ratios.any() else np.ones(1))


@dataclass(frozen=True, eq=False)
class Priors:
    """Those that the user states, and those whose strength is learned."""

    stated: Floats
    """Each coefficient's precision, or 0."""
    learned: list[Learned]
    intercepts: Bools
    """They carry the start even if they have a prior."""
    trends: Bools | None = None
    """The coefficients of smooths' straight parts, whose columns have a mean square of about 1."""
    has_linear: bool = False
    """Whether any is on the coefficient of one of the user's own columns."""

    def ridge(self, log_strengths: Floats) -> Ridge:
        precision = self.stated.copy()
        for prior, strength in zip(self.learned, np.exp(log_strengths), strict=True):
            precision[prior.columns] += strength * prior.shape
        return Ridge(precision)

    @property
    def unpenalised(self) -> Bools:
        return self.ridge(np.zeros(len(self.learned))).precision == 0
