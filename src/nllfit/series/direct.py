"""Direct forecasts of each step's typical value, from lags: by two sets of boosted trees, and by a linear model.

The network reaches a far step through all those before it. These go there at once, so they err differently.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nllfit.learning.trees import Trees, load_lightgbm
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.schema import stored
from nllfit.series.arrays import Floats, Integers, Mask
from nllfit.series.covariates import Given
from nllfit.series.holdouts import MEMBERS, Holdouts
from nllfit.series.lags import Lags, LagTable
from nllfit.series.settings import Settings

_ROWS = 40_000, 100_000
"""A panel has this many training rows or, up to the second number, one for every `_CELLS_PER_ROW` cells."""
_CELLS_PER_ROW = 10
_MOST_REPEATS = 8
"""The origins from which one value is forecast in training."""
_HUBER = 3
"""In median absolute changes. Larger errors count in proportion, not as squares (Huber, 1964)."""
_MOST_ROUNDS, _PATIENCE = 300, 30
_LEAF_ROWS = 20
_BOOSTING = {
    "objective": "huber",
    "learning_rate": 0.12,
    "num_leaves": 31,
    "min_data_in_leaf": _LEAF_ROWS,
    "bagging_fraction": 0.5,
    "bagging_freq": 4,
    "feature_fraction": 0.4,
    "max_bin": 63,
    "num_threads": 1,
    "force_col_wise": True,
    "deterministic": True,
    "verbose": -1,
}
_RIDGE = 0.01
"""As a share of the rows' weight, on standardised columns."""
_MOST_DEVIATIONS = 5
_REWEIGHTINGS = 3
_FADING = 8
"""What the latest values say is taken to have halved after this part of the horizon."""


class _Examples(NamedTuple):
    inputs: Floats
    baseline: Floats
    ahead: Integers
    changes: Floats

    def take(self, rows: Mask) -> "_Examples":
        return _Examples(self.inputs[rows], self.baseline[rows], self.ahead[rows], self.changes[rows])


@stored("series.linear", "centre scale horizon slopes")
@dataclass(frozen=True)
class LinearOnLags:
    """Each column has one slope for the near steps and another for the far. Unlike trees, it can extrapolate."""

    centre: Floats
    scale: Floats
    horizon: int
    slopes: Floats

    @staticmethod
    def learn(examples: _Examples, horizon: int) -> "LinearOnLags":
        """Ridge regression under Huber's loss, by iteratively reweighted least squares."""
        inputs = np.ma.masked_invalid(examples.inputs)
        centre, scale = inputs.mean(axis=0).filled(0), inputs.std(axis=0).filled(0)
        blank = LinearOnLags(centre, np.where(scale > 0, scale, np.inf), horizon, np.empty(0))
        design, response = blank._design(examples), examples.changes - examples.baseline
        residuals = response
        for _ in range(_REWEIGHTINGS):
            usual = _usual_size(residuals)
            weights = (usual / np.maximum(np.abs(residuals), usual)).astype(np.float32)
            weighted = design.T * weights
            slopes = np.linalg.solve(
                weighted @ design + _RIDGE * weights.sum() * np.eye(len(weighted)), weighted @ response
            )
            residuals = response - design @ slopes
        return LinearOnLags(blank.centre, blank.scale, horizon, slopes)

    def predict(self, table: LagTable | _Examples) -> Floats:
        return table.baseline + self._design(table) @ self.slopes

    def _design(self, table: LagTable | _Examples) -> Floats:
        standard = np.nan_to_num((table.inputs - self.centre) / self.scale).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        columns = np.column_stack([standard, np.ones(len(standard))]).astype(np.float32)
        return np.hstack([columns, columns / (1 + _FADING * table.ahead[:, None] / self.horizon)], dtype=np.float32)


