"""A table's rows, each with its series and its time. A wide table gives one for each of its values."""

from dataclasses import dataclass

import numpy as np

from nllfit.errors import InputError
from nllfit.families.support import NON_NEGATIVE
from nllfit.formula.expressions import quote
from nllfit.formula.frame import Variable, read_frame
from nllfit.series.arrays import Column, Floats, Integers
from nllfit.series.calendar import Calendar, written
from nllfit.series.frequency import find_stray
from nllfit.series.settings import Settings
from nllfit.series.times import Times, read_times
from nllfit.tables.columns import Labels
from nllfit.tables.source import open_table
from nllfit.tables.table import Table


@dataclass(frozen=True)
class SeriesRows:
    table: Table
    names: Labels
    times: Times
    copies: int
    """How many times the table's rows are repeated: once for each series, if it is wide."""

    @staticmethod
    def open(data: object, settings: Settings, wanted: list[str], fitted: Calendar | None = None) -> "SeriesRows":
        table = open_table(data, wanted)
        if not table.n_rows:
            raise InputError(f"{table.origin.name if table.origin else 'The table'} has no rows.")
        if settings.series is None:
            targets = _targets(settings)
            names = Labels(np.repeat(np.arange(len(targets)), table.n_rows), targets)
        elif (names := table.labels(settings.series)).codes.min() < 0:
            place = table.place(int(names.codes.argmin()))
            raise InputError(f"{settings.series!r} is empty in {place}. Every row needs the name of its series.")
        times = read_times(table, settings.time, getattr(data, "day_first", None), fitted)
        copies = len(names.codes) // table.n_rows
        return SeriesRows(table, names, Times(_repeated(times.codes, copies), times.distinct), copies)

    def __len__(self) -> int:
        return len(self.names.codes)

    def steps(self, calendar: Calendar) -> Integers:
        """The step of each distinct time."""
        steps, fits = calendar.steps(self.times.distinct)
        if not fits.all():
            row = int(fits[self.times.codes].argmin())
            place = self.times.codes[row]
            near = calendar.times(steps[place] + np.arange(2), self.times.distinct)
            raise InputError(
                f"{self.describe(row)}, but the series are {calendar}, at times such as "
                f"{' and '.join(map(written, near))}. Correct that time."
            )
        return steps

    def refuse_strays(self, steps: Integers) -> None:
        counts = np.zeros(len(steps), np.int64)
        np.add.at(counts, self.times.codes[: self.table.n_rows], 1)
        if (stray := find_stray(steps, counts)) is not None:
            row, distinct = int(np.argmax(self.times.codes == stray)), self.times.distinct
            rest = f"end at {written(distinct[stray - 1])}" if stray else "begin much later"
            raise InputError(
                f"{self.describe(row)}, but nearly all the other rows {rest}. Correct that time, or remove the row. "
                "If it is right, add rows for the times between, with empty values or zeros."
            )

    def place(self, row: int) -> str:
        return self.table.place(row % self.table.n_rows)

    def describe(self, row: int) -> str:
        name = self.names.levels[self.names.codes[row]]
        return f"Series {name!r} has {written(self.times.at(row))} in {self.place(row)}"

    def read(self, variable: Variable) -> Column:
        """A column that the table lacks is missing throughout."""
        if str(variable) not in self.table.names:
            return Labels(np.full(len(self), -1), []) if variable.kind == "labels" else np.full(len(self), np.nan)
        values = self._read_once(variable)
        return values if self.copies == 1 else values[np.tile(np.arange(self.table.n_rows), self.copies)]

    def target(self, settings: Settings) -> Floats:
        targets, family = _targets(settings), settings.family
        columns = [np.asarray(self._read_once(Variable(quote(name), optional=True))) for name in targets]
        y = np.concatenate(columns) if len(columns) > 1 else columns[0]
        # A family that the user never asked for is no reason to refuse a later 0, or a fraction among counts.
        support = NON_NEGATIVE if settings.chooses_family and family.support.lower == 0 else family.support
        if (outside := ~(support.contains(y) | np.isnan(y))).any():
            row = int(outside.argmax())
            other = "student_t" if np.nanmin(y) < 0 else "tweedie" if np.nanmin(y) == 0 else "gamma"
            raise InputError(
                f"{self.describe(row)}, where {targets[row // self.table.n_rows]!r} is {y[row]:.10g}, but a {family} "
                f"value must be {family.support.description}. Correct it, leave it empty, or fit with another family, "
                f"such as {other}."
            )
        return y

    def _read_once(self, variable: Variable) -> Column:
        values = read_frame(self.table, [variable])[variable]
        if not isinstance(values, Labels) and values.ndim != 1:
            raise InputError(f"{str(variable)!r} is a matrix. Give its columns one by one.")
        return values


def _targets(settings: Settings) -> list[str]:
    return [settings.target] if isinstance(settings.target, str) else settings.target


def _repeated(codes: Integers, copies: int) -> Integers:
    return codes if copies == 1 else np.tile(codes, copies)
