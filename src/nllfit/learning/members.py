"""Intervals from the disagreement of an ensemble's members."""

import numpy as np
from scipy import special

from nllfit.families.base import Family
from nllfit.families.numerics import natural
from nllfit.fits.bands import Quantity
from nllfit.learning.head import Head
from nllfit.plumbing.arrays import Floats


def members_band(
    family: Family, head: Head, raw: Floats, offsets: Floats, quantity: Quantity, level: float
) -> tuple[Floats, Floats]:
    """A normal interval from linear predictors (rows, members, k), kept within the values that the head could give."""

    def at(some: Floats) -> Floats:
        return np.array([quantity(natural(family.linked(each))) for each in some.swapaxes(0, 1)])

    values, corners = at(raw), np.vstack([np.diag(bound) for bound in head.bounds])
    reachable = np.vstack([values, at(head.raw(corners, offsets[:, None]))])
    ends = values.mean(axis=0) + special.ndtri((1 + level) / 2) * values.std(axis=0) * np.array([[-1], [1]])
    lower, upper = ends.clip(np.fmin.reduce(reachable), np.fmax.reduce(reachable))
    return lower, upper
