"""The predictor of a calibrated model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nllfit.errors import InputError
from nllfit.families.base import Family, Params
from nllfit.families.distribution import Distribution, as_levels
from nllfit.fits.bands import Quantity
from nllfit.fits.predictor import Draws, Predictor, Uncertainty
from nllfit.formula.frame import Frame, Variable
from nllfit.learning.recalibration import Recalibration, recalibrated
from nllfit.learning.recalibration.derived import Derived
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.schema import stored


@stored("combining.calibrated", "inner recalibration rows")
@dataclass(frozen=True)
class CalibratedPredictor(Predictor):
    """It always includes the inner model's uncertainty about its estimates, since that is what was calibrated."""

    inner: Predictor
    recalibration: Recalibration
    rows: float | None = None
    """How many rows stand behind its guarantee, if it gives one."""

    @property
    def variables(self) -> list[Variable]:
        return self.inner.variables

    @property
    def size(self) -> int:
        return self.inner.size

    def with_function(self, function: Callable[..., Any] | None) -> Predictor:
        return replace(self, inner=self.inner.with_function(function))

    def covariance(self, family: Family, names: list[tuple[str, str]]) -> Floats:
        return self.inner.covariance(family, names)

    def locate(self, family: Family, frame: Frame, uncertainty: bool) -> Uncertainty:
        return self.inner.locate(family, frame, True)

    def distribution(self, family: Family, located: Uncertainty, given: Params) -> Distribution:
        source = self.inner.distribution(family, located, given)
        return Derived(source, self.recalibration.applied_to(source))

    def predict(self, family: Family, frame: Frame, given: Params, uncertainty: bool) -> Distribution:
        """Intervals are asked for with `uncertainty`, and are refused at levels that the rows cannot vouch for."""
        source = self.inner.predict(family, frame, given, True)
        if not uncertainty or self.rows is None:
            return recalibrated(source, self.recalibration)
        return _Guaranteed(source, self.recalibration, self.rows)

    def at(self, family: Family, params: Params) -> Distribution:
        return recalibrated(self.inner.at(family, params), self.recalibration)

    def bounds(self, family: Family, frame: Frame, quantity: Quantity, level: float) -> tuple[Floats, Floats]:
        return self.inner.bounds(family, frame, quantity, level)

    def draw(self, family: Family, frame: Frame, located: Uncertainty, draws: Draws, uncertainty: bool) -> Floats:
        return self.inner.draw(family, frame, located, draws, True)


def rows_needed(tail: float) -> int:
    """With n rows, the least chance that can be promised of lying beyond them all is 1 / (n + 1)."""
    return int(np.ceil(1 / tail - 1 - 1e-6))


class _Guaranteed(Derived):
    def __init__(self, source: Distribution, recalibration: Recalibration, rows: float) -> None:
        super().__init__(source, recalibration.applied_to(source))
        self._rows = rows

    def quantiles(self, levels: ArrayLike) -> Floats:
        tail = min((min(level, 1 - level) for level in as_levels(levels).ravel() if 0 < level < 1), default=0.5)
        if rows_needed(tail) > self._rows:
            raise InputError(
                f"A {100 * (1 - 2 * tail):g}% interval needs {rows_needed(tail):,} rows to calibrate on, and this "
                f"model had {self._rows:,.10g}. Choose a lower level, or calibrate on more rows."
            )
        return super().quantiles(levels)
