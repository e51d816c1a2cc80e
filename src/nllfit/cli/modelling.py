"""The commands that fit a model and predict from it."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from nllfit.cli.arguments import (
    Data,
    DayFirst,
    DecimalMark,
    KeepCase,
    Missing,
    SavedModel,
    Seed,
    Sheet,
    Weights,
    as_data,
    check_output,
)
from nllfit.errors import InputError

if TYPE_CHECKING:
    from nllfit.tables.files import FileTable


def fit(
    data: Data,
    formula: Annotated[str, typer.Argument(help="Such as 'rent ~ area + location; sigma ~ area'.")],
    family: Annotated[str, typer.Option(help="See 'nllfit families'.")] = "normal",
    method: Annotated[str, typer.Option(help="Such as 'additive(errors=robust)'.")] = "additive",
    weights: Weights = None,
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="Save the model here.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="PAGE", help="Write an HTML report here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    seed: Seed = 0,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
) -> None:
    """Fit a model and print its summary."""
    from nllfit.report.display import printable
    from nllfit.report.summary import as_object, summarise
    from nllfit.selection.auto import fit_quietly

    check_output(out, data)
    check_output(report, data, out)
    table = as_data(data, sheet, decimal, day_first, missing, keep_case)
    model = fit_quietly(formula, table, family, method=method, weights=weights, seed=seed)
    if out:
        model.save(out)
    print(
        json.dumps(as_object(model.record), indent=2) if as_json else summarise(model.record, with_warnings=False),
        flush=True,
    )
    for warning in model.warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)
    if report:
        model.report(table, report)


def predict(
    model: SavedModel,
    data: Data,
    quantiles: Annotated[str, typer.Option(metavar="LEVELS", help="More columns, such as 0.1,0.9.")] = "",
    level: Annotated[float, typer.Option(help="The probability between lower and upper.")] = 0.9,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")] = None,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
) -> None:
    """Write the data's columns, then each row's mean, interval, parameters and quantiles."""
    from nllfit.api import load
    from nllfit.methods.applying import open_inputs
    from nllfit.report.predictions import prediction_columns
    from nllfit.tables.output import write_table, writer_for

    check_output(out, data, model)
    writer_for(out)
    try:
        levels = [float(text) for text in quantiles.split(",") if text.strip()]
    except ValueError:
        raise InputError(f"--quantiles takes numbers such as 0.1,0.9, not {quantiles!r}.") from None
    fitted = load(model)
    table = open_inputs(fitted.record, as_data(data, sheet, decimal, day_first, missing, keep_case))
    columns = prediction_columns(fitted.predict(table), fitted.predict(table, uncertainty=True), level, levels)
    write_table(cast("FileTable", table), columns, out)


def families(markdown: Annotated[bool, typer.Option(help="As a Markdown table.")] = False) -> None:
    """List the families, with their parameters and links."""
    from nllfit.report.catalogue import as_markdown, as_text

    print(as_markdown() if markdown else as_text())
