"""Tails and moments from a log density alone. Every result is checked, and one that fails is refused."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nllfit.errors import InputError
from nllfit.families.base import Family, Params
from nllfit.families.maths import Array, logsumexp
from nllfit.families.maths.special import Tails, from_one_tail
from nllfit.families.numerics import logpdf, take

TOLERANCE = 1e-6
_DISTANCES = 4.0 ** np.arange(-20, 26)
_SUMMED = 1024
"""Counts further than this from where a sum starts are integrated instead."""

LogFactor = Callable[[Array, Array], Array]
"""The log of what multiplies the density, given the points (rows, nodes) and their rows."""


@dataclass
class Survey:
    """A flat list of distributions. Positions t are on the real line, over which a continuous support is stretched."""

    family: Family
    params: Params

    def place(self, t: Array) -> tuple[Array, Array]:
        return (t, np.ones(())) if self.family.support.discrete else self.family.support.from_real(t)

    def position(self, y: Array) -> Array:
        return y if self.family.support.discrete else self.family.support.to_real(y)

    def height(self, t: Array, rows: Array = slice(None), factor: LogFactor | None = None) -> Array:
        """The log density of t, which has shape (rows, nodes). A log mass is also taken between the counts."""
        y, slope = self.place(t)
        params = take(self.params, (rows, None))
        if self.family.support.discrete:
            heights = np.where(y >= 0, self.family.logpdf(y, **params), -np.inf)
        else:
            heights = logpdf(self.family, y, params) + np.log(slope)
        heights = heights + factor(y, rows) if factor else heights
        return np.where(heights < np.inf, heights, -np.inf)

    @cached_property
    def peak(self) -> Array:
        """The best of points of every size, then of ever finer grids. A narrow peak is often at a parameter's value."""
        hints = np.nan_to_num(self.position(np.column_stack(list(self.params.values()))))
        sizes = np.r_[-_DISTANCES[14:], 0, _DISTANCES[14:]]
        grid = np.sort(np.column_stack([hints, np.tile(sizes, (len(hints), 1))]), axis=1)
        peak, rows = np.empty(len(grid)), np.arange(len(grid))
        for _ in range(20):
            grid = np.round(grid) if self.family.support.discrete else grid
            heights = self.height(grid, rows)
            peak[rows] = np.take_along_axis(grid, heights.argmax(axis=1)[:, None], 1)[:, 0]
            best = peak[rows, None]
            low = np.where(grid < best, grid, grid[:, :1]).max(axis=1, keepdims=True)
            high = np.where(grid > best, grid, grid[:, -1:]).min(axis=1, keepdims=True)
            drop = heights.max(axis=1) - np.where((grid >= low) & (grid <= high), heights, np.inf).min(axis=1)
            coarse = (high - low)[:, 0] > 2 if self.family.support.discrete else drop > 1e-4
            shares = np.arange(9) / 8
            rows, grid = (
                rows[coarse],
                np.hstack([low + (best - low) * shares[:-1], best + (high - best) * shares])[coarse],
            )
            if not len(rows):
                break
        return peak

    def width(self, start: Array, side: Array, rows: Array = slice(None)) -> Array:
        """Roughly how far from the start, on one side, the density has fallen by a factor of e."""
        heights = self.height(start[:, None] + side[:, None] * np.r_[0, _DISTANCES], rows)
        return _DISTANCES[(heights[:, 1:] < heights[:, :1] - 1).argmax(axis=1)] / 2

    def beyond(self, start: Array, side: Array, factor: LogFactor | None = None) -> Array:
        """The log of the mass above the start where the side is 1, and up to it where -1. NaN if imprecise."""
        rows, side = np.arange(len(start)), np.broadcast_to(side, len(start))
        if not self.family.support.discrete:
            return self._integral(start, side, rows, factor)
        total, first, done = np.full(len(start), -np.inf), start + (side > 0), 0
        while len(rows) and done < _SUMMED:
            steps = np.arange(done, max(2 * done, 32))
            heights = self.height(first[rows, None] + side[rows, None] * steps, rows, factor)
            total[rows] = np.logaddexp(total[rows], logsumexp(heights))
            rows, done = rows[heights[:, -8:].max(axis=1) > total[rows] - 36], steps[-1] + 1
        if len(rows):
            rest = self._integral(first[rows] + side[rows] * (_SUMMED - 0.5), side[rows], rows, factor)
            total[rows] = np.logaddexp(total[rows], rest)
        return total

    def _integral(self, start: Array, side: Array, rows: Array, factor: LogFactor | None) -> Array:
        """The trapezium rule in u, at distances exp(sinh u), with the step halved until the result stands still."""
        reach, result = side * self.width(start, side, rows), np.full(len(rows), np.nan)
        sums, active = np.full(len(rows), -np.inf), np.arange(len(rows))
        for level in range(3, 12):
            step = 2.0**-level
            u = np.arange(-4, 6, step) if level == 3 else np.arange(-4 + step, 6, 2 * step)
            last = sums[active] + np.log(2 * step)
            for some in np.array_split(active, 1 + len(active) * len(u) // 500_000):
                heights = self.height(start[some, None] + reach[some, None] * np.exp(np.sinh(u)), rows[some], factor)
                sums[some] = np.logaddexp(sums[some], logsumexp(heights + np.sinh(u) + np.log(np.cosh(u))))
            now = sums[active] + np.log(step)
            # Far out in a tail, the log itself is all that can be exact.
            still = (np.abs(now - last) < TOLERANCE / 10 * np.maximum(1, -now / 5)) | ((now == last) & (level > 3))
            result[active[still]] = now[still]
            if not len(active := active[~still]):
                break
        return result + np.log(np.abs(reach))

    @cached_property
    def checked(self) -> "Survey":
        """The survey, if it finds all the mass of every distribution."""
        mass = np.exp(self.beyond(self.peak, -1)) + np.exp(self.beyond(self.peak, 1))
        if (lost := ~(np.abs(mass - 1) < TOLERANCE)).any() and not np.isnan(found := mass[row := lost.argmax()]):
            raise InputError(
                f"The density of {self.family} adds up to {found:.7g}, not 1, at {self._describe(row)}. Check that "
                "logpdf keeps all its constants, and that the support is right. If both are, the density is too "
                "irregular to integrate: give the family its cdf, mean and variance."
            )
        self._require(mass, "cdf, mean and variance")
        return self

    def log_tails(self, y: Array) -> Tails:
        is_lower = self.position(y) < self.peak
        tail = self.beyond(self.position(y), np.where(is_lower, -1, 1))
        return from_one_tail(np.minimum(self._require(tail, "cdf"), 0.0), is_lower)

    def moment(self, centre: Array, power: int, name: str) -> Array:
        """E (Y - centre)^power, for a power of 1 about the peak, or of 2. Infinite or NaN if there is none."""
        sides = []
        for side, end in ((-1, self.family.support.lower), (1, self.family.support.upper)):
            # The moment exists if the density falls faster than |y|^-(power + 1).
            far = self.family.logpdf(side * np.array([[1e30, 1e60]]), **take(self.params, (slice(None), None)))
            endless = np.isinf(end) & (far[:, 1] - far[:, 0] > -(power + 1 + 1e-9) * np.log(1e30))
            rest, middle = replace(self, params=take(self.params, ~endless)), centre[~endless, None]
            logs = rest.beyond(self.peak[~endless], side, lambda y, rows, at=middle: power * np.log(abs(y - at[rows])))  # type: ignore[misc]
            sides.append(np.full(len(centre), np.inf))
            sides[-1][~endless] = np.exp(rest._require(logs, name))
        return sides[1] + (-1) ** power * sides[0]

    def _require(self, values: Array, wanted: str) -> Array:
        if (failed := np.isnan(values)).any():
            raise InputError(
                f"The density of {self.family} cannot be integrated precisely at {self._describe(failed.argmax())}. "
                f"Give the family its {wanted}."
            )
        return values

    def _describe(self, row: Array) -> str:
        return ", ".join(f"{name}={values[row]:.6g}" for name, values in self.params.items())
