"""Training the recurrent networks, and choosing their family. JAX is used here."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import numpy as np

from nllfit.errors import ConvergenceError
from nllfit.families import get_family
from nllfit.families.base import Family
from nllfit.families.observed import Observed
from nllfit.learning.calibration import Calibration
from nllfit.learning.head import Head, learn_head
from nllfit.learning.layers import Weights
from nllfit.learning.loss import Targets, likelihood_loss
from nllfit.learning.training import Schedule, Trained, train
from nllfit.plumbing.arrays import Floats
from nllfit.series.arrays import Integers, Values
from nllfit.series.cells import Batch, TrainingCells
from nllfit.series.holdouts import MEMBERS
from nllfit.series.recurrent import WARM_UP, accumulate, forward, initial_weights

_LEARNING_RATE, _WEIGHT_DECAY = 0.005, 0.05
_STEPS_BY_SIZE = [2, 5, 6.5], [3, 8, 20]
"""Hundreds of steps of training, against the base-10 log of the number of values."""
_DRIFT_PENALTY = 60
"""Its weight, times the steps of history."""
_DRIFT_RATE = 0.12
"""Of the running average in which a lasting bias shows. It is about that of a series' level."""
_SIGNED_STEADINESS = 5
"""A signed series has no ratio of level to noise, so it counts as one whose noise is a sixth of its level."""
_LONG_HISTORY = 400
"""In steps. Beyond it no few shocks can rule the fit, and drift is not penalised."""
_CLEAR_GAIN = 0.05
"""In nats a value."""
_MOST_VALIDATED = 8000
_HEAD_SAMPLE = 4000
_WIDEST_LOG = 12
"""How far the network may move a positive location from the series' level."""


@dataclass(frozen=True)
class SeriesLoss:
    family: Family

    def __call__(self, weights: Weights, batch: Batch, head: Head) -> jax.Array:
        window, rows = batch.window, batch.y.size
        outputs, gains = forward(weights, window), window.gains.reshape(rows, -1)
        targets = Targets([(batch.counted.ravel(), (batch.y.ravel(),))], {}, batch.offsets.reshape(rows, -1))
        # The likelihood takes the outputs before their gains, so that its slopes are of order 1 in every series.
        head = replace(head, unit=head.unit * gains, bounds=head.bounds[:, None] / gains)
        values = outputs.values.reshape(rows, -1) / gains
        nll = likelihood_loss(self.family, ("exact",), head, values, targets, plain=True)

        # A lasting bias costs little at one step, but paths feed on it and drift. In a short history of steady series
        # it is mostly the memory of a few shocks that they all shared, so there it is penalised.
        drift = accumulate(0.0, (1 - _DRIFT_RATE) * window.continues, _DRIFT_RATE * outputs.bend[..., 0])
        steadiness = _SIGNED_STEADINESS if self.family.support.lower < 0 else 1 / window.gains[..., 0] - 1
        return nll + batch.drift_penalty * ((steadiness * drift) ** 2 * batch.counted).mean() / 2


