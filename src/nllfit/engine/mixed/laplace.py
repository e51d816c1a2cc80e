"""Laplace's approximation to the likelihood with the effects integrated out, and its gradient.

With the spherical effects u at their mode, minus its log is

    F = NLL + ½ uᵀ u + ½ log det(Tᵀ H T + I),

where H = Xᵀ W X among the effects. It is exact for normal noise. REML integrates out the location's coefficients too,
which adds ½ log det of their information given the effects.

The gradient is the partial one, less what the mode's own response takes back. In a factor Λ, the determinant's part is
Λ⁻ᵀ Σ (I - V), over the blocks V of the inverse that belong to each level, since Tᵀ H T V = I - V.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from nllfit.engine.blocks import Block
from nllfit.engine.determinant import DIFFERENCE, positive_weights, row_slopes, weight_slopes
from nllfit.engine.leverage import row_covariances
from nllfit.engine.mixed.effects import Effects
from nllfit.engine.objective import Objective
from nllfit.engine.products import PairWeights
from nllfit.engine.rows import Rows, Sums
from nllfit.families.likelihood import pairs
from nllfit.optimize.hessian import Factorisation, Hessian
from nllfit.optimize.inverse import Inverse
from nllfit.optimize.newton import Point, Tolerance, minimize
from nllfit.plumbing.arrays import Bools, Floats, Ints

_AT_MODE = 1e-6
"""The last step's norm. Hessians of F are differences of its gradient, which must be good to this."""
_NEAR_MODE = Tolerance(1e-6, step_norm=0.03, gain_error=1e-2)


class Mode(NamedTuple):
    """The effects at their most probable values, for some values of the rest."""

    x: Floats
    """All the coefficients, with spherical effects."""
    phi: Floats
    factors: list[Floats]
    transform: sparse.csr_array
    value: float
    """The NLL and the inner coefficients' prior."""
    sums: Sums
    """With natural effects."""
    factorisation: Factorisation
    """Among the inner coefficients."""
    hessian: Hessian
    """With spherical effects, and all the priors."""


class Part(NamedTuple):
    """A term of the objective, with its gradient in the outer coefficients and then in φ."""

    value: float
    gradient: Floats


class Integrated(NamedTuple):
    mode: Mode
    marginal: Part
    information: Hessian
    """The mode's Hessian, in a form that never curves down."""
    inverse: Inverse
    """Of that, among the coefficients that were integrated out."""
    adjustment: Part | None
    """REML's."""


@dataclass(frozen=True, eq=False)
class _Spherical:
    """The objective of the search for a mode."""

    laplace: "Laplace"
    transform: sparse.csr_array

    @property
    def free(self) -> Bools:
        return self.laplace.inner

    def at(self, x: Floats, with_hessian: bool, near: Point | None = None) -> Point:
        sums, precision = self.laplace.rows.sums(self.transform @ x, with_hessian), self.laplace.precision
        pull = precision * x * self.free
        hessian = sums.hessian.congruent(self.transform).plus(precision) if sums.hessian else None
        return Point(x, sums.nll + float(pull @ x) / 2, self.transform.T @ sums.gradient + pull, hessian, sums)

    def step_norm(self, step: Floats, x: Floats) -> float:
        return self.laplace.joint.step_norm(self.transform @ step, x)


