"""Links: maps from an unconstrained value, which optimisers move freely, to a legal parameter."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, SupportsIndex

import numpy as np

from nllfit.families import maths as m
from nllfit.families.maths import Array
from nllfit.families.support import NON_NEGATIVE, POSITIVE, PROBABILITY, REAL, Support

Map = Callable[[Array], Array]
_RELATIVE_STEP = 1e-5
"""A central difference is most precise at about the cube root of rounding."""


@dataclass(frozen=True)
class Link:
    name: str
    forward: Map
    """From the parameter to its linear predictor."""
    inverse: Map
    """From the linear predictor to the parameter."""
    range: Support
    exact_log: Map | None = None
    exact_log1m: Map | None = None
    unitless: bool = False
    """Whether a step of 1 in the linear predictor means the same whatever the units of y."""
    condition: tuple[str, Map] | None = None
    """For a link on a whole vector, what its values must do, in words and as a test."""
    exact_slope: Map | None = None

    def slope(self, raw: Array) -> Array:
        """The derivative of the parameter in its linear predictor, for a link that acts on each value alone."""
        if self.exact_slope:
            return self.exact_slope(raw)
        step = _RELATIVE_STEP * (1.0 if self.unitless else np.abs(raw) + (raw == 0))
        return (self.inverse(raw + step) - self.inverse(raw - step)) / (2 * step)

    def log(self, raw: Array) -> Array:
        return self.exact_log(raw) if self.exact_log else m.log(self.inverse(raw))

    def log1m(self, raw: Array) -> Array:
        return self.exact_log1m(raw) if self.exact_log1m else m.log1p(-self.inverse(raw))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """The links below hold lambdas, so they are pickled by name."""
        return next((name for name, value in globals().items() if value is self), None) or super().__reduce_ex__(
            protocol
        )


def _same(x: Array) -> Array:
    return x


def _log_softplus(raw: Array) -> Array:
    return m.where(raw < -40, raw, m.log(m.softplus(m.maximum(raw, -41.0))))


def _log1m_cloglog(raw: Array) -> Array:
    return -m.exp(m.minimum(raw, 700.0))  # An overflow makes derivatives NaN, even in a branch that is not taken.


def _log_cloglog(raw: Array) -> Array:
    return m.where(raw < -40, raw, m.log1mexp(_log1m_cloglog(m.minimum(m.maximum(raw, -41.0), 8.0))))


def _log_softmax(raw: Array) -> Array:
    logits = m.concatenate(m.zeros_like(raw[..., :1]), raw)
    return logits - m.logsumexp(logits)[..., None]


IDENTITY = Link("identity", _same, _same, REAL, exact_slope=np.ones_like)
LOG = Link("log", m.log, m.exp, POSITIVE, _same, m.log1mexp, unitless=True, exact_slope=np.exp)
SOFTPLUS = Link("softplus", lambda x: x + m.log(-m.expm1(-x)), m.softplus, POSITIVE, _log_softplus, exact_slope=m.expit)
ABS = Link("abs", _same, m.absolute, NON_NEGATIVE)
SQRT = Link("sqrt", m.sqrt, lambda raw: raw**2, NON_NEGATIVE)
INVERSE = Link("inverse", lambda x: 1 / x, lambda raw: 1 / raw, REAL)
LOGIT = Link(
    "logit",
    m.logit,
    m.expit,
    PROBABILITY,
    lambda raw: -m.softplus(-raw),
    lambda raw: -m.softplus(raw),
    unitless=True,
    exact_slope=lambda raw: m.expit(raw) * m.expit(-raw),
)
PROBIT = Link(
    "probit",
    m.ndtri,
    m.ndtr,
    PROBABILITY,
    m.log_ndtr,
    lambda raw: m.log_ndtr(-raw),
    unitless=True,
    exact_slope=lambda raw: m.exp(-(raw**2) / 2 - m.LOG_SQRT_2PI),
)
CLOGLOG = Link(
    "cloglog",
    lambda p: m.log(-m.log1p(-p)),
    lambda raw: -m.expm1(_log1m_cloglog(raw)),
    PROBABILITY,
    _log_cloglog,
    _log1m_cloglog,
    unitless=True,
    exact_slope=lambda raw: m.exp(raw + _log1m_cloglog(raw)),
)
SOFTMAX = Link(
    "softmax",
    lambda p: m.log(p[..., 1:] / p[..., :1]),
    lambda raw: m.exp(_log_softmax(raw)),
    PROBABILITY,
    _log_softmax,
    unitless=True,
    condition=("sum to 1", lambda p: not (np.abs(p.sum(axis=-1) - 1) > 1e-6).any()),
)
"""Acts on a whole vector: K probabilities from K - 1 linear predictors, with the first class as the reference."""
INCREASING = Link(
    "first, then log of each step",
    lambda cuts: m.concatenate(cuts[..., :1], m.log(cuts[..., 1:] - cuts[..., :-1])),
    lambda raw: m.cumsum(m.concatenate(raw[..., :1], m.exp(raw[..., 1:])), axis=-1),
    REAL,
    unitless=True,
    condition=("increase", lambda cuts: not (np.diff(cuts) <= 0).any()),
)


def _logit_between(lower: float, upper: float) -> Link:
    return Link(
        f"logit from {lower:g} to {upper:g}",
        lambda x: m.logit((x - lower) / (upper - lower)),
        lambda raw: lower + (upper - lower) * m.expit(raw),
        Support(f"between {lower:g} and {upper:g}, excluding both", lower, upper),
        unitless=True,
    )


LOGIT_TO_HALF, LOGIT_FROM_ONE = _logit_between(0, 0.5), _logit_between(1, 2)
LATENT = replace(IDENTITY, unitless=True)
"""The identity, on a scale that has no units."""

LINKS = {link.name: link for link in (IDENTITY, LOG, SOFTPLUS, ABS, SQRT, INVERSE, LOGIT, PROBIT, CLOGLOG)}
"""The links that users may choose between."""
