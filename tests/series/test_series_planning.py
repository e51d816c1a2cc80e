"""One fit to shops that share shocks by region, are quiet on holidays, and follow their visits of two days before."""

from pathlib import Path

import holidays
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panels import long_table

import nllfit as nf

SAVED = Path(__file__).parents[1] / "saved"
DAYS, REGIONS = pd.date_range("2021-01-01", "2023-12-31"), np.repeat(["east", "west"], 4)
ORIGINS = pd.date_range("2023-07-03", periods=12, freq="14D")


def shops():
    rng = np.random.default_rng(0)
    visits, shocks = rng.normal(size=(8, len(DAYS))), rng.normal(0, 0.15, (2, len(DAYS))).repeat(4, axis=0)
    is_holiday = DAYS.isin(pd.to_datetime(list(holidays.US(years=range(2021, 2024)))))
    logs = 0.3 * (DAYS.day_of_week > 4) - 0.9 * is_holiday + 0.12 * np.roll(visits, 2, axis=1) + shocks
    table = long_table(rng.poisson(np.geomspace(200, 600, 8)[:, None] * np.exp(logs)), DAYS)
    return table.assign(region=REGIONS.repeat(len(DAYS)), visits=visits.ravel())


TABLE = shops()
WIDE = TABLE.pivot(index="id", columns="date", values="y")


@pytest.fixture(scope="module")
def forecaster():
    history = TABLE[TABLE["date"] < ORIGINS[0]]
    return nf.fit_series(history, horizon=14, static="region", past="visits", holidays="US", steps=100)


@pytest.fixture(scope="module")
def forecasts(forecaster):
    return [forecaster.forecast(TABLE[(TABLE["date"] < day) & (TABLE["date"] > "2023")], paths=200) for day in ORIGINS]


def test_holidays_are_quiet(forecasts):
    medians = pd.concat([forecast.sum().quantiles(0.5).loc["all"][0.5] for forecast in forecasts])
    days = pd.to_datetime(["2023-09-04", "2023-11-23"])
    assert_allclose(medians[days].to_numpy() / medians[days - pd.Timedelta(days=7)], np.exp(-0.9), rtol=0.25)


def test_a_past_column_acts_for_as_long_as_it_leads(forecasts):
    visits = TABLE.pivot(index="id", columns="date", values="visits").shift(2, axis=1)
    logs = np.log([np.median(forecast.paths, axis=0) for forecast in forecasts])
    logs -= logs.mean(axis=0)
    logs -= logs.mean(axis=1, keepdims=True)
    leads = np.array([visits[forecast.times] for forecast in forecasts])
    slopes = (logs * leads).sum(axis=(0, 1)) / (leads**2).sum(axis=(0, 1))
    assert (slopes[:2] > 0.05).all() and (np.abs(slopes[2:]) < 0.03).all()


@pytest.mark.parametrize("by", ["id", "region", None])
def test_intervals_cover_shops_and_their_sums(forecasts, by):
    actual, inside = WIDE.groupby({"id": WIDE.index, "region": REGIONS, None: np.zeros(8)}[by]).sum(), []
    for forecast in forecasts:
        low, high = (forecast if by == "id" else forecast.sum(by)).quantiles([0.1, 0.9]).to_numpy().T
        y = actual[forecast.times].to_numpy().ravel()
        inside.append((low <= y) & (y <= high))
    assert 0.73 < np.mean(inside) < 0.87


def test_a_sum_is_a_forecast_of_its_own(forecasts):
    forecast, summed = forecasts[0], forecasts[0].sum("region")
    assert (summed.series.name, summed.series.tolist()) == ("region", ["east", "west"])
    assert_array_equal(summed.paths[:, 1], forecast.paths[:, 4:].sum(axis=1))
    assert_array_equal(summed.sum().total(1, 3).mean(), forecast.sum().total(1, 3).mean())
    assert summed.steps_since_seen.tolist() == [0, 0]
    with pytest.raises(nf.InputError, match=r"'regoin' is not one. Did you mean 'region'"):
        forecast.sum("regoin")


def test_the_command_sums_with_a_saved_forecaster(forecaster, forecasts, command, tmp_path):
    forecaster.save(tmp_path / "model")
    TABLE[(TABLE["date"] < ORIGINS[0]) & (TABLE["date"] > "2023")].to_parquet(tmp_path / "past.parquet")
    given = "forecast", "past.parquet", "--model", "model", "--paths", 200, "--total", "1..7", "--quantiles", 0.9
    command(*given, "--sum-by", "region", "--out", "sums.csv", check=True)
    sums = pd.read_csv(tmp_path / "sums.csv", index_col="region")
    assert_array_equal(sums["q0.9"], forecasts[0].sum("region").total(1, 7).quantile(0.9))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"paths": 10**9}, "paths is a whole number from 1 to"), ({"paths": 10**6, "horizon": 100}, "500,000,000 draws")],
)
def test_a_huge_forecast_is_refused(forecaster, options, message):
    with pytest.raises(nf.InputError, match=message):
        forecaster.forecast(TABLE, **options)


def test_a_forecaster_of_format_1_keeps_its_working_week_and_its_cycle():
    expected = pd.read_csv(SAVED / "workdays.csv", dtype={"id": str}, parse_dates=["date"])
    history, future = expected.dropna(subset="y"), expected[expected["y"].isna()]
    forecast = nf.load(SAVED / "workdays.nllfit").forecast(history, paths=20_000)
    assert forecast.times.tolist() == future["date"].unique().tolist()
    assert_allclose(forecast.mean(), future["mean"], rtol=0.01)
    with pytest.warns(nf.FitWarning, match="Fit it again"):
        forecast.sum()
