"""Predictions as a table, which can be made and written block by block."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nllfit.blocks import Blocks, Other
from nllfit.errors import InputError
from nllfit.families.distribution import Distribution, Floats
from nllfit.fits import applying
from nllfit.fits.applying import Counts
from nllfit.fits.record import Record
from nllfit.formula.frame import Variable, read_frame
from nllfit.plumbing.progress import progress_bar
from nllfit.tables.memory import from_pandas
from nllfit.tables.output import beside, format_of, write_blocks, write_table
from nllfit.tables.source import is_dask
from nllfit.tables.table import Origin, Table


@dataclass(frozen=True)
class Predictions:
    record: Record
    level: float
    quantiles: Sequence[float]
    zscores: bool

    def __post_init__(self) -> None:
        applying.check_level(self.level)
        if self.zscores and ("y" not in self.record.response.parts or self.record.family.has_classes):
            raise InputError(f"Only a number that was measured has a z-score, and {self.record.response.name} is not.")

    def table(self, data: Any) -> tuple[Any, Counts]:
        """A Dask DataFrame is computed later, so its unfamiliar rows go uncounted."""
        opened = self._open(data)
        if is_dask(data):
            from dask.dataframe.utils import make_meta

            needed = set(opened.source.checked(opened.columns))
            chosen = data[[name for name in data.columns if str(name) in needed]]
            return chosen.map_partitions(self._of_partition, meta=self._of_partition(make_meta(chosen))), Counter()
        return applying.stacked(opened.tables(), self._frame)

    def write(self, data: Any, path: str | os.PathLike[str] | None) -> Counts:
        """After the data's own columns. With no path, to standard output."""
        out = None if path is None else Path(path)
        as_text, (source, columns, _) = format_of(out).is_text, self._open(data)
        source.check_output(out)

        with progress_bar("Predicting"):
            if source.is_streamed(source.names):
                pairs = source.originals(source.checked(columns), as_text)
                blocks = _Counted(pairs.map(lambda pair: self._beside(*pair)))
                write_blocks(blocks, out)
                return blocks.counts
            table = source.whole(source.names)
            written, counts = self._beside(table, table.original(as_text))
            write_table(written, out)
            return counts

    def _beside(self, table: Table, original: pa.Table) -> tuple[pa.Table, Counts]:
        columns, counts = self._columns(table)
        return beside(original, columns), counts

    def _open(self, data: Any) -> applying.Opened:
        opened = applying.open_data(self.record, data)
        measured = Variable(self.record.response.parts["y"]).columns if self.zscores else ()
        return opened._replace(columns=[*opened.columns, *measured])

    def _frame(self, table: Table) -> tuple[pd.DataFrame, Counts]:
        columns, counts = self._columns(table)
        frame = pd.DataFrame(columns, index=table.index)
        if "class" in frame and frame["class"].dtype.kind != "f":
            frame = frame.astype({"class": "string"})
        return frame, counts

    def _of_partition(self, frame: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
        return self._frame(from_pandas(frame, partition_info and Origin(f"partition {partition_info['number']}")))[0]

    def _columns(self, table: Table) -> tuple[dict[str, Floats], Counts]:
        plain, averaged, counts = applying.predict_both(self.record, table)
        columns = _describe(plain, averaged, self.level, self.quantiles)
        if self.zscores:
            frame = read_frame(table, [variable := Variable(self.record.response.parts["y"])])
            y = frame.spread_out(frame.vector(variable))
            columns |= {"zscore": averaged.zscore(y), "cdf": averaged.cdf(y)}
        return columns, counts


@dataclass
class _Counted(Blocks[pa.Table]):
    """Tables for one pass, which adds up their unfamiliar rows as it goes, wherever the blocks are made."""

    pairs: Blocks[tuple[pa.Table, Counts]]
    counts: Counts = field(default_factory=Counter)

    def each(self, function: Callable[[pa.Table], Other]) -> Iterator[Other]:
        for result, counts in self.pairs.each(lambda pair: (function(pair[0]), pair[1])):
            self.counts += counts
            yield result


def _describe(plain: Distribution, averaged: Distribution, level: float, levels: Sequence[float]) -> dict[str, Floats]:
    """The mean and parameters are at the estimates. Bounds and quantiles include uncertainty about those."""
    family, columns = plain.family, {}
    if family.has_classes and not family.is_binary:
        columns["class"] = plain.mode()
    else:
        columns["mean"] = plain.mean()
    if family.ordered:
        columns["lower"], columns["upper"] = averaged.quantiles([(1 - level) / 2, (1 + level) / 2]).T
        columns |= {f"q{q:.10g}": averaged.quantile(q) for q in levels}
    elif levels:
        raise InputError("Classes with no order have no quantiles.")
    if "class" in columns:
        return columns | {
            f"p[{name}]": chances for name, chances in zip(family.levels, plain.probabilities.T, strict=True)
        }
    params = plain.params
    if any(params[p.name].ndim > 1 + bool(p.columns) for p in family.parameters):
        return columns | {"std": plain.std()}  # An ensemble has no one value of a parameter.
    for parameter in family.parameters:
        columns |= dict(zip(parameter.value_labels, np.atleast_2d(params[parameter.name].T), strict=True))
    return columns
