"""Sampling predictions so that all the rows share each draw of the estimates, and each group its effects."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nllfit.families.base import Family, Params
from nllfit.families.distribution import Distribution
from nllfit.fits.bands import legal_parameters
from nllfit.fits.predictor import Draws, Predictor, Uncertainty, draw_members
from nllfit.formula.frame import Frame
from nllfit.plumbing.arrays import Floats

_AT_ONCE = 2_000_000
"""Draws times rows."""


@dataclass(frozen=True, eq=False)
class JointDraws:
    """A distribution's `joint`."""

    predictor: Predictor
    family: Family
    parts: list[tuple[Frame | None, Uncertainty]]
    """Each block of rows, with its inputs if it has anything uncertain but an ensemble's choice of member."""
    given: Params
    uncertainty: bool

    def __call__(self, rng: np.random.Generator, count: int) -> Iterator[Distribution]:
        n_rows = sum(len(located.centre) for _, located in self.parts)
        step = int(np.clip(_AT_ONCE // max(n_rows, self.predictor.size), 1, count))
        for first in range(0, count, step):
            draws = Draws(int(rng.integers(2**63)), min(step, count - first))
            eta = np.concatenate([self._draw(frame, located, draws) for frame, located in self.parts], axis=1)
            given = {name: np.tile(values, draws.count) for name, values in self.given.items()}
            with np.errstate(all="ignore"):
                params = legal_parameters(self.family, eta.reshape(-1, eta.shape[2]))
            yield Distribution(self.family, params | given)

    def _draw(self, frame: Frame | None, located: Uncertainty, draws: Draws) -> Floats:
        if frame is not None:
            return self.predictor.draw(self.family, frame, located, draws, self.uncertainty)
        if located.centre.ndim == 2:
            return np.broadcast_to(located.centre, (draws.count, *located.centre.shape))
        return draw_members(located, draws)
