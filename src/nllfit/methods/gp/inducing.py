"""Fitting on inducing points: choosing them, and the rows from which the hyperparameters are learned."""

from dataclasses import replace

import numpy as np

from nllfit.errors import ConvergenceError
from nllfit.families.base import Family
from nllfit.families.likelihood import has_kink
from nllfit.families.maths import Array
from nllfit.methods.additive.starting import constant_raw, measure_units
from nllfit.methods.gp import search
from nllfit.methods.gp.covariance import JITTER, Covariance
from nllfit.methods.gp.laplace import Approximation, Mode, Setting
from nllfit.methods.gp.predictor import Process, ProcessPredictor
from nllfit.methods.gp.search import Data, Range, Solution

_SCOUTING_ROWS, _SCOUTING_POINTS = 2048, 150
_LEARNING_NUMBERS, _LEARNING_POINTS = 2_500_000, 400
_FINAL_NUMBERS, _FINAL_POINTS = 60_000_000, 1000
"""Numbers are rows times points."""
_OTHER_POINTS = 100
"""For a spread or shape, of which the rows say far less."""
_CANDIDATES = 10_000
_NEGLIGIBLE = 0.1
"""Evidence lost for want of inducing points."""
_ROUNDING = 0.2


def choose_points(covariance: Covariance, logs: Array, x: Array, most: int, enough: float, seed: int) -> Array:
    """Rows of x, each drawn in proportion to the variance that those before it leave: a randomly pivoted Cholesky.

    It stops early once the average of that variance is down to `enough`.
    """
    left, rng = covariance.diagonal(logs, x)[0], np.random.default_rng(seed)
    features, floor = np.empty((min(most, len(x)), len(x))), JITTER * left
    chosen: list[int] = []
    for count in range(len(features)):
        if not left.any() or (chosen and left.mean() <= enough):
            break
        chosen.append(row := int(np.searchsorted(totals := left.cumsum(), rng.random() * totals[-1])))
        unexplained = covariance.between(logs, x[[row]], x)[0][0] - features[:count, row] @ features[:count]
        features[count] = unexplained / np.sqrt(left[row] + floor[row])
        left = left - features[count] ** 2
        left[left <= 2 * floor] = 0
    return x[chosen]


class LaplaceEvidence:
    """Minus the log evidence, from each process's log hyperparameters and then the constant parameters' raw values."""

    def __init__(
        self, setting: Setting, processes: list[Process], data: Data, earlier: "LaplaceEvidence | None" = None
    ) -> None:
        self.setting, self.processes, self.data = setting, processes, data
        self.best: tuple[Approximation, Mode] | None = earlier.best if earlier else None
        """Where the next search for a mode starts."""
        self.least = np.inf

    def __call__(self, logs: Array) -> tuple[float, Array]:
        approximation, mode = self.solve(logs)
        if not np.isfinite(mode.value):
            return np.inf, 0 * logs
        of_kernels = [approximation.kernel_gradient(mode, index) for index in range(len(self.processes))]
        return mode.value, np.concatenate([*of_kernels, mode.gradient[approximation.is_constant]])

    def solve(self, logs: Array, with_constants: bool = False) -> tuple[Approximation, Mode]:
        *own, constants = _split(self.processes, logs)
        processes = [replace(process, logs=part) for process, part in zip(self.processes, own, strict=True)]
        new = Approximation(self.setting, processes, self.data)
        starts = [new.first.copy(), *(_carried_over(*self.best, new) if self.best else [])]
        for start in starts:
            start[new.is_constant] = constants
        tolerance = _tolerance(self.data) / (1 if with_constants else 10)
        mode = new.settle(starts, ~new.layout.is_location & (with_constants | ~new.is_constant), tolerance)
        if mode.value < self.least:
            self.best, self.least = (new, mode), mode.value
        return new, mode


def _tolerance(data: Data) -> float:
    """On many rows steps are costly, and a gain in evidence that is this small for each row changes no prediction."""
    return 10 * search.TOLERANCE if len(data) <= _SCOUTING_ROWS else 1e-5 * len(data)


def _split(processes: list[Process], logs: Array) -> list[Array]:
    return np.split(logs, np.cumsum([len(process.covariance) for process in processes]))


