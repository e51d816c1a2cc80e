"""Which family lies within which."""

import numpy as np
import pytest
from family_cases import simulate
from scipy import optimize

import nllfit as nf
from nllfit.families import FAMILIES, get_family

DECLARED = [
    (outer, inner.name) for outer, maker in FAMILIES.items() for inner in maker.special_cases + maker.limiting_cases
]


@pytest.mark.parametrize(("outer", "inner"), DECLARED)
def test_a_declared_special_case_can_be_matched(outer, inner):
    family, table, truth = simulate(inner, 1)
    law = nf.distribution(family, **truth.params)
    wider, y = get_family(outer), law.quantile(np.linspace(0.02, 0.98, 25))
    given = {name: np.full(len(y), table[name]) for name in wider.given}

    def gaps(raw):
        return wider.logpdf(y, **wider.linked(np.tile(raw, (len(y), 1))), **given) - law.logpdf(y)

    with np.errstate(all="ignore"):
        found = optimize.least_squares(gaps, wider.raw(wider.start(y, np.ones(len(y)), **given)), gtol=1e-14)
    assert np.abs(found.fun).max() < 1e-4
    if not family.is_binary:  # One chance alone does not say how much of it is flipped.
        assert wider.has_on_its_edge(family) == (np.abs(found.x).max() > 8)


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        ("tweedie", "tweedie(power=1.5)", "inside"),
        ("tweedie(power=1.5)", "tweedie", None),
        ("tweedie(power=1.5)", "tweedie(power=1.6)", None),
        ("generalized_pareto", "generalized_pareto(threshold=3)", None),
        ("bernoulli", "bernoulli(link=probit)", None),
        ("ordinal", "ordinal(link=probit)", None),
        ("gamma(link=log)", "gamma", "inside"),
        ("beta_binomial(link=probit)", "binomial(link=probit)", "edge"),
        ("beta_binomial(link=probit)", "binomial", None),
        ("robust_bernoulli(levels=[a, b])", "bernoulli(levels=[a, b])", "edge"),
        ("poisson", "negative_binomial", None),
        ("zero_inflated(poisson)", "poisson", "edge"),
        ("zero_inflated(negative_binomial)", "poisson", None),
        ("hurdle(poisson)", "poisson", None),
        ("hurdle(negative_binomial)", "hurdle(poisson)", "edge"),
        ("hurdle(negative_binomial)", "zero_inflated(poisson)", None),
        ("mixture(student_t, 2)", "mixture(normal, 2)", "edge"),
        ("mixture(normal, 3)", "mixture(normal, 2)", None),
    ],
)
def test_nesting_goes_through_wrappers_and_links(outer, inner, expected):
    outer, inner = get_family(outer), get_family(inner)
    assert (outer.contains(inner), outer.has_on_its_edge(inner)) == (expected is not None, expected == "edge")
