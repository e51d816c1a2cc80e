"""One table with a column of every type gives one model, by every route."""

import datetime
import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from numpy.testing import assert_allclose
from pyarrow import parquet

import nllfit as nf
from nllfit.tables.source import open_source, open_table

GRADES = ["low", "mid", "high"]
KEYS = ["year", "day", "on"]
FORMULA = "y ~ x + year + day + on + city + grade + took"


@pytest.fixture(scope="module")
def mixed():
    rng, n = np.random.default_rng(0), 120
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.normal(size=n),
            "year": rng.choice([2021, 2023, 2024], n),
            "day": rng.choice([datetime.date(2024, 1, 31), datetime.date(2024, 3, 1)], n),
            "on": rng.random(n) < 0.5,
            "city": np.resize(["Wien", "Bonn", "Köln", "Bonn", "Wien"], n),
            "grade": pd.Categorical(np.resize(["high", "low", "mid"], n), GRADES, ordered=True),
            "took": pd.to_timedelta(rng.integers(1, 99, n), "h"),
        }
    )


def in_polars(table):
    frame = pl.from_pandas(table.astype({"grade": str}))
    return frame.cast({"city": pl.Categorical, "grade": pl.Enum(GRADES)})


def saved(write, path):
    write(path)
    return path


def hive(table, path):
    return saved(lambda path: table.to_parquet(path, partition_cols=KEYS, index=False), path)


ROUTES = {
    "arrow": lambda t, path: pa.Table.from_pandas(t),
    "polars": lambda t, path: in_polars(t),
    "arrow from polars": lambda t, path: in_polars(t).to_arrow(),
    "parquet": lambda t, path: saved(t.to_parquet, path),
    "parquet from polars": lambda t, path: saved(in_polars(t).write_parquet, path),
    "folder": hive,
    "streamed folder": lambda t, path: nf.File(hive(t, path), stream=True),
    "folder through dask": lambda t, path: dd.read_parquet(hive(t, path)),
}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_gives_one_model(mixed, route, tmp_path):
    found, expected = nf.fit(FORMULA, data := ROUTES[route](mixed, tmp_path / "t")), nf.fit(FORMULA, mixed)
    pd.testing.assert_frame_equal(found.coefficients, expected.coefficients, rtol=1e-5)
    assert_allclose(np.sort(expected.predict(data).mean()), np.sort(expected.predict(mixed).mean()))
    if "dask" in route:
        assert_allclose(np.sort(expected.predictions(data)["mean"].compute()), np.sort(expected.predict(mixed).mean()))


def test_records_and_single_rows(mixed):
    model = nf.fit("y ~ x + day + on + city", mixed)
    expected, records = model.predict(mixed).mean(), mixed.to_dict("records")
    assert nf.fit("y ~ x + day + on + city", records).loglik == pytest.approx(model.loglik)
    assert_allclose(model.predict([row | {"day": str(row["day"])} for row in records]).mean(), expected)
    for row in (records[7], mixed.iloc[7], records[7:8]):
        assert_allclose(model.predict(row).mean(), expected[7:8])


def test_factors_that_parquet_holds_without_their_levels(mixed, tmp_path):
    table = mixed.astype({"city": "category", "year": "category"})
    table.to_parquet(path := tmp_path / "t.parquet", use_dictionary=False)
    pd.testing.assert_frame_equal(*(nf.fit("y ~ city + year", data).coefficients for data in (path, table)))
    for formula in ("y ~ grade", "y ~ ."):
        with pytest.raises(nf.InputError, match=r"order of the levels of 'grade'.*use_dictionary=True"):
            nf.fit(formula, path)


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_value_labels_are_factors(mixed, write, tmp_path):
    table = mixed[["y", "x", "day", "city"]].assign(grade=mixed.grade.cat.codes.astype("int32") + 1)
    write(table, path := tmp_path / "t", variable_value_labels={"grade": dict(enumerate(GRADES, 1))})
    pd.testing.assert_frame_equal(
        *(nf.fit("Y ~ x + day + city + grade", data).coefficients for data in (path, mixed.rename(columns={"y": "Y"})))
    )
    write(table, path, variable_value_labels={"grade": {3: "refused"}})
    with pytest.warns(nf.FitWarning, match="only some values of 'grade'"):
        assert not open_table(path).is_factor("grade")


def test_a_sas_transport_file(mixed, tmp_path):
    pyreadstat.write_xport(mixed[["y", "x"]], tmp_path / "t.xpt")
    assert nf.fit("y ~ x", tmp_path / "t.xpt").loglik == pytest.approx(nf.fit("y ~ x", mixed).loglik)


def test_spark_timestamps_do_not_wrap(tmp_path):
    table = pa.table({"end": [datetime.datetime(9999, 12, 31)]})
    parquet.write_table(table, tmp_path / "t", use_deprecated_int96_timestamps=True, store_schema=False)
    assert open_table(tmp_path / "t").numbers("end") == (datetime.date.max - datetime.date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("log", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")]
)
def test_tables_with_a_log_of_deletions_are_refused(mixed, log, name, tmp_path):
    for path in (tmp_path / log, tmp_path / "data" / "0.parquet"):
        path.parent.mkdir()
        mixed.to_parquet(path)
    for data in (tmp_path, tmp_path / "data", tmp_path / "*" / "*.parquet"):
        with pytest.raises(nf.InputError, match=f"{name}.* Pass "):
            nf.fit("y ~ x", data)


@pytest.mark.parametrize("is_replaced", [True, False])
def test_a_file_that_changes_between_passes_is_refused(mixed, is_replaced, tmp_path):
    mixed.to_parquet(path := tmp_path / "t.parquet")
    blocks = open_source(file := nf.File(path, stream=True), ["y"]).tables(["y"])
    assert blocks.total(lambda block: block.n_rows) == 120
    mixed[:50].to_parquet(new := tmp_path / "new" if is_replaced else path)
    os.replace(new, path)
    with pytest.raises(nf.InputError, match="changed while it was being read"):
        blocks.total(lambda block: block.n_rows)
    assert nf.fit("y ~ x", file).n_rows == 50
