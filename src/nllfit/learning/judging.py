"""What a learner reports of the rows that it held out."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from nllfit.errors import InputError
from nllfit.families.distribution import Distribution
from nllfit.families.observed import Observed
from nllfit.learning.recalibration.derived import at_rows, mean_of
from nllfit.scores.likelihood import nll, step
from nllfit.scores.rules import is_plain

RECALIBRATED = "The distribution was recalibrated on those rows."
_MOST_MEANS = 2000
"""A recalibrated mean is an integral, so the RMSE is that of an even sample of so many rows."""


def held_out_scores(predicted: Distribution, seen: Observed) -> dict[str, float]:
    """The NLL, and where y is a number seen exactly, the RMSE and the share inside a central 90% interval."""
    losses = nll(predicted, seen)
    is_inside = np.isfinite(losses)  # A row beyond a support that moves counts as the worst of the others.
    scores = {"nll": np.average(np.where(is_inside, losses, losses[is_inside].max(initial=0)), weights=seen.weights)}
    if is_plain(seen) and not predicted.family.has_classes:
        count, rows = seen.given.get("count", 1), np.arange(len(seen))[:: 1 + len(seen) // _MOST_MEANS]
        with suppress(InputError):  # A user's own family may state no mean and no tails.
            means = at_rows(predicted, rows, mean_of)[0]
            errors = (seen.y[rows] - means) / np.broadcast_to(count, len(seen))[rows]
            scores["rmse"] = np.average(errors**2, weights=seen.weights[rows]) ** 0.5
            bottom, top = (predicted.cdf(end / count) for end in step(predicted.family, seen))
            scores["coverage"] = np.average((top >= 0.05) & (bottom < 0.95), weights=seen.weights)
    return {name: float(score) for name, score in scores.items()}


def edf_from_optimism(loglik: float, scores: dict[str, float], total_weight: float) -> float:
    """How much worse held-out rows are predicted than fitted, which is what AIC's penalty stands for."""
    return float(max(loglik + scores["nll"] * total_weight, 0))


def describe(scores: dict[str, float]) -> str:
    forms: dict[str, Callable[[float], str]] = {
        "nll": "NLL {:.4f} a row".format,
        "rmse": "RMSE {:.4g}".format,
        "coverage": "{:.1%} inside the 90% interval".format,
    }
    return ", ".join(forms[name](value) for name, value in scores.items())
