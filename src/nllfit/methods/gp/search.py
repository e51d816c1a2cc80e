"""Where the search for hyperparameters starts, how far it may go, and what it means when it goes that far."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nllfit.errors import ConvergenceError
from nllfit.families.observed import Observed
from nllfit.methods.gp.covariance import Covariance, Hyperparameter
from nllfit.methods.gp.kernels import Linear, Periodic, Stationary
from nllfit.methods.gp.predictor import ProcessPredictor
from nllfit.optimize.bfgs import Descent, Space, descend
from nllfit.optimize.descent import Loss
from nllfit.plumbing.arrays import Floats, Ints

TOLERANCE = 1e-4
"""In log evidence."""
LEEWAY = 10.0
"""How far a spread or shape may move from its start on the link scale: a factor of 22,000."""
MOST_AMPLITUDE = 1e4
"""In spreads of y. The evidence for a near polynomial can grow with amplitude and lengthscale together."""
AVERAGED = " With so few rows, predictions average over the hyperparameters."
_CLEAR_WIN = 3.0
_CURVATURE = 10.0


@dataclass(frozen=True)
class Data:
    """The training rows, with each parameter's standardised inputs and offset."""

    inputs: list[Floats]
    offsets: list[Floats]
    observed: Observed

    def __len__(self) -> int:
        return len(self.observed)

    def __getitem__(self, rows: Ints | slice) -> "Data":
        return Data([x[rows] for x in self.inputs], [offset[rows] for offset in self.offsets], self.observed[rows])

    def sample(self, size: int, seed: int) -> "Data":
        """At most this many rows. For one seed, each sample holds the smaller ones."""
        return self if len(self) <= size else self[np.random.default_rng(seed).permutation(len(self))[:size]]


class Inferred(NamedTuple):
    """What either kind of inference finds."""

    predictor: ProcessPredictor
    log_evidence: float
    edf: float
    history: list[float]
    runaways: dict[int, float]
    """The raw values that have no finite optimum, with the sign of where they are heading."""
    note: str


class SearchRange(NamedTuple):
    """One variable of the search."""

    start: float
    lower: float
    upper: float
    curvature: float
    """A guess at that of the log evidence."""
    unit: float = 1.0
    """A large change."""


def space_of(ranges: list[SearchRange]) -> Space:
    _, lower, upper, curvature, units = np.reshape(ranges, (-1, 5)).T
    return Space(lower, upper, np.diag(curvature), lambda step: np.abs(step / units).max())


def constant_range(start: float, total_weight: float, unit: float = 1.0) -> SearchRange:
    return SearchRange(start, start - LEEWAY * unit, start + LEEWAY * unit, total_weight / unit**2, unit)


class Start(NamedTuple):
    shortening: float = 1.0
    """Divides the lengthscales, which otherwise start at about the width of the data."""
    harmonic: int = 1
    """Which harmonic of the period the periodogram's peak is taken to be."""


def starts(covariance: Covariance, points: int) -> list[Start]:
    """Lengthscales from the width of the data down to the gaps between these many points.

    From a lengthscale that is far too long, a quick function looks like noise and the evidence has a false summit.
    """
    basics = [h.kernel for h in covariance.hyperparameters]
    dimensions = min((len(covariance.inputs_of(b)) for b in basics if isinstance(b, Stationary)), default=np.inf)
    count = max(int(np.log(points) / np.log(4) / dimensions + 0.5), 1)
    learns_period = any(isinstance(basic, Periodic) and not basic.period for basic in basics)
    return [Start(4.0**step) for step in range(count)] + [Start(harmonic=2), Start(harmonic=3)] * learns_period


def most_promising(tried: list[Descent]) -> int:
    """A later start has to win clearly, for a short enough lengthscale can pass noise off as a function."""
    best = 0
    for number, descent in enumerate(tried):
        best = number if descent.value < tried[best].value - _CLEAR_WIN else best
    return best


