"""A family whose CDF is known at some points, and is straight between them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nllfit.families.base import Family, Parameter
from nllfit.families.links import IDENTITY
from nllfit.families.maths.special import Tails
from nllfit.families.support import REAL, Support
from nllfit.plumbing.arrays import Floats, Ints

_MOST_CACHED = 1024


class TabulatedCdf(NamedTuple):
    """One row's CDF. Both rise, and the last chance is 1. A first chance above 0 is a point mass."""

    y: Floats
    cdf: Floats


class Tabulated(Family):
    """Its only parameter is the number of the row. Counts are the whole numbers at which the curve is read."""

    parameters = (Parameter("row", "location", IDENTITY, REAL),)

    def __init__(
        self,
        name: str,
        support: Support,
        curves: Callable[[Ints], list[TabulatedCdf]],
        means: Floats,
        variances: Floats,
    ) -> None:
        super().__init__()
        self.name, self.support, self._curves, self._means, self._variances = name, support, curves, means, variances
        self._cached: dict[int, TabulatedCdf] = {}

    def _each(self, function: Callable[[TabulatedCdf, Floats], Floats], x: Floats, row: Floats) -> Floats:
        x, row = np.broadcast_arrays(x, row)
        rows, places = np.unique(row.astype(np.intp), return_inverse=True)
        curves = self._cached  # Another thread may put a new one in its place.
        if len(missing := rows[[each not in curves for each in rows.tolist()]]):
            curves = curves | dict(zip(missing.tolist(), self._curves(missing), strict=True))
            self._cached = curves if len(curves) <= _MOST_CACHED else {each: curves[each] for each in rows.tolist()}
        result, places = np.empty(x.shape), places.reshape(x.shape)
        for place, each in enumerate(rows.tolist()):
            result[places == place] = function(curves[each], x[places == place])
        return result

    def log_kernel(self, y: Floats, row: Floats) -> Floats:
        def density(curve: TabulatedCdf, y: Floats) -> Floats:
            if self.support.discrete:
                return _cdf(curve, y) - _cdf(curve, y - 1)
            slopes = np.r_[0, np.diff(curve.cdf) / np.diff(curve.y), 0]
            return np.where(self.support.has_mass_at(y), _cdf(curve, y), slopes[np.searchsorted(curve.y, y)])

        return np.log(self._each(density, y, row))

    def log_tails(self, y: Floats, row: Floats) -> Tails:
        chances = self._each(_cdf, y, row)
        return np.log(chances), np.log1p(-chances)

    def quantile(self, q: Floats, row: Floats) -> Floats:
        found = self._each(lambda curve, q: np.interp(q, curve.cdf, curve.y), q, row)
        return np.ceil(found) if self.support.discrete else found

    def mean(self, row: Floats) -> Floats:
        return self._means[row.astype(np.intp)]

    def variance(self, row: Floats) -> Floats:
        return self._variances[row.astype(np.intp)]

    def bulk(self, row: Floats) -> tuple[Floats, Floats]:
        def beyond_any_mass(curve: TabulatedCdf, q: Floats) -> Floats:
            return np.interp(curve.cdf[0] + q * (1 - curve.cdf[0]), curve.cdf, curve.y)

        low, middle, high = (self._each(beyond_any_mass, np.float64(q), row) for q in (0.16, 0.5, 0.84))  # type: ignore[arg-type]
        return middle, np.where(high > low, (high - low) / 2, 1.0)


def _cdf(curve: TabulatedCdf, y: Floats) -> Floats:
    return np.interp(y, curve.y, curve.cdf, left=0)
