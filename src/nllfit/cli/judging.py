"""The commands that score a model and compare candidates."""

import json
from itertools import product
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
    check_output,
)
from nllfit.cli.modelling import print_warning


def score(
    model: SavedModel,
    data: Data,
    weights: Weights = None,
    level: Annotated[float, typer.Option(help="The probability of the interval whose coverage is scored.")] = 0.9,
    report: Annotated[Path | None, typer.Option(metavar="PAGE", help="Write an HTML report here.")] = None,
    as_json: AsJson = False,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
    stream: Stream = None,
    scheduler: Scheduler = None,
) -> None:
    """Print how well a saved model predicts some rows, with the standard error of each score."""
    from nllfit.fits.applying import open_data
    from nllfit.fits.familiar import unfamiliar_warning
    from nllfit.report import display
    from nllfit.report.verdict import Verdict
    from nllfit.storage import load

    check_output(report, data, model)
    record, rows = load(model), as_data(data, sheet, decimal, day_first, missing, keep_case, stream, scheduler)
    verdict = Verdict.of(record, opened := open_data(record, rows, True, weights), level)
    if report:
        from nllfit.report.page import write_page

        write_page(verdict, opened, report)
    if as_json:
        result = {"scores": display.as_object(verdict.scores), "level": level, "in_sample": verdict.is_in_sample}
        print(json.dumps(result | {"n_rows": verdict.tally.used, "left_out": verdict.tally.incomplete}, indent=2))
        print_warning(unfamiliar_warning(verdict.unfamiliar))
    else:
        print(display.as_text([verdict.scores, *verdict.remarks()]))


def compare(
    data: Data,
    formulas: Annotated[list[str], typer.Argument(help="One or more, such as 'y ~ a' 'y ~ s(a); sigma ~ a'.")],
    family: Annotated[list[str] | None, typer.Option(help="Repeat it to try several.  [default: normal]")] = None,
    method: Annotated[list[str] | None, typer.Option(help="Repeat it to try several.  [default: additive]")] = None,
    weights: Weights = None,
    folds: Annotated[int, typer.Option(help="The number of folds.")] = 5,
    test: Annotated[float, typer.Option(help="The share of the rows set aside to score the winner on.")] = 0.2,
    group: Annotated[str | None, typer.Option(metavar="COLUMN", help="Keep rows with the same value together.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="Predict rows from earlier ones only.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="Save the winner, fitted without the test.")] = None,
    as_json: AsJson = False,
    seed: Seed = 0,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
    stream: Stream = None,
) -> None:
    """Rank every combination of these formulas, families and methods by cross-validation."""
    from nllfit import selection

    check_output(out, data)
    candidates = list(product(formulas, family or ["normal"], method or ["additive"]))
    table = as_data(data, sheet, decimal, day_first, missing, keep_case, stream)
    comparison = selection.compare(
        candidates, table, weights=weights, folds=folds, test=test, group=group, time=time, seed=seed
    )
    if out:
        comparison.model.save(out)
    print(json.dumps(comparison.as_object(), indent=2) if as_json else comparison)
