"""The batches of rows that a network trains on."""

from collections.abc import Callable, Iterator
from itertools import cycle
from typing import TypeAlias

import jax
import numpy as np

from nllfit.families.distribution import Floats
from nllfit.learning.inputs import Features
from nllfit.learning.loss import Targets
from nllfit.learning.pools import Pools
from nllfit.learning.splitter import Rows
from nllfit.learning.training import STRIDE

FORGOTTEN = 0.05
"""How often training hides an embedded level, so that a network learns what to say about an unknown one."""

Unseen: TypeAlias = Callable[[Floats], Rows]
"""From the marks of some rows to those among them that a member holds out."""


def draw_batches(
    rng: np.random.Generator, pools: Pools, unseen: Unseen | None, size: int
) -> Iterator[tuple[list[Features], Targets]]:
    """Endless batches. Each pass over a pool draws its rows in proportion to their weights, but for those `unseen`."""
    needed, queue, weights = STRIDE * size, np.empty(0, np.int32), None
    for turn in cycle(range(pools.count)):
        examples = pools[turn]
        if weights is None or pools.count > 1:
            queue, weights = queue[:0], examples.observed.weights.copy()
            if unseen:
                weights[unseen(examples.marks)] = 0
        queue = np.concatenate([queue, *_passes(rng, weights, needed)])
        while len(queue) >= needed:
            rows, queue = queue[:needed].reshape(STRIDE, size), queue[needed:]
            inputs = [part.take(rows) for part in examples.features]
            for part in inputs:
                part.codes[rng.random(part.codes.shape) < FORGOTTEN] = 0
            yield inputs, jax.tree.map(lambda values, rows=rows: values.take(rows, axis=0), examples.laid_out[1])


def _passes(rng: np.random.Generator, weights: Floats, needed: int) -> Iterator[Rows]:
    """Systematic resampling, shuffled: with equal weights, a pass has each row once."""
    count = np.count_nonzero(weights)
    edges = weights.cumsum() * (count / weights.sum())
    for _ in range(-(-needed // count) if count else 0):
        yield rng.permutation(np.searchsorted(edges, np.arange(count) + rng.uniform(0.01, 0.99)).astype(np.int32))
