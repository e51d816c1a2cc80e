"""A summary of any number of rows, of fixed size, from which their total can be drawn.

The total is its mean, moved by the doubt that the rows share, plus each row's own deviation. Of very many independent
deviations, the largest are drawn one by one, as a Poisson process, and all the rest add up to a normal (Asmussen and
Rosiński, J. Appl. Prob. 2001). That keeps the variance, the skew and a heavy tail.
"""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from nllfit.blocks import add, lots
from nllfit.errors import InputError
from nllfit.families.distribution import Distribution
from nllfit.fits import applying
from nllfit.fits.bands import legal_parameters
from nllfit.fits.predictor import Draws
from nllfit.fits.record import Record
from nllfit.plumbing.arrays import Floats
from nllfit.questions.intervals import Glimpse, degrees_of
from nllfit.questions.sums import RowSums, as_they_are, standard_errors, weighted_sums
from nllfit.tables.table import Table

DRAWS = 100_000
"""They put the chance beyond a 99.5% quantile right to a twentieth of itself."""
_JUMPS = 100
"""How many deviations are drawn one by one, on average."""
_POINTS, _FURTHEST_SCORE = 20_000, 7.0
"""So many (row, normal score) pairs stand for all that a block's rows may do."""
_DOMINANT = 0.01
"""A row with more than this share of the variance is too large for a Poisson process, and is drawn as itself."""
_GROUP_DRAWS, _GROUP_DRAWS_AT_ONCE = 1000, 20
_DRAWS_AT_ONCE, _TABULATED_SCORES = 10_000, 1001
_FEWEST_DEGREES = 5
"""With fewer, the tails of a t would swamp the variance of the draws."""


class Book(NamedTuple):
    """Complete rows, and the models of their y."""

    record: Record
    severity: Record | None
    table: Table
    weights: Floats
    """How many independent observations each row stands for."""
    sizes: Floats
    """What multiplies each one."""


class _Jumps(NamedTuple):
    """Things that may happen, with how often each is expected to."""

    rates: Floats
    deviations: Floats
    values: Floats
    """Before the row's mean is taken from them."""


