"""From a long table, with a row for each series and time, to a panel."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nllfit.errors import InputError, listed
from nllfit.families.maths import Array
from nllfit.formula.expressions import quote
from nllfit.formula.frame import Variable, read_frame
from nllfit.plumbing.schema import stored
from nllfit.series.calendar import Calendar, infer_calendar, written
from nllfit.series.panel import Panel, runs
from nllfit.series.settings import Settings, column_of
from nllfit.series.times import read_times
from nllfit.tables.columns import Labels, sort_levels
from nllfit.tables.source import open_table
from nllfit.tables.table import Table

_MOST_FILLED = 10**8


@stored("series.layout", "calendar static known")
@dataclass(frozen=True)
class Layout:
    """What a fit found out about its table, by which later tables are read."""

    calendar: Calendar
    static: list[Variable]
    known: list[Variable]


@dataclass
class _Rows:
    table: Table
    names: Labels
    times: pd.Index

    @staticmethod
    def open(data: Any, settings: Settings, wanted: list[str]) -> "_Rows":
        table = open_table(data, wanted)
        if not table.n_rows:
            raise InputError(f"{table.origin.name if table.origin else 'The table'} has no rows.")
        if settings.series is None:
            names = Labels(np.zeros(table.n_rows, np.intp), [settings.target])
        elif (names := table.labels(settings.series)).codes.min() < 0:
            place = table.place(int(names.codes.argmin()))
            raise InputError(f"{settings.series!r} is empty in {place}. Every row needs the name of its series.")
        return _Rows(table, names, read_times(table, settings.time, getattr(data, "day_first", None)))

    def steps(self, calendar: Calendar) -> Array:
        steps, fits = calendar.steps(self.times)
        if not fits.all():
            row = int(fits.argmin())
            near = calendar.times(steps[row] + np.arange(2), self.times[[row]])
            raise InputError(
                f"{self.describe(row)}, but the series are {calendar}, at times such as "
                f"{' and '.join(map(written, near))}. Correct that time."
            )
        return steps

    def describe(self, row: int) -> str:
        name = self.names.levels[self.names.codes[row]]
        return f"Series {name!r} has {written(self.times[row])} in {self.table.place(row)}"

    def read(self, variable: Variable) -> Any:
        """A column that the table lacks is missing throughout."""
        if str(variable) not in self.table.names:
            blank = np.full(self.table.n_rows, -1)
            return Labels(blank, []) if variable.kind == "labels" else blank * np.nan
        values = read_frame(self.table, [variable])[variable]
        if not isinstance(values, Labels) and values.ndim != 1:
            raise InputError(f"{str(variable)!r} is a matrix. Give its columns one by one.")
        return values


def read_history(history: Any, settings: Settings) -> tuple[Panel, Layout]:
    rows = _Rows.open(history, settings, settings.columns)

    def variable(entry: str) -> Variable:
        name = column_of(entry)
        return Variable(quote(name), "labels" if rows.table.is_factor(name) or name != entry else "numbers", True)

    calendar = infer_calendar(rows.times, rows.names.codes, has_every_day=settings.absent == "zero")
    layout = Layout(calendar, list(map(variable, settings.static)), list(map(variable, settings.known)))
    return _lay_out([rows], settings, layout, 0), layout


def read_with_future(history: Any, future: Any, settings: Settings, layout: Layout) -> Panel:
    """The history, followed by a horizon of steps whose values are missing."""
    parts = [_Rows.open(history, settings, settings.columns)]
    if future is not None:
        parts.append(_Rows.open(future, settings, [name for name in settings.columns if name != settings.target]))
        for variable in layout.known:
            parts[1].table.column(str(variable))
    return _lay_out(parts, settings, layout, settings.horizon)


def _lay_out(parts: list[_Rows], settings: Settings, layout: Layout, horizon: int) -> Panel:
    """`parts` holds the history, and perhaps rows for the future. Of those, only the next `horizon` steps are read."""
    past, count = parts[0], parts[0].table.n_rows
    for name in settings.columns:
        past.table.column(name)
    names, steps = _joined([part.names for part in parts]), np.concatenate([p.steps(layout.calendar) for p in parts])
    origin = int(steps[:count].max()) + 1
    is_past = np.arange(len(steps)) < count
    used = np.flatnonzero(is_past | ((steps >= origin) & (steps < origin + horizon)))
    present = np.flatnonzero(np.bincount(names.codes[used]))
    levels = sort_levels([names.levels[code] for code in present])
    owners, steps = names.positions(levels)[names.codes[used]], steps[used]

    firsts = np.full(len(levels), origin)
    np.minimum.at(firsts, owners, steps)
    lengths, like = origin + horizon - firsts, past.times.unique().sort_values()
    panel = Panel(pd.Index(levels), layout.calendar, like, origin + horizon, lengths, np.empty(0), {}, {})
    if lengths.sum() > max(_MOST_FILLED, 20 * len(used)):
        raise InputError(
            f"The series are {layout.calendar}, and run from {written(like[0])} to {written(like[-1])}, which is "
            f"{lengths.sum():,} steps in all for {count:,} rows. Check those times, or add the rows up by day or week."
        )
    cells = panel.stops[owners] - (panel.end - steps)
    rows = np.full(lengths.sum(), -1)  # Each cell's row.
    rows[cells] = used
    if (is_lost := rows[cells] != used).any():
        raise _repeated(parts, int(used[is_lost.argmax()]), int(rows[cells[is_lost.argmax()]]))

    y = np.append(_target(past, settings), np.nan)[np.where(rows < count, rows, -1)]
    is_absent = rows < 0
    is_absent[runs(panel.stops - horizon, np.full(len(levels), horizon))] = False
    if settings.absent == "zero":
        y[is_absent] = 0
    elif settings.absent is None:
        _refuse_absent(panel, is_absent, np.where(rows < count, rows, -1))

    columns = {variable: _joined([part.read(variable) for part in parts]) for variable in layout.static + layout.known}
    static = {variable: _constant(panel, variable, _pick(columns[variable], rows)) for variable in layout.static}
    known = {variable: _pick(columns[variable], rows) for variable in layout.known}
    for variable, values in known.items():
        _require_future(panel, variable, values, horizon)
    return replace(panel, y=y, static=static, known={v: _carried_on(panel, values) for v, values in known.items()})


def _target(rows: _Rows, settings: Settings) -> Array:
    y, family = rows.read(Variable(quote(settings.target), optional=True)), settings.family
    if (outside := ~(family.support.contains(y) | np.isnan(y))).any():
        row = int(outside.argmax())
        other = "student_t" if y[row] < 0 else "tweedie"
        raise InputError(
            f"{rows.describe(row)}, where {settings.target!r} is {y[row]:.10g}, but a {family} value must be "
            f"{family.support.description}. Correct it, leave it empty, or choose another family, such as {other}."
        )
    return y


def _repeated(parts: list[_Rows], row: int, other: int) -> InputError:
    count = parts[0].table.n_rows
    part, first = (parts[0], 0) if row < count else (parts[1], count)
    is_naive = part.times.dtype.kind == "M" and part.times.tz is None and part.times[row - first].hour in (1, 2)
    return InputError(
        f"{part.describe(row - first)}, and a duplicate for the same step in {part.table.place(other - first)}. "
        f"Add those rows up, or remove one.{' If the clocks went back, give the times their zone.' * is_naive}"
    )


def _refuse_absent(panel: Panel, is_absent: Array, rows: Array) -> None:
    """A series may end early, but it may not skip a step."""
    if len(resumed := np.flatnonzero(is_absent[:-1] & (rows[1:] >= 0) & (np.diff(panel.owners) == 0))):
        cell, others = int(is_absent[: resumed[0] + 1][::-1].argmin()), len(resumed) - 1
        cell = int(resumed[0]) + 1 - cell
        raise InputError(
            f"There is no row for {panel.place(panel.owners[cell], panel.steps(cell))}, though the series are "
            f"{panel.calendar}{f', and there are {others:,} more such gaps' * (others > 0)}. Say what an absent date "
            'means: absent="zero" if nothing happened then, or absent="missing" if the value is unknown '
            "(on the command line, --absent zero or --absent missing)."
        )


def _require_future(panel: Panel, variable: Variable, values: Any, horizon: int) -> None:
    cells = runs(panel.stops - horizon, np.full(len(panel), horizon))
    if len(lacking := cells[_is_missing(values[cells])]):
        others = len(np.unique(panel.owners[lacking])) - 1
        raise InputError(
            f"{str(variable)!r} is needed for {panel.place(panel.owners[lacking[0]], panel.steps(lacking[0]))}"
            f"{f', and for {others:,} other series' * (others > 0)}. Give it in `future` (on the command line, "
            f"--future) for each of the {horizon} steps after the history, or leave the series out of the history."
        )


def _constant(panel: Panel, variable: Variable, values: Any) -> Any:
    """Each series' one value, which need not be filled in on every row."""
    stated, chosen = np.flatnonzero(~_is_missing(values)), np.full(len(panel), -1)
    chosen[panel.owners[stated]] = stated
    plain = values.codes if isinstance(values, Labels) else values
    if len(differing := stated[plain[stated] != plain[chosen[panel.owners[stated]]]]):
        owner = panel.owners[differing[0]]
        pair = plain[[differing[0], chosen[owner]]].tolist()
        shown = listed(repr(values.levels[item] if isinstance(values, Labels) else item) for item in pair)
        raise InputError(
            f"The static column {str(variable)!r} changes ({shown}) after "
            f"{panel.place(owner, panel.steps(differing[0]))}. Correct it, or list the column under `known`."
        )
    return _pick(values, chosen)


def _carried_on(panel: Panel, values: Any) -> Any:
    """With each gap filled by the value before. A price that is missing just when nothing sold would give that away."""
    is_source = ~_is_missing(values)
    is_source[panel.stops - panel.lengths] = True
    return values[np.maximum.accumulate(np.where(is_source, np.arange(len(is_source)), 0))]


def _is_missing(values: Any) -> Array:
    return values.codes < 0 if isinstance(values, Labels) else np.isnan(values)


def _pick(values: Any, places: Array) -> Any:
    """The values at these places, and a missing one at -1."""
    if isinstance(values, Labels):
        return replace(values, codes=np.append(values.codes, -1)[places])
    return np.append(values, np.nan)[places]


def _joined(parts: list[Any]) -> Any:
    """One column from several tables."""
    if not isinstance(parts[0], Labels):
        return np.concatenate(parts)
    levels = list({str(level): level for part in reversed(parts) for level in part.levels}.values())
    return Labels(np.concatenate([np.append(part.positions(levels), -1)[part.codes] for part in parts]), levels)
