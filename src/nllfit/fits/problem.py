"""One call of `fit`: the formula, family and data, and the reading of rows that every method starts with."""

import operator
from collections.abc import Collection, Iterable
from typing import Any

from nllfit.errors import InputError
from nllfit.families.base import Family
from nllfit.fits.outcome import Outcome
from nllfit.formula.frame import Variable
from nllfit.formula.frames import Census, Frames, read_frames
from nllfit.formula.parser import Formula
from nllfit.tables.source import open_source


class Problem:
    def __init__(
        self,
        formula: Formula,
        data: Any,
        family: Family,
        weights: Any,
        seed: int,
        reserved: Collection[str] = (),
        in_memory_for: str | None = None,
    ) -> None:
        """`in_memory_for` names a method that cannot work block by block."""
        reserved = [*reserved, *([weights] if isinstance(weights, str) else [])]
        self.formula, self.weights, self.seed = formula, weights, seed
        source = self._source = open_source(data, [*formula.columns, *reserved])
        self.sides = formula.sides([p.name for p in family.parameters], source.names, reserved)
        """The right sides that the formula gives, by parameter."""
        inputs = [name for side in self.sides.values() for name in side.columns]
        columns = self._columns = list(dict.fromkeys([*formula.response.columns, *inputs, *reserved]))
        source.check_weights(weights, columns)
        self.header = source.held(columns, in_memory_for) if in_memory_for else source.header(columns)
        """Says which columns are factors."""
        self.outcome = Outcome.of(formula.response, family, self.header)
        self.warnings: list[str] = []
        self.n_rows, self.total_weight = 0, 0.0
        self.fingerprint: list[float] = []

    @property
    def family(self) -> Family:
        """The family that the rows follow. Its classes, and so the widths of its parameters, are known after `read`."""
        return self.outcome.family

    def read(self, variables: Iterable[Variable]) -> Frames:
        """The response and these variables, in the rows that have them all."""
        outcome = self.outcome
        blocks = read_frames(self._source.tables(self._columns), [*outcome.roles.values(), *variables], self.weights)
        census, sums = blocks.total(lambda frame: (Census.of(frame), outcome.fingerprint(frame)))
        if not (tally := census.tally).used:
            raise InputError(
                f"None of the {tally.given:,} rows can be used: {tally.why_none}."
                if tally.given
                else "The table has no rows."
            )
        if tally.incomplete:
            self.warnings.append(
                f"{tally.incomplete:,} of {tally.given:,} rows were left out for missing values ({tally.by_column})."
            )
        frames = Frames.counted(blocks, self.header, census)
        if outcome.has_labels:
            self.outcome = outcome.with_classes(frames)
            sums = frames.blocks.total(self.outcome.fingerprint)
        self.n_rows, self.total_weight, self.fingerprint = tally.used, census.weight, sums.tolist()
        if self.formula.response.is_censored:
            self._require_two_sides(frames)
        if census.fractional and len(self.family.parameters) > 1 and not self.family.has_classes:
            self.warnings.append(
                "Some weights are fractions, but weights here are frequencies: a weight of 2 is the row twice. "
                f"If they divide the variance, as in R and glum, write {self.formula.response.name} | mean_of(w)."
            )
        return frames

    def _require_two_sides(self, frames: Frames) -> None:
        observe = self.outcome.observe
        kinds = frames.blocks.total(lambda frame: {e.kind for e in observe(frame).events() if e.sign > 0}, operator.or_)
        if kinds <= {"above"} or kinds == {"below"}:
            raise InputError(
                f"Every row of {self.formula.response.name} is censored on the same side, so nothing says where it "
                "lies. Check the events or the limits."
            )
