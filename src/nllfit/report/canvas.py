"""What the figures share: axes, colours, labels that stay text, and clouds of points."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from nllfit.errors import InputError
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.report.display import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#999933")
BLUE, ORANGE = COLOURS[:2]
GREY = "#555555"
SIZE = (6.4, 4.2)
MOST_POINTS = 5_000
Z = 1.959963984540054
"""Standard errors to each side of a 95% interval."""


def matplotlib(module: str) -> Any:
    try:
        return import_module(f"matplotlib.{module}")
    except ModuleNotFoundError as error:
        raise InputError('Figures need Matplotlib. In a clone of nllfit, run: pip install ".[plot]"') from error


def draw_on(axes: Axes | None, draw: Callable[..., Axes], *arguments: Any) -> Axes:
    """Draw on the user's axes as they are, or else on a new pyplot figure, which an error does not leave behind."""
    if axes is not None:
        return draw(axes, *arguments)
    figure, fresh = matplotlib("pyplot").subplots(figsize=SIZE, layout="constrained")
    try:
        return draw(tidy(fresh), *arguments)
    except Exception:
        matplotlib("pyplot").close(figure)
        raise


def tidy(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def shortened(text: object, most: int = 50) -> str:
    shown = printable(str(text))
    return shown if len(shown) <= most else shown[: most - 1] + "…"


def span(low: float, high: float, is_date: bool) -> str:
    """The name of a band, or of a single value."""
    ends = (str(np.datetime64(int(end), "D")) if is_date else f"{float(f'{end:.4g}'):,.10g}" for end in (low, high))
    return " to ".join(dict.fromkeys(ends))


def as_written(*texts: Any) -> None:
    """Stop Matplotlib from reading a name with dollar signs as mathematics."""
    for text in texts:
        text.set(parse_math=False, usetex=False)


def label(axes: Axes, x: str, y: str, note: str = "") -> Axes:
    as_written(axes.set_xlabel(shortened(x)), axes.set_ylabel(shortened(y, 40)))
    for axis in (axes.xaxis, axes.yaxis):
        _group_digits(axis)
    if note:
        as_written(axes.set_title(shortened(note, 70), loc="left", fontsize="small", color=GREY))
    return axes


def _group_digits(axis: Any) -> None:
    """Large numbers are written out, and few enough not to touch. Ticks that are names or dates are left alone."""
    ticker = matplotlib("ticker")
    if (
        type(axis.get_major_formatter()) is ticker.ScalarFormatter
        and 1e4 < np.abs(axis.get_view_interval()).max() < 1e10
    ):
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.12g}"))


def name_ticks(axes: Axes, names: list[Any]) -> None:
    shown = [shortened(name, 20) for name in names]
    is_crowded = max(map(len, shown)) * len(shown) > 45
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor", "fontsize": "small"}
    if len(shown) > 12:
        slant |= {"rotation": 90, "va": "center"}
    axes.set_xticks(range(len(shown)), shown, parse_math=False, usetex=False, **(slant if is_crowded else {}))


def legend(axes: Axes, entries: dict[Any, Any], title: str = "", most: int = 24) -> None:
    """Entries are artists by name."""
    # Matplotlib would skip a name that starts with an underscore, so the names are written in afterwards.
    box = axes.legend(list(entries.values()), ["."] * len(entries), fontsize="small", edgecolor="none", loc="best")
    box.set_title(shortened(title, 24))
    box.get_title().set_fontsize("small")
    for text, name in zip(box.get_texts(), entries, strict=True):
        text.set_text(shortened(name, most))
    as_written(box.get_title(), *box.get_texts())


def log_scale(axes: Axes, side: str) -> None:
    axes.set(**{f"{side}scale": "log"})
    plain_ticks(axes.xaxis if side == "x" else axes.yaxis)


def plain_ticks(axis: Any) -> None:
    """Numbers as people write them, on a log scale."""
    ticker, (low, high) = matplotlib("ticker"), axis.get_view_interval()
    marks = (1,) if high > 300 * low else (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(ticker.LogLocator(subs=marks, numticks=12))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.8g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def draw_amounts(axes: Axes, x: Floats | Ints, amounts: Floats | Ints) -> None:
    """Low bars along the bottom, which show how much of the data lies at each level."""
    style: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "color": GREY, "alpha": 0.25, "capstyle": "butt"}
    axes.vlines(x, 0, 0.09 * amounts / amounts.max(), linewidth=min(150 / len(x), 18), **style)


def cloud(axes: Axes, x: Floats, y: Floats) -> None:
    """Every row as a point, or where they are too many, as cells shaded by the log of how many they hold."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if len(x) <= MOST_POINTS:
        size, alpha = np.interp(np.log10(max(len(x), 1)), [2, 3.7], [14, 4]), 0.65 if len(x) < 1000 else 0.35
        axes.scatter(x, y, s=size, color=GREY, alpha=alpha, linewidths=0, zorder=2.5)
        return
    counts, *edges = np.histogram2d(x, y, bins=(180, 120))
    shades = matplotlib("colors").LinearSegmentedColormap.from_list("", ["#c8c8c8", "#808080"])
    mesh = axes.pcolormesh(*edges, np.ma.log(counts.T), cmap=shades, vmin=0, zorder=0.5, rasterized=True)
    mesh.sticky_edges.x.clear()
    mesh.sticky_edges.y.clear()


def slot(place: int, count: int) -> tuple[float, float]:
    """The shift and the width of one of several marks that stand side by side at a level."""
    return 0.7 * ((place + 0.5) / count - 0.5), 0.6 / count


def equal_bins(x: Floats, weights: Floats, count: int) -> Ints:
    """A bin number for each row, in order of x, with about the same weight in each. Equal values share a bin."""
    cuts = np.quantile(x, np.arange(1, count) / count, weights=weights, method="inverted_cdf")
    return np.unique(np.searchsorted(np.unique(cuts), x), return_inverse=True)[1]


def bin_means(bins: Ints, values: Floats, weights: Floats) -> Floats:
    return np.bincount(bins, weights * values) / np.bincount(bins, weights)
