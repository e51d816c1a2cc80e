"""Growing the members' trees side by side, one parameter at a time, for as long as held-out rows gain.

Every member sees the whole table, with no weight on the rows that it holds out. So each row has an out-of-fold
prediction at every round. Those decide when to stop. Spreads and shapes are also learned from them, since a fitted
row's own residual is too small.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nllfit.families.base import Family, Parameter
from nllfit.families.likelihood import derivatives, pack
from nllfit.families.observed import Observed
from nllfit.learning.calibration import Calibration
from nllfit.learning.head import Head
from nllfit.learning.splitter import Rows
from nllfit.learning.trees import Trees, load_lightgbm
from nllfit.methods.boosting.plan import Plan, is_about_scatter
from nllfit.plumbing.arrays import Bools, Floats
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.progress import report

if TYPE_CHECKING:
    from lightgbm import Booster, Dataset

_SWEEPS = 3
_WORTH_A_SWEEP = 0.02
"""The nats a row that the other parameters must have gained, for one to be taken up again."""
_CONSTANT_STEPS, _SETTLED = 25, 1e-3
"""Of Fisher scoring for a constant: the most steps, and the step at which it ends."""
_LEAST_INFORMATION = 1e-4
"""As a share of the mean. It keeps the step finite in a row whose prediction is nearly certain."""


class TrainingRows(NamedTuple):
    """The rows that are fitted, then any that only validate."""

    observed: Observed
    offsets: Floats
    hidden: Bools
    """(members, rows): those that each member holds out."""
    judged: Rows


class Columns(NamedTuple):
    """What one parameter's trees may split on."""

    dataset: Dataset
    settings: dict[str, Any]


class Grown(NamedTuple):
    members: list[list[Trees]]
    constants: Floats
    out_of_fold: Floats
    """The outputs, (rows, k), of the members that held each row out."""
    fitted: Floats
    """Those of all the members."""
    history: list[float]


