"""Averaging over the hyperparameters, where rows are too few to fix them.

With a lengthscale for each of eight inputs, thirty rows can nearly always be passed through, and the evidence peaks
there. But that summit is narrow, and most of the posterior lies elsewhere. Draws from it come by Metropolis's method,
one hyperparameter at a time, under wide normal priors on their logs.
"""

from collections.abc import Callable

import numpy as np

from nllfit.methods.gp.search import SearchRange
from nllfit.plumbing.arrays import Floats

_ROWS_FOR_EACH, _MOST_ROWS = 12, 300
"""With more rows for each hyperparameter, or more in all, the best values do as well as the average."""
_PRIOR_SD = 1.5
"""About where the search starts, in each hyperparameter's units."""
_DRAWS = 12
_WARM_UP = 0.25
"""The share of the sweeps that only tune the steps."""


def needs_averaging(n_rows: int, ranges: list[SearchRange]) -> bool:
    return n_rows <= min(_ROWS_FOR_EACH * sum(r.lower < r.upper for r in ranges), _MOST_ROWS)


def posterior_draws(
    loss: Callable[[Floats], float], ranges: list[SearchRange], best: Floats, sweeps: int, seed: int
) -> list[Floats]:
    """`loss` is minus the log evidence, and `best` its minimum."""
    centre, lower, upper, _, units = np.reshape(ranges, (-1, 5)).T
    rng, sds = np.random.default_rng(seed), _PRIOR_SD * units

    def minus_log_posterior(x: Floats) -> float:
        return loss(x) + (((x - centre) / sds) ** 2).sum() / 2 if ((lower <= x) & (x <= upper)).all() else np.inf

    # The summit may lie far out in the priors' tails, along directions that the evidence does not care about.
    x = min([best, np.clip(best, centre - 2 * sds, centre + 2 * sds).clip(lower, upper)], key=minus_log_posterior)
    value, steps, chain = minus_log_posterior(x), sds.copy(), []
    for sweep in range(sweeps):
        for j in np.flatnonzero(lower < upper):
            trial = x + steps[j] * rng.standard_normal() * (np.arange(len(x)) == j)
            trial_value = minus_log_posterior(trial)
            if is_accepted := trial_value < value + rng.exponential():
                x, value = trial, trial_value
            if sweep < _WARM_UP * sweeps:
                steps[j] *= 1.5 if is_accepted else 0.6
        chain.append(x)
    return [chain[place] for place in np.linspace(_WARM_UP * sweeps, sweeps - 1, _DRAWS).astype(int)]
