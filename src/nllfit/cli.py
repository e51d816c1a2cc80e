"""The `nllfit` command. Heavy imports wait inside each command, so that `--help` is quick."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from nllfit.errors import ConvergenceError, InputError

app = typer.Typer(
    help="Predict the whole distribution of a quantity from a table.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[str, typer.Argument(help="A CSV, TSV, Parquet or xlsx file.")]
SavedModel = Annotated[Path, typer.Argument(help="A file that 'nllfit fit --out' wrote.")]


@app.command()
def fit(
    data: Data,
    formula: Annotated[str, typer.Argument(help="Such as 'rent ~ area + location; sigma ~ area'.")],
    family: Annotated[str, typer.Option(help="See 'nllfit families'.")] = "normal",
    method: Annotated[str, typer.Option(help="Such as 'additive(errors=robust)'.")] = "additive",
    weights: Annotated[str | None, typer.Option(metavar="COLUMN", help="A column of frequencies.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="Save the model here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="For methods that draw at random.")] = 0,
) -> None:
    """Fit a model and print its summary."""
    from nllfit.api import fit_quietly
    from nllfit.report.summary import as_object, printable, summarise

    _check_output(out, data)
    model = fit_quietly(formula, data, family, method=method, weights=weights, seed=seed)
    if out:
        model.save(out)
    print(json.dumps(as_object(model.record), indent=2) if as_json else summarise(model.record, with_warnings=False))
    for warning in model.warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)


@app.command()
def predict(
    model: SavedModel,
    data: Data,
    quantiles: Annotated[str, typer.Option(metavar="LEVELS", help="More columns, such as 0.1,0.9.")] = "",
    level: Annotated[float, typer.Option(help="The probability between lower and upper.")] = 0.9,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")] = None,
) -> None:
    """Write the data's columns, then each row's mean, interval, parameters and quantiles."""
    from nllfit.api import load
    from nllfit.report.predictions import prediction_columns
    from nllfit.tables.output import write_table

    _check_output(out, data, model)
    try:
        levels = [float(text) for text in quantiles.split(",") if text.strip()]
    except ValueError:
        raise InputError(f"--quantiles takes numbers such as 0.1,0.9, not {quantiles!r}.") from None
    fitted = load(model)
    table = fitted.open(data)
    write_table(table, prediction_columns(fitted.predict(table), fitted.predict(table, True), level, levels), out)


@app.command()
def families(markdown: Annotated[bool, typer.Option(help="As a Markdown table.")] = False) -> None:
    """List the families, with their parameters and links."""
    from nllfit.report.catalogue import as_markdown, as_text

    print(as_markdown() if markdown else as_text())


def _check_output(out: Path | None, *inputs: str | Path) -> None:
    """Refuse before the work is done, not after."""
    if out is None:
        return
    if out.is_dir() or not out.parent.is_dir():
        raise InputError(
            f"Cannot write {out}: " + ("it is a folder." if out.is_dir() else "its folder does not exist.")
        )
    if any(out.exists() and os.path.exists(path) and out.samefile(path) for path in inputs):
        raise InputError(f"{out} is an input of this command. Choose another name for the output.")


def main() -> None:
    try:
        app()
    except (InputError, ConvergenceError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
