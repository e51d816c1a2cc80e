"""A rolling backtest: at each origin, fit to what came before it, and score the forecast of what followed."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nllfit.errors import InputError
from nllfit.series.arrays import Floats, Values
from nllfit.series.calendar import written
from nllfit.series.draws import path_quantiles
from nllfit.series.forecasting import count_paths, draw_paths
from nllfit.series.panel import Panel
from nllfit.series.reading import PanelSchema
from nllfit.series.settings import Settings

LEVELS = np.arange(1, 10) / 10


def backtest(panel: Panel, schema: PanelSchema, settings: Settings, origins: int, paths: int | None) -> pd.DataFrame:
    """The origins are a horizon apart, and the last forecast ends with the panel."""
    horizon, span = settings.horizon, panel.span
    paths = count_paths(paths, len(panel), horizon)
    if span < origins * horizon + 3:
        most = (span - 3) // horizon
        raise InputError(
            f"A history of {span} steps has room for {max(most, 0)} forecasts of {horizon} steps, not {origins}. "
            "Ask for fewer origins, or a shorter horizon."
        )
    sums = {}
    for origin in range(panel.end - origins * horizon, panel.end, horizon):
        part = panel.part(np.flatnonzero(panel.lengths > panel.end - origin), origin + horizon)
        past, actual = part.before(origin), part.last(horizon)
        season = min(settings.seasons(panel.calendar), default=1)
        naive, scale = seasonal_naive(past, season, horizon)
        quantiles = path_quantiles(forecast_from(part, schema, settings, paths), LEVELS)
        actual[np.isnan(naive)] = np.nan  # Both are scored on the same values.
        for name, forecast in (("network", quantiles), ("seasonal naive", naive[..., None] + 0 * LEVELS)):
            sums[written(panel.times([origin])[0]), name] = _sums(actual, forecast, scale)
    table = pd.DataFrame.from_dict(sums, orient="index").rename_axis(["start", "forecast"])
    table = pd.concat([table, pd.concat({"all": table.groupby("forecast").sum()}, names=["start"])])
    scores = {"wql": table.loss / table.total, "mase": table.scaled / table.scalable}
    coverage = (table.covered / table.rows).where(table.index.get_level_values("forecast") == "network")
    return pd.DataFrame({**scores, "coverage": coverage, "rows": table.rows.astype(int)})


def forecast_from(panel: Panel, schema: PanelSchema, settings: Settings, paths: int) -> Values:
    """Paths over a panel's last horizon, from a fit that sees only the steps before it."""
    from nllfit.series.fitting import fit_panel  # Forecasting alone never imports JAX.

    origin = panel.end - settings.horizon
    record = fit_panel(panel.before(origin), schema, settings)
    hidden = replace(panel, y=np.where(panel.steps(np.arange(len(panel.y))) < origin, panel.y, np.nan))
    return draw_paths(record, hidden, settings.horizon, paths, settings.seed)


def seasonal_naive(past: Panel, season: int, horizon: int) -> tuple[Floats, Floats]:
    """The last season repeated, (series, horizon), and each series' mean absolute error of that rule in its past.

    Where the last season has no value, the series' last value stands in.
    """
    latest = np.where(past.silences < past.lengths, past.y[past.stops - past.silences - 1], np.nan)
    repeated = past.last(season)[:, np.arange(horizon) % season]
    errors = pd.Series(past.y).groupby(past.owners).diff(season).abs()
    return np.where(np.isnan(repeated), latest[:, None], repeated), errors.groupby(past.owners).mean().to_numpy()


def _sums(actual: Floats, quantiles: Floats, scale: Floats) -> dict[str, float]:
    seen = ~np.isnan(actual)
    y, quantiles, scale = actual[seen], quantiles[seen], np.broadcast_to(scale[:, None], seen.shape)[seen]
    error, scalable = y[:, None] - quantiles, scale > 0
    return {
        "loss": 2 * np.maximum(LEVELS * error, (LEVELS - 1) * error).mean(axis=1).sum(),
        "total": np.abs(y).sum(),
        "scaled": (np.abs(error[scalable, len(LEVELS) // 2]) / scale[scalable]).sum(),
        "scalable": scalable.sum(),
        "covered": ((quantiles[:, 0] <= y) & (y <= quantiles[:, -1])).sum(),
        "rows": len(y),
    }
