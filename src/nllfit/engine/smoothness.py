"""Choosing the strengths λ of learned priors, by the evidence, from the sums already in hand.

With the NLL replaced by its Taylor series, the coefficients b that go with any λ are one linear solve away, and minus
the log evidence is

    NLL(b) + ½ bᵀ S b + ½ log det(H + S) - ½ log det S,    where S = Σ λₘ Sₘ.

Newton's method minimises that over ρ = log λ (Wood, JRSS B 2011), without another pass over the data.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nllfit.engine.layout import Layout
from nllfit.engine.objective import Objective
from nllfit.engine.penalties import Priors, Ridge
from nllfit.optimize.hessian import Factorisation
from nllfit.optimize.newton import Point
from nllfit.plumbing.arrays import Floats

_TRUSTED = 4.0
"""How far a log strength may move before the data are looked at again."""
_SWITCHED_OFF, _IDLE = 12.0, 25.0
"""How far a log strength may go above the one that halves its freest coefficient, and below that for its stiffest."""
_LONGEST_STEP = 3.0
_KEPT_CURVATURE = 0.1
"""Far from the optimum, integrating the location out can leave the rest with no curvature. This share is kept."""
_RATE_TIMES_ROWS = 180.0
"""How much a spread or shape varies has an exponential prior (Simpson et al., Statistical Science 2017), of this rate
over the number of rows. On a few dozen, chance alone would often make it vary wildly. On hundreds it changes little."""
_WIDEST_ERROR = 2.0
"""Of a log strength. Over more, the coefficients do not follow it in a straight line."""
_WAKING = 0.7
"""A huge strength that should come down gains almost nothing at first, but shows by a step down of this much."""


def first_strengths(priors: Priors, information: Floats, layout: Layout, n_rows: int, is_stiff: bool) -> Floats:
    """The location starts supple, lest a curve be taken for noise. The rest start stiff, lest a scale collapse."""
    log_strengths = []
    for prior in priors.learned:
        balances = prior.balances(information)
        if is_stiff or prior.predictor >= layout.locations:
            log_strengths.append(balances[0])
        elif prior.is_smooth:
            affordable = n_rows // (8 * len(priors.learned))  # Degrees of freedom, at eight rows for each.
            log_strengths.append(balances[min(len(balances) // 2, affordable)])
        else:
            log_strengths.append(np.median(balances) + np.log(max(2 * len(balances) / n_rows, 1)))
    return np.array(log_strengths)


class _Score(NamedTuple):
    value: float
    coefficients: Floats
    precision: Floats
    factorisation: Factorisation


class QuadraticEvidence:
    """Minus the log evidence near one point, as a function of the log strengths."""

    def __init__(self, objective: Objective, point: Point, priors: Priors, location_slope: Floats) -> None:
        """`location_slope` is the gradient of ½ log det H in the location's coefficients."""
        self.priors, self.x, self.free, self.location_slope = priors, point.x, objective.free, location_slope
        without_prior = replace(objective, prior=Ridge(np.zeros(len(point.x)))).at(point.x, True, point)
        assert without_prior.hessian is not None and point.hessian is not None
        # The location is integrated out given the rest, and then the rest.
        first = objective.layout.is_location.copy()
        first[objective.layout.partition.groups] = True
        is_coupled = (self.free & ~first).any() and point.factor(self.free).least_pivot > 0
        share = 1 - _KEPT_CURVATURE if is_coupled else 0.0
        rate = _RATE_TIMES_ROWS / len(objective.rows)
        self.rates = np.array([rate * p.row_sd * (p.predictor >= objective.layout.locations) for p in priors.learned])
        self.gradient = without_prior.gradient
        self.hessian = without_prior.hessian.decoupled(first, point.factor(self.free & first), share)

    def score(self, log_strengths: Floats) -> _Score:
        prior = self.priors.ridge(log_strengths).at(self.x)
        factorisation, gradient = self.hessian.plus(prior.precision).factor(self.free), self.gradient + prior.gradient
        step = -factorisation.solve(gradient)
        value = prior.value + step @ (gradient / 2 + self.location_slope) + self.rates @ np.exp(-log_strengths / 2)
        value += (factorisation.log_determinant - np.log(prior.precision[self.free & (prior.precision > 0)]).sum()) / 2
        return _Score(
            value if factorisation.downhill is None else np.inf, self.x + step, prior.precision, factorisation
        )

    def derivatives(self, log_strengths: Floats, at: _Score) -> tuple[Floats, Floats, Floats]:
        """The gradient and Hessian in ρ, and minus the coefficients' derivative in it."""
        precisions = np.zeros((len(log_strengths), len(at.precision)))  # The diagonal of each λₘ Sₘ.
        for line, prior, strength in zip(precisions, self.priors.learned, np.exp(log_strengths), strict=True):
            line[prior.columns] = strength * prior.shape
        shares = precisions / np.where(at.precision > 0, at.precision, 1)
        inverse, pulls = at.factorisation.inverse, precisions * at.coefficients
        moves = inverse.times(pulls.T)
        gradient = (pulls @ at.coefficients + precisions @ inverse.diagonal - shares.sum(axis=1)) / 2
        gradient -= self.location_slope @ moves
        traces = shares @ shares.T - inverse.trace_products(precisions)
        costs = self.rates * np.exp(-log_strengths / 2)
        return gradient - costs / 2, np.diag(gradient + costs / 4) - pulls @ moves + traces / 2, moves

    def uncertainty(self, log_strengths: Floats) -> Floats:
        """The root of what not knowing the strengths adds to the coefficients' covariance, (coefficients, strengths).

        It is J Var(ρ) Jᵀ, for their derivative J in ρ (Kass and Steffey, JASA 1989).
        """
        at = self.score(log_strengths)
        if not np.isfinite(at.value):
            return np.zeros((len(self.x), 0))
        _, hessian, moves = self.derivatives(log_strengths, at)
        values, vectors = np.linalg.eigh(hessian)
        return moves @ vectors / np.sqrt(np.maximum(values, _WIDEST_ERROR**-2))

    def choose_strengths(self, current: Floats) -> tuple[Floats, float]:
        """Projected Newton steps within the trusted range. Gives the log strengths, and the gain in log evidence."""
        information = self.hessian.diagonal()
        balances = [prior.balances(information) for prior in self.priors.learned]
        lowest = np.maximum(current - _TRUSTED, [balance[-1] - _IDLE for balance in balances])
        highest = np.minimum(current + _TRUSTED, [balance[0] + _SWITCHED_OFF for balance in balances])
        first = best = self.score(current)
        if not np.isfinite(first.value):  # Stiffer priors will make the Hessian positive.
            return np.maximum(np.minimum(current + 0.5, highest), current), 1.0
        lowest, highest, chosen = np.minimum(lowest, current), np.maximum(highest, current), current
        for _ in range(20):
            gradient, hessian, _ = self.derivatives(chosen, best)
            movable = np.where(gradient > 0, chosen > lowest, chosen < highest)
            values, vectors = np.linalg.eigh(hessian[np.ix_(movable, movable)])
            step = np.zeros(len(chosen))
            step[movable] = -vectors @ (vectors.T @ gradient[movable] / np.maximum(np.abs(values), 1e-8))
            if -gradient @ step < 1e-7 and step.min(initial=0) > -_WAKING:
                break
            step /= max(np.abs(step).max() / _LONGEST_STEP, 1)
            for share in 0.4 ** np.arange(8):
                trial = np.clip(chosen + share * step, lowest, highest)
                if (score := self.score(trial)).value < best.value:
                    chosen, best = trial, score
                    break
            else:
                break
        is_still_waking = (current - chosen).max() >= 0.99 * _TRUSTED
        return chosen, max(first.value - best.value, float(is_still_waking))
