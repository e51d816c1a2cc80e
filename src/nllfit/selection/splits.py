"""`split`: a table in parts, at random, by group or by time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nllfit.errors import InputError
from nllfit.fits.hold_out import HoldOut
from nllfit.learning.splitter import Rows, Splitter
from nllfit.tables.source import open_table
from nllfit.tables.table import Table


def split(
    data: Any,
    shares: Sequence[float] = (0.6, 0.2, 0.2),
    *,
    group: str | None = None,
    time: str | None = None,
    seed: int = 0,
) -> tuple[Any, ...]:
    """Divide a table into one part for each share: by default, training, validation and test rows.

    A data frame or dict comes back as its own kind, and a file as pandas tables. Rows keep their order.

    Args:
        group: A column. Rows with the same value stay together.
        time: A column of dates or numbers. The first part gets the earliest rows, and equal times stay together.
    """
    given = np.asarray(shares)
    if given.ndim != 1 or given.dtype.kind != "f" or not (given > 0).all() or not np.isclose(given.sum(), 1):
        raise InputError(f"The shares are numbers above 0 that add up to 1, such as (0.8, 0.2), not {shares!r}.")
    table = open_table(data, HoldOut(group, time).columns)
    parts = Splitter.of(table, group, time, seed).parts(np.arange(table.n_rows), given.tolist())
    return tuple(_rows_of(data, table, rows) for rows in parts)


def _rows_of(data: Any, table: Table, rows: Rows) -> Any:
    if isinstance(data, pd.DataFrame):
        return data.iloc[rows]
    import narwhals as nw

    if isinstance(frame := nw.from_native(data, pass_through=True), nw.DataFrame):
        return frame[rows].to_native()
    part = table.take(rows)
    columns = {name: part.column(name) for name in table.names}
    return columns if isinstance(data, Mapping) else pd.DataFrame(columns)
