"""The fitted forecaster that users hold, and its forecasts."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from nllfit import storage
from nllfit.errors import FitWarning, InputError, unknown
from nllfit.families.base import Family
from nllfit.plumbing.checking import require_whole
from nllfit.plumbing.progress import progress_bar
from nllfit.series.arrays import Values, as_series
from nllfit.series.backtest import backtest
from nllfit.series.calendar import written
from nllfit.series.draws import PathTotals, path_quantiles
from nllfit.series.forecasting import count_paths, draw_paths
from nllfit.series.panel import Panel
from nllfit.series.reading import PanelSchema, read_history, read_with_future
from nllfit.series.record import SeriesRecord
from nllfit.series.settings import Settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def fit_series(
    history: Any,
    target: str | Sequence[str] = "y",
    series: str | None = "id",
    time: str | Sequence[str] = "date",
    horizon: int = 12,
    family: str | Family = "auto",
    *,
    static: str | Sequence[str] | None = None,
    known: str | Sequence[str] | None = None,
    past: str | Sequence[str] | None = None,
    holidays: str | None = None,
    absent: Literal["zero", "missing"] | None = None,
    season: int | Sequence[int] | None = None,
    steps: int | None = None,
    seed: int = 0,
) -> Forecaster:
    """Fit one forecaster to many series, and calibrate it on backtests, to forecast the distribution of each.

    Args:
        history: A table or file with a row for each series and time, in any order.
        target: The column to forecast. An empty value is missing. With `series=None`, a list names a column for
            each series.
        series: The column that names each row's series, or None if there is only one.
        time: A column of dates, pandas periods or whole numbers, or several such as `["year", "week"]`. The
            frequency is inferred.
        horizon: How many steps to forecast.
        family: The distribution of one step, such as `"tweedie"` or `"student_t"`. By default it is chosen to suit
            the values.
        static: Columns that describe a series, such as its category. `"C(store)"` reads numbers as labels.
        known: Columns that are known in advance, such as price. A forecast needs their future values.
        past: Numeric columns that are known only up to now, such as visits to a website.
        holidays: The country whose public holidays matter, such as `"US"`, or a region of one, such as `"DE-BY"`.
        absent: What a date with no row means. Until this is given, one inside a series is an error.
        season: The steps in a cycle, or in each of several, in place of those that the calendar suggests.
        steps: The most steps of training. By default they follow the size of the history.
        seed: For the weights, the batches and the paths.
    """
    columns: dict[str, Any] = {"target": target, "time": time, "static": static, "known": known, "past": past}
    model: dict[str, Any] = {"family": family, "holidays": holidays, "season": season, "steps": steps, "seed": seed}
    settings = Settings(series=series, horizon=horizon, absent=absent, **columns, **model)
    return fit_history(*read_history(history, settings), settings)


def fit_history(panel: Panel, schema: PanelSchema, settings: Settings) -> Forecaster:
    from nllfit.series.fitting import fit_panel  # Forecasting alone never imports JAX.

    with progress_bar("Fitting"):
        return Forecaster(fit_panel(panel, schema, settings))


class Forecaster:
    """A fitted forecaster. It holds no data, so it can forecast any series of the same kind, new ones too."""

    def __init__(self, record: SeriesRecord) -> None:
        self.record = record

    def __repr__(self) -> str:
        record = self.record
        return (
            f"<{self.family} forecaster of {record.settings.target_name}, {self.frequency}, "
            f"{self.horizon} steps ahead, fitted to {record.n_rows:,} values of {record.n_series:,} series>"
        )

    @property
    def family(self) -> Family:
        """The distribution of one step."""
        return self.record.settings.family

    @property
    def horizon(self) -> int:
        """How many steps it forecasts by default."""
        return self.record.settings.horizon

    @property
    def frequency(self) -> str:
        """As inferred from the history, such as "monthly"."""
        return str(self.record.schema.calendar)

    @property
    def history(self) -> NDArray[np.float64]:
        """The loss on held-out windows at each checkpoint of training."""
        return np.array(self.record.history)

    def forecast(
        self,
        history: Any,
        future: Any = None,
        *,
        horizon: int | None = None,
        absent: Literal["zero", "missing"] | None = None,
        paths: int | None = None,
        seed: int | None = None,
    ) -> Forecast:
        """Draw paths for every series, starting after the history's last date.

        Args:
            history: The series so far. They need not be those of the fit.
            future: The `known` columns for each series and coming date. A series that is only here is a new one.
            horizon: By default the fit's, as `absent` and `seed` are.
            paths: How many to draw for each series: by default 500, or down to 100 for many thousands of series.
                Far quantiles need more.
        """
        chosen: dict[str, Any] = {"horizon": horizon, "absent": absent, "seed": seed}
        settings = replace(self.record.settings, **{name: value for name, value in chosen.items() if value is not None})
        panel = read_with_future(history, future, settings, self.record.schema)
        paths = count_paths(paths, len(panel), settings.horizon)
        with progress_bar("Forecasting"):
            draws = draw_paths(self.record, panel, settings.horizon, paths, settings.seed)
        return Forecast(settings, panel, draws, is_joint=self.record.shocks is not None)

    def backtest(self, history: Any, origins: int = 3) -> pd.DataFrame:
        """Scores of the history's last few horizons, beside those of the seasonal naive forecast.

        Each is forecast by a fresh fit with these settings, to the rows before it.
        """
        return backtest_history(history, self.record.settings, origins)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the forecaster to a file that `load` opens. If that fails, an earlier file is left as it was."""
        storage.save(self.record, path)


