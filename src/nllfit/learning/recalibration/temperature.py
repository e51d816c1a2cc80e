"""Recalibrating classes: each log chance is scaled by one number, and shifted by one for its class."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nllfit.families.distribution import Distribution
from nllfit.families.maths.special import Tails, from_smaller_tail
from nllfit.learning.recalibration.derived import RowFamily
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.plumbing.schema import stored

_LEAST_CHANCE = 1e-30
"""A class that the source rules out can then still be given a chance."""


@stored("learning.temperature", "sharpness biases")
@dataclass(frozen=True)
class Temperature:
    """Temperature scaling (Guo and others, 2017) with a bias for each class. For two classes it is Platt's scaling."""

    sharpness: float
    biases: Floats

    def log_chances(self, chances: Floats) -> Floats:
        """From the source's chances, (rows, classes)."""
        logits = self.sharpness * np.log(np.maximum(chances, _LEAST_CHANCE)) + self.biases
        return special.log_softmax(logits, axis=1) if len(logits) else logits

    def applied_to(self, source: Distribution) -> RowFamily:
        return _Tempered(source, self)


class _Tempered(RowFamily):
    def __init__(self, source: Distribution, temperature: Temperature) -> None:
        super().__init__(source.family)
        self.known, self._logs = source._known, temperature.log_chances(source.probabilities)

    def limits(self, row: Ints) -> tuple[Floats, Floats]:
        return np.zeros(row.shape), np.full(row.shape, len(self.levels) - 1.0)

    def bulk(self, row: Ints) -> tuple[Floats, Floats]:
        return np.exp(self._logs[row]) @ np.arange(len(self.levels)), np.ones(row.shape)

    def log_kernel(self, y: Floats, row: Ints) -> Floats:
        return self._logs[row, y.astype(np.intp)]

    def log_tails(self, y: Floats, row: Ints) -> Tails:
        is_below, logs = np.arange(len(self.levels)) <= y[..., None], self._logs[row]
        lower, upper = (np.logaddexp.reduce(np.where(side, logs, -np.inf), axis=-1) for side in (is_below, ~is_below))
        return from_smaller_tail(lower, upper)
