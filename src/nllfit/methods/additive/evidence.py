"""REML: choosing penalties and spreads with the location's coefficients integrated out, by Laplace's method.

Integrating them out adds ½ log det H to the objective. That term is what takes a normal variance from RSS / n to
RSS / (n - p), and it corrects every other family's spread and shape in the same way. Its gradient is held as the
objective's tilt, and refreshed as the estimates move.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nllfit.families.maths import Array
from nllfit.methods.additive.objective import Objective
from nllfit.methods.additive.penalties import Penalties
from nllfit.optimize.curvature import Inverse
from nllfit.optimize.newton import RUNAWAY, line_search

DIFFERENCE = 3e-5
"""The step over which third derivatives are taken, in each predictor's units."""
_MOST_ROUNDS = 150
_TRUSTED = 4.0
"""How far a log penalty may move before the data are looked at again."""


@dataclass
class Restricted:
    """The REML estimates."""

    x: Array
    log_strengths: Array
    slope: Array
    """The gradient of ½ log det H."""
    shifts: Array
    """The same, for a common shift of each predictor."""
    settled: bool = False
    history: list[float] = field(default_factory=list)
    """The NLL in each round."""


@dataclass
class _Damper:
    """Shortens the moves of a fixed-point iteration wherever they swing back and forth."""

    last: Array = 0.0
    share: Array = 1.0

    def __call__(self, move: Array, swung: Array) -> Array:
        self.share, self.last = np.where(swung, self.share / 2, np.minimum(1.15 * self.share, 1)), move
        return self.share * move


def restrict(objective: Objective, x: Array, penalties: Penalties, log_strengths: Array) -> Restricted:
    """Alternate single Newton steps with updates of the tilt and the penalties, which are left in `objective`."""
    layout, tolerance, n_rows = objective.rows.layout, objective.tolerance, len(objective.rows)
    state = Restricted(x, log_strengths, np.zeros(layout.size), np.zeros(len(layout.places)))
    moving = np.array([objective.free[at].any() for at in layout.places])
    # The adjustment is for the spread. A shape can make the location vanish from the model, and would be drawn there.
    parameters = objective.rows.glimpse.family.parameters
    spread = next((i for i, p in enumerate(parameters) if i and (p.domain.lower, p.domain.upper) == (0, np.inf)), None)
    moving &= [i == spread or (i == 0 and bool(penalties.learned)) for i in layout.parameters]
    # An error e in the slope moves an estimate by about e / √n standard errors, so on many rows a stale one will do.
    patience, stale = 0.02 * np.sqrt(n_rows) * (n_rows > 5000), np.inf
    reach, edf, of_strengths, of_steps = 0.0, objective.free.sum(), _Damper(), _Damper(np.zeros(layout.size))
    for round_number in range(_MOST_ROUNDS if penalties.learned else 30):
        if stale > patience and moving.any():
            _refresh_slope(objective, state, DIFFERENCE * objective.units * moving)
            stale = 0.0

        gain = np.inf
        if penalties.learned and reach < 2:
            chosen, gain = _Quadratic(objective, penalties, state).choose_strengths()
            move = chosen - state.log_strengths
            move = of_strengths(move, move * of_strengths.last < -0.5 * of_strengths.last**2)
            # Moves shrink in the late rounds, which ends any cycle.
            state.log_strengths = state.log_strengths + move * min(30 / (round_number + 1), 1) ** 2
            objective.precision = penalties.precision(state.log_strengths)

        point = objective.at(state.x, True)
        assert point.curvature is not None
        state.history.append(objective.sums(state.x).nll)
        inverse = point.curvature.inverse(objective.free)
        step = -inverse.times(point.gradient)
        decrement, reach = -point.gradient @ step, objective.reach(step)
        if penalties.learned:
            # A gain of 0.05 in log evidence is a third of a standard error, which is enough where more is hard to get.
            enough = max(1e-5, min(10 * tolerance.reach, 6e-3), 0.05 * (round_number / _MOST_ROUNDS) ** 3)
            state.settled = max(gain, decrement) < enough or (round_number == _MOST_ROUNDS - 1 and decrement < 1)
        else:
            is_flat = reach > RUNAWAY and decrement < 1e-4
            state.settled = reach < 1e-7 or decrement < 1e-2 * tolerance.negligible or is_flat
        if state.settled or (objective.rows.is_kinked and not objective.rows.rounding):
            break
        step = step / max(reach / (3 if penalties.learned else 1), 1)
        step = of_steps(step, round_number > 3 and point.gradient @ of_steps.last > -0.5 * point.gradient @ step)
        following, share = line_search(objective, point, step, True)
        if following is None:
            state.settled = decrement < 1e-3
            break
        edf, last_edf = objective.free.sum() - np.minimum(objective.precision * inverse.variances(), 1).sum(), edf
        state.x, stale = following.x, stale + abs(edf - last_edf) + share * edf * np.sqrt(abs(decrement) / n_rows)
    return state


def _refresh_slope(objective: Objective, state: Restricted, steps: Array) -> None:
    """The subsample gives the slope well enough, unless it has too few rows for each level of a large factor.

    Its error moves a penalty by an amount that falls as 1 / √n, and so shows only where the rows are not yet many.
    """
    layout, count = objective.rows.layout, len(objective.sample)
    is_enough = 100 * layout.size < count and not (len(state.log_strengths) and len(objective.rows) < 6 * count)
    rows = objective.sample if is_enough else objective.rows
    curvature = (objective.sums(state.x) if rows is objective.rows else rows.sums(state.x, True)).curvature
    assert curvature is not None
    location = curvature.plus(objective.precision).inverse(objective.free & layout.is_location)
    if location.downhill is None:
        state.slope, state.shifts = rows.log_determinant_slope(state.x, location, steps)
        objective.tilt = state.slope * ~layout.is_location
        # The term is straight in a log scale unless coefficients are shrunk, since a larger scale shrinks them more.
        edf = max((objective.free & layout.is_location).sum() - location.variances() @ objective.precision, 1e-9)
        objective.bend = objective.tilt * np.sqrt(2 * partly_shrunk(location, objective.precision)) / edf
        objective.bend_origin = objective.bend @ state.x


