"""The fan chart of one series' forecast."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nllfit.fits.applying import check_level
from nllfit.report import canvas
from nllfit.series.arrays import Values
from nllfit.series.draws import path_quantiles
from nllfit.series.panel import Panel
from nllfit.series.settings import Settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_fan(axes: Axes, past: Panel, paths: Values, levels: Sequence[float], settings: Settings) -> Axes:
    """`past` holds the one series, and `paths` has shape (steps, paths)."""
    for level in levels:
        check_level(level)
    shown = min(len(past.y), max(4 * len(paths), 36))
    times = past.times(past.end + np.arange(-shown, len(paths)))
    if times.dtype.kind != "i":
        times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times.tz_localize(None)
    before, after = np.split(times.to_numpy(), [shown])
    dots: dict[str, Any] = {"marker": ".", "markersize": 4} if len(times) < 100 else {}
    entries: dict[str, Any] = {
        "history": axes.plot(before, past.last(shown)[0], color=canvas.GREY, linewidth=1, **dots)[0],
        "median": axes.plot(after, path_quantiles(paths, 0.5)[:, 0], color=canvas.BLUE, **dots)[0],
    }
    for place, level in enumerate(sorted(levels)):
        lower, upper = path_quantiles(paths, [(1 - level) / 2, (1 + level) / 2]).T
        style = {"color": canvas.BLUE, "alpha": 0.16 + 0.14 * (place == 0), "linewidth": 12 * (len(after) == 1)}
        draw: Any = axes.vlines if len(after) == 1 else axes.fill_between
        entries[f"{100 * level:g}% interval"] = draw(after, lower, upper, **style)
    if times.dtype.kind != "i":
        dates = canvas.matplotlib("dates")
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))
    canvas.legend(axes, entries)
    title = str(past.names[0]) if settings.series or settings.is_wide else ""
    return canvas.label(axes, settings.time_name, settings.target_name, title)
