"""Any family with any method, from the fit to the saved file, against the model that the rows were drawn from.

A sample of the pairs runs by default. NLLFIT_ALL_PAIRS=1 runs them all, which takes about half an hour.
"""

import os
import warnings
from functools import cache
from itertools import product

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from families.family_cases import SPELLINGS, TRIALS, typical
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import nllfit as nf
from nllfit.plumbing.parallel import one_blas_thread

ROWS, NEW_ROWS = 800, 200


def gumbel_logpdf(y, mu, sigma):
    return (mu - y) / sigma - jnp.exp((mu - y) / sigma) - jnp.log(sigma)


def gumbel_logcdf(y, mu, sigma):
    return -jnp.exp((mu - y) / sigma)


PLACED = {"mu": "identity", "sigma": "log"}
FAMILIES = {spelling: spelling for spelling in SPELLINGS} | {
    "custom": nf.CustomFamily("gumbel", gumbel_logpdf, PLACED, logcdf=gumbel_logcdf),
    "custom_density": nf.CustomFamily("gumbel", gumbel_logpdf, PLACED),
}
METHODS = ["additive", "network", "gp", "function"]
VARIANTS = ["plain", "weights", "offset", "censoring+weights+offset", "interval censoring"]
SAMPLE = [
    ("additive", "hurdle(gamma)", "plain"),
    ("additive", "ordinal", "weights"),
    ("additive", "custom", "offset"),
    ("additive", "weibull", "censoring+weights+offset"),
    ("additive", "zero_inflated", "interval censoring"),
    ("additive", "categorical", "censoring+weights+offset"),
    ("network", "binomial", "plain"),
    ("network", "zero_inflated", "weights"),
    ("network", "categorical", "offset"),
    ("network", "lognormal", "censoring+weights+offset"),
    ("network", "laplace", "interval censoring"),
    ("network", "custom_density", "censoring+weights+offset"),
    ("gp", "normal", "plain"),
    ("gp", "bernoulli", "weights"),
    ("gp", "negative_binomial", "offset"),
    ("gp", "weibull", "censoring+weights+offset"),
    ("gp", "laplace", "interval censoring"),
    ("function", "mixture", "plain"),
    ("function", "negative_binomial", "weights"),
    ("function", "ordinal", "offset"),
    ("function", "weibull", "censoring+weights+offset"),
    ("function", "zero_inflated", "interval censoring"),
]
EVERY_PAIR = [(method, name, variant) for name, method, variant in product(FAMILIES, METHODS, VARIANTS)]


