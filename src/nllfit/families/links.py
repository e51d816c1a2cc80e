"""Links: maps from an unconstrained value, which optimisers move freely, to a legal parameter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from nllfit.families import maths as m
from nllfit.families.maths import Array
from nllfit.families.support import NON_NEGATIVE, POSITIVE, PROBABILITY, REAL, Support

Map = Callable[[Array], Array]


@dataclass(frozen=True)
class Link:
    name: str
    forward: Map
    """From the parameter to its raw value."""
    inverse: Map
    """From the raw value to the parameter."""
    range: Support
    exact_log: Map | None = None
    exact_log1m: Map | None = None
    unitless: bool = False
    """Whether a step of 1 in the raw value means the same whatever the units of y."""
    condition: tuple[str, Map] | None = None
    """For a link on a whole vector, what its values must do, in words and as a test."""

    def log(self, raw: Array) -> Array:
        return self.exact_log(raw) if self.exact_log else m.log(self.inverse(raw))

    def log1m(self, raw: Array) -> Array:
        return self.exact_log1m(raw) if self.exact_log1m else m.log1p(-self.inverse(raw))


def _same(x: Array) -> Array:
    return x


def _log_softplus(raw: Array) -> Array:
    return m.where(raw < -40, raw, m.log(m.softplus(m.maximum(raw, -41.0))))


def _log_cloglog(raw: Array) -> Array:
    return m.where(raw < -40, raw, m.log1mexp(-m.exp(m.maximum(raw, -41.0))))


def _log_softmax(raw: Array) -> Array:
    logits = m.concatenate(m.zeros_like(raw[..., :1]), raw)
    return logits - m.logsumexp(logits)[..., None]


IDENTITY = Link("identity", _same, _same, REAL)
LOG = Link("log", np.log, m.exp, POSITIVE, _same, m.log1mexp, unitless=True)
SOFTPLUS = Link("softplus", lambda x: x + np.log(-np.expm1(-x)), m.softplus, POSITIVE, _log_softplus)
ABS = Link("abs", _same, m.absolute, NON_NEGATIVE)
SQRT = Link("sqrt", np.sqrt, lambda raw: raw**2, NON_NEGATIVE)
INVERSE = Link("inverse", lambda x: 1 / x, lambda raw: 1 / raw, REAL)
LOGIT = Link(
    "logit", special.logit, m.expit, PROBABILITY, lambda raw: -m.softplus(-raw), lambda raw: -m.softplus(raw), True
)
PROBIT = Link("probit", special.ndtri, m.ndtr, PROBABILITY, m.log_ndtr, lambda raw: m.log_ndtr(-raw), True)
CLOGLOG = Link(
    "cloglog",
    lambda p: np.log(-np.log1p(-p)),
    lambda raw: -m.expm1(-m.exp(raw)),
    PROBABILITY,
    _log_cloglog,
    lambda raw: -m.exp(raw),
    unitless=True,
)
SOFTMAX = Link(
    "softmax",
    lambda p: np.log(p[..., 1:] / p[..., :1]),
    lambda raw: m.exp(_log_softmax(raw)),
    PROBABILITY,
    _log_softmax,
    unitless=True,
    condition=("sum to 1", lambda p: not (np.abs(p.sum(axis=-1) - 1) > 1e-6).any()),
)
"""Acts on a whole vector: K probabilities from K - 1 raw values, with the first class as the reference."""

LINKS = {link.name: link for link in (IDENTITY, LOG, SOFTPLUS, ABS, SQRT, INVERSE, LOGIT, PROBIT, CLOGLOG)}
"""The links that users may choose between."""