@dataclass
class Grower:
    family: Family
    head: Head
    table: TrainingRows
    plan: Plan
    seed: int
    deadline: float

    def __post_init__(self) -> None:
        (observed, offsets, hidden, judged), k = self.table, len(self.head.unit)
        self._outputs, self._constants = np.zeros((len(hidden), k, len(observed))), np.zeros(k)
        self._trees: list[list[list[Trees]]] = [[[] for _ in range(k)] for _ in hidden]
        voices = hidden | ~hidden.any(axis=0)  # A row that none holds out hears from all.
        self._voices, self._is_fitted = voices / voices.sum(axis=0), ~hidden.all(axis=0)
        self._terms = pack(self.family, observed)
        self._judge = Calibration(self.family, self.head, observed[judged], offsets[judged])
        self._history: list[float] = []

    def grow(self, columns: Sequence[Columns | None]) -> Grown:
        """`columns` has an entry for each parameter, with None for one that is a constant."""
        free = [
            (parameter, at, own)
            for (parameter, at), own in zip(self.family.layout(), columns, strict=True)
            if self.head.unit[at].any()
        ]
        free.sort(key=lambda entry: is_about_scatter(entry[0]))
        for _, at, _ in free:
            self._fit_constants(at)
        loss, when_left = self._profile(), dict.fromkeys(range(len(free)), np.inf)
        for _ in range(_SWEEPS):
            for place, (parameter, at, own) in enumerate(free):
                if when_left[place] - loss > _WORTH_A_SWEEP:
                    if own is None or is_about_scatter(parameter):
                        self._fit_constants(at)
                    if own is not None:
                        self._grow(parameter, at, own)
                    loss = when_left[place] = self._profile()
        members = [[Trees.joined(parts) for parts in member] for member in self._trees]
        fitted = self._outputs.mean(axis=0).T + self._constants
        return Grown(members, self._constants, self._out_of_fold().T, fitted, self._history)

    def _out_of_fold(self, rows: Rows | slice = slice(None)) -> Floats:
        """(k, rows), with the constants."""
        return np.einsum("mkr,mr->kr", self._outputs[:, :, rows], self._voices[:, rows]) + self._constants[:, None]

    def _loss(self, rounds: int) -> tuple[Floats, float]:
        """The best shift of the spreads on the judged rows, and the NLL with it."""
        return self._judge.best(self._out_of_fold(self.table.judged).T[:, None], rounds)

    def _profile(self) -> float:
        shift, loss = self._loss(rounds=50)
        self._constants, self._judge.latest = self._constants + shift, None
        return loss

    def _raw(self, outputs: Floats) -> Floats:
        """Both have shape (k, rows)."""
        return self.head.raw(outputs.T, self.table.offsets).T

    def _gradient(self, outputs: Floats, at: slice) -> Floats:
        """Of each row's weighted NLL in some outputs. It is 0 where it would push one past its bound."""
        slopes = derivatives(self.family, self._raw(outputs), self._terms, second=False).gradient[at]
        lower, upper = self.head.bounds[:, at, None]
        is_free = np.where(slopes > 0, outputs[at] > lower, outputs[at] < upper) & np.isfinite(slopes)
        return np.where(is_free, slopes * self.head.unit[at, None], 0.0)

    def _information(self, outputs: Floats, at: slice) -> Floats:
        """Weighted, and in the units of the outputs. That of a censored row is overstated, which only slows it."""
        observed = self.table.observed
        # Shapes hardly move it. Held at their means, they let many more rows share an integral.
        is_shape = np.array([self.family.parameters[owner].role == "shape" for owner in self.family.owners])
        outputs = np.where(is_shape[:, None], outputs.mean(axis=1, keepdims=True), outputs)
        found = self.family.information(self._raw(outputs).T, observed.given, rough=True).T[at]
        found = np.nan_to_num(found * self.head.unit[at, None] ** 2, posinf=0)
        usual = found.mean(axis=1, keepdims=True)
        return np.where(usual > 0, np.maximum(found, _LEAST_INFORMATION * usual), 1.0) * observed.weights

    def _fit_constants(self, at: slice) -> None:
        information = self._information(self._out_of_fold(), at) @ self._is_fitted
        before, damping = np.zeros(len(information)), 1.0
        for _ in range(_CONSTANT_STEPS):
            step = (self._gradient(self._out_of_fold(), at) @ self._is_fitted / information).clip(-0.5, 0.5)
            damping, before = damping / 2 if step @ before < 0 else damping, step
            self._constants[at] -= damping * step
            if damping * np.abs(step).max() < _SETTLED:
                break

    def _grow(self, parameter: Parameter, at: slice, columns: Columns) -> None:
        """Add trees to one parameter, and keep them up to the round at which the judged rows did best."""
        plan, lightgbm, is_scatter = self.plan, load_lightgbm(), is_about_scatter(parameter)
        members, start = range(len(self._outputs)), self._outputs[:, at].copy()
        settings = plan.settings(parameter) | columns.settings
        seeds = np.random.default_rng([self.seed, len(self._history)]).integers(2**31, size=start.shape[:2])
        boosters = [[lightgbm.Booster(settings | {"seed": int(s)}, columns.dataset) for s in own] for own in seeds]
        honest = self._out_of_fold()
        # Weighting a location by 1 / sigma, and not its square, keeps the noisy rows from being ignored.
        emphasis = 1.0 if is_scatter else np.exp(self.head.widening @ (honest - self._constants[:, None]))
        shared = [
            j for j, owner in enumerate(self.family.owners) if not is_about_scatter(self.family.parameters[owner])
        ]

        def advance(information: Floats, rounds: int, member: int) -> None:
            outputs = self._outputs[member] + self._constants[:, None]
            if is_scatter:
                outputs[shared] = honest[shared]
            weights = emphasis * ~self.table.hidden[member]
            # LightGBM's penalties then count in rows.
            weights = weights / ((information * weights).sum(axis=1, keepdims=True) / np.count_nonzero(weights))
            curvatures = information * weights
            slopes = self._gradient(outputs, at) * weights
            for column, booster in enumerate(boosters[member]):
                own, first = self._outputs[member, at.start + column], start[member, column]
                own[:] = first + _add_trees(booster, rounds, own - first, slopes[column], curvatures[column])

        lowest, best, kept = self._loss(rounds=2)[1], start, np.zeros(seeds.shape, int)
        grown, losses = max(sum(map(len, trees[at.start])) for trees in self._trees), [lowest]
        for check, rounds in enumerate(plan.strides(grown)):
            report(f"{parameter.name}, held-out NLL {lowest:.4f}")
            # The information in a rate or a chance follows its value, which moves ever more slowly.
            if not check or (parameter.link.unitless and not is_scatter and check.bit_count() == 1):
                information = self._information(self._out_of_fold(), at)
            map_threads(partial(advance, information, rounds), members)
            losses.append(self._loss(rounds=2)[1])
            if losses[-1] < lowest:
                lowest, best = losses[-1], self._outputs[:, at].copy()
                kept = np.array([[booster.current_iteration() for booster in own] for own in boosters])
            if plan.has_stalled(losses) or time.monotonic() > self.deadline:
                break
        self._outputs[:, at], self._history = best, self._history + losses[1:]
        for member, column in np.ndindex(seeds.shape):
            self._trees[member][at.start + column].append(Trees.of(boosters[member][column], int(kept[member, column])))


def _add_trees(booster: Booster, rounds: int, sums: Floats, gradient: Floats, curvature: Floats) -> Floats:
    """From each row's sum over the booster's trees to the same after more rounds.

    Those follow one quadratic model of the NLL, as a step of Fisher scoring does, so they need no new derivatives.
    """
    at_zero, seen = gradient - curvature * sums, []

    def objective(now: Floats, _: Dataset) -> tuple[Floats, Floats]:
        return at_zero + curvature * now, curvature

    def look(now: Floats, _: Dataset) -> tuple[str, float, bool]:
        seen.append(now)
        return "none", 0.0, False

    booster.reset_parameter({"verbose": -1})  # LightGBM keeps that for each thread, and this one may be new.
    for _ in range(rounds):
        booster.update(fobj=objective)
    booster.eval_train(look)
    return seen[0]
