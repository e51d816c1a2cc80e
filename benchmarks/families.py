"""More families against statsmodels, scikit-learn and survreg: python benchmarks/families.py [case ...]"""

import sys
import time

import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import best_time, correlated, run, show, time_ours, time_peer, time_r
from scipy import special
from sklearn.linear_model import LogisticRegression
from statsmodels.othermod.betareg import BetaModel

import nllfit as nf

ROWS, COLUMNS = 100_000, 10
SIZE = f"{ROWS:,} × {COLUMNS}"


def simulate(predictors):
    """A generator, the inputs, the inputs with a constant, and some linear predictors."""
    rng = np.random.default_rng(0)
    inputs = correlated(rng, ROWS, COLUMNS)
    return rng, inputs, sm.add_constant(inputs), rng.normal(0, 0.15, (predictors, COLUMNS)) @ inputs.T


def statsmodels_peers(make, methods):
    def fit(method):
        result = make().fit(method=method, maxiter=500, disp=False)
        return result, result.bse

    return [
        time_peer(f"statsmodels {method}", lambda method=method: fit(method), lambda fitted: fitted[0].llf, repeats=2)
        for method in methods
    ]


def beta():
    rng, inputs, design, (first, second) = simulate(2)
    mu, phi = special.expit(first), np.exp(3 + second)
    y = rng.beta(mu * phi, (1 - mu) * phi)
    ours = time_ours(lambda: nf.fit("y ~ X; phi ~ X", {"X": inputs, "y": y}, family="beta"))
    show(f"beta, {SIZE}", ours, statsmodels_peers(lambda: BetaModel(y, design, design), ["bfgs", "newton"]), slack=0.1)


def zero_inflated():
    rng, inputs, design, (first, second) = simulate(2)
    y = rng.poisson(rng.gamma(2, np.exp(1 + first) / 2)) * (rng.random(ROWS) > special.expit(second - 1))
    family = "zero_inflated(negative_binomial)"
    ours = time_ours(lambda: nf.fit("y ~ X; pi ~ X", {"X": inputs, "y": y}, family=family))
    peers = statsmodels_peers(lambda: sm.ZeroInflatedNegativeBinomialP(y, design, design), ["bfgs"])
    show(f"zero-inflated negative binomial, {SIZE}", ours, peers, slack=0.1)


def multinomial():
    rng, inputs, design, logits = simulate(5)
    y = (2 * logits + rng.gumbel(size=logits.shape)).argmax(axis=0)
    ours = time_ours(lambda: nf.fit("y ~ X", {"X": inputs, "y": y}, family="categorical"))
    peers = statsmodels_peers(lambda: sm.MNLogit(y, design), ["newton"])
    for solver in ("lbfgs", "newton-cholesky"):
        peer = LogisticRegression(C=np.inf, solver=solver, tol=1e-5, max_iter=500)
        peers.append(
            time_peer(
                f"scikit-learn {solver}",
                lambda peer=peer: peer.fit(inputs, y),
                lambda fitted: fitted.predict_log_proba(inputs)[np.arange(ROWS), y].sum(),
            )
        )
    show(f"multinomial, 5 classes, {SIZE}", ours, peers, slack=0.1)


def censored_weibull():
    rng, inputs, _, (first,) = simulate(1)
    life, watched = np.exp(first) * rng.weibull(1.5, ROWS), rng.exponential(2, ROWS)
    names = [f"x{j}" for j in range(COLUMNS)]
    table = pd.DataFrame(inputs, columns=names).assign(time=np.minimum(life, watched), died=1 * (life <= watched))
    terms = " + ".join(names)
    ours = time_ours(lambda: nf.fit(f"time | event(died) ~ {terms}", table, family="weibull"))
    peer = time_r("survreg", table, ["survival"], f"survreg(Surv(time, died) ~ {terms}, d)")
    show(f"censored Weibull, {SIZE}", ours, [peer])


