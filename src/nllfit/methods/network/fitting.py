"""The steps of a network's fit, from a problem to its record."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

import jax
import numpy as np

from nllfit.blocks import InMemory
from nllfit.errors import InputError
from nllfit.families.base import Family
from nllfit.families.distribution import CHUNK, Floats, chunks
from nllfit.families.distribution.ensemble import Ensemble
from nllfit.fits.hold_out import table_rows
from nllfit.fits.predictor import Uncertainty
from nllfit.fits.problem import Problem
from nllfit.fits.record import Fit
from nllfit.formula.frame import Frame
from nllfit.learning.dependence import residuals_of
from nllfit.learning.extrapolation import StandIns
from nllfit.learning.folds import Divider
from nllfit.learning.head import learn_head, row_logliks
from nllfit.learning.inputs import learn_encoder
from nllfit.learning.judging import edf_from_optimism
from nllfit.learning.pools import Examples, Pools
from nllfit.learning.sides import LearnerSides, sum_offsets, warn_if_constant
from nllfit.learning.splitter import Rows
from nllfit.methods.network.ensemble import TrainedEnsemble, Trainer
from nllfit.methods.network.predictor import NetworkPredictor
from nllfit.plumbing.parallel import one_blas_thread
from nllfit.scores.likelihood import nll

if TYPE_CHECKING:
    from nllfit.methods.network import Network

_FEWEST_ROWS = 8
_SHIFT_SIZES = 0.05 * 1.3 ** np.arange(20)
"""From a shift that hardly changes a distribution to one that makes it a thousand times wider."""


def fit_network(problem: Problem, options: Network) -> Fit:
    with np.errstate(all="ignore"), one_blas_thread():
        trainer, divider, validation, judged_frame = _read(problem, options)
        family, pools = problem.family, trainer.pools
        if options.plain:
            ensemble = trainer.on_all_rows()
        elif validation is not None:
            ensemble = trainer.against(validation)
        else:
            ensemble = _train_out_of_fold(trainer, divider)

        predictor, scores = ensemble.predictor, ensemble.scores
        loglik, outside = pools.total(partial(_judge, family, predictor))
        if outside:
            predictor = _reaching(family, predictor, Examples.joined(outside))
            loglik, _ = pools.total(partial(_judge, family, predictor))
    if options.plain:
        edf = sum(weights.size for weights in jax.tree.leaves(predictor.members))
    else:
        edf = edf_from_optimism(loglik, scores, problem.total_weight)
    if (held := ensemble.out_of_fold) and _is_one_table(problem):
        problem.out_of_fold = held._replace(rows=table_rows(judged_frame or problem.frames.only, held.rows))
    return Fit(
        predictor,
        "stopped",
        loglik=float(loglik),
        edf=float(edf),
        values={f"held_out_{name}": np.array(score) for name, score in scores.items()},
        history=ensemble.history,
        notes=ensemble.notes,
    )


def _is_one_table(problem: Problem) -> bool:
    return isinstance(problem.frames.blocks, InMemory) and len(problem.frames.census.sizes) == 1


def _train_out_of_fold(trainer: Trainer, divider: Divider) -> TrainedEnsemble:
    """Only a fit shows whether neighbouring rows share more than their inputs explain. If they do, it is made again."""
    rows, family = trainer.pools[0], trainer.family
    ensemble = trainer.holding_out(divider.units(rows.marks, rows.observed.y))

    def residuals(some: Rows) -> Floats:
        seen = rows.observed[some]
        return residuals_of(Ensemble(family, _raw(ensemble.predictor, rows, some), seen.given), seen)

    runs = None if ensemble.units and ensemble.units.are_runs else divider.runs(rows.marks, rows.observed.y, residuals)
    return trainer.holding_out(runs) if runs else ensemble


def _raw(predictor: NetworkPredictor, examples: Examples, rows: Rows) -> Floats:
    outputs = predictor.outputs(predictor.members, examples.features, rows) + predictor.shift
    return predictor.head.raw(outputs, examples.offsets[rows, None])


def _logliks(family: Family, predictor: NetworkPredictor, examples: Examples) -> Floats:
    def of_rows(rows: Rows) -> Floats:
        seen = examples.observed[rows]
        raw = _raw(predictor, examples, rows)
        if predictor.recalibration:
            return -nll(predictor.distribution(family, Uncertainty(raw, None), seen.given), seen)
        return row_logliks(family, raw, seen) + seen.log_constants(family)

    return np.concatenate([of_rows(rows) for rows in chunks(np.arange(len(examples.observed)), CHUNK)])


def _judge(family: Family, predictor: NetworkPredictor, examples: Examples) -> tuple[float, list[Examples]]:
    """The log-likelihood, and any rows that lie outside the support."""
    logliks = _logliks(family, predictor, examples)
    outside = np.flatnonzero(~np.isfinite(logliks))
    return examples.observed.weights @ logliks, [examples[outside]] if len(outside) else []


def _reaching(family: Family, predictor: NetworkPredictor, outside: Examples) -> NetworkPredictor:
    """With the least shift of one spread or shape that brings these rows inside a support that moves."""
    steps = np.eye(len(predictor.shift))[len(family.parameters[0].labels) :]
    for size, step, sign in product(_SHIFT_SIZES, steps, (1, -1)):
        shifted = replace(predictor, shift=predictor.shift + size * sign * step)
        if np.isfinite(_logliks(family, shifted, outside)).all():
            return shifted
    return predictor


def _read(problem: Problem, options: Network) -> tuple[Trainer, Divider, Examples | None, Frame | None]:
    """The rows, ready to train on and to divide, and the validation rows if there are any."""
    sides = LearnerSides(problem)
    inputs, variables = sides.inputs, sides.variables
    frames = problem.read(variables)
    if problem.n_rows < _FEWEST_ROWS and not options.plain:
        raise InputError(f"A network needs {_FEWEST_ROWS} rows or more, to hold some out. There are {problem.n_rows}.")
    warn_if_constant(problem, "the network")

    family, groups = problem.family, list(dict.fromkeys(inputs))
    networks = [groups.index(inputs[owner]) for owner in family.owners]
    order = np.argsort(np.argsort(networks, kind="stable")).tolist()
    offset_terms = [sides.offsets[owner] for owner in family.owners]
    encoders, observe = [learn_encoder(group, frames, options.plain) for group in groups], problem.outcome.observe

    def encode(frame: Frame) -> Examples:
        features = [encoder.encode(frame)[0] for encoder in encoders]
        offsets = np.ascontiguousarray(sum_offsets(offset_terms, frame))
        return Examples(features, observe(frame), offsets, marks=np.empty((frame.n_rows, 0)))

    divider = Divider(frames, sides.every_input, problem.hold_out)
    pools = Pools(frames, encode, divider.marks)
    head = learn_head(family, pools[0].observed, pools[0].offsets, sides.fixed)
    shift = np.zeros(len(order))
    untrained = NetworkPredictor(encoders, [], options.activation, order, offset_terms, head, shift, margin=0.0)
    trainer = Trainer(family, options, untrained, networks, pools, problem.n_rows, problem.seed, problem.deadline)
    if problem.hold_out.validation is None:
        return trainer, divider, None, None
    frame = problem.read_validation(variables)
    for encoder in encoders:
        encoder.require_widths(frame)
    held = StandIns(encoders).held(frame)
    features = [encoder.encode(held)[0] for encoder in encoders]
    return trainer, divider, replace(encode(frame), features=features), frame
