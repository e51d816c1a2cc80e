"""Choosing inducing points."""

import numpy as np

from nllfit.methods.gp.covariance import JITTER, Covariance
from nllfit.plumbing.arrays import Floats


def choose_points(covariance: Covariance, logs: Floats, x: Floats, most: int, enough: float, seed: int) -> Floats:
    """Rows of x, each drawn in proportion to the variance that those before it leave: a randomly pivoted Cholesky.

    It stops early once the average of that variance is down to `enough`.
    """
    left, rng = covariance.diagonal(logs, x)[0], np.random.default_rng(seed)
    features, floor = np.empty((min(most, len(x)), len(x))), JITTER * left
    chosen: list[int] = []
    for count in range(len(features)):
        if not left.any() or (chosen and left.mean() <= enough):
            break
        chosen.append(row := int(np.searchsorted(totals := left.cumsum(), rng.random() * totals[-1])))
        unexplained = covariance.between(logs, x[[row]], x)[0][0] - features[:count, row] @ features[:count]
        features[count] = unexplained / np.sqrt(left[row] + floor[row])
        left = left - features[count] ** 2
        left[left <= 2 * floor] = 0
    return x[chosen]
