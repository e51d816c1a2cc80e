"""Files that are read a block at a time give what the same rows give in memory."""

import gc
import io
import json
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from large_cases import FITS, ROWS, assert_same_fit, fit
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet

import nllfit as nf
from nllfit.blocks import streamed
from nllfit.formula import splines
from nllfit.learning import pools
from nllfit.report.predictions import Predictions
from nllfit.tables import parquet as parquet_files
from nllfit.tables.source import open_source
from nllfit.tables.text import delimited

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have inputs unlike", "ignore:.* is never negative")


@pytest.fixture(autouse=True)
def small_memory(monkeypatch):
    """Nothing is kept between passes, and a text file has many blocks."""
    monkeypatch.setattr(streamed, "MOST_KEPT", 0)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2**14)


def stream(path, **options):
    return nf.File(path, stream=True, **options)


@pytest.fixture(scope="module")
def model(table):
    return nf.fit("y ~ x + g + re(site); sigma ~ x", table[table.site < 140])


@pytest.mark.parametrize("name", FITS)
def test_a_folder_of_parquet_fits_as_in_memory(name, table, folder):
    assert_same_fit(fit(name, stream(folder)), fit(name, table), table.iloc[5::499])


@pytest.mark.parametrize("name", FITS)
def test_the_order_of_the_rows_does_not_matter(name, table):
    assert_same_fit(fit(name, table.sample(frac=1, random_state=0)), fit(name, table), table.iloc[5::499])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sep": ";", "decimal": ",", "encoding": "utf-16"},
        {"compression": "gzip"},
        {"lineterminator": "\r"},
        {"sep": " ", "na_rep": "NA"},
    ],
)
def test_a_text_file_fits_as_in_memory(options, table, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2**20)
    table.to_csv(tmp_path / "t.csv", index=False, **options)
    assert_same_fit(fit("smooth", stream(tmp_path / "t.csv")), fit("smooth", table), table.iloc[5::499])


def test_knots_do_not_depend_on_the_blocks(monkeypatch):
    monkeypatch.setattr(splines, "_SAMPLED_VALUES", 500)
    values = np.random.default_rng(0).lognormal(size=20_000).round(3)
    merged = np.zeros(0)
    for block in np.split(np.sort(values), [1, 300, 9000]):
        merged = splines.some_distinct(merged, splines.some_distinct(block))
    assert_array_equal(merged, splines.some_distinct(values))
    assert (len(merged), merged[0], merged[-1]) == (500, values.min(), values.max())
    assert np.median(merged) == pytest.approx(np.median(np.unique(values)), rel=0.15)


LATE = {
    "a code": (["12345", "23456"], ["01234"]),
    "words after nothing": ([""], ["red", "blue", "NA"]),
    "NA among words": (["red", "blue"], ["NA"]),
    "a third answer": (["yes", "no", "NA"], ["maybe"]),
    "the day first": (["01/02/2024", "03/02/2024", "02/05/2024"], ["13/02/2024"]),
    "a decimal comma": (["1", "2", "7"], ['"1,5"', '"1,234"']),
    "long identifiers": (["9007199254740992", "9007199254740993"], ["9007199254740994"]),
}


def text_with_late_words(path, early, late):
    words = np.r_[np.resize(early, 6000), np.resize(late, 4000)]
    y = np.random.default_rng(0).integers(100, 999, len(words))
    path.write_text("k,y\n" + "".join(f"{word},{value}\n" for word, value in zip(words, y, strict=True)))
    return path


@pytest.mark.filterwarnings("ignore::nllfit.FitWarning")
@pytest.mark.parametrize("formula", ["y ~ k", "y ~ C(k)"])
@pytest.mark.parametrize("case", LATE)
def test_a_column_is_read_by_all_its_cells(case, formula, tmp_path):
    path = text_with_late_words(tmp_path / "t.csv", *LATE[case])
    found, expected = nf.fit(formula, stream(path)), nf.fit(formula, path)
    assert found.n_rows == expected.n_rows
    pd.testing.assert_frame_equal(found.coefficients, expected.coefficients, rtol=1e-6)
    assert_allclose(expected.predict(stream(path)).mean(), expected.predict(path).mean())


