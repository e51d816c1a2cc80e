"""A workbook's sheet, read as the CSV that it would be saved as, so that both follow the same rules."""

import csv
import io
from collections.abc import Collection
from typing import Any

from nllfit.errors import InputError, unknown
from nllfit.tables.options import File
from nllfit.tables.text.delimited import Delimited


def sheet_as_text(file: File, wanted: Collection[str]) -> Delimited:
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum

    def spell(cell: Any) -> Any:
        if isinstance(cell, CellError):
            return cell.value
        return repr(cell).removesuffix(".0").replace(".", file.decimal or ".") if isinstance(cell, float) else cell

    sheets = {}
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if file.sheet is not None and file.sheet not in names:
            raise unknown("sheet", file.sheet, names)
        for name in names if file.sheet is None else [file.sheet]:
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(False, preserve_errors=True)
            csv.writer(text := io.StringIO()).writerows(map(spell, row) for row in rows)
            sheets[name] = Delimited.open(file, wanted, text.getvalue().encode())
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
