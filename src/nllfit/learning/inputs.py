"""From raw columns, in any units and with gaps, to the numbers that a network reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nllfit.errors import InputError
from nllfit.families.distribution import Floats
from nllfit.fits.familiar import Range
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.frames import Frames
from nllfit.formula.terms import Numeric
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.schema import stored
from nllfit.tables.columns import Labels, Level, Numbers

Places = NDArray[np.intp]

_SAMPLE_ROWS = 20_000
_CHUNK = 8192
_KNOTS = 33
_MOST_INDICATORS = 24
_MOST_LEVELS = 20_000
_MOST_ENRICHED = 100
"""Beyond this many numeric columns, a network gets no ranks and no decorrelated copy of them."""
_MOST_DENSE_CELLS = 5e8
"""Of a sparse matrix: 2 GB in single precision."""
_RANK_RANGE = 3.4
"""An even spread over this range has a standard deviation near 1."""
_INDICATOR_SIZE = 1.5
"""It gives the indicator of a common level about the spread of a standardised number."""
_LINEAR_REACH = 3
"""In standard deviations. Further out, a number is read by its logarithm."""
_LEAST_SCALE = 0.15
"""As a share of a column's range, so that a column that is nearly constant is not magnified without limit."""
_COLLINEAR, _THIN = 1e-10, 0.1
"""A direction with a variance between these is magnified. Below the first it holds only rounding."""
_ROWS_A_COLUMN = 20
"""With fewer, a thin direction may be chance."""


class Features(NamedTuple):
    """Each has a row for each row of a table."""

    direct: NDArray[np.float32]
    """Standardised numbers, and indicators of levels and of missing values."""
    extra: NDArray[np.float32]
    """The small differences between columns that are nearly collinear, magnified."""
    ranks: NDArray[np.float32]
    """Where each number stands in its column, which keeps the detail at the crowded end of a skewed one."""
    codes: NDArray[np.int32]
    """Rows of the table of embeddings. Row 0 is for an unknown level."""

    def take(self, rows: NDArray[np.integer]) -> "Features":
        return Features._make(values.take(rows, axis=0) for values in self)


class Strangeness(NamedTuple):
    distance: Floats
    """How far each row lies beyond the range of the training rows, in units of that range."""
    unfamiliar: NDArray[np.bool_]
    """Whether it has a level or a gap of a kind that training never met."""


@stored("learning.number", "term varies knots centre scale gaps")
@dataclass(frozen=True)
class Number:
    """A numeric column, or a matrix of them."""

    term: Numeric
    varies: Places
    """The columns that are not constant. The other fields describe those alone."""
    knots: Floats
    """Evenly spaced quantiles, (columns, knots), from the least value to the greatest."""
    centre: Floats
    scale: Floats
    gaps: Places
    """The columns that had missing values, counted among all of them."""

    @cached_property
    def complete(self) -> Places:
        """The columns that vary and had no missing values."""
        return np.setdiff1d(self.varies, self.gaps)

    @cached_property
    def rankings(self) -> list[tuple[Floats, Floats]]:
        """For each column, its distinct knots and their ranks, with a standard deviation near 1. Ties share theirs."""
        found = (np.unique(knots, return_index=True, return_counts=True) for knots in self.knots)
        return [
            (knots, _RANK_RANGE * ((first + (count - 1) / 2) / (self.knots.shape[1] - 1) - 0.5))
            for knots, first, count in found
        ]

    def filled(self, values: Floats) -> Floats:
        """The columns that vary, with the centre in place of what is missing."""
        return np.where(np.isnan(values[:, self.varies]), self.centre, values[:, self.varies])

    def standardised(self, filled: Floats) -> Floats:
        return np.clip((filled - self.centre) / self.scale, -1e12, 1e12)


@stored("learning.category", "variable levels shares embedded")
@dataclass(frozen=True)
class Category:
    """A factor. With few levels it becomes indicators, and with many an embedding."""

    variable: Variable
    levels: list[Level]
    shares: Floats
    """Of each level among the rows, and last of the missing values."""
    embedded: bool

    def codes(self, frame: Frame) -> Places:
        """Each row's place in `shares`, or -1 for what training did not meet."""
        labels: Labels = frame[self.variable]
        missing = len(self.levels) if self.shares[-1] else -1
        return np.append(labels.positions(self.levels), missing)[labels.codes]


