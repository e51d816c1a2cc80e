"""The steps of a forecaster's fit, from a panel to its record. JAX is used here."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nllfit.errors import ConvergenceError, InputError
from nllfit.families.base import Family
from nllfit.families.maths import Array
from nllfit.families.observed import Observed
from nllfit.learning.calibration import Calibration
from nllfit.learning.head import Head, learn_head
from nllfit.learning.layers import Weights
from nllfit.learning.loss import Targets, likelihood_loss
from nllfit.learning.training import Schedule, Trained, train
from nllfit.plumbing.parallel import one_blas_thread
from nllfit.series.cells import Batch, Cells
from nllfit.series.openings import Openings
from nllfit.series.panel import Panel
from nllfit.series.reading import Layout
from nllfit.series.record import SeriesRecord
from nllfit.series.recurrent import accumulate, forward, initial_weights
from nllfit.series.settings import Settings

_FEWEST_VALUES = 8
_MEMBERS = 4
_LEARNING_RATE, _WEIGHT_DECAY = 0.005, 0.05
_CAUTION = 60
"""The weight of the penalty on drift, times the steps of history."""
_LONG_HISTORY = 400
"""In steps. Beyond it no few shocks can rule the fit, and drift is not penalised."""
_CLEAR_GAIN = 0.05
"""In nats a value."""


@dataclass(frozen=True)
class SeriesLoss:
    family: Family

    def __call__(self, weights: Weights, batch: Batch, head: Head) -> Array:
        window, rows = batch.window, batch.y.size
        outputs, gains = forward(weights, window), window.gains.reshape(rows, -1)
        targets = Targets([(batch.counted.ravel(), (batch.y.ravel(),))], {}, batch.offsets.reshape(rows, -1))
        # The likelihood takes the outputs before their gains, so that its slopes are of order 1 in every series.
        head = replace(head, unit=head.unit * gains, walls=head.walls[:, None] / gains)
        values = outputs.values.reshape(rows, -1) / gains
        nll = likelihood_loss(self.family, ("exact",), head, values, targets, plain=True)

        # A lasting bias costs little at one step, but paths feed on it and drift. In a short history of steady series
        # it is mostly the memory of a few shocks that they all shared, so there it is penalised.
        drift = accumulate(0.0, 0.88 * window.continues, 0.12 * outputs.bend[..., 0])
        steadiness = 5 if self.family.support.lower < 0 else 1 / window.gains[..., 0] - 1
        return nll + batch.caution * ((steadiness * drift) ** 2 * batch.counted).mean() / 2


def fit_panel(panel: Panel, layout: Layout, settings: Settings) -> SeriesRecord:
    seen = np.flatnonzero(~np.isnan(panel.y))
    if len(seen) < _FEWEST_VALUES or np.bincount(panel.owners[seen]).max() < 3:
        raise InputError(
            f"A forecaster needs {_FEWEST_VALUES} values or more to learn from, with 3 of them in one series. "
            f"There are {len(seen):,} values of {settings.target!r}, in {len(panel):,} series."
        )
    steps = settings.steps or round(np.interp(np.log10(len(seen)), [2, 5, 6.5], [3, 8, 20])) * 100
    with np.errstate(all="ignore"), one_blas_thread():
        cells = Cells.of(panel, settings)
        trainer = _Trainer(cells, settings, Schedule(steps, _LEARNING_RATE, _WEIGHT_DECAY))
        trained = trainer.ensemble(trainer.caution())
        shift = trainer.calibration.best(trainer.held_out(trained.members[0]))[0]
        openings = Openings.learn(panel, cells.given.static, cells.covariates.embedding_rows, settings.family.support)
    parts = settings, layout, cells.memory, cells.covariates, cells.standardiser, openings, trainer.head
    return SeriesRecord(*parts, trained.members, shift, len(panel), len(seen), trained.step, trained.history)


class _Trainer:
    """Trains networks, and judges them on the latest window."""

    def __init__(self, cells: Cells, settings: Settings, schedule: Schedule) -> None:
        self.cells, self.schedule, self.rng = cells, schedule, np.random.default_rng(settings.seed)
        self.head, bias = _head(cells, self.rng.choice(np.flatnonzero(cells.is_target), 4000))
        self.latest = cells.latest(self.rng, settings.horizon)
        scaling, y = cells.scaling(self.latest.judged), cells.panel.y[self.latest.judged]
        observed = Observed(scaling.scaled(y), np.ones(len(y)))
        self.calibration = Calibration(cells.family, self.head, observed, scaling.offsets())
        self.bias = bias + replace(self.calibration).best(np.zeros((len(y), 1, len(bias))))[0]

    def caution(self) -> float:
        """The penalty on drift, or 0 where a trial without it does clearly better, as it does if trends are real."""
        if (span := self.cells.covariates.span) > _LONG_HISTORY:
            return 0.0
        cautions, losses = [_CAUTION / span, 0.0], []
        calibrations = [replace(self.calibration) for _ in cautions]

        def validate(members: list[Weights]) -> float:
            losses.append(list(map(self._loss, members, calibrations)))
            return min(losses[-1])

        self._train(cautions, len(cautions), validate)
        with_it, without = np.min(losses, axis=0)
        return cautions[int(without < with_it - _CLEAR_GAIN)]

    def ensemble(self, caution: float) -> Trained:
        """Only the first member is kept from the latest window, so the newest data both judges and informs the fit."""
        return self._train([caution] * _MEMBERS, 1, lambda members: self._loss(members[0], self.calibration))

    def held_out(self, member: Weights) -> Array:
        outputs = forward(member, self.latest.window).values[self.latest.is_judged][:, None]
        if np.isnan(outputs).any():
            raise ConvergenceError("The network's weights overflowed. Check the data for absurd values.")
        return outputs

    def _loss(self, member: Weights, calibration: Calibration) -> float:
        return calibration.best(self.held_out(member), rounds=1)[1]

    def _train(self, cautions: list[float], judged: int, validate: Callable[[list[Weights]], float]) -> Trained:
        """A member for each caution. The first few are `judged`, so they never predict the latest window."""
        cells, members, batches = self.cells, [], []
        shapes = self.latest.window, (cells.memory.changes, cells.given.changes.shape[1])
        for place, (caution, rng) in enumerate(zip(cautions, self.rng.spawn(len(cautions)), strict=True)):
            members.append(initial_weights(rng, *shapes, cells.covariates.embedding_rows, self.bias))
            batches.append(cells.batches(rng, self.latest.cells[: None if place < judged else 0], caution))
        return train(SeriesLoss(cells.family), members, batches, self.head, self.schedule, validate)


def _head(cells: Cells, sample: Array) -> tuple[Head, Array]:
    """A head for which outputs of 0 put the location at the series' level, and the outputs to start from."""
    scaling = cells.scaling(sample)
    y = scaling.scaled(cells.panel.y[sample])
    if not scaling.is_offset:  # Early in a series, a level or a unit can be far out.
        y = y.clip(*np.quantile(y, [0.01, 0.99]))
    head, at = learn_head(cells.family, Observed(y, np.ones(len(y))), scaling.offsets(), ()), scaling.is_location
    if not scaling.is_signed:
        head = replace(head, unit=np.where(at, 1, head.unit), walls=head.walls.clip(-12, 12))
    if not scaling.is_offset:
        return head, np.zeros(len(at))
    # A mixture's components start apart, by as much as suits each series.
    return replace(head, start=head.start * ~at), at * (head.start - head.start[at].mean()).clip(-0.5, 0.5)
