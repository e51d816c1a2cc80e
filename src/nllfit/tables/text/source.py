"""Text files, read whole or streamed."""

import copy
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nllfit.blocks import Blocks
from nllfit.tables.folder import FileSource, Joined, aligned
from nllfit.tables.header import column_names
from nllfit.tables.options import File
from nllfit.tables.source import Levels
from nllfit.tables.table import Table
from nllfit.tables.text.cells import Reading
from nllfit.tables.text.delimited import STREAMED_BYTES, Delimited
from nllfit.tables.text.notation import marks_shown
from nllfit.tables.text.survey import Survey
from nllfit.tables.text.table import Piece, TextTable

MOST_BYTES = 200_000_000
"""Beyond this, files are streamed."""


class TextFile:
    def __init__(self, text: Delimited, wanted: Collection[str], keys: dict[str, str | None]) -> None:
        keys = {name: value for name, value in keys.items() if name not in text.titles}
        self.text, self.file, self.name, self.titles = text, text.file, text.name, [*text.titles, *keys]
        self.is_workbook = text.sheet is not None
        self.names = column_names(self.titles, wanted, text.name)
        self.keys = dict(zip(self.names[len(text.titles) :], keys.values(), strict=True))

    def pieces(self, names: list[str], at_once: bool = False) -> Iterator[Piece]:
        schema, marks, first = pa.schema([(name, pa.string()) for name in names]), None, 0
        for cells in self.text.cells(at_once):
            marks = self._marks(cells) if marks is None else marks
            table = aligned(cells.rename_columns(self.names[: cells.num_columns]), schema, self.keys)
            yield Piece(names, table.columns, len(cells), self.file, marks, self.text, first)
            first += len(cells)

    def _marks(self, cells: pa.Table) -> set[str]:
        """The decimal marks that the start of the file shows."""
        if self.is_workbook:
            return {"."}
        start = [chunk for column in cells[:200].columns for chunk in column.chunks]
        marks = marks_shown(pc.utf8_trim_whitespace(pa.chunked_array(start, pa.string())))
        # Semicolons are the separator of countries that write 1.234 for a thousand and more.
        return {".", ","} if not marks and self.text.separator == ";" and cells.num_columns > 1 else marks


class TextSource(FileSource):
    members: Sequence[TextFile]

    def __init__(self, path: File, members: list[TextFile], wanted: Collection[str], levels: Levels) -> None:
        super().__init__(path, members, wanted)
        self._levels, self._size = levels, sum(member.file.size for member in members)
        self._titles = [*members[0].titles, *self.all_names[len(members[0].titles) :]]
        self._stored: dict[tuple[str, ...], tuple[Blocks[Piece], dict[str, Reading]]] = {}

    def is_large(self, columns: Sequence[str]) -> bool:
        return self._size > MOST_BYTES

    def whole(self, columns: Sequence[str] = ()) -> Table:
        return self._whole

    @cached_property
    def _whole(self) -> Table:
        pieces = [piece for member in self.members for piece in member.pieces(self.all_names, at_once=True)]
        columns = [
            pa.chunked_array([chunk for part in parts for chunk in part.chunks], pa.string())
            for parts in zip(*(piece.columns for piece in pieces), strict=True)
        ]
        counts = [sum(p.n_rows for p in pieces if p.origin is member.text) for member in self.members]
        origin = Joined(str(self.path), [member.text for member in self.members], counts)
        whole = replace(pieces[0], columns=columns, n_rows=sum(counts), origin=origin)
        return TextTable(whole, self._levels, {}, self._titles)

    def factors(self, columns: Sequence[str]) -> set[str]:
        return {name for name, reading in self._store(columns)[1].items() if reading.is_factor}

    def stream(self, columns: Sequence[str]) -> Blocks[Table]:
        pieces, readings = self._store(columns)
        return pieces.map(partial(TextTable, levels=self._levels, readings=readings))

    def originals(self, columns: Sequence[str], as_text: bool) -> Blocks[tuple[Table, pa.Table]]:
        pieces, levels = self._pieces(self.all_names), self._levels
        survey = pieces.total(partial(_surveyed, columns, levels, as_text), Survey.merged)
        read, types = (
            partial(TextTable, levels=levels, readings=survey.readings(self.path, levels), titles=self._titles),
            survey.types,
        )
        return pieces.map(read).map(lambda table: (table, table.typed(types)))

    def _pieces(self, names: list[str]) -> Blocks[Piece]:
        return self.blocks([partial(member.pieces, names) for member in self.members], self._size // STREAMED_BYTES)

    def _store(self, columns: Sequence[str]) -> tuple[Blocks[Piece], dict[str, Reading]]:
        """Text is slow to parse, so these columns are parsed once and stored."""
        spelled: frozenset[str] = frozenset()
        while tuple(columns) not in self._stored:
            stored = self._pieces(list(columns)).map(partial(_compacted, self._levels, spelled)).store()
            survey = stored.total(lambda pair: copy.deepcopy(pair[1]), Survey.merged)
            readings = survey.readings(self.path, self._levels)
            # Words that passed for numbers in one block may be codes, and their spelling is then needed after all.
            if mistaken := {name for name in survey.as_numbers if not readings[name].is_plain}:
                spelled |= mistaken
                continue
            pieces = stored.map(lambda pair: pair[0])
            if slow := {name for name in survey.as_words - self._levels.keys() if readings[name].is_values}:
                pieces = pieces.map(partial(_converted, slow, readings)).store()
            self._stored[tuple(columns)] = pieces, readings
        return self._stored[tuple(columns)]


def _surveyed(columns: Sequence[str], levels: Levels, as_text: bool, piece: Piece) -> Survey:
    cells = [piece.cells(piece.names.index(name), levels, {}) for name in columns]
    return Survey.of(piece, cells)._replace(types=TextTable(piece, levels, {}).types(as_text))


def _compacted(levels: Levels, spelled: Collection[str], piece: Piece) -> tuple[Piece, Survey]:
    cells = [piece.cells(at, levels, {}) for at in range(len(piece.names))]
    columns = [column.coded() if column.name in spelled else column.compact() for column in cells]
    as_numbers = {name for name, column in zip(piece.names, columns, strict=True) if isinstance(column, np.ndarray)}
    survey = Survey.of(piece, cells)._replace(as_numbers=as_numbers, as_words=set(piece.names) - as_numbers)
    return replace(piece, columns=columns), survey


def _converted(names: Collection[str], readings: dict[str, Reading], piece: Piece) -> Piece:
    """With numbers and dates in place of the words for them, which are slow to read."""
    columns = list(piece.columns)
    for at, name in enumerate(piece.names):
        if name in names and isinstance(columns[at], pa.ChunkedArray):
            columns[at] = piece.cells(at, {}, readings).compact(is_values=True)
    return replace(piece, columns=columns)
