"""A progress bar for long work. It appears on terminals only, and only once the work has proved long."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

_PATIENCE = 2.0


class _Bar:
    def __init__(self, title: str, stack: ExitStack) -> None:
        self.title, self.stack, self.began = title, stack, time.monotonic()
        self.display: Any = None
        self.message = "reading"

    def show(self, message: str | None, done: float, total: float | None) -> None:
        self.message = message or self.message
        if self.display is None and time.monotonic() - self.began > _PATIENCE:
            from rich import progress
            from rich.console import Console

            columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
            options: dict[str, Any] = {"transient": True, "redirect_stdout": False, "redirect_stderr": False}
            bar = progress.Progress(*columns, progress.TimeElapsedColumn(), console=Console(stderr=True), **options)
            self.display = self.stack.enter_context(bar)
            self.display.add_task(self.title, total=None)
        if self.display is not None:
            self.display.update(0, description=f"{self.title}: {self.message}", completed=done, total=total)


_current: ContextVar[_Bar | None] = ContextVar("progress", default=None)


@contextmanager
def progress_bar(title: str) -> Iterator[None]:
    """Let `report` draw a bar during this block. An outer bar keeps its place."""
    if _current.get() is not None or sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    with ExitStack() as stack:
        stack.callback(_current.reset, _current.set(_Bar(title, stack)))
        yield


def report(message: str | None, done: float = 0, total: float | None = None) -> None:
    """Say how the work is going. With no message, the last one stays. Call it from the thread that opened the bar."""
    if bar := _current.get():
        bar.show(message, done, total)
