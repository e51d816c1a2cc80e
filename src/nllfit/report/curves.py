"""Figures of what a model predicts: its bands over the data, its centiles, and one row's density."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nllfit.errors import InputError
from nllfit.families.base import Params
from nllfit.families.distribution import Distribution
from nllfit.fits import applying
from nllfit.plumbing.arrays import Floats
from nllfit.report import canvas
from nllfit.report.canvas import BLUE, COLOURS, ORANGE
from nllfit.report.cases import Cases
from nllfit.report.checks import draw_calibration, draw_shares, shown_classes
from nllfit.report.grids import Grid, InputRanges

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BANDED_ROWS = 20_000
_MOST_BARS = 200


def draw_fit(axes: Axes, cases: Cases, x: str | None, levels: Sequence[float]) -> Axes:
    """Against the only input or a chosen one. Several inputs are summed up by the prediction itself."""
    for level in levels:
        applying.check_level(level)
    inputs, levels = InputRanges(cases.record, cases.frame), sorted(levels)
    ends = [0.5, *((1 + side * level) / 2 for level in levels for side in (-1, 1))]
    if x is None and not inputs.is_single:
        if cases.family.has_classes:
            return draw_calibration(axes, cases)
        grid, quantiles = _by_prediction(cases, ends)
        note = "Bands are averaged over rows with similar predictions" * bool(inputs.names)
    else:
        grid = inputs.grid(inputs.choose(x))
        predicted, note = applying.predict(cases.record, inputs.rows(grid), True), inputs.note(grid.name)
        if cases.family.has_classes:
            return _draw_chances(axes, cases, grid, predicted, note)
        quantiles = _quantiles(predicted, ends)
        note = note or "The bands are for an average of one observation" * ("count" in cases.observed.given)
    entries = {"median": grid.line(axes, quantiles[:, 0], BLUE)}
    for place, level in enumerate(levels):
        lower, upper = quantiles[:, 1 + 2 * place], quantiles[:, 2 + 2 * place]
        entries[f"{100 * level:g}% interval"] = grid.band(axes, lower, upper, BLUE, 0.16 + 0.14 * (place == 0))
        for edge in (lower, upper) * (cases.frame.n_rows > canvas.MOST_POINTS):  # A dense cloud hides a shade.
            grid.line(axes, edge, BLUE, linewidth=0.7)
    canvas.legend(axes, entries | _draw_data(axes, cases, grid))
    return grid.label(axes, _response_name(cases), note)


def draw_centiles(axes: Axes, cases: Cases, x: str | None, levels: Sequence[float]) -> Axes:
    if cases.family.has_classes:
        raise InputError("Classes have no centiles. Use plot.fit.")
    inputs = InputRanges(cases.record, cases.frame)
    grid = inputs.grid(inputs.choose(x))
    curves = _quantiles(applying.predict(cases.record, inputs.rows(grid)), levels).T
    if censored := _draw_data(axes, cases, grid):
        canvas.legend(axes, censored)
    for level, curve in zip(levels, curves, strict=True):
        grid.line(axes, curve, BLUE, linewidth=2 if level == 0.5 else 1)
    # Labels stand at the end where the curves are furthest apart, and give way where they would still overlap.
    end = 0 if np.ptp(curves[:, 0]) > 2 * np.ptp(curves[:, -1]) else -1
    side, last = (-1 if end == 0 else 1), -np.inf
    for height, level in sorted(zip(curves[:, end], levels, strict=True)):
        if height - last > 0.035 * np.ptp(axes.get_ylim()):
            place, last = (grid.x[end] + 0.3 * side * (grid.levels is not None), height), height
            style = {"ha": "right" if end == 0 else "left", "va": "center", "fontsize": "small", "color": BLUE}
            axes.annotate(f"{100 * level:g}%", place, (3 * side, 0), textcoords="offset points", **style)  # type: ignore[arg-type]
    axes.margins(x=0.1)
    return grid.label(axes, _response_name(cases), inputs.note(grid.name))


def draw_density(axes: Axes, distribution: Distribution, name: str, seen: float | None, count: float) -> Axes:
    """One row's distribution. A discrete one has its mass at multiples of 1 / count."""
    support = distribution.family.support
    if distribution.family.has_classes:
        axes.bar(range(len(distribution.classes)), distribution.probabilities[0], 0.6, color=BLUE, alpha=0.6)
        canvas.name_ticks(axes, list(distribution.classes))
    else:
        first, last = distribution.quantiles([0.001, 0.999])[0]
        low, high = distribution.quantiles([0.25, 0.75])[0]
        if high > low and not support.discrete:  # A heavy tail would squeeze the bulk into a spike.
            first, last = max(first, low - 8 * (high - low)), min(last, high + 8 * (high - low))
        y = np.linspace(first, last, 400)
        if support.discrete:
            y = np.unique(np.round(y * count)) / count
        elif support.closed:
            y = y[y > support.lower]
            mass = f"The chance of exactly {support.lower:g} is {distribution.cdf(support.lower)[0]:.3g}"
            canvas.label(axes, "", "", mass)
        heights = distribution.pdf(y)
        if support.discrete and len(y) <= _MOST_BARS:
            axes.bar(y, heights, 0.8 / count, color=BLUE, alpha=0.6)
            axes.locator_params(axis="x", integer=count == 1)
        else:
            axes.fill_between(y, heights, color=BLUE, alpha=0.2, linewidth=0)
            axes.plot(y, heights, color=BLUE)
    if seen is not None:
        canvas.legend(axes, {"observed": axes.axvline(seen, color=ORANGE)})
    axes.set_ylim(bottom=0)
    return canvas.label(axes, name, "probability" if support.discrete else "density")


