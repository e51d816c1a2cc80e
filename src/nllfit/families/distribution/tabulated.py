"""Averaged quantiles of many rows at once, read from a table of a few.

At one level, the quantile on the stretched support is a smooth function of the linear predictors, and all but a
quadratic in their covariance where that is small. So it is found exactly on a Chebyshev grid, under a few covariances,
and interpolated. A table that cannot be shown to be precise is not used.
"""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from nllfit.families.base import Family, Params
from nllfit.families.distribution.nodes import at_nodes, cholesky, legal, product_rule
from nllfit.families.numerics import natural, normal_score
from nllfit.families.numerics.quantiles import quantile_at, stretched_bulk
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.plumbing.parallel import map_threads

FEWEST_ROWS = 20_000
"""Fewer are as quick to do one by one."""
_MOST_PREDICTORS = 4
_ROWS_PER_ENTRY = 20
"""An entry costs several rows, so a table is given up before it has more than one for so many."""
_SAMPLED_ROWS = 4096
_LEFT_OUT = 0.001
"""The share of rows at each end of a range that are done one by one, so that an outlier cannot stretch the table."""
_HEADROOM = 1.05
"""Over the sampled standard errors, which are often the same in every row but for rounding."""
_LARGEST_ERRORS = 0.1, 0.05
"""The standard errors of the location, in spreads of y, and of the rest, up to which the quadratic is precise."""
_SERIES_TOLERANCE, _QUADRATIC_TOLERANCE, _COUNT_TOLERANCE = 1e-9, 1e-6, 1e-4
"""In spreads of y. The second is the error of the quadrature itself. Counts need only be told from their neighbours."""
_FIRST_DEGREE = 6
_SECANT_STEPS = 8
_ROWS_IN_CACHE = 8192


