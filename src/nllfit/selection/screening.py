"""Ranking families at the cost of one quick fit.

Quick trees predict some rows out of fold. Each family is then regressed on those few predictions, so what is compared
is the shape of the noise around one estimate of the signal.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from nllfit.families.base import Family
from nllfit.families.distribution import Distribution
from nllfit.families.observed import Observed
from nllfit.fits.hold_out import OutOfFold
from nllfit.learning.head import learn_head, row_logliks
from nllfit.plumbing.arrays import Floats

MOST_SCREENED = 3000
_MOST_ITERATIONS = 80
_NUDGE = 1e-6
_WORST = 50.0
"""The most nats that a row may lose against the distribution that ignores the inputs, while the search goes on."""
_DEPENDENT = 1e-6
"""A column with less than this of its own, relative to the largest, adds nothing to the others."""


class Screen(NamedTuple):
    observed: Observed
    basis: Floats
    """Orthogonal columns with a mean square of 1, which span a constant and the predictions."""

    @staticmethod
    def of(held: OutOfFold, seed: int) -> "Screen":
        rows = np.sort(np.random.default_rng(seed).permutation(len(held.rows))[:MOST_SCREENED])
        family, params = held.predicted.family, held.predicted.params
        # The centre on the scale of y serves a family whose link differs from that of the trees.
        columns = np.column_stack([*family.raw(params), family.bulk(**params)[0]])[rows]
        columns = columns[:, np.isfinite(columns).all(axis=0)]
        columns = columns[:, np.ptp(columns, axis=0) > _DEPENDENT * np.abs(columns).max(axis=0)]
        standardised = np.column_stack([np.ones(len(rows)), (columns - columns.mean(axis=0)) / columns.std(axis=0)])
        return Screen(held.observed[rows], linalg.orth(standardised, _DEPENDENT) * np.sqrt(len(rows)))

    def regress(self, family: Family) -> Distribution:
        """With every parameter linear in the basis. Differences stand in for gradients, so nothing is compiled."""
        observed = self.observed
        k, shares = len(family.labels), observed.weights / observed.weights.sum()
        head = learn_head(family, observed, np.zeros((len(observed), k)), fixed=())

        def outputs_at(coefficients: Floats) -> Floats:
            return self.basis @ coefficients.reshape(-1, k)

        def logliks(outputs: Floats) -> Floats:
            return row_logliks(family, head.raw(outputs, np.zeros(k))[:, None], observed)

        start = np.zeros(self.basis.shape[1] * k)
        nudges = _NUDGE * np.where(head.bounds.sum(axis=0) < 0, -1, 1)  # The start may lie at the nearer bound.
        unaided = logliks(outputs_at(start))

        def loss(coefficients: Floats) -> tuple[float, Floats]:
            outputs = outputs_at(coefficients)
            here, *moved = (np.fmax(logliks(outputs + step) - unaided, -_WORST) for step in [0, *np.diag(nudges)])
            slopes = (here - np.array(moved)) * shares / nudges[:, None]
            return -float(shares @ here), (slopes @ self.basis).T.ravel()

        options = {"maxiter": _MOST_ITERATIONS, "gtol": 2e-3}
        best = optimize.minimize(loss, start, jac=True, method="BFGS", options=options).x
        return Distribution(family, family.linked(head.raw(outputs_at(best), np.zeros(k))) | observed.given)