@stored("learning.encoder", "numbers categories plain ranked_width whitening")
@dataclass(frozen=True)
class Encoder:
    numbers: list[Number]
    categories: list[Category]
    plain: bool
    ranked_width: int
    whitening: Floats
    """From the standardised numbers, and a last column of ones, to the extra features."""

    @property
    def variables(self) -> list[Variable]:
        return [*(number.term.variable for number in self.numbers), *(factor.variable for factor in self.categories)]

    @property
    def embedded(self) -> list[Category]:
        return [factor for factor in self.categories if factor.embedded]

    @property
    def embedding_rows(self) -> int:
        return 1 + sum(len(factor.shares) for factor in self.embedded)

    @property
    def direct_width(self) -> int:
        indicators = sum(np.count_nonzero(factor.shares) for factor in self.categories if not factor.embedded)
        return int(indicators) + sum(len(number.varies) + len(number.gaps) for number in self.numbers)

    @property
    def extra_width(self) -> int:
        return self.whitening.shape[1]

    def require_widths(self, frame: Frame) -> None:
        for number in self.numbers:
            number.term.build(frame)

    def encode(self, frame: Frame) -> tuple[Features, Strangeness]:
        self.require_widths(frame)
        count, places = frame.n_rows, [factor.codes(frame) for factor in self.categories]
        widths = self.direct_width, self.extra_width, self.ranked_width
        direct, extra, ranks = (np.empty((count, width), np.float32) for width in widths)
        features = Features(direct, extra, ranks, np.empty((count, len(self.embedded)), np.int32))
        strangeness = Strangeness(np.empty(count), np.empty(count, bool))
        wholes: list[NDArray[np.generic]] = [*features, *strangeness]

        def fill(first: int) -> None:
            rows = slice(first, min(first + _CHUNK, count))
            values = [as_dense(frame[number.term.variable][rows]) for number in self.numbers]
            parts = self._encode_rows(rows.stop - first, values, [codes[rows] for codes in places])
            for whole, part in zip(wholes, parts, strict=True):
                whole[rows] = part

        map_threads(fill, range(0, count, _CHUNK))
        return features, strangeness

    def _encode_rows(self, count: int, values: list[Floats], places: list[Places]) -> list[NDArray[np.generic]]:
        """The fields of `Features`, then those of `Strangeness`."""
        scaled, indicators, ranks, codes = ([np.empty((count, 0))] for _ in range(4))
        distance, unfamiliar = np.zeros(count), np.zeros(count, bool)
        for number, columns in zip(self.numbers, values, strict=True):
            missing, filled = np.isnan(columns), number.filled(columns)
            indicators.append(missing[:, number.gaps])
            unfamiliar |= missing[:, number.complete].any(axis=1)
            low, high = number.knots[:, 0], number.knots[:, -1]
            beyond = np.maximum(low - filled, filled - high) / (high - low)
            distance = np.maximum(distance, beyond.max(axis=1, initial=0))
            scaled.append(number.standardised(filled) if self.plain else _rein_in(number.standardised(filled)))
            if self.ranked_width:
                ranks += (np.interp(x, *ranking) for x, ranking in zip(filled.T, number.rankings, strict=True))
        first_row = 1
        for factor, place in zip(self.categories, places, strict=True):
            if factor.embedded:
                codes.append(np.where(place < 0, 0, first_row + place))
                first_row += len(factor.shares)
            else:
                present = np.flatnonzero(factor.shares)
                centred = (place[:, None] == present) - factor.shares[present]
                indicators.append(_INDICATOR_SIZE * centred * (place[:, None] >= 0))
                unfamiliar |= place < 0
        extra = _rein_in(np.column_stack([*scaled, np.ones(count)]) @ self.whitening)
        return [*map(np.column_stack, (scaled + indicators, [extra], ranks, codes)), distance, unfamiliar]


class _Survey(NamedTuple):
    """The range and the gaps come from every row, since a rare value is no less familiar for missing the sample."""

    sample: list[Floats]
    range: Range

    @staticmethod
    def of(values: Numbers, chosen: Places) -> "_Survey":
        return _Survey([as_dense(values[chosen])], Range.of(values))

    def merged(self, other: "_Survey") -> "_Survey":
        return _Survey(self.sample + other.sample, self.range.merged(other.range))


