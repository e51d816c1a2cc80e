"""A fitted forecaster, as plain values. It is what the model file holds."""

from dataclasses import dataclass

import numpy as np

from nllfit.families.maths import Array
from nllfit.learning.head import Head
from nllfit.learning.layers import Weights
from nllfit.plumbing.schema import stored
from nllfit.series.covariates import Covariates
from nllfit.series.memory import Memory
from nllfit.series.openings import Openings
from nllfit.series.reading import Layout
from nllfit.series.settings import Settings


@stored("series.standardiser", "low high centre gain")
@dataclass(frozen=True)
class Standardiser:
    """Holds each feature within the range that training met, so that a strange path cannot run away."""

    low: Array
    high: Array
    centre: Array
    gain: Array

    @staticmethod
    def learn(features: Array, is_target: Array) -> "Standardiser":
        sample = features[np.flatnonzero(is_target)[:: 1 + is_target.sum() // 100_000]].astype(np.float32)
        return Standardiser(sample.min(0), sample.max(0), sample.mean(0), 1 / np.maximum(sample.std(0), 0.25))

    def __call__(self, features: Array) -> Array:
        return (features.astype(np.float32).clip(self.low, self.high) - self.centre) * self.gain


@stored(
    "series", "settings layout memory covariates standardiser openings head members shift n_series n_rows step history"
)
@dataclass(frozen=True)
class SeriesRecord:
    settings: Settings
    layout: Layout
    memory: Memory
    covariates: Covariates
    standardiser: Standardiser
    openings: Openings
    head: Head
    members: list[Weights]
    shift: Array
    """What calibration adds to the outputs."""
    n_series: int
    n_rows: int
    step: int
    """Where early stopping kept the weights."""
    history: list[float]
