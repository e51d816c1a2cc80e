"""Rows to draw a curve through: one input varies, and the others stay at typical values."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from nllfit.errors import InputError, unknown
from nllfit.fits.applying import formula_sides, input_columns
from nllfit.fits.record import Record
from nllfit.formula.expressions import column_name, evaluate
from nllfit.formula.frame import Frame, Variable
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.questions.relativities import exposures
from nllfit.report import canvas
from nllfit.tables.columns import sort_levels
from nllfit.tables.source import open_table
from nllfit.tables.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POINTS = 200
MOST_LEVELS = 24
FEW_VALUES = 12


@dataclass(frozen=True)
class Grid:
    """The values of one input, as a horizontal axis."""

    name: str
    column: Any
    """As a table would hold them."""
    x: Floats | Ints
    data_x: Floats
    """Where each row of the data lies on the axis, or NaN."""
    levels: list[Any] | None = None
    is_date: bool = False

    def band(
        self, axes: Axes, lower: Floats, upper: Floats, colour: str, alpha: float, slot: tuple[float, float] = (0, 0.6)
    ) -> Any:
        """`slot` is the shift and the width of a level's box."""
        if self.levels is None:
            return axes.fill_between(self.x, lower, upper, color=colour, alpha=alpha, linewidth=0)
        boxes = axes.bar(self.x + slot[0], upper - lower, slot[1], lower, color=colour, alpha=alpha)
        for box in boxes:
            box.sticky_edges.y.clear()
        return boxes

    def line(self, axes: Axes, y: Floats, colour: str, slot: tuple[float, float] = (0, 0.6), **style: Any) -> Any:
        if self.levels is None:
            return axes.plot(self.x, y, color=colour, zorder=3, **style)[0]
        middle, half = self.x + slot[0], slot[1] / 2
        return axes.hlines(y, middle - half, middle + half, color=colour, zorder=3, **style)

    def scattered(self) -> Floats:
        """`data_x`, with the rows of a level spread sideways so that they can be seen."""
        if self.levels is None:
            return self.data_x
        return self.data_x + np.random.default_rng(0).spawn(2)[1].uniform(-0.22, 0.22, len(self.data_x))

    def label(self, axes: Axes, y: str, note: str = "") -> Axes:
        if self.levels is not None:
            canvas.name_ticks(axes, self.levels)
        if self.is_date:
            locator = canvas.matplotlib("dates").AutoDateLocator(minticks=3, maxticks=7)
            axes.xaxis.set_major_locator(locator)
            axes.xaxis.set_major_formatter(canvas.matplotlib("dates").ConciseDateFormatter(locator))
        is_cut = len(self.levels or ()) == MOST_LEVELS and np.isnan(self.data_x).any()
        return canvas.label(axes, f"{self.name} (commonest levels)" if is_cut else self.name, y, note)


