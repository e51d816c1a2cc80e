"""A workbook's sheet, read as the CSV that it would be saved as, so that both follow the same rules."""

import csv
import datetime
import io
import re
import zipfile
import zlib
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from nllfit.errors import InputError, unknown
from nllfit.tables.content import Content
from nllfit.tables.text.delimited import Delimited
from nllfit.tables.text.notation import marks_shown

_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, EOFError, KeyError, RuntimeError)
_ALWAYS_READ, _MOST_EMPTY = 1_000_000, 100
"""A sheet is read as a rectangle. Past this many cells, it may have only so many empty ones for each that is filled."""


def sheet_as_text(content: Content, wanted: Collection[str]) -> Delimited:
    file, packed, sheets = content.file, content.read(), {}
    try:
        sparse = _sparse_sheets(content, packed) if packed.startswith(b"PK") else {}
        book = CalamineWorkbook.from_filelike(io.BytesIO(packed))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if file.sheet is not None and file.sheet not in names:
            raise unknown("sheet", file.sheet, names)
        names = names if file.sheet is None else [file.sheet]
        for name in (name for name in names if name not in sparse):
            has_merges = b"opendocument" not in packed[:100]
            text = _as_csv(book.get_sheet_by_name(name, load_merged_cells=has_merges), has_merges, file.decimal)
            sheets[name] = Delimited.open(content.converted(text), wanted, "utf-8", is_sheet=True)
    except _DAMAGE as error:
        raise InputError(f"Cannot read {file} as a workbook: {error}.") from None
    ranked = sorted(sheets, key=lambda name: sheets[name].header.likeness, reverse=True)
    found = [sheets[name].header.found for name in ranked]
    for name in (name for name in names if name in sparse and not any(found)):
        raise InputError(
            f"The sheet {name!r} of {file} is nearly empty, but reaches {sparse[name]}. Clear stray cells."
        )
    if not sheets:
        raise InputError(f"{file} has no sheet of cells.")
    if len(found) > 1 and found[0] == found[1] > 0:
        raise InputError(
            f"The sheets {ranked[0]!r} and {ranked[1]!r} of {file} both have the columns. "
            "Choose one with --sheet (in Python, nllfit.File(path, sheet=name))."
        )
    return sheets[ranked[0]]


def _as_csv(sheet: CalamineSheet, has_merges: bool, decimal: str | None) -> bytes:
    rows: list[list[Any]] = sheet.to_python(False, preserve_errors=True)
    # Cells merged down a column share their value. Those merged along a row are titles.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        for row in rows[top + 1 : bottom + 1] if left < len(rows[0] if rows else ()) else ():
            row[left] = rows[top][left]
    columns = (_spelled(column, decimal) for column in zip(*rows, strict=True))
    csv.writer(text := io.StringIO()).writerows(zip(*columns, strict=True))
    return text.getvalue().encode()


def _spelled(column: Sequence[Any], decimal: str | None) -> list[Any]:
    """Numbers take the decimal mark of the text among them, so that they are read back as they were."""
    words = [cell.strip() for cell in column if isinstance(cell, str) and "," in cell]
    mark = decimal or ("," if words and "," in marks_shown(pa.array(words)) else ".")

    def spell(cell: Any) -> Any:
        cell = cell / datetime.timedelta(days=1) if isinstance(cell, datetime.timedelta) else cell
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", mark)
        return cell.value if isinstance(cell, CellError) else cell

    return list(map(spell, column))


def _sparse_sheets(content: Content, packed: bytes) -> dict[str, str]:
    """The sheets of an xlsx file that a stray cell would make huge, each with its far corner."""
    archive, sparse = zipfile.ZipFile(io.BytesIO(packed)), {}
    content.check_unpacked(sum(part.file_size for part in archive.infolist()))
    if "xl/workbook.xml" not in archive.namelist():
        return {}
    links = {
        link.get("Id"): link.get("Target", "") for link in ElementTree.XML(archive.read("xl/_rels/workbook.xml.rels"))
    }
    for sheet in ElementTree.XML(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        part = next(links[value] for key, value in sheet.items() if key.endswith("}id"))
        text = archive.read(str(PurePosixPath("/xl", part))[1:])
        if cells := re.findall(rb'\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)', text):
            letters, height = max({cell[0] for cell in cells}, key=lambda name: (len(name), name)), int(cells[-1][1])
            width = sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1]))
            if width * height > max(_ALWAYS_READ, _MOST_EMPTY * len(cells)):
                sparse[sheet.attrib["name"]] = f"{letters.decode()}{height}"
    return sparse
