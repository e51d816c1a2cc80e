"""A block of rows with named columns, which knows where it came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from nllfit.errors import InputError, unknown
from nllfit.tables.columns import Labels, Numbers, is_factor, to_labels, to_numbers, words_as_numbers


@dataclass(frozen=True)
class Origin:
    """The file or partition that rows came from."""

    name: str

    def place(self, row: int) -> str:
        return f"data row {row + 1:,} of {self.name}"


class Table:
    """Columns are fetched and converted when first asked for, so those that a model ignores cost nothing."""

    def __init__(
        self,
        names: Sequence[str],
        fetch: Callable[[int], Any],
        n_rows: int,
        *,
        index: Any = None,
        origin: Origin | None = None,
        first_row: int = 0,
    ) -> None:
        """`fetch` gives the column at a position: a pandas Series, a NumPy array or a SciPy sparse matrix."""
        self.names, self._fetch, self.n_rows = list(names), fetch, n_rows
        self.index, self.origin, self.first_row = index, origin, first_row
        self._columns: dict[str, Any] = {}
        self._labels: dict[str, Labels] = {}

    def place(self, row: int) -> str:
        """How to find a row, for a message."""
        if self.origin is None:
            return f"row {row + 1:,} (index {row if self.index is None else self.index[row]})"
        return self.origin.place(self.first_row + row) + ("" if self.index is None else f" (index {self.index[row]})")

    @property
    def key(self) -> tuple[str, int]:
        """Tells it from the other blocks of its source."""
        return self.origin.name if self.origin else "", self.first_row

    def emptied(self) -> "Table":
        """With no columns, but still able to name its rows."""
        return Table([], [].__getitem__, self.n_rows, index=self.index, origin=self.origin, first_row=self.first_row)

    def original(self, as_text: bool) -> pa.Table:
        """The columns, for writing out again. A text file's are as it spelled them, or else typed."""
        keys = [name for name in getattr(self.index, "names", ()) if name is not None and name not in self.names]
        columns = {str(key): self.index.get_level_values(key) for key in keys}
        columns |= {name: self.column(name) for name in self.names}
        try:
            return pa.table({name: pa.array(c, from_pandas=True) for name, c in columns.items() if c.ndim == 1})
        except pa.ArrowException as error:
            raise InputError(f"A column of the table cannot be written to a file: {error}.") from None

    def take(self, rows: NDArray[np.intp]) -> "Table":
        """Some of the rows. Messages still name them as they stand in the whole table."""
        return _View(self, np.asarray(rows), {})

    def with_columns(self, columns: Mapping[str, Any]) -> "Table":
        """The table with these arrays added, or in place of the columns with their names."""
        return _View(self, None, columns)

    def column(self, name: str) -> Any:
        """The column as it came."""
        if name not in self._columns:
            if name not in self.names:
                raise unknown("column", name, self.names)
            if self.names.count(name) > 1:
                raise InputError(f"There are {self.names.count(name)} columns called {name!r}. Rename all but one.")
            self._columns[name] = self._fetch(self.names.index(name))
        return self._columns[name]

    def is_factor(self, name: str) -> bool:
        column = self.column(name)
        return column.ndim == 1 and column.dtype.kind not in "biufmM" and is_factor(self.labels(name))

    def labels(self, name: str) -> Labels:
        if name not in self._labels:
            if self.column(name).ndim != 1:
                raise InputError(f"{name!r} is a matrix, so it cannot be a factor.")
            try:
                self._labels[name] = to_labels(self.column(name))
            except (TypeError, NotImplementedError):
                raise InputError(f"Column {name!r} holds lists or objects. Give numbers or text.") from None
        return self._labels[name]

    def numbers(self, name: str) -> Numbers:
        """A float vector, or a matrix as it came."""
        column = self.column(name)
        if column.dtype.kind == "c" or (column.ndim != 1 and column.dtype.kind not in "biuf"):
            raise InputError(f"{name!r} holds {column.dtype} values. It must hold real numbers.")
        if column.ndim != 1:
            return sparse.csr_array(column) if sparse.issparse(column) else column
        if (values := to_numbers(column)) is not None:
            return values
        return words_as_numbers(self.labels(name), name, self.place)


class _View(Table):
    """It leaves the reading of each column to the whole table, so that a fold sees the same types and levels."""

    def __init__(self, whole: Table, rows: NDArray[np.intp] | None, own: Mapping[str, Any]) -> None:
        names = [*whole.names, *(name for name in own if name not in whole.names)]
        index = whole.index if rows is None or whole.index is None else whole.index[rows]
        count = whole.n_rows if rows is None else len(rows)
        super().__init__(names, lambda position: _taken(whole, rows, own, names[position]), count, index=index)
        self._whole, self._rows, self._own = whole, rows, own

    def _chosen(self, values: Any) -> Any:
        return values if self._rows is None else values[self._rows]

    def place(self, row: int) -> str:
        return self._whole.place(row if self._rows is None else int(self._rows[row]))

    def is_factor(self, name: str) -> bool:
        return super().is_factor(name) if name in self._own else self._whole.is_factor(name)

    def labels(self, name: str) -> Labels:
        return super().labels(name) if name in self._own else self._chosen(self._whole.labels(name))

    def numbers(self, name: str) -> Numbers:
        return super().numbers(name) if name in self._own else self._chosen(self._whole.numbers(name))


def _taken(whole: Table, rows: NDArray[np.intp] | None, own: Mapping[str, Any], name: str) -> Any:
    if name in own or rows is None:
        return own[name] if name in own else whole.column(name)
    column = whole.column(name)
    return (sparse.csr_array(column) if sparse.issparse(column) else getattr(column, "iloc", column))[rows]
