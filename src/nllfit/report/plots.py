"""`model.plot`: the figures of a fitted model."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nllfit.errors import InputError, unknown
from nllfit.fits import applying
from nllfit.fits.quantities import Of
from nllfit.fits.record import Record
from nllfit.formula.frame import read_frame
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.checking import require_whole
from nllfit.questions.groups import group_effects
from nllfit.report import canvas, checks, curves, effects, experience, fields
from nllfit.report.canvas import draw_on
from nllfit.report.cases import Cases
from nllfit.report.experience import Experience
from nllfit.report.grids import InputRanges

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BANDS = (0.5, 0.9)
CENTILES = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)
_MOST_WORMS = 16


def _panels(axes: Any, count: int) -> list[Axes]:
    """The axes that were given, or else so many on a new pyplot figure."""
    if axes is not None:
        return np.ravel(axes).tolist()
    columns = min(count, 2 if count == 4 else 3)
    rows = -(-count // columns)
    figure = canvas.matplotlib("pyplot").figure(figsize=(4.2 * columns, 3.2 * rows), layout="constrained")
    return [canvas.tidy(figure.add_subplot(rows, columns, 1 + place)) for place in range(count)]


class Plots:
    """Each figure is drawn on the `axes` that it is given, or else on a new pyplot figure, and returns them.

    A `seed` is for the residuals of counts and of censored rows, which are drawn at random within their steps.
    """

    def __init__(self, record: Record) -> None:
        self._record = record

    def fit(
        self, data: Any, x: str | None = None, *, levels: Sequence[float] = BANDS, axes: Axes | None = None
    ) -> Axes:
        """The data under the model's intervals, against its only input, a chosen one, or else the prediction."""
        cases = Cases.read(self._record, data)
        return draw_on(axes, curves.draw_fit, cases, x, levels)

    def centiles(
        self, data: Any, x: str | None = None, *, levels: Sequence[float] = CENTILES, axes: Axes | None = None
    ) -> Axes:
        """Quantile curves along an input, by default the first, with the others at typical values."""
        cases = Cases.read(self._record, data)
        return draw_on(axes, curves.draw_centiles, cases, x, levels)

    def effect(
        self,
        data: Any,
        x: str | None = None,
        of: Of | None = None,
        *,
        by: str | None = None,
        level: float = 0.95,
        axes: Axes | None = None,
    ) -> Axes:
        """A quantity along an input, averaged over the rows. `by` draws a curve for each of a few values of another."""
        inputs = self._inputs(data)
        of = self._record.family.labels[0] if of is None else of
        effect = effects.Effect(inputs.choose(x), of, by and inputs.choose(by))
        return draw_on(axes, effects.draw_effect, self._record, inputs, effect, level)

    def surface(self, data: Any, x: str, y: str, of: Of | None = None, *, axes: Axes | None = None) -> Axes:
        """A map of a quantity over two numbers, averaged over the rows, and blank where there are no data."""
        inputs = self._inputs(data)
        of = self._record.family.labels[0] if of is None else of
        effect = effects.Effect(inputs.choose(x), of, inputs.choose(y), is_surface=True)
        return draw_on(axes, effects.draw_effect, self._record, inputs, effect, 0.95)

    def group_effects(self, group: str | None = None, *, axes: Any = None) -> list[Axes]:
        """A caterpillar plot of each random effect, or of each of one grouping's."""
        if not (found := list(group_effects(self._record))):
            raise InputError("This model has no random effects.")
        if group is not None and group not in (names := [each.term.grouping.name for each in found]):
            raise unknown("grouping", group, dict.fromkeys(names))
        found = [each for each in found if group in (None, each.term.grouping.name)][: effects.MOST_PANELS]
        panels = zip(_panels(axes, len(found)), found, strict=False)
        return [fields.draw_caterpillar(panel, each) for panel, each in panels]

    def lift(self, data: Any, *, bands: int = 10, axes: Axes | None = None) -> Axes:
        """Actual and expected rates in bands of equal exposure, from the lowest prediction up, with the Gini index."""
        return draw_on(axes, experience.draw_lift, Experience.of(Cases.read(self._record, data)), bands)

    def actual_expected(self, data: Any, x: str, *, bands: int = 10, axes: Axes | None = None) -> Axes:
        """Actual and expected rates in each level or band of a column, which need not be one of the model's."""
        return draw_on(axes, experience.draw_actual_expected, Experience.of(Cases.read(self._record, data)), x, bands)

    def rootogram(self, data: Any, *, axes: Axes | None = None) -> Axes:
        """For counts: observed frequencies hung from the expected ones. A bar that reaches below 0 is an excess."""
        return draw_on(axes, fields.draw_rootogram, Cases.read(self._record, data))

    def survival(self, data: Any, by: str | None = None, *, axes: Axes | None = None) -> Axes:
        """The average survival curve over Kaplan-Meier's, for all rows or in each level or band of a column."""
        return draw_on(axes, fields.draw_survival, Cases.read(self._record, data), by)

    def return_levels(self, data: Any, *, per_year: float = 1, level: float = 0.95, axes: Axes | None = None) -> Axes:
        """The value that is passed once in each period, on average, where a year has `per_year` rows."""
        return draw_on(axes, fields.draw_return_levels, Cases.read(self._record, data), per_year, level)

    def effects(self, data: Any, *, level: float = 0.95, axes: Any = None) -> list[Axes]:
        """A panel for each input's effect on each parameter: as many as there are `axes`, or else up to 18."""
        inputs = self._inputs(data)
        most = effects.MOST_PANELS if axes is None else np.size(axes)
        if not (found := list(islice(effects.find_effects(self._record, inputs), most))):
            raise InputError("No single input column moves any parameter of this model, so it has no effects to draw.")
        panels = zip(_panels(axes, len(found)), found, strict=False)
        return [effects.draw_effect(panel, self._record, inputs, effect, level) for panel, effect in panels]

    def density(self, data: Any, row: int = 0, *, axes: Axes | None = None) -> Axes:
        """The distribution predicted for the row at this position, and its y if the data have that."""
        record, table = self._record, applying.open_inputs(self._record, data)
        if not isinstance(row, int | np.integer) or not -table.n_rows <= row < table.n_rows:
            raise InputError(f"row is a position from 0 to {table.n_rows - 1:,}, not {row!r}.")
        one, seen = table.take(np.array([row % table.n_rows])), None
        if not read_frame(one, record.fit.predictor.variables).n_rows:
            raise InputError(f"There is no prediction for {one.place(0)}, since one of its inputs is missing.")
        distribution = applying.predict(record, one, uncertainty=True)
        count = distribution.params.get("count", np.ones(1)).flat[0]
        if set(record.response.columns) <= set(one.names):
            observed = applying.read_labelled(record, one, np.ones(1)).observed
            seen = next(iter(observed.y[observed.exact_rows] / count), None)
        return draw_on(axes, curves.draw_density, distribution, record.response.name, seen, count)

    def residuals(self, data: Any, x: str | None = None, *, seed: int = 0, axes: Axes | None = None) -> Axes:
        """Quantile residuals along an input, by default the first. A trend or a changing spread is a misfit."""
        cases = Cases.read(self._record, data).repeated(checks.MOST_RESIDUALS)
        inputs, residuals = InputRanges(self._record, cases.frame), cases.residuals(seed)
        return draw_on(axes, checks.draw_residuals, residuals, inputs.grid(inputs.choose(x)))

    def qq(self, data: Any, *, seed: int = 0, axes: Axes | None = None) -> Axes:
        """The sorted quantile residuals against those of a standard normal."""
        return draw_on(axes, checks.draw_qq, self._residuals(data, seed))

    def worm(
        self, data: Any, by: str | None = None, *, bands: int = 4, seed: int = 0, axes: Axes | None = None
    ) -> Axes:
        """The QQ plot without its diagonal, for all rows or in each level or band of a column.

        A slope is the wrong spread, a U the wrong skew, and an S the wrong tails.
        """
        if by is None:
            return draw_on(axes, checks.draw_worm, self._residuals(data, seed))
        require_whole("The number of bands", bands, 1)
        cases = Cases.read(self._record, data).repeated(checks.MOST_RESIDUALS)
        groups = InputRanges(self._record, cases.frame).groups(by, min(bands, _MOST_WORMS))
        return draw_on(axes, checks.draw_worms, cases.residuals(seed), by, groups)

    def pit(self, data: Any, *, seed: int = 0, axes: Axes | None = None) -> Axes:
        """A histogram of cdf(y), which is flat for a right model. A hump is too wide a prediction, a U too narrow."""
        return draw_on(axes, checks.draw_pit, self._residuals(data, seed))

    def coverage(self, data: Any, *, seed: int = 0, axes: Axes | None = None) -> Axes:
        """How often each central interval of `predict` holds y."""
        return draw_on(axes, checks.draw_coverage, self._residuals(data, seed))

    def calibration(self, data: Any, *, axes: Axes | None = None) -> Axes:
        """For classes: how often each happens, against the chance that it was given."""
        return draw_on(axes, checks.draw_calibration, Cases.read(self._record, data))

    def history(self, *, axes: Axes | None = None) -> Axes:
        """The loss at each iteration of the fit."""
        return draw_on(axes, checks.draw_history, self._record)

    def sweep(self, curve: pd.DataFrame, axes: Any = None) -> Any:
        """The table that `model.sweep` returned."""
        from nllfit.report.sweeps import plot_sweep

        return plot_sweep(curve, axes)

    def _inputs(self, data: Any) -> InputRanges:
        table = applying.open_inputs(self._record, data)
        weights = self._record.weights if self._record.weights in table.names else None
        return InputRanges(self._record, read_frame(table, self._record.fit.predictor.variables, weights))

    def _residuals(self, data: Any, seed: int) -> Floats:
        return Cases.read(self._record, data).repeated(checks.MOST_RESIDUALS).residuals(seed)
