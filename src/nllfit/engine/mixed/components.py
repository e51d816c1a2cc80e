"""Standard deviations and correlations of random effects, with their intervals."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nllfit.engine.mixed.effects import EffectTerm
from nllfit.engine.mixed.laplace import Integrated, Laplace
from nllfit.plumbing.arrays import Floats

_ZERO = 3e-3
"""An sd of less than this share of one level's standard error is on its edge."""
_DIFFERENCE = 1e-5


@dataclass(frozen=True, eq=False)
class Component:
    """The covariance of one term's effects, and what is known of it."""

    term: EffectTerm
    phi: Floats
    phi_covariance: Floats
    corrected_factor: Floats
    information: Floats
    """(levels, effects, effects): about each level's effects, once they are integrated out. It is Zᵀ V⁻¹ Z."""

    @property
    def factor(self) -> Floats:
        return self.term.factor(self.phi)

    @property
    def levels(self) -> float:
        """How many equally informative levels these are worth."""
        sizes = np.trace(self.information, axis1=1, axis2=2)
        shares = sizes / sizes.max()
        return float(shares.sum() ** 2 / (shares**2).sum())

    def summary(self, basis: Floats) -> tuple[Floats, Floats, Floats]:
        """The estimates and 95% limits of the sds and then the correlations, for effects of `basis` times these."""
        width, scales = self.term.width, np.linalg.norm(basis, axis=1) * self.term.unit
        basis = basis / scales[:, None]  # So that no square of a variance overflows.
        estimates = self._scaled(basis, self.phi)
        slopes = [
            (self._scaled(basis, self.phi + step) - estimates) / _DIFFERENCE
            for step in _DIFFERENCE * np.eye(len(self.phi))
        ]
        errors = np.sqrt(np.abs(np.einsum("ia,ij,ja->a", slopes, self.phi_covariance, slopes)))
        variances, z = estimates[:width], estimates[width:]

        # A level's estimated effect has the variance v + v₀. Its estimate is about that times χ² / ν, which is exact
        # for balanced normal data with known noise (Williams, Biometrika 1962).
        totals = np.maximum(np.diag(basis @ np.linalg.pinv(self.information.mean(axis=0)) @ basis.T), variances)
        degrees = np.clip(2 * (totals / np.maximum(errors[:width], 1e-150)) ** 2, 1, max(self.levels - 1, 1))
        limits = [variances + totals * (degrees / special.chdtri(degrees, tail) - 1) for tail in (0.025, 0.975)]
        is_zero = variances < _ZERO**2 * totals
        sds, (lower, upper) = scales * np.sqrt(variances) * ~is_zero, scales * np.sqrt(np.maximum(limits, 0))

        # Correlations are normal on Fisher's scale, but no better known than from so many exact pairs.
        margins = 1.96 * np.maximum(errors[width:], max(self.levels - 3, 1e-3) ** -0.5)
        rows, columns = np.triu_indices(width, 1)
        margins = np.where(is_zero[rows] | is_zero[columns] | (np.abs(np.tanh(z)) > 1 - _ZERO**2), np.inf, margins)
        return np.r_[sds, np.tanh(z)], np.r_[lower, np.tanh(z - margins)], np.r_[upper, np.tanh(z + margins)]

    def _scaled(self, basis: Floats, phi: Floats) -> Floats:
        """The variances, and then the inverse tanh of the correlations."""
        root = basis @ self.term.factor(phi)
        covariance = root @ root.T
        sds = np.sqrt(covariance.diagonal())
        correlations = (covariance / sds / sds[:, None])[np.triu_indices(len(sds), 1)]
        return np.r_[sds**2, np.arctanh(correlations.clip(-1 + 1e-12, 1 - 1e-12))]


def components(
    laplace: Laplace, estimated: Integrated, phi_covariance: Floats, corrected: Integrated
) -> list[Component]:
    found, effects = [], laplace.effects
    for j, (term, span, variances) in enumerate(
        zip(effects.terms, effects.spans, laplace.level_variances(estimated.inverse), strict=True)
    ):
        inverse = np.linalg.inv(estimated.mode.factors[j])
        information = inverse.T @ (np.eye(term.width) - variances) @ inverse
        found.append(
            Component(
                term, estimated.mode.phi[span], phi_covariance[span, span], corrected.mode.factors[j], information
            )
        )
    return found
