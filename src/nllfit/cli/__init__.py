"""The `nllfit` command. Heavy imports wait inside each command, so that `--help` is quick."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from typing import Annotated

import typer

from nllfit.cli import forecasting, judging, modelling, questions
from nllfit.cli.arguments import with_encoding
from nllfit.errors import ConvergenceError, FitWarning, InputError

_SIGNALLED = 128
"""A shell's exit code for a signal is this plus its number."""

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
    questions.terms,
    questions.average,
    questions.contrast,
    questions.relativities,
    forecasting.forecast,
    modelling.families,
):
    app.command()(with_encoding(command))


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
    for ending in (number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")):
        if signal.getsignal(ending) != signal.SIG_IGN:  # As nohup leaves it.
            signal.signal(ending, lambda number, _: sys.exit(_SIGNALLED + number))  # This removes a half-written file.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", FitWarning)
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            app(windows_expand_args=False)  # A pattern is one argument, which we expand ourselves.
    except (InputError, ConvergenceError, ConnectionAbortedError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except SystemExit as ended:
        if isinstance(ended.code, int) and ended.code > _SIGNALLED:
            os._exit(ended.code)  # JAX may still be compiling in a thread, which would crash an orderly shutdown.
        raise
