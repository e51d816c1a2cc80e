"""Shocks that series share: how large backtests showed them to be, and how they enter the paths.

It is a Gaussian copula with variance components. A path's normal score at a step is a sum of its series' own part, of
a part that all series share, and of a part for its level of each static column. Each series' draws at each step are
then reordered to follow those scores (Iman and Conover, 1982), so no series' own distribution changes.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from nllfit.families.support import Support
from nllfit.formula.frame import Variable
from nllfit.plumbing.schema import stored
from nllfit.series.adjustment import hats, spaced_knots
from nllfit.series.arrays import Floats, Integers, Mask
from nllfit.series.panel import Panel
from nllfit.tables.columns import Labels

_KNOTS = 3
_MOST_SHARED = 0.99
_WINSORISED = 0.015
"""Errors are cut at the paths' quantiles this far in, so that one freak day does not decide a correlation."""
_BORROWED = 0.5
"""The weight of all the steps beside a knot's own, since few origins leave its own estimate rough."""
_TAIL_WEIGHTS = np.linspace(1, 0.01, 100)
_PERSISTENCES = np.linspace(0, 1, 201)


@stored("series.shocks", "columns knots shares persistence tail_weight")
@dataclass(frozen=True)
class SharedShocks:
    columns: list[Variable]
    knots: Integers
    shares: Floats
    """(knots, 1 + columns): of a score's variance, what all series share, and then those at a level of each column."""
    persistence: float
    """The correlation of a shared shock with the one a step before."""
    tail_weight: float
    """A shock is sinh(tail_weight × z), rescaled, for a normal z. Most days share little, and a storm shares much."""

    @staticmethod
    def learn(panel: Panel, origins: Integers, paths: Floats, actual: Floats) -> "SharedShocks":
        """By the method of moments, from the adjusted paths (origins, steps, paths) of backtests."""
        times, series = pd.factorize(panel.steps(origins))[0], panel.owners[origins]
        errors, loadings = _errors_and_loadings(paths, actual, times)
        columns = [variable for variable in panel.static if _has_pairs(_levels(panel, variable)[np.unique(series)])]
        groups = [times, *(_crossed(times, _levels(panel, variable)[series]) for variable in columns)]
        observed = np.array([_pair_sums(errors, group) for group in groups])
        expected = np.array([_pair_sums(loadings, _crossed(*pair)) for pair in product(groups, groups)])
        knots = spaced_knots(actual.shape[1], _KNOTS)
        near = hats(knots, actual.shape[1])
        weights = (near / near.sum(axis=0) + _BORROWED / len(near)).T
        shares = [_solve((expected @ w).reshape(len(groups), -1), observed @ w) for w in weights]

        is_shared = np.any(shares, axis=0)
        over_window = sum(_pair_sums(errors.sum(axis=1, keepdims=True), g)[0] for g in _chosen(groups, is_shared))
        persistence = _persistence(over_window, observed[is_shared].sum(axis=0))
        return SharedShocks(columns, knots, np.array(shares), persistence, _tail_weight(errors, times))

    def draw(self, panel: Panel, steps: int, count: int, rng: np.random.Generator) -> "DrawnShocks":
        levels = [np.zeros(len(panel), int), *(_levels(panel, variable) for variable in self.columns)]
        shares, shocks = hats(self.knots, steps) @ self.shares, []
        for codes, share in zip(levels, shares.T, strict=True):
            draws = rng.standard_normal((codes.max() + 1 if share.any() else 1, steps, count), np.float32)
            for step in range(1, steps):
                draws[:, step] = (
                    self.persistence * draws[:, step - 1] + np.sqrt(1 - self.persistence**2) * draws[:, step]
                )
            scale = np.sqrt(share[:, None] / _sinh_variance(self.tail_weight), dtype=np.float32)
            shocks.append(scale * np.sinh(self.tail_weight * draws))
        return DrawnShocks(levels, shocks, np.sqrt(1 - shares.sum(axis=1, keepdims=True), dtype=np.float32))


@dataclass(frozen=True)
class DrawnShocks:
    levels: list[Integers]
    shocks: list[Floats]
    """For each component, (levels, steps, paths)."""
    own_share: Floats
    """The root of the variance that is left to each series, (steps, 1)."""

    def impose(self, paths: Floats, series: Integers, support: Support, rng: np.random.Generator) -> Floats:
        """The paths of these series, reordered at each step."""
        may_tie = support.discrete | (paths == support.lower)  # The order of equal values is drawn.
        order = np.argsort(paths - may_tie * rng.random(paths.shape), axis=-1)
        scores = np.empty(paths.shape, np.float32)
        np.put_along_axis(scores, order, self.own_share * _scores(paths.shape[-1]).astype(np.float32), axis=-1)
        for levels, shocks in zip(self.levels, self.shocks, strict=True):
            scores += shocks.take(levels[series], axis=0, mode="clip")
        reordered = np.empty_like(paths)
        np.put_along_axis(reordered, np.argsort(scores, axis=-1), np.take_along_axis(paths, order, -1), axis=-1)
        return reordered


