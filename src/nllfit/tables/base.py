"""Whatever the user passes as `data`: opened, so that its names are known, but not yet read."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from nllfit.blocks import Blocks, InMemory, lots
from nllfit.errors import InputError
from nllfit.tables.columns import Labels, Level, is_factor
from nllfit.tables.memory import from_pandas
from nllfit.tables.table import Table

Levels: TypeAlias = Mapping[str, Collection[Level]]


class Source:
    """Either one table in memory, or blocks of rows that are never all in one place."""

    names: list[str]
    remedy = ""
    """How to do with streamed rows what needs them all at once."""

    def is_streamed(self, columns: Sequence[str]) -> bool:
        return False

    def whole(self, columns: Sequence[str] = ()) -> Table:
        """It has every column, but any beyond `columns` may be read only when asked for."""
        raise NotImplementedError

    def stream(self, columns: Sequence[str]) -> Blocks[Table]:
        """At least one table, with these columns alone."""
        raise NotImplementedError

    def originals(self, columns: Sequence[str], as_text: bool) -> Blocks[tuple[Table, pa.Table]]:
        """Like `stream`, with each table's `original` beside it. That has every column, with one type in all blocks."""
        raise NotImplementedError

    def factors(self, columns: Sequence[str]) -> set[str]:
        """The columns that name groups, to judge by all the blocks."""
        raise NotImplementedError

    def tables(self, columns: Sequence[str]) -> Blocks[Table]:
        return self.stream(self.checked(columns)) if self.is_streamed(columns) else InMemory([self.whole(columns)])

    def header(self, columns: Sequence[str]) -> Table:
        """A table that says which of these columns are factors. It need have no rows."""
        return (
            _Header(self.names, self.factors(self.checked(columns)))
            if self.is_streamed(columns)
            else self.whole(columns)
        )

    def held(self, columns: Sequence[str], user: str) -> Table:
        """The whole table, for a `user` that cannot work block by block."""
        if self.is_streamed(columns):
            raise InputError(f"{user} needs all the rows in memory at once, and these are streamed. {self.remedy}")
        return self.whole(columns)

    def sample(self, columns: Sequence[str], share: float) -> Table:
        """About this share of the rows, from all along them."""
        return from_pandas(pd.concat(self.tables(columns).each(partial(_some_rows, share)), ignore_index=True))

    def check_weights(self, weights: Any, columns: Sequence[str]) -> None:
        if not isinstance(weights, str | None) and self.is_streamed(columns):
            raise InputError("These rows are streamed, so their weights must be one of their columns. Give its name.")

    def check_output(self, out: Path | None) -> None:
        """Refuse to write over the data, or into their folder, where a later read would take the output for more."""

    def checked(self, columns: Sequence[str]) -> list[str]:
        header = _Header(self.names, set())
        for name in columns:
            header.column(name)
        return list(dict.fromkeys(columns))


class Resident(Source):
    def __init__(self, table: Table) -> None:
        self.names, self._table = table.names, table

    def whole(self, columns: Sequence[str] = ()) -> Table:
        return self._table


class _Header(Table):
    def __init__(self, names: list[str], factors: set[str]) -> None:
        super().__init__(names, lambda _: np.zeros(0), 0)
        self._factors = factors

    def is_factor(self, name: str) -> bool:
        return name in self._factors


def factors_among(columns: Sequence[str], tables: Blocks[Table]) -> set[str]:
    found = tables.total(partial(_some_levels, columns), _merge_levels) if columns else {}
    return {name for name, labels in found.items() if is_factor(labels)}


def _some_levels(columns: Sequence[str], table: Table) -> dict[str, Labels]:
    found = {name: table.labels(name) for name in columns}
    return {name: Labels(np.zeros(0, np.intp), c.levels[:1000], c.declared) for name, c in found.items()}


def _merge_levels(first: dict[str, Labels], second: dict[str, Labels]) -> dict[str, Labels]:
    return {
        name: Labels(a.codes, list(dict.fromkeys([*a.levels, *b.levels]))[:20_000], a.declared or b.declared)
        for (name, a), b in zip(first.items(), second.values(), strict=True)
    }


def _some_rows(share: float, table: Table) -> pd.DataFrame:
    some = table.take(np.flatnonzero(lots(table.first_row, table.n_rows) < share))
    return pd.DataFrame({name: pd.Series(some.column(name)).reset_index(drop=True) for name in table.names})
