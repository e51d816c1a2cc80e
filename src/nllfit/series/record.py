"""A fitted forecaster, as plain values. It is what the model file holds."""

from dataclasses import dataclass

import numpy as np

from nllfit.learning.head import Head
from nllfit.learning.layers import Weights
from nllfit.plumbing.schema import stored
from nllfit.series.adjustment import PathAdjustment
from nllfit.series.arrays import Floats, Mask
from nllfit.series.covariates import Covariates
from nllfit.series.direct import DirectModels
from nllfit.series.memory import Memory
from nllfit.series.openings import Openings
from nllfit.series.reading import PanelSchema
from nllfit.series.settings import Settings
from nllfit.series.shocks import SharedShocks

_SAMPLE_ROWS = 100_000
_LEAST_SPREAD = 0.25
"""Features are of order 1, so one that varies less than this is not magnified further."""


@stored("series.standardiser", "low high centre gain")
@dataclass(frozen=True)
class Standardiser:
    """Holds each feature within the range that training met, so that a strange path cannot run away."""

    low: Floats
    high: Floats
    centre: Floats
    gain: Floats

    @staticmethod
    def learn(features: Floats, is_target: Mask) -> "Standardiser":
        sample = features[np.flatnonzero(is_target)[:: 1 + is_target.sum() // _SAMPLE_ROWS]].astype(np.float32)
        return Standardiser(sample.min(0), sample.max(0), sample.mean(0), 1 / np.maximum(sample.std(0), _LEAST_SPREAD))

    def __call__(self, features: Floats) -> Floats:
        return (features.astype(np.float32).clip(self.low, self.high) - self.centre) * self.gain


@stored(
    "series",
    "settings memory covariates standardiser openings head members shift n_series n_rows step history",
    "direct adjustment shocks",
    schema="layout",
)
@dataclass(frozen=True)
class SeriesRecord:
    settings: Settings
    schema: PanelSchema
    memory: Memory
    covariates: Covariates
    standardiser: Standardiser
    openings: Openings
    head: Head
    members: list[Weights]
    shift: Floats
    """What calibration adds to the outputs."""
    n_series: int
    n_rows: int
    step: int
    """Where early stopping kept the weights."""
    history: list[float]
    direct: DirectModels | None = None
    """There are none if the history was short, or if the backtests gave them no weight."""
    adjustment: PathAdjustment | None = None
    shocks: SharedShocks | None = None
    """These two come from backtests, which need a few values to judge."""
