"""Simulated panels whose truth is known."""

import numpy as np
import pandas as pd

import nllfit as nf

LEVELS = np.arange(1, 10) / 10


def long_table(values, times=None):
    """From an array of (series, steps)."""
    values = np.atleast_2d(values)
    times = pd.date_range("2020-01-01", periods=values.shape[1], freq="MS") if times is None else pd.Index(times)
    index = pd.MultiIndex.from_product([[f"{n:03}" for n in range(len(values))], times], names=["id", "date"])
    return pd.DataFrame({"y": values.ravel().astype(float)}, index).reset_index()


def shop(count=60, days=154):
    """Daily sales from 1 to 10,000, with a weekly cycle, prices and promotions, and their true distribution.

    Each kind of product has its own size, and the larger products are the less dispersed.
    """
    rng = np.random.default_rng(0)
    level, shape = np.geomspace(1, 10_000, count)[:, None], (count, days)
    promotion, discount = rng.random(shape) < 0.1, rng.normal(0, 0.1, shape)
    mu = level * np.exp(0.4 * np.sin(2 * np.pi * np.arange(days) / 7) + 0.6 * promotion + 1.5 * discount)
    truth = {"mu": mu.ravel(), "alpha": np.repeat(0.3 / level**0.5, days)}
    table = long_table(mu, pd.date_range("2024-01-01", periods=days))
    return table.assign(
        y=nf.distribution("negative_binomial", **truth).sample()[0],
        promotion=promotion.ravel(),
        price=(rng.uniform(1, 50, (count, 1)) * np.exp(-discount)).ravel(),
        kind=np.repeat(np.where(level < 100, "rare", "bulk"), days),
        **truth,
    )


def split(table, horizon):
    is_future = table["date"] >= np.sort(table["date"].unique())[-horizon]
    return table[~is_future], table[is_future]


def pinball(y, quantiles):
    error = np.asarray(y)[:, None] - np.asarray(quantiles)
    return np.maximum(LEVELS * error, (LEVELS - 1) * error).mean(axis=1)
