"""Every method through every interface: python benchmarks/everything.py [interfaces | one_row | many_fits].

Each row of results comes from a process of its own, so a first call includes imports and compilation.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import best_time, in_new_process, peak_memory

TASKS = ["fit", "predict", "interval", "quantile", "CRPS", "load"]
SMALL = 730
# The right side, the family, the method and the rows of the large table.
CASES = {
    "linear": ("a + b + c + d + e + shop + region; sigma ~ a + region", "gamma", "additive", 730_000),
    "smooth": ("s(a) + s(b) + c + d + e + re(shop) + region; sigma ~ s(a)", "gamma", "additive", 730_000),
    "network": ("a + b + c + d + e + shop + region", "gamma", "network", 73_000),
    "GP": ("a + b + c + d + e", "normal", "gp", 23_000),
    "function": ("a + b", "gamma", None, 730_000),
}
SERIES = {"small": (37, 61), "large": (1300, 61)}


def simulate(rows, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"a": rng.uniform(0, 5, rows), "b": rng.gamma(2, size=rows), "c": rng.normal(size=rows)})
    shops = rng.permutation(np.arange(rows) % 37)
    table = table.assign(d=rng.integers(18, 90, rows), e=rng.random(rows) < 0.3, shop=[f"shop {s}" for s in shops])
    mean = (1 + 3 * table.a / (1 + table.a)) * np.exp(0.1 * table.b + 0.1 * table.c + np.sin(shops) / 5)
    return table.assign(region=rng.choice(["north", "south", "east"], rows), y=rng.gamma(9, mean / 9))


def curve(values, columns):
    saturation = values["top"] * columns["a"] / (values["half"] + columns["a"])
    return {"mu": (1 + saturation) * values["growth"] ** columns["b"], "sigma": values["noise"]}


def case(name):
    import nllfit as nf

    right, family, method, _ = CASES[name]
    return (
        right,
        family,
        method or nf.Function(curve, dict.fromkeys(["top", "half", "growth", "noise"], nf.Positive(1))),
    )


def timed(tasks):
    """For each task, the warm time and the first. A fit that takes long is only repeated once."""
    return {name: best_time(task, 5, budget=1.0)[:2] for name, task in tasks.items()}, peak_memory()


def in_python(name, rows, path):
    import nllfit as nf

    (right, family, method), table, models = case(name), simulate(rows), []

    def fit():
        models[:] = [nf.fit(f"y ~ {right}", table, family, method=method)]
        models[0].save(path)

    return timed(
        {
            "fit": fit,
            "predict": lambda: models[0].predict(table).mean(),
            "interval": lambda: models[0].interval(table),
            "quantile": lambda: models[0].predict(table).quantile(0.9),
            "CRPS": lambda: models[0].predict(table).crps(table.y),
            "load": lambda: nf.load(path, function=curve),
        }
    )


def in_sklearn(name, rows, path):
    import pickle

    from nllfit.sklearn import Regressor, crps_scorer, predict_distribution, predict_interval

    (right, family, method), table = case(name), simulate(rows)
    estimator, x, y = Regressor(family, method=method, formula=right), table.drop(columns="y"), table.y
    return timed(
        {
            "fit": lambda: path.write_bytes(pickle.dumps(estimator.fit(x, y))),
            "predict": lambda: estimator.predict(x),
            "interval": lambda: predict_interval(estimator, x),
            "quantile": lambda: predict_distribution(estimator, x).quantile(0.9),
            "CRPS": lambda: crps_scorer(estimator, x, y),
            "load": lambda: pickle.loads(path.read_bytes()),
        }
    )


def in_commands(commands):
    """Whole processes, so every call is a first call."""
    at_exit = "lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    script = f"import atexit, nllfit.cli; atexit.register({at_exit}); nllfit.cli.main()"
    times, peaks = {}, []
    for name, arguments in commands.items():
        began = time.perf_counter()
        done = subprocess.run([sys.executable, "-c", script, *map(str, arguments)], stdout=subprocess.PIPE, check=True)
        times[name] = (time.perf_counter() - began,)
        peaks.append(1024 * int(done.stdout.split()[-1]))
    return times, max(peaks)


def on_command_line(name, rows, path):
    """`predict` writes the mean and an interval together, and `score` gives the CRPS with the other scores."""
    (right, family, method, _), data, out = CASES[name], path.with_name("table.csv"), path.with_name("out.csv")
    simulate(rows).to_csv(data, index=False)
    return in_commands(
        {
            "fit": ["fit", data, f"y ~ {right}", "--family", family, "--method", method, "--out", path],
            "interval": ["predict", path, data, "--out", out],
            "quantile": ["predict", path, data, "--quantiles", 0.9, "--out", out],
            "CRPS": ["score", path, data],
            "load": ["summary", path],
        }
    )


def sales(count, weeks):
    rng = np.random.default_rng(0)
    means = rng.lognormal(1, 1.5, (count, 1)) * np.exp(np.sin(np.arange(weeks) / 52 * 2 * np.pi) / 3)
    keys = pd.MultiIndex.from_product([range(count), pd.date_range("2024-01-07", periods=weeks, freq="W")])
    return (
        pd.Series(rng.negative_binomial(5, 5 / (5 + means.ravel())), keys)
        .rename_axis(["id", "date"])
        .reset_index(name="y")
    )


def series_in_python(shape, path):
    import nllfit as nf

    history, made = sales(*shape), {}
    return timed(
        {
            "fit": lambda: nf.fit_series(history, horizon=8).save(path),
            "load": lambda: made.update(forecaster=nf.load(path)),
            "predict": lambda: made.update(forecast=made["forecaster"].forecast(history)),
            "interval": lambda: made["forecast"].quantiles([0.05, 0.95]),
            "quantile": lambda: made["forecast"].total(1, 4).quantile(0.9),
            "CRPS": lambda: made["forecast"].total(1, 4).crps(10.0),
        }
    )


def series_on_command_line(shape, path):
    sales(*shape).to_csv(data := path.with_name("table.csv"), index=False)
    forecast = ["forecast", data, "--out", path.with_name("out.csv")]
    saved = [*forecast, "--model", path]
    return in_commands(
        {"fit": [*forecast, "--horizon", 8, "--save", path], "interval": saved, "quantile": [*saved, "--total", "1..4"]}
    )


def interfaces(*names):
    print(f"| Model | Rows | Interface | {' | '.join(TASKS)} | Peak (GB) |\n| --- | --: | --- |{' --: |' * 7}")

    def show(name, rows, interface, times, peak):
        cells = [
            " / ".join(f"{seconds:.2g}" if seconds < 10 else f"{seconds:.0f}" for seconds in times.get(task, ()))
            for task in TASKS
        ]
        print(f"| {name} | {rows:,} | {interface} | {' | '.join(cells)} | {peak / 1e9:.2f} |", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model"
        for name in (name for name in CASES if name in (names or CASES)):
            for rows in (SMALL, CASES[name][3]):
                show(name, rows, "Python", *in_new_process(in_python, name, rows, path))
                show(name, rows, "scikit-learn", *in_new_process(in_sklearn, name, rows, path))
                if CASES[name][2]:  # A command takes no code.
                    show(name, rows, "command", *on_command_line(name, rows, path))
        for shape in SERIES.values() if "series" in (names or ["series"]) else ():
            show("series", np.prod(shape), "Python", *in_new_process(series_in_python, shape, path))
            show("series", np.prod(shape), "command", *series_on_command_line(shape, path))


def one_row():
    import nllfit as nf

    print("| Model | Mean, from a dict | From a data frame | Quantile | Interval |\n| --- |" + " --: |" * 4)
    table = simulate(SMALL)
    row, frame = {name: [value] for name, value in table.iloc[0].items()}, table[:1]
    for name in CASES:
        right, family, method = case(name)
        with tempfile.TemporaryDirectory() as folder:
            nf.fit(f"y ~ {right}", table, family, method=method).save(path := Path(folder) / "model")
            model = nf.load(path, function=curve)
        calls = [
            lambda model=model: model.predict(row).mean(),
            lambda model=model: model.predict(frame).mean(),
            lambda model=model: model.predict(row).quantile(0.9),
            lambda model=model: model.interval(row),
        ]
        medians = [np.median([best_time(call, 2)[0] for _ in range(100)]) for call in calls]
        print(f"| {name} | {' | '.join(f'{1000 * seconds:.2f}' for seconds in medians)} |", flush=True)


def loop(name, count):
    """Sizes are drawn from 200 to 20,000 rows, or to 400 for a GP. Three first fits compile the kernels."""
    import jax.monitoring

    import nllfit as nf

    compiled, most = [], 400 if name == "GP" else 20_000
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append("backend_compile" in event)
    )
    (right, family, method), table = case(name), simulate(most)
    method = nf.Network(members=2, steps=100) if name == "network" else method
    sizes, memory = np.geomspace(200, most, count).astype(int), []
    for number, rows in enumerate([*sizes[[0, count // 2, -1]], *np.random.default_rng(0).permutation(sizes)]):
        if number == 3:
            compiled.clear()
            began = time.perf_counter()
        nf.fit(f"y ~ {right}", table[:rows], family, method=method)
        memory.append(peak_memory("VmRSS"))
    return (time.perf_counter() - began) / count, sum(compiled), memory[count // 5], memory[-1]


def many_fits(*names, count=500):
    print("| Model | A fit (s) | Compilations | Memory after 100 (GB) | After 500 |\n| --- |" + " --: |" * 4)
    for name in names or CASES:
        seconds, compilations, early, late = in_new_process(loop, name, count)
        print(f"| {name} | {seconds:.2g} | {compilations} | {early / 1e9:.2f} | {late / 1e9:.2f} |", flush=True)


warnings.simplefilter("ignore", UserWarning)  # Small tables reach boundaries.
if __name__ == "__main__":
    parts = {part.__name__: part for part in (interfaces, one_row, many_fits)}
    for part in sys.argv[1:2] or parts:
        parts[part](*sys.argv[2:])
