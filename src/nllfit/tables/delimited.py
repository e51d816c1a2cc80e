"""Splitting a text file into a header and columns of cells. Its layout is settled on its start alone."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from charset_normalizer import from_bytes

from nllfit.errors import InputError
from nllfit.tables.header import fits, fold, likeness
from nllfit.tables.options import Content

# With one column any separator fits. The first wins, and it leaves a decimal comma whole.
_SEPARATORS = ";,\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_START_BYTES, _START_ROWS = 2**24, 60
_BLOCK_BYTES = 2**22


class Row(NamedTuple):
    cells: list[str]
    first_line: int
    last_line: int


@dataclass(frozen=True)
class Delimited:
    name: str
    content: Content
    encoding: str
    separator: str
    header: Row
    likeness: tuple[int, ...]

    @staticmethod
    def open(name: str, content: Content, wanted: Collection[str], separators: str = _SEPARATORS) -> "Delimited":
        """The header is the row, and the separator the one, under which the wanted names appear."""
        end = next((at for at in range(_START_BYTES, len(content), 2) if content[at - 1] < 128), None)
        # A sample of one character leaves only legality to decide. By looks, UTF-8's "°" can pass for "Â°".
        start = from_bytes(
            content[:end], steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
        ).best()
        if start is None:
            raise InputError(f"{name} is not a table in UTF-8, UTF-16 or Windows text. Save it as CSV in UTF-8.")
        lines, folded = list(islice(io.StringIO(str(start)[: 2**21], newline=""), 200)), set(map(fold, wanted))
        candidates = []
        for separator in separators:
            rows = [row for row in islice(_rows(lines, separator), _START_ROWS) if any(map(str.strip, row.cells))]
            candidates += [
                Delimited(name, content, start.encoding, separator, row, likeness(row.cells, below.cells, folded))
                for row, below in pairwise(rows + rows[-1:])
                if not row.cells[0].startswith("sep=")
            ]
        empty = Delimited(name, content, start.encoding, ",", Row([], 0, 0), (0,))
        return max(candidates, key=lambda candidate: candidate.likeness, default=empty)

    def rows(self, strict: bool = False) -> Iterator[Row]:
        """The rows that `cells` keeps. This is slow, but it knows their lines."""
        lines = io.TextIOWrapper(pa.BufferReader(self.content), self.encoding, errors="replace", newline="")
        above = self.header.last_line
        for row in _rows(islice(lines, above, None), self.separator, above, strict):
            if any(map(str.strip, row.cells)) or len(row.cells) == len(self.header.cells) == 1:
                yield row

    def place(self, row: int) -> str:
        found = next(islice(self.rows(), row, None), None)
        return f"data row {row + 1:,} of {self.name}" + (f" (line {found.first_line:,})" if found else "")

    def cells(self) -> pa.Table:
        """The rows below the header, as text under the header's own words. Empty cells are null, and empty rows go."""
        header, first = self.header.cells, next(self.rows(), None)
        if not header:
            raise InputError(f"{self.name} is empty. It needs a header, and rows below that.")
        if "\0" in "".join(header):
            raise InputError(f"{self.name} is not plain text. Save it as CSV in UTF-8.")
        if first is None:
            self._check_rows(len(header))
            return pa.Table.from_arrays([pa.array([], pa.string())] * len(header), header)
        if fits(header, first.cells):
            header = [*header, *[""] * len(first.cells)][: len(first.cells)]
        is_quoted = self.content.find(b'"') >= 0
        try:
            cells = self._parse(len(header), is_quoted)
        except (pa.ArrowInvalid, UnicodeError) as error:
            self._check_rows(len(header))
            raise InputError(f"Cannot read {self.name}: {str(error)[:200]!r}. Save it as CSV in UTF-8.") from None
        if is_quoted and any(_has_line_break(chunk) for column in cells.columns for chunk in column.chunks):
            self._check_rows(len(header))  # A quote that is never closed swallows the rows after it.
        return _without_empty_rows(cells).rename_columns(header)

    def _parse(self, width: int, is_quoted: bool) -> pa.Table:
        content, encoding, separator = self.content, self.encoding, self.separator
        # Arrow takes a quote that follows a space for part of the value.
        if is_quoted and f'{separator} "' in str(content[:_START_BYTES], encoding, "replace"):
            field = re.compile(rf'(?:^|(?<={re.escape(separator)})) *("[^"]*(?:""[^"]*)*")', re.MULTILINE)
            content, encoding = field.sub(r"\1", str(content, encoding)).encode(), "utf8"
        keys = [str(position) for position in range(width)]
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=len(content) > _BLOCK_BYTES,
                block_size=max(_BLOCK_BYTES, 2**12 * width),
                skip_rows=self.header.last_line,
                column_names=keys,
                encoding=encoding,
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
