"""Every score that suits some rows, row by row."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from nllfit.errors import InputError
from nllfit.families.distribution import Distribution
from nllfit.families.observed import Observed
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.scores.likelihood import nll, step

MOST_WIDTHS = 20_000
"""An interval's ends are found by search, so beyond this many rows the mean width is that of a random sample."""


def row_scores(
    plain: Distribution, averaged: Callable[[], Distribution], observed: Observed, level: float
) -> dict[str, Floats]:
    """Each score in each row, where `rmse` holds the squared error. Intervals are those of `averaged()`."""
    losses = nll(plain, observed)
    if plain.family.has_classes:
        return {"log_loss": losses, **_class_scores(plain.probabilities, observed.y.astype(np.intp))}
    scores = {"nll": losses}
    if not is_plain(observed):
        return scores
    y = observed.y / observed.given.get("count", 1)
    # A family of the user's own may state no CDF or no mean, and then has the other scores only.
    with suppress(InputError):
        scores["crps"] = plain.crps(y)
    with suppress(InputError), np.errstate(over="ignore"):
        scores["rmse"] = (y - plain.mean()) ** 2
    with suppress(InputError):
        scores |= _interval_scores(averaged(), observed, level)
    return scores


def is_plain(observed: Observed) -> bool:
    """Whether every y is an exact draw from the whole distribution, as all scores but the NLL assume."""
    is_censored = observed.censored is not None and not np.isnan(observed.censored[0]).all()
    return not is_censored and not (observed.truncated is not None and np.isfinite(observed.truncated).any())


def _class_scores(chances: Floats, codes: Ints) -> dict[str, Floats]:
    correct = chances.argmax(axis=1) == codes
    chances[np.arange(len(codes)), codes] -= 1
    # With two classes the custom is to count only one of the two equal errors.
    return {"brier": (chances**2).sum(axis=1) / (2 if chances.shape[1] == 2 else 1), "accuracy": correct * 1.0}


def _interval_scores(distribution: Distribution, observed: Observed, level: float) -> dict[str, Floats]:
    low, high, rows = (1 - level) / 2, (1 + level) / 2, len(observed)
    # y lies between two quantiles just when its step of the CDF reaches between their levels.
    before, y = (end / observed.given.get("count", 1) for end in step(distribution.family, observed))
    top = distribution.cdf(y)
    bottom = np.where(before < y, distribution.cdf(np.where(before < y, before, np.nan)), top)
    chosen = np.full(rows, np.nan)
    chosen[np.random.default_rng(0).choice(rows, min(rows, MOST_WIDTHS), replace=False)] = 1
    width = distribution.quantile(high * chosen) - distribution.quantile(low * chosen)
    return {
        "coverage": ((top >= low) & (bottom < high)).astype(float),
        "width": np.ma.array(width, mask=np.isnan(chosen)),
    }
