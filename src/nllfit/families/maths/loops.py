"""Series and continued fractions, whose length differs from row to row, in NumPy and JAX alike."""

from collections.abc import Callable
from functools import wraps

import numpy as np

from nllfit.families.maths import Array, is_jax, plain

_ROWS_IN_STEP = 1024
_ROWS_IN_CACHE = 16_384


def count_down(step: Callable[..., Array], count: Array, first: float, *arguments: Array) -> Array:
    """Starting from `first`, repeat value = step(n, value, *arguments) for n from each row's count down to 1.

    Rows are sorted by their counts, so that a few long series do not hold up the rest.
    """
    if is_jax(count, *arguments):
        return _count_down_in_jax(step, count, first, arguments)
    shape = np.broadcast_shapes(*map(np.shape, (count, *arguments)))
    counts = np.broadcast_to(np.nan_to_num(count, posinf=0), shape).ravel().astype(np.int64)
    order = np.argsort(-counts)
    lines = [np.broadcast_to(argument, shape).ravel()[order] for argument in arguments]
    value, descending = np.full(len(order), first), -counts[order]
    for start in range(0, len(order), _ROWS_IN_CACHE):
        for n in range(-descending[start], 0, -1):
            rows = slice(start, min(start + _ROWS_IN_CACHE, np.searchsorted(descending, -n, side="right")))
            value[rows] = step(float(n), value[rows], *(line[rows] for line in lines))
    value[order] = value.copy()
    return value.reshape(shape)


def _count_down_in_jax(step: Callable[..., Array], count: Array, first: float, arguments: tuple[Array, ...]) -> Array:
    import jax.numpy as jnp
    from jax import lax

    def run(lines: list[Array]) -> Array:
        counts, *rest = lines

        def advance(state: tuple[Array, Array]) -> tuple[Array, Array]:
            n, value = state
            return n - 1, jnp.where(n <= counts, step(n, value, *rest), value)

        return lax.while_loop(lambda state: state[0] > 0, advance, (counts.max(), jnp.full_like(counts, first)))[1]

    count = lax.stop_gradient(jnp.floor(jnp.nan_to_num(1.0 * count, posinf=0)))
    lines = jnp.broadcast_arrays(count, *arguments)
    shape, size = lines[0].shape, lines[0].size
    if size <= 2 * _ROWS_IN_STEP:
        return run(lines)
    order = jnp.argsort(lines[0].ravel().astype(jnp.int32))
    batches = jnp.pad(order, (-size % _ROWS_IN_STEP, 0), mode="edge").reshape(-1, _ROWS_IN_STEP)
    values = lax.map(run, [line.ravel()[batches] for line in lines]).ravel()[-size:]
    return values[jnp.zeros_like(order).at[order].set(jnp.arange(size))].reshape(shape)


def looping(function: Callable[..., Array]) -> Callable[..., Array]:
    """Let JAX differentiate an elementwise function that uses `count_down`.

    A loop of unknown length has only forward derivatives, so they are taken here and handed on as plain factors.
    """

    @wraps(function)
    def differentiable(*given: Array) -> Array:
        arguments = [plain(argument) for argument in given]
        if not (traced := [j for j, argument in enumerate(arguments) if is_jax(argument)]):
            return function(*arguments)
        import jax
        import jax.numpy as jnp

        def evaluate(*values: Array) -> Array:
            replaced = dict(zip(traced, values, strict=True))
            return function(*(replaced.get(j, argument) for j, argument in enumerate(arguments)))

        def differentiate(values: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
            def along(direction: Array) -> tuple[Array, Array]:
                return jax.jvp(
                    evaluate, values, tuple(jnp.full_like(v, d) for v, d in zip(values, direction, strict=True))
                )

            value, partials = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(values)))
            return value, sum(partial * tangent for partial, tangent in zip(partials, tangents, strict=True))

        wrapped = jax.custom_jvp(evaluate)
        wrapped.defjvp(differentiate)
        return wrapped(*(1.0 * arguments[j] for j in traced))

    return differentiable
