"""A model that is yet to be fitted, and its scores on rows that it has not seen."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from nllfit.errors import InputError, unknown
from nllfit.families.base import Family
from nllfit.families.distribution import Floats
from nllfit.fits import applying
from nllfit.fits.hold_out import HoldOut
from nllfit.fits.outcome import Outcome
from nllfit.fits.record import Method, Record
from nllfit.fitting import any_method, fit_model
from nllfit.formula.frame import Variable, read_frame
from nllfit.formula.frames import Frames
from nllfit.formula.parser import parse_formula
from nllfit.learning.splitter import Fold, Rows, Splitter
from nllfit.model import Model
from nllfit.plumbing.progress import report
from nllfit.report.cases import Cases
from nllfit.tables.source import open_source

_FEWEST_UNITS = 8
"""With fewer groups or times than this in its rows, a fold's own fit cannot spare one to hold out."""


@dataclass(frozen=True)
class Candidate:
    formula: str
    family: str | Family = "normal"
    method: str | Method = "additive"

    @classmethod
    def of(cls, given: Any, family: str | Family, method: str | Method) -> Self:
        """From a formula, a tuple or dict of `fit`'s arguments, or a model whose recipe is to be fitted again."""
        if isinstance(given, Model):
            return cls(given.formula, given.family, given.record.method)
        names = [field.name for field in fields(Candidate)]
        if isinstance(given, str):
            given = (given,)
        if isinstance(given, tuple | list) and len(given) <= len(names):
            given = dict(zip(names, given, strict=False))
        if not isinstance(given, Mapping) or not isinstance(given.get("formula"), str):
            raise InputError(f"A candidate is a formula, a (formula, family, method) tuple or a model, not {given!r}.")
        for name in given.keys() - names:
            raise unknown("candidate setting", name, names)
        return cls(**{"family": family, "method": method, **given})

    def fit(self, data: Any, weights: Any, seed: int, hold_out: HoldOut, reserved: Sequence[str]) -> Model:
        """A method that holds nothing out is spared the `hold_out`."""
        options = {"weights": weights, "seed": seed, "reserved": reserved}
        hold_out = hold_out if any_method(self.method).holds_rows_out else HoldOut()
        return fit_model(self.formula, data, self.family, method=self.method, hold_out=hold_out, **options)


@dataclass(frozen=True)
class HeldOut:
    """Scores of rows, each from a fit that did not see it."""

    rows: Rows
    scores: dict[str, Floats]
    warnings: list[str]


class Trial:
    """The table, weights, seed and way of splitting that every candidate is tried with."""

    def __init__(
        self, data: Any, formulas: list[str], weights: Any, seed: int, group: str | None = None, time: str | None = None
    ) -> None:
        wanted = [name for name in (weights, group, time) if isinstance(name, str)]
        for formula in formulas:
            with suppress(InputError):  # A broken formula fails in its turn, and does not stop the others.
                wanted += parse_formula(formula).columns
        table = self.table = open_source(data, list(dict.fromkeys(wanted))).held(wanted, "Cross-validation")
        self.seed, self.splitter = seed, Splitter.of(table, group, time, seed)
        self.reserved = [name for name in (group, weights) if isinstance(name, str)]
        """The columns that `.` leaves out."""
        frame = read_frame(table, [], weights)
        self.frequencies = np.nan_to_num(frame.spread_out(frame.weights))
        self.rows = np.flatnonzero(self.frequencies)
        self._weights = weights if weights is None or isinstance(weights, str) else np.asarray(weights, dtype=float)

    def weights(self, rows: Rows) -> Any:
        """What to pass as the weights of these rows."""
        return self._weights[rows] if isinstance(self._weights, np.ndarray) else self._weights

    def weights_and_groups(self, rows: Rows) -> tuple[Floats, Rows | None]:
        """What a mean over these rows needs. Rows with the same group code may be dependent."""
        return self.frequencies[rows], None if self.splitter.group is None else self.splitter.ranks[rows]

    def fit(self, candidate: Candidate, rows: Rows) -> Model:
        """Whatever the fit holds out of these rows is divided as they were."""
        has_enough = len(np.unique(self.splitter.ranks[rows])) >= _FEWEST_UNITS
        hold_out = HoldOut(self.splitter.group, self.splitter.time) if has_enough else HoldOut()
        return candidate.fit(self.table.take(rows), self.weights(rows), self.seed, hold_out, self.reserved)

    def cases(self, record: Record, fold: Fold) -> tuple[Rows, Cases | None]:
        """The held-out rows that a fit to the fold's other rows can predict."""
        variables = [
            *Outcome.of(record.response, record.family, self.table).roles.values(),
            *record.fit.predictor.variables,
        ]
        fitted, held = (read_frame(self.table.take(rows), variables, self.weights(rows)) for rows in fold)
        rows = fold[1] if held.kept is None else fold[1][held.kept]
        example = fold[0][:1] if fitted.kept is None else fold[0][fitted.kept[:1]]
        usable = np.ones(len(rows), bool)
        for variable in (variable for variable in variables if variable.kind == "labels"):
            labels = held[variable]
            is_new = np.append(labels.positions(Frames.of(fitted).levels(variable)) < 0, False)[labels.codes]
            if is_new.any() and not self._accepts(record, example, variable, rows[is_new][:1]):
                usable &= ~is_new
        rows = rows[usable]
        return rows, Cases.read(record, self.table.take(rows), self.weights(rows)) if len(rows) else None

    def _accepts(self, record: Record, example: Rows, variable: Variable, new: Rows) -> bool:
        """Whether a fitted row can still be scored with a new level in it, as it can for a random intercept."""
        columns = {name: self.table.take(new).column(name) for name in variable.columns}
        probe = self.table.take(example).with_columns(columns)
        try:
            applying.read_labelled(record, probe, np.ones(1))
            applying.predict(record, probe)
        except InputError:
            return False
        return True

    def hold_out(
        self, candidate: Candidate, folds: Sequence[Fold], score: Callable[[Cases], dict[str, Floats]]
    ) -> HeldOut:
        rows, parts, warnings = [], [], []
        for done, fold in enumerate(folds):
            report(f"{candidate.family}, fold {done + 1} of {len(folds)}", done, len(folds))
            model = self.fit(candidate, fold[0])
            scored, cases = self.cases(model.record, fold)
            warnings += [f"In fold {done + 1}: {warning}" for warning in model.warnings if model.status == "boundary"]
            if cases:
                rows.append(scored)
                parts.append(score(cases))
        if not parts:
            raise InputError(
                "No held-out row can be predicted: each has a missing value, or a level that its fold never saw. "
                "For a factor that the rows are split by, use re()."
            )
        shared = [name for name in parts[0] if all(name in part for part in parts)]
        scores = {name: np.ma.concatenate([part[name] for part in parts]) for name in shared}
        return HeldOut(np.concatenate(rows), scores, warnings)