@pytest.mark.parametrize(
    ("early", "late", "message"),
    [
        (["1", "2", "3"], ["oops"], r"'oops' in data row 6,001 of .*t.csv \(line 6,002\)"),
        (["Red", "Blue"], ["RED"], r"'RED' in data row 6,001 .* differs only in case"),
        (["13/02/2024"], ["02/13/2024"], "does not settle whether the day or the month"),
        (["1.5", "2"], ["inf"], r"infinite \(inf\) in data row 6,001 of .*t.csv"),
        (["1", "2"], ["3,4"], r"Line 6,002 of .*t.csv has 3 value"),
        (["a", "b"], ['"c'] + ["a"] * 3999, r"Line 6,002 of .*t.csv has a quote that is not closed"),
    ],
)
def test_a_bad_row_far_down_a_text_file_is_named(early, late, message, tmp_path):
    with pytest.raises(nf.InputError, match=message):
        nf.fit("y ~ k", stream(text_with_late_words(tmp_path / "t.csv", early, late)))


@pytest.mark.parametrize("is_streamed", [True, False])
def test_a_bad_row_in_a_folder_is_named_with_its_file(is_streamed, table, tmp_path):
    table[:20_000].to_parquet(tmp_path / "a.parquet")
    table[20_000:].assign(count=lambda t: t["count"].mask(t.index == 55_000, -1)).to_parquet(
        tmp_path / "b.parquet", row_group_size=9000
    )
    with pytest.raises(nf.InputError, match=r"'count' is -1 in data row 35,001 of .*b\.parquet"):
        nf.fit("count ~ x", nf.File(tmp_path, stream=is_streamed), "poisson")


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_files_may_differ_in_order_case_and_type_and_take_columns_from_folders(ending, is_streamed, table, tmp_path):
    data = table[:3000].assign(year=np.repeat([2023, 2024, 2025], 1000), w=lambda t: t.w + (t.index > 2000) / 2)
    for year, part in data.groupby("year"):
        part = part[["y", "w", "g"]] if year == 2023 else part[["g", "x", "w", "y"]].rename(columns=str.upper)
        part = part.astype({"w": int, "g": "category"}) if year == 2023 else part
        (tmp_path / f"year={year}").mkdir()
        getattr(part, f"to_{ending}")(tmp_path / f"year={year}" / f"0.{ending}", index=False)
    expected = nf.fit("y ~ w + g + year", data)
    for path in (tmp_path, tmp_path / "*" / f"*.{ending}"):
        assert_same_fit(nf.fit("y ~ w + g + year", nf.File(path, stream=is_streamed)), expected, data[::99])
    with pytest.raises(nf.InputError, match=rf"2023.0\.{ending} has no column 'x'"):
        nf.fit("y ~ x", nf.File(tmp_path, stream=is_streamed))


