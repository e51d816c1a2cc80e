"""Actual against expected: the tables and figures by which a tariff, or any predicted mean, is judged."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nllfit.errors import InputError
from nllfit.fits import applying
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.plumbing.checking import require_whole
from nllfit.questions.relativities import units
from nllfit.report import canvas
from nllfit.report.canvas import BLUE, ORANGE, Z
from nllfit.report.cases import Cases
from nllfit.scores.rules import is_plain
from nllfit.tables.columns import sort_levels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LEVELS = 30


@dataclass(frozen=True)
class Experience:
    """For each row, with its weight."""

    cases: Cases
    exposure: Floats
    actual: Floats
    expected: Floats
    variance: Floats

    @staticmethod
    def applies(cases: Cases) -> bool:
        return is_plain(cases.observed) and (cases.family.is_binary or not cases.family.has_classes)

    @staticmethod
    def of(cases: Cases) -> Experience:
        if not Experience.applies(cases):
            raise InputError("Totals of actual and expected need a number in every row: none censored, and no classes.")
        weights, count, predicted = cases.frame.weights, cases.observed.given.get("count", 1), cases.distribution
        if not np.isfinite(means := predicted.mean()).all():
            raise InputError("The model gives some rows no finite mean, so there is no expected total.")
        parts = (units(cases.record, cases.frame), cases.observed.y, means * count, predicted.variance() * count**2)
        return Experience(cases, *(weights * part for part in parts))

    @property
    def rates(self) -> Floats:
        """The prediction for a unit of exposure, without the rounding that would tell equal ones apart."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.expected / self.exposure).astype(np.float32).astype(float)

    def gini(self) -> float:
        """Twice the area between the diagonal and the share of y in the exposure with the lowest predictions."""
        ranks = np.unique(self.rates, return_inverse=True)[1]
        exposure, actual = (np.bincount(ranks, part) / part.sum() for part in (self.exposure, self.actual))
        return float(1 - 2 * exposure @ (actual.cumsum() - actual / 2))

    def table(self, by: str | None, bands: int) -> pd.DataFrame:
        require_whole("The number of bands", bands, 1)
        if by is None:
            codes = canvas.equal_bins(self.rates, self.exposure, bands)
            names = list(range(1, codes.max() + 2))
        else:
            codes, names = self._bands(by, bands)
        parts = (self.exposure, self.actual, self.expected, self.variance)
        exposure, actual, expected, variance = (np.bincount(codes + 1, p, len(names) + 1)[1:] for p in parts)
        with np.errstate(all="ignore"):
            columns = {"ratio": actual / expected, "std_error": np.sqrt(variance) / np.abs(expected)}
        table = pd.DataFrame({"exposure": exposure, "actual": actual, "expected": expected} | columns, names)
        return table[exposure > 0].rename_axis(by or "band")

    def _bands(self, name: str, count: int) -> tuple[Ints, list[Any]]:
        """Each row's level or band, or -1 where it has a gap, and their names."""
        table = self.cases.frame.table
        if table.is_factor(name) or name in applying.known_levels(self.cases.record):
            labels = table.labels(name)
            names = list(labels.levels) if labels.declared else sort_levels(labels.levels)
            return np.append(labels.positions(names), -1)[labels.codes], names
        if (x := table.numbers(name)).ndim != 1 or not (seen := ~np.isnan(x)).any():
            raise InputError(f"{name!r} is a matrix, or has no values, so it cannot be cut into bands.")
        codes, (values, places) = np.full(len(x), -1), np.unique(x[seen], return_inverse=True)
        codes[seen] = places if len(values) <= count else canvas.equal_bins(x[seen], self.exposure[seen], count)
        ends = pd.Series(x[seen]).groupby(codes[seen]).agg(["min", "max"]).to_numpy()
        is_date = table.column(name).dtype.kind == "M"
        return codes, [canvas.span(low, high, is_date) for low, high in ends]


def draw_lift(axes: Axes, experience: Experience, bands: int) -> Axes:
    is_share = (experience.actual >= 0).all() and experience.actual.any()
    _draw_rates(axes, experience.table(None, bands))
    note = f"Gini {experience.gini():.3f}" if is_share else ""
    return canvas.label(axes, "equal bands, from the lowest prediction", _rate_name(experience.cases), note)


def draw_actual_expected(axes: Axes, experience: Experience, x: str, bands: int) -> Axes:
    table = experience.table(x, bands)
    is_shown = table["exposure"].rank(method="first", ascending=False) <= _MOST_LEVELS
    _draw_rates(axes, table[is_shown])
    canvas.draw_amounts(axes, np.arange(is_shown.sum()), table["exposure"][is_shown].to_numpy())
    return canvas.label(axes, x + " (commonest levels)" * (not is_shown.all()), _rate_name(experience.cases))


def _draw_rates(axes: Axes, table: pd.DataFrame) -> None:
    x, actual, expected = (
        np.arange(len(table)),
        table["actual"] / table["exposure"],
        table["expected"] / table["exposure"],
    )
    reach = Z * (table["std_error"] * expected).abs().replace(np.inf, np.nan)
    predicted = axes.errorbar(x, expected, reach, fmt="_", color=BLUE, markersize=12, elinewidth=7, ecolor=(BLUE, 0.2))
    (seen,) = axes.plot(x, actual, "o", color=ORANGE, markersize=4.5, zorder=3)
    canvas.name_ticks(axes, list(table.index))
    axes.margins(y=0.15)
    axes.set_xlim(-0.6, len(x) - 0.4)
    canvas.legend(axes, {"actual": seen, "expected, 95% by chance": predicted})


def _rate_name(cases: Cases) -> str:
    has_exposure = (units(cases.record, cases.frame) != 1).any() and "mean_of" not in cases.record.response.parts
    return (
        f"{cases.record.response.name} per unit of exposure" if has_exposure else f"mean {cases.record.response.name}"
    )
