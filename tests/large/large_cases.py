"""What the tests of streams and of clusters share."""

import warnings

from numpy.testing import assert_allclose

import nllfit as nf

ROWS = 60_000
EDGES = [0, 0, 1, 100, 100, 41_000, ROWS - 30, ROWS]
FITS = {
    "linear": ("y ~ poly(x, 2) + g + flag + I(1e9 + u); sigma ~ scale(u)", {}),
    "smooth": ("y ~ x + g + s(u) + re(site); sigma ~ s(u)", {"weights": "w"}),
    "robust": (
        "count ~ x + s(u, k=6, by=choice) + C(site)",
        {"family": "poisson", "method": "additive(errors=robust)"},
    ),
    "clustered": ("count ~ x + u + g", {"family": "negative_binomial", "method": "additive(cluster=site)"}),
    "censored": ("time | event(died) ~ x + u", {"family": "weibull"}),
    "classes": ("choice ~ x + u", {"family": "categorical", "method": "additive(prior_sd=auto)"}),
}


def fit(name, data):
    formula, options = FITS[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nf.FitWarning)  # The two models' warnings are compared.
        return nf.fit(formula, data, **options)


def assert_same_fit(found, expected, rows):
    """To a thousandth of a standard error."""
    assert (found.n_rows, found.status, found.warnings) == (expected.n_rows, expected.status, expected.warnings)
    ours, theirs = found.coefficients, expected.coefficients
    assert list(ours.index) == list(theirs.index)
    for column in ("estimate", "std_error", "lower", "upper"):
        assert_allclose((ours[column] - theirs[column]) / theirs["std_error"], 0, atol=1e-3, err_msg=column)
    of = expected.family.parameters[0].value_labels[0]
    ours, theirs = found.interval(rows, 0.683, of), expected.interval(rows, 0.683, of)
    errors = ((theirs["upper"] - theirs["lower"]) / 2).to_numpy()[:, None]
    assert_allclose((ours - theirs).fillna(0) / errors, 0 * theirs, atol=1e-3)
