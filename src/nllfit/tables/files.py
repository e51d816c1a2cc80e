"""Opening a path: one file, a folder or a pattern, as text, a workbook or Parquet."""

import glob
import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from nllfit.errors import InputError
from nllfit.tables.options import File
from nllfit.tables.source import Levels, Source
from nllfit.tables.text.delimited import Delimited
from nllfit.tables.text.source import TextFile, TextSource
from nllfit.tables.text.workbook import sheet_as_text

_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARQUET = b"PAR1"
_ENDINGS = (".parquet", ".parq", ".pq", ".csv", ".tsv", ".xlsx")


def open_files(path: File, wanted: Collection[str], levels: Levels) -> Source:
    """`wanted` names the columns to look for, and `levels` those that a fitted model knows each factor to have."""
    found = _find(path)
    starts = [file.start(4) for file, _ in found]
    for (file, _), start in zip(found, starts, strict=True):
        if path.sheet is not None and start not in _WORKBOOK:
            raise InputError(f"{file} is not a workbook, so it has no sheet {path.sheet!r}.")
        if not start and len(found) > 1:
            raise InputError(f"{file} is empty, as if writing it had failed. Write it again, or remove it.")
        if (start == _PARQUET) != (starts[0] == _PARQUET):
            raise InputError(
                f"Only one of {found[0][0]} and {file} is Parquet. Move the other, or choose the files with a pattern "
                f"such as '{os.path.join(path.path, '*.parquet')}'."
            )
    if starts[0] == _PARQUET:
        from nllfit.tables.parquet import ParquetSource

        return ParquetSource(path, found, wanted)
    texts = [
        TextFile(sheet_as_text(file, wanted) if start in _WORKBOOK else Delimited.open(file, wanted), wanted, keys)
        for (file, keys), start in zip(found, starts, strict=True)
    ]
    return TextSource(path, texts, wanted, levels)


def _find(path: File) -> list[tuple[File, dict[str, str | None]]]:
    """The files in order, each with the values that folders such as year=2024 give all its rows."""
    name = os.path.expanduser(path.path)
    is_folder = name != "-" and os.path.isdir(name)
    if not is_folder and (os.path.exists(name) or not re.search(r"[*?]", name)):
        if path.client is not None and path.location is None and (name == "-" or os.path.exists(name)):
            raise InputError(f"A cluster's workers cannot read {path}. Save it as a file that they all can.")
        return [(path if path.client is None else replace(path, client=None), {})]
    root = Path(name if is_folder else os.path.dirname(re.split(r"[*?]", name)[0]))
    pattern = os.path.join(glob.escape(name), "**") if is_folder else name.replace("[", "[[]")
    paths = sorted(map(Path, glob.glob(pattern, recursive=True)), key=_by_number)
    # A link may lead to a file that is also there under its own name.
    files = {
        file.resolve(): file for file in reversed(paths) if file.is_file() and not _is_hidden(file.relative_to(root))
    }
    chosen = [file for file in sorted(files.values(), key=_by_number) if not is_folder or _is_table(file)]
    if not chosen:
        raise InputError(f"There is no CSV, TSV, Parquet or xlsx file in {path}.")
    return [(replace(path, path=file, client=None), _keys(file.relative_to(root))) for file in chosen]


def _is_hidden(within: Path) -> bool:
    """Spark, Dask and Excel leave files of their own under such names."""
    return any(re.match(r"[._][^=]*$|~\$", part) for part in within.parts)


def _is_table(file: Path) -> bool:
    endings = Path(file.name.lower().removesuffix(".gz")).suffixes
    if endings and endings[-1] not in _ENDINGS and {*_ENDINGS, ".xls"} & set(endings):
        raise InputError(
            f"{file} looks like a table, but its kind is not read from a folder. Convert it or move it, or choose the "
            f"files with a pattern such as '{file.parent / '*.csv'}'."
        )
    return endings[-1] in _ENDINGS if endings else File(file).start(4) == _PARQUET


def _by_number(file: Path) -> list[tuple[str, int]]:
    """Puts part.9 before part.10."""
    return [(words, int(digits or 0)) for words, digits in re.findall(r"(\D*)(\d*)", str(file))]


def _keys(within: Path) -> dict[str, str | None]:
    pairs = (map(unquote, folder.split("=", 1)) for folder in within.parent.parts if "=" in folder)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}
