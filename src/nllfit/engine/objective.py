"""The function that the engine minimises, and a point that minimises it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nllfit.engine.layout import Layout
from nllfit.engine.penalties import Penalty
from nllfit.engine.rows import Likelihood, Rows, Sums
from nllfit.families.base import Family
from nllfit.families.likelihood import Easing
from nllfit.optimize.hessian import Factorisation
from nllfit.optimize.inverse import Inverse
from nllfit.optimize.newton import Point, Result, Tolerance
from nllfit.plumbing.arrays import Bools, Floats


class Summed(NamedTuple):
    """The state of a point: the likelihood's part of it, so that a change of penalty costs no pass."""

    likelihood: Likelihood
    sums: Sums


@dataclass(frozen=True, eq=False)
class Objective:
    """The negative log-likelihood, plus the prior, plus any further penalties."""

    likelihood: Likelihood
    sample: Rows
    """Rows in memory that stand for all, on which to judge the size of a step."""
    units: Floats
    """For each linear predictor, a large change."""
    tolerance: Tolerance
    free: Bools
    prior: Penalty
    adjustment: Penalty | None = None
    """REML's, while that is in use."""
    others: tuple[Penalty, ...] = ()
    self_scaled: Bools | None = None
    """The coefficients in which a change of 1 is large, however little it moves the rows."""

    @property
    def layout(self) -> Layout:
        return self.likelihood.layout

    @property
    def family(self) -> Family:
        return self.sample.family

    @property
    def rows(self) -> Rows:
        """All the rows, where the likelihood is simply theirs."""
        assert isinstance(self.likelihood, Rows)
        return self.likelihood

    @property
    def is_subsampled(self) -> bool:
        return self.rows.blocks is not self.sample.blocks

    def on_sample(self) -> Self:
        return replace(self, likelihood=self.sample) if self.is_subsampled else self

    def eased(self, **changes: object) -> Self:
        easing: Easing = replace(self.likelihood.easing, **changes)  # type: ignore[arg-type]
        return replace(self, likelihood=self.likelihood.eased(easing), sample=self.sample.eased(easing))

    def holding(self, held: Bools) -> Self:
        return replace(self, free=self.free & ~held)

    def sums(self, x: Floats, with_hessian: bool, near: Point | None = None) -> Sums:
        if near is None:
            return self.likelihood.sums(x, with_hessian)
        likelihood, sums = near.state
        if near.x is x and likelihood is self.likelihood and (sums.hessian or not with_hessian):
            return sums
        return self.likelihood.sums(x, with_hessian, sums)

    def at(self, x: Floats, with_hessian: bool, near: Point | None = None) -> Point:
        sums = self.sums(x, with_hessian, near)
        value, gradient, hessian = sums.nll, sums.gradient, sums.hessian
        for penalty in filter(None, (self.prior, self.adjustment, *self.others)):
            added = penalty.at(x)
            value, gradient = value + added.value, gradient + added.gradient
            hessian = hessian and hessian.plus(added.precision, added.outer)
        return Point(x, value if np.isfinite(value) else np.inf, gradient, hessian, Summed(self.likelihood, sums))

    def units_at(self, x: Floats) -> Floats:
        return self.units

    def step_norm(self, step: Floats, x: Floats) -> float:
        """The largest change that a step makes in any row's linear predictors, in their units."""
        norm = (self.sample.largest_changes(step, x) / self.units_at(x)).max()
        return norm if self.self_scaled is None else max(norm, np.abs(step[self.self_scaled]).max(initial=0))


@dataclass(frozen=True, eq=False)
class Optimum:
    objective: Objective
    x: Floats
    point: Point
    """Where the Hessian was taken: x, to within the tolerance."""
    factorisation: Factorisation

    @staticmethod
    def of(objective: Objective, result: Result) -> "Optimum":
        return Optimum(objective, result.x, result.point, result.factorisation)

    @staticmethod
    def at(objective: Objective, x: Floats, near: Point | None = None) -> "Optimum":
        point = objective.at(x, True, near)
        return Optimum(objective, x, point, point.factor(objective.free))

    @property
    def inverse(self) -> Inverse:
        return self.factorisation.inverse

    @property
    def sums(self) -> Sums:
        return self.point.state.sums

    @property
    def nll(self) -> float:
        """At x, by the trapezium rule over the last step. At its end the penalties balance the NLL's slope."""
        slope_at_optimum = self.sums.gradient - self.point.gradient
        last_step = (self.x - self.point.x) @ (self.sums.gradient + slope_at_optimum) / 2
        return float(self.sums.nll - self.sums.barrier + last_step)

    @cached_property
    def precision(self) -> Floats:
        """The prior's."""
        return self.objective.prior.at(self.x).precision

    @cached_property
    def shrinkage(self) -> Floats:
        """How much of each coefficient's degree of freedom the prior takes: the diagonal of V S."""
        return self.precision * self.inverse.diagonal if self.precision.any() else self.precision

    @property
    def location_edf(self) -> float:
        return float((self.objective.free - self.shrinkage)[self.objective.layout.is_location].sum())
