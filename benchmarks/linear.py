"""Linear models against glum, scikit-learn, statsmodels, gamlss and mgcv: python benchmarks/linear.py [case ...]"""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor
from harness import DATA, Timing, best_time, correlated, run, show, time_ours, time_peer, time_r
from scipy import special, stats
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import nllfit as nf

ENGEL = Path(__file__).resolve().parents[1] / "examples" / "engel.csv"


def dense_case(family, rows, columns):
    rng = np.random.default_rng(0)
    inputs = correlated(rng, rows, columns)
    eta = inputs @ rng.normal(0, 0.5 / np.sqrt(columns), columns)
    is_poisson = family == "poisson"
    y = (rng.poisson(np.exp(eta)) if is_poisson else rng.random(rows) < special.expit(eta)).astype(float)

    def loglik(model):
        eta = inputs @ model.coef_.ravel() + model.intercept_
        return (stats.poisson.logpmf(y, np.exp(eta)) if is_poisson else y * eta - np.logaddexp(0, eta)).sum()

    peers = {}
    for solver in ("lbfgs", "newton-cholesky"):
        options = {"solver": solver, "tol": 1e-5, "max_iter": 500}
        estimator = PoissonRegressor(alpha=0, **options) if is_poisson else LogisticRegression(C=np.inf, **options)
        peers[f"scikit-learn {solver}"] = estimator
    for solver in ("irls-ls", "lbfgs"):
        name = "poisson" if is_poisson else "binomial"
        peers[f"glum {solver}"] = GeneralizedLinearRegressor(family=name, alpha=0, solver=solver, gradient_tol=1e-5)

    def fit():
        return nf.fit("y ~ X", {"X": inputs, "y": y}, family=family)

    ours = time_ours(fit)
    tracemalloc.start()
    fit()
    print(f"    peak memory: {tracemalloc.get_traced_memory()[1] / inputs.nbytes:.0%} of the matrix", file=sys.stderr)
    tracemalloc.stop()
    timings = [time_peer(name, lambda peer=peer: peer.fit(inputs, y), loglik) for name, peer in peers.items()]
    show(f"{family}, {rows:,} × {columns}", ours, timings, slack=0.1)


def dense():
    for family in ("poisson", "bernoulli"):
        for rows, columns in ((1_000_000, 50), (500_000, 200)):
            dense_case(family, rows, columns)


def insurance():
    table = pd.read_csv(DATA / "insurance" / "freMTPL2freq.csv.gz")
    factors = ["Area", "VehPower", "VehAge", "DrivAge", "VehBrand", "VehGas", "Region"]
    table = table.assign(VehAge=table.VehAge.clip(upper=20), DrivAge=table.DrivAge.clip(upper=85))
    table = table.astype(dict.fromkeys(factors, "category"))
    formula = f"ClaimNb ~ offset(log(Exposure)) + BonusMalus + log(Density) + {' + '.join(factors)}"

    def glum():
        inputs = table[["BonusMalus", *factors]].assign(density=np.log(table.Density))
        model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True, gradient_tol=1e-6)
        return model.fit(inputs, table.ClaimNb, offset=np.log(table.Exposure)), inputs

    def loglik(result):
        return stats.poisson.logpmf(table.ClaimNb, result[0].predict(result[1], offset=np.log(table.Exposure))).sum()

    ours = time_ours(lambda: nf.fit(formula, table, family="poisson"))
    show("freMTPL2, 678,013 × 137", ours, [time_peer("glum", glum, loglik, repeats=5)])


def two_parameters():
    rng = np.random.default_rng(0)
    inputs = correlated(rng, 100_000, 10)
    table = pd.DataFrame(inputs).add_prefix("x")
    terms = " + ".join(table.columns)
    eta, spread = 1 + inputs @ rng.normal(0, 0.15, 10), np.exp(-0.7 + inputs @ rng.normal(0, 0.07, 10))
    cases = {
        "normal": (rng.normal(eta, spread), "sigma", "NO", "gaulss(b = 0)"),
        "student_t": (eta + spread * rng.standard_t(5, len(eta)), "sigma", "TF", None),
        "gamma": (
            rng.gamma(spread**-2, np.exp(eta) * spread**2),
            "sigma",
            "GA",
            'gammals(list("identity", "identity"))',
        ),
        "negative_binomial": (rng.poisson(rng.gamma(1 / spread, np.exp(eta) * spread)), "alpha", "NBI", None),
    }
    for family, (y, second, in_gamlss, in_mgcv) in cases.items():
        data = table.assign(y=y)
        ours = time_ours(lambda: nf.fit(f"y ~ {terms}; {second} ~ {terms}", data, family=family))  # noqa: B023
        call = f"gamlss(y ~ {terms}, ~ {terms}, data = d, family = {in_gamlss}, trace = FALSE)"
        peers = [time_r("gamlss", data, ["gamlss"], call)]
        if in_mgcv:
            peers.append(time_r("mgcv", data, ["mgcv"], f"gam(list(y ~ {terms}, ~ {terms}), {in_mgcv}, d)"))
        show(f"{family}, 100,000 × (10 + 10)", ours, peers)


def small():
    rng = np.random.default_rng(0)
    inputs = correlated(rng, 1000, 10)
    table, eta = pd.DataFrame(inputs).add_prefix("x"), inputs @ rng.normal(0, 0.2, 10)
    formula = "y ~ " + " + ".join(table.columns)
    cases = {
        "normal": (rng.normal(eta), smf.ols, {}),
        "poisson": (rng.poisson(np.exp(eta)), smf.poisson, {"disp": 0}),
        "bernoulli": (1 * (rng.random(1000) < special.expit(eta)), smf.logit, {"disp": 0}),
    }
    for family, (y, peer, options) in cases.items():
        data = table.assign(y=y)

        def theirs(data=data, peer=peer, options=options):
            result = peer(formula, data).fit(**options)
            return result, result.bse

        ours = time_ours(lambda: nf.fit(formula, data, family=family), repeats=100)  # noqa: B023
        show(f"{family}, 1,000 × 10", ours, [time_peer("statsmodels", theirs, lambda r: r[0].llf, repeats=100)])


def command():
    program = Path(sys.executable).with_name("nllfit")
    script = (
        "import sys, pandas as pd, statsmodels.formula.api as smf\n"
        "print(smf.ols('foodexp ~ income', pd.read_csv(sys.argv[1])).fit().summary())"
    )

    def whole_process(*arguments):
        return best_time(lambda: subprocess.run(arguments, check=True, capture_output=True), 10, budget=15)[0]

    ours = whole_process(program, "fit", ENGEL, "foodexp ~ income; sigma ~ log(income)")
    theirs = whole_process(sys.executable, "-c", script, ENGEL)
    show("`nllfit fit`, whole process", Timing("nllfit", ours), [Timing("statsmodels script", theirs)])
    print(f"    nllfit --help: {whole_process(program, '--help'):.3f} s", file=sys.stderr)


if __name__ == "__main__":
    run([dense, insurance, two_parameters, small, command])
