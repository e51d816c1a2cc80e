"""The average of a quantity over some rows, as they are or with some columns set."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from operator import length_hint
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from nllfit.errors import InputError
from nllfit.fits.applying import Counts, known_levels
from nllfit.fits.quantities import Of, check_level, of_distribution
from nllfit.fits.record import Record
from nllfit.formula.expressions import quote
from nllfit.formula.frame import Variable
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.questions.columns import (
    AskedRows,
    constant,
    kept_rows,
    predictable,
    require_input,
    unfamiliar_gaps,
    values_of,
)
from nllfit.questions.groups import places_of_groups
from nllfit.questions.intervals import Glimpse, degrees_of, ends, multiple
from nllfit.questions.sums import RowSums, Scenario, standard_errors, weighted_sums
from nllfit.tables.columns import Level, merge_orders, sort_levels
from nllfit.tables.table import Table

Names: TypeAlias = str | Sequence[str] | None
At: TypeAlias = Names | Mapping[str, Any]
Key: TypeAlias = tuple[Any, ...]

MOST_AVERAGES = 10_000
"""Settings times groups. Each takes a prediction."""


@dataclass(frozen=True)
class Averages:
    """For each group of rows and each scenario."""

    record: Record
    groups: list[Key]
    values: Floats
    """(groups, scenarios)."""
    moves: Floats
    """(groups, scenarios, n), as in `RowSums`."""
    glimpse: Glimpse
    unfamiliar: Counts
    named: set[str]
    """The columns that are set, or that split the rows."""

    @staticmethod
    def of(
        record: Record, rows: AskedRows, of: Of, scenarios: Sequence[Scenario], at: list[str], by: list[str]
    ) -> "Averages":
        of_distribution(of, record.family)  # A wrong name is refused before the rows are read.
        found = rows.tables.total(partial(_of_block, record, rows.weights, of, scenarios, by))
        if not found.sums:
            raise InputError("No row has all of the model's inputs and some weight, so there is nothing to average.")
        _require_few(len(found.sums) * len(scenarios))
        orders = [merge_orders(list(dict.fromkeys(found.orders[name])), is_meant=False) for name in by]
        places = [{level: place for place, level in enumerate(order)} for order in orders]
        groups = sorted(found.sums, key=lambda key: [place[level] for place, level in zip(places, key, strict=True)])
        sums = [found.sums[group] for group in groups]
        values, moves = np.array([s.values / s.weight for s in sums]), np.array([s.moves / s.weight for s in sums])
        return Averages(record, groups, values, moves, found.glimpses[0], found.unfamiliar, {*at, *by})

    def errors(self, moves: Floats) -> tuple[Floats, Floats]:
        """The standard errors and degrees of freedom of what has these moves, as flat vectors.

        The average of the groups that were seen is known better than that of groups like them, which is what the
        fixed effects estimate. Unless the question names the groups, its error is the larger of the two.
        """
        lines = moves.reshape(-1, moves.shape[-1])
        errors = standard_errors(self.record, lines)
        if unnamed := places_of_groups(self.record, self.named):
            of_fixed = lines.copy()
            for at in unnamed:
                of_fixed[:, at] = 0
            errors = np.maximum(errors, standard_errors(self.record, of_fixed))
        return errors, degrees_of(self.record, lines, self.glimpse.degrees)

    def index(self, by: list[str], names: list[str], keys: Sequence[Key]) -> pd.Index:
        """For a table that has these keys within each group."""
        lines = [(*group, *key) for group in self.groups for key in keys]
        return index_of(lines, [*by, *names])


def index_of(lines: Sequence[Key], names: list[str]) -> pd.Index:
    if len(names) < 2:
        return pd.Index([line[0] for line in lines], name=names[0]) if names else pd.RangeIndex(len(lines))
    # With levels in order of appearance the index counts as sorted, so pandas looks rows up without a warning.
    parts = (pd.factorize(pd.Index([line[j] for line in lines], dtype=object)) for j in range(len(names)))
    codes, levels = zip(*parts, strict=True)
    return pd.MultiIndex(levels, codes, names=names)


def average(
    record: Record, data: Any, of: Of, at: At, by: Names, weights: Any, level: float
) -> tuple[pd.DataFrame, Counts]:
    check_level(level)
    named, by = dict(at) if isinstance(at, Mapping) else dict.fromkeys(as_names(at, "at")), as_names(by, "by")
    for name in named:
        require_input(record, name)
    supplied = [name for name, values in named.items() if values is not None or name in known_levels(record)]
    rows = AskedRows.open([record], data, weights, by, supplied)
    grids = [values_of(record, rows, name) if v is None else _listed(name, v) for name, v in named.items()]
    _require_few(prod(map(len, grids)))
    settings = list(product(*grids))
    found = Averages.of(
        record, rows, of, [setting(dict(zip(named, key, strict=True))) for key in settings], list(named), by
    )
    estimates, (errors, degrees) = found.values.ravel(), found.errors(found.moves)
    lower, upper = ends(estimates, errors, multiple(level, degrees), found.glimpse.scale)
    columns = {"estimate": estimates, "std_error": errors, "lower": lower, "upper": upper}
    return pd.DataFrame(columns, found.index(by, list(named), settings)), found.unfamiliar


def setting(values: Mapping[str, Any]) -> Scenario:
    """The scenario in which every row has these values."""
    return lambda table: ({name: constant(value, table.n_rows) for name, value in values.items()}, 1.0)


def as_names(names: Names, argument: str) -> list[str]:
    listed: list[Any] = [] if names is None else list(names) if isinstance(names, list | tuple) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise InputError(f"{argument} takes the name of a column, or a list of names.")
    return list(dict.fromkeys(listed))


def _listed(name: str, values: Any) -> list[Any]:
    _require_few(length_hint(values))
    listed = pd.Series(list(values) if pd.api.types.is_list_like(values) else [values])
    if listed.empty or listed.isna().any():
        raise InputError(f"at needs one or more values for {name!r}, and none may be missing.")
    return listed.tolist()


def _require_few(count: int) -> None:
    if count > MOST_AVERAGES:
        raise InputError(
            f"That asks for {count:,} averages or more, and the limit is {MOST_AVERAGES:,}. Name fewer values, or cut "
            "the column that splits the rows into bands."
        )


class _Found(NamedTuple):
    """What adds up across blocks."""

    sums: dict[Key, RowSums]
    orders: dict[str, list[tuple[Level, ...]]]
    glimpses: list[Glimpse]
    unfamiliar: Counts


def _of_block(
    record: Record, weights: Any, of: Of, scenarios: Sequence[Scenario], by: list[str], table: Table
) -> _Found:
    found = _Found({}, {name: [] for name in by}, [], Counter())
    # What a scenario sets may be absent, or have gaps. But a slope needs the row's own value.
    first, _ = scenarios[0](table)
    numbers = [Variable(quote(name)) for name, column in first.items() if column.dtype.kind == "f"]
    frame = predictable([record], table.with_columns(first), weights, numbers)
    if not frame.n_rows:
        return found
    found.glimpses.append(Glimpse.of(record, kept_rows(frame.table, frame), of))
    found.unfamiliar.update(unfamiliar_gaps(record, frame))
    table, frequencies = kept_rows(table, frame), frame.weights
    for name in by:
        labels = table.labels(name)
        found.orders[name].append(tuple(labels.levels if labels.declared else sort_levels(labels.levels)))
    for key, rows in _groups(table, by, len(scenarios)):
        some, shares = (table, frequencies) if rows is None else (table.take(rows), frequencies[rows])
        found.sums[key], unfamiliar = weighted_sums(record, some, shares, of, scenarios)
        found.unfamiliar.update(unfamiliar)
    return found


def _groups(table: Table, by: list[str], scenarios: int) -> Iterator[tuple[Key, Ints | None]]:
    """Each combination of levels that occurs, with its rows. A row with a gap there is in none."""
    if not by:
        yield (), None
        return
    labels = [table.labels(name) for name in by]
    groups = pd.DataFrame({j: each.codes for j, each in enumerate(labels)}).groupby(list(range(len(by)))).indices
    _require_few(len(groups) * scenarios)
    for codes, rows in groups.items():
        if min(codes := np.atleast_1d(codes)) >= 0:
            yield tuple(each.levels[code] for each, code in zip(labels, codes, strict=True)), rows
