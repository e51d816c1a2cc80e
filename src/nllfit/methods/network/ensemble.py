"""Training the members of an ensemble, and calibrating them on rows that they did not train on."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nllfit.errors import ConvergenceError, InputError
from nllfit.families.base import Family
from nllfit.families.distribution import Floats
from nllfit.fits.hold_out import OutOfFold
from nllfit.learning.calibration import Calibration
from nllfit.learning.folds import Units
from nllfit.learning.judging import RECALIBRATED, describe, held_out_scores
from nllfit.learning.layers import Weights, initial_weights
from nllfit.learning.loss import TableLoss
from nllfit.learning.pools import Examples, Pools
from nllfit.learning.recalibration import recalibrated
from nllfit.learning.recalibration.fitting import learn_recalibration
from nllfit.learning.rows import Unseen, draw_batches
from nllfit.learning.splitter import Rows
from nllfit.learning.training import Schedule, train
from nllfit.methods.network.predictor import NetworkPredictor

if TYPE_CHECKING:
    from nllfit.methods.network import Network

_DEFAULT_WIDTHS = (64, 64, 64)
_WEIGHT_DECAY = 0.025
_FEW_UNITS, _FEW_ROWS = 600, 5000
"""With fewer units and rows than these, 16 members are worth their cost: every unit is then held out from some pair."""
_MOST_JUDGED = 10_000
"""The rows that a plain network's loss is followed on, or that are taken from the validation data."""
_WORTH_RECALIBRATING = 0.01
"""The nats a row that it must gain, since it makes an ensemble's mean an integral."""
MOST_WEIGHTS = 50_000_000
"""In all the members. Training holds five copies of each, at four bytes."""

Member = list[Weights]


class TrainingPlan(NamedTuple):
    """The options, with those left open set by the number of rows."""

    widths: list[int]
    members: int
    batch: int
    schedule: Schedule

    @staticmethod
    def of(options: Network, rows: int, units: int) -> TrainingPlan:
        hundreds_of_steps = round(np.interp(np.log10(rows), [2.5, 4, 6], [15, 25, 120]))
        default_decay = 0.0 if options.plain else _WEIGHT_DECAY
        return TrainingPlan(
            widths=list(options.widths or _DEFAULT_WIDTHS),
            members=options.members or (16 if units < _FEW_UNITS and rows < _FEW_ROWS else 8),
            batch=64 * 2 ** int(np.searchsorted([2000, 20_000, 200_000], rows)),
            schedule=Schedule(
                steps=options.steps or 100 * hundreds_of_steps,
                learning_rate=options.learning_rate,
                weight_decay=default_decay if options.weight_decay is None else options.weight_decay,
            ),
        )


class TrainedEnsemble(NamedTuple):
    predictor: NetworkPredictor
    scores: dict[str, float]
    """On the rows that it was judged on. A plain network has none."""
    history: list[float]
    notes: list[str]
    units: Units | None = None
    out_of_fold: OutOfFold | None = None
    """Its rows are counted among the examples."""


class _Judging(NamedTuple):
    """Who is judged on what. Each part has its rows, and the one or two members that are scored on them."""

    examples: Examples
    rows: Sequence[Rows]
    members: Sequence[Sequence[int]]
    description: str
    is_new: NDArray[np.bool_] | None = None
    """For each of the examples, whether to calibrate on it. By default, all."""
    keys: Floats | None = None
    """Of each example's unit."""


