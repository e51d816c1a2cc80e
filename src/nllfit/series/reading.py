"""From rows in any order to a panel. A table may have many millions, so few arrays here are as long as it is."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from nllfit.errors import InputError, listed
from nllfit.formula.expressions import quote
from nllfit.formula.frame import Variable
from nllfit.plumbing.schema import stored
from nllfit.series.arrays import Column, Floats, Integers, Mask
from nllfit.series.calendar import Calendar, written
from nllfit.series.frequency import infer_calendar
from nllfit.series.panel import Panel, runs
from nllfit.series.rows import SeriesRows
from nllfit.series.settings import Settings, column_of
from nllfit.tables.columns import Labels, Level, sort_levels

_MOST_CELLS, _LONGEST = 10**8, 10**5
"""A panel with more cells than this, or a series with more steps, needs a row for one in `_MOST_SPARSE`."""
_MOST_SPARSE = 20
_BLOCK = 2**20


@stored("series.layout", "calendar static known past")
@dataclass(frozen=True)
class PanelSchema:
    """What a fit found out about its table, by which later tables are read."""

    calendar: Calendar
    static: list[Variable]
    known: list[Variable]
    past: list[Variable] = field(default_factory=list)


@dataclass(frozen=True)
class _Placed:
    """Some rows, with the step of each of their distinct times, and whether the rows at that time are used."""

    rows: SeriesRows
    steps: Integers
    is_used: Mask

    def blocks(self) -> Iterator[tuple[Integers, Integers, Integers]]:
        """Of the rows that are used: their numbers, the codes of their series' names, and their steps."""
        for first in range(0, len(self.rows), _BLOCK):
            used = first + np.flatnonzero(self.is_used[self.rows.times.codes[first : first + _BLOCK]])
            yield used, self.rows.names.codes[used], self.steps[self.rows.times.codes[used]]

    def first_steps(self) -> dict[Level, int]:
        never = np.iinfo(np.int64).max
        firsts = np.full(len(self.rows.names.levels), never)
        for _, names, steps in self.blocks():
            np.minimum.at(firsts, names, steps)
        found: dict[Level, int] = {}
        for code in np.argsort(firsts)[: np.count_nonzero(firsts < never)]:
            found.setdefault(self.rows.names.levels[code], int(firsts[code]))
        return found


def read_history(history: object, settings: Settings) -> tuple[Panel, PanelSchema]:
    rows = SeriesRows.open(history, settings, settings.columns)

    def variable(entry: str) -> Variable:
        name = column_of(entry)
        return Variable(quote(name), "labels" if rows.table.is_factor(name) or name != entry else "numbers", True)

    calendar = infer_calendar(rows.times, rows.names.codes, is_always_open=settings.absent == "zero")
    if settings.holidays and calendar.unit == "step":
        raise InputError(f"Holidays need dates, but {settings.time!r} holds whole numbers.")
    past = [Variable(quote(name), optional=True) for name in settings.past]
    schema = PanelSchema(calendar, list(map(variable, settings.static)), list(map(variable, settings.known)), past)
    return _lay_out(rows, None, settings, schema, 0), schema


def read_with_future(history: object, future: object, settings: Settings, schema: PanelSchema) -> Panel:
    """The history, followed by a horizon of steps whose values are missing."""
    rows, coming = SeriesRows.open(history, settings, settings.columns, schema.calendar), None
    if future is not None:
        coming = SeriesRows.open(future, settings, settings.future_columns, schema.calendar)
        for variable in schema.known:
            coming.table.column(str(variable))
    return _lay_out(rows, coming, settings, schema, settings.horizon)


