"""Fitting on inducing points, in three stages of growing size: scouting, learning and the final fit."""

from dataclasses import replace

import numpy as np

from nllfit.engine.scales import starting_units
from nllfit.errors import ConvergenceError
from nllfit.families.base import Family
from nllfit.families.likelihood import FEW_ROWS, has_kink
from nllfit.methods.gp import search
from nllfit.methods.gp.covariance import Covariance
from nllfit.methods.gp.evidence import LaplaceEvidence, split_by_process
from nllfit.methods.gp.few_rows import needs_averaging, posterior_draws
from nllfit.methods.gp.laplace import Approximation, LatentMode, Setting
from nllfit.methods.gp.points import choose_points
from nllfit.methods.gp.predictor import Process, ProcessPredictor
from nllfit.methods.gp.search import LEEWAY, Data, Inferred, SearchRange, Start
from nllfit.optimize.bfgs import Descent
from nllfit.optimize.inverse import Inverse
from nllfit.plumbing.arrays import Floats

# The size of each stage. Numbers are rows times points.
_SCOUTING_ROWS, _SCOUTING_POINTS = 2048, 150
_LEARNING_NUMBERS, _LEARNING_POINTS = 2_500_000, 400
_FINAL_NUMBERS, _FINAL_POINTS = 60_000_000, 1000
_OTHER_POINTS = 100
"""For a spread or shape, of which the rows say far less."""
_SWEEPS = 16
_CANDIDATES = 10_000
_NEGLIGIBLE = 0.1
"""Evidence that is lost for want of inducing points."""
_ROUNDING = 0.2
"""Of a density's kink, in units of its scale. Laplace's approximation needs a curvature."""


