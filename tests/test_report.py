"""The figures hold the model's own numbers, and the page keeps users' text as text."""

import sys
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse

import nllfit as nf
from nllfit.fits.applying import open_data
from nllfit.report import canvas, effects
from nllfit.report.verdict import Verdict

NAME, LEVEL = r"<img src=x> $\frac$", "_<script>$^$"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.images, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.images += [dict(attributes)] * (tag == "img")

    def handle_data(self, text):
        self.text += text


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, z, group = rng.uniform(1, 3, 400), rng.normal(size=400), rng.choice(["a", LEVEL], 400, p=[0.7, 0.3])
    y = rng.normal(x + z + (group == "a") * x, np.exp(z / 3))
    return pd.DataFrame({"x": x, NAME: z, "group": group, "y": y, "w": rng.integers(1, 4, 400)})


@pytest.fixture(scope="module")
def model(table):
    return nf.fit(f"y ~ x*group + `{NAME}`; sigma ~ `{NAME}`", table)


@pytest.fixture
def axes():
    return Figure().add_subplot()


def band_of(collection, x):
    corners = pd.DataFrame(collection.get_paths()[0].vertices).groupby(0)[1]
    return np.column_stack([corners.min()[x], corners.max()[x]])


def test_the_bands_are_the_models_intervals(table, axes):
    model = nf.fit("y ~ log(x)", table)
    assert model.plot.fit(table, levels=[0.8], axes=axes) is axes
    x, median = axes.lines[0].get_data()
    assert (x[0], x[-1]) == (table.x.min(), table.x.max())
    assert_allclose(median, model.predict({"x": x}).median())
    assert_allclose(band_of(axes.collections[0], x), model.interval({"x": x}, 0.8))
    assert_allclose(axes.collections[1].get_offsets(), table[["x", "y"]])


def test_effects_average_over_the_rows_and_centiles_hold_them_typical(table, model):
    effect = model.plot.effect(table.drop(columns="y"), NAME, "mu", axes=Figure().add_subplot())
    z, curve = effect.lines[0].get_data()
    assert_allclose(curve, [model.predict(table.assign(**{NAME: value})).mean().mean() for value in z])
    assert_allclose(band_of(effect.collections[0], z), model.average(table, at={NAME: z})[["lower", "upper"]])
    centiles = model.plot.centiles(table, NAME, levels=[0.1, 0.9], axes=Figure().add_subplot())
    rows = {NAME: centiles.lines[0].get_xdata(), "x": table.x.quantile(0.5, interpolation="lower"), "group": "a"}
    assert_allclose([line.get_ydata() for line in centiles.lines], model.predict(rows).quantiles([0.1, 0.9]).T)


def test_each_term_has_a_panel_and_names_stay_text(table, model):
    figure = Figure()
    panels = model.plot.effects(table, axes=figure.subplots(2, 2))
    assert [(a.get_xlabel(), a.get_ylabel().split(",")[0]) for a in panels] == [
        ("x", "mu"),
        (NAME, "mu"),
        (NAME, "sigma"),
    ]
    assert [text.get_text() for text in panels[0].get_legend().get_texts()] == [LEVEL, "a"]
    model.plot.fit(table, "group", axes=figure.axes[3])
    figure.draw_without_rendering()  # Either name would be a syntax error as mathematics.


def test_the_checks_draw_the_residuals(table, model):
    z = np.sort(model.residuals(table))
    qq, worm, pit, coverage = Figure().subplots(4)
    expected, found = model.plot.qq(table, axes=qq).collections[1].get_offsets().T
    assert_allclose(found, z)
    assert_allclose(model.plot.worm(table, axes=worm).collections[1].get_offsets()[:, 1], z - expected)
    heights = [bar.get_height() for bar in model.plot.pit(table, axes=pit).containers[0]]
    assert_allclose(heights, np.histogram(model.predict(table).cdf(table.y), 16, (0, 1), density=True)[0])
    assert model.plot.coverage(table, axes=coverage).lines[1].get_ydata()[90] == np.mean(np.abs(z) < 1.6448536)


