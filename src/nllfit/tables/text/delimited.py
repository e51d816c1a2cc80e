"""A text file as blocks of lines, and a block as columns of cells. Its layout is settled on its start alone."""

import codecs
import io
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow import csv

from nllfit.errors import InputError
from nllfit.tables.content import Content
from nllfit.tables.table import Origin
from nllfit.tables.text.layout import Header, find_header
from nllfit.tables.text.margins import Margin
from nllfit.tables.text.notation import MISSING, marks_shown, plain_numbers
from nllfit.tables.text.rows import ANY_GAP, RaggedRows
from nllfit.tables.words import Words, matches, unprotected

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_OTHER_ENCODING = "Save it as CSV in UTF-8, or use --encoding (in Python, nllfit.File(path, encoding='cp1251'))."
_START_BYTES, _LAYOUT_BYTES = 2**24, 2**20
"""So much settles the encoding, and so much the header."""
BLOCK_BYTES = 2**22
"""Arrow is slower on smaller blocks, and no quicker on larger ones."""
_LONGEST_LINE, _LONGEST_QUOTE = 2**26, 2**20
"""A quote that seems open for longer is a stray one, as in 5" wide."""
_SAMPLE_ROWS = 200


class TextBlock(NamedTuple):
    """Whole rows, in UTF-8."""

    text: bytes
    above: int
    """The number of the file's lines before these."""
    notes: list[str]
    """What the user should know of how it was read."""


