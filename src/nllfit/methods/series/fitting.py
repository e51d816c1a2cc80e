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
from nllfit.methods.series.panel import Panel
from nllfit.methods.series.reading import Layout
from nllfit.methods.series.record import SeriesRecord
from nllfit.methods.series.recurrent import accumulate, forward, initial_weights
from nllfit.methods.series.settings import Settings
from nllfit.parallel import one_blas_thread

_FEWEST_VALUES = 8
_MEMBERS = 4
_LEARNING_RATE, _WEIGHT_DECAY = 0.005, 0.05
_CAUTION = 60
"""The weight of the penalty on drift, times the steps of history."""


@dataclass(frozen=True)
class SeriesLoss:
    family: Family

    def __call__(self, weights: Weights, batch: Batch, constants: tuple[Head, Array]) -> Array:
        (head, caution), window, rows = constants, batch.window, batch.y.size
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
        return nll + caution * ((steadiness * drift) ** 2 * batch.counted).mean() / 2


def fit_panel(panel: Panel, layout: Layout, settings: Settings) -> SeriesRecord:
    seen = np.flatnonzero(~np.isnan(panel.y))
    if len(seen) < _FEWEST_VALUES or np.bincount(panel.owners[seen]).max() < 3:
        raise InputError(
            f"A forecaster needs {_FEWEST_VALUES} values or more to learn from, with 3 of them in one series. "
            f"There are {len(seen):,} values of {settings.target!r}, in {len(panel):,} series."
        )
    with np.errstate(all="ignore"), one_blas_thread():
        rng, cells = np.random.default_rng(settings.seed), Cells.of(panel, settings)
        head, latest = _head(cells, rng.choice(seen, 4000)), cells.latest(rng, settings.horizon)
        scaling, count = cells.scaling(latest.judged), len(latest.judged)
        observed = Observed(scaling.scaled(panel.y[latest.judged]), np.ones(count))
        calibration = Calibration(settings.family, head, observed, scaling.offsets())

        def held_out(members: list[Weights]) -> Array:
            outputs = forward(members[0], latest.window).values[latest.is_judged][:, None]
            if np.isnan(outputs).any():
                raise ConvergenceError("The network's weights overflowed. Check the data for absurd values.")
            return outputs

        bias, streams = replace(calibration).best(np.zeros((count, 1, len(head.unit))))[0], rng.spawn(_MEMBERS)
        linear = cells.memory.changes, cells.given.changes.shape[1]
        members = [initial_weights(s, latest.window, linear, cells.covariates.embedding_rows, bias) for s in streams]
        # Only the first member is kept from the latest window, so the newest data both judges the fit and informs it.
        unseen, size = [latest.cells, *[latest.cells[:0]] * (_MEMBERS - 1)], 32 if len(seen) > 3000 else 8
        steps = settings.steps or round(np.interp(np.log10(len(seen)), [2, 5, 6.5], [3, 8, 20])) * 100
        trained = train(
            SeriesLoss(settings.family),
            members,
            [cells.batches(stream, hidden, size) for stream, hidden in zip(streams, unseen, strict=True)],
            (head, np.float32(_CAUTION / cells.covariates.span)),
            Schedule(steps, _LEARNING_RATE, _WEIGHT_DECAY),
            lambda members: calibration.best(held_out(members), rounds=1)[1],
        )
        shift = calibration.best(held_out(trained.members))[0]
    parts = settings, layout, cells.memory, cells.covariates, cells.standardiser, head, trained.members, shift
    return SeriesRecord(*parts, len(panel), len(seen), trained.step, trained.history)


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
