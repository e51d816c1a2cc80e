"""How each column of a streamed text file is written. One pass settles that, so that all its blocks read alike."""

from typing import NamedTuple

import pyarrow as pa

from nllfit.errors import InputError
from nllfit.tables.base import Levels
from nllfit.tables.table import Origin
from nllfit.tables.text.cells import Cells, Reading
from nllfit.tables.text.delimited import Delimited
from nllfit.tables.text.pieces import Piece

_MOST_FROM_BLOCK, _MOST_IN_ALL = 2000, 50_000
"""Words of one column, beside the first of each form."""


class _Example(NamedTuple):
    word: str
    origin: Origin
    row: int


class Survey(NamedTuple):
    examples: dict[str, dict[int | str, _Example]]
    """For each column that some block holds as words, filed as in `Cells.examples`."""
    as_numbers: set[str]
    """The columns that some block holds as plain numbers."""
    notes: list[str]

    @staticmethod
    def of(piece: Piece) -> "Survey":
        def examples(name: str) -> dict[int | str, _Example]:
            found = piece.read(name, {}, {}).examples(_MOST_FROM_BLOCK).items()
            return {key: _Example(word, piece.origin, piece.first_row + row) for key, (word, row) in found}

        words = {name: examples(name) for name in piece.as_words}
        return Survey(words, piece.columns.keys() - words.keys(), piece.notes.copy())

    def merged(self, later: "Survey") -> "Survey":
        for name, more in later.examples.items():
            examples = self.examples.setdefault(name, {})
            for key, example in more.items():
                if isinstance(key, int) or len(examples) < _MOST_IN_ALL:
                    examples.setdefault(key, example)
        return Survey(self.examples, self.as_numbers | later.as_numbers, self.notes + later.notes)

    def readings(self, first: Delimited, levels: Levels) -> dict[str, Reading]:
        """The examples are read as if they were the whole column."""
        readings = {}
        for name, examples in self.examples.items():
            try:
                readings[name] = _cells(name, list(examples.values()), first).reading()
            except InputError:
                if name not in levels:  # A model's own levels are matched as they are spelled, whatever they mean.
                    raise
        return readings


def _cells(name: str, examples: list[_Example], first: Delimited) -> Cells:
    words = pa.chunked_array([[example.word for example in examples]], pa.string()).dictionary_encode()
    return Cells(name, words, first.content.file, first.marks, lambda at: examples[at].origin.place(examples[at].row))
