"""Parquet files. Only the columns that are asked for are ever read."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from nllfit.blocks import Blocks
from nllfit.blocks.streamed import Reader, block_rows
from nllfit.errors import InputError
from nllfit.plumbing.parallel import map_threads, thread_count
from nllfit.tables.columns import from_arrow
from nllfit.tables.folder import FileSource, Joined, aligned, numbers_rows
from nllfit.tables.header import column_names, distinct_names
from nllfit.tables.options import File
from nllfit.tables.source import factors_among
from nllfit.tables.table import Origin, Table

MOST_ROWS, MOST_CELLS = 2_000_000, 20_000_000
"""Beyond either, files are streamed."""
_TASK_ROWS = 1_000_000


class _Member:
    is_workbook = False

    def __init__(self, file: File, keys: dict[str, Any], wanted: Collection[str]) -> None:
        self.file, self.name = file, str(file)
        with self._opened() as opened:
            fields = list(opened.schema_arrow)
            self.groups = [opened.metadata.row_group(i).num_rows for i in range(opened.num_row_groups)]
        own = [field.name for field in fields]
        keys = {name: value for name, value in keys.items() if name not in own}
        names = column_names([*own, *keys], wanted, file)
        for name in (name for name in wanted if names.count(name) > 1):
            raise InputError(f"There are {names.count(name)} columns called {name!r} in {file}. Rename all but one.")
        self.names = distinct_names(names)
        self.fields = dict(zip(self.names, fields, strict=False))
        self.keys = dict(zip(self.names[len(own) :], keys.values(), strict=True))

    def read(self, schema: pa.Schema) -> pa.Table:
        with self._opened() as opened:
            return self._aligned(opened.read(self._own(schema)), schema)

    def batches(self, schema: pa.Schema, groups: list[int], size: int) -> Iterator[tuple[pa.Table, Origin, int]]:
        first = sum(self.groups[: groups[0]])
        with self._opened() as opened:
            for batch in opened.iter_batches(size, groups, self._own(schema), use_threads=thread_count() > 1):
                yield self._aligned(pa.Table.from_batches([batch]), schema), Origin(self.name), first
                first += len(batch)

    def _own(self, schema: pa.Schema) -> list[str]:
        return list(dict.fromkeys(self.fields[name].name for name in schema.names if name in self.fields))

    def _aligned(self, table: pa.Table, schema: pa.Schema) -> pa.Table:
        if not table.num_columns:  # Arrow would forget how many rows there are.
            return aligned(table, schema, self.keys)
        ours: dict[str, list[str]] = {}
        for name, field in self.fields.items():
            ours.setdefault(field.name, []).append(name)
        return aligned(table.rename_columns([ours[name].pop(0) for name in table.column_names]), schema, self.keys)

    @contextmanager
    def _opened(self) -> Iterator[parquet.ParquetFile]:
        with self.file.opened() as stream:
            try:
                source = stream if stream.seekable() else pa.BufferReader(stream.read())
                # With a buffer, a huge row group is read a page at a time.
                yield parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
            except (pa.ArrowException, OSError, UnicodeError) as error:
                raise InputError(f"Cannot read {self.name} as Parquet: {error}") from None


class ParquetSource(FileSource):
    members: Sequence[_Member]

    def __init__(self, path: File, found: list[tuple[File, dict[str, Any]]], wanted: Collection[str]) -> None:
        super().__init__(path, [_Member(file, keys, wanted) for file, keys in found], wanted)
        self._counts = [sum(member.groups) for member in self.members]
        self._text_cells: dict[tuple[str, ...], int] = {}
        self._loaded: dict[str, pa.ChunkedArray] = {}

    def is_large(self, columns: Sequence[str]) -> bool:
        rows, present = sum(self._counts), [name for name in columns if name in self.names]
        return rows > MOST_ROWS or (rows > 1000 and rows * self._cells(present) > MOST_CELLS)

    def factors(self, columns: Sequence[str]) -> set[str]:
        kinds = {name: from_arrow(pa.array([], self._type(name))).dtype.kind for name in columns}
        doubtful = [name for name in columns if kinds[name] not in "biufmM"]
        return factors_among(doubtful, self.stream(doubtful))

    def whole(self, columns: Sequence[str] = ()) -> Table:
        def read(names: Sequence[str]) -> pa.Table:
            if new := [name for name in dict.fromkeys(names) if name not in self._loaded]:
                parts = map_threads(partial(_Member.read, schema=self._schema(new)), self.members)
                self._loaded.update(zip(new, pa.concat_tables(parts).columns, strict=True))
            return pa.table({name: self._loaded[name] for name in names})

        read([name for name in columns if name in self.names])
        origin = Joined(str(self.path), [Origin(member.name) for member in self.members], self._counts)
        return _ArrowTable(self.all_names, read, sum(self._counts), origin, 0)

    def stream(self, columns: Sequence[str]) -> Blocks[Table]:
        schema, size, readers = self._schema(columns), block_rows(self._cells(columns)), list[Reader]()
        for member in self.members:
            tasks = np.cumsum([0, *member.groups[:-1]]) // _TASK_ROWS
            for task in np.unique(tasks) if sum(member.groups) else ():
                readers.append(partial(member.batches, schema, np.flatnonzero(tasks == task).tolist(), size))
        nothing = [(schema.empty_table(), Origin(str(self.path)), 0)].copy
        return self.blocks(readers or [nothing], sum(-(-rows // size) for rows in self._counts)).map(_as_table)

    def originals(self, columns: Sequence[str], as_text: bool) -> Blocks[tuple[Table, pa.Table]]:
        return self.stream(self.all_names).map(lambda table: (table, table.original(as_text)))

    def _cells(self, columns: Sequence[str]) -> int:
        """The size of a row, in numbers of 8 bytes. Text is measured in the first rows, since it packs so well."""
        text = tuple(name for name in columns if not pa.types.is_primitive(self._type(name)))
        if text and text not in self._text_cells and any(self._counts):
            member = self.members[int(np.argmax(self._counts))]
            rows, _, _ = next(member.batches(self._schema(text), list(range(len(member.groups))), 1000))
            flat = (column for column in rows.columns if not pa.types.is_dictionary(column.type))
            self._text_cells[text] = sum(column.nbytes for column in flat) // (8 * len(rows))
        return len(columns) + self._text_cells.get(text, 0)

    def _schema(self, names: Sequence[str]) -> pa.Schema:
        return pa.schema([(name, self._type(name)) for name in names])

    def _type(self, name: str) -> pa.DataType:
        """One that holds the column in every file."""
        kinds = {member.fields[name].type: member.name for member in self.members if name in member.fields}
        if keys := [member.keys[name] for member in self.members if name in member.keys]:
            is_whole = all(key is None or re.fullmatch(r"0|-?[1-9]\d{0,17}", key) for key in keys)
            kinds.setdefault(pa.int64() if is_whole else pa.string(), "the names of folders")
        for choices in (kinds, [getattr(kind, "value_type", kind) for kind in kinds]):
            with suppress(pa.ArrowException):
                schemas = [pa.schema([(name, kind)]) for kind in choices]
                return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        places = ", and ".join(f"{kind} in {where}" for kind, where in kinds.items())
        raise InputError(f"Column {name!r} is {places}. Save it with one type.")


class _ArrowTable(Table):
    def __init__(
        self, names: list[str], read: Callable[[list[str]], pa.Table], n_rows: int, origin: Origin, first_row: int
    ) -> None:
        own = [name for name in names if not numbers_rows(name)]
        super().__init__(
            own, lambda at: from_arrow(read([own[at]]).column(0)), n_rows, origin=origin, first_row=first_row
        )
        self._read, self._all_names = read, names

    def original(self, as_text: bool) -> pa.Table:
        return self._read(self._all_names)


def _as_table(batch: tuple[pa.Table, Origin, int]) -> Table:
    table, origin, first_row = batch
    return _ArrowTable(table.column_names, table.select, len(table), origin, first_row)
