"""From a fitted forecaster and a panel to paths: the network's, adjusted as backtests showed, with shared shocks."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nllfit.errors import InputError
from nllfit.families.distribution import chunks
from nllfit.plumbing import progress
from nllfit.plumbing.checking import require_whole
from nllfit.plumbing.parallel import map_threads, one_blas_thread, thread_count
from nllfit.series.arrays import Floats, Integers, Values
from nllfit.series.draws import MOST_DRAWS
from nllfit.series.panel import Panel
from nllfit.series.paths import PATHS_AT_ONCE, Launch
from nllfit.series.record import SeriesRecord
from nllfit.series.shocks import DrawnShocks

_PATHS = 100, 500
"""The fewest and the most that are drawn by default. Between these, there are `_USUAL_DRAWS` in all."""
_USUAL_DRAWS = 50_000_000
_MOST_PATHS = 10**6
_FEWEST_ADJUSTED = 64
"""Fewer paths than this would not show their own centre and spread, so more are drawn, and the rest dropped."""
_GROUP_SERIES, _GROUP_CELLS = 1024, 2_000_000
"""The most that one thread follows through their history at once."""


def count_paths(asked: int | None, series: int, horizon: int) -> int:
    if asked is not None:
        require_whole("paths", asked, 1, _MOST_PATHS)
    count = int(np.clip(_USUAL_DRAWS // (series * horizon), *_PATHS)) if asked is None else int(asked)
    if series * horizon * max(count, _FEWEST_ADJUSTED) > MOST_DRAWS:
        raise InputError(
            f"{count:,} paths of {horizon:,} steps for {series:,} series are more than the {MOST_DRAWS:,} draws that a "
            "forecast can hold. Ask for fewer paths or a shorter horizon, or forecast some of the series at a time."
        )
    return count


def draw_paths(record: SeriesRecord, panel: Panel, horizon: int, count: int, seed: int) -> Values:
    """(series, horizon, count) draws of a panel's last steps, which have no values."""
    rng, drawn = np.random.default_rng(seed), max(count, _FEWEST_ADJUSTED)
    shocks = record.shocks.draw(panel, horizon, drawn, rng) if record.shocks and len(panel) > 1 else None
    # A series whose last values are missing is drawn from where it fell silent, so that its doubt has time to grow.
    leads = np.minimum(panel.silences - horizon, 2 * record.settings.horizon) * (panel.silences < panel.lengths)
    groups = list(_groups(leads, panel.lengths))
    jobs = [(series, leads[series[0]], stream) for series, stream in zip(groups, rng.spawn(len(groups)), strict=True)]
    draw = partial(_draw_group, record, panel, horizon, drawn, shocks)
    paths: Values = np.zeros(
        (len(panel), horizon, count), np.uint8 if record.settings.family.support.discrete else float
    )
    done = 0
    for first in range(0, len(jobs), thread_count()):
        with one_blas_thread():
            results = map_threads(lambda job: draw(*job), jobs[first : first + thread_count()])
        for series, draws in zip(groups[first:], results, strict=False):
            paths = paths.astype(np.promote_types(paths.dtype, draws.dtype), copy=False)
            paths[series] = draws[..., :count]
            done += len(series)
        progress.report("drawing paths", done, len(panel))
    return paths


def _groups(leads: Integers, lengths: Integers) -> Iterator[Integers]:
    """Series with the same lead, sorted from the longest."""
    order = np.argsort(-lengths, kind="stable")
    for lead in np.unique(leads):
        series = order[leads[order] == lead]
        parts = max(len(series) / _GROUP_SERIES, lengths[series].sum() / _GROUP_CELLS)
        yield from np.array_split(series, min(int(np.ceil(parts)), len(series)))


def _draw_group(
    record: SeriesRecord,
    panel: Panel,
    horizon: int,
    count: int,
    shocks: DrawnShocks | None,
    series: Integers,
    lead: int,
    rng: np.random.Generator,
) -> Values:
    given, steps, support = record.covariates.encode(panel.part(series)), horizon + lead, record.settings.family.support
    launch = Launch.of(record, given, steps)
    direct: Floats = np.empty((len(series), horizon, 0))
    if record.direct:
        direct = record.direct.predict(given, launch.origins, steps)[:, lead:]

    def draw(job: tuple[Integers, np.random.Generator]) -> Values:
        rows, stream = job
        paths = launch.draw(rows, steps, count, stream)[:, lead:]
        if record.adjustment:
            paths = record.adjustment.apply(paths, direct[rows], support, stream, lead, len(record.members))
        if shocks:
            paths = shocks.impose(paths, series[rows], support, stream)
        return paths.astype(np.min_scalar_type(int(paths.max()))) if support.discrete else paths

    parts = list(chunks(np.arange(len(series)), max(PATHS_AT_ONCE // count, 1)))
    return np.concatenate(map_threads(draw, list(zip(parts, rng.spawn(len(parts)), strict=True))))
