"""Several files as one table: what Parquet and text have in common."""

import os
from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa

from nllfit.blocks import Blocks
from nllfit.blocks.cluster import OnCluster
from nllfit.blocks.streamed import Reader, Streamed
from nllfit.errors import InputError
from nllfit.tables.options import File
from nllfit.tables.source import Source
from nllfit.tables.table import Origin


class FileSource(Source):
    remedy = "Give it a sample, or if they fit, use --no-stream (in Python, nllfit.File(path, stream=False))."

    def __init__(self, path: File, members: Sequence[Any], wanted: Collection[str]) -> None:
        """Each member has a `file`, a `name`, the `names` of its columns, and `is_workbook`."""
        self.path, self.members, first = path, members, members[0].names
        later = (name for member in members[1:] for name in member.names if name not in first)
        self.all_names = [*first, *dict.fromkeys(later)]
        self.names = [name for name in self.all_names if not numbers_rows(name)]
        for member in members if len(members) > 1 else ():
            for name in (name for name in wanted if name in self.names and name not in member.names):
                raise InputError(f"{member.name} has no column {name!r}, though other files in {path} do.")

    def is_large(self, columns: Sequence[str]) -> bool:
        raise NotImplementedError

    def is_streamed(self, columns: Sequence[str]) -> bool:
        if self.path.client is not None:
            return True
        is_on_disk = all(member.file.location and not member.is_workbook for member in self.members)
        return is_on_disk and (self.is_large(columns) if self.path.stream is None else self.path.stream)

    def check_output(self, out: Path | None) -> None:
        if out is None:
            return
        target, data = (Path(os.path.realpath(os.path.expanduser(path))) for path in (out, self.path.path))
        is_read = any(target.samefile(m.file.location) for m in self.members if m.file.location and target.is_file())
        pattern = str(data).replace("[", "[[]")
        is_matched = (
            fnmatch(str(target), pattern.replace("**" + os.sep, "*")) if "**" in pattern else target.match(pattern)
        )
        if is_read or data in target.parents or (is_matched and not data.exists()):
            raise InputError(f"The data are in {self.path}, so {out} would replace or join them. Choose another name.")

    def blocks(self, readers: list[Reader], count: int) -> Blocks[Any]:
        return Streamed(readers, count) if self.path.client is None else OnCluster(self.path.client, readers)


@dataclass(frozen=True)
class Joined(Origin):
    """The origin of several files' rows, one after another."""

    origins: Sequence[Origin]
    counts: Sequence[int]

    def place(self, row: int) -> str:
        starts = [0, *accumulate(self.counts)]
        at = min(bisect_right(starts, row), len(self.origins)) - 1
        return self.origins[at].place(row - starts[at])


def numbers_rows(name: str) -> bool:
    """Whether a column is an unnamed index, as R and pandas save one. It is no input, but is written out again."""
    return not name or name.startswith("__index_level_")


def aligned(table: pa.Table, schema: pa.Schema, keys: dict[str, Any]) -> pa.Table:
    """With the schema's columns. One that the file lacks holds the value that its folder gives, or else nothing."""
    if table.schema.equals(schema):
        return table
    own: dict[str, list[pa.ChunkedArray]] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        own.setdefault(name, []).append(column)
    columns = [own[name].pop(0) if own.get(name) else pa.repeat(keys.get(name), len(table)) for name in schema.names]
    return pa.Table.from_arrays([c.cast(field.type) for c, field in zip(columns, schema, strict=True)], schema=schema)
