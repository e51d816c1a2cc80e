"""From one parameter's formula to the standardised columns that its kernel sees."""

from dataclasses import dataclass, replace

import numpy as np

from nllfit.errors import InputError
from nllfit.families.maths import Array
from nllfit.formula.design import Design, learn_design
from nllfit.formula.frame import Frame
from nllfit.formula.frames import Frames
from nllfit.formula.parser import STANDS_ALONE, Side
from nllfit.formula.terms import Factor, Product
from nllfit.plumbing.schema import stored

_MOST_NUMBERS = 100_000_000


@stored("gp.inputs", "design intercept names centres spreads")
@dataclass(frozen=True)
class Inputs:
    """A factor has a column for every level, scaled so that any two levels are a distance of 1 apart."""

    design: Design
    intercept: bool
    names: list[str]
    """For each of the design's columns, the input that it belongs to."""
    centres: Array
    spreads: Array
    """0 for a constant column, which no kernel uses."""

    @property
    def varying(self) -> list[str]:
        return list(dict.fromkeys(name for name, spread in zip(self.names, self.spreads, strict=True) if spread))

    def columns_of(self, name: str) -> Array:
        return np.flatnonzero((np.array(self.names) == name) & (self.spreads > 0))

    def is_factor(self, column: int) -> bool:
        return self.names[column] != self.design.labels[column]

    def matching(self, wanted: str) -> list[str]:
        """The inputs that a name stands for: itself, or all the columns of a matrix."""
        return [name for name in self.names if wanted in (name, name.rpartition("[")[0])]

    def read(self, frame: Frame) -> tuple[Array, Array]:
        """The standardised columns, and the offset."""
        matrix = self.design.build(frame)
        columns = (matrix.dense(np.arange(matrix.width)) - self.centres) / np.where(self.spreads, self.spreads, 1)
        return np.ascontiguousarray(columns), np.zeros(frame.n_rows) if matrix.offset is None else matrix.offset


def learn_inputs(side: Side, frames: Frames) -> Inputs:
    for atom in side.atoms:
        if atom.function in STANDS_ALONE:
            raise InputError(
                f"A Gaussian process finds its own curves and groups, so it takes no {atom.name}. "
                f"Write {' + '.join(atom.inputs)}, or use method='additive'."
            )
    learned = learn_design(replace(side, intercept=True), frames)
    terms = [
        Product(tuple(replace(part, reference=None) if isinstance(part, Factor) else part for part in term.parts))
        for term in learned.terms[1:]
        if isinstance(term, Product)
    ]
    design = Design(tuple(terms), learned.offsets)
    if design.width * frames.n_rows > _MOST_NUMBERS:
        raise InputError(
            f"The inputs make {design.width:,} columns, which is too many for a Gaussian process on this many rows. "
            "Leave out factors with many levels, or use method='additive'."
        )
    columns = design.build(frames.only).dense(np.arange(design.width))
    shares = frames.only.weights / frames.census.weight
    centres = shares @ columns
    spreads, names = np.sqrt(shares @ (columns - centres) ** 2), list(design.labels)
    for term, at in design.layout:
        assert isinstance(term, Product)
        factors = [part.name for part in term.parts if isinstance(part, Factor)]
        if len(factors) == len(term.parts):
            names[at], spreads[at] = [":".join(factors)] * term.width, np.sqrt(2)
    is_constant = np.ptp(columns, axis=0) <= 1e-14 * np.abs(centres)
    return Inputs(design, side.intercept, names, centres, np.where(is_constant, 0, spreads))
