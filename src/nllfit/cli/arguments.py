"""Arguments and checks that several commands share."""

import os
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from nllfit.errors import InputError

Data = Annotated[str, typer.Argument(help="A CSV, TSV, Parquet or xlsx file, or - for standard input.")]
SavedModel = Annotated[Path, typer.Argument(help="A file that 'nllfit fit --out' wrote.")]
Weights = Annotated[str | None, typer.Option(metavar="COLUMN", help="A column of frequencies.")]
Seed = Annotated[int, typer.Option(min=0, help="For whatever is drawn at random.")]

Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of an xlsx file.")]
DecimalMark = Annotated[str | None, typer.Option(metavar="MARK", help="The file's decimal mark: . or ,")]
DayFirst = Annotated[bool | None, typer.Option("--day-first/--month-first", help="How to read 03/04/2024.")]
Missing = Annotated[list[str] | None, typer.Option(metavar="WORD", help="A word for a missing value. Repeatable.")]
KeepCase = Annotated[bool, typer.Option("--keep-case", help="Levels such as Aa and AA are meant to differ.")]


def as_data(
    path: str,
    sheet: str | None,
    decimal: Any = None,
    day_first: bool | None = None,
    missing: list[str] | None = None,
    keep_case: bool = False,
) -> Any:
    """What to pass as `data` for these arguments. It can be read more than once."""
    from nllfit.tables.options import File

    return File(path, sheet, decimal=decimal, day_first=day_first, missing=tuple(missing or ()), keep_case=keep_case)


def check_output(out: Path | None, *inputs: str | Path | None) -> None:
    """Refuse before the work is done, not after."""
    if out is None:
        return
    target = Path(os.path.realpath(os.path.expanduser(out)))
    for path in filter(None, inputs):
        other = "/dev/stdin" if path == "-" else os.path.expanduser(path)
        is_same = os.path.isfile(target) and os.path.exists(other) and target.samefile(other)
        if is_same or (os.path.realpath(other) == str(target) and not os.path.exists(target)):
            raise InputError(f"This command already uses {out}. Choose another name for the output.")
    if os.path.isdir(target):
        raise InputError(f"Cannot write {out}: it is a folder.")
    if os.path.exists(out) and not os.access(out, os.W_OK):
        raise InputError(f"Cannot write {out}: it is read-only.")
    if os.path.isfile(out) or not os.path.exists(out):  # A device or a pipe needs no room beside it.
        try:
            tempfile.TemporaryFile(dir=target.parent).close()
        except OSError as error:
            cause = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
            raise InputError(f"Cannot write {out}: {cause}.") from None