def _lay_out(
    history: SeriesRows, future: SeriesRows | None, settings: Settings, schema: PanelSchema, horizon: int
) -> Panel:
    """Of the future's rows, only those of the next `horizon` steps are read."""
    for name in settings.columns:
        history.table.column(name)
    steps = history.steps(schema.calendar)
    history.refuse_strays(steps)
    origin = int(steps.max()) + 1
    parts = [_Placed(history, steps, np.ones(len(steps), bool))]
    if future is not None:
        steps = future.steps(schema.calendar)
        parts.append(_Placed(future, steps, (steps >= origin) & (steps < origin + horizon)))
    panel, names = _empty_panel(parts, schema.calendar, origin, horizon)
    rows = _rows_of_cells(panel, names, parts)

    coming = runs(panel.stops - horizon, np.full(len(panel), horizon))
    is_absent = rows < 0
    is_absent[coming] = False
    y = _taken(history.target(settings), rows)
    y[is_absent], y[coming] = 0 if settings.absent == "zero" else np.nan, np.nan
    if settings.absent is None:
        _refuse_absent(panel, is_absent, (rows >= 0) & (rows < len(history)))

    def by_cell(variable: Variable) -> Column:
        return _pick(_joined([part.rows.read(variable) for part in parts]), rows)

    static = {variable: _constant(panel, variable, by_cell(variable)) for variable in schema.static}
    known = {}
    for variable in schema.known:
        values = by_cell(variable)
        _require_future(panel, variable, coming[_is_missing(values[coming])], horizon)
        known[variable] = _carried_on(panel, values)
    history_rows = np.where(rows < len(history), rows, -1) if schema.past else rows
    past = {v: np.asarray(_carried_on(panel, _pick(history.read(v), history_rows))) for v in schema.past}
    return replace(panel, y=y, static=static, known=known, past=past)


def _empty_panel(parts: list[_Placed], calendar: Calendar, origin: int, horizon: int) -> tuple[Panel, list[Level]]:
    """A panel with room for the rows, and the names of its series."""
    # The number 2 and the text "2" are one series, which is named as the history names it.
    firsts = {str(name): (name, step) for part in reversed(parts) for name, step in part.first_steps().items()}
    names = sort_levels([name for name, _ in firsts.values()])
    lengths = origin + horizon - np.minimum([firsts[str(name)][1] for name in names], origin)
    history, times = parts[0].rows, parts[0].rows.times.distinct
    is_too_long = lengths.max() - horizon > max(_LONGEST, _MOST_SPARSE * len(times))
    if is_too_long or lengths.sum(dtype=float) > max(_MOST_CELLS, _MOST_SPARSE * len(history)):
        raise InputError(
            f"The series are {calendar}, and run from {written(times[0])} to {written(times[-1])}"
            f"{f' and {horizon:,} steps beyond' * (horizon > 0)}, which is {lengths.sum(dtype=float):,.0f} steps "
            f"in all for {len(history):,} rows. Check those times, or add the rows up by day or week."
        )
    return Panel(pd.Index(names), calendar, times, origin + horizon, lengths, np.empty(0)), names


def _rows_of_cells(panel: Panel, names: list[Level], parts: list[_Placed]) -> Integers:
    """Each cell's row, counted on from the history through the future, or -1."""
    rows, offset = np.full(panel.stops[-1], -1, np.int32), 0
    for part in parts:
        stops = panel.stops[part.rows.names.positions(names)]
        for used, codes, steps in part.blocks():
            cells = stops[codes] - (panel.end - steps)
            earlier = rows[cells]
            rows[cells] = offset + used
            rivals = np.where(earlier >= 0, earlier, rows[cells]) - offset
            if (is_repeated := rivals != used).any():
                raise _repeated(part.rows, *sorted(int(row[is_repeated.argmax()]) for row in (used, rivals)))
        offset += len(part.rows)
    return rows


def _repeated(rows: SeriesRows, row: int, other: int) -> InputError:
    time = rows.times.at(row)
    may_be_clock_change = isinstance(time, pd.Timestamp) and time.tz is None and time.hour in (1, 2)
    return InputError(
        f"{rows.describe(row)}, and a duplicate for the same step in {rows.place(other)}. Add those rows up, or "
        f"remove one.{' If the clocks went back, give the times their zone.' * may_be_clock_change}"
    )


