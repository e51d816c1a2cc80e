"""How a network's weights follow their gradients. JAX is used here.

Weights are a tree whose leaves lie in dicts. A leaf's name says how it is trained:

- "hidden...": a matrix, moved along its orthogonalised momentum (Muon).
- "linear...": by Adam, at the full rate from the first steps.
- any other: by Adam.

All but the linear weights warm up slowly, so the path passes through a linear model before it bends. Early stopping can
then end wherever between the two the data support.
"""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax

Tree: TypeAlias = Any
"""Arrays in lists, tuples and dicts, of a shape that only the loss knows."""

_MOMENTUM, _SQUARES_DECAY = 0.9, 0.97
"""Adam's two rates. The second is short, since a fit has only a few thousand steps."""
_NEWTON_SCHULZ_STEPS = 3
"""Enough to bring the larger singular values near to 1. Each costs three matrix products."""
_MUON_SIZE = 0.2
"""The root mean square of a Muon step, which then matches Adam's, so that one learning rate serves both."""
_AVERAGED_SHARE = 0.1
"""The weights that are kept are an average over about this last share of the steps so far."""

# Both are functions of the share of the steps that have been taken, so that a new number of steps compiles nothing.
_DECAY = optax.linear_schedule(1.0, 0.0, transition_steps=0.7, transition_begin=0.3)
_WARM_UP = optax.linear_schedule(0.0, 1.0, transition_steps=0.15)


class Schedule(NamedTuple):
    steps: int
    learning_rate: float
    weight_decay: float


class State(NamedTuple):
    weights: Tree
    optimiser: optax.OptState
    average: Tree
    step: jax.Array


@jax.jit
def initial_state(weights: Tree) -> State:
    return State(weights, _optimiser(Schedule(1, 0.0, 0.0)).init(weights), weights, jnp.zeros((), jnp.float32))


def advanced(state: State, gradient: Tree, schedule: Schedule) -> State:
    updates, optimiser = _optimiser(schedule).update(gradient, state.optimiser, state.weights)
    weights, step = optax.apply_updates(state.weights, updates), state.step + 1
    average = optax.incremental_update(weights, state.average, 1 / (1 + _AVERAGED_SHARE * step))
    return State(weights, optimiser, average, step)


def _optimiser(schedule: Schedule) -> optax.GradientTransformation:
    def elapsed(count: jax.Array) -> jax.Array:
        return (count + 1).astype(jnp.float32) / schedule.steps

    def full_rate(count: jax.Array) -> jax.Array:
        return schedule.learning_rate * _DECAY(elapsed(count))

    def warming_rate(count: jax.Array) -> jax.Array:
        return full_rate(count) * _WARM_UP(elapsed(count)) ** 2

    adam = optax.scale_by_adam(_MOMENTUM, _SQUARES_DECAY, eps=1e-12)
    muon = optax.chain(
        optax.contrib.scale_by_muon(
            ns_steps=_NEWTON_SCHULZ_STEPS, beta=_MOMENTUM, eps=1e-20, weight_dimension_numbers=_as_matrices
        ),
        optax.stateless_with_tree_map(lambda update, _: update * (_MUON_SIZE * max(update.shape) ** 0.5)),
    )
    decay = optax.add_decayed_weights(schedule.weight_decay, mask=_is_decayed)
    by_kind = {
        "hidden": optax.chain(muon, decay, optax.scale_by_learning_rate(warming_rate)),
        "linear": optax.chain(adam, decay, optax.scale_by_learning_rate(full_rate)),
        "other": optax.chain(adam, decay, optax.scale_by_learning_rate(warming_rate)),
    }
    return optax.partition(by_kind, _kinds)


def _kinds(weights: Tree) -> Tree:
    def kind(name: str) -> str:
        return next((prefix for prefix in ("hidden", "linear") if name.startswith(prefix)), "other")

    return jax.tree.map_with_path(lambda path, _: kind(path[-1].key), weights)


def _is_decayed(weights: Tree) -> Tree:
    """Matrices and the gains of the inputs decay. Biases, frequencies and phases do not."""
    return jax.tree.map_with_path(lambda path, leaf: leaf.ndim == 2 or path[-1].key == "gains", weights)


def _as_matrices(weights: Tree) -> Tree:
    return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers(), weights)
