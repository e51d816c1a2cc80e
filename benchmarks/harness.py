"""What the benchmarks share: timing, running R, and printing a table of results."""

import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

CORES = os.cpu_count()
THREAD_COUNTS = sorted({1, CORES})
DATA = Path(os.environ.get("NLLFIT_DATA", "data"))
"""Public data that the project does not ship. docs/benchmarks.md says what belongs there."""


class Timing(NamedTuple):
    name: str
    seconds: float
    loglik: float = np.nan
    first: float = np.nan


def best_time(function, repeats=5, budget=6.0):
    """The least time of several calls, the time of the first, and the last result."""
    times = []
    while len(times) < 2 or (len(times) < repeats and sum(times) < budget):
        began = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - began)
    return min(times), times[0], result


def in_new_process(function, *arguments):
    """For what must be measured from a cold start: the first call, and peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_memory(field="VmHWM"):
    """Of this process in bytes, on Linux, where `getrusage` would count the peak of its parent too."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def time_ours(fit, repeats=5):
    """`fit` returns a model. Its coefficient table is part of the work."""

    def work():
        model = fit()
        return model, model.coefficients

    time.sleep(0.3)  # Lets a peer's spinning threads go to sleep.
    seconds, first, (model, _) = best_time(work, repeats)
    return Timing("nllfit", seconds, model.loglik, first)


def time_peer(name, fit, loglik, repeats=3):
    """At its best thread count. `loglik` takes what `fit` returns, and is not timed."""
    timings = []
    for threads in THREAD_COUNTS:
        with threadpool_limits(threads), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            seconds, _, result = best_time(fit, repeats, budget=3.0)
        timings.append(Timing(name, seconds, loglik(result)))
    return min(timings, key=lambda timing: timing.seconds)


def time_r(name, table, packages, call, loglik="logLik(m)", setup="", thread_counts=THREAD_COUNTS):
    """Time `m <- call` in R on the data frame `d`, without R's start or its reading of the data."""
    if not shutil.which("Rscript"):
        print(f"{name} is left out: Rscript is not on the PATH.", file=sys.stderr)
        return Timing(name, np.inf)
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder) / "d.csv", index=False)
        script = f"""
            suppressMessages({{{"; ".join(f"library({package})" for package in packages)}}})
            d <- read.csv("d.csv"); threads <- as.integer(Sys.getenv("OMP_NUM_THREADS")); {setup}
            times <- c()
            while (length(times) < 3 && sum(times) < 5) times <- c(times, system.time(m <- {call})[["elapsed"]])
            cat("\\n", min(times), sprintf("%.6f", as.numeric({loglik})))
        """
        timings = []
        for threads in thread_counts:
            limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
            done = subprocess.run(
                ["Rscript", "-e", script], cwd=folder, env=os.environ | limits, capture_output=True, text=True
            )
            if done.returncode:
                raise RuntimeError(done.stderr)
            timings.append(Timing(name, *map(float, done.stdout.split()[-2:])))
    return min(timings, key=lambda timing: timing.seconds)


def show(work, ours, peers, slack=0.01):
    """One row of a Markdown table, against the fastest peer that came within `slack` of the best peer's likelihood."""
    for peer in peers:
        print(f"    {peer.name}: {peer.seconds:.4g} s, loglik {peer.loglik:.4f}", file=sys.stderr)
    best = max((peer.loglik for peer in peers if np.isfinite(peer.loglik)), default=np.nan)
    peer = min((peer for peer in peers if not peer.loglik < best - slack), key=lambda timing: timing.seconds)
    cells = [work, f"{ours.seconds:.3g}", f"{ours.first:.2g}", peer.name, f"{peer.seconds:.3g}"]
    cells += [f"{peer.seconds / ours.seconds:.1f}x", f"{ours.loglik - peer.loglik:+.2g}"]
    print("| " + " | ".join(cell.replace("+nan", "").replace("nan", "") for cell in cells) + " |", flush=True)


def run(cases):
    """Run the cases named on the command line, or all of them."""
    print("| Work | Ours (s) | First call (s) | Fastest peer | Its time (s) | Speed-up | Gain in loglik |")
    print("| --- | --: | --: | --- | --: | --: | --: |", flush=True)
    by_name = {case.__name__: case for case in cases}
    for name in sys.argv[1:] or by_name:
        by_name[name]()


def correlated(rng, rows, columns, correlation=0.7):
    """Standard normal columns in which neighbours are correlated."""
    inputs = rng.standard_normal((rows, columns))
    for j in range(1, columns):
        inputs[:, j] = correlation * inputs[:, j - 1] + np.sqrt(1 - correlation**2) * inputs[:, j]
    return inputs