def _trials(params: Params) -> Floats:
    """Successes are drawn as a share of their trials, so that rows with different trials can be compared."""
    return np.maximum(params.get("trials", 1), 1)


def _quantiles(distribution: Distribution, levels: Sequence[float]) -> Floats:
    trials = np.atleast_2d(_trials(distribution.params))[0]  # An ensemble has a leading axis of members.
    return distribution.quantiles(levels) / trials[:, None]


def _response_name(cases: Cases) -> str:
    response = cases.record.response
    return f"{response.name} / {response.parts['trials']}" if "trials" in response.parts else response.name


def _by_prediction(cases: Cases, ends: list[float]) -> tuple[Grid, Floats]:
    """An axis of the rows' own predictions, with the average quantiles of the rows along it."""
    name, distribution = _response_name(cases), cases.distribution
    # The median of counts, or of amounts that are mostly 0, takes too few values.
    x, kind = (distribution.mean(), "mean") if cases.family.support.closed else (distribution.median(), "median")
    x = x / _trials(cases.observed.given)
    rows = np.argsort(x)[np.unique(np.linspace(0, len(x) - 1, _BANDED_ROWS).round().astype(int))]
    quantiles = _quantiles(applying.predict(cases.record, cases.frame.table.take(rows), True), ends)
    if x.min() == x.max():
        return Grid("", None, np.zeros(1), np.zeros(len(x)), ["all rows"]), quantiles.mean(axis=0, keepdims=True)
    # Rows are sparse near the ends, so the bins shrink there to keep the bands reaching the last points.
    steps = (1 - np.cos(np.linspace(0, np.pi, int(np.clip(len(rows) // 12, 4, 30))))) / 2
    cuts = np.union1d(np.quantile(x[rows], steps[1:-1]), [x.min(), np.nextafter(x.max(), -np.inf)])
    bins, weights = np.unique(np.searchsorted(cuts, x[rows]), return_inverse=True)[1], cases.frame.weights[rows]
    middles, *averages = (canvas.bin_means(bins, values, weights) for values in (x[rows], *quantiles.T))
    return Grid(f"predicted {kind} of {name}", None, middles, x), np.transpose(averages)


def _draw_data(axes: Axes, cases: Cases, grid: Grid) -> dict[str, object]:
    """Draw the rows, with a censored one pointing from its limit to where y lies. Gives the legend's entries."""
    observed, x = cases.observed, grid.scattered()
    count = np.broadcast_to(observed.given.get("count", 1) * _trials(observed.given), len(x))
    canvas.cloud(axes, x[observed.exact_rows], (observed.y / count)[observed.exact_rows])
    entries: dict[str, object] = {}
    for event in (event for event in observed.events() if event.kind != "exact" and event.sign > 0):
        some = slice(None, None, 1 + len(event.rows) // 500)
        at, bounds = x[event.rows][some], [(bound / count[event.rows])[some] for bound in event.bounds]
        if event.kind == "between":
            entries["within an interval"] = axes.vlines(at, bounds[0], bounds[1], color=ORANGE, alpha=0.4, linewidth=1)
        else:
            style = {"marker": "^" if event.kind == "above" else "v", "s": 16, "color": ORANGE, "alpha": 0.6}
            entries[f"censored: y is {event.kind}"] = axes.scatter(at, bounds[0], linewidths=0, **style)  # type: ignore[arg-type]
    return entries


def _draw_chances(axes: Axes, cases: Cases, grid: Grid, predicted: Distribution, note: str) -> Axes:
    entries, classes, chances = {}, shown_classes(cases), predicted.probabilities
    for place, (code, colour) in enumerate(zip(classes, COLOURS, strict=False)):
        slot = canvas.slot(place, len(classes))
        entries[cases.family.levels[code]] = grid.line(axes, chances[:, code], colour, slot)
        at = grid.data_x if grid.levels is None else grid.data_x + slot[0]
        draw_shares(axes, at, cases.observed.y == code, cases.frame.weights, colour, grid.levels is not None)
    name = cases.record.response.name
    if cases.family.is_binary:
        seen = axes.errorbar([], [], [], fmt="o", color=BLUE, markersize=4, linewidth=1)
        canvas.legend(axes, {"predicted": entries.popitem()[1], "observed share": seen})
        return grid.label(axes, f"chance that {name} is {cases.family.levels[1]}", note)
    canvas.legend(axes, entries, name)
    return grid.label(axes, "predicted chance and observed share", note)
