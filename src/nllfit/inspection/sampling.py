"""Joint draws of the function that a Gaussian process has learned."""

from typing import Any

import numpy as np

from nllfit.errors import InputError, unknown
from nllfit.fits.abilities import HasProcesses
from nllfit.fits.applying import open_inputs
from nllfit.fits.predictor import Draws
from nllfit.fits.record import Record
from nllfit.formula.frame import read_frame
from nllfit.methods.gp.predictor import MOST_JOINT_ROWS
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.checking import require_whole


def sample_function(record: Record, data: Any, n: int, seed: int, of: str | None) -> Floats:
    """Draws, (n, rows), of one parameter on its natural scale. A row with a missing input is NaN."""
    predictor, family = record.fit.predictor, record.family
    if not isinstance(predictor, HasProcesses):
        raise InputError(
            f"Only a Gaussian process has a function to draw, and this model's method is {record.method}. "
            "Fit with method='gp', or draw y itself with predict(data).sample(n)."
        )
    require_whole("The number of draws", n, 1)
    places = {label: (i, j) for i, p in enumerate(family.parameters) for j, label in enumerate(p.value_labels)}
    if (of := family.labels[0] if of is None else of) not in places:
        raise unknown("parameter", of, places)
    frame = read_frame(open_inputs(record, data), predictor.variables)
    if frame.n_rows > MOST_JOINT_ROWS:
        raise InputError(
            f"Joint draws are limited to {MOST_JOINT_ROWS:,} rows, and there are {frame.n_rows:,}. Use fewer."
        )
    if not frame.n_rows:
        return np.full((n, frame.table.n_rows), np.nan)

    index, column = places[of]
    parameter, at = list(family.layout())[index]
    eta = predictor.uncertainty(frame).centre + predictor.estimation_errors(frame, Draws(seed, n))
    with np.errstate(all="ignore"):
        return frame.spread_out(parameter.link.inverse(eta[:, :, at])[..., column].T).T