class InducingFit:
    def __init__(self, family: Family, covariances: list[Covariance], data: Data, most: int | None, seed: int) -> None:
        self.data, self.most, self.seed = data, most, seed
        self.covariance, self.candidates = covariances[0], data.sample(_CANDIDATES, seed)
        self.blank = [
            Process(covariance.inputs, repr(covariance.kernel), np.zeros(len(covariance)), x[:0])
            for covariance, x in zip(covariances, data.inputs, strict=True)
        ]
        """The processes, without points."""
        self.setting = _setting(family, self.blank, data)
        is_constant = [index > 0 and c.inputs.intercept and not c for index, c in enumerate(covariances)]
        self.constants = [a for a, index in enumerate(self.setting.parameters) if is_constant[index]]
        """The raw values that are one number for all rows. They are learned with the hyperparameters."""

    def solve(self) -> Inferred:
        start, found, evidence = self._scout()
        found, evidence = self._learn(start, found, evidence)
        runaways = self._runaways(self._ranges(start, evidence.data), found, evidence)
        points = self.most or int(np.clip(_FINAL_NUMBERS // len(self.data), 50, _FINAL_POINTS))
        final = LaplaceEvidence(self.setting, self._with_points(found.x, evidence, points), self.data, evidence)
        approximation, mode = final.solve(found.x, is_final=True)
        if not np.isfinite(mode.value):
            raise ConvergenceError("The fit found no optimum. Try the default links, fewer inputs, or another family.")

        loose = self._loose_intercepts(approximation, mode)
        predictor, inverse = _predictor(approximation, mode, list(loose))
        note, ranges = self._note(approximation.processes, len(evidence.data)), self._ranges(start, self.data)
        if needs_averaging(len(self.data), ranges):
            # Points that suit the best lengthscales may be too few for others, so these are chosen for short ones.
            processes = self._with_points(np.array([r.start for r in ranges]), None, points)
            everywhere = LaplaceEvidence(self.setting, processes, self.data, final)
            draws = posterior_draws(lambda logs: everywhere.solve(logs)[1].value, ranges, found.x, _SWEEPS, self.seed)
            modes = [everywhere.solve(logs) for logs in draws]
            alternatives = [_predictor(*each, list(loose))[0] for each in modes if np.isfinite(each[1].value)]
            predictor, note = replace(predictor, alternatives=alternatives), note + search.AVERAGED
        return Inferred(
            predictor,
            log_evidence=self._constant(self.data) - mode.value,
            edf=len(mode.x) - inverse.diagonal[approximation.is_weight].sum(),
            history=list(np.subtract(found.history, self._constant(evidence.data))),
            runaways=runaways | loose,
            note=note,
        )

    def _scout(self) -> tuple[Start, Descent, LaplaceEvidence]:
        """A few cheap steps from each start."""
        rows, tried, evidences = self.data.sample(_SCOUTING_ROWS, self.seed), [], []
        starts = search.starts(self.covariance, min(len(rows), _LEARNING_POINTS))
        points = _LEARNING_POINTS if len(starts) > 2 else _SCOUTING_POINTS  # Short lengthscales need many.
        for start in starts:
            ranges = self._ranges(start, rows)
            processes = self._with_points(np.array([r.start for r in ranges]), None, points)
            evidences.append(LaplaceEvidence(self.setting, processes, rows))
            tried.append(search.explore(evidences[-1], ranges, len(starts)))
        best = search.most_promising(tried)
        found, evidence = tried[best], evidences[best]
        if len(rows) < len(self.data) or len(evidence.processes[0].points) == self._limit(0, points) < len(rows):
            found = search.reopened(found, self.covariance, min(len(self.data) / len(rows), 4))
        return starts[best], found, evidence

    def _learn(self, start: Start, found: Descent, evidence: LaplaceEvidence) -> tuple[Descent, LaplaceEvidence]:
        """Converge, and do so again with more points for as long as the optimum calls for them."""
        limits = [self._limit(index, _LEARNING_POINTS) for index in range(len(self.blank))]
        for _ in range(6):
            processes = self._with_points(found.x, evidence, _LEARNING_POINTS)
            counts = np.array([len(process.points) for process in processes])
            width = max(self.setting.parameters.count(0) * counts[0], 100)
            rows = self.data.sample(max(_LEARNING_NUMBERS // width, _SCOUTING_ROWS), self.seed)
            evidence = LaplaceEvidence(self.setting, processes, rows, evidence)
            found = search.converge(evidence, self._ranges(start, rows), found, evidence.tolerance)
            assert evidence.best
            approximation, mode = evidence.best
            if ((counts == limits) | (approximation.missed(mode.locals) < _NEGLIGIBLE + evidence.tolerance)).all():
                break
        return found, evidence

    def _ranges(self, start: Start, rows: Data) -> list[SearchRange]:
        setting, y, ranges = self.setting, self.candidates.observed.y, []
        for index, (process, x) in enumerate(zip(self.blank, self.candidates.inputs, strict=True)):
            unit = setting.units[setting.parameters.index(index)]
            if index == 0:
                most = 100 if setting.family.parameters[0].link.unitless else search.MOST_AMPLITUDE
                ranges += search.kernel_ranges(process.covariance, x, y, unit, most * unit, start)
            else:  # A spread starts nearly constant, or it would take the location's curve for noise.
                ranges += search.kernel_ranges(process.covariance, x, y, 0.3 * unit, LEEWAY * unit, Start())
        total = rows.observed.weights.sum()
        return ranges + [search.constant_range(setting.intercepts[a], total, setting.units[a]) for a in self.constants]

    def _limit(self, index: int, usual: int) -> int:
        """The most points for one process. The columns of a wide parameter share twice the allowance."""
        count = min(usual, self.most or usual, _OTHER_POINTS if index else usual)
        return max(2 * count // max(self.setting.parameters.count(index), 2), 1)

    def _with_points(self, logs: Floats, earlier: LaplaceEvidence | None, usual: int) -> list[Process]:
        """Processes with enough points to lose next to no evidence, judging by the information in an earlier fit."""
        total = self.data.observed.weights.sum()
        information = 100 * total / self.setting.units**2
        if earlier and earlier.best:
            seen = sum(np.einsum("aar->a", local.information) for local in earlier.best[1].locals)
            information = seen * total / earlier.data.observed.weights.sum()
        enough, chosen = _NEGLIGIBLE / 100 / np.bincount(self.setting.parameters, information), []
        for index, (process, own) in enumerate(zip(self.blank, split_by_process(self.blank, logs), strict=False)):
            x, most = self.candidates.inputs[index], self._limit(index, usual)
            points = choose_points(process.covariance, own, x, most, enough[index], self.seed)
            chosen.append(replace(process, points=points))
        return chosen

    def _runaways(self, ranges: list[SearchRange], found: Descent, evidence: LaplaceEvidence) -> dict[int, float]:
        """Constants with no finite optimum, and the location if its amplitude has none."""
        places = enumerate(self.constants, len(ranges) - len(self.constants))
        signs = {a: search.heading(evidence, found, place, ranges[place]) for place, a in places}
        for h, value, limits in zip(self.covariance.hyperparameters, found.x, ranges, strict=False):
            is_highest = h.role == "amplitude" and limits.lower < limits.upper <= value
            if is_highest and self.setting.family.parameters[0].link.unitless:
                signs[0] = 1.0
        return {a: sign for a, sign in signs.items() if sign}

    def _loose_intercepts(self, approximation: Approximation, mode: LatentMode) -> dict[int, float]:
        layout, signs = approximation.layout, {}
        for a, (index, at) in enumerate(zip(layout.designs, layout.places, strict=True)):
            if self.blank[index].inputs.intercept and a not in self.constants:
                moved = (mode.x[at.start] - self.setting.intercepts[a]) / self.setting.units[a]
                if mode.is_runaway if index == 0 else abs(moved) > 0.7 * LEEWAY:
                    signs[a] = np.sign(moved)
        return signs

    def _constant(self, rows: Data) -> float:
        return rows.observed.weights @ rows.observed.log_constants(self.setting.family)

    def _note(self, processes: list[Process], learning_rows: int) -> str:
        names = [parameter.name for parameter in self.setting.family.parameters]
        counts = [f"{len(p.points):,} for {name}" for p, name in zip(processes, names, strict=True) if len(p.points)]
        note = "Inference is by Laplace's approximation."
        if counts:
            note += f" The model holds some training inputs as inducing points: {', '.join(counts)}."
        if learning_rows < len(self.data):
            note += f" The kernel was learned from {learning_rows:,} of the rows."
        return note


def _predictor(approximation: Approximation, mode: LatentMode, loose: list[int]) -> tuple[ProcessPredictor, Inverse]:
    """With the covariance of its coefficients, in which constants and these loose intercepts are held."""
    free = ~approximation.is_constant
    free[[approximation.layout.places[a].start for a in loose]] = False
    inverse = mode.information.factor(free).inverse
    return ProcessPredictor(approximation.processes, approximation.setting.parameters, mode.x, inverse.root), inverse


def _setting(family: Family, blank: list[Process], data: Data) -> Setting:
    parameters, sample = family.owners, data.sample(FEW_ROWS, 0)
    offsets = np.average(data.offsets, axis=1, weights=data.observed.weights)[parameters]
    intercepts = data.observed.starting_raw(family) - offsets
    start = intercepts * [blank[index].inputs.intercept for index in parameters]
    raw = start[:, None] + np.array(sample.offsets)[parameters]
    rounding = _ROUNDING * has_kink(family, raw, sample.observed)
    return Setting(family, parameters, intercepts, starting_units(family, raw, sample.observed), rounding)
