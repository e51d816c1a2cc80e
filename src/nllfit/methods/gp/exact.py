"""Exact inference, for normal noise that is constant or known up to a factor."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from nllfit.families.base import moments
from nllfit.families.maths import LOG_SQRT_2PI, Array
from nllfit.methods.gp import search
from nllfit.methods.gp.covariance import JITTER, Covariance, cholesky
from nllfit.methods.gp.few_rows import needs_averaging, posterior_draws
from nllfit.methods.gp.predictor import Process, ProcessPredictor, strips
from nllfit.methods.gp.search import Data, Inferred
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.progress import report

MOST_ROWS = 3000
_SWEEPS = 48


class _Posterior(NamedTuple):
    value: float
    """Minus the log evidence."""
    gradient: Array
    mean: float
    noise: Array
    leverages: Array


class ExactEvidence:
    """Minus the log evidence, from the kernel's log hyperparameters and then log sigma, if that is to be learned.

    The prior mean is the constant that makes the evidence greatest, or 0 without an intercept.
    """

    def __init__(self, covariance: Covariance, data: Data) -> None:
        count = data.observed.given.get("count", 1.0)
        self.covariance, self.x, self.weights = covariance, data.inputs[0], data.observed.weights
        y = data.observed.y / count - data.offsets[0]
        self.origin = np.average(y, weights=self.weights) * covariance.inputs.intercept
        self.y = y - self.origin
        self.variances = np.exp(2 * data.offsets[1]) / count
        """Of one observation, if sigma is 1."""
        self.latest: tuple[Array, _Posterior] | None = None

    def __call__(self, logs: Array) -> tuple[float, Array]:
        return self.posterior(logs)[:2]

    def posterior(self, logs: Array) -> _Posterior:
        if not (self.latest and np.array_equal(self.latest[0], logs)):
            self.latest = logs, self._solve(logs)
        return self.latest[1]

    def value(self, logs: Array) -> float:
        return self._solve(logs, with_gradient=False).value

    def _solve(self, logs: Array, with_gradient: bool = True) -> _Posterior:
        report(f"the evidence of {len(self.y):,} rows")
        own, log_sigma = np.split(logs, [len(self.covariance)])
        variances, n = self.variances * np.exp(2 * log_sigma.sum()), len(self.y)
        noise, matrix = variances / self.weights, np.zeros((n, n))

        def fill(rows: slice) -> Array:
            matrix[rows, rows.start :], gradient = self.covariance.between(own, self.x[rows], self.x[rows.start :])
            return rows, gradient

        filled = map_threads(fill, strips(n))
        np.fill_diagonal(matrix, (1 + JITTER) * matrix.diagonal() + noise)
        factor = cholesky(matrix)
        of_y, of_ones = lapack.dpotrs(factor, np.column_stack([self.y, np.ones(n)]), lower=True)[0].T
        has_mean = self.covariance.inputs.intercept
        mean = has_mean * of_y.sum() / of_ones.sum()
        alpha = of_y - mean * of_ones
        # A row that stands for several has the evidence of their average, times that of their being equal to it.
        repeats = (self.weights - 1) @ (np.log(variances) / 2 + LOG_SQRT_2PI) + np.log(self.weights).sum() / 2
        value = (self.y - mean) @ alpha / 2 + np.log(factor.diagonal()).sum() + n * LOG_SQRT_2PI + repeats
        if not with_gradient:
            return _Posterior(value if np.isfinite(value) else np.inf, None, mean, noise, None)
        inverse = lapack.dpotri(factor, lower=True, overwrite_c=True)[0].T

        def pull(strip: Array) -> Array:
            """The gradient in the covariance is (K⁻¹ - ααᵀ) / 2, and the upper triangle stands for both."""
            rows, gradient = strip
            weights = inverse[rows, rows.start :] - np.outer(alpha[rows], alpha[rows.start :])
            square = weights[:, : len(weights)]
            square[:] = np.triu(square, 1) + np.diag(square.diagonal() * (1 + JITTER) / 2)
            return gradient(weights)

        of_sigma = noise @ (inverse.diagonal() - alpha**2) + (self.weights - 1).sum()
        gradient = np.r_[sum(map_threads(pull, filled)), [of_sigma] * len(log_sigma)]
        leverages = 1 - noise * (inverse.diagonal() - has_mean * of_ones**2 / of_ones.sum())
        return _Posterior(value if np.isfinite(value) else np.inf, gradient, mean, noise, leverages)


def fit_exactly(covariances: list[Covariance], data: Data, seed: int) -> Inferred:
    covariance, learns_sigma = covariances[0], covariances[1].inputs.intercept
    evidence = ExactEvidence(covariance, data)
    spread = moments(evidence.y + evidence.origin, evidence.weights)[1]
    size = max(spread, np.sqrt(np.average(evidence.y**2, weights=evidence.weights)))
    log_sigma = np.log(0.3 * spread) - np.average(np.log(evidence.variances), weights=evidence.weights) / 2
    # Twice the rows cost eight times as much, so a sample finds the way. Short lengthscales need a larger one.
    count = max(len(data) // 3, 1000 if len(search.starts(covariance, len(data))) > 1 else 400)
    scouts = evidence if len(data) < 1.5 * count else ExactEvidence(covariance, data.sample(count, seed))
    noise = [search.constant_range(log_sigma, scouts.weights.sum())] * learns_sigma
    starts = [
        search.kernel_ranges(covariance, evidence.x, evidence.y, size, search.MOST_AMPLITUDE * size, start) + noise
        for start in search.starts(covariance, len(scouts.y))
    ]
    tried = [search.explore(scouts, ranges, len(starts)) for ranges in starts]
    best = search.most_promising(tried)
    near = tried[best] if scouts is evidence else search.reopened(tried[best], covariance, len(data) / len(scouts.y))
    found = search.converge(evidence, starts[best], near)
    posterior = evidence.posterior(found.x)
    runaway = learns_sigma and search.heading(evidence, found, len(covariance), noise[0])
    predictor, note = _predictor(covariances, data, evidence, found.x), "Inference is exact."
    if needs_averaging(len(data), starts[best]):
        draws = posterior_draws(evidence.value, starts[best], found.x, _SWEEPS, seed)
        predictor = replace(predictor, alternatives=[_predictor(covariances, data, evidence, x) for x in draws])
        note += search.AVERAGED
    return Inferred(
        predictor,
        log_evidence=-posterior.value,
        edf=posterior.leverages.sum() + learns_sigma,
        history=near.history[:-1] + found.history,
        runaways={1: runaway} if runaway else {},
        note=f"{note} The model holds the training inputs.",
    )


def _predictor(covariances: list[Covariance], data: Data, evidence: ExactEvidence, logs: Array) -> ProcessPredictor:
    covariance, posterior = covariances[0], evidence.posterior(logs)
    own, learned = np.split(logs, [len(covariance)])
    kernel, has_mean = repr(covariance.kernel), covariance.inputs.intercept
    process = Process(covariance.inputs, kernel, own, evidence.x, posterior.noise)
    constant = Process(covariances[1].inputs, kernel, np.zeros(0), data.inputs[1][:0])
    centred, ones = process.whiten(np.column_stack([evidence.y - posterior.mean, np.ones(len(data))])).T
    coefficients = np.r_[[evidence.origin + posterior.mean] * has_mean, centred, learned]
    # The remainder holds all uncertainty but that about the mean, which the features partly make up for.
    root = (np.r_[1, -ones, 0 * learned] / np.linalg.norm(ones) if has_mean else 0 * coefficients)[:, None]
    return ProcessPredictor([process, constant], [0, 1], coefficients, root)
