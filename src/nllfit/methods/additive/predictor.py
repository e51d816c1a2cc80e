"""A fitted additive model, as far as prediction needs it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nllfit.families.base import Family
from nllfit.families.maths import Array
from nllfit.fits.predictor import Doubt, NormalPredictor
from nllfit.formula.design import Design
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.matrix import Matrix
from nllfit.formula.smooths import RandomIntercept
from nllfit.methods.additive.layout import Layout
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.schema import stored

_CHUNK = 32_768


@stored(
    "additive.predictor",
    "designs parameters estimates centre root diagonal sensitivity degrees group_variances is_conjugate",
)
@dataclass(frozen=True)
class AdditivePredictor(NormalPredictor):
    """Coefficients are in the user's units, and 0 where aliased."""

    designs: list[Design]
    parameters: list[int]
    """For each raw value of the family, whose design it uses."""
    estimates: Array
    centre: Array
    """The estimates, corrected for small samples."""
    root: Array
    diagonal: Array
    """The covariance about the centre is diag(diagonal) + root rootᵀ."""
    sensitivity: Array
    """How the log of the location's standard error follows each raw value."""
    degrees: float
    """The most degrees of freedom that the standard error has."""
    group_variances: list[dict[str, float]]
    """For each raw value, the variance of each random intercept."""
    is_conjugate: bool

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.parameters, [design.width for design in self.designs])

    @cached_property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(variable for design in self.designs for variable in design.variables))

    def names(self, family: Family) -> list[tuple[str, str]]:
        """Each coefficient's parameter and term."""
        labels = zip(family.labels, self.parameters, strict=True)
        return [(label, term) for label, index in labels for term in self.designs[index].labels]

    def covariance(self, family: Family, names: list[tuple[str, str]]) -> Array:
        places = {name: place for place, name in enumerate(self.names(family))}
        chosen = [places[name] for name in names]
        return self.root[chosen] @ self.root[chosen].T + np.diag(self.diagonal[chosen])

    def matrices(self, frame: Frame) -> list[Matrix]:
        return [design.build(frame) for design in self.designs]

    def raw(self, frame: Frame) -> tuple[Array, Array | None]:
        return self.layout.raw(self.matrices(frame), self.estimates).T, self._unseen_groups(frame)

    def doubt(self, frame: Frame) -> Doubt:
        matrices, k = self.matrices(frame), len(self.parameters)

        def covariances(first: int) -> Array:
            some = [matrix[first : first + _CHUNK] for matrix in matrices] if frame.n_rows > _CHUNK else matrices
            return self.layout.covariances(some, self.root, self.diagonal, k)

        covariance = np.concatenate(map_threads(covariances, range(0, frame.n_rows or 1, _CHUNK)))
        with np.errstate(divide="ignore"):
            degrees = np.minimum(0.5 / np.abs(covariance @ self.sensitivity @ self.sensitivity), self.degrees)
        centre = self.layout.raw(matrices, self.centre).T
        return Doubt(centre, covariance, np.maximum(degrees, 1), self._unseen_groups(frame), self.is_conjugate)

    def _unseen_groups(self, frame: Frame) -> Array | None:
        """The variance that new levels of random intercepts bring to each raw value, if there are any."""
        variances = np.zeros((frame.n_rows, len(self.parameters))) if any(self.group_variances) else None
        for j, index in enumerate(self.parameters):
            for term in self.designs[index].terms:
                if isinstance(term, RandomIntercept) and variances is not None:
                    variances[term.build(frame).codes == term.width, j] += self.group_variances[j][term.name]
        return variances if variances is not None and variances.any() else None