def _carried_over(old: Approximation, mode: Mode, new: Approximation) -> list[Array]:
    """Starts from an earlier mode: the same function at the inducing points, and if they fit, the same coefficients."""
    x = new.first.copy()
    x[~new.is_weight] = mode.x[~old.is_weight]
    for index, before, after in zip(new.layout.parameters, old.weights, new.weights, strict=True):
        process, earlier = new.processes[index], old.processes[index]
        x[after] = process.whiten(earlier.combined(process.points, mode.x[before]))
    return [x, mode.x.copy()] if old.weights == new.weights else [x]


class _Fitter:
    def __init__(self, family: Family, covariances: list[Covariance], data: Data, most: int | None, seed: int) -> None:
        self.data, self.most, self.seed = data, most, seed
        self.blank = [
            Process(c.inputs, repr(c.kernel), np.zeros(len(c)), x[:0])
            for c, x in zip(covariances, data.inputs, strict=True)
        ]
        self.candidates = data.sample(_CANDIDATES, seed)
        self.setting = _setting(family, self.blank, data)

    def fit(self) -> Solution:
        scouts, covariance = self.data.sample(_SCOUTING_ROWS, self.seed), self.blank[0].covariance
        starts, tried, evidences = search.starts(covariance, min(len(scouts), _LEARNING_POINTS)), [], []
        # Short lengthscales only show their worth on many points.
        points = _LEARNING_POINTS if len(starts) > 2 else _SCOUTING_POINTS
        for start in starts:
            ranges = self.ranges(start, scouts)
            processes = self.with_points(np.array([r.start for r in ranges]), None, points)
            evidences.append(LaplaceEvidence(self.setting, processes, scouts))
            tried.append(search.explore(evidences[-1], ranges, 8 if len(starts) > 1 else 30))
        best = search.most_promising(tried)
        start, found, evidence, history = starts[best], tried[best], evidences[best], []
        if len(scouts) < len(self.data) or len(evidence.processes[0].points) == self.limit(0, points) < len(scouts):
            found = search.reopened(found, covariance, min(len(self.data) / len(scouts), 4))
        for _ in range(6):
            processes = self.with_points(found.x, evidence, _LEARNING_POINTS)
            counts = np.array([len(process.points) for process in processes])
            is_full = counts == [self.limit(index, _LEARNING_POINTS) for index in range(len(counts))]
            width = max(self.setting.parameters.count(0) * counts[0], 100)
            rows = self.data.sample(max(_LEARNING_NUMBERS // width, _SCOUTING_ROWS), self.seed)
            ranges, evidence = self.ranges(start, rows), LaplaceEvidence(self.setting, processes, rows, evidence)
            tolerance = _tolerance(rows)
            found = search.converge(evidence, search.space_of(ranges), found, tolerance)
            history = found.history
            assert evidence.best
            if (is_full | (evidence.best[0].missed(evidence.best[1].locals) < _NEGLIGIBLE + tolerance)).all():
                break
        first = len(found.x) - len(constants := self.constants)
        runaways = {a: search.heading(evidence, found, first + j, ranges[first + j]) for j, a in enumerate(constants)}
        for h, value, limits in zip(covariance.hyperparameters, found.x, ranges, strict=False):
            if h.role == "amplitude" and limits.lower < limits.upper <= value:
                runaways[0] = 1.0
        usual = max(min(_FINAL_POINTS, _FINAL_NUMBERS // len(self.data)), 50)
        final = self.with_points(found.x, evidence, self.most or usual)
        approximation, mode = LaplaceEvidence(self.setting, final, self.data, evidence).solve(found.x, True)
        if not np.isfinite(mode.value):
            raise ConvergenceError("The fit found no optimum. Try the default links, fewer inputs, or another family.")
        return self.solution(approximation, mode, history, runaways, rows)

    @property
    def constants(self) -> list[int]:
        """The raw values that are one number for all rows, and are learned with the hyperparameters."""
        processes = [self.blank[index] for index in self.setting.parameters]
        first = self.setting.parameters.count(0)
        return [a for a, p in enumerate(processes) if a >= first and p.inputs.intercept and not len(p.covariance)]

    def ranges(self, start: search.Start, rows: Data) -> list[Range]:
        setting, ranges = self.setting, []
        for index, (process, x) in enumerate(zip(self.blank, self.candidates.inputs, strict=True)):
            unit = setting.units[setting.parameters.index(index)]
            most = unit * (search.LEEWAY if index else 100 if setting.family.parameters[0].link.unitless else 1e4)
            amplitude, own = (unit, start) if index == 0 else (0.3 * unit, search.Start())
            ranges += search.kernel_ranges(process.covariance, x, self.candidates.observed.y, amplitude, most, own)
        total = rows.observed.weights.sum()
        return ranges + [search.constant_range(setting.intercepts[a], total, setting.units[a]) for a in self.constants]

    def limit(self, index: int, usual: int) -> int:
        """The most points for one process. The columns of a wide parameter share its allowance."""
        count = min(usual, self.most or usual, _OTHER_POINTS if index else usual)
        return max(2 * count // max(self.setting.parameters.count(index), 2), 1)

    def with_points(self, logs: Array, earlier: LaplaceEvidence | None, usual: int) -> list[Process]:
        """Processes with enough points to lose next to no evidence, judging by the information in an earlier fit."""
        total = self.data.observed.weights.sum()
        information = 100 * total / self.setting.units**2
        if earlier and earlier.best:
            seen = sum(np.einsum("aar->a", local.information) for local in earlier.best[1].locals)
            information = seen * total / earlier.data.observed.weights.sum()
        by_process = np.bincount(self.setting.parameters, information)
        chosen = []
        for index, (process, own) in enumerate(zip(self.blank, _split(self.blank, logs), strict=False)):
            x, enough = self.candidates.inputs[index], _NEGLIGIBLE / 100 / by_process[index]
            points = choose_points(process.covariance, own, x, self.limit(index, usual), enough, self.seed)
            chosen.append(replace(process, points=points))
        return chosen

    def solution(
        self, approximation: Approximation, mode: Mode, history: list[float], runaways: dict[int, float], rows: Data
    ) -> Solution:
        setting, layout, family = self.setting, approximation.layout, self.setting.family
        free = ~approximation.is_constant
        for a, (at, weights) in enumerate(zip(layout.places, approximation.weights, strict=True)):
            moved = (mode.x[at.start : weights.start].sum() - setting.intercepts[a]) / setting.units[a]
            is_loose = mode.is_runaway if a < layout.locations else abs(moved) > 0.7 * search.LEEWAY
            if is_loose and at.start < weights.start and free[at.start]:
                runaways[a], free[at.start] = np.sign(moved) or 1.0, False
        inverse = mode.information.inverse(free)
        constant = self.data.observed.weights @ self.data.observed.log_constants(family)
        counts = [
            f"{len(process.points):,} for {parameter.name}"
            for process, parameter in zip(approximation.processes, family.parameters, strict=True)
            if len(process.points)
        ]
        note = f"Inference is by Laplace's approximation, on inducing points that the model holds: {', '.join(counts)}."
        if len(rows) < len(self.data):
            note += f" The hyperparameters were learned from {len(rows):,} of the rows."
        return Solution(
            ProcessPredictor(approximation.processes, setting.parameters, mode.x, inverse.root),
            log_evidence=constant - mode.value,
            edf=layout.size - inverse.variances()[approximation.is_weight].sum(),
            history=[value - rows.observed.weights @ rows.observed.log_constants(family) for value in history],
            runaways={a: sign for a, sign in runaways.items() if sign},
            note=note if counts else "",
        )


def _setting(family: Family, blank: list[Process], data: Data) -> Setting:
    parameters = [index for index, parameter in enumerate(family.parameters) for _ in parameter.labels]
    setting = Setting(family, parameters, np.zeros(len(parameters)), np.ones(len(parameters)), 0.0)
    offsets = np.average(data.offsets, axis=1, weights=data.observed.weights)[parameters]
    plain = Approximation(setting, blank, data)
    setting = setting._replace(intercepts=constant_raw(plain.rows) - offsets)
    start = setting.intercepts[[blank[index].inputs.intercept for index in parameters]]
    # The units are measured on one block, which has to stand for all the rows.
    sample = Approximation(setting, blank, data.sample(1024, 0))
    block = sample.blocks[0]
    is_kinked = has_kink(family, sample.layout.raw(block.matrices, start), block.observed)
    return setting._replace(units=measure_units(sample.rows, start), rounding=_ROUNDING * is_kinked)


def fit_on_points(family: Family, covariances: list[Covariance], data: Data, most: int | None, seed: int) -> Solution:
    return _Fitter(family, covariances, data, most, seed).fit()
