"""Reading a table from a file as people save it."""

import csv
import io
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nllfit.errors import InputError, unknown
from nllfit.tables.cells import Cells
from nllfit.tables.columns import Labels, Level, Numbers, from_arrow
from nllfit.tables.delimited import Delimited
from nllfit.tables.header import column_names
from nllfit.tables.notation import marks_shown, matches
from nllfit.tables.options import Content
from nllfit.tables.options import File as File
from nllfit.tables.table import Table

Levels: TypeAlias = Mapping[str, Collection[Level]]

_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class FileTable(Table):
    """A table that can give its columns back as the file had them."""

    def original(self, as_text: bool) -> pa.Table:
        raise NotImplementedError


def read_file(file: File, wanted: Collection[str] = (), levels: Levels | None = None) -> FileTable:
    """`wanted` names the columns to look for, and `levels` those that a fitted model knows each factor to have."""
    content = file.read()
    is_workbook = content[:4] in _WORKBOOK
    if file.sheet is not None and not is_workbook:
        raise InputError(f"{file} is not a workbook, so it has no sheet {file.sheet!r}.")
    if content[:4] == b"PAR1":
        return ParquetTable(file, content[:], wanted)
    text = _sheet_as_text(file, content, wanted) if is_workbook else Delimited.open(str(file), content, wanted)
    return TextTable(file, text, wanted, levels or {}, is_workbook)


def _sheet_as_text(file: File, content: Content, wanted: Collection[str]) -> Delimited:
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
            sheets[name] = Delimited.open(str(file), text.getvalue().encode(), wanted, ",")
    except CalamineError as error:
        raise InputError(f"Cannot read {file} as a workbook: {error}.") from None
    if not sheets:
        raise InputError(f"{file} has no sheet of cells.")
    best, *others = sorted(sheets, key=lambda name: sheets[name].likeness, reverse=True)
    if others and sheets[others[0]].likeness[0] == sheets[best].likeness[0] > 0:
        raise InputError(
            f"The sheets {best!r} and {others[0]!r} of {file} both have the columns. "
            "Choose one with --sheet (in Python, nllfit.File(path, sheet=name))."
        )
    return sheets[best]


class TextTable(FileTable):
    def __init__(self, file: File, text: Delimited, wanted: Collection[str], levels: Levels, is_workbook: bool) -> None:
        self._place, self._text = text.place, text.cells()
        start = [chunk for column in self._text[:200].columns for chunk in column.chunks]
        marks = {"."} if is_workbook else marks_shown(pc.utf8_trim_whitespace(pa.chunked_array(start, pa.string())))
        if not marks and text.separator == ";" and self._text.num_columns > 1:
            marks = {".", ","}  # Semicolons are the separator of countries that write 1.234 for a thousand and more.
        self._all = [
            Cells(name, column, file, marks, text.place, levels.get(name, ()))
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
        return self._place(row)

    def _checked(self, name: str) -> Cells:
        self.column(name)
        return self._cells[name]

    def is_factor(self, name: str) -> bool:
        return self._checked(name).is_factor

    def numbers(self, name: str) -> Numbers:
        return self._checked(name).numbers()

    def labels(self, name: str) -> Labels:
        return self._checked(name).labels

    def original(self, as_text: bool) -> pa.Table:
        kept = [
            (name, cells.text if as_text else _typed(cells))
            for name, cells in zip(self._text.column_names, self._all, strict=True)
            if name or cells.text.null_count < self.n_rows
        ]
        return pa.Table.from_arrays([column for _, column in kept], [name for name, _ in kept])


def _typed(cells: Cells) -> Any:
    """Plain numbers become numbers. All else stays as it was written."""
    text = cells.text if cells.plain is None else pc.if_else(np.isnan(cells.plain), None, cells.text)
    if matches(text.drop_null(), r"[-+]?\d+").all():
        with suppress(pa.ArrowInvalid):
            if (whole := text.cast(pa.int64())).cast(pa.string()).equals(text):
                return whole
        return cells.text
    return cells.text if cells.plain is None else pa.array(cells.plain, from_pandas=True)


class ParquetTable(FileTable):
    def __init__(self, file: File, content: bytes, wanted: Collection[str]) -> None:
        from pyarrow.parquet import ParquetFile

        with _reading_parquet(file):
            parquet = self._parquet = ParquetFile(pa.BufferReader(content))
            # pandas saves an unnamed index as a column.
            own = [name for name in parquet.schema_arrow.names if not name.startswith("__index_level_")]

        def fetch(position: int) -> Any:
            with _reading_parquet(file):
                return from_arrow(parquet.read([own[position]]).column(0))

        super().__init__(column_names(own, wanted, file), fetch, parquet.metadata.num_rows, file=str(file))

    def original(self, as_text: bool) -> pa.Table:
        with _reading_parquet(self.file):
            return self._parquet.read().replace_schema_metadata()


@contextmanager
def _reading_parquet(file: object) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {file} as Parquet: {error}") from None
