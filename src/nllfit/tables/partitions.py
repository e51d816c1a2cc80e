"""A Dask DataFrame, read where it lies."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import dask
import pandas as pd

from nllfit.blocks import Blocks
from nllfit.blocks.cluster import OnCluster
from nllfit.blocks.streamed import Streamed, block_rows
from nllfit.errors import InputError
from nllfit.parallel import thread_count
from nllfit.tables.memory import from_pandas
from nllfit.tables.source import Source
from nllfit.tables.table import Origin, Table


class DaskSource(Source):
    """On the workers of the current client. With no client, each partition is computed here once, and stored."""

    remedy = "Give it a sample, such as data.sample(frac=0.01).compute()."

    def __init__(self, frame: Any) -> None:
        self._frame, self.names = frame, [str(name) for name in frame.columns]

    def is_streamed(self, columns: Sequence[str]) -> bool:
        return True

    def whole(self) -> Table:
        raise InputError(f"This needs all the rows in memory at once, so it takes no Dask DataFrame. {self.remedy}")

    def may_be_factor(self, name: str) -> bool:
        return self._frame.dtypes.iloc[self.names.index(name)].kind not in "biufmM"

    def stream(self, columns: Sequence[str]) -> Blocks[Table]:
        chosen = self._frame[[self._frame.columns[self.names.index(name)] for name in columns]]
        partitions = [dask.delayed((number, partition)) for number, partition in enumerate(chosen.to_delayed())]
        if client := _current_client():
            return OnCluster[Any](client, client.compute(partitions)).expand(_cut).map(_table)

        def read() -> Iterator[tuple[int, pd.DataFrame]]:
            for first in range(0, len(partitions), step := thread_count()):
                yield from dask.compute(*partitions[first : first + step])

        return Streamed[Any]([read]).expand(_cut).store().map(_table)


def _current_client() -> Any:
    with suppress(KeyError, ValueError):
        return sys.modules["distributed"].get_client()
    return None


def _cut(numbered: tuple[int, pd.DataFrame]) -> Iterator[tuple[pd.DataFrame, Origin, int]]:
    number, frame = numbered
    for first in range(0, len(frame) or 1, step := block_rows(frame.shape[1])):
        yield frame.iloc[first : first + step], Origin(f"partition {number}"), first


def _table(piece: tuple[pd.DataFrame, Origin, int]) -> Table:
    return from_pandas(*piece)