class Portfolio(NamedTuple):
    jumps: _Jumps
    normal_variance: float
    """Of the deviations that are too small to be among the jumps."""
    events: float
    """How many observations are expected not to be 0."""
    extra_variance: float
    """From numbers of claims that vary more than Poisson ones, or less."""
    dominant: Floats
    """Draws of the deviation of the rows that are drawn as themselves."""
    of_groups: Floats
    """Draws of the mean's change with the effects of new groups."""
    of_groups_alone: float
    """The part of that change's variance that the rows' own deviations already hold."""
    sums: tuple[RowSums, ...]
    """The mean, with its moves under each model's estimates."""
    degrees: float

    @staticmethod
    def of(book: Book, seed: int) -> "Portfolio":
        record, severity, table, weights, sizes = book
        rng = np.random.default_rng([seed, *repr(table.key).encode()])
        predicted = applying.predict(record, table)
        means, variances, extra = predicted.mean(), predicted.variance(), 0.0
        shares, dominant = [(record, weights * sizes)], np.zeros(1)
        if severity is None:
            _require_means(means, table)
            variances = variances * sizes**2
            is_dominant = (variances > _DOMINANT * (weights @ variances)) & (weights == 1)
            if len(rows := np.flatnonzero(is_dominant)):
                alone = _independent_draws(applying.predict(record, table.take(rows)), rng)
                dominant = (alone - means[rows]) @ sizes[rows]
            jumps = _jumps(record, table, weights * ~is_dominant, np.sqrt(variances), sizes, means * sizes)
            events = np.inf if len(rows) else jumps.rates @ (jumps.values != 0)
        else:
            _require_means(costs := applying.predict(severity, table).mean(), table)
            shares = [(record, weights * costs), (severity, weights * means)]
            jumps = _jumps(severity, table, weights * means, costs, sizes, 0 * sizes)
            events, extra = weights @ means, float(weights @ ((variances - means) * costs**2))
        sums = tuple(weighted_sums(each, table, own, "mean", [as_they_are])[0] for each, own in shares)
        drawn = [_of_new_groups(each, table, own, weights, seed + j) for j, (each, own) in enumerate(shares)]
        of_groups = sum((draws for draws, _ in drawn), np.zeros(1)), sum(variance for _, variance in drawn)
        degrees = Glimpse.of(record, table, "mean").degrees
        return Portfolio(jumps, 0.0, events, extra, dominant, *of_groups, sums, degrees)._thinned()

    @staticmethod
    def joined(parts: Iterable["Portfolio"]) -> "Portfolio":
        return reduce(Portfolio._plus, parts)

    def _plus(self, other: "Portfolio") -> "Portfolio":
        jumps = _Jumps(*map(np.concatenate, zip(self.jumps, other.jumps, strict=True)))
        return Portfolio(
            jumps,
            self.normal_variance + other.normal_variance,
            self.events + other.events,
            self.extra_variance + other.extra_variance,
            self.dominant + other.dominant,
            self.of_groups + other.of_groups,
            self.of_groups_alone + other.of_groups_alone,
            add(self.sums, other.sums),
            self.degrees,
        )._thinned()

    def _thinned(self) -> "Portfolio":
        """With only the largest deviations as jumps."""
        rates, deviations, _ = self.jumps
        order = np.argsort(-np.abs(deviations), kind="stable")
        large, small = np.split(order, [np.searchsorted(rates[order].cumsum(), _JUMPS, side="right")])
        variance = self.normal_variance + float(rates[small] @ deviations[small] ** 2)
        return self._replace(jumps=_Jumps(*(part[large] for part in self.jumps)), normal_variance=variance)

    def draw(self, record: Record, severity: Record | None, rng: np.random.Generator) -> tuple[Floats, float]:
        """Draws of the total, and its mean."""
        mean, (rates, _, values) = self.sums[0].values.item(), self.jumps
        std_errors, errors = [], []
        for each, sums in zip(filter(None, (record, severity)), self.sums, strict=True):
            degrees = degrees_of(each, sums.moves, self.degrees).clip(_FEWEST_DEGREES, 1e9).item()
            std_errors.append(np.nan_to_num(standard_errors(each, sums.moves)).item())
            errors.append(std_errors[-1] * rng.standard_t(degrees, DRAWS))
        shared = rng.choice(self.of_groups - self.of_groups.mean(), DRAWS)
        shared *= np.sqrt(max(1 - self.of_groups_alone / shared.var(), 0)) if shared.any() else 0
        if record.family.support.lower < 0 or not mean:
            return mean + errors[0] + shared + self._deviations(np.ones(DRAWS), rng), mean

        # Uncertainty about what is never negative multiplies it: first how often it happens, and then how large it is.
        often, large = np.exp(errors[0] / mean) * (1 + shared / mean).clip(0), np.exp(sum(errors[1:]) / mean)
        if self.extra_variance > 1e-12 * mean**2:
            often *= rng.gamma(mean**2 / self.extra_variance, self.extra_variance / mean**2, DRAWS)
        if self.events < _JUMPS and (rates @ values) > 0:  # All are among the jumps, so a total of 0 stays possible.
            draws = _poisson_sums(rates * mean / (rates @ values), values, often, rng)
        else:
            draws = (mean * often + self._deviations(often, rng)).clip(0)
        return large * draws, mean * np.exp(np.square(std_errors).sum() / mean**2 / 2)

    def _deviations(self, often: Floats, rng: np.random.Generator) -> Floats:
        rates, deviations, _ = self.jumps
        own = _poisson_sums(rates, deviations, often, rng) - often * (rates @ deviations)
        own += np.sqrt(often * self.normal_variance) * rng.standard_normal(DRAWS)
        if self.extra_variance < 0:
            own *= np.sqrt(max(1 + self.extra_variance / (self.normal_variance + float(rates @ deviations**2)), 0))
        return own + self.dominant


