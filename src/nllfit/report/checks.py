"""Figures that show whether the predicted distributions are right."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from nllfit.errors import InputError
from nllfit.fits.record import Record
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.report import canvas
from nllfit.report.canvas import BLUE, COLOURS, GREY, ORANGE, Z
from nllfit.report.cases import Cases
from nllfit.report.grids import Grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_RESIDUALS = 1_000_000
_EXPECTED = "95% range by chance"


def draw_qq(axes: Axes, residuals: Floats) -> Axes:
    return canvas.label(_draw_ordered(axes, residuals, 0), "normal quantile", "quantile residual")


def draw_worm(axes: Axes, residuals: Floats) -> Axes:
    return canvas.label(_draw_ordered(axes, residuals, 1), "normal quantile", "residual minus normal quantile")


def draw_worms(axes: Axes, residuals: Floats, name: str, groups: dict[str, Ints]) -> Axes:
    """A worm for each band of an input, in panels that take the place of the axes (van Buuren and Fredriks, 2001)."""
    columns = int(np.ceil(np.sqrt(len(groups))))
    lines, panels = -(-len(groups) // columns), list["Axes"]()
    for place, (band, rows) in enumerate(groups.items()):
        line, column = divmod(place, columns)
        box = ((column + 0.03) / columns, 1 - (line + 1) / lines, 0.94 / columns, 0.86 / lines)
        shared = {"sharex": panels[0], "sharey": panels[0]} if panels else {}
        panels.append(panel := canvas.tidy(axes.inset_axes(box, **shared)))  # type: ignore[arg-type]
        _draw_ordered(panel, residuals[rows], 1).get_legend().remove()  # type: ignore[union-attr]
        panel.tick_params(labelsize="x-small", labelleft=column == 0, labelbottom=place + columns >= len(groups))
        canvas.as_written(
            panel.set_title(canvas.shortened(f"{name}: {band}", 70 // columns), loc="left", fontsize="small", pad=2)
        )
    axes.set_frame_on(False)
    axes.set(xticks=[], yticks=[])
    axes.xaxis.labelpad, axes.yaxis.labelpad = 18, 22
    return canvas.label(axes, "normal quantile", "residual minus normal quantile")


def _draw_ordered(axes: Axes, residuals: Floats, slope: int) -> Axes:
    """The sorted residuals less `slope` times what is expected, with the exact range of each order statistic."""
    count = len(residuals)
    ranks = np.arange(1, count + 1)
    if count > 1000:  # Even steps in the normal quantile keep every point of the tails, and thin out the middle.
        reach = special.ndtri(0.5 / count)
        ranks = np.unique(np.round(count * special.ndtr(np.linspace(reach, -reach, 600)) + 0.5)).astype(int)
    expected, found = special.ndtri((ranks - 0.5) / count), np.sort(residuals)[ranks - 1]
    lower, upper = (special.ndtri(special.betaincinv(ranks, count + 1 - ranks, q)) for q in (0.025, 0.975))
    trend = slope * expected
    band = axes.fill_between(expected, lower - trend, upper - trend, color=BLUE, alpha=0.16, linewidth=0)
    axes.plot(expected, expected - trend, color=BLUE, linewidth=1)
    axes.scatter(expected, found - trend, s=10, color=GREY, linewidths=0, zorder=3)
    if impossible := np.count_nonzero(~np.isfinite(residuals)):
        canvas.label(axes, "", "", f"Not shown: {impossible:,} that the model holds impossible")
    canvas.legend(axes, {_EXPECTED: band})
    return axes


def draw_residuals(axes: Axes, residuals: Floats, grid: Grid) -> Axes:
    """The residuals along an input, with their own 5%, 50% and 95% points against those of a standard normal."""
    canvas.cloud(axes, grid.scattered(), residuals)
    shown, levels = np.isfinite(grid.data_x) & np.isfinite(residuals), [0.05, 0.5, 0.95]
    x, z = grid.data_x[shown], residuals[shown]
    bins = _bins(x, np.ones(len(x)), grid.levels is not None, 25)
    found = np.array([np.quantile(z[bins == each], levels, method="median_unbiased") for each in range(bins.max() + 1)])
    middles = canvas.bin_means(bins, x, np.ones(len(x)))
    expected = [axes.axhline(height, color=BLUE, linewidth=1) for height in special.ndtri(levels)]
    lines = axes.plot(middles, found, ".-" if grid.levels is None else "D", color=ORANGE, markersize=5, zorder=3)
    axes.margins(y=0.15)
    canvas.legend(axes, {"expected 5, 50, 95%": expected[0], "observed": lines[0]})
    return grid.label(axes, "quantile residual")


def draw_pit(axes: Axes, residuals: Floats) -> Axes:
    count = len(residuals)
    bins = int(np.clip(count // 25, 5, 20))
    heights, edges = np.histogram(special.ndtr(residuals), bins, (0, 1))
    axes.bar(edges[:-1], heights * bins / count, 1 / bins, align="edge", color="#b0b0b0", edgecolor="white")
    reach = Z * np.sqrt((bins - 1) / count)
    band = axes.axhspan(max(1 - reach, 0), 1 + reach, color=BLUE, alpha=0.16, linewidth=0)
    axes.axhline(1, color=BLUE, linewidth=1)
    axes.set(xlim=(0, 1), ylim=(0, 1.2 * max(heights.max() * bins / count, 1 + reach)))
    canvas.legend(axes, {_EXPECTED: band})
    return canvas.label(axes, "PIT: the predicted chance of a lower value", "density")


def draw_coverage(axes: Axes, residuals: Floats) -> Axes:
    levels = np.linspace(0, 1, 101)
    covered = np.searchsorted(np.sort(np.abs(residuals)), special.ndtri((1 + levels) / 2)) / len(residuals)
    reach = Z * np.sqrt(levels * (1 - levels) / len(residuals))
    band = axes.fill_between(levels, levels - reach, np.minimum(levels + reach, 1), color=BLUE, alpha=0.16, linewidth=0)
    axes.plot(levels, levels, color=BLUE, linewidth=1)
    canvas.legend(axes, {"observed": axes.plot(levels, covered, color=ORANGE)[0], _EXPECTED: band})
    axes.set(xlim=(0, 1), ylim=(0, 1))
    return canvas.label(axes, "level of the central interval", "share of rows inside it")


def draw_calibration(axes: Axes, cases: Cases) -> Axes:
    if not cases.family.has_classes:
        raise InputError("A calibration plot is for classes. Use plot.pit or plot.coverage.")
    chances, entries = cases.distribution.probabilities, {}
    for code, colour in zip(shown_classes(cases), COLOURS, strict=False):
        points = draw_shares(axes, chances[:, code], cases.observed.y == code, cases.frame.weights, colour)
        entries[cases.family.levels[code]] = points
    top = max(axes.dataLim.x1, axes.dataLim.y1)
    axes.plot([0, top], [0, top], color=GREY, linewidth=1)
    name, subject = cases.record.response.name, ""
    if len(entries) > 1:
        canvas.legend(axes, entries, name)
    else:
        subject = f" that {name} is {cases.family.levels[1]}"
    return canvas.label(axes, f"predicted chance{subject}", "observed share (95% interval)")


def shown_classes(cases: Cases) -> list[int]:
    """The codes of the commonest classes. Of two, the first says nothing that the second does not."""
    totals = np.bincount(cases.observed.y.astype(np.intp), cases.frame.weights, len(cases.family.levels))
    return [1] if len(totals) == 2 else sorted(np.argsort(-totals, kind="stable")[: len(COLOURS)].tolist())


def draw_shares(
    axes: Axes, x: Floats, happened: Floats, weights: Floats, colour: str, by_level: bool = False
) -> object:
    """The share of rows in which something happened, in bins along x, with Wilson's intervals."""
    x, happened, weights = (values[np.isfinite(x)] for values in (x, happened, weights))
    bins = _bins(x, weights, by_level, 30)
    shares, totals = canvas.bin_means(bins, happened, weights), np.bincount(bins, weights)
    centre = (totals * shares + Z**2 / 2) / (totals + Z**2)
    reach = Z * np.sqrt(np.abs(totals * shares * (1 - shares)) + Z**2 / 4) / (totals + Z**2)
    errors = np.abs([shares - (centre - reach), centre + reach - shares])
    middles = canvas.bin_means(bins, x, weights)
    return axes.errorbar(middles, shares, errors, fmt="o", color=colour, markersize=4, linewidth=0.8, alpha=0.8)


def _bins(x: Floats, weights: Floats, by_level: bool, least: int) -> Ints:
    if by_level:
        return np.unique(x, return_inverse=True)[1]
    return canvas.equal_bins(x, weights, int(np.clip(weights.sum() // least, 2, 12)))


def draw_history(axes: Axes, record: Record) -> Axes:
    losses = np.array(record.fit.history)
    if not len(losses):
        raise InputError("This model has no history of its loss, since nothing was optimised.")
    axes.plot(losses, ".-" if len(losses) < 60 else "-", color=BLUE)
    axes.locator_params(axis="x", integer=True)
    axes.update_datalim([(0, losses[-1] - 0.01), (0, losses[-1] + 0.01)])  # Rounding is not to look like progress.
    axes.autoscale_view()
    axes.ticklabel_format(axis="y", useOffset=False)
    return canvas.label(axes, "iteration", "loss")
