"""`model.plot`: the figures of a fitted model."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nllfit.errors import InputError
from nllfit.families.maths import Array
from nllfit.fits import applying
from nllfit.fits.record import Record
from nllfit.formula.frame import read_frame
from nllfit.report import canvas, checks, curves, effects
from nllfit.report.canvas import draw_on
from nllfit.report.cases import Cases
from nllfit.report.grids import Inputs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BANDS = (0.5, 0.9)
CENTILES = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)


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
        of: str | None = None,
        *,
        by: str | None = None,
        level: float = 0.95,
        axes: Axes | None = None,
    ) -> Axes:
        """A parameter or the "mean" along an input, with its interval. `by` draws a curve for each of a few values."""
        inputs = self._inputs(data)
        of = self._record.family.labels[0] if of is None else of
        effect = effects.Effect(inputs.choose(x), of, by and inputs.choose(by))
        return draw_on(axes, effects.draw_effect, self._record, inputs, effect, level)

    def effects(self, data: Any, *, level: float = 0.95, axes: Any = None) -> list[Axes]:
        """A panel for each input's effect on each parameter: as many as there are `axes`, or else up to 18."""
        inputs = self._inputs(data)
        most = effects.MOST_PANELS if axes is None else np.size(axes)
        if not (found := list(islice(effects.find_effects(self._record, inputs), most))):
            raise InputError("No single input column moves any parameter of this model, so it has no effects to draw.")
        if axes is None:
            columns = min(len(found), 2 if len(found) == 4 else 3)
            rows = -(-len(found) // columns)
            figure = canvas.matplotlib("pyplot").figure(figsize=(4.2 * columns, 3.2 * rows), layout="constrained")
            axes = [canvas.tidy(figure.add_subplot(rows, columns, 1 + place)) for place in range(len(found))]
        panels = zip(np.ravel(axes), found, strict=False)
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
        inputs, residuals = Inputs(self._record, cases.frame), cases.residuals(seed)
        return draw_on(axes, checks.draw_residuals, residuals, inputs.grid(inputs.choose(x)))

    def qq(self, data: Any, *, seed: int = 0, axes: Axes | None = None) -> Axes:
        """The sorted quantile residuals against those of a standard normal."""
        return draw_on(axes, checks.draw_qq, self._residuals(data, seed))

    def worm(self, data: Any, *, seed: int = 0, axes: Axes | None = None) -> Axes:
        """The QQ plot without its diagonal. A slope is the wrong spread, a U the wrong skew, an S the wrong tails."""
        return draw_on(axes, checks.draw_worm, self._residuals(data, seed))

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

    def _inputs(self, data: Any) -> Inputs:
        table = applying.open_inputs(self._record, data)
        return Inputs(self._record, read_frame(table, self._record.fit.predictor.variables))

    def _residuals(self, data: Any, seed: int) -> Array:
        return Cases.read(self._record, data).repeated(checks.MOST_RESIDUALS).residuals(seed)
