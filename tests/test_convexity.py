"""Where a family says that its loss is convex, it is; and the summary warns only of a real risk."""

import numpy as np
import pytest
from families.family_cases import simulate

import nllfit as nf
from nllfit.families import FAMILIES, get_family
from nllfit.formula.parser import parse_formula
from nllfit.methods.common.convexity import convexity_note

CLAIMS = [(name, link) for name, maker in FAMILIES.items() if maker.convexity for link in maker.convexity.links]
ROWS = 2000


def worst_bulge(loss, first, second):
    """How far a loss rises above its chords, at their middles. A convex one never does."""
    with np.errstate(all="ignore"):
        return np.nanmax(loss((first + second) / 2) - (loss(first) + loss(second)) / 2)


@pytest.mark.parametrize(("name", "link"), CLAIMS)
def test_a_loss_that_is_said_to_be_convex_lies_below_its_chords(name, link):
    family, table, _ = simulate(name if link == "softmax" else f"{name}(link={link})", ROWS)
    y, given, kind = table["y"], {key: table[key] for key in family.given}, family.convexity.kind
    first, second = np.random.default_rng(0).uniform(-4, 4, (2, ROWS, len(family.labels)))
    if kind == "outright":
        assert worst_bulge(lambda raw: -family.logpdf(y, **family.linked(raw), **given), first, second) < 1e-9
    elif kind == "rescaled":
        first[:, 1], second[:, 1] = np.abs(first[:, 1]), np.abs(second[:, 1])

        def law(point):
            return nf.distribution(family, mu=point[:, 0] / point[:, 1], sigma=1 / point[:, 1])

        for seen in ("logpdf", "logcdf", "logsf"):
            assert worst_bulge(lambda point, seen=seen: -getattr(law(point), seen)(y), first, second) < 1e-9
    else:
        mu, sigma = np.exp(first[:, 0]), np.exp(first[:, 1] / 4)
        assert worst_bulge(lambda eta: -family.logpdf(y, mu=np.exp(eta), sigma=sigma), first[:, 0], second[:, 0]) < 1e-9
        shapes = np.exp(first[:, 1]), np.exp(second[:, 1])
        assert worst_bulge(lambda shape: -family.logpdf(y, mu=mu, sigma=shape**-0.5), *shapes) < 1e-9


def note(family, left="y", **changes):
    facts = {"is_linear": True, "constant_spread": True} | changes
    return convexity_note(get_family(family), parse_formula(f"{left} ~ x").response, **facts)


def test_a_heavy_tail_has_two_optima_and_is_warned_of():
    mu = np.linspace(-8, 8, 161)
    loss = -nf.distribution("student_t", mu=mu, sigma=1, nu=2).logpdf([[-5], [5]]).sum(axis=0)
    assert ((loss[1:-1] < loss[:-2]) & (loss[1:-1] < loss[2:])).sum() == 2
    for risky in (note("student_t"), note("hurdle(mixture(gamma, 2))"), note("bernoulli", is_linear=False)):
        assert "local" in risky


def test_a_routine_fit_gets_a_claim_only_if_it_holds():
    assert "global" in note("normal", "y | censored(lower=0)") and "global" in note("bernoulli", is_penalised=True)
    assert note("normal", "y | truncated(lower=0)") == note("normal", constant_spread=False) == ""
    assert note("normal(link=log)") == note("gamma", is_penalised=True) == note("tweedie") == ""
