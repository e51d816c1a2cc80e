"""The rows that a question is asked of, and the values that one of their columns takes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nllfit.blocks import Blocks, lots
from nllfit.errors import InputError, unknown
from nllfit.fits import applying
from nllfit.fits.record import Record
from nllfit.formula.frame import Frame, Variable, read_frame
from nllfit.plumbing.arrays import Floats
from nllfit.tables.columns import Level, merge_orders, sort_levels
from nllfit.tables.source import open_source
from nllfit.tables.table import Table

GRID_POINTS = 21
_SURVEYED_ROWS = 20_000
"""In each block. Its quantiles are then right to a third of a percent."""


@dataclass(frozen=True)
class AskedRows:
    opened: applying.Opened

    @cached_property
    def tables(self) -> Blocks[Table]:
        return self.opened.tables()

    @property
    def weights(self) -> Any:
        return self.opened.weights

    def held(self, user: str) -> Table:
        return self.opened.source.held(self.opened.columns, user)

    @staticmethod
    def open(
        records: Sequence[Record], data: Any, weights: Any, also: Sequence[str] = (), supplied: Iterable[str] = ()
    ) -> "AskedRows":
        """The inputs of some models, and `also` more columns. The data may lack those that will be `supplied`.

        The weights are those given, or else the column that the first fit used, if the data have it.
        """
        named = [*also, *(name for name in (weights, records[0].weights) if isinstance(name, str))]
        wanted = [*(name for record in records for name in applying.input_columns(record)), *named]
        source = open_source(data, wanted, partial(applying.known_levels, records[0]))
        weights = records[0].weights if weights is None and records[0].weights in source.names else weights
        absent = set(supplied) - set(source.names)
        inputs = [name for record in records for name in applying.open_data(record, source).columns]
        columns = [*(name for name in inputs if name not in absent), *also, *([weights] * isinstance(weights, str))]
        source.check_weights(weights, columns := source.checked(columns))
        return AskedRows(applying.Opened(source, columns, weights))


def kept_rows(table: Table, frame: Frame) -> Table:
    """The rows of a table that a frame of it has kept."""
    return table if frame.kept is None else part_of(table, frame.kept)


def unfamiliar_gaps(record: Record, frame: Frame) -> applying.Counts:
    """The rows that were left out for a gap in a column that had none in the fit."""
    known = record.familiar.columns_with_gaps if record.familiar else ()
    return Counter({name: count for name, count in frame.missing.items() if name not in known})


def part_of(table: Table, rows: Any) -> Table:
    """Some rows as a block with a key of its own, so that they draw other random numbers than the rest do."""
    part = table.take(rows)
    part.origin, part.first_row = table.origin, table.first_row + (int(rows[0]) if len(rows) else 0)
    return part


def needed_variables(record: Record) -> list[Variable]:
    trials = [Variable(code) for role, code in record.response.parts.items() if role == "trials"]
    counts = [Variable(code, dispensable=True) for role, code in record.response.parts.items() if role == "mean_of"]
    return [*record.fit.predictor.variables, *trials, *counts]


def predictable(records: Sequence[Record], table: Table, weights: Any, also: Iterable[Variable] = ()) -> Frame:
    """The rows that have some weight, a prediction from each model, and `also` these variables."""
    frame = read_frame(table, [*(variable for each in records for variable in needed_variables(each)), *also], weights)
    for record in records:
        frame = applying.with_predictions(record, frame)
    return frame


def require_input(record: Record, name: str) -> None:
    if name not in (known := applying.input_columns(record)):
        raise unknown("input column", name, known)


def constant(value: Any, n_rows: int) -> pd.Series:
    """A column that has one value in every row."""
    if isinstance(value, str):
        return pd.Series(pd.Categorical.from_codes(np.zeros(n_rows, np.int8), [value], validate=False))
    return pd.Series(value, pd.RangeIndex(n_rows))


class ColumnSummary(NamedTuple):
    """Of one column. It adds up across blocks."""

    orders: list[tuple[Level, ...]]
    """For a factor, the levels that occur in each block, in any order that it declares."""
    samples: list[Floats]
    """For a number, each block's extremes and some of its other values."""
    dates: int

    @staticmethod
    def of(rows: AskedRows, name: str) -> "ColumnSummary":
        survey = rows.tables.total(partial(_survey, name))
        if not any(map(len, (*survey.orders, *survey.samples))):
            raise InputError(f"{name!r} has no values in these rows.")
        return survey

    @property
    def levels(self) -> list[Level] | None:
        return merge_orders(list(dict.fromkeys(self.orders)), is_meant=False) if self.orders else None

    @property
    def numbers(self) -> Floats:
        return np.concatenate(self.samples)

    def grid(self) -> list[Any]:
        """The levels, or values that occur: all of them if they are few, and else evenly spaced quantiles."""
        if self.levels is not None:
            return self.levels
        values = np.unique(self.numbers)
        if len(values) > GRID_POINTS:
            values = np.unique(np.quantile(self.numbers, np.linspace(0, 1, GRID_POINTS), method="nearest"))
        return list(pd.to_datetime(values, unit="D")) if self.dates else values.tolist()


def _survey(name: str, table: Table) -> ColumnSummary:
    if (column := table.column(name)).ndim != 1:
        raise InputError(f"{name!r} is a matrix, and a single column is needed here.")
    if table.is_factor(name) or column.dtype.kind == "b":
        labels = table.labels(name)
        seen = [labels.levels[code] for code in np.flatnonzero(np.bincount(labels.codes + 1)[1:]).tolist()]
        return ColumnSummary([tuple(seen if labels.declared else sort_levels(seen))], [], 0)
    values = table.numbers(name)
    values = values[np.isfinite(values)]
    if len(values) > _SURVEYED_ROWS:
        values = np.r_[values.min(), values.max(), values[lots(0, len(values)) < _SURVEYED_ROWS / len(values)]]
    return ColumnSummary([], [values], int(column.dtype.kind == "M"))


def values_of(record: Record, rows: AskedRows, name: str) -> list[Any]:
    """The model's levels of a column, or else the data's, or a grid."""
    known = applying.known_levels(record)
    return list(known[name]) if name in known else ColumnSummary.of(rows, name).grid()
