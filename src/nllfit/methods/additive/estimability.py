"""Finding the moves of an additive model's coefficients that change none of its training rows."""

import numpy as np

from nllfit.engine.conditioning import Conditioned
from nllfit.engine.inference import mapped
from nllfit.engine.penalties import Priors
from nllfit.methods.additive.null_moves import NullMoves

_ROUNDING = 1e-6
"""Of a typical row's products with a move, before they cancel."""
_FAR_ORIGIN = 1e-11


def find_null_moves(data: Conditioned, priors: Priors, terms: list[str]) -> NullMoves:
    unpenalised, intercepts = priors.unpenalised, priors.intercepts
    gram, rng = data.rows.gram() if data.sample is not data.rows else data.gram, np.random.default_rng(0)
    rms = np.sqrt(gram.diagonal() / data.rows.blocks.total(lambda block: block.observed.weights.sum()))
    moves, aliased = np.zeros((len(rms), 2)), data.aliased.copy()
    aliased[0] &= data.rows.family.has_intercept  # Otherwise it is only held, for the next parameter to take over.
    moves[aliased] = rng.uniform(1, 2, (aliased.sum(), 2)) * rng.choice([-1, 1], (aliased.sum(), 2))
    moves[aliased] /= np.where(rms > 0, rms, 1)[aliased, None]
    others = gram.factor(unpenalised & ~data.aliased)
    for _ in range(2):  # The second solve mends the first's rounding.
        moves -= others.solve(gram.times(moves))
    typical = np.maximum(np.linalg.norm(moves * rms[:, None], axis=0), 1)
    users = mapped(moves, data.maps)
    # A column far from its origin makes the intercept's move huge, and all but the last digits of that cancel.
    return NullMoves(users / (_ROUNDING * typical + _FAR_ORIGIN * np.abs(users[intercepts]).sum(axis=0)), terms)
