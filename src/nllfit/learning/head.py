"""From a network's outputs, which start at 0 and are of order 1, to the raw values of any family."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nllfit.errors import ConvergenceError, InputError
from nllfit.families.base import Family, Params
from nllfit.families.distribution import Floats
from nllfit.families.maths import LOG_SQRT_2PI
from nllfit.families.numerics import natural, take
from nllfit.families.observed import Observed, log_probability
from nllfit.families.wrappers.blend import Blend
from nllfit.plumbing.schema import stored

_SAMPLE_ROWS = 2000
_COARSE_STEP = 1 / 8
"""As a share of the standard deviation of y."""
_NUDGE = 0.01
"""The step of a finite difference, in units of an output."""
_NATS_A_UNIT = 0.8
"""How much a row's log-likelihood changes, on average, for each unit of output. A normal's mean has this: E|z|."""
_LOG_LOCATION_BOUND, _LOCATION_BOUND, _OTHER_BOUND = 30.0, 1e6, 12.0
"""The most that an output may be: of a location on a log or logit scale, of one in the units of y, and of any other."""
_HEAVIEST_VARIANCE = 20.0
"""In units of the squared spread. A shape that gives more is on its way to an infinite variance."""
_BISECTIONS = 50


@stored("learning.head", "start unit widening", bounds="walls")
@dataclass(frozen=True)
class Head:
    """raw = start + unit × output + offset, with the output held between two bounds. Each has one entry a raw value."""

    start: Floats
    """Of the distribution that ignores the inputs."""
    unit: Floats
    """0 for a parameter that offsets alone give."""
    bounds: Floats
    """The lower and upper bounds of the outputs, (2, k)."""
    widening: Floats
    """How the log of the distribution's spread follows each output, other than the location's."""

    def raw(self, outputs: Floats, offsets: Floats) -> Floats:
        return self.start + self.unit * outputs.clip(*self.bounds) + offsets

    def bulk(self, family: Family, outputs: Floats, offsets: Floats, given: Params) -> tuple[Floats, Floats]:
        """Roughly the centre and the spread of each row's distribution."""
        return family.bulk(**natural(family.linked(self.raw(outputs, offsets))), **given)


def row_logliks(family: Family, raw: Floats, observed: Observed) -> Floats:
    """Each row's log-likelihood, less its constants, under members with raw values (rows, members, k), mixed."""
    blend, total = Blend(family), np.zeros(len(observed))
    params = family.linked(raw) | observed.given | {blend.share_name: np.full(raw.shape[:2], 1 / raw.shape[1])}
    for kind, rows, bounds, sign in observed.events():
        total[rows] += sign * log_probability(blend, kind, bounds, take(params, rows))
    return total


def learn_head(family: Family, observed: Observed, offsets: Floats, fixed: Collection[str]) -> Head:
    """`offsets` has shape (rows, k). The parameters named in `fixed` are their offsets and nothing else."""
    free = np.array([p.name not in fixed for p in family.parameters for _ in p.labels])
    start = free * (observed.starting_raw(family) - observed.weights @ offsets / observed.weights.sum())
    some = np.random.default_rng(0).permutation(len(observed))[:_SAMPLE_ROWS]
    unit = free * _units(family, observed[some], start + offsets[some])
    probe = _Probe(
        family, start + offsets.mean(axis=0), unit, {n: v.max(keepdims=True) for n, v in observed.given.items()}
    )
    return Head(start, unit, probe.bounds(recording_step(family, observed)), probe.widening())


def _units(family: Family, observed: Observed, raw: Floats) -> Floats:
    """What a large change in each raw value is: 1 on a log or logit scale, and otherwise about the spread of y."""
    logliks, units = row_logliks(family, raw[:, None], observed), np.ones(raw.shape[1])
    if not np.isfinite(logliks).all():
        raise ConvergenceError(
            "The likelihood is 0 at the starting values. Check that offsets are on the link scale, as in "
            "offset(log(exposure)), or use the default links."
        )
    in_units_of_y = [j for j, owner in enumerate(family.owners) if not family.parameters[owner].link.unitless]
    for j in in_units_of_y:
        for _ in range(60):
            moved = row_logliks(family, (raw + _NUDGE * units[j] * np.eye(len(units))[j])[:, None], observed)
            ratio = np.nan_to_num(_NUDGE * _NATS_A_UNIT / np.abs(moved - logliks).mean(), nan=0).clip(1e-3, 1e3)
            if 0.9 < ratio < 1.1:
                break
            units[j] *= ratio
        else:  # The likelihood is flat here, as it is in the location of a constant response.
            units[j] = 1.0
    return units


