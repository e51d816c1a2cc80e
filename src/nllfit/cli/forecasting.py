"""The command that forecasts series."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nllfit.cli.arguments import Data, DayFirst, DecimalMark, KeepCase, Missing, Sheet, as_data, as_levels, check_output
from nllfit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from nllfit.forecaster import Forecast


def _option(metavar: str, text: str, **options: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, **options)


def forecast(
    data: Data,
    target: Annotated[
        list[str] | None, _option("COLUMN", "What to forecast. Repeat it for a wide table.  [default: y]")
    ] = None,
    series: Annotated[str | None, _option("COLUMN", "Names the series; '' if there is one.  [default: id]")] = None,
    time: Annotated[list[str] | None, _option("COLUMN", "Dates or whole numbers. Repeatable.  [default: date]")] = None,
    horizon: Annotated[int | None, _option("STEPS", "How far to forecast.  [default: 12]", min=1)] = None,
    family: Annotated[str | None, _option("NAME", "See 'nllfit families'.  [default: auto]")] = None,
    static: Annotated[list[str] | None, _option("COLUMN", "Describes a series. Repeatable.")] = None,
    known: Annotated[list[str] | None, _option("COLUMN", "Is known in advance. Repeatable.")] = None,
    past: Annotated[list[str] | None, _option("COLUMN", "Is known only up to now. Repeatable.")] = None,
    holidays: Annotated[str | None, _option("COUNTRY", "Whose public holidays matter, such as US or DE-BY.")] = None,
    future: Annotated[str | None, _option("FILE", "The known columns for the coming dates.")] = None,
    absent: Annotated[str | None, _option("zero|missing", "What a date with no row means.")] = None,
    season: Annotated[list[int] | None, _option("STEPS", "A cycle, in place of the calendar's. Repeatable.")] = None,
    steps: Annotated[int | None, _option("COUNT", "The most steps of training.")] = None,
    quantiles: Annotated[str, _option("LEVELS", "The columns after the mean.")] = "0.1,0.5,0.9",
    total: Annotated[str | None, _option("FIRST..LAST", "Write each series' total, as over steps 1..3.")] = None,
    summed: Annotated[bool, typer.Option("--sum", help="Forecast the sum across all the series.")] = False,
    sum_by: Annotated[str | None, _option("COLUMN", "Forecast the sum in each level of a static column.")] = None,
    paths: Annotated[int | None, _option("COUNT", "How many for each series.  [default: up to 500]", min=1)] = None,
    backtest: Annotated[int | None, _option("ORIGINS", "Write the scores of a rolling backtest instead.")] = None,
    model: Annotated[Path | None, _option("FILE", "Use this saved forecaster, and fit none.")] = None,
    save: Annotated[Path | None, _option("FILE", "Save the forecaster here.")] = None,
    out: Annotated[Path | None, _option("FILE", "Write here, not to standard output.")] = None,
    seed: Annotated[int | None, _option("NUMBER", "For whatever is drawn at random.  [default: 0]", min=0)] = None,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
) -> None:
    """Forecast many series, from a table with a row for each series and date."""
    from dataclasses import replace

    from nllfit.api import load
    from nllfit.forecaster import Forecaster, backtest_history, fit_history, span_of
    from nllfit.series.draws import ranks
    from nllfit.series.forecasting import count_paths
    from nllfit.series.reading import read_history, read_with_future
    from nllfit.series.settings import Settings
    from nllfit.tables.output import format_of

    check_output(out, data, future, model)
    check_output(save, data, future, out)
    format_of(out)
    levels = as_levels(quantiles)
    ranks(levels, 1)
    history = as_data(data, sheet, decimal, day_first, missing, keep_case)
    coming = future and as_data(future, None, decimal, day_first, missing, keep_case)
    columns = {"target": _lone(target), "series": series, "time": _lone(time), "static": static, "known": known}
    of_fit = _stated(columns | {"past": past, "holidays": holidays, "family": family, "season": season, "steps": steps})
    forecaster = model and load(model)
    if forecaster and not isinstance(forecaster, Forecaster):
        raise InputError(f"{model} holds a model of a table, not a forecaster. Use it with 'nllfit predict'.")
    if forecaster and of_fit:
        raise InputError(f"--{next(iter(of_fit))} is settled by the forecaster in {model}. Leave it out.")
    of_forecast = _stated({"horizon": horizon, "absent": absent, "seed": seed})
    chosen: dict[str, Any] = of_fit | of_forecast
    settings = replace(forecaster.record.settings, **chosen) if forecaster else Settings(**chosen)

    if backtest is not None:
        if save or total or future or summed or sum_by:
            raise InputError("--backtest writes only scores. Leave out --save, --total, --future, --sum and --sum-by.")
        _write(backtest_history(history, settings, backtest, paths), out)
        return
    span = () if total is None else _span(total)
    if sum_by:
        settings.static_place(sum_by)
    if not forecaster:
        panel, schema = read_history(history, settings)
        ahead = read_with_future(history, coming, settings, schema)  # Refuse before the fit.
        span_of(ahead.times(range(ahead.end - settings.horizon, ahead.end)), *span)
        count_paths(paths, len(ahead), settings.horizon)
        del ahead
        forecaster = fit_history(panel, schema, settings)
    if save:
        forecaster.save(save)
    result = forecaster.forecast(history, coming, paths=paths, **of_forecast)
    if summed or sum_by:
        result = result.sum(sum_by)
    table, silences = _table(result, levels, span), result.steps_since_seen
    if silent := int((silences > 0).sum()):
        table = table.join(silences)
        print(f"Note: {silent:,} series lack a value at the last date. See steps_since_seen.", file=sys.stderr)
    _write(table, out)


def _lone(names: list[str] | None) -> str | list[str] | None:
    return names[0] if names and len(names) == 1 else names


def _stated(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _span(text: str) -> tuple[Any, ...]:
    if len(ends := [end.strip() for end in text.split("..")]) != 2:
        raise InputError(f"--total takes a span such as 1..3 or 2025-01-01..2025-03-01, not {text!r}.")
    return tuple(int(end) if end.isdecimal() else end or None for end in ends)


def _table(result: "Forecast", levels: list[float], span: tuple[Any, ...]) -> "pd.DataFrame":
    import pandas as pd

    if span:
        total = result.total(*span)
        table, mean = pd.DataFrame(total.quantiles(levels), total.series, levels), total.mean()
    else:
        table, mean = result.quantiles(levels), result.mean().to_numpy()
    table = table.rename(columns=lambda level: f"q{level:.15g}")
    table.insert(0, "mean", mean)
    return table


def _write(table: "pd.DataFrame", out: Path | None) -> None:
    """The index, then the columns."""
    import pyarrow as pa

    from nllfit.tables.output import beside, write_table

    def column(values: Any) -> Any:
        if values.dtype.kind == "M" and values.tz is None:
            return pa.array(values).cast(pa.date32() if values.is_normalized else pa.timestamp("s"))
        return pa.array(values if values.dtype.kind in "iuf" else values.astype(str))

    keys = pa.table({name: column(table.index.get_level_values(name)) for name in table.index.names})
    write_table(beside(keys, {name: values.to_numpy() for name, values in table.items()}), out)
