"""Rows in memory on which a model can be judged."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nllfit.errors import InputError
from nllfit.families.base import Family
from nllfit.families.distribution import Distribution, Floats
from nllfit.families.observed import Observed
from nllfit.fits.applying import Labelled, check_level, read_labelled
from nllfit.fits.record import Record
from nllfit.formula.frame import Frame
from nllfit.formula.frames import Tally
from nllfit.scores.likelihood import quantile_residuals
from nllfit.scores.rules import row_scores


@dataclass(frozen=True)
class Cases:
    """The rows that a model can be judged on: those with its inputs, its response and some weight."""

    record: Record
    family: Family
    frame: Frame
    """Its table holds these rows alone."""
    observed: Observed
    source: Frame
    """The rows as they were read, which knows where these stand and what was left out."""

    @staticmethod
    def read(record: Record, data: Any, weights: Any = None) -> "Cases":
        cases = Cases.of(record, read_labelled(record, data, weights))
        require_rows(Tally.of(cases.source))
        return cases

    @staticmethod
    def of(record: Record, labelled: Labelled) -> "Cases":
        family, source, observed = labelled
        frame = source if source.kept is None else replace(source, table=source.table.take(source.kept), kept=None)
        return Cases(record, family, frame, observed, source)

    def predict(self, uncertainty: bool = False) -> Distribution:
        return self.record.fit.predictor.predict(self.family, self.frame, self.observed.given, uncertainty)

    @cached_property
    def distribution(self) -> Distribution:
        return self.predict()

    def repeated(self, most: int) -> "Cases":
        """With no weights: each row as often as its weight says, or a random sample if that makes more than `most`."""
        weights, rows = self.frame.frequencies, self.frame.n_rows
        if weights is None and rows <= most:
            return self
        if weights is not None and (count := max(round(weights.sum()), rows)) <= most:
            chosen = np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) * weights.sum() / count)
        else:
            chances = None if weights is None else weights / weights.sum()
            chosen = np.random.default_rng(0).choice(rows, most, replace=weights is not None, p=chances)
        frame = Frame(self.frame.table.take(chosen), {name: v[chosen] for name, v in self.frame.values.items()})
        return replace(self, frame=frame, observed=replace(self.observed[chosen], weights=frame.weights))

    def row_scores(self, level: float) -> dict[str, Floats]:
        check_level(level)
        return row_scores(self.distribution, lambda: self.predict(uncertainty=True), self.observed, level)

    def residuals(self, seed: int = 0) -> Floats:
        if not self.family.ordered:
            raise InputError("Classes with no order have no residuals. Check them with plot.calibration.")
        return quantile_residuals(self.distribution, self.observed, seed)


def require_rows(tally: Tally) -> None:
    if not tally.used:
        raise InputError(f"No row can be scored: {tally.why_none}." if tally.given else "The table has no rows.")


def left_out(tally: Tally) -> str | None:
    """A sentence on the rows that were not scored, if there are any."""
    if not tally.incomplete:
        return None
    return f"{tally.incomplete:,} of {tally.given:,} rows were not scored, for missing values ({tally.by_column})."


def residuals(record: Record, data: Any, seed: int = 0) -> Floats:
    """Each row's quantile residual, with NaN in the rows that lack an input or the response."""
    cases = Cases.read(record, data)
    return cases.source.spread_out(cases.residuals(seed))
