"""The backtest's scores, and that nothing after an origin reaches its fit or its forecast."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panels import LEVELS, pinball, shop, split

import nllfit as nf
from nllfit.series import backtest
from nllfit.series.memory import Memory
from nllfit.series.reading import read_history
from nllfit.series.settings import Settings

TABLE = shop()
OPTIONS = {"horizon": 7, "static": "kind", "known": ["promotion", "price"], "steps": 60}


@pytest.fixture(scope="module")
def forecaster():
    return nf.fit_series(split(TABLE, 14)[0], **OPTIONS)


def backtest_with_paths(forecaster, table, monkeypatch):
    drawn, draw = [], backtest.draw_paths
    with monkeypatch.context() as patch:
        patch.setattr(backtest, "draw_paths", lambda *arguments: drawn.append(draw(*arguments)) or drawn[-1])
        return forecaster.backtest(table, origins=2), np.moveaxis(drawn[0], 2, 0)


def test_nothing_after_the_origin_reaches_a_forecast(forecaster, monkeypatch):
    """The backtest's paths are, to the last draw, those of a fit that was never given the later rows."""
    history, later = split(TABLE, 14)
    future, beyond = split(later, 7)
    honest = forecaster.forecast(history, future.drop(columns="y")).paths
    newcomer = later[later["id"] == "000"].assign(id="0", kind="new", price=1e-3)
    tampered = pd.concat([history, future.assign(y=10**6), beyond.assign(y=0, price=1e4, promotion=True), newcomer])
    assert_array_equal(backtest_with_paths(forecaster, tampered.sample(frac=1, random_state=0), monkeypatch)[1], honest)


def test_no_value_reaches_the_features_of_its_own_step_or_an_earlier_one():
    settings, is_late = Settings(), TABLE["date"] >= "2024-03-01"
    tables = TABLE, TABLE.assign(y=TABLE["y"].mask(is_late, TABLE["y"][::-1].to_numpy()))
    panels = [read_history(table, settings)[0] for table in tables]
    memory = Memory([7], True, True, 100.0, 10.0)

    def features(panel):
        steps = memory.follow(memory.blank(len(panel)), panel.y, panel.stops, panel.lengths)
        return [memory.features(state, step, expectation) for step, _, state, expectation in steps]

    agree = list(map(np.array_equal, *map(features, panels)))
    assert agree == [True] * 61 + [False] * 93  # The 1st of March is the 61st day.


def test_scores_are_those_of_their_definitions(forecaster, monkeypatch):
    table = TABLE.assign(y=TABLE["y"].mask(TABLE.index == 141))
    scores, paths = backtest_with_paths(forecaster, table, monkeypatch)
    values = table["y"].to_numpy().reshape(60, -1)
    past, seen = values[:, :-14], ~np.isnan(values[:, -14:-7].ravel())
    y, scale = values[:, -14:-7].ravel()[seen], np.repeat(np.abs(past[:, 7:] - past[:, :-7]).mean(axis=1), 7)[seen]
    quantiles = np.quantile(paths, LEVELS, axis=0, method="inverted_cdf").reshape(9, -1).T[seen]
    covered = np.mean((quantiles[:, 0] <= y) & (y <= quantiles[:, -1]))
    ours = [2 * pinball(y, quantiles).sum() / y.sum(), np.mean(np.abs(y - quantiles[:, 4]) / scale), covered, 419]
    error = np.abs(y - past[:, -7:].ravel()[seen])
    assert_allclose(scores.loc["2024-05-20"], [ours, [error.sum() / y.sum(), np.mean(error / scale), np.nan, 419]])
    assert scores.loc["all", "rows"].tolist() == [839, 839]
    assert scores.loc[("all", "network"), "wql"] < scores.loc[("all", "seasonal naive"), "wql"] / 2


def test_too_many_origins_are_refused(forecaster):
    with pytest.raises(nf.InputError, match="room for 21 forecasts of 7 steps, not 30"):
        forecaster.backtest(TABLE, origins=30)
