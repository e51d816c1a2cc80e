"""Arguments and checks that several commands share."""

import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from nllfit.errors import InputError
from nllfit.plumbing.writing import check_output as check_output

Data = Annotated[
    str, typer.Argument(help="A CSV, TSV, Parquet, xlsx, Stata, SPSS or SAS file, a folder, or - for standard input.")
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
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="Of text in another alphabet, such as cp1251.")]
Stream = Annotated[bool | None, typer.Option(help="Read a few rows at a time.  [default: if the data are large]")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask cluster, whose workers read the files.")]

_encoding: ContextVar[str | None] = ContextVar("encoding", default=None)


def with_encoding(command: Callable[..., None]) -> Callable[..., None]:
    """A command that reads data also takes --encoding, which `as_data` applies to each of its files."""
    signature = inspect.signature(command)
    if "data" not in signature.parameters:
        return command

    @wraps(command)
    def run(encoding: str | None = None, **arguments: Any) -> None:
        _encoding.set(encoding)
        command(**arguments)

    option = inspect.Parameter("encoding", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Encoding)
    run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), option])  # type: ignore[attr-defined]
    return run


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
    return File(
        path, sheet, encoding=_encoding.get(), stream=stream, client=scheduler and _connect(scheduler), **options
    )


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
