"""The engine's objective for a curve, with the forms of Hessian that a nonlinear model needs."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from nllfit.blocks import InMemory
from nllfit.engine.boundary import coefficient_scales
from nllfit.engine.easing import first_easing
from nllfit.engine.layout import Layout
from nllfit.engine.objective import Objective
from nllfit.engine.penalties import Expansion
from nllfit.engine.products import PairWeights
from nllfit.engine.rows import Information, Rows, observed_information
from nllfit.engine.scales import negligible_gain, units_of
from nllfit.engine.subsample import needs_subsample, subsample
from nllfit.families.likelihood import Derivatives
from nllfit.methods.function.blocks import CurveBlock
from nllfit.methods.function.unknowns import Unknowns
from nllfit.optimize.hessian import Hessian, Partition
from nllfit.optimize.newton import Point, Tolerance
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.parallel import map_threads

Form = Literal["exact", "linearised", "positive", "unweighted"]
"""The whole Hessian; that of the curve's tangent; a form of that which never curves down; or only the sum of JᵀJ."""

_LAST_STEP_ON_MANY_ROWS, _ITS_GAIN_ERROR = 5e-3, 1e-3
_SLIGHT_BENDING = 0.02
"""As a share of the linearised Hessian."""


def _absolute_information(found: Derivatives) -> PairWeights:
    return [((a, a), np.abs(line)) for a, line in enumerate(found.diagonal)]


def _even_information(found: Derivatives) -> PairWeights:
    return [(pair, np.full(len(line), line.mean() or 1.0)) for pair, line in _absolute_information(found)]


_INFORMATION: dict[Form, Information] = {
    "exact": observed_information,
    "linearised": observed_information,
    "positive": _absolute_information,
    "unweighted": _even_information,
}


@dataclass(frozen=True, eq=False)
class ValuePrior:
    """Normal priors on the user's values. Its Hessian leaves out the bending of a bounded value's scale."""

    unknowns: Unknowns

    def at(self, x: Floats) -> Expansion:
        (values, slopes), precision = self.unknowns.to_values(x), self.unknowns.prior_precision
        gaps = np.where(precision > 0, values - self.unknowns.prior_mean, 0)
        return Expansion(precision @ gaps**2 / 2, precision * gaps * slopes, precision * slopes**2)


