"""Distributions that are made from others, whatever their families and however their methods computed them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from nllfit.families import numerics
from nllfit.families.base import Family, Parameter, Params
from nllfit.families.distribution import Distribution
from nllfit.families.links import LINKS
from nllfit.families.observed import Observed
from nllfit.families.support import COUNT
from nllfit.learning.recalibration import integrals
from nllfit.plumbing.arrays import Bools, Floats, Ints
from nllfit.scores.likelihood import step


def at_rows(
    distribution: Distribution, rows: Ints, function: Callable[..., Any], *arguments: Floats, results: int = 1
) -> Floats:
    """function(family, *arguments, params) in these rows of a distribution, with a leading axis for its results."""
    rows, *values = np.broadcast_arrays(rows, *arguments)
    shape, rows, values = rows.shape, rows.ravel(), [value.ravel() for value in values]
    found = np.empty((results, len(rows)))
    for at, get in distribution._parts(rows, np.arange(len(rows))):
        family, params = get()
        result = function(family, *(value[at] for value in values), params)
        for line, part in zip(found, result if results > 1 else [result], strict=True):
            line[at] = part
    return found.reshape(results, *shape)


def limits_of(family: Family, params: Params) -> tuple[Floats, Floats]:
    return family.limits(**numerics.natural(params))


def bulk_of(family: Family, params: Params) -> tuple[Floats, Floats]:
    return family.bulk(**numerics.natural(params))


def mean_of(family: Family, params: Params) -> Floats:
    return family.mean(**numerics.natural(params))


def variance_of(family: Family, params: Params) -> Floats:
    return family.variance(**numerics.natural(params))


class RowFamily(Family):
    """A family whose one parameter is the number of a row in some other distributions.

    A subclass writes `log_kernel`, `log_tails`, `limits` and `bulk`. The moments and the CRPS come from the tails.
    """

    parameters = (Parameter("row", "location", LINKS["identity"], COUNT),)
    known: Bools
    """The rows that have a distribution."""

    def __init__(self, like: Family) -> None:
        self.name, self.support, self.levels = like.name, like.support, like.levels
        self.has_classes, self.is_binary, self.ordered = like.has_classes, like.is_binary, like.ordered

    def mean(self, row: Ints) -> Floats:
        return integrals.moments(self, {"row": row})[0]

    def variance(self, row: Ints) -> Floats:
        return integrals.moments(self, {"row": row})[1]

    def crps(self, y: Floats, row: Ints) -> Floats:
        return integrals.crps(self, y, {"row": row})

    def mode(self, row: Ints) -> Floats:
        if not self.has_classes:
            return super().mode(row=row)
        return np.argmax([self.log_kernel(np.full(len(row), float(code)), row) for code in range(len(self.levels))], 0)

    def sample(self, rng: np.random.Generator, row: Ints) -> Floats:
        if not self.has_classes:
            return super().sample(rng, row=row)
        chances = np.exp([self.log_kernel(np.full(len(row), float(code)), row) for code in range(len(self.levels))])
        return (rng.random(len(row)) > chances.cumsum(axis=0)[:-1]).sum(axis=0)


class Derived(Distribution):
    """Its `family` and `params` are those of the distribution that it was made from."""

    def __init__(self, source: Distribution, law: RowFamily | None, reference: Distribution | None = None) -> None:
        """With no `law` it is its source. The `reference`, by default the source, is what joint draws average to."""
        super().__init__(source.family, source._params)
        self._source, self._law, self._reference = source, law, source if reference is None else reference
        self._own = source if law is None else Distribution(law, {"row": np.arange(len(law.known))})

    @property
    def params(self) -> dict[str, Floats]:
        """The parameters by name, on their natural scales, before calibration."""
        return self._source.params

    @cached_property
    def _known(self) -> Bools:
        return self._source._known if self._law is None else self._law.known

    def _parts(self, rows: Ints, positions: Ints) -> Any:
        return self._own._parts(rows, positions)

    def sample(self, n: int = 1, seed: int | np.random.Generator = 0) -> Floats:
        """Where rows share uncertain estimates, each value keeps the rank that it has in the reference's joint draw."""
        rng, reference = np.random.default_rng(seed), self._reference
        if self.joint is None or self._has_labels or not reference._known[self._known].all():
            alone = Derived(self._source, self._law)
            return Distribution.sample(alone, n, rng)
        reference.joint = self.joint
        drawn = reference._encode(reference.sample(n, rng))
        before, upto = (
            np.exp(reference.map_rows(lambda *arguments: numerics.log_tails(*arguments)[0], end))
            for end in step(reference.family, Observed(drawn, np.ones(1)))
        )
        return self.quantile(np.clip(rng.uniform(size=drawn.shape) * (upto - before) + before, 2**-53, 1 - 2**-53))
