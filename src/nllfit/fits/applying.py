"""Applying a fit's record to rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from nllfit.blocks import Blocks
from nllfit.errors import InputError
from nllfit.families.base import Family, Level, Params
from nllfit.families.distribution import Distribution, Floats
from nllfit.families.observed import Observed
from nllfit.fits.outcome import Outcome
from nllfit.fits.predictor import Uncertainty
from nllfit.fits.quantities import Of, of_parameters
from nllfit.fits.quantities import check_level as check_level
from nllfit.fits.record import Record
from nllfit.fits.sampling import JointDraws
from nllfit.formula.frame import Frame, Variable, read_frame
from nllfit.formula.parser import Side, parse_formula
from nllfit.tables.source import Source, open_source
from nllfit.tables.table import Table

_IN_MEMORY = "Other than to predict, score or report, a model"
_ENDS = pd.Index(["lower", "upper"])

Counts: TypeAlias = Counter[str]
"""The unfamiliar rows, by column."""


class Labelled(NamedTuple):
    """The rows that have both inputs and a response."""

    family: Family
    frame: Frame
    observed: Observed


def input_columns(record: Record) -> list[str]:
    """The columns that prediction needs."""
    trials = [Variable(code) for role, code in record.response.parts.items() if role == "trials"]
    return list(dict.fromkeys(name for v in (*record.fit.predictor.variables, *trials) for name in v.columns))


def dispensable_columns(record: Record) -> set[str]:
    """Those that only name the groups of random effects."""
    variables = record.fit.predictor.variables
    names = {name for variable in variables if variable.dispensable for name in variable.columns}
    return names and names - {name for variable in variables if not variable.dispensable for name in variable.columns}


class Opened(NamedTuple):
    """Data that a model is to read."""

    source: Source
    columns: list[str]
    weights: Any

    def tables(self) -> Blocks[Table]:
        return self.source.tables(self.columns)


def open_data(record: Record, data: Any, labelled: bool = False, weights: Any = None) -> Opened:
    """In a file, the model's columns mark the header, and its levels are read as text.

    The weights are those given, or else the column that the fit used, if the data have it.
    """
    columns, of_response = input_columns(record), record.response.columns
    named = [name for name in (weights, record.weights) if isinstance(name, str)]
    source = open_source(data, [*columns, *of_response, *named], lambda: known_levels(record))
    if absent := dispensable_columns(record) - set(source.names):
        columns = [name for name in columns if name not in absent]
    if not labelled:
        counts = Variable(record.response.parts.get("mean_of", "1")).columns
        return Opened(source, [*columns, *(name for name in counts if name in source.names)], None)
    weights = record.weights if weights is None and record.weights in source.names else weights
    columns = list(dict.fromkeys([*columns, *of_response, *([weights] if isinstance(weights, str) else [])]))
    source.check_weights(weights, columns)
    return Opened(source, columns, weights)


def open_inputs(record: Record, data: Any) -> Table:
    """The data as one table."""
    source, columns, _ = open_data(record, data)
    return source.held(columns, _IN_MEMORY)


def _factors(node: Any) -> Iterator[Any]:
    """Whatever has a `variable` and its `levels`, anywhere within a predictor."""
    if hasattr(node, "levels") and hasattr(node, "variable"):
        yield node
    elif is_dataclass(node):
        yield from _factors([getattr(node, field.name) for field in fields(node)])
    elif isinstance(node, dict | list | tuple):
        for part in node.values() if isinstance(node, dict) else node:
            yield from _factors(part)


def known_levels(record: Record) -> dict[str, Sequence[Level]]:
    """By column or expression."""
    levels = {str(factor.variable): factor.levels for factor in _factors(record.fit.predictor)}
    has_named_classes = record.family.has_classes and record.family.levels != (0, 1)
    return levels | ({record.response.name: record.family.levels} if has_named_classes else {})


def reference_levels(record: Record) -> dict[str, Level]:
    """For each factor that has one, the level against which the others are coded. The first formula has its way."""
    coded = [factor for factor in _factors(record.fit.predictor) if getattr(factor, "reference", None) is not None]
    references: dict[str, Level] = {}
    for factor in coded:
        references.setdefault(str(factor.variable), factor.levels[factor.reference])
    return references


def formula_sides(record: Record) -> dict[str, Side]:
    """The terms of each parameter that has a formula."""
    return parse_formula(record.formula).sides([p.name for p in record.family.parameters], input_columns(record), ())


def read_labelled(record: Record, data: Any, weights: Any = None) -> Labelled:
    source, columns, weights = open_data(record, data, True, weights)
    table = source.held(columns, _IN_MEMORY)
    outcome = Outcome.of(record.response, record.family, table)
    frame = read_frame(table, [*outcome.roles.values(), *record.fit.predictor.variables], weights)
    frame = with_predictions(record, frame)
    return Labelled(outcome.family, frame, outcome.observe(frame))


def with_predictions(record: Record, frame: Frame) -> Frame:
    """Without the rows whose gaps leave no prediction, as where every part of a blend needs what is missing."""
    optional = {v: frame[v] for v in record.fit.predictor.variables if v.optional and v in frame.values}
    gaps = {
        v: x.codes < 0 if v.kind == "labels" else np.isnan(x) for v, x in optional.items() if getattr(x, "ndim", 1) == 1
    }
    if not len(rows := np.flatnonzero(np.any(list(gaps.values()), axis=0))):
        return frame
    some = frame.take(rows)
    centre = record.fit.predictor.locate(record.family, some, uncertainty=False).centre[some.kept]
    if not len(lost := rows[np.isnan(centre.reshape(len(rows), -1)[:, 0])]):
        return frame
    missing = Counter({name: int(gap[lost].sum()) for variable, gap in gaps.items() for name in variable.columns})
    kept = frame.take(np.delete(np.arange(frame.n_rows), lost))
    return replace(kept, missing=frame.missing + missing, incomplete=frame.incomplete + len(lost))


def predict(record: Record, data: Any, uncertainty: bool = False) -> Distribution:
    return predict_and_count(record, data, uncertainty)[0]


def predict_and_count(record: Record, data: Any, uncertainty: bool = False) -> tuple[Distribution, Counts]:
    distribution, counts, _ = _predict(record, data, uncertainty)
    return distribution, counts


def predict_both(record: Record, data: Any) -> tuple[Distribution, Distribution, Counts]:
    """At the estimates, and with the uncertainty about them. An ensemble or a Gaussian process has only the one."""
    plain, counts, has_all_doubt = _predict(record, data, False)
    return plain, plain if has_all_doubt else predict(record, data, True), counts


def _predict(record: Record, data: Any, uncertainty: bool) -> tuple[Distribution, Counts, bool]:
    parts = open_data(record, data).tables().each(partial(_locate, record, uncertainty))
    families, uncertainties, givens, counts, frames = zip(*parts, strict=True)
    located, given = uncertainties[0], givens[0]
    if len(uncertainties) > 1:
        located = Uncertainty.joined(uncertainties)
        given = {name: np.concatenate([part[name] for part in givens]) for name in given}
    predictor = record.fit.predictor
    distribution = predictor.distribution(families[0], located, given)
    if located.covariance is not None or located.centre.ndim == 3:
        distribution.joint = JointDraws(
            predictor, families[0], list(zip(frames, uncertainties, strict=True)), given, uncertainty
        )
    return distribution, _total(counts), located.centre.ndim == 3 or getattr(predictor, "always_averages", False)


def _locate(
    record: Record, uncertainty: bool, table: Table
) -> tuple[Family, Uncertainty, Params, Counts, Frame | None]:
    family, frame, given = read_inputs(record, table)
    located = record.fit.predictor.locate(family, frame, uncertainty)
    # Joint draws read the inputs again, so they are kept wherever the rows have something uncertain to share.
    kept = frame.detached() if located.covariance is not None else None
    return family, located, given, count_unfamiliar(record, frame), kept


def count_unfamiliar(record: Record, frame: Frame, with_dropped: bool = True) -> Counts:
    return record.familiar.count(frame, with_dropped) if record.familiar else Counter()


def _total(counts: Sequence[Counts]) -> Counts:
    return sum(counts[1:], counts[0])


def unfamiliar_table(record: Record, data: Any) -> pd.DataFrame:
    if (familiar := record.familiar) is None:
        raise InputError("This model's file does not say what its inputs were like. Fit the model again.")
    columns = input_columns(record)

    def of_block(table: Table) -> tuple[pd.DataFrame, Counts]:
        with_gaps = [replace(variable, optional=True) for variable in record.fit.predictor.variables]
        flags = familiar.flags(read_frame(table, with_gaps))
        index = pd.RangeIndex(table.n_rows) if table.index is None else table.index
        return pd.DataFrame({name: flags.get(name, False) for name in columns}, index), Counter()

    return stacked(open_data(record, data).tables(), of_block)[0]


def interval_table(record: Record, data: Any, level: float, of: Of) -> tuple[pd.DataFrame, Counts]:
    check_level(level)

    def of_block(table: Table) -> tuple[pd.DataFrame, Counts]:
        family, frame, given = read_inputs(record, table)
        bounds = np.column_stack(_bounds(record, family, frame, given, level, of))
        return pd.DataFrame(bounds, table.index, _ENDS.view()), count_unfamiliar(record, frame)

    return stacked(open_data(record, data).tables(), of_block)


def stacked(
    tables: Blocks[Table], function: Callable[[Table], tuple[pd.DataFrame, Counts]]
) -> tuple[pd.DataFrame, Counts]:
    """A result for every row, under the data's own index if they have one."""
    results = tables.each(lambda table: (*function(table), table.index is not None))
    parts, counts, has_index = zip(*results, strict=True)
    return parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=not has_index[0]), _total(counts)


