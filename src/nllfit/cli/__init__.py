"""The `nllfit` command. Heavy imports wait inside each command, so that `--help` is quick."""

import atexit
import gc
import io
import signal
import sys
from typing import Annotated

import typer

from nllfit.cli import forecasting, judging, modelling
from nllfit.errors import ConvergenceError, InputError

app = typer.Typer(
    help="Predict the whole distribution of a quantity from a table.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    modelling.fit,
    modelling.summary,
    modelling.predict,
    judging.score,
    judging.compare,
    forecasting.forecast,
    modelling.families,
):
    app.command()(command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print("nllfit", version("nllfit"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show it and exit.")] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A level's name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    # The imports make many objects that last to the end. Collecting among them would take a third of a small fit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that a half-written file is removed.
    try:
        app()
    except (InputError, ConvergenceError, ConnectionAbortedError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
