"""Arguments and checks that several commands share."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from nllfit.errors import InputError

Data = Annotated[
    str, typer.Argument(help="A CSV, TSV, Parquet or xlsx file, a folder of them, or - for standard input.")
]
SavedModel = Annotated[Path, typer.Argument(help="A file that 'nllfit fit --out' wrote.")]
Weights = Annotated[str | None, typer.Option(metavar="COLUMN", help="A column of frequencies.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(min=0, help="For whatever is drawn at random.")]

Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of an xlsx file.")]
DecimalMark = Annotated[str | None, typer.Option(metavar="MARK", help="The file's decimal mark: . or ,")]
DayFirst = Annotated[bool | None, typer.Option("--day-first/--month-first", help="How to read 03/04/2024.")]
Missing = Annotated[list[str] | None, typer.Option(metavar="WORD", help="A word for a missing value. Repeatable.")]
KeepCase = Annotated[bool, typer.Option("--keep-case", help="Levels such as Aa and AA are meant to differ.")]
Stream = Annotated[bool | None, typer.Option(help="Read a few rows at a time.  [default: if the data are large]")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask cluster, whose workers read the files.")]


def as_data(
    path: str,
    sheet: str | None,
    decimal: Any = None,
    day_first: bool | None = None,
    missing: list[str] | None = None,
    keep_case: bool = False,
    stream: bool | None = None,
    scheduler: str | None = None,
) -> Any:
    """What to pass as `data` for these arguments. It can be read more than once."""
    from nllfit.tables.options import File

    options = {"decimal": decimal, "day_first": day_first, "missing": tuple(missing or ()), "keep_case": keep_case}
    return File(path, sheet, stream=stream, client=scheduler and _connect(scheduler), **options)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs Dask. In a clone of nllfit, run: pip install ".[dask]"') from None
    try:
        client = Client(address, timeout=10)  # Dask closes it when the command ends.
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    if not client.nthreads():
        print(f"The scheduler at {address} has no workers yet. Waiting for one.", file=sys.stderr)
    return client


def as_levels(text: str) -> list[float]:
    try:
        return list(dict.fromkeys(float(part) for part in text.split(",") if part.strip()))
    except ValueError:
        raise InputError(f"--quantiles takes numbers such as 0.1,0.9, not {text!r}.") from None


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