def _errors_and_loadings(paths: Floats, actual: Floats, times: Integers) -> tuple[Floats, Floats]:
    """A loading is a value's covariance with its own normal score. Both are 0 where the value is missing.

    To first order, two errors' covariance is the product of their loadings and their scores' correlation.
    """
    ordered, count = np.sort(paths, axis=-1), paths.shape[-1]
    cut = int(np.ceil(_WINSORISED * count))
    lowest, highest = ordered[..., cut], ordered[..., -1 - cut]
    ordered = ordered.clip(lowest[..., None], highest[..., None])
    means = ordered.mean(axis=-1)
    loadings = (ordered - means[..., None]) @ _scores(count) / count * ~np.isnan(actual)
    errors = np.nan_to_num(actual.clip(lowest, highest) - means)
    # A time counts by its number of series, however large their values were.
    sizes = (_sums(loadings, times) / np.bincount(times)[:, None])[times]
    sizes = np.where(sizes > 0, sizes, np.inf)
    return errors / sizes, loadings / sizes


def _scores(count: int) -> Floats:
    return special.ndtri((np.arange(count) + 0.5) / count)


def _levels(panel: Panel, variable: Variable) -> Integers:
    """A number for each series' value of a static column. A series that has none is alone."""
    values = panel.static[variable]
    codes = values.codes if isinstance(values, Labels) else pd.factorize(values)[0]
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]


def _has_pairs(levels: Integers) -> bool:
    """Whether some series share a level, and some do not."""
    return 1 < len(np.unique(levels)) < len(levels)


def _crossed(first: Integers, second: Integers) -> Integers:
    return pd.factorize(first.astype(np.int64) * (second.max() + 1) + second)[0]


def _chosen(groups: list[Integers], is_chosen: Mask) -> list[Integers]:
    return [group for group, chosen in zip(groups, is_chosen, strict=True) if chosen]


def _sums(values: Floats, groups: Integers) -> Floats:
    sums = np.zeros((groups.max() + 1, values.shape[1]))
    np.add.at(sums, groups, values)
    return sums


def _pair_sums(values: Floats, groups: Integers) -> Floats:
    """For each column, the sum of the products of two different rows of the same group."""
    return (_sums(values, groups) ** 2 - _sums(values**2, groups)).sum(axis=0)


def _solve(expected: Floats, observed: Floats) -> Floats:
    from scipy import optimize  # It is slow to import, and only a fit needs it.

    sizes = np.where(expected.diagonal() > 0, expected.diagonal(), np.inf)
    shares = optimize.nnls(expected / sizes[:, None], observed / sizes)[0]
    return shares / max(1, shares.sum() / _MOST_SHARED)


def _persistence(over_window: float, by_step: Floats) -> float:
    """The AR(1) coefficient at which the shared shocks' sum over a window has the variance that was seen."""
    steps, lags = len(by_step), np.arange(1, len(by_step))
    if steps == 1 or by_step.sum() <= 0:
        return 0.0
    inflation = 1 + 2 * (_PERSISTENCES[:, None] ** lags) @ (1 - lags / steps)
    return float(np.interp(over_window / by_step.sum(), inflation, _PERSISTENCES))


def _tail_weight(errors: Floats, times: Integers) -> float:
    """The one that gives the ratio of mean absolute size to root mean square that the summed errors have (Geary's)."""
    counts = np.bincount(times)
    sums = _sums(errors, times)[counts > counts.max() / 2]
    ratios = (
        np.exp(_TAIL_WEIGHTS**2 / 2) * special.erf(_TAIL_WEIGHTS / np.sqrt(2)) / _sinh_variance(_TAIL_WEIGHTS) ** 0.5
    )
    seen = np.abs(sums).mean() / np.sqrt(np.mean(sums**2)) if sums.any() else 1.0
    return float(np.interp(seen, ratios, _TAIL_WEIGHTS))


def _sinh_variance(tail_weight: Floats | float) -> Floats:
    return np.expm1(2 * np.square(tail_weight)) / 2
