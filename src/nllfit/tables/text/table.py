"""Rows of a text file as a table."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nllfit.tables.columns import Labels, Numbers
from nllfit.tables.options import File
from nllfit.tables.source import Levels
from nllfit.tables.table import Origin, Table
from nllfit.tables.text.cells import Cells, Reading
from nllfit.tables.words import matches

_TYPES = [pa.null(), pa.int64(), pa.float64(), pa.string()]
"""Each holds what those before it do."""


@dataclass
class Piece:
    """Some rows of a text file."""

    names: list[str]
    columns: list[Any]
    """Text, or once compacted, numbers or coded words."""
    n_rows: int
    file: File
    marks: set[str]
    origin: Origin
    first_row: int

    def cells(self, at: int, levels: Levels, readings: dict[str, Reading]) -> Cells:
        name = self.names[at]
        place = lambda row: self.origin.place(self.first_row + row)  # noqa: E731
        return Cells(name, self.columns[at], self.file, self.marks, place, levels.get(name, ()), readings.get(name))


class TextTable(Table):
    def __init__(self, piece: Piece, levels: Levels, readings: dict[str, Reading], titles: Sequence[str] = ()) -> None:
        """Only `original` needs the `titles`."""
        self._all = [piece.cells(at, levels, readings) for at in range(len(piece.names))]
        self._titles, named = titles, [cells for cells in self._all if cells.name]
        readers = self._cells = {cells.name: cells for cells in named if isinstance(cells.text, pa.ChunkedArray)}

        def fetch(at: int) -> Any:
            return named[at].column() if named[at].name in readers else named[at].text

        super().__init__([c.name for c in named], fetch, piece.n_rows, origin=piece.origin, first_row=piece.first_row)

    def _reader(self, name: str) -> Cells | None:
        self.column(name)
        return self._cells.get(name)

    def is_factor(self, name: str) -> bool:
        return cells.is_factor if (cells := self._reader(name)) else False

    def numbers(self, name: str) -> Numbers:
        return cells.numbers() if (cells := self._reader(name)) else super().numbers(name)

    def labels(self, name: str) -> Labels:
        return cells.labels if (cells := self._reader(name)) else super().labels(name)

    def types(self, as_text: bool) -> list[int]:
        """For each column, the first place in `_TYPES` that holds it."""
        return [_TYPES.index(_type(cells, as_text)) for cells in self._all]

    def original(self, as_text: bool) -> pa.Table:
        return self.typed(self.types(as_text))

    def typed(self, types: list[int]) -> pa.Table:
        kinds = [_TYPES[place] for place in types]
        kept = [at for at, kind in enumerate(kinds) if kind != pa.null()]
        return pa.Table.from_arrays(
            [_typed(self._all[at], kinds[at]) for at in kept], [self._titles[at] for at in kept]
        )


def _type(cells: Cells, as_text: bool) -> pa.DataType:
    """Plain numbers are numbers. All else stays as it was written, and an empty column with no name goes."""
    if not cells.name and cells.text.null_count == len(cells.text):
        return pa.null()
    if as_text:
        return pa.string()
    if matches((text := _known(cells)).drop_null(), r"[-+]?\d+").all():
        with suppress(pa.ArrowInvalid):
            if text.cast(pa.int64()).cast(pa.string()).equals(text):
                return pa.int64()
        return pa.string()
    return pa.string() if cells.plain is None else pa.float64()


def _typed(cells: Cells, kind: pa.DataType) -> Any:
    return cells.text if kind == pa.string() else _known(cells).cast(kind)


def _known(cells: Cells) -> pa.ChunkedArray:
    """Without the words that stand for missing numbers."""
    plain = replace(cells, settled=None).plain if cells.settled else cells.plain
    return cells.text if plain is None else pc.if_else(np.isnan(plain), None, cells.text)
