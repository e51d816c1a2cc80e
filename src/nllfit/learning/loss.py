"""The training loss of any family, for networks that read a table. JAX is used here."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nllfit.families.base import Family, Params
from nllfit.families.distribution import Floats
from nllfit.families.observed import Kind, Observed, log_probability
from nllfit.learning.head import Head
from nllfit.learning.inputs import Features
from nllfit.learning.layers import Weights, forward

jax.tree_util.register_dataclass(Head)

_PULL_INTO_SUPPORT, _PULL_FROM_BEYOND = 10.0, 0.01
"""Gradients for each unit of output: strong where a row has no likelihood, gentle where one is past a bound."""


class Targets(NamedTuple):
    """What was observed, with an entry for every row in each array, so that rows can be drawn into batches."""

    events: list[tuple[Floats, tuple[Floats, ...]]]
    """For each term of the likelihood, its sign, or 0 in the rows that lack it, and its bounds."""
    given: Params
    offsets: Floats


def lay_out(observed: Observed, offsets: Floats) -> tuple[tuple[Kind, ...], Targets]:
    kinds, events = [], []
    for kind, rows, bounds, sign in observed.events():
        signs, filled = np.zeros(len(observed)), tuple(np.full(len(observed), bound[0]) for bound in bounds)
        for whole, values in zip((signs, *filled), (sign, *bounds), strict=True):
            whole[rows] = values
        kinds.append(kind)
        events.append((signs, filled))
    return tuple(kinds), Targets(events, observed.given, offsets)


def likelihood_loss(
    family: Family, kinds: tuple[Kind, ...], head: Head, outputs: jax.Array, targets: Targets, plain: bool = False
) -> jax.Array:
    """A stand-in for the mean NLL of outputs (rows, k), which has its gradient, made safe to follow.

    Networks work in single precision, but the density is in double, for large counts and for y far from 0.
    """
    still = jax.lax.stop_gradient(outputs).astype(jnp.float64)
    held = still.clip(*head.bounds)
    slope = jnp.zeros_like(held)
    for kind, (signs, bounds) in zip(kinds, targets.events, strict=True):

        def logliks(values: jax.Array, kind: Kind = kind, bounds: tuple[Floats, ...] = bounds) -> jax.Array:
            raw = head.start + head.unit * values + targets.offsets
            return log_probability(family, kind, bounds, family.linked(raw) | targets.given)

        loglik, pull_back = jax.vjp(logliks, held)
        (part,) = pull_back(-signs)
        # A row outside the support has no slope, so it is drawn back to the start, where every row is inside.
        part = jnp.where(jnp.isfinite(loglik)[:, None] & jnp.isfinite(part), part, _PULL_INTO_SUPPORT * held)
        slope += jnp.where(signs[:, None] == 0, 0, part)
    # Beyond a bound the only way is back, so an output that has reached one can still recover.
    slope = jnp.where(slope * (still - held) < 0, 0, slope).clip(-1e12, 1e12) + _PULL_FROM_BEYOND * (still - held)
    if not plain:
        # The NLL alone neglects the mean wherever the spread has grown. So each row counts in proportion to its
        # spread, which is half way to the natural gradient. That weight does not depend on y, and so brings no bias.
        emphasis = jnp.exp(held @ head.widening)[:, None]
        slope *= emphasis / emphasis.mean()
    slope /= jnp.sqrt(1 + (slope**2).sum(axis=1).mean())  # No batch may count for much more than another.
    return (outputs * slope.astype(jnp.float32)).sum() / len(outputs)


@dataclass(frozen=True)
class TableLoss:
    family: Family
    kinds: tuple[Kind, ...]
    order: tuple[int, ...]
    """For each raw value, its place among the outputs of all the networks."""
    activation: str
    plain: bool

    def __call__(self, networks: list[Weights], batch: tuple[list[Features], Targets], head: Head) -> jax.Array:
        features, targets = batch
        outputs = jnp.hstack([forward(*pair, self.activation) for pair in zip(networks, features, strict=True)])
        if self.order != tuple(sorted(self.order)):
            outputs = outputs[:, np.array(self.order)]
        return likelihood_loss(self.family, self.kinds, head, outputs, targets, self.plain)