def test_the_checks_treat_weights_as_repeated_rows(table, axes):
    model = nf.fit("y ~ x", table, weights="w")
    repeated = table.loc[table.index.repeat(table.w)].drop(columns="w")
    assert_allclose(
        model.plot.qq(table, axes=axes).collections[1].get_offsets()[:, 1], np.sort(model.residuals(repeated))
    )


def test_many_rows_are_thinned_but_keep_their_extremes(table, model):
    many = table.sample(20_000, replace=True, random_state=0, ignore_index=True)
    many.loc[0, "y"] = 500
    qq, fit = Figure().subplots(2)
    points = model.plot.qq(many, axes=qq).collections[1].get_offsets()
    assert len(points) <= 600 and points[-1, 1] == pytest.approx(model.residuals(many).max())
    assert np.exp(model.plot.fit(many, axes=fit).collections[-1].get_array()).sum() == pytest.approx(20_000)


def test_a_rows_density(table, model, axes):
    curve, seen = model.plot.density(table, 7, axes=axes).lines
    assert_allclose(curve.get_ydata(), model.predict(table[7:8], uncertainty=True).pdf(curve.get_xdata()))
    assert seen.get_xdata()[0] == table.y[7]
    counts = nf.fit("w ~ x", table, "poisson").plot.density({"x": [2.0]}, axes=Figure().add_subplot())
    assert sum(bar.get_height() for bar in counts.containers[0]) == pytest.approx(1, abs=0.002)


def test_calibration_shows_each_bins_share(table, axes):
    model = nf.fit("group ~ 1", table, "bernoulli")
    point = model.plot.calibration(table, axes=axes).containers[0].lines[0].get_xydata()
    assert_allclose(point, [[np.mean(table.group == "a")] * 2], rtol=1e-6)


def test_bad_requests_name_their_cause_and_leave_no_figure(table, model):
    from matplotlib import pyplot

    for draw, message in (
        (lambda: model.plot.fit(table, "xx"), "Did you mean 'x'"),
        (lambda: model.plot.effect(table, "x", "sigm"), "Did you mean 'sigma'"),
        (lambda: model.plot.density(table, 400), "from 0 to 399"),
        (lambda: model.plot.calibration(table), "for classes"),
    ):
        with pytest.raises(nf.InputError, match=message):
            draw()
    assert pyplot.get_fignums() == []


