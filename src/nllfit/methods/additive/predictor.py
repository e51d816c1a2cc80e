"""A fitted additive model, as far as prediction needs it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nllfit.engine.layout import Layout
from nllfit.engine.leverage import row_covariances
from nllfit.families.base import Family
from nllfit.fits.bands import Skew
from nllfit.fits.predictor import Draws, NormalPredictor, Uncertainty
from nllfit.formula.design import Design, Term
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.matrix import Matrix
from nllfit.formula.random_effects import RandomEffects
from nllfit.formula.smooths import Smooth
from nllfit.methods.additive.new_groups import effect_normals
from nllfit.methods.additive.null_moves import NullMoves
from nllfit.optimize.inverse import Inverse
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.schema import stored

_CHUNK = 32_768
_MOST_SKEW = 0.25


@stored(
    "additive.predictor",
    "designs parameters estimates centre sensitivity degrees group_roots is_conjugate",
    "corrected_group_roots group_degrees smooth_variances null_moves is_at_boundary skewed_from third_derivatives",
    "smoothness_errors",
    coefficient_covariance="covariance",
)
@dataclass(frozen=True, eq=False)
class AdditivePredictor(NormalPredictor):
    """Coefficients are in the user's units, and 0 where aliased. Lists have an item for each linear predictor."""

    designs: list[Design]
    """For each parameter."""
    parameters: list[int]
    """Whose design each uses."""
    estimates: Floats
    centre: Floats
    """The estimates, corrected for small samples."""
    coefficient_covariance: Inverse
    """About the centre."""
    sensitivity: Floats
    """How far the log of the location's standard error falls with each linear predictor."""
    degrees: float
    """The most degrees of freedom that the standard error has."""
    is_conjugate: bool
    group_roots: list[dict[str, Floats]]
    """For each term of random effects, a square root of the covariance of one level's coefficients."""
    corrected_group_roots: list[dict[str, Floats]]
    """The same, allowing for how few groups that was estimated from."""
    group_degrees: float = np.inf
    """The degrees of freedom in a new group."""
    smooth_variances: list[dict[str, Floats]] = field(default_factory=list)
    """For each smooth, 1 / λ along each input."""
    null_moves: NullMoves | None = None
    is_at_boundary: bool = False
    skewed_from: float = np.inf
    """The variance of a spread from which its centre is moved to allow for its skew."""
    third_derivatives: Floats | None = None
    """Of the NLL, along the columns of the covariance's root."""
    smoothness_errors: Floats | None = None
    """The root of what uncertain smoothness adds to the covariance. A test of a smooth takes it out again."""

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.parameters, [design.width for design in self.designs])

    @cached_property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(variable for design in self.designs for variable in design.variables))

    @property
    def size(self) -> int:
        return self.layout.size

    def terms(self) -> Iterator[tuple[int, Term, slice]]:
        """Each linear predictor's terms, with the places of their coefficients."""
        for predictor, (index, at) in enumerate(zip(self.parameters, self.layout.places, strict=True)):
            for term, columns in self.designs[index].layout:
                yield predictor, term, slice(at.start + columns.start, at.start + columns.stop)

    def names(self, family: Family) -> list[tuple[str, str]]:
        """Each coefficient's parameter and term."""
        labels = zip(family.labels, self.parameters, strict=True)
        return [(label, term) for label, index in labels for term in self.designs[index].labels]

    def covariance(self, family: Family, names: list[tuple[str, str]]) -> Floats:
        places = {name: place for place, name in enumerate(self.names(family))}
        return self.coefficient_covariance.among(np.array([places[name] for name in names], np.intp))

    def matrices(self, frame: Frame) -> list[Matrix]:
        matrices = [design.build(frame) for design in self.designs]
        if self.null_moves:
            self.null_moves.require_estimable(self.designs, self.layout, frame)
        return matrices

    def raw(self, frame: Frame) -> tuple[Floats, Floats | None]:
        eta = self.layout.linear_predictors(self.matrices(frame), self.estimates).T
        return eta, self._new_group_variances(frame, self.group_roots)

    def limits(self, frame: Frame) -> Floats | None:
        return self.raw(frame)[0] if self.is_at_boundary else None

    def skew(self, frame: Frame) -> Skew | None:
        if self.third_derivatives is None:
            return None
        roots = self.layout.changes(self.matrices(frame), self.coefficient_covariance.root)
        return Skew(roots.swapaxes(0, 1), self.third_derivatives)

    def uncertainty(self, frame: Frame) -> Uncertainty:
        matrices = self.matrices(frame)
        step = max(_CHUNK, self.layout.size)

        def covariances(first: int) -> Floats:
            some = [matrix[first : first + step] for matrix in matrices] if frame.n_rows > step else matrices
            return row_covariances(self.layout, some, self.coefficient_covariance)

        covariance = np.concatenate(map_threads(covariances, range(0, frame.n_rows or 1, step)))
        with np.errstate(divide="ignore"):
            degrees = np.minimum(0.5 / np.abs(covariance @ self.sensitivity @ self.sensitivity), self.degrees)
        centre = self.layout.linear_predictors(matrices, self.centre).T
        if np.isfinite(self.skewed_from):
            # A log scale's posterior is that of a log χ², whose mean lies above its mode by about its variance.
            wider = -covariance @ self.sensitivity
            variance = np.maximum(-wider @ self.sensitivity, 1e-300)[:, None]
            centre = centre + wider * np.minimum(_MOST_SKEW / variance, 1) * (variance > self.skewed_from)
        for predictor, errors in self._extrapolation_errors(frame):
            covariance[:, predictor, predictor] += errors**2
        between = self._new_group_variances(frame, self.corrected_group_roots)
        if between is not None:
            degrees = np.where(between[:, 0] > 0, np.minimum(degrees, self.group_degrees), degrees)
        return Uncertainty(centre, covariance, np.maximum(degrees, 1), between, self.is_conjugate)

    def estimation_errors(self, frame: Frame, draws: Draws) -> Floats:
        covariance, rng = self.coefficient_covariance, draws.shared()
        normals = rng.standard_normal((covariance.rank, draws.count))
        moves = covariance.square_root_times(normals, rng.standard_normal((*covariance.groups.shape, draws.count)))
        errors = self.layout.changes(self.matrices(frame), moves).T
        for predictor, sizes in self._extrapolation_errors(frame, with_empty=True):
            errors[:, :, predictor] += np.outer(rng.standard_normal(draws.count), sizes)
        return errors

    def group_effects(self, frame: Frame, draws: Draws, uncertainty: bool) -> Floats | float:
        effects: Floats | float = 0.0
        roots = self.corrected_group_roots if uncertainty else self.group_roots
        for number, (predictor, term, loadings) in enumerate(self._new_groups(frame, roots)):
            if loadings.any():
                drawn = np.einsum("re,dre->dr", loadings, effect_normals(term, frame, draws, number))
                effects = effects + drawn[:, :, None] * (np.arange(len(self.parameters)) == predictor)
        return effects

    def pull_back(self, frame: Frame, slopes: Floats) -> Floats:
        return self.layout.transposed_times(self.matrices(frame), slopes.T)

    def gradient_covariance(self, gradients: Floats) -> Floats:
        return gradients @ self.coefficient_covariance.times(gradients.T)

    def _new_groups(self, frame: Frame, roots: list[dict[str, Floats]]) -> Iterator[tuple[int, RandomEffects, Floats]]:
        """For each term of random effects, what standard normal effects add in each row. That is 0 in a known group."""
        for predictor, term, _ in self.terms() if any(roots) else ():
            if isinstance(term, RandomEffects):
                is_new = term.grouping.codes(frame) == len(term.grouping)
                columns = term.columns(frame) * is_new[:, None] if is_new.any() else np.zeros((0, len(term.basis)))
                yield predictor, term, columns @ roots[predictor][term.name]

    def _new_group_variances(self, frame: Frame, roots: list[dict[str, Floats]]) -> Floats | None:
        variances = None
        for predictor, _, loadings in self._new_groups(frame, roots):
            if loadings.any():
                variances = np.zeros((frame.n_rows, len(self.parameters))) if variances is None else variances
                variances[:, predictor] += (loadings**2).sum(axis=1)
        return variances

    def _extrapolation_errors(self, frame: Frame, with_empty: bool = False) -> Iterator[tuple[int, Floats]]:
        """For each smooth, the standard error of what it may do beyond its data."""
        for predictor, term, at in self.terms() if any(self.smooth_variances) else ():
            if isinstance(term, Smooth):
                errors = term.extrapolation_errors(frame, self.smooth_variances[predictor][term.name], self.centre[at])
                if errors is not None or with_empty:
                    yield predictor, np.zeros(frame.n_rows) if errors is None else errors
