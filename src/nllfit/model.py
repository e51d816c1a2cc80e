"""The fitted model that users hold."""

import os
from typing import Any

import numpy as np
import pandas as pd

from nllfit import storage
from nllfit.errors import InputError, unknown
from nllfit.families.base import Family, Params
from nllfit.families.distribution import Distribution
from nllfit.families.maths import Array
from nllfit.formula.frame import Frame, Variable, read_frame
from nllfit.methods.base import Record, Status
from nllfit.methods.outcome import Outcome
from nllfit.methods.predictor import Quantity
from nllfit.report.summary import Text, criteria, summarise
from nllfit.tables.source import open_table
from nllfit.tables.table import Table


class Model:
    """A fitted model. It holds no training data, so whatever needs rows takes them as an argument."""

    def __init__(self, record: Record) -> None:
        self.record = record

    def __repr__(self) -> str:
        return f"<{self.family} model of {self.formula}>"

    @property
    def formula(self) -> str:
        return self.record.formula

    @property
    def family(self) -> Family:
        return self.record.family

    @property
    def columns(self) -> list[str]:
        """The columns that `predict` needs."""
        trials = [Variable(code) for role, code in self.record.response.parts.items() if role == "trials"]
        return list(dict.fromkeys(name for v in (*self.record.fit.predictor.variables, *trials) for name in v.columns))

    @property
    def status(self) -> Status:
        """ "converged", or "boundary" where the likelihood has no finite optimum."""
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
    def aic(self) -> float:
        return criteria(self.record)["aic"]

    @property
    def bic(self) -> float:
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
    def smooths(self) -> pd.DataFrame:
        """Each penalised term's `edf`, its number of `columns`, and the `sd` of a random intercept or learned prior."""
        return self._estimates("smooths")

    def summary(self) -> Text:
        return summarise(self.record)

    def predict(self, data: Any, uncertainty: bool = False) -> Distribution:
        """One distribution for each row, in order. With `uncertainty`, it is averaged over doubt about the estimates."""
        family, frame, given = self._read(data)
        return self.record.fit.predictor.predict(family, frame, given, uncertainty)

    def interval(self, data: Any, level: float = 0.9, of: str = "y") -> pd.DataFrame:
        """Central `lower` and `upper` bounds for y, for its "mean" or for a parameter, with all doubt included."""
        if not isinstance(level, float | np.floating) or not 0 < level < 1:
            raise InputError(f"The level is a probability such as 0.9, not {level!r}.")
        family, frame, given = self._read(data)
        if of == "y":
            if not family.ordered:
                raise InputError(f"Classes with no order have no interval. Try of={self.family.labels[0]!r}.")
            predicted = self.record.fit.predictor.predict(family, frame, given, uncertainty=True)
            lower, upper = predicted.quantiles([(1 - level) / 2, (1 + level) / 2]).T
        else:
            with np.errstate(all="ignore"):
                lower, upper = self.record.fit.predictor.bounds(family, frame, _quantity(of, family, given), level)
        return pd.DataFrame({"lower": lower, "upper": upper}, index=frame.table.index)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `load` opens. If that fails, an earlier file is left as it was."""
        storage.save(self.record, path)

    def open(self, data: Any) -> Table:
        """The data as a table, so that a file is read only once for several calls."""
        return data if isinstance(data, Table) else open_table(data, self.columns)

    def _read(self, data: Any) -> tuple[Family, Frame, Params]:
        table = self.open(data)
        outcome = Outcome.for_prediction(self.record.response, self.family, table)
        frame = read_frame(table, [*self.record.fit.predictor.variables, *outcome.roles.values()])
        return (
            outcome.family,
            frame,
            {name: frame.spread_out(np.array(values)) for name, values in outcome.given(frame).items()},
        )

    def _estimates(self, name: str) -> pd.DataFrame:
        if name not in self.record.fit.tables:
            raise AttributeError(f"This model has no {name}.")
        table = self.record.fit.tables[name]
        # With levels in their order of appearance the index counts as sorted, so pandas looks rows up without a warning.
        codes, levels = zip(
            *(pd.factorize(pd.Index(part, dtype=object)) for part in (table.parameters, table.terms)), strict=True
        )
        return pd.DataFrame(table.columns, index=pd.MultiIndex(levels, codes, names=["parameter", "term"]))


def _quantity(name: str, family: Family, given: Params) -> Quantity:
    def mean(params: Params) -> Array:
        return Distribution(family, params | given).mean()

    quantities: dict[str, Quantity] = {"mean": mean}
    for p in family.parameters:
        if not p.columns:
            quantities[p.name] = lambda params, name=p.name: params[name]  # type: ignore[misc]
        for j, label in enumerate(p.value_labels if p.columns else ()):
            quantities[label] = lambda params, name=p.name, j=j: params[name][:, j]  # type: ignore[misc]
    if name not in quantities:
        raise unknown("quantity", name, ["y", *quantities])
    return quantities[name]
