"""Every kind of data frame gives the same result."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import nllfit as nf

FORMULA = "y ~ x + g + C(k) + day + on"


def arrow(table):
    return pa.Table.from_pandas(table, preserve_index=False)


def with_dates(table):
    return table.assign(day=table.day.dt.date)


FRAMES = {
    "nullable": lambda t: t.convert_dtypes(),
    "arrow-backed": lambda t: with_dates(t).pipe(arrow).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow-backed dictionary": lambda t: arrow(t.astype({"g": "category"})).to_pandas(types_mapper=pd.ArrowDtype),
    "categorical": lambda t: t.astype({"g": "category", "k": "category"}),
    "objects": lambda t: with_dates(t).astype(object),
    "decimals": lambda t: t.assign(x=[None if np.isnan(v) else Decimal(v) for v in t.x]),
    "repeated index": lambda t: t.set_axis(["a"] * len(t)),
    "two-level index": lambda t: t.set_index(["g", "k"], drop=False),
    "time zone": lambda t: t.assign(day=t.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "arrow": lambda t: arrow(with_dates(t)),
    "polars": lambda t: pl.from_arrow(arrow(with_dates(t))),
    "polars with NaN": lambda t: pl.from_pandas(t).with_columns(pl.col("x").fill_null(np.nan)),
    "polars categorical": lambda t: pl.from_pandas(t).with_columns(pl.col("g").cast(pl.Categorical)),
    "lazy polars": lambda t: pl.from_pandas(t).lazy(),
    "dict": lambda t: dict(with_dates(t).items()),
}


@pytest.fixture
def gappy(table):
    table["x"] = (10 * table.x).round()
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta((100 * table.z).round(), "D")
    table["on"] = (table.flag == 1).astype(object)
    for row, name in enumerate(["x", "g", "k", "day", "on"]):
        table[name] = table[name].where(table.index != row, None)
    return table


@pytest.mark.parametrize("kind", FRAMES)
def test_frames_agree(gappy, kind):
    frame = FRAMES[kind](gappy)
    with pytest.warns(nf.FitWarning, match="5 of 240 rows"):
        expected, model = nf.fit(FORMULA, gappy), nf.fit(FORMULA, frame)
    pd.testing.assert_frame_equal(model.coefficients, expected.coefficients, check_exact=True)
    bounds = expected.interval(frame)
    assert_array_equal(bounds, expected.interval(gappy))
    assert bounds.index.equals(frame.index if isinstance(frame, pd.DataFrame) else gappy.index)


def test_a_declared_order_of_levels_is_kept(table):
    table["g"] = pd.Categorical(table.g, ["c", "a", "b"])
    enum = pl.from_pandas(table).with_columns(pl.col("g").cast(pl.String).cast(pl.Enum(["c", "a", "b"])))
    for frame in (table, arrow(table), arrow(table).to_pandas(types_mapper=pd.ArrowDtype), enum):
        assert list(nf.fit("y ~ g", frame).coefficients.loc["mu"].index) == ["Intercept", "g[T.a]", "g[T.b]"]
