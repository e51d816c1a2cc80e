"""Long tables and their calendars. Nothing here is fitted."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from panels import long_table

import nllfit as nf
from nllfit.series.reading import read_history, read_with_future
from nllfit.series.settings import Settings


def read(table, **options):
    return read_history(table, Settings(**options))[0]


def coming(panel, count=3):
    return panel.times(panel.end + np.arange(count))


@pytest.mark.parametrize("zone", [None, "Pacific/Auckland", "America/New_York"])
@pytest.mark.parametrize(
    ("frequency", "name", "seasons"),
    [
        ("15min", "every 15 minutes", [96, 672]),
        ("h", "hourly", [24, 168]),
        ("D", "daily", [7, 364]),
        ("B", "daily, 5 days a week", [5, 260]),
        ("W-WED", "weekly", [52]),
        ("4W", "every 28 days", [13]),
        ("MS", "monthly", [12]),
        ("ME", "monthly", [12]),
        ("QE", "quarterly", [4]),
        ("YS", "yearly", []),
    ],
)
def test_times_go_on_as_pandas_continues_them(frequency, name, seasons, zone):
    times = pd.date_range("2024-03-09", periods=63, freq=frequency, tz=zone)  # New York's clocks change next day.
    panel = read(long_table(np.ones((2, 60)), times[:60]).sample(frac=1, random_state=0))
    assert (str(panel.calendar), panel.calendar.seasons) == (name, seasons)
    assert coming(panel).tolist() == times[60:].tolist()


@pytest.mark.parametrize(
    "times",
    [
        pd.period_range("2020-01", periods=9, freq="M"),
        pd.period_range("2020-01", periods=9, freq="W"),
        pd.period_range("2020-01", periods=9, freq="h"),
        pd.Index(range(-10, 35, 5)),
        pd.date_range("2020-01-01", periods=9, freq="MS") + pd.Timedelta(days=14, hours=9),
    ],
)
def test_other_kinds_of_time_keep_their_kind(times):
    assert coming(read(long_table(np.ones(6), times[:6]))).tolist() == times[6:].tolist()


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(
    ("words", "following"),
    [
        ("2023-11 2023-12 2024-01", "2024-02-01"),
        ("11/2023 12/2023 1/2024", "2024-02-01"),
        ("Nov-23 Dec-23 Jan-24", "2024-02-01"),
        ("November_2023 December_2023 January_2024", "2024-02-01"),
        ("202311 202312 202401", "2024-02-01"),
        ("20231231 20240101 20240102", "2024-01-03"),
        ("2023Q3 2023-Q4 Q1_2024", "2024-04-01"),
        ("2020-W52 2020-W53 2021-W01", "2021-01-11"),
        ("30/11/2023 31/12/2023 31/01/2024", "2024-02-29"),
        ("2024-03-30T00:00+01:00 2024-03-31T00:00+01:00 2024-04-01T00:00+02:00", "2024-04-02"),
        ("2024-10-27T01:00+02:00 2024-10-27T02:00+02:00 2024-10-27T02:00+01:00", "2024-10-27T03:00+01:00"),
    ],
)
def test_dates_as_people_write_them(words, following, as_file, tmp_path):
    table = pd.DataFrame({"id": "007", "date": [word.replace("_", " ") for word in words.split()], "y": [1, 2, 3]})
    table[::-1].to_csv(tmp_path / "sales.csv", index=False)
    panel = read(tmp_path / "sales.csv" if as_file else table)
    assert (panel.names.tolist(), panel.y.tolist(), coming(panel)[0]) == (["007"], [1, 2, 3], pd.Timestamp(following))


def test_an_open_order_of_day_and_month_is_asked_about(tmp_path):
    (path := tmp_path / "sales.csv").write_text("id,date,y\na,01/01/2024,1\na,01/02/2024,1\na,01/03/2024,1\n")
    for data in (path, pd.read_csv(path)):
        with pytest.raises(nf.InputError, match="day or the month comes first"):
            read(data)
    assert [str(read(nf.File(path, day_first=first)).calendar) for first in (True, False)] == ["monthly", "daily"]


def test_absent_dates_are_what_the_user_says():
    table = long_table(np.arange(1, 19).reshape(3, 6)).drop(index=[0, 8, 9, 16, 17])
    with pytest.raises(nf.InputError, match=r"no row for series '001' at 2020-03-01.*monthly.*absent="):
        read(table)
    assert_array_equal(read(table, absent="zero").y, [2, 3, 4, 5, 6, 7, 8, 0, 0, 11, 12, 13, 14, 15, 16, 0, 0])
    missing = read(table, absent="missing")
    assert_array_equal(np.flatnonzero(np.isnan(missing.y)), [7, 8, 15, 16])
    assert_array_equal(missing.silences, [0, 0, 2])
    assert_array_equal(read(table[table["id"] != "001"]).last(3), [[4, 5, 6], [16, np.nan, np.nan]])


def test_a_known_column_does_not_give_away_the_absent_dates():
    table = long_table(np.ones((2, 5))).assign(price=np.arange(10.0)).drop(index=[2, 3, 9])
    (prices,) = read(table, absent="zero", known="price").known.values()
    assert_array_equal(prices, [0, 1, 1, 1, 4, 5, 6, 7, 8, 8])


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("date", pd.Timestamp("2024-01-08"), r"Series '001' has 2024-01-08 in row 22.*duplicate.*row 25"),
        ("date", pd.Timestamp("2024-01-30"), r"Series '001' has 2024-01-30 in row 25.*weekly.*2024-01-29"),
        ("date", pd.NaT, "'date' is empty in row 25"),
        ("id", None, "'id' is empty in row 25"),
        ("y", -1, r"Series '001' has 2024-01-29 in row 25.*'y' is -1.*student_t"),
        ("y", 0.5, r"'y' is 0.5.*tweedie"),
        ("y", np.inf, "'y' is infinite"),
        ("kind", "b", r"'kind' changes.*series '001' at 2024-01-29.*known"),
    ],
)
def test_a_bad_row_is_named(column, value, message):
    table = long_table(np.ones((3, 20)), pd.date_range("2024-01-01", periods=20, freq="W-MON")).assign(kind="a")
    table.loc[24, column] = value
    with pytest.raises(nf.InputError, match=message):
        read(table, static="kind")


def test_the_future_needs_every_known_value():
    table, settings = long_table(np.ones((2, 8))).assign(price=2.0), Settings(horizon=2, known="price")
    history = table[table["date"] < "2020-07-01"]
    layout = read_history(history, settings)[1]
    assert np.isnan(read_with_future(history, table, settings, layout).last(2)).all()
    for future, message in [
        (None, "'price' is needed for series '000' at 2020-07-01"),
        (table[:-1], "'price' is needed for series '001' at 2020-08-01"),
        (table.drop(columns="price"), "no column 'price'"),
        (table.assign(date=1), "should be dates"),
    ]:
        with pytest.raises(nf.InputError, match=message):
            read_with_future(history, future, settings, layout)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "categorical"}, "classes"),
        ({"family": "binomial"}, "trials"),
        ({"family": "poisson(link=sqrt)"}, "sqrt link"),
        ({"family": "gamma", "absent": "zero"}, "cannot be zero"),
        ({"absent": 0}, "'zero' or 'missing'"),
        ({"horizon": 0}, "horizon is a whole number"),
        ({"known": ["y"]}, "'y' is named twice"),
    ],
)
def test_settings_are_refused_before_the_data_is_opened(options, message):
    with pytest.raises(nf.InputError, match=message):
        nf.fit_series("no such file", **options)


def test_too_little_history_is_refused():
    for values, message in [(np.ones((9, 1)), "only one time"), (np.ones(5), "8 values or more")]:
        with pytest.raises(nf.InputError, match=message):
            nf.fit_series(long_table(values))
