"""The object that predictions return: one distribution for each row."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nllfit.errors import InputError, unknown
from nllfit.families import numerics
from nllfit.families.base import Family, Params
from nllfit.families.maths import LOG_2, Array, Linked, plain
from nllfit.families.maths.special import from_one_tail
from nllfit.families.numerics import areas, natural
from nllfit.families.numerics.quantiles import quantile_at
from nllfit.families.wrappers.mean_of import log_jacobian, to_sum
from nllfit.plumbing.arrays import Floats as Floats
from nllfit.plumbing.checking import require_whole
from nllfit.plumbing.parallel import map_threads

Part = tuple[Array, Callable[[], tuple[Family, Params]]]
"""Some positions in a result, and a way to get the family and parameters that hold there."""

CHUNK = 32_768
MOST_DRAWS = 250_000_000
"""Over all rows. They take 2 GB, and three times that while they are made."""


class Distribution:
    """One distribution for each row.

    Wherever a method takes `y` or `q`, it is a scalar or one value for each row. Other shapes broadcast against the
    rows, so one distribution can be evaluated on a grid. A row with missing inputs gives NaN.
    """

    _width = 1
    """How many distributions each row mixes."""
    joint: Callable[[np.random.Generator, int], Iterator[Distribution]] | None = None
    """Where rows share uncertain estimates or group effects: the rows' distributions under so many draws of those.

    It gives them a few draws at a time, with all the rows of one draw before those of the next.
    """

    def __init__(self, family: Family, params: Params) -> None:
        self.family, self._params = family, params

    def __len__(self) -> int:
        return len(self._known)

    def __repr__(self) -> str:
        return f"<{self.family} distribution for {len(self):,} row{'s' * (len(self) != 1)}>"

    def _repr_html_(self) -> str:
        import pandas as pd

        labels, params = {p.name: p.value_labels for p in self.family.parameters}, self.params
        columns = {
            label: column
            for name, value in params.items()
            if len(value) == len(self) and value.size == len(self) * len(labels.get(name, [name]))
            for label, column in zip(labels.get(name, [name]), np.atleast_2d(value[:5].T), strict=False)
        }
        return f"<p>{html.escape(repr(self)[1:-1])}</p>{pd.DataFrame(columns).to_html() if columns else ''}"

    @property
    def params(self) -> dict[str, Floats]:
        """The parameters by name, on their natural scales."""
        with np.errstate(all="ignore"):
            return {name: np.array(plain(value), dtype=float) for name, value in self._params.items()}

    @property
    def classes(self) -> NDArray[Any]:
        """The classes of a categorical response, in the order of `probabilities`."""
        if not self.family.has_classes:
            raise AttributeError(f"A {self.family} distribution has no classes.")
        is_text = any(isinstance(level, str) for level in self.family.levels)
        return np.array(self.family.levels, dtype=object if is_text else None)

    @property
    def probabilities(self) -> Floats:
        """The chance of each class, (rows, classes)."""
        return np.exp(self.map_rows(numerics.logpdf, np.arange(len(self.classes), dtype=float)[:, None])).T

    def mean(self) -> Floats:
        """The expected value. It is infinite or NaN where the tails are too heavy to have one."""
        if self._has_labels:
            return self.probabilities @ self._class_values("mean")
        return self.map_rows(lambda family, params: family.mean(**natural(params))) / self._count

    def variance(self) -> Floats:
        """The variance. It is infinite or NaN where the tails are too heavy to have one."""
        if self._has_labels:
            return (self.probabilities * (self._class_values("variance") - self.mean()[:, None]) ** 2).sum(axis=1)
        return self.map_rows(lambda family, params: family.variance(**natural(params))) / self._count**2

    def std(self) -> Floats:
        """The standard deviation."""
        return np.sqrt(self.variance())

    def median(self) -> Floats:
        """The quantile at 0.5."""
        return self.quantile(0.5)

    def mode(self) -> Floats:
        """The most likely value, or class."""
        return self._decode(self.map_rows(lambda family, params: family.mode(**natural(params))))

    def quantile(self, q: ArrayLike) -> Floats:
        """The least y with cdf(y) ≥ q."""
        return self._decode(self.map_rows(quantile_at, as_levels(q)))

    def quantiles(self, levels: ArrayLike) -> Floats:
        """Every row's quantile at every level, (rows, levels)."""
        return self.quantile(as_numbers(levels, "levels").reshape(-1, 1)).T

    def limited_mean(self, limit: ArrayLike) -> Floats:
        """E min(Y, limit). The difference between two limits is the expected cost of the layer between them."""
        limits = self._by_row(as_numbers(limit, "limit"))[1]
        if self._has_labels:
            return (self.probabilities * np.minimum(self._class_values("mean"), limits[..., None])).sum(axis=-1)
        return self.map_rows(areas.limited_mean, limits * self._count) / self._count

    def tail_mean(self, q: ArrayLike) -> Floats:
        """The mean of the quantiles above level q: the expected shortfall, or tail value at risk."""
        levels = self._by_row(as_levels(q))[1]
        if not self._has_labels:
            return self.map_rows(areas.tail_mean, levels) / self._count
        # It is the least, over v, of v + E (Y - v)⁺ / (1 - q), whatever the order of the classes.
        values = self._class_values("mean")
        excesses = self.probabilities @ np.maximum(values[:, None] - values, 0)
        return (values + excesses / np.maximum(1 - levels[..., None], np.finfo(float).eps ** 2)).min(axis=-1)

    def hazard(self, y: ArrayLike) -> Floats:
        """The density at y over P(Y ≥ y). For counts and point masses, that is the chance of y once it is reached."""
        log_density, logsf = self.logpdf(y), self.logsf(y)
        with np.errstate(all="ignore"):
            is_mass = self.family.support.has_mass_at(self._encode(y))
            return np.exp(log_density - np.where(is_mass, np.logaddexp(logsf, log_density), logsf))

    def logpdf(self, y: ArrayLike) -> Floats:
        """The log density, or the log mass for counts and classes."""
        values = self._encode(y)
        result = self.map_rows(numerics.logpdf, values)
        return result + log_jacobian(self.family, values, self._count) if "count" in self._params else result

    def logcdf(self, y: ArrayLike) -> Floats:
        """log P(Y ≤ y)."""
        return self.map_rows(lambda *arguments: numerics.log_tails(*arguments)[0], self._encode(y))

    def logsf(self, y: ArrayLike) -> Floats:
        """log P(Y > y)."""
        return self.map_rows(lambda *arguments: numerics.log_tails(*arguments)[1], self._encode(y))

    def pdf(self, y: ArrayLike) -> Floats:
        """The density, or the mass for counts and classes."""
        return np.exp(self.logpdf(y))

    def cdf(self, y: ArrayLike) -> Floats:
        """P(Y ≤ y)."""
        return np.exp(self.logcdf(y))

    def sf(self, y: ArrayLike) -> Floats:
        """P(Y > y), which keeps its digits where it is tiny."""
        return np.exp(self.logsf(y))

    def zscore(self, y: ArrayLike) -> Floats:
        """The standard normal value that is as far out as y. At a point mass, it is taken half way up the step."""
        return self.map_rows(_zscore, self._encode(y))

    def crps(self, y: ArrayLike) -> Floats:
        """The continuous ranked probability score, in the units of y. Lower is better."""
        return self.map_rows(_crps, self._encode(y)) / self._count

    def sample(self, n: int = 1, seed: int | np.random.Generator = 0) -> Floats:
        """Random draws, (n, rows). The same seed gives the same draws."""
        require_whole("The number of draws", n, 0)
        if int(n) * max(len(self), 1) > MOST_DRAWS:
            raise InputError(
                f"{n:,} draws of {len(self):,} row{'s' * (len(self) != 1)} are more than the {MOST_DRAWS:,} values "
                "that one call gives. Draw fewer at a time, with another seed each time."
            )
        rng = np.random.default_rng(seed)
        if self.joint and n and len(self):
            return np.concatenate([part.sample(1, rng).reshape(-1, len(self)) for part in self.joint(rng, n)])
        rows = np.tile(np.arange(len(self)), n)
        draws = np.full(len(rows), np.nan)
        with np.errstate(all="ignore"):
            for at, get in self._parts(rows, np.flatnonzero(self._known[rows])):
                family, params = get()
                draws[at] = family.sample(rng, **natural(params))
        return self._decode(draws.reshape(n, len(self)))

    @cached_property
    def _known(self) -> NDArray[np.bool_]:
        gaps = [np.isnan(value.raw if isinstance(value, Linked) else value) for value in self._params.values()]
        return ~np.logical_or.reduce([gap.any(axis=tuple(range(1, gap.ndim))) for gap in gaps])

    def _parts(self, rows: Array, positions: Array) -> Iterator[Part]:
        """Split the work into pieces that fit in a cache. Position i of a result belongs to row `rows[i]`."""
        for at in chunks(positions, max(CHUNK // self._width, 16)):
            yield at, lambda at=at: (self.family, numerics.take(self._params, rows[at]))  # type: ignore[misc]

    def _by_row(self, *argument: Floats) -> tuple[Array, ...]:
        """The rows' numbers and the arguments, in one shape."""
        try:
            return np.broadcast_arrays(np.arange(len(self)), *argument)
        except ValueError:
            raise InputError(
                f"Give one value, or one for each of the {len(self):,} rows, not {argument[0].shape}."
            ) from None

    def map_rows(self, function: Callable[..., Array], *argument: Floats) -> Floats:
        """function(family, [argument,] params) for every row that is known."""
        rows, *values = self._by_row(*argument)
        result = np.full(rows.size, np.nan)
        shape, rows, values = rows.shape, rows.ravel(), [value.ravel().astype(float, copy=False) for value in values]
        usable = self._known[rows] & ~np.isnan(values[0]) if values else self._known

        def fill(part: Part) -> None:
            family, params = part[1]()
            result[part[0]] = function(family, *(value[part[0]] for value in values), params)

        map_threads(fill, list(self._parts(rows, np.flatnonzero(usable))))
        return result.reshape(shape)

    @property
    def _count(self) -> Array:
        """How many observations y averages. The family describes their sum."""
        return self._params.get("count", 1.0)

    @property
    def _has_labels(self) -> bool:
        """Whether y is given as a class. A Bernoulli's is 0 or 1, whatever its classes are called."""
        return self.family.has_classes and not self.family.is_binary

    def _class_values(self, wanted: str) -> Floats:
        if self.classes.dtype == object:
            raise InputError(f"Classes that are not numbers have no {wanted}. Use probabilities or mode().")
        return self.classes.astype(float)

    def _encode(self, y: ArrayLike) -> Floats:
        """y as the family counts it."""
        if self._has_labels or (self.family.has_classes and np.asarray(y).dtype.kind in "OUT"):
            return self._class_codes(np.asarray(y))
        values = as_numbers(y, "y")
        return to_sum(self.family, values, self._count) if "count" in self._params else values

    def _class_codes(self, labels: NDArray[Any]) -> Floats:
        import pandas as pd

        codes, seen = pd.factorize(labels.ravel())
        known = {level: code for code, level in enumerate(self.family.levels)}
        for label in seen.tolist():
            if label not in known:
                raise unknown("class", label, known)
        return np.array([*(known[label] for label in seen.tolist()), np.nan])[codes].reshape(labels.shape)

    def _decode(self, values: Floats) -> Any:
        if not self._has_labels:
            return values / self._count + 0.0  # Adding 0 turns a rounded -0 into 0.
        labels = self.classes if self.classes.dtype == object else self.classes.astype(float)
        return np.append(labels, np.nan)[np.nan_to_num(values, nan=-1).astype(np.intp)]


def chunks(positions: Array, size: int) -> Iterator[Array]:
    return (positions[first : first + size] for first in range(0, len(positions), size))


def as_numbers(values: ArrayLike, name: str) -> Floats:
    try:
        return np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from None


def as_levels(q: ArrayLike) -> Floats:
    levels = as_numbers(q, "q")
    if (illegal := (levels < 0) | (levels > 1)).any():
        raise InputError(f"A quantile's level lies from 0 to 1, not at {levels[illegal][0]:g}.")
    return levels


def _crps(family: Family, y: Array, params: Params) -> Array:
    return np.where(np.isinf(y), np.inf, family.crps(np.where(np.isinf(y), 0.0, y), **natural(params)))


def _zscore(family: Family, y: Array, params: Params) -> Array:
    logcdf, logsf = numerics.log_tails(family, y, params)
    if (support := family.support).closed:
        just_below = np.ceil(y) - 1 if support.discrete else np.where(y == support.lower, y - 1, y)
        before = numerics.log_tails(family, just_below, params)
        if support.upper in support.point_masses:
            below_top = from_one_tail(numerics.logpdf(family, y, params), np.zeros(len(y), bool))
            before = tuple(np.where(y == support.upper, below_top, before))
        logcdf, logsf = np.logaddexp(logcdf, before[0]) - LOG_2, np.logaddexp(logsf, before[1]) - LOG_2
    return numerics.normal_score(logcdf, logsf)
