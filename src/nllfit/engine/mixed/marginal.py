"""The marginal likelihood as the engine sees any other: a function of the outer coefficients followed by φ."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nllfit.engine.layout import Layout
from nllfit.engine.mixed.laplace import Integrated, Laplace
from nllfit.engine.mixed.quadrature import Quadrature
from nllfit.engine.rows import Sums
from nllfit.families.likelihood import Easing
from nllfit.optimize.hessian import Hessian
from nllfit.plumbing.arrays import Bools, Floats

_LEAST_CURVATURE = 0.01
"""In φ. Where an effect has no variance, its column of Λ can turn freely, which must not look like a boundary."""


class Carried(NamedTuple):
    """What one evaluation leaves for the next, and for inference."""

    integrated: Integrated
    """By Laplace's method, here or nearby."""
    group_modes: Floats | None = None
    """By quadrature."""
    information_slopes: dict[int, Floats] | None = None
    """With an exact Hessian under REML: the derivative of the location's information in each other coefficient."""


@dataclass(frozen=True, eq=False)
class Marginal:
    laplace: Laplace
    layout: Layout
    differences: Floats
    """The step in each coefficient whose column of the Hessian is a difference of gradients, and 0 in the others."""
    start: Carried | None = None
    quadrature: Quadrature | None = None
    is_restricted: bool = False
    """Whether REML's adjustment is added."""
    is_rough: bool = False
    """Whether an approximate Hessian will do."""

    @property
    def easing(self) -> Easing:
        return self.laplace.rows.easing

    @property
    def is_phi(self) -> Bools:
        return np.arange(self.layout.size) >= len(self.laplace.outer)

    def eased(self, easing: Easing) -> "Marginal":
        return replace(self, laplace=self.laplace.eased(**vars(easing)))

    def sums(self, x: Floats, with_hessian: bool, near: Sums | None = None) -> Sums:
        carried = near.carried if near is not None and near.carried is not None else self.start
        if self.quadrature and not self.is_restricted:
            sums = self._by_quadrature(x, with_hessian, carried)
        else:
            sums = self._gradient_only(x, carried)
            if with_hessian and np.isfinite(sums.nll):
                sums = self._with_rough_hessian(sums) if self.is_rough else self._with_differenced_hessian(x, sums)
        if with_hessian and sums.hessian is None:
            return sums._replace(nll=np.inf, hessian=Hessian.of(np.eye(len(x))))
        return sums._replace(hessian=sums.hessian and sums.hessian.plus(np.where(self.is_phi, _LEAST_CURVATURE, 0.0)))

    def integrate(self, x: Floats, carried: Carried | None) -> Integrated | None:
        mode = self.laplace.mode(x[~self.is_phi], x[self.is_phi], carried and carried.integrated.mode, self.is_rough)
        return mode and self.laplace.integrate(mode, self.is_restricted)

    def location_information(self, integrated: Integrated) -> Floats:
        return self.laplace.responses(integrated.information, integrated.inverse, self.laplace.locations)[1]

    def group_modes(self, x: Floats, carried: Carried) -> Floats:
        """Rough ones, (groups, effects), for a single grouping."""
        if carried.group_modes is not None:
            return carried.group_modes
        mode, effects = carried.integrated.mode, self.laplace.effects
        moved = effects.rescaled(mode.x, mode.factors, effects.factors(x[self.is_phi]))
        return np.hstack([moved[term.places] for term in effects.terms])

    def _by_quadrature(self, x: Floats, with_hessian: bool, carried: Carried | None) -> Sums:
        assert self.quadrature and carried
        sums = self.quadrature.sums(x, self.easing, with_hessian, self.group_modes(x, carried))
        return sums._replace(carried=Carried(carried.integrated, sums.carried) if np.isfinite(sums.nll) else carried)

    def _gradient_only(self, x: Floats, carried: Carried | None) -> Sums:
        if (integrated := self.integrate(x, carried)) is None:
            return Sums(np.inf, np.zeros(len(x)), None, 0.0, carried)
        sums = Sums(*integrated.marginal, None, integrated.mode.sums.barrier, Carried(integrated))
        if self.quadrature:
            sums = self._by_quadrature(x, False, sums.carried)
        if integrated.adjustment:
            value, gradient = integrated.adjustment
            sums = sums._replace(nll=sums.nll + value, gradient=sums.gradient + gradient)
        return sums if np.isfinite(sums.nll + sums.gradient.sum()) else Sums(np.inf, 0 * x, None, 0.0, carried)

    def joint_hessian(self, integrated: Integrated) -> Floats:
        """Among the outer coefficients as the effects follow them, without the determinant or the prior."""
        laplace, mode, matrix = self.laplace, integrated.mode, np.zeros((self.layout.size,) * 2)
        _, schur = laplace.responses(mode.hessian, mode.factorisation.inverse, laplace.outer)
        matrix[: len(schur), : len(schur)] = schur - np.diag(laplace.precision[laplace.outer])
        return matrix

    def _with_differenced_hessian(self, x: Floats, sums: Sums) -> Sums:
        matrix, chosen, slopes = self.joint_hessian(sums.carried.integrated), np.flatnonzero(self.differences), {}
        information = self.location_information(sums.carried.integrated) if self.is_restricted else None
        columns = np.empty((len(x), len(chosen)))
        for column, j in zip(columns.T, chosen, strict=True):
            step = np.copysign(self.differences[j], x[j])  # Away from 0, where φ is not let quite reach.
            moved = self._gradient_only(x + step * (np.arange(len(x)) == j), sums.carried)
            if not np.isfinite(moved.nll):
                return sums
            column[:] = (moved.gradient - sums.gradient) / step
            if information is not None:
                slopes[j] = (self.location_information(moved.carried.integrated) - information) / step
        matrix[:, chosen], matrix[chosen] = columns, columns.T
        hessian = Hessian.of((matrix + matrix.T) / 2)
        return sums._replace(hessian=hessian, carried=sums.carried._replace(information_slopes=slopes))

    def _with_rough_hessian(self, sums: Sums) -> Sums:
        """Each parameter apart from the others, and each φ alone with its expected information."""
        integrated, laplace = sums.carried.integrated, self.laplace
        matrix, outer, mode = self.joint_hessian(integrated), laplace.outer, integrated.mode
        owners = np.array([*laplace.joint.family.owners, -1])[self.layout.predictors]
        matrix *= owners == owners[:, None]
        is_other = owners[: len(outer)] > 0  # Given the effects, a spread's Hessian is safely positive.
        has_own_effects = np.isin(self.layout.predictors[: len(outer)], [t.predictor for t in laplace.effects.terms])
        plain = np.flatnonzero(is_other & ~has_own_effects)
        own = mode.hessian.columns(outer[plain])[outer[plain]] - np.diag(laplace.precision[outer[plain]])
        matrix[np.ix_(plain, plain)] = own * (owners[plain] == owners[plain, None])
        expected, variances = [], laplace.level_variances(integrated.inverse)
        for (term, phi), factor, variance in zip(laplace.effects.each(mode.phi), mode.factors, variances, strict=True):
            (rows, columns), learned, inverse = term.triangle, np.eye(term.width) - variance, np.linalg.inv(factor)
            information = np.einsum("sa,gst,ta->ga", inverse, learned, inverse)
            products = (information[:, rows] * learned[:, columns, columns]).sum(axis=0) * (1 + (rows == columns))
            expected.append(products * term.slopes(phi) ** 2)
        # Near 0 the expected information in φ vanishes, and what remains of the curvature is the slope over φ.
        bending = np.abs(sums.gradient[self.is_phi]) / np.maximum(np.abs(mode.phi), 0.05) / (1 + mode.phi**2)
        matrix[self.is_phi, self.is_phi] = np.abs(np.concatenate(expected)) + bending
        return sums._replace(hessian=Hessian.of(matrix))