def recording_step(family: Family, observed: Observed) -> float:
    """The step in which a continuous response is recorded, if a fit could gain by putting spikes on its tied values.

    A mixture always could. A single peak can only where the step is a good part of the whole spread of y.
    """
    exact = observed.y[observed.exact_rows]
    exact = exact[exact > family.support.lower]
    distinct = np.unique(exact)
    if family.support.discrete or family.given or not 1 < len(distinct) < len(exact) / 2:
        return 0.0
    step = np.quantile(np.diff(distinct), 0.1)
    return step if _is_mixture(family) or step > _COARSE_STEP * exact.std() else 0.0


def _is_mixture(family: Family) -> bool:
    """Whether it has several components, and so a vector of shares."""
    return any(parameter.role == "share" and parameter.columns for parameter in family.parameters[1:])


@dataclass
class _Probe:
    """Finds out what each raw value does to the distribution by moving it, so that no family is named."""

    family: Family
    centre: Floats
    unit: Floats
    given: Params

    def params(self, outputs: Floats) -> Params:
        return natural(self.family.linked(self.centre + self.unit * outputs)) | self.given

    @property
    def is_location(self) -> NDArray[np.bool_]:
        return np.arange(len(self.unit)) < len(self.family.parameters[0].labels)

    def widening(self) -> Floats:
        if _is_mixture(self.family):  # Its spread says little about how sharp any one component is.
            return np.zeros(len(self.unit))
        with suppress(InputError):  # A user's own family may state no moments.
            steps = _NUDGE * np.eye(len(self.unit))
            wider, narrower = (self.family.bulk(**self.params(side * steps))[1] for side in (1, -1))
            return np.nan_to_num(np.log(wider / narrower) / (2 * _NUDGE), posinf=0, neginf=0) * ~self.is_location
        return np.zeros(len(self.unit))

    def bounds(self, step: float) -> Floats:
        """How far each output can go either way with a legal distribution, a finite variance, and no spike."""
        k = len(self.unit)
        is_unitless = np.array([p.link.unitless for p in self.family.parameters for _ in p.labels])
        farthest = np.where(self.is_location, np.where(is_unitless, _LOG_LOCATION_BOUND, _LOCATION_BOUND), _OTHER_BOUND)
        directions = np.vstack([-np.diag(farthest), np.diag(farthest)])
        spared = np.tile(self.is_location, 2)
        usual, usual_variance = self._spread(self.params(np.zeros((1, k))))
        # A normal density of this spread gives one recorded value a probability of 1.
        least = np.clip(step / np.exp(LOG_SQRT_2PI), 1e-6 * usual.min(), 0.9 * usual.min())

        def is_sound(shares: Floats) -> NDArray[np.bool_]:
            params = self.params(shares[:, None] * directions)
            legal = [p.domain.contains(params[p.name]).reshape(2 * k, -1).all(axis=1) for p in self.family.parameters]
            spread, variance = self._spread(params)
            is_no_worse = (variance <= usual_variance) | ~np.isfinite(usual_variance)
            is_finite = (variance < _HEAVIEST_VARIANCE * spread**2) | is_no_worse
            return np.all(legal, axis=0) & (spared | (~(spread < least) & is_finite).all(axis=1))

        good, bad = np.where(is_sound(np.ones(2 * k)), 1.0, 0.0), np.ones(2 * k)
        for _ in range(_BISECTIONS):
            middle = (good + bad) / 2
            good, bad = np.where(is_sound(middle), [middle, bad], [good, middle])
        return good.reshape(2, k) * [-farthest, farthest]

    def _spread(self, params: Params) -> tuple[Floats, Floats]:
        """Each component's spread and variance, (rows, components)."""
        family, rows = self.family, len(params[self.family.parameters[0].name])
        if isinstance(family, Blend):
            params = {name: value for name, value in params.items() if name != family.share_name}
            family = family.component
        with suppress(InputError):
            return family.bulk(**params)[1].reshape(rows, -1), family.variance(**params).reshape(rows, -1)
        return np.full((rows, 1), np.nan), np.full((rows, 1), np.nan)
