"""The fitted model that users hold."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from nllfit import storage
from nllfit.errors import FitWarning, InputError
from nllfit.families.base import Family
from nllfit.families.distribution import Distribution
from nllfit.fits import applying
from nllfit.fits.abilities import HasTerms
from nllfit.fits.familiar import unfamiliar_warning
from nllfit.fits.quantities import Of
from nllfit.fits.record import Record, Status
from nllfit.questions.term_tests import term_tests
from nllfit.report import estimates
from nllfit.report.summary import Text, criteria, marginal, summarise

if TYPE_CHECKING:
    from nllfit.report.plots import Plots


def _warn(*sentences: str | None) -> None:
    """One warning, at the line that called the model, if there is anything to say."""
    if message := " ".join(filter(None, sentences)):
        warnings.warn(message, FitWarning, stacklevel=3)


def _record_of(severity: Model) -> Record:
    if not isinstance(severity, Model):
        raise InputError(f"The severity is a fitted model of the size of a claim, not a {type(severity).__name__}.")
    return severity.record


class Model:
    """A fitted model. It holds no training data, so whatever needs rows takes them as an argument."""

    def __init__(self, record: Record) -> None:
        self.record = record

    def __repr__(self) -> str:
        return f"<{self.family} model of {self.formula}>"

    @property
    def formula(self) -> str:
        """The formula that was fitted."""
        return self.record.formula

    @property
    def family(self) -> Family:
        """The family that was fitted, or that "auto" chose."""
        return self.record.family

    @property
    def columns(self) -> list[str]:
        """The columns that `predict` needs."""
        return applying.input_columns(self.record)

    @property
    def status(self) -> Status:
        """One of converged, boundary (no finite optimum exists), stopped (by a budget) or evaluated."""
        return self.record.fit.status

    @property
    def warnings(self) -> list[str]:
        """What `fit` warned of."""
        return list(self.record.warnings)

    @property
    def n_rows(self) -> int:
        """The rows that the fit used."""
        return self.record.n_rows

    @property
    def loglik(self) -> float:
        """The log-likelihood, with all its constants and without any penalty."""
        return self.record.fit.loglik

    @property
    def edf(self) -> float:
        """The effective degrees of freedom: the number of coefficients, if none is penalised."""
        return self.record.fit.edf

    @property
    def marginal_loglik(self) -> float:
        """The maximum of the log-likelihood with any random effects integrated out. `loglik` is given the effects."""
        return marginal(self.record)[0]

    @property
    def aic(self) -> float:
        """Akaike's criterion, -2 loglik + 2 edf. With random effects it is marginal, and counts their variances."""
        return criteria(self.record)["aic"]

    @property
    def bic(self) -> float:
        """Schwarz's criterion, -2 loglik + edf × log of the total weight. It is marginal where `aic` is."""
        return criteria(self.record)["bic"]

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood, for a model with priors, smooths or random intercepts."""
        return self.record.fit.log_evidence

    @property
    def coefficients(self) -> pd.DataFrame:
        """`estimate` and `std_error`, then `p_value` and the 95% `lower` and `upper`, corrected for small samples."""
        return self._estimates("coefficients")

    @property
    def ratios(self) -> pd.DataFrame:
        """Rate and odds ratios: the exponentials of `coefficients` under a log or logit link, with 95% intervals."""
        if not isinstance(self.record.fit.predictor, HasTerms):
            raise AttributeError("Only an additive model has ratios. For any other, use contrast with ratio=True.")
        return estimates.ratios(self.record)

    @property
    def reference_levels(self) -> dict[str, Any]:
        """For each factor, the level that has no coefficient, and against which the others are measured."""
        return applying.reference_levels(self.record)

    @property
    def covariance(self) -> pd.DataFrame:
        """Of an additive model's `coefficients`, corrected for small samples as their `lower` and `upper` are."""
        errors = self.coefficients["std_error"]
        matrix = self.record.fit.predictor.covariance(self.family, list(errors.index))
        known = np.where(errors.isna(), np.nan, 1.0)
        return pd.DataFrame(matrix * known * known[:, None], errors.index, errors.index)

    @property
    def smooths(self) -> pd.DataFrame:
        """Each penalised term's `edf`, its number of `columns`, and the `sd` of a random intercept or learned prior."""
        return self._estimates("smooths")

    @property
    def group_effects(self) -> pd.DataFrame:
        """The `estimate` and `std_error` of each level's random effects."""
        return self._estimates("group_effects")

    @property
    def variance_components(self) -> pd.DataFrame:
        """The standard deviations and correlations of random effects: `estimate`, and the 95% `lower` and `upper`."""
        return self._estimates("variance_components")

    @property
    def values(self) -> dict[str, Any]:
        """A function's fitted values, or a Gaussian process's hyperparameters, by name."""
        return {name: np.array(value)[()] for name, value in self.record.fit.values.items()}

    @property
    def history(self) -> NDArray[np.float64]:
        """The loss at each iteration."""
        return np.array(self.record.fit.history)

    def summary(self) -> Text:
        """The facts of the fit and its estimates, as text."""
        return summarise(self.record)

    def _repr_html_(self) -> str:
        from nllfit.report.notebook import model_html

        return model_html(self.record)

    def predict(self, data: Any, uncertainty: bool = False) -> Distribution:
        """One distribution for each row, in order. With `uncertainty`, it averages over doubt about the estimates."""
        distribution, counts = applying.predict_and_count(self.record, data, uncertainty)
        _warn(unfamiliar_warning(counts))
        return distribution

    def unfamiliar(self, data: Any) -> pd.DataFrame:
        """For each row and input column, whether the fit saw nothing like that value.

        That is an unseen level, a gap where the fitted rows had none, or a number more than a tenth of its range
        outside it. Predicting or scoring such rows gives one `FitWarning`, which counts them by column.
        """
        return applying.unfamiliar_table(self.record, data)

    def interval(self, data: Any, level: float = 0.9, of: Of = "y") -> pd.DataFrame:
        """Central `lower` and `upper` bounds, with all uncertainty included.

        They are for y, or with `of`, for its "mean", its "median", a quantile such as 0.03, a parameter, or a function
        of the distribution such as `lambda d: d.sf(100)`.
        """
        bounds, counts = applying.interval_table(self.record, data, level, of)
        _warn(unfamiliar_warning(counts))
        return bounds

    def predictions(
        self, data: Any, *, level: float = 0.9, quantiles: Sequence[float] = (), zscores: bool = False
    ) -> Any:
        """A table of each row's mean, interval, quantiles and parameters. For a Dask DataFrame, it is one too.

        With `zscores`, it also has the `zscore` and `cdf` of the row's own response.
        """
        from nllfit.report.predictions import Predictions

        table, counts = Predictions(self.record, level, quantiles, zscores).table(data)
        _warn(unfamiliar_warning(counts))
        return table

    def write_predictions(
        self,
        data: Any,
        path: str | os.PathLike[str],
        *,
        level: float = 0.9,
        quantiles: Sequence[float] = (),
        zscores: bool = False,
    ) -> None:
        """Write the data's columns, then those of `predictions`, in bounded memory, as CSV, Parquet or JSON lines."""
        from nllfit.report.predictions import Predictions

        counts = Predictions(self.record, level, quantiles, zscores).write(data, path)
        _warn(unfamiliar_warning(counts))

    def calibrate(self, data: Any, *, weights: str | ArrayLike | None = None) -> Model:
        """A new model whose quantiles cover what they say on rows like these, which the fit must not have seen."""
        from nllfit.combining.calibration import calibrate

        return Model(calibrate(self.record, data, weights))

    def score(self, data: Any, *, weights: str | ArrayLike | None = None, level: float = 0.9) -> pd.DataFrame:
        """How well the model predicts these rows: each score's mean, with the standard error of that mean."""
        from nllfit.report.cases import left_out
        from nllfit.report.verdict import Verdict

        verdict = Verdict.of(self.record, applying.open_data(self.record, data, True, weights), level)
        _warn(left_out(verdict.tally), unfamiliar_warning(verdict.unfamiliar))
        return verdict.scores

    def actual_expected(
        self, data: Any, by: str | None = None, *, bands: int = 10, weights: str | ArrayLike | None = None
    ) -> pd.DataFrame:
        """Totals of y and of its predicted mean, in each level or band of a column, or else in bands of the prediction.

        The table has the `exposure`, `actual`, `expected`, their `ratio`, and the `std_error` of that by chance.
        """
        from nllfit.report.cases import Cases
        from nllfit.report.experience import Experience

        return Experience.of(Cases.read(self.record, data, weights)).table(by, bands)

    def residuals(self, data: Any, seed: int = 0) -> NDArray[np.float64]:
        """Quantile residuals, which are standard normal if the model is right. Counts and censored rows use `seed`."""
        from nllfit.report.cases import residuals

        return residuals(self.record, data, seed)

    def importance(self, data: Any, *, repeats: int = 3, seed: int = 0) -> pd.DataFrame:
        """How much the NLL of these rows rises when each input is shuffled."""
        from nllfit.inspection.importance import permutation_importance

        return permutation_importance(self.record, data, repeats=repeats, seed=seed)

    @property
    def term_tests(self) -> pd.DataFrame:
        """Type II tests of whole terms, smooths included: `statistic`, `df`, `residual_df` and `p_value`."""
        return term_tests(self.record)

    def average(
        self,
        data: Any,
        of: Of = "mean",
        at: str | Sequence[str] | Mapping[str, Any] | None = None,
        by: str | Sequence[str] | None = None,
        *,
        weights: str | ArrayLike | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The average of a quantity over the rows: its `estimate`, `std_error`, `lower` and `upper`.

        `at="race"` sets that column, in every row, to each level or along a grid, and `at={"age": [30, 50]}` to the
        values named. `by` splits the rows.
        """
        from nllfit.questions.averages import average

        table, counts = average(self.record, data, of, at, by, weights, level)
        _warn(unfamiliar_warning(counts))
        return table

    def contrast(
        self,
        data: Any,
        column: str,
        of: Of = "mean",
        ratio: bool = False,
        pairs: bool = False,
        by: str | Sequence[str] | None = None,
        *,
        weights: str | ArrayLike | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each level's average less the reference's, or over it, with a `p_value`. For a number, the average slope.

        With `pairs`, every level meets every other, and p-values and intervals hold for all the pairs at once.
        """
        from nllfit.questions.contrasts import contrast

        table, counts = contrast(self.record, data, column, of, ratio, pairs, by, weights, level)
        _warn(unfamiliar_warning(counts))
        return table

    def relativities(
        self, data: Any, of: str | None = None, *, weights: str | ArrayLike | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """A rating table for one parameter, by default the first: the base value, then each term's levels or values.

        Under a log link each `estimate` multiplies the base. Under any other, they all add up on the link's scale.
        """
        from nllfit.questions.relativities import relativities

        return relativities(self.record, data, of, weights, level)

    def explain(self, data: Any, of: str | None = None, *, background: Any = None) -> pd.DataFrame:
        """In each row, the `baseline` and each input column's share of a parameter on its link scale.

        They add up to it. The baseline is its average over the `background`, which by default is these same rows.
        """
        from nllfit.questions.explanations import explain

        table, warning = explain(self.record, data, of, background)
        _warn(warning)
        return table

    def total(
        self, data: Any, weights: str | ArrayLike | None = None, *, severity: Model | None = None, seed: int = 0
    ) -> Distribution:
        """The distribution, in one row, of the sum of y over the rows, with the uncertainty that they share.

        With a `severity` model, this one counts the claims, and the sum is of their costs.
        """
        from nllfit.questions.totals import total

        distribution, counts = total(
            self.record, None if severity is None else _record_of(severity), data, weights, seed
        )
        _warn(unfamiliar_warning(counts))
        return distribution

    def compound(self, data: Any, severity: Model) -> Distribution:
        """The distribution of the cost of each row's claims. This model counts them, and `severity` sizes each."""
        from nllfit.questions.compound import compound

        distribution, counts = compound(self.record, _record_of(severity), data)
        _warn(unfamiliar_warning(counts))
        return distribution

    def sweep(self, data: Any, name: str | tuple[str, str], values: ArrayLike, profile: bool = False) -> pd.DataFrame:
        """The `likelihood`, `nll` and `sse` as one number varies. With `profile`, the others are refitted each time."""
        from nllfit.inspection.sweep import sweep

        return sweep(self.record, data, name, values, profile)

    def profile_interval(self, data: Any, name: str | tuple[str, str], level: float = 0.95) -> tuple[float, float]:
        """The values of one number that a likelihood-ratio test would not reject."""
        from nllfit.inspection.sweep import profile_interval

        return profile_interval(self.record, data, name, level)

    def sample_function(self, data: Any, n: int = 1, seed: int = 0, of: str | None = None) -> NDArray[np.float64]:
        """Joint draws, (n, rows), of a Gaussian process's function for one parameter, by default the first."""
        from nllfit.inspection.sampling import sample_function

        return sample_function(self.record, data, n, seed, of)

    @property
    def plot(self) -> Plots:
        """The figures, such as `model.plot.fit(data)`."""
        from nllfit.report.plots import Plots

        return Plots(self.record)

    def report(
        self, data: Any, path: str | os.PathLike[str], *, weights: str | ArrayLike | None = None, level: float = 0.9
    ) -> None:
        """Write one self-contained HTML page: the model, its scores on these rows, and its figures."""
        from nllfit.report.page import write_page
        from nllfit.report.verdict import Verdict

        opened = applying.open_data(self.record, data, True, weights)
        write_page(Verdict.of(self.record, opened, level), opened, path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `load` opens. If that fails, an earlier file is left as it was."""
        storage.save(self.record, path)

    def _estimates(self, name: str) -> pd.DataFrame:
        if name not in self.record.fit.tables:
            raise AttributeError(f"This model has no {name}.")
        return estimates.as_frame(self.record.fit.tables[name])
