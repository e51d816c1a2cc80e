"""A response that is the average of several observations: `y | mean_of(count)`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nllfit.errors import InputError
from nllfit.families.base import Family, Params
from nllfit.families.catalogue.binomial import Bernoulli, Binomial
from nllfit.families.maths import Array
from nllfit.families.maths.special import Tails


class Total(Family):
    """The sum of `count` observations from a family, with the parameters of a single one.

    The average is this sum over the count. Working with the sum keeps counts whole: a claim rate is a Poisson number
    of claims over an exposure.
    """

    given = ("count",)

    def __init__(self, single: Family) -> None:
        self.single, self.name, self.parameters = single, single.name, single.parameters
        self.summed = Binomial() if type(single) is Bernoulli else single
        self.support, self.is_gaussian = self.summed.support, single.is_gaussian
        self.is_own, self.has_local_optima = single.is_own, single.has_local_optima
        if self.summed is single and type(single).total_of is Family.total_of:
            raise InputError(f"An average of {single} observations is not {single}, so mean_of cannot be used with it.")

    def _of_sum(self, count: Array, **params: Array) -> Params:
        return self.single.total_of(count, **params) if self.summed is self.single else {**params, "trials": count}

    def _summed(name: Any) -> Callable[..., Any]:
        return lambda self, *first, **params: getattr(self.summed, name)(*first, **self._of_sum(**params))

    log_kernel: Callable[..., Array] = _summed("log_kernel")
    log_tails: Callable[..., Tails] = _summed("log_tails")
    mean, variance, mode, bulk = _summed("mean"), _summed("variance"), _summed("mode"), _summed("bulk")
    quantile, crps, sample = _summed("quantile"), _summed("crps"), _summed("sample")

    def log_constant(self, y: Array, count: Array) -> Array:
        return self.summed.log_constant(y, **dict.fromkeys(self.summed.given, count))

    def limits(self, count: Array, **params: Array) -> tuple[Array, Array]:
        return self.summed.limits(**params, **dict.fromkeys(self.summed.given, count))

    def start(self, y: Array, weights: Array, count: Array) -> Params:
        return self.single.start(y / count, weights * count)

    def known_information(self, count: Array, **params: Array) -> Params:
        # Each parameter of the sum is a multiple of the same one of a single observation.
        multiples = self._of_sum(count, **dict.fromkeys(params, 1.0))
        known = self.summed.known_information(**self._of_sum(count, **params))
        return {name: information * multiples[name] ** 2 for name, information in known.items()}

    def averaged(self, variances: Array, count: Array, **params: Array) -> tuple[Family, Params] | None:
        # The error of the mean is not averaged away, so it weighs `count` times more against one observation's noise.
        scaled = np.column_stack([variances[:, 0] * count, variances[:, 1:]])
        closed = self.single.averaged(scaled, **params)
        return closed and (Total(closed[0]), {**closed[1], "count": count})

    def __repr__(self) -> str:
        return f"total({self.single})"


def to_sum(family: Family, average: Array, count: Array) -> Array:
    """The sum that an average stands for. A rate that was rounded when saved still gives its whole count."""
    total = average * count
    if not family.support.discrete:
        return total
    whole = np.round(total)
    return np.where(np.abs(total - whole) <= np.minimum(1e-3 * np.abs(whole), 0.01), whole, total)


def log_jacobian(family: Family, total: Array, count: Array) -> Array:
    """What turns the log density of a sum into that of the average. A point mass needs nothing."""
    return np.where(family.support.has_mass_at(total), 0.0, np.log(count))