class Trial:
    """Rows drawn from a family, with a slope in its first parameter, and a method's way of fitting them."""

    def __init__(self, method, name, variant):
        self.name, self.variant = name, variant
        self.family, params = typical(FAMILIES[name])
        self.raw = np.array(self.family.raw(params), dtype=float)
        self.slope = 4.0 if name == "robust_bernoulli" else 0.4
        self.function = line_for(self.family) if method == "function" else None
        self.method = {
            "additive": nf.Additive(),
            "network": nf.Network(widths=[8], members=2, steps=300),
            "gp": nf.GaussianProcess(),
            "function": nf.Function(line_for(self.family), {"raw": self.raw + 0.05, "slope": self.slope / 2}),
        }[method]

    def draw(self, rows, seed):
        """A table and its true distribution. A fit that overlooks the offset finds a slope of 0."""
        rng, family = np.random.default_rng(seed), self.family
        # A row that is repeated at an input of its own is, to a flexible method, proof of a bump there.
        x = rng.choice(np.linspace(-1, 1, 5), rows) if "weights" in self.variant else rng.uniform(-1, 1, rows)
        shift = ("offset" in self.variant) * self.slope * (rng.uniform(-0.5, 0.5, rows) - x)
        raw = self.raw + np.outer(self.slope * x + shift, np.equal(family.owners, 0))
        given = dict.fromkeys(family.given, TRIALS)
        truth = nf.distribution(family, **{name: p.value for name, p in family.linked(raw).items()}, **given)
        y = truth.sample(1, rng)[0]
        return pd.DataFrame({"x": x, "shift": shift, "y": y, "low": y, "high": y, "cap": np.inf, **given}), truth

    def training_rows(self):
        """A fit that overlooks the weights or the censoring finds values that are too low."""
        table, truth = self.draw(ROWS, seed=0)
        is_high = truth.zscore(table.y) > 0
        if "interval" in self.variant:  # Two rows in three are known only to lie below, between or above two limits.
            first, second = truth.quantiles([0.25, 0.75]).T
            limits, step = np.array([first - np.inf, first, second, second + np.inf]), self.family.support.discrete
            band = 1 * (table.y > first) + (table.y > second)
            table["low"] = np.where(table.index % 3, np.choose(band, limits[:-1]) + step, table.y)
            table["high"] = np.where(table.index % 3, np.choose(band, limits[1:]), table.y)
            # Limits are inclusive, so one at 0 would take in a point mass there.
            table["low"] = np.where((table.low == 0) & (table.y > 0), 1e-9, table.low)
        elif "censoring" in self.variant:
            table["cap"] = truth.quantile(np.linspace(0.6, 0.999, ROWS)) + self.family.support.discrete
            table["y"] = np.minimum(table.y, table.cap)
        if "weights" in self.variant:
            table = table.assign(copies=np.where(is_high, 3, 1))[~is_high | (is_high.cumsum() % 3 == 0)]
        return table

    def fit(self, table):
        is_capped = self.variant.startswith("censoring")
        modifiers = " + ".join(["trials(trials)"] * bool(self.family.given) + ["censored(upper=cap)"] * is_capped)
        response = ("between(low, high)" if "interval" in self.variant else "y") + f" | {modifiers}" * bool(modifiers)
        terms = "x + shift" if self.function else "x + offset(shift)" if "offset" in self.variant else "x"
        weights = "copies" if "copies" in table else None
        with warnings.catch_warnings(), one_blas_thread():  # Tests run side by side, where threads only wait.
            warnings.simplefilter("ignore", nf.FitWarning)  # So few rows can leave a shape at its boundary.
            return nf.fit(f"{response} ~ {terms}", table, self.family, method=self.method, weights=weights)

    @property
    def refusal(self):
        if "censoring" not in self.variant:
            return None
        if self.name == "custom_density":
            return "To fit censored or truncated rows, give custom.gumbel. its cdf"
        return "cannot be censored or truncated" if self.family.has_classes else None


@cache
def line_for(family):
    def line(values, columns):
        location = values["slope"] * columns["x"] + columns["shift"]
        raw = values["raw"] + location[:, None] * np.equal(family.owners, 0)
        if not family.has_intercept:
            raw = raw.at[:, 0].set(location)
        return {name: nf.Linked(parameter.raw) for name, parameter in family.linked(raw).items()}

    return line


def check_predictions(model, new, truth):
    predicted = model.predict(new)
    assert_allclose(predicted.logpdf(new.y).mean(), truth.logpdf(new.y).mean(), atol=0.12)
    assert_allclose(predicted.zscore(new.y).mean(), truth.zscore(new.y).mean(), atol=0.22)
    few = model.predict(new[:10], uncertainty=True)
    low, high = few.quantiles([1e-6, 1 - 1e-6]).T
    for inside in (few.mode(), few.median(), few.sample(3)):
        assert (np.isfinite(inside) & (inside <= high)).all()
    assert (low <= few.median()).all()


def check_intervals(model, new, truth):
    label = model.family.labels[0]
    bounds = model.interval(new[:10], of=label)
    widths = bounds.upper - bounds.lower  # An ordinal's mu has no intercept, so at x = 0 it is known exactly.
    assert np.isfinite(widths).all() and widths.min() >= 0 and widths.median() > 0
    if not model.family.ordered:
        with pytest.raises(nf.InputError, match="no order"):
            model.interval(new)
        return None
    bounds = model.interval(new, level=0.8)
    assert np.isfinite(bounds).all(axis=None) and (bounds.lower <= bounds.upper).all()
    covered, lower, upper = new.y.between(bounds.lower, bounds.upper).mean(), *truth.quantiles([0.1, 0.9]).T
    assert covered == pytest.approx(new.y.between(lower, upper).mean(), abs=0.12)
    return covered


