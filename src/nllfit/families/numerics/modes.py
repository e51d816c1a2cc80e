"""The mode of any family, from its density."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nllfit.families.numerics import logpdf, point_mass, take
from nllfit.families.numerics.quantiles import LANDMARKS, landmarks
from nllfit.plumbing.arrays import Floats

if TYPE_CHECKING:
    from nllfit.families.base import Family, Params

_GOLDEN = (np.sqrt(5) - 1) / 2


def search_mode(family: Family, params: Params, candidates: Floats | None = None) -> Floats:
    """The highest point of the density, or the point mass of a continuous family that has one worth the name.

    Rows may have any shape. The axes of `candidates` are in reverse: the candidates first, then the rows' last.
    """
    shape = np.broadcast_shapes(*map(np.shape, params.values())) if candidates is None else candidates.T.shape[:-1]
    tails = {name: value.shape[len(shape) :] for name, value in params.items()}
    params = {name: np.broadcast_to(params[name], shape + tail).reshape(-1, *tail) for name, tail in tails.items()}
    bottom, top = (point_mass(family, params, is_upper=end) + np.zeros(math.prod(shape)) for end in (False, True))
    modes = np.where(top > bottom, family.support.upper, float(family.support.lower))
    rows = np.flatnonzero(bottom + top < LANDMARKS[0])
    points = landmarks(family, take(params, rows))
    if not family.support.discrete:  # A spike that holds next to no mass, as a BCT has at 0, gives way to a real peak.
        heights = [logpdf(family, point, take(params, rows)) for point in points[2:4]]
        points[:2] = np.where(heights[0] < heights[1], points[2], points[:2])
    if candidates is not None:
        points = np.sort(np.concatenate([points, candidates.T.reshape(-1, len(candidates))[rows].T]), axis=0)
    modes[rows] = _peak(family, take(params, rows), points)
    return modes.reshape(shape)


def _peak(family: Family, params: Params, points: Floats) -> Floats:
    """The best of some sorted points, then a golden-section search around it."""
    whole = np.round if family.support.discrete else np.asarray

    def height(y: Floats) -> Floats:
        return logpdf(family, whole(y), params)

    columns = np.arange(points.shape[1])
    best = points[np.argmax([height(point) for point in points], axis=0), columns]
    low = np.max(np.where(points < best, points, points[0]), axis=0)
    high = np.min(np.where(points > best, points, points[-1]), axis=0)
    top = height(best)
    for _ in range(45):
        rightwards = high - best > best - low
        trial = best + (1 - _GOLDEN) * (np.where(rightwards, high, low) - best)
        trial_height = height(trial)
        better = trial_height > top
        dropped = np.where(better, best, trial)
        low, high = np.where(better == rightwards, dropped, low), np.where(better == rightwards, high, dropped)
        best, top = np.where(better, trial, best), np.where(better, trial_height, top)
    best = whole(best)
    if family.support.discrete:  # Rounding makes flat steps, on which the search can stop one short.
        near = np.array([best - 1, best, best + 1])
        best = near[np.argmax([height(y) for y in near], axis=0), columns]
    return best
