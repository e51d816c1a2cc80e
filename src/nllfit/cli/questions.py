"""The commands for the tables that people hand on: tests of terms, averages, contrasts and the rating table."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    Sheet,
    Stream,
    Weights,
    as_data,
    check_output,
)
from nllfit.cli.modelling import print_warning
from nllfit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Out = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a CSV, TSV, Parquet or JSON Lines file here.")]
Level = Annotated[float, typer.Option(help="The probability between lower and upper.")]
Of = Annotated[str, typer.Option(metavar="QUANTITY", help="mean, median, a parameter, or a quantile such as 0.9.")]
By = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Split the rows by this. Repeatable.")]


def terms(model: SavedModel, out: Out = None, as_json: AsJson = False) -> None:
    """Test each whole term of a saved additive model."""
    from nllfit.questions.term_tests import term_tests
    from nllfit.storage import load

    check_output(out, model)
    record = load(model)
    try:
        table = term_tests(record)
    except AttributeError as error:
        raise InputError(str(error)) from None
    _hand_on(table, out, as_json)


def average(
    model: SavedModel,
    data: Data,
    at: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Set it to each level. Repeatable.")] = None,
    of: Of = "mean",
    by: By = None,
    weights: Weights = None,
    level: Level = 0.95,
    out: Out = None,
    as_json: AsJson = False,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
    stream: Stream = None,
    scheduler: Scheduler = None,
) -> None:
    """Average a saved model's predictions over some rows."""
    from nllfit.fits.familiar import unfamiliar_warning
    from nllfit.questions import averages
    from nllfit.storage import load

    check_output(out, data, model)
    rows = as_data(data, sheet, decimal, day_first, missing, keep_case, stream, scheduler)
    table, counts = averages.average(load(model), rows, _quantity(of), at, by, weights, level)
    _hand_on(table, out, as_json)
    print_warning(unfamiliar_warning(counts))


def contrast(
    model: SavedModel,
    data: Data,
    column: Annotated[str, typer.Argument(help="A factor, whose levels are compared, or a number.")],
    of: Of = "mean",
    ratio: Annotated[bool, typer.Option("--ratio", help="Divide, in place of subtracting.")] = False,
    pairs: Annotated[bool, typer.Option("--pairs", help="Compare all pairs, with Tukey's adjustment.")] = False,
    by: By = None,
    weights: Weights = None,
    level: Level = 0.95,
    out: Out = None,
    as_json: AsJson = False,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
    stream: Stream = None,
    scheduler: Scheduler = None,
) -> None:
    """Compare each level's average prediction with the reference's, or give a number's average slope."""
    from nllfit.fits.familiar import unfamiliar_warning
    from nllfit.questions import contrasts
    from nllfit.storage import load

    check_output(out, data, model)
    rows = as_data(data, sheet, decimal, day_first, missing, keep_case, stream, scheduler)
    table, counts = contrasts.contrast(load(model), rows, column, _quantity(of), ratio, pairs, by, weights, level)
    _hand_on(table, out, as_json)
    print_warning(unfamiliar_warning(counts))


def relativities(
    model: SavedModel,
    data: Data,
    of: Annotated[str | None, typer.Option(metavar="PARAMETER", help="[default: the first]")] = None,
    weights: Weights = None,
    level: Level = 0.95,
    out: Out = None,
    as_json: AsJson = False,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
) -> None:
    """Give a saved additive model's rating table, with the exposures in some rows."""
    from nllfit.questions import relativities
    from nllfit.storage import load

    check_output(out, data, model)
    rows = as_data(data, sheet, decimal, day_first, missing, keep_case, stream=False)
    _hand_on(relativities.relativities(load(model), rows, of, weights, level), out, as_json)


def _quantity(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def _hand_on(table: "pd.DataFrame", out: Path | None, as_json: bool) -> None:
    from nllfit.report import display
    from nllfit.tables.output import write_table

    if out:
        write_table(display.as_arrow(table), out)
    if as_json:
        print(json.dumps(display.as_records(table), indent=2))
    elif not out:
        print(display.aligned(*display.indexed_cells(table)))