@dataclass(frozen=True, eq=False)
class Laplace:
    joint: Objective
    """Of all the coefficients, with natural effects. Its prior is the fixed one of the other coefficients."""
    effects: Effects
    inner: Bools
    """The coefficients that are set to their mode: the effects, and any factor too large to be among the rest."""
    first_effects: Floats | None = None
    """Natural ones that are known to be legal. Where the support moves with the location, 0 may not be."""

    @property
    def rows(self) -> Rows:
        return self.joint.rows

    @cached_property
    def outer(self) -> Ints:
        return np.flatnonzero(~self.inner)

    @cached_property
    def precision(self) -> Floats:
        return np.where(self.effects.is_effect, 1.0, self.joint.prior.at(np.zeros(self.effects.size)).precision)

    @cached_property
    def locations(self) -> Ints:
        """The free outer coefficients of the location."""
        return np.flatnonzero(~self.inner & self.joint.free & self.joint.layout.is_location)

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether the NLL is so in the location, and only that has effects. One Newton step then finds the mode."""
        observed = self.rows.glimpse.observed
        is_plain = self.joint.family.is_gaussian and not (observed.censored or observed.truncated)
        return is_plain and bool(self.joint.layout.is_location[self.inner].all())

    def mode(self, outer: Floats, phi: Floats, near: Mode | None, is_rough: bool = False) -> Mode | None:
        factors, x = self.effects.factors(phi), np.zeros(self.effects.size)
        if near is not None:
            x = self.effects.rescaled(near.x, near.factors, factors)
        elif self.first_effects is not None:
            x = spsolve(self.effects.transform(factors), self.first_effects)
        x[self.outer] = outer
        transform = self.effects.transform(factors)
        search = _Spherical(self, transform)
        if self.is_quadratic:
            point = search.at(x, True)
            if not np.isfinite(point.value):
                return None
            factorisation = point.factor(self.inner & self.joint.free)
            x = x - factorisation.solve(point.gradient)
            at_mode = search.at(x, False)  # The Hessian among the effects is the same everywhere.
            point = at_mode._replace(hessian=point.hessian, state=at_mode.state._replace(hessian=point.state.hessian))
        else:
            tolerance = Tolerance(self.joint.tolerance.negligible / 100, _AT_MODE) if not is_rough else _NEAR_MODE
            result = minimize(search, x, tolerance, most_steps=50)
            if result.outcome == "failed":
                return None if near is None else self.mode(outer, phi, None)
            # The last step is taken on trust, so the gradient follows it by the Hessian.
            x, point, factorisation = result.x, result.point, result.factorisation
            gradient = point.state.gradient + point.state.hessian.times(transform @ (x - point.x))
            point = point._replace(value=result.value, state=point.state._replace(gradient=gradient))
        assert point.hessian is not None
        return Mode(x, phi, factors, transform, point.value, point.state, factorisation, point.hessian)

    def integrate(self, mode: Mode, with_adjustment: bool) -> Integrated:
        information, factorisation = self._information(mode)
        inverses, log_determinants = [factorisation.inverse], [factorisation.log_determinant]
        if with_adjustment:
            location, root = self.location_given_effects(information, factorisation.inverse)
            inverses.append(Inverse(root))
            log_determinants.append(location.log_determinant)
        level_sums = [self._level_sums(inverse, with_prior=not number) for number, inverse in enumerate(inverses)]
        if self._has_one_sigma:
            slopes = self._sigma_slopes(level_sums, inverses)
        else:
            slopes = self._determinant_slopes(mode, inverses)

        gradient = self._gradient(mode, mode.sums.gradient, slopes[0], level_sums[0])
        marginal, adjustment = Part(mode.value + log_determinants[0] / 2, gradient), None
        if with_adjustment:
            gradient = self._gradient(mode, 0 * mode.sums.gradient, slopes[1], level_sums[1])
            adjustment = Part(log_determinants[1] / 2, gradient)
        return Integrated(mode, marginal, information, inverses[0], adjustment)

    def responses(self, hessian: Hessian, inverse: Inverse, chosen: Ints) -> tuple[Floats, Floats]:
        """How all the coefficients follow some outer ones, and the Hessian among those once they have followed."""
        columns = hessian.columns(chosen)
        responses = -inverse.times(columns)
        responses[chosen, np.arange(len(chosen))] = 1
        return responses, responses.T @ columns

    def location_given_effects(self, information: Hessian, inverse: Inverse) -> tuple[Factorisation, Floats]:
        """The location's information, Xᵀ V⁻¹ X, and the root of what its uncertainty adds to the joint covariance."""
        responses, schur = self.responses(information, inverse, self.locations)
        location = Hessian.of(schur).factor(np.ones(len(schur), bool))
        return location, responses @ location.inverse.root

    def level_variances(self, inverse: Inverse) -> list[Floats]:
        """For each term, the covariance among each level's spherical effects, (levels, effects, effects)."""
        variances = []
        for term in self.effects.terms:
            rows, columns = np.broadcast_arrays(term.places[:, :, None], term.places[:, None, :])
            variances.append(inverse.entries(rows.ravel(), columns.ravel()).reshape(rows.shape))
        return variances

    def _information(self, mode: Mode) -> tuple[Hessian, Factorisation]:
        """A Hessian fit for the determinant, which is the mode's own wherever no row curves down."""
        layout, easing, natural = self.rows.layout, self.rows.easing, mode.transform @ mode.x
        is_integrated = self.effects.is_effect | (self.inner & (self.precision > 0))
        touched = np.unique(layout.predictors[self.inner | layout.is_location])
        among_touched = [a in touched and b in touched for a, b in pairs(len(layout.places))]

        def weights(block: Block) -> PairWeights:
            lines = positive_weights(block.family, block.derivatives(layout, natural, easing))
            return zip(pairs(len(layout.places)), lines, strict=True)

        def differences(block: Block) -> int:
            found = block.derivatives(layout, natural, easing)
            return int((positive_weights(block.family, found) != found.hessian)[among_touched].any())

        if self.is_quadratic or not self.rows.blocks.total(differences):
            if (is_integrated == self.inner).all():
                return mode.hessian, mode.factorisation
            return mode.hessian, mode.hessian.factor(is_integrated)
        information = self.rows.weighted_products(natural, weights).congruent(mode.transform).plus(self.precision)
        return information, information.factor(is_integrated)

    def _determinant_slopes(self, mode: Mode, inverses: list[Inverse]) -> list[Floats]:
        """For each inverse, the gradient that its log determinant has through W, with natural effects."""
        layout, easing, natural = self.rows.layout, self.rows.easing, mode.transform @ mode.x
        is_moving = np.array([self.joint.free[at].any() for at in layout.places])
        is_moving[0] &= not self.is_quadratic
        steps, count = (
            DIFFERENCE * self.joint.units * is_moving,
            1 + layout.predictors[self.inner | layout.is_location].max(),
        )
        covariances = [inverse.transformed(mode.transform) for inverse in inverses]

        def in_block(block: Block) -> Floats:
            slopes = list(
                weight_slopes(block, block.linear_predictors(layout, natural), steps, positive_weights, easing)
            )
            lines = (
                row_slopes(row_covariances(layout, block.matrices, c, count), iter(slopes), len(steps))
                for c in covariances
            )
            return np.array([layout.transposed_times(block.matrices, each) for each in lines])

        return list(self.rows.blocks.total(in_block)) if steps.any() else [0 * natural for _ in inverses]

    @cached_property
    def _has_one_sigma(self) -> bool:
        if not (self.is_quadratic and (self.inner == self.effects.is_effect).all()):
            return False
        is_constant = self.rows.glimpse.matrices[-1].width == 1
        return is_constant and not self.rows.blocks.total(lambda b: (b.matrices[-1].times(np.ones(1)) != 1).sum())

    def _sigma_slopes(self, level_sums: list[list[Floats]], inverses: list[Inverse]) -> list[Floats]:
        """W is 1 / sigma² in every row, so a determinant's slope in log sigma is minus its degrees of freedom."""
        edfs = [sum(map(np.trace, sums)) for sums in level_sums]
        for number, inverse in enumerate(inverses[1:], 1):
            edfs[number] += (1 - self.precision * inverse.diagonal)[self.locations].sum()
        return [np.where(self.joint.layout.is_location, 0.0, -edf) for edf in edfs]

    def _level_sums(self, inverse: Inverse, with_prior: bool) -> list[Floats]:
        """Σ (I - V) for each term, or what a further part of V takes from it."""
        return [(with_prior * np.eye(v.shape[1]) - v).sum(axis=0) for v in self.level_variances(inverse)]

    def _gradient(self, mode: Mode, of_nll: Floats, slope: Floats, level_sums: list[Floats]) -> Floats:
        assert mode.sums.hessian is not None
        response = mode.factorisation.solve(mode.transform.T @ slope)
        effective = of_nll + slope - mode.sums.hessian.times(mode.transform @ response)
        of_factors = [
            effective[term.places].T @ mode.x[term.places]
            - mode.sums.gradient[term.places].T @ response[term.places]
            + np.linalg.solve(factor.T, level_sum)
            for term, factor, level_sum in zip(self.effects.terms, mode.factors, level_sums, strict=True)
        ]
        return np.r_[effective[self.outer], self.effects.to_phi(mode.phi, of_factors)]

    def eased(self, **changes: object) -> "Laplace":
        return replace(self, joint=self.joint.eased(**changes))
