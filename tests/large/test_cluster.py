"""Dask, on a real cluster of worker processes on loopback."""

import itertools
import json
import logging
import os
import signal
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from large_cases import FITS, ROWS, assert_same_fit, fit
from numpy.testing import assert_allclose

import nllfit as nf
from nllfit.blocks import cluster, size_in_bytes
from nllfit.engine.rows import Rows


@pytest.fixture(scope="module")
def address():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as local:
        yield local.scheduler_address


@pytest.fixture
def client(address):
    with Client(address) as connected:
        connected.wait_for_workers(2)
        yield connected


def partitioned(parts):
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=parts[0].iloc[:0])


@pytest.mark.parametrize("name", FITS)
def test_a_dask_frame_fits_as_in_memory(name, client, table, parts, monkeypatch):
    monkeypatch.setattr(cluster, "_FAN_IN", 3)
    assert_same_fit(fit(name, partitioned(parts)), fit(name, table), table.iloc[5::499])


def test_without_a_client_it_is_streamed(table, parts):
    assert_same_fit(fit("smooth", partitioned(parts)), fit("smooth", table), table.iloc[5::499])


def test_few_rows_and_unknown_categories(client, table):
    data = table[-500:].iloc[::-1].sort_values("g", ascending=False)
    found = nf.fit("y ~ x + g", dd.from_pandas(data, npartitions=7, sort=False).astype({"g": "category"}))
    assert_same_fit(found, nf.fit("y ~ x + g", data), data)


def test_a_family_of_ones_own(client, table, parts):
    import jax.numpy as jnp

    def log_density(y, mu, sigma):
        return -jnp.log(sigma) - ((y - mu) / sigma) ** 2 / 2 - jnp.log(2 * jnp.pi) / 2

    found = nf.fit("y ~ x", partitioned(parts), nf.CustomFamily("own", log_density, {"mu": "identity", "sigma": "log"}))
    assert found.loglik == pytest.approx(nf.fit("y ~ x", table).loglik, abs=1e-4)


def test_a_worker_is_killed_mid_fit(client, table, parts, monkeypatch):
    sums, killed = Rows.sums, []
    passes = itertools.count()

    def killing(self, *arguments, **options):
        if isinstance(self.blocks, cluster.OnCluster) and next(passes) == 1:
            holder = client.who_has(self.blocks.partitions)[self.blocks.partitions[4].key][0]
            killed.append(client.run(os.getpid)[holder])
            os.kill(killed[-1], getattr(signal, "SIGKILL", signal.SIGTERM))
        return sums(self, *arguments, **options)

    monkeypatch.setattr(Rows, "sums", killing)
    found = fit("smooth", partitioned(parts))
    assert len(killed) == 1 and killed[0] not in client.run(os.getpid).values()
    assert_same_fit(found, fit("smooth", table), table.iloc[5::499])


def test_the_rows_stay_on_the_workers(client, monkeypatch):
    def make(seed):
        return pd.DataFrame(np.random.default_rng(seed).normal(size=(250_000, 3)), columns=["x", "u", "y"])

    received, items = [], cluster._Held.__iter__
    monkeypatch.setattr(cluster._Held, "__iter__", lambda held: received.append(size_in_bytes(held)) or items(held))
    data = dd.from_map(make, range(4), meta=make(0)[:0])
    model = nf.fit("y ~ x + u; sigma ~ u", data)
    assert model.score(data)["rows"]["nll"] == 1_000_000
    assert 0 < sum(received) < 0.06 * 24_000_000  # The subsample, and sums.


@pytest.mark.parametrize("method", ["additive", "network(members=2, steps=40)", "gp"])
def test_any_model_predicts_and_scores_over_partitions(method, client, table, tmp_path):
    model, data = nf.fit("y ~ x + w", table[::300], method=method), table[:5000]
    lazy = partitioned([data[:0], data[:1], data[1:3000], data[3000:]])
    assert_allclose(model.predict(lazy).cdf(data.y), model.predict(data).cdf(data.y), rtol=1e-5)
    pd.testing.assert_frame_equal(model.interval(lazy), model.interval(data), rtol=1e-4)
    pd.testing.assert_frame_equal(model.score(lazy), model.score(data), rtol=1e-4)
    expected = model.predictions(data, quantiles=[0.9], zscores=True)
    found = model.predictions(lazy, quantiles=[0.9], zscores=True)
    assert isinstance(found, dd.DataFrame)
    pd.testing.assert_frame_equal(found.compute(), expected, rtol=1e-4, atol=1e-5)
    model.write_predictions(lazy, tmp_path / "p.parquet")
    assert_allclose(pd.read_parquet(tmp_path / "p.parquet")[["x", "upper"]], np.c_[data.x, expected.upper], rtol=1e-4)