class InputRanges:
    """The range and the typical value of each of a model's inputs, in some rows."""

    def __init__(self, record: Record, frame: Frame) -> None:
        if not frame.n_rows:
            raise InputError("No row has all of the model's inputs, so there is nothing to draw.")
        self.table = frame.table if frame.kept is None else frame.table.take(frame.kept)
        self.weights, self.names, self.sides = frame.weights, input_columns(record), formula_sides(record)
        self.exposures, self._response = exposures(record, frame), record.response
        own = {name for variable in record.fit.predictor.variables for name in variable.columns}
        self.is_single = len(own) == 1 and own <= set(self.drawable)
        """Whether one column is all that the parameters depend on."""
        factors = [variable for variable in record.fit.predictor.variables if variable.kind == "labels"]
        self._factors = {column_name(variable.code) for variable in factors}
        # Between the values that were seen lie levels that the model lacks, and fractions of a trial.
        self._stepped = {*(name for variable in factors for name in variable.columns), *record.response.columns}

    @property
    def drawable(self) -> list[str]:
        return [name for name in self.names if self.table.column(name).ndim == 1]

    def choose(self, name: str | None) -> str:
        """The input with this name, or else the first."""
        if name is None and not self.drawable:
            raise InputError("The model has no single input column to draw this against.")
        if name is not None and name not in self.drawable:
            raise unknown("input column", name, self.drawable)
        return self.drawable[0] if name is None else name

    def grid(self, name: str, most_levels: int = MOST_LEVELS, points: int = POINTS) -> Grid:
        if self.is_factor(name):
            labels = self.table.labels(name)
            codes, rows, counts = np.unique(labels.codes, return_index=True, return_counts=True)
            common = [at for at in np.argsort(-counts, kind="stable") if codes[at] >= 0][:most_levels]
            found = {labels.levels[codes[at]]: at for at in sorted(common)}
            levels = list(found) if labels.declared else sort_levels(list(found))
            order, places = [found[level] for level in levels], np.full(len(labels.levels) + 1, np.nan)
            places[codes[order]] = np.arange(len(order))
            return Grid(name, self._values(name, rows[order]), np.arange(len(order)), places[labels.codes], levels)
        values = self.table.numbers(name)
        x = np.unique(values[~np.isnan(values)])
        if name in self._stepped or (len(x) <= FEW_VALUES and not (x % 1).any()):
            x = x[np.unique(np.linspace(0, len(x) - 1, points).round().astype(int))]
        elif len(x):  # The quantiles give detail where a skewed input has most of its rows.
            x = np.union1d(np.linspace(x[0], x[-1], points), np.nanquantile(values, np.linspace(0, 1, points // 2)))
        return Grid(name, x, x, values, is_date=self.table.column(name).dtype.kind == "M")

    def settings(self, name: str) -> dict[str, Any]:
        """A few values of an input to draw a curve for each of, by what to call them."""
        grid = self.grid(name, len(canvas.COLOURS))
        if grid.levels is not None:
            return {str(level): grid.column[place : place + 1] for place, level in enumerate(grid.levels)}
        values = np.unique(np.nanquantile(grid.data_x, [0.1, 0.5, 0.9], method="lower"))
        return {canvas.span(v, v, grid.is_date): np.array([v]) for v in values}

    def groups(self, name: str, bands: int) -> dict[str, Ints]:
        """The rows in each of the commonest levels of a column, or in so many bands of a number."""
        grid = self.grid(name, len(canvas.COLOURS))
        x, rows = grid.data_x, np.flatnonzero(~np.isnan(grid.data_x))
        if grid.levels is not None:
            return {str(level): np.flatnonzero(x == place) for place, level in enumerate(grid.levels)}
        bins = canvas.equal_bins(x[rows], self.weights[rows], bands)
        parts = (rows[bins == each] for each in range(bins.max() + 1))
        return {canvas.span(x[part].min(), x[part].max(), grid.is_date): part for part in parts}

    def some(self, count: int) -> tuple[Table, Floats]:
        """Rows that stand for all, with their weights, which include any exposure."""
        if self.table.n_rows <= count:
            return self.table, self.exposures
        chances = self.exposures / self.exposures.sum()
        rows = np.random.default_rng(0).choice(len(chances), count, replace=bool(np.ptp(chances)), p=chances)
        return self.table.take(rows), np.ones(count)

    def units(self) -> dict[str, float]:
        """The columns that serve only as an exposure, each with the value that stands for one unit of it."""
        used = {name for side in self.sides.values() for atom in side.atoms for name in atom.columns}
        wanted = [(code, 0) for side in self.sides.values() for code in side.offsets]
        wanted += [(code, 1) for role, code in self._response.parts.items() if role == "trials"]
        found: dict[str, float] = {}
        for code, result in wanted:
            if len(names := Variable(code).columns) == 1 and names[0] not in used and not self.is_factor(names[0]):
                tried = np.array([1.0, 0.0, 12, 52, 100, 365, 365.25, 1e3, 1e5, 1e6])
                with np.errstate(all="ignore"):
                    fits = np.isclose(evaluate(code, open_table({names[0]: tried})), result)
                found |= {names[0]: tried[fits.argmax()]} if fits.any() else {}
        return found

    def typical_row(self) -> Table:
        return open_table(self._typical) if self.names else self.table.take(np.zeros(1, np.intp))

    def rows(self, grid: Grid, fixed: dict[str, Any] | None = None) -> Table:
        """A row for each point of the grid."""
        repeat = np.zeros(len(grid.x), np.intp)
        columns = {name: value[repeat] for name, value in (self._typical | (fixed or {})).items()}
        return open_table(columns | {grid.name: grid.column})

    def note(self, *varied: str | None) -> str:
        """Where the other inputs are held. An offset scales the whole curve, so its value is stated."""
        others = [name for name in self.names if name not in varied]
        offsets = {name for side in self.sides.values() for code in side.offsets for name in Variable(code).columns}
        stated = [name for name in others if name in offsets and name in self.drawable and not self.is_factor(name)]
        parts = [f"{name} at {self._typical[name].item():.3g}" for name in stated]
        if rest := [name for name in others if name not in stated]:
            subject = " and ".join(rest) if len(others) < 3 and len("".join(others)) < 30 else "other inputs"
            parts.append(f"{subject} held at {'a typical value' if len(rest) == 1 else 'typical values'}")
        return f"With {', '.join(parts)}" * bool(parts)

    def is_factor(self, name: str) -> bool:
        return name in self._factors or self.table.is_factor(name) or self.table.column(name).dtype.kind == "b"

    def _values(self, name: str, rows: Ints) -> Any:
        return np.asarray(self.table.take(rows).column(name))

    @cached_property
    def _typical(self) -> dict[str, Any]:
        """One row, with each factor's commonest level and each number's median."""

        def typical(name: str) -> Any:
            column = self.table.column(name)
            if sparse.issparse(column):
                return sparse.csr_array(column.mean(axis=0).reshape(1, -1))
            if column.ndim == 1 and self.is_factor(name):
                return self.grid(name, most_levels=1).column
            values = self.table.numbers(name)
            values = values if values.ndim == 1 else values[:: 1 + len(values) // 20_000]
            return np.nanquantile(values, [0.5], axis=0, method="lower")

        return {name: typical(name) for name in self.names}
