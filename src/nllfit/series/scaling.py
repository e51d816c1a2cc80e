"""How series of any size share one network: its outputs describe a step in its series' own level and unit.

A value that can be rescaled is, and the family describes the result. A count or a proportion cannot be, so there the
level is an offset of the location.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nllfit.families.base import Family
from nllfit.series.arrays import Floats, Mask

_NEAR_THE_END = 0.999
"""Of the support, at whose upper end the link is infinite."""


@dataclass(frozen=True)
class Scaling:
    """Of some cells. `level` and `unit` are what the running averages expect."""

    family: Family
    level: Floats
    unit: Floats

    @property
    def is_location(self) -> Mask:
        return np.array(self.family.owners) == 0

    @property
    def is_offset(self) -> bool:
        return self.family.support.discrete or self.family.support.upper < np.inf

    @property
    def is_signed(self) -> bool:
        return self.family.support.lower < 0

    def offsets(self) -> NDArray[np.float64]:
        """(..., k), for the raw values."""
        level = np.minimum(self.level, _NEAR_THE_END * self.family.support.upper)
        raw = self.family.parameters[0].link.forward(level) if self.is_offset else np.zeros_like(level)
        return raw[..., None] * self.is_location

    def gains(self) -> Floats:
        """(..., k), for the outputs. A steady series needs its location to within a percent, and an erratic one not."""
        gain = np.ones_like(self.unit) if self.is_signed else np.minimum(self.unit, 1)
        return np.where(self.is_location, gain[..., None], 1).astype(np.float32)

    def scaled(self, y: Floats) -> Floats:
        if self.is_offset:
            return y
        return (y - self.level) / self.unit if self.is_signed else y / self.level

    def restored(self, scaled: Floats) -> Floats:
        if self.is_offset:
            return scaled
        return self.level + self.unit * scaled if self.is_signed else self.level * scaled
