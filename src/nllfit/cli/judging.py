"""The commands that score a model and compare candidates."""

import json
from itertools import product
from pathlib import Path
from typing import Annotated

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

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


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
) -> None:
    """Print how well a saved model predicts some rows, with the standard error of each score."""
    from nllfit.api import load
    from nllfit.report import display
    from nllfit.report.scoring import Cases

    check_output(report, data, model)
    cases = Cases.read(load(model).record, as_data(data, sheet, decimal, day_first, missing, keep_case), weights)
    scores = cases.scores(level)
    if report:
        from nllfit.report.page import write_cases

        write_cases(cases, scores, level, report)
    if as_json:
        counts = {"n_rows": cases.frame.n_rows, "left_out": cases.source.incomplete}
        result = {"scores": display.as_object(scores), "level": level, "in_sample": cases.is_in_sample, **counts}
        print(json.dumps(result, indent=2))
    else:
        print(display.as_text([scores, *cases.remarks()]))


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
) -> None:
    """Rank every combination of these formulas, families and methods by cross-validation."""
    from nllfit import selection

    check_output(out, data)
    candidates = list(product(formulas, family or ["normal"], method or ["additive"]))
    table = as_data(data, sheet, decimal, day_first, missing, keep_case)
    comparison = selection.compare(
        candidates, table, weights=weights, folds=folds, test=test, group=group, time=time, seed=seed
    )
    if out:
        comparison.model.save(out)
    print(json.dumps(comparison.as_object(), indent=2) if as_json else comparison)
