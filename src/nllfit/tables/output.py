"""Writing a file's table with new columns beside its own."""

import gzip
import json
import math
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nllfit.errors import InputError
from nllfit.tables.files import FileTable
from nllfit.tables.header import fold
from nllfit.tables.notation import LIKE_NUMBER, matches
from nllfit.writing import write_atomically

_BATCH_ROWS = 65_536


def write_table(table: FileTable, added: Mapping[str, Any], out: Path | None) -> None:
    """Write in the format that the file's ending names, or as CSV to standard output."""
    write = writer_for(out)
    whole = table.original(as_text=write not in (_write_parquet, _write_json_lines))
    prefix, taken = "", set(map(fold, whole.column_names))
    while any(fold(prefix + name) in taken for name in added):
        prefix += "predicted_"
    for name, values in added.items():
        if values.dtype == object:  # Classes, which may mix words and numbers.
            values = [str(value) if value == value else None for value in values]
        whole = whole.append_column(prefix + name, pa.array(values, from_pandas=True))
    if out is None:
        write(whole, sys.stdout.buffer)
        return
    with write_atomically(out) as file:
        is_packed = out.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", 6, file, mtime=0) if is_packed else nullcontext(file) as stream:
            write(whole, stream)


def writer_for(out: Path | None) -> Callable[[pa.Table, Any], None]:
    writers: dict[str, Callable[[pa.Table, Any], None]] = {
        **dict.fromkeys(("", ".csv", ".txt"), partial(_write_text, separator=",")),
        ".tsv": partial(_write_text, separator="\t"),
        ".parquet": _write_parquet,
        **dict.fromkeys((".jsonl", ".ndjson"), _write_json_lines),
    }
    ending = Path(out.name.lower().removesuffix(".gz")).suffix if out else ""
    if ending not in writers:
        raise InputError(f"Cannot write a {ending} file. End the name in .csv, .tsv, .parquet or .jsonl.")
    return writers[ending]


def _write_text(table: pa.Table, file: Any, separator: str) -> None:
    """Arrow's own writer would put quotes round every cell that came from a text file, numbers too."""
    file.write((separator.join(_as_fields(pa.array(table.column_names), separator).to_pylist()) + "\n").encode())
    for batch in table.to_batches(_BATCH_ROWS):
        lines = pc.binary_join_element_wise(*(_as_fields(column, separator) for column in batch.columns), separator)
        file.write("\n".join([*lines.to_pylist(), ""]).encode())
    file.flush()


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
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f'[{separator};\t"\r\n]'), quoted, text)


def _write_parquet(table: pa.Table, file: Any) -> None:
    from pyarrow import parquet

    parquet.write_table(_with_distinct_names(table), file)


def _write_json_lines(table: pa.Table, file: Any) -> None:
    for batch in _with_distinct_names(table).to_batches(_BATCH_ROWS):
        lines = (json.dumps(_finite(row), ensure_ascii=False, default=str) + "\n" for row in batch.to_pylist())
        file.write("".join(lines).encode())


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
    names: dict[str, None] = {}
    for name in table.column_names:
        while name in names:
            name += "_"
        names[name] = None
    return table.rename_columns(list(names))
