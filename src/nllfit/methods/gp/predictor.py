"""Fitted Gaussian processes, as far as prediction needs them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from nllfit.engine.layout import Layout
from nllfit.engine.leverage import row_covariances
from nllfit.families.base import Family, Params
from nllfit.families.distribution import Distribution
from nllfit.families.distribution.averaging import MOST_SHAPE_SD, average
from nllfit.families.maths import Array
from nllfit.fits.predictor import Draws, NormalPredictor, Uncertainty
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.matrix import Matrix, assemble
from nllfit.formula.pieces import Dense
from nllfit.methods.gp.covariance import JITTER, Covariance, cholesky
from nllfit.methods.gp.inputs import Inputs
from nllfit.methods.gp.kernels import get_kernel
from nllfit.optimize.inverse import Inverse
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.schema import stored

CHUNK = 1024
MOST_JOINT_ROWS = 10_000
"""Up to so many, joint draws are exact."""
_JOINT_NUMBERS = 50_000_000


@stored("gp.process", "inputs kernel logs points noise")
@dataclass(frozen=True)
class Process:
    """One parameter's function: an intercept, features times coefficients, and a remainder that no row has seen.

    The features are k(x, points) L⁻ᵀ, where L Lᵀ is the covariance of the function plus noise at the points.
    """

    inputs: Inputs
    kernel: str
    logs: Array
    """Of the hyperparameters, for standardised inputs."""
    points: Array
    """The training rows or the inducing points, standardised."""
    noise: Array = 0.0
    """The variance of the noise at each point. Inducing points have none."""

    def __post_init__(self) -> None:
        _ = self.covariance  # A file whose kernel is unknown is refused as it opens.

    @cached_property
    def covariance(self) -> Covariance:
        return Covariance(get_kernel(self.kernel), self.inputs)

    @property
    def width(self) -> int:
        return self.inputs.intercept + len(self.points)

    @cached_property
    def factor(self) -> Array:
        matrix = np.zeros((len(self.points),) * 2)
        for rows in strips(len(self.points)):
            matrix[rows, rows.start :] = self.covariance.between(
                self.logs, self.points[rows], self.points[rows.start :]
            )[0]
        np.fill_diagonal(matrix, (1 + JITTER) * matrix.diagonal() + self.noise)
        return cholesky(matrix)

    def whiten(self, values: Array, transposed: bool = False) -> Array:
        """L⁻¹, or L⁻ᵀ, times values that have a line for each point."""
        return linalg.solve_triangular(self.factor, values, lower=True, trans=int(transposed), check_finite=False)

    def features(self, x: Array) -> Array:
        return self.whiten(self.covariance.between(self.logs, x, self.points)[0].T).T

    def combined(self, x: Array, weights: Array) -> Array:
        """The features times these weights, without the cost of the features."""
        return self.covariance.between(self.logs, x, self.points)[0] @ self.whiten(weights, transposed=True)

    def build(self, x: Array, offset: Array) -> tuple[Matrix, Array]:
        """The design for some rows, and the variance of the remainder in each."""
        features, prior = self.features(x), self.covariance.diagonal(self.logs, x)[0]
        remainder = np.maximum((1 + JITTER) * prior - np.einsum("ij,ij->i", features, features), 0)
        return assemble(
            [Dense(np.ones((len(x), int(self.inputs.intercept)))), Dense(features)], len(x), offset
        ), remainder

    def remainder_root(self, x: Array, variances: Array) -> Array:
        """A root of the remainder's covariance between rows. For very many, it is as much as some of them explain."""
        if not len(self.covariance):
            return np.zeros((len(x), 0))
        count = len(x) if len(x) <= MOST_JOINT_ROWS else max(_JOINT_NUMBERS // len(x), 20)
        anchors, features = np.linspace(0, len(x) - 1, count).astype(np.intp), self.features(x)
        across = self.covariance.between(self.logs, x, x[anchors])[0] - features @ features[anchors].T
        # Close rows leave it singular, which only a pivoted factorisation takes in its stride.
        packed, order, rank, _ = lapack.dpstrf(across[anchors], lower=True, tol=1e-9 * variances.max())
        return linalg.solve_triangular(packed[:rank, :rank], across[:, order[:rank] - 1].T, lower=True).T


@stored("gp.predictor", "processes parameters coefficients root alternatives")
@dataclass(frozen=True)
class ProcessPredictor(NormalPredictor):
    always_averages = True

    processes: list[Process]
    parameters: list[int]
    """For each raw value of the family, whose process it follows."""
    coefficients: Array
    root: Array
    """Their covariance is root rootᵀ."""
    alternatives: list["ProcessPredictor"] = field(default_factory=list)
    """Fits at draws of the hyperparameters. If there are any, predictions have their mixture's mean and covariance."""

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.parameters, [process.width for process in self.processes])

    @property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(v for process in self.processes for v in process.inputs.design.variables))

    def centre(self, inputs: list[Array], offsets: list[Array]) -> Array:
        """The raw values, (rows, k), from each parameter's standardised inputs and offset."""
        columns = []
        for index, at in zip(self.parameters, self.layout.places, strict=True):
            process, x = self.processes[index], inputs[index]
            intercept, weights = np.split(self.coefficients[at], [int(process.inputs.intercept)])
            values = [process.combined(x[rows], weights) for rows in strips(len(x), CHUNK)]
            columns.append(offsets[index] + intercept.sum() + np.concatenate(values))
        return np.column_stack(columns)

    def distribution(self, family: Family, located: Uncertainty, given: Params) -> Distribution:
        if not (family.is_gaussian and self.processes[1].covariance):
            return super().distribution(family, located, given)
        # The normal family reads doubt about sigma as few degrees of freedom, and far from the data that t would have
        # no mean. These values make it the t with the variance and kurtosis of a log-normal sigma.
        centre, covariance = located[:2]
        assert covariance is not None
        of_mean, of_sigma = covariance[:, 0, 0], np.minimum(covariance[:, 1, 1], MOST_SHAPE_SD**2)
        with np.errstate(all="ignore"):
            noise_share = 1 / (1 + given.get("count", 1) * of_mean / np.exp(2 * (centre[:, 1] + of_sigma)))
            degrees = 4 + 2 / (noise_share**2 * np.expm1(4 * of_sigma))
        centre[:, 1] += of_sigma + np.log1p(-2 / degrees) / 2
        covariance[:, 0, 0], covariance[:, 1, 1] = of_mean * (1 - 2 / degrees), 0.5 / degrees
        return average(family, centre, covariance, given, is_conjugate=True)

    def uncertainty(self, frame: Frame) -> Uncertainty:
        if self.alternatives:
            centres, covariances = map(
                np.array, zip(*(each.uncertainty(frame)[:2] for each in self.alternatives), strict=True)
            )
            gaps = centres - centres.mean(axis=0)
            return Uncertainty(
                centres.mean(axis=0), covariances.mean(axis=0) + np.einsum("sra,srb->rab", gaps, gaps) / len(gaps)
            )
        read, k = [process.inputs.read(frame) for process in self.processes], len(self.parameters)
        for process in self.processes:
            _ = process.factor  # Once, and not in each thread.

        def in_rows(rows: slice) -> tuple[Array, Array]:
            built = [p.build(x[rows], offset[rows]) for p, (x, offset) in zip(self.processes, read, strict=True)]
            matrices, remainders = zip(*built, strict=True)
            covariance = with_remainders(self.layout, matrices, remainders, self.root)
            return self.layout.linear_predictors(matrices, self.coefficients).T, covariance

        if not frame.n_rows:
            return Uncertainty(np.zeros((0, k)), np.zeros((0, k, k)))
        by_strip = map_threads(in_rows, strips(frame.n_rows, CHUNK))
        centre, covariance = (np.concatenate(parts) for parts in zip(*by_strip, strict=True))
        return Uncertainty(centre, covariance)

    @property
    def size(self) -> int:
        return len(self.coefficients)

    def estimation_errors(self, frame: Frame, draws: Draws) -> Array:
        if self.alternatives:
            return self._errors_of_alternatives(frame, draws)
        moves = self.root @ draws.shared().standard_normal((self.root.shape[1], draws.count))
        errors = np.zeros((draws.count, frame.n_rows, len(self.parameters)))
        for index, process in enumerate(self.processes if frame.n_rows else ()):
            x, offset = process.inputs.read(frame)
            matrix, remainder = process.build(x, offset)
            root = process.remainder_root(x, remainder)
            unexplained = remainder - (root**2).sum(axis=1)
            alone = np.sqrt(unexplained.clip(0)) * (len(x) > MOST_JOINT_ROWS)  # With fewer rows it is only rounding.
            for a in np.flatnonzero(np.equal(self.parameters, index)):
                rng = draws.own(frame, int(a))
                together = matrix.times(moves[self.layout.places[a]]) + root @ rng.standard_normal(
                    (root.shape[1], draws.count)
                )
                errors[:, :, a] = together.T + alone * rng.standard_normal((draws.count, len(x)))
        return errors

    def _errors_of_alternatives(self, frame: Frame, draws: Draws) -> Array:
        rng, centres = draws.shared(), np.array([each.uncertainty(frame).centre for each in self.alternatives])
        chosen = rng.integers(len(centres), size=draws.count)
        errors = (centres - centres.mean(axis=0))[chosen]
        for number, each in enumerate(self.alternatives):
            own = Draws(int(rng.integers(2**63)), int((chosen == number).sum()))
            errors[chosen == number] += each.estimation_errors(frame, own)
        return errors


def strips(count: int, size: int = 96) -> list[slice]:
    """Runs of rows, by default few enough that their covariances stay in the cache."""
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]


def with_remainders(layout: Layout, matrices: Array, remainders: Array, root: Array) -> Array:
    """The covariance of each row's raw values, (rows, k, k). Without the remainder, doubt would vanish far away."""
    covariance = row_covariances(layout, matrices, Inverse(root))
    for a, index in enumerate(layout.designs):
        covariance[:, a, a] += remainders[index]
    return covariance
