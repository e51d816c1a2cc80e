"""Reading the rows on which models are calibrated or blended."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from nllfit.errors import FitWarning, InputError
from nllfit.fits.applying import Labelled, read_labelled
from nllfit.fits.outcome import Outcome
from nllfit.fits.record import Record
from nllfit.formula.frame import Frame
from nllfit.formula.frames import Tally


def read_unseen(record: Record, data: Any, weights: Any, purpose: str) -> Labelled:
    """The frame's table holds the usable rows alone."""
    family, frame, observed = read_labelled(record, data, weights)
    if not frame.n_rows:
        why = Tally.of(frame).why_none if frame.table.n_rows else "the table has none"
        raise InputError(f"There is no row to {purpose} on: {why}.")
    if frame.kept is not None:
        frame = replace(frame, table=frame.table.take(frame.kept), kept=None)
    if _were_fitted(record, frame):
        warnings.warn(
            f"These are the rows that were fitted, so they flatter the model. Keep other rows to {purpose} on: "
            "nllfit.split divides a table.",
            FitWarning,
            stacklevel=4,
        )
    return Labelled(family, frame, observed)


def _were_fitted(record: Record, frame: Frame) -> bool:
    outcome = Outcome.of(record.response, record.family, frame.table)
    if not np.allclose(outcome.fingerprint(frame), record.fingerprint, rtol=1e-9, atol=0):
        return False
    sketch = record.sketch  # Other rows of 0s and 1s can have the same sums by chance.
    return sketch is None or sketch.matches(sketch.sums(frame, outcome.numbers(frame)), frame.n_rows, record.n_rows)
