"""Judging and calibrating an ensemble on rows that its members were not trained on."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nllfit.families.base import Family
from nllfit.families.distribution import Floats
from nllfit.families.distribution.ensemble import Ensemble
from nllfit.families.observed import Observed
from nllfit.learning.head import Head, row_logliks

_WORST = 50.0
"""The most nats that one row may lose against the distribution that ignores the inputs."""
_STEP, _LONGEST_LEAP, _LEAST_GAIN = 0.1, 8, 1e-3
"""Of the search for a shift: its step, the most steps that it goes at once, and the nats a row at which it stops."""
_PULL = 0.25
"""The nats that a shift of 1 costs. It keeps a shape finite where a few rows cannot tell it from its limit."""


@dataclass
class Calibration:
    """Finds one shift for each spread or shape. Outputs have shape (rows, members, k), and are out of fold."""

    family: Family
    head: Head
    observed: Observed
    offsets: Floats
    latest: Floats | None = field(default=None, init=False)

    @cached_property
    def directions(self) -> Floats:
        """(shifts, k): 1 in the outputs that a shift moves."""
        eye = np.eye(len(self.head.unit))
        # A shape that may have either sign, such as a skew, does not make a distribution wider or narrower.
        positive = [at for p, at in self.family.layout() if p.role in ("spread", "shape") and p.domain.lower == 0]
        return np.array([eye[at].sum(axis=0) for at in positive if self.head.unit[at].any()]).reshape(-1, len(eye))

    @cached_property
    def _floor(self) -> Floats:
        unaided = row_logliks(self.family, (self.head.start + self.offsets)[:, None], self.observed)
        return np.where(np.isfinite(unaided), unaided, 0) - _WORST

    @cached_property
    def _constants(self) -> Floats:
        return self.observed.log_constants(self.family)

    def nll(self, outputs: Floats) -> float:
        logliks = row_logliks(self.family, self.head.raw(outputs, self.offsets[:, None]), self.observed)
        return -float(np.average(np.fmax(logliks, self._floor) + self._constants, weights=self.observed.weights))

    def predicted(self, outputs: Floats) -> Ensemble:
        return Ensemble(self.family, self.head.raw(outputs, self.offsets[:, None]), self.observed.given)

    def best(self, outputs: Floats, rounds: int = 50) -> tuple[Floats, float]:
        """The shift of the outputs with the least NLL, and that NLL. Each search starts where the last one ended."""

        def cost(shifts: Floats) -> float:
            return self.nll(outputs + shifts @ self.directions) + _PULL * float(shifts @ shifts) / len(outputs)

        shifts = np.zeros(len(self.directions)) if self.latest is None else self.latest
        lowest = cost(shifts)
        for _ in range(rounds):
            before = lowest
            for step in _STEP * np.eye(len(shifts)):  # A parabola through three points, along one shift at a time.
                down, up = cost(shifts - step), cost(shifts + step)
                leap = np.clip((down - up) / max(2 * (down + up - 2 * lowest), 1e-12), -_LONGEST_LEAP, _LONGEST_LEAP)
                trials = [(lowest, 0), (down, -1), (up, 1), (cost(shifts + leap * step), leap)]
                lowest, steps = min(trials)
                shifts = shifts + steps * step
            if before - lowest < _LEAST_GAIN:
                break
        self.latest = shifts
        return shifts @ self.directions, lowest

    def for_ensemble(self, outputs: Floats, paired: Floats, members: int) -> Floats:
        """The shift for the whole ensemble, given the outputs of pairs of members, and the best shift for those.

        More members both err less and disagree more, so they need less spread each. The variance that they need is
        linear in 1 / members, and is carried on from single members through pairs.
        """
        if outputs.shape[1] == 1:
            return paired
        single = np.mean([self.best(outputs[:, [member]])[0] for member in (0, 1)], axis=0)
        return paired + (paired - single) * (1 - 2 / members)