@dataclass(frozen=True)
class Delimited(Origin):
    content: Content
    encoding: str
    header: Header
    sample: Words
    """The cells of the first rows, one row after another."""
    marks: set[str]
    """The decimal marks that those show."""
    notes: list[str]

    @staticmethod
    def open(content: Content, wanted: Collection[str], encoding: str | None, is_sheet: bool = False) -> "Delimited":
        name, codec, notes = content.name, encoding or _encoding(content), []
        with _decoding(name, codec):
            start = next(_chunks(content, codec, _LAYOUT_BYTES), b"").removeprefix(codecs.BOM_UTF8)
            if b"\0" in start[:1000]:
                raise InputError(f"{name} is not plain text. {_OTHER_ENCODING}")
            if codec != encoding and codec == "cp1252" and re.search("[\x80-\xff]{4}", start.decode()):
                notes.append(f"{name} was read as Windows-1252, but looks like another alphabet. {_OTHER_ENCODING}")
            header = find_header(start, wanted, is_sheet)
            below = b"".join(start.splitlines(keepends=True)[header.lines : header.lines + _SAMPLE_ROWS])
            width = len(header.cells) or 1
            top = Margin(RaggedRows.split(below, header.separator).of_table(width), width)
        if header.names_rows and not start.startswith(b'"'):  # Quotes mark it as R's.
            notes.append(f"The header of {name} is one name short, so each row's first value was taken for its name.")
        if count := top.units():
            notes.append(f"{_shown(name, header.lines, top.rows, 0)} was taken for units, and left out.")
            header = header._replace(lines=header.lines + int(top.rows.lines[count - 1]) + 1)
        sample = top.cells[count * width :]
        marks = {"."} if is_sheet else marks_shown(sample)
        if not marks and header.separator == ";" and width > 1:
            marks = {".", ","}  # Semicolons are the separator of countries that write 1.234 for a thousand and more.
        return Delimited(name, content, codec, header, sample, marks, notes)

    @property
    def titles(self) -> list[str]:
        if not self.header.cells:
            raise InputError(f"{self.name} is empty. It needs a header, and rows below that.")
        return unprotected(pa.array(self.header.cells)).to_pylist()

    def likely_type(self, at: int, is_spelled: bool) -> pa.DataType:
        """What is quickest to parse a column as. Only a fraction shows that numbers are not codes such as 01234."""
        start = self.sample[at :: len(self.header.cells)]
        numbers = None if is_spelled else plain_numbers(start, self.content.file.missing_words)
        if numbers is not None and (np.floor(numbers) < numbers).any():
            return pa.float64()
        is_varied = numbers is not None and len(start.unique()) > len(start) / 2
        return pa.string() if is_varied else pa.dictionary(pa.int32(), pa.string())

    def blocks(self) -> Iterator[TextBlock]:
        """At least one. They hold what lies between the header and the footer."""
        chunks, above = _chunks(self.content, self.encoding, BLOCK_BYTES), self.header.lines
        text = re.sub(rb"\A(?:[^\r\n]*(?:\r\n|\r|\n|\Z)){%d}" % above, b"", next(chunks, b""), count=1)
        block = TextBlock(text, above, self.notes.copy())
        for text in chunks:
            if len(text) < BLOCK_BYTES:  # It is the last, and may hold only a part of the footer.
                block = block._replace(text=block.text + text)
            else:
                yield block
                block = TextBlock(text, block.above + _count(block.text, b"\n"), [])
        yield self._without_footer(block)

    def parse(self, block: TextBlock, places: Collection[int], types: Mapping[int, pa.DataType]) -> pa.Table:
        """The columns at these places, of which there is at least one. They are text unless they fit their `types`."""
        for attempt in (types, {}) if types else ({},):
            with suppress(pa.ArrowInvalid):
                if (table := self._parse_regular(block, places, attempt)) is not None:
                    return table
        rows = self._checked_rows(block)
        return pa.table({str(at): rows.columns(np.array([at])) for at in places})

    def place(self, row: int) -> str:
        left = row
        for block in self.blocks():
            if left < (count := len(self.parse(block, [0], {}))):
                return f"{super().place(row)} (line {block.above + self._checked_rows(block).lines[left] + 1:,})"
            left -= count
        return super().place(row)

    def _parse_regular(
        self, block: TextBlock, places: Collection[int], types: Mapping[int, pa.DataType]
    ) -> pa.Table | None:
        """Quickly, if every row is as wide as the header and holds something."""
        text, separator, is_quoted = block.text, self.header.separator, b'"' in block.text
        if separator == ANY_GAP and b"  " not in text and b"\t" not in text:
            separator = " "
        if len(separator) > 1 or (is_quoted and f'{separator} "'.encode() in text):
            return None
        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=list(map(str, range(len(self.header.cells))))
            ),
            csv.ParseOptions(delimiter=separator),
            csv.ConvertOptions(
                include_columns=list(map(str, places)),
                column_types={str(at): types.get(at, pa.string()) for at in places},
                null_values=[*MISSING, "NA", *self.content.file.missing_words],
            ),
        )
        if is_quoted and len(table) != _count(text, b"\n") + (not text.endswith(b"\n")):
            self._check_quotes(block)
        has_empty_row = (
            len(self.header.cells) > 1 and not any(map(_is_full, table.columns)) and _has_empty_row(text, separator)
        )
        return None if has_empty_row else table

    def _checked_rows(self, block: TextBlock) -> RaggedRows:
        self._check_quotes(block)
        separator, width = self.header.separator, len(self.header.cells)
        rows = self._rows(block.text)
        # Editors strip the tabs at the end of a line, and with them its empty cells.
        is_bad = rows.filled > width if separator == "\t" else rows.widths != width
        if is_bad.any():
            at = int(is_bad.argmax())
            shown = separator if len(separator) == 1 else " "
            raise InputError(
                f"Line {block.above + rows.lines[at] + 1:,} of {self.name} has {rows.widths[at]} value(s), but the "
                f"header has {width}: {shown.join(rows.row(at))[:80]!r}. Correct or remove that line. "
                f"A value that holds {shown!r} needs quotes round it."
            )
        if (rows.widths < len(list(filter(None, self.header.cells)))).any():
            block.notes.append(f"Some lines of {self.name} stop short. Their last values were taken to be missing.")
        return rows

    def _rows(self, text: bytes) -> RaggedRows:
        with _decoding(self.name, self.encoding):
            return RaggedRows.split(text, self.header.separator).of_table(len(self.header.cells))

    def _check_quotes(self, block: TextBlock) -> None:
        """A quote that is never closed would swallow the rows after it."""
        edge = (self.header.separator if len(self.header.separator) == 1 else " \t").encode() + b"\r\n"
        closed, within_line = rb'"(?:[^"]++|"")*+"(?![^ %s])' % edge, rb'"[^"\n]*+"|(?<=[^%s])"' % edge
        # It passes over plain text, quoted cells that end where a cell should, and quotes that swallow no line.
        sound = re.match(rb'(?:[^"]++|(?<![^ %s])%s|%s)*+' % (edge, closed, within_line), block.text)
        if sound and sound.end() < len(block.text):
            line = block.above + block.text.count(b"\n", 0, sound.end()) + 1
            raise InputError(f"Line {line:,} of {self.name} has a quote that is not closed. Correct that line.")

    def _without_footer(self, block: TextBlock) -> TextBlock:
        width = len(self.header.cells)
        size = 2**12 + 10 * _SAMPLE_ROWS * width  # Room for long notes, and for the sample at ten bytes a cell.
        start = block.text.rfind(b"\n", 0, max(len(block.text) - size, 0)) + 1
        if len(rows := self._rows(tail := block.text[start:])) < 2:
            return block
        is_whole = start == 0 and block.above == self.header.lines
        mark = self.content.file.decimal or ("," if "," in self.marks else ".")
        if (first := Margin(rows, width).footer(is_whole, mark)) == len(rows):
            return block
        text = block.text[:start] + b"".join(tail.splitlines(keepends=True)[: rows.lines[first]])
        shown = _shown(self.name, block.above + _count(block.text[:start], b"\n"), rows, first)
        return TextBlock(text, block.above, [*block.notes, f"{shown} begins totals or notes, which were left out."])