def partly_shrunk(inverse: Inverse, precision: Array) -> float:
    """Σ B (1 - B), over the shares B by which a prior shrinks independent directions."""
    if not precision.any():
        return 0.0
    root, own, each = (
        inverse.root * np.sqrt(precision)[:, None],
        inverse.diagonal * precision,
        inverse.variances() * precision,
    )
    return max(each.sum() - ((root.T @ root) ** 2).sum() - own @ (2 * each - own), 0.0)


class _Score(NamedTuple):
    value: float
    coefficients: Array
    precision: Array
    inverse: Inverse


class _Quadratic:
    """The negative log evidence as a function of the log penalties, with the NLL replaced by its Taylor series.

    It needs only the sums already in hand, so it can be minimised without another pass over the data.
    """

    def __init__(self, objective: Objective, penalties: Penalties, state: Restricted) -> None:
        self.penalties, self.state, self.free = penalties, state, objective.free
        self.location_slope, is_location = state.slope - objective.tilt, objective.rows.layout.is_location
        _, _, self.gradient, curvature = replace(objective, precision=0 * objective.precision).at(state.x, True)
        assert curvature is not None
        # The location is integrated out given the rest, and then the rest. Far from the optimum the two can be so
        # entangled that little curvature is left for the rest, so some of it is always kept.
        penalised = curvature.plus(objective.precision)
        share = 0.9 * (penalised.inverse(self.free).least_pivot > 0) if (self.free & ~is_location).any() else 0.0
        self.curvature = curvature.decoupled(is_location, penalised.inverse(self.free & is_location), share)

    def score(self, log_strengths: Array) -> _Score:
        x, precision = self.state.x, self.penalties.precision(log_strengths)
        inverse, gradient = self.curvature.plus(precision).inverse(self.free), self.gradient + precision * x
        step = -inverse.times(gradient)
        value = step @ (gradient / 2 + self.location_slope) + x @ (precision * x) / 2
        value += (inverse.log_determinant - np.log(precision[precision > 0]).sum()) / 2
        return _Score(value if inverse.downhill is None else np.inf, x + step, precision, inverse)

    def derivatives(self, log_strengths: Array, at: _Score) -> tuple[Array, Array]:
        shares = np.zeros((len(log_strengths), len(at.precision)))  # Of each coefficient's precision.
        for share, prior, strength in zip(shares, self.penalties.learned, np.exp(log_strengths), strict=True):
            share[prior.columns] = strength * prior.shape / at.precision[prior.columns]
        # The posterior covariance, in units of the prior's.
        root, diagonal = at.inverse.root * np.sqrt(at.precision)[:, None], at.inverse.diagonal * at.precision
        variances, pulls = at.inverse.variances() * at.precision, shares * at.precision * at.coefficients
        moves = at.inverse.times(pulls.T)
        gradient = (pulls @ at.coefficients + shares @ (variances - 1)) / 2
        gradient -= self.location_slope @ moves
        # tr(V Sₘ V Sₙ) for every pair, without writing V out if it is large.
        if len(root) <= 2 * root.shape[1]:
            traces = shares @ (root @ root.T) ** 2 @ shares.T
        else:
            squeezed = np.array([((root[s > 0].T * s[s > 0]) @ root[s > 0]).ravel() for s in shares])
            traces = squeezed @ squeezed.T
        traces += (shares * diagonal * (2 * variances - diagonal)) @ shares.T
        return gradient, np.diag(gradient) - pulls @ moves + (shares @ shares.T - traces) / 2

    def choose_strengths(self) -> tuple[Array, float]:
        """Projected Newton steps within the trusted range. Gives the log penalties, and the gain in log evidence."""
        chosen = self.state.log_strengths
        balances = self.penalties.balances(self.curvature.diagonal())
        lowest = np.maximum(chosen - _TRUSTED, [balance[-1] - 25 for balance in balances])
        highest = np.minimum(chosen + _TRUSTED, [balance[0] + 12 for balance in balances])
        first = best = self.score(chosen)
        if not np.isfinite(first.value):
            return np.maximum(np.minimum(chosen + 0.5, highest), chosen), 1.0
        lowest, highest, waking = np.minimum(lowest, chosen), np.maximum(highest, chosen), False
        for _ in range(20):
            gradient, hessian = self.derivatives(chosen, best)
            movable = np.where(gradient > 0, chosen > lowest, chosen < highest)
            values, vectors = np.linalg.eigh(hessian[np.ix_(movable, movable)])
            step = np.zeros(len(chosen))
            step[movable] = -vectors @ (vectors.T @ gradient[movable] / np.maximum(np.abs(values), 1e-8))
            # A huge penalty that should come down gains almost nothing at first.
            waking = step.min(initial=0) < -0.7
            if -gradient @ step < 1e-7 and not waking:
                break
            step /= max(np.abs(step).max() / 3, 1)
            for share in 0.4 ** np.arange(8):
                trial = np.clip(chosen + share * step, lowest, highest)
                if (score := self.score(trial)).value < best.value:
                    chosen, best = trial, score
                    break
            else:
                break
        woke = (self.state.log_strengths - chosen).max() >= 0.99 * _TRUSTED
        return chosen, max(first.value - best.value, float(woke))
