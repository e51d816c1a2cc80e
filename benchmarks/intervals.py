"""How often intervals cover the truth: python benchmarks/intervals.py [replicates] [family ...]

Each replicate draws new inputs and a new response. A prediction interval's coverage is computed from the true
distribution at 20 new rows, not from draws, so its standard error is about a fifth of a coefficient's.
"""

import sys
import warnings

import numpy as np
from scipy import special

import nllfit as nf

SLOPES = np.array([0.5, -0.3, 0.2])
# The first parameter from its linear predictor, then the second parameter's name and value.
TRUTHS = {
    "normal": (lambda eta: eta, "sigma", 1.0),
    "gamma": (np.exp, "sigma", 0.5),
    "poisson": (lambda eta: np.exp(1.5 + eta), None, None),
    "negative_binomial": (lambda eta: np.exp(1.5 + eta), "alpha", 0.4),
    "beta": (special.expit, "phi", 10.0),
}
SETTINGS = [("linear", 30), ("linear", 100), ("linear", 1000), ("smooth", 100), ("smooth", 1000), ("varying", 30)]
"""In a varying model the log of the second parameter is a line in u."""


def draw(rng, family, shape, rows):
    location, second, value = TRUTHS[family]
    inputs, u = rng.normal(size=(rows, 3)), rng.uniform(size=rows)
    eta = inputs @ SLOPES + (0.7 * np.sin(2 * np.pi * u) if shape == "smooth" else 0)
    value = value and value * np.exp((u - 0.5) * (shape == "varying"))
    truth = nf.distribution(family, mu=location(eta), **({second: value} if second else {}))
    return {"X": inputs, "u": u, "y": truth.sample(1, rng)[0]}, truth


def replicate(rng, family, shape, rows):
    """Whether y, the slopes and the second parameter were covered. The last is NaN at a boundary."""
    _, second, value = TRUTHS[family]
    formula = {"linear": "y ~ X", "smooth": "y ~ X + s(u)", "varying": f"y ~ X; {second} ~ I(u - 0.5)"}[shape]
    model = nf.fit(formula, draw(rng, family, shape, rows)[0], family=family)
    new, truth = draw(rng, family, shape, 20)
    band, table = model.interval(new, level=0.9), model.coefficients
    inside = truth.cdf(band["upper"]) - truth.cdf(band["lower"] - truth.family.support.discrete)
    slopes = table.loc["mu"].iloc[1:]
    spread = table.loc[(second, "Intercept")] if second else None
    is_open = spread is None or np.isnan(spread["lower"])
    return (
        inside.mean(),
        ((slopes["lower"] <= SLOPES) & (slopes["upper"] >= SLOPES)).mean(),
        np.nan if is_open else spread["lower"] <= np.log(value) <= spread["upper"],
    )


def main():
    replicates = int(sys.argv[1]) if sys.argv[1:] else 1000
    warnings.simplefilter("ignore", nf.FitWarning)
    print("| Family | Model | Rows | 90% for y | 95% for slopes | 95% for the spread |")
    print("| --- | --- | --: | --: | --: | --: |")
    for family in sys.argv[2:] or TRUTHS:
        for shape, rows in SETTINGS if TRUTHS[family][1] else SETTINGS[:-1]:
            rng = np.random.default_rng(rows)
            results = np.array([replicate(rng, family, shape, rows) for _ in range(replicates)], dtype=float).T
            known = [column[~np.isnan(column)] for column in results]
            cells = [f"{100 * c.mean():.1f} ± {100 * c.std() / np.sqrt(len(c)):.1f}" if len(c) else "" for c in known]
            print(f"| {family} | {shape} | {rows:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
