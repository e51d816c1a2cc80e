"""Each row's negative log-likelihood, with its derivatives in the row's raw values. JAX is used here."""

from collections.abc import Callable
from contextvars import copy_context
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

BLOCK_ROWS = 16_384
"""Kernels are compiled for this many rows and for `FEW_ROWS`, so that new data never recompile."""
FEW_ROWS = 1024
_FEW_TAILS = 128
"""A tail can cost a hundred densities, so a few censored rows are padded less."""
_STEEPNESS = 10.0
WALL_REACH = 3.6
"""Further than this from a wall, on the log scale, its push is below rounding."""


class Term(NamedTuple):
    """An event, packed for its kernel."""

    kind: str
    rows: Array
    data: Array
    """One line for the signed weights, one for each bound and one for each given argument."""


class Derivatives(NamedTuple):
    nll: Array
    """(rows,), weighted, and without the terms that hold no parameter."""
    gradient: Array
    """(k, rows)."""
    hessian: Array
    """(pairs, rows), in the order of `pairs(k)`."""
    wall: float
    """How much of the summed NLL is the penalty that keeps spreads and shapes finite."""

    @property
    def diagonal(self) -> Array:
        """(k, rows): each raw value's own second derivative."""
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


def walls_around(family: Family, start: Array, barrier_distance: float | None = None) -> Array:
    """Limits, (2, k), on the log of each positive spread and shape, either side of these raw values."""
    walls = np.outer([-np.inf, np.inf], np.ones(len(start)))
    for parameter, at in _walled(family):
        walls[:, at] = wall_scale(parameter, start[at]) + np.array([[-1], [1]]) * (
            barrier_distance or parameter.barrier_distance
        )
    return walls


def has_kink(family: Family, raw: Array, observed: Observed) -> bool:
    """Whether the density of these rows, at raw values (k, rows), uses `kink` anywhere."""

    def density(width: float) -> Array:
        maths.rounding.set(width)
        return family.log_kernel(observed.y, **family.linked(raw.T), **observed.given)

    return bool((copy_context().run(density, 0.0) > copy_context().run(density, 1.0)).any())


def derivatives(
    family: Family,
    raw: Array,
    terms: list[Term],
    walls: Array | None = None,
    rounding: float = 0.0,
    second: bool = True,
) -> Derivatives:
    """The NLL and its first two derivatives at raw values of shape (k, rows).

    The `walls` are soft. With them, a likelihood that grows without bound as a scale shrinks still has an optimum.
    Without `second` derivatives it is quicker, but has a kernel of its own to compile.
    """
    k, count = raw.shape
    if len(terms) == 1 and isinstance(terms[0].rows, slice):
        lines = _run(family, terms[0].kind, second, raw, terms[0].data, rounding)
    else:
        lines = np.zeros((1 + k + second * len(pairs(k)), count))
        for kind, rows, data in terms:
            chosen = raw if isinstance(rows, slice) else raw.take(rows, axis=1)
            for line, part in zip(lines, _run(family, kind, second, chosen, data, rounding), strict=True):
                line[rows] += part
    wall = 0.0
    if walls is not None and _near_wall(family, raw, walls):
        weights = np.zeros(count)
        for _, rows, data in terms:
            weights[rows] = np.abs(data[0])
        penalty = _run(family, "wall", second, raw, weights[None], walls)
        lines, wall = lines + penalty, penalty[0].sum()
    return Derivatives(lines[0], lines[1 : 1 + k], lines[1 + k :], wall)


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


def _run(family: Family, kind: str, second: bool, raw: Array, data: Array, setting: Array) -> Array:
    kernel, (k, count) = _kernel(family, kind, second), raw.shape
    size = BLOCK_ROWS if count > 3 * FEW_ROWS and k <= 16 else FEW_ROWS
    size = _FEW_TAILS if count <= 3 * _FEW_TAILS and kind not in ("exact", "wall") else size
    return run_in_blocks(lambda *blocks: kernel(*blocks, setting), size, raw.astype(float, copy=False), data)


