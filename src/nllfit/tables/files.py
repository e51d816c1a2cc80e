"""Opening a path: one file, a folder or a pattern, in whatever format its first bytes show."""

import glob
import os
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from nllfit.errors import InputError
from nllfit.tables.base import Levels, Source
from nllfit.tables.content import Content
from nllfit.tables.folder import Keys
from nllfit.tables.options import File
from nllfit.tables.parquet import ParquetSource
from nllfit.tables.statistical import as_parquet, statistical_format
from nllfit.tables.text.delimited import Delimited
from nllfit.tables.text.pieces import TextFile
from nllfit.tables.text.source import TextSource
from nllfit.tables.text.workbook import sheet_as_text

_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARQUET = b"PAR1"
_ENDINGS = (".parquet", ".parq", ".pq", ".csv", ".tsv", ".xlsx")
_LOGS = {
    "_delta_log": ("Delta Lake", "deltalake.DeltaTable(path).to_pyarrow_table()"),
    "metadata/*.metadata.json*": ("Iceberg", "pyiceberg's table.scan().to_arrow()"),
    ".hoodie": ("Hudi", "spark.read.format('hudi').load(path).toPandas()"),
}
"""Tables that keep deleted and replaced rows among their files: the log that marks each, and how to read it."""


def open_files(path: File, wanted: Collection[str], levels: Levels, tell: Callable[[str], None]) -> Source:
    typed, texts, found = [], [], _find(path)
    for content, keys in found:
        start = content.start(32)
        if path.sheet is not None and not start.startswith(_WORKBOOK):
            raise InputError(f"{content.name} is not a workbook, so it has no sheet {path.sheet!r}.")
        if not start and len(found) > 1:
            raise InputError(f"{content.name} is empty, as if writing it had failed. Write it again, or remove it.")
        if start.startswith(_PARQUET):
            typed.append((content, keys))
        elif format_name := statistical_format(start):
            typed.append((as_parquet(content, format_name, tell), keys))
        elif start.startswith(_WORKBOOK):
            texts.append(TextFile(sheet_as_text(content, wanted), wanted, keys))
        else:
            texts.append(TextFile(Delimited.open(content, wanted, path.encoding), wanted, keys))
    if typed and texts:
        raise InputError(
            f"Only one of {typed[0][0].name} and {texts[0].content.name} is Parquet. Move the other, or choose the "
            f"files with a pattern such as '{os.path.join(path.path, '*.parquet')}'."
        )
    return ParquetSource(path, typed, wanted, levels) if typed else TextSource(path, texts, wanted, levels, tell)


def _find(path: File) -> list[tuple[Content, Keys]]:
    """The files, in order."""
    name = os.path.expanduser(path.path)
    is_folder = name != "-" and os.path.isdir(name)
    if not is_folder and (os.path.exists(name) or not re.search(r"[*?]", name)):
        if path.client is not None and (name == "-" or (os.path.exists(name) and not os.path.isfile(name))):
            raise InputError(f"A cluster's workers cannot read {path}. Save it as a file that they all can.")
        return [(Content.of(path), {})]
    root = Path(name if is_folder else os.path.dirname(re.split(r"[*?]", name)[0]))
    pattern = os.path.join(glob.escape(name), "**") if is_folder else name.replace("[", "[[]")
    paths = sorted(map(Path, glob.glob(pattern, recursive=True)), key=_by_number)
    for folder in sorted({folder for file in paths for folder in file.absolute().parents}):
        for kind, call in (table for log, table in _LOGS.items() if any(folder.glob(log))):
            raise InputError(f"{folder} is a {kind} table, whose files hold deleted rows too. Pass {call} instead.")
    # A link may lead to a file that is also there under its own name.
    files = {
        file.resolve(): file for file in reversed(paths) if file.is_file() and not _is_hidden(file.relative_to(root))
    }
    chosen = [file for file in sorted(files.values(), key=_by_number) if not is_folder or _is_table(file)]
    if not chosen:
        raise InputError(f"There is no CSV, TSV, Parquet or xlsx file in {path}.")
    return [(Content.of(replace(path, path=file)), _keys(file.relative_to(root))) for file in chosen]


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
    return endings[-1] in _ENDINGS if endings else Content.of(File(file)).start(4) == _PARQUET


def _by_number(file: Path) -> list[tuple[str, int]]:
    """Puts part.9 before part.10."""
    return [(words, int(digits or 0)) for words, digits in re.findall(r"(\D*)(\d*)", str(file))]


def _keys(within: Path) -> Keys:
    pairs = (map(unquote, folder.split("=", 1)) for folder in within.parent.parts if "=" in folder)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}
