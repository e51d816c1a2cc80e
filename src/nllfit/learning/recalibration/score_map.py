"""Recalibrating a number: a smooth, increasing map of each row's normal score, z = Φ⁻¹(F(y))."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from nllfit.families import numerics
from nllfit.families.base import Family, Params
from nllfit.families.distribution import Distribution
from nllfit.families.maths.special import Tails, log_between
from nllfit.families.numerics.quantiles import quantile_at, search_quantile
from nllfit.learning.recalibration.derived import RowFamily, at_rows, bulk_of, limits_of, mean_of, variance_of
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.plumbing.schema import stored

_LOWEST_SCORE, _HIGHEST_SCORE = -30.0, 5.5
"""Beyond these, a probability has too few digits to name a quantile by."""


@stored("learning.score_map", "knots targets")
@dataclass(frozen=True)
class ScoreMap:
    """The rational quadratic spline of Gregory and Delbourgo (1982), which is monotone and has a closed inverse.

    Beyond its knots it goes on at its overall slope, so that the far tails stay the family's own.
    """

    knots: Floats
    targets: Floats

    def __post_init__(self) -> None:
        is_paired = self.knots.ndim == 1 and len(self.knots) > 1 and self.knots.shape == self.targets.shape
        if not (is_paired and (np.diff(self.knots) > 0).all() and (np.diff(self.targets) > 0).all()):
            raise ValueError("its calibration does not increase")

    @cached_property
    def _secants(self) -> Floats:
        return np.diff(self.targets) / np.diff(self.knots)

    @cached_property
    def _slopes(self) -> Floats:
        """At the knots."""
        overall = np.ptp(self.targets) / np.ptp(self.knots)
        return np.concatenate([[overall], np.sqrt(self._secants[1:] * self._secants[:-1]), [overall]])

    def _pieces(self, edges: Floats, values: Floats) -> tuple[Ints, Floats, Floats]:
        """Each value's piece, how far along that it is, and how far it is beyond the last edge or the first."""
        inside = values.clip(edges[0], edges[-1])
        piece = np.searchsorted(edges[1:-1], inside)
        return piece, (inside - edges[piece]) / np.diff(edges)[piece], values - inside

    def forward(self, scores: Floats) -> tuple[Floats, Floats]:
        """The new scores, and the map's slope there."""
        piece, t, beyond = self._pieces(self.knots, scores)
        secant, first, last, both = self._secants[piece], self._slopes[piece], self._slopes[piece + 1], t * (1 - t)
        divisor = secant + (first + last - 2 * secant) * both
        mapped = self.targets[piece] + np.diff(self.targets)[piece] * (secant * t**2 + first * both) / divisor
        slope = (secant / divisor) ** 2 * (last * t**2 + 2 * secant * both + first * (1 - t) ** 2)
        return mapped + self._slopes[0] * beyond, slope

    def inverse(self, mapped: Floats) -> Floats:
        piece, share, beyond = self._pieces(self.targets, mapped)
        secant, first, last = self._secants[piece], self._slopes[piece], self._slopes[piece + 1]
        linear = first - share * (first + last - 2 * secant)
        t = 2 * secant * share / (linear + np.sqrt(linear**2 + 4 * (secant - linear) * secant * share))
        return self.knots[piece] + t * np.diff(self.knots)[piece] + beyond / self._slopes[0]

    def log_ratio(self, scores: Floats) -> Floats:
        """Of the new density to the old."""
        mapped, slope = self.forward(scores)
        return np.log(slope) + (scores - mapped) * (scores + mapped) / 2

    def applied_to(self, source: Distribution) -> RowFamily:
        return _Remapped(source, self)


def _score(family: Family, y: Floats, params: Params) -> Floats:
    return numerics.normal_score(*numerics.log_tails(family, y, params))


class _Remapped(RowFamily):
    """F(y) is replaced by an increasing function of itself, so the support and the places of point masses are kept."""

    def __init__(self, source: Distribution, score_map: ScoreMap) -> None:
        super().__init__(source.family)
        self._source, self._map, self.known = source, score_map, source._known
        self._limits = np.full((2, len(self.known)), np.nan)
        with np.errstate(all="ignore"):
            self._limits[:, self.known] = at_rows(source, np.flatnonzero(self.known), limits_of, results=2)

    def limits(self, row: Ints) -> tuple[Floats, Floats]:
        return self._limits[0, row], self._limits[1, row]

    def bulk(self, row: Ints) -> tuple[Floats, Floats]:
        centre, spread = at_rows(self._source, row, bulk_of, results=2)
        return centre, spread

    def log_tails(self, y: Floats, row: Ints) -> Tails:
        mapped = self._map.forward(at_rows(self._source, row, _score, y)[0])[0]
        return special.log_ndtr(mapped), special.log_ndtr(-mapped)

    def log_kernel(self, y: Floats, row: Ints) -> Floats:
        y, row = np.broadcast_arrays(y, row)
        result, is_mass = np.empty(y.shape), self.support.has_mass_at(y)
        top, rows = y[is_mass], row[is_mass]
        bottom = top - 1 if self.support.discrete else np.nextafter(top, -np.inf)
        result[is_mass] = log_between(self.log_tails(bottom, rows), self.log_tails(top, rows))
        density, scores = (at_rows(self._source, row[~is_mass], f, y[~is_mass])[0] for f in (numerics.logpdf, _score))
        result[~is_mass] = np.where(np.isinf(scores), -np.inf, density + self._map.log_ratio(scores))
        return result

    def quantile(self, q: Floats, row: Ints) -> Floats:
        q, row = np.broadcast_arrays(q, row)
        scores, result = self._map.inverse(special.ndtri(q)), np.empty(q.shape)
        is_far = (scores < _LOWEST_SCORE) | (scores > _HIGHEST_SCORE)
        result[~is_far] = at_rows(self._source, row[~is_far], quantile_at, special.ndtr(scores[~is_far]))[0]
        if is_far.any():
            result[is_far] = search_quantile(self, q[is_far], {"row": row[is_far]})
        return result

    def mean(self, row: Ints) -> Floats:
        return self._unless_infinite(super().mean(row), mean_of, row)

    def variance(self, row: Ints) -> Floats:
        return self._unless_infinite(super().variance(row), variance_of, row)

    def _unless_infinite(self, values: Floats, moment: Callable[[Family, Params], Floats], row: Ints) -> Floats:
        own = at_rows(self._source, row, moment)[0]
        return np.where(np.isfinite(own), values, own)
