"""The function that the additive solver minimises."""

from dataclasses import dataclass, field

from nllfit.families.maths import Array
from nllfit.methods.additive.sums import Rows, Sums
from nllfit.optimize.newton import Point, Tolerance


@dataclass
class Objective:
    """NLL(θ) + ½ Σ precision θ² + tilt · θ + ½ (bend · θ - bend_origin)².

    The tilt and the bend are the slope and the curvature of REML's adjustment, if that is in use.
    """

    rows: Rows
    sample: Rows
    """Rows on which to judge the size of a step."""
    units: Array
    """For each predictor, a large change in its raw value."""
    tolerance: Tolerance
    free: Array
    precision: Array
    tilt: Array
    latest: list[tuple[Array, Sums]] = field(default_factory=list)
    """The last pass, so that a change of penalty costs no other."""
    bend: Array = None
    bend_origin: float = 0.0

    def sums(self, x: Array, with_curvature: bool = True) -> Sums:
        if not (self.latest and self.latest[0][0] is x and (self.latest[0][1].curvature or not with_curvature)):
            self.latest[:] = [(x, self.rows.sums(x, with_curvature))]
        return self.latest[0][1]

    def at(self, x: Array, with_curvature: bool) -> Point:
        nll, gradient, curvature, _ = self.sums(x, with_curvature)
        pull = self.precision * x
        value, gradient = nll + x @ (pull / 2 + self.tilt), gradient + pull + self.tilt
        if self.bend is not None:
            along = self.bend @ x - self.bend_origin
            value, gradient = value + along**2 / 2, gradient + along * self.bend
        return Point(x, value, gradient, curvature and curvature.plus(self.precision, self.bend))

    def reach(self, step: Array) -> float:
        return (self.sample.largest_changes(step) / self.units).max()