def test_a_missing_matplotlib_names_its_install_command(table, model, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(nf.InputError, match=r'pip install "\.\[plot\]"'):
        model.report(table, tmp_path / "page.html")
    assert not list(tmp_path.iterdir())


def test_the_page_stands_alone_and_changes_nothing(table, model, tmp_path):
    settings = repr(matplotlib.rcParams)
    model.report(table, tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text("utf-8"))
    assert not page.tags & {"script", "link", "a"}
    assert len(page.images) >= 9 and all(image["src"].startswith("data:image/png;base64,") for image in page.images)
    assert all(text in page.text for text in (NAME, "Scores, in-sample", f"{model.score(table).iloc[0, 0]:.5g}"))
    assert repr(matplotlib.rcParams) == settings and canvas.matplotlib("pyplot").get_fignums() == []
    notebook = Page(model._repr_html_())
    assert NAME in notebook.text and not notebook.tags & {"script", "img"}


def test_other_methods_are_scored_and_drawn_through_their_distributions(table, axes):
    model = nf.fit("y ~ x", table[:60], method="gp")
    assert model.score(table).loc["nll", "mean"] == pytest.approx(-model.predict(table).logpdf(table.y).mean())
    (panel,) = model.plot.effects(table, axes=[axes])
    x = panel.lines[0].get_xdata()
    assert_allclose(band_of(panel.collections[0], x), model.interval({"x": x}, 0.95, "mu"))


def is_in_sample(model, data):
    return Verdict.of(model.record, open_data(model.record, data, labelled=True), 0.9).is_in_sample


@pytest.mark.filterwarnings("ignore:Some rows have inputs unlike")
@pytest.mark.parametrize("rows", [60, 25_000])
def test_a_fresh_sample_of_the_same_size_is_held_out(rows):
    rng = np.random.default_rng(0)
    tables = [pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x", "y"]) for _ in range(6)]
    model = nf.fit("y ~ x", tables[0])
    assert [is_in_sample(model, each[1:].round(2)) for each in tables] == [True] + [False] * 5


def test_the_fitted_rows_are_recognised(table, model):
    assert is_in_sample(model, table[::-1])
    assert is_in_sample(model, table.drop(index=table.y.idxmax())) and is_in_sample(model, table.round(2))
    assert not is_in_sample(model, table.assign(y=np.random.default_rng(0).permutation(table.y)))
    assert not is_in_sample(model, table[:100])
    assert is_in_sample(nf.fit("y ~ x", table, weights=table.w), table)
    assert not is_in_sample(nf.fit("y ~ x", table[:200], weights="w"), table[200:])


@pytest.mark.parametrize(
    ("formula", "family", "figures"),
    [
        ("y ~ 1", "normal", {"Fit", "QQ plot"}),
        ("y ~ X + S", "normal", {"Fit", "Worm plot"}),
        ("y | censored(upper=5) ~ day + X + S", "normal", {"Residuals", "Survival", "mu along day"}),
        ("w | trials(n) ~ C(floor(x))", "binomial", {"Fit", "p along x", "Lift", "Rootogram"}),
        ("C ~ x", "categorical", {"Fit", "Calibration", "p[1] along x"}),
    ],
)
def test_every_kind_of_model_has_a_page(table, tmp_path, monkeypatch, formula, family, figures):
    monkeypatch.setattr(effects, "MOST_PANELS", 1)
    monkeypatch.setattr(Figure, "savefig", lambda *arguments, **options: None)  # Painting is most of the time.
    rng = np.random.default_rng(0)
    data = dict(table) | {"X": rng.normal(size=(400, 2)), "S": sparse.csr_array(rng.poisson(0.2, (400, 2)))}
    data |= {"n": table.w + 2, "C": table.w, "day": pd.date_range("2024", periods=400)}
    model = nf.fit(formula, data, family)
    model.report(data, tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text("utf-8"))
    assert figures <= {image["alt"] for image in page.images} and "could not be drawn" not in page.text
    for values in (model.score(data)["mean"], model.coefficients["estimate"]):
        assert all(f"{value:.5g}" in page.text for value in values)
    assert page.text.index("Estimates") < page.text.index("Scores")


def test_a_rate_is_drawn_for_a_unit_of_exposure(table, axes):
    model = nf.fit("w ~ group + offset(log(x))", table, "poisson")
    model.plot.effect(table, "group", axes=axes)
    totals = table.groupby("group")[["w", "x"]].sum()
    assert_allclose([line[0, 1] for line in axes.collections[0].get_segments()], totals.w / totals.x)
    assert axes.get_title("left") == "For x = 1"


def test_a_sparse_tail_does_not_flatten_a_curve(axes):
    x = np.random.default_rng(0).lognormal(0, 0.6, 300)
    data = {"x": x, "y": np.random.default_rng(1).gamma(9, np.exp(x) / 9)}
    nf.fit("y ~ x", data, "gamma").plot.effect(data, axes=axes)
    assert axes.get_yscale() == "log"


def test_a_surface_is_a_map_of_where_there_are_data(table, axes):
    data = table.assign(z=table.x + np.random.default_rng(5).uniform(0, 0.5, 400))
    model = nf.fit("y ~ te(x, z, k=4)", data)
    (mesh, _) = model.plot.effects(data, axes=[axes])[0].collections
    heights, corners = mesh.get_array(), mesh.get_coordinates()
    x, z = ((corners[1:, 1:] + corners[:-1, :-1]) / 2)[~heights.mask].T
    assert_allclose(heights.compressed(), model.predict({"x": x, "z": z}).mean())
    assert 0.25 < heights.mask.mean() < 0.75 and (z - x).min() > -0.3