def _require_means(means: Floats, table: Table) -> None:
    if not (exists := np.isfinite(means)).all():
        raise InputError(
            f"In {table.place(int(exists.argmin()))} the tail is too heavy to have a mean, so a large total has no "
            "settled size. Draw it with predict(data, uncertainty=True).sample(n), or choose a lighter family."
        )


def _independent_draws(distribution: Distribution, rng: np.random.Generator) -> Floats:
    """(draws, rows), read from a table of each row's quantiles, since those may each take a search."""
    scores = np.linspace(-5, 5, _TABULATED_SCORES)
    quantiles = distribution.quantiles(special.ndtr(scores))
    edges = (scores[1:] + scores[:-1]) / 2
    return np.column_stack([line[np.searchsorted(edges, rng.standard_normal(DRAWS))] for line in quantiles])


def _jumps(record: Record, table: Table, weights: Floats, spreads: Floats, sizes: Floats, centres: Floats) -> _Jumps:
    """Rows in proportion to their spreads, each at one normal score. The two are spaced evenly, like a lattice."""
    spreads = spreads if np.isfinite(spreads).all() else np.ones(len(spreads))
    order = np.argsort(spreads)
    shares = (weights * spreads)[order].cumsum()
    if not shares[-1]:
        return _Jumps(*np.zeros((3, 0)))
    rows = order[np.searchsorted(shares, (np.arange(_POINTS) + 0.5) * shares[-1] / _POINTS)]
    scores = _FURTHEST_SCORE * (2 * lots(table.first_row, _POINTS).astype(float) - 1)
    densities = np.exp(-(scores**2) / 2)
    values = applying.predict(record, table.take(rows)).quantile(special.ndtr(scores)) * sizes[rows]
    return _Jumps(shares[-1] / spreads[rows] * densities / densities.sum(), values - centres[rows], values)


def _poisson_sums(rates: Floats, sizes: Floats, often: Floats, rng: np.random.Generator) -> Floats:
    """For each draw, the sum of a Poisson process with these rates times `often`."""
    rates, sizes = rates[sizes != 0], sizes[sizes != 0]
    if not len(rates):
        return np.zeros(len(often))
    rate, sums = rates.sum(), []
    for some in np.array_split(often, len(often) // _DRAWS_AT_ONCE):
        counts = rng.poisson(np.minimum(some * rate, 100 * _JUMPS))
        # Counting how often each jump happens and then shuffling is far quicker than searching for each.
        drawn = rng.permutation(sizes.repeat(rng.multinomial(counts.sum(), rates / rate)))
        sums.append(np.bincount(np.arange(len(some)).repeat(counts), drawn, len(some)))
    return np.concatenate(sums)


def _of_new_groups(record: Record, table: Table, shares: Floats, weights: Floats, seed: int) -> tuple[Floats, float]:
    """Draws of a weighted sum of means under the effects of new groups, and its variance if no rows shared them."""
    predictor = record.fit.predictor
    family, frame, given = applying.read_inputs(record, table)
    located = predictor.locate(family, frame, uncertainty=False)
    # Without a column that names them, each row is a group of its own.
    if (
        located.covariance is None
        or located.between is None
        or not any(variable.dispensable for variable in frame.values)
    ):
        return np.zeros(1), 0.0
    sums, moments = [], np.zeros((2, frame.n_rows))
    given = {name: np.tile(values, _GROUP_DRAWS_AT_ONCE) for name, values in given.items()}
    for batch in range(_GROUP_DRAWS // _GROUP_DRAWS_AT_ONCE):
        eta = predictor.draw(family, frame, located, Draws(seed * _GROUP_DRAWS + batch, _GROUP_DRAWS_AT_ONCE), False)
        params = legal_parameters(family, eta.reshape(-1, eta.shape[2]))
        means = Distribution(family, params | given).mean().reshape(eta.shape[:2])
        sums.append(means @ shares)
        moments += [means.sum(axis=0) / _GROUP_DRAWS, (means**2).sum(axis=0) / _GROUP_DRAWS]
    return np.concatenate(sums), float((shares**2 / weights) @ (moments[1] - moments[0] ** 2))
