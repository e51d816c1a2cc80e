"""The inputs that do not depend on the values: the calendar, static columns and columns known in advance."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nllfit.families.maths import Array
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.frames import Frames
from nllfit.learning.inputs import Encoder, Features, learn_encoder
from nllfit.plumbing.schema import stored
from nllfit.series.calendar import waves
from nllfit.series.panel import Panel
from nllfit.series.settings import Settings
from nllfit.tables.table import Table

_RATES = (1 / 3, 1 / 12)


@dataclass(frozen=True)
class Given:
    """A panel's encoded inputs. Each is held once: by step, by series or by cell."""

    panel: Panel
    dates: Array
    static: Features
    known: Features
    changes: Array
    """A series' level already reflects its usual price, so what moves it is the change from that."""
    lifts: Array
    """Roughly how far the known columns multiply each cell's value. Its series' level is followed without them."""

    def at(self, cells: Array) -> tuple[Array, Array]:
        """The numbers of these cells, and their rows in the table of embeddings."""
        owners, dates = self.panel.owners[cells], self.dates[self.panel.steps(cells) - self.panel.end]
        lasting = self.static.direct[owners], self.known.direct[cells], np.ones((*cells.shape, 1), np.float32)
        numbers = np.concatenate([self.changes[cells], dates, *lasting], axis=-1)
        return numbers, np.concatenate([self.static.codes[owners], self.known.codes[cells]], axis=-1)


@stored("series.covariates", "static known floors change_units slopes span season")
@dataclass(frozen=True)
class Covariates:
    static: Encoder
    known: Encoder
    floors: dict[str, float]
    """Half the least value of each column that was always positive. Such a column is read as a log, as a price is."""
    change_units: Array
    """The usual distance of each known feature from its recent average in the same series."""
    slopes: Array
    """Of the log of the lift on the known features, over all the series."""
    span: int
    """The steps of history that the fit had."""
    season: int | None
    """A cycle that the calendar does not show."""

    @staticmethod
    def learn(panel: Panel, settings: Settings) -> "Covariates":
        columns = {v: values for v, values in (panel.static | panel.known).items() if v.kind == "numbers"}
        least = {str(variable): np.fmin.reduce(values, initial=np.inf) for variable, values in columns.items()}
        floors = {name: float(value) / 2 for name, value in least.items() if 0 < value < np.inf}
        frames = _frame(panel.static, len(panel), floors), _frame(panel.known, len(panel.y), floors)
        static, known = (
            _direct_only(learn_encoder(list(frame.values), Frames.of(frame), plain=False)) for frame in frames
        )
        changes = _changes(known.encode(frames[1])[0].direct, panel)
        units, slopes = np.sqrt((changes**2).mean(axis=0)), np.zeros(known.direct_width)
        if len(slopes) and (settings.family.support.lower, settings.family.support.upper) == (0, np.inf):
            slopes = _slopes(changes[:, : len(slopes)], panel)
        season = None if settings.season in panel.calendar.seasons else settings.season
        units, span = np.where(units > 1e-4, units, np.inf), int(panel.lengths.max())
        return Covariates(static, known, floors, units, slopes, span, season)

    @property
    def embedding_rows(self) -> int:
        return self.static.embedding_rows + self.known.embedding_rows

    def encode(self, panel: Panel) -> Given:
        steps = np.arange(panel.end - panel.lengths.max(), panel.end)
        dates = [panel.calendar.features(steps, self.span)]
        if self.season:
            dates.append(waves(steps % self.season / self.season, min(self.season // 2, 6)))
        static = self.static.encode(_frame(panel.static, len(panel), self.floors))[0]
        known = self.known.encode(_frame(panel.known, len(panel.y), self.floors))[0]
        changes = (_changes(known.direct, panel) / self.change_units).clip(-10, 10)
        logs = known.direct @ self.slopes
        lifts = np.exp((logs - logs[(panel.stops - panel.lengths)[panel.owners]]).clip(-4, 4))
        known = known._replace(codes=known.codes + np.int32(self.static.embedding_rows))
        return Given(panel, np.hstack(dates, dtype=np.float32), static, known, changes.astype(np.float32), lifts)


def _frame(columns: dict[Variable, Any], rows: int, floors: dict[str, float]) -> Frame:
    values = {v: np.log(np.maximum(x, floors[str(v)])) if str(v) in floors else x for v, x in columns.items()}
    return Frame(Table([], lambda _: None, rows), values)


def _direct_only(encoder: Encoder) -> Encoder:
    return replace(encoder, ranked_width=0, whitening=encoder.whitening[:, :0])


def _slopes(changes: Array, panel: Panel) -> Array:
    """Ridge regression of the changes in log y on the changes in the known features."""
    means = pd.Series(panel.y).groupby(panel.owners).transform("mean").to_numpy()
    response = _changes(np.log(panel.y / means + 0.05)[:, None], panel)[:, 0]
    inputs, response = changes[is_seen := np.isfinite(response + panel.y)].astype(float), response[is_seen]
    return np.linalg.solve(
        inputs.T @ inputs + np.eye(inputs.shape[1]) * (response @ response / (1 + len(response)) + 1e-9),
        inputs.T @ response,
    )


def _changes(values: Array, panel: Panel) -> Array:
    if not values.size:
        return values
    series = pd.DataFrame(values).groupby(panel.owners)
    return np.hstack([values - series.ewm(alpha=rate).mean().to_numpy(np.float32) for rate in _RATES])