def check_scores(model, new, truth, covered):
    scores = model.score(new, level=0.8)["mean"]
    assert scores.iloc[0] == pytest.approx(-model.predict(new).logpdf(new.y).mean())
    if not model.family.has_classes:
        assert scores["coverage"] == pytest.approx(covered)
        if np.isinf(scores["crps"]):  # That is right for a tail that falls no faster than 1 / √y, as a bct's can.
            near, far = model.predict(new).quantiles([1 - 1e-10, 1 - 1e-12]).T
            assert (far >= 100**2 * near).any()
        else:
            assert scores["crps"] == pytest.approx(truth.crps(new.y).mean(), rel=0.12)


def check_report(model, table, path, monkeypatch):
    figures = []
    # Painting is the slow part, and is the same for every pair.
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    model.report(table, path)
    assert "could not be drawn" not in path.read_text() and len(figures) >= 2
    panels = [panel for figure in figures for axes in figure.axes for panel in axes.child_axes or [axes]]
    empty = [axes for axes in panels if not np.isfinite(axes.dataLim.bounds).all()]
    assert [(axes.get_xlabel(), axes.get_ylabel()) for axes in empty] == []


def check_saving(trial, model, new, path):
    model.save(path)
    loaded = nf.load(path, function=trial.function, family=trial.family)
    assert_allclose(*(each.predict(new, uncertainty=True).logpdf(new.y) for each in (loaded, model)), atol=1e-10)
    assert loaded.summary() == model.summary()


def check_offset(model, new):
    first = model.family.parameters[0]
    here, there = (model.predict(new.assign(shift=shift)).params[first.name] for shift in (-0.15, 0.15))
    assert_allclose(first.link.forward(there) - first.link.forward(here), 0.3, atol=1e-5)


def check_weights(trial, model, table, new):
    repeated = trial.fit(table.loc[table.index.repeat(table.copies)].drop(columns="copies"))
    assert repeated.loglik == pytest.approx(model.loglik, abs=0.1)
    assert_allclose(*(each.predict(new, uncertainty=True).logpdf(new.y) for each in (repeated, model)), atol=0.02)


@pytest.mark.parametrize(("method", "name", "variant"), EVERY_PAIR if os.environ.get("NLLFIT_ALL_PAIRS") else SAMPLE)
def test_a_pair_works_or_is_refused_with_the_reason(method, name, variant, tmp_path, monkeypatch):
    trial = Trial(method, name, variant)
    table, (new, truth) = trial.training_rows(), trial.draw(NEW_ROWS, seed=1)
    if trial.refusal:
        with pytest.raises(nf.InputError, match=trial.refusal):
            trial.fit(table)
        return
    model = trial.fit(table)
    check_predictions(model, new, truth)
    check_scores(model, new, truth, check_intervals(model, new, truth))
    check_report(model, table[:60], tmp_path / "report.html", monkeypatch)
    check_saving(trial, model, new[:10], tmp_path / "model.nllfit")
    if "offset" in variant:
        check_offset(model, new[:10])
    if "weights" in variant and method != "network" and not trial.family.restarts:  # Those two start at random.
        check_weights(trial, model, table, new[:10])


@pytest.mark.parametrize("name", ["gamma", "negative_binomial"])
def test_a_line_written_as_a_function_is_the_additive_fit(name):
    additive, function = (Trial(method, name, "offset") for method in ("additive", "function"))
    table, new = additive.training_rows(), additive.draw(10, seed=1)[0]
    ours, theirs = additive.fit(table), function.fit(table)
    assert theirs.loglik == pytest.approx(ours.loglik, abs=1e-5)
    assert_allclose(*(model.interval(new, of="mu") for model in (ours, theirs)), rtol=1e-3)
