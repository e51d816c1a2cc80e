"""The steps of a forecaster's fit, from a panel to its record. JAX is used here."""

from dataclasses import dataclass, replace

import numpy as np

from nllfit.errors import ConvergenceError, InputError
from nllfit.families.base import Family
from nllfit.families.maths import Array
from nllfit.families.observed import Observed
from nllfit.methods.network.calibration import Calibration
from nllfit.methods.network.head import Head, learn_head
from nllfit.methods.network.layers import Weights
from nllfit.methods.network.loss import Targets, likelihood_loss
from nllfit.methods.network.training import Schedule, train
from nllfit.methods.series.cells import Batch, Cells
from nllfit.methods.series.covariates import Covariates
from nllfit.methods.series.memory import Memory
from nllfit.methods.series.panel import Panel
from nllfit.methods.series.reading import Layout
from nllfit.methods.series.record import SeriesRecord
from nllfit.methods.series.recurrent import accumulate, forward, initial_weights
from nllfit.methods.series.settings import Settings
from nllfit.parallel import map_threads, one_blas_thread

_FEWEST_VALUES = 8
_MEMBERS, _JUDGED = 4, 1
_CAUTION, _DRIFT_RATE, _SIGNED_STEADINESS = 20, 0.12, 5
_LEARNING_RATE, _WEIGHT_DECAY = 0.01, 0.05
_POWER = 0.5


@dataclass(frozen=True)
class SeriesLoss:
    family: Family

    def __call__(self, weights: Weights, batch: Batch, constants: tuple[Head, Array]) -> Array:
        (head, caution), window, rows = constants, batch.window, batch.y.size
        outputs, gains = forward(weights, window), window.gains.reshape(rows, -1)
        targets = Targets([(batch.weights.ravel(), (batch.y.ravel(),))], {}, batch.offsets.reshape(rows, -1))
        # The likelihood takes the outputs before their gains, so that its slopes are of order 1 in every series.
        head = replace(head, unit=head.unit * gains, walls=head.walls[:, None] / gains)
        values = outputs.values.reshape(rows, -1) / gains
        nll = likelihood_loss(self.family, ("exact",), head, values, targets, plain=True)

        # A lasting bias costs little at one step, but paths feed on it and drift. In a short history of steady series
        # it is mostly the memory of a few shocks that they all shared, so there it is penalised.
        drift = accumulate(0.0, (1 - _DRIFT_RATE) * window.continues, _DRIFT_RATE * outputs.bend[..., 0])
        steadiness = _SIGNED_STEADINESS if self.family.support.lower < 0 else 1 / window.gains[..., 0] - 1
        return nll + (caution * (steadiness * drift) ** 2 * batch.weights).mean() / 2


def fit_panel(panel: Panel, layout: Layout, settings: Settings) -> SeriesRecord:
    seen, family = np.flatnonzero(~np.isnan(panel.y)), settings.family
    if len(seen) < _FEWEST_VALUES or (panel.lengths - panel.silences).max() < 3:
        raise InputError(
            f"A forecaster needs {_FEWEST_VALUES} values or more to learn from, and a series of 3 steps. "
            f"There are {len(seen):,} values, in {len(panel):,} series."
        )
    with np.errstate(all="ignore"), one_blas_thread():
        rng = np.random.default_rng(settings.seed)
        seasons = [settings.season] if settings.season else panel.calendar.seasons
        memory = Memory.learn(panel.y, [s for s in seasons if 1 < s < panel.lengths.max()], family.support)
        covariates = Covariates.learn(panel, None if settings.season in panel.calendar.seasons else settings.season)
        cells = Cells.of(panel, family, memory, covariates)
        weights = _weights(cells, seen)

        windows, is_held, latest = cells.latest(rng, settings.horizon)
        inputs, scaling = cells.window(windows), cells.scaling(every := windows[is_held])
        observed = Observed(scaling.scaled(panel.y[every]), weights[every])
        head = _head(cells, rng.choice(seen, 4000))
        calibration = Calibration(family, head, observed, scaling.offsets())

        def out_of_fold(members: list[Weights]) -> Array:
            outputs = np.stack(
                map_threads(lambda member: forward(member, inputs).values[is_held], members[:_JUDGED]), 1
            )
            if np.isnan(outputs).any():
                raise ConvergenceError("The network's weights overflowed. Check the data for absurd values.")
            return outputs

        steps = settings.steps or round(np.interp(np.log10(len(seen)), [2, 5, 6.5], [3, 10, 20])) * 100
        bias = calibration.best(np.zeros((len(every), 1, len(head.unit))))[0]
        calibration.latest, members, batches = None, [], []
        for member, stream in enumerate(rng.spawn(_MEMBERS)):
            members.append(
                initial_weights(stream, inputs, (memory.changes, cells.given.passing), covariates.embedding_rows, bias)
            )
            unseen = latest if member < _JUDGED else latest[:0]
            batches.append(cells.batches(stream, weights, unseen, 32 if len(seen) > 3000 else 8))
        trained = train(
            SeriesLoss(family),
            members,
            batches,
            (head, np.float32(_CAUTION / covariates.span)),
            Schedule(steps, _LEARNING_RATE, _WEIGHT_DECAY),
            lambda members: calibration.best(out_of_fold(members), rounds=1)[1],
        )
        shift = calibration.best(out_of_fold(trained.members))[0]
    parts = settings, layout, memory, covariates, cells.standardiser, head, trained.members, shift
    return SeriesRecord(*parts, len(panel), len(seen), trained.step, trained.history)


def _weights(cells: Cells, seen: Array) -> Array:
    """Large series count for more, as their errors do. The weight is known before the value, so it brings no bias."""
    size = (cells.level if cells.family.support.lower == 0 else cells.unit) ** _POWER
    size = size.clip(*np.quantile(size[seen], [0.01, 0.99]))
    return size / size[seen].mean()


def _head(cells: Cells, sample: Array) -> Head:
    """Outputs of 0 put the location at the series' level."""
    scaling = cells.scaling(sample)
    y = scaling.scaled(cells.panel.y[sample])
    if not scaling.is_offset:  # The first values of a series can be far from the level that stands in for its own.
        y = y.clip(*np.quantile(y, [0.02, 0.98]))
    head = learn_head(cells.family, Observed(y, np.ones(len(y))), scaling.offsets(), ())
    if scaling.is_signed:
        return head
    at = scaling.is_location
    start = head.start - at * head.start[at].mean() if scaling.is_offset else head.start
    return replace(head, start=start, unit=np.where(at, 1, head.unit), walls=head.walls.clip(-12, 12))
