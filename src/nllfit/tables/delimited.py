"""Splitting the text of a file into a header and columns of cells."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nllfit.errors import InputError
from nllfit.tables.header import fold, likeness

# With one column any separator fits. The first wins, and it leaves a decimal comma whole.
SEPARATORS = ";,\t|"
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_START_CHARACTERS, _START_ROWS = 2**20, 60


class Row(NamedTuple):
    cells: list[str]
    line: int
    end: int
    """The offset in the text of the character after it."""


@dataclass(frozen=True)
class Layout:
    separator: str
    header: Row
    likeness: tuple[int, int, int]

    def rows(self, text: str) -> Iterator[Row]:
        """The rows that `read_cells` keeps. This is slow, and serves to say where a fault lies."""
        for row in _rows(text, self.separator, self.header.end):
            if any(map(str.strip, row.cells)) or len(row.cells) == len(self.header.cells) == 1:
                yield row


def _rows(text: str, separator: str, start: int = 0, strict: bool = False) -> Iterator[Row]:
    def lines() -> Iterator[str]:
        nonlocal end
        for match in _LINE.finditer(text, start):
            end = match.end()
            yield match[0]

    end, above = start, len(_LINE.findall(text, 0, start))
    reader, line = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=strict), above + 1
    try:
        for cells in reader:
            yield Row(cells, line, end)
            line = above + reader.line_num + 1
    except csv.Error:
        if strict:
            raise csv.Error(line) from None


def find_layout(text: str, wanted: Collection[str], separators: str = SEPARATORS) -> Layout:
    """The header is the row, and the separator the one, under which the wanted names appear."""
    start, folded = text[:_START_CHARACTERS], set(map(fold, wanted))
    candidates = (
        Layout(separator, row, likeness(row.cells, folded))
        for separator in separators
        for row in islice(_rows(start, separator), _START_ROWS)
        if not (row.cells and row.cells[0].startswith("sep="))
    )
    return max(candidates, key=lambda layout: layout.likeness, default=Layout(",", Row([], 1, 0), (0, 0, 0)))


def read_cells(text: str, layout: Layout, file: object) -> pa.Table:
    """The rows below the header, as text under the header's own words. Empty cells are null, and empty rows go."""
    separator, header, quoted = layout.separator, layout.header.cells, '"' in text
    # Some programs end the rows with a separator but not the header, or the other way round.
    first = next(layout.rows(text[: layout.header.end + _START_CHARACTERS]), layout.header).cells
    if not any(map(str.strip, [*first[len(header) :], *header[len(first) :]])):
        header = [*header, *[""] * len(first)][: len(first)]
    body = text
    if quoted and f'{separator} "' in text:  # Arrow takes a quote after a space for part of the value.
        fields = re.compile(rf'(?:^|(?<={re.escape(separator)})) *("[^"]*(?:""[^"]*)*")', re.MULTILINE)
        body = text[: layout.header.end] + fields.sub(r"\1", text[layout.header.end :])
    content = pa.py_buffer(body.encode())[len(text[: layout.header.end].encode()) :]
    keys = [str(position) for position in range(len(header))]
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(content or b"\n"),
            pyarrow.csv.ReadOptions(column_names=keys, block_size=max(2**22, 2**12 * len(keys))),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=quoted,
                invalid_row_handler=lambda row: "error" if row.text.strip(f'{separator} \t"\x1a') else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(keys, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        _check_rows(text, layout, len(header), file)
        raise InputError(f"Cannot read {file}: {str(error)[:200]!r}.") from None
    if quoted and any(pc.any(pc.match_substring(column, "\n")).as_py() for column in cells.columns):
        _check_rows(text, layout, len(header), file)  # A quote that is never closed swallows the rows after it.
    return _without_empty_rows(cells).rename_columns(header)


def _check_rows(text: str, layout: Layout, width: int, file: object) -> None:
    try:
        for row in _rows(text, layout.separator, layout.header.end, strict=True):
            if len(row.cells) != width and any(map(str.strip, row.cells)):
                raise InputError(
                    f"Line {row.line:,} of {file} has {len(row.cells)} value(s), but the header has {width}: "
                    f"{layout.separator.join(row.cells)[:80]!r}. "
                    f"Correct or remove that line. A value that holds {layout.separator!r} needs quotes round it."
                )
    except csv.Error as error:
        raise InputError(f"Line {error} of {file} has a quote that is not closed. Close it or remove it.") from None


def _without_empty_rows(cells: pa.Table) -> pa.Table:
    """A lone column's empty value is kept, since a program had to write "" to say so."""
    filled = pa.scalar(cells.num_columns == 1)
    for column in cells.columns:
        filled = pc.or_(filled, pc.invert(pc.utf8_is_space(column).fill_null(True)))
        if pc.all(filled).as_py():
            return cells
    return cells.filter(filled)
