"""Gaussian processes against GPyTorch and scikit-learn: python benchmarks/gp.py [case ...]

Every library fits a zero mean, an RBF kernel with a lengthscale for each of eight inputs, and constant noise, in double
precision. The last column compares log evidences. `large` and `uci` have no peer, and `uci` runs only when it is named.
"""

import resource
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd
from harness import DATA, Timing, best_time, run, show, time_peer

import nllfit as nf

INPUTS = 8


def simulate(rows, seed=0):
    """Friedman's function, with a weak effect for each of the three inputs that it leaves out."""
    rng = np.random.default_rng(seed)
    x = rng.random((rows, INPUTS))
    mean = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    return x, mean + np.sin(3 * x[:, 5:]).sum(axis=1) + rng.standard_normal(rows)


def with_gpytorch(x, y):
    import gpytorch
    import torch

    class Exact(gpytorch.models.ExactGP):
        def __init__(self, x, y):
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=INPUTS))

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(torch.zeros(len(x), dtype=x.dtype), self.kernel(x))

    def fit():
        inputs, target = torch.tensor(x), torch.tensor(y)
        model = Exact(inputs, target).double()
        evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        # The loss is for one row. This stops at gains of 0.001 in the whole, as nllfit does.
        options = {"max_iter": 200, "tolerance_change": 1e-3 / len(y), "line_search_fn": "strong_wolfe"}
        optimizer, losses = torch.optim.LBFGS(model.parameters(), **options), []

        def loss():
            optimizer.zero_grad()
            value = -evidence(model(inputs), target)
            value.backward()
            losses.append(value.item())
            return value

        with gpytorch.settings.fast_computations(False, False, False):  # Its estimates are too noisy for L-BFGS.
            optimizer.step(loss)
        return -len(y) * min(losses)

    return fit


def with_scikit_learn(x, y):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    kernel = ConstantKernel() * RBF(np.ones(INPUTS)) + WhiteKernel(0.1)
    return lambda: GaussianProcessRegressor(kernel).fit(x, y).log_marginal_likelihood_value_


def time_once(name, fit):
    began = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        evidence = fit()
    return Timing(name, time.perf_counter() - began, evidence)


def exact_case(rows):
    x, y = ((values - values.mean(axis=0)) / values.std(axis=0) for values in simulate(rows))
    seconds, first, model = best_time(lambda: nf.fit("y ~ 0 + X", {"X": x, "y": y}, method="gp(kernel=rbf)"))
    for name, prepare in (("GPyTorch", with_gpytorch), ("scikit-learn", with_scikit_learn)):
        time_once(name, prepare(x[:300], y[:300]))  # Its imports and first calls are not counted.
        peer = time_peer(name, prepare(x, y), float) if rows < 1000 else time_once(name, prepare(x, y))
        show(f"exact, {rows:,} × {INPUTS}", Timing("nllfit", seconds, model.log_evidence, first), [peer])


def rows_300():
    exact_case(300)


def rows_1000():
    exact_case(1000)


def rows_3000():
    exact_case(3000)


def large():
    """In a process of its own, so that the peak memory is this fit's."""
    if sys.argv[1:] != ["large"]:
        done = subprocess.run([sys.executable, __file__, "large"], stdout=subprocess.PIPE, text=True, check=True)
        print(done.stdout.splitlines()[-1])
        return
    (x, y), (new_x, new_y) = simulate(100_000), simulate(10_000, seed=1)
    began = time.perf_counter()
    model = nf.fit("y ~ X", {"X": x, "y": y}, method="gp")
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    nll = -model.predict({"X": new_x}).logpdf(new_y).mean()
    print(f"    peak memory {peak:.2f} GB, test NLL {nll:.4f} (the truth has 1.4189)", file=sys.stderr)
    print(f"| inducing points, 100,000 × {INPUTS} | {seconds:.3g} | {seconds:.3g} | | | | |")


def uci(names):
    """Test NLL with the default settings, on the first three splits."""
    for name in names or ("yacht", "energy", "concrete", "wine", "kin8nm", "power", "naval", "protein"):
        table, scores = pd.read_csv(DATA / "uci" / f"{name}.csv.gz"), []
        for rows in pd.read_json(DATA / "uci" / f"{name}.splits.json.gz").to_numpy()[:3]:
            model, test = nf.fit("y ~ .", table.drop(index=rows), method="gp"), table.loc[rows]
            scores.append(-model.predict(test).logpdf(test["y"].to_numpy()).mean())
        cells = [name, f"{model.n_rows:,}", *(f"{score:.2f}" for score in (*scores, np.mean(scores)))]
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["uci"]:
        uci(sys.argv[2:])
    else:
        run([large, rows_300, rows_1000, rows_3000])  # First, since a child process inherits its parent's peak memory.
