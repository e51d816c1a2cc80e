"""Text files, read whole or streamed."""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from nllfit.blocks import Blocks
from nllfit.plumbing.parallel import map_threads
from nllfit.tables.base import Levels
from nllfit.tables.folder import FileSource, Joined
from nllfit.tables.options import File
from nllfit.tables.table import Table
from nllfit.tables.text import delimited
from nllfit.tables.text.cells import Reading
from nllfit.tables.text.pieces import Piece, TextFile
from nllfit.tables.text.survey import Survey
from nllfit.tables.text.table import TextTable, narrowest_types, typed

MOST_BYTES = 200_000_000
"""Beyond this, files are streamed."""


class TextSource(FileSource):
    """Words that pass for numbers in one block may prove to be codes in another. They are then read again."""

    members: Sequence[TextFile]

    def __init__(
        self, path: File, members: list[TextFile], wanted: Collection[str], levels: Levels, tell: Callable[[str], None]
    ) -> None:
        super().__init__(path, members, wanted)
        self._levels, self._tell, self._size = levels, cache(tell), sum(member.content.size() for member in members)
        self._titles = [*members[0].titles, *self.all_names[len(members[0].titles) :]]
        self._single = {name for name, count in Counter(self.names).items() if count == 1}
        self._loaded: dict[str, Any] = {}
        self._origin: Joined | None = None
        self._stored: dict[tuple[str, ...], tuple[Blocks[Piece], dict[str, Reading]]] = {}

    def is_large(self, columns: Sequence[str]) -> bool:
        return self._size > MOST_BYTES

    def whole(self, columns: Sequence[str] = ()) -> Table:
        origin = self._load(columns, self._levels.keys())
        return TextTable(self.names, self._column, sum(origin.counts), origin, written=self._written)

    def factors(self, columns: Sequence[str]) -> set[str]:
        return {name for name, reading in self._store(columns)[1].items() if reading.is_factor}

    def stream(self, columns: Sequence[str]) -> Blocks[Table]:
        pieces, readings = self._store(columns)
        return pieces.map(partial(_as_table, self._levels, readings))

    def originals(self, columns: Sequence[str], as_text: bool) -> Blocks[tuple[Table, pa.Table]]:
        readings, missing, titles = self._store(columns)[1], self.path.missing_words, self._titles
        pieces = self._pieces(columns, {*readings, *self._levels}, self.all_names)
        # Any one block shows that text stays text, but not that a column with no name is empty.
        survey = pieces.first if as_text and all(titles) else partial(pieces.total, merge=np.maximum)
        types = survey(lambda piece: narrowest_types(piece.written, as_text, missing))
        read = partial(_as_table, self._levels, readings)
        return pieces.map(lambda piece: (read(piece), typed(piece.written.rename_columns(titles), types, missing)))

    def _column(self, name: str) -> Any:
        if name not in self._loaded:
            self._load(self._single, self._levels.keys())
        return self._loaded[name]

    def _load(self, columns: Collection[str], spelled: Collection[str]) -> Joined:
        """Into memory, those of the columns that are not there yet."""
        names = list(self._single.intersection(columns) - self._loaded.keys())
        if self._origin and not names:
            return self._origin
        by_file = [list(member.pieces(names, spelled)) for member in self.members]
        pieces = [piece for some in by_file for piece in some]
        counts = [sum(piece.n_rows for piece in some) for some in by_file]
        self._origin = Joined(str(self.path), [member.text for member in self.members], counts)
        mixed = {name for piece in pieces for name in piece.as_words ^ pieces[0].as_words}
        alike = [name for name in names if name not in mixed]
        joined = dict(zip(alike, map_threads(partial(_joined, pieces), alike), strict=True))
        whole = replace(pieces[0], columns=joined, origin=self._origin)
        self._loaded |= {name: whole.read(name, self._levels, {}) for name in alike}
        for note in (note for piece in pieces for note in piece.notes):
            self._tell(note)
        return self._load(mixed, mixed)

    def _written(self, as_text: bool) -> pa.Table:
        parts = [piece.written for member in self.members for piece in member.pieces((), (), self.all_names)]
        written, missing = pa.concat_tables(parts).rename_columns(self._titles), self.path.missing_words
        return typed(written, narrowest_types(written, as_text, missing), missing)

    def _pieces(self, names: Sequence[str], spelled: Collection[str], written: Sequence[str] = ()) -> Blocks[Piece]:
        readers = [partial(member.pieces, names, spelled, written) for member in self.members]
        return self.blocks(list(readers), self._size // delimited.BLOCK_BYTES)

    def _store(self, columns: Sequence[str]) -> tuple[Blocks[Piece], dict[str, Reading]]:
        """Text is slow to parse, so these columns are parsed once and stored."""
        spelled = frozenset(self._levels)
        while tuple(columns) not in self._stored:
            stored = self._pieces(list(columns), spelled).map(lambda piece: (piece, Survey.of(piece))).store()
            survey = stored.total(lambda pair: copy.deepcopy(pair[1]), Survey.merged)
            if mixed := survey.as_numbers & survey.examples.keys():
                spelled |= mixed
                continue
            for note in survey.notes:
                self._tell(note)
            pieces, readings = stored.map(lambda pair: pair[0]), survey.readings(self.members[0].text, self._levels)
            if slow := {name for name, reading in readings.items() if reading.is_values} - self._levels.keys():
                pieces = pieces.map(partial(_converted, slow, readings)).store()
            self._stored[tuple(columns)] = pieces, readings
        return self._stored[tuple(columns)]


def _joined(pieces: list[Piece], name: str) -> Any:
    parts = [piece.columns[name] for piece in pieces]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)


def _as_table(levels: Levels, readings: dict[str, Reading], piece: Piece) -> Table:
    columns = {name: piece.read(name, levels, readings) for name in piece.columns}
    return TextTable(list(columns), columns.get, piece.n_rows, piece.origin, piece.first_row)


def _converted(names: Collection[str], readings: dict[str, Reading], piece: Piece) -> Piece:
    """With numbers and dates in place of the words for them, which are slow to read, unless that would lose digits."""
    found = {name: piece.read(name, {}, readings).column() for name in names}
    exact = {name: c for name, c in found.items() if not (c.dtype.kind == "f" and (c.abs() >= 2**53).any())}
    return replace(piece, columns=piece.columns | exact)