@dataclass(frozen=True, eq=False, kw_only=True)
class CurveObjective(Objective):
    whole: CurveBlock
    """All the rows, as one block."""
    form: Form = "exact"

    @staticmethod
    def of(whole: CurveBlock, seed: int) -> "CurveObjective":
        family, unknowns, size = whole.family, whole.unknowns, len(whole.unknowns.free)
        k, locations = len(family.labels), len(family.parameters[0].labels)
        layout = Layout(list(range(k)), [slice(0, size)] * k, locations, np.zeros(size, np.intp), Partition(size))
        rows = sample = Rows.of(whole.split(), layout)
        tolerance = Tolerance(negligible_gain(len(whole), whole.observed.weights))
        if needs_subsample(len(whole), layout):
            sample = subsample(rows, InMemory([whole]), unknowns.free, seed)
            tolerance = Tolerance(tolerance.negligible, _LAST_STEP_ON_MANY_ROWS, _ITS_GAIN_ERROR)
        easing = first_easing(family, sample.observed.starting_raw(family), sample.glimpse.observed)
        return CurveObjective(
            rows.eased(easing),
            sample.eased(easing),
            np.ones(k),
            tolerance,
            unknowns.free,
            ValuePrior(unknowns),
            self_scaled=unknowns.bounded,
            whole=whole,
        )

    @property
    def unknowns(self) -> Unknowns:
        return self.whole.unknowns

    @property
    def negligible(self) -> float:
        return self.tolerance.negligible

    def with_rows(self, **changes: object) -> Self:
        rows, sample = (replace(each, **changes) for each in (self.rows, self.sample))  # type: ignore[arg-type]
        return replace(self, likelihood=rows, sample=sample)

    def using(self, form: Form) -> Self:
        is_same = _INFORMATION[form] is self.rows.information
        return replace(self if is_same else self.with_rows(information=_INFORMATION[form]), form=form)

    def without_subsample(self) -> Self:
        return replace(self, sample=self.rows, tolerance=Tolerance(self.negligible))

    def value(self, x: Floats) -> float:
        return self.at(x, False).value

    def units_at(self, x: Floats) -> Floats:
        """They follow the residuals, which a poor start can make a million times too large."""
        block = self.sample.glimpse
        block.jacobian(x)
        return units_of(block.family, block.derivatives(self.layout, x, self.sample.easing), block.observed.weights)

    def at(self, x: Floats, with_hessian: bool, near: Point | None = None) -> Point:
        point = super().at(x, with_hessian, near)
        if point.hessian is None or not np.isfinite(point.value):
            return point._replace(hessian=None)
        if self.form == "positive":  # This keeps a step on a log scale short, so that no value collapses early.
            return point._replace(hessian=point.hessian.plus(np.abs(point.gradient) * self.unknowns.bounded))
        if self.form == "exact" and self.free.any():
            return point._replace(hessian=Hessian.of(point.hessian.core + self._bending(point)))
        return point

    def _bending(self, point: Point) -> Floats:
        """The part of the Hessian that the second derivatives of the curve, and of bounded values' scales, bring.

        They are differences of exact first derivatives, which needs no further compiling. Taken along directions of
        one standard error, they stay precise however much the values are correlated.
        """
        x, free, root = point.x, self.free, point.factor(self.free).inverse.root
        lengths = 1e-5 / np.array([max(self.step_norm(column, x), 1e-3) for column in root.T])
        blocks = [block for block in self.rows.held if isinstance(block, CurveBlock)]
        scores = map_threads(lambda block: block.derivatives(self.layout, x, self.rows.easing).gradient, blocks)
        prior_gradient, slopes = self.prior.at(x).gradient, self.unknowns.to_values(x)[1]
        gradient = point.state.sums.gradient + prior_gradient

        def change(step: Floats) -> Floats:
            """In the gradient, if each row's derivatives in its linear predictors stayed as they are."""
            of_rows = sum(map_threads(lambda j: blocks[j].pull_back_once(x + step, scores[j]), range(len(blocks))))
            slope_ratios = np.nan_to_num(self.unknowns.to_values(x + step)[1] / slopes)
            return of_rows + prior_gradient * slope_ratios - gradient

        def differences(lengths: Floats) -> Floats:
            changes = np.array([change(step) for step in (root * lengths).T])
            return np.nan_to_num(changes[:, free] @ root[free] / lengths[:, None], posinf=0, neginf=0)

        bending = differences(lengths)
        if np.abs(bending).max() > _SLIGHT_BENDING:  # A kink shows as a spike on one side only.
            other = differences(-lengths)
            agree = np.abs(bending - other).max(axis=1) < 0.01 * (1 + np.abs(other).max(axis=1))
            gentler = np.abs(bending).max(axis=1) < np.abs(other).max(axis=1)
            bending = np.where(agree[:, None], (bending + other) / 2, np.where(gentler[:, None], bending, other))
        undo, whole = np.linalg.inv(root[free]), np.zeros((len(x), len(x)))
        whole[np.ix_(free, free)] = undo.T @ (bending + bending.T) @ undo / 2
        return whole

    def bends_slightly(self, x: Floats) -> bool:
        """Whether the curve's second derivatives barely change the Hessian."""
        linearised = self.using("linearised").at(x, True)
        if linearised.hessian is None or not self.free.any():
            return False
        root = linearised.factor(self.free).inverse.root
        return np.abs(root.T @ self._bending(linearised) @ root).max() < _SLIGHT_BENDING

    def acceleration(self, x: Floats, step: Floats) -> Floats:
        """For `marquardt`, by a difference over a tenth of the step."""
        layout, share = self.layout, 0.1
        nearby = self.unknowns.to_values(x + share * step)[0]

        def of_block(block: CurveBlock) -> Floats:
            straight = layout.changes(block.jacobian(x), share * step) + block.linear_predictors(layout, x)
            second_derivatives = 2 * (block.curve.raw(nearby, block.inputs) - straight) / share**2
            weights = np.abs(block.derivatives(layout, x, self.rows.easing).diagonal)
            return block.pull_back(layout, x, weights * second_derivatives)

        return np.where(self.free, self.rows.blocks.total(of_block), 0)  # type: ignore[arg-type]

    def scales(self, x: Floats) -> Floats:
        """For each of x, the change that moves a typical row's linear predictors by one unit."""
        sizes = coefficient_scales(replace(self, self_scaled=None), x) / np.sqrt(self.sample.observed.weights.sum())
        return 1 / np.maximum(np.where(sizes > 0, sizes, 1), self.unknowns.bounded)
