"""A fitted ensemble of networks, as far as prediction needs it. It runs in NumPy alone."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nllfit.families.base import Family, Params
from nllfit.families.distribution import chunks
from nllfit.families.distribution.ensemble import Ensemble
from nllfit.families.maths import Array
from nllfit.families.numerics import natural
from nllfit.fits.predictor import Doubt, Predictor, Quantity
from nllfit.formula.frame import Frame, Variable
from nllfit.learning.head import Head
from nllfit.learning.inputs import Encoder, Features
from nllfit.learning.layers import Weights, forward
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.schema import stored

_CHUNK = 1024


@stored("network.predictor", "encoders members activation order offsets head shift")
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
    shift: Array
    """What calibration adds to the outputs."""

    @property
    def variables(self) -> list[Variable]:
        groups = [*(encoder.variables for encoder in self.encoders), *self.offsets]
        return list(dict.fromkeys(variable for group in groups for variable in group))

    def outputs(self, members: list[list[Weights]], features: list[Features], rows: Array) -> Array:
        """What these members give, (rows, members, k), before calibration."""
        outputs = np.empty((len(rows), len(members), len(self.order)))

        def fill(at: Array) -> None:
            some = [part.take(rows[at]) for part in features]
            for j, member in enumerate(members):
                parts = [forward(*pair, self.activation) for pair in zip(member, some, strict=True)]
                outputs[at, j] = np.hstack(parts)[:, self.order]

        map_threads(fill, list(chunks(np.arange(len(rows)), _CHUNK)))
        return outputs.clip(*self.head.walls, out=outputs)

    def raw(self, family: Family, frame: Frame) -> Array:
        """The raw values, (rows, members, k)."""
        features, strangeness = zip(*(encoder.encode(frame) for encoder in self.encoders), strict=True)
        outputs = self.outputs(self.members, list(features), np.arange(frame.n_rows)) + self.shift
        if not self.encoders[0].plain:
            distance, unfamiliar = np.max(strangeness, axis=0)
            outputs *= _trust(distance, unfamiliar, len(self.members), family)
        return self.head.raw(outputs, sum_offsets(self.offsets, frame)[:, None])

    def locate(self, family: Family, frame: Frame, uncertainty: bool) -> Doubt:
        return Doubt(frame.spread_out(self.raw(family, frame)), None)

    def distribution(self, family: Family, located: Doubt, given: Params) -> Ensemble:
        return Ensemble(family, located.centre, given)

    def bounds(self, family: Family, frame: Frame, quantity: Quantity, level: float) -> tuple[Array, Array]:
        """A normal interval from the members' disagreement, kept within the values that a network could give."""

        def at(raw: Array) -> Array:
            return np.array([quantity(natural(family.linked(each))) for each in frame.spread_out(raw).swapaxes(0, 1)])

        values = at(self.raw(family, frame))
        corners = np.vstack([np.diag(wall) for wall in self.head.walls])
        reachable = np.vstack([values, at(self.head.raw(corners, sum_offsets(self.offsets, frame)[:, None]))])
        ends = values.mean(axis=0) + special.ndtri((1 + level) / 2) * values.std(axis=0) * np.array([[-1], [1]])
        lower, upper = ends.clip(np.fmin.reduce(reachable), np.fmax.reduce(reachable))
        return lower, upper


def sum_offsets(offsets: list[list[Variable]], frame: Frame) -> Array:
    """(rows, k)."""
    if not any(offsets):
        return np.broadcast_to(0.0, (frame.n_rows, len(offsets)))
    return np.column_stack([sum((frame.vector(v) for v in group), np.zeros(frame.n_rows)) for group in offsets])


def _trust(distance: Array, unfamiliar: Array, members: int, family: Family) -> Array:
    """The share of each output to keep, (rows, members, k). With none, a member gives the distribution of y as a whole.

    Members give up one after another, so that a doubtful row gets a mixture of the two and not a confident compromise.
    """
    is_location = np.arange(len(family.labels)) < len(family.parameters[0].labels)
    far: Array = np.interp(distance, [0.1, 2], [0, 1])
    doubt = np.maximum(far[:, None], 0.5 * unfamiliar[:, None] * ~is_location)
    return 1 - np.clip(members * doubt[:, None] - np.arange(members)[:, None], 0, 1)