def _refuse_absent(panel: Panel, is_absent: Mask, has_row: Mask) -> None:
    """A series may end early, but it may not skip a step."""
    resumed = np.setdiff1d(1 + np.flatnonzero(is_absent[:-1] & has_row[1:]), panel.firsts)
    if len(resumed):
        cell, others = int(resumed[0] - is_absent[: resumed[0]][::-1].argmin()), len(resumed) - 1
        raise InputError(
            f"There is no row for {panel.place(cell)}, though the series are {panel.calendar}"
            f"{f', and there are {others:,} more such gaps' * (others > 0)}. Say what an absent date "
            'means: absent="zero" if nothing happened then, or absent="missing" if the value is unknown '
            "(on the command line, --absent zero or --absent missing)."
        )


def _require_future(panel: Panel, variable: Variable, lacking: Integers, horizon: int) -> None:
    if len(lacking):
        others = len(np.unique(panel.owners[lacking])) - 1
        raise InputError(
            f"{str(variable)!r} is needed for {panel.place(lacking[0])}"
            f"{f', and for {others:,} other series' * (others > 0)}. Give it in `future` (on the command line, "
            f"--future) for each of the {horizon} steps after the history, or leave the series out of the history."
        )


def _constant(panel: Panel, variable: Variable, values: Column) -> Column:
    """Each series' one value, which need not be filled in on every row."""
    plain = values.codes if isinstance(values, Labels) else values
    highest = np.fmax.reduceat(plain, panel.firsts)
    differs = (plain != np.repeat(highest, panel.lengths)) & ~_is_missing(values)
    if differs.any():
        series = panel.owners[differs.argmax()]
        cells = np.arange(panel.firsts[series], panel.stops[series])
        stated = cells[~_is_missing(values[cells])]
        changed = stated[np.argmax(plain[stated] != plain[stated[0]])]
        pair = plain[[stated[0], changed]].tolist()
        shown = listed(repr(values.levels[item] if isinstance(values, Labels) else item) for item in pair)
        raise InputError(
            f"The static column {str(variable)!r} changes ({shown}) for {panel.place(changed)}. "
            "Correct it, or list the column under `known`."
        )
    return replace(values, codes=highest) if isinstance(values, Labels) else highest


def _carried_on(panel: Panel, values: Column) -> Column:
    """With each gap filled by the value before. A price that is missing just when nothing sold would give that away."""
    is_source = ~_is_missing(values)
    is_source[panel.firsts] = True
    if is_source.all():
        return values
    return values[np.maximum.accumulate(np.where(is_source, np.arange(len(is_source)), 0))]


def _is_missing(values: Column) -> Mask:
    return values.codes < 0 if isinstance(values, Labels) else np.isnan(values)


def _taken(values: Floats, places: Integers) -> Floats:
    """In blocks, since NumPy would first widen all the places to 64 bits. What lies out of range is arbitrary."""
    taken = np.empty(len(places))
    for first in range(0, len(places), _BLOCK):
        taken[first : first + _BLOCK] = values.take(places[first : first + _BLOCK], mode="clip")
    return taken


def _pick(values: Column, places: Integers) -> Column:
    """The values at these places, and a missing one at -1."""
    if isinstance(values, Labels):
        return replace(
            values,
            codes=np.append(values.codes.astype(np.min_scalar_type(-1 - len(values.levels))), np.int8(-1))[places],
        )
    return np.append(values, np.nan)[places]


def _joined(parts: list[Column]) -> Column:
    """One column from several tables."""
    factors = [part for part in parts if isinstance(part, Labels)]
    if len(parts) == 1 or not factors:
        return parts[0] if len(parts) == 1 else np.concatenate([np.asarray(part) for part in parts])
    levels = list({str(level): level for part in reversed(factors) for level in part.levels}.values())
    return Labels(np.concatenate([np.append(part.positions(levels), -1)[part.codes] for part in factors]), levels)
