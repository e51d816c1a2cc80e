"""Parquet files. Only the columns that are asked for are ever read."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from nllfit.blocks import Blocks
from nllfit.blocks.streamed import Reader, block_rows
from nllfit.errors import InputError
from nllfit.plumbing.parallel import map_threads, thread_count
from nllfit.tables.base import Levels, factors_among
from nllfit.tables.columns import as_typed, from_arrow, is_unordered
from nllfit.tables.content import Content
from nllfit.tables.folder import FileSource, Joined, Keys, aligned, numbers_rows
from nllfit.tables.header import column_names, distinct_names
from nllfit.tables.options import File
from nllfit.tables.table import Origin, Table

MOST_ROWS, MOST_CELLS = 2_000_000, 20_000_000
"""Beyond either, files are streamed."""
_TASK_ROWS = 1_000_000
_Read = Callable[[list[str]], pa.Table]


class _Member:
    def __init__(self, content: Content, keys: dict[str, Any], wanted: Collection[str]) -> None:
        self.content, self.name = content, content.name
        with self._opened() as opened:
            groups = [opened.metadata.row_group(at) for at in range(opened.num_row_groups)]
            fields, self.groups = list(opened.schema_arrow), [group.num_rows for group in groups]
            first = [groups[0].column(at) for at in range(groups[0].num_columns)] if any(self.groups[:1]) else []
            self._plain = {column.path_in_schema for column in first if not column.has_dictionary_page}
            saved = (opened.schema_arrow.pandas_metadata or {}).get("columns", ())
        ordered = {field.name for field in fields if getattr(field.type, "ordered", False)}
        numbered = {column["field_name"] for column in saved if column["pandas_type"] == "categorical"}
        fields = [self._as_meant(field, field.name in numbered) for field in fields]
        own = [field.name for field in fields]
        keys = {name: value for name, value in keys.items() if name not in own}
        names = column_names([*own, *keys], wanted, self.name)
        for name in (name for name in wanted if names.count(name) > 1):
            raise InputError(f"There are {names.count(name)} columns called {name!r} in {self.name}. Rename one.")
        self.names = distinct_names(names)
        self.fields = dict(zip(self.names, fields, strict=False))
        self.unordered = {name for name, field in self.fields.items() if field.name in ordered & self._plain}
        self.keys = dict(zip(self.names[len(own) :], keys.values(), strict=True))

    def _as_meant(self, field: pa.Field, is_factor: bool) -> pa.Field:
        """Levels are sorted where the file did not keep their order, and a factor of numbers stays a factor."""
        if pa.types.is_dictionary(field.type):
            return field.with_type(field.type.value_type) if field.name in self._plain or is_unordered(field) else field
        return field.with_type(pa.dictionary(pa.int32(), field.type)) if is_factor else field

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
    def _opened(self) -> Iterator[Any]:
        from pyarrow import parquet  # It is slow to load, and only these files need it.

        with self.content.opened() as stream:
            try:
                source = stream if stream.seekable() else pa.BufferReader(self.content.read())
                # With a buffer, a huge row group is read a page at a time.
                # Spark's timestamps would wrap round after the year 2262, were they read in nanoseconds.
                yield parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us")
            except (pa.ArrowException, OSError, UnicodeError) as error:
                raise InputError(f"Cannot read {self.name} as Parquet: {error}") from None


class ParquetSource(FileSource):
    members: Sequence[_Member]

    def __init__(self, path: File, found: list[tuple[Content, Keys]], wanted: Collection[str], levels: Levels) -> None:
        super().__init__(path, [_Member(content, keys, wanted) for content, keys in found], wanted)
        for name in {name for member in self.members for name in member.keys}:
            members = [member for member in self.members if name in member.keys]
            for member, value in zip(members, as_typed([member.keys[name] for member in members]), strict=True):
                member.keys[name] = value
        self._unordered = {name for member in self.members for name in member.unordered} - levels.keys()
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
        return _ArrowTable(self.all_names, read, sum(self._counts), origin, 0, self._unordered)

    def stream(self, columns: Sequence[str]) -> Blocks[Table]:
        schema, size, readers = self._schema(columns), block_rows(self._cells(columns)), list[Reader]()
        for member in self.members:
            tasks = np.cumsum([0, *member.groups[:-1]]) // _TASK_ROWS
            for task in np.unique(tasks) if sum(member.groups) else ():
                readers.append(partial(member.batches, schema, np.flatnonzero(tasks == task).tolist(), size))
        nothing = [(schema.empty_table(), Origin(str(self.path)), 0)].copy
        batches = self.blocks(readers or [nothing], sum(-(-rows // size) for rows in self._counts))
        return batches.map(partial(_as_table, self._unordered))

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
        kinds |= {member.keys[name].type: "the names of folders" for member in self.members if name in member.keys}
        for choices in (kinds, [getattr(kind, "value_type", kind) for kind in kinds]):
            with suppress(pa.ArrowException):
                schemas = [pa.schema([(name, kind)]) for kind in choices]
                return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        places = ", and ".join(f"{kind} in {where}" for kind, where in kinds.items())
        raise InputError(f"Column {name!r} is {places}. Save it with one type.")


class _ArrowTable(Table):
    def __init__(
        self, names: list[str], read: _Read, n_rows: int, origin: Origin, first_row: int, unordered: Collection[str]
    ) -> None:
        def fetch(at: int) -> Any:
            if own[at] in unordered:
                raise InputError(
                    f"{origin.name} does not hold the order of the levels of {own[at]!r}, since it was saved without "
                    "a dictionary. Save it with use_dictionary=True, or pass a data frame with the order set."
                )
            return from_arrow(read([own[at]]).column(0))

        own = [name for name in names if not numbers_rows(name)]
        super().__init__(own, fetch, n_rows, origin=origin, first_row=first_row)
        self._read, self._all_names = read, names

    def original(self, as_text: bool) -> pa.Table:
        return self._read(self._all_names)


def _as_table(unordered: Collection[str], batch: tuple[pa.Table, Origin, int]) -> Table:
    table, origin, first_row = batch
    return _ArrowTable(table.column_names, table.select, len(table), origin, first_row, unordered)
