"""Questions to a model: how long they take, and whether tests of terms hold their level.

python benchmarks/questions.py speed [ROWS]    beside marginaleffects on statsmodels, which must be installed
python benchmarks/questions.py levels [RUNS]   the share of null terms and smooths that are rejected at 5%
"""

import sys
import time
import tracemalloc

import numpy as np
import pandas as pd

import nllfit as nf


def seconds(work, repeats=3):
    """The least of some runs, with the last one's result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def speed(rows=1_000_000):
    import marginaleffects
    import statsmodels.formula.api as smf

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    table["g"], table["h"] = (pd.Categorical(rng.choice(list(levels), rows)) for levels in ("pqrs", "tuvwxyz"))
    table["y"] = rng.poisson(np.exp(0.3 * table.a - 0.2 * table.b + 0.1 * table.g.cat.codes))
    formula = "y ~ a*g + b + c + d + h"
    model, theirs = nf.fit(formula, table, "poisson"), smf.poisson(formula, table).fit(disp=0)
    prediction, _ = seconds(lambda: model.predict(table).mean())
    print(f"{rows:,} rows. One prediction takes {prediction:.3f} s.")
    for name, levels, ours, peer in (
        ("average", 1, lambda: model.average(table), lambda: marginaleffects.avg_predictions(theirs)),
        ("contrast", 4, lambda: model.contrast(table, "g"), lambda: marginaleffects.avg_comparisons(theirs, "g")),
        ("slope", 2, lambda: model.contrast(table, "a"), lambda: marginaleffects.avg_slopes(theirs, "a")),
    ):
        (own, found), (other, expected) = seconds(ours), seconds(peer, repeats=1)
        gap = np.abs(np.sort(found["std_error"]) / np.sort(expected["std_error"].to_numpy()) - 1).max()
        print(
            f"{name:9}{own:7.3f} s, {own / levels / prediction:.1f} predictions a level; "
            f"marginaleffects {other:.2f} s, {other / own:.0f} times as long; errors differ by {gap:.1e}"
        )
    elapsed, _ = seconds(lambda: model.total(table), repeats=1)
    tracemalloc.start()
    model.total(table)
    print(f"total    {elapsed:7.3f} s, with {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB beyond the table")


def levels(runs=1000):
    responses = {
        "normal": (100, lambda rng, eta: rng.normal(eta)),
        "poisson": (200, lambda rng, eta: rng.poisson(np.exp(eta))),
        "bernoulli": (400, lambda rng, eta: 1 * (rng.logistic(eta) > 0)),
        "gamma": (200, lambda rng, eta: rng.gamma(3, np.exp(eta) / 3)),
    }
    for family, (rows, draw) in responses.items():
        rng, p_values = np.random.default_rng(0), []
        for _ in range(runs):
            table = {"x": rng.uniform(-2, 2, rows), "even": rng.random(rows), "g": rng.choice(list("abcd"), rows)}
            table |= {"skewed": rng.lognormal(table["x"] / 3, 0.7), "line": rng.normal(size=rows)}
            table["y"] = draw(rng, np.sin(2 * table["x"]))
            tests = nf.fit("y ~ s(x) + s(even) + s(skewed) + g + line", table, family).term_tests
            p_values.append(tests["p_value"].droplevel(0).drop("s(x)"))
        shares = (pd.DataFrame(p_values) < 0.05).mean()
        print(f"{family:10}{rows} rows:", ", ".join(f"{term} {100 * share:.1f}%" for term, share in shares.items()))


if __name__ == "__main__":
    {"speed": speed, "levels": levels}[sys.argv[1]](*map(int, sys.argv[2:]))
