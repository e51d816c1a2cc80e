"""Trees as plain arrays, against LightGBM's own predictions."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose

from nllfit.learning.trees import Trees


def grown(y_of):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3))
    x[rng.random(500) < 0.2, 0] = np.nan
    return lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(x, y_of(x)), 30)


@pytest.mark.parametrize(
    "y_of", [lambda x: np.nan_to_num(x[:, 0], nan=2) + x[:, 1] * x[:, 2], lambda x: 0 * x[:, 1] + 3]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_predictions_are_lightgbms_with_gaps_in_any_column(y_of, dtype):
    booster, rng = grown(y_of), np.random.default_rng(1)
    x = np.where(rng.random((3000, 3)) < 0.2, np.nan, rng.normal(size=(3000, 3))).astype(dtype)
    assert_allclose(Trees.of(booster).predict(x), booster.predict(x, num_threads=1), atol=1e-12)


def with_factors():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(0, 70, 3000), rng.normal(size=3000), rng.integers(0, 3, 3000)]).astype(float)
    y = np.sin(x[:, 0]) * x[:, 1] + (x[:, 2] == 1)
    x[rng.random(x.shape) < 0.1] = np.nan
    data = lightgbm.Dataset(x, y, categorical_feature=[0, 2])
    return lightgbm.train({"verbose": -1, "num_threads": 1, "num_leaves": 12}, data, 20), np.vstack(
        [x[:600], [99, 0, 7]]
    )


def test_factors_and_shapley_values_are_lightgbms():
    booster, x = with_factors()
    trees, players = Trees.of(booster), np.arange(3, dtype=np.int32)
    assert_allclose(trees.predict(x), booster.predict(x, num_threads=1), atol=1e-12)
    assert_allclose(trees.shapley_values(x, players, 3), booster.predict(x, pred_contrib=True), atol=1e-6)
    joined = Trees.joined([Trees.of(booster, 5), Trees.of(booster, 0), trees])
    assert_allclose(joined.predict(x), booster.predict(x, num_iteration=5) + booster.predict(x), atol=1e-12)


def test_damaged_arrays_are_refused():
    trees = Trees.of(grown(lambda x: x[:, 1]))
    for damage in (
        {"lefts": 0 * trees.lefts},
        {"roots": trees.roots + 10**6},
        {"values": trees.values[1:]},
        {"set_starts": 0 * trees.lefts + 5},
    ):
        with pytest.raises(ValueError, match="its trees"):
            replace(trees, **damage)