def test_folders_that_cannot_be_one_table_are_refused(table, tmp_path):
    with pytest.raises(nf.InputError, match="no CSV, TSV, Parquet or xlsx file"):
        nf.fit("y ~ x", tmp_path)
    table[:9].to_parquet(tmp_path / "a.parquet")
    table[:9].astype({"x": str}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(nf.InputError, match=r"'x' is double in .*a\.parquet, and .*string in .*b\.parquet"):
        nf.fit("y ~ x", tmp_path)
    table[:9].to_csv(tmp_path / "c.csv")
    with pytest.raises(nf.InputError, match=r"c\.csv is Parquet"):
        nf.fit("y ~ u", tmp_path)


def test_only_the_named_columns_are_read(table, tmp_path):
    parquet.write_table(pa.table({name: table[name] for name in ("time", "x", "y")}), path := tmp_path / "t.parquet")
    chunk = parquet.read_metadata(path).row_group(0).column(0)
    with path.open("r+b") as file:
        file.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    for data in (path, stream(path)):
        assert nf.fit("y ~ x", data).loglik == pytest.approx(nf.fit("y ~ x", table).loglik)
        with pytest.raises(nf.InputError, match=r"Cannot read .* as Parquet"):
            nf.fit("y ~ time", data)


@pytest.mark.filterwarnings("ignore::nllfit.FitWarning")
@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_memory_does_not_grow_with_the_rows(ending, tmp_path, monkeypatch, request):
    """With the collector off, since the command runs it seldom: no block may be caught in a cycle of references."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(parquet_files, "block_rows", lambda cells: 2**13)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2**18)
    monkeypatch.setattr(delimited, "_START_BYTES", 2**16)
    request.addfinalizer(gc.enable)
    gc.disable()
    rng, peaks = np.random.default_rng(0), []
    for rows in (60_000, 60_000, 480_000):
        data = pd.DataFrame(
            {name: rng.uniform(1, 2, rows).round(3) for name in "xuy"}
            | {"g": rng.choice(["a", "b", None], rows, p=[0.5, 0.49, 0.01])}
        )
        getattr(data, f"to_{ending}")(path := tmp_path / f"t.{ending}", index=False)
        tracemalloc.start()
        fitted = nf.fit("y ~ log(x) + s(u, k=5) + g; sigma ~ u", stream(path))
        fitted.score(stream(path))
        fitted.write_predictions(stream(path), tmp_path / "out.parquet")
        peaks.append(tracemalloc.get_traced_memory()[::-1])
        tracemalloc.stop()
    (small_peak, _), (large_peak, left) = peaks[1:]
    assert large_peak < 1.3 * small_peak and left < 4 * rows


@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
def test_predictions_and_scores_match(model, table, folder):
    for uncertainty in (False, True):  # Some blocks have groups that the fit never saw, and some have none.
        found, expected = (model.predict(data, uncertainty) for data in (stream(folder), table))
        assert_allclose(found.logpdf(table.y), expected.logpdf(table.y))
    pd.testing.assert_frame_equal(model.interval(stream(folder), of="mean"), model.interval(table, of="mean"))
    pd.testing.assert_frame_equal(model.predictions(stream(folder)), model.predictions(table))
    found, expected = (model.score(data, weights="w") for data in (stream(folder), table))
    pd.testing.assert_frame_equal(found.drop("width"), expected.drop("width"))
    assert abs(found["mean"]["width"] - expected["mean"]["width"]) < 4 * expected["std_error"]["width"]


def test_scores_are_those_that_all_blocks_allow(table, folder):
    with pytest.warns(nf.FitWarning, match="2 of 60,000 rows were not scored"):
        found, expected = (fit("censored", table).score(data) for data in (stream(folder), table))
    assert list(found.index) == ["nll"]
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("out", ["p.csv", "p.parquet", "p.jsonl", "p.tsv.gz"])
@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
def test_streamed_output_is_that_of_a_whole_read(out, model, table, tmp_path):
    data = table[:3000][["x", "g", "site"]].assign(whole=1, mixed=["1"] * 2999 + ["1.5"], late=[None] * 2999 + ["007"])
    data.to_csv(tmp_path / "t.csv")
    for name, source in (("whole_", tmp_path / "t.csv"), ("streamed_", stream(tmp_path / "t.csv"))):
        model.write_predictions(source, tmp_path / (name + out), quantiles=[0.2])
    read = {
        "p.csv": pd.read_csv,
        "p.parquet": pd.read_parquet,
        "p.jsonl": lambda path: pd.DataFrame(map(json.loads, path.read_text().splitlines())),
        "p.tsv.gz": lambda path: pd.read_csv(path, sep="\t"),
    }[out]
    found = read(tmp_path / ("streamed_" + out))
    pd.testing.assert_frame_equal(found, read(tmp_path / ("whole_" + out)))
    assert_allclose(found["q0.2"], model.predict(data, uncertainty=True).quantile(0.2))


@pytest.mark.parametrize("error", [nf.InputError, KeyboardInterrupt])
def test_an_interrupted_prediction_leaves_nothing(error, model, folder, tmp_path, monkeypatch, capfd):
    columns = Predictions._columns

    def failing(self, block):
        if block.key[0].endswith("part.14.parquet"):
            raise error
        return columns(self, block)

    monkeypatch.setattr(Predictions, "_columns", failing)
    (tmp_path / "old.csv").write_text("earlier")
    for out in (tmp_path / "old.csv", tmp_path / "new.parquet", None):
        with pytest.raises(error):
            Predictions(model.record, 0.9, [], False).write(stream(folder), out)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.csv": "earlier"}
    assert capfd.readouterr().out == ""


def test_predictions_never_replace_or_join_their_data(model, folder):
    for data, out in ((folder, "new.parquet"), (folder / "part.9.parquet", "part.9.parquet")):
        with pytest.raises(nf.InputError, match="would replace or join them"):
            model.write_predictions(data, folder / out)


def test_a_report_scores_all_the_rows_and_draws_a_sample(model, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("nllfit.report.page._SAMPLE_ROWS", 600)
    model.report(stream(folder), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert f"none of these {ROWS:,} rows" in page and "The figures show a sample of " in page


@pytest.mark.filterwarnings("ignore::nllfit.FitWarning")
def test_a_network_learns_from_sorted_blocks_as_well_as_in_memory(table, folder, monkeypatch):
    monkeypatch.setattr(pools, "POOL_BYTES", 2**20)
    options = {"family": "weibull", "method": nf.Network([16], members=2, steps=400)}
    found, expected = (nf.fit("time | event(died) ~ x + u + g", data, **options) for data in (stream(folder), table))
    assert found.loglik == pytest.approx(-found.score(table)["mean"]["nll"] * ROWS)
    linear = nf.fit("time | event(died) ~ x + u + g", table, "weibull")
    assert found.loglik - linear.loglik > 0.95 * (expected.loglik - linear.loglik) > 1000


def test_what_cannot_scale_says_so_before_reading(model, folder, monkeypatch):
    monkeypatch.setattr(parquet_files.ParquetSource, "stream", None)
    monkeypatch.setattr(parquet_files.ParquetSource, "whole", None)
    monkeypatch.setattr(parquet_files, "MOST_ROWS", 1000)
    line = nf.Function(lambda values, columns: {"mu": values["a"], "sigma": 1.0}, {"a": 0.0})
    for attempt in (
        lambda: nf.fit("y ~ x", folder, method="gp"),
        lambda: nf.fit("y ~ x", folder, method=line),
        lambda: nf.fit("y ~ x", folder, "auto"),
        lambda: nf.compare(["y ~ x", "y ~ u"], folder),
        lambda: model.importance(folder),
    ):
        with pytest.raises(nf.InputError, match=r"needs all the rows in memory.*stream=False"):
            attempt()
    with pytest.raises(nf.InputError, match="weights must be one of their columns"):
        nf.fit("y ~ x", folder, weights=np.ones(ROWS))


def test_prepared_blocks_are_held_to_the_budget_even_where_their_columns_fit(table, folder, monkeypatch):
    monkeypatch.setattr(streamed, "MOST_KEPT", 40 * ROWS)
    keep, outcomes = streamed.Streamed.keep, []
    monkeypatch.setattr(streamed.Streamed, "keep", lambda self: outcomes.append(keep(self)) or outcomes[-1])
    nf.fit("y ~ s(x); sigma ~ s(x)", stream(folder))
    assert [bool(blocks.steps) for blocks in outcomes] == [False, True]  # The columns are kept, and the splines not.


def test_wide_text_makes_short_blocks(tmp_path):
    parquet.write_table(pa.table({"x": np.arange(90_000), "note": ["." * 2000] * 90_000}), tmp_path / "t.parquet")
    source = open_source(tmp_path / "t.parquet")
    assert source.is_streamed(["x", "note"]) and not source.is_streamed(["x"])
    assert max(source.stream(["x", "note"]).each(lambda block: block.original(True).nbytes)) < 2**24


@pytest.mark.parametrize("is_streamed", [True, False])
def test_awkward_parquet_columns_are_read_and_passed_on(is_streamed, tmp_path):
    (tmp_path / "data").mkdir()
    for number, classes in enumerate([["low", "high"], ["low", "mid"], ["mid", "high"]]):
        columns = [
            ("grade", pa.array(pd.Categorical(classes * 50, classes, ordered=True))),
            ("id", pa.array([2**53] * 50 + [2**53 + 1] * 48 + [2**53, None])),
            ("tag", pa.array(pd.Categorical([f"{number}.{n}" for n in range(100)]))),
            ("z", pa.array([1] * 100)),
            ("z", pa.array(["two"] * 100)),
        ]
        parquet.write_table(
            pa.table(*reversed([*map(list, zip(*columns, strict=True))])), tmp_path / "data" / f"{number}.parquet"
        )
    with pytest.warns(nf.FitWarning):
        fitted = nf.fit("grade ~ C(id)", data := nf.File(tmp_path / "data", stream=is_streamed), "ordinal")
    assert fitted.family.levels == ("low", "mid", "high")
    assert ("mu", f"C(id)[T.{2**53 + 1}]") in fitted.coefficients.index
    fitted.write_predictions(data, tmp_path / "p.csv")
    assert (tmp_path / "p.csv").read_text().splitlines()[-2].startswith(f"mid,{2**53},2.98,1,two,")


def test_no_file_of_a_folder_is_passed_over_or_read_twice(table, tmp_path):
    for name in ("data [1]", "elsewhere"):
        (tmp_path / name).mkdir()
        table[:50].to_csv(tmp_path / name / "a.csv")
    for link in ("a=2", "again"):
        (tmp_path / "data [1]" / link).symlink_to(tmp_path / "elsewhere")
    assert nf.fit("y ~ x", tmp_path / "data [1]").n_rows == 100
    fitted = nf.fit("y ~ x", pattern := tmp_path / "data [1]" / "*.csv")
    with pytest.raises(nf.InputError, match="would replace or join them"):
        fitted.write_predictions(pattern, tmp_path / "data [1]" / "p.csv")
    for name, message in (("b.csv", "is empty, as if"), ("c.csv.bz2", "looks like a table")):
        (tmp_path / "elsewhere" / name).touch()
        with pytest.raises(nf.InputError, match=message):
            nf.fit("y ~ x", tmp_path / "elsewhere")


def test_a_pipe_is_read_whole(table, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(table[:500].to_csv().encode())))
    monkeypatch.setattr(streamed, "Store", None)
    assert nf.fit("y ~ x", stream("-")).n_rows == 500


def test_a_model_with_no_inputs_predicts_every_row(table, folder, tmp_path):
    table.to_csv(tmp_path / "t.csv")
    constant = nf.fit("y ~ 1", stream(folder))
    for data in (stream(folder), stream(tmp_path / "t.csv"), dd.from_pandas(table, npartitions=3)):
        assert_allclose(constant.predict(data).mean(), np.full(ROWS, table.y.mean()))


@pytest.mark.parametrize("is_streamed", [True, False, None])
def test_a_misspelled_column_gets_the_nearest_name(is_streamed, folder):
    with pytest.raises(nf.InputError, match=r"no column 'sight'\. Did you mean 'site'"):
        nf.fit("y ~ sight", nf.File(folder, stream=is_streamed))
