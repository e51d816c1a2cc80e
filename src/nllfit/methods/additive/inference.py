"""From a solution to what users read: the coefficient table, degrees of freedom, the evidence and the predictor."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nllfit.families.base import Family
from nllfit.families.maths import LOG_SQRT_2PI, Array
from nllfit.fits.record import Estimates
from nllfit.formula.design import Design, Term
from nllfit.formula.smooths import RandomIntercept
from nllfit.formula.terms import Product
from nllfit.methods.additive.evidence import partly_shrunk
from nllfit.methods.additive.layout import Layout
from nllfit.methods.additive.penalties import Penalties
from nllfit.methods.additive.predictor import AdditivePredictor
from nllfit.methods.additive.robust import Sandwich
from nllfit.methods.additive.small_samples import reweighting_variances, variance_gradients
from nllfit.methods.additive.solver import Solution
from nllfit.methods.common.estimates import coefficient_columns, degrees_of_freedom
from nllfit.optimize.curvature import Inverse

_MOST_TRACED = 100


@dataclass
class Inference:
    family: Family
    designs: list[Design]
    layout: Layout
    penalties: Penalties
    solution: Solution
    robust: Sandwich | None

    def terms(self) -> Iterator[tuple[int, Term, slice]]:
        """Each predictor's terms, with the places of their coefficients."""
        for predictor, (index, at) in enumerate(zip(self.layout.parameters, self.layout.places, strict=True)):
            for term, columns in self.designs[index].layout:
                if self.family.has_intercept or predictor or columns.start:
                    yield predictor, term, slice(at.start + columns.start, at.start + columns.stop)

    @cached_property
    def is_penalised(self) -> bool:
        return not self.penalties.unpenalised.all()

    @cached_property
    def edf(self) -> Array:
        """Each coefficient's share of the effective degrees of freedom."""
        estimate = self.solution.estimate
        shrinkage = estimate.objective.precision * estimate.inverse.variances() if self.is_penalised else 0.0
        return ~self.solution.aliased - np.asarray(shrinkage)

    @property
    def test_df(self) -> float:
        """What chance alone adds to twice the log-likelihood. A coefficient kept by a share B adds 2B - B²."""
        estimate = self.solution.estimate
        return float(self.edf.sum() + partly_shrunk(estimate.inverse, estimate.objective.precision))

    def _in_users_units(self, inverse: Inverse, inflation: float = 1.0) -> Inverse:
        return Inverse(self.solution.to_users(inverse.root) * np.sqrt(inflation), inverse.diagonal * inflation)

    @cached_property
    def covariance(self) -> Inverse:
        """With the small-sample correction."""
        if self.robust:
            return self._in_users_units(self.robust.covariance, self.robust.inflation)
        return self._in_users_units(self.solution.posterior.inverse)

    @cached_property
    def runaway(self) -> Array:
        """The coefficients that have no finite estimate."""
        if (boundary := self.solution.boundary) is None:
            return np.zeros(self.layout.size, bool)
        squares = (self.solution.to_users(boundary.directions) ** 2).sum(axis=1)
        return squares > 0.01 * self._in_users_units(self.solution.estimate.inverse).variances() + 1e-20 * squares.max()

    def _errors(self, columns: Array) -> tuple[Array, Array]:
        """Some coefficients' corrected standard errors, and their degrees of freedom: 1 / (2 Var(log error))."""
        variances = self.covariance.variances()[columns]
        if self.robust:
            return np.sqrt(variances), np.full(len(columns), float(self.robust.degrees))
        posterior, root, layout = self.solution.posterior, self.covariance.root, self.layout
        is_location, doubt = layout.is_location[columns], np.zeros(len(columns))
        # The average gradient of a log error, which under a constant spread is also each one's own.
        gradients = posterior.objective.tilt[:, None] / max(self._location_edf, 1e-9)
        is_varied = any(design.width > 1 for design in self.designs[1:]) and self._location_edf > 0.5
        if is_varied and layout.locations == 1 and layout.size <= _MOST_TRACED and not self.is_penalised:
            influence = posterior.inverse.root[layout.places[0]] @ root[columns[is_location]].T
            gradients = np.nan_to_num(variance_gradients(posterior, influence) / (2 * variances[is_location]))
            if posterior.objective.sample is posterior.objective.rows:  # With more rows it is nothing.
                variances[is_location] += reweighting_variances(posterior, influence, self._sensitivity)
        doubt[is_location] = (gradients * posterior.inverse.times(gradients)).sum(axis=0)
        for prior, strength in zip(self.penalties.learned, np.exp(self.solution.restricted.log_strengths), strict=True):
            if isinstance(prior.term, RandomIntercept):
                # The share of a variance that comes from the groups is known only as well as their number allows.
                groups = root[prior.columns]
                share = np.nan_to_num(
                    strength * (root[columns] @ (groups.T @ groups) * root[columns]).sum(1) / variances
                )
                kept = max(self.edf[prior.columns].sum(), 1e-3) / max(len(groups) - 1, 1)
                doubt = np.maximum(
                    doubt * (1 - share) ** 2, np.minimum(share / kept, 1) ** 2 / max(2 * len(groups) - 2, 2)
                )
        return np.sqrt(variances), degrees_of_freedom(doubt)

    @cached_property
    def _sensitivity(self) -> Array:
        """How the log of the location's standard errors follows a shift of each other predictor."""
        is_other = np.arange(len(self.layout.places)) >= self.layout.locations
        return self.solution.restricted.shifts * is_other / max(self._location_edf, 1e-9)

    @cached_property
    def _location_edf(self) -> float:
        posterior = self.solution.posterior
        shrinkage = posterior.objective.precision * posterior.inverse.variances()
        return (posterior.objective.free - shrinkage)[self.layout.is_location].sum()

    def coefficients(self) -> Estimates:
        solution, labels = self.solution, self.family.labels
        linear = [(predictor, term, at) for predictor, term, at in self.terms() if isinstance(term, Product)]
        columns = np.array([j for _, _, at in linear for j in range(at.start, at.stop)], dtype=np.intp)
        plain = (
            self.robust.covariance
            if self.robust
            else (solution.posterior if self.is_penalised else solution.estimate).inverse
        )
        unknown = np.where(solution.aliased | self.runaway, np.nan, 1.0)[columns]
        estimate = solution.to_users(solution.estimate.x)[columns]
        centre = np.where(self.layout.is_location[columns], estimate, solution.to_users(solution.posterior.x)[columns])
        error, degrees = self._errors(columns)
        estimate[solution.aliased[columns]] = np.nan
        std_error = np.sqrt(self._in_users_units(plain).variances()[columns])
        return Estimates(
            [labels[predictor] for predictor, term, _ in linear for _ in range(term.width)],
            [label for _, term, _ in linear for label in term.labels],
            coefficient_columns(estimate, std_error * unknown, centre, error * unknown, degrees),
        )

    @cached_property
    def group_variances(self) -> list[dict[str, float]]:
        variances: list[dict[str, float]] = [{} for _ in self.layout.places]
        for prior, log_strength in zip(self.penalties.learned, self.solution.restricted.log_strengths, strict=True):
            if isinstance(prior.term, RandomIntercept):
                variances[prior.predictor][prior.term.name] = float(np.exp(-log_strength))
        return variances

    def group_effects(self) -> Estimates:
        """Each level's effect, for every random intercept."""
        random = [(predictor, term, at) for predictor, term, at in self.terms() if isinstance(term, RandomIntercept)]
        columns = np.concatenate([np.zeros(0, np.intp), *(np.arange(at.start, at.stop) for _, _, at in random)])
        return Estimates(
            [self.family.labels[predictor] for predictor, term, _ in random for _ in term.levels],
            [f"{term.name}[{level}]" for _, term, _ in random for level in term.levels],
            {"estimate": self.solution.estimate.x[columns], "std_error": np.sqrt(self.covariance.variances()[columns])},
        )

    def smooths(self) -> Estimates:
        """For each smooth, random intercept and learned prior: its degrees of freedom, their limit, and its spread."""
        rows = [
            (predictor, term.name, self.edf[at], self.group_variances[predictor].get(term.name, np.nan))
            for predictor, term, at in self.terms()
            if not isinstance(term, Product)
        ]
        for prior, log_strength in zip(self.penalties.learned, self.solution.restricted.log_strengths, strict=True):
            if prior.term is None:
                rows.append((prior.predictor, "prior_sd", self.edf[prior.columns], np.exp(-log_strength)))
        columns = {
            "edf": np.array([edf.sum() for _, _, edf, _ in rows]),
            "columns": np.array([float(len(edf)) for _, _, edf, _ in rows]),
            "sd": np.sqrt([variance for *_, variance in rows]),
        }
        return Estimates([self.family.labels[row[0]] for row in rows], [row[1] for row in rows], columns)

    def log_evidence(self, constant: float) -> float:
        """Laplace's approximation, with a flat prior of density 1 on each unpenalised coefficient."""
        posterior = self.solution.posterior
        precision, free = posterior.objective.precision, posterior.objective.free
        log_prior = (np.log(precision[precision > 0]).sum() - precision @ posterior.x**2) / 2
        flat = (free & (precision == 0)).sum() * LOG_SQRT_2PI
        whitening = sum(
            np.log(np.abs(w.transform.diagonal())).sum() * self.layout.parameters.count(w.parameter)
            for w in self.solution.whitenings
        )
        return float(constant - posterior.nll + log_prior + flat + whitening - posterior.inverse.log_determinant / 2)

    def predictor(self) -> AdditivePredictor:
        solution = self.solution
        return AdditivePredictor(
            self.designs,
            self.layout.parameters,
            solution.to_users(solution.estimate.x),
            solution.to_users(solution.posterior.x),
            self.covariance.root,
            self.covariance.diagonal,
            self._sensitivity * (self.robust is None),
            float(self.robust.degrees if self.robust else 1e18),
            self.group_variances,
            is_conjugate=not self.is_penalised and all(design.width <= 1 for design in self.designs[1:]),
        )
