"""What backtests showed about the network's paths, and the correction for it: of their centre, width and tails.

It works on a scale where the support has no ends. At each step, a path's residual from the median of all the paths is
mapped so that its quantiles match those of the backtests' errors (quantile mapping), and is added to a blend of that
median and the direct forecasts. The map is monotone, so paths keep their order, and their dependence over time.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nllfit.families.support import Support
from nllfit.plumbing.schema import stored
from nllfit.series.arrays import Floats, Integers, Mask

_LEVELS = np.array([0.003, 0.01, 0.04, 0.1, 0.25, 0.5, 0.75, 0.9, 0.96, 0.99, 0.997])
_KNOTS = 4
_ONE_APART_IN = 5
_PRIOR_ERRORS = 8
"""A correction that rests on this many independent errors is half believed."""
_ESTIMATED = 2
"""A centre and a width that rest on n errors are themselves uncertain. As with Student's t, that adds about 2 / n."""
_INDEPENDENCE = 0.6
"""One origin's errors are correlated, along a series and across them, so they count as this power of their number."""
_LEAST_WIDTH, _MOST_STRETCH = 0.04, 5.0
"""Limits on a correction. Paths of counts can be far too wide, since their families cannot be steadier than Poisson."""
_PULL_TO_EQUAL = 2.0
"""In independent errors: the weight of a prior that the forecasts in a blend are equally good."""
_LEAST_WEIGHT = 0.05
"""A direct model that has no more at any step is not worth running."""
_DISAGREEMENT = 0.5
"""The weight of the variance between a blend's forecasts beside the paths' own, in mean absolute deviations."""
_DISCOUNT = 1 / 3
"""How much of the members' disagreement is taken out of the width. The rest is kept, as it grows on unusual inputs."""
_REWEIGHTINGS = 5
_FURTHEST_LOG, _FURTHEST_LOGIT = 10.0, 30.0
"""No draw is moved to more than 20,000 times the median, or so near an end of its support that it would round to it."""
_MARGIN = 1e-6
"""Between a smoothed count and the whole numbers either side, which rounding errors must not cross."""
_NEGLIGIBLE = 1e-9


