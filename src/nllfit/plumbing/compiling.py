"""Compiling a loop with Numba. Import this only where one is about to run, since Numba is slow to load."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Loop = TypeVar("Loop", bound=Callable[..., object])


def compiled(loop: Loop) -> Loop:
    """The loop in machine code that lets other threads run, and that is kept on disk for the next process."""
    try:
        return cast(Loop, numba.njit(loop, nogil=True, cache=True))
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written to.
        return cast(Loop, numba.njit(loop, nogil=True))
