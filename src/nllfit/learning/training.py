"""Training an ensemble by stochastic gradients. It knows nothing of tables or families. JAX is used here.

Weights are a tree whose leaves lie in dicts. A leaf's name says how it is trained:

- "hidden...": a matrix, moved along its orthogonalised momentum (Muon).
- "linear...": by Adam, at the full rate from the first steps.
- any other: by Adam.

All but the linear weights warm up slowly, so the path passes through a linear model before it bends. Early stopping can
then end wherever between the two the data support.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from nllfit.families.maths import Array
from nllfit.plumbing import progress
from nllfit.plumbing.parallel import map_threads

Tree: TypeAlias = Any
Loss: TypeAlias = Callable[[Tree, Tree, Tree], Array]
"""A number from (weights, batch, constants). Equal losses share their compiled code, so make it a frozen dataclass."""

STRIDE = 20
"""Steps in one compiled call. Batches are gathered outside it, so the number of rows never causes a compilation."""
_CHECKPOINTS = 24


class Schedule(NamedTuple):
    steps: int
    learning_rate: float
    weight_decay: float


class Trained(NamedTuple):
    members: list[Tree]
    """The averaged weights at the best checkpoint, in NumPy."""
    step: int
    history: list[float]
    """The validation loss at each checkpoint."""


class _State(NamedTuple):
    weights: Tree
    momentum: Tree
    squares: Tree
    average: Tree
    step: Array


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
    zeros = jax.tree.map(np.zeros_like, members[0])
    states = [_State(weights, zeros, zeros, weights, np.zeros((), np.float32)) for weights in members]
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
    for checkpoint in np.unique(np.ceil(last * np.linspace(0, 1, _CHECKPOINTS + 1)[1:] ** 2.5)).astype(int).tolist():
        while done < checkpoint:
            strides = min(checkpoint - done, 5)  # Short rounds, so that Ctrl-C is soon heard.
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
        elif done * STRIDE > 3 * best.step + schedule.steps / 3:
            break
    return best


def _stack(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


@lru_cache(maxsize=32)
def _compiled(loss: Loss, together: bool) -> Callable[..., _State]:
    def advance(state: _State, batches: Tree, constants: Tree, settings: Array) -> _State:
        def step(state: _State, batch: Tree) -> tuple[_State, None]:
            return _update(state, jax.grad(loss)(state.weights, batch, constants), Schedule(*settings)), None

        return jax.lax.scan(step, state, batches)[0]

    return jax.jit(jax.vmap(advance, in_axes=(0, 0, None, None)) if together else advance)


def _update(state: _State, gradient: Tree, schedule: Schedule) -> _State:
    step = state.step + 1
    elapsed = jnp.minimum(step / schedule.steps, 1)
    full_rate = schedule.learning_rate * jnp.minimum(1, (1 - elapsed) / 0.7)
    warm_rate = full_rate * jnp.minimum(1, (elapsed / 0.15) ** 2)
    memory = 1 - 1 / (1 + 0.1 * step)  # The average is over the last tenth or so of the steps so far.

    def move(
        path: Any, weight: Array, slope: Array, momentum: Array, square: Array, average: Array
    ) -> tuple[Array, ...]:
        name, momentum = path[-1].key, 0.9 * momentum + 0.1 * slope
        if name.startswith("hidden"):
            direction = _orthogonalised(0.9 * momentum + 0.1 * slope) * (0.2 * max(weight.shape) ** 0.5)
        else:
            square = 0.97 * square + 0.03 * slope**2
            direction = momentum / (1 - 0.9**step) / (jnp.sqrt(square / (1 - 0.97**step)) + 1e-12)
        if weight.ndim == 2 or name == "gains":
            direction += schedule.weight_decay * weight
        weight -= (full_rate if name.startswith("linear") else warm_rate) * direction
        return weight, momentum, square, memory * average + (1 - memory) * weight

    moved = jax.tree.map_with_path(move, state.weights, gradient, state.momentum, state.squares, state.average)
    weights, momentum, squares, average = jax.tree.transpose(jax.tree.structure(gradient), None, moved)
    return _State(weights, momentum, squares, average, step)


def _orthogonalised(matrix: Array) -> Array:
    """The matrix with its larger singular values brought near to 1, by Newton-Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix /= jnp.sqrt((matrix**2).sum()) + 1e-20
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
