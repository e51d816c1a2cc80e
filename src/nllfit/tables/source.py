"""Opening whatever the user passes as `data`."""

import os
import sys
import warnings
from collections.abc import Callable, Collection
from typing import Any

from nllfit.errors import FitWarning
from nllfit.tables.base import Levels, Resident, Source
from nllfit.tables.files import open_files
from nllfit.tables.memory import in_memory
from nllfit.tables.options import File
from nllfit.tables.partitions import DaskSource
from nllfit.tables.table import Table

__all__ = ["Source", "is_dask", "open_source", "open_table"]


def _warn(note: str) -> None:
    warnings.warn(note, FitWarning, stacklevel=2)


def open_source(
    data: Any, wanted: Collection[str] = (), levels: Callable[[], Levels] = dict, tell: Callable[[str], None] = _warn
) -> Source:
    """`wanted` names columns that the data should have, which is how the header of a file is found.

    `levels` gives a fitted model's levels by column, which settle how a file's words are read. `tell` is called once
    with each thing that the user should know of the reading, such as a row of totals that was left out.
    """
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike | File):
        return open_files(data if isinstance(data, File) else File(data), wanted, levels(), tell)
    if is_dask(data):
        return DaskSource(data)
    return Resident(data if isinstance(data, Table) else in_memory(data, wanted))


def open_table(data: Any, wanted: Collection[str] = (), levels: Callable[[], Levels] = dict) -> Table:
    """All the rows as one table, however large a file is."""
    return open_source(data, wanted, levels).whole(list(wanted))


def is_dask(data: Any) -> bool:
    return "dask.dataframe" in sys.modules and isinstance(data, sys.modules["dask.dataframe"].DataFrame)
