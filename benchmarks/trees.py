"""Boosted trees and the automatic model against other ways to predict a distribution from a raw table.

    python benchmarks/trees.py [--rows N] [--only NAME,NAME] [TABLE ...]
    python benchmarks/trees.py --large [--rows N]

A fifth of each table is kept for testing. The peers stop early on a fifth of the rest, and any that is not installed is
left out. The time is for a warm fit and 19 quantiles of each test row, from which the CRPS is computed.
"""

import argparse
import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import DATA, correlated, in_new_process, peak_memory
from scipy import special

import nllfit as nf

LEVELS = np.arange(1, 20) / 20
MOST_ROUNDS, PATIENCE = 2000, 50
TABLES = {  # The file, its target, and the family that a user might choose.
    "ames": ("tables/ames.parquet", "price", "lognormal"),
    "medexp": ("tables/medexp.parquet", "med", "hurdle(lognormal)"),
    "california": ("tables/california.parquet", "median_house_value", "lognormal"),
    "flights": ("tables/flights.parquet", "arr_delay", "sinh_arcsinh"),
} | {name: (f"uci/{name}.csv.gz", "y", "normal") for name in ("yacht", "energy", "concrete", "kin8nm", "power")}


def ours(method, train, test, target, family):
    family = "auto" if method == "auto" else family
    return nf.fit(f"{target} ~ .", train, family, method=method).predict(test).quantiles(LEVELS)


def for_peers(train, test, target):
    """Inputs to fit, to stop on and to predict, with text as categories, then the two responses."""
    inputs = pd.concat([train, test], ignore_index=True).drop(columns=target)
    inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), "category"))
    y, cut = train[target].to_numpy(float), len(train) * 4 // 5
    return (inputs[:cut], inputs[cut : len(train)], inputs[len(train) :]), y[:cut], y[cut:]


def as_codes(inputs):
    return inputs.apply(lambda column: column.cat.codes if column.dtype == "category" else column)


def normal_quantiles(means, sds):
    return np.asarray(means)[:, None] + np.asarray(sds)[:, None] * special.ndtri(LEVELS)


def lightgbm_quantiles(train, test, target, _):
    import lightgbm

    (fitted, held, new), y, y_held = for_peers(train, test, target)
    data = lightgbm.Dataset(fitted, y)
    judged = lightgbm.Dataset(held, y_held, reference=data)
    options = {"objective": "quantile", "verbose": -1, "early_stopping_round": PATIENCE}
    boosters = (lightgbm.train(options | {"alpha": level}, data, MOST_ROUNDS, [judged]) for level in LEVELS)
    return np.sort(np.column_stack([booster.predict(new) for booster in boosters]), axis=1)


def catboost(loss, train, test, target, _):
    from catboost import CatBoostRegressor

    parts, y, y_held = for_peers(train, test, target)
    factors, (fitted, held, new) = list(parts[0].select_dtypes("category")), map(as_codes, parts)
    model = CatBoostRegressor(loss_function=loss, cat_features=factors, verbose=False, allow_writing_files=False)
    predicted = model.fit(fitted, y, eval_set=(held, y_held), early_stopping_rounds=PATIENCE).predict(new)
    if loss == "RMSEWithUncertainty":
        return normal_quantiles(predicted[:, 0], np.sqrt(predicted[:, 1]))
    return np.sort(predicted, axis=1)


def ngboost(train, test, target, _):
    from ngboost import NGBRegressor

    parts, y, y_held = for_peers(train, test, target)
    medians = as_codes(parts[0]).median().fillna(0)
    fitted, held, new = (as_codes(part).fillna(medians).to_numpy(float) for part in parts)
    model = NGBRegressor(n_estimators=MOST_ROUNDS, learning_rate=0.03, verbose=False, random_state=0)
    model.fit(fitted, y, X_val=held, Y_val=y_held, early_stopping_rounds=PATIENCE)
    params = model.pred_dist(new, max_iter=model.best_val_loss_itr + 1).params
    return normal_quantiles(params["loc"], params["scale"])