def test_a_network_trains_from_partitions(client, table, parts):
    model = nf.fit("y ~ x + u + g", partitioned(parts), method="network(members=2, steps=300, widths=[16])")
    assert model.n_rows == ROWS and model.loglik > nf.fit("y ~ x + g", table).loglik + 3000


def test_the_first_bad_row_is_named(client, parts):
    spoilt = [part.assign(x=part.x.mask(part.index.isin([150, 50_000]), np.inf)) for part in parts]
    with pytest.raises(nf.InputError, match=r"'x' is infinite \(inf\) in data row 51 of partition 4 \(index 150\)"):
        nf.fit("y ~ x", partitioned(spoilt))


def test_what_cannot_scale_computes_nothing(table):
    data = dd.from_map(lambda _: 1 / 0, range(3), meta=table[:0])
    for attempt in (
        lambda: nf.fit("y ~ x", data, method="gp"),
        lambda: nf.compare(["y ~ x"], data),
        lambda: nf.split(data),
    ):
        with pytest.raises(nf.InputError, match=r"needs all the rows in memory.*data\.sample"):
            attempt()


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_the_command_line(ending, address, table, parts, tmp_path, command):
    def run(*arguments):
        return command(*arguments, "--scheduler", address)

    (tmp_path / "data").mkdir()
    for number, part in enumerate(parts):
        getattr(part, f"to_{ending}")(tmp_path / "data" / f"{number}.{ending}", index=False)
    done = run("fit", "data", "y ~ x + g", "--out", "m.nllfit", "--json")
    assert (done.returncode, done.stderr) == (0, "")
    expected = nf.fit("y ~ x + g", table)
    assert json.loads(done.stdout)["loglik"] == pytest.approx(expected.loglik)
    if ending == "csv":
        assert run("predict", "m.nllfit", "data", "--out", "p.csv").returncode == 0
        assert_allclose(pd.read_csv(tmp_path / "p.csv")["mean"], expected.predict(table).mean())
    else:
        assert json.loads(run("score", "m.nllfit", "data", "--json").stdout)["in_sample"]
        done = run("fit", "data", "y ~ x", "--family", "gamma")
        assert done.returncode == 2 and "in data row" in done.stderr and "Traceback" not in done.stderr


def test_a_shuffle_is_computed_once(table, tmp_path):
    def load(first):
        loads.append(first)
        return table[first : first + 100].assign(id=range(first, first + 100))

    loads = []
    data = (
        dd.from_map(load, range(0, 1600, 100), meta=table[:0].assign(id=0)).shuffle("site").repartition(npartitions=48)
    )
    model = nf.fit("y ~ x + g", data)
    assert sorted(loads) == list(range(0, 1600, 100))
    assert model.loglik == pytest.approx(nf.fit("y ~ x + g", table[:1600]).loglik)
    model.write_predictions(data, tmp_path / "p.csv")
    assert sorted(pd.read_csv(tmp_path / "p.csv")["id"]) == list(range(1600))


def test_partitions_of_differing_types_are_written_as_one(table, tmp_path):
    model, rows = nf.fit("choice ~ u", table[-900:], "categorical"), table[-300:][["u"]].rename_axis("key")
    parts = [
        rows[:100].assign(price=Decimal("1.5"), tag="a"),
        rows[100:].assign(price=Decimal("1234.5"), tag=list(map(str, range(200)))),
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        data = partitioned(parts).astype({"tag": "category"})
    model.write_predictions(data, tmp_path / "p.parquet")
    model.predictions(data).to_parquet(tmp_path / "lazy")
    found = pd.read_parquet(tmp_path / "p.parquet")
    assert (found["key"].iloc[-1], found["price"].iloc[-1], found["tag"].iloc[-1]) == (
        ROWS - 1,
        Decimal("1234.5"),
        "199",
    )
    assert list(found["class"]) == list(pd.read_parquet(tmp_path / "lazy")["class"]) == list(model.predict(rows).mode())


def test_a_cluster_that_goes_away_is_reported(address, folder):
    with Client(address) as closed:
        data = nf.File(folder, client=closed)
    with pytest.raises(ConnectionAbortedError, match="cluster went away"):
        nf.fit("y ~ x", data)
