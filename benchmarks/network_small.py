"""The default network on small, noisy tables, against the linear model and NGBoost: five-fold NLL a row.

python benchmarks/network_small.py [TABLE ...]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from harness import DATA
from ngboost import NGBClassifier, NGBRegressor

import nllfit as nf

RESPONSES = {
    "airquality": "ozone",
    "birthwt": "low",
    "mcycle": "accel",
    "reading_skills": "accuracy",
    "salaries": "salary",
    "venice": "sea_level",
    "whiteside": "gas",
    "abdom": "circumference",
    "rent": "rent",
    "swiss_labor": "participation",
}


def boosted(x, y, held, is_binary):
    """With its number of trees chosen on a fifth of the training rows, since the default 500 overfit these tables."""
    make, check = NGBClassifier if is_binary else NGBRegressor, np.arange((~held).sum()) % 5 == 0
    x_train, y_train = x[~held], y[~held]
    trial = make(verbose=False, random_state=0, learning_rate=0.03)
    trial.fit(x_train[~check], y_train[~check], x_train[check], y_train[check], early_stopping_rounds=20)
    model = make(verbose=False, random_state=0, learning_rate=0.03, n_estimators=trial.best_val_loss_itr + 1)
    predicted = model.fit(x_train, y_train).pred_dist(x[held])
    return -(np.log(predicted.probs[y[held], np.arange(held.sum())]) if is_binary else predicted.logpdf(y[held]))


def compare(name):
    table = pd.read_csv(DATA / "reference" / "data" / f"{name}.csv").sample(frac=1, random_state=0)
    y = table.pop(RESPONSES[name])
    is_binary = y.nunique() == 2
    y = pd.factorize(y)[0] if is_binary else y.to_numpy()
    x, table, losses = pd.get_dummies(table).to_numpy(float), table.assign(y=y), np.empty((3, len(y)))
    for held in np.arange(len(y)) % 5 == np.arange(5)[:, None]:
        for row, method in enumerate(["network", "additive"]):
            model = nf.fit("y ~ .", table[~held], "bernoulli" if is_binary else "normal", method=method)
            losses[row, held] = -model.predict(table[held], uncertainty=True).logpdf(y[held])
        losses[2, held] = boosted(x, y, held, is_binary)
    ours, linear, boosting = losses.mean(axis=1)
    cells = f"{name} | {len(y):,} | {ours:.3f} | {linear:.3f} | {boosting:.3f} | {ours - min(linear, boosting):+.3f}"
    print(f"| {cells} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Table | Rows | Network | Linear | NGBoost | Network less the better |")
    print("| --- | --: | --: | --: | --: | --: |")
    for name in sys.argv[1:] or RESPONSES:
        compare(name)