def tabulated_quantiles(family: Family, raw: Floats, covariance: Floats, levels: Floats) -> Floats:
    """The quantiles, (levels, rows), when the linear predictors are normal. NaN wherever the table does not serve."""
    found = np.full((len(levels), len(raw)), np.nan)
    if raw.shape[1] > _MOST_PREDICTORS or (family.support.discrete and not family.has_tails_between_counts):
        return found
    with np.errstate(all="ignore"):
        region = _Region.around(family, raw, covariance)
        tables = [region.tabulate(level, len(raw) // _ROWS_PER_ENTRY) if region else None for level in levels]

    def fill(rows: slice) -> None:
        assert region
        places, features = region.locate(raw[rows], covariance[rows])
        for line, table in zip(found, tables, strict=True):
            if table:
                line[rows] = table.read(places, features)

    if any(tables):
        map_threads(fill, [slice(first, first + _ROWS_IN_CACHE) for first in range(0, len(raw), _ROWS_IN_CACHE)])
    return found


@dataclass(frozen=True)
class _Table:
    family: Family
    coefficients: Floats
    """An axis of degrees for each linear predictor that varies, then one for the terms of the quadratic."""
    error: float
    """The most that it may be out, on the stretched support."""

    def read(self, places: Floats, features: Floats) -> Floats:
        basis = np.ones((1, features.shape[1]))
        for place, size in zip(places, self.coefficients.shape, strict=False):
            basis = (basis[:, None] * chebyshev.chebvander(place, size - 1).T).reshape(-1, len(place))
        stretched = np.einsum("fr,fr->r", self.coefficients.reshape(len(basis), -1).T @ basis, features)
        if not self.family.support.discrete:
            return self.family.support.from_real(stretched)[0]
        least, most = (np.ceil(np.exp(stretched + side * self.error)) - 1 for side in (-1, 1))
        return np.where(least == most, least, np.nan)


@dataclass(frozen=True)
class _Region:
    """Where most rows lie: a range for each linear predictor, and a bound on each standard error."""

    family: Family
    middle: Floats
    radius: Floats
    step: float
    """A typical standard error of the location, over which to see how it moves y."""
    largest_errors: Floats

    @staticmethod
    def around(family: Family, raw: Floats, covariance: Floats) -> "_Region | None":
        sample = np.random.default_rng(0).integers(len(raw), size=_SAMPLED_ROWS)
        raw, errors = raw[sample], np.sqrt(np.diagonal(covariance[sample], axis1=1, axis2=2))
        if not (is_known := np.isfinite(raw + errors).all(axis=1)).any():
            return None
        raw, errors = raw[is_known], errors[is_known]
        low, high = np.quantile(raw, [_LEFT_OUT, 1 - _LEFT_OUT], axis=0)
        step = float(np.median(errors[:, 0]))
        errors = errors / _units(family, raw, step)
        allowed = np.array([_LARGEST_ERRORS[column > 0] for column in range(raw.shape[1])])
        if (errors < allowed).all(axis=1).mean() < 0.5:
            return None
        largest = np.clip(_HEADROOM * np.quantile(errors, 1 - _LEFT_OUT, axis=0), np.finfo(float).eps, allowed)
        return _Region(family, (low + high) / 2, (high - low) / 2, step, largest)

    @property
    def varying(self) -> Ints:
        return np.flatnonzero(self.radius)

    def locate(self, raw: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """Each row's place from -1 to 1 along the varying predictors, and its terms of the quadratic, or else NaN."""
        scales = (_units(self.family, raw, self.step) * self.largest_errors).T
        scaled, offsets = covariance.transpose(1, 2, 0) / scales / scales[:, None], (raw - self.middle).T
        is_inside = np.ones(len(raw), bool)
        for column, radius in enumerate(self.radius):
            is_inside &= (np.abs(offsets[column]) <= radius) & (scaled[column, column] <= 1)
        features = _quadratic_terms(scaled)
        features[0, ~is_inside] = np.nan
        return offsets[self.varying] / self.radius[self.varying, None], features

    def tabulate(self, level: float, most_entries: int) -> _Table | None:
        """Degrees are doubled until the series dies away along every linear predictor."""
        design, is_count = _design(len(self.middle)), self.family.support.discrete
        features, sizes = _quadratic_terms(design.transpose(1, 2, 0)), np.full(len(self.varying), _FIRST_DEGREE)
        while 0 < level < 1 and math.prod(sizes) * len(design) <= most_entries:
            values, spread = self._entries(level, sizes, design)
            if not np.isfinite(values).all():
                return None
            fitted = values @ np.linalg.pinv(features)
            misfit = np.abs(fitted @ features - values).max()
            if not misfit <= spread * (_COUNT_TOLERANCE if is_count else _QUADRATIC_TOLERANCE):
                return None
            coefficients = fitted.reshape(*sizes, -1)
            for axis, size in enumerate(sizes):
                transform = np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(size), size - 1))
                coefficients = np.moveaxis(np.tensordot(transform, coefficients, (1, axis)), 0, axis)
            tolerance = max(spread * (_COUNT_TOLERANCE if is_count else _SERIES_TOLERANCE), misfit)
            needed = np.argwhere(np.abs(coefficients) > tolerance)[:, :-1].max(axis=0, initial=0) + 1
            if not (is_short := needed > sizes - 2).any():  # Two, since every other term of a series can be 0.
                kept = coefficients[tuple(slice(size) for size in needed)]
                dropped = np.abs(coefficients).sum() - np.abs(kept).sum()
                return _Table(self.family, kept, 10 * (misfit + dropped + tolerance))
            sizes = sizes * (1 + is_short)
        return None

    def _entries(self, level: float, sizes: Ints, design: Floats) -> tuple[Floats, float]:
        """The stretched quantiles, (grid points, covariances), and the least spread of y on the same scale."""
        family, raw = self.family, np.tile(self.middle, (math.prod(sizes), 1))
        for column, places in zip(
            self.varying, np.meshgrid(*map(chebyshev.chebpts1, sizes), indexing="ij"), strict=True
        ):
            raw[:, column] += self.radius[column] * places.ravel()
        scales = _units(family, raw, self.step) * self.largest_errors
        root = (scales[:, None, :, None] * cholesky(design)).reshape(-1, *design.shape[1:])
        rule = product_rule(3, 3, raw.shape[1] - 1)  # Exact for the moments that a quadratic in the covariance holds.
        mixed, params = at_nodes(family, raw.repeat(len(design), axis=0), root, {}, rule)
        values = quantile_at(mixed, np.full(len(root), level), params)
        stretched = (
            _between_counts(mixed, params, level, values) if family.support.discrete else family.support.to_real(values)
        )
        return stretched.reshape(len(raw), -1), stretched_bulk(family, legal(family, raw))[1].min()


def _units(family: Family, raw: Floats, step: float) -> Floats:
    """For each linear predictor, (rows, k), a change that matters: that which moves y by a spread, or at most 1."""
    here, there = (family.bulk(**natural(legal(family, raw + shift))) for shift in (0, step * np.eye(raw.shape[1])[0]))
    units = np.ones_like(raw)
    units[:, 0] = 1 / np.sqrt(((there[0] - here[0]) / (step * here[1])) ** 2 + family.parameters[0].link.unitless)
    return units


def _quadratic_terms(covariance: Floats) -> Floats:
    """1, the entries of covariances of shape (k, k, rows), and their products, as (terms, rows)."""
    factors = [np.ones(covariance.shape[2]), *covariance[np.triu_indices(len(covariance))]]
    return np.array([first * second for first, second in combinations_with_replacement(factors, 2)])


def _design(k: int) -> Floats:
    """Covariances with variances up to 1, twice as many as the quadratic has terms, so that a misfit shows."""
    count, rng = 2 * math.comb(k * (k + 1) // 2 + 2, 2), np.random.default_rng(0)
    directions = rng.normal(size=(count, k, k))
    errors = rng.permuted(np.tile(np.sin(np.linspace(0, np.pi / 2, count))[:, None], k), axis=0)
    roots = directions * (errors / np.linalg.norm(directions, axis=2))[:, :, None]
    return roots @ roots.swapaxes(1, 2)


def _between_counts(family: Family, params: Params, level: float, quantiles: Floats) -> Floats:
    """log(1 + y) where the tails, taken between the counts, reach the level. By the secant method, from just above."""

    def miss(log_place: Floats) -> Floats:
        return normal_score(*family.log_tails(np.expm1(log_place), **params)) - special.ndtri(level)

    before, now = np.log1p(quantiles), np.log1p(quantiles - 0.5)
    missed_before = miss(before)
    for _ in range(_SECANT_STEPS):
        missed = miss(now)
        step = np.nan_to_num(missed * (now - before) / (missed - missed_before), posinf=0, neginf=0)
        before, missed_before, now = now, missed, now - step.clip(-2, 2)
    return np.where(np.abs(missed_before) < _COUNT_TOLERANCE / 100, now, np.nan)
