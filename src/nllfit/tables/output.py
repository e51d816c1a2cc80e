"""Writing tables as CSV, TSV, Parquet or JSON lines."""

import gzip
import json
import math
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nllfit.blocks import Blocks
from nllfit.blocks.streamed import Streamed
from nllfit.errors import InputError
from nllfit.plumbing.writing import needing_temporary_room, write_atomically
from nllfit.tables.header import distinct_names, fold
from nllfit.tables.text.notation import LIKE_NUMBER
from nllfit.tables.words import matches

_BATCH_ROWS = 32_768


class Format(NamedTuple):
    is_text: bool
    """Whether it has no types, so that a text file's cells can go into it as they were spelled."""
    encode: Callable[[pa.Table], Any]
    """The part of the work that blocks can do side by side."""
    write: Callable[[Iterator[Any], Any], None]


def format_of(out: Path | None) -> Format:
    """The one that the file's ending names, or CSV for standard output."""
    formats = {
        **dict.fromkeys(("", ".csv", ".txt"), Format(True, partial(_as_text, ","), _write_lines)),
        ".tsv": Format(True, partial(_as_text, "\t"), _write_lines),
        ".parquet": Format(False, _with_distinct_names, _write_parquet),
        **dict.fromkeys((".jsonl", ".ndjson"), Format(False, _as_json_lines, _write_lines)),
    }
    ending = Path(out.name.lower().removesuffix(".gz")).suffix if out else ""
    if ending not in formats:
        raise InputError(f"Cannot write a {ending} file. End the name in .csv, .tsv, .parquet or .jsonl.")
    return formats[ending]


def beside(table: pa.Table, added: Mapping[str, Any]) -> pa.Table:
    """With more columns, which all take a prefix if any of their names is taken."""
    prefix, taken = "", set(map(fold, table.column_names))
    while any(fold(prefix + name) in taken for name in added):
        prefix += "predicted_"
    columns = [
        pa.array([str(value) if value == value else None for value in values], pa.string())
        if values.dtype == object  # Classes, which may mix words and numbers.
        else pa.array(values, from_pandas=True)
        for values in added.values()
    ]
    return pa.Table.from_arrays([*table.columns, *columns], [*table.column_names, *(prefix + name for name in added)])


def write_table(table: pa.Table, out: Path | None) -> None:
    size = _BATCH_ROWS if format_of(out).write is _write_lines else len(table) or 1
    batches = [table[first : first + size] for first in range(0, len(table) or 1, size)]
    _write(Streamed([batches.__iter__]), out, nullcontext(sys.stdout.buffer) if out is None else write_atomically(out))


def write_blocks(tables: Blocks[pa.Table], out: Path | None) -> None:
    """Making a late block may fail, so even standard output gets nothing until the last is made."""
    _write(tables, out, _held_back() if out is None else write_atomically(out))


def _write(tables: Blocks[pa.Table], out: Path | None, destination: Any) -> None:
    _, encode, write = format_of(out)
    is_packed = out is not None and out.suffix.lower() == ".gz"
    with destination as file, gzip.GzipFile("", "wb", 6, file, mtime=0) if is_packed else nullcontext(file) as stream:
        write(tables.each(encode), stream)
        stream.flush()


@contextmanager
def _held_back() -> Iterator[Any]:
    with tempfile.TemporaryFile(buffering=0) as draft:
        with needing_temporary_room(), open(draft.fileno(), "wb", closefd=False) as file:
            yield file
        draft.seek(0)
        shutil.copyfileobj(draft, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _write_lines(blocks: Iterable[tuple[bytes, bytes]], file: Any) -> None:
    for number, (header, lines) in enumerate(blocks):
        file.write(lines if number else header + lines)


def _as_text(separator: str, table: pa.Table) -> tuple[bytes, bytes]:
    """Arrow's own writer would put quotes round every cell that came from a text file, numbers too."""
    header = separator.join(_as_fields(pa.array(table.column_names), separator).to_pylist())
    fields = (_as_fields(column, separator) for column in table.columns)
    lines = pc.binary_join_element_wise(*fields, separator)
    return f"{header}\n".encode(), "\n".join([*lines.to_pylist(), ""]).encode()


def _as_fields(column: pa.Array, separator: str) -> pa.Array:
    try:
        text = column.cast(pa.string()).fill_null("")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        text = pa.array(["" if value is None else str(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_floating(column.type):
        return text
    # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    if (runs := matches(text, r"(?s)\s*[-+=@].+")).any():
        runs &= ~matches(text, rf"\s*({LIKE_NUMBER}|-+)\s*") | matches(text, r"\+\d+ \d.*")  # A phone number.
        text = pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
    if not (is_special := np.asarray(pc.match_substring_regex(text, f'[{separator};\t"\r\n]'))).any():
        return text
    return pc.if_else(
        is_special, pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', ""), text
    )


def _write_parquet(tables: Iterator[pa.Table], file: Any) -> None:
    from pyarrow import parquet

    first = next(tables)
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with parquet.ParquetWriter(file, first.schema, use_dictionary=repeating) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _as_json_lines(table: pa.Table) -> tuple[bytes, bytes]:
    rows = map(_finite, _with_distinct_names(table).to_pylist())
    return b"", "".join(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows).encode()


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    match value:
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        case dict():
            return {key: _finite(item) for key, item in value.items()}
        case list():
            return [_finite(item) for item in value]
    return value


def _with_distinct_names(table: pa.Table) -> pa.Table:
    """These formats find a column by its name, so a second one of that name would be lost."""
    return table.rename_columns(distinct_names(table.column_names))
