"""What a mixed model's 95% intervals cover, and how often it rejects a null between-group term at 5%.

python benchmarks/mixed_coverage.py [tables for each case] [family ...]
"""

import sys
import warnings

import numpy as np

import nllfit as nf

DESIGNS = ((8, 50), (30, 6), (400, 2))
"""Groups, and rows in each."""
INTERCEPT, SLOPE, GROUP_SD = -0.3, 0.5, 0.7
DRAWS = {
    "normal": lambda rng, eta: rng.normal(eta),
    "bernoulli": lambda rng, eta: 1 * (rng.logistic(size=len(eta)) < eta),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
}


def one_table(rng, family, groups, size):
    group, x = np.arange(groups).repeat(size), rng.normal(size=groups * size)
    y = DRAWS[family](rng, INTERCEPT + SLOPE * x + rng.normal(0, GROUP_SD, groups)[group])
    table = nf.fit("y ~ x + arm + (1 | g)", {"y": y, "x": x, "arm": group % 2, "g": group}, family).coefficients
    (_, intercept), (_, slope), (_, arm) = table.iloc[:3].iterrows()
    return intercept.lower < INTERCEPT < intercept.upper, slope.lower < SLOPE < slope.upper, arm.p_value < 0.05


if __name__ == "__main__":
    warnings.simplefilter("ignore", nf.FitWarning)
    tables = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    print("| Family | Groups × rows | Intercept | Slope | Null rejected |\n| --- | --- | --: | --: | --: |")
    for family in sys.argv[2:] or DRAWS:
        for groups, size in DESIGNS:
            rng = np.random.default_rng(groups)
            shares = np.mean([one_table(rng, family, groups, size) for _ in range(tables)], axis=0)
            print(f"| {family} | {groups} × {size} | {' | '.join(f'{100 * s:.1f}' for s in shares)} |", flush=True)
