"""Forecasts of the last twelve months of two count panels, against GluonTS's DeepAR.

python benchmarks/series.py [--peer PYTHON] [--epochs N] [--seeds N] [carparts] [hospital]

Each run is a process of its own. Its time is that of the fit, the forecast and the quantiles, with any compilation but
without imports. `--peer` names a Python that has gluonts[torch], if this one does not. `--epochs 0` leaves DeepAR out.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import pandas as pd

HORIZON, LEVELS = 12, np.arange(1, 10) / 10


def ours(history, seed):
    import nllfit as nf
    import nllfit.series.fitting  # Imports JAX before the clock starts.

    return lambda: nf.fit_series(history, horizon=HORIZON, seed=seed).forecast(history).quantiles(LEVELS).to_numpy()


def deepar(history, epochs, output, threads):
    """With its defaults, but for the output, and without logs or a progress bar."""
    import lightning
    import torch
    from gluonts.torch import DeepAREstimator
    from gluonts.torch.distributions import NegativeBinomialOutput, StudentTOutput

    torch.set_num_threads(threads)

    def work():
        lightning.seed_everything(0)
        start = pd.Period(history["date"].min(), "M")
        series = [{"start": start, "target": y.to_numpy(np.float32)} for _, y in history.groupby("id")["y"]]
        options = {"max_epochs": epochs, "logger": False, "enable_progress_bar": False}
        estimator = DeepAREstimator(
            "M", HORIZON, distr_output=(NegativeBinomialOutput, StudentTOutput)[output](), trainer_kwargs=options
        )
        forecasts = estimator.train(series, cache_data=True).predict(series)
        return np.vstack([np.column_stack([each.quantile(level) for level in LEVELS]) for each in forecasts])

    return work


def measure(path, model, *options):
    table = pd.read_csv(path, dtype={"id": str}, parse_dates=["date"]).sort_values(["id", "date"])
    is_future = table["date"] >= np.sort(table["date"].unique())[-HORIZON]
    work, began = {"ours": ours, "deepar": deepar}[model](table[~is_future], *map(int, options)), time.perf_counter()
    quantiles, seconds = work(), time.perf_counter() - began
    y = table.loc[is_future, "y"].to_numpy()
    y, quantiles = y[~np.isnan(y)], quantiles[~np.isnan(y)]
    error = y[:, None] - quantiles
    loss = 2 * np.maximum(LEVELS * error, (LEVELS - 1) * error).mean(axis=1).sum() / y.sum()
    print(json.dumps([loss, seconds]))


def in_process(python, *arguments):
    with tempfile.TemporaryDirectory() as folder:  # Lightning writes its checkpoints where it runs.
        command = [python, __file__, "--measure", *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", default=["carparts", "hospital"])
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--measure", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(*options.measure)
        return
    from harness import DATA, THREAD_COUNTS

    print("| Panel | Our loss | By seed | Ours (s) | DeepAR's loss | With t | Its least time (s) | Speed-up |")
    print("| --- | --: | --- | --: | --: | --: | --: | --: |", flush=True)
    for name in options.names:
        path = (DATA / "forecast" / f"{name}.csv.gz").resolve()
        losses, seconds = np.transpose([in_process(sys.executable, path, "ours", s) for s in range(options.seeds)])
        cells = [name, f"{losses.mean():.4f}", ", ".join(f"{loss:.4f}" for loss in losses), f"{seconds.mean():.3g}"]
        if options.epochs:
            peer = partial(in_process, options.peer, path, "deepar", options.epochs)
            runs = np.array([[peer(output, threads) for threads in THREAD_COUNTS] for output in (0, 1)])
            print(runs, file=sys.stderr)
            taken = runs[..., 1].min()
            cells += [
                *(f"{loss:.4g}" for loss in runs[..., 0].min(axis=1)),
                f"{taken:.3g}",
                f"{taken / seconds.mean():.1f}x",
            ]
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
