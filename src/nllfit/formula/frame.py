"""The values of a model's variables in a table: checked, and without the rows that cannot be used."""

from collections import Counter
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nllfit.blocks import lots
from nllfit.errors import InputError
from nllfit.formula.expressions import column_name, columns_of, evaluate
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.schema import stored
from nllfit.tables.columns import Labels, Numbers, to_labels
from nllfit.tables.table import Table


@stored("formula.variable", "code kind optional dispensable")
@dataclass(frozen=True)
class Variable:
    """An expression, and how it is read. A limit may be infinite, and is open where it is empty."""

    code: str
    kind: Literal["numbers", "labels", "limit"] = "numbers"
    optional: bool = False
    """Whether a row that lacks it is kept, with NaN or the code -1."""
    dispensable: bool = False
    """Whether a table may lack its column, in which case a frame has no values for it."""

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of(self.code)

    def __str__(self) -> str:
        return column_name(self.code) or self.code


def infer_variable(code: str, table: Table) -> Variable:
    """A bare column of text is a factor. All else is numbers."""
    name = column_name(code)
    return Variable(code, "labels" if name is not None and table.is_factor(name) else "numbers")


@dataclass
class Frame:
    table: Table
    values: dict[Variable, Any]
    """Numbers or Labels, for the rows that were kept."""
    kept: NDArray[np.intp] | None = None
    """Those rows' positions in the table, unless they are all of them."""
    missing: Counter[str] = field(default_factory=Counter)
    """How many values each column lacked."""
    incomplete: int = 0
    frequencies: NDArray[np.float64] | None = None
    first: int = 0
    """The rows that earlier blocks kept."""

    def __getitem__(self, variable: Variable) -> Any:
        return self.values[variable]

    @property
    def n_rows(self) -> int:
        return self.table.n_rows if self.kept is None else len(self.kept)

    @property
    def weights(self) -> NDArray[np.float64]:
        return np.broadcast_to(1.0, self.n_rows) if self.frequencies is None else self.frequencies

    def vector(self, variable: Variable) -> NDArray[np.float64]:
        if self[variable].ndim != 1:
            raise InputError(f"{str(variable)!r} is a matrix, and a single column is needed here.")
        return self[variable]

    def take(self, rows: NDArray[np.intp]) -> "Frame":
        values = {variable: column[rows] for variable, column in self.values.items()}
        weights = None if self.frequencies is None else self.frequencies[rows]
        return Frame(self.table, values, rows if self.kept is None else self.kept[rows], frequencies=weights)

    def detached(self) -> "Frame":
        """A copy that shares no memory with the user's data."""
        return replace(self, table=self.table.emptied(), values=deepcopy(self.values))

    def some(self, share: float) -> "Frame":
        """An evenly spread share of the rows."""
        return self if share >= 1 else self.take(np.flatnonzero(lots(self.first, self.n_rows) < share))

    def place(self, row: int) -> str:
        return self.table.place(row if self.kept is None else int(self.kept[row]))

    def spread_out(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Values of the kept rows, put back in the table's order with NaN in the others."""
        if self.kept is None:
            return values
        whole = np.full((self.table.n_rows, *values.shape[1:]), np.nan)
        whole[self.kept] = values
        return whole

    def require(self, holds: NDArray[np.bool_], variable: Variable, rule: str) -> None:
        """Refuse the first row in which a rule about a variable is broken."""
        if not holds.all():
            row = int(holds.argmin())
            values = self[variable]
            shown = repr(values.levels[values.codes[row]]) if isinstance(values, Labels) else f"{values[row]:.10g}"
            raise InputError(f"{str(variable)!r} is {shown} in {self.place(row)}, but {rule}.")


def read_frame(table: Table, variables: Iterable[Variable], weights: str | Numbers | None = None) -> Frame:
    """Evaluate the variables. Rows with a missing value or a weight of 0 are left out, and counted."""
    wanted = [v for v in dict.fromkeys(variables) if not v.dispensable or set(v.columns) <= set(table.names)]
    columns = [table.column(name) for variable in wanted for name in variable.columns]
    large = table.n_rows > 50_000 and all(column.ndim == 1 for column in columns)  # A matrix shares out its own rows.
    read = map_threads(lambda v: _read(v, table), wanted) if large else [_read(v, table) for v in wanted]
    frame = Frame(table, {variable: values for variable, (values, _) in zip(wanted, read, strict=True)})
    suspects = {variable: rows for variable, (_, rows) in zip(wanted, read, strict=True) if rows is not None}

    gaps = {name: _gaps(table, name) for variable in suspects if not variable.optional for name in variable.columns}
    if weights is not None:
        frame.frequencies = _frequencies(table, weights)
        gaps[weights if isinstance(weights, str) else "weights"] = np.isnan(frame.frequencies)
    if not gaps and not suspects:
        return frame
    dropped = np.logical_or.reduce([np.zeros(table.n_rows, bool), *gaps.values()])
    frame.missing, frame.incomplete = +Counter({name: int(gap.sum()) for name, gap in gaps.items()}), int(dropped.sum())
    if frame.frequencies is not None:
        dropped = dropped | (frame.frequencies == 0)
    for variable, rows in suspects.items():
        if (faulty := rows & ~(dropped | _any_gaps(table, variable) if variable.optional else dropped)).any():
            raise _not_finite(variable, table, int(faulty.argmax()))
    if dropped.any():
        kept = frame.kept = np.flatnonzero(~dropped)
        frame.values = {variable: values[kept] for variable, values in frame.values.items()}
        frame.frequencies = None if frame.frequencies is None else frame.frequencies[kept]
    return frame


def _read(variable: Variable, table: Table) -> tuple[Any, NDArray[np.bool_] | None]:
    """A variable's values, and the rows, if there are any, in which it is missing or not finite."""
    name = column_name(variable.code)
    if variable.kind == "labels" and name is not None:
        labels = table.labels(name)
        return labels, labels.codes < 0 if labels.codes.min(initial=0) < 0 else None
    values = evaluate(variable.code, table)
    if variable.kind == "limit":
        return values, None
    if name is not None and values.ndim == 1 and np.isfinite(values).all():
        return values, None
    bad = ~np.isfinite(_row_sums(values))
    if name is None:
        if not variable.columns and bad.any():
            raise InputError(f"{variable.code!r} is not a finite number.")
        values = np.where(gaps := _any_gaps(table, variable), np.nan, values)
        bad |= gaps
    return to_labels(values) if variable.kind == "labels" else values, bad if bad.any() else None


def _row_sums(values: Numbers) -> NDArray[np.float64]:
    """Sums show which rows of a matrix hold a NaN or an infinity, without a copy of it."""
    if values.ndim == 1:
        return values
    ones, rows = np.ones(values.shape[1]), values.shape[0]
    if sparse.issparse(values):
        return values @ ones
    return np.concatenate(map_threads(lambda first: values[first : first + 8192] @ ones, range(0, rows or 1, 8192)))


def _any_gaps(table: Table, variable: Variable) -> NDArray[np.bool_]:
    return np.logical_or.reduce([np.zeros(table.n_rows, bool), *(_gaps(table, name) for name in variable.columns)])


def _gaps(table: Table, name: str) -> NDArray[np.bool_]:
    column = table.column(name)
    if column.ndim == 1 and column.dtype.kind not in "biufmM":
        return table.labels(name).codes < 0
    values = table.numbers(name)
    gaps = np.isnan(_row_sums(values))
    if values.ndim == 2 and not sparse.issparse(values):  # Infinities of both signs also sum to NaN.
        gaps[gaps] = np.isnan(values[gaps]).any(axis=1)
    return gaps


def _not_finite(variable: Variable, table: Table, row: int) -> InputError:
    if column_name(variable.code) is not None:
        return InputError(
            f"{str(variable)!r} is infinite (inf) in {table.place(row)}. Correct that value, or leave it empty."
        )
    inputs = " and ".join(f"{name!r} is {np.asarray(table.column(name))[row]}" for name in variable.columns)
    return InputError(
        f"{variable.code} is {evaluate(variable.code, table)[row]} in {table.place(row)}, where {inputs}. "
        "Correct or remove that row, or change the formula."
    )


def _frequencies(table: Table, weights: str | Numbers) -> NDArray[np.float64]:
    try:
        values = table.numbers(weights) if isinstance(weights, str) else np.asarray(weights, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot use the weights. {error}") from None
    if values.shape != (table.n_rows,):
        raise InputError(f"The weights have shape {values.shape}, but there are {table.n_rows:,} rows.")
    if (bad := (values < 0) | (values == np.inf)).any():
        name, row = weights if isinstance(weights, str) else "weights", int(bad.argmax())
        raise InputError(f"{name!r} is {values[row]:g} in {table.place(row)}, but a weight is a frequency: 0 or above.")
    return values