def lightgbmlss(train, test, target, _):
    import lightgbm
    from lightgbmlss.distributions.Gaussian import Gaussian
    from lightgbmlss.model import LightGBMLSS

    (fitted, held, new), y, y_held = for_peers(train, test, target)
    centre, scale = y.mean(), y.std()
    data, judged = (lightgbm.Dataset(x, (own - centre) / scale) for x, own in ((fitted, y), (held, y_held)))
    model = LightGBMLSS(Gaussian(stabilization="MAD", response_fn="exp", loss_fn="nll"))
    options = {"learning_rate": 0.05, "verbose": -1, "early_stopping_round": PATIENCE}
    model.train(options, data, MOST_ROUNDS, valid_sets=[judged])
    params = model.predict(new, pred_type="parameters")
    return centre + scale * normal_quantiles(params["loc"], params["scale"])


MODELS = {
    "boosting": partial(ours, "boosting"),
    "network": partial(ours, "network"),
    "auto": partial(ours, "auto"),
    "lightgbm": lightgbm_quantiles,
    "catboost_uncertainty": partial(catboost, "RMSEWithUncertainty"),
    "catboost_quantiles": partial(catboost, "MultiQuantile:alpha=" + ",".join(map(str, LEVELS))),
    "ngboost": ngboost,
    "lightgbmlss": lightgbmlss,
}


def compare(name, models, most_rows):
    path, target, family = TABLES[name]
    table = pd.read_parquet(DATA / path) if path.endswith("parquet") else pd.read_csv(DATA / path)
    table = table.iloc[np.random.default_rng(0).permutation(len(table))[:most_rows]].reset_index(drop=True)
    train, test = table[len(table) // 5 :], table[: len(table) // 5]
    for model in models:
        try:
            if model == "boosting":  # Its kernels are compiled once in a process, for each of two sizes.
                ours(nf.Boosting(rounds=1), train, test, target, family)
            began = time.perf_counter()
            quantiles = MODELS[model](train, test, target, family)
        except ImportError as error:
            print(f"{model} is left out: {error}.", file=sys.stderr)
            continue
        seconds, errors = time.perf_counter() - began, test[target].to_numpy(float)[:, None] - quantiles
        crps = 2 * np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean()
        coverage = np.mean((errors[:, 0] >= 0) & (errors[:, -1] <= 0))
        print(f"| {name} | {model} | {crps:.5g} | {coverage:.1%} | {seconds:.1f} |", flush=True)


def large(rows):
    rng = np.random.default_rng(0)
    x = correlated(rng, rows + 10_000, 50)
    mu, sigma = np.sin(2 * x[:, 0]) + x[:, 5] * x[:, 10] + x[:, 20:30].sum(axis=1) / 5, np.exp(x[:, 40] / 3)
    y, began = rng.normal(mu, sigma), time.perf_counter()
    model = nf.fit("y ~ X", {"X": x[:rows], "y": y[:rows]}, method="boosting")
    seconds, truth = time.perf_counter() - began, nf.distribution("normal", mu=mu[rows:], sigma=sigma[rows:])
    excess = (truth.logpdf(y[rows:]) - model.predict({"X": x[rows:]}).logpdf(y[rows:])).mean()
    return f"{rows:,} rows by 50: {seconds:.1f} s, {peak_memory() / 1e9:.2f} GB, NLL {excess:.4f} above the truth's."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--rows", type=int)
    parser.add_argument("--only", default=",".join(MODELS))
    parser.add_argument("--large", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.large:
        print(in_new_process(large, arguments.rows or 1_000_000))
    else:
        print("| Table | Model | CRPS | 90% coverage | Seconds |\n| --- | --- | --: | --: | --: |")
        for table_name in arguments.tables:
            compare(table_name, arguments.only.split(","), arguments.rows)
