"""Each row's negative log-likelihood, with its derivatives in the row's linear predictors. JAX is used here."""

from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nllfit.families import maths
from nllfit.families.base import Family, Parameter, Params
from nllfit.families.maths import Array, Linked, exp
from nllfit.families.observed import Observed, log_probability
from nllfit.plumbing.arrays import Floats, RowIndex

BLOCK_ROWS = 16_384
"""Kernels are compiled for this many rows and for `FEW_ROWS`, so that new data never recompile."""
FEW_ROWS = 1024
_FEW_TAILS = 128
"""A tail can cost a hundred densities, so a few censored rows are padded less."""
_STEEPNESS = 10.0
"""A barrier adds exp(steepness × overshoot) / steepness to each row's NLL."""
_RANGE_STEEPNESS = 60.0
"""The ends of a shape's fitted range lie near values that data do have, which must not feel them."""
_OUT_OF_REACH = -36.0
"""An exponent at which a barrier's push is below rounding."""


class Term(NamedTuple):
    """An event, packed for its kernel."""

    kind: str
    rows: RowIndex
    data: Floats
    """One line for the signed weights, one for each bound and one for each given argument."""


class Barrier(NamedTuple):
    """Soft limits on each linear predictor, or on its log. With them, an unbounded likelihood still has an optimum."""

    lower: Floats
    upper: Floats
    steepness: Floats


@dataclass(frozen=True, eq=False)
class Easing:
    """How a fit alters the likelihood, so that Newton's method can find its optimum."""

    barrier: Barrier | None = None
    rounding: float = 0.0
    """The width over which a density's kink is rounded off, in units of its scale."""
    edge_weight: float = 0.0
    """Of a log barrier at the edges of a parameter's domain, where its link could take it past them."""
    is_kinked: bool = False


UNEASED = Easing()


