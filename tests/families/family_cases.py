"""What the shared suite runs on. A registered family joins by itself, at the parameters of its own start."""

from functools import cache

import numpy as np
import pytest
from scipy import special

import nllfit as nf
from nllfit.families import FAMILIES, get_family

VARIANTS = [
    "tweedie(power=1.5)",
    "generalized_pareto(threshold=-3)",
    "ordinal(link=probit)",
    "ordinal(link=cloglog)",
    "zero_inflated(negative_binomial)",
    "zero_inflated(binomial)",
    "zero_inflated(beta)",
    "zero_inflated(tweedie(power=1.5))",
    "hurdle(negative_binomial)",
    "hurdle(gamma)",
    "hurdle(mixture(lognormal, 2))",
    "mixture(poisson, 2)",
]
SPELLINGS = [*FAMILIES, *VARIANTS]
TRIALS = 12.0

AWKWARD = [
    ("student_t", {"mu": 1, "sigma": 2, "nu": 2.5}),
    ("student_t", {"mu": 1, "sigma": 2, "nu": 1e12}),
    ("student_t", {"mu": 1, "sigma": 2, "nu": 1}),
    ("gamma", {"mu": 1e-9, "sigma": 3}),
    ("gamma", {"mu": 1e9, "sigma": 1e-3}),
    ("lognormal", {"mu": -20, "sigma": 1.5}),
    ("inverse_gaussian", {"mu": 1, "sigma": 10}),
    ("inverse_gaussian", {"mu": 1, "sigma": 1e-3}),
    ("weibull", {"scale": 2, "shape": 0.4}),
    ("weibull", {"scale": 2, "shape": 500}),
    ("beta", {"mu": 0.1, "phi": 1.2}),
    ("beta", {"mu": 0.4, "phi": 1e6}),
    *(("gev", {"mu": 5, "sigma": 2, "xi": xi}) for xi in (-0.7, -1e-9, 0.015, 0.25, 0.9, 1.5)),
    *(("generalized_pareto", {"sigma": 2, "xi": xi}) for xi in (-1, -0.4, 0, 0.7, 1)),
    ("bct", {"mu": 3, "sigma": 0.1, "nu": 0, "tau": 50}),
    ("bct", {"mu": 3, "sigma": 0.6, "nu": 1.5, "tau": 4}),
    ("bct", {"mu": 3, "sigma": 0.2, "nu": -4, "tau": 6}),
    ("bct", {"mu": 3, "sigma": 0.3, "nu": -0.8, "tau": 3}),
    ("bct", {"mu": 3, "sigma": 0.3, "nu": 0.3, "tau": 1e10}),
    *(("bccg", {"mu": 3, "sigma": sigma, "nu": nu}) for sigma, nu in ((0.1, 0), (0.1, -0.3), (0.6, 1.5), (0.2, -4))),
    *(("bcpe", {"mu": 3, "sigma": 0.3, "nu": 0.7, "tau": tau}) for tau in (1.1, 6)),
    *(("log_logistic", {"scale": 2, "shape": shape}) for shape in (0.9, 3, 500)),
    *(("gompertz", {"rate": rate, "growth": growth}) for rate, growth in ((2e-5, 0.1), (3, 1e-11))),
    *(("generalized_gamma", {"mu": 1, "sigma": 0.4, "shape": shape}) for shape in (-3, -0.5, 0, 0.019, 0.021, 4)),
    ("zero_one_inflated_beta", {"mu": 0.3, "phi": 4, "pi": 0.8, "one": 0.9}),
    ("sinh_arcsinh", {"mu": 0, "sigma": 1, "nu": -1.5, "tau": 0.4}),
    ("sinh_arcsinh", {"mu": 0, "sigma": 1e5, "nu": 0.7, "tau": 1e5}),
    ("tweedie", {"mu": 100, "phi": 400, "power": 1.5}),
    ("tweedie", {"mu": 1000, "phi": 0.1, "power": 1.5}),
    ("tweedie", {"mu": 3, "phi": 1, "power": 1.05}),
    ("tweedie", {"mu": 3, "phi": 1, "power": 1.9}),
    ("tweedie", {"mu": 3, "phi": 0.3, "power": 1.99999}),
    *(("poisson", {"mu": mu}) for mu in (1e-3, 1e5)),
    *(("negative_binomial", {"mu": 50, "alpha": alpha}) for alpha in (1e-14, 20)),
    *(("binomial", {"p": p, "trials": n}) for p, n in ((0.5, 1), (0.5, 7), (0.999, 5000), (0.3, 0))),
    *(("beta_binomial", {"mu": 0.7, "phi": phi, "trials": 300}) for phi in (0.1, 1e14)),
    ("hurdle(poisson)", {"mu": 1e-8, "pi": 0.2}),
    ("hurdle(poisson)", {"mu": 30, "pi": 0.01}),
    ("hurdle(binomial)", {"p": 0.4, "pi": 0.3, "trials": 0}),
    ("hurdle(generalized_pareto)", {"sigma": 1, "xi": -0.3, "pi": 0.9}),
    ("mixture(normal, 2)", {"mu": [0, 30], "sigma": [1, 0.1], "weight": [0.8, 0.2]}),
    ("mixture(poisson, 2)", {"mu": [3, 2000], "weight": [0.6, 0.4]}),
]


