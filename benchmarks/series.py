"""Forecasts: of two monthly count panels against GluonTS's DeepAR, of daily and half-hourly data, and at scale.

python benchmarks/series.py [--peer PYTHON] [--epochs N] [--seeds N] [carparts] [hospital]
python benchmarks/series.py --planning
python benchmarks/series.py --scale [SERIES]

Each run is a process of its own. Its time is that of the fit, the forecast and the quantiles, with any compilation but
without imports. `--peer` names a Python that has gluonts[torch], if this one does not. `--epochs 0` leaves DeepAR out.

`--planning` fits once and forecasts from a row of later origins. `--scale` simulates five years of daily sales, by
default of 30,000 products. Its peak memory is that of the whole process, with the table.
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


def scores(y, quantiles):
    """The weighted quantile loss, and the coverage of the 80% interval."""
    error = y[:, None] - quantiles
    loss = 2 * np.maximum(LEVELS * error, (LEVELS - 1) * error).mean(axis=1).sum() / y.sum()
    return loss, np.mean((error[:, 0] >= 0) & (error[:, -1] <= 0))


def planning(folder):
    import nllfit as nf

    stations = pd.read_parquet(folder / "chicago_daily.parquet").rename(columns={"station": "id", "riders": "y"})
    demand = pd.read_parquet(folder / "elec_halfhourly.parquet").rename(columns={"time": "date", "Demand": "y"})
    daily = {"horizon": 28, "holidays": "US"}
    half_hourly = {"horizon": 96, "known": ["WorkDay", "Temperature"]}
    cases = {
        "Chicago": (stations[stations["date"] >= "2012"], pd.date_range("2015-08-17", periods=13, freq="28D"), daily),
        "Electricity": (demand.assign(id="vic"), pd.date_range("2014-10-02", periods=15, freq="6D"), half_hourly),
    }
    print("| Data | Loss | 80% interval covers | Above the 99% quantile | Of the sum | Fit (s) | Forecast (s) |")
    print("| --- | --: | --: | --: | --: | --: | --: |", flush=True)
    for name, (table, origins, options) in cases.items():
        wide, began = table.pivot(index="id", columns="date", values="y"), time.perf_counter()
        forecaster = nf.fit_series(table[table["date"] < origins[0]], **options)
        fit_seconds, seconds, forecasts = time.perf_counter() - began, [], []
        for origin in origins:
            history, began = table[table["date"] < origin], time.perf_counter()
            forecasts.append(forecaster.forecast(history, table if "known" in options else None))
            seconds.append(time.perf_counter() - began)
        y = np.array([wide.loc[each.series, each.times] for each in forecasts])
        loss, coverage = scores(y.ravel(), np.vstack([each.quantiles(LEVELS) for each in forecasts]))
        above = np.mean(y.ravel() > np.concatenate([each.quantiles(0.99)[0.99] for each in forecasts]))
        of_sum = scores(y.sum(axis=1).ravel(), np.vstack([each.sum().quantiles(LEVELS) for each in forecasts]))[1]
        cells = (
            f"{loss:.4f} | {coverage:.1%} | {above:.1%} | {of_sum:.1%} | {fit_seconds:.3g} | {np.median(seconds):.2g}"
        )
        print(f"| {name} | {cells} |", flush=True)


def simulated_sales(count, days):
    """(products, days), from one a fortnight to hundreds a day, with cycles and with shocks that they all share."""
    rng, day = np.random.default_rng(0), np.arange(days)
    shared = 0.3 * np.sin(2 * np.pi * day / 7) + 0.2 * np.sin(2 * np.pi * day / 365.25) + rng.normal(0, 0.1, days)
    sales = np.empty((count, days), np.int32)
    for row in sales:
        mean = np.exp(rng.normal(1.5, 1.5) + shared + rng.normal(0, 0.01, days).cumsum())
        row[:] = rng.negative_binomial(10, 10 / (10 + mean))
    return sales


def scale(count, days=1826, horizon=28):
    from harness import peak_memory

    import nllfit as nf

    sales = simulated_sales(count, days + horizon)
    actual = sales[:, days:].ravel()
    columns = {
        "id": np.repeat(np.arange(count, dtype=np.int32), days),
        "date": np.tile(pd.date_range("2020-01-01", periods=days), count),
        "y": sales[:, :days].ravel(),
    }
    history = pd.DataFrame(columns, copy=False)
    del sales
    began = time.perf_counter()
    forecaster = nf.fit_series(history, horizon=horizon, holidays="US")
    fitted = time.perf_counter()
    forecast = forecaster.forecast(history)
    loss, coverage = scores(actual, forecast.quantiles(LEVELS).to_numpy())
    seconds = f"{fitted - began:.3g} | {time.perf_counter() - fitted:.3g}"
    print(forecast)
    print("| Series | Rows | Fit (s) | Forecast (s) | Peak memory (GB) | Loss | 80% interval covers |")
    print("| --: | --: | --: | --: | --: | --: | --: |")
    print(f"| {count:,} | {len(history):,} | {seconds} | {peak_memory() / 1e9:.2f} | {loss:.4f} | {coverage:.1%} |")


def measure(path, model, *options):
    table = pd.read_csv(path, dtype={"id": str}, parse_dates=["date"]).sort_values(["id", "date"])
    is_future = table["date"] >= np.sort(table["date"].unique())[-HORIZON]
    work, began = {"ours": ours, "deepar": deepar}[model](table[~is_future], *map(int, options)), time.perf_counter()
    quantiles, seconds = work(), time.perf_counter() - began
    y = table.loc[is_future, "y"].to_numpy()
    print(json.dumps([scores(y[~np.isnan(y)], quantiles[~np.isnan(y)])[0], seconds]))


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
    parser.add_argument("--planning", action="store_true")
    parser.add_argument("--scale", type=int, nargs="?", const=30_000)
    parser.add_argument("--measure", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(*options.measure)
        return
    if options.scale:
        scale(options.scale)
        return
    from harness import DATA, THREAD_COUNTS

    if options.planning:
        planning(DATA / "tables")
        return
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
