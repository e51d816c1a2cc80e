"""Mixed models against lme4, glmmTMB and GPBoost: python benchmarks/mixed.py [case ...]

The likelihoods compared are marginal ones. GPBoost fits a slope and an intercept as independent, a smaller model.
"""

import sys
import time

import numpy as np
import pandas as pd
from harness import DATA, THREAD_COUNTS, Timing, best_time, in_new_process, peak_memory, run, show, time_r

import nllfit as nf

GPBOOST_LIKELIHOODS = {"normal": "gaussian", "poisson": "poisson", "bernoulli": "bernoulli_logit"}


def time_gpboost(table, family, fixed, groups, slope):
    import gpboost

    inputs = pd.get_dummies(table[fixed], drop_first=True).assign(one=1).to_numpy(float)
    codes = np.column_stack([pd.factorize(table[name])[0] for name in groups])
    slopes = {"group_rand_coef_data": table[slope].to_numpy(), "ind_effect_group_rand_coef": [1]} if slope else {}

    def fit(threads):
        likelihood = GPBOOST_LIKELIHOODS[family]
        model = gpboost.GPModel(group_data=codes, likelihood=likelihood, num_parallel_threads=threads, **slopes)
        model.fit(y=table.y.to_numpy(float), X=inputs)
        model.get_coef(std_err=True)
        return Timing("GPBoost", 0, -model.get_current_neg_log_likelihood())

    timings = []
    for threads in THREAD_COUNTS:
        began = time.perf_counter()
        timings.append(fit(threads)._replace(seconds=time.perf_counter() - began))
    return min(timings, key=lambda timing: timing.seconds)


def compare(work, table, family, fixed, groups, slope=None):
    effects = [f"(1 + {slope} | {name})" if slope else f"(1 | {name})" for name in groups]
    formula = f"y ~ {' + '.join(fixed + effects)}"
    seconds, first, model = best_time(lambda: nf.fit(formula, table, family), budget=3.0)
    ours = Timing("nllfit", seconds, model.marginal_loglik, first)
    in_r = {"normal": "gaussian", "bernoulli": "binomial"}.get(family, family)
    calls = {
        "lme4": f"lmer({formula}, d)" if family == "normal" else f"glmer({formula}, d, {in_r})",
        "glmmTMB": f"glmmTMB({formula}, d, {in_r}, REML = {str(family == 'normal').upper()})",
    }
    # A restricted likelihood is not comparable, and neither package uses a second thread by default.
    loglik = "NaN" if family == "normal" else "logLik(m)"
    show(work, ours, [time_r(name, table, [name], call, loglik, thread_counts=[1]) for name, call in calls.items()], 1)
    show(work, ours, [time_gpboost(table, family, fixed, groups, slope)])


def verbal_aggression():
    table = pd.read_csv(DATA / "inference/data/verbagg.csv").rename(columns={"yes": "y"})
    compare(
        "VerbAgg, 7,584 rows", table, "bernoulli", ["anger", "gender", "behaviour", "situation"], ["person", "item"]
    )


def lectures():
    table = pd.read_csv(DATA / "inference/data/insteval.csv.gz")
    compare("InstEval, 73,421 rows", table, "normal", ["service"], ["s", "d", "dept"])


def with_slopes(rows, groups):
    rng = np.random.default_rng(1)
    group, x = rng.integers(groups, size=rows), rng.normal(size=rows)
    effects = rng.multivariate_normal([0, 0], [[0.25, 0.045], [0.045, 0.09]], groups)
    return rng, pd.DataFrame({"g": group, "x": x}), 0.5 + effects[group, 0] + (0.3 + effects[group, 1]) * x


def poisson_slopes():
    rng, table, eta = with_slopes(200_000, 10_000)
    compare("Poisson slopes, 200,000 rows", table.assign(y=rng.poisson(np.exp(eta))), "poisson", ["x"], ["g"], "x")


def crossed():
    rng, rows = np.random.default_rng(2), 200_000
    a, b, x = rng.integers(5000, size=rows), rng.integers(1000, size=rows), rng.normal(size=rows)
    y = 1 + 0.5 * x + rng.normal(0, 0.7, 5000)[a] + rng.normal(0, 0.4, 1000)[b] + rng.normal(size=rows)
    compare(
        "5,000 × 1,000 crossed, 200,000 rows",
        pd.DataFrame({"y": y, "x": x, "a": a, "b": b}),
        "normal",
        ["x"],
        ["a", "b"],
    )


def _fit_many_groups():
    rng, table, eta = with_slopes(10_000_000, 1_000_000)
    table["y"], began = rng.normal(eta), time.perf_counter()
    model = nf.fit("y ~ x + (1 + x | g)", table)
    return time.perf_counter() - began, peak_memory(), model.variance_components["estimate"].to_numpy()


def many_groups():
    seconds, peak, components = in_new_process(_fit_many_groups)
    print(f"10 million rows, a million groups: {seconds:.0f} s, {peak / 1e9:.1f} GB, {components}", file=sys.stderr)


if __name__ == "__main__":
    run([verbal_aggression, lectures, poisson_slopes, crossed, many_groups])
