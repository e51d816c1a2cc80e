"""The steps of an automatic fit. No rows are set aside for blending: each part predicts those that it held out."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from nllfit.combining.blended import BlendPredictor, predict_frame
from nllfit.combining.blending import parts_table
from nllfit.combining.calibrated import CalibratedPredictor
from nllfit.combining.entrants import Entrant, learner, linear_model
from nllfit.combining.pool import Pool, PoolEntry, best_shares
from nllfit.errors import ConvergenceError, InputError
from nllfit.families.base import Family
from nllfit.families.distribution import Distribution
from nllfit.families.observed import Observed
from nllfit.fits.predictor import Predictor
from nllfit.fits.problem import Problem
from nllfit.fits.record import Fit
from nllfit.learning.judging import RECALIBRATED, describe, edf_from_optimism, held_out_scores
from nllfit.learning.recalibration import recalibrated
from nllfit.learning.recalibration.derived import Derived
from nllfit.learning.recalibration.fitting import independent_share, learn_recalibration
from nllfit.learning.sides import LearnerSides, warn_if_constant
from nllfit.methods.boosting import Boosting
from nllfit.methods.network import Network
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.scores.likelihood import nll

_SMALL_TABLE = 3000
"""On more rows than this, the learners find a straight line as well as a linear model does."""
_PRIOR_ROWS = 1.0
"""Each part starts with so many rows to its credit, so that a few held-out rows do not decide everything."""
_LEAST_SHARE = 0.04
"""A lighter part is not worth its cost in every prediction."""
_FINISHING = 0.15
"""The share of a budget that is kept for blending and scoring."""
_QUICKEST_NETWORK = 3.0
"""In seconds. With less time left, a network would hardly be compiled before it was stopped."""


def fit_automatically(problem: Problem, budget: float | None) -> Fit:
    problem.deadline = time.monotonic() + (1 - _FINISHING) * (budget or np.inf)
    entrants, passed_over = _enter(problem)
    rows, first = _shared_rows(entrants), entrants[0].held[0]
    family, places = first.predicted.family, _places(rows, first.rows)
    observed, units = first.observed[places], None if first.units is None else first.units[places]
    with np.errstate(all="ignore"):
        losses = np.array([nll(_pooled(family, rows, observed, [each], np.ones(1)), observed) for each in entrants])
        shares = _shares(
            losses, observed.weights * independent_share(observed.weights), [e.is_learner for e in entrants]
        )
        held = _pooled(family, rows, observed, entrants, shares)
        recalibration = learn_recalibration(held, observed, units)
        scores = held_out_scores(recalibrated(held, recalibration), observed)

    parts = [replace(each.part, share=float(share)) for each, share in zip(entrants, shares, strict=True) if share]
    predictor: Predictor = BlendPredictor(parts)
    predictor = CalibratedPredictor(predictor, recalibration) if recalibration else predictor
    frame = problem.read([*LearnerSides(problem).variables, *predictor.variables]).only
    warn_if_constant(problem, "the model")
    fitted = problem.outcome.observe(frame)
    loglik = -float(fitted.weights @ nll(predict_frame(predictor, problem.family, frame, fitted.given), fitted))

    counted = observed.weights * ~np.isnan(losses)
    means = np.nansum(counted * losses, axis=1) / np.maximum(counted.sum(axis=1), np.finfo(float).tiny)
    place = "Out of fold, on {:,} rows" if problem.hold_out.validation is None else "On {:,} validation rows"
    notes = [f"{place.format(len(rows))}, the blend has {describe(scores)}. The table gives each part's NLL there."]
    notes += [RECALIBRATED] * (recalibration is not None)
    notes += [f"{each.name.capitalize()}: {each.note}" for each in entrants] + passed_over
    return Fit(
        predictor,
        "stopped",
        loglik=loglik,
        edf=edf_from_optimism(loglik, scores, problem.total_weight),
        tables={"parts": parts_table([each.name for each in entrants], shares, means)},
        values={f"held_out_{name}": np.array(score) for name, score in scores.items()},
        notes=notes,
    )


def _enter(problem: Problem) -> tuple[list[Entrant], list[str]]:
    """The parts, the quickest first, and a sentence on each that is missing. If trees cannot be fitted, nothing can."""
    trees = learner(problem, Boosting())
    others: dict[str, tuple[Callable[[], Entrant], float]] = {
        "linear model": (partial(linear_model, problem, trees.held[0].folds), 0.0),
        "network": (partial(learner, problem, Network()), _QUICKEST_NETWORK),
    }
    if trees.rows > _SMALL_TABLE:
        del others["linear model"]
    entrants, passed_over = [trees], []
    for name, (fit, seconds) in others.items():
        try:
            if time.monotonic() + seconds > problem.deadline:
                raise TimeoutError("The budget ran out.")
            entrants.append(fit())
        except (InputError, ConvergenceError, TimeoutError) as error:
            passed_over.append(f"The {name} was left out. {error}")
    return entrants, passed_over


def _shared_rows(entrants: list[Entrant]) -> Ints:
    """Those that every learner held out, or if there are none, those that the trees did."""
    rows = reduce(np.intersect1d, [each.held[0].rows for each in entrants if each.is_learner])
    return rows if len(rows) else entrants[0].held[0].rows


def _places(rows: Ints, among: Ints) -> Ints:
    """Where each row is among others, or -1."""
    places = np.full(max(rows.max(), among.max(initial=0)) + 1, -1)
    places[among] = np.arange(len(among))
    return places[rows]


def _pooled(family: Family, rows: Ints, observed: Observed, entrants: list[Entrant], shares: Floats) -> Distribution:
    """The blend's prediction of these rows, by whichever member or fold of each part held them out."""
    entries = [
        PoolEntry(held.predicted, share, _places(rows, held.rows))
        for each, share in zip(entrants, shares, strict=True)
        for held in each.held
    ]
    return Derived(Distribution(family, dict(observed.given)), Pool(family, entries))


def _shares(losses: Floats, weights: Floats, is_learner: list[bool]) -> Floats:
    """A learner always keeps a share, since only a learner can predict every row."""
    shares = best_shares(losses, weights, _PRIOR_ROWS)
    is_kept = shares >= _LEAST_SHARE
    is_kept[0] |= not (is_kept & is_learner).any()
    return is_kept * shares / shares[is_kept].sum()
