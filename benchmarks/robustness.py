"""Awkward small tables from every family: how many fits fail, and what their 90% intervals cover.

Each table has smooths and random intercepts on several parameters, and in turn an outlier, rounding, a rare level,
extreme units or a skewed input.

    python benchmarks/robustness.py [--tables 60] [--families gev gamma] [--sizes 30 60]
"""

import argparse
import time
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd

import nllfit as nf
from nllfit.families import get_family

SIZES = (30, 60, 150, 500)
TWISTS = ("none", "outlier", "rounding", "rare level", "units", "skewed input")
NEW_ROWS, GROUPS = 400, 6
TRUTHS = {
    "normal": {"mu": 1, "sigma": 0.5},
    "student_t": {"mu": 1, "sigma": 0.5, "nu": 5},
    "laplace": {"mu": 1, "sigma": 0.5},
    "sinh_arcsinh": {"mu": 1, "sigma": 0.5, "nu": 0.3, "tau": 0.9},
    "gev": {"mu": 1, "sigma": 0.5, "xi": 0.1},
    "gamma": {"mu": 3, "sigma": 0.5},
    "lognormal": {"mu": 1, "sigma": 0.5},
    "inverse_gaussian": {"mu": 3, "sigma": 0.3},
    "weibull": {"scale": 3, "shape": 2},
    "bct": {"mu": 3, "sigma": 0.25, "nu": 0.5, "tau": 8},
    "bccg": {"mu": 3, "sigma": 0.25, "nu": 0.5},
    "bcpe": {"mu": 3, "sigma": 0.25, "nu": 0.5, "tau": 1.8},
    "log_logistic": {"scale": 3, "shape": 4},
    "gompertz": {"rate": 0.1, "growth": 0.5},
    "generalized_gamma": {"mu": 1, "sigma": 0.5, "shape": 0.5},
    "zero_one_inflated_beta": {"mu": 0.4, "phi": 10, "pi": 0.2, "one": 0.4},
    "generalized_pareto": {"sigma": 2, "xi": 0.1},
    "beta": {"mu": 0.4, "phi": 10},
    "mixture(normal, 2)": {"mu": [0, 3], "sigma": [0.5, 0.7], "weight": [0.5, 0.5]},
    "tweedie": {"mu": 3, "phi": 1, "power": 1.5},
    "hurdle(gamma)": {"mu": 3, "sigma": 0.5, "pi": 0.3},
    "poisson": {"mu": 3},
    "negative_binomial": {"mu": 4, "alpha": 0.4},
    "zero_inflated(poisson)": {"mu": 4, "pi": 0.3},
    "hurdle(negative_binomial)": {"mu": 4, "alpha": 0.4, "pi": 0.3},
    "binomial": {"p": 0.4},
    "beta_binomial": {"mu": 0.4, "phi": 6},
    "bernoulli": {"p": 0.4},
    "robust_bernoulli": {"p": 0.4, "flip": 0.05},
    "categorical(levels=[0, 1, 2])": {"p": [0.3, 0.3, 0.4]},
    "ordinal(levels=[0, 1, 2])": {"mu": 0, "cut": [-0.7, 0.7]},
}


def simulate(name, rows, twist, rng):
    """A formula, a table to fit, and new rows from the same groups."""
    family, count = get_family(name), rows + NEW_ROWS
    u, z, group = rng.uniform(size=count), rng.normal(size=count), np.arange(count) % GROUPS
    level = np.where(np.arange(count) % max(rows // 2, 1) == 0, "rare", "usual")
    eta = np.tile(np.array(family.raw(TRUTHS[name]), float), (count, 1))
    first, second = family.parameters[0], family.parameters[1:2]
    eta[:, : len(first.labels)] += (0.6 * np.sin(5 * u) + 0.3 * z + rng.normal(0, 0.3, GROUPS)[group])[:, None]
    formula = f"y{' | trials(n)' * bool(family.given)} ~ s(x) + z + re(g){' + level' * (twist == 'rare level')}"
    if second and second[0].role == "spread":
        columns = slice(len(first.labels), len(first.labels) + len(second[0].labels))
        eta[:, columns] += (0.4 * (u - 0.5) + rng.normal(0, 0.1, GROUPS)[group])[:, None]
        formula += f"; {second[0].name} ~ s(x){' + re(g)' * (rng.random() < 0.5)}"
    given = dict.fromkeys(family.given, np.full(count, 10.0))
    y = nf.Distribution(family, family.linked(eta) | given).sample(1, rng)[0]
    is_unbounded = not family.support.discrete and family.support.upper == np.inf
    if twist == "outlier" and is_unbounded:
        y[0] = np.abs(y[:rows]).max() * 2
    if twist == "rounding" and is_unbounded:
        y[:rows] = np.where(np.abs(y[:rows]) > 0.1, y[:rows].round(1), y[:rows])
    if twist == "units":
        y, z = y * (1e6 if is_unbounded else 1), 1e-5 * z + 1
    x = np.exp(4 * u) if twist == "skewed input" else u
    table = pd.DataFrame({"y": y, "x": x, "z": z, "g": group, "level": level, "n": 10})
    return formula, table[:rows], table[rows:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=60, help="for each family")
    parser.add_argument("--families", nargs="+", default=list(TRUTHS))
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--seed", type=int, default=0)
    options, failures, fits = parser.parse_args(), 0, 0
    warnings.simplefilter("ignore", nf.FitWarning)
    print("| Family | Failed |", " | ".join(f"{size} rows" for size in options.sizes), "| Under 75% | CPU seconds |")
    for name in options.families:
        covered, failed, began = defaultdict(list), [], time.process_time()
        for number in range(options.tables):
            rows, twist = options.sizes[number % len(options.sizes)], TWISTS[number // len(options.sizes) % len(TWISTS)]
            formula, table, new = simulate(name, rows, twist, np.random.default_rng([options.seed, number]))
            try:
                model = nf.fit(formula, table, name)
            except nf.ConvergenceError:
                failed.append(number)
                continue
            if model.family.ordered:
                band = model.interval(new)
                covered[rows].append(((band["lower"] <= new["y"]) & (new["y"] <= band["upper"])).mean())
        shares = [f"{np.mean(covered[size]):.1%}" if covered[size] else "" for size in options.sizes]
        poor = sum(share < 0.75 for each in covered.values() for share in each)
        print(
            f"| {name} | {failed or 0} | {' | '.join(shares)} | {poor} | {time.process_time() - began:.0f} |",
            flush=True,
        )
        failures, fits = failures + len(failed), fits + options.tables
    print(f"{failures} of {fits:,} fits raised ConvergenceError.")


if __name__ == "__main__":
    main()
