"""`model.calibrate`: split conformal prediction, for any model."""

from dataclasses import replace
from typing import Any

from nllfit.combining.calibrated import CalibratedPredictor, rows_needed
from nllfit.combining.unseen import read_unseen
from nllfit.errors import InputError
from nllfit.fits.record import Record
from nllfit.learning.recalibration.fitting import conformal_map, fit_temperature
from nllfit.scores.rules import is_plain

_DEFAULT_TAIL = 0.05
"""That of the 90% interval, which scores and tables of predictions give unless told otherwise."""


def calibrate(record: Record, data: Any, weights: Any = None) -> Record:
    """A model that was calibrated before is calibrated afresh."""
    predictor, notes = record.fit.predictor, record.fit.notes
    if isinstance(predictor, CalibratedPredictor) and notes[-1].startswith("Calibrated on"):
        predictor, notes = predictor.inner, notes[:-1]
    family, frame, observed = read_unseen(record, data, weights, "calibrate")
    if not is_plain(observed):
        raise InputError(
            "Censored or truncated rows cannot calibrate a model, since they do not show how far out y was. "
            "Use rows whose response was seen in full, whatever its value."
        )
    if (rows := float(observed.weights.sum())) < rows_needed(_DEFAULT_TAIL):
        raise InputError(f"Calibration needs {rows_needed(_DEFAULT_TAIL)} rows or more, and there are {rows:.10g}.")

    predicted = predictor.predict(family, frame, observed.given, uncertainty=True)
    if family.has_classes:
        calibrated = CalibratedPredictor(predictor, fit_temperature(predicted, observed)[0])
        manner = "by temperature scaling"
    else:
        calibrated = CalibratedPredictor(predictor, conformal_map(predicted, observed), rows)
        manner = "by split conformal prediction"
    note = f"Calibrated on {rows:,.10g} rows, {manner}. The estimates and the log-likelihood are those from before."
    return replace(record, fit=replace(record.fit, predictor=calibrated, notes=[*notes, note]))
