"""Several distributions of one family, mixed in given shares."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nllfit.families.base import Family, Nesting, Params
from nllfit.families.maths import Array, Linked, log, logsumexp, minimum
from nllfit.families.maths.special import Tails, from_one_tail
from nllfit.families.numerics.modes import search_mode


class Blend(Family):
    """The mathematics shared by mixtures, ensembles and averages over uncertain parameters.

    Each parameter has one more axis than in the component family, after the rows. The shares lie along the same axis,
    under the name `share_name`.
    """

    share_name = "share"
    has_local_optima = True

    def __init__(self, component: Family) -> None:
        self.component, self.name, self.parameters = component, component.name, component.parameters
        self.support, self.given = component.support, component.given
        self.levels, self.has_classes, self.ordered = component.levels, component.has_classes, component.ordered
        self.is_binary, self.is_own, self.adds_zeros = component.is_binary, component.is_own, component.adds_zeros

    def nesting(self, inner: Family) -> Nesting | None:
        # With fewer components, the spare ones' parameters could be anything, so no test of nested models holds.
        if isinstance(inner, type(self)) and inner.parameters[0].columns == self.parameters[0].columns:
            return self.component.nesting(inner.component)
        return None

    def _split(self, params: Params) -> tuple[Array, Params]:
        parts = {name: value[..., None] if name in self.given else _by_column(value) for name, value in params.items()}
        return parts.pop(self.share_name), parts

    def components_of(self, params: Params) -> Iterator[Params]:
        """The parameters of each component in turn."""
        given = {name: params[name] for name in self.given}
        for j in range(params[self.share_name].shape[1]):
            yield {p.name: params[p.name][:, j] for p in self.component.parameters} | given

    def log_kernel(self, y: Array, **params: Array) -> Array:
        shares, parts = self._split(params)
        return logsumexp(log(shares) + self.component.log_kernel(y[..., None], **parts))

    def log_constant(self, y: Array, **given: Array) -> Array:
        return self.component.log_constant(y, **given)

    def log_tails(self, y: Array, **params: Array) -> Tails:
        shares, parts = self._split(params)
        lower, upper = (logsumexp(log(shares) + tail) for tail in self.component.log_tails(y[..., None], **parts))
        return from_one_tail(minimum(lower, upper), lower < upper)

    def limits(self, **params: Array) -> tuple[Array, Array]:
        if type(self.component).limits is Family.limits:
            return super().limits()
        lower, upper = self.component.limits(**self._split(params)[1])
        return np.min(np.atleast_1d(lower), axis=-1), np.max(np.atleast_1d(upper), axis=-1)

    def mean(self, **params: Array) -> Array:
        shares, parts = self._split(params)
        return (shares * self.component.mean(**parts)).sum(axis=-1)

    def variance(self, **params: Array) -> Array:
        shares, parts = self._split(params)
        means, variances = self.component.mean(**parts), self.component.variance(**parts)
        return np.where(np.isinf(variances).any(axis=-1), np.inf, _pooled(shares, means, variances)[1])

    def bulk(self, **params: Array) -> tuple[Array, Array]:
        shares, parts = self._split(params)
        centres, spreads = self.component.bulk(**parts)
        centre, variance = _pooled(shares, centres, spreads**2)
        return centre, np.sqrt(variance)

    def simplified(self, **params: Array) -> tuple[Family, Params] | None:
        if self.has_classes:
            return None
        shares = params[self.share_name]
        pooled = {p.name: np.einsum("rc,rc...->r...", shares, params[p.name]) for p in self.component.parameters}
        return self.component, pooled | {name: params[name] for name in self.given}

    def peaks(self, **params: Array) -> list[Array]:
        levels = np.outer([1e-6, 0.5, 1 - 1e-6], np.ones(len(params[self.share_name])))
        return [self.component.quantile(q, **part) for part in self.components_of(params) for q in levels]

    def mode(self, **params: Array) -> Array:
        return search_mode(self, params, self.component.mode(**self._split(params)[1]).T * 1.0)

    def sample(self, rng: np.random.Generator, **params: Any) -> Array:
        shares = params[self.share_name]
        rows = np.arange(len(shares))
        chosen = (rng.random((len(shares), 1)) > shares.cumsum(axis=-1)[:, :-1]).sum(axis=-1)
        drawn = {p.name: params[p.name][rows, chosen] for p in self.component.parameters}
        return self.component.sample(rng, **drawn, **{name: params[name] for name in self.given})

    def __repr__(self) -> str:
        return f"blend({self.component})"


def _by_column(value: Array) -> Array:
    """With the rows next to each other in memory. NumPy is twice as slow when its inner loop is over components."""
    if isinstance(value, Linked):
        return Linked(_by_column(value.raw), value.link)
    return np.asfortranarray(value) if isinstance(value, np.ndarray) else value


def _pooled(shares: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    mean = (shares * means).sum(axis=-1)
    return mean, (shares * (variances + (means - mean[..., None]) ** 2)).sum(axis=-1)
