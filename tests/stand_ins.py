"""Small simulated tables with the columns of the public data that the guides use."""

import numpy as np
import pandas as pd


def policies(rng, n=4000):
    table = pd.DataFrame(
        {
            "Exposure": rng.uniform(0.05, 1.1, n),
            "DrivAge": rng.integers(18, 80, n),
            "BonusMalus": rng.integers(50, 160, n),
            "VehAge": rng.integers(0, 22, n),
            "VehPower": rng.integers(4, 12, n),
            "VehBrand": rng.choice(["B1", "B12"], n),
            "VehGas": rng.choice(["Diesel", "Regular"], n),
            "Density": rng.integers(1, 9000, n),
            "Region": rng.choice(["R11", "R24", "R82"], n),
        }
    )
    rate = table["BonusMalus"] / 200 * np.where(table["Region"] == "R24", 0.6, 1) * rng.gamma(2, 0.5, n)
    return table.assign(ClaimNb=rng.poisson(rate * table["Exposure"]))


def boys(rng, n=1000):
    age = rng.uniform(10, 16, n)
    return pd.DataFrame({"age": age, "grip": np.exp(1 + 0.17 * age + 0.2 * rng.standard_t(6, n))})


def parts(rng, n=8, months=30):
    sales = rng.poisson(rng.gamma(2, 0.5, (n, 1)), (n, months)).astype(float)
    sales[0, 12:] = np.nan
    rows = [[f"{k:08}" for k in range(1, n + 1)], pd.date_range("1998-01", periods=months, freq="MS")]
    return pd.DataFrame({"y": sales.ravel()}, pd.MultiIndex.from_product(rows, names=["id", "date"])).reset_index()


def drivers(rng, n=18):
    subject, days = np.arange(n).repeat(10), np.tile(np.arange(10), n)
    start, slope = rng.normal([[250], [10]], [[25], [6]], (2, n))[:, subject]
    reaction = start + slope * days + 15 * rng.standard_t(3, len(days))
    return pd.DataFrame({"reaction": reaction, "days": days, "subject": [f"s{308 + k}" for k in subject]})


# By their places under NLLFIT_DATA.
STAND_INS = {
    "insurance/freMTPL2freq.csv.gz": policies,
    "reference/data/grip.csv": boys,
    "inference/data/sleepstudy.csv": drivers,
    "forecast/carparts.csv.gz": parts,
}