@cache
def typical(spelling):
    """A family, and the parameters at which it would start on an ordinary sample."""
    family, rng = get_family(spelling), np.random.default_rng(0)
    if family.has_classes and not family.levels:
        family = family.with_levels([0, 1, 2, 3], ordered=True)
    support, t = family.support, rng.normal(0, 0.35, 200) + rng.choice([-0.4, 0.9], 200)
    if support.discrete:
        y = np.minimum(rng.poisson(np.exp(t + (support.upper > 3))), min(support.upper, TRIALS)) * 1.0
    else:
        y = support.from_real(t)[0]
    if support.closed:
        y[:40] = support.lower
    if support.upper in support.point_masses:
        y[40:60] = support.upper
    given = dict.fromkeys(family.given, np.full(len(y), TRIALS))
    return family, family.start(y, np.ones(len(y)), **given) | dict.fromkeys(family.given, TRIALS)


def name_of(spelling, params):
    return f"{spelling}-{'-'.join(map(str, params.values()))}".replace(" ", "")


CASES = [pytest.param(*typical(spelling), id=spelling) for spelling in SPELLINGS] + [
    pytest.param(get_family(spelling), params, id=name_of(spelling, params)) for spelling, params in AWKWARD
]


def cells(predicted, also=()):
    """One distribution cut into cells: their upper edges, then points in each and the points' probabilities."""
    support = predicted.family.support
    edges = predicted.quantile(special.ndtr(np.linspace(-8, 8, 321)))
    if support.discrete:
        counts = np.arange(edges[0], edges[-1] + 1)
        return counts, counts[:, None], predicted.pdf(counts)[:, None]
    with np.errstate(all="ignore"):
        if support.closed:
            edges = np.append(edges, edges[-1] * np.geomspace(1e-200, 1, 400))
        if 1 in support.point_masses:
            edges = np.append(edges, 1 - np.geomspace(1e-14, 0.5, 100))
        stretched = np.unique(support.to_real(np.append(edges, np.clip(also, edges.min(), edges.max()))))
        stretched = stretched[np.isfinite(stretched)]
        # Where there is next to no mass, as between the components of a mixture, quantiles are far apart.
        stretched = np.interp(np.arange(0, len(stretched) - 0.9, 0.25), np.arange(len(stretched)), stretched)
        stretched = np.union1d(stretched, np.linspace(stretched[0], stretched[-1], 600))
    nodes, weights = np.polynomial.legendre.leggauss(6)
    half = np.diff(stretched)[:, None] / 2
    points, slopes = support.from_real(stretched[:-1, None] + half * (1 + nodes))
    edges, masses = support.from_real(stretched[1:])[0], half * weights * slopes * predicted.pdf(points)
    if not support.closed:
        return edges, points, masses
    at_zero = predicted.pdf(0) * (nodes == nodes[0])
    edges, points, masses = np.append(0, edges), np.vstack([0 * nodes, points]), np.vstack([at_zero, masses])
    if 1 not in support.point_masses:
        return edges, points, masses
    inside, at_one = edges < 1, predicted.pdf(1) * (nodes == nodes[0])
    return np.append(edges[inside], 1), np.vstack([points[inside], 0 * nodes + 1]), np.vstack([masses[inside], at_one])


def simulate(spelling, rows, seed=0):
    """A family, a table drawn from it with a slope on x in the first parameter, and the true distribution."""
    (family, params), rng = typical(spelling), np.random.default_rng(seed)
    x = rng.uniform(-1, 1, rows)
    raw = np.tile(np.array(family.raw(params), dtype=float), (rows, 1))
    raw[:, : len(family.parameters[0].labels)] += (8 if spelling == "robust_bernoulli" else 0.4) * x[:, None]
    given = dict.fromkeys(family.given, np.full(rows, TRIALS))
    truth = nf.distribution(family, **{name: value.value for name, value in family.linked(raw).items()}, **given)
    return family, {"x": x, "y": truth.sample(1, rng)[0], **given}, truth


def formula_for(family, terms="x"):
    return f"y{' | trials(trials)' * bool(family.given)} ~ {terms}"
