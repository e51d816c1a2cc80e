"""Noticing a family that allows negative values where the response never takes one."""

import numpy as np
from numpy.typing import NDArray

from nllfit.errors import InputError
from nllfit.families.distribution import Distribution
from nllfit.fits.predictor import Predictor
from nllfit.fits.problem import Problem
from nllfit.formula.frame import Frame
from nllfit.tables.table import Table

_MUCH_MASS = 0.05
"""With this share below 0, the central 90% interval of the average row reaches values that never occur."""
_SURPRISING_ROWS = 10
"""If so many negative rows are expected, seeing none has a chance of about exp(-10)."""
_LEAST_VARIATION = 0.4
"""With a smaller ratio of standard deviation to mean, 0 is too far from the data for the mass to be worth computing."""
_SAMPLE_ROWS = 200


def negative_mass_warning(problem: Problem, predictor: Predictor) -> str | None:
    family, response = problem.family, problem.formula.response
    if family.support.lower >= 0 or response.is_transformed or response.parts.keys() - {"y", "mean_of"}:
        return None
    y = problem.outcome.roles["y"]
    rows, total, squares = problem.fingerprint
    is_near_zero = rows * squares > (1 + _LEAST_VARIATION**2) * total * total
    if problem.ranges[y].low[0] < 0 or not is_near_zero:
        return None

    frames = [_compact(frame) for frame in problem.frames.some(_SAMPLE_ROWS)]
    try:
        predicted = [predictor.predict(family, frame, problem.outcome.given(frame), False) for frame in frames]
        masses = np.concatenate([mass_below_zero(distribution) for distribution in predicted])
    except InputError:  # A user's own family may state no tails.
        return None
    mass = np.average(masses, weights=np.concatenate([frame.weights for frame in frames]))
    if not (mass > _MUCH_MASS and mass * rows > _SURPRISING_ROWS):
        return None
    values = np.concatenate([frame[y] for frame in frames])
    return (
        f"{response.name} is never negative, but this {family.name} puts {mass:.0%} of its mass below 0. "
        f"Try the family {_suitable(values, problem.ranges[y].low[0], problem.ranges[y].high[0])}, or 'auto'."
    )


def mass_below_zero(distribution: Distribution) -> NDArray[np.float64]:
    return distribution.cdf(np.nextafter(0, -1))


def _suitable(values: NDArray[np.float64], low: float, high: float) -> str:
    if not (values % 1).any() and low <= 1:
        return "bernoulli" if high == 1 else "poisson or negative_binomial"
    if low == 0:
        return "tweedie or hurdle(gamma)"
    return "beta" if high < 1 else "gamma or lognormal"


def _compact(frame: Frame) -> Frame:
    """Without the rows that it left out, for which a prediction would have NaN."""
    return Frame(Table([], [].__getitem__, frame.n_rows), frame.values, frequencies=frame.frequencies)
