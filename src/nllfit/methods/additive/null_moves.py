"""Which new rows an additive model can speak for, where some of its columns were aliased.

A row x is estimable if it lies in the span of the training rows, so that x · n = 0 for every move n of the coefficients
that changed none of those (Searle, Linear Models, section 5.4). Two random such moves stand for them all.
"""

from dataclasses import dataclass, replace

import numpy as np

from nllfit.engine.layout import Layout
from nllfit.errors import InputError, listed
from nllfit.formula.design import Design
from nllfit.formula.frame import Frame
from nllfit.formula.smooths import Smooth
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.schema import stored


@stored("additive.null_moves", "moves terms")
@dataclass(frozen=True, eq=False)
class NullMoves:
    moves: Floats
    """(coefficients, 2), scaled so that a product above 1 is more than rounding."""
    terms: list[str]
    """The aliased ones."""

    def require_estimable(self, designs: list[Design], layout: Layout, frame: Frame) -> None:
        # A smooth's straight part may repeat a linear term, which is never held at the edge.
        plain = [
            replace(
                design, terms=tuple(replace(t, holds_edges=False) if isinstance(t, Smooth) else t for t in design.terms)
            )
            for design in designs
        ]
        changes = layout.changes([design.build(frame) for design in plain], self.moves)
        if (is_outside := (np.abs(changes) > 1).any(axis=(0, 2))).any():
            raise InputError(
                f"The data could not estimate {frame.place(int(is_outside.argmax()))}: no fitted rows had its "
                f"combination of inputs, so {listed(self.terms)} has no estimate. Leave such rows out, drop that term "
                "from the formula, or fit with a prior, such as method='additive(prior_sd=auto)'."
            )
