"""Smooths and random intercepts against mgcv: python benchmarks/smooths.py [case ...]

The bases differ, so the likelihoods do too. Fit quality is the root mean squared error of the fitted mean.
"""

import resource
import subprocess
import sys

import numpy as np
import pandas as pd
from harness import CORES, run, show, time_ours, time_r

import nllfit as nf

LOCATION_SCALE = "y ~ s(a) + s(b) + s(c); sigma ~ s(a) + s(b)"
R_ERROR = "sqrt(mean((as.matrix(fitted(m))[, 1] - d$truth)^2))"


def curves(rows):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(size=(rows, 3)), columns=list("abc"))
    return rng, table, np.sin(6 * table.a) + np.exp(2 * table.b) / 4 + 3 * (table.c - 0.5) ** 2


def normal_table(rows):
    rng, table, mean = curves(rows)
    return table.assign(truth=mean, y=rng.normal(mean, np.exp(np.sin(4 * table.a) / 2 + table.b**2 - 1)))


def smooth_terms(names, basis):
    return " + ".join(f's({name}, k = 20, bs = "{basis}")' for name in names)


def compare(work, formula, table, family, calls, **options):
    ours = time_ours(lambda: nf.fit(formula, table, family=family))
    error = np.sqrt(np.mean((nf.fit(formula, table, family=family).predict(table).mean() - table.truth) ** 2))
    peers = [time_r(name, table, ["mgcv"], call, loglik=R_ERROR, **options) for name, call in calls.items()]
    print(f"    error: ours {error:.5f}, " + ", ".join(f"{p.name} {p.loglik:.5f}" for p in peers), file=sys.stderr)
    show(work, ours._replace(loglik=np.nan), [peer._replace(loglik=np.nan) for peer in peers])


def location_scale():
    sides = f"list(y ~ {smooth_terms('abc', 'cr')}, ~ {smooth_terms('ab', 'cr')})"
    call = f'gam({sides}, gaulss(b = 0), d, optimizer = "efs")'
    compare("normal, 100,000 rows, 3 + 2 smooths", LOCATION_SCALE, normal_table(100_000), "normal", {"mgcv efs": call})


def poisson():
    rng, table, eta = curves(100_000)
    table = table.assign(truth=np.exp(eta - 1), y=rng.poisson(np.exp(eta - 1)))
    call = f"bam(y ~ {smooth_terms('abc', 'cr')}, poisson, d, discrete = TRUE, nthreads = threads)"
    compare("Poisson, 100,000 rows, 3 smooths", "y ~ s(a) + s(b) + s(c)", table, "poisson", {"mgcv bam": call})


def random_intercepts():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(size=1_000_000), "g": rng.integers(0, 5000, 1_000_000)})
    table["truth"] = table.x + rng.normal(0, 0.5, 5000)[table.g]
    table["y"] = rng.normal(table.truth)
    call = 'bam(y ~ x + s(g, bs = "re"), data = d, discrete = TRUE, nthreads = threads)'
    options = {"setup": "d$g <- factor(d$g)", "thread_counts": [CORES]}
    compare("1,000,000 rows, `re(g)` of 5,000 levels", "y ~ x + re(g)", table, "normal", {"mgcv bam": call}, **options)


def scaling():
    """Each size in a process of its own, so that the peak memory is its own."""
    for rows in (100_000, 1_000_000):
        subprocess.run([sys.executable, __file__, "--alone", str(rows)], check=True)


def alone(rows):
    table = normal_table(rows)
    seconds = time_ours(lambda: nf.fit(LOCATION_SCALE, table), repeats=3).seconds
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"    3 + 2 smooths on {rows:,} rows: {seconds:.3g} s, whole process {peak:.2f} GB", file=sys.stderr)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--alone"]:
        alone(int(sys.argv[2]))
    else:
        run([scaling, location_scale, poisson, random_intercepts])
