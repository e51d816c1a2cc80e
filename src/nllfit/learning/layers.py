"""One network, from encoded inputs to outputs. The same code runs in JAX to train and in NumPy to predict."""

import importlib
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from nllfit.families.maths import Array, absolute, concatenate, floor, is_jax, maximum
from nllfit.learning.inputs import Encoder, Features

Weights: TypeAlias = dict[str, Array]
"""By name. Training treats the names that start with "hidden" and "linear" in their own ways."""

EMBEDDING_WIDTH = 4
_MOST_WAVES = 128
_FREQUENCIES = 0.25 * 3.5 ** np.arange(4)
"""Where the waves in each column's rank start, in turns a standard deviation. Training moves them."""


def _tanh(x: Array) -> Array:
    module: Any = importlib.import_module("jax.numpy") if is_jax(x) else np
    return module.tanh(x)


def _silu(x: Array) -> Array:
    half = x / 2
    return half + half * _tanh(half)  # Several times quicker than through the logistic function.


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"silu": _silu, "relu": lambda x: maximum(x, 0), "tanh": _tanh}


def initial_weights(
    rng: np.random.Generator, encoder: Encoder, widths: Sequence[int], outputs: int, locations: int
) -> Weights:
    """Weights for which every output is 0. The first `locations` outputs also get a linear path from the inputs."""
    weights = {"linear_bias": np.zeros(outputs)}
    direct = encoder.direct_width + EMBEDDING_WIDTH * len(encoder.embedded)
    if direct:
        inputs = direct + encoder.extra_width
        if encoder.embedded:
            rows = encoder.embedding_rows
            spare = 2 ** max(rows.bit_length(), 6) - rows  # So that a few more levels compile nothing new.
            weights["linear_levels"] = np.pad(0.01 * rng.standard_normal((rows, EMBEDDING_WIDTH)), ((0, spare), (0, 0)))
        if locations and not encoder.plain:
            weights["linear_slopes"] = np.zeros((direct, locations))
        if ranked := encoder.ranked_width:
            frequencies = np.repeat(_FREQUENCIES[: _MOST_WAVES // ranked], ranked)
            weights["frequencies"] = frequencies * rng.uniform(0.5, 1.5, len(frequencies))
            weights["phases"] = rng.random(len(frequencies))
            inputs += len(frequencies)
        if not encoder.plain:
            # The features that allow fine detail start faint, and grow only where they help.
            weights["gains"] = np.where(np.arange(inputs) < direct, 1, 0.1)
        for layer, (before, after) in enumerate(pairwise([inputs, *widths])):
            weights[f"hidden_{layer}"] = rng.standard_normal((before, after)) / np.sqrt(before)
            weights[f"bias_{layer}"] = rng.uniform(-0.5, 0.5, after)
        weights["output"] = np.zeros((widths[-1], outputs))
    return {name: values.astype(np.float32) for name, values in weights.items()}


def forward(weights: Weights, features: Features, activation: str) -> Array:
    """The outputs, (rows, outputs)."""
    rows, outputs = len(features.direct), weights["linear_bias"]
    if "output" not in weights:
        return outputs + np.zeros((rows, 1), np.float32)
    direct = features.direct
    if "linear_levels" in weights:
        embeddings = weights["linear_levels"][features.codes]
        direct = concatenate(direct, embeddings.reshape(rows, features.codes.shape[1] * EMBEDDING_WIDTH))
    parts = [direct, features.extra]
    if "frequencies" in weights:
        ranks = concatenate(*[features.ranks] * (len(weights["phases"]) // features.ranks.shape[1]))
        parts.append(_wave(ranks * weights["frequencies"] + weights["phases"]))
    units, layer = concatenate(*parts) * weights.get("gains", 1), 0
    while f"hidden_{layer}" in weights:
        units = ACTIVATIONS[activation](units @ weights[f"hidden_{layer}"] + weights[f"bias_{layer}"])
        layer += 1
    outputs = outputs + units @ weights["output"]
    if "linear_slopes" in weights:
        slopes = weights["linear_slopes"]
        outputs += direct @ concatenate(slopes, np.zeros((len(slopes), outputs.shape[1] - slopes.shape[1]), np.float32))
    return outputs


def _wave(turns: Array) -> Array:
    """A sine wave of period 1, near enough, from two parabolas. A true sine would cost more than a hidden layer."""
    part = turns - floor(turns) - 0.5
    return 8 * part * (1 - 2 * absolute(part))
