"""Several files as one table: what Parquet and text have in common."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from nllfit.blocks import Blocks
from nllfit.blocks.cluster import OnCluster
from nllfit.blocks.streamed import Reader, Streamed
from nllfit.errors import InputError
from nllfit.plumbing.writing import check_output
from nllfit.tables.base import Source
from nllfit.tables.content import Content
from nllfit.tables.options import File
from nllfit.tables.table import Origin

Keys: TypeAlias = dict[str, str | None]
"""The values that folders such as year=2024 give all of a file's rows."""


class Member(Protocol):
    content: Content
    names: list[str]


class FileSource(Source):
    remedy = "Give it a sample, or if they fit, use --no-stream (in Python, nllfit.File(path, stream=False))."

    def __init__(self, path: File, members: Sequence[Member], wanted: Collection[str]) -> None:
        self.path, self.members, first = path, members, members[0].names
        later = (name for member in members[1:] for name in member.names if name not in first)
        self.all_names = [*first, *dict.fromkeys(later)]
        self.names = [name for name in self.all_names if not numbers_rows(name)]
        for member in members if len(members) > 1 else ():
            for name in (name for name in wanted if name in self.names and name not in member.names):
                raise InputError(f"{member.content.name} has no column {name!r}, though other files in {path} do.")

    def is_large(self, columns: Sequence[str]) -> bool:
        raise NotImplementedError

    def is_streamed(self, columns: Sequence[str]) -> bool:
        if self.path.client is not None:
            return True
        is_on_disk = all(isinstance(member.content.place, Path) for member in self.members)
        return is_on_disk and (self.is_large(columns) if self.path.stream is None else self.path.stream)

    def check_output(self, out: Path | None) -> None:
        check_output(out, self.path.path, *(member.content.name for member in self.members))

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
    return pa.Table.from_arrays(list(map(_cast, columns, schema.types)), schema=schema)


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_dictionary(kind) and pa.types.is_primitive(column.type):
        levels = column.unique().drop_null().sort()
        column = pa.DictionaryArray.from_arrays(pc.index_in(column, levels).combine_chunks(), levels)
    return column.cast(kind)
