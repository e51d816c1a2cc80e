"""Finding a text file's header, and with it the separator, by the names that it should have."""

import re
from bisect import bisect_right
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import NamedTuple

from nllfit.tables.header import fold
from nllfit.tables.text.rows import ANY_GAP, WIDE_GAP, RaggedRows, Row

_SEPARATORS = {";": b"", ",": b",", "\t": b"\t", "|": rb"\|", WIDE_GAP: rb"  |\t", ANY_GAP: b" "}
"""Each is tried if its sign is there. With one column any fits, and the first leaves a decimal comma whole."""
_MARKS = (";", ",", "|")
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+")
_WORD = re.compile(r"\W*[^\W\d]")
_FEW_LINES, _MOST_LINES = 60, 2000
"""Most headers are among the first few lines, which are much quicker to search."""
_ROWS_COMPARED = 20


class Header(NamedTuple):
    separator: str = ";"
    cells: Sequence[str] = ()
    lines: int = 0
    """How many lie above the first row of values."""
    found: int = 0
    """How many of the wanted names it has."""
    fit: float = 0
    """The share of the next rows that are as wide."""
    words: int = 0
    names_rows: bool = False

    @property
    def fits(self) -> bool:
        return self.fit >= 0.5

    @property
    def likeness(self) -> tuple[int, ...]:
        return self.found, self.fits, self.words, len(self.cells)


def find_header(start: bytes, wanted: Collection[str], is_sheet: bool) -> Header:
    def across_separators(header: Header) -> tuple[float, ...]:
        # Blanks are within values too, so they separate only where that makes the rows fit better.
        fit = header.fits if header.separator in _MARKS else header.fit
        rank = fit if header.found else -header.lines
        return header.found, header.fits, rank, len(header.separator) == 1, header.words, len(header.cells)

    lines, folded = start.splitlines(keepends=True), set(map(fold, wanted))
    for count in (_FEW_LINES, _MOST_LINES):
        text = b"".join(lines[:count])
        tried = [","] if is_sheet else [separator for separator, sign in _SEPARATORS.items() if re.search(sign, text)]
        headers = [_best_row(text, separator, folded) for separator in tried]
        best = max((header for header in headers if header.cells), key=across_separators, default=Header())
        is_clear = best.fits and best.lines + _ROWS_COMPARED <= count
        if (is_clear and (best.found or not wanted)) or len(lines) <= count:
            break
    return best


def _best_row(text: bytes, separator: str, folded: set[str]) -> Header:
    rows = [
        row for row in RaggedRows.split(text, separator).listed() if row.filled and not row.cells[0].startswith("sep=")
    ]
    values = [row for row in rows if not re.match(r"#($|\s)", row.cells[0])]
    may_name_rows, headers = separator not in _MARKS or text.startswith(b'"'), []
    named = [(_uncommented(row.cells, separator, folded), row.line) for row in rows]
    counts = [len(folded.intersection(map(fold, cells))) for cells, _ in named]
    is_any_found = any(counts)
    for (cells, line), found in zip(named, counts, strict=True):
        if found or not is_any_found:
            below = values[bisect_right(values, line, key=attrgetter("line")) :][:_ROWS_COMPARED]
            titles, fit, names_rows = _fitted(cells, below, may_name_rows)
            words, lines = sum(bool(_WORD.match(cell)) for cell in cells), line + 1 + "".join(cells).count("\n")
            headers.append(Header(separator, titles, lines, found, fit, words, names_rows))
    possible = (header for header in headers if header.fits or len(separator) == 1)
    return max(possible, key=attrgetter("likeness"), default=Header())


def _uncommented(cells: list[str], separator: str, folded: set[str]) -> list[str]:
    """NumPy's savetxt writes a header as a comment."""
    if cells[0] == "#":
        return cells if len(separator) == 1 else cells[1:]
    is_marked = cells[0].startswith("#") and fold(cells[0][1:]) in folded and fold(cells[0]) not in folded
    return [cells[0][1:], *cells[1:]] if is_marked else cells


def _fitted(cells: list[str], below: list[Row], may_name_rows: bool) -> tuple[list[str], float, bool]:
    """A title for each column below, the share of the rows that have so many, and whether the first names them."""
    if len(cells) < 2 or not below:
        return cells, 0, False
    firsts = {row.cells[0] for row in below if row.filled == len(cells) + 1 and not _FRACTION.fullmatch(row.cells[0])}
    if may_name_rows and len(firsts) == len(below):  # R gives its row names no title.
        return ["", *cells], 1, True
    # Some programs put separators at the end of the header alone, or of the rows alone.
    widths = [
        len(row.cells) for row in below if row.filled <= len(cells) and not "".join(cells[len(row.cells) :]).strip()
    ]
    titles = [*cells, *[""] * widths[0]][: widths[0]] if widths else cells
    return titles, len(widths) / len(below), False
