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


def test_damaged_arrays_are_refused():
    trees = Trees.of(grown(lambda x: x[:, 1]))
    for damage in ({"lefts": 0 * trees.lefts}, {"roots": trees.roots + 10**6}, {"values": trees.values[1:]}):
        with pytest.raises(ValueError, match="its trees"):
            replace(trees, **damage)