EXAMPLES = {
    "normal": {"mu": 1, "sigma": 2},
    "student_t": {"mu": 1, "sigma": 2, "nu": 5},
    "laplace": {"mu": 1, "sigma": 2},
    "sinh_arcsinh": {"mu": 1, "sigma": 2, "nu": 0.5, "tau": 0.8},
    "gev": {"mu": 1, "sigma": 2, "xi": 0.1},
    "gamma": {"mu": 3, "sigma": 0.7},
    "lognormal": {"mu": 1, "sigma": 0.7},
    "inverse_gaussian": {"mu": 3, "sigma": 0.5},
    "weibull": {"scale": 3, "shape": 1.5},
    "log_logistic": {"scale": 3, "shape": 4},
    "gompertz": {"rate": 1e-4, "growth": 0.09},
    "generalized_gamma": {"mu": 1, "sigma": 0.5, "shape": 0.6},
    "bccg": {"mu": 20, "sigma": 0.2, "nu": 0.8},
    "bcpe": {"mu": 20, "sigma": 0.2, "nu": 0.8, "tau": 1.7},
    "bct": {"mu": 20, "sigma": 0.2, "nu": 0.8, "tau": 10},
    "generalized_pareto": {"sigma": 2, "xi": 0.2},
    "tweedie(power=1.5)": {"mu": 10, "phi": 2},
    "beta": {"mu": 0.3, "phi": 10},
    "zero_one_inflated_beta": {"mu": 0.3, "phi": 10, "pi": 0.2, "one": 0.4},
    "poisson": {"mu": 20},
    "negative_binomial": {"mu": 20, "alpha": 0.5},
    "binomial": {"p": 0.3, "trials": 100},
    "beta_binomial": {"mu": 0.3, "phi": 10, "trials": 100},
    "bernoulli": {"p": 0.3},
    "robust_bernoulli": {"p": 0.3, "flip": 0.1},
    "categorical": {"p": np.tile([0.2, 0.5, 0.3], (ROWS, 1))},
    "ordinal": {"mu": 1, "cut": [-1, 0, 1, 2]},
    "zero_inflated(negative_binomial)": {"mu": 20, "alpha": 0.5, "pi": 0.3},
    "hurdle(poisson)": {"mu": 3, "pi": 0.3},
    "hurdle(gamma)": {"mu": 3, "sigma": 0.7, "pi": 0.3},
    "mixture(normal, 2)": {"mu": np.tile([0, 4], (ROWS, 1)), "sigma": [1, 2], "weight": [0.4, 0.6]},
}


def quantiles_and_crps():
    """No peer covers these, so they get a table of their own, on standard error."""
    rng = np.random.default_rng(0)
    print(f"| Family, {ROWS:,} rows | Quantile (s) | CRPS (s) |\n| --- | --: | --: |", file=sys.stderr)
    for family, example in EXAMPLES.items():
        params = {
            name: value if np.ndim(value) or name == "trials" else value * rng.uniform(0.7, 1.3, ROWS)
            for name, value in example.items()
        }
        predicted, levels = nf.distribution(family, **params), rng.random(ROWS)
        began = time.perf_counter()
        y = predicted.quantile(levels)
        between = time.perf_counter()
        assert np.isfinite(predicted.crps(y)).all()
        print(f"| {family} | {between - began:.2g} | {time.perf_counter() - between:.2g} |", file=sys.stderr)


def intervals():
    """Predictive intervals, which average over the estimates' uncertainty, beside the fit. On standard error too."""
    rng, rows = np.random.default_rng(0), 7 * ROWS
    inputs = correlated(rng, rows, 4)
    print(f"| Family, {rows:,} rows | Fit (s) | Interval (s) |\n| --- | --: | --: |", file=sys.stderr)
    for family in ("normal", "student_t", "gamma", "weibull", "beta", "poisson", "negative_binomial"):
        (first, value), *others = EXAMPLES[family].items()
        truth = nf.distribution(family, **{first: value * (1 + np.tanh(inputs.mean(axis=1)) / 2)}, **dict(others))
        table = {"X": inputs, "y": truth.sample(1, rng)[0]}
        fitting, _, model = best_time(lambda table=table, family=family: nf.fit("y ~ X", table, family), repeats=2)
        asking = best_time(lambda table=table, model=model: model.interval(table), repeats=2)[0]
        print(f"| {family} | {fitting:.2g} | {asking:.2g} |", file=sys.stderr)


if __name__ == "__main__":
    run([beta, zero_inflated, multinomial, censored_weibull, quantiles_and_crps, intervals])
