"""Arguments and checks that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from nllfit.errors import InputError

Data = Annotated[str, typer.Argument(help="A CSV, TSV, Parquet or xlsx file, or - for standard input.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of an xlsx file.")]
SavedModel = Annotated[Path, typer.Argument(help="A file that 'nllfit fit --out' wrote.")]
Weights = Annotated[str | None, typer.Option(metavar="COLUMN", help="A column of frequencies.")]
Seed = Annotated[int, typer.Option(min=0, help="For whatever is drawn at random.")]


def as_data(path: str, sheet: str | None) -> Any:
    """What to pass as `data` for these arguments. It can be read more than once."""
    return path


def check_output(out: Path | None, *inputs: str | Path | None) -> None:
    """Refuse before the work is done, not after."""
    if out is None:
        return
    if out.is_dir() or not out.parent.is_dir():
        raise InputError(
            f"Cannot write {out}: " + ("it is a folder." if out.is_dir() else "its folder does not exist.")
        )
    for path in filter(None, inputs):
        if os.path.realpath(path) == os.path.realpath(out) or (
            out.exists() and os.path.exists(path) and out.samefile(path)
        ):
            raise InputError(f"This command already uses {out}. Choose another name for the output.")
