"""One call of `fit`: the formula, family and data, and the reading of rows that every method starts with."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from nllfit.errors import InputError
from nllfit.families.base import Family
from nllfit.formula.frame import Frame, Variable, read_frame
from nllfit.formula.parser import Formula
from nllfit.methods.outcome import Outcome
from nllfit.tables.source import open_source


class Problem:
    def __init__(
        self, formula: Formula, data: Any, family: Family, weights: Any, seed: int, reserved: Collection[str] = ()
    ) -> None:
        reserved = [*reserved, *([weights] if isinstance(weights, str) else [])]
        self.formula, self.weights, self.seed = formula, weights, seed
        self.source = open_source(data, [*formula.columns, *reserved])
        self.outcome = Outcome.of(formula.response, family, self.source.first)
        self.sides = formula.sides([p.name for p in family.parameters], self.source.first.names, reserved)
        """The right sides that the formula gives, by parameter."""
        self.warnings: list[str] = []
        self.n_rows, self.total_weight = 0, 0.0
        self.fingerprint: list[float] = []

    @property
    def family(self) -> Family:
        """The family that the rows follow. Its classes, and so the widths of its parameters, are known after `read`."""
        return self.outcome.family

    def read(self, variables: Iterable[Variable]) -> list[Frame]:
        """The response and these variables, in the rows that have them all."""
        wanted = [*self.outcome.roles.values(), *variables]
        frames = [read_frame(table, wanted, self.weights) for table in self.source]
        missing = sum((frame.missing for frame in frames), Counter[str]())
        by_column = ", ".join(f"{name}: {count:,}" for name, count in missing.items())
        all_rows, incomplete = sum(frame.table.n_rows for frame in frames), sum(frame.incomplete for frame in frames)
        if not (frames := [frame for frame in frames if frame.n_rows]):
            cause = (
                f"each has a missing value ({by_column})" if incomplete == all_rows else "their weights are all zero"
            )
            raise InputError(
                f"None of the {all_rows:,} rows can be used: {cause}." if all_rows else "The table has no rows."
            )
        if incomplete:
            self.warnings.append(f"{incomplete:,} of {all_rows:,} rows were left out for missing values ({by_column}).")
        self.n_rows = sum(frame.n_rows for frame in frames)
        self.total_weight = float(self.n_rows if self.weights is None else sum(frame.weights.sum() for frame in frames))
        self.outcome = self.outcome.with_classes(frames)
        self.fingerprint = self.outcome.fingerprint(frames)
        if self.formula.response.is_censored:
            self._require_two_sides(frames)
        has_dispersion = len(self.family.parameters) > 1 and not self.family.has_classes
        if self.weights is not None and has_dispersion and any(np.any(frame.weights % 1) for frame in frames):
            self.warnings.append(
                "Some weights are fractions, but weights here are frequencies: a weight of 2 is the row twice. "
                f"If they divide the variance, as in R and glum, write {self.formula.response.name} | mean_of(w)."
            )
        return frames

    def _require_two_sides(self, frames: list[Frame]) -> None:
        kinds = {event.kind for frame in frames for event in self.outcome.observe(frame).events() if event.sign > 0}
        if kinds <= {"above"} or kinds == {"below"}:
            raise InputError(
                f"Every row of {self.formula.response.name} is censored on the same side, so nothing says where it "
                "lies. Check the events or the limits."
            )
