"""Scores and the report on a million rows: python benchmarks/scoring.py"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import best_time, correlated

import nllfit as nf

ROWS = 1_000_000


def measure(family, folder):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(correlated(rng, ROWS, 5), columns=list("abcde"))
    centre, spread = table.sum(axis=1) / 5, 0.4 * np.exp(0.2 * table["a"])
    table["y"] = rng.normal(centre, spread) if family == "normal" else rng.gamma(spread**-2, np.exp(centre) * spread**2)
    model, page = nf.fit("y ~ a + b + c + d + e; sigma ~ a", table, family), Path(folder) / "page.html"
    scoring = best_time(lambda: model.score(table), repeats=3)[0]
    reporting, first, _ = best_time(lambda: model.report(table, page), repeats=2)
    print(f"| {family} | {scoring:.2f} | {reporting:.1f} | {first:.1f} | {page.stat().st_size / 1e3:.0f} |", flush=True)


if __name__ == "__main__":
    print("| Family | Scores (s) | Report (s) | First report (s) | Page (kB) |\n| --- | --: | --: | --: | --: |")
    with tempfile.TemporaryDirectory() as folder:
        for family in ("normal", "gamma"):
            measure(family, folder)
