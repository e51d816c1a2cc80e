import pytest

from nllfit.families import get_family
from nllfit.formula.parser import parse_formula
from nllfit.methods.common.convexity import convexity_note


@pytest.mark.parametrize(
    ("family", "left", "changes", "is_global"),
    [
        ("bernoulli", "y", {}, True),
        ("bernoulli(link=probit)", "y", {"is_penalised": True}, True),
        ("bernoulli", "y", {"is_linear": False}, False),
        ("normal", "y | censored(lower=0)", {}, True),
        ("normal", "y | truncated(lower=0)", {}, False),
        ("normal", "y", {"constant_spread": False}, False),
        ("normal", "y", {"is_penalised": True}, False),
        ("normal(link=log)", "y", {}, False),
        ("gamma", "y", {}, True),
        ("student_t", "y", {}, False),
        ("mixture(poisson, 2)", "y", {}, False),
    ],
)
def test_only_what_is_known_is_claimed(family, left, changes, is_global):
    facts = {"is_linear": True, "constant_spread": True} | changes
    note = convexity_note(get_family(family), parse_formula(f"{left} ~ x").response, **facts)
    assert ("global" in note, "local" in note) == (is_global, not is_global)
