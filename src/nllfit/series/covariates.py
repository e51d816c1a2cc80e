"""The inputs that do not depend on the values: the calendar, holidays, static columns and columns known in advance."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from nllfit.formula.frame import Frame, Variable
from nllfit.formula.frames import Frames
from nllfit.learning.inputs import Encoder, Features, learn_encoder
from nllfit.plumbing.schema import stored
from nllfit.series.arrays import Column, Floats, Integers
from nllfit.series.calendar import waves
from nllfit.series.holidays import DEVIATIONS_PER_LOG, Holidays, Nearness
from nllfit.series.panel import Panel, runs
from nllfit.series.settings import Settings
from nllfit.series.smoothing import running_sums
from nllfit.tables.columns import Labels
from nllfit.tables.table import Table

_RATES = (1 / 3, 1 / 12)
"""Of the running averages from which a known column's changes are measured."""
_MOST_HARMONICS = 6
_LEAST_CHANGE, _MOST_CHANGE = 1e-4, 10
"""In standard deviations, a feature that changes less is constant. In usual changes, a larger one is cut short."""
_MOST_LOG_LIFT = 4
_CUSHION = 0.05
"""A share of a series' mean that is added before a log is taken, since a value may be 0."""


@dataclass(frozen=True)
class Given:
    """A panel's encoded inputs. Each is held once: by step, by series or by cell."""

    panel: Panel
    covariates: "Covariates"
    dates: Floats
    """For each step of the longest series. Those of holidays come first."""
    nearness: Nearness | None
    static: Features
    known: Features
    changes: Floats
    """A series' level already reflects its usual price, so what moves it is the change from that."""
    lifts: Floats
    """Roughly how far holidays and known columns multiply each cell's value. The level is followed without them."""

    def date_of(self, cells: Integers) -> Integers:
        """Their rows in `dates` and `nearness`."""
        return self.panel.steps(cells) - self.panel.end + len(self.dates)

    @property
    def linear_width(self) -> int:
        """How many of the numbers, from the first, act in proportion."""
        holidays = self.covariates.holidays
        return self.changes.shape[1] + (holidays.features(self.nearness).shape[1] if holidays and self.nearness else 0)

    def at(self, cells: Integers) -> tuple[Floats, Integers]:
        """For a network: the numbers of these cells, and their rows in the table of embeddings."""
        owners, dates = self.panel.owners[cells], self.date_of(cells)
        numbers = [self.changes[cells], self.dates[dates], self.static.direct[owners], self.known.direct[cells]]
        codes = [self.static.codes[owners], self.known.codes[cells], self._occasion_codes[dates]]
        return np.concatenate([*numbers, np.ones((*cells.shape, 1), np.float32)], -1), np.concatenate(codes, -1)

    def plain(self, cells: Integers) -> Floats:
        """For trees: the places in the calendar's cycles, the static columns and the known factors."""
        owners, panel = self.panel.owners[cells], self.panel
        steps, places = np.unique(panel.steps(cells), return_inverse=True)
        cycles = [*panel.calendar.cycles(steps, self.covariates.span).values()]
        cycles += [steps % season / season for season in self.covariates.seasons]
        numbers = sum(len(number.varies) for number in self.covariates.known.numbers)
        columns = [self.static.direct[owners], self.static.codes[owners]]
        columns += [self.known.direct[cells, numbers:], self.known.codes[cells]]
        return np.column_stack([*(np.asarray(turns)[places] for turns in cycles), *columns])

    @cached_property
    def last_occasions(self) -> Integers:
        """For a step near a holiday, the step at the same time and offset when that holiday last came, or -1."""
        assert self.nearness
        occasions, dates = self.nearness.occasions, np.arange(len(self.dates))
        run_starts = np.maximum.accumulate(dates * (np.diff(occasions, prepend=-1) != 0))
        earlier = pd.Series(dates).groupby([occasions, dates - run_starts]).shift(fill_value=-1)
        return np.where(occasions > 0, earlier, -1)

    @cached_property
    def _occasion_codes(self) -> Integers:
        if self.nearness is None:
            return np.empty((len(self.dates), 0), np.int32)
        before = self.covariates.static.embedding_rows + self.covariates.known.embedding_rows
        return (before + self.nearness.occasions[:, None]).astype(np.int32)


