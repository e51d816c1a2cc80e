"""What is learned from backtests, on simulated paths and errors whose truth is known. Nothing here is trained."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panels import long_table
from scipy import stats

from nllfit.families.support import COUNT, POSITIVE, REAL
from nllfit.series.adjustment import PathAdjustment, UnboundedPaths, smoothed
from nllfit.series.holdouts import MEMBERS, Holdouts
from nllfit.series.reading import read_history
from nllfit.series.settings import Settings
from nllfit.series.shocks import SharedShocks


def adjusted(paths, actual, support, direct=None):
    rng, direct = np.random.default_rng(1), np.empty((*actual.shape, 0)) if direct is None else direct
    unbounded = UnboundedPaths.of_backtests(paths, support, rng)
    adjustment, is_used = PathAdjustment.learn(unbounded, direct, smoothed(actual, support, rng), len(actual))
    return adjustment, is_used, adjustment.apply(paths, direct[..., is_used], support, rng)


@pytest.mark.parametrize(("support", "transform"), [(REAL, np.asarray), (POSITIVE, np.exp)])
def test_paths_widen_at_each_horizon_and_in_the_tails(support, transform):
    rng, growth = np.random.default_rng(0), 0.1 * np.sqrt(np.arange(1, 9))
    paths = adjusted(
        transform(rng.normal(0, 0.1, (1500, 8, 200))), transform(growth * rng.standard_t(4, (1500, 8))), support
    )[2]
    chances = stats.t(4).cdf(support.to_real(np.quantile(paths, [0.01, 0.1, 0.9, 0.99], axis=(0, 2))) / growth)
    assert_allclose(chances[2] - chances[1], 0.8, atol=0.025)
    assert_allclose([chances[0], 1 - chances[3]], 0.01, atol=0.004)


def test_calibrated_counts_are_left_as_they_were():
    rng = np.random.default_rng(0)
    draws = rng.poisson(np.geomspace(0.2, 500, 4000)[:, None, None], (4000, 4, 101)).astype(float)
    paths = adjusted(draws[..., 1:], draws[..., 0], COUNT)[2]
    assert (paths == np.floor(paths)).all() and paths.min() == 0
    for rows in np.split(np.arange(4000), 4):
        assert_allclose(paths[rows].mean(), draws[rows].mean(), rtol=0.03)
        assert_allclose(paths[rows].std(axis=-1).mean(), draws[rows].std(axis=-1).mean(), rtol=0.05)


def test_few_backtest_paths_do_not_inflate_slow_sales():
    rng = np.random.default_rng(0)
    draws = rng.negative_binomial(0.5, 0.5, (20_000, 1, 41)).astype(float)
    adjustment, later = adjusted(draws[..., 1:], draws[..., 0], COUNT)[0], draws[:10_000].reshape(500, 1, -1)
    assert_allclose(adjustment.apply(later, np.empty((500, 1, 0)), COUNT, rng).mean(), later.mean(), rtol=0.03)


def test_a_direct_forecast_is_weighed_by_what_it_knows():
    rng = np.random.default_rng(0)
    signal, noise, useless = rng.normal(size=(3, 3000, 2))
    direct = np.dstack([2 * signal, 3 * useless])  # The best blend is half of the first and half of the paths' 0.
    adjustment, is_used, paths = adjusted(rng.normal(size=(3000, 2, 100)), signal + 0.3 * noise, REAL, direct)
    assert is_used.tolist() == [True, False]
    assert_allclose(adjustment.weights, 0.5, atol=0.03)
    low, high = np.quantile(paths, [0.1, 0.9], axis=-1) - signal
    assert np.mean(stats.norm(0, 0.3).cdf(high) - stats.norm(0, 0.3).cdf(low)) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(("margin", "support"), [(stats.norm(), REAL), (stats.poisson(0.7), COUNT)])
def test_shared_shocks_are_recovered_and_change_no_margin(margin, support):
    rng, (count, origins, steps), regions = np.random.default_rng(0), (40, 300, 4), np.arange(40) % 4
    table = long_table(np.ones((count, origins * steps)), range(origins * steps))
    panel = read_history(table.assign(region=np.repeat(regions, origins * steps)), Settings(static="region"))[0]
    lags = np.abs(np.subtract.outer(range(steps), range(steps)))
    shocks = rng.multivariate_normal(np.zeros(steps), 0.6**lags, (5, origins))
    scores = 0.2**0.5 * shocks[4] + 0.3**0.5 * shocks[regions] + 0.5**0.5 * rng.normal(size=(count, origins, steps))
    actual, paths = margin.ppf(stats.norm.cdf(scores)), margin.rvs((count * origins, steps, 64), random_state=rng) * 1.0
    learned = SharedShocks.learn(panel, np.arange(0, len(panel.y), steps), paths, actual.reshape(-1, steps))
    assert_allclose(learned.shares, [[0.2, 0.3]] * 3, atol=0.06)
    assert learned.persistence == pytest.approx(0.6, abs=0.07)

    apart = margin.rvs((count, steps, 4000), random_state=rng) * 1.0
    joint = learned.draw(panel, steps, 4000, rng).impose(apart, np.arange(count), support, rng)
    assert_array_equal(np.sort(joint), np.sort(apart))
    for series in (slice(None), regions == 0):
        assert_allclose(joint[series].sum(axis=0).std(), actual[series].sum(axis=0).std(), rtol=0.1)
        assert_allclose(joint[series].sum(axis=(0, 1)).std(), actual[series].sum(axis=(0, 2)).std(), rtol=0.15)


@pytest.mark.parametrize(("days", "horizon"), [(9, 12), (50, 12), (400, 1), (1500, 28)])
def test_a_backtest_lies_wholly_in_its_members_holdout(days, horizon):
    table = long_table(np.ones((3, days)), pd.date_range("2020-01-01", periods=days))
    panel = read_history(table[days // 3 : -days // 4], Settings())[0]  # One starts late, and one ends early.
    holdouts = Holdouts.plan(panel, ~np.isnan(panel.y), horizon, np.random.default_rng(0))
    holders = holdouts.members[holdouts.cells_after(holdouts.origins)]
    assert holders.min() == 0 and (holders == holders[:, :1]).all()
    assert max(np.mean(holdouts.members == member) for member in range(MEMBERS)) < 0.4
