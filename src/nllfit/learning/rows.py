"""Which rows each member is judged on, and the batches that it trains on."""

from collections.abc import Iterator
from itertools import cycle

import jax
import numpy as np

from nllfit.families.maths import Array
from nllfit.learning.inputs import Features
from nllfit.learning.loss import Targets
from nllfit.learning.pools import Pools
from nllfit.learning.training import STRIDE

FORGOTTEN = 0.05
"""How often training hides an embedded level, so that a network learns what to say about an unknown one."""


def draw_folds(rng: np.random.Generator, rows: int, members: int) -> list[Array]:
    """A fold for each pair of members, of at most an eighth of the rows. Member m holds out fold m % len(folds)."""
    count = min(max(members // 2, 1), rows)
    size = min(rows / max(count, 8), max(1000, rows / 128))
    return np.array_split(rng.permutation(rows)[: max(round(size * count), count)], count)


def draw_batches(
    rng: np.random.Generator, pools: Pools, held: Array, size: int
) -> Iterator[tuple[list[Features], Targets]]:
    """Endless batches. Each pass over a pool draws its rows in proportion to their weights, but for those `held`."""
    needed, queue = STRIDE * size, np.empty(0, np.int32)
    for turn in cycle(range(pools.count)):
        examples = pools[turn]
        passes = _passes(rng, examples.observed.weights, held[:0] if turn else held, needed)
        queue = np.concatenate([queue[:0] if pools.count > 1 else queue, *passes])
        while len(queue) >= needed:
            rows, queue = queue[:needed].reshape(STRIDE, size), queue[needed:]
            inputs = [part.take(rows) for part in examples.features]
            for part in inputs:
                part.codes[rng.random(part.codes.shape) < FORGOTTEN] = 0
            yield inputs, jax.tree.map(lambda values, rows=rows: values.take(rows, axis=0), examples.laid_out[1])


def _passes(rng: np.random.Generator, weights: Array, held: Array, needed: int) -> Iterator[Array]:
    edges, count = weights.copy(), len(weights) - len(held)
    edges[held] = 0
    edges = edges.cumsum() * (count / edges.sum())
    for _ in range(-(-needed // count)):
        yield rng.permutation(np.searchsorted(edges, np.arange(count) + rng.uniform(0.01, 0.99)).astype(np.int32))
