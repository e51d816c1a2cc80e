"""Candidates in order of their held-out NLL, on the rows that all of them can predict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from nllfit.errors import ConvergenceError, InputError
from nllfit.families.distribution import Floats
from nllfit.fits.hold_out import HoldOut
from nllfit.learning.splitter import Fold, Rows
from nllfit.report.cases import Cases
from nllfit.scores.likelihood import nll
from nllfit.scores.means import mean_of_rows
from nllfit.selection.candidates import Candidate, HeldOut, Trial


def plain_scores(cases: Cases) -> dict[str, Floats]:
    return {"nll": nll(cases.distribution, cases.observed)}


@dataclass
class Contest:
    trial: Trial
    folds: list[Fold]
    score: Callable[[Cases], dict[str, Floats]] = plain_scores
    """Each row's scores. Candidates are ranked by the one called "nll"."""
    results: dict[str, HeldOut] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def enter(self, candidates: Mapping[str, Candidate]) -> None:
        """Cross-validate each. One that fails is noted, and the rest go on."""
        for name, candidate in candidates.items():
            try:
                self.results[name] = self._held_out(candidate)
            except Exception as error:  # A function or family of the user's own can raise anything.
                is_ours = isinstance(error, InputError | ConvergenceError)
                self.failures[name] = str(error) if is_ours else f"{type(error).__name__}: {error}"
        if not self.results:
            reasons = [f"\n{name}: {reason}" for name, reason in self.failures.items()]
            shared = set(self.failures.values())
            raise InputError("Every candidate failed. " + "".join(shared if len(shared) == 1 else reasons))

    def _held_out(self, candidate: Candidate) -> HeldOut:
        return self.trial.hold_out(candidate, self.folds, self.score)

    def _weights_and_groups(self, rows: Rows) -> tuple[Floats, Rows | None]:
        return self.trial.weights_and_groups(rows)

    @property
    def rows(self) -> Rows:
        """The rows that every candidate predicted."""
        rows = reduce(np.intersect1d, (np.sort(result.rows) for result in self.results.values()))
        if not len(rows):
            raise InputError("No row can be predicted by every candidate. Leave out inputs that are mostly missing.")
        return rows

    def ranking(self) -> pd.DataFrame:
        """Best first: the `nll`, and its `difference` from the best's row by row, each with its standard error."""
        rows, losses = self.rows, {}
        for name, result in self.results.items():
            whole = np.empty(result.rows.max() + 1)
            whole[result.rows] = result.scores["nll"]
            losses[name] = whole[rows]
        return rank(losses, *self._weights_and_groups(rows))


def rank(losses: Mapping[str, Floats], weights: Floats, groups: Rows | None) -> pd.DataFrame:
    """From each candidate's NLL in the same rows."""
    table = pd.DataFrame(
        [mean_of_rows(values, weights, groups)[:2] for values in losses.values()],
        index=pd.Index(list(losses), name="candidate"),
        columns=["nll", "std_error"],
    ).sort_values("nll", kind="stable")
    with np.errstate(invalid="ignore"):
        table[["difference", "difference_std_error"]] = [
            mean_of_rows(losses[name] - losses[table.index[0]], weights, groups)[:2] for name in table.index
        ]
    return table


@dataclass
class ValidationContest(Contest):
    """It has one fold. Each candidate is fitted to that fold's training rows, and scored on another table."""

    validation: Any = None
    _frequencies: dict[int, float] = field(default_factory=dict)

    def _held_out(self, candidate: Candidate) -> HeldOut:
        trial, ((rows, _),) = self.trial, self.folds
        hold_out = HoldOut(validation=self.validation)
        model = candidate.fit(trial.table.take(rows), trial.weights(rows), trial.seed, hold_out, trial.reserved)
        cases = Cases.read(model.record, self.validation)
        scored = np.arange(cases.frame.n_rows) if cases.source.kept is None else cases.source.kept
        self._frequencies |= zip(scored.tolist(), cases.observed.weights.tolist(), strict=True)
        return HeldOut(scored, self.score(cases), [])

    def _weights_and_groups(self, rows: Rows) -> tuple[Floats, None]:
        return np.array([self._frequencies[row] for row in rows.tolist()]), None