@stored("series.covariates", "static known floors change_units slopes span seasons holidays lifts_holidays")
@dataclass(frozen=True)
class Covariates:
    static: Encoder
    known: Encoder
    floors: dict[str, float]
    """Half the least value of each column that was always positive. Such a column is read as a log, as a price is."""
    change_units: Floats
    """The usual distance of each known feature from its recent average in the same series."""
    slopes: Floats
    """Of the log of the lift on the known features, over all the series."""
    span: int
    """The steps of history that the fit had."""
    seasons: list[int]
    """The cycles that the calendar does not show."""
    holidays: Holidays | None = None
    lifts_holidays: bool = False
    """Whether their effects are logs of factors."""

    @staticmethod
    def learn(panel: Panel, settings: Settings) -> "Covariates":
        columns = {v: values for v, values in (panel.static | panel.known).items() if not isinstance(values, Labels)}
        least = {str(variable): np.fmin.reduce(values, initial=np.inf) for variable, values in columns.items()}
        floors = {name: float(value) / 2 for name, value in least.items() if 0 < value < np.inf}
        static_frame, known_frame = _frame(panel.static, len(panel), floors), _frame(panel.known, len(panel.y), floors)
        static, known = _learn_direct_encoder(static_frame), _learn_direct_encoder(known_frame)

        support = settings.family.support
        is_multiplied = (support.lower, support.upper) == (0, np.inf)
        changes = _changes(known.encode(known_frame)[0].direct, panel)
        units = np.sqrt((changes**2).mean(axis=0))
        slopes: Floats = np.zeros(known.direct_width)
        if len(slopes) and is_multiplied:
            slopes = _slopes(changes[:, : len(slopes)], panel)
        units = np.where(units > _LEAST_CHANGE, units, np.inf)
        seasons = [season for season in settings.seasons(panel.calendar) if season not in panel.calendar.seasons]
        holidays = _learn_holidays(settings.holidays, panel, is_multiplied) if settings.holidays else None
        return Covariates(static, known, floors, units, slopes, panel.span, seasons, holidays, is_multiplied)

    @property
    def embedding_rows(self) -> int:
        return sum(part.embedding_rows for part in (self.static, self.known, self.holidays) if part)

    def encode(self, panel: Panel) -> Given:
        static = self.static.encode(_frame(panel.static, len(panel), self.floors))[0]
        known = self.known.encode(_frame(panel.known, len(panel.y), self.floors))[0]
        known = known._replace(codes=known.codes + np.int32(self.static.embedding_rows))
        changes = (_changes(known.direct, panel) / self.change_units).clip(-_MOST_CHANGE, _MOST_CHANGE)
        logs = known.direct @ self.slopes
        logs -= np.repeat(logs[panel.firsts], panel.lengths)

        steps, nearness = np.arange(panel.end - panel.span, panel.end), None
        dates = [panel.calendar.features(steps, self.span)]
        dates += [waves(steps % season / season, min(season // 2, _MOST_HARMONICS)) for season in self.seasons]
        if self.holidays:
            nearness = self.holidays.near(panel.calendar, steps)
            dates.insert(0, self.holidays.features(nearness))
            if self.lifts_holidays:
                logs += self.holidays.effect(nearness)[runs(panel.span - panel.lengths, panel.lengths)]
        lifts = np.exp(logs.clip(-_MOST_LOG_LIFT, _MOST_LOG_LIFT))
        by_step = np.hstack(dates, dtype=np.float32)
        return Given(panel, self, by_step, nearness, static, known, changes.astype(np.float32), lifts)


def _frame(columns: dict[Variable, Column], rows: int, floors: dict[str, float]) -> Frame:
    logs = {v: np.log(np.maximum(np.asarray(x), floors[str(v)])) for v, x in columns.items() if str(v) in floors}
    return Frame(Table([], lambda _: None, rows), columns | logs)


def _learn_direct_encoder(frame: Frame) -> Encoder:
    encoder = learn_encoder(list(frame.values), Frames.of(frame), plain=False)
    return replace(encoder, ranked_width=0, whitening=encoder.whitening[:, :0])


def _learn_holidays(country: str, panel: Panel, is_multiplied: bool) -> Holidays:
    """Each step is compared with the one a week before it, or where steps are longer with the last."""
    calendar, series = panel.calendar, pd.Series(panel.y).groupby(panel.owners)
    lag = len(calendar.slots) or max(round(7 / calendar.days_per_step), 1)
    values = _logs(panel) if is_multiplied else panel.y / series.transform("std").to_numpy() / DEVIATIONS_PER_LOG
    changes = pd.Series(values).groupby(panel.owners).diff(lag).replace([-np.inf, np.inf], np.nan)
    by_step = changes.groupby(runs(panel.span - panel.lengths, panel.lengths)).mean().to_numpy()
    return Holidays.learn(country, calendar, np.arange(panel.end - panel.span, panel.end), by_step, lag)


def _logs(panel: Panel) -> Floats:
    return np.log(panel.y / pd.Series(panel.y).groupby(panel.owners).transform("mean").to_numpy() + _CUSHION)


def _slopes(changes: Floats, panel: Panel) -> Floats:
    """Ridge regression of the changes in log y on the changes in the known features, with a prior sd of 1."""
    response = _changes(_logs(panel)[:, None], panel)[:, 0]
    is_seen = np.isfinite(response + panel.y)
    inputs, response = changes[is_seen].astype(float), response[is_seen]
    variance = response @ response / (1 + len(response)) + np.finfo(np.float32).eps
    return np.linalg.solve(inputs.T @ inputs + variance * np.eye(inputs.shape[1]), inputs.T @ response)


def _changes(values: Floats, panel: Panel) -> Floats:
    """How far each column is from its running averages in the same series."""
    if not values.size:
        return values
    continues, changes = np.ones(len(values)), []
    continues[panel.firsts] = 0
    for rate, column in product(_RATES, values.T):
        is_seen = np.isfinite(column)
        total, weight = running_sums((1 - rate) * continues, np.array([np.where(is_seen, column, 0), is_seen], float))
        changes.append((column - total / weight).astype(np.float32))
    return np.column_stack(changes)
