"""From a formula's terms to standardised columns, for a learner that measures distances between rows.

`learning.inputs` is for a learner that finds its own interactions, and takes gaps and new levels.
"""

from dataclasses import dataclass, replace

import numpy as np

from nllfit.families.distribution import Floats
from nllfit.formula.design import Design, learn_design
from nllfit.formula.frame import Frame
from nllfit.formula.frames import Frames
from nllfit.formula.parser import Side
from nllfit.formula.terms import Factor, Product
from nllfit.learning.inputs import Places
from nllfit.plumbing.schema import stored

_ROUNDING = 1e-14
"""A column whose range is less than this share of its size is constant."""


@stored("gp.inputs", "design intercept names centres spreads")
@dataclass(frozen=True)
class StandardisedDesign:
    """A factor has a column for every level, scaled so that any two levels are a distance of 1 apart."""

    design: Design
    intercept: bool
    names: list[str]
    """For each of the design's columns, the input that it belongs to."""
    centres: Floats
    spreads: Floats
    """0 for a constant column, which is of no use."""

    @property
    def varying(self) -> list[str]:
        return list(dict.fromkeys(name for name, spread in zip(self.names, self.spreads, strict=True) if spread))

    def columns_of(self, name: str) -> Places:
        return np.flatnonzero((np.array(self.names) == name) & (self.spreads > 0))

    def is_factor(self, column: int) -> bool:
        return self.names[column] != self.design.labels[column]

    def matching(self, wanted: str) -> list[str]:
        """The inputs that a name stands for: itself, or all the columns of a matrix."""
        return [name for name in self.names if wanted in (name, name.rpartition("[")[0])]

    def read(self, frame: Frame) -> tuple[Floats, Floats]:
        """The standardised columns, and the offset."""
        matrix = self.design.build(frame)
        columns = (matrix.dense(np.arange(matrix.width)) - self.centres) / np.where(self.spreads, self.spreads, 1)
        return np.ascontiguousarray(columns), np.zeros(frame.n_rows) if matrix.offset is None else matrix.offset


def symmetric_design(side: Side, frames: Frames) -> Design:
    """The linear terms, with no intercept, and with no level of a factor singled out as its reference."""
    learned = learn_design(replace(side, intercept=True), frames)
    terms = [
        Product(tuple(replace(part, reference=None) if isinstance(part, Factor) else part for part in term.parts))
        for term in learned.terms[1:]
        if isinstance(term, Product)
    ]
    return Design(tuple(terms), learned.offsets)


def standardise(design: Design, intercept: bool, frames: Frames) -> StandardisedDesign:
    """By the weighted mean and standard deviation of each column."""
    columns = design.build(frames.only).dense(np.arange(design.width))
    shares = frames.only.weights / frames.census.weight
    centres = shares @ columns
    spreads, names = np.sqrt(shares @ (columns - centres) ** 2), list(design.labels)
    for term, at in design.layout:
        assert isinstance(term, Product)
        factors = [part.name for part in term.parts if isinstance(part, Factor)]
        if len(factors) == len(term.parts):
            names[at], spreads[at] = [":".join(factors)] * term.width, np.sqrt(2)
    is_constant = np.ptp(columns, axis=0) <= _ROUNDING * np.abs(centres)
    return StandardisedDesign(design, intercept, names, centres, np.where(is_constant, 0, spreads))
