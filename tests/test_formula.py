"""Formulas: their columns against formulaic's own, and what they refuse."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nllfit as nf
from nllfit.formula.design import learn_design, side_variables
from nllfit.formula.frame import read_frame
from nllfit.formula.frames import Frames
from nllfit.formula.parser import parse_formula
from nllfit.tables.source import open_table


def design_matrix(terms, data, all_rows=None):
    table = open_table(data)
    side = parse_formula(f"y ~ {terms}").sides(["mu"], table.names, [])["mu"]
    frame = read_frame(table, side_variables(side, table))
    design = learn_design(side, Frames.of(frame))
    return pd.DataFrame(design.build(frame, all_rows).dense(np.arange(design.width)), columns=design.labels)


@pytest.mark.parametrize(
    "terms",
    [
        *("x + g", "0 + g + h", "x * g", "g * h", "g:h", "0 + g:h", "x:g", "g / x", "x:g + x:h", "g * h * x", "x - 1"),
        *("g:h:C(k)", "g + g:h:x", "(x + z + g)**2", "C(k) + log(z):h", "I(x**2) + I(x > 0)", "poly(x, 3)"),
        *("poly(x, 2):g", "poly(x, 2, raw=True)", "scale(x) + center(z)", "x * z - z"),
    ],
)
@pytest.mark.parametrize("all_rows", [None, 240])
def test_columns_and_their_names_are_formulaics(table, terms, all_rows):
    expected = formulaic.model_matrix(terms, table.astype({"g": object, "h": object}), context={})
    found = design_matrix(terms, table, all_rows)
    assert list(found.columns) == list(expected.columns)
    assert_allclose(found, expected.astype(float), atol=1e-12)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x^2 + 1)", lambda t: t.x**2 + 1),
        ("I(-x^2)", lambda t: -(t.x**2)),
        ("min(z, 2)", lambda t: t.z.clip(upper=2)),
        ("np.log(z)", lambda t: np.log(t.z)),
        ("I((x > 0) & (z < 2))", lambda t: (t.x > 0) & (t.z < 2)),
        ("I(0 < x < 1)", lambda t: t.x.between(0, 1)),
        ("I((x > 0) + (z > 2))", lambda t: 1 * (t.x > 0) + 1 * (t.z > 2)),
        ("I(g != 'b')", lambda t: t.g != "b"),
        ("I(1e-3 * z)", lambda t: t.z / 1000),
        *[
            (f"sqrt({name})", lambda t: t.z**0.5)
            for name in ("`two; words ~ ^`", "Sepal.Length", "yield", "log", "größe")
        ],
        *[(name, lambda t: t.z) for name in ("`two; words ~ ^`", "Sepal.Length", "yield", "s", "größe", "`2020`")],
    ],
)
def test_expressions(table, term, expected):
    names = ["two; words ~ ^", "Sepal.Length", "yield", "log", "s", "größe", "2020"]
    found = design_matrix(f"0 + {term}", table.assign(**dict.fromkeys(names, table.z)))
    assert_allclose(found.iloc[:, 0], expected(table).astype(float))


def test_the_reference_level(table):
    ordered = table.assign(g=pd.Categorical(table.g, ["unused", "c", "a", "b"]))
    assert list(design_matrix("g", ordered).columns) == ["Intercept", "g[T.a]", "g[T.b]"]
    assert [name[-3] + name[-2] for name in design_matrix("C(g, reference='b')", table).columns[1:]] == [".a", ".c"]
    assert list(design_matrix("C(k)", table.assign(k=table.k * 5.0)).columns[1:]) == [
        f"C(k)[T.{k}]" for k in (10, 15, 20)
    ]


def test_levels_match_as_numbers_or_as_text(table):
    model = nf.fit("y ~ C(k)", table)
    expected = table.groupby("k").y.mean()[[2, 4]]
    for column in ([2, 4], [2.0, 4.0], ["2", "4"], pd.Categorical([2, 4], [4, 9, 2])):
        assert_allclose(model.predict({"k": column}).mean(), expected)
    with pytest.raises(nf.InputError, match=r"'k' is 7 in row 2"):
        model.predict({"k": [1, 7]})


def test_a_dot_leaves_out_the_columns_that_have_other_uses(table):
    data = table[["amount", "x", "z", "k", "flag", "h"]].assign(flag=table.flag + 1)
    model = nf.fit("amount | mean_of(k) ~ . + offset(log(z)); sigma ~ . - h", data, family="gamma", weights="flag")
    assert [term for _, term in model.coefficients.index] == ["Intercept", "x", "h[T.yes]", "Intercept", "x"]


def test_formulas_may_run_over_several_lines(table):
    model = nf.fit("\n y ~ x +\n   g\n sigma ~ z\n", table)
    assert model.formula == "y ~ x + g; sigma ~ z"


def test_a_transformed_response_is_announced(table):
    model = nf.fit("log(amount) ~ x", table)
    assert "The response is log(amount)" in model.summary()
    assert model.predict(table).mean().mean() == pytest.approx(np.log(table.amount).mean())


def test_the_class_that_counts_as_one_is_announced(table):
    model = nf.fit("h ~ x", table, family="bernoulli")
    assert "chance that h is 'yes'" in model.summary()
    assert model.predict(table).logpdf(table.h).sum() == pytest.approx(model.loglik)
    assert model.loglik == pytest.approx(nf.fit("h ~ x", table.assign(h=table.h == "no"), family="bernoulli").loglik)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ x**2", r"I\(x\^2\)"),
        ("y ~ log(x)^2", r"I\(log\(x\)\^2\)"),
        ("y ~ x + y", "is the response"),
        ("log(y) ~ x; sigma ~ y", "is the response"),
        ("y ~ x + 1 | g", "in brackets"),
        ("y ~ (s(x) | g)", "linear terms"),
        ("y ~ (1 | )", "looks like"),
        ("y ~ z:(1 | g)", "interaction"),
        ("y ~ (x + I(2 * x) | g)", "repeat each other"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ I(x > 0 & z < 2)", "brackets"),
        ("y ~ s(x, z)", r"te\(a, b\)"),
        ("y ~ s(x):g", "by="),
        ("y ~ s(x, bs='cr')", "no option 'bs'"),
        ("y ~ s(g)", "'g' should hold numbers"),
        ("y ~ C(g, reference='q')", "no g level 'q'"),
        ("y ~ poly(k, 4)", "distinct"),
        ("y ~ x; mu ~ z", "first formula"),
        ("y ~ x; sigma ~ x; sigma ~ z", "two formulas"),
        ("y | weight(k) ~ x", "modifier"),
        ("y / z ~ x", r"I\(a / b\)"),
        ("y ~ 2 * x", "I\\(2|Cannot read"),
        ("y ~ (x", "Cannot read"),
        ("y ~", "looks like"),
        ("x + z", "looks like"),
        ("y ~ I(x.sum())", "no function"),
        ("y ~ I(__import__('os').getcwd())", "cannot be used"),
        ("y ~ I([x for x in z])", "cannot be used|Cannot read"),
        ("y ~ I(x * 9**9**9**9)", "inf"),
        ("y ~ " + "*".join(f"I(x + {j})" for j in range(40)), "more than 20,000 terms"),
    ],
)
def test_what_a_formula_refuses(table, formula, message):
    with pytest.raises(nf.InputError, match=message):
        nf.fit(formula, table)


def test_a_formula_with_thousands_of_terms():
    assert len(parse_formula("y ~ " + " + ".join(f"x{j}" for j in range(2000))).columns) == 2001