@stored("series.trees", "trees from_baseline")
@dataclass(frozen=True)
class TreesOnLags:
    trees: Trees
    from_baseline: bool
    """Whether they correct the seasonal baseline. Where known columns explain much, that mostly adds its own noise."""

    @staticmethod
    def learn(
        examples: _Examples, from_baseline: bool, seed: int, rounds: int, held: _Examples | None = None
    ) -> "TreesOnLags":
        lightgbm = load_lightgbm()

        def dataset(part: _Examples) -> Any:
            return lightgbm.Dataset(part.inputs, part.changes - from_baseline * part.baseline)

        # A round moves no forecast by more than the threshold, so trees that start further off need a wider one.
        threshold = max(
            _HUBER * _usual_size(examples.changes - examples.baseline),
            _usual_size(examples.changes) / 2 * (not from_baseline),
        )
        # Random thresholds smooth the small corrections to a baseline, and make the two sets differ more.
        options = _BOOSTING | {"alpha": threshold, "extra_trees": from_baseline, "seed": seed}
        if held is None or not len(held.changes):
            booster = lightgbm.train(options, dataset(examples), rounds)
        else:
            options |= {"early_stopping_round": _PATIENCE}
            booster = lightgbm.train(options, dataset(examples), rounds, [dataset(held)])
        return TreesOnLags(Trees.of(booster), from_baseline)

    def predict(self, table: LagTable | _Examples) -> Floats:
        return self.from_baseline * table.baseline + self.trees.predict(table.inputs)


@stored("series.direct", "lags models")
@dataclass(frozen=True)
class DirectModels:
    lags: Lags
    models: list[LinearOnLags | TreesOnLags]

    def predict(self, given: Given, origins: Integers, steps: int) -> Floats:
        """(origins, steps, models), with NaN where a series has shown no level lately."""
        table = self.lags.table(given, np.repeat(origins, steps), (origins[:, None] + np.arange(steps)).ravel())
        values = [table.scale.value(model.predict(table)) for model in self.models]
        return np.stack(values, axis=-1).reshape(len(origins), steps, -1)


class DirectFit:
    """Cross-fits the direct models on the members' holdouts, and then refits those that are wanted to all the rows."""

    def __init__(
        self, lags: Lags, given: Given, holdouts: Holdouts, settings: Settings, rng: np.random.Generator
    ) -> None:
        panel, horizon = given.panel, settings.horizon
        self.lags, self.horizon, self.seed = lags, horizon, int(rng.integers(2**31))
        self.rounds = min(settings.steps or _MOST_ROUNDS, _MOST_ROUNDS)
        seen = np.flatnonzero(~np.isnan(panel.y))
        count = min(int(np.clip(len(seen) // _CELLS_PER_ROW, *_ROWS)), len(seen) * min(horizon, _MOST_REPEATS))
        cells = np.sort(np.resize(rng.permutation(seen), count))
        origins = cells - rng.integers(horizon, size=count)
        has_a_cycle = origins >= panel.firsts[panel.owners[cells]] + lags.seasons[-1]
        cells, origins = cells[has_a_cycle], origins[has_a_cycle]
        table = lags.table(given, origins, cells)
        examples = _Examples(table.inputs, table.baseline, table.ahead, table.scale.change(panel.y[cells]))
        is_usable = np.isfinite(examples.changes)
        self.examples, self.holders = examples.take(is_usable), holdouts.members[cells[is_usable]]

    @property
    def is_possible(self) -> bool:
        """Whether every member has rows enough for a few leaves."""
        return all(np.count_nonzero(self.holders != member) > 4 * _LEAF_ROWS for member in range(MEMBERS))

    def cross_fit(self) -> list[DirectModels]:
        """For each member, models that did not learn from its holdout."""

        def fit(member: int) -> DirectModels:
            examples, held = self.examples.take(self.holders != member), self.examples.take(self.holders == member)
            trees = [TreesOnLags.learn(examples, base, self.seed, self.rounds, held) for base in (True, False)]
            return DirectModels(self.lags, [LinearOnLags.learn(examples, self.horizon), *trees])

        return map_threads(fit, range(MEMBERS))

    def refit(self, crossed: list[DirectModels], is_wanted: Mask) -> DirectModels | None:
        def fit(place: int) -> LinearOnLags | TreesOnLags:
            trees = [model for direct in crossed if isinstance(model := direct.models[place], TreesOnLags)]
            if not trees:
                return LinearOnLags.learn(self.examples, self.horizon)
            rounds = round(np.mean([len(model.trees) for model in trees]))
            return TreesOnLags.learn(self.examples, trees[0].from_baseline, self.seed, rounds)

        models = map_threads(fit, np.flatnonzero(is_wanted).tolist())
        return DirectModels(self.lags, models) if models else None


def _usual_size(values: Floats) -> float:
    """The median absolute value, of those that are not 0."""
    return float(np.median(np.abs(values[values != 0]))) if values.any() else 1.0
