"""Laplace's approximation as a function of the hyperparameters, in which each search for a mode helps the next."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nllfit.methods.gp.laplace import Approximation, LatentMode, Setting
from nllfit.methods.gp.predictor import Process
from nllfit.methods.gp.search import TOLERANCE, Data
from nllfit.plumbing.arrays import Floats


class LaplaceEvidence:
    """Minus the log evidence, from each process's log hyperparameters and then the constant parameters' raw values."""

    def __init__(
        self, setting: Setting, processes: list[Process], data: Data, earlier: LaplaceEvidence | None = None
    ) -> None:
        self.setting, self.processes, self.data = setting, processes, data
        # On many rows steps are costly, and a gain that is this small for each row changes no prediction.
        self.tolerance = 10 * TOLERANCE if len(data) < 2500 else 1e-5 * len(data)
        self.best: tuple[Approximation, LatentMode] | None = earlier.best if earlier else None
        """Where the next search for a mode starts."""
        self.least = np.inf

    def __call__(self, logs: Floats) -> tuple[float, Floats]:
        approximation, mode = self.solve(logs)
        if not np.isfinite(mode.value):
            return np.inf, 0 * logs
        of_kernels = [approximation.kernel_gradient(mode, index) for index in range(len(self.processes))]
        return mode.value, np.concatenate([*of_kernels, mode.gradient[approximation.is_constant]])

    def solve(self, logs: Floats, is_final: bool = False) -> tuple[Approximation, LatentMode]:
        """In the final fit the constants are free to move, for it may have more rows and points than the search."""
        *own, constants = split_by_process(self.processes, logs)
        processes = [replace(process, logs=part) for process, part in zip(self.processes, own, strict=True)]
        new = Approximation(self.setting, processes, self.data)
        starts = [new.first.copy(), *(_carried_over(*self.best, new) if self.best else [])]
        for start in starts:
            start[new.is_constant] = constants
        if is_final:  # Where the support moves with the constants, the learned ones may rule out a new row.
            starts.append(new.first)
        movable = ~new.layout.is_location & (is_final | ~new.is_constant)
        mode = new.settle(starts, movable, self.tolerance if is_final else self.tolerance / 10)
        if mode.value < self.least:
            self.best, self.least = (new, mode), mode.value
        return new, mode


def split_by_process(processes: list[Process], logs: Floats) -> list[Floats]:
    return np.split(logs, np.cumsum([len(process.covariance) for process in processes]))


def _carried_over(old: Approximation, mode: LatentMode, new: Approximation) -> list[Floats]:
    """Starts from an earlier mode: the same function at the inducing points, and if they fit, the same coefficients."""
    x = new.first.copy()
    x[~new.is_weight] = mode.x[~old.is_weight]
    for index, before, after in zip(new.layout.designs, old.weights, new.weights, strict=True):
        process, earlier = new.processes[index], old.processes[index]
        x[after] = process.whiten(earlier.combined(process.points, mode.x[before]))
    return [x, mode.x.copy()] if old.weights == new.weights else [x]