def interval(record: Record, table: Table, level: float, of: Of) -> tuple[Floats, Floats]:
    check_level(level)
    return _bounds(record, *read_inputs(record, table), level, of)


def _bounds(record: Record, family: Family, frame: Frame, given: Params, level: float, of: Of) -> tuple[Floats, Floats]:
    if of != "y":
        with np.errstate(all="ignore"):
            predictor = record.fit.predictor
            return predictor.bounds(family, frame, of_parameters(of, family, given, predictor.at), level)
    if not family.ordered:
        raise InputError(f"Classes with no order have no interval. Try of={family.labels[0]!r}.")
    averaged = record.fit.predictor.predict(family, frame, given, uncertainty=True)
    lower, upper = averaged.quantiles([(1 - level) / 2, (1 + level) / 2]).T
    return lower, upper


def read_inputs(record: Record, table: Table) -> tuple[Family, Frame, Params]:
    outcome = Outcome.for_prediction(record.response, record.family, table)
    frame = read_frame(table, [*record.fit.predictor.variables, *outcome.roles.values()])
    if counts := outcome.roles.get("mean_of"):  # With no observation to average, what is predicted is a single one.
        frame.values[counts] = np.where(frame[counts] == 0, 1.0, frame[counts])
    given = {name: frame.spread_out(np.array(values)) for name, values in outcome.given(frame).items()}
    return outcome.family, frame, given