def _walled(family: Family) -> list[tuple[Parameter, slice]]:
    """The spreads and shapes that are positive, or that lie in an open interval."""
    return [(p, at) for p, at in family.layout() if at.start and np.isfinite(p.domain.lower) and not p.domain.closed]


def wall_scale(parameter: Parameter, raw: Array) -> Array:
    """The scale on which walls stand: a log or a logit."""
    return raw if parameter.link.unitless else parameter.link.log(raw)


def _near_wall(family: Family, raw: Array, walls: Array) -> bool:
    for parameter, at in _walled(family):
        logs = wall_scale(parameter, raw[at])
        if min((logs.min(axis=1) - walls[0, at]).min(), (walls[1, at] - logs.max(axis=1)).min()) < WALL_REACH:
            return True
    return False


def _linked(family: Family, raw: tuple[Array, ...]) -> Params:
    return {
        p.name: Linked(jnp.stack(raw[at], axis=-1) if p.columns else raw[at.start], p.link) for p, at in family.layout()
    }


@lru_cache(maxsize=256)
def _kernel(family: Family, kind: str, second: bool) -> Callable[..., Array]:
    """A function of the raw values, a term's data, and one setting: the walls, or else the rounding of a kink."""

    def row_nll(raw: tuple[Array, ...], data: Array, setting: Array) -> Array:
        if kind == "wall":
            logs = [(j, wall_scale(p, raw[j])) for p, at in _walled(family) for j in range(at.start, at.stop)]
            excesses = [excess for j, log in logs for excess in (setting[0, j] - log, log - setting[1, j])]
            return data[0] * sum(exp(_STEEPNESS * excess) for excess in excesses) / _STEEPNESS
        maths.rounding.set(setting)
        params = _linked(family, raw)
        bounds, given = tuple(data[1 : len(data) - len(family.given)]), data[len(data) - len(family.given) :]
        nll = -data[0] * log_probability(family, kind, bounds, params | dict(zip(family.given, given, strict=True)))  # type: ignore[arg-type]
        for p in family.parameters:
            if not p.domain.covers(p.link.range):
                value = params[p.name].value.reshape(len(nll), -1)
                nll = jnp.where(((value > p.domain.lower) & (value < p.domain.upper)).all(axis=1), nll, jnp.inf)
        return nll

    def kernel(lines: Array, data: Array, setting: Array) -> Array:
        raw = tuple(lines)
        ones, zeros = jnp.ones_like(raw[0]), jnp.zeros_like(raw[0])

        # Rows do not interact, so a derivative along all rows at once gives each row's own.
        def nll_and_gradient(*values: Array) -> tuple[Array, tuple[Array, ...]]:
            nll, pull_back = jax.vjp(lambda *values: copy_context().run(row_nll, values, data, setting), *values)
            return nll, pull_back(ones)

        if not second:
            nll, gradient = nll_and_gradient(*raw)
            return jnp.stack([nll, *gradient])
        if len(raw) > 4:  # One batched pass compiles faster than many.
            (nll, gradient), (_, columns) = jax.vmap(
                lambda unit: jax.jvp(nll_and_gradient, raw, tuple(entry + zeros for entry in unit)), out_axes=(None, 0)
            )(jnp.eye(len(raw)))
            return jnp.concatenate([jnp.stack([nll, *gradient]), *(column[j:] for j, column in enumerate(columns))])
        hessian: list[Array] = []
        for j in range(len(raw)):

            def along(value: Array, j: int = j) -> tuple[Array, tuple[Array, ...]]:
                return nll_and_gradient(*raw[:j], value, *raw[j + 1 :])

            (nll, gradient), (_, column) = jax.jvp(along, (raw[j],), (ones,))
            hessian += column[j:]
        return jnp.stack([nll, *gradient, *hessian])

    return jit(kernel)
