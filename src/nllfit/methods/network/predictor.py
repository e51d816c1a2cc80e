"""A fitted ensemble of networks, as far as prediction needs it. It runs in NumPy alone."""

from dataclasses import dataclass

import numpy as np

from nllfit.families.base import Family, Params
from nllfit.families.distribution import Distribution, Floats, chunks
from nllfit.families.distribution.ensemble import Ensemble
from nllfit.fits.bands import Quantity
from nllfit.fits.predictor import Predictor, Uncertainty
from nllfit.formula.frame import Frame, Variable
from nllfit.learning.extrapolation import VARIANTS, StandIns, widened
from nllfit.learning.head import Head
from nllfit.learning.inputs import Encoder, Features
from nllfit.learning.layers import Weights, forward
from nllfit.learning.members import members_band
from nllfit.learning.recalibration import Recalibration, recalibrated
from nllfit.learning.recalibration.derived import Derived
from nllfit.learning.sides import sum_offsets
from nllfit.learning.splitter import Rows
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.schema import stored

_CHUNK = 1024
_STRANGE_CHUNK = 16_384


@stored("network.predictor", "encoders members activation order offsets head shift margin recalibration")
@dataclass(frozen=True)
class NetworkPredictor(Predictor):
    """Parameters with the same inputs share a network. A member has one network for each set of inputs."""

    encoders: list[Encoder]
    members: list[list[Weights]]
    activation: str
    order: list[int]
    """For each raw value, its place among the outputs of a member's networks."""
    offsets: list[list[Variable]]
    """For each raw value."""
    head: Head
    shift: Floats
    """What calibration adds to the outputs."""
    margin: float = 0.1
    """The share of its range by which a number may pass the edge before it is held. The default is format 1's."""
    recalibration: Recalibration | None = None

    @property
    def variables(self) -> list[Variable]:
        groups = [*(encoder.variables for encoder in self.encoders), *self.offsets]
        return list(dict.fromkeys(variable for group in groups for variable in group))

    def outputs(self, members: list[list[Weights]], features: list[Features], rows: Rows) -> Floats:
        """What these members give, (rows, members, k), before calibration."""
        outputs = np.empty((len(rows), len(members), len(self.order)))

        def fill(at: Rows) -> None:
            some = [part.take(rows[at]) for part in features]
            for j, member in enumerate(members):
                parts = [forward(*pair, self.activation) for pair in zip(member, some, strict=True)]
                outputs[at, j] = np.hstack(parts)[:, self.order]

        map_threads(fill, list(chunks(np.arange(len(rows)), _CHUNK)))
        return outputs.clip(*self.head.bounds, out=outputs)

    def raw(self, family: Family, frame: Frame) -> Floats:
        """The raw values, (rows, members, k)."""
        features, strangeness = zip(*(encoder.encode(frame) for encoder in self.encoders), strict=True)
        outputs = self.outputs(self.members, list(features), np.arange(frame.n_rows)) + self.shift
        offsets = sum_offsets(self.offsets, frame)
        if not self.encoders[0].plain:
            is_strange = np.any([(each.distance > self.margin) | each.unfamiliar for each in strangeness], axis=0)
            for rows in chunks(np.flatnonzero(is_strange), _STRANGE_CHUNK) if is_strange.any() else ():
                outputs[rows] = self._strange_outputs(family, frame.take(rows), offsets[rows])
        return self.head.raw(outputs, offsets[:, None])

    def _strange_outputs(self, family: Family, frame: Frame, offsets: Floats) -> Floats:
        """For rows with a number beyond its range, or with a gap or level that training never met."""
        stand_ins, rows = StandIns(self.encoders, self.margin), np.arange(frame.n_rows)

        def outputs_of(members: list[list[Weights]], some: Frame) -> Floats:
            return self.outputs(members, [encoder.encode(some)[0] for encoder in self.encoders], rows)

        held, changes = outputs_of(self.members, stand_ins.held(frame)), []
        for index in range(VARIANTS):  # One member to a variant is enough for a mean square.
            member = index % len(self.members)
            changes.append(outputs_of([self.members[member]], stand_ins.variant(frame, index))[:, 0] - held[:, member])
        uncertainty = np.sqrt(np.mean(np.square(changes), axis=0))
        given = {name: np.ones(frame.n_rows) for name in family.given}
        with np.errstate(all="ignore"):
            return widened(family, self.head, held + self.shift, uncertainty, offsets, given)

    def locate(self, family: Family, frame: Frame, uncertainty: bool) -> Uncertainty:
        return Uncertainty(frame.spread_out(self.raw(family, frame)), None)

    def distribution(self, family: Family, located: Uncertainty, given: Params) -> Distribution:
        ensemble = Ensemble(family, located.centre, given)
        return _Recalibrated(ensemble, self.recalibration) if self.recalibration else ensemble

    def at(self, family: Family, params: Params) -> Distribution:
        return recalibrated(Distribution(family, params), self.recalibration)

    def bounds(self, family: Family, frame: Frame, quantity: Quantity, level: float) -> tuple[Floats, Floats]:
        offsets = frame.spread_out(np.array(sum_offsets(self.offsets, frame)))
        return members_band(family, self.head, frame.spread_out(self.raw(family, frame)), offsets, quantity, level)


class _Recalibrated(Derived):
    """It keeps what an `Ensemble` tells of its members. The correction counts as part of the noise."""

    def __init__(self, ensemble: Ensemble, recalibration: Recalibration) -> None:
        super().__init__(ensemble, recalibration.applied_to(ensemble))
        self._ensemble = ensemble

    @property
    def members(self) -> list[Distribution]:
        return self._ensemble.members

    def noise(self) -> Floats:
        variance = self.variance()
        return np.maximum(variance - np.where(np.isinf(variance), 0, self.disagreement()), 0)

    def disagreement(self) -> Floats:
        return self._ensemble.disagreement()
