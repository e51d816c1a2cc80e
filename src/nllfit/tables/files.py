"""Reading a table from a file as people save it."""

import csv
import io
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes

from nllfit.errors import InputError, unknown
from nllfit.tables.cells import Cells
from nllfit.tables.columns import Labels, Level, Numbers, from_arrow
from nllfit.tables.delimited import Layout, find_layout, read_cells
from nllfit.tables.header import column_names
from nllfit.tables.notation import marks_shown, matches
from nllfit.tables.options import File as File
from nllfit.tables.table import Table

Levels: TypeAlias = Mapping[str, Collection[Level]]

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class FileTable(Table):
    """A table that can give its columns back as the file had them."""

    def original(self, as_text: bool) -> pa.Table:
        raise NotImplementedError


def read_file(file: File, wanted: Collection[str] = (), levels: Levels | None = None) -> FileTable:
    """`wanted` names the columns to look for, and `levels` those that a fitted model knows each factor to have."""
    content = file.read()
    if file.sheet is not None and not content.startswith(_WORKBOOK):
        raise InputError(f"{file} is not a workbook, so it has no sheet {file.sheet!r}.")
    if content.startswith(b"PAR1"):
        return ParquetTable(file, content, wanted)
    text, layout = _as_text(file, content, wanted)
    marks = {"."} if content.startswith(_WORKBOOK) else None
    del content
    return TextTable(file, text, layout, wanted, levels or {}, marks)


def _as_text(file: File, content: bytes, wanted: Collection[str]) -> tuple[str, Layout]:
    if content.startswith(_WORKBOOK):
        text, layout = _sheet_as_text(file, content, wanted)
    else:
        # A sample of one character leaves only legality to decide. By looks, UTF-8's "°" can pass for "Â°".
        decoded = from_bytes(
            content, steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
        ).best()
        if decoded is None:
            raise InputError(f"{file} is not a table in UTF-8, UTF-16 or Windows text. Save it as CSV in UTF-8.")
        layout = find_layout(text := str(decoded), wanted)
    if not any(map(str.strip, layout.header.cells)):
        raise InputError(f"{file} is empty. It needs a header, and rows below that.")
    return text, layout


def _sheet_as_text(file: File, content: bytes, wanted: Collection[str]) -> tuple[str, Layout]:
    """A sheet is read as the CSV that it would be saved as, so that both follow the same rules."""
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum

    def spell(cell: Any) -> Any:
        if isinstance(cell, CellError):
            return cell.value
        return repr(cell).removesuffix(".0").replace(".", file.decimal or ".") if isinstance(cell, float) else cell

    sheets = {}
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if file.sheet is not None and file.sheet not in names:
            raise unknown("sheet", file.sheet, names)
        for name in names if file.sheet is None else [file.sheet]:
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(False, preserve_errors=True)
            csv.writer(text := io.StringIO()).writerows(map(spell, row) for row in rows)
            sheets[name] = text.getvalue(), find_layout(text.getvalue(), wanted, ",")
    except CalamineError as error:
        raise InputError(f"Cannot read {file} as a workbook: {error}.") from None
    if not sheets:
        raise InputError(f"{file} has no sheet of cells.")
    matched = {name: (layout.likeness[0], bool(text)) for name, (text, layout) in sheets.items()}
    best, *others = (name for name in sheets if matched[name] == max(matched.values()))
    if others and matched[best][0]:
        raise InputError(
            f"The sheets {best!r} and {others[0]!r} of {file} both have the columns. "
            "Choose one with --sheet (in Python, nllfit.File(path, sheet=name))."
        )
    return sheets[best]


class TextTable(FileTable):
    def __init__(
        self, file: File, text: str, layout: Layout, wanted: Collection[str], levels: Levels, marks: set[str] | None
    ) -> None:
        self._file, self._wanted = file, wanted
        self._text = read_cells(text, layout, file)
        if marks is None:
            start = pa.chunked_array(
                [chunk for column in self._text[:200].columns for chunk in column.chunks], pa.string()
            )
            # Semicolons are the separator of countries that write 1.234 for a thousand and more.
            hint = {".", ","} if layout.separator == ";" and self._text.num_columns > 1 else set()
            marks = marks_shown(pc.utf8_trim_whitespace(start)) or hint
        self._all = [
            Cells(name, column, file, marks, self.place, levels.get(name, ()))
            for name, column in zip(
                column_names(self._text.column_names, wanted, file), self._text.columns, strict=True
            )
        ]
        named = [cells for cells in self._all if cells.name]  # A column with no name numbers the rows.
        self._cells = {cells.name: cells for cells in named}
        super().__init__(
            [cells.name for cells in named], lambda at: named[at].column(), self._text.num_rows, file=str(file)
        )

    def place(self, row: int) -> str:
        text, layout = _as_text(self._file, self._file.read(), self._wanted)
        found = next(islice(layout.rows(text), row, None), None)
        return super().place(row) + (f" (line {found.line:,})" if found else "")

    def _checked(self, name: str) -> Cells:
        self.column(name)
        return self._cells[name]

    def is_factor(self, name: str) -> bool:
        return self._checked(name).is_factor

    def numbers(self, name: str) -> Numbers:
        return self._checked(name).numbers()

    def labels(self, name: str) -> Labels:
        if name not in self._labels:
            self._labels[name] = self._checked(name).labels()
        return self._labels[name]

    def original(self, as_text: bool) -> pa.Table:
        kept = [
            (name, cells.text if as_text else _typed(cells))
            for name, cells in zip(self._text.column_names, self._all, strict=True)
            if name or cells.text.null_count < self.n_rows
        ]
        return pa.Table.from_arrays([column for _, column in kept], [name for name, _ in kept])


def _typed(cells: Cells) -> Any:
    """Plain numbers become numbers. All else stays as it was written."""
    if matches(cells.text.drop_null(), r"[-+]?\d+").all():
        with suppress(pa.ArrowInvalid):
            if (whole := cells.text.cast(pa.int64())).cast(pa.string()).equals(cells.text):
                return whole
        return cells.text
    return cells.text if cells.plain is None else pa.array(cells.plain, from_pandas=True)


class ParquetTable(FileTable):
    def __init__(self, file: File, content: bytes, wanted: Collection[str]) -> None:
        from pyarrow.parquet import ParquetFile

        with _reading_parquet(file):
            self._parquet = ParquetFile(pa.BufferReader(content))
            # pandas saves an unnamed index as a column.
            self._own = [name for name in self._parquet.schema_arrow.names if not name.startswith("__index_level_")]
        super().__init__(
            column_names(self._own, wanted, file), self._read, self._parquet.metadata.num_rows, file=str(file)
        )

    def _read(self, position: int) -> Any:
        with _reading_parquet(self.file):
            return from_arrow(self._parquet.read([self._own[position]]).column(0))

    def original(self, as_text: bool) -> pa.Table:
        with _reading_parquet(self.file):
            return self._parquet.read(self._own)


@contextmanager
def _reading_parquet(file: object) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {file} as Parquet: {error}") from None
