"""Reading a CSV against pandas, and what the scikit-learn adapter adds: python benchmarks/files.py [case ...]"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Timing, best_time, correlated, run, show

import nllfit as nf
from nllfit.sklearn import Regressor
from nllfit.tables.source import open_table


def reading(megabytes=500):
    """The columns that a model uses are converted: to floats, or to the codes of a factor."""
    rng, rows = np.random.default_rng(0), 100_000
    numbers = {f"x{j}": rng.normal(0, 100, rows).round(4) for j in range(8)}
    words = {"city": rng.choice(["Köln", "Zürich", "Wien"], rows), "shop": [f"s{i % 997}" for i in range(rows)]}
    block = pd.DataFrame(numbers | {"count": rng.poisson(3, rows), "year": rng.integers(1950, 2025, rows)} | words)
    header, body = block.to_csv(index=False).encode().split(b"\n", 1)

    def ours(names):
        table = open_table(path, names)
        columns = [table.labels(name) if table.is_factor(name) else table.numbers(name) for name in names]
        return columns[0].sum()

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        path.write_bytes(header + b"\n" + body * round(megabytes * 1e6 / len(body)))
        theirs, _, expected = best_time(lambda: pd.read_csv(path).x0.sum(), 3, budget=10)
        for names in (["x0", "count", "city"], list(block)):
            seconds, first, total = best_time(partial(ours, names), 3, budget=10)
            np.testing.assert_allclose(total, expected)
            work = f"read a CSV of {path.stat().st_size / 1e6:.0f} MB, using {len(names)} of its 12 columns"
            chosen = best_time(partial(pd.read_csv, path, usecols=names), 3, budget=10)[0]
            peers = [Timing("pandas.read_csv", theirs), Timing("pandas.read_csv with usecols", chosen)]
            show(work, Timing("nllfit", seconds, first=first), peers)


def adapter():
    rng = np.random.default_rng(0)
    for rows, columns, family in ((1_000_000, 50, "normal"), (100_000, 20, "poisson"), (1_000, 10, "poisson")):
        matrix = correlated(rng, rows, columns)
        y = rng.poisson(np.exp(0.3 * matrix[:, 0])).astype(float)
        frame = pd.DataFrame(matrix).add_prefix("x")
        compare(f"{family}, array of {rows:,} × {columns}", family, matrix, y, "y ~ X", {"X": matrix, "y": y})
        compare(f"{family}, frame of {rows:,} × {columns}", family, frame, y, "y ~ .", frame.assign(y=y))


def compare(work, family, inputs, y, formula, data):
    fits = (lambda: Regressor(family).fit(inputs, y).model_), (lambda: nf.fit(formula, data, family))
    # They take turns, so that a change in the machine's speed reaches both.
    turns = [[best_time(fit, 50, budget=0.4) for fit in fits] for _ in range(3)]
    adapted, direct = (
        Timing(name, min(turn[at][0] for turn in turns), turns[0][at][2].loglik)
        for at, name in enumerate(("Regressor", "nf.fit"))
    )
    show(f"Regressor, {work}", adapted, [direct])
    print(f"    the adapter adds {adapted.seconds / direct.seconds - 1:.1%}", file=sys.stderr)


if __name__ == "__main__":
    run([reading, adapter])