class UnboundedPaths(NamedTuple):
    """Some paths, (rows, steps, paths), as residuals on a scale without ends."""

    support: Support
    cushion: Floats
    """Added first, where a value may be 0."""
    centre: Floats
    """The median. This and the others have a last axis of length 1."""
    spread: Floats
    """The mean absolute deviation from it."""
    residuals: Floats

    @staticmethod
    def of(paths: Floats, support: Support, rng: np.random.Generator) -> "UnboundedPaths":
        paths = smoothed(paths, support, rng)
        cushion = support.closed * (paths.mean(axis=-1, keepdims=True) + np.finfo(np.float32).tiny)
        values = support.to_real(paths + cushion)
        centre = np.median(values, axis=-1, keepdims=True)
        values = values - centre
        spread = np.abs(values).mean(axis=-1, keepdims=True)
        values /= np.where(spread > 0, spread, 1)
        return UnboundedPaths(support, cushion, centre, spread, values)

    @staticmethod
    def of_backtests(paths: Floats, support: Support, rng: np.random.Generator) -> "UnboundedPaths":
        """With the residuals of a few paths that have no say in the centre or the spread, as the actual value has none.

        Otherwise it would seem further out than they are, and even perfect paths would be widened.
        """
        apart, others = np.split(paths, [paths.shape[-1] // _ONE_APART_IN], axis=-1)
        unbounded = UnboundedPaths.of(others, support, rng)
        return unbounded._replace(residuals=unbounded.residuals_of(smoothed(apart, support, rng)))

    def residuals_of(self, values: Floats) -> Floats:
        """Of other smoothed values, (rows, steps, any). They are not finite where the paths have no spread."""
        return (self.support.to_real(np.maximum(values, self.support.lower) + self.cushion) - self.centre) / self.spread

    def offsets_of(self, direct: Floats) -> Floats:
        """The residuals of direct forecasts, or 0 where there are none."""
        residuals = self.residuals_of(direct + self.support.discrete / 2)
        return np.where(np.isfinite(residuals), residuals, 0)

    def values_at(self, residuals: Floats) -> Floats:
        moves = self.spread * residuals
        if self.support.lower == -np.inf:
            return self.centre + moves
        values = self.centre + moves.clip(-_FURTHEST_LOGIT, _FURTHEST_LOG)
        if self.support.upper < np.inf:
            values = np.minimum(values, _FURTHEST_LOGIT)
        values = np.maximum(self.support.from_real(values)[0] - self.cushion, self.support.lower)
        return np.floor(values) if self.support.discrete else values


@stored("series.adjustment", "knots weights widths residuals errors")
@dataclass(frozen=True)
class PathAdjustment:
    knots: Integers
    """Steps ahead, from 1. What is given at each is linear between them in the log, and constant beyond."""
    weights: Floats
    """(knots, direct models). The network has the rest."""
    widths: Floats
    residuals: Floats
    errors: Floats
    """The quantile map takes these `residuals` to these `errors`, and has a slope of 1 beyond them."""

    @staticmethod
    def learn(paths: UnboundedPaths, direct: Floats, actual: Floats, origins: float) -> tuple["PathAdjustment", Mask]:
        """From backtests at so many distinct origins. `actual` holds smoothed values, (rows, steps).

        It also says which of the direct models it uses.
        """
        errors = paths.residuals_of(actual[..., None])[..., 0]
        is_judged = np.isfinite(errors)
        knots = spaced_knots(errors.shape[1], _KNOTS)
        shares = hats(knots, errors.shape[1])[is_judged.nonzero()[1]]
        independent = float(_independent(is_judged.sum(), origins))
        by_knot = _independent(shares.sum(axis=0), origins)

        errors, offsets = errors[is_judged], paths.offsets_of(direct)[is_judged]
        weights = np.array([_blend(errors, offsets, *pair) for pair in zip(shares.T, by_knot, strict=True)])
        is_used = weights.max(axis=0) > _LEAST_WEIGHT
        weights, offsets = weights[:, is_used], offsets[:, is_used]
        errors = (errors - (shares @ weights * offsets).sum(axis=1)) / _allowance(offsets, shares @ weights)

        residuals = paths.residuals[is_judged]
        overall, relative = _widths(residuals, errors, shares, by_knot)
        widths = (overall ** _belief(independent) * relative).clip(_LEAST_WIDTH, _MOST_STRETCH)
        widths *= 1 + _ESTIMATED / independent
        quantile_map = _quantile_map(residuals, errors / (shares @ relative * overall), independent)
        return PathAdjustment(knots, weights, widths, *quantile_map), is_used

    def apply(
        self, paths: Floats, direct: Floats, support: Support, rng: np.random.Generator, lead: int = 0, members: int = 1
    ) -> Floats:
        """The members drew the paths, (rows, steps, paths), in turn and after `lead` steps with no values."""
        unbounded, shares = UnboundedPaths.of(paths, support, rng), hats(self.knots, lead + paths.shape[1])[lead:]
        weights, offsets = shares @ self.weights, unbounded.offsets_of(direct)
        residuals = unbounded.residuals
        widths = shares @ self.widths * _allowance(offsets, weights) * _share_within(residuals, members) ** _DISCOUNT
        residuals += np.interp(residuals, self.residuals, self.errors - self.residuals)
        residuals *= widths[..., None]
        residuals += (weights * offsets).sum(axis=-1, keepdims=True)
        adjusted = unbounded.values_at(residuals)
        return np.where(paths == 0, 0, adjusted) if support.closed and not support.discrete else adjusted


def smoothed(values: Floats, support: Support, rng: np.random.Generator) -> Floats:
    """Each count is spread evenly up to the next, which makes it continuous. Rounding down undoes that exactly."""
    return values + rng.uniform(_MARGIN, 1 - _MARGIN, values.shape) if support.discrete else values


def spaced_knots(steps: int, most: int) -> Integers:
    return np.unique(np.geomspace(1, steps, most).round().astype(int))


def hats(knots: Integers, steps: int) -> Floats:
    """(steps, knots): the share of each knot in a linear interpolation over the log of the steps ahead."""
    logs = np.log(np.arange(1, steps + 1))
    return np.column_stack([np.interp(logs, np.log(knots), unit) for unit in np.eye(len(knots))])


def _allowance(offsets: Floats, weights: Floats) -> Floats:
    """The widening where the forecasts in a blend disagree: a mixture's variance includes that of its means."""
    variance = (weights * offsets**2).sum(axis=-1) - (weights * offsets).sum(axis=-1) ** 2
    return np.sqrt(1 + _DISAGREEMENT * np.maximum(variance, 0))


def _share_within(residuals: Floats, members: int) -> Floats:
    """The root of the share of the paths' variance that lies within members.

    Backtests set the width of single members' paths, so on average it already allows for what members disagree about.
    """
    by_member = residuals[..., : residuals.shape[-1] // members * members].reshape(*residuals.shape[:-1], -1, members)
    within, between = by_member.var(axis=-2, ddof=1).mean(axis=-1), by_member.mean(axis=-2).var(axis=-1)
    total = within + between - within * (members - 1) / members / by_member.shape[-2]
    return np.sqrt(np.divide(within, total, out=np.ones_like(total), where=total > 0))


def _blend(errors: Floats, offsets: Floats, shares: Floats, independent: float) -> Floats:
    """Weights that are not negative and sum to 1 with the network's, for the least absolute error (by reweighting)."""
    from scipy import optimize  # It is slow to import, and only a fit needs it.

    count = offsets.shape[1] + 1
    if count == 1 or not shares.any():
        return np.zeros(count - 1)
    misses = errors[:, None] - np.column_stack([np.zeros(len(errors)), offsets])
    weights = np.full(count, 1 / count)
    for _ in range(_REWEIGHTINGS):
        sizes = np.abs(misses @ weights)
        products = (misses.T * (shares / np.maximum(sizes, np.median(sizes) / 2 + _NEGLIGIBLE))) @ misses
        products /= weights @ products @ weights + _NEGLIGIBLE
        ridge = _PULL_TO_EQUAL / independent + _NEGLIGIBLE * products.trace()
        root = np.linalg.cholesky(products + ridge * np.eye(count)).T
        # Least w'Pw on the simplex is, once rescaled, least w'Pw + (1 - sum w)² over w ≥ 0.
        weights = optimize.nnls(np.vstack([root, np.ones(count)]), np.append(np.zeros(count), 1))[0]
        weights /= weights.sum()
    return weights[1:]


def _widths(residuals: Floats, errors: Floats, shares: Floats, independent: Floats) -> tuple[float, Floats]:
    """How many times wider the errors are than the paths: overall, and beside that at each knot, by ridge regression.

    Square roots measure width with little say for the tails, which the quantile map sees to.
    """
    actual, stated = np.sqrt(np.abs(errors)), np.sqrt(np.abs(residuals)).mean(axis=1)
    overall = max(actual.sum() / stated.sum(), np.sqrt(_LEAST_WIDTH))
    ridge = np.diag(_PRIOR_ERRORS * np.maximum(stated @ shares, 1) / independent)
    excess = np.linalg.solve(shares.T * stated @ shares + ridge, (actual / overall - stated) @ shares)
    return overall**2, np.maximum(1 + excess, 1 / np.sqrt(_MOST_STRETCH)) ** 2


def _quantile_map(residuals: Floats, errors: Floats, independent: float) -> tuple[Floats, Floats]:
    """Each stretch between two levels is believed as far as there are errors beyond it.

    The median stays where it is: a bias in the backtests is mostly a shock of their time, which will not come again.
    """
    stated, actual = np.quantile(residuals, _LEVELS), np.quantile(errors, _LEVELS)
    middles = (_LEVELS[1:] + _LEVELS[:-1]) / 2
    stretches = np.divide(np.diff(actual), np.diff(stated), out=np.ones(len(middles)), where=np.diff(stated) > 0)
    beliefs = _belief(independent * np.minimum(middles, 1 - middles))
    mapped = np.append(0, np.cumsum(np.diff(stated) * stretches.clip(1 / _MOST_STRETCH, _MOST_STRETCH) ** beliefs))
    median = len(_LEVELS) // 2
    return stated, mapped - mapped[median] + stated[median]


def _independent(errors: Floats, origins: float) -> Floats:
    return origins * np.maximum(errors / origins, 1) ** _INDEPENDENCE


def _belief(independent: Floats | float) -> Floats | float:
    return independent / (independent + _PRIOR_ERRORS)
