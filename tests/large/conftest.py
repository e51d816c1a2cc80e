from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from large_cases import EDGES, ROWS


@pytest.fixture(scope="session")
def table():
    """Sorted, with gaps, and with a level and an indicator that only the last rows have."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.sort(rng.normal(size=ROWS)), "u": rng.uniform(size=ROWS)})
    data["g"], data["site"] = rng.choice(list("bcde"), ROWS), rng.integers(0, 150, ROWS)
    data.loc[ROWS - 40 :, "g"] = "a_late"
    data["flag"], data["w"] = 1.0 * data.index.isin([ROWS - 9, ROWS - 5, ROWS - 2]), rng.integers(0, 3, ROWS) + 1
    eta = 0.3 * data.x + np.sin(5 * data.u) / 2 + rng.normal(0, 0.3, 150)[data.site]
    data["y"], data["count"] = rng.normal(eta, np.exp(data.u)), rng.poisson(np.exp(1 + eta))
    data["time"], data["died"] = np.exp(eta) * rng.weibull(1.5, ROWS), (data.index < 50_000) | (data.u < 0.5)
    data["choice"] = np.where((data.x > 1) & (rng.random(ROWS) < 0.5), "bus", rng.choice(["car", "tram"], ROWS))
    data.loc[[3, 30_000], "u"] = np.nan
    return data


@pytest.fixture(scope="session")
def parts(table):
    """Uneven, and some of them empty."""
    return [table.iloc[first:stop] for first, stop in pairwise(EDGES)]


@pytest.fixture(scope="session")
def folder(parts, tmp_path_factory):
    path = tmp_path_factory.mktemp("parquet")
    for number, part in enumerate(parts, 8):  # part.10 must come after part.9.
        part.to_parquet(path / f"part.{number}.parquet", index=False, row_group_size=15_000)
    (path / "_SUCCESS").touch()
    return path
