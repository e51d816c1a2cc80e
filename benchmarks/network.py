"""Networks against PyTorch and NGBoost, and on a million rows.

python benchmarks/network.py [pytorch] [ngboost] [million]
"""

import resource
import subprocess
import sys
import time

import numpy as np
from harness import Timing, best_time, correlated, run, show
from network_scores import splits

import nllfit as nf


def time_network(train, test, **options):
    seconds, first, model = best_time(lambda: nf.fit("y ~ .", train, method=nf.Network(**options)), repeats=2)
    return Timing("nllfit", seconds, model.predict(test).logpdf(test["y"]).mean(), first)


def pytorch(steps=400):
    """Ours is the whole fit, with its validation and calibration. PyTorch's is the training loop alone."""
    from network_torch import train_ensemble

    train, test = splits("kin8nm")[0]
    ours = time_network(train, test, steps=steps)
    for name, together in (("PyTorch, a member at a time", 1), ("PyTorch, members batched", 8)):
        peers = [Timing(name, *train_ensemble(train, test, steps, together, threads)) for threads in (1, 2)]
        show(f"kin8nm, 8 members, {steps} steps", ours, peers, slack=np.inf)


def ngboost():
    """Both at their defaults, then ours cut short. The last column is the gain in test log-likelihood a row."""
    from ngboost import NGBRegressor

    for name in ("concrete", "power"):
        train, test = splits(name)[0]
        began = time.perf_counter()
        model = NGBRegressor(verbose=False, random_state=0).fit(train.drop(columns="y").to_numpy(), train["y"])
        seconds, predicted = time.perf_counter() - began, model.pred_dist(test.drop(columns="y").to_numpy())
        peer = Timing("NGBoost", seconds, predicted.logpdf(test["y"]).mean())
        show(f"{name}, defaults", time_network(train, test), [peer])
        show(f"{name}, 300 steps", time_network(train, test, steps=300), [peer])


def million():
    """In a process of its own, so that the peak memory is that of the table and the fit."""
    subprocess.run([sys.executable, "-c", "import network; network.fit_million()"], cwd=sys.path[0], check=True)


def fit_million(rows=1_000_000, tested=20_000):
    rng = np.random.default_rng(0)
    x = correlated(rng, rows + tested, 50)
    mean = np.sin(2 * x[:, 0]) + x[:, 10] * x[:, 20] / 2 + x[:, 30:] @ rng.normal(0, 0.1, 20)
    truth = nf.distribution("normal", mu=mean, sigma=np.exp(x[:, 5] / 3 - 1))
    y, began = truth.sample()[0], time.perf_counter()
    model = nf.fit("y ~ x", {"x": x[:rows], "y": y[:rows]}, method="network")
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    gain = np.mean(model.predict({"x": x[rows:]}).logpdf(y[rows:]) - truth.logpdf(y)[rows:])
    print(f"| {rows:,} × 50, peak {peak:.2f} GiB | {seconds:.3g} | {seconds:.3g} | the truth | | | {gain:+.2g} |")


if __name__ == "__main__":
    run([pytorch, ngboost, million])
