"""Rows unlike those fitted, and families that do not suit the sign of y."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from typer.testing import CliRunner

import nllfit as nf
from nllfit.cli import app


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = np.r_[0, 10, rng.uniform(0, 10, 298)]
    columns = {
        "x": x,
        "hour": rng.uniform(0, 24, 300),
        "g": rng.choice(list("abc"), 300),
        "shift": rng.normal(size=300),
    }
    return pd.DataFrame(columns | {"y": rng.normal(x)})


@pytest.fixture(scope="module")
def model(table):
    return nf.fit("y ~ x + s(hour, period=24) + re(g) + offset(shift)", table)


NEW = pd.DataFrame(
    {"x": [10.9, 11.1, -1.1, 5, np.nan], "hour": 100.0, "g": list("aaaza"), "shift": 50.0, "y": 0.0}, list("vwxyz")
)


def test_each_kind_is_marked(model, tmp_path):
    expected = pd.DataFrame({"x": [0, 1, 1, 0, 1], "hour": 0, "g": [0, 0, 0, 1, 0], "shift": 0}, NEW.index).astype(bool)
    model.save(tmp_path / "model")
    for each in (model, nf.load(tmp_path / "model")):
        pd.testing.assert_frame_equal(each.unfamiliar(NEW), expected, check_like=True)


@pytest.mark.parametrize("call", ["predict", "interval", "predictions", "score"])
def test_one_warning_counts_them(model, call):
    with pytest.warns(nf.FitWarning, match=r"x: 2, g: 1" if call == "score" else r"x: 3, g: 1") as caught:
        getattr(model, call)(NEW)
    assert len(caught) == 1 and caught[0].filename == __file__


@pytest.mark.parametrize("options", [[], ["--stream"]])
def test_the_command_warns(model, tmp_path, options):
    model.save(tmp_path / "model")
    NEW.to_csv(tmp_path / "new.csv", index=False)
    arguments = ["predict", tmp_path / "model", tmp_path / "new.csv", "--out", tmp_path / "out.csv", *options]
    assert CliRunner().invoke(app, list(map(str, arguments))).stderr.count("x: 3, g: 1") == 1


def test_a_gap_that_training_had_is_familiar(table):
    with pytest.warns(nf.FitWarning, match="left out"):
        model = nf.fit("y ~ x", table.assign(x=table["x"].where(table["g"] != "a")))
    assert np.isnan(model.predict({"x": [np.nan]}).mean()).all()
    assert not model.unfamiliar({"x": [np.nan]})["x"].any()


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_each_column_of_a_matrix_has_its_own_range(table, kind):
    model = nf.fit("y ~ X", {"X": kind(np.column_stack([table["x"], 100 + table["hour"]])), "y": table["y"]})
    new = kind([[0, 110], [20, 110], [5, 0], [np.nan, 110]])
    assert_array_equal(model.unfamiliar({"X": new})["X"], [False, True, True, True])


def test_blocks_give_the_same_ranges(table, model, tmp_path):
    table.sort_values("x").to_parquet(tmp_path / "sorted.parquet", row_group_size=50)
    streamed = nf.fit(model.formula, nf.File(tmp_path / "sorted.parquet", stream=True))
    pd.testing.assert_frame_equal(streamed.unfamiliar(NEW), model.unfamiliar(NEW))


@pytest.mark.parametrize(
    ("draw", "family"),
    [
        (lambda rng: rng.lognormal(size=300), "gamma"),
        (lambda rng: rng.poisson(0.7, 300), "poisson"),
        (lambda rng: rng.gamma(2, size=300) * (rng.random(300) < 0.5), "tweedie"),
    ],
)
def test_mass_below_zero_points_to_a_family_that_suits(draw, family):
    with pytest.warns(nf.FitWarning, match=f"never negative.*Try the family {family}"):
        nf.fit("y ~ 1", {"y": draw(np.random.default_rng(0))})


def test_a_wide_positive_response_with_little_noise_gets_no_advice():
    x = np.random.default_rng(0).lognormal(size=300)
    assert nf.fit("y ~ x", {"x": x, "y": np.random.default_rng(1).normal(1 + x, 0.2)}).warnings == []


@pytest.mark.parametrize("zeros", [0, 1])
def test_an_automatic_family_for_amounts_is_never_negative(zeros):
    z = np.random.default_rng(0).normal(size=400)
    y = np.abs(1000 + 300 * np.sinh((np.arcsinh(z) + 1) / 0.5)) * (np.arange(400) >= zeros)
    model = nf.fit("y ~ 1", {"y": y}, "auto")
    assert model.family.support.lower == 0 and "allow negative values" in " ".join(model.summary().split())
