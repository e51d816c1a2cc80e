"""Successes in one trial or in several."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nllfit.errors import InputError, listed
from nllfit.families.base import Convexity, Family, Level, Parameter, Params
from nllfit.families.links import LOGIT, LOGIT_TO_HALF
from nllfit.families.maths import Array, Numeric, exp, gammaln, log, log1m, log1p, logaddexp, maximum, times, where
from nllfit.families.maths.special import Tails, beta_tails
from nllfit.families.numerics.scatter import count_crps
from nllfit.families.support import BINARY, COUNT, PROBABILITY, Support
from nllfit.plumbing.arrays import Floats


class Bernoulli(Family):
    """One of two outcomes, with p the chance of 1, of true, or of the second class."""

    name = "bernoulli"
    support = BINARY
    parameters: tuple[Parameter, ...] = (Parameter("p", "location", LOGIT, PROBABILITY),)
    has_classes = True
    is_binary = True
    convexity: Convexity | None = Convexity("outright", links=("logit", "probit", "cloglog"))
    elsewhere = "gamlss `BI`; SciPy `bernoulli(p)`"

    def __init__(self, levels: Sequence[Level] = (0, 1), **links: str) -> None:
        super().__init__(**links)
        if not isinstance(levels, list | tuple) or len(set(levels)) != 2 or len(levels) != 2:
            raise InputError(f"A {self.name} response has two classes, not {levels!r}.")
        self.levels = tuple(levels)

    def options(self) -> dict[str, Any]:
        return {} if repr(self.levels) == "(0, 1)" else {"levels": list(self.levels)}

    def with_levels(self, levels: Sequence[Level], ordered: bool) -> Family:
        if self.options() or not any(isinstance(level, str) for level in levels):
            return self
        if len(levels) != 2:
            remedy = "Use the family categorical." if len(levels) > 2 else f"Name both: {self.name}(levels=[...])."
            raise InputError(f"{self.name} needs two classes, and there are {listed(map(repr, levels))}. {remedy}")
        return type(self)(levels, **self._links)

    def log_kernel(self, y: Numeric, p: Numeric) -> Array:
        return where(y > 0, log(p), log1m(p))

    def log_tails(self, y: Numeric, p: Numeric) -> Tails:
        return log1m(p) + 0 * y, log(p) + 0 * y

    def start(self, y: Floats, weights: Floats) -> Params:
        return {"p": (weights @ y + weights.mean() / 2) / (weights.sum() + weights.mean())}

    def known_information(self, p: Array) -> Params:
        return {"p": exp(-log(p) - log1m(p))}

    def mean(self, p: Floats) -> Floats:
        return p

    def variance(self, p: Floats) -> Floats:
        return p * (1 - p)

    def mode(self, p: Floats) -> Array:
        return p > 0.5


class RobustBernoulli(Bernoulli):
    """A Bernoulli with chance p whose label is then wrong with chance flip, so a few stray labels bend no slope."""

    name = "robust_bernoulli"
    parameters = (
        Parameter("p", "location", LOGIT, PROBABILITY),
        Parameter("flip", "share", LOGIT_TO_HALF, Support("from 0 to 0.5", 0, 0.5, closed=True)),
    )
    has_local_optima = True
    convexity = None
    limiting_cases = (Bernoulli,)
    elsewhere = ""

    def log_kernel(self, y: Numeric, p: Numeric, flip: Numeric) -> Array:  # type: ignore[override]
        return logaddexp(log(flip), log1p(-2 * flip) + super().log_kernel(y, p))

    def log_tails(self, y: Numeric, p: Numeric, flip: Numeric) -> Tails:  # type: ignore[override]
        return self.log_kernel(0 * y, p, flip), self.log_kernel(0 * y + 1, p, flip)

    def start(self, y: Floats, weights: Floats) -> Params:
        p = super().start(y, weights)["p"]
        return {"p": p, "flip": min(p, 1 - p) / 10}

    def known_information(self, p: Array, flip: Array) -> Params:  # type: ignore[override]
        variance = self.variance(p, flip)
        return {"p": (1 - 2 * flip) ** 2 / variance, "flip": (1 - 2 * p) ** 2 / variance}

    def mean(self, p: Floats, flip: Floats) -> Floats:  # type: ignore[override]
        return flip + (1 - 2 * flip) * p

    def variance(self, p: Floats, flip: Floats) -> Floats:  # type: ignore[override]
        return self.mean(p, flip) * self.mean(1 - p, flip)

    def mode(self, p: Floats, flip: Floats) -> Array:  # type: ignore[override]
        return p > 0.5


class Binomial(Family):
    """Successes in a known number of trials, written `y | trials(n)`, each with chance p."""

    name = "binomial"
    support = COUNT
    parameters = (Parameter("p", "location", LOGIT, PROBABILITY),)
    given = ("trials",)
    convexity = Bernoulli.convexity
    elsewhere = "gamlss `BI`; SciPy `binom(trials, p)`"

    def log_kernel(self, y: Numeric, p: Numeric, trials: Numeric) -> Array:
        return times(y, log(p)) + times(trials - y, log1m(p))

    def log_constant(self, y: Numeric, trials: Numeric) -> Array:
        return gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)

    def log_tails(self, y: Numeric, p: Numeric, trials: Numeric) -> Tails:
        more, at_most = beta_tails(y + 1, maximum(trials - y, 1.0), log(p) - log1m(p))
        return at_most, more

    def limits(self, trials: Floats, **params: Floats) -> tuple[Array, Array]:
        return 0.0, trials

    def start(self, y: Floats, weights: Floats, trials: Floats) -> Params:
        return {"p": (weights @ y + weights.mean() / 2) / (weights @ trials + weights.mean())}

    def known_information(self, p: Array, trials: Array) -> Params:
        return {"p": trials * exp(-log(p) - log1m(p))}

    def mean(self, p: Floats, trials: Floats) -> Floats:
        return trials * p

    def variance(self, p: Floats, trials: Floats) -> Floats:
        return trials * p * (1 - p)

    def mode(self, p: Floats, trials: Floats) -> Array:
        return np.minimum(np.floor((trials + 1) * p), trials)

    def crps(self, y: Floats, p: Floats, trials: Floats) -> Floats:
        return count_crps(self, y, {"p": p, "trials": trials}, trials * p, -1 / np.maximum(trials, 1))

    def sample(self, rng: np.random.Generator, p: Floats, trials: Floats) -> Array:
        return rng.binomial(trials.astype(np.int64), p)
