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
        ("BME", "monthly", [12]),
        ("BMS", "monthly", [12]),
        ("WOM-2TUE", "monthly", [12]),
        ("LWOM-FRI", "monthly", [12]),
        ("BQE", "quarterly", [4]),
        ("SMS", "half-monthly", [24]),
        ("SME", "half-monthly", [24]),
        ("2W", "every 14 days", [26]),
        ("15D", "every 15 days", []),
        (pd.offsets.CustomBusinessDay(weekmask="Mon Wed Fri"), "daily, 3 days a week", [3, 156]),
        (pd.offsets.CustomBusinessDay(weekmask="Sat Sun"), "daily, 2 days a week", [2, 104]),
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
        ("202351 202352 202401", "2024-01-08"),
        ("202052 202053 202101", "2021-01-11"),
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


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_trading_hours_are_counted_and_closed_ones_are_not(zone):
    times = pd.date_range("2024-02-19 09:30", periods=160, freq=pd.offsets.BusinessHour(start="09:30", end="16:30"))
    times = times.tz_localize(zone)
    panel = read(long_table(np.ones((2, 104)), times[:104]))  # The clocks change in the weekend after these.
    assert (str(panel.calendar), panel.calendar.seasons) == ("hourly, 35 times a week", [7, 35])
    assert coming(panel, 56).tolist() == times[104:].tolist()


def test_hours_that_are_missing_by_chance_are_not_closed():
    table = long_table(np.ones(24 * 16), pd.date_range("2024-01-01", periods=24 * 16, freq="h"))
    assert str(read(table.sample(frac=0.7, random_state=0), absent="missing").calendar) == "hourly"


@pytest.mark.parametrize(
    ("columns", "following"),
    [
        ({"year": [2020, 2020, 2021], "week": [52, 53, 1]}, "2021-01-11"),
        ({"year": [2023, 2024, 2024], "ISO week": ["W52", "W01", "W02"]}, "2024-01-15"),
        ({"year": [2023, 2023, 2024], "month": [11, 12, 1]}, "2024-02-01"),
        ({"year": [2023, 2023, 2024], "Month": ["Nov", "December", "Jan"]}, "2024-02-01"),
        ({"year": [2023, 2023, 2024], "qtr": ["Q3", "Q4", "Q1"]}, "2024-04-01"),
        ({"year": [2024] * 3, "month": [2, 2, 3], "day": [28, 29, 1]}, "2024-03-02"),
        ({"day": ["2024-02-28", "2024-02-28", "2024-02-29"], "hour": [22, 23, 0]}, "2024-02-29 01:00"),
        ({"day": ["2024-02-28"] * 3, "at": ["9:00", "09:30", "10:00"]}, "2024-02-28 10:30"),
    ],
)
def test_a_time_in_several_columns(columns, following):
    panel = read(pd.DataFrame(columns | {"y": [1, 2, 3]})[::-1], series=None, time=list(columns))
    assert (panel.y.tolist(), coming(panel)[0]) == ([1, 2, 3], pd.Timestamp(following))


def test_a_week_that_does_not_exist_is_named():
    table = pd.DataFrame({"year": 2023, "week": range(30, 54), "y": 1}).eval("number = 100 * year + week")
    with pytest.raises(nf.InputError, match=r"'year' is 2023 and 'week' is 53 in row 24.*ISO"):
        read(table, series=None, time=["year", "week"])
    with pytest.raises(nf.InputError, match="202353 in row 24"):
        read(table, series=None, time="number")


def test_the_fit_settles_whether_a_number_is_a_week_or_a_month():
    table, settings = pd.DataFrame({"date": range(202401, 202421), "y": 1}), Settings(series=None, horizon=1)
    ahead = read_with_future(table[:10], None, settings, read_history(table, settings)[1])
    assert ahead.times([ahead.end - 1])[0] == pd.Timestamp("2024-03-11")


def test_a_wide_table_is_its_long_form():
    long = long_table(np.arange(12).reshape(2, 6)).assign(price=[1.0, 2, 3, 4, 5, 6] * 2)
    wide = long.pivot(index=["date", "price"], columns="id", values="y").reset_index()
    panels = read(long, known="price"), read(wide, series=None, target=["001", "000"], known="price")
    assert_array_equal(*([panel.y, *panel.known.values()] for panel in panels))
    assert panels[1].names.tolist() == ["000", "001"]


@pytest.mark.parametrize(
    ("times", "stray"),
    [
        (pd.date_range("2024-01-01", periods=60), pd.Timestamp("2042-01-06")),
        (pd.date_range("2024-01-01", periods=60), pd.Timestamp("1924-01-06")),
        (pd.date_range("2022-01-01", periods=900), pd.Timestamp("2025-01-06")),
        (range(60), 4_000_000),
        (range(60), 10**15),
    ],
)
@pytest.mark.parametrize("count", [1, 20])
def test_a_stray_time_is_named(times, stray, count):
    table = long_table(np.ones((count, len(times))), times)
    table.loc[5, "date"] = stray
    with pytest.raises(nf.InputError, match=f"'000' has {str(stray)[:10]}.* in row 6 .* nearly all the other rows"):
        read(table, absent="zero")


def test_a_closure_of_every_series_or_a_rare_sale_is_no_stray():
    table = long_table(np.ones((5, 200)), range(200)).query("date < 150 or date == 199")
    assert read(table, absent="zero").span == 200
    assert read(long_table(np.ones(5), [0, 1, 2, 4, 60]), absent="zero").span == 61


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
        ("y", 0.5, r"'y' is 0.5.*gamma"),
        ("y", np.inf, "'y' is infinite"),
        ("kind", "b", r"'kind' changes.*series '001' at 2024-01-29.*known"),
    ],
)
def test_a_bad_row_is_named(column, value, message):
    table = long_table(np.ones((3, 20)), pd.date_range("2024-01-01", periods=20, freq="W-MON")).assign(kind="a")
    table.loc[24, column] = value
    with pytest.raises(nf.InputError, match=message):
        read(table, static="kind", family="poisson")


def test_the_future_needs_every_known_value():
    table, settings = long_table(np.ones((2, 8))).assign(price=2.0), Settings(horizon=2, known="price")
    history = table[table["date"] < "2020-07-01"]
    schema = read_history(history, settings)[1]
    assert np.isnan(read_with_future(history, table, settings, schema).last(2)).all()
    for future, message in [
        (None, "'price' is needed for series '000' at 2020-07-01"),
        (table[:-1], "'price' is needed for series '001' at 2020-08-01"),
        (table.drop(columns="price"), "no column 'price'"),
        (table.assign(date=1), "should be dates"),
    ]:
        with pytest.raises(nf.InputError, match=message):
            read_with_future(history, future, settings, schema)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "categorical"}, "classes"),
        ({"family": "binomial"}, "trials"),
        ({"family": "poisson(link=sqrt)"}, "sqrt link"),
        ({"family": "gamma", "absent": "zero"}, "cannot be zero"),
        ({"absent": 0}, "'zero' or 'missing'"),
        ({"horizon": 0}, "horizon is a whole number"),
        ({"horizon": 10**9}, "horizon is a whole number from 1 to 100,000"),
        ({"season": [7, 10**9]}, "season is a whole number from 1 to 100,000"),
        ({"steps": 10**12}, "steps is a whole number from 1 to"),
        ({"holidays": "UX"}, "no country code 'UX'"),
        ({"holidays": "US-ZZ"}, "no region of US"),
        ({"target": ["a", "b"]}, "series=None"),
        ({"known": "x", "past": "x"}, "'x' is named twice"),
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
