"""Forecasts against a known truth, and what a forecast gives."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from panels import LEVELS, long_table, pinball, shop, split

import nllfit as nf

SAVED = Path(__file__).parents[1] / "saved"
HISTORY, FUTURE = split(shop(), 14)


@pytest.fixture(scope="module")
def forecaster():
    return nf.fit_series(HISTORY, horizon=14, static="kind", known=["promotion", "price"], steps=200)


@pytest.fixture(scope="module")
def forecast(forecaster):
    return forecaster.forecast(HISTORY, FUTURE, paths=200)


def test_small_and_large_series_are_both_near_the_truth(forecast):
    truth = nf.distribution("negative_binomial", mu=FUTURE["mu"], alpha=FUTURE["alpha"]).quantiles(LEVELS)
    quantiles = forecast.quantiles(LEVELS).to_numpy()
    for rows in np.split(np.arange(len(FUTURE)), 3):
        y = FUTURE["y"].to_numpy()[rows]
        assert pinball(y, quantiles[rows]).sum() < 1.25 * pinball(y, truth[rows]).sum()
        assert 0.8 < np.ptp(quantiles[rows], axis=1).sum() / np.ptp(truth[rows], axis=1).sum() < 1.4


def test_totals_are_sums_along_paths_and_cover_what_happened(forecast):
    total, sums = forecast.total(3, 7), forecast.paths[:, :, 2:7].sum(axis=2)
    assert_array_equal(total.quantiles(LEVELS), np.quantile(sums, LEVELS, axis=0, method="inverted_cdf").T)
    assert total.series.tolist() == sorted(set(HISTORY["id"]))
    assert_array_equal(forecast.total(forecast.times[2], "2024-05-26").mean(), sums.mean(axis=0))
    chances = forecast.total().cdf(FUTURE.groupby("id")["y"].sum()[::-1])
    assert 0.7 < np.mean((chances > 0.1) & (chances < 0.9)) < 0.97
    for span, message in [((0, 3), "from 1 to 14"), ((5, 2), "backwards"), (("2020-01-01", 2), "not in the forecast")]:
        with pytest.raises(nf.InputError, match=message):
            forecast.total(*span)


def test_a_total_is_the_distribution_of_its_draws(forecast):
    total, sums = forecast.total(1, 2), forecast.paths[:, :, :2].sum(axis=2)
    y = sums[0]
    assert_allclose([total.cdf(y), total.sf(y)], [(sums <= y).mean(axis=0), (sums > y).mean(axis=0)], atol=1e-15)
    assert_allclose(np.exp(total.logpdf(y)), (sums == y).mean(axis=0))
    assert_allclose(total.crps(y), np.abs(sums - y).mean(axis=0) - np.abs(sums - sums[:, None]).mean(axis=(0, 1)) / 2)
    assert_array_equal(total.mode(), pd.DataFrame(sums).mode().iloc[0])
    assert (total.cdf(total.quantile(0.35)) >= 0.35).all() and (total.cdf(total.quantile(0.35) - 1) < 0.35).all()
    assert (np.abs(total.sample(4000).mean(axis=0) - total.mean()) < 0.07 * total.std()).all()
    assert_array_equal([total.logcdf(-1), total.cdf(np.nan)], np.broadcast_to([[-np.inf], [np.nan]], (2, len(total))))


def test_neither_row_order_nor_the_futures_target_matters(forecaster, forecast):
    history, future = (table.sample(frac=1, random_state=0) for table in (HISTORY, FUTURE.assign(y=1e6)))
    assert_array_equal(forecaster.forecast(history, future, paths=200).paths, forecast.paths)
    assert not np.array_equal(forecaster.forecast(history, future, paths=200, seed=1).paths, forecast.paths)


def test_new_and_short_series_need_no_refit(forecaster):
    one = FUTURE[FUTURE["id"] == "050"].assign(promotion=False, price=5.0)
    future = pd.concat([one.assign(id=kind, kind=kind) for kind in ("bulk", "rare", "unseen")] + [one.assign(id="s")])
    short = HISTORY[HISTORY["id"] == "050"][-3:].assign(id="s", y=[400, 500, 600], promotion=False, price=5.0)
    forecast = forecaster.forecast(short, future)
    low, median, high = (pd.Series(q / 14, forecast.series) for q in forecast.total().quantiles([0.1, 0.5, 0.9]).T)
    assert 3 < median["rare"] < 40 < median["unseen"] < 300 < median["bulk"] < 3000
    assert high["bulk"] > 10 * low["bulk"]
    assert 300 < low["s"] < high["s"] < 1000


def test_a_walk_widens_past_the_horizon_and_through_a_silence():
    walks = np.random.default_rng(0).normal(size=(40, 80)).cumsum(axis=1)
    table = long_table(1e6 + walks * np.geomspace(0.01, 100, 40)[:, None], range(80))
    forecaster = nf.fit_series(table, horizon=4, family="normal", steps=400)
    spread = forecaster.forecast(table, horizon=9).paths.std(axis=0) / np.geomspace(0.01, 100, 40)[:, None]
    assert_allclose(np.median(spread, axis=0)[[0, 3, 8]], [1, 2, 3], rtol=0.2)

    stopped = forecaster.forecast(table[(table["id"] != "000") | (table["date"] < 72)])
    assert stopped.steps_since_seen.tolist() == [8] + [0] * 39
    assert stopped.paths[:, 0, 0].std() > 2 * 0.01
    assert_array_equal(stopped.total(81, 82).mean(), stopped.total(2, 3).mean())


def test_a_shared_trend_goes_on_beside_zeros_and_gaps():
    rng, mu = np.random.default_rng(0), np.geomspace(1, 10_000, 30)[:, None] * 1.02 ** np.arange(60)
    values = np.where(rng.random(mu.shape) < 0.05, np.nan, rng.poisson(mu))[:, :48]
    values[0] = 0
    forecast = nf.fit_series(table := long_table(values), steps=300).forecast(table)
    assert_allclose(forecast.total().median()[-5:], mu[-5:, 48:].sum(axis=1), rtol=0.06)
    assert forecast.total().quantile(0.8)[0] <= 2


def test_the_fan_shows_the_quantiles(forecast):
    axes = forecast.plot("030", levels=[0.8], axes=Figure().subplots())
    expected = forecast.quantiles([0.1, 0.5, 0.9]).loc["030"]
    assert_array_equal(axes.lines[0].get_ydata(), HISTORY.loc[HISTORY["id"] == "030", "y"][-56:])
    assert_array_equal(axes.lines[1].get_ydata(), expected[0.5])
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {*expected[0.1], *expected[0.9]}
    with pytest.raises(nf.InputError, match="no series '30'"):
        forecast.plot("30")


def test_a_saved_forecaster_is_the_same_and_needs_no_jax(forecaster, forecast, tmp_path):
    forecaster.save(tmp_path / "model")
    assert_array_equal(nf.load(tmp_path / "model").forecast(HISTORY, FUTURE, paths=200).paths, forecast.paths)
    shop().to_csv(tmp_path / "all.csv", index=False)
    HISTORY.to_csv(tmp_path / "past.csv", index=False)
    code = "import sys, nllfit; nllfit.load('model').forecast('past.csv', 'all.csv', paths=4); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "jax" not in done.stdout.split()


def test_a_forecaster_of_format_1_opens():
    expected = pd.read_csv(SAVED / "series.csv", dtype={"id": str})
    history, future = expected.dropna(subset="y"), expected[expected["y"].isna()]
    mean = nf.load(SAVED / "series.nllfit").forecast(history, future, paths=20_000).mean()
    assert_allclose(mean, future["mean"], rtol=0.01)


def test_the_command_forecasts_from_a_saved_model(forecaster, forecast, command, tmp_path):
    forecaster.save(tmp_path / "model")
    HISTORY.to_csv(tmp_path / "past.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    FUTURE.to_parquet(tmp_path / "plan.parquet")
    given = "forecast", "past.csv", "--model", "model", "--future", "plan.parquet", "--paths", 200

    lines = command(*given).stdout.splitlines()
    assert lines[0] == "id,date,mean,q0.1,q0.5,q0.9" and lines[1].startswith("000,2024-05-20,")
    assert_allclose([[*map(float, line.split(",")[3:])] for line in lines[1:]], forecast.quantiles())
    command(*given, "--total", "2..2024-05-24", "--quantiles", "0.95", "--out", "stock.parquet", check=True)
    assert_array_equal(pd.read_parquet(tmp_path / "stock.parquet")["q0.95"], forecast.total(2, 5).quantile(0.95))

    for arguments, message in [
        ((*given, "--family", "poisson"), "--family is settled"),
        (("forecast", "past.csv", "--known", "price"), "'price' is needed for series '000' at 2024-05-20"),
        (("predict", "model", "past.csv"), "holds a forecaster"),
    ]:
        done = command(*arguments)
        assert (done.returncode, done.stdout) == (2, "") and message in done.stderr