class Derivatives(NamedTuple):
    nll: Floats
    """(rows,), weighted, and without the terms that hold no parameter."""
    gradient: Floats
    """(k, rows)."""
    hessian: Floats
    """(pairs, rows), in the order of `pairs(k)`."""
    barrier: float
    """How much of the summed NLL comes from barriers."""

    @property
    def diagonal(self) -> Floats:
        """(k, rows): each linear predictor's own second derivative."""
        return self.hessian[[i == j for i, j in pairs(len(self.gradient))]]


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit`. In JAX 0.10, the last for Python 3.11, the older code generator is as good and twice as quick."""
    quick = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
    return jax.jit(function, compiler_options=quick if jax.__version_info__[:2] == (0, 10) else None)


def pairs(k: int) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(range(k), 2))


def pack(family: Family, observed: Observed) -> list[Term]:
    return [
        Term(
            kind,
            rows,
            np.array([sign * observed.weights[rows], *bounds, *(observed.given[g][rows] for g in family.given)]),
        )
        for kind, rows, bounds, sign in observed.events()
    ]


def barrier_around(family: Family, start: Floats, distance: float | None = None) -> Barrier:
    """Limits either side of these linear predictors for each positive spread and shape, or else at a fitted range."""
    barrier = Barrier(np.full(len(start), -np.inf), np.full(len(start), np.inf), np.full(len(start), _STEEPNESS))
    for parameter, at in _limited(family):
        if parameter.fitted_range:
            lower, upper = barrier_scale(parameter, parameter.link.forward(np.array(parameter.fitted_range)))
            barrier.lower[at], barrier.upper[at], barrier.steepness[at] = lower, upper, _RANGE_STEEPNESS
        else:
            centre, room = barrier_scale(parameter, start[at]), distance or parameter.barrier_distance
            barrier.lower[at], barrier.upper[at] = centre - room, centre + room
    return barrier


def has_edges(family: Family) -> bool:
    """Whether some link can take its parameter out of its domain, as an identity link can a rate."""
    return any(not parameter.domain.covers(parameter.link.range) for parameter in family.parameters)


def has_kink(family: Family, eta: Array, observed: Observed) -> bool:
    """Whether the density of these rows, at linear predictors (k, rows), uses `kink` anywhere."""

    def density(width: float) -> Array:
        maths.rounding.set(width)
        return family.log_kernel(observed.y, **family.linked(eta.T), **observed.given)

    return bool((copy_context().run(density, 0.0) > copy_context().run(density, 1.0)).any())


def derivatives(
    family: Family, eta: Floats, terms: list[Term], easing: Easing = UNEASED, second: bool = True
) -> Derivatives:
    """The NLL and its first two derivatives at linear predictors of shape (k, rows).

    Without `second` derivatives it is quicker, but has a kernel of its own to compile.
    """
    k, count = eta.shape
    if len(terms) == 1 and isinstance(terms[0].rows, slice):
        lines = _run(family, terms[0].kind, second, eta, terms[0].data, easing.rounding)
    else:
        lines = np.zeros((1 + k + second * len(pairs(k)), count))
        for kind, rows, data in terms:
            chosen = eta if isinstance(rows, slice) else eta.take(rows, axis=1)
            for line, part in zip(lines, _run(family, kind, second, chosen, data, easing.rounding), strict=True):
                line[rows] += part
    barriers: dict[str, Floats | float] = {"edge": easing.edge_weight} if easing.edge_weight else {}
    if easing.barrier is not None and _is_near(family, eta, easing.barrier):
        barriers["barrier"] = np.array(easing.barrier)
    of_barriers = 0.0
    for kind, setting in barriers.items():
        weights = np.zeros(count)
        for _, rows, data in terms:
            weights[rows] = np.abs(data[0])
        added = _run(family, kind, second, eta, weights[None], setting)
        lines, of_barriers = lines + added, of_barriers + added[0].sum()
    return Derivatives(lines[0], lines[1 : 1 + k], lines[1 + k :], of_barriers)


def run_in_blocks(kernel: Callable[..., Array], size: int, *arrays: Array) -> Array:
    """A compiled kernel, on blocks of one size, in double precision. Rows lie along the last axis, in and out."""
    count = arrays[0].shape[-1]
    with jax.enable_x64(True):
        results = [
            np.asarray(kernel(*(padded(lines[..., first : first + size], size) for lines in arrays)))
            for first in range(0, count, size)
        ]
    return (results[0] if len(results) == 1 else np.concatenate(results, axis=-1))[..., :count]


def padded(values: Array, size: int, axis: int = -1) -> Array:
    """Lengthened to `size` along an axis with copies of the first entry, which is as legal as any."""
    if (count := values.shape[axis]) == size:
        return values
    shape = list(values.shape)
    shape[axis] = size
    result = np.empty(shape, values.dtype)
    source, target = values.swapaxes(0, axis), result.swapaxes(0, axis)
    target[:count], target[count:] = source, source[:1]
    return result


def _run(family: Family, kind: str, second: bool, eta: Array, data: Array, setting: Array) -> Array:
    kernel, (k, count) = _kernel(family, kind, second), eta.shape
    size = BLOCK_ROWS if count > 3 * FEW_ROWS and k <= 16 else FEW_ROWS
    size = _FEW_TAILS if count <= 3 * _FEW_TAILS and kind not in ("exact", "barrier", "edge") else size
    return run_in_blocks(lambda *blocks: kernel(*blocks, setting), size, eta.astype(float, copy=False), data)


def _is_positive(parameter: Parameter) -> bool:
    """Or in an open interval."""
    return bool(np.isfinite(parameter.domain.lower)) and not parameter.domain.closed


def _limited(family: Family) -> list[tuple[Parameter, slice]]:
    """The spreads and shapes that have barriers."""
    return [(p, at) for p, at in family.layout() if p.role != "location" and (p.fitted_range or _is_positive(p))]


def barrier_scale(parameter: Parameter, eta: Array) -> Array:
    """The scale on which barriers stand: for a positive parameter, a log or a logit."""
    return parameter.link.log(eta) if _is_positive(parameter) and not parameter.link.unitless else eta


def _is_near(family: Family, eta: Floats, barrier: Barrier) -> bool:
    for parameter, at in _limited(family):
        values = barrier_scale(parameter, eta[at])
        overshoot = np.maximum(barrier.lower[at] - values.min(axis=1), values.max(axis=1) - barrier.upper[at])
        if (barrier.steepness[at] * overshoot > _OUT_OF_REACH).any():
            return True
    return False


def _barrier_penalty(family: Family, eta: tuple[Array, ...], barrier: Barrier) -> Array:
    total = 0.0
    for parameter, at in _limited(family):
        for j in range(at.start, at.stop):
            value, steepness = barrier_scale(parameter, eta[j]), barrier.steepness[j]
            for overshoot in (barrier.lower[j] - value, value - barrier.upper[j]):
                total += exp(steepness * overshoot) / steepness
    return total


def _edge_penalty(family: Family, eta: tuple[Array, ...]) -> Array:
    """Minus the log of the distance to each edge that a link can cross."""
    total: Array = 0.0
    for parameter, at in family.layout():
        domain, reachable = parameter.domain, parameter.link.range
        for value in map(parameter.link.inverse, eta[at] if not domain.covers(reachable) else ()):
            total -= jnp.log(value - domain.lower) if reachable.lower < domain.lower else 0.0
            total -= jnp.log(domain.upper - value) if reachable.upper > domain.upper else 0.0
    return total


def _linked(family: Family, eta: tuple[Array, ...]) -> Params:
    return {
        p.name: Linked(jnp.stack(eta[at], axis=-1) if p.columns else eta[at.start], p.link) for p, at in family.layout()
    }


@lru_cache(maxsize=256)
def _kernel(family: Family, kind: str, second: bool) -> Callable[..., Array]:
    """A function of the linear predictors, a term's data, and the part of the easing that this kind uses."""

    def row_nll(eta: tuple[Array, ...], data: Array, setting: Array) -> Array:
        if kind == "barrier":
            return data[0] * _barrier_penalty(family, eta, Barrier(*setting))
        if kind == "edge":
            return data[0] * setting * _edge_penalty(family, eta)
        maths.rounding.set(setting)
        params = _linked(family, eta)
        bounds, given = tuple(data[1 : len(data) - len(family.given)]), data[len(data) - len(family.given) :]
        nll = -data[0] * log_probability(family, kind, bounds, params | dict(zip(family.given, given, strict=True)))  # type: ignore[arg-type]
        for p in family.parameters:
            if not p.domain.covers(p.link.range):
                value = params[p.name].value.reshape(len(nll), -1)
                nll = jnp.where(((value > p.domain.lower) & (value < p.domain.upper)).all(axis=1), nll, jnp.inf)
        return nll

    def kernel(lines: Array, data: Array, setting: Array) -> Array:
        eta = tuple(lines)
        ones, zeros = jnp.ones_like(eta[0]), jnp.zeros_like(eta[0])

        # Rows do not interact, so a derivative along all rows at once gives each row's own.
        def nll_and_gradient(*values: Array) -> tuple[Array, tuple[Array, ...]]:
            nll, pull_back = jax.vjp(lambda *values: copy_context().run(row_nll, values, data, setting), *values)
            return nll, pull_back(ones)

        if not second:
            nll, gradient = nll_and_gradient(*eta)
            return jnp.stack([nll, *gradient])
        if len(eta) > 4:  # One batched pass compiles faster than many.
            (nll, gradient), (_, columns) = jax.vmap(
                lambda unit: jax.jvp(nll_and_gradient, eta, tuple(entry + zeros for entry in unit)), out_axes=(None, 0)
            )(jnp.eye(len(eta)))
            return jnp.concatenate([jnp.stack([nll, *gradient]), *(column[j:] for j, column in enumerate(columns))])
        hessian: list[Array] = []
        for j in range(len(eta)):

            def along(value: Array, j: int = j) -> tuple[Array, tuple[Array, ...]]:
                return nll_and_gradient(*eta[:j], value, *eta[j + 1 :])

            (nll, gradient), (_, column) = jax.jvp(along, (eta[j],), (ones,))
            hessian += column[j:]
        return jnp.stack([nll, *gradient, *hessian])

    return jit(kernel)
