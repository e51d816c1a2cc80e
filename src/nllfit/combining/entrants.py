"""The parts of an automatic model, each with its predictions of rows that it did not see."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nllfit.combining.blended import BlendPredictor, Part, predict_frame
from nllfit.errors import InputError
from nllfit.fits.familiar import Familiar, FamiliarNumbers
from nllfit.fits.hold_out import HoldOut, OutOfFold, table_rows
from nllfit.fits.problem import Problem
from nllfit.fits.record import Method
from nllfit.formula.frame import Frame, read_frame
from nllfit.methods.additive import Additive
from nllfit.plumbing.arrays import Floats, Ints

_LEAST_COMPLETE = 0.7
"""The share of the rows that must have no gap, for a linear model to be tried."""
_REACH = 0.5
"""A linear model is trusted by this share of an input's range beyond the familiar values."""


class Entrant(NamedTuple):
    name: str
    part: Part
    held: list[OutOfFold]
    note: str
    rows: int
    """How many it was fitted to."""
    is_learner: bool = True
    """Whether it predicts any row, whatever its gaps and levels."""


def learner(problem: Problem, method: Method) -> Entrant:
    own = problem.variant()
    fit = method.fit(own)
    assert own.out_of_fold is not None
    note = " ".join([fit.notes[0], *(note for note in fit.notes if note.startswith("Rows were"))])
    return Entrant(method.name, Part(fit.predictor, own.outcome.stated, 1.0), [own.out_of_fold], note, own.n_rows)


def linear_model(problem: Problem, folds: Sequence[Ints]) -> Entrant:
    """The formula as an additive model with ridge priors, cross-validated on the same folds as the trees."""
    whole = problem.variant(hold_out=HoldOut())
    part = _fit_linear(whole)
    frame, weights = whole.frames.only, _frequencies(problem)
    if whole.n_rows < _LEAST_COMPLETE * np.count_nonzero(weights):
        raise InputError("Too many rows have gaps.")
    if problem.hold_out.validation is not None:
        whole.hold_out = problem.hold_out
        held = [_predictions(part, whole, whole.read_validation(part.predictor.variables))]
    else:
        held, places = [], table_rows(frame, np.arange(frame.n_rows))
        for fold in dict.fromkeys(tuple(fold) for fold in folds if len(fold)):
            if time.monotonic() > problem.deadline:
                raise TimeoutError("The budget ran out.")
            is_held = np.isin(np.arange(len(weights)), fold)
            own = _fit_linear(problem.variant(weights * ~is_held, HoldOut()))
            if own.family == part.family and is_held[places].any():  # A fold may have held a whole class.
                held.append(_predictions(own, whole, frame.take(np.flatnonzero(is_held[places]))))
    if not held:
        raise InputError("It can predict none of the held-out rows.")
    note = "ridge priors, with the learners standing in where a row has a gap, a new level or a far number."
    return Entrant("linear", part, held, note, whole.n_rows, is_learner=False)


def _frequencies(problem: Problem) -> Floats:
    frame = read_frame(problem.header, problem.outcome.roles.values(), problem.weights)
    return np.nan_to_num(frame.spread_out(np.array(frame.weights)))


def _fit_linear(problem: Problem) -> Part:
    predictor = Additive(prior_sd="auto").fit(problem).predictor
    inputs = problem.familiar(predictor.variables).inputs
    trusted = Familiar([_widened(each) if isinstance(each, FamiliarNumbers) else each for each in inputs])
    return Part(predictor, problem.outcome.stated, 1.0, trusted)


def _widened(numbers: FamiliarNumbers) -> FamiliarNumbers:
    reach = _REACH * (numbers.high - numbers.low)
    return replace(numbers, low=numbers.low - reach, high=numbers.high + reach)


def _predictions(part: Part, problem: Problem, frame: Frame) -> OutOfFold:
    observed = problem.outcome.observe(frame)
    predicted = predict_frame(BlendPredictor([part]), problem.family, frame, observed.given)
    return OutOfFold(table_rows(frame, np.arange(frame.n_rows)), predicted, observed)
