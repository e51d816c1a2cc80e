"""Figures of how each input moves each parameter."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nllfit.errors import InputError
from nllfit.fits import applying
from nllfit.fits.record import Record
from nllfit.report import canvas
from nllfit.report.grids import Inputs
from nllfit.tables.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_PANELS = 18


class Effect(NamedTuple):
    x: str
    of: str
    by: str | None = None


def find_effects(record: Record, inputs: Inputs) -> Iterator[Effect]:
    """Each input that moves a parameter, with each other input that it shares a term with."""
    terms = {
        name: [list(dict.fromkeys(column for atom in term for column in atom.columns)) for term in side.terms]
        for name, side in inputs.sides.items()
    }
    # Columns that serve only as offsets or trials have no effect to estimate.
    named = [name for name in inputs.drawable if any(name in term for side in terms.values() for term in side)]
    for parameter in record.family.parameters:
        pairs = dict.fromkeys(
            tuple(sorted(term, key=inputs.is_factor)[:2])
            for term in terms.get(parameter.name, [])
            if len(term) > 1 and set(term) <= set(named)
        )
        for of in parameter.value_labels:
            yield from (Effect(x, of, by) for x, by in pairs)
            alone = (name for name in named if not any(name in pair for pair in pairs))
            yield from (Effect(x, of) for x in alone if _moves(record, inputs, x, of))


def _moves(record: Record, inputs: Inputs, x: str, of: str) -> bool:
    try:
        values = _centre(record, inputs.rows(inputs.grid(x)), of)
    except InputError:  # Typical values may not go together, as in log(a - b). Drawing the panel will say so.
        return True
    return bool(np.ptp(values) > 1e-9 * np.abs(values).max())


def draw_effect(axes: Axes, record: Record, inputs: Inputs, effect: Effect, level: float) -> Axes:
    x, of, by = effect
    if by == x:
        raise InputError(f"The curves are drawn along {x!r}, so by must be another input.")
    grid = inputs.grid(x)
    settings = {"": {}} if by is None else {name: {by: value} for name, value in inputs.settings(by).items()}
    lines = {}
    for place, (name, fixed) in enumerate(settings.items()):
        rows, colour = inputs.rows(grid, fixed), canvas.COLOURS[place]
        slot = canvas.slot(place, len(settings))
        grid.band(axes, *applying.interval(record, rows, level, of), colour, 0.2, slot)
        lines[name] = grid.line(axes, _centre(record, rows, of), colour, slot)
    if grid.levels is None:
        rug = np.nanquantile(grid.data_x, np.linspace(0, 1, min(len(grid.data_x), 300)), method="nearest")
        axes.vlines(rug, 0, 0.025, transform=axes.get_xaxis_transform(), color=canvas.GREY, alpha=0.4, linewidth=0.7)
    if by is not None:
        canvas.legend(axes, lines, by)
    return grid.label(axes, f"{of}, with its {100 * level:g}% interval", inputs.note(x, by))


def _centre(record: Record, rows: Table, of: str) -> np.ndarray:
    """An interval shrunk to a point, which every method can give, even one whose prediction is an ensemble."""
    return applying.interval(record, rows, 1e-9, of)[0]
