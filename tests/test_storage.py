"""The model file."""

import json
import os
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nllfit as nf
from nllfit.fits.predictor import NormalPredictor
from nllfit.fits.record import Fit, Method
from nllfit.plumbing.schema import stored

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ poly(x, 2) * g + scale(z) + C(k, reference=3); sigma ~ offset(log(z))", {"weights": "k"}),
        ("amount ~ s(x, by=h) + te(x, z, k=4) + re(k); sigma ~ s(z, period=3)", {"family": "gamma"}),
        ("h ~ x", {"family": "bernoulli(link=probit)", "method": "additive(cluster=k, prior_sd={('p', 'x'): 1})"}),
        ("flag | trials(k) ~ x", {"family": "binomial"}),
        ("y | mean_of(z) + censored(upper=1) ~ x", {}),
    ],
)
def test_a_saved_model_is_the_same_model(table, tmp_path, formula, options):
    model = nf.fit(formula, table, **options)
    model.save(tmp_path / "model")
    for copy in (nf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.summary() == model.summary()
        assert_array_equal(copy.interval(table), model.interval(table))
        pd.testing.assert_frame_equal(copy.coefficients, model.coefficients)
    predicted = model.predict(table, uncertainty=True)
    assert_array_equal(pickle.loads(pickle.dumps(predicted)).mean(), predicted.mean())


def test_a_file_does_not_grow_with_the_data(table, tmp_path):
    for name, rows in (("few", table), ("many", pd.concat([table] * 20))):
        nf.fit("y ~ x + g", rows).save(tmp_path / name)
    assert (tmp_path / "many").stat().st_size < 1.2 * (tmp_path / "few").stat().st_size


def test_a_file_of_format_1_opens():
    model, expected = nf.load(SAVED / "additive.nllfit"), pd.read_csv(SAVED / "additive.csv")
    assert_allclose(model.predict(expected).mean(), expected["mean"], rtol=1e-9)
    assert_allclose(model.interval(expected), expected[["lower", "upper"]], rtol=1e-3)
    assert "re(k)" in model.summary()


def test_a_mixed_model_of_format_2_opens():
    model, expected = nf.load(SAVED / "mixed.nllfit"), pd.read_csv(SAVED / "mixed.csv")
    assert_allclose(model.predict(expected).mean(), expected["mean"], rtol=1e-9)
    assert_allclose(model.predict(expected[["x"]]).mean(), expected["new_group"], rtol=1e-4)
    assert len(model.variance_components) == 3


def test_cut_foreign_and_newer_files_are_named(tmp_path):
    whole, path = (SAVED / "additive.nllfit").read_bytes(), tmp_path / "model"
    for content in (whole[: len(whole) // 2], b"", pickle.dumps({"a": 1}), b"a,b\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(nf.InputError, match="not an nllfit model, or is damaged or cut short"):
            nf.load(path)
    for name, content, message in [
        ("other", "", "not an nllfit model"),
        ("nllfit.json", json.dumps({"format": 99}), "newer"),
    ]:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(name, content)
        with pytest.raises(nf.InputError, match=message):
            nf.load(path)
    with pytest.raises(nf.InputError, match="No such file"):
        nf.load(tmp_path / "absent")


def test_a_failed_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(nf.InputError, match="No space"):
        nf.load(SAVED / "additive.nllfit").save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@stored("test.median", "centre", spread="sigma")
@dataclass(frozen=True)
class MedianPredictor(NormalPredictor):
    centre: float
    spread: float
    variables = ()

    def raw(self, frame):
        return np.tile([self.centre, np.log(self.spread)], (frame.n_rows, 1)), None


class Median(Method):
    """A method written as docs/architecture.md says."""

    name, predictor = "median", MedianPredictor

    def fit(self, problem):
        y = problem.outcome.observe(problem.read([]).only).y
        return Fit(MedianPredictor(np.median(y), y.std()), "converged", loglik=0.0, edf=2.0)


def test_a_new_method_saves_under_its_stable_keys(table, tmp_path):
    nf.fit("y ~ 1", table, method=Median()).save(tmp_path / "model")
    assert_allclose(nf.load(tmp_path / "model").predict(table).std(), table.y.std(ddof=0))
    assert '{"test.median": {"centre"' in (text := zipfile.ZipFile(tmp_path / "model").read("nllfit.json").decode())
    assert '"sigma": ' in text and "spread" not in text and "MedianPredictor" not in text


def test_a_renamed_field_and_a_taken_tag_are_caught_at_once():
    @dataclass
    class Renamed:
        middle: float

    with pytest.raises(TypeError, match="centre, middle"):
        stored("test.renamed", "centre")(Renamed)
    with pytest.raises(TypeError, match="already belongs to MedianPredictor"):
        stored("test.median", "middle")(Renamed)


def test_a_small_file_of_much_json_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("nllfit.json", "[" + "[]," * 10_000_000 + "[]]")
    with pytest.raises(nf.InputError, match="MB of JSON"):
        nf.load(tmp_path / "model")
