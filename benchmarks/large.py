"""Streamed files and Dask: python benchmarks/large.py [streamed | text | cluster]. It writes 5 GB under TMPDIR."""

import logging
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from harness import Timing, best_time, correlated, in_new_process, peak_memory, show
from pyarrow import csv, parquet

import nllfit as nf

INPUTS = [f"x{j}" for j in range(9)]
FORMULA = f"y ~ {' + '.join(INPUTS)}; sigma ~ {' + '.join(INPUTS)}"


def simulate(seed, rows=1_000_000):
    """Ten columns, of which y has a mean and a spread that depend on all the others."""
    rng = np.random.default_rng(seed)
    x = correlated(rng, rows, len(INPUTS))
    y = rng.normal(x @ np.linspace(-1, 1, len(INPUTS)), np.exp(x @ np.linspace(0.1, -0.05, len(INPUTS))))
    return pa.table(dict(zip(INPUTS, x.T, strict=True)) | {"y": y})


def measure(path, tasks):
    """Seconds to fit, with compilation, and for each further task; the passes of the fit; and peak memory."""
    from nllfit.blocks import streamed

    passes, map_ahead = [], streamed.map_ahead
    streamed.map_ahead = lambda *arguments: (yield from map_ahead(*arguments)) or passes.append(1)
    began = time.perf_counter()
    model = nf.fit(FORMULA, path)
    times, count = [time.perf_counter() - began], len(passes)
    work = {"score": partial(model.score, path), "predict": partial(model.write_predictions, path, f"{path}.parquet")}
    for task in tasks:
        began = time.perf_counter()
        work[task]()
        times.append(time.perf_counter() - began)
    return model.n_rows, count, times, peak_memory()


def from_file(ending, writer, sizes, tasks=("score", "predict")):
    print("| File | Rows | Passes | Fit (s) | Score (s) | Predict (s) | Peak memory (GB) |")
    for millions in sizes:
        with tempfile.TemporaryDirectory() as folder:
            with writer(path := Path(folder) / f"table.{ending}", simulate(0, 1).schema) as file:
                for seed in range(millions):
                    file.write_table(simulate(seed))
            rows, passes, times, peak = in_new_process(measure, path, tasks)
            cells = [f"{ending}, {path.stat().st_size / 1e9:.2g} GB", f"{rows:,}", passes, *(f"{t:.3g}" for t in times)]
            print("|", " | ".join(map(str, cells)), f"| {peak / 1e9:.2f} |", flush=True)


def streamed():
    from_file("parquet", parquet.ParquetWriter, [5, 50])


def text():
    from_file("csv", csv.CSVWriter, [2, 10])


def once(function):
    began = time.perf_counter()
    result = function()
    return (seconds := time.perf_counter() - began), seconds, result


def counts(seed, rows, width):
    rng = np.random.default_rng(seed)
    x = correlated(rng, rows, width)
    y = rng.poisson(np.exp(0.3 * x @ np.random.default_rng(0).normal(size=width) / np.sqrt(width)))
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def cluster():
    import dask.distributed

    # Dask's default makes its workers hand memory back to the system at once, which slows both sides.
    with dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}):
        against_dask_glm(16, 10_000_000 // 16, 20, ", no trimming")
    for rows, columns in ((10_000_000, 20), (4_000_000, 50), (2_000_000, 100)):
        against_dask_glm(16, rows // 16, columns)


def against_dask_glm(partitions, rows, columns, remark=""):
    """Each side starts from its own kind of collection, already on the workers. Ours also gives standard errors."""
    import dask
    import dask.dataframe as dd
    from dask_glm import algorithms, families
    from distributed import Client, wait
    from scipy import special

    ours, work = {}, f"Poisson, {partitions * rows:,} × {columns}{remark}"
    for workers in (1, 2):
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
        with Client(n_workers=workers, threads_per_worker=1, memory_limit=None, **options):
            table = dd.from_map(counts, range(partitions), args=[rows, columns], meta=counts(0, 0, columns)).persist()
            wait(table)
            seconds, first, model = best_time(partial(nf.fit, "y ~ .", table, "poisson"), 5, budget=25)
            ours[workers] = Timing("nllfit", seconds, model.loglik, first)
            if workers == 1:
                continue
            x = table.drop(columns="y").assign(one=1.0).to_dask_array(lengths=True)
            x, y = wait(pair := dask.persist(x, table.y.to_dask_array(lengths=True))) and pair
            constant, peers = y.map_blocks(lambda values: special.gammaln(values + 1)).sum().compute(), []
            for name, tolerances in (("newton", (1e-1, 1e-2, 1e-3, 1e-4)), ("lbfgs", (1,))):
                for tolerance in tolerances:  # The loosest that comes as close as ours.
                    fit = partial(getattr(algorithms, name), x, y, family=families.Poisson, tol=tolerance)
                    seconds, _, beta = best_time(fit, 3) if name == "newton" else once(fit)
                    beta = np.asarray(beta[0] if isinstance(beta, tuple) else beta)
                    loglik = -families.Poisson.pointwise_loss(beta, x, y).compute() - constant
                    peers.append(Timing(f"dask-glm {name}", seconds, loglik))
                    if loglik > model.loglik - 0.01:
                        break
            show(f"{work}, two workers", ours[2], peers)
    show(f"{work}, two workers", ours[2], [ours[1]._replace(name="nllfit, one worker")])


if __name__ == "__main__":
    for case in sys.argv[1:] or ["streamed", "text", "cluster"]:
        {"streamed": streamed, "text": text, "cluster": cluster}[case]()
