"""Figures of how each input moves each parameter, on average over the rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from nllfit.errors import InputError
from nllfit.fits import applying
from nllfit.fits.abilities import has_gradients
from nllfit.fits.quantities import Of, name_of, of_distribution
from nllfit.fits.record import Record
from nllfit.plumbing.arrays import Floats
from nllfit.questions.averages import average
from nllfit.questions.sums import quantity_at
from nllfit.report import canvas
from nllfit.report.grids import Grid, InputRanges
from nllfit.tables.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_PANELS = 18
_POINTS = 32
_ROWS_WITH_GRADIENTS, _ROWS_WITHOUT = 4000, 300
"""So many stand for all. A network or a Gaussian process costs far more a row."""
_CELLS, _NEAR = 48, 0.04
"""A map's cells along each side, and how far one may lie from the data, as a share of that side."""
_FLATTENING = 6.0
"""A positive curve that reaches this many times its height among most of the rows is drawn on a log scale."""


class Effect(NamedTuple):
    x: str
    of: Of
    by: str | None = None
    is_surface: bool = False

    @property
    def title(self) -> str:
        if self.is_surface:
            return f"{name_of(self.of)} over {self.x} and {self.by}"
        return f"{name_of(self.of)} along {self.x}" + f", by {self.by}" * (self.by is not None)


def find_effects(record: Record, inputs: InputRanges) -> Iterator[Effect]:
    """Each input that moves a parameter, with each other input that it shares a term with."""
    terms = {
        name: [list(dict.fromkeys(column for atom in term for column in atom.columns)) for term in side.terms]
        for name, side in inputs.sides.items()
    }
    # Columns that serve only as offsets or trials have no effect to estimate, and groups have a figure of their own.
    groups = applying.dispensable_columns(record)
    named = [name for name in inputs.drawable if any(name in term for side in terms.values() for term in side)]
    named = [name for name in named if name not in groups]
    for parameter in record.family.parameters:
        pairs = dict.fromkeys(
            tuple(sorted(term, key=inputs.is_factor)[:2])
            for term in terms.get(parameter.name, [])
            if len(term) > 1 and set(term) <= set(named)
        )
        atoms = inputs.sides[parameter.name].atoms if pairs else ()
        surfaces = {tuple(atom.columns[:2]) for atom in atoms if len(atom.inputs) > 1 and atom.function != "re"}
        for of in parameter.value_labels:
            yield from (Effect(x, of, by, (x, by) in surfaces) for x, by in pairs)
            alone = (name for name in named if not any(name in pair for pair in pairs))
            yield from (Effect(x, of) for x in alone if _moves(record, inputs, x, of))


def _moves(record: Record, inputs: InputRanges, x: str, of: str) -> bool:
    try:
        values = _at_estimates(record, inputs.rows(inputs.grid(x)), of)
    except InputError:  # Typical values may not go together, as in log(a - b). Drawing the panel will say so.
        return True
    return bool(np.ptp(values) > 1e-9 * np.abs(values).max())


def _at_estimates(record: Record, rows: Table, of: Of) -> Floats:
    family, frame, given = applying.read_inputs(record, rows)
    located = record.fit.predictor.locate(family, frame, uncertainty=False)
    return quantity_at(record, family, given, of, located, located.centre)


def _averaged_rows(
    record: Record, inputs: InputRanges, effect: Effect, share: float = 1.0
) -> tuple[Table, Floats, str]:
    """Some of the rows, each for a unit of exposure, with their weights and a note that says so."""
    most = share * (_ROWS_WITH_GRADIENTS if has_gradients(record.fit.predictor) else _ROWS_WITHOUT)
    rows, weights = inputs.some(int(most))
    units = {name: value for name, value in inputs.units().items() if name not in (effect.x, effect.by)}
    parts = [f"for {name} = {value:g}" for name, value in units.items()]
    parts += ["averaged over the rows"] * bool(set(inputs.names) - {effect.x, effect.by, *units})
    note = ", ".join(parts)
    columns = {name: np.full(rows.n_rows, value) for name, value in units.items()}
    return rows.with_columns(columns), weights, note[:1].upper() + note[1:]


