"""Dates, against Python's own calendar."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nllfit as nf
from nllfit.tables.dates import LIKE_DATE, read_dates
from nllfit.tables.words import matches

DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%d %B %Y", "%d%b%Y", "%A, %B %d, %Y"]
TIMES = ["%Y-%m-%dT%H:%M:%SZ", "%d-%b-%y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S GMT", "%d/%m/%Y, %H:%M:%S.%f"]


@pytest.mark.parametrize("form", DAYS + TIMES)
def test_what_strftime_writes_is_read_back(form):
    seconds = np.random.default_rng(0).integers(0, 81 * 365 * 86_400, 300)
    times = [datetime.datetime(1969, 1, 1) + datetime.timedelta(seconds=int(count)) for count in seconds]
    words = pa.array([time.strftime(form) for time in times])
    expected = times if form in TIMES else [time.replace(hour=0, minute=0, second=0) for time in times]
    assert matches(words, LIKE_DATE).all() and list(read_dates(words)) == expected


@pytest.mark.parametrize("word", ["15-Mar-50", "15/03/68", "Mar-60"])
def test_a_year_that_could_be_in_either_century_is_refused_in_every_form(word):
    with pytest.raises(nf.InputError, match=f"'{word}'.*either century"):
        read_dates([word], periods=True)


def test_what_is_no_date():
    words = ["2023-02-29", "2024-13-01", "2024-01-00", "2024-01-01 25:00", "soon", "", None, "2024-W53", "2024-W00"]
    assert read_dates(words, periods=True).isna().all() and read_dates(["2024-03", "20240301"]).isna().all()


def test_periods_are_their_first_days():
    words = ["2024-04", "2024M4", "202404", "20240401", "4/2024", "Apr-24", "2024 April", "2024Q2", "Q2 2024"]
    assert set(read_dates(words, periods=True)) == {pd.Timestamp("2024-04-01")}
    mondays = pd.date_range("2015-01-05", periods=600, freq="7D")
    assert list(read_dates(mondays.strftime("%G-W%V"), periods=True)) == list(mondays)


def test_zones_in_text_and_in_types():
    zone = datetime.timezone(-datetime.timedelta(hours=3, minutes=30))
    time = datetime.datetime(2024, 3, 31, 23, tzinfo=zone)
    for values in ([time], [str(time)], pa.array([time]), pd.Series([time], dtype=object), ["2024-03-31T23:00-0330"]):
        assert read_dates(values)[0] == pd.Timestamp("2024-04-01 02:30")
        assert read_dates(values, local=True)[0] == pd.Timestamp("2024-03-31 23:00")
    assert read_dates([datetime.date(9999, 12, 31)])[0].year == 9999
