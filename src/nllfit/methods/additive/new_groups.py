"""Drawing the effects of groups that a fit never saw, so that all the rows of one group share them."""

import numpy as np
import pandas as pd
from scipy import special

from nllfit.fits.predictor import Draws
from nllfit.formula.frame import Frame
from nllfit.formula.random_effects import RandomEffects
from nllfit.plumbing.arrays import Floats


def effect_normals(term: RandomEffects, frame: Frame, draws: Draws, number: int) -> Floats:
    """Standard normals, (draws, rows, effects), for the term of this number.

    They come from a hash of each level's name, so a group draws the same in whichever block its rows lie. Where a
    grouping's column is absent, each row is a group of its own.
    """
    shape = draws.count, frame.n_rows, len(term.basis)
    variables = [factor.variable for factor in term.grouping.factors]
    if not all(variable in frame.values for variable in variables):
        return draws.own(frame, number).standard_normal(shape)
    keys = np.zeros(frame.n_rows, np.uint64)
    for labels in map(frame.__getitem__, variables):
        names = np.array([str(level) for level in labels.levels], dtype=object)
        keys = pd.util.hash_array(keys ^ pd.util.hash_array(names).take(labels.codes))
    groups, places = np.unique(keys, return_inverse=True)
    salts = draws.shared(1 + number).integers(2**63, size=(draws.count, 1, shape[2]), dtype=np.uint64)
    hashes = pd.util.hash_array((groups[:, None] ^ salts).ravel()).reshape(draws.count, len(groups), -1)
    return special.ndtri(((hashes >> 12) + 0.5) / 2**52)[:, places]