def draw_effect(axes: Axes, record: Record, inputs: InputRanges, effect: Effect, level: float) -> Axes:
    x, of, by, is_surface = effect
    if by == x:
        raise InputError(f"The figure is drawn along {x!r}, so its other input must be another.")
    of_distribution(of, record.family)
    if is_surface:
        return _draw_surface(axes, record, inputs, effect)
    rows, weights, note = _averaged_rows(record, inputs, effect)
    is_alone = set(inputs.names) <= {x, by}
    grid = inputs.grid(x) if is_alone else inputs.grid(x, points=_POINTS)
    settings = {"": {}} if by is None else {name: {by: value} for name, value in inputs.settings(by).items()}
    lines, curves = {}, []
    for place, (name, fixed) in enumerate(settings.items()):
        if is_alone:  # With nothing to average over, the band is the model's own interval.
            points = inputs.rows(grid, fixed)
            curve = np.array([_at_estimates(record, points, of), *applying.interval(record, points, level, of)])
        else:
            table = average(record, rows, of, fixed | {x: grid.column}, None, weights, level)[0]
            curve = table[["estimate", "lower", "upper"]].to_numpy().T
        colour, slot = canvas.COLOURS[place], canvas.slot(place, len(settings))
        grid.band(axes, curve[1], curve[2], colour, 0.2, slot)
        lines[name] = grid.line(axes, curve[0], colour, slot)
        curves.append(curve)
    if _is_flattened(grid, np.array(curves)):
        canvas.log_scale(axes, "y")
    _show_the_data(axes, grid, inputs.exposures)
    if by is not None:
        canvas.legend(axes, lines, by)
    return grid.label(axes, f"{name_of(of)}, with its {100 * level:g}% interval", note)


def _is_flattened(grid: Grid, curves: Floats) -> bool:
    """`curves` is (settings, 3, points): the estimate and its two ends."""
    low, high = np.nanquantile(grid.data_x, [0.1, 0.9])
    among_most = curves[:, 0, (grid.x >= low) & (grid.x <= high)]
    return bool(curves.min() > 0 and among_most.size and curves.max() > _FLATTENING * np.median(among_most))


def _show_the_data(axes: Axes, grid: Grid, weights: Floats) -> None:
    seen = ~np.isnan(grid.data_x)
    if grid.levels is not None:
        axes.margins(y=0.15)
        canvas.draw_amounts(axes, grid.x, np.bincount(grid.data_x[seen].astype(np.intp), weights[seen], len(grid.x)))
        return
    rug = np.quantile(grid.data_x[seen], np.linspace(0, 1, min(seen.sum(), 300)), method="nearest")
    axes.vlines(rug, 0, 0.025, transform=axes.get_xaxis_transform(), color=canvas.GREY, alpha=0.4, linewidth=0.7)
    if not grid.is_date and rug[0] > 0 and np.median(rug) < rug[-1] / (3 * _FLATTENING):
        canvas.log_scale(axes, "x")


def _draw_surface(axes: Axes, record: Record, inputs: InputRanges, effect: Effect) -> Axes:
    """A map, which is blank far from the data."""
    from scipy.spatial import KDTree

    names = [effect.x, str(effect.by)]
    if any(map(inputs.is_factor, names)):
        raise InputError("A surface is over two numbers. For a factor, use plot.effect with by=.")
    data = np.column_stack([inputs.table.numbers(name) for name in names])
    data = data[np.isfinite(data).all(axis=1)]
    data = data[:: 1 + len(data) // 50_000]
    low, spans = data.min(axis=0), np.where(np.ptp(data, axis=0) > 0, np.ptp(data, axis=0), 1)
    cells = np.stack(np.meshgrid(*[np.linspace(0, 1, _CELLS)] * 2), axis=-1)
    is_near = KDTree((data - low) / spans).query(cells)[0] <= _NEAR
    points, (rows, weights, note) = low + spans * cells[is_near], _averaged_rows(record, inputs, effect, share=0.08)
    stacked = rows.take(np.tile(np.arange(rows.n_rows), len(points)))
    columns: dict[str, Any] = {name: pd.Series(points[:, j].repeat(rows.n_rows)) for j, name in enumerate(names)}
    values = _at_estimates(record, stacked.with_columns(columns), effect.of).reshape(len(points), -1)
    heights = np.ma.masked_all(is_near.shape)
    heights[is_near] = found = np.average(values, axis=1, weights=weights)
    # The colours are spent on where the rows lie, not on a corner that one row reaches.
    least, most = np.nanquantile(found, [0.01, 0.99])
    is_wide = least > 0 and most > _FLATTENING * least
    norm = getattr(canvas.matplotlib("colors"), "LogNorm" if is_wide else "Normalize")(least, most)
    mesh = axes.pcolormesh(*(low + spans * cells).transpose(2, 0, 1), heights, norm=norm, rasterized=True)
    x, y = data[:: 1 + len(data) // 1500].T
    axes.scatter(x, y, s=1.5, color="black", alpha=0.3, linewidths=0)
    bar = axes.figure.colorbar(mesh, ax=axes)
    if is_wide:
        canvas.plain_ticks(bar.ax.yaxis)
    canvas.as_written(bar.ax.set_ylabel(canvas.shortened(name_of(effect.of))))
    return canvas.label(axes, names[0], names[1], note)
