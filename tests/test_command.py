"""The commands fit and predict."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import nllfit as nf
from nllfit.cli import main

ENGEL = Path(__file__).resolve().parents[1] / "examples" / "engel.csv"
PROGRAM = Path(sys.executable).with_name("nllfit")
NEW_ROWS = (
    'Id;INCOME;Mean;note\r\n00123;1000,5;NA; a, "b" \r\n9007199254740993;;-1,50;"two\nlines"\r\n7;2000;;Zürich\r\n'
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command in this process, where kernels stay compiled. It gives the exit code, output and messages."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["nllfit", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def model(tmp_path):
    fitted = nf.fit("foodexp ~ income", ENGEL)
    fitted.save(tmp_path / "model")
    (tmp_path / "new.csv").write_bytes(NEW_ROWS.encode("cp1252"))
    return fitted


def test_fit_takes_the_options_of_a_file(run):
    Path("rows.csv").write_text(
        "y;x;k;day\n"
        + "".join(f"{i % 5},5;1.{i:03};{'aA'[i % 2]};0{i % 7 + 1}/02/2024\n" for i in range(12))
        + "-99;1;a;\n"
    )
    arguments = "fit", "rows.csv", "y ~ x + k + day", "--json", "--decimal", ",", "--keep-case", "--missing", "-99"
    assert run(*arguments)[0] == 2
    code, output, messages = run(*arguments, "--day-first")
    i = np.arange(12)
    expected = nf.fit("y ~ x + k + day", {"y": i % 5 + 0.5, "x": i, "k": i % 2, "day": i % 7})
    assert code == 0 and json.loads(output)["loglik"] == pytest.approx(expected.loglik)
    assert "1 of 13 rows were left out for missing values (y: 1, day: 1)" in messages


def test_encoding_and_a_row_of_totals(run):
    Path("rows.csv").write_text("город,y\nКиїв,1\nКиїв,2\nЛьвів,4\nЛьвів,7\n,14\n", "cp1251")
    code, output, messages = run("fit", "rows.csv", "y ~ город", "--encoding", "cp1251")
    assert code == 0 and "город[T.Львів]" in output and messages.startswith("Warning: Line 6 of rows.csv")


@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
def test_predict_passes_every_row_and_column_through(run, model):
    code, output, _ = run("predict", "model", "new.csv", "--quantiles", "0.25", "--level", 0.8)
    rows = list(csv.reader(io.StringIO(output)))
    assert code == 0 and [row[:4] for row in rows] == list(csv.reader(io.StringIO(NEW_ROWS), delimiter=";"))
    assert rows[0][4:] == [f"predicted_{name}" for name in ("mean", "lower", "upper", "q0.25", "mu", "sigma")]
    found, new = (
        np.array([[float(v or "nan") for v in row[4:]] for row in rows[1:]]),
        {"income": [1000.5, np.nan, 2000]},
    )
    assert_array_equal(found[:, 0], model.predict(new).mean())
    assert_array_equal(found[:, 1:3], model.interval(new, 0.8))
    assert_array_equal(found[:, 3], model.predict(new, uncertainty=True).quantile(0.25))


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.CSV", pd.read_csv),
        ("out.csv.gz", pd.read_csv),
        ("out.tsv", pd.read_table),
        ("out.parquet", pd.read_parquet),
        ("out.jsonl", lambda path: pd.DataFrame(map(json.loads, Path(path).read_text().splitlines()))),
    ],
)
@pytest.mark.parametrize("source", ["in.csv", "in.parquet"])
@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
def test_the_ending_chooses_the_format(run, model, name, read, source):
    rows = pd.DataFrame({"n": [2**60 + 1, 2, 3], "income": [500.25, np.nan, 900], "code": ["01", "x\ty", "é"]})
    getattr(rows, f"to_{source[3:]}")(source, index=False)
    code, output, messages = run("predict", "model", source, "--out", name)
    assert (code, output) == (0, "") and messages.startswith("Warning: Some rows have inputs unlike those fitted")
    pd.testing.assert_frame_equal((found := read(name))[list(rows)], rows)
    assert_allclose(found["mean"], model.predict(rows).mean(), rtol=1e-14)


def test_text_stays_text_in_a_spreadsheet(run):
    words = ["=1+1", "@SUM(A1)", "+A1", "-A1", "-1.5", "-"]
    rows = pd.DataFrame({"=x": np.arange(12), "y": ["=a", "=a", "b"] * 4, "note": words * 2})
    rows.to_parquet("rows.parquet")
    nf.fit("y ~ 1", rows, "categorical").save("model")
    found = pd.read_csv(io.StringIO(run("predict", "model", "rows.parquet")[1]))
    assert list(found) == ["'=x", "y", "note", "class", "p[=a]", "p[b]"]
    assert list(found.note[:6]) == ["'=1+1", "'@SUM(A1)", "'+A1", "'-A1", "-1.5", "-"]
    assert set(found["class"]) == {"'=a"}
    assert_allclose(found["p[b]"], 1 / 3)
    run("predict", "model", "rows.parquet", "--out", "out.csv")
    fits = (nf.fit("y ~ `=x`", data, "categorical") for data in ("out.csv", rows))
    pd.testing.assert_frame_equal(*(fitted.coefficients for fitted in fits))


@pytest.mark.parametrize(
    ("formula", "options", "columns"),
    [
        ("h ~ x", {"family": "bernoulli"}, "mean lower upper p"),
        ("flag | trials(k) ~ x", {"family": "binomial"}, "mean lower upper p"),
        ("g ~ x", {"family": "categorical"}, "class p[a] p[b] p[c]"),
        ("k ~ x", {"family": "ordinal"}, "class lower upper p[1] p[2] p[3] p[4]"),
        (
            "y ~ x",
            {"family": "mixture(normal, 2)"},
            "mean lower upper mu[1] mu[2] sigma[1] sigma[2] weight[1] weight[2]",
        ),
        ("y ~ x", {"method": "gp"}, "mean lower upper mu sigma"),
        ("y ~ x", {"method": "network(members=2, steps=50)"}, "mean lower upper std"),
    ],
)
@pytest.mark.filterwarnings("ignore::nllfit.FitWarning")
def test_predict_suits_every_shape_of_model(run, table, formula, options, columns):
    fitted = nf.fit(formula, table[:80], **options)
    fitted.save("model")
    table[:3].assign(x=[0.5, 1.5, -1.0]).to_csv("new.csv", index=False)
    found = pd.read_csv(io.StringIO(run("predict", "model", "new.csv")[1]))
    assert list(found)[table.shape[1] :] == columns.split()
    expected = fitted.predict("new.csv")
    if "class" in found:
        assert_allclose(found.filter(like="p["), expected.probabilities)
    else:
        assert_allclose(found["mean"], expected.mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "new.csv"], "already uses"),
        (["--out", "link.csv"], "already uses"),
        (["--out", "model"], "already uses"),
        (["--out", "out.xlsx"], "End the name in"),
        (["--out", "absent/out.csv"], "folder does not exist"),
        (["--out", "."], "is a folder"),
        (["--quantiles", "a"], "takes numbers"),
        (["--quantiles", "90"], "from 0 to 1"),
        (["--level", "90"], "probability"),
        (["--sheet", "one"], "not a workbook"),
        (["--decimal", "x"], "decimal mark"),
    ],
)
def test_what_predict_refuses(run, model, options, message):
    os.link("new.csv", "link.csv")
    code, output, messages = run("predict", "model", "new.csv", *options)
    assert (code, output) == (2, "") and message in messages
    assert Path("new.csv").read_bytes() == NEW_ROWS.encode("cp1252")


def test_an_unwritable_output_is_refused_before_the_data_are_read(run):
    assert "Cannot write" in run("fit", "absent.csv", "y ~ x", "--out", "absent/model")[2]


def test_standard_input_is_read_and_never_overwritten(command, model, tmp_path):
    for out, code in (("new.csv", 2), ("out.csv", 0)):
        with open(tmp_path / "new.csv", "rb") as rows:
            assert command("predict", "model", "-", "--out", out, stdin=rows).returncode == code
    assert list(pd.read_csv(tmp_path / "out.csv").Id) == [123, 2**53 + 1, 7]


def test_a_closed_pipe_ends_quietly(command, model):
    reader, writer = os.pipe()
    os.close(reader)
    for arguments in (["predict", "model", "new.csv"], ["families"]):
        assert command(*arguments, capture_output=False, stdout=writer, stderr=subprocess.PIPE).stderr == ""
    os.close(writer)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_ends_quietly(model, tmp_path, ending):
    os.mkfifo(pipe := tmp_path / "pipe")
    process = subprocess.Popen([PROGRAM, "predict", tmp_path / "model", pipe], stderr=subprocess.PIPE, text=True)
    with open(pipe, "wb"):  # This returns once the command is waiting for its data.
        process.send_signal(ending)
    assert "Traceback" not in process.communicate()[1] and process.returncode == 128 + ending


def test_long_identifiers_and_an_unnamed_index_pass_through(command, tmp_path):
    nf.fit("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}).save(tmp_path / "model")
    (tmp_path / "in.csv").write_text("id,x\n9007199254740993,3\nNA,4\n")
    pd.DataFrame({"x": [1.0, 2.0]}, index=["r1", "r2"]).to_parquet(tmp_path / "in.parquet")
    assert command("predict", "model", "in.csv", "--out", "out.jsonl").returncode == 0
    assert '"id": 9007199254740993,' in (tmp_path / "out.jsonl").read_text()
    assert ",r2," in command("predict", "model", "in.parquet").stdout


def test_summary_version_and_zscores(run, model):
    assert run("summary", "model") == (0, f"{model.summary()}\n", "")
    assert run("--version") == (0, f"nllfit {nf.__version__}\n", "")
    found = pd.read_csv(io.StringIO(run("predict", "model", ENGEL, "--zscores")[1]))
    expected = model.predict(ENGEL, uncertainty=True).cdf(found["foodexp"])
    assert_allclose(found[["cdf", "zscore"]], np.c_[expected, special.ndtri(expected)], rtol=1e-6)
