"""The steps of a forecaster's fit, from a panel to its record: train, backtest, and learn from the backtests."""

from dataclasses import replace

import numpy as np

from nllfit.errors import InputError
from nllfit.families.distribution import chunks
from nllfit.plumbing import progress
from nllfit.plumbing.parallel import map_threads, one_blas_thread
from nllfit.series.adjustment import PathAdjustment, UnboundedPaths, smoothed
from nllfit.series.arrays import Floats, Integers
from nllfit.series.cells import TrainingCells
from nllfit.series.direct import DirectFit
from nllfit.series.holdouts import MEMBERS
from nllfit.series.lags import Lags
from nllfit.series.openings import Openings
from nllfit.series.panel import Panel
from nllfit.series.paths import PATHS_AT_ONCE, Launch
from nllfit.series.reading import PanelSchema
from nllfit.series.record import SeriesRecord
from nllfit.series.recurrent import forward
from nllfit.series.settings import Settings
from nllfit.series.shocks import SharedShocks
from nllfit.series.training import NetworkTrainer, candidate_families, likeliest_family

_FEWEST_VALUES, _FEWEST_IN_A_SERIES = 8, 3
_MOST_CELLS = 3_000_000
"""Of a larger panel, a sample of the series is fitted. The longest training would not reach more than this."""
_BACKTEST_PATHS = 80
_SHORTEST_FOR_DIRECT = 100
"""In steps. A shorter history has too few origins, either to train direct models or to weigh them."""
_MOST_ZEROS_FOR_DIRECT = 0.5
"""With a greater share of zeros, the typical value that they forecast is mostly 0."""


def fit_panel(whole: Panel, schema: PanelSchema, settings: Settings) -> SeriesRecord:
    rng = np.random.default_rng(settings.seed)
    count = _count_values(whole, settings)
    panel = whole if len(whole.y) <= _MOST_CELLS else _sample(whole, rng)
    families = [settings.family]
    if settings.chooses_family:
        families = candidate_families(whole.y, settings.absent == "zero")
    with np.errstate(all="ignore"), one_blas_thread():
        cells = TrainingCells.of(panel, replace(settings, family=families[0]), rng)
        cells = replace(cells, family=likeliest_family(cells, families, rng))
        trainer = NetworkTrainer(cells, settings.steps, rng)
        trained, shift = trainer.fit()
        covariates = cells.given.covariates
        record = SeriesRecord(
            settings=replace(settings, family=cells.family),
            schema=schema,
            memory=cells.memory,
            covariates=covariates,
            standardiser=cells.standardiser,
            openings=Openings.learn(panel, cells.given.static, covariates.embedding_rows, cells.family.support),
            head=trainer.head,
            members=trained.members,
            shift=shift,
            n_series=len(whole),
            n_rows=count,
            step=trained.step,
            history=trained.history,
        )
        return _with_backtests(record, cells, rng)


def _count_values(panel: Panel, settings: Settings) -> int:
    is_seen = ~np.isnan(panel.y)
    count = np.count_nonzero(is_seen)
    if count < _FEWEST_VALUES or not any(part.sum() >= _FEWEST_IN_A_SERIES for part in np.split(is_seen, panel.stops)):
        raise InputError(
            f"A forecaster needs {_FEWEST_VALUES} values or more to learn from, with {_FEWEST_IN_A_SERIES} of them in "
            f"one series. There are {count:,} values of {settings.target!r}, in {len(panel):,} series."
        )
    return int(count)


def _sample(panel: Panel, rng: np.random.Generator) -> Panel:
    order = rng.permutation(np.flatnonzero(panel.silences < panel.lengths))
    return panel.part(np.sort(order[: 1 + np.searchsorted(np.cumsum(panel.lengths[order]), _MOST_CELLS)]))


def _with_backtests(record: SeriesRecord, cells: TrainingCells, rng: np.random.Generator) -> SeriesRecord:
    """Each member forecasts from the origins in its holdout, and so do direct models that left the same cells out."""
    holdouts, panel, support = cells.holdouts, cells.panel, cells.family.support
    holders = holdouts.members[holdouts.origins]
    progress.report("backtesting", 0, 2)
    paths = _backtest_paths(record, cells, rng)
    actual = panel.y[holdouts.cells_after(holdouts.origins)]
    actual[~cells.at_origins.has_begun] = np.nan
    unbounded = UnboundedPaths.of_backtests(paths, support, rng)
    if np.count_nonzero((unbounded.spread[..., 0] > 0) & ~np.isnan(actual)) < _FEWEST_VALUES:
        return replace(record, shocks=SharedShocks.learn(panel, holdouts.origins, paths, actual))

    progress.report("backtesting", 1, 2)
    direct_fit = _direct_fit(record, cells, rng)
    crossed = direct_fit.cross_fit() if direct_fit else []
    direct = np.empty((*actual.shape, len(crossed[0].models) if crossed else 0))
    for member, models in enumerate(crossed):
        if (rows := holders == member).any():
            direct[rows] = models.predict(cells.given, holdouts.origins[rows], holdouts.window)
    series_at_origins = np.unique(panel.steps(holdouts.origins), return_counts=True)[1]
    origins = series_at_origins.sum() / series_at_origins.max()
    adjustment, is_used = PathAdjustment.learn(unbounded, direct, smoothed(actual, support, rng), origins)
    adjusted = adjustment.apply(paths, direct[..., is_used], support, rng)
    return replace(
        record,
        direct=direct_fit.refit(crossed, is_used) if direct_fit else None,
        adjustment=adjustment,
        shocks=SharedShocks.learn(panel, holdouts.origins, adjusted, actual),
    )


def _backtest_paths(record: SeriesRecord, cells: TrainingCells, rng: np.random.Generator) -> Floats:
    """(origins, window, paths)."""
    holdouts, jobs = cells.holdouts, []
    warm_up = cells.window(cells.warmed_up(holdouts.origins, 0))
    for member in range(MEMBERS):
        weights = record.members[member]
        state = forward(weights, warm_up).state[None, :, None]
        launch = Launch(record, cells.given, holdouts.origins, cells.at_origins, [weights], state)
        own = np.flatnonzero(holdouts.members[holdouts.origins] == member)
        jobs += [(launch, rows, rng.spawn(1)[0]) for rows in chunks(own, PATHS_AT_ONCE // _BACKTEST_PATHS)]
    paths = np.empty((len(holdouts.origins), holdouts.window, _BACKTEST_PATHS))

    def draw(job: tuple[Launch, Integers, np.random.Generator]) -> None:
        launch, rows, stream = job
        paths[rows] = launch.draw(rows, holdouts.window, _BACKTEST_PATHS, stream)

    map_threads(draw, jobs)
    return paths


def _direct_fit(record: SeriesRecord, cells: TrainingCells, rng: np.random.Generator) -> DirectFit | None:
    """They alone read the columns that are known only for the past, so those are reason enough to try them."""
    panel, memory = cells.panel, cells.memory
    zeros = np.mean(panel.y[cells.is_target] == 0)
    if not panel.past and (panel.span < _SHORTEST_FOR_DIRECT or zeros > _MOST_ZEROS_FOR_DIRECT):
        return None
    lags = Lags.learn(memory.seasons, panel.span, memory.relative)
    fit = DirectFit(lags, cells.given, cells.holdouts, record.settings, rng)
    return fit if fit.is_possible else None
