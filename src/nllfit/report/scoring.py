"""A model's scores on some rows."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nllfit.errors import FitWarning, InputError
from nllfit.families.base import Family
from nllfit.families.distribution import Distribution
from nllfit.families.maths import Array
from nllfit.families.observed import Observed
from nllfit.formula.frame import Frame
from nllfit.methods.applying import check_level, read_labelled
from nllfit.methods.base import Record
from nllfit.methods.outcome import Outcome
from nllfit.scores.likelihood import quantile_residuals
from nllfit.scores.means import tabulate
from nllfit.scores.rules import is_plain, row_scores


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
        family, source, observed = read_labelled(record, data, weights)
        if not source.n_rows:
            cause = f"each has a missing value ({_by_column(source)})" if source.incomplete else "none has any weight"
            raise InputError(f"No row can be scored: {cause}." if source.table.n_rows else "The table has no rows.")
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

    def row_scores(self, level: float) -> dict[str, Array]:
        check_level(level)
        return row_scores(self.distribution, lambda: self.predict(uncertainty=True), self.observed, level)

    def scores(self, level: float) -> pd.DataFrame:
        return tabulate(self.row_scores(level), self.observed.weights)

    def residuals(self, seed: int = 0) -> Array:
        if not self.family.ordered:
            raise InputError("Classes with no order have no residuals. Check them with plot.calibration.")
        return quantile_residuals(self.distribution, self.observed, seed)

    @property
    def is_in_sample(self) -> bool:
        """Whether these are the very rows that were fitted."""
        record = self.record
        sums = Outcome.of(record.response, record.family, self.frame.table).fingerprint([self.frame])
        rounding = 1e-11 * np.array([sums[0], np.sqrt(sums[0] * sums[2]), sums[2]])
        return bool((np.abs(np.subtract(sums, record.fingerprint)) <= rounding).all())

    @property
    def left_out(self) -> str | None:
        """A sentence on the rows that were not scored, if there are any."""
        if not (count := self.source.incomplete):
            return None
        rows = self.source.table.n_rows
        return f"{count:,} of {rows:,} rows were not scored, for missing values ({_by_column(self.source)})."

    def remarks(self) -> Iterator[str]:
        """What a reader of the scores needs to know."""
        if self.is_in_sample:
            yield f"In-sample: these {self.frame.n_rows:,} rows match those fitted, so the scores flatter the model."
        else:
            yield (
                f"Held-out, provided that none of these {self.frame.n_rows:,} rows was among the "
                f"{self.record.n_rows:,} fitted. The model can tell only that the two tables differ."
            )
        if self.record.response.is_transformed:
            yield f"The scores are on the scale of {self.record.response.name}."
        if not is_plain(self.observed):
            yield "With censored or truncated rows, only the NLL is a fair score."
        elif self.family.support.closed and not self.family.has_classes:
            yield "An interval takes in the whole of a point mass at each end, so its coverage should exceed its level."
        if self.left_out:
            yield self.left_out


def score_table(record: Record, data: Any, *, weights: Any = None, level: float = 0.9) -> pd.DataFrame:
    cases = Cases.read(record, data, weights)
    if cases.left_out:
        warnings.warn(cases.left_out, FitWarning, stacklevel=3)
    return cases.scores(level)


def residuals(record: Record, data: Any, seed: int = 0) -> Array:
    """Each row's quantile residual, with NaN in the rows that lack an input or the response."""
    cases = Cases.read(record, data)
    return cases.source.spread_out(cases.residuals(seed))


def _by_column(frame: Frame) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in frame.missing.items())
