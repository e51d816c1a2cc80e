"""A six-parameter curve against scipy's curve_fit and iminuit: python benchmarks/function.py [case ...]

Each first call is in a fresh process that has done its imports, so it includes all of the compiling.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import jax.numpy as jnp
import numpy as np
from harness import Timing, run, show, time_ours, time_peer
from iminuit import Minuit
from iminuit.cost import LeastSquares
from scipy import optimize, stats

import nllfit as nf

TRUTH = {"level": 0.5, "height": 3.0, "rate": 0.6, "peak": 2.0, "centre": 5.0, "width": 0.7}
START = {"level": 0.0, "height": 2.0, "rate": 1.0, "peak": 1.0, "centre": 4.5, "width": 1.0}
NOISE = 0.3


def peak_on_decay(x, level, height, rate, peak, centre, width, *, exp=np.exp):
    return level + height * exp(-rate * x) + peak * exp(-(((x - centre) / width) ** 2) / 2)


def function(values, columns):
    return {"mu": peak_on_decay(columns["x"], *(values[name] for name in START), exp=jnp.exp), "sigma": values["sigma"]}


def simulate(rows):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, rows)
    return x, peak_on_decay(x, **TRUTH) + rng.normal(0, NOISE, rows)


def ours(rows):
    import formulaic  # noqa: F401

    import nllfit.api
    import nllfit.methods.function.fitting  # noqa: F401  Imports are not timed, ours or the peers'.

    x, y = simulate(rows)
    method = nf.Function(function, {**START, "sigma": nf.Positive(1.0)})
    return time_ours(lambda: nf.fit("y ~ x", {"x": x, "y": y}, method=method))


def in_fresh_process(rows):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(ours, rows).result()


def compare(rows):
    """Gives our timing and the peers'. All three find the estimates and their covariance."""
    runs = [in_fresh_process(rows) for _ in range(3)]
    x, y = simulate(rows)

    def loglik(values):
        residuals = y - peak_on_decay(x, *values)
        return stats.norm.logpdf(residuals, 0, np.sqrt(np.mean(residuals**2))).sum()

    def curve_fit():
        return optimize.curve_fit(peak_on_decay, x, y, list(START.values()))[0]

    def minuit():
        cost = LeastSquares(x, y, NOISE, lambda x, *values: peak_on_decay(x, *values))
        return list(Minuit(cost, *START.values()).migrad().values)

    peers = [time_peer("curve_fit", curve_fit, loglik), time_peer("iminuit", minuit, loglik, repeats=2)]
    return Timing("nllfit", min(r.seconds for r in runs), runs[0].loglik, min(r.first for r in runs)), peers


def large():
    timing, peers = compare(1_000_000)
    show("six-parameter curve, 1,000,000 rows, compiling included", timing._replace(seconds=timing.first), peers)
    show("the same, second call", timing, peers)


def small():
    show("six-parameter curve, 100 rows", *compare(100))


if __name__ == "__main__":
    run([large, small])
