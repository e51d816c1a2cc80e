"""The figures and numbers of docs/tutorial.md: python examples/tutorial.py [folder for the figures]

The twenty points and the network's weights are from chapter 5 of Simon Prince's Understanding Deep Learning
(https://github.com/udlbook/udlbook).
"""

import sys
import warnings
from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import nllfit as nf

POINTS = pd.read_csv(Path(__file__).with_name("twenty-points.csv"))
START = {
    "beta_0": [0.3, -1.0, -0.5],
    "omega_0": [-1.0, 1.8, 0.65],
    "beta_1": 0.1,
    "omega_1": [-2.0, -1.0, 7.0],
    "sigma": nf.Positive(0.2),
}
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#555555"


def hidden_units(values, columns):
    return jnp.maximum(values["beta_0"] + values["omega_0"] * columns["x"][:, None], 0)


def shallow(values, columns):
    return {"mu": values["beta_1"] + hidden_units(values, columns) @ values["omega_1"], "sigma": values["sigma"]}


def two_outputs(values, columns):
    hidden = hidden_units(values, columns)
    variance = (values["beta_2"] + hidden @ values["omega_2"]) ** 2
    return {"mu": values["beta_1"] + hidden @ values["omega_1"], "sigma": jnp.sqrt(variance)}


def fit(f, start, **options):
    return nf.fit("y ~ x", POINTS, method=nf.Function(f, start, **options))


def panels(count):
    return plt.subplots(1, count, figsize=(5 * count, 3.4), layout="constrained")[1]


def draw_band(axes, model, title):
    x = np.linspace(0, 1, 400)
    prediction = model.predict({"x": x})
    mean, reach = prediction.mean(), 2 * prediction.std()
    axes.fill_between(x, mean - reach, mean + reach, color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(x, mean, color=BLUE)
    axes.plot(POINTS["x"], POINTS["y"], ".", color=GREY)
    axes.set(xlabel="x", ylabel="y", ylim=(-1.6, 1.2), title=f"{title}: NLL {-model.loglik:.3f}")
    return axes


def density():
    axes, y = panels(1), np.linspace(-4, 4, 400)
    for (mu, sigma), colour in zip([(0, 1), (1, 1), (0, 0.3)], [GREY, BLUE, ORANGE], strict=True):
        curve = nf.distribution("normal", mu=mu, sigma=sigma).pdf(y)
        axes.plot(y, curve, color=colour, label=f"mu = {mu}, sigma = {sigma}")
    axes.set(xlabel="y", ylabel="density")
    axes.legend(frameon=False)


def network():
    draw_band(panels(1), fit(shallow, START, free=[]), "The given weights")


def sweep(start, name, values):
    model = fit(shallow, start, free=[])
    curve = model.sweep(POINTS, name, values)
    best = curve.loc[curve["nll"].idxmin()]
    print(f"{name} = {best.value:.3g}: likelihood {best.likelihood:.3f}, NLL {best.nll:.3f}, squares {best.sse:.3f}")
    model.plot.sweep(curve)


def offset():
    sweep(START, "beta_1", np.arange(0, 1, 0.01))


def sigma():
    sweep(START | {"beta_1": 0.27}, "sigma", np.arange(0.1, 0.5, 0.005))


def descent():
    left, right = panels(2)
    two = fit(shallow, START, free=["beta_1", "sigma"], optimizer="coordinate")
    left.plot(two.history, "o-", color=BLUE)
    left.set(xlabel="move", ylabel="negative log-likelihood", title="The offset and sigma in turn")
    draw_band(right, fit(shallow, START), "All ten weights and sigma")


def variance():
    fitted = fit(shallow, START).values
    start = {name: fitted[name] for name in START if name != "sigma"} | {"beta_2": 0.2, "omega_2": [0, 0, 0]}
    draw_band(panels(1), fit(two_outputs, start, free=["beta_2", "omega_2"]), "A second output")


def convexity():
    labelled = {"x": POINTS["x"] - 0.5, "high": POINTS["y"] > 0.2}
    method = nf.Function(lambda values, columns: {"p": nf.Linked(values["slope"] * columns["x"])}, {"slope": 0.0})
    curve = nf.fit("high ~ x", labelled, "bernoulli", method=method).sweep(labelled, "slope", np.linspace(-60, 60, 241))
    titles = {"nll": "Negative log-likelihood: convex", "sse": "Squared error of the sigmoid: not convex"}
    for axes, (column, title) in zip(panels(2), titles.items(), strict=True):
        axes.plot(curve["value"], curve[column], color=BLUE)
        axes.set(xlabel="slope", title=title)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    warnings.filterwarnings("ignore", "The data cannot identify")  # A ReLU unit's scale never is.
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": "medium"})
    for draw in (density, network, offset, sigma, descent, variance, convexity):
        draw()
        plt.savefig(folder / f"tutorial-{draw.__name__}.png", dpi=100)
        plt.close()
