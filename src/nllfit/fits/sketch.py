"""Telling whether a table is the one that was fitted, give or take a few rows or some rounding, without keeping it.

Two independent samples differ in the mean of any statistic by about its standard error. A table and its near copy
differ by far less. So the squared differences, over their variances, average 1 in one case and nearly 0 in the other.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nllfit.formula.frame import Frame, Variable
from nllfit.plumbing.schema import stored

MOST_SKETCHED_ROWS = 20_000
"""Beyond this a fit keeps no sketch, to save time. A few rows then hardly move the plain sums of the response."""
_MOST_INPUTS = 3
_WAVES = 16
_FREQUENCIES = np.random.default_rng(0).normal(0, 2, (1 + _MOST_INPUTS, _WAVES)).astype(np.float32)
"""In radians a standard deviation: high enough for nearly independent waves, and low enough to ignore rounding."""
_PHASES = np.linspace(0, 2 * np.pi, _WAVES, dtype=np.float32)
_SAME_WAVES = 0.08
"""The mismatch of a table with 15% of its rows dropped. Independent samples seldom come below it."""
_SAME_SUMS = 0.005
"""The same for the two sums of the response, which need a tighter limit because they are so few."""


@stored("sketch", "inputs centres scales means variances")
@dataclass(frozen=True)
class Sketch:
    """The means of random waves in the response and a few inputs (random Fourier features)."""

    inputs: list[Variable]
    centres: NDArray[np.float64]
    scales: NDArray[np.float64]
    means: NDArray[np.float64]
    variances: NDArray[np.float64]

    @staticmethod
    def learn(frames: Sequence[Frame], responses: Sequence[NDArray[np.float64]], inputs: list[Variable]) -> "Sketch":
        vectors = [v for v in inputs if v.kind == "numbers" and v in frames[0].values and frames[0][v].ndim == 1]
        chosen = vectors[:_MOST_INPUTS]
        rows = np.hstack([_columns(frame, y, chosen) for frame, y in zip(frames, responses, strict=True)])
        with np.errstate(all="ignore"):
            scales = rows.std(axis=1)
            sketch = Sketch(chosen, rows.mean(axis=1), np.where(scales > 0, scales, 1), np.zeros(0), np.zeros(0))
        waves = sketch._waves(rows)
        return replace(sketch, means=waves.mean(axis=1).astype(float), variances=waves.var(axis=1).astype(float))

    def sums(self, frame: Frame, response: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._waves(_columns(frame, response, self.inputs)).sum(axis=1, dtype=float)

    def matches(self, sums: NDArray[np.float64], rows: int, fitted_rows: int) -> bool:
        return _mismatch(sums / rows - self.means, self.variances, rows, fitted_rows) < _SAME_WAVES

    def _waves(self, columns: NDArray[np.float64]) -> NDArray[np.float32]:
        with np.errstate(all="ignore"):
            standardised = ((columns - self.centres[:, None]) / self.scales[:, None]).astype(np.float32)
            return np.cos(_FREQUENCIES[: len(columns)].T @ standardised + _PHASES[:, None])


def _columns(frame: Frame, response: NDArray[np.float64], inputs: list[Variable]) -> NDArray[np.float64]:
    columns = np.array([response, *(frame[variable] for variable in inputs)], float)
    return np.where(np.isnan(columns), 0, columns)


def fingerprints_match(found: Sequence[float], fitted: Sequence[float]) -> bool:
    """By the mean and standard deviation of the response, from two results of `Outcome.fingerprint`."""
    if np.allclose(found, fitted, rtol=1e-11, atol=0):
        return True
    counts, sums, squares = np.array([found, fitted]).T
    with np.errstate(all="ignore"):
        means = sums / counts
        spreads = np.sqrt(squares / counts - means**2)
        differences = np.array([means[0] - means[1], spreads[0] - spreads[1]]) / spreads[1]
    return _mismatch(differences, np.array([1, 0.5]), *counts) < _SAME_SUMS  # The variances are a normal sample's.


def _mismatch(differences: NDArray[np.float64], variances: NDArray[np.float64], rows: float, others: float) -> float:
    """Near 1 for independent samples. Where one table lies within the other, it is |n - m| / (n + m) on average."""
    by_chance = np.maximum(variances, 1e-12) * (1 / rows + 1 / others)
    return max(float(np.mean(differences**2 / by_chance)), abs(rows - others) / (rows + others))
