"""Applying a fit's record to rows."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from nllfit.errors import InputError, unknown
from nllfit.families.base import Family, Level, Params
from nllfit.families.distribution import Distribution
from nllfit.families.maths import Array
from nllfit.families.observed import Observed
from nllfit.formula.frame import Frame, Variable, read_frame
from nllfit.methods.base import Record
from nllfit.methods.outcome import Outcome
from nllfit.methods.predictor import Quantity
from nllfit.tables.source import open_table
from nllfit.tables.table import Table


class Labelled(NamedTuple):
    """The rows that have both inputs and a response."""

    family: Family
    frame: Frame
    observed: Observed


def input_columns(record: Record) -> list[str]:
    """The columns that prediction needs."""
    trials = [Variable(code) for role, code in record.response.parts.items() if role == "trials"]
    return list(dict.fromkeys(name for v in (*record.fit.predictor.variables, *trials) for name in v.columns))


def open_inputs(record: Record, data: Any) -> Table:
    """The data as a table. In a file, the model's columns mark the header, and its levels are read as text."""
    if isinstance(data, Table):
        return data
    optional = [*record.response.columns, *([record.weights] if record.weights else [])]
    return open_table(data, [*input_columns(record), *optional], lambda: _known_levels(record))


def _known_levels(record: Record) -> dict[str, Sequence[Level]]:
    def within(node: Any) -> Iterator[tuple[str, Sequence[Level]]]:
        if hasattr(node, "levels") and hasattr(node, "variable"):
            yield str(node.variable), node.levels
        elif is_dataclass(node):
            yield from within([getattr(node, field.name) for field in fields(node)])
        elif isinstance(node, dict | list | tuple):
            for part in node.values() if isinstance(node, dict) else node:
                yield from within(part)

    has_named_classes = record.family.has_classes and record.family.levels != (0, 1)
    return dict(within(record.fit.predictor)) | (
        {record.response.name: record.family.levels} if has_named_classes else {}
    )


def read_labelled(record: Record, data: Any, weights: Any = None) -> Labelled:
    """The weights are those given, or else the column that the fit used, if the data have it."""
    table = open_inputs(record, data)
    outcome = Outcome.of(record.response, record.family, table)
    weights = record.weights if weights is None and record.weights in table.names else weights
    frame = read_frame(table, [*outcome.roles.values(), *record.fit.predictor.variables], weights)
    return Labelled(outcome.family, frame, outcome.observe(frame))


def predict(record: Record, data: Any, uncertainty: bool = False) -> Distribution:
    return record.fit.predictor.predict(*_read_inputs(record, data), uncertainty)


def check_level(level: float) -> None:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise InputError(f"The level is a probability such as 0.9, not {level!r}.")


def interval(record: Record, data: Any, level: float, of: str) -> tuple[Array, Array]:
    check_level(level)
    family, frame, given = _read_inputs(record, data)
    if of != "y":
        with np.errstate(all="ignore"):
            return record.fit.predictor.bounds(family, frame, _quantity(of, family, given), level)
    if not family.ordered:
        raise InputError(f"Classes with no order have no interval. Try of={family.labels[0]!r}.")
    averaged = record.fit.predictor.predict(family, frame, given, uncertainty=True)
    lower, upper = averaged.quantiles([(1 - level) / 2, (1 + level) / 2]).T
    return lower, upper


def _read_inputs(record: Record, data: Any) -> tuple[Family, Frame, Params]:
    table = open_inputs(record, data)
    outcome = Outcome.for_prediction(record.response, record.family, table)
    frame = read_frame(table, [*record.fit.predictor.variables, *outcome.roles.values()])
    given = {name: frame.spread_out(np.array(values)) for name, values in outcome.given(frame).items()}
    return outcome.family, frame, given


def _quantity(name: str, family: Family, given: Params) -> Quantity:
    places = {label: (p, j) for p in family.parameters for j, label in enumerate(p.value_labels)}
    if name == "mean":
        return lambda params: Distribution(family, params | given).mean()
    if name not in places:
        raise unknown("quantity", name, ["y", "mean", *places])
    parameter, j = places[name]
    return lambda params: params[parameter.name][:, j] if parameter.columns else params[parameter.name]
