"""One call of `fit`: the formula, family and data, and the reading of rows that every method starts with."""

import operator
from collections.abc import Collection, Iterable
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nllfit.blocks import add
from nllfit.errors import InputError
from nllfit.families.base import Family
from nllfit.fits.familiar import Familiar, Range, merge_ranges, ranges_in
from nllfit.fits.hold_out import HoldOut, OutOfFold
from nllfit.fits.outcome import Outcome
from nllfit.fits.sketch import MOST_SKETCHED_ROWS, Sketch
from nllfit.formula.frame import Frame, Variable, read_frame
from nllfit.formula.frames import Census, Frames, Tally, read_frames
from nllfit.formula.parser import Formula
from nllfit.tables.source import open_source


class _FirstPass(NamedTuple):
    census: Census
    fingerprint: NDArray[np.float64]
    ranges: dict[Variable, Range]

    def merged(self, other: "_FirstPass") -> "_FirstPass":
        ranges = merge_ranges(self.ranges, other.ranges)
        return _FirstPass(add(self.census, other.census), self.fingerprint + other.fingerprint, ranges)


class Problem:
    frames: Frames
    """What `read` gave."""

    def __init__(
        self,
        formula: Formula,
        data: Any,
        family: Family,
        weights: Any,
        seed: int,
        reserved: Collection[str] = (),
        in_memory_for: str | None = None,
        hold_out: HoldOut | None = None,
    ) -> None:
        """`.` leaves out the `reserved` columns. `in_memory_for` names a method that cannot work block by block."""
        self.formula, self.weights, self.seed = formula, weights, seed
        self.hold_out = hold_out or HoldOut()
        reserved = [*reserved, *(name for name in (weights, self.hold_out.group) if isinstance(name, str))]
        self.warnings: list[str] = []
        wanted = [*formula.columns, *reserved, *self.hold_out.columns]
        source = self._source = open_source(data, wanted, tell=self.warnings.append)
        self.sides = formula.sides([p.name for p in family.parameters], source.names, reserved)
        """The right sides that the formula gives, by parameter."""
        inputs = [name for side in self.sides.values() for name in side.columns]
        columns = list(dict.fromkeys([*formula.response.columns, *inputs, *reserved, *self.hold_out.columns]))
        self._columns = columns
        source.check_weights(weights, columns)
        self.header = source.held(columns, in_memory_for) if in_memory_for else source.header(columns)
        """Says which columns are factors."""
        self.outcome = Outcome.of(formula.response, family, self.header)
        self.n_rows, self.total_weight = 0, 0.0
        self.fingerprint: list[float] = []
        self.ranges: dict[Variable, Range] = {}
        """Of each numeric variable that was read."""
        self.out_of_fold: OutOfFold | None = None
        """A method that holds rows out leaves this, by which it can be weighed against another."""
        self.deadline = np.inf
        """The `time.monotonic` by which a learner is to stop."""

    @property
    def family(self) -> Family:
        """The family that the rows follow. Its classes, and so the widths of its parameters, are known after `read`."""
        return self.outcome.family

    def variant(self, weights: Any = None, hold_out: HoldOut | None = None) -> "Problem":
        """A copy, before `read`, for one of several methods to fit. It may have other weights, or another hold-out."""
        other = copy(self)
        other.weights = self.weights if weights is None else weights
        other.hold_out, other.warnings = hold_out or self.hold_out, []
        return other

    def read(self, variables: Iterable[Variable]) -> Frames:
        """The response and these variables, in the rows that have them all."""
        outcome = self.outcome
        wanted = [*outcome.roles.values(), *variables, *self.hold_out.variables(self.header)]
        blocks = read_frames(self._source.tables(self._columns), wanted, self.weights)
        census, sums, self.ranges = blocks.total(
            lambda frame: _FirstPass(Census.of(frame), outcome.fingerprint(frame), ranges_in(frame)), _FirstPass.merged
        )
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
        frames = self.frames = Frames.counted(blocks, self.header, census)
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

    def read_validation(self, variables: Iterable[Variable]) -> Frame:
        """The same of the hold-out's validation data, after `read`. They have weights if they have that column."""
        wanted = [*self.outcome.roles.values(), *variables]
        columns = list(dict.fromkeys(name for variable in wanted for name in variable.columns))
        levels = {str(variable): list(found.counts) for variable, found in self.frames.census.levels.items()}
        try:
            source = open_source(self.hold_out.validation, columns, lambda: levels)
            weights = self.weights if isinstance(self.weights, str) and self.weights in source.names else None
            frame = read_frame(source.whole([*columns, weights] if weights else columns), wanted, weights)
            if not frame.n_rows:
                raise InputError(
                    f"No row can be used: {Tally.of(frame).why_none}." if frame.table.n_rows else "No rows."
                )
            self.outcome.observe(frame)
        except InputError as error:
            raise InputError(f"Cannot use the validation data. {error}") from None
        return frame

    def familiar(self, inputs: Iterable[Variable]) -> Familiar:
        return Familiar.learn(inputs, self.sides.values(), self.frames.census, self.ranges)

    def sketch(self, inputs: list[Variable]) -> Sketch | None:
        if self.n_rows > MOST_SKETCHED_ROWS:
            return None
        frames = self.frames.some(self.n_rows)
        return Sketch.learn(frames, [self.outcome.numbers(frame) for frame in frames], inputs)

    def _require_two_sides(self, frames: Frames) -> None:
        observe = self.outcome.observe
        kinds = frames.blocks.total(lambda frame: {e.kind for e in observe(frame).events() if e.sign > 0}, operator.or_)
        if kinds <= {"above"} or kinds == {"below"}:
            raise InputError(
                f"Every row of {self.formula.response.name} is censored on the same side, so nothing says where it "
                "lies. Check the events or the limits."
            )
