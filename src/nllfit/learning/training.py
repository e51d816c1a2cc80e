"""Training an ensemble by stochastic gradients. It knows nothing of tables or families. JAX is used here."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import jax
import numpy as np

from nllfit.learning.optimiser import Schedule, State, Tree, advanced, initial_state
from nllfit.plumbing import progress
from nllfit.plumbing.parallel import map_threads

Loss: TypeAlias = Callable[[Tree, Tree, Tree], jax.Array]
"""A number from (weights, batch, constants). Equal losses share their compiled code, so make it a frozen dataclass."""

STRIDE = 20
"""Steps in one compiled call. Batches are gathered outside it, so the number of rows never causes a compilation."""
_CHECKPOINTS, _CHECKPOINT_POWER = 24, 2.5
"""They crowd towards the start, where the loss changes fastest and a noisy table stops."""
_ROUND = 5
"""Strides between two looks at the progress bar: few, so that Ctrl-C is soon heard."""
_PATIENCE = 3
"""Training ends at so many times the best step, once it has also gone one part in so many of the schedule further."""


class Trained(NamedTuple):
    members: list[Tree]
    """The averaged weights at the best checkpoint, in NumPy."""
    step: int
    history: list[float]
    """The validation loss at each checkpoint."""


def train(
    loss: Loss,
    members: Sequence[Tree],
    batches: Sequence[Iterator[Tree]],
    constants: Tree,
    schedule: Schedule,
    validate: Callable[[list[Tree]], float],
    stop_early: bool = True,
    together: bool | None = None,
) -> Trained:
    """Train the members in step, and keep them all at the checkpoint that `validate` scores lowest.

    Each member has its own endless `batches`, whose items hold `STRIDE` batches along their first axis. The members
    take a thread each, or run `together` as one mapped computation, which is the default on a GPU.
    """
    together = jax.default_backend() != "cpu" if together is None else together
    advance, settings = _compiled(loss, together), np.array(schedule, np.float32)
    states = [initial_state(weights) for weights in members]
    if together:
        states, batches = [_stack(states)], [map(_stack, zip(*batches, strict=True))]

    def run(job: tuple[int, int]) -> None:
        index, strides = job
        with jax.enable_x64(True):
            for _ in range(strides):
                states[index] = jax.block_until_ready(advance(states[index], next(batches[index]), constants, settings))

    history: list[float] = []
    best, lowest, done = Trained(list(members), 0, history), np.inf, 0
    last = -(-schedule.steps // STRIDE)
    shares = np.linspace(0, 1, _CHECKPOINTS + 1)[1:] ** _CHECKPOINT_POWER
    for checkpoint in np.unique(np.ceil(last * shares)).astype(int).tolist():
        while done < checkpoint:
            strides = min(checkpoint - done, _ROUND)
            jobs = [(index, strides) for index in range(len(states))]
            if not done:  # One thread compiles for all.
                run(jobs.pop())
            map_threads(run, jobs)
            done += strides
            progress.report(f"validation loss {history[-1]:.4f}" if history else "starting", done, last)
        averages = [jax.tree.map(np.array, state.average) for state in states]
        if together:
            averages = [jax.tree.map(lambda leaf, m=m: leaf[m], averages[0]) for m in range(len(members))]
        history.append(validate(averages))
        if history[-1] < lowest or not stop_early:
            best, lowest = Trained(averages, min(done * STRIDE, schedule.steps), history), history[-1]
        elif done * STRIDE > _PATIENCE * best.step + schedule.steps / _PATIENCE:
            break
    return best


def _stack(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


@lru_cache(maxsize=32)
def _compiled(loss: Loss, together: bool) -> Callable[..., State]:
    def advance(state: State, batches: Tree, constants: Tree, settings: jax.Array) -> State:
        def step(state: State, batch: Tree) -> tuple[State, None]:
            return advanced(state, jax.grad(loss)(state.weights, batch, constants), Schedule(*settings)), None

        return jax.lax.scan(step, state, batches)[0]

    return jax.jit(jax.vmap(advance, in_axes=(0, 0, None, None)) if together else advance)
