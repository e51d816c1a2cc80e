"""Which rows a fit holds out, and that its claims then hold for new rows."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import nllfit as nf
from nllfit.cli import app
from nllfit.fits.hold_out import HoldOut
from nllfit.formula.frame import Variable, infer_variable, read_frame
from nllfit.formula.frames import Frames
from nllfit.learning import pools, rows
from nllfit.learning.folds import Divider
from nllfit.methods.network import ensemble
from nllfit.tables.source import open_table

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
SMALL = nf.Network(widths=[32], members=8, steps=400)


def units(rng, count, repeats, jitter=0.0):
    table = pd.DataFrame(np.repeat(rng.normal(size=(count, 4)), repeats, 0), columns=list("abcd"))
    table += rng.normal(0, jitter, table.shape)
    table["y"] = table["a"] + np.repeat(rng.normal(size=count), repeats) + rng.normal(0, 0.3, len(table))
    return table.assign(unit=np.repeat(np.arange(count), repeats)).sample(frac=1, random_state=0)


def coverage(model, table):
    bounds = model.interval(table)
    return table["y"].between(bounds["lower"], bounds["upper"]).mean()


def divide(data, inputs, **given):
    table, hold_out = open_table(data), HoldOut(**given)
    variables = [infer_variable(name, table) for name in inputs]
    frame = read_frame(table, [*variables, Variable("y"), *hold_out.variables(table)])
    divider = Divider(Frames.of(frame), variables, hold_out)
    marks = divider.marks(frame)
    found = divider.units(marks, frame[Variable("y")])
    return divider, marks, found, found.folds(marks, 4, np.random.default_rng(0))


@pytest.mark.parametrize(("jitter", "given"), [(0, {}), (0.02, {"group": "unit"})])
def test_new_units_are_covered(jitter, given):
    rng = np.random.default_rng(0)
    model = nf.fit("y ~ a + b + c + d", units(rng, 150, 6, jitter), method=SMALL, **given)
    assert 0.83 < coverage(model, units(rng, 2000, 1)) < 0.96
    assert ("whole groups of unit" if given else "same inputs together") in " ".join(model.summary().split())


@pytest.mark.parametrize("given", [{}, {"group": "unit"}])
def test_no_unit_is_divided(given):
    table = units(np.random.default_rng(0), 80, 5)
    _, marks, _, folds = divide(table, "abcd", **given)
    for fold, held in enumerate(folds.held):
        assert (table["unit"].iloc[held].value_counts() == 5).all() and len(held) == 50
        assert list(folds.among(marks, fold)) == list(held)


@pytest.mark.parametrize("inputs", [["colour"], ["shop"], ["shop", "size"], ["dose"], ["colour", "dose"]])
def test_rows_that_new_ones_will_repeat_are_divided_at_random(inputs):
    rng = np.random.default_rng(0)
    shop = rng.integers(100, size=2000)
    table = {"shop": [f"s{code}" for code in shop], "size": rng.normal(size=100)[shop], "y": rng.normal(size=2000)}
    table |= {"colour": rng.choice(["red", "blue"], 2000), "dose": rng.integers(40, size=2000) / 2}
    assert divide(table, inputs)[2].manner == "at random"


def test_a_few_repeats_are_kept_out_of_calibration():
    table = units(np.random.default_rng(0), 400, 1)
    _, marks, found, _ = divide(pd.concat([table, table[:30]]), "abcd")
    assert list(np.flatnonzero(~found.is_new(marks))) == [*range(30), *range(400, 430)]


@pytest.mark.parametrize("spell", [lambda day: day, lambda day: day.strftime("%Y-%m-%d"), lambda day: day.day_of_year])
def test_time_holds_out_the_latest(spell):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.random.default_rng(0).permutation(200) // 2, "D")
    (held,) = divide({"day": spell(days), "y": np.zeros(200)}, [], time="day")[3].held
    assert list(held) == list(np.flatnonzero(days >= "2024-03-21"))


def test_correlated_neighbours_are_found_by_position_and_by_date():
    rng = np.random.default_rng(0)
    smooth = np.convolve(rng.normal(size=1019), np.ones(20) / 20**0.5, "valid")
    table = pd.DataFrame({"x": rng.normal(size=1000), "y": smooth, "day": pd.date_range("2020", periods=1000)})

    def runs(data):
        divider, marks, _, _ = divide(data, ["x"])
        return divider.runs(marks, data["y"].to_numpy(), data["y"].to_numpy().__getitem__)

    shuffled = table.sample(frac=1, random_state=0)
    assert "runs of rows" in runs(table[["x", "y"]]).manner
    assert "runs of day" in runs(shuffled).manner
    assert runs(shuffled[["x", "y"]]) is None and runs(table[["x", "y"]].sort_values("y")) is None
    _, _, found, folds = divide(shuffled, ["x", "day"])
    assert found.are_runs and all(np.mean(np.diff(np.sort(shuffled.index[held])) == 1) > 0.9 for held in folds.held)


def test_a_network_refits_with_runs():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(900, 4)), columns=list("abcd"))
    table["y"] = table["a"] + np.convolve(rng.normal(size=919), np.ones(20) / 20**0.5, "valid")
    assert "Rows were held out in runs of rows" in nf.fit("y ~ .", table, method=SMALL).summary()


def test_validation_rows_set_the_calibration():
    rng = np.random.default_rng(0)
    train, noisier = units(rng, 900, 1), units(rng, 1500, 1)
    noisier["y"] += rng.normal(0, 2, 1500)
    model = nf.fit("y ~ . - unit", train, method=SMALL, validation=noisier[:500])
    assert "On 500 validation rows" in model.summary()
    assert coverage(model, noisier[500:]) == pytest.approx(0.9, abs=0.04)
    with pytest.raises(nf.InputError, match=r"validation data\. There is no column 'd'"):
        nf.fit("y ~ . - unit", train, method=SMALL, validation=noisier.drop(columns="d"))


def test_a_streamed_group_is_hidden_in_every_pool(tmp_path, monkeypatch):
    units(np.random.default_rng(0), 150, 6, 0.02).to_parquet(tmp_path / "units.parquet")
    hidden = []

    def draw_batches(rng, all_pools, unseen, size):
        marks = [all_pools[turn].marks for turn in range(all_pools.count)]
        hidden.append((len(marks), pd.Series(np.concatenate([part[unseen(part), 0] for part in marks]))))
        return rows.draw_batches(rng, all_pools, unseen, size)

    monkeypatch.setattr(pools, "POOL_BYTES", 2**15)
    monkeypatch.setattr(ensemble, "draw_batches", draw_batches)
    nf.fit("y ~ .", nf.File(tmp_path / "units.parquet", stream=True), method=SMALL, group="unit")
    assert all(count > 1 and len(keys) > 50 and (keys.value_counts() == 6).all() for count, keys in hidden)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"group": "unit"}, "split by unit"),
        ({"time": "b"}, "split by b"),
        ({"validation": 1}, "on 300 validation rows"),
    ],
)
def test_an_automatic_family_uses_the_hold_out(given, words):
    table = units(np.random.default_rng(0), 100, 3)
    model = nf.fit("y ~ a", table, "auto", **{k: table if v == 1 else v for k, v in given.items()})
    assert words in " ".join(model.summary().split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "unit"}, r"holds no rows out.*\(1 \| unit\).*cluster=unit"),
        ({"time": "a", "method": "network(plain=True)"}, "holds no rows out"),
        ({"validation": {}, "method": "gp"}, "holds no rows out"),
        ({"group": "unit", "time": "a", "method": SMALL}, "Give one of the two"),
        ({"group": [1, 2], "method": SMALL}, "name of a column"),
        ({"group": "gappy", "method": SMALL}, "'gappy' is missing in row"),
        ({"group": "same", "method": SMALL}, "two values or more"),
        ({"method": "network(members=100000)"}, "from 1 to 256"),
        ({"method": "network(widths=[1000000])"}, "from 1 to 4,096"),
        ({"method": "network(widths=[4096, 4096], members=200)"}, "limit is 50,000,000"),
    ],
)
def test_what_is_refused(options, message):
    table = units(np.random.default_rng(0), 20, 2)
    with pytest.raises(nf.InputError, match=message):
        nf.fit("y ~ a", table.assign(gappy=table["unit"].where(table["a"] > 0), same=1), **options)


def test_huge_folds_are_refused():
    with pytest.raises(nf.InputError, match="from 2 to 1,000"):
        nf.cross_validate("y ~ 1", {"y": np.arange(9.0)}, folds=10**9)


def test_the_command_takes_them(tmp_path):
    units(np.random.default_rng(0), 60, 3).to_csv(path := str(tmp_path / "units.csv"), index=False)
    for option, value, words in [("--group", "unit", "by unit"), ("--validation", path, "180 validation rows")]:
        result = CliRunner().invoke(app, ["fit", path, "y ~ a", "--family", "auto", option, value])
        assert words in " ".join(result.stdout.split())


def test_an_automatic_family_holds_out_runs_where_residuals_are_correlated():
    rng = np.random.default_rng(0)
    x, drift = rng.normal(size=400), np.convolve(rng.normal(size=419), np.ones(20), "valid") / 4
    table = {"x": x, "y": x + drift}
    assert "neighbours have correlated residuals" in nf.fit("y ~ x", table, "auto").record.fit.notes[0]
