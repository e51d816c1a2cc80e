"""The steps of a network's fit, from a problem to its record."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from nllfit.errors import ConvergenceError, InputError
from nllfit.families.base import Family
from nllfit.families.distribution import CHUNK, chunks
from nllfit.families.maths import Array
from nllfit.fits.problem import Problem
from nllfit.fits.record import Fit
from nllfit.formula.design import atom_variables
from nllfit.formula.frame import Frame, Variable
from nllfit.formula.parser import Side
from nllfit.learning.calibration import Calibration
from nllfit.learning.head import learn_head, row_logliks
from nllfit.learning.inputs import learn_encoder
from nllfit.learning.layers import Weights, initial_weights
from nllfit.learning.loss import TableLoss
from nllfit.learning.pools import Examples, Pools
from nllfit.learning.rows import draw_batches, draw_folds
from nllfit.learning.training import Schedule, train
from nllfit.methods.network.predictor import NetworkPredictor, sum_offsets
from nllfit.plumbing.parallel import one_blas_thread

if TYPE_CHECKING:
    from nllfit.methods.network import Network

_FEWEST_ROWS = 8


class Plan(NamedTuple):
    """The options, with those left open set by the number of rows."""

    widths: list[int]
    members: int
    batch: int
    schedule: Schedule

    @staticmethod
    def of(options: Network, rows: int) -> Plan:
        steps = options.steps or round(np.interp(np.log10(rows), [2.5, 4, 6], [15, 25, 120])) * 100
        decay = (0.0 if options.plain else 0.025) if options.weight_decay is None else options.weight_decay
        return Plan(
            list(options.widths or [64, 64, 64]),
            options.members or (16 if rows < 600 else 8),  # With 16, every row is held out from some pair.
            64 << int(np.searchsorted([2000, 20_000, 200_000], rows)),
            Schedule(steps, options.learning_rate, decay),
        )


def fit_network(problem: Problem, options: Network) -> Fit:
    with np.errstate(all="ignore"), one_blas_thread():
        pools, predictor, networks = _read(problem, options)
        family, rows, plain = problem.family, pools[0], options.plain
        plan, rng, count = Plan.of(options, problem.n_rows), np.random.default_rng(problem.seed), len(rows.observed)
        folds = [rng.permutation(count)[:10_000]] if plain else draw_folds(rng, count, plan.members)
        held = np.concatenate(folds)
        calibration = Calibration(family, predictor.head, rows.observed[held], rows.offsets[held])

        def out_of_fold(members: list[list[Weights]]) -> Array:
            pairs = [members[j :: len(folds)][:2] for j in range(len(folds))]
            outputs = np.concatenate(list(map(predictor.outputs, pairs, [rows.features] * len(folds), folds)))
            if np.isnan(outputs).any():
                raise ConvergenceError("The networks' weights overflowed. Lower the learning_rate.")
            return outputs

        def validate(members: list[list[Weights]]) -> float:
            outputs = out_of_fold(members)
            return calibration.nll(outputs) if plain else calibration.best(outputs, rounds=3)[1]

        locations, members, batches = len(family.parameters[0].labels), [], []
        for member, stream in enumerate(rng.spawn(plan.members)):
            members.append(
                [
                    initial_weights(stream, encoder, plan.widths, networks.count(j), locations * (j == 0))
                    for j, encoder in enumerate(predictor.encoders)
                ]
            )
            unseen = held[:0] if plain else folds[member % len(folds)]
            batches.append(draw_batches(stream, pools, unseen, plan.batch))
        loss = TableLoss(family, rows.laid_out[0], tuple(predictor.order), options.activation, plain)
        trained = train(loss, members, batches, predictor.head, plan.schedule, validate, stop_early=not plain)
        predictor = replace(predictor, members=trained.members)

        scores: dict[str, float] = {}
        if not plain:
            outputs = out_of_fold(trained.members)
            paired = calibration.best(outputs)[0]
            scores = calibration.scores(outputs + paired)
            predictor = replace(predictor, shift=calibration.for_ensemble(outputs, paired, plan.members))
        loglik, outside = pools.total(partial(_judge, family, predictor))
        if outside:
            predictor = _reaching(family, predictor, Examples.joined(outside))
            loglik, _ = pools.total(partial(_judge, family, predictor))
        if plain:
            edf = sum(weights.size for weights in jax.tree.leaves(trained.members))
        else:  # How much worse held-out rows are predicted than fitted, which is what AIC's penalty stands for.
            edf = max(loglik + scores["nll"] * problem.total_weight, 0)
        return Fit(
            predictor,
            "stopped",
            loglik=float(loglik),
            edf=float(edf),
            values={f"held_out_{name}": np.array(score) for name, score in scores.items()},
            history=trained.history,
            notes=_notes(plan, trained.step, options.activation, len(held), scores),
        )


def _logliks(family: Family, predictor: NetworkPredictor, examples: Examples) -> Array:
    def of_rows(rows: Array) -> Array:
        outputs = predictor.outputs(predictor.members, examples.features, rows) + predictor.shift
        raw, seen = predictor.head.raw(outputs, examples.offsets[rows, None]), examples.observed[rows]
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
    for size, step, sign in product(0.05 * 1.3 ** np.arange(20), steps, (1, -1)):
        shifted = replace(predictor, shift=predictor.shift + size * sign * step)
        if np.isfinite(_logliks(family, shifted, outside)).all():
            return shifted
    return predictor


def _read(problem: Problem, options: Network) -> tuple[Pools, NetworkPredictor, list[int]]:
    """The rows, a predictor that still lacks its members, and for each raw value the network that gives it."""
    first = problem.sides[problem.family.parameters[0].name]
    sides = [problem.sides.get(p.name, replace(first, offsets=())) for p in problem.family.parameters]
    inputs = [_inputs(side, problem) for side in sides]
    frames = problem.read([*(v for group in inputs for v in group), *(Variable(o) for s in sides for o in s.offsets)])
    if problem.n_rows < _FEWEST_ROWS and not options.plain:
        raise InputError(f"A network needs {_FEWEST_ROWS} rows or more, to hold some out. There are {problem.n_rows}.")
    family, groups = problem.family, list(dict.fromkeys(inputs))
    owners = family.owners
    networks = [groups.index(inputs[owner]) for owner in owners]
    order = np.argsort(np.argsort(networks, kind="stable")).tolist()

    offset_terms = [list(map(Variable, sides[owner].offsets)) for owner in owners]
    encoders, observe = [learn_encoder(group, frames, options.plain) for group in groups], problem.outcome.observe

    def encode(frame: Frame) -> Examples:
        features = [encoder.encode(frame)[0] for encoder in encoders]
        return Examples(features, observe(frame), np.ascontiguousarray(sum_offsets(offset_terms, frame)))

    pools = Pools(frames, encode)
    fixed = [p.name for p, side in zip(family.parameters, sides, strict=True) if not (side.intercept or side.terms)]
    head = learn_head(family, pools[0].observed, pools[0].offsets, fixed)
    predictor = NetworkPredictor(encoders, [], options.activation, order, offset_terms, head, np.zeros(len(order)))
    return pools, predictor, networks


def _inputs(side: Side, problem: Problem) -> tuple[Variable, ...]:
    """What a side reads. A network finds curves and interactions for itself, so s(a) and a:b only name inputs."""
    variables = (variable for atom in side.atoms for variable in atom_variables(atom, problem.header))
    return tuple(sorted({replace(v, optional=True) for v in variables}, key=lambda v: (v.code, v.kind)))


def _notes(plan: Plan, step: int, activation: str, held: int, scores: dict[str, float]) -> list[str]:
    notes = [
        f"{plan.members} member{'s' * (plan.members > 1)} with {activation} layers of {plan.widths} units, "
        f"kept at step {step:,} of {plan.schedule.steps:,}."
    ]
    if scores:
        forms = {"nll": "NLL {:.4f} a row", "rmse": "RMSE {:.4g}", "coverage": "{:.1%} inside the 90% interval"}
        notes.append(f"Out of fold, on {held:,} rows: {', '.join(forms[n].format(v) for n, v in scores.items())}.")
    return notes
