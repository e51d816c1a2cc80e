"""Rows of a text file as a table."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nllfit.tables.columns import Labels, Numbers
from nllfit.tables.table import Origin, Table
from nllfit.tables.text.cells import Cells
from nllfit.tables.text.notation import plain_numbers, without_gaps
from nllfit.tables.words import Words, matches

_TYPES = [pa.null(), pa.int64(), pa.float64(), pa.string()]
"""Each holds what those before it do."""


class TextTable(Table):
    def __init__(
        self,
        names: Sequence[str],
        read: Callable[[str], Any],
        n_rows: int,
        origin: Origin,
        first_row: int = 0,
        written: Callable[[bool], pa.Table] | None = None,
    ) -> None:
        """`read` gives a column as `Cells`, or as an array if it is converted already. `written` gives `original`."""

        def fetch(at: int) -> Any:
            return found.column() if isinstance(found := read(names[at]), Cells) else found

        super().__init__(names, fetch, n_rows, origin=origin, first_row=first_row)
        self._read, self._written = read, written

    def _cells(self, name: str) -> Cells | None:
        self.column(name)
        return found if isinstance(found := self._read(name), Cells) else None

    def is_factor(self, name: str) -> bool:
        return cells.is_factor if (cells := self._cells(name)) else False

    def numbers(self, name: str) -> Numbers:
        return cells.numbers() if (cells := self._cells(name)) else super().numbers(name)

    def labels(self, name: str) -> Labels:
        return cells.labels if (cells := self._cells(name)) else super().labels(name)

    def original(self, as_text: bool) -> pa.Table:
        return self._written(as_text) if self._written else super().original(as_text)


def narrowest_types(written: pa.Table, as_text: bool, missing: list[str]) -> list[int]:
    """For each column, the first place in `_TYPES` that holds it. An empty column with no name has none."""

    def kind(name: str, text: Words) -> pa.DataType:
        if not name and matches(text.fill_null(""), "").all():
            return pa.null()
        if as_text:
            return pa.string()
        if matches(known := without_gaps(text, missing).drop_null(), r"[-+]?\d+").all():
            with suppress(pa.ArrowInvalid):
                if known.cast(pa.int64()).cast(pa.string()).equals(known):
                    return pa.int64()
            return pa.string()
        return pa.string() if plain_numbers(text, missing) is None else pa.float64()

    return [_TYPES.index(kind(*column)) for column in zip(written.column_names, written.columns, strict=True)]


def typed(written: pa.Table, types: list[int], missing: list[str]) -> pa.Table:
    """Plain numbers are numbers, and all else stays as it was written."""
    kept = [at for at, place in enumerate(types) if place]
    columns = [
        pc.if_else(pc.equal(written[at], ""), None, written[at])
        if _TYPES[types[at]] == pa.string()
        else without_gaps(written[at], missing).cast(_TYPES[types[at]])
        for at in kept
    ]
    return pa.Table.from_arrays(columns, [written.column_names[at] for at in kept])