def kernel_ranges(
    covariance: Covariance, x: Floats, y: Floats, amplitude: float, most_amplitude: float, origin: Start
) -> list[SearchRange]:
    """The range of each log hyperparameter, for standardised inputs."""
    terms = [[h for h in covariance.hyperparameters if h.term == term] for term in range(len(covariance.kernel.terms))]
    kinds = [[(h.kernel, h.column) for h in term] for term in terms if term]

    def range_of(h: Hyperparameter) -> SearchRange:
        if h.kernel is None:
            start = np.log(amplitude / np.sqrt(len(kinds)))
            if any(isinstance(kernel, Linear) for kernel, _ in kinds[h.term]):  # Its lengthscales set its size.
                return SearchRange(start, start, start, 1.0)
            return SearchRange(start, start - LEEWAY, np.log(most_amplitude), _CURVATURE)
        if isinstance(h.kernel, Periodic) and h.role == "period":
            if h.kernel.period:
                fixed = np.log(h.kernel.period / covariance.inputs.spreads[h.column])
                return SearchRange(fixed, fixed, fixed, 1.0)
            period = origin.harmonic * _strongest_period(x[:, h.column], y)
            return SearchRange(
                np.log(period), np.log(period) - 3, np.log(period) + 5, 100 / period**2, min(period / 10, 0.2)
            )
        start = np.log(len(covariance.inputs_of(h.kernel))) / 2
        # Terms that are alike would stay alike, so the first starts long and the others ever shorter.
        earlier = kinds[: h.term].count(kinds[h.term])
        if isinstance(h.kernel, Stationary) and (earlier or kinds.count(kinds[h.term]) == 1):
            start -= np.log(origin.shortening * 4**earlier)
        return SearchRange(start, np.log(1e-4), np.log(1e6), _CURVATURE)

    return [range_of(h) for h in covariance.hyperparameters]


def _strongest_period(x: Floats, y: Floats) -> float:
    """The peak of the periodogram once a trend is taken out, among periods that repeat at least twice."""
    trend, span = np.vander(x, 3), np.ptp(x) or 1.0
    wiggle = y - trend @ np.linalg.lstsq(trend, y)[0]
    most_cycles = int(np.clip(len(np.unique(x)) / 2, 3, 10_000))
    # Uneven rows go into fine bins, and padding gives eight frequencies for each cycle.
    bins = np.round((x - x.min()) / span * 16 * most_cycles).astype(np.intp)
    power = np.abs(np.fft.rfft(np.bincount(bins, wiggle), 8 * 16 * most_cycles))
    return span / (2 + power[8 * 2 : 8 * most_cycles].argmax() / 8)


def explore(loss: Loss, ranges: list[SearchRange], rivals: int) -> Descent:
    """Some steps from the ranges' start: only enough to compare it, if it is one of several."""
    space, start = space_of(ranges), np.array([r.start for r in ranges])
    return descend(loss, space, start, space.curvature, 300 * TOLERANCE, 8 if rivals > 1 else 30)


def reopened(near: Descent, covariance: Covariance, growth: float) -> Descent:
    """A start for a search of `growth` times the rows, or of more inducing points, from where a smaller one ended.

    That one may have written off a weak input. Its lengthscale is brought back to where the evidence has a slope.
    """
    x, curvature = near.x.copy(), np.sqrt(growth) * near.curvature
    places = [j for j, h in enumerate(covariance.hyperparameters) if isinstance(h.kernel, Stationary)]
    longest = max(x[places].min(initial=np.inf), 0) + np.log(10)
    for j in places:
        if x[j] > longest:
            x[j], curvature[j], curvature[:, j], curvature[j, j] = longest, 0, 0, _CURVATURE
    return Descent(x, curvature, [])


def converge(loss: Loss, ranges: list[SearchRange], near: Descent, tolerance: float = TOLERANCE) -> Descent:
    found = descend(loss, space_of(ranges), near.x, near.curvature, tolerance, most_steps=300 + 5 * len(near.x))
    if not found.settled:
        raise ConvergenceError(
            "The Gaussian process's hyperparameters did not settle. Try fewer inputs, a simpler kernel, the default "
            "links, or a formula for the first parameter only."
        )
    return found


def heading(loss: Loss, found: Descent, place: int, limits: SearchRange) -> float:
    """-1 or 1 if a constant has come a long way and the evidence would let it go on, and otherwise 0."""
    moved = (found.x[place] - limits.start) / limits.unit
    if abs(moved) < 2:
        return 0.0
    further = found.x + 2 * np.sign(moved) * limits.unit * (np.arange(len(found.x)) == place)
    return np.sign(moved) * (abs(moved) > 0.99 * LEEWAY or loss(further)[0] < found.value + 0.05)