def _shown(name: str, above: int, rows: RaggedRows, at: int) -> str:
    return f"Line {above + rows.lines[at] + 1:,} of {name} ({', '.join(filter(None, rows.row(at)))[:60]!r})"


def _chunks(content: Content, encoding: str, size: int) -> Iterator[bytes]:
    """In UTF-8, about `size` bytes at a time, each ending with a line that is not within quotes."""
    with _decoding(content.name, encoding), content.opened() as stream:
        lines, total = io.BufferedReader(pa.transcoding_input_stream(stream, encoding, "utf-8")), 0
        if b"\r" in lines.peek()[:-1] and b"\n" not in lines.peek():  # As Excel for the Mac once ended lines.
            ended = pa.TransformInputStream(pa.PythonFile(lines, "r"), lambda part: bytes(part).replace(b"\r", b"\n"))
            lines = io.BufferedReader(ended)
        while parts := [*filter(None, [lines.read(size), lines.readline(_LONGEST_LINE)])]:
            quotes, more = sum(_count(part, b'"') for part in parts), 0
            while quotes % 2 and more < _LONGEST_QUOTE and (line := lines.readline(_LONGEST_LINE)):
                quotes, more = quotes + line.count(b'"'), more + len(line)
                parts.append(line)
            if len(parts[-1]) == _LONGEST_LINE:
                raise InputError(f"{content.name} has a line of over {_LONGEST_LINE // 2**20} MB, so it is no table.")
            content.check_unpacked(total := total + sum(map(len, parts)))
            yield b"".join(parts)


@contextmanager
def _decoding(name: str, encoding: str) -> Iterator[None]:
    try:
        yield
    except (UnicodeError, pa.ArrowInvalid):
        raise InputError(f"Some of {name} is not {encoding} text. {_OTHER_ENCODING}") from None


def _encoding(content: Content) -> str:
    start = content.start(_START_BYTES)
    if len(start) == _START_BYTES:  # Whole lines, and an even number of bytes, make whole characters.
        start = start[: (max(start.rfind(b"\n"), start.rfind(b"\r")) + 1) // 2 * 2]
    # A sample of one character leaves only legality to decide. By looks, UTF-8's "°" can pass for "Â°".
    found = from_bytes(
        start, steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if found is None:
        raise InputError(f"{content.name} is not a table in UTF-8, UTF-16 or Windows text. {_OTHER_ENCODING}")
    return found.encoding


def _count(text: bytes, character: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character))) if character in text else 0


def _is_full(column: pa.ChunkedArray) -> bool:
    if column.type == pa.float64() or not len(column):
        return not column.null_count
    words = column.combine_chunks().dictionary if pa.types.is_dictionary(column.type) else column
    return pc.min(words).as_py() >= "!"  # Blanks sort before all else.


def _has_empty_row(text: bytes, separator: str) -> bool:
    blank = f'[{separator} \t"\x1a]'
    return bool(matches(pa.array([text]), rf"(?s)(.*[\r\n])?{blank}+([\r\n].*)?")[0])
