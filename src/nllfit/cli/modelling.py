"""The commands that fit a model and predict from it."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from nllfit.cli.arguments import (
    AsJson,
    Data,
    DayFirst,
    DecimalMark,
    KeepCase,
    Missing,
    SavedModel,
    Scheduler,
    Seed,
    Sheet,
    Stream,
    Weights,
    as_data,
    as_levels,
    check_output,
)


def print_warning(message: str | None) -> None:
    from nllfit.report.display import printable

    if message:
        print(f"Warning: {printable(message)}", file=sys.stderr)


def fit(
    data: Data,
    formula: Annotated[str, typer.Argument(help="Such as 'rent ~ area + location; sigma ~ area'.")],
    family: Annotated[str, typer.Option(help="See 'nllfit families', or give 'auto'.")] = "normal",
    method: Annotated[
        str, typer.Option(help="Such as 'additive(errors=robust)', 'boosting' or 'auto(budget=60)'.")
    ] = "additive",
    weights: Weights = None,
    group: Annotated[str | None, typer.Option(metavar="COLUMN", help="Hold out rows with one value together.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="Hold out the latest rows.")] = None,
    validation: Annotated[str | None, typer.Option(metavar="DATA", help="Judge on these, and hold none out.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="Save the model here.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="PAGE", help="Write an HTML report here.")] = None,
    as_json: AsJson = False,
    seed: Seed = 0,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
    stream: Stream = None,
    scheduler: Scheduler = None,
) -> None:
    """Fit a model and print its summary."""
    from nllfit.api import fit_quietly
    from nllfit.fits.hold_out import HoldOut
    from nllfit.report.summary import as_object, summarise

    check_output(out, data, validation)
    check_output(report, data, validation, out)
    table = as_data(data, sheet, decimal, day_first, missing, keep_case, stream, scheduler)
    judged = None if validation is None else as_data(validation, sheet, decimal, day_first, missing, keep_case)
    hold_out = HoldOut(group, time, judged)
    model = fit_quietly(formula, table, family, method=method, weights=weights, seed=seed, hold_out=hold_out)
    if out:
        model.save(out)
    print(
        json.dumps(as_object(model.record), indent=2) if as_json else summarise(model.record, with_warnings=False),
        flush=True,
    )
    for warning in model.warnings:
        print_warning(warning)
    if report:
        model.report(table, report)


def predict(
    model: SavedModel,
    data: Data,
    quantiles: Annotated[str, typer.Option(metavar="LEVELS", help="More columns, such as 0.1,0.9.")] = "",
    level: Annotated[float, typer.Option(help="The probability between lower and upper.")] = 0.9,
    zscores: Annotated[bool, typer.Option("--zscores", help="Add the z-score and CDF of each row's response.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")] = None,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
    stream: Stream = None,
    scheduler: Scheduler = None,
) -> None:
    """Write the data's columns, then each row's mean, interval, parameters and quantiles."""
    from nllfit.fits.familiar import unfamiliar_warning
    from nllfit.report.predictions import Predictions
    from nllfit.storage import load

    check_output(out, data, model)
    predictions = Predictions(load(model), level, as_levels(quantiles), zscores)
    counts = predictions.write(as_data(data, sheet, decimal, day_first, missing, keep_case, stream, scheduler), out)
    print_warning(unfamiliar_warning(counts))


def summary(model: SavedModel, as_json: AsJson = False) -> None:
    """Print a saved model's summary."""
    from nllfit.report.summary import as_object, summarise
    from nllfit.storage import load

    record = load(model)
    print(json.dumps(as_object(record), indent=2) if as_json else summarise(record))


def families(markdown: Annotated[bool, typer.Option(help="As a Markdown table.")] = False) -> None:
    """List the families, with their parameters and links."""
    from nllfit.report.catalogue import as_markdown, as_text

    print(as_markdown() if markdown else as_text())
