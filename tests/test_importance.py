"""Permutation importance, against its closed form in a linear model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nllfit as nf


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(20_000, 3)), columns=["weak", "strong", "idle"])
    data["y"] = rng.normal(data["weak"] / 2 + 2 * data["strong"])
    return nf.fit("y ~ .", data), data


def test_shuffling_costs_the_squared_slope(fitted):
    # The residual gains slope × (x - x'), whose variance is 2 slope², and the NLL is half the squared residual.
    model, data = fitted
    importance = model.importance(data.assign(idle=data["idle"].mask(data.index % 9 == 0)))
    assert list(importance.index) == ["strong", "weak", "idle"]
    assert_allclose(importance["increase"], [4, 0.25, 0], rtol=0.05, atol=0.002)
    assert (importance["std_error"] < 0.05).all()


def test_only_the_terms_that_read_a_column_are_built_again(table, monkeypatch):
    model = nf.fit("y ~ x*g + log(z + k); sigma ~ z", table)
    donors, expected = np.random.default_rng(0).permutation(len(table)), {}
    for name in ("x", "g", "z", "k"):
        shuffled = model.predict(table.assign(**{name: table[name].to_numpy()[donors]}))
        expected[name] = (model.predict(table).logpdf(table.y) - shuffled.logpdf(table.y)).mean()
    predictor, calls = type(model.record.fit.predictor), []
    whole = predictor.matrices
    monkeypatch.setattr(predictor, "matrices", lambda *arguments: calls.append(1) or whole(*arguments))
    assert model.importance(table, repeats=1)["increase"].to_dict() == pytest.approx(expected)
    assert len(calls) == 1


def test_it_needs_rows_and_repeats(fitted):
    model, data = fitted
    with pytest.raises(nf.InputError, match="at least 2 rows"):
        model.importance(data[:1])
    with pytest.raises(nf.InputError, match="repeats"):
        model.importance(data, repeats=0)
