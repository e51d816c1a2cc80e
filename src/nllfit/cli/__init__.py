"""The `nllfit` command. Heavy imports wait inside each command, so that `--help` is quick."""

import atexit
import gc
import io
import sys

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
    modelling.predict,
    judging.score,
    judging.compare,
    forecasting.forecast,
    modelling.families,
):
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A level's name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    # The imports make many objects that last to the end. Collecting among them would take a third of a small fit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (InputError, ConvergenceError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
