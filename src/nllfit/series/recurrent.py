"""The recurrent network. The same code runs in JAX to train and in NumPy to forecast.

Its gates read the step's inputs but not the state, as in a minimal GRU. The matrix products of all the steps in a
window are then done at once, and only a running average is left to loop over.
"""

import importlib
from typing import NamedTuple

import numpy as np

from nllfit.families.maths import Array, concatenate, is_jax
from nllfit.learning.layers import ACTIVATIONS, EMBEDDING_WIDTH, Weights

WIDTH, STATE_WIDTH = 48, 16
WARM_UP = 16
"""The steps that the state is run over before its outputs are used. What lies further back is in the features."""
_SHORTCUT_RATE, _GIVEN_RATE = 0.3, 0.2
"""These scale two linear paths, so that they learn more slowly than the path from the series' own changes."""
_silu, _tanh = ACTIVATIONS["silu"], ACTIVATIONS["tanh"]


class Window(NamedTuple):
    """Consecutive steps along the first axis. The other axes broadcast, so paths can share what is given."""

    own: Array
    """Features of the series' past."""
    given: Array
    codes: Array
    continues: Array
    """0 at the first step of a series, where the state starts afresh, and otherwise 1."""
    gains: Array
    """From the size that a network's outputs have, to the size that suits the series."""


class Projected(NamedTuple):
    """What the given inputs add to the first layer and to the outputs. It does not depend on the path."""

    hidden: Array
    linear: Array


class Outputs(NamedTuple):
    values: Array
    bend: Array
    """What the values have beyond their linear part, before the gains."""
    state: Array
    """After the last step."""


def initial_weights(
    rng: np.random.Generator, example: Window, linear: tuple[int, int], embedding_rows: int, bias: Array
) -> Weights:
    """Weights for which the outputs are `bias`. So many own and given features, from the first, have a linear path."""
    own = example.own.shape[-1]
    given = example.given.shape[-1] + EMBEDDING_WIDTH * example.codes.shape[-1]
    weights = {
        "linear_levels": 0.01 * rng.standard_normal((embedding_rows, EMBEDDING_WIDTH)),
        "hidden_own": rng.standard_normal((own, WIDTH)) / np.sqrt(own + given),
        "hidden_given": rng.standard_normal((given, WIDTH)) / np.sqrt(own + given),
        "hidden_gate": rng.standard_normal((WIDTH, STATE_WIDTH)) / np.sqrt(WIDTH),
        "bias_gate": np.linspace(-1.2, 1.2, STATE_WIDTH),  # From a memory of a dozen steps to one of a single step.
        "hidden_news": rng.standard_normal((WIDTH, STATE_WIDTH)) / np.sqrt(WIDTH),
        "hidden_units": rng.standard_normal((WIDTH, WIDTH)) / np.sqrt(WIDTH),
        "hidden_state": rng.standard_normal((STATE_WIDTH, WIDTH)) / np.sqrt(WIDTH),
        "bias_top": rng.uniform(-0.5, 0.5, WIDTH),
        "output": np.zeros((WIDTH, len(bias))),
        "linear_shortcut": np.zeros((own, len(bias))),
        "linear_own": np.zeros((linear[0], len(bias))),
        "linear_given": np.zeros((linear[1], len(bias))),
        "linear_bias": bias,
    }
    return {name: values.astype(np.float32) for name, values in weights.items()}


def forward(weights: Weights, window: Window) -> Outputs:
    given = project(weights, window.given, window.codes)
    return advance(weights, window.own, given, window.continues, window.gains, 0.0)


def project(weights: Weights, given: Array, codes: Array) -> Projected:
    embeddings = weights["linear_levels"][codes].reshape(*given.shape[:-1], -1)
    return Projected(concatenate(given, embeddings) @ weights["hidden_given"], _linear(given, weights["linear_given"]))


def advance(weights: Weights, own: Array, given: Projected, continues: Array, gains: Array, state: Array) -> Outputs:
    """The weights may be `stacked`."""
    units = _silu(own @ weights["hidden_own"] + given.hidden)
    gate = 0.5 + 0.5 * _tanh(units @ weights["hidden_gate"] + weights["bias_gate"])
    states = accumulate(state, (1 - gate) * continues[..., None], gate * (units @ weights["hidden_news"]))
    top = _silu(units @ weights["hidden_units"] + states @ weights["hidden_state"] + weights["bias_top"])
    bend = top @ weights["output"] + _SHORTCUT_RATE * (own @ weights["linear_shortcut"]) + weights["linear_bias"]
    # A promotion or a weekday moves a steady series as far as an erratic one, so it takes no gain.
    values = (bend + _linear(own, weights["linear_own"])) * gains + _GIVEN_RATE * given.linear
    return Outputs(values, bend, states[-1])


def stacked(members: list[Weights]) -> Weights:
    """The weights of several members, for inputs of shape (steps, members, series, paths, features)."""
    return {name: np.stack([np.atleast_2d(weights[name]) for weights in members])[:, None] for name in members[0]}


def _linear(inputs: Array, slopes: Array) -> Array:
    return inputs[..., : slopes.shape[-2]] @ slopes


def accumulate(state: Array, kept: Array, added: Array) -> Array:
    """state = kept × state + added, along the first axis."""
    if is_jax(added):
        scan = importlib.import_module("jax.lax").scan
        return scan(lambda last, step: (step[0] * last + step[1],) * 2, state + 0 * added[0], (kept, added))[1]
    for step in range(len(added)):
        added[step] += kept[step] * state
        state = added[step]
    return added
