"""Exponential smoothing along whole columns at once."""

import numpy as np
from scipy.linalg import lapack

from nllfit.series.arrays import Floats


def running_sums(kept: Floats, added: Floats) -> Floats:
    """sum[t] = kept[t] × sum[t - 1] + added[t], along the last axis of `added`, (columns, steps).

    That is a bidiagonal system of equations, which LAPACK solves in one compiled pass.
    """
    bands = np.ones((2, len(kept)), order="F")
    bands[1, :-1] = -kept[1:]
    return lapack.dtbtrs(bands, added.T, uplo="L", diag="U")[0].T
