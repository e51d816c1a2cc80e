"""From raw columns, with their factors and gaps, to the matrix that trees split on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nllfit.errors import InputError
from nllfit.fits.problem import Problem
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.terms import Numeric
from nllfit.learning.inputs import as_dense
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.schema import stored
from nllfit.tables.columns import Level

_SAMPLE_ROWS = 2000
_FEWEST_IN_LEVEL = 3
"""Rarer levels go with the gaps, which teaches the trees what to say of a level that they have not met."""
_MOST_LEVELS = 4000
"""Each split on a factor keeps a flag for every level."""
_MOST_CELLS = 1e9
"""4 GB in single precision."""
_LARGEST = 1e30


@stored("boosting.numbers", "term centres scales fillers")
@dataclass(frozen=True)
class Numbers:
    """A numeric column, or a matrix of them. Standardised, they keep their order in single precision."""

    term: Numeric
    centres: Floats
    scales: Floats
    fillers: Floats
    """For a gap: NaN where the trees have learned where gaps go, and otherwise 0, the median."""

    @property
    def variable(self) -> Variable:
        return self.term.variable

    @property
    def width(self) -> int:
        return len(self.centres)

    def write(self, frame: Frame, out: NDArray[np.float32]) -> None:
        self.term.build(frame)  # It checks the width.
        values, step = frame[self.variable], max(2**20 // self.width, 1)
        for rows in (slice(first, first + step) for first in range(0, frame.n_rows, step)):
            scaled = ((as_dense(values[rows]) - self.centres) / self.scales).clip(-_LARGEST, _LARGEST)
            out[rows] = np.where(np.isnan(scaled), self.fillers, scaled)


@stored("boosting.factor", "variable levels is_ordered")
@dataclass(frozen=True)
class FactorInput:
    variable: Variable
    levels: list[Level]
    is_ordered: bool
    """Whether its codes are split as numbers are."""
    width = 1

    def write(self, frame: Frame, out: NDArray[np.float32]) -> None:
        labels = frame[self.variable]
        places = np.append(labels.positions(self.levels), -1)
        out[:, 0] = np.where(places < 0, np.nan, places)[labels.codes]


Input = Numbers | FactorInput


def learn_inputs(variables: Sequence[Variable], problem: Problem) -> list[Input]:
    widths = problem.frames.census.widths
    if (cells := problem.n_rows * sum(widths.get(variable, 1) for variable in variables)) > _MOST_CELLS:
        raise InputError(
            f"The inputs have {cells:,} cells, and trees take up to {_MOST_CELLS:,.0f}. "
            "In place of a matrix of indicators, pass their codes as a factor."
        )
    return [_factor(v, problem) if v.kind == "labels" else _numbers(v, problem) for v in variables]


def _numbers(variable: Variable, problem: Problem) -> Numbers:
    low, high, has_gaps = problem.ranges[variable]
    sample = as_dense(problem.frames.only[variable][:: 1 + problem.n_rows // _SAMPLE_ROWS])
    centres = np.nanmedian(np.vstack([sample, np.nan_to_num(low)]), axis=0)
    scales = np.where(high > low, np.nanmedian(np.abs(np.vstack([sample - centres, np.nan_to_num(high - low)])), 0), 1)
    scales = np.where(scales > 0, scales, high - low)
    term = Numeric(str(variable), variable, problem.frames.census.widths.get(variable))
    return Numbers(term, centres, scales, np.where(has_gaps, np.nan, 0.0))


def _factor(variable: Variable, problem: Problem) -> FactorInput:
    levels, found = problem.frames.levels(variable), problem.frames.census.levels[variable]
    if not found.unordered:
        return FactorInput(variable, levels, True)
    counts = np.array([found.counts[level] for level in levels])
    commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    return FactorInput(variable, [levels[place] for place in commonest if counts[place] >= _FEWEST_IN_LEVEL], False)


def matrix(inputs: Sequence[Input], *frames: Frame) -> NDArray[np.float32]:
    """With the rows of one frame after those of another."""
    result = np.empty((sum(frame.n_rows for frame in frames), sum(each.width for each in inputs)), np.float32)
    row = 0
    for frame in frames:
        column = 0
        for each in inputs:
            each.write(frame, result[row : row + frame.n_rows, column : column + each.width])
            column += each.width
        row += frame.n_rows
    return result


def by_column(inputs: Sequence[Input]) -> list[Input]:
    """The input that each column of the matrix comes from."""
    return [each for each in inputs for _ in range(each.width)]
