"""The steps of a boosting fit, from a problem to its record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nllfit.errors import InputError, unknown
from nllfit.families.base import Family
from nllfit.families.distribution import Distribution
from nllfit.families.observed import Observed
from nllfit.fits.hold_out import OutOfFold, table_rows
from nllfit.fits.problem import Problem
from nllfit.fits.record import Fit
from nllfit.formula.frame import Frame
from nllfit.learning.dependence import residuals_of
from nllfit.learning.folds import Divider, Units
from nllfit.learning.head import learn_head
from nllfit.learning.judging import RECALIBRATED, describe, edf_from_optimism, held_out_scores
from nllfit.learning.recalibration import recalibrated
from nllfit.learning.recalibration.fitting import learn_recalibration
from nllfit.learning.sides import LearnerSides, sum_offsets, warn_if_constant
from nllfit.learning.splitter import Rows
from nllfit.learning.trees import load_lightgbm
from nllfit.methods.boosting.growing import Columns, Grower, Grown, TrainingRows
from nllfit.methods.boosting.inputs import FactorInput, Input, by_column, learn_inputs, matrix
from nllfit.methods.boosting.plan import Plan, column_share
from nllfit.methods.boosting.predictor import BoostingPredictor
from nllfit.plumbing.arrays import Bools, Floats
from nllfit.plumbing.parallel import one_blas_thread, thread_count
from nllfit.scores.likelihood import nll

if TYPE_CHECKING:
    from nllfit.methods.boosting import Boosting

_FEWEST_ROWS = 8
_FEWEST_FOLDS = 5
"""Fewer members each still hold out only one part in so many."""
_MOST_JUDGED = 50_000


def fit_boosting(problem: Problem, options: Boosting) -> Fit:
    with np.errstate(all="ignore"), one_blas_thread():
        return _Fitting(problem, options).fit()


class _Fitting:
    def __init__(self, problem: Problem, options: Boosting) -> None:
        sides = LearnerSides(problem)
        frames = [problem.read(sides.variables).only]
        if problem.n_rows < _FEWEST_ROWS:
            raise InputError(
                f"Boosting needs {_FEWEST_ROWS} rows or more, to hold some out. There are {problem.n_rows}."
            )
        warn_if_constant(problem, "boosting")
        if problem.hold_out.validation is not None:
            frames.append(problem.read_validation(sides.variables))
        self.problem, self.family, self.frames = problem, problem.family, frames
        self.plan, self.inputs = Plan.of(options, problem.n_rows), learn_inputs(sides.every_input, problem)
        self.offset_terms = [sides.offsets[owner] for owner in self.family.owners]
        self.observed = Observed.joined([problem.outcome.observe(frame) for frame in frames])
        self.offsets = np.concatenate([sum_offsets(self.offset_terms, frame) for frame in frames])
        self.fitted = np.arange(problem.n_rows)
        self.head = learn_head(self.family, self.observed[self.fitted], self.offsets[self.fitted], sides.fixed)
        self.divider = Divider(problem.frames, sides.every_input, problem.hold_out)
        self.columns = _columns(problem, sides, self.inputs, frames, options.monotone or {})

    def fit(self) -> Fit:
        problem, marks, y = self.problem, self.divider.marks(self.frames[0]), self.observed.y[self.fitted]
        units = self.divider.units(marks, y)
        table, grown = self._grow(units, marks)

        def residuals(rows: Rows) -> Floats:
            return residuals_of(self._predicted(grown.out_of_fold, rows), self.observed[rows])

        # Only a fit shows whether neighbouring rows share more than their inputs explain.
        if not units.are_runs and (runs := self.divider.runs(marks, y, residuals)):
            units, (table, grown) = runs, self._grow(runs, marks)

        is_validated = len(self.frames) > 1
        judged = table.judged if is_validated else table.judged[_at_least_one(units.is_new(marks)[table.judged])]
        plain = self._predicted(grown.out_of_fold, judged)
        keys = None if is_validated else units.keys(marks)[judged]
        recalibration = learn_recalibration(plain, self.observed[judged], keys)
        scores = held_out_scores(held := recalibrated(plain, recalibration), self.observed[judged])
        folds = [table_rows(self.frames[0], np.flatnonzero(rows)) for rows in table.hidden[:, self.fitted]]
        places = table_rows(self.frames[-1], judged - is_validated * problem.n_rows)
        problem.out_of_fold = OutOfFold(places, held, self.observed[judged], keys, folds)

        own = recalibrated(self._predicted(grown.fitted, self.fitted), recalibration)
        loglik = -float(self.observed.weights[self.fitted] @ nll(own, self.observed[self.fitted]))
        place = f"On {len(judged):,} validation rows" if is_validated else f"Out of fold, on {len(judged):,} rows"
        notes = [self._describe(grown), f"{place}: {describe(scores)}."]
        notes += [RECALIBRATED] * (recalibration is not None)
        notes += [f"Rows were held out {units.manner}."] * (not is_validated)
        return Fit(
            BoostingPredictor(self.inputs, grown.members, grown.constants, self.offset_terms, self.head, recalibration),
            "stopped",
            loglik=loglik,
            edf=edf_from_optimism(loglik, scores, problem.total_weight),
            values={f"held_out_{name}": np.array(score) for name, score in scores.items()},
            history=grown.history,
            notes=notes,
        )

    def _grow(self, units: Units, marks: Floats) -> tuple[TrainingRows, Grown]:
        rng, members = np.random.default_rng(self.problem.seed), self.plan.members
        hidden = np.zeros((members, len(self.observed)), bool)
        if units.time:  # Half of the members hold out the latest rows, and the others learn from them.
            hidden[::2, units.folds(marks, 1, rng).held[0]] = True
        else:
            count = min(max(members, _FEWEST_FOLDS) if members < 4 else members, units.count(marks))
            parts = units.splitter(marks, rng).parts(self.fitted, [1 / max(count, 2)] * max(count, 2))
            for member in range(members):
                hidden[member, parts[member % count]] = True
        if len(self.frames) > 1:
            hidden[:, len(self.fitted) :] = True
            hidden[:, self.fitted] &= members > 1  # A lone member has no others to fit what it would hold out.
        judged = np.flatnonzero(hidden.any(axis=0))
        judged = judged[judged >= len(self.fitted)] if len(self.frames) > 1 else judged
        judged = judged if len(judged) <= _MOST_JUDGED else np.sort(rng.choice(judged, _MOST_JUDGED, replace=False))
        table = TrainingRows(self.observed, self.offsets, hidden, judged)
        grower = Grower(self.family, self.head, table, self.plan, self.problem.seed, self.problem.deadline)
        return table, grower.grow(self.columns)

    def _predicted(self, outputs: Floats, rows: Rows) -> Distribution:
        raw = self.head.raw(outputs[rows], self.offsets[rows])
        return Distribution(self.family, self.family.linked(raw) | self.observed[rows].given)

    def _describe(self, grown: Grown) -> str:
        counts = [f"{len(grown.members[0][at.start]):,} for {p.name}" for p, at in self.family.layout()]
        return (
            f"{self.plan.members} member{'s' * (self.plan.members > 1)} with up to {self.plan.leaves} leaves a tree, "
            f"at a learning rate of {self.plan.learning_rate:g}. Rounds kept: {', '.join(counts)}."
        )


def _at_least_one(chosen: Bools) -> Bools:
    return chosen | ~chosen.any()


def _columns(
    problem: Problem, sides: LearnerSides, inputs: list[Input], frames: Sequence[Frame], monotone: Any
) -> list[Columns | None]:
    """For each parameter. All share one binned copy of the inputs."""
    sources, lightgbm = by_column(inputs), load_lightgbm()
    signs = _signs(problem.family, sources, {str(variable) for variable in sides.inputs[0]}, monotone)
    if not sources:
        return [None] * len(sides.inputs)
    factors = [j for j, each in enumerate(sources) if isinstance(each, FactorInput) and not each.is_ordered]
    settings = {"verbose": -1, "feature_pre_filter": False, "min_data_in_bin": 1, "num_threads": thread_count()}
    values = matrix(inputs, *frames)
    dataset = lightgbm.Dataset(values, np.zeros(len(values)), categorical_feature=factors, params=settings).construct()
    varying = [j for j in range(len(sources)) if dataset.feature_num_bin(j) > 1]

    found: list[Columns | None] = []
    for place, (parameter, own) in enumerate(zip(problem.family.parameters, sides.inputs, strict=True)):
        # A spread that moved with a monotone input could turn a quantile back, so it does only if its formula says so.
        is_stated = parameter.name in problem.sides
        allowed = [j for j in varying if sources[j].variable in own and (is_stated or not signs[j])]
        limits: dict[str, Any] = {"interaction_constraints": [allowed]} if allowed != varying else {}
        limits |= {"monotone_constraints": signs} if place == 0 and any(signs) else {}
        # Columns are drawn before the constraint is applied, and a tree that drew none of its own would be wasted.
        limits["feature_fraction"] = column_share(len(allowed)) if allowed == varying else 1.0
        found.append(Columns(dataset, limits) if allowed else None)
    return found


def _signs(family: Family, sources: list[Input], names: set[str], monotone: Any) -> list[int]:
    """For each column of the matrix."""
    for name in monotone.keys() - names:
        raise unknown("input to make monotone", name, sorted(names))
    if any(monotone.values()) and family.parameters[0].columns:
        raise InputError(f"A {family.name} has no one location that monotone could constrain.")
    signs = [monotone.get(str(each.variable), 0) for each in sources]
    constrained = {name for each, sign in zip(sources, signs, strict=True) if sign for name in each.variable.columns}
    for each, sign in zip(sources, signs, strict=True):
        if sign and isinstance(each, FactorInput) and not each.is_ordered:
            raise InputError(f"The levels of {str(each.variable)!r} have no order, so it cannot be monotone.")
        if not sign and str(each.variable) in names and (shared := constrained & set(each.variable.columns)):
            raise InputError(f"{min(shared)!r} is to be monotone, but {each.variable} would let it act freely.")
    return signs