@dataclass(frozen=True)
class Trainer:
    family: Family
    options: Network
    untrained: NetworkPredictor
    networks: list[int]
    """For each raw value, the network that gives it."""
    pools: Pools
    n_rows: int
    seed: int
    deadline: float

    def on_all_rows(self) -> TrainedEnsemble:
        """A plain network, whose loss is only followed."""
        return self._without_folds(self.pools[0], "")

    def against(self, validation: Examples) -> TrainedEnsemble:
        return self._without_folds(validation, "On {} validation rows")

    def holding_out(self, units: Units) -> TrainedEnsemble:
        """Each pair of members holds out its own fold.

        By time there is one fold, and only the first pair holds it out, so that the newest rows also inform the fit.
        """
        rng, examples = np.random.default_rng(self.seed), self.pools[0]
        plan = TrainingPlan.of(self.options, self.n_rows, units.count(examples.marks))
        folds = units.folds(examples.marks, max(plan.members // 2, 1), rng)
        count = len(folds.held)
        pairs = [range(plan.members)[fold::count][:2] for fold in range(count)]
        unseen: list[Unseen | None] = [partial(folds.among, fold=member % count) for member in range(plan.members)]
        if units.time:
            unseen[2:] = [None] * len(unseen[2:])
        is_new, keys = units.is_new(examples.marks), units.keys(examples.marks)
        judging = _Judging(examples, folds.judged, pairs, "Out of fold, on {} rows", is_new, keys)
        ensemble = self._train(plan, judging, unseen, rng)
        return ensemble._replace(notes=[*ensemble.notes, f"Rows were held out {units.manner}."], units=units)

    def _without_folds(self, judged: Examples, description: str) -> TrainedEnsemble:
        rng, plan = np.random.default_rng(self.seed), TrainingPlan.of(self.options, self.n_rows, self.n_rows)
        rows = rng.permutation(len(judged.observed))[:_MOST_JUDGED]
        judging = _Judging(judged, [rows], [range(plan.members)[:2]], description)
        return self._train(plan, judging, [None] * plan.members, rng)

    def _train(
        self, plan: TrainingPlan, judging: _Judging, unseen: Sequence[Unseen | None], rng: np.random.Generator
    ) -> TrainedEnsemble:
        plain, head, judged = self.options.plain, self.untrained.head, np.concatenate(judging.rows)
        calibration = self._calibration(judging.examples, judged)

        def validate(members: list[Member]) -> float:
            if time.monotonic() > self.deadline:
                raise TimeoutError("The budget ran out.")
            outputs = self._outputs(judging, members)
            return calibration.nll(outputs) if plain else calibration.best(outputs, rounds=3)[1]

        self._require_room(plan)
        streams = rng.spawn(plan.members)
        members = [self._initial_member(stream, plan) for stream in streams]
        batches = [draw_batches(s, self.pools, hidden, plan.batch) for s, hidden in zip(streams, unseen, strict=True)]
        kinds, order = self.pools[0].laid_out[0], tuple(self.untrained.order)
        loss = TableLoss(self.family, kinds, order, self.options.activation, plain)
        trained = train(loss, members, batches, head, plan.schedule, validate, stop_early=not plain)

        predictor = replace(self.untrained, members=trained.members)
        notes = [
            f"{plan.members} member{'s' * (plan.members > 1)} with {self.options.activation} layers of {plan.widths} "
            f"units, kept at step {trained.step:,} of {plan.schedule.steps:,}."
        ]
        if plain:
            return TrainedEnsemble(predictor, {}, trained.history, notes)
        outputs = self._outputs(judging, trained.members)
        if judging.is_new is not None and (is_new := judging.is_new[judged]).any():
            judged, outputs = judged[is_new], outputs[is_new]
            calibration = self._calibration(judging.examples, judged)
        paired = calibration.best(outputs)[0]
        held, seen = calibration.predicted(outputs + paired), calibration.observed
        keys = None if judging.keys is None else judging.keys[judged]
        recalibration = learn_recalibration(held, seen, keys, _WORTH_RECALIBRATING)
        out_of_fold = OutOfFold(judged, recalibrated(held, recalibration), seen, keys)
        scores = held_out_scores(out_of_fold.predicted, seen)
        shift = calibration.for_ensemble(outputs, paired, plan.members)
        predictor = replace(predictor, shift=shift, recalibration=recalibration)
        notes.append(f"{judging.description.format(f'{len(judged):,}')}: {describe(scores)}.")
        notes += [RECALIBRATED] * (recalibration is not None)
        return TrainedEnsemble(predictor, scores, trained.history, notes, out_of_fold=out_of_fold)

    def _calibration(self, examples: Examples, rows: Rows) -> Calibration:
        return Calibration(self.family, self.untrained.head, examples.observed[rows], examples.offsets[rows])

    def _initial_member(self, rng: np.random.Generator, plan: TrainingPlan) -> Member:
        locations = len(self.family.parameters[0].labels)
        return [
            initial_weights(rng, encoder, plan.widths, self.networks.count(network), locations if network == 0 else 0)
            for network, encoder in enumerate(self.untrained.encoders)
        ]

    def _require_room(self, plan: TrainingPlan) -> None:
        inputs = sum(encoder.direct_width for encoder in self.untrained.encoders)
        between_layers = len(self.untrained.encoders) * int(np.dot(plan.widths[:-1], plan.widths[1:]))
        if (count := plan.members * (inputs * plan.widths[0] + between_layers)) > MOST_WEIGHTS:
            raise InputError(
                f"{plan.members} members with these widths and inputs have {count:,} weights. "
                f"The limit is {MOST_WEIGHTS:,}."
            )

    def _outputs(self, judging: _Judging, members: list[Member]) -> Floats:
        """(judged rows, members in a part, k)."""
        parts = [
            self.untrained.outputs([members[place] for place in places], judging.examples.features, rows)
            for rows, places in zip(judging.rows, judging.members, strict=True)
        ]
        if np.isnan(outputs := np.concatenate(parts)).any():
            raise ConvergenceError("The networks' weights overflowed. Lower the learning_rate.")
        return outputs