def backtest_history(history: Any, settings: Settings, origins: int, paths: int | None = None) -> pd.DataFrame:
    require_whole("origins", origins, 1)
    with progress_bar("Backtesting"):
        return backtest(*read_history(history, settings), settings, origins, paths)


class Forecast:
    """Sample paths of every series over the same coming `times`."""

    def __init__(self, settings: Settings, panel: Panel, draws: Values, is_joint: bool) -> None:
        """The panel runs on through the coming times, at which it has no values."""
        self._settings, self._draws, self._is_joint = settings, draws, is_joint
        self._panel, self._origin = replace(panel, known={}, past={}), panel.end - draws.shape[1]
        self.series: pd.Index = panel.names.rename(settings.series or "series")
        self.times: pd.Index = panel.times(np.arange(self._origin, panel.end)).rename(settings.time_name)

    def __repr__(self) -> str:
        span = f"from {written(self.times[0])} to {written(self.times[-1])}"
        return f"<forecast of {len(self.series):,} series {span}, in {self._draws.shape[2]:,} paths>"

    @property
    def paths(self) -> NDArray[np.float64]:
        """The draws, (paths, series, times)."""
        return np.moveaxis(self._draws, 2, 0).astype(float)

    @property
    def steps_since_seen(self) -> pd.Series:
        """How many steps at the end of the history each series has no value for. It may have been discontinued."""
        return pd.Series(self._panel.silences - len(self.times), self.series, name="steps_since_seen")

    def mean(self) -> pd.Series:
        """Indexed by (series, time)."""
        return pd.Series(self._draws.mean(axis=2).ravel(), self._index, name="mean")

    def quantiles(self, levels: ArrayLike = (0.1, 0.5, 0.9)) -> pd.DataFrame:
        """Indexed by (series, time), with a column for each level."""
        values = path_quantiles(self._draws, levels)
        return pd.DataFrame(values.reshape(len(self._index), -1), self._index, np.ravel(levels).astype(float))

    def total(self, first: Any = None, last: Any = None) -> PathTotals:
        """The distribution of each series' sum from `first` to `last`, with both included.

        Each is one of `times`, or a number of steps ahead from 1. They default to the ends of the forecast.
        """
        draws = self._draws[:, span_of(self.times, first, last)]
        return PathTotals(self._settings.family, draws.sum(axis=1, dtype=float), self.series)

    def sum(self, by: str | None = None) -> Forecast:
        """A forecast of the sum across series: of all, or within each level of the static column `by`.

        The paths share shocks as the backtests' errors did, so the sum's intervals allow for series moving together.
        """
        levels = pd.Series("all", range(len(self.series)))
        if by is not None:
            variable, values = list(self._panel.static.items())[self._settings.static_place(by)]
            by, levels = str(variable), as_series(values)
            if levels.hasnans:
                raise InputError(f"Series {self.series[levels.isna()][0]!r} has no {by!r}, so it belongs to no sum.")
        if not self._is_joint and len(self.series) > 1:
            warnings.warn(
                "This forecaster was saved before fits learned how series move together, so the intervals of a sum "
                "are too narrow. Fit it again.",
                FitWarning,
                stacklevel=2,
            )
        groups, names = levels.factorize(sort=True)
        draws = np.zeros((len(names), *self._draws.shape[1:]))
        for group, paths in zip(groups, self._draws, strict=True):
            draws[group] += paths
        settings = replace(
            self._settings, series=by or "series", target=self._settings.target_name, static=[], known=[]
        )
        return Forecast(replace(settings, past=[]), self._panel.summed(groups, names), draws, self._is_joint)

    def plot(self, series: Any = None, levels: Sequence[float] = (0.5, 0.9), axes: Axes | None = None) -> Axes:
        """A fan chart of one series, by default the first: its history, then the median and central intervals."""
        from nllfit.report import canvas
        from nllfit.report.fans import draw_fan

        names = self.series.astype(str).tolist()
        if series is not None and str(series) not in names:
            raise unknown("series", series, names)
        row = 0 if series is None else names.index(str(series))
        past = self._panel.part(np.array([row]), self._origin)
        return canvas.draw_on(axes, draw_fan, past, self._draws[row], levels, self._settings)

    @property
    def _index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_product([self.series, self.times])


def span_of(times: pd.Index, first: Any = None, last: Any = None) -> slice:
    """Where a span lies among a forecast's times. Whole numbers are times if both ends can be, and otherwise steps."""
    steps = np.arange(len(times))
    are_times = times.dtype.kind == "i" and all(end is None or end in times for end in (first, last))

    def covered(end: Any) -> NDArray[np.intp]:
        found = steps if end is None else steps[:0]
        if isinstance(end, Integral) and not are_times:
            found = steps[steps + 1 == end]
        elif end is not None:
            with suppress(KeyError, TypeError, ValueError, pd.errors.InvalidIndexError):
                found = np.atleast_1d(steps[times.get_loc(end)])  # Text such as "2025-03" may cover several.
        if not len(found):
            raise InputError(
                f"{written(end)} is not in the forecast. Give a time from {written(times[0])} to "
                f"{written(times[-1])}, or a number of steps ahead from 1 to {len(times)}."
            )
        return found

    if (start := covered(first)[0]) > (stop := covered(last)[-1]):
        raise InputError(f"The span from {written(first)} to {written(last)} runs backwards.")
    return slice(start, stop + 1)
