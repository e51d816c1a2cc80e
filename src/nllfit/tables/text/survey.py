"""How each column of a streamed text file is written. One pass settles that, so that all its blocks read alike."""

from typing import NamedTuple

import pyarrow as pa

from nllfit.errors import InputError
from nllfit.tables.options import File
from nllfit.tables.source import Levels
from nllfit.tables.table import Origin
from nllfit.tables.text.cells import Cells, Reading
from nllfit.tables.text.table import Piece

_MOST_FROM_BLOCK, _MOST_IN_ALL = 2000, 50_000
"""Words of one column, beside the first of each form."""


class _Example(NamedTuple):
    word: str
    origin: Origin
    row: int


class Survey(NamedTuple):
    examples: dict[str, dict[int | str, _Example]]
    """For each column, filed as in `Cells.examples`."""
    marks: set[str]
    as_numbers: set[str]
    as_words: set[str]
    """The columns that some block stored in each way."""
    types: list[int]
    """As in `TextTable.types`."""

    @staticmethod
    def of(piece: Piece, columns: list[Cells]) -> "Survey":
        def examples(cells: Cells) -> dict[int | str, _Example]:
            found = cells.examples(_MOST_FROM_BLOCK).items()
            return {key: _Example(word, piece.origin, piece.first_row + row) for key, (word, row) in found}

        return Survey({cells.name: examples(cells) for cells in columns}, piece.marks, set(), set(), [])

    def merged(self, later: "Survey") -> "Survey":
        for name, examples in self.examples.items():
            for key, example in later.examples[name].items():
                if isinstance(key, int) or len(examples) < _MOST_IN_ALL:
                    examples.setdefault(key, example)
        as_numbers, as_words = self.as_numbers | later.as_numbers, self.as_words | later.as_words
        return Survey(self.examples, self.marks, as_numbers, as_words, list(map(max, self.types, later.types)))

    def readings(self, file: File, levels: Levels) -> dict[str, Reading]:
        """The examples are read as if they were the whole column."""
        readings = {}
        for name, examples in self.examples.items():
            try:
                readings[name] = self._cells(name, list(examples.values()), file).reading()
            except InputError:
                if name not in levels:  # A model's own levels are matched as they are spelled, whatever they mean.
                    raise
        return readings

    def _cells(self, name: str, examples: list[_Example], file: File) -> Cells:
        words = pa.chunked_array([[example.word for example in examples]], pa.string())
        return Cells(name, words, file, self.marks, lambda at: examples[at].origin.place(examples[at].row))
