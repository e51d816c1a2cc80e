"""Fitted trees, as far as prediction needs them. That takes neither LightGBM nor JAX."""

from dataclasses import dataclass

import numpy as np

from nllfit.families.base import Family, Params
from nllfit.families.distribution import Distribution
from nllfit.families.distribution.ensemble import Ensemble
from nllfit.fits.bands import Quantity
from nllfit.fits.predictor import Predictor, Uncertainty
from nllfit.formula.frame import Frame, Variable
from nllfit.learning.head import Head
from nllfit.learning.members import members_band
from nllfit.learning.recalibration import Recalibration, recalibrated
from nllfit.learning.recalibration.derived import Derived
from nllfit.learning.sides import sum_offsets
from nllfit.learning.trees import Trees
from nllfit.methods.boosting.inputs import Input, by_column, matrix
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.schema import stored


@stored("boosting.predictor", "inputs members constants offsets head recalibration")
@dataclass(frozen=True)
class BoostingPredictor(Predictor):
    """The members' linear predictors are averaged, so a prediction is one distribution of the family."""

    inputs: list[Input]
    members: list[list[Trees]]
    """Each has a sum of trees for each output."""
    constants: Floats
    """What is added to each output."""
    offsets: list[list[Variable]]
    head: Head
    recalibration: Recalibration | None = None

    def __post_init__(self) -> None:
        width = len(by_column(self.inputs))
        if any(len(each) != len(self.constants) or any(t.width > width for t in each) for each in self.members):
            raise ValueError("its trees do not match its inputs and parameters")

    @property
    def variables(self) -> list[Variable]:
        offsets = (variable for group in self.offsets for variable in group)
        return list(dict.fromkeys([*(each.variable for each in self.inputs), *offsets]))

    def raw(self, frame: Frame) -> Floats:
        """The linear predictors, (rows, members, k)."""
        with np.errstate(all="ignore"):
            inputs = matrix(self.inputs, frame)
        outputs = np.array([[trees.predict(inputs) for trees in member] for member in self.members])
        return self.head.raw(outputs.transpose(2, 0, 1) + self.constants, sum_offsets(self.offsets, frame)[:, None])

    def locate(self, family: Family, frame: Frame, uncertainty: bool) -> Uncertainty:
        return Uncertainty(frame.spread_out(self.raw(frame)), None)

    def distribution(self, family: Family, located: Uncertainty, given: Params) -> Distribution:
        source = Distribution(family, family.linked(located.centre.mean(axis=1)) | given)
        law = self.recalibration.applied_to(source) if self.recalibration else None
        return Derived(source, law, Ensemble(family, located.centre, given))

    def at(self, family: Family, params: Params) -> Distribution:
        return recalibrated(Distribution(family, params), self.recalibration)

    def bounds(self, family: Family, frame: Frame, quantity: Quantity, level: float) -> tuple[Floats, Floats]:
        offsets = frame.spread_out(np.array(sum_offsets(self.offsets, frame)))
        return members_band(family, self.head, frame.spread_out(self.raw(frame)), offsets, quantity, level)

    def contributions(self, frame: Frame, linear_predictor: int) -> tuple[Floats, dict[str, Floats]]:
        """A baseline and each column's Shapley value, which add up to the linear predictor in the rows that were kept.

        An expression of several columns is one player, whose value they share equally. So is an offset.
        """
        owners = [place for place, each in enumerate(self.inputs) for _ in range(each.width)]
        trees = Trees.joined([member[linear_predictor] for member in self.members])
        with np.errstate(all="ignore"):
            values = trees.shapley_values(matrix(self.inputs, frame), np.array(owners, np.int32), len(self.inputs))
        values *= self.head.unit[linear_predictor] / len(self.members)
        parts = [(each.variable, value) for each, value in zip(self.inputs, values.T, strict=False)]
        parts += [(variable, frame.vector(variable)) for variable in self.offsets[linear_predictor]]
        shares = {name: np.zeros(frame.n_rows) for variable in self.variables for name in variable.columns}
        for variable, value in parts:
            for name in variable.columns:
                shares[name] += value / len(variable.columns)
        # The baseline is the same in every row, but for one whose output is held at a bound.
        return self.raw(frame)[:, :, linear_predictor].mean(axis=1) - sum(shares.values()), shares
