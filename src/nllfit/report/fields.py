"""The figures that one field expects: of counts, of lifetimes, of extremes and of groups."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from nllfit.errors import InputError
from nllfit.fits import applying
from nllfit.plumbing.arrays import Floats
from nllfit.questions.groups import GroupEffects
from nllfit.report import canvas
from nllfit.report.canvas import BLUE, COLOURS, GREY, ORANGE, Z
from nllfit.report.cases import Cases
from nllfit.report.grids import InputRanges
from nllfit.scores.rules import is_plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AVERAGED_ROWS = 5_000
_MOST_COUNTS = 60
_MOST_NAMED_LEVELS = 40


def is_of_counts(cases: Cases) -> bool:
    family, observed = cases.family, cases.observed
    return family.support.discrete and not family.has_classes and "count" not in observed.given and is_plain(observed)


def is_of_lifetimes(cases: Cases) -> bool:
    """Whether each row ended at a known time, or was still going then."""
    censored = cases.observed.censored
    return censored is not None and not np.isfinite(censored[1]).any()


def is_of_extremes(cases: Cases) -> bool:
    return cases.family.is_of_extremes


def draw_rootogram(axes: Axes, cases: Cases) -> Axes:
    """Bars hang from the expected frequencies, on the scale of roots (Kleiber and Zeileis, Am. Stat. 2016)."""
    if not is_of_counts(cases):
        raise InputError("A rootogram is for counts that are neither censored nor truncated.")
    y, weights = cases.observed.y, cases.frame.weights
    low, high = np.quantile(y, [0.001, 0.999], method="nearest")
    width = 1 + (high + 1 - low) // _MOST_COUNTS
    edges = np.arange(
        max(low - 1, 0) - 1, high + 1 + width, width
    )  # Each bar is for the counts above one, to the next.
    some = cases if len(y) * len(edges) <= 100 * _AVERAGED_ROWS else cases.repeated(10 * _AVERAGED_ROWS)
    chances = np.average(some.distribution.cdf(edges[:, None]), axis=1, weights=some.frame.weights)
    expected = np.sqrt(weights.sum() * np.diff(chances).clip(0))
    seen, x = np.sqrt(np.histogram(y, edges + 0.5, weights=weights)[0]), edges[:-1] + (width + 1) / 2
    bars = axes.bar(x, seen, 0.85 * width, expected - seen, color="#b0b0b0")
    axes.use_sticky_edges = False
    axes.axhline(0, color=GREY, linewidth=1)
    axes.locator_params(axis="x", integer=True)
    canvas.legend(axes, {"observed": bars, "expected": axes.plot(x, expected, ".-", color=BLUE)[0]})
    return canvas.label(axes, cases.record.response.name, "square root of the frequency")


def kaplan_meier(times: Floats, happened: Floats, weights: Floats, entries: Floats) -> tuple[Floats, Floats]:
    """The times of the events, and the share that survives each. A row is at risk from after its entry."""

    def weight_from(values: Floats, marks: Floats) -> Floats:
        order = np.argsort(values)
        return weights.sum() - np.r_[0, weights[order].cumsum()][np.searchsorted(values[order], marks)]

    marks, places = np.unique(times, return_inverse=True)
    events = np.bincount(places, weights * happened)
    marks, events = marks[events > 0], events[events > 0]
    at_risk = np.maximum(weight_from(times, marks) - weight_from(entries, marks), events)
    return marks, np.cumprod(1 - events / at_risk, dtype=np.float64)


def draw_survival(axes: Axes, cases: Cases, by: str | None) -> Axes:
    """The model's curve is the average of the rows' own, which is what Kaplan and Meier's estimates."""
    observed = cases.observed
    if cases.family.has_classes or (observed.censored is not None and not is_of_lifetimes(cases)):
        raise InputError("A survival curve is for times that are exact, or censored on the right as with event().")
    happened = np.isnan(observed.censored[0]) if observed.censored else np.ones(len(observed), bool)
    times: Floats = np.where(happened, observed.y, observed.censored[0] if observed.censored else 0.0)
    entries = observed.truncated[0] if observed.truncated else np.full(len(times), -np.inf)
    grid, legend = np.linspace(min(times[np.isfinite(times)].min(), 0), times.max(), 120), {}
    groups = {"": np.arange(len(times))} if by is None else InputRanges(cases.record, cases.frame).groups(by, 3)
    for (name, rows), colour in zip(groups.items(), COLOURS, strict=False):
        weights = cases.frame.weights[rows]
        marks, shares = kaplan_meier(times[rows], happened[rows], weights, entries[rows])
        steps = np.r_[grid[0], marks, times[rows].max()], np.r_[1, shares, shares[-1] if len(shares) else 1]
        axes.step(*steps, where="post", color=colour, linewidth=0.9, alpha=0.75)
        some = slice(None, None, 1 + len(rows) // _AVERAGED_ROWS)
        predicted = applying.predict(cases.record, cases.frame.table.take(rows[some]))
        curve = np.average(predicted.sf(grid[:, None]), axis=1, weights=weights[some])
        count = f"{weights @ happened[rows]:,.6g} events in {weights.sum():,.6g}"
        legend[f"{canvas.shortened(name, 16)}: {count}" if name else count] = axes.plot(
            grid, curve, color=colour, linewidth=2
        )[0]
    axes.set_ylim(0, 1.02)
    canvas.legend(axes, legend, by or "", most=50)
    return canvas.label(
        axes, cases.record.response.name, "share surviving", "The model's curves over Kaplan-Meier's steps"
    )


def draw_return_levels(axes: Axes, cases: Cases, per_year: float, level: float) -> Axes:
    """For a typical row. Each observation is moved to the value that is as far out in that row's distribution."""
    if cases.family.support.discrete or not per_year > 0:
        raise InputError("Return levels are for a continuous response, with per_year above 0.")
    record, inputs = cases.record, InputRanges(cases.record, cases.frame)
    row, residuals = inputs.typical_row(), np.sort(cases.repeated(canvas.MOST_POINTS).residuals())
    predicted, count = applying.predict(record, row), len(residuals)
    periods = np.geomspace(1.1, max(10 * count, 1000), 16)
    ends = np.array([applying.interval(record, row, level, float(1 - 1 / period)) for period in periods])[:, :, 0]
    band = axes.fill_between(periods / per_year, *ends.T, color=BLUE, alpha=0.16, linewidth=0)
    (line,) = axes.plot(periods / per_year, predicted.quantile(1 - 1 / periods), color=BLUE)
    # Gringorten's plotting positions (J. Geophys. Res. 1963).
    seen = (count + 0.12) / (np.arange(count, 0, -1) - 0.44) / per_year, predicted.quantile(special.ndtr(residuals))
    points = axes.scatter(*seen, s=12, color=GREY, linewidths=0, zorder=3)
    canvas.log_scale(axes, "x")
    canvas.legend(axes, {"return level": line, f"{100 * level:g}% interval": band, "observed": points})
    return canvas.label(axes, "return period, in years", record.response.name, inputs.note())


def caterpillar_name(effects: GroupEffects) -> str:
    return f"{effects.term.grouping.name}: {effects.effect} in {effects.parameter}"


def draw_caterpillar(axes: Axes, effects: GroupEffects) -> Axes:
    """Each level's effect with its 95% interval, in order. Of very many levels, evenly spaced ones."""
    count = len(effects.estimates)
    ranks = np.unique(np.linspace(0, count - 1, 400).round().astype(np.intp))
    order, is_named = np.argsort(effects.estimates, kind="stable")[ranks], count <= _MOST_NAMED_LEVELS
    estimates, reach = effects.estimates[order], Z * effects.errors[order]
    axes.axvline(0, color=ORANGE, linewidth=1)
    axes.hlines(
        ranks + 1, estimates - reach, estimates + reach, color=BLUE, alpha=0.45, linewidth=1.5 if is_named else 0.6
    )
    axes.scatter(estimates, ranks + 1, s=14 if is_named else 3, color=BLUE, zorder=3)
    group = effects.term.grouping
    if is_named:
        names = [canvas.shortened(name, 20) for name in np.array(group.level_names)[order]]
        axes.set_yticks(ranks + 1, names, parse_math=False, usetex=False, fontsize=min(9, 170 / count))
    what = effects.parameter if effects.effect == "Intercept" else f"{effects.effect} in {effects.parameter}"
    side = group.name if is_named else f"{group.name}, in order"
    return canvas.label(axes, f"{what}: difference from the average (95% interval)", side)
