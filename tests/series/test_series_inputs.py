"""What the models read of a history: its running averages, its lags and its holidays. Nothing here is trained."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panels import long_table

from nllfit.series.calendar import Calendar
from nllfit.series.cells import TrainingCells
from nllfit.series.covariates import Covariates
from nllfit.series.holidays import Holidays
from nllfit.series.lags import Lags
from nllfit.series.memory import Memory
from nllfit.series.reading import read_history
from nllfit.series.replay import replay
from nllfit.series.settings import Settings
from nllfit.series.smoothing import running_sums
from nllfit.series.training import candidate_families, likeliest_family


def hourly(count):
    rng, hours = np.random.default_rng(0), np.arange(count)
    y = np.exp(0.5 * np.sin(2 * np.pi * hours / 24) + 0.3 * (hours % 168 > 120) + rng.normal(0, 0.01, count).cumsum())
    y *= rng.lognormal(0, 0.1, count) * np.where(rng.random(count) < 0.005, 20, 1)
    return np.where(rng.random(count) < 0.05, np.nan, 100 * y)


def features_along(memory, state, y):
    features = []
    for step, value in enumerate(y):
        expectation = memory.expect(state, step)
        features.append(memory.features(state, step, expectation))
        memory.absorb(state, step, np.array([value]), expectation)
    return np.array(features)


def test_running_sums_are_those_of_the_loop():
    kept, *added = np.random.default_rng(0).random((3, 50))
    expected = np.array(added)
    for step in range(1, 50):
        expected[:, step] += kept[step] * expected[:, step - 1]
    assert_allclose(running_sums(kept, np.array(added)), expected)


@pytest.mark.parametrize("relative", [True, False])
def test_a_replay_ends_where_following_each_step_does(relative, monkeypatch):
    y, memory = hourly(1300), Memory([24, 168], relative, False, 100.0, 30.0)
    followed = memory.blank(1)
    with np.errstate(all="ignore"):
        list(memory.follow(followed, y, np.array([1100]), np.array([1100])))
        expected = features_along(memory, followed.rewound(0), y[1100:])
        assert_allclose(features_along(memory, replay(memory, y[:1100]), y[1100:]), expected, atol=0.15)
        monkeypatch.setattr("nllfit.series.replay._ROUNDS", 40)
        assert_allclose(features_along(memory, replay(memory, y[:1100]), y[1100:]), expected, atol=1e-4)
        assert_array_equal(features_along(memory, followed.for_steps(80), y[1100:1180]), expected[:80])


def test_lags_read_nothing_from_their_origin_on():
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=900)
    table = long_table(rng.poisson(50, (2, 900)), days).assign(price=rng.random(1800), visits=rng.random(1800))
    settings, lags = Settings(known="price", past="visits", holidays="US"), Lags([7], [364], True)
    panel = read_history(table, settings)[0]
    covariates, origin = Covariates.learn(panel, settings), 400
    is_later = np.arange(1800) >= origin
    past = {variable: np.where(is_later, 0.5, values) for variable, values in panel.past.items()}
    panels = panel, replace(panel, y=np.where(is_later, 7.0, panel.y), past=past)
    with np.errstate(all="ignore"):
        honest, tampered = (lags.table(covariates.encode(p), np.full(500, origin), np.arange(400, 900)) for p in panels)
    assert_allclose(honest.inputs, tampered.inputs, rtol=1e-5, atol=1e-6)
    assert_allclose(honest.scale.value(honest.baseline)[0], np.median(panel.y[origin - 35 : origin : 7]))


def test_steps_know_the_nearest_holiday():
    calendar, days = Calendar("day"), pd.date_range("2021-06-28", "2021-07-10")  # The 4th was a Sunday.
    nearness = Holidays("US", ["Independence Day"], np.empty(0)).near(calendar, calendar.steps(days)[0])
    assert nearness.is_near.tolist() == [False] * 3 + [True] * 8 + [False] * 2
    assert nearness.offsets[3:11].tolist() == [-3, -2, -1, 0, 0, 1, 2, 3] and not nearness.names[3:11].any()
    assert_array_equal(nearness.is_workday, days.day_of_week < 5)

    months = pd.date_range("2023-01-01", "2024-12-01", freq="MS")
    easter = Holidays("DE", ["Good Friday"], np.empty(0)).near(Calendar("month"), Calendar("month").steps(months)[0])
    assert months[easter.names == 0].strftime("%Y-%m").tolist() == ["2024-03"]  # Its Monday fell in April.


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda rng, shape: rng.poisson(5, shape), "negative_binomial"),
        (lambda rng, shape: rng.gamma(2, size=shape), "gamma"),
        (lambda rng, shape: rng.lognormal(size=shape), "lognormal"),
        (lambda rng, shape: rng.gamma(rng.poisson(3, shape) * 1.0), "tweedie"),
        (lambda rng, shape: rng.gamma(20, size=shape) * (rng.random(shape) < 0.7), "hurdle(gamma)"),
        (lambda rng, shape: rng.standard_t(3, shape), "student_t"),
    ],
)
def test_the_automatic_family_is_the_one_that_made_the_data(draw, expected):
    rng = np.random.default_rng(0)
    panel = read_history(long_table(draw(rng, (20, 100))), Settings())[0]
    families = candidate_families(panel.y, allows_zero=False)
    with np.errstate(all="ignore"):
        cells = TrainingCells.of(panel, Settings(family=families[0]), rng)
        assert str(likeliest_family(cells, families, rng)) == expected
