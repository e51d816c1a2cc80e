"""One of several classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nllfit.errors import InputError, listed, unknown
from nllfit.families.base import Convexity, Family, Level, Nesting, Parameter, Params
from nllfit.families.links import CLOGLOG, INCREASING, LATENT, LOGIT, PROBIT, SOFTMAX
from nllfit.families.maths import Array, concatenate, log, log1mexp, logsumexp, plain, where
from nllfit.families.maths.special import Tails
from nllfit.families.support import PROBABILITY, REAL, Support
from nllfit.plumbing.arrays import Floats

MOST_CLASSES = 200


class Classes(Family):
    """What the families of several classes share. y counts the classes off from 0."""

    has_classes = True

    def __init__(self, levels: Sequence[Level] = (), **links: str) -> None:
        if not isinstance(levels, list | tuple) or len(set(levels)) != len(levels) or len(levels) == 1:
            raise InputError(f"The family {self.name} needs two or more different classes, not {levels!r}.")
        if len(levels) > MOST_CLASSES:
            raise InputError(f"{len(levels):,} classes are more than the {MOST_CLASSES} that {self.name} takes.")
        self.levels = tuple(levels)
        self.support = Support("classes", 0, len(levels) - 1, closed=True, discrete=True)
        self.parameters = self.declare([str(level) for level in levels] or ["first", "class"])
        super().__init__(**links)

    def declare(self, classes: list[str]) -> tuple[Parameter, ...]:
        """The parameters for these classes."""
        raise NotImplementedError

    def class_count(self, params: Params) -> int:
        """How many classes these parameters describe."""
        return max((value.shape[-1] for value in params.values()), default=0)

    def log_probabilities(self, *args: Any, **params: Any) -> Array:
        """The log of each class's chance, along the last axis."""
        raise NotImplementedError

    def options(self) -> dict[str, Any]:
        return {"levels": list(self.levels)} if self.levels else {}

    def with_levels(self, levels: Sequence[Level], ordered: bool) -> Family:
        return self if self.levels else type(self)(levels, **self._links)

    @property
    def _codes(self) -> Array:
        return np.arange(len(self.levels))

    def log_kernel(self, y: Array, **params: Array) -> Array:
        return where(y[..., None] == self._codes, self.log_probabilities(**params), 0.0).sum(axis=-1)

    def log_tails(self, y: Array, **params: Array) -> Tails:
        logs, reached = self.log_probabilities(**params), self._codes <= y[..., None]
        return logsumexp(where(reached, logs, -np.inf)), logsumexp(where(reached, -np.inf, logs))

    def shares(self, y: Array, weights: Array) -> Array:
        """Each class's share of a sample, kept off 0."""
        totals = np.bincount(y.astype(np.intp), weights, len(self.levels)) + weights.mean() / 2
        return totals / totals.sum()

    def mean(self, **params: Array) -> Array:
        return np.exp(self.log_probabilities(**params)) @ self._codes

    def variance(self, **params: Array) -> Array:
        gaps = self._codes - self.mean(**params)[..., None]
        return (np.exp(self.log_probabilities(**params)) * gaps**2).sum(axis=-1)

    def mode(self, **params: Array) -> Array:
        return self.log_probabilities(**params).argmax(axis=-1)

    def crps(self, y: Array, **params: Array) -> Array:
        cdf = np.exp(self.log_probabilities(**params)).cumsum(axis=-1)
        return ((cdf - (self._codes >= y[:, None])) ** 2).sum(axis=-1)


class Categorical(Classes):
    """Classes with no order, and a chance p for each. The first class is the reference of the softmax."""

    name = "categorical"
    ordered = False
    convexity = Convexity("outright", links=("softmax",))
    elsewhere = "`nnet::multinom`; SciPy `multinomial(1, p)`"

    def declare(self, classes: list[str]) -> tuple[Parameter, ...]:
        return (Parameter("p", "location", SOFTMAX, PROBABILITY, tuple(classes[1:]), classes[0]),)

    def log_probabilities(self, p: Array) -> Array:
        return log(p)

    def start(self, y: Array, weights: Array) -> Params:
        return {"p": self.shares(y, weights)}

    def information(self, raw: Floats, given: Params | None = None, *, rough: bool = False) -> Floats:
        logs = SOFTMAX.log(raw)[:, 1:]
        return np.exp(logs) * -np.expm1(logs)


class Ordinal(Classes):
    """Ordered classes, with P(y ≤ class k) = logistic(cut[k] - mu). `link=probit` or `cloglog` changes the curve.

    The cuts take the place of mu's intercept.
    """

    name = "ordinal"
    has_intercept = False
    elsewhere = "`MASS::polr`"

    def __init__(self, levels: Sequence[Level] = (), link: str = "logit") -> None:
        curves = {curve.name: curve for curve in (LOGIT, PROBIT, CLOGLOG)}
        if not isinstance(link, str) or link not in curves:
            raise unknown("ordinal link", link, curves)
        super().__init__(levels)
        self._curve, self._links = curves[link], {} if link == "logit" else {"link": link}

    def declare(self, classes: list[str]) -> tuple[Parameter, ...]:
        cuts = tuple(str(number) for number in range(1, len(classes)))
        return Parameter("mu", "location", LATENT, REAL), Parameter("cut", "shape", INCREASING, REAL, cuts)

    def nesting(self, inner: Family) -> Nesting | None:
        return "inside" if inner == self else None  # Its link is a curve, and not that of a parameter.

    def class_count(self, params: Params) -> int:
        return params["cut"].shape[-1] + 1 if "cut" in params else 0

    def with_levels(self, levels: Sequence[Level], ordered: bool) -> Family:
        if not (self.levels or ordered) and any(isinstance(level, str) for level in levels):
            raise InputError(
                f"Its classes ({listed(map(repr, levels))}) have no order. List them from lowest to highest in "
                "ordinal(levels=[...]), or give the column an ordered categorical type."
            )
        return super().with_levels(levels, ordered)

    def _log_between(self, y: Array, below: Array, above: Array) -> Array:
        """The log chance of class y, from the cuts either side of it, less mu. An end class has only one."""
        curve, is_first, is_last = self._curve, y == 0, y == len(self.levels) - 1
        on_left = is_first | (~is_last & (below < 0))  # The difference is taken in the tail where both are small.
        larger = where(on_left, curve.log(above), curve.log1m(below))
        smaller = where(on_left, curve.log(below), curve.log1m(above))
        return larger + where(is_first | is_last, 0.0, log1mexp(where(is_first | is_last, -1.0, smaller - larger)))

    def _cut_above(self, y: Array, mu: Array, cut: Array) -> Array:
        return where(y[..., None] == self._codes[:-1], cut, 0.0).sum(axis=-1) - mu

    def log_kernel(self, y: Array, mu: Array, cut: Array) -> Array:  # type: ignore[override]
        return self._log_between(y, self._cut_above(y - 1, mu, cut), self._cut_above(y, mu, cut))

    def log_tails(self, y: Array, mu: Array, cut: Array) -> Tails:  # type: ignore[override]
        above = self._cut_above(y, mu, cut)
        return self._curve.log(above), self._curve.log1m(above)

    def log_probabilities(self, mu: Array, cut: Array) -> Array:
        gaps = plain(cut) - plain(mu)[..., None]
        return self._log_between(self._codes, concatenate(gaps[..., :1], gaps), concatenate(gaps, gaps[..., -1:]))

    def start(self, y: Array, weights: Array) -> Params:
        return {"mu": 0.0, "cut": self._curve.forward(self.shares(y, weights).cumsum()[:-1])}