def learn_encoder(variables: Sequence[Variable], frames: Frames, plain: bool) -> Encoder:
    terms = [Numeric(str(v), v, frames.census.widths.get(v)) for v in variables if v.kind != "labels"]
    share = _SAMPLE_ROWS / frames.n_rows

    def survey(frame: Frame) -> list[_Survey]:
        for term in terms:
            if sparse.issparse(frame[term.variable]) and frame.n_rows * len(term.labels) > _MOST_DENSE_CELLS:
                raise InputError(
                    f"{term.name!r} is too large for a network, which makes it dense. Pass its codes as a factor."
                )
        chosen = np.flatnonzero(np.random.default_rng(frame.first).random(frame.n_rows) < share)
        return [_Survey.of(frame[term.variable], chosen) for term in terms]

    surveys = frames.blocks.total(survey, lambda total, more: list(map(_Survey.merged, total, more)))
    numbers = [_learn_number(term, found, plain) for term, found in zip(terms, surveys, strict=True)]
    categories = [_learn_category(v, frames, plain) for v in variables if v.kind == "labels"]
    width = sum(len(number.varies) for number in numbers)
    if plain or not 0 < width <= _MOST_ENRICHED:
        return Encoder(numbers, categories, plain, 0, np.zeros((1 + width, 0)))
    scaled = [
        _rein_in(n.standardised(n.filled(np.concatenate(s.sample)))) for n, s in zip(numbers, surveys, strict=True)
    ]
    return Encoder(numbers, categories, plain, width, _whitening(np.hstack(scaled)))


def _whitening(scaled: Floats) -> Floats:
    """Stretch the directions in which the columns hardly vary. A network finds the others unaided."""
    mean = scaled.mean(axis=0)
    variances, directions = np.linalg.eigh((scaled - mean).T @ (scaled - mean) / len(scaled))
    thin = (variances > _COLLINEAR) & (variances < _THIN) & (len(scaled) > _ROWS_A_COLUMN * len(mean))
    matrix = directions[:, thin] / np.sqrt(variances[thin])
    return np.vstack([matrix, -mean @ matrix])


def _learn_number(term: Numeric, survey: _Survey, plain: bool) -> Number:
    sample, low, high, gaps = np.concatenate(survey.sample), *survey.range
    varies = np.flatnonzero(low < high)
    knots, centre, scale = np.empty((len(varies), _KNOTS)), np.empty(len(varies)), np.empty(len(varies))
    for j, at in enumerate(varies):
        known = np.append(sample[~np.isnan(sample[:, at]), at], [low[at], high[at]])
        knots[j] = np.quantile(known, np.linspace(0, 1, _KNOTS))
        # Outliers have no say, unless the column is constant without them.
        inner = known if plain or knots[j, 1] == knots[j, -2] else known.clip(knots[j, 1], knots[j, -2])
        centre[j], span = inner.mean(), np.ptp(inner)
        scale[j] = span * max(np.std((inner - centre[j]) / span), 0 if plain else _LEAST_SCALE)
    return Number(term, varies, knots, centre, scale, np.flatnonzero(gaps & np.isfinite(low)))


def _learn_category(variable: Variable, frames: Frames, plain: bool) -> Category:
    levels, (by_level, absent, _, _) = frames.levels(variable), frames.census.levels[variable]
    counts = np.array([*(by_level[level] for level in levels), absent])
    total, embedded = np.sum(counts), len(levels) > _MOST_INDICATORS and not plain
    if embedded:  # A level that occurs once can only be memorised, so it teaches what to do with an unknown one.
        commonest = np.argsort(-counts[:-1], kind="stable")[:_MOST_LEVELS]
        kept = np.sort(commonest[counts[commonest] > 1])
        levels, counts = [levels[place] for place in kept], counts[np.append(kept, -1)]
    return Category(variable, levels, counts / total, embedded)


def as_dense(values: Numbers) -> Floats:
    values = values.toarray() if sparse.issparse(values) else values
    return np.asarray(values[:, None] if values.ndim == 1 else values, dtype=float)


def _rein_in(z: Floats) -> Floats:
    """Unchanged near 0, and logarithmic beyond."""
    inner = z.clip(-_LINEAR_REACH, _LINEAR_REACH)
    return inner + np.sign(z) * np.log1p(np.abs(z - inner))
