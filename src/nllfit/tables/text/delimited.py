"""Splitting a text file into a header and columns of cells. Its layout is settled on its start alone."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from charset_normalizer import from_bytes

from nllfit.errors import InputError
from nllfit.tables.header import fits, fold, likeness
from nllfit.tables.options import File
from nllfit.tables.table import Origin

# With one column any separator fits. The first wins, and it leaves a decimal comma whole.
_SEPARATORS = ";,\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_START_BYTES, _START_ROWS = 2**24, 60
_BLOCK_BYTES, STREAMED_BYTES = 2**22, 2**23
_MOST_COUNTED = 3_000_000
"""Finding the line of a later row would keep the user waiting."""


class Row(NamedTuple):
    cells: list[str]
    first_line: int
    last_line: int


@dataclass(frozen=True)
class Delimited(Origin):
    file: File
    sheet: bytes | None
    """A sheet of the workbook that the file is, as text."""
    encoding: str
    separator: str
    header: Row
    likeness: tuple[int, ...]
    has_spaced_quotes: bool
    """Arrow would take a quote that follows a space for part of the value."""

    @staticmethod
    def open(file: File, wanted: Collection[str], sheet: bytes | None = None) -> "Delimited":
        """The header is the row, and the separator the one, under which the wanted names appear."""
        content = file.start(_START_BYTES + 2**16) if sheet is None else sheet
        end = next((at for at in range(_START_BYTES, len(content), 2) if content[at - 1] < 128), None)
        # A sample of one character leaves only legality to decide. By looks, UTF-8's "°" can pass for "Â°".
        start = from_bytes(
            content[:end], steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
        ).best()
        if start is None:
            raise InputError(f"{file} is not a table in UTF-8, UTF-16 or Windows text. Save it as CSV in UTF-8.")
        lines, folded = list(islice(io.StringIO(str(start)[: 2**21], newline=""), 200)), set(map(fold, wanted))
        candidates = []
        for separator in _SEPARATORS if sheet is None else ",":
            rows = [row for row in islice(_rows(lines, separator), _START_ROWS) if any(map(str.strip, row.cells))]
            candidates += [
                (separator, row, likeness(row.cells, below.cells, folded))
                for row, below in pairwise(rows + rows[-1:])
                if not row.cells[0].startswith("sep=")
            ]
        best = max(candidates, key=lambda candidate: candidate[2], default=(",", Row([], 0, 0), (0,)))
        return Delimited(str(file), file, sheet, start.encoding, *best, f'{best[0]} "' in str(start))

    def rows(self, strict: bool = False) -> Iterator[Row]:
        """The rows that `cells` keeps. This is slow, but it knows their lines."""
        with self._opened() as stream:
            lines, above = io.TextIOWrapper(stream, self.encoding, errors="replace", newline=""), self.header.last_line
            for row in _rows(islice(lines, above, None), self.separator, above, strict):
                if any(map(str.strip, row.cells)) or len(row.cells) == len(self.header.cells) == 1:
                    yield row

    def place(self, row: int) -> str:
        found = next(islice(self.rows(), row, None), None) if row < _MOST_COUNTED else None
        return super().place(row) + (f" (line {found.first_line:,})" if found else "")

    @cached_property
    def titles(self) -> list[str]:
        """The header's own words, one for each column."""
        header = self.header.cells
        if not header:
            raise InputError(f"{self.name} is empty. It needs a header, and rows below that.")
        if "\0" in "".join(header):
            raise InputError(f"{self.name} is not plain text. Save it as CSV in UTF-8.")
        if (first := self._first_row) and fits(header, first.cells):
            return [*header, *[""] * len(first.cells)][: len(first.cells)]
        return header

    def cells(self, at_once: bool) -> Iterator[pa.Table]:
        """The rows below the header as text, in one table or several. Empty cells are null, and empty rows go."""
        is_checked = self._first_row is None or self.has_spaced_quotes
        if is_checked:
            self._check_rows(len(self.titles))
        try:
            for cells, is_quoted in self._parse_slowly() if is_checked else self._parse(at_once):
                # A quote that is never closed swallows the rows after it.
                if is_quoted and not is_checked and any(_has_line_break(part) for c in cells for part in c.chunks):
                    self._check_rows(len(self.titles))
                    is_checked = True
                yield _without_empty_rows(cells)
        except (pa.ArrowInvalid, UnicodeError) as error:
            self._check_rows(len(self.titles))
            raise InputError(f"Cannot read {self.name}: {str(error)[:200]!r}. Save it as CSV in UTF-8.") from None

    @cached_property
    def _first_row(self) -> Row | None:
        return next(self.rows(), None)

    def _opened(self) -> AbstractContextManager[pa.NativeFile]:
        return self.file.opened() if self.sheet is None else pa.BufferReader(self.sheet)

    def _parse(self, at_once: bool) -> Iterator[tuple[pa.Table, bool]]:
        """Tables, each with whether it may hold quotes."""
        if at_once:
            content = self.file.read() if self.sheet is None else self.sheet
            options = self._options(is_quoted := content.find(b'"') >= 0, len(content) > _BLOCK_BYTES, _BLOCK_BYTES)
            yield pyarrow.csv.read_csv(pa.BufferReader(content), *options), is_quoted
            return
        with self._opened() as stream:
            for batch in pyarrow.csv.open_csv(stream, *self._options(True, False, STREAMED_BYTES)):
                yield pa.Table.from_batches([batch]), True

    def _parse_slowly(self) -> Iterator[tuple[pa.Table, bool]]:
        rows, keys, size = self.rows(), list(map(str, range(len(self.titles)))), 2**16
        while size == 2**16:
            size = len(some := [row.cells for row in islice(rows, size)])
            columns = [pa.array([cells[at] or None for cells in some], pa.string()) for at in range(len(keys))]
            yield pa.Table.from_arrays(columns, keys), True

    def _options(self, is_quoted: bool, use_threads: bool, block_bytes: int) -> tuple[Any, Any, Any]:
        keys, separator = [str(position) for position in range(len(self.titles))], self.separator
        return (
            pyarrow.csv.ReadOptions(
                use_threads=use_threads,
                block_size=max(block_bytes, 2**12 * len(keys)),
                skip_rows=self.header.last_line,
                column_names=keys,
                encoding=self.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=is_quoted,
                invalid_row_handler=lambda row: "error" if row.text.strip(f'{separator} \t"\x1a') else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )

    def _check_rows(self, width: int) -> None:
        try:
            for row in self.rows(strict=True):
                if len(row.cells) != width:
                    raise InputError(
                        f"Line {row.first_line:,} of {self.name} has {len(row.cells)} value(s), but the header has "
                        f"{width}: {self.separator.join(row.cells)[:80]!r}. Correct or remove that line. "
                        f"A value that holds {self.separator!r} needs quotes round it."
                    )
        except csv.Error as line:
            raise InputError(
                f"Line {line} of {self.name} has a quote that is not closed, or a huge value. Correct that line."
            ) from None


def _rows(lines: Iterable[str], separator: str, above: int = 0, strict: bool = False) -> Iterator[Row]:
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), above
    try:
        for cells in reader:
            yield Row(cells, line + 1, line := above + reader.line_num)
    except csv.Error:
        if strict:
            raise csv.Error(f"{line + 1:,}") from None


def _has_line_break(text: pa.Array) -> bool:
    return b"\n" in bytes(text.buffers()[2] or b"")


def _without_empty_rows(cells: pa.Table) -> pa.Table:
    """A lone column's empty value is kept, since a program had to write "" to say so."""
    filled = pa.scalar(cells.num_columns == 1)
    for column in cells.columns:
        filled = pc.or_(filled, pc.invert(pc.ascii_is_space(column).fill_null(True)))
        if pc.all(filled).as_py():
            return cells
    return cells.filter(filled)
