"""Dividing rows at random, by group or by time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nllfit.errors import InputError
from nllfit.plumbing.checking import require_whole
from nllfit.tables.source import open_table
from nllfit.tables.table import Table

Rows: TypeAlias = NDArray[np.intp]
Fold: TypeAlias = tuple[Rows, Rows]
"""The rows to fit, and the rows to score."""


@dataclass(frozen=True)
class Splitter:
    """Every division cuts one ordering of the rows, in which those that belong together have the same rank."""

    ranks: Rows
    group: str | None
    time: str | None

    @staticmethod
    def of(table: Table, group: str | None, time: str | None, seed: int) -> "Splitter":
        if group is not None and time is not None:
            raise InputError("Rows are split by group or by time. Give one of the two.")
        require_whole("The seed", seed, 0)
        name, rng = time if group is None else group, np.random.default_rng(seed)
        if name is None:
            return Splitter(rng.permutation(table.n_rows), None, None)
        if not isinstance(name, str):
            raise InputError(f"group and time take the name of a column, not a {type(name).__name__}.")
        codes = _group_codes(table, name) if time is None else pd.factorize(_times(table, name), sort=True)[0]
        if (codes < 0).any():
            raise InputError(
                f"{name!r} is missing in {table.place(int(codes.argmin()))}, so that row belongs to no part. "
                "Fill it in, or remove the row."
            )
        return Splitter(codes if group is None else rng.permutation(codes.max(initial=0) + 1)[codes], group, time)

    @property
    def manner(self) -> str:
        return "at random" if self.group is self.time is None else f"by {self.group or self.time}"

    def parts(self, rows: Rows, shares: Sequence[float]) -> list[Rows]:
        """Parts as near to these shares of the rows as whole groups allow. None is empty."""
        sizes = np.bincount(self.ranks[rows])
        ranks = np.flatnonzero(sizes)
        if len(ranks) < len(shares):
            units = "rows" if self.group is self.time is None else f"different values of {self.group or self.time!r}"
            raise InputError(f"{len(shares)} parts need as many {units}, and there are {len(ranks)} to divide.")
        middles, cuts = np.cumsum(sizes[ranks]) - sizes[ranks] / 2, [0]
        for part, target in enumerate(np.cumsum(shares[:-1]) * len(rows), start=1):
            nearest = int(np.searchsorted(middles, target))
            cuts.append(min(max(nearest, cuts[-1] + 1), len(ranks) - len(shares) + part))
        places = np.searchsorted(ranks[cuts[1:]], self.ranks[rows], side="right")
        return [rows[places == part] for part in range(len(shares))]

    def folds(self, rows: Rows, count: int) -> list[Fold]:
        """By time, each fold is fitted to all that came before it, so the earliest part is never scored."""
        require_whole("folds", count, 2)
        if self.time is None:
            parts = self.parts(rows, [1 / count] * count)
            return [(np.setdiff1d(rows, part, assume_unique=True), part) for part in parts]
        parts = self.parts(rows, [1 / (count + 1)] * (count + 1))
        return [(np.sort(np.concatenate(parts[:last])), parts[last]) for last in range(1, count + 1)]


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
    table = open_table(data, [name for name in (group, time) if isinstance(name, str)])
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


def _group_codes(table: Table, name: str) -> Rows:
    """Numbered in the order of their names, so that the parts do not depend on the order of the rows."""
    labels = table.labels(name)
    return np.append(pd.factorize(np.array(list(map(str, labels.levels))), sort=True)[0], -1)[labels.codes]


def _times(table: Table, name: str) -> Any:
    if table.column(name).dtype.kind in "iufmM":
        return table.column(name)
    if not table.is_factor(name):
        return table.numbers(name)
    labels = table.labels(name)
    if labels.ordered:
        return table.column(name)
    try:
        # Any other spelling of a date could be read day first or month first.
        return pd.to_datetime(table.column(name).astype(object), format="ISO8601", utc=True)
    except (ValueError, TypeError):
        raise InputError(f"To split by time, {name!r} must hold numbers, or dates such as 2024-03-31.") from None
