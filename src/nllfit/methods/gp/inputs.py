"""From one parameter's formula to the standardised columns that its kernel sees."""

from nllfit.errors import InputError
from nllfit.formula.frames import Frames
from nllfit.formula.parser import STANDS_ALONE, Side
from nllfit.learning.standardised import StandardisedDesign, standardise, symmetric_design

Inputs = StandardisedDesign

_MOST_NUMBERS = 100_000_000


def learn_inputs(side: Side, frames: Frames) -> Inputs:
    for atom in side.atoms:
        if atom.function in STANDS_ALONE:
            raise InputError(
                f"A Gaussian process finds its own curves and groups, so it takes no {atom.name}. "
                f"Write {' + '.join(atom.inputs)}, or use method='additive'."
            )
    design = symmetric_design(side, frames)
    if design.width * frames.n_rows > _MOST_NUMBERS:
        raise InputError(
            f"The inputs make {design.width:,} columns, which is too many for a Gaussian process on this many rows. "
            "Leave out factors with many levels, or use method='additive'."
        )
    return standardise(design, side.intercept, frames)
