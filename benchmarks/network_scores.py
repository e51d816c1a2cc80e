"""Test scores of the default network on the standard splits of the eight UCI sets.

    python benchmarks/network_scores.py RESULTS.jsonl [SET ...]

Each split's scores are appended to the file, so a run can be resumed. `--table` only prints what the file holds.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from harness import DATA

import nllfit as nf

SETS = ["yacht", "energy", "concrete", "wine", "kin8nm", "power", "naval", "protein"]


def splits(name):
    table = pd.read_csv(DATA / "uci" / f"{name}.csv.gz")
    tests = pd.read_json(DATA / "uci" / f"{name}.splits.json.gz").to_numpy()
    return [(table.drop(index=rows), table.loc[rows]) for rows in tests]


def choose_family(train):
    """From the training rows alone, by the held-out NLL of a short fit.

    A mixture is not tried on a response with few distinct values, where it could gain from spikes on them.
    """
    if train["y"].nunique() < 100:
        return "student_t"

    def held_out_nll(family):
        return nf.fit("y ~ .", train, family, method=nf.Network(members=2, steps=600)).values["held_out_nll"]

    return min(["student_t", "mixture(normal, 5)"], key=held_out_nll)


def scores(train, test):
    family = choose_family(train)
    predicted, y = nf.fit("y ~ .", train, family, method="network").predict(test), test["y"].to_numpy()
    nll = -predicted.logpdf(y)
    # Wine's grades are whole numbers. Scaling the density to sum to 1 over them takes away any gain from spikes.
    is_graded = not (train["y"] % 1).any()
    excess = np.log(predicted.pdf(np.arange(11)[:, None]).sum(axis=0)).mean() if is_graded else 0
    return {
        "family": family,
        "nll": nll.mean() + excess,
        "nll_as_density": nll.mean(),
        "nll_without_zeros": nll[y != 0].mean(),
        "rmse": np.mean((predicted.mean() - y) ** 2) ** 0.5,
        "crps": predicted.crps(y).mean(),
        "coverage": np.mean(np.abs(predicted.cdf(y) - 0.5) <= 0.45),
    }


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def show(results):
    print("| Set | Splits | Mixture chosen | NLL | RMSE | CRPS | 90% coverage |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    for name in SETS:
        if len(rows := pd.DataFrame([result for result in results if result["set"] == name])):
            cells = [
                name,
                len(rows),
                (rows.family != "student_t").sum(),
                f"{rows.nll.mean():.3f} ± {rows.nll.sem():.3f}",
            ]
            cells += [f"{rows.rmse.mean():.3g}", f"{rows.crps.mean():.3g}", f"{rows.coverage.mean():.1%}"]
            print("| " + " | ".join(map(str, cells)) + " |")


def main(path, *names):
    if names != ("--table",):
        tables = {name: splits(name) for name in names or SETS}
        # Split by split, so that a run cut short has some of every set.
        for split, name in sorted((split, name) for name, pairs in tables.items() for split in range(len(pairs))):
            if not any((result["set"], result["split"]) == (name, split) for result in read(path)):
                result = {"set": name, "split": split} | scores(*tables[name][split])
                with path.open("a") as file:
                    print(json.dumps(result), file=file)
    show(read(path))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
