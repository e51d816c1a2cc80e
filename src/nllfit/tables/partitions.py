"""A Dask DataFrame, read where it lies."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa

from nllfit.blocks import Blocks
from nllfit.blocks.cluster import OnCluster
from nllfit.blocks.streamed import Store
from nllfit.errors import InputError
from nllfit.plumbing.parallel import thread_count
from nllfit.tables.base import Source, factors_among
from nllfit.tables.columns import as_typed, from_arrow
from nllfit.tables.memory import from_pandas
from nllfit.tables.table import Origin, Table

_BLOCK_ROWS = 2**18


class DaskSource(Source):
    """On the workers of the current client. With no client, each partition is computed here once, and stored."""

    remedy = "Give it a sample, such as data.sample(frac=0.01).compute()."

    def __init__(self, frame: Any) -> None:
        self._frame, self.names = _with_typed_keys(frame), [str(name) for name in frame.columns]
        self._computed: Blocks[Table] | None = None
        """From `factors`, until the same columns are asked for."""

    def is_streamed(self, columns: Sequence[str]) -> bool:
        return True

    def whole(self, columns: Sequence[str] = ()) -> Table:
        raise InputError(f"This needs all the rows in memory at once, so it takes no Dask DataFrame. {self.remedy}")

    def factors(self, columns: Sequence[str]) -> set[str]:
        kinds = {name: dtype.kind for name, dtype in zip(self.names, self._frame.dtypes, strict=True)}
        self._computed = self.stream(columns)
        return factors_among([name for name in columns if kinds[name] not in "biufmM"], self._computed)

    def originals(self, columns: Sequence[str], as_text: bool) -> Blocks[tuple[Table, pa.Table]]:
        tables = self.stream(self.names)
        schema = None if as_text else tables.total(lambda table: table.original(False).schema, _wider)
        return tables.map(
            lambda table: (table, table.original(True) if as_text else table.original(False).cast(schema))
        )

    def stream(self, columns: Sequence[str]) -> Blocks[Table]:
        """The graph is computed in one go, since a shuffle may deal the rows differently each time."""
        import dask

        computed, self._computed = self._computed, None
        if computed is not None:
            return computed
        chosen = self._frame[[self._frame.columns[self.names.index(name)] for name in columns]]
        partitions = [dask.delayed((number, partition)) for number, partition in enumerate(chosen.to_delayed())]
        if client := _current_client():
            return OnCluster[Any](client, client.compute(partitions)).expand(_cut).map(_table)
        store = Store()
        put = dask.delayed(lambda numbered: list(map(store.put, _cut(numbered))), pure=False)
        spans = dask.compute(*map(put, partitions), scheduler="threads", num_workers=thread_count())
        return store.blocks([span for some in spans for span in some]).map(_table)


def _with_typed_keys(frame: Any) -> Any:
    """Dask makes a category of a column that folders such as year=2024 give. It is typed as it is from a path."""
    reads = [step for step in frame.expr.walk() if hasattr(type(step), "_dataset_info")]
    keys = {key for read in reads for key in read._dataset_info.get("partition_names", ())}
    for name, dtype in frame.dtypes.items():
        if name in keys and isinstance(dtype, pd.CategoricalDtype):
            values = from_arrow(as_typed(list(map(str, dtype.categories))))
            look_up = dict(zip(dtype.categories, values, strict=True))
            frame = frame.assign(**{name: frame[name].astype(object).map(look_up, meta=(name, values.dtype))})
    return frame


def _wider(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    try:
        return pa.unify_schemas([first, second], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The partitions cannot be written with one type for each column: {error}.") from None


def _current_client() -> Any:
    with suppress(KeyError, ValueError):
        return sys.modules["distributed"].get_client()
    return None


def _cut(numbered: tuple[int, pd.DataFrame]) -> Iterator[tuple[pd.DataFrame, Origin, int]]:
    number, frame = numbered
    for first in range(0, len(frame) or 1, _BLOCK_ROWS):
        yield frame.iloc[first : first + _BLOCK_ROWS], Origin(f"partition {number}"), first


def _table(piece: tuple[pd.DataFrame, Origin, int]) -> Table:
    return from_pandas(*piece)