class _Validation:
    """The errors, one step ahead, of some members on a sample of what each held out."""

    def __init__(self, cells: TrainingCells, head: Head, members: int, rng: np.random.Generator) -> None:
        holdouts, self.windows, judged = cells.holdouts, [], []
        origins = holdouts.origins[holdouts.members[holdouts.origins] < members]
        origins = rng.permutation(origins)[: max(_MOST_VALIDATED // holdouts.window, members)]
        for member in range(members):
            window = cells.warmed_up(origins[holdouts.members[origins] == member], holdouts.window)
            is_judged = cells.is_target[window] & (np.arange(len(window)) >= WARM_UP)[:, None]
            if is_judged.any():
                self.windows.append((member, cells.window(window), is_judged))
                judged.append(window[is_judged])
        self.size, self.calibration = sum(map(len, judged)), _calibration(cells, head, np.concatenate(judged))

    def outputs(self, members: list[Weights]) -> Floats:
        outputs = [forward(members[member], window).values[is_judged] for member, window, is_judged in self.windows]
        if any(np.isnan(part).any() for part in outputs):
            raise ConvergenceError("The network's weights overflowed. Check the data for absurd values.")
        return np.concatenate(outputs)[:, None]

    def loss(self, members: list[Weights]) -> float:
        return self.calibration.best(self.outputs(members), rounds=1)[1]


class NetworkTrainer:
    def __init__(self, cells: TrainingCells, steps: int | None, rng: np.random.Generator) -> None:
        steps = steps or 100 * round(np.interp(np.log10(np.count_nonzero(~np.isnan(cells.panel.y))), *_STEPS_BY_SIZE))
        self.cells, self.rng, self.schedule = cells, rng, Schedule(steps, _LEARNING_RATE, _WEIGHT_DECAY)
        self.head, bias = _head(cells, rng.choice(np.flatnonzero(cells.is_target), _HEAD_SAMPLE))
        self.validation = _Validation(cells, self.head, MEMBERS, rng)
        unaided = np.zeros((self.validation.size, 1, len(bias)))
        self.bias = bias + replace(self.validation.calibration).best(unaided)[0]

    def fit(self) -> tuple[Trained, Floats]:
        """The members, and the shift of their outputs that calibrates one step."""
        penalty = self._drift_penalty()
        trained = self._train([(member, penalty) for member in range(MEMBERS)], self.validation.loss)
        return trained, self.validation.calibration.best(self.validation.outputs(trained.members))[0]

    def _drift_penalty(self) -> float:
        """It is 0 where a trial without it does clearly better on the latest window, as it does if trends are real."""
        if (span := self.cells.panel.span) > _LONG_HISTORY:
            return 0.0
        penalties, losses = [_DRIFT_PENALTY / span, 0.0], []
        latest = _Validation(self.cells, self.head, 1, self.rng)
        calibrations = [replace(latest.calibration) for _ in penalties]

        def validate(trials: list[Weights]) -> float:
            pairs = zip(calibrations, trials, strict=True)
            losses.append([calibration.best(latest.outputs([trial]), rounds=1)[1] for calibration, trial in pairs])
            return min(losses[-1])

        self._train([(0, penalty) for penalty in penalties], validate)
        with_it, without = np.min(losses, axis=0)
        return penalties[int(without < with_it - _CLEAR_GAIN)]

    def _train(self, plans: list[tuple[int, float]], validate: Callable[[list[Weights]], float]) -> Trained:
        """A network for each plan: the member whose holdout it leaves alone, and its penalty on drift."""
        cells, networks, batches = self.cells, [], []
        example, linear = cells.window(np.zeros((1, 1), int)), (cells.memory.linear_width, cells.given.linear_width)
        for (member, penalty), rng in zip(plans, self.rng.spawn(len(plans)), strict=True):
            networks.append(initial_weights(rng, example, linear, cells.given.covariates.embedding_rows, self.bias))
            batches.append(cells.batches(rng, member, penalty))
        return train(SeriesLoss(cells.family), networks, batches, self.head, self.schedule, validate)


def candidate_families(y: Values, allows_zero: bool) -> list[Family]:
    """Those with the narrowest support that holds these values. They all have the same."""
    least = np.fmin.reduce(y)
    if least < 0:
        spellings = ["student_t", "normal"]
    elif not (y > np.floor(y)).any():
        spellings = ["negative_binomial"]
    elif allows_zero or least == 0:
        spellings = ["tweedie", "hurdle(gamma)"]
    else:
        spellings = ["gamma", "lognormal"]
    return list(map(get_family, spellings))


def likeliest_family(cells: TrainingCells, families: list[Family], rng: np.random.Generator) -> Family:
    """The one that gives the values in the backtests' windows the highest likelihood, about the running averages."""
    held = cells.holdouts.cells_after(cells.holdouts.origins).ravel()
    sample = rng.choice(held[cells.is_target[held]], _HEAD_SAMPLE)

    def loss(family: Family) -> float:
        trial = replace(cells, family=family)
        head, bias = _head(trial, sample)
        return _calibration(trial, head, sample).best(np.tile(bias, (len(sample), 1, 1)))[1]

    return min(families, key=loss) if len(families) > 1 else families[0]


def _calibration(cells: TrainingCells, head: Head, judged: Integers) -> Calibration:
    scaling = cells.scaling(judged)
    observed = Observed(scaling.scaled(cells.panel.y[judged]), np.ones(len(judged)))
    return Calibration(cells.family, head, observed, scaling.offsets())


def _head(cells: TrainingCells, sample: Integers) -> tuple[Head, Floats]:
    """A head for which outputs of 0 put the location at the series' level, and the outputs to start from."""
    scaling = cells.scaling(sample)
    y = scaling.scaled(cells.panel.y[sample])
    if not scaling.is_offset:  # Early in a series, a level or a unit can be far out.
        y = y.clip(*np.quantile(y, [0.01, 0.99]))
    head = learn_head(cells.family, Observed(y, np.ones(len(y))), scaling.offsets(), ())
    at = scaling.is_location
    if not scaling.is_signed:
        head = replace(head, unit=np.where(at, 1, head.unit), bounds=head.bounds.clip(-_WIDEST_LOG, _WIDEST_LOG))
    if not scaling.is_offset:
        return head, np.zeros(len(at))
    # A mixture's components start apart, by as much as suits each series.
    return replace(head, start=head.start * ~at), at * (head.start - head.start[at].mean()).clip(-0.5, 0.5)
