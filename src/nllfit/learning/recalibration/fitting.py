"""Learning a recalibration from rows that the fit did not see."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from nllfit.errors import InputError
from nllfit.families.distribution import Distribution
from nllfit.families.observed import Observed
from nllfit.learning.dependence import residuals_of
from nllfit.learning.head import recording_step
from nllfit.learning.recalibration import Recalibration, ScoreMap, Temperature
from nllfit.plumbing.arrays import Floats
from nllfit.scores.likelihood import quantile_residuals
from nllfit.scores.rules import is_plain

TAILS = np.array([0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25])
"""The levels, with their complements, at which a conformal map is exact. Each is at least twice the one before, so no
two fall on one row."""
_MIDDLE, _ROWS_FOR_MIDDLE = np.array([0.15, 0.2, 0.3, 0.4]), 1000
_SMOOTHER_TAILS = (np.array([0.1]), np.array([0.005, 0.05, 0.25]), np.array([0.001, 0.005, 0.02, 0.06, 0.15, 0.3]))
"""A learner's choices, from a mere shift and scale to a free shape."""
_ROWS_BEYOND = 5
"""A learner's outermost knot has at least so many rows beyond it."""
_PRICE = 2.0
"""The nats that each number in a learner's recalibration must gain. By chance it gains about a half."""
_LEAST_GAP = 1e-3
"""Between two knots, where many rows have the same score."""
_FURTHEST_SCORE = 1e3
"""It stands for a row outside the predicted support."""


def conformal_map(predicted: Distribution, observed: Observed) -> ScoreMap:
    """Split conformal prediction, with the normal score as the measure (Chernozhukov, Wüthrich and Zhu, 2021).

    A new row's score is as likely to fall in any of the n + 1 gaps between those of n others. So it lies beyond the
    r-th from either end with a chance of r / (n + 1), and r is rounded down.
    """
    scores, weights = _sorted_scores(predicted, observed)
    total = weights.sum()
    tails = np.sort(np.append(TAILS, _MIDDLE if total >= _ROWS_FOR_MIDDLE else []))
    ranks = np.floor(tails * (total + 1) + 1e-9)
    return _through(scores, weights, tails[ranks >= 1], ranks[ranks >= 1])


def fit_temperature(predicted: Distribution, observed: Observed) -> tuple[Temperature, float]:
    """The most likely one under standard normal priors, and the nats that it gains."""
    chances, picked = predicted.probabilities, (np.arange(len(observed)), observed.y.astype(np.intp))
    logs, total = Temperature(1.0, np.zeros(1)).log_chances(chances), observed.weights.sum()

    def loss(values: Floats) -> tuple[float, Floats]:
        sharpness = np.exp(values[0])
        found = Temperature(sharpness, values[1:]).log_chances(chances)
        errors = np.exp(found)
        errors[picked] -= 1
        errors *= observed.weights[:, None]
        gradient = np.append(sharpness * (errors * logs).sum(), errors.sum(axis=0)) + values
        return (values @ values / 2 - observed.weights @ found[picked]) / total, gradient / total

    start = np.zeros(1 + chances.shape[1])
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B")
    return Temperature(float(np.exp(best.x[0])), best.x[1:]), float(total * (loss(start)[0] - best.fun))


def learn_recalibration(
    predicted: Distribution, observed: Observed, units: Floats | None = None, least_gain: float = 0.0
) -> Recalibration | None:
    """For a learner's out-of-fold predictions: the correction that gains most, if any gains more than chance would.

    Rows with the same one of `units` may be dependent. The correction must also gain `least_gain` nats a row.
    """
    if not is_plain(observed) or recording_step(predicted.family, observed):  # A map would put spikes on tied values.
        return None
    weights = observed.weights * independent_share(observed.weights)
    if units is not None:
        weights = weights / _design_effect(weights, residuals_of(predicted, observed), units)
    observed, least = replace(observed, weights=weights), least_gain * weights.sum()
    if predicted.family.has_classes:
        temperature, gain = fit_temperature(predicted, observed)
        return temperature if gain - _PRICE * len(temperature.biases) > least else None
    with suppress(InputError):  # A user's own family may state no tails.
        return _best_map(*_sorted_scores(predicted, observed), least)
    return None


def independent_share(weights: Floats) -> float:
    """What scales weights to Kish's effective number of rows. A held-out row is one trial, however often it counts."""
    return float(weights.sum() / (weights @ weights))


def _design_effect(weights: Floats, residuals: Floats, units: Floats) -> float:
    """How many times the variance of the mean residual exceeds that of independent rows."""
    terms = weights * (residuals - np.average(residuals, weights=weights))
    sums = np.bincount(np.unique(units, return_inverse=True)[1], terms)
    return float(np.fmax(sums @ sums / (terms @ terms), 1))


def _best_map(scores: Floats, weights: Floats, least: float) -> ScoreMap | None:
    total, best, most = weights.sum(), None, least
    for tails in _SMOOTHER_TAILS:
        if not len(tails := tails[tails * total >= _ROWS_BEYOND]):
            continue
        found = _through(scores, weights, tails, tails * (total + total / len(scores)))
        # One wild row says nothing of where the knots belong, so rows beyond them count as if they were near.
        near = scores.clip(found.knots[0] - 1, found.knots[-1] + 1)
        if (gain := float(weights @ found.log_ratio(near)) - _PRICE * len(found.knots)) > most:
            best, most = found, gain
    return best


def _sorted_scores(predicted: Distribution, observed: Observed) -> tuple[Floats, Floats]:
    """With their weights. A count or a point mass takes a random place on its step, which keeps the guarantee."""
    scores = quantile_residuals(predicted, observed).clip(-_FURTHEST_SCORE, _FURTHEST_SCORE)
    order = np.argsort(scores)[: np.count_nonzero(~np.isnan(scores))]  # NaN sorts last.
    return scores[order], observed.weights[order]


def _through(scores: Floats, weights: Floats, tails: Floats, ranks: Floats) -> ScoreMap:
    """The map that takes the median to 0, and the scores at these ranks from either end to these tails."""

    def from_start(values: Floats, counts: Floats, places: Floats) -> Floats:
        return values[np.searchsorted(counts.cumsum(), places - 1e-9).clip(max=len(values) - 1)]

    middle = from_start(scores, weights, np.array([(weights.sum() + 1) / 2]))
    lower, upper = from_start(scores, weights, ranks)[::-1], from_start(scores[::-1], weights[::-1], ranks)[::-1]
    # Tied knots are moved outwards, which only adds to the coverage.
    steps = _LEAST_GAP * np.arange(1, len(tails) + 1)
    below, above = (
        np.maximum.accumulate(np.maximum(gaps - steps, 0)) + steps for gaps in (middle - lower, upper - middle)
    )
    targets = special.ndtri(tails)
    return ScoreMap(middle + np.concatenate([-below[::-1], [0], above]), np.concatenate([targets, [0], -targets[::-1]]))
