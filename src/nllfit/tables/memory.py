"""Tables that are already in memory: data frames, dicts of columns, and records."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from nllfit.errors import InputError
from nllfit.tables.columns import from_arrow, from_series, is_unordered
from nllfit.tables.table import Origin, Table


def in_memory(data: Any, wanted: Collection[str]) -> Table:
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        data = pd.DataFrame(map(dict, data))
    if isinstance(data, pd.Series) and data.index.inferred_type == "string":  # One row of a data frame.
        data = pd.DataFrame([data.to_dict()], [data.name])
    if isinstance(data, pd.DataFrame):
        return from_pandas(data)
    return _from_mapping(data, wanted) if isinstance(data, Mapping) else _from_other_frame(data)


def from_pandas(frame: pd.DataFrame, origin: Origin | None = None, first_row: int = 0) -> Table:
    labels = frame.columns.tolist()

    def fetch(position: int) -> pd.Series:
        return from_series(frame[labels[position]])

    names = list(map(str, labels))
    return Table(names, fetch, len(frame), index=frame.index, origin=origin, first_row=first_row)


def _from_mapping(data: Mapping[Any, Any], wanted: Collection[str]) -> Table:
    columns = {str(name): _as_column(str(name), values) for name, values in data.items()}
    sizes = {name: column.shape[0] for name, column in columns.items() if column.ndim}
    ruling = max(sizes, key=lambda name: (name in wanted, sizes[name]), default="")
    n_rows, names = sizes.get(ruling, 1 if columns else 0), list(columns)

    def fetch(position: int) -> Any:
        name, column = names[position], columns[names[position]]
        if column.ndim == 0:
            return from_series(pd.Series(np.full(n_rows, column)))
        if column.ndim > 2:
            raise InputError(f"{name!r} has {column.ndim} dimensions. Give a column or a matrix.")
        if column.shape[0] != n_rows:
            raise InputError(f"{name!r} has {column.shape[0]:,} rows, but {ruling!r} has {n_rows:,}.")
        return from_series(column) if isinstance(column, pd.Series) else column

    return Table(names, fetch, n_rows)


def _as_column(name: str, values: Any) -> Any:
    if isinstance(values, pd.Series) or sparse.issparse(values):
        return values
    if isinstance(values, np.ma.MaskedArray):
        return pd.Series(values) if values.ndim == 1 else np.ma.filled(values.astype(float), np.nan)
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name!r} differ in length.") from None
    # NumPy would turn the NaN in ["a", nan] into the text "nan".
    return (
        pd.Series(values)
        if isinstance(values, list | tuple) and array.ndim == 1 and array.dtype.kind in "OU"
        else array
    )


def _from_other_frame(data: Any) -> Table:
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise InputError(
            f"Cannot read a table from a {type(data).__name__}. "
            "Give a data frame, a path, a list of records, or a dict of columns such as {'X': matrix, 'y': values}."
        )
    names = frame.columns

    def fetch(position: int) -> pd.Series:
        column = frame.get_column(names[position])
        is_polars = frame.implementation.is_polars() or (
            isinstance(data, pa.Table) and is_unordered(data.field(position))
        )
        if column.dtype == nw.Categorical and is_polars:  # Unlike an Enum, it has no set order.
            column = column.cast(nw.String)
        return from_arrow(column.to_arrow())

    return Table(names, fetch, len(frame))
