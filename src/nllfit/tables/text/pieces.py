"""One text file, a block at a time, with each column held in the form that is quickest to use."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from nllfit.plumbing.parallel import map_ahead, thread_count
from nllfit.tables.base import Levels
from nllfit.tables.folder import Keys, aligned
from nllfit.tables.header import column_names
from nllfit.tables.table import Origin
from nllfit.tables.text.cells import Cells, Reading
from nllfit.tables.text.delimited import Delimited, TextBlock
from nllfit.tables.text.notation import plain_numbers

_LEAST_SHARED = 2**20
"""Fewer bytes, even if gzipped, are likely to be one block, which gains nothing from threads."""


@dataclass
class Piece:
    """Some rows of a text file."""

    columns: dict[str, Any]
    """Numbers or dates, or else words as an Arrow dictionary."""
    written: pa.Table
    """The columns that were asked for as text."""
    n_rows: int
    notes: list[str]
    text: Delimited
    origin: Origin
    first_row: int = 0

    @property
    def as_words(self) -> set[str]:
        return {name for name, column in self.columns.items() if isinstance(column, pa.ChunkedArray)}

    def read(self, name: str, levels: Levels, readings: dict[str, Reading]) -> Any:
        """The column's `Cells`, or its values if it is converted already."""
        column, origin, first = self.columns[name], self.origin, self.first_row
        if not isinstance(column, pa.ChunkedArray):
            return column
        file, marks, known = self.text.content.file, self.text.marks, levels.get(name, ())
        return Cells(name, column, file, marks, lambda row: origin.place(first + row), known, readings.get(name))


class TextFile:
    def __init__(self, text: Delimited, wanted: Collection[str], keys: Keys) -> None:
        self.text, self.content, own = text, text.content, text.titles
        keys = {name: value for name, value in keys.items() if name not in own}
        self.titles = [*own, *keys]
        self.names = column_names(self.titles, wanted, text.name)
        self.keys = dict(zip(self.names[len(own) :], keys.values(), strict=True))
        self._places = {name: at for at, name in enumerate(self.names[: len(own)])}

    def pieces(self, names: Sequence[str], spelled: Collection[str], written: Sequence[str] = ()) -> Iterator[Piece]:
        """With the `names` converted, but for those that must stay as `spelled`, and with the `written` as text."""
        if (self.content.file.decimal or "".join(self.text.marks)) not in (".", ""):
            spelled = names
        places = {name: self._places[name] for name in names if name in self._places}
        types = {at: self.text.likely_type(at, name in spelled) for name, at in places.items() if not written}
        read, first = partial(self._piece, names, spelled, written, types), 0
        is_shared = thread_count() > 1 and self.content.version[0] > _LEAST_SHARED
        for piece in (map_ahead if is_shared else map)(read, self.text.blocks()):
            yield replace(piece, first_row=first)
            first += piece.n_rows

    def _piece(
        self,
        names: Sequence[str],
        spelled: Collection[str],
        written: Sequence[str],
        types: dict[int, pa.DataType],
        block: TextBlock,
    ) -> Piece:
        places = range(len(self.text.titles)) if written else list(types) or [0]
        cells = self.text.parse(block, places, types).rename_columns([self.names[at] for at in places])
        as_text = aligned(cells, pa.schema([(name, pa.string()) for name in written]), self.keys)
        columns = {}
        for name in names:
            is_own = name in self._places
            column = cells[name] if is_own else pa.chunked_array([[self.keys.get(name) or ""] * len(cells)], "string")
            columns[name] = _compact(column, name in spelled, self.content.file.missing_words)
        return Piece(columns, as_text, len(cells), block.notes, self.text, self.text)


def _compact(column: pa.ChunkedArray, is_spelled: bool, missing: list[str]) -> Any:
    if column.type == pa.float64():
        return column.to_numpy()
    if pa.types.is_dictionary(column.type):
        coded = column.combine_chunks()
        numbers = None if is_spelled else plain_numbers(coded.dictionary, missing)
        return column if numbers is None else numbers[coded.indices.to_numpy()]
    numbers = None if is_spelled else plain_numbers(column, missing)
    return column.dictionary_encode() if numbers is None else numbers
